#pragma once

#include <string>

namespace opencl {

// One file of the cache. A cache only saves time, so nothing here reports a failure.
class DiskCache {
 public:
  // An empty folder turns the cache off. `key` holds all that the content depends on.
  DiskCache(std::string folder, std::string key, const char* suffix);

  // Empty if the file is missing, damaged or another key's.
  std::string read() const;
  // Readers see the old file or the new one, never a part.
  void write(const std::string& content) const;

 private:
  std::string folder_;
  std::string key_;
  std::string path_;
};

// Empty if the user has no home.
std::string default_cache_folder();

}  // namespace opencl
