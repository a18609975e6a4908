// Parts of a binary file. One that lies past the file's end gives InvalidInput.
#pragma once

#include <string_view>

#include "text.hpp"

namespace marquet::cli {

inline std::string_view slice(std::string_view content, size_t start, size_t size) {
  if (start > content.size() || size > content.size() - start) refuse("the file is cut off");
  return content.substr(start, size);
}

inline size_t little_endian(std::string_view content, size_t start, size_t size) {
  const std::string_view bytes = slice(content, start, size);
  size_t value = 0;
  for (size_t i = 0; i < size; ++i) value |= size_t{static_cast<uint8_t>(bytes[i])} << 8 * i;
  return value;
}

}  // namespace marquet::cli
