#include "backends/plugin_host/loader.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cctype>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <utility>

#include "backends/plugin_host/boundary.hpp"
#include "base/os/locks.hpp"

namespace marquet::plugin {
namespace {

namespace fs = std::filesystem;

// Empty in a program that links Marquet statically. The origin was made absolute when the library was
// loaded, so the working directory plays no part.
std::string bundled_folder() {
  static constexpr char kInTheLibrary = 0;
  Dl_info info;
  link_map* library = nullptr;
  char origin[PATH_MAX];
  if (dladdr1(&kInTheLibrary, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) == 0 ||
      library->l_name[0] == 0 || dlinfo(library, RTLD_DI_ORIGIN, origin) != 0) {
    return {};
  }
  return formatted("{}/marquet/plugins", static_cast<const char*>(origin));
}

bool is_valid_name(const char* given) {
  constexpr size_t kLongest = 64;
  const std::string_view name = given == nullptr ? "" : given;
  return !name.empty() && name.size() <= kLongest &&
         std::all_of(name.begin(), name.end(), [](unsigned char c) {
           return c < 128 && (std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.');
         });
}

marquet_plugin enter(void* library) {
  const auto entry =
      reinterpret_cast<decltype(&marquet_plugin_entry)>(dlsym(library, "marquet_plugin_entry"));
  expect(entry != nullptr, "it lacks the symbol marquet_plugin_entry");
  const marquet_plugin* given = entry(&host());
  expect(given != nullptr, "it can't work with version {} of the plugin interface", MARQUET_PLUGIN_ABI);
  expect(given->abi == MARQUET_PLUGIN_ABI,
         "it was built for version {} of the plugin interface, and this is version {}", given->abi,
         MARQUET_PLUGIN_ABI);
  const marquet_plugin plugin = read_tagged(given, "its marquet_plugin");
  expect(is_valid_name(plugin.name), "its name must be 1 to 64 letters, digits, '_', '-' and '.'");
  expect(plugin.create != nullptr, "it has no create function");
  return plugin;
}

// A plugin is entered once and never unloaded: drivers keep threads and exit handlers in its care.
const marquet_plugin& load(const std::string& path) {
  static constinit TurnLock loading;
  auto& loaded = *made_once([] { return std::make_unique<std::map<void*, marquet_plugin>>(); });
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  expect(!error, "it can't be read: {}", error.message());
  expect(fs::is_regular_file(status), "it is not a regular file");
  const Turn turn(loading);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    std::string_view reason = dlerror();
    if (reason.starts_with(path + ": ")) reason.remove_prefix(path.size() + 2);
    fail(Fault::kBackend, "it can't be loaded as a library: {}", reason);
  }
  if (const auto known = loaded.find(library); known != loaded.end()) return known->second;
  const marquet_plugin plugin = enter(library);
  const BriefLock lock(&loaded);  // A fork doesn't wait for the turn, and must not find the map half changed.
  return loaded.emplace(library, plugin).first->second;
}

}  // namespace

Loader::Loader(const std::vector<std::string>& named, std::span<const std::string_view> reserved)
    : reserved_(reserved) {
  for (const std::string& path : named) {
    std::error_code error;
    // An absolute path also keeps dlopen from searching.
    const std::string real = fs::canonical(path, error);
    expect(!error, "plugin {} can't be read: {}", Quoted{path}, error.message());
    if (fs::is_directory(real, error)) {
      folders_.push_back(real);
    } else if (open(real)) {
      expect(files_.back().plugin != nullptr, "plugin {} can't be used: {}", Quoted{path},
             files_.back().reason);
    }
  }
}

void Loader::list_folders() {
  if (std::exchange(listed_, true)) return;
  const char* variable = secure_getenv("MARQUET_PLUGIN_PATH");
  for (std::string_view rest = variable == nullptr ? "" : variable; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(':'));
    // Unlike in PATH, an empty entry doesn't stand for the working directory.
    if (!entry.empty()) folders_.emplace_back(entry);
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
  }
  const std::string bundled = bundled_folder();
  std::error_code error;
  if (!bundled.empty() && fs::exists(bundled, error)) folders_.push_back(bundled);
  for (const std::string& folder : folders_) {
    const size_t first = candidates_.size();
    const fs::path real = fs::canonical(folder, error);
    fs::directory_iterator entry = error ? fs::directory_iterator() : fs::directory_iterator(real, error);
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      if (entry->path().extension() == ".so") candidates_.push_back(entry->path());
    }
    if (error)
      files_.push_back({folder, nullptr, formatted("it can't be read as a folder: {}", error.message())});
    std::sort(candidates_.begin() + first, candidates_.end());
  }
}

bool Loader::open(const std::string& path) {
  const auto is_known = [&](const auto& matches) {
    return std::any_of(files_.begin(), files_.end(), matches);
  };
  if (is_known([&](const PluginFile& file) { return file.path == path; })) return false;
  try {
    const marquet_plugin& plugin = load(path);
    if (is_known([&](const PluginFile& file) { return file.plugin == &plugin; })) return false;
    const PluginFile* owner = owner_of(plugin.name);
    expect(owner == nullptr && std::count(reserved_.begin(), reserved_.end(), plugin.name) == 0,
           "its name {} is a duplicate: {} has it", Quoted{plugin.name},
           owner == nullptr ? "a built-in backend" : owner->path);
    files_.push_back({path, &plugin});
  } catch (const BackendError& error) {
    files_.push_back({path, nullptr, error.what()});
  }
  return true;
}

const PluginFile* Loader::owner_of(std::string_view name) const {
  for (const PluginFile& file : files_) {
    if (file.plugin != nullptr && file.plugin->name == name) return &file;
  }
  return nullptr;
}

const marquet_plugin* Loader::find(std::string_view name) {
  while (owner_of(name) == nullptr) {
    list_folders();
    if (next_candidate_ == candidates_.size()) return nullptr;
    open(candidates_[next_candidate_++]);
  }
  return owner_of(name)->plugin;
}

const std::vector<PluginFile>& Loader::all() {
  list_folders();
  while (next_candidate_ < candidates_.size()) open(candidates_[next_candidate_++]);
  return files_;
}

}  // namespace marquet::plugin
