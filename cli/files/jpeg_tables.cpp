#include "files/jpeg_tables.hpp"

#include <cstdint>

#include "text.hpp"

namespace marquet::cli {

void check_jpeg_tables(std::string_view content) {
  constexpr size_t kHuffmanTables = 0xc4, kFirstRestart = 0xd0, kStartOfImage = 0xd8, kEndOfImage = 0xd9;
  constexpr size_t kTableHeader = 17, kMostCodes = 256;
  if (!content.starts_with('\xff')) return;
  const auto byte = [&](size_t at) -> size_t { return at < content.size() ? uint8_t(content[at]) : 0; };
  for (size_t at = 0; (at = content.find('\xff', at)) != std::string_view::npos;) {
    const size_t marker = byte(++at);
    if (marker == kEndOfImage) return;
    if (marker == 0 || marker == 0xff || (marker >= kFirstRestart && marker <= kStartOfImage)) continue;
    const size_t end = at + 1 + (byte(at + 1) << 8 | byte(at + 2));
    for (size_t table = at + 3; marker == kHuffmanTables && table < end;) {
      size_t codes = 0;
      for (size_t length = 1; length < kTableHeader; ++length) codes += byte(table + length);
      if (codes > kMostCodes) refuse("the picture is damaged: a Huffman table has ", codes, " codes");
      table += kTableHeader + codes;
    }
    at = end;
  }
}

}  // namespace marquet::cli
