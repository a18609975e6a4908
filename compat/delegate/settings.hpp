#pragma once

// The delegate's options, which are those of Arm NN's.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "marquet/options.hpp"

namespace marquet::delegate {

enum class Severity : uint8_t { kTrace, kDebug, kInfo, kWarning, kError, kFatal };

struct Settings {
  // Its backends are still as they were given, and it has no plugins yet.
  Options options;
  std::optional<int> threads;
  std::string plugin_folder;
  std::string cached_network;
  bool saves_network = false;
  bool may_fall_back = true;
  Severity least_logged = Severity::kWarning;
  std::vector<std::string> ignored;  // The options that have no meaning here.

  // Writes a line to the standard error.
  void log(Severity severity, const std::string& message) const;
};

// Throws InvalidInput for an unknown key or a bad value. Of two values for a key, the later holds.
Settings read_settings(const std::vector<std::pair<std::string_view, std::string_view>>& given);

}  // namespace marquet::delegate
