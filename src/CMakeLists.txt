# All components share this precompiled header.
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
add_library(marquet_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(marquet_precompiled PRIVATE marquet_options marquet_fmt)
# By the include path, since a full path would keep ccache from serving a clone in another folder.
target_link_libraries(marquet_precompiled PRIVATE marquet_text_headers)
marquet_precompile(marquet_precompiled <text/fmt_core.hpp>)

# All the library's objects and headers. The tests link it directly, to reach what is not exported.
add_library(marquet_objects INTERFACE)
target_include_directories(marquet_objects INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(marquet_objects INTERFACE marquet_options Threads::Threads ${CMAKE_DL_LIBS}
  marquet_re2 marquet_utf8proc marquet_minizip)

# marquet_component(FOLDER [USES NAME...] [LIBRARIES TARGET...])
#
# Makes the target marquet_NAME, where NAME is the folder's own, from the sources under it. Its include path
# holds links to that folder and to those that it uses, and to no others, so an include in the wrong direction
# fails to build.
function(marquet_component folder)
  cmake_parse_arguments(arg "" "" "USES;LIBRARIES" ${ARGN})
  cmake_path(GET folder FILENAME name)
  cmake_path(GET folder PARENT_PATH parent)
  set(root ${PROJECT_BINARY_DIR}/headers/${name})
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  list(TRANSFORM arg_USES REPLACE "^.+$" "marquet_\\0_headers")
  add_library(marquet_${name}_headers INTERFACE)
  target_include_directories(marquet_${name}_headers INTERFACE ${root})
  target_link_libraries(marquet_${name}_headers INTERFACE ${arg_USES})

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "\\.isa\\.cpp$")
  # These get options of their own.
  set(special "/(text/format|api/version|runtime/arena_poison|cpu/common/isa)\\.cpp$")
  set(alone ${sources})
  list(FILTER alone INCLUDE REGEX ${special})
  list(FILTER sources EXCLUDE REGEX ${special})
  marquet_unite(sources)
  list(APPEND sources ${alone})
  add_library(marquet_${name} OBJECT ${sources})
  target_link_libraries(marquet_${name} PRIVATE marquet_options marquet_${name}_headers ${arg_LIBRARIES})
  target_precompile_headers(marquet_${name} REUSE_FROM marquet_precompiled)
  target_sources(marquet_objects INTERFACE $<TARGET_OBJECTS:marquet_${name}>)

  # Code that runs once per model is built for size, which is also much quicker to compile. The macro that says
  # so is taken back, or the precompiled header would not apply.
  list(FILTER sources INCLUDE REGEX "/src/(text|formats|compile/model/simplify|api/reports|api/delegation|backends/plugin_host)/")
  set_source_files_properties(${sources} PROPERTIES
    COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-Os;-U__OPTIMIZE_SIZE__>")
endfunction()

marquet_component(text)
target_link_libraries(marquet_text_headers INTERFACE marquet_fmt)
target_link_libraries(marquet_objects INTERFACE marquet_fmt)
# It sets {fmt}'s options before it includes any of it.
set_source_files_properties(text/format.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# The same code, for the programs, plugins and libraries beside this one.
add_library(marquet_formatting STATIC $<TARGET_OBJECTS:marquet_text>)
target_link_libraries(marquet_formatting INTERFACE marquet_text_headers)

marquet_component(base USES text)
marquet_component(graph USES base)
marquet_component(ops USES graph LIBRARIES marquet_re2 marquet_utf8proc)
marquet_component(formats USES ops LIBRARIES marquet_protozero marquet_flatbuffers marquet_minizip)
marquet_component(backend_api USES ops)
marquet_component(backends/reference USES backend_api)
marquet_component(backends/plugin_host USES backend_api LIBRARIES marquet_xxhash)
marquet_component(backends/cpu USES backend_api)
marquet_component(compile USES backend_api)
marquet_component(runtime USES compile formats plugin_host)
marquet_component(api USES runtime LIBRARIES marquet_json)

include(${PROJECT_SOURCE_DIR}/cmake/Operators.cmake)
add_subdirectory(backends/cpu)

set_source_files_properties(api/version.cpp PROPERTIES COMPILE_DEFINITIONS MARQUET_VERSION="${PROJECT_VERSION}")
if(MARQUET_SANITIZE MATCHES address)
  set_source_files_properties(runtime/arena_poison.cpp PROPERTIES COMPILE_DEFINITIONS MARQUET_ADDRESS_SANITIZER)
endif()

add_library(marquet SHARED)
add_library(marquet::marquet ALIAS marquet)
target_link_libraries(marquet PRIVATE marquet_objects)
target_compile_features(marquet INTERFACE cxx_std_20)
target_include_directories(marquet INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(marquet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
