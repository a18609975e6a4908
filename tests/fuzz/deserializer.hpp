#pragma once

#include <string_view>

namespace marquet::fuzz {

// Takes a .armnn file through IDeserializer, a visitor and ISerializer. What that writes must be read again.
void reserialize(std::string_view content);

}  // namespace marquet::fuzz
