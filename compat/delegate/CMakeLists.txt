# The external delegate for TFLite's interpreter. Programs load it by its path, or link it for armnn_delegate.hpp.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../common/*.cpp)
marquet_unite(sources)
add_library(marquet_delegate SHARED ${sources})
add_library(marquet::delegate ALIAS marquet_delegate)
target_link_libraries(marquet_delegate PRIVATE marquet marquet_options marquet_formatting marquet_flatbuffers
  marquet_formats_headers)
# Nothing here is hot enough to repay the time that optimising it takes.
target_compile_options(marquet_delegate PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)

# An interpreter calls into the library until it is destroyed, which may be after the program has closed it.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(marquet_delegate PRIVATE -Wl,--version-script=${exports} -Wl,-z,nodelete)
set_target_properties(marquet_delegate PROPERTIES LINK_DEPENDS ${exports})

set_target_properties(marquet_delegate PROPERTIES EXPORT_NAME delegate)
marquet_install(marquet_delegate)

# Arm NN's name for it has a folder of its own, so that Arm NN can stay installed. $ORIGIN is the folder of the
# name that was loaded, even if that is a link.
if(NOT SKBUILD)
  set_property(TARGET marquet_delegate APPEND PROPERTY INSTALL_RPATH "$ORIGIN/..")
  set(link ${PROJECT_BINARY_DIR}/lib/marquet-armnn/libarmnnDelegate.so)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/marquet-armnn)
  file(CREATE_LINK ../libmarquet_delegate.so ${link} SYMBOLIC)
  install(FILES ${link} DESTINATION ${CMAKE_INSTALL_LIBDIR}/marquet-armnn COMPONENT runtime)
endif()
