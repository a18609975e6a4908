#include "formats/onnx/external_data.hpp"

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/message.hpp"

namespace marquet::onnx {
namespace {

std::string real_path(const std::string& path) {
  char resolved[PATH_MAX];
  if (realpath(path.c_str(), resolved) == nullptr) {
    invalid("the external data file {} can't be read: {}", Quoted{path},
            std::generic_category().message(errno));
  }
  return resolved;
}

// Ends with a slash, or is empty for the working folder.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string real_folder_of(const std::string& path) {
  const std::string folder = real_path(folder_of(path) + ".");
  return folder.ends_with('/') ? folder : folder + "/";
}

}  // namespace

const FileBytes& ExternalFiles::open(std::string_view location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  require(!location.empty() && location.find('\0') == std::string_view::npos,
          "the external data has no valid location");
  require(!model_path_.empty(),
          "the data is in the external file {}, so the model must be loaded from its path, not from bytes",
          Quoted{location});
  require(!location.starts_with('/') && formatted("/{}/", location).find("/../") == std::string::npos,
          "the external data location {} is outside the model's folder", Quoted{location});
  const std::string path = real_path(formatted("{}{}", folder_of(model_path_), location));
  require(
      path.starts_with(real_folder_of(model_path_)) || path.starts_with(folder_of(real_path(model_path_))),
      "the external data location {} is a link that leads outside the model's folder", Quoted{location});
  const FileBytes file = maps_ ? FileBytes::map(path) : FileBytes::read(path, room_, threads_);
  room_ -= std::ssize(file.bytes);
  return files_.emplace(location, file).first->second;
}

std::vector<FileBytes> ExternalFiles::opened() const {
  std::vector<FileBytes> files;
  files.reserve(files_.size());
  for (const auto& [location, file] : files_) files.push_back(file);
  return files;
}

}  // namespace marquet::onnx
