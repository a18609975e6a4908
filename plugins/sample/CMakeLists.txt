# Builds the sample, or a backend that started as a copy of it, against an installed Marquet.
cmake_minimum_required(VERSION 3.22)
project(marquet_sample LANGUAGES C)

find_path(MARQUET_INCLUDE_DIR marquet/backend.h REQUIRED)

add_library(sample MODULE sample.c)
set_target_properties(sample PROPERTIES PREFIX "" C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(sample PRIVATE ${MARQUET_INCLUDE_DIR})
