# How all of Marquet's code is compiled: link marquet_options privately.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# The hot loops are vectorised by hand, so -O3 would add only size and build time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The build tree is laid out as an installation is, so the program and the plugins are found the same way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_library(marquet_options INTERFACE)
target_include_directories(marquet_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_compile_options(marquet_options INTERFACE
  -Wall -Wextra -Wno-psabi -ffunction-sections -fdata-sections -ffp-contract=off
  # Data is indexed with int64_t and containers with size_t; GCC 12 sees overlaps in std::string that aren't there.
  -Wno-sign-compare $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  # To GCC, the sources that marquet_unite() includes are headers.
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>
  $<$<BOOL:${MARQUET_WERROR}>:-Werror>)
target_link_options(marquet_options INTERFACE -Wl,--gc-sections)
if(MARQUET_SANITIZE)
  add_compile_options(-fsanitize=${MARQUET_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MARQUET_SANITIZE})
endif()
if(MARQUET_FUZZ)
  # scripts/fuzz chooses at run time whether undefined behaviour stops the fuzzer. Tracing every comparison
  # would slow the kernels' loops several times over.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth
                      -fsanitize-recover=undefined -D_GLIBCXX_ASSERTIONS)
endif()

# marquet_precompile(TARGET [HEADER...])
#
# Precompiles the usual standard headers and the named ones. Parsing them takes over a third of a file's time.
function(marquet_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <cmath> <cstring> <functional> <map> <memory> <mutex> <numeric> <optional> <span>
    <string> <unordered_map> <utility> <variant> <vector> ${ARGN})
endfunction()

# marquet_unite(SOURCES)
#
# Replaces the list's sources with files that each include a few from one folder. Most of a small file's time goes
# to templates that its neighbours instantiate too, so this halves a build. Sources of one folder must therefore
# not share a local name. CMake's own unity builds would leave out each source that has options of its own.
function(marquet_unite variable)
  set(most 8)
  set(folders "")
  foreach(source IN LISTS ${variable})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET name PARENT_PATH folder)
    list(APPEND folders ${folder})
    list(APPEND "in ${folder}" ${name})
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(units "")
  foreach(folder IN LISTS folders)
    list(LENGTH "in ${folder}" count)
    math(EXPR each "(${count} - 1) / ((${count} - 1) / ${most} + 1) + 1")
    math(EXPR last "${count} - 1")
    foreach(first RANGE 0 ${last} ${each})
      list(SUBLIST "in ${folder}" ${first} ${each} names)
      list(GET names 0 leader)
      set(unit ${PROJECT_BINARY_DIR}/units/${leader})
      foreach(name IN LISTS names)
        set_property(GLOBAL PROPERTY "unit of ${PROJECT_SOURCE_DIR}/${name}" ${unit})
      endforeach()
      list(TRANSFORM names REPLACE "^.+$" "#include <\\0>  // NOLINT(bugprone-suspicious-include)\n")
      list(JOIN names "" text)
      file(CONFIGURE OUTPUT ${unit} CONTENT "${text}")
      list(APPEND units ${unit})
    endforeach()
  endforeach()
  set(${variable} ${units} PARENT_SCOPE)
endfunction()
