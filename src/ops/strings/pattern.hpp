#pragma once

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <list>
#include <optional>
#include <string>
#include <string_view>

namespace marquet {

// A regular expression in RE2's syntax, which Matchers on any number of threads may use at once.
class Pattern {
 public:
  // Throws InvalidModel if the expression is not valid.
  explicit Pattern(std::string_view expression);

 private:
  friend class Matcher;

  // The commonest expressions for tokens match runs of one class of characters, as `[a-z]+` and `\b\w\w+\b`
  // do. A table finds their short matches several times faster than RE2, which has to start anew for each.
  struct ByteClass {
    std::array<bool, 256> has{};
    size_t least = 0;      // Characters in a match.
    bool repeats = false;  // Whether a match may have more.
    bool whole_words = false;
    bool only_ascii = false;  // No other character is in the class, so the table serves for any text.
  };

  static std::optional<ByteClass> byte_class_of(std::string_view expression);

  std::string expression_;
  std::optional<ByteClass> byte_class_;
  // An RE2 takes a lock while it matches, which threads would contend for and a fork could leave locked. So
  // each Matcher has one to itself, and these are the ones that none has.
  mutable std::list<re2::RE2> idle_;
};

class Matcher {
 public:
  explicit Matcher(const Pattern& pattern);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  bool matches_whole(std::string_view text) const;
  // The longest of the leftmost matches that start at or after `start`. `ascii` says that the text is.
  std::optional<std::string_view> find(std::string_view text, size_t start, bool ascii) const {
    const std::optional<Pattern::ByteClass>& bytes = pattern_.byte_class_;
    if (!bytes || !(ascii || bytes->only_ascii)) return search(text, start);
    const auto is_member = [&](size_t place) { return bytes->has[static_cast<uint8_t>(text[place])]; };
    while (start < text.size()) {
      const size_t limit = bytes->repeats ? text.size() : std::min(text.size(), start + bytes->least);
      size_t end = start;
      while (end < limit && is_member(end)) ++end;
      if (end - start >= bytes->least && !(bytes->whole_words && start > 0 && is_member(start - 1)))
        return std::string_view(text.data() + start, end - start);
      start = end + 1;
    }
    return std::nullopt;
  }

 private:
  std::optional<std::string_view> search(std::string_view text, size_t start) const;

  const Pattern& pattern_;
  std::list<re2::RE2> borrowed_;
};

}  // namespace marquet
