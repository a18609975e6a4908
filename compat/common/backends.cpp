#include "compat/common/backends.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "marquet/model.hpp"

namespace marquet::compat {
namespace {

constexpr std::pair<const char*, const char*> kBackendNames[] = {
    {"CpuAcc", "cpu"}, {"CpuRef", "reference"}, {"GpuAcc", "opencl"}, {"SampleDynamic", "sample"}};

// The folder may still hold Arm NN's backends, which must not even be opened: they bring in Arm NN's library,
// whose calls would then land on the C++ layer's functions of the same names.
std::vector<std::string> plugin_files(const std::string& folder, const Warn& warn) {
  namespace fs = std::filesystem;
  if (folder.empty()) return {};
  std::vector<std::string> plugins;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().extension() != ".so") continue;
    std::ostringstream content;
    content << std::ifstream(entry->path(), std::ios::binary).rdbuf();
    if (content.view().find("marquet_plugin_entry") != std::string_view::npos) {
      plugins.push_back(entry->path());
    } else {
      warn(entry->path().string() + " is passed over: it is not a Marquet plugin");
    }
  }
  if (error) warn("the dynamic backend path " + folder + " can't be read: " + error.message());
  std::sort(plugins.begin(), plugins.end());
  return plugins;
}

}  // namespace

std::string marquet_backend(const std::string& name) {
  for (const auto& [theirs, ours] : kBackendNames) {
    if (name == theirs) return ours;
  }
  return name;
}

std::string armnn_backend(const std::string& name) {
  for (const auto& [theirs, ours] : kBackendNames) {
    if (name == ours) return theirs;
  }
  return name;
}

std::vector<std::string> plugins_in(const std::string& folder, const Warn& warn) {
  Options options;
  // A plugin that is named and can't be used would fail every load.
  for (const std::string& plugin : plugin_files(folder, warn)) {
    options.plugins.push_back(plugin);
    try {
      backends(options);
    } catch (const Error& error) {
      warn(error.what());
      options.plugins.pop_back();
    }
  }
  return options.plugins;
}

std::vector<std::string> backends_for(const std::vector<std::string>& preferences,
                                      const std::function<bool(const std::string&)>& has_plugin,
                                      const Warn& warn) {
  std::vector<std::string> chosen;
  for (const std::string& given : preferences) {
    const std::string name = marquet_backend(given);
    if (name == "cpu" || name == "reference" || has_plugin(name)) {
      chosen.push_back(name);
    } else {
      warn("the backend " + armnn_backend(name) + " is not available");
    }
  }
  // Arm NN's GpuAcc runs more than the opencl plugin does, so applications may have named nothing after it.
  if (std::ranges::count(chosen, "opencl") > 0) chosen.emplace_back("cpu");
  return chosen;
}

}  // namespace marquet::compat
