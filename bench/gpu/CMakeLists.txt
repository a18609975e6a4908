# The program in the bundle that scripts/check-gpu makes. It isn't installed.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pytorch_side.py)
file(READ pytorch_side.py script)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/pytorch_script.cpp)
file(CONFIGURE OUTPUT ${embedded} @ONLY CONTENT "namespace gpu_check {
const char* pytorch_script() { return R\"script(@script@)script\"; }
}
")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
marquet_unite(sources)
add_executable(gpu_check ${sources} ${embedded})
set_target_properties(gpu_check PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${MARQUET_TESTS}>>)
target_link_libraries(gpu_check PRIVATE marquet marquet_options marquet_formatting marquet_opencl_api)
target_compile_options(gpu_check PRIVATE -Og)
marquet_precompile(gpu_check <filesystem> <text/fmt_core.hpp>)
