# A plugin reaches the engine through the public headers alone, and needs no library of Marquet's at run time.
function(marquet_add_plugin name)
  set(target marquet_${name})
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/plugins/kit)
  target_compile_options(${target} PRIVATE $<TARGET_PROPERTY:marquet_options,INTERFACE_COMPILE_OPTIONS>)
  marquet_install_plugin(${target})
endfunction()

install(DIRECTORY kit/marquet TYPE INCLUDE COMPONENT development)

marquet_add_plugin(sample sample/sample.c)
marquet_add_plugin(sample_npu sample_npu/backend.cpp sample_npu/compiler.cpp sample_npu/simulator/driver.cpp)
target_link_libraries(marquet_sample_npu PRIVATE Threads::Threads)
add_subdirectory(opencl)
