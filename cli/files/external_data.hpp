#pragma once

#include <set>
#include <string>
#include <string_view>

namespace marquet::cli {

// The files that an ONNX model names for its tensors, from the model's folder. Other content names none.
std::set<std::string> external_data_locations(std::string_view model);

}  // namespace marquet::cli
