#pragma once

// A TFLite tensor of strings holds their number, then where each starts and where the last ends, and then
// their characters.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace marquet::delegate {

// No bytes are no strings. Throws InvalidInput for damaged ones.
std::vector<std::string> unpack_strings(std::string_view packed);
std::string pack_strings(std::span<const std::string_view> texts);

}  // namespace marquet::delegate
