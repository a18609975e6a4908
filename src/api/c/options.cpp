#include <algorithm>
#include <charconv>
#include <climits>

#include "api/c/c_api.hpp"

namespace marquet::c_api {
namespace {

[[noreturn]] void refuse(std::string_view key, std::string_view value, std::string_view wanted) {
  fail(Fault::kInvalidInput, "option {} takes {}, not {}", Quoted{key}, wanted, Quoted{value});
}

int64_t count_in(std::string_view key, std::string_view value, int64_t most) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  if (error != std::errc() || end != value.end() || count < 0 || count > most) refuse(key, value, "a count");
  return count;
}

double seconds_in(std::string_view key, std::string_view value) {
  double seconds = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), seconds);
  if (error != std::errc() || end != value.end() || !(seconds >= 0))
    refuse(key, value, "a number of seconds");
  return seconds;
}

// `names` are in the order of the enumerators.
template <class Enum>
void choose(std::string_view key, std::string_view value, const std::vector<std::string>& names,
            Enum& target) {
  const auto found = std::find(names.begin(), names.end(), value);
  if (found == names.end()) refuse(key, value, formatted("one of {}", quoted_list(names)));
  target = static_cast<Enum>(found - names.begin());
}

std::vector<std::string> names_in(std::string_view list) {
  std::vector<std::string> names(1);
  for (const char character : list) {
    if (character == ',') names.emplace_back();
    if (character != ',' && character != ' ') names.back() += character;
  }
  return names;
}

void set_shape(Options& options, std::string_view key, std::string_view value) {
  constexpr std::string_view kForm = "INPUT=SIZES, such as image=?x224x224x3";
  const size_t equals = value.rfind('=');
  if (equals == std::string::npos) refuse(key, value, kForm);
  Shape shape;
  for (size_t start = equals + 1; equals + 1 < value.size() && start <= value.size();) {
    const std::string_view word = value.substr(start, value.find_first_of("x,", start) - start);
    int64_t& size = shape.emplace_back(-1);
    const auto [end, error] = std::from_chars(word.begin(), word.end(), size);
    if (word != "?" && (error != std::errc() || end != word.end() || size < -1)) refuse(key, value, kForm);
    start += word.size() + 1;
  }
  options.shapes[std::string(value.substr(0, equals))] = std::move(shape);
}

int64_t& limit_named(Limits& limits, std::string_view name) {
  if (name == "memory_bytes") return limits.memory_bytes;
  if (name == "rank") return limits.rank;
  if (name == "nodes") return limits.nodes;
  if (name == "nesting") return limits.nesting;
  if (name == "function_nodes") return limits.function_nodes;
  if (name == "folded_bytes") return limits.folded_bytes;
  if (name == "device_seconds") return limits.device_seconds;
  fail(Fault::kInvalidInput, "there is no limit {}", Quoted{name});
}

void set(Options& options, const std::string& key, const std::string& value) {
  const size_t dot = key.find('.');
  if (key == "backends") {
    options.backends = names_in(value);
  } else if (key == "threads") {
    options.threads = static_cast<int>(count_in(key, value, INT_MAX));
  } else if (key == "precision") {
    choose(key, value, {"f32", "bf16", "f16"}, options.precision);
  } else if (key == "placement") {
    choose(key, value, {"preference", "measured"}, options.placement);
  } else if (key == "zero_copy") {
    choose(key, value, {"prefer", "require"}, options.zero_copy);
  } else if (key == "pin") {
    const size_t equals = value.rfind('=');
    if (equals == std::string::npos) refuse(key, value, "NODE=BACKEND");
    options.pin.emplace_back(value.substr(0, equals), value.substr(equals + 1));
  } else if (key == "plugins") {
    options.plugins.push_back(value);
  } else if (key == "signature") {
    options.signature = value;
  } else if (key == "member") {
    options.member = value;
  } else if (key == "shapes") {
    set_shape(options, key, value);
  } else if (key == "cache") {
    options.cache = value;
  } else if (key == "carry") {
    const size_t equals = value.find('=');
    if (equals == std::string::npos) refuse(key, value, "OUTPUT=INPUT");
    options.carry.emplace_back(value.substr(0, equals), value.substr(equals + 1));
  } else if (key == "map_weights") {
    choose(key, value, {"0", "1"}, options.map_weights);
  } else if (key == "timeout") {
    options.timeout = seconds_in(key, value);
  } else if (key.starts_with("limits.")) {
    limit_named(options.limits, key.substr(dot + 1)) = count_in(key, value, INT64_MAX);
  } else if (dot != std::string::npos) {
    options.backend_options[key.substr(0, dot)][key.substr(dot + 1)] = value;
  } else {
    fail(Fault::kInvalidInput, "there is no option {}", Quoted{key});
  }
}

}  // namespace
}  // namespace marquet::c_api

using namespace marquet::c_api;

marquet_status marquet_options_create(marquet_options** options) {
  return guarded([&] {
    needed(options, "options");
    *options = new marquet_options;
  });
}

void marquet_options_free(marquet_options* options) { delete options; }

marquet_status marquet_options_set(marquet_options* options, const char* key, const char* value) {
  return guarded(
      [&] { set(needed(options, "options")->options, needed(key, "key"), needed(value, "value")); });
}
