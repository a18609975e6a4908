# Only OpenCL's headers are needed to build: the loader is opened at run time.
find_path(MARQUET_OPENCL_INCLUDE_DIR CL/cl.h NO_CMAKE_FIND_ROOT_PATH)
if(NOT MARQUET_OPENCL_INCLUDE_DIR)
  message(STATUS "The opencl plugin is left out. For it: apt-get install opencl-c-headers")
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(cases "")
foreach(path ${kernels})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND cases "  if (strcmp(file, \"${name}\") == 0) return R\"source(${text})source\";\n")
endforeach()
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_sources.cpp)
file(CONFIGURE OUTPUT ${embedded} @ONLY CONTENT "#include <string.h>
namespace opencl {
const char* kernel_source(const char* file) {
@cases@  return \"\";
}
}
")

# Finding the device, which bench/gpu does too.
file(GLOB api_sources api.cpp drivers.cpp)
add_library(marquet_opencl_api STATIC ${api_sources})
target_include_directories(marquet_opencl_api INTERFACE . PRIVATE ../kit)
target_include_directories(marquet_opencl_api SYSTEM PUBLIC ${MARQUET_OPENCL_INCLUDE_DIR})
target_link_libraries(marquet_opencl_api PRIVATE marquet_options
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${api_sources})
marquet_unite(sources)
marquet_add_plugin(opencl ${sources} ${embedded})
target_link_libraries(marquet_opencl PRIVATE marquet_opencl_api)
target_include_directories(marquet_opencl PRIVATE ${PROJECT_SOURCE_DIR})
marquet_precompile(marquet_opencl)
# The device does the work, so the host's side is built for size.
foreach(target marquet_opencl_api marquet_opencl)
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Os>)
endforeach()
target_link_options(marquet_opencl PRIVATE -Wl,--gc-sections)
