#pragma once

// Finds and opens plugin files: those that the caller names, then those in MARQUET_PLUGIN_PATH's folders,
// then the bundled ones. The first to claim a name has it.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "marquet/backend.h"

namespace marquet::plugin {

struct PluginFile {
  std::string path;
  const marquet_plugin* plugin = nullptr;  // Null if the file is skipped. Otherwise it lasts for ever.
  std::string reason{};                    // Why it is skipped.
};

class Loader {
 public:
  // Opens the files among `named`, and throws BackendError if one of them is skipped or a path doesn't exist.
  // Folders are not looked into yet. No plugin may take a `reserved` name.
  Loader(const std::vector<std::string>& named, std::span<const std::string_view> reserved);

  // Opens files until one has this name. Null if none has.
  const marquet_plugin* find(std::string_view name);
  // Opens all files.
  const std::vector<PluginFile>& all();

 private:
  void list_folders();
  // False for a file that has been opened before, under any path.
  bool open(const std::string& path);
  const PluginFile* owner_of(std::string_view name) const;

  std::span<const std::string_view> reserved_;
  std::vector<std::string> folders_;
  bool listed_ = false;
  std::vector<std::string> candidates_;
  size_t next_candidate_ = 0;
  std::vector<PluginFile> files_;
};

}  // namespace marquet::plugin
