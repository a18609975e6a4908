# One application, built unchanged against Arm NN and against Marquet: tests/python/test_armnn.py compares them.
file(GLOB application_sources CONFIGURE_DEPENDS application/*.cpp)
function(add_application target)
  add_executable(${target} ${application_sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Arm NN shares its loggers with the application through inline functions, which must not be hidden.
  set_target_properties(${target} PROPERTIES CXX_STANDARD 14 CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
  target_compile_options(${target} PRIVATE -O0 -Wall -Wextra -Wno-deprecated-declarations
    $<$<BOOL:${MARQUET_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE ${ARGN})
endfunction()

find_library(MARQUET_REAL_ARMNN armnn)
find_library(MARQUET_REAL_ARMNN_PARSER armnnTfLiteParser)
find_library(MARQUET_REAL_ARMNN_SERIALIZER armnnSerializer)
if(MARQUET_REAL_ARMNN AND MARQUET_REAL_ARMNN_PARSER AND MARQUET_REAL_ARMNN_SERIALIZER)
  add_application(armnn_application_real ${MARQUET_REAL_ARMNN} ${MARQUET_REAL_ARMNN_PARSER}
    ${MARQUET_REAL_ARMNN_SERIALIZER})
  target_compile_definitions(armnn_application_real PRIVATE ALL_LAYERS)
endif()
add_application(armnn_application marquet::armnn)
target_compile_definitions(armnn_application PRIVATE OLD_CALLS)

# A device that counts its imports.
add_library(card MODULE ../python/plugins/card.c)
set_target_properties(card PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY card C_VISIBILITY_PRESET default)
target_include_directories(card PRIVATE ${PROJECT_SOURCE_DIR}/include)

find_package(GTest REQUIRED)
add_executable(armnn_api_test api_test.cpp lstm_test.cpp network_test.cpp runtime_test.cpp)
target_compile_options(armnn_api_test PRIVATE -O0)
target_compile_definitions(armnn_api_test PRIVATE PLUGIN_FOLDER="$<TARGET_FILE_DIR:marquet_sample>"
  CARD_FOLDER="$<TARGET_FILE_DIR:card>")
target_link_libraries(armnn_api_test PRIVATE marquet::armnn marquet_options GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(armnn_api_test marquet_sample card)
add_test(NAME armnn_api_test COMMAND armnn_api_test --gtest_brief=1)

# Each prints what the runtime and the utilities answer: tests/python/test_armnn_runtime.py compares them.
function(add_answers target)
  add_executable(${target} answers.cpp)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 14 CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
  target_compile_options(${target} PRIVATE -O0 -Wall -Wextra -Wno-deprecated-declarations
    $<$<BOOL:${MARQUET_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE ${ARGN})
endfunction()
add_answers(armnn_answers marquet::armnn)
if(MARQUET_REAL_ARMNN)
  add_answers(armnn_answers_real ${MARQUET_REAL_ARMNN})
endif()
