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

marquet_header_library(protozero protozero/pbf_reader.hpp libprotozero-dev)
marquet_header_library(flatbuffers flatbuffers/flatbuffers.h libflatbuffers-dev)
marquet_header_library(json nlohmann/json.hpp nlohmann-json3-dev)
