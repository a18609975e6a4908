find_package(Threads REQUIRED)

# marquet_header_library(NAME HEADER PACKAGE)
#
# Makes the target marquet_NAME for a header-only library, or stops and names the Debian package to install.
# Headers serve every architecture, so a cross build takes the host's.
function(marquet_header_library name header package)
  find_path(MARQUET_${name}_INCLUDE_DIR ${header} NO_CMAKE_FIND_ROOT_PATH)
  if(NOT MARQUET_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "${header} was not found. Install it with: apt-get install ${package}")
  endif()
  add_library(marquet_${name} INTERFACE)
  target_include_directories(marquet_${name} SYSTEM INTERFACE ${MARQUET_${name}_INCLUDE_DIR})
endfunction()

# marquet_linked_library(NAME HEADER PACKAGE)
#
# The same for libNAME. A cross build needs the target's own.
function(marquet_linked_library name header package)
  marquet_header_library(${name} ${header} ${package})
  find_library(MARQUET_${name}_LIBRARY ${name})
  if(NOT MARQUET_${name}_LIBRARY)
    message(FATAL_ERROR "lib${name} for ${CMAKE_SYSTEM_PROCESSOR} was not found. Install that architecture's "
                        "${package}")
  endif()
  target_link_libraries(marquet_${name} INTERFACE ${MARQUET_${name}_LIBRARY})
endfunction()

marquet_header_library(fmt fmt/format.h libfmt-dev)
marquet_header_library(protozero protozero/pbf_reader.hpp libprotozero-dev)
marquet_header_library(flatbuffers flatbuffers/flatbuffers.h libflatbuffers-dev)
marquet_header_library(xxhash xxhash.h libxxhash-dev)
marquet_header_library(json nlohmann/json.hpp nlohmann-json3-dev)
marquet_linked_library(re2 re2/re2.h libre2-dev)
marquet_linked_library(utf8proc utf8proc.h libutf8proc-dev)
marquet_linked_library(minizip minizip/unzip.h libminizip-dev)
