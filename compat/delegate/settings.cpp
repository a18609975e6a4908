#include "compat/delegate/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "text/format.hpp"

namespace marquet::delegate {
namespace {

constexpr std::string_view kSeverities[] = {"Trace", "Debug", "Info", "Warning", "Error", "Fatal"};

constexpr std::string_view kIgnoredSwitches[] = {"allow-expanded-dims",
                                                 "debug-data",
                                                 "enable-external-profiling",
                                                 "enable-internal-profiling",
                                                 "file-only-external-profiling",
                                                 "gpu-enable-profiling",
                                                 "gpu-kernel-profiling-enabled",
                                                 "infer-output-shape",
                                                 "memory-import",
                                                 "timeline-profiling"};
constexpr std::string_view kIgnoredNumbers[] = {"counter-capture-period", "gpu-tuning-level",
                                                "internal-profiling-detail"};
constexpr std::string_view kIgnoredTexts[] = {"gpu-mlgo-tuning-file",  "gpu-tuning-file",
                                              "incoming-capture-file", "outgoing-capture-file",
                                              "profiling-file-format", "serialize-to-dot"};

class Value {
 public:
  Value(std::string_view key, std::string_view text) : key_(key), text_(text) {
    constexpr std::string_view kSpaces = " \t\r\n";
    text_.remove_prefix(std::min(text_.find_first_not_of(kSpaces), text_.size()));
    text_ = text_.substr(0, text_.find_last_not_of(kSpaces) + 1);
  }

  bool truth() const {
    if (is("true") || is("1")) return true;
    if (is("false") || is("0")) return false;
    refuse("true, false, 1 or 0");
  }

  int number(int most) const {
    int value = 0;
    const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
    if (error != std::errc() || end != text_.data() + text_.size() || value < 0 || value > most)
      refuse(formatted("a whole number from 0 to {}", most));
    return value;
  }

  Severity severity() const {
    for (size_t level = 0; level < std::size(kSeverities); ++level) {
      if (is(kSeverities[level])) return static_cast<Severity>(level);
    }
    refuse("trace, debug, info, warning, error or fatal");
  }

  // It may also be a list as Python prints it.
  std::vector<std::string> names() const {
    constexpr std::string_view kBetween = ", \t[]()'\"";
    std::vector<std::string> found;
    for (size_t start = text_.find_first_not_of(kBetween); start != std::string_view::npos;) {
      const size_t end = text_.find_first_of(kBetween, start);
      found.emplace_back(text_.substr(start, end - start));
      start = text_.find_first_not_of(kBetween, end);
    }
    if (found.empty()) refuse("a list of names");
    return found;
  }

 private:
  bool is(std::string_view word) const {
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return std::ranges::equal(text_, word, {}, lower, lower);
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw InvalidInput(formatted("the option {} must be {}, not {}", key_, wanted, Quoted{text_}));
  }

  std::string_view key_;
  std::string_view text_;
};

}  // namespace

void Settings::log(Severity severity, const std::string& message) const {
  if (severity < least_logged) return;
  std::fputs(
      formatted("{}: Marquet delegate: {}\n", kSeverities[static_cast<int>(severity)], message).c_str(),
      stderr);
}

Settings read_settings(const std::vector<std::pair<std::string_view, std::string_view>>& given) {
  constexpr int kMostThreads = 1024;
  Settings settings;
  bool is_fast = false, allows_f16 = false, allows_bf16 = false;
  for (const auto& [key, text] : given) {
    const Value value(key, text);
    if (key == "backends") {
      settings.options.backends = value.names();
    } else if (key == "dynamic-backends-path") {
      settings.plugin_folder = text;
    } else if (key == "logging-severity") {
      settings.least_logged = value.severity();
    } else if (key == "number-of-threads") {
      settings.threads = value.number(kMostThreads);
    } else if (key == "enable-fast-math") {
      is_fast = value.truth();
    } else if (key == "reduce-fp32-to-fp16") {
      allows_f16 = value.truth();
    } else if (key == "reduce-fp32-to-bf16") {
      allows_bf16 = value.truth();
    } else if (key == "cached-network-filepath") {
      settings.cached_network = text;
    } else if (key == "save-cached-network") {
      settings.saves_network = value.truth();
    } else if (key == "disable-tflite-runtime-fallback") {
      settings.may_fall_back = !value.truth();
    } else {
      if (std::ranges::count(kIgnoredSwitches, key) > 0) {
        value.truth();
      } else if (std::ranges::count(kIgnoredNumbers, key) > 0) {
        value.number(INT32_MAX);
      } else if (std::ranges::count(kIgnoredTexts, key) == 0) {
        throw InvalidInput(formatted("unknown option {}", Quoted{key}));
      }
      settings.ignored.emplace_back(key);
    }
  }
  if (allows_f16 && allows_bf16) throw InvalidInput("float32 can be reduced to fp16 or to bf16, not to both");
  if (is_fast || allows_bf16) settings.options.precision = Precision::kBf16;
  if (allows_f16) settings.options.precision = Precision::kF16;
  return settings;
}

}  // namespace marquet::delegate
