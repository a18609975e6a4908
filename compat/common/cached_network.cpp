#include "compat/common/cached_network.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

namespace marquet::compat {

std::optional<std::string> cache_for(const std::string& path, bool saves, const Warn& warn) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::is_directory(path, error)) return path;
  std::string folder = path + ".marquet";
  // Its entries are code, so it is for its owner alone.
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    const std::string reason = std::generic_category().message(errno);
    warn("the usual cache is used, since " + folder + " can't be made: " + reason);
    return std::nullopt;
  }
  if (saves && (!fs::exists(path, error) || fs::file_size(path, error) == 0))
    std::ofstream(path) << "Marquet keeps this network in " << fs::path(folder).filename().string() << ".\n";
  return folder;
}

}  // namespace marquet::compat
