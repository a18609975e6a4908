file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "\\.isa\\.cpp$")

# Each ops/families/NAME.cpp defines `std::span<const OpDef> NAME_ops()`, and so joins the registry.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ops/families ops/families/*.cpp)
list(TRANSFORM families REPLACE "\\.cpp$" "_ops()")
list(JOIN families ", " family_calls)
set(family_list ${CMAKE_CURRENT_BINARY_DIR}/op_families.cpp)
file(CONFIGURE OUTPUT ${family_list} CONTENT "#include \"ops/op.hpp\"
namespace marquet {
std::span<const OpDef> ${family_calls};
std::vector<std::span<const OpDef>> op_families() { return {${family_calls}}; }
}
")

# The library's objects, which the tests link directly to reach what is not exported.
add_library(marquet_objects OBJECT ${sources} ${family_list})
target_link_libraries(marquet_objects
  PUBLIC marquet_options Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE marquet_protozero marquet_flatbuffers marquet_json)
set_source_files_properties(runtime/version.cpp PROPERTIES
  COMPILE_DEFINITIONS MARQUET_VERSION="${PROJECT_VERSION}")

if(MARQUET_SANITIZE MATCHES address)
  set_source_files_properties(runtime/executor.cpp PROPERTIES COMPILE_DEFINITIONS MARQUET_ADDRESS_SANITIZER)
endif()

# Parsing these takes over a third of the time that an average file needs.
target_precompile_headers(marquet_objects PRIVATE
  <algorithm> <array> <cmath> <cstring> <functional> <map> <memory> <mutex> <numeric> <optional> <span>
  <string> <unordered_map> <utility> <variant> <vector>)

# Code that runs once per model is built for size, which is also much quicker to compile. The macro that says
# so is taken back, or the precompiled header would not apply.
set(load_time_sources ${sources})
list(FILTER load_time_sources INCLUDE REGEX "/src/(formats|compile/simplify|report|plugin)/")
set_source_files_properties(${load_time_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-Os;-U__OPTIMIZE_SIZE__>")

add_subdirectory(backends/cpu)

add_library(marquet SHARED)
add_library(marquet::marquet ALIAS marquet)
target_link_libraries(marquet PRIVATE marquet_objects)
target_compile_features(marquet INTERFACE cxx_std_20)
target_include_directories(marquet INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(marquet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
