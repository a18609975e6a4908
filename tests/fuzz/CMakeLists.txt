# The fuzz targets have two drivers: libFuzzer in the fuzz preset, and otherwise one that needs no instrumentation.
add_library(marquet_fuzzing OBJECT mutate.cpp trial.cpp)
target_link_libraries(marquet_fuzzing PUBLIC marquet_readers)
add_executable(marquet_fuzz deserializer.cpp targets.cpp)
set(delegate ${PROJECT_SOURCE_DIR}/compat/delegate)
target_sources(marquet_fuzz PRIVATE ${delegate}/settings.cpp ${delegate}/strings.cpp)
target_link_libraries(marquet_fuzz PRIVATE marquet_fuzzing marquet_readers marquet_z)
target_include_directories(marquet_fuzz PRIVATE ${PROJECT_BINARY_DIR}/headers/plugin_host
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/compat/armnn/include)

if(MARQUET_FUZZ)
  target_compile_options(marquet_fuzzing PRIVATE -fno-sanitize=all)
  target_sources(marquet_fuzz PRIVATE fuzzer.cpp)
  target_link_options(marquet_fuzz PRIVATE -fsanitize=fuzzer)
  get_target_property(armnn_sources marquet_armnn SOURCES)
  add_library(marquet_fuzzed_armnn OBJECT ${armnn_sources})
  target_include_directories(marquet_fuzzed_armnn PRIVATE $<TARGET_PROPERTY:marquet_armnn,INCLUDE_DIRECTORIES>)
  target_link_libraries(marquet_fuzzed_armnn PRIVATE marquet_options marquet_formatting)
  target_link_libraries(marquet_fuzz PRIVATE marquet_objects marquet_fuzzed_armnn)
else()
  # The libraries don't export the readers of the cache and of ONNX as text.
  set(host ${PROJECT_SOURCE_DIR}/src/backends/plugin_host)
  target_sources(marquet_fuzz PRIVATE replay.cpp ${host}/cache_entry.cpp ${host}/digest.cpp
    ${PROJECT_SOURCE_DIR}/compat/armnn/src/onnx_text.cpp)
  target_link_libraries(marquet_fuzz PRIVATE marquet marquet_armnn marquet_xxhash)
  # Only to give the linter a command for it.
  add_library(marquet_fuzzer_entry OBJECT EXCLUDE_FROM_ALL fuzzer.cpp)
  add_executable(marquet_starve starve.cpp)
  target_link_libraries(marquet_starve PRIVATE marquet_fuzzing marquet_readers marquet)
  target_compile_definitions(marquet_starve PRIVATE MARQUET_SAMPLE_PLUGIN="$<TARGET_FILE:marquet_sample>")
endif()
