#pragma once

#include <algorithm>
#include <cctype>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "armnn/Exceptions.hpp"

namespace armnn {
namespace stringUtils {

// Line ends part tokens too. An empty token is kept only if asked for, and only before a delimiter.
inline std::vector<std::string> StringTokenizer(const std::string& text, const char* delimiters,
                                                bool drops_empty = true) {
  const std::string ends = std::string(delimiters) + '\n';
  std::vector<std::string> tokens;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of(ends, start), text.size());
    if (end > start || (!drops_empty && text[end] != '\n')) tokens.push_back(text.substr(start, end - start));
  }
  return tokens;
}

constexpr const char* kWhiteSpace = " \t\n\v\f\r";

inline std::string& StringStartTrim(std::string& text, const std::string& unwanted = kWhiteSpace) {
  return text.erase(0, text.find_first_not_of(unwanted));
}
inline std::string& StringEndTrim(std::string& text, const std::string& unwanted = kWhiteSpace) {
  return text.erase(text.find_last_not_of(unwanted) + 1);
}
inline std::string& StringTrim(std::string& text, const std::string& unwanted = kWhiteSpace) {
  return StringEndTrim(StringStartTrim(text, unwanted), unwanted);
}
inline std::string StringTrimCopy(std::string text, const std::string& unwanted = kWhiteSpace) {
  return StringTrim(text, unwanted);
}

// The separator follows the last piece too.
inline std::string StringConcat(const std::vector<std::string>& pieces, const std::string& separator = "") {
  std::string text;
  for (const std::string& piece : pieces) text.append(piece).append(separator);
  return text;
}

inline void StringReplaceAll(std::string& text, const std::string& from, const std::string& to) {
  if (from.empty()) return;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

// Takes 0, 1, and true or false in any case. Anything else is false if it may not throw.
inline bool StringToBool(const std::string& text, bool throws = true) {
  std::string word = StringTrimCopy(text);
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (word == "1" || word == "true") return true;
  if (word == "0" || word == "false" || !throws) return false;
  throw InvalidArgumentException("\"" + text + "\" is neither true nor false");
}

}  // namespace stringUtils
}  // namespace armnn
