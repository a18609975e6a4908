#pragma once

// Tells what a file is by its first FileBytes::kStartBytes.

#include <cstddef>
#include <span>
#include <string_view>

namespace marquet {

bool is_tflite(std::span<const std::byte> file);
bool is_armnn(std::span<const std::byte> file);
// Also one with padding in front, as MediaPipe writes them.
bool is_zip(std::span<const std::byte> file);
// What the file is, and what to do with it, if it is known to be no model. ONNX has no signature, so it is
// among the files for which this is empty.
std::string_view foreign_kind(std::span<const std::byte> file);

}  // namespace marquet
