if(CMAKE_CROSSCOMPILING)
  # Debian's libgtest-dev brings the sources too.
  set(BUILD_GMOCK OFF CACHE BOOL "")
  set(INSTALL_GTEST OFF CACHE BOOL "")
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0 -w)
else()
  find_package(GTest REQUIRED)
endif()

# Each NAME_test.cpp is a program. The other sources here are helpers that any of them may use.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
file(GLOB helpers CONFIGURE_DEPENDS *.cpp)
list(FILTER helpers EXCLUDE REGEX "_test\\.cpp$")

add_library(marquet_testing STATIC ${helpers})
target_link_libraries(marquet_testing PRIVATE marquet_objects PUBLIC marquet_options marquet_json GTest::gtest_main)
target_include_directories(marquet_testing INTERFACE $<TARGET_PROPERTY:marquet_objects,INTERFACE_INCLUDE_DIRECTORIES>)
# -Og compiles as quickly as -O0. The programs share one precompiled header, so all need the same -fPIC.
target_compile_options(marquet_testing PUBLIC -Og -fPIC)
set(precompiled <gtest/gtest.h> <chrono> <thread> <text/fmt_core.hpp>)
marquet_precompile(marquet_testing ${precompiled})
set_source_files_properties(cpu_trial.cpp PROPERTIES COMPILE_OPTIONS -O1) # It visits every element.

add_custom_target(kernel_tests)
foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE marquet_testing)
  target_precompile_headers(${name} REUSE_FROM marquet_testing)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  if(name MATCHES "^cpu_")
    add_dependencies(kernel_tests ${name})
  endif()
endforeach()
target_compile_definitions(operator_table_test PRIVATE MARQUET_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")

# A fork can leave a local static's guard locked for ever, so the library uses made_once() instead.
if(NOT MARQUET_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME library_has_no_guarded_statics COMMAND ${CMAKE_NM} --dynamic --undefined-only $<TARGET_FILE:marquet>)
  set_tests_properties(library_has_no_guarded_statics PROPERTIES FAIL_REGULAR_EXPRESSION "__cxa_guard_acquire")
endif()

# add_sanitized_test(NAME SANITIZERS SOURCE...)
#
# Builds only the named sources, and those united with them, with the sanitizers. The rest comes unchanged from
# marquet_testing. The asan preset instruments everything instead.
function(add_sanitized_test name sanitizers)
  if(MARQUET_SANITIZE OR CMAKE_CROSSCOMPILING)
    return()
  endif()
  set(units "")
  foreach(source IN LISTS ARGN)
    get_property(unit GLOBAL PROPERTY "unit of ${source}")
    if(unit)
      set(source ${unit})
    endif()
    list(APPEND units ${source})
  endforeach()
  list(REMOVE_DUPLICATES units)
  add_executable(${name} EXCLUDE_FROM_ALL ${units})
  target_compile_options(${name} PRIVATE -fsanitize=${sanitizers})
  target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${name} PRIVATE marquet_testing)
  marquet_precompile(${name} ${precompiled})
  if(sanitizers STREQUAL thread)
    target_compile_options(${name} PRIVATE -g1 -DMARQUET_THREAD_SANITIZER)
  else()
    target_compile_options(${name} PRIVATE -UNDEBUG -fno-sanitize-recover=all -DMARQUET_ADDRESS_SANITIZER)
  endif()
endfunction()
set(src ${PROJECT_SOURCE_DIR}/src)

# The planner and the runtime, which then also poisons the arena's dead ranges.
file(GLOB planner CONFIGURE_DEPENDS ${src}/compile/*.cpp ${src}/compile/select/*.cpp ${src}/compile/shape/*.cpp)
add_sanitized_test(planner_sanitized_test address,undefined planner_test.cpp overlap_test.cpp mock_backend.cpp
  ${planner} ${src}/graph/layout.cpp ${src}/ops/families/windows.cpp
  ${src}/graph/sizes.cpp ${src}/runtime/lasting_tensor.cpp ${src}/runtime/registers.cpp ${src}/runtime/segments.cpp
  ${src}/runtime/abandoned_runs.cpp ${src}/runtime/arena_poison.cpp ${src}/runtime/dispatcher.cpp
  ${src}/runtime/executor.cpp ${src}/runtime/interpreter.cpp ${src}/runtime/session.cpp ${src}/runtime/states.cpp)

file(GLOB pool CONFIGURE_DEPENDS ${src}/base/pool/*.cpp)
add_sanitized_test(thread_pool_sanitized_test thread thread_pool_test.cpp ${pool} ${src}/base/thread_pool.cpp
  ${src}/base/os/locks.cpp ${src}/base/os/movable_thread.cpp ${src}/base/os/waiting.cpp)

# All that the threads of lanes and of submitted runs do.
add_sanitized_test(overlap_sanitized_test thread overlap_test.cpp planner_test.cpp submit_test.cpp mock_backend.cpp
  ${src}/base/os/locks.cpp ${src}/base/scratch.cpp ${src}/compile/shape/copy.cpp ${src}/graph/layout.cpp
  ${src}/runtime/abandoned_runs.cpp ${src}/runtime/cpu_brackets.cpp ${src}/runtime/dispatcher.cpp
  ${src}/runtime/executor.cpp ${src}/runtime/completion.cpp ${src}/runtime/hazards.cpp ${src}/runtime/runner.cpp
  ${src}/runtime/stream.cpp)

# All that callers share under load.
file(GLOB shared CONFIGURE_DEPENDS ${src}/runtime/*.cpp ${src}/base/*.cpp ${src}/base/*/*.cpp
  ${src}/backend_api/*.cpp ${src}/api/model.cpp ${src}/compile/*.cpp ${src}/compile/shape/*.cpp)
list(FILTER shared EXCLUDE REGEX "(measure|message|dims)\\.cpp$")
add_sanitized_test(load_sanitized_test thread load_test.cpp ${shared}
  ${src}/backends/cpu/common/weights.cpp ${src}/compile/packed_cache.cpp ${src}/graph/constant.cpp
  ${src}/graph/stored_bytes.cpp ${src}/graph/layout.cpp ${src}/graph/tensor.cpp)

# tests/python/test_kit.py builds this file. The target only tells clang-tidy and editors how to read it.
add_library(on_the_kit OBJECT EXCLUDE_FROM_ALL ../python/plugins/on_the_kit.cpp)
target_include_directories(on_the_kit PRIVATE ${PROJECT_SOURCE_DIR}/plugins/kit)
target_link_libraries(on_the_kit PRIVATE marquet_options)
