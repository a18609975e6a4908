set(Python_FIND_STRATEGY LOCATION)
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers were not found. Install them with: apt-get install python3-dev")
endif()

# Sets `variable` to what `module.function()` returns, or stops and names the package to install.
function(marquet_ask_python variable module function)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import ${module}; print(${module}.${function}())"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${module} was not found. Install it with: ${Python_EXECUTABLE} -m pip install ${module}")
  endif()
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

marquet_ask_python(numpy_include numpy get_include)
marquet_ask_python(nanobind_DIR nanobind cmake_dir)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(marquet_python NB_DOMAIN marquet NB_SUPPRESS_WARNINGS ${binding})
target_include_directories(marquet_python SYSTEM PRIVATE ${numpy_include})
target_link_libraries(marquet_python PRIVATE marquet marquet_options)

# The build tree holds a package that imports, with links to the Python sources.
set(package ${PROJECT_BINARY_DIR}/python/marquet)
set_target_properties(marquet_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS marquet/*.py marquet/*.pyi marquet/py.typed)
foreach(module IN LISTS modules)
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
# In a wheel, the libraries are inside the package.
file(MAKE_DIRECTORY ${package}/lib)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/libmarquet_delegate.so ${package}/lib/libmarquet_delegate.so SYMBOLIC)
add_dependencies(marquet_python marquet_delegate)

if(SKBUILD)
  set_target_properties(marquet_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS marquet_python DESTINATION . COMPONENT runtime)
  install(FILES _marquet_program.py DESTINATION ${SKBUILD_PLATLIB_DIR} COMPONENT runtime)
endif()
