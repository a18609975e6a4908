# The fuzz targets have two drivers: libFuzzer in the fuzz preset, and otherwise one that needs no instrumentation.
add_library(marquet_fuzzing OBJECT mutate.cpp trial.cpp)
target_link_libraries(marquet_fuzzing PUBLIC marquet_readers)
add_executable(marquet_fuzz targets.cpp ${PROJECT_SOURCE_DIR}/compat/armnn/src/onnx_text.cpp)
set(delegate ${PROJECT_SOURCE_DIR}/compat/delegate)
target_sources(marquet_fuzz PRIVATE ${delegate}/settings.cpp ${delegate}/strings.cpp)
target_link_libraries(marquet_fuzz PRIVATE marquet_fuzzing marquet_readers marquet_z)
target_include_directories(marquet_fuzz PRIVATE ${PROJECT_BINARY_DIR}/headers/plugin_host
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/compat/armnn/include)

if(MARQUET_FUZZ)
  target_compile_options(marquet_fuzzing PRIVATE -fno-sanitize=all)
  target_sources(marquet_fuzz PRIVATE fuzzer.cpp)
  target_link_options(marquet_fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(marquet_fuzz PRIVATE marquet_objects)
else()
  # The library doesn't export the reader of its cache.
  set(host ${PROJECT_SOURCE_DIR}/src/backends/plugin_host)
  target_sources(marquet_fuzz PRIVATE replay.cpp ${host}/cache_entry.cpp ${host}/digest.cpp)
  target_link_libraries(marquet_fuzz PRIVATE marquet marquet_xxhash)
  # Only to give the linter a command for it.
  add_library(marquet_fuzzer_entry OBJECT EXCLUDE_FROM_ALL fuzzer.cpp)
  add_executable(marquet_starve starve.cpp)
  target_link_libraries(marquet_starve PRIVATE marquet_fuzzing marquet_readers marquet)
  target_compile_definitions(marquet_starve PRIVATE MARQUET_SAMPLE_PLUGIN="$<TARGET_FILE:marquet_sample>")
endif()
