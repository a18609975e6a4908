# Arm NN's API over Marquet's. A wheel has no use for it.
if(SKBUILD)
  return()
endif()

# The folder is not include/ itself, where the headers would clash with Arm NN's own.
set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/marquet-armnn)

file(GLOB library_sources CONFIGURE_DEPENDS src/*.cpp ../common/*.cpp)
marquet_unite(library_sources)

add_library(marquet_armnn SHARED ${library_sources})
add_library(marquet::armnn ALIAS marquet_armnn)
set_target_properties(marquet_armnn PROPERTIES EXPORT_NAME armnn VERSION ${PROJECT_VERSION} SOVERSION 0)
# Beside the public API, it uses what api/armnn.hpp exports: the translation that .armnn files take.
target_include_directories(marquet_armnn PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(marquet_armnn PRIVATE marquet marquet_options marquet_formatting marquet_protozero
  marquet_flatbuffers)
target_compile_features(marquet_armnn INTERFACE cxx_std_14)
target_include_directories(marquet_armnn PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${header_folder}>)
marquet_install(marquet_armnn)
install(DIRECTORY include/ DESTINATION ${header_folder} COMPONENT development)

# Nothing here is hot enough to repay the time that optimising it takes.
target_compile_options(marquet_armnn PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)

if(MARQUET_PROGRAMS)
  file(GLOB program_sources CONFIGURE_DEPENDS execute_network/*.cpp)
  marquet_unite(program_sources)
  add_executable(ExecuteNetwork ${program_sources})
  target_link_libraries(ExecuteNetwork PRIVATE marquet_readers marquet_armnn marquet)
  marquet_install(ExecuteNetwork)
endif()

if(MARQUET_TESTS AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/armnn tests)
endif()
