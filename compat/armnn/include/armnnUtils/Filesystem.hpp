// `fs` is ghc::filesystem if the application brings it, as with Arm NN. Without it, this header needs C++17.
#pragma once

#include <fstream>
#include <sstream>
#include <string>
#include <system_error>

#include "armnn/Exceptions.hpp"

#if __has_include(<ghc/filesystem.hpp>)
#include <ghc/filesystem.hpp>
namespace fs = ghc::filesystem;
#else
#include <filesystem>
namespace fs = std::filesystem;
#endif

namespace armnnUtils {
namespace Filesystem {

using FileContents = std::string;

// A path in the temporary folder. Any file that is there is removed.
inline fs::path NamedTempFile(const char* name) {
  fs::path path = fs::temp_directory_path() / name;
  fs::remove(path);
  return path;
}

inline void RemoveDirectoryAndContents(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw armnn::RuntimeException(path + " can't be removed: " + error.message());
}

// Makes an empty folder in the temporary one, in place of any that is there. The result ends with a slash.
inline std::string CreateDirectory(const std::string& name) {
  const fs::path inner = fs::path(name).relative_path().lexically_normal();
  if (inner.empty() || *inner.begin() == "." || *inner.begin() == "..")
    throw armnn::RuntimeException("\"" + name + "\" names no folder inside the temporary one");
  const std::string path = (fs::temp_directory_path() / inner).string();
  RemoveDirectoryAndContents(path);
  std::error_code error;
  fs::create_directory(path, error);
  if (error) throw armnn::RuntimeException(path + " can't be made: " + error.message());
  return path + "/";
}

inline FileContents ReadFileContentsIntoString(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw armnn::RuntimeException(path + " can't be read");
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

}  // namespace Filesystem
}  // namespace armnnUtils
