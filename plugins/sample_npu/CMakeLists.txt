# Builds the sample, or a backend that started as a copy of it, against an installed Marquet.
cmake_minimum_required(VERSION 3.22)
project(marquet_sample_npu LANGUAGES CXX)

find_path(MARQUET_INCLUDE_DIR marquet/kit.hpp REQUIRED)
find_package(Threads REQUIRED)

add_library(sample_npu MODULE backend.cpp compiler.cpp simulator/driver.cpp)
set_target_properties(sample_npu PROPERTIES PREFIX "" CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden)
target_include_directories(sample_npu PRIVATE ${MARQUET_INCLUDE_DIR})
target_link_libraries(sample_npu PRIVATE Threads::Threads)
