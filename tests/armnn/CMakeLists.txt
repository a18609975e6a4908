find_library(MARQUET_REAL_ARMNN armnn)
find_library(MARQUET_REAL_ARMNN_PARSER armnnTfLiteParser)
find_library(MARQUET_REAL_ARMNN_SERIALIZER armnnSerializer)

# Builds the sources unchanged against Marquet, and against Arm NN as NAME_real if that is installed.
# tests/python/test_armnn*.py compare the two. `kind` is EXECUTABLE or MODULE.
function(add_against_both name kind)
  set(targets ${name})
  set(${name}_libraries marquet::armnn)
  if(MARQUET_REAL_ARMNN AND MARQUET_REAL_ARMNN_PARSER AND MARQUET_REAL_ARMNN_SERIALIZER)
    list(APPEND targets ${name}_real)
    set(${name}_real_libraries ${MARQUET_REAL_ARMNN} ${MARQUET_REAL_ARMNN_PARSER} ${MARQUET_REAL_ARMNN_SERIALIZER})
  endif()
  foreach(target IN LISTS targets)
    if(kind STREQUAL "MODULE")
      add_library(${target} MODULE ${ARGN})
    else()
      add_executable(${target} ${ARGN})
    endif()
    # Arm NN shares its loggers with the application through inline functions, which must not be hidden.
    set_target_properties(${target} PROPERTIES CXX_STANDARD 14 CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
    target_compile_options(${target} PRIVATE -O0 -Wall -Wextra -Wno-deprecated-declarations
      $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
      $<$<BOOL:${MARQUET_WERROR}>:-Werror>)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})  # For marquet_unite().
    target_link_libraries(${target} PRIVATE ${${target}_libraries})
  endforeach()
endfunction()

add_against_both(armnn_answers EXECUTABLE answers.cpp)
add_against_both(armnn_photo_server MODULE photo_server.cpp)

file(GLOB application_sources CONFIGURE_DEPENDS application/*.cpp)
marquet_unite(application_sources)
add_against_both(armnn_application EXECUTABLE ${application_sources})
target_compile_definitions(armnn_application PRIVATE OLD_CALLS)

add_library(armnn_delegate_user MODULE delegate_user.cpp)
set_target_properties(armnn_delegate_user PROPERTIES CXX_STANDARD 14)
target_compile_options(armnn_delegate_user PRIVATE -O0 -Wall -Wextra $<$<BOOL:${MARQUET_WERROR}>:-Werror>)
target_link_libraries(armnn_delegate_user PRIVATE marquet::armnn marquet::delegate)

# A device that counts its imports.
add_library(card MODULE ../python/plugins/card.c)
set_target_properties(card PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY card C_VISIBILITY_PRESET default)
target_include_directories(card PRIVATE ${PROJECT_SOURCE_DIR}/include)

find_package(GTest REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
marquet_unite(test_sources)
add_executable(armnn_api_test ${test_sources})
target_compile_options(armnn_api_test PRIVATE -O0)
target_compile_definitions(armnn_api_test PRIVATE PLUGIN_FOLDER="$<TARGET_FILE_DIR:marquet_sample>"
  CARD_FOLDER="$<TARGET_FILE_DIR:card>")
target_link_libraries(armnn_api_test PRIVATE marquet::armnn marquet_options GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(armnn_api_test marquet_sample card)
add_test(NAME armnn_api_test COMMAND armnn_api_test --gtest_brief=1)
