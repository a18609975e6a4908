#pragma once

#include <string_view>

namespace marquet::cli {

// Refuses a JPEG file with a Huffman table of too many codes, for which stb_image before version 2.28 writes
// past its arrays. Other content passes.
void check_jpeg_tables(std::string_view content);

}  // namespace marquet::cli
