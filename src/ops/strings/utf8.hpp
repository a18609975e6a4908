#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace marquet {

inline bool is_ascii(std::string_view text) {
  uint64_t bits = 0;
  for (uint64_t word = 0; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    bits |= word;
  }
  for (const char byte : text) bits |= static_cast<uint8_t>(byte);
  return (bits & 0x8080808080808080) == 0;
}

// Throws InvalidInput, which names the element by its row-major index, unless the text is UTF-8.
void require_utf8(std::string_view text, int64_t element);

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Where the character after the one at `place` starts.
inline size_t next_character(std::string_view text, size_t place) {
  do ++place;
  while (place < text.size() && is_continuation(text[place]));
  return place;
}

// Maps each character to one other, as the C library does in a locale of this name.
class CaseChanger {
 public:
  enum class Case : uint8_t { kLower, kUpper };

  CaseChanger(Case wanted, std::string_view locale);

  // Appends the changed text to `changed`. The text must be UTF-8.
  void append(std::string_view text, std::string& changed) const;

 private:
  int32_t change(int32_t character) const;

  Case wanted_;
  bool ascii_only_;
  bool turkic_;  // The letter i keeps its dot, or its lack of one.
};

}  // namespace marquet
