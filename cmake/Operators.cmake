# An operator is declared in one place, its entry in a file of src/ops/families/. The enumeration and the
# registry are generated from those files.
file(GLOB families CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ops/families/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${families})

set(operators "")
set(family_calls "")
foreach(family IN LISTS families)
  file(READ ${family} text)
  string(REGEX MATCHALL "[^A-Za-z]Op::k[A-Za-z0-9]+" mentioned "${text}")
  list(APPEND operators ${mentioned})
  # NAME.cpp defines `std::span<const OpDef> NAME_ops()`.
  cmake_path(GET family STEM name)
  list(APPEND family_calls "${name}_ops()")
endforeach()
list(TRANSFORM operators REPLACE "^.Op::k(.*)$" "X(\\1)")
list(REMOVE_DUPLICATES operators)
list(REMOVE_ITEM operators "X(Custom)")
list(SORT operators)
list(JOIN operators " " operators)
list(JOIN family_calls ", " family_calls)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/operator_list.hpp CONTENT "#define MARQUET_OPERATORS(X) ${operators}\n")
target_include_directories(marquet_graph_headers INTERFACE ${generated})
target_include_directories(marquet_objects INTERFACE ${generated})

file(CONFIGURE OUTPUT ${generated}/op_families.cpp CONTENT "#include \"ops/op.hpp\"
namespace marquet {
std::span<const OpDef> ${family_calls};
std::vector<std::span<const OpDef>> op_families() { return {${family_calls}}; }
}
")
target_sources(marquet_ops PRIVATE ${generated}/op_families.cpp)

# Likewise, src/formats/onnx/converters/NAME.cpp defines `std::span<const Converter> NAME_converters()`.
file(GLOB tables CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/formats/onnx/converters/*.cpp)
list(TRANSFORM tables REPLACE "^.*/(.*)\\.cpp$" "\\1_converters()")
list(JOIN tables ", " tables)
file(CONFIGURE OUTPUT ${generated}/converter_tables.cpp CONTENT "#include \"formats/onnx/converters.hpp\"
namespace marquet::onnx {
std::span<const Converter> ${tables};
std::vector<std::span<const Converter>> converter_tables() { return {${tables}}; }
}
")
target_sources(marquet_formats PRIVATE ${generated}/converter_tables.cpp)
