# Builds on its own against an installed Marquet: cmake -S examples -B build && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(marquet_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(marquet REQUIRED)
endif()

add_executable(run_with_buffers run_with_buffers.c)
target_link_libraries(run_with_buffers PRIVATE marquet::marquet)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE marquet::marquet)
target_compile_options(generate PRIVATE -Og)

find_package(JPEG REQUIRED) # libjpeg-dev
add_executable(classify_photo classify_photo.cpp)
target_link_libraries(classify_photo PRIVATE marquet::marquet JPEG::JPEG)
target_compile_options(classify_photo PRIVATE -Og)
