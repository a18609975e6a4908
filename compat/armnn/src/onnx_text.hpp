#pragma once

#include <string>
#include <string_view>

namespace armnn::detail {

// An ONNX model in protobuf's text format, as the bytes of its binary one. A mistake in the text throws
// marquet::InvalidModel, with its line. Whether it is a valid model is left to the importer.
std::string onnx_from_text(std::string_view text);

}  // namespace armnn::detail
