#include "api/backends.hpp"

#include <algorithm>

#include "backend_api/builtin.hpp"
#include "backends/plugin_host/adapter.hpp"
#include "backends/plugin_host/loader.hpp"
#include "base/message.hpp"
#include "marquet/model.hpp"

namespace marquet {
namespace {

constexpr std::string_view kBuiltIn[] = {"cpu", "reference"};

BackendSettings settings_for(const std::string& name, const Options& options) {
  const auto own = options.backend_options.find(name);
  return {
      .threads = std::max(options.threads, 1),
      .precision = options.precision,
      .options = own == options.backend_options.end() ? std::map<std::string, std::string>() : own->second,
      .cache = options.cache};
}

[[noreturn]] void refuse_name(const std::string& name, plugin::Loader& loader) {
  std::vector<std::string> names(std::begin(kBuiltIn), std::end(kBuiltIn));
  std::string skipped;
  for (const plugin::PluginFile& file : loader.all()) {
    if (file.plugin != nullptr) {
      names.emplace_back(file.plugin->name);
    } else {
      skipped += formatted("\n  {} was skipped: {}", file.path, file.reason);
    }
  }
  fail(Fault::kInvalidInput, "there is no backend {}, only {}{}", Quoted{name}, quoted_list(names), skipped);
}

ChosenBackend make_backend(const std::string& name, const Options& options, plugin::Loader& loader) {
  if (name == "cpu") return {name, make_cpu_backend(settings_for(name, options))};
  if (name == "reference") return {name, make_reference_backend(settings_for(name, options))};
  const marquet_plugin* found = loader.find(name);
  if (found == nullptr) refuse_name(name, loader);
  return plugin::make_backend(*found, settings_for(name, options));
}

}  // namespace

std::vector<ChosenBackend> choose_backends(const Options& options) {
  if (options.backends.empty()) fail(Fault::kInvalidInput, "the list of backends is empty");
  plugin::Loader loader(options.plugins, kBuiltIn);
  std::vector<ChosenBackend> chosen;
  const auto choose = [&](const std::string& name, bool listed) {
    if (std::any_of(chosen.begin(), chosen.end(),
                    [&](const ChosenBackend& known) { return known.name == name; }))
      return;
    chosen.emplace_back(make_backend(name, options, loader)).listed = listed;
  };
  for (const std::string& name : options.backends) choose(name, true);
  for (const auto& pin : options.pin) choose(pin.second, false);

  std::string reasons;
  for (const ChosenBackend& entry : chosen) {
    if (entry.backend) return chosen;
    reasons += formatted("{}{}: {}", reasons.empty() ? "" : "; ", entry.name, entry.reason);
  }
  fail(Fault::kBackend, "no chosen backend is available: {}", reasons);
}

std::function<const OpDef*(std::string_view)> custom_ops_of(const std::vector<ChosenBackend>& backends) {
  return [backends](std::string_view name) -> const OpDef* {
    for (const ChosenBackend& chosen : backends) {
      if (const OpDef* def = chosen.backend ? chosen.backend->custom_op(name) : nullptr) return def;
    }
    return nullptr;
  };
}

std::vector<BackendInfo> backends(const Options& options) {
  std::vector<BackendInfo> infos;
  for (const std::string_view name : kBuiltIn) infos.push_back({std::string(name), true, ""});
  plugin::Loader loader(options.plugins, kBuiltIn);
  for (const plugin::PluginFile& file : loader.all()) {
    if (file.plugin == nullptr) {
      infos.push_back({file.path, false, file.reason});
      continue;
    }
    try {
      const ChosenBackend made = plugin::make_backend(*file.plugin, settings_for(file.plugin->name, options));
      infos.push_back({made.name, made.backend != nullptr, made.reason});
    } catch (const Error& error) {
      infos.push_back({file.plugin->name, false, error.what()});
    }
  }
  return infos;
}

}  // namespace marquet
