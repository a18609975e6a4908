#include "ops/strings/pattern.hpp"

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "base/os/locks.hpp"

namespace marquet {
namespace {

const RE2& add_compiled(std::string_view expression, std::list<RE2>& list) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(true);
  return list.emplace_back(re2::StringPiece(expression.data(), expression.size()), options);
}

// The length of the start of a valid expression, if that matches one character and is plainly written. Or 0.
size_t class_length(std::string_view expression) {
  constexpr std::string_view kSpecial = "^$.|?*+()[]{}\\";
  constexpr std::string_view kClassLetters = "dDsSwWnrt";
  if (expression.starts_with('\\') && expression.size() > 1) {
    const char escaped = expression[1];
    return kSpecial.find(escaped) != kSpecial.npos || kClassLetters.find(escaped) != kSpecial.npos ? 2 : 0;
  }
  if (!expression.starts_with('['))
    return !expression.empty() && kSpecial.find(expression[0]) == kSpecial.npos ? 1 : 0;
  for (size_t place = 1; place < expression.size() && expression[place] != '['; ++place) {
    if (expression[place] == ']') return place + 1;
    if (expression[place] == '\\') ++place;
  }
  return 0;
}

}  // namespace

Pattern::Pattern(std::string_view expression) : expression_(expression) {
  check_interruption();
  const RE2& compiled = add_compiled(expression, idle_);
  if (!compiled.ok()) {
    constexpr size_t kMostShown = 200;
    invalid("{} is not a valid regular expression: {}", Quoted{expression.substr(0, kMostShown)},
            Quoted{std::string_view(compiled.error()).substr(0, kMostShown)});
  }
  byte_class_ = byte_class_of(expression);
}

std::optional<Pattern::ByteClass> Pattern::byte_class_of(std::string_view expression) {
  ByteClass bytes;
  bytes.whole_words = expression.starts_with("\\b\\w") && expression.ends_with("\\w+\\b");
  if (bytes.whole_words) expression = expression.substr(2, expression.size() - 4);
  const std::string_view one = expression.substr(0, class_length(expression));
  if (one.empty()) return std::nullopt;
  for (; expression.starts_with(one); expression.remove_prefix(one.size())) ++bytes.least;
  bytes.repeats = expression == "+";
  if (!bytes.repeats && !expression.empty()) return std::nullopt;
  std::list<RE2> room;
  const RE2& compiled = add_compiled(one, room);
  if (!compiled.ok()) return std::nullopt;
  for (int code = 0; code < 0x80; ++code) {
    const auto byte = static_cast<char>(code);
    bytes.has[code] = RE2::FullMatch({&byte, 1}, compiled);
  }
  std::string least;
  std::string most;
  bytes.only_ascii = compiled.PossibleMatchRange(&least, &most, 1) && !most.empty() && (most[0] & 0x80) == 0;
  return bytes;
}

Matcher::Matcher(const Pattern& pattern) : pattern_(pattern) {
  if (const BriefLock lock(&pattern); !pattern.idle_.empty())
    borrowed_.splice(borrowed_.begin(), pattern.idle_, pattern.idle_.begin());
  if (borrowed_.empty()) add_compiled(pattern.expression_, borrowed_);
}

Matcher::~Matcher() {
  const BriefLock lock(&pattern_);
  pattern_.idle_.splice(pattern_.idle_.begin(), borrowed_);
}

bool Matcher::matches_whole(std::string_view text) const {
  count_work(64 + 8 * std::ssize(text));
  return borrowed_.front().Match({text.data(), text.size()}, 0, text.size(), RE2::ANCHOR_BOTH, nullptr, 0);
}

std::optional<std::string_view> Matcher::search(std::string_view text, size_t start) const {
  if (start > text.size()) return std::nullopt;
  // Even a short match may have needed a look at all the rest.
  count_work(64 + static_cast<int64_t>(text.size() - start));
  re2::StringPiece match;
  if (!borrowed_.front().Match({text.data(), text.size()}, start, text.size(), RE2::UNANCHORED, &match, 1))
    return std::nullopt;
  return std::string_view(match.data(), match.size());
}

}  // namespace marquet
