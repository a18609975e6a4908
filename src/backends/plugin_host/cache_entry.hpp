#pragma once

// The format of a file in the cache: a header, which is a line of text and a checksum, and then the content.

#include <optional>
#include <string>
#include <string_view>

namespace marquet::plugin {

inline constexpr size_t kEntryHeaderBytes = 64;

// The checksum covers the file's name too, so one entry can't pass for another.
std::string entry_header(std::string_view name, std::string_view content);

// None unless the file is whole, and was written under this name.
std::optional<std::string_view> entry_content(std::string_view name, std::string_view file);

}  // namespace marquet::plugin
