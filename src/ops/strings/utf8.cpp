#include "ops/strings/utf8.hpp"

#include <utf8proc.h>

#include <span>

#include "base/message.hpp"

namespace marquet {
namespace {

// Returns its length in bytes, or a negative number if there is no valid character at `place`.
int64_t read_character(std::string_view text, size_t place, int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()) + place,
                          static_cast<int64_t>(text.size() - place), &character);
}

}  // namespace

void require_utf8(std::string_view text, int64_t element) {
  if (is_ascii(text)) return;
  for (size_t place = 0; place < text.size();) {
    int32_t character = 0;
    const int64_t length = (text[place] & 0x80) == 0 ? 1 : read_character(text, place, character);
    if (length < 0) fail(Fault::kInvalidInput, "string {} is not valid UTF-8 at byte {}", element, place);
    place += length;
  }
}

CaseChanger::CaseChanger(Case wanted, std::string_view locale)
    : wanted_(wanted), ascii_only_(locale == "C" || locale == "POSIX") {
  const std::string_view language = locale.substr(0, locale.find_first_of("_-."));
  turkic_ = language == "tr" || language == "az";
}

int32_t CaseChanger::change(int32_t character) const {
  if (wanted_ == Case::kLower) return turkic_ && character == U'I' ? U'ı' : utf8proc_tolower(character);
  if (turkic_ && character == U'i') return U'İ';
  // Unicode gives it no single capital, though utf8proc does.
  return character == U'ß' ? character : utf8proc_toupper(character);
}

void CaseChanger::append(std::string_view text, std::string& changed) const {
  const char first = wanted_ == Case::kLower ? 'A' : 'a';
  const auto change_ascii = [first](char byte) {
    return static_cast<char>(static_cast<uint8_t>(byte - first) < 26 ? byte ^ ('a' - 'A') : byte);
  };
  if (ascii_only_ || (!turkic_ && is_ascii(text))) {
    const size_t start = changed.size();
    changed += text;
    for (char& byte : std::span(changed).subspan(start)) byte = change_ascii(byte);
    return;
  }
  for (size_t place = 0; place < text.size();) {
    if (!turkic_ && (text[place] & 0x80) == 0) {
      changed += change_ascii(text[place++]);
      continue;
    }
    int32_t character = 0;
    place += read_character(text, place, character);
    uint8_t bytes[4];
    const int64_t length = utf8proc_encode_char(change(character), bytes);
    changed.append(reinterpret_cast<const char*>(bytes), length);
  }
}

}  // namespace marquet
