# What the libraries export, and how all is installed and packaged. Other folders call:
#
#   marquet_install(TARGET)         a program, or a library that find_package(marquet) then offers
#   marquet_install_plugin(TARGET)  into lib/marquet/plugins, in the build tree too
include(CMakePackageConfigHelpers)

option(MARQUET_STATIC "Also build the static library" ON)

if(SKBUILD)
  # A wheel holds the installation inside its package, and can hold no symbolic links.
  set(CMAKE_INSTALL_LIBDIR lib)
  set_target_properties(marquet PROPERTIES VERSION 0)
  set(MARQUET_STATIC OFF)
endif()

function(marquet_install target)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
    install(TARGETS ${target} COMPONENT runtime)
  else()
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
    install(TARGETS ${target} EXPORT marquet_targets
      LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
      ARCHIVE COMPONENT development)
  endif()
endfunction()

function(marquet_install_plugin target)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/marquet/plugins)
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/marquet/plugins COMPONENT runtime)
endfunction()

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(marquet PRIVATE -Wl,--version-script=${exports})
set_target_properties(marquet PROPERTIES LINK_DEPENDS ${exports})
marquet_install(marquet)

# The static library is one object in which all but the public symbols are local, so none can clash with a
# program's own.
if(MARQUET_STATIC)
  set(objects $<TARGET_PROPERTY:marquet_objects,INTERFACE_SOURCES>)
  set(merged ${PROJECT_BINARY_DIR}/marquet.o)
  add_custom_command(OUTPUT ${merged}
    COMMAND ${CMAKE_LINKER} -r --force-group-allocation --unique=.text.* -o ${merged} "${objects}"
    # GCC's "unique" symbols can be made local only once they are weak.
    COMMAND ${CMAKE_OBJCOPY} --wildcard --weaken-symbol=_Z[ZGS]* --weaken-symbol=_ZNSt*
            --weaken-symbol=_ZN7marquet* --weaken-symbol=_ZN3fmt* ${merged}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-hidden -G marquet_* -G _ZN7marquet* -G _ZNK7marquet*
            -G _ZT[ISV]N7marquet* ${merged}
    DEPENDS marquet "${objects}" COMMAND_EXPAND_LISTS VERBATIM)
  add_library(marquet_static STATIC ${merged})
  add_library(marquet::static ALIAS marquet_static)
  set_target_properties(marquet_static PROPERTIES OUTPUT_NAME marquet EXPORT_NAME static LINKER_LANGUAGE CXX)
  target_link_libraries(marquet_static INTERFACE Threads::Threads ${CMAKE_DL_LIBS} re2 utf8proc minizip stdc++ m)
  target_compile_features(marquet_static INTERFACE cxx_std_20)
  target_include_directories(marquet_static INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  marquet_install(marquet_static)
endif()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/marquet TYPE INCLUDE COMPONENT development)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC COMPONENT development)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/marquet)
write_basic_package_version_file(marquet-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT marquet_targets FILE marquet-targets.cmake NAMESPACE marquet::
  DESTINATION ${package_folder} COMPONENT development)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/marquet-config.cmake ${PROJECT_BINARY_DIR}/marquet-config-version.cmake
  DESTINATION ${package_folder} COMPONENT development)

# Paths start from the file's own folder, so an installation can be moved.
file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/marquet.pc.in marquet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/marquet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Marquet project")
  set(CPACK_PACKAGE_DESCRIPTION "Runs ONNX, TFLite and Arm NN models: the library, its headers and plugins, and the program.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
