#include "runtime/backends.hpp"

#include <algorithm>

#include "backends/builtin.hpp"
#include "base/message.hpp"
#include "marquet/model.hpp"

namespace marquet {
namespace {

BackendSettings settings_for(const std::string& name, const Options& options) {
  const auto own = options.backend_options.find(name);
  return {options.threads == 0 ? Threads::available() : options.threads, options.precision,
          own == options.backend_options.end() ? std::map<std::string, std::string>() : own->second};
}

ChosenBackend make_backend(const std::string& name, const Options& options) {
  if (name == "cpu") return {name, make_cpu_backend(settings_for(name, options))};
  if (name == "reference") return {name, make_reference_backend(settings_for(name, options))};
  fail(Fault::kInvalidInput, "there is no backend ", Quoted{name});
}

}  // namespace

std::vector<ChosenBackend> choose_backends(const Options& options) {
  if (options.backends.empty()) fail(Fault::kInvalidInput, "the list of backends is empty");
  std::vector<ChosenBackend> chosen;
  const auto choose = [&](const std::string& name, bool listed) {
    if (std::any_of(chosen.begin(), chosen.end(),
                    [&](const ChosenBackend& known) { return known.name == name; }))
      return;
    chosen.emplace_back(make_backend(name, options)).listed = listed;
  };
  for (const std::string& name : options.backends) choose(name, true);
  for (const auto& pin : options.pin) choose(pin.second, false);
  return chosen;
}

std::vector<BackendInfo> backends(const Options& /*options*/) {
  return {{"cpu", true, ""}, {"reference", true, ""}};
}

}  // namespace marquet
