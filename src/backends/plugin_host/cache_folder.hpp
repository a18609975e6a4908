#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace marquet::plugin {

// A folder of entries, which any number of threads and processes may share without a lock. It only saves
// time, so the file system's failures are not reported. Files that are not its own are left alone.
class CacheFolder {
 public:
  // An empty path keeps nothing. The folder is made at the first write.
  explicit CacheFolder(const std::string& path);

  bool keeps_nothing() const { return path_.empty(); }
  // `digest` is a Digest's text. Returns whether there is such an entry, and `take` accepts its content.
  bool read(const std::string& digest, const std::function<bool(std::string_view)>& take) const;
  void write(const std::string& digest, std::string_view content);

 private:
  void trim() const;

  std::string path_;
  std::atomic<int64_t> room_{0};  // What may be written before the folder is measured again.
};

// Empty if the user has no home.
std::string default_cache_folder();

}  // namespace marquet::plugin
