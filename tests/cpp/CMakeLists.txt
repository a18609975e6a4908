find_package(GTest REQUIRED)

# Each NAME_test.cpp is a program. The other sources here are helpers that any of them may use.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
file(GLOB helpers CONFIGURE_DEPENDS *.cpp)
list(FILTER helpers EXCLUDE REGEX "_test\\.cpp$")

# Test code is not optimised: compiling it would take far longer than running it does.
add_library(marquet_testing STATIC ${helpers})
target_link_libraries(marquet_testing PRIVATE marquet_objects PUBLIC marquet_options marquet_json GTest::gtest_main)
target_compile_options(marquet_testing PUBLIC -O0)

foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE marquet_testing)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endforeach()
target_compile_definitions(operator_table_test PRIVATE MARQUET_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")
