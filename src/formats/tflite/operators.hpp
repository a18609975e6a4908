#pragma once

#include <string_view>
#include <vector>

namespace marquet {

// TFLite's names for all the operators that the importer takes, builtin and custom, sorted.
std::vector<std::string_view> tflite_operator_names();

}  // namespace marquet
