#pragma once

// The host's cache on disk, for what a backend compiles.

#include "marquet/kit/errors.hpp"

namespace marquet::kit {

// It lasts as long as the backend, and serves any thread. A key names all that an entry depends on, such as
// Lowering::fingerprint() and the driver's version. The host adds the plugin's build, the precision and the
// backend's options.
class Cache {
 public:
  explicit Cache(marquet_cache* handle) : handle_(handle) {}

  // The same cache in another folder. An empty name keeps nothing.
  Cache in(const std::string& folder) const { return Cache(host->cache_in(handle_, folder.c_str())); }

  // Calls take(bytes) if there is an undamaged entry, and says whether it returned true. To throw rejects
  // too.
  template <class Take>
  bool read(std::string_view key, Take take) const {
    const auto call = [](void* data, const void* bytes, int64_t count) -> int32_t {
      try {
        return (*static_cast<Take*>(data))(std::string_view(static_cast<const char*>(bytes), count));
      } catch (...) {
        return false;
      }
    };
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size follows.
    return host->read_cache(handle_, key.data(), std::ssize(key), call, &take) != 0;
  }

  void write(std::string_view key, std::string_view bytes) const {
    host->write_cache(handle_, key.data(), std::ssize(key), bytes.data(), std::ssize(bytes));
  }

  // The entry, or else the string that make() returns, which becomes the entry.
  template <class Make>
  std::string read_or_make(std::string_view key, const Make& make) const {
    std::string bytes;
    const auto take = [&](std::string_view found) {
      bytes = found;
      return true;
    };
    if (read(key, take)) return bytes;
    bytes = make();
    write(key, bytes);
    return bytes;
  }

 private:
  marquet_cache* handle_;
};

}  // namespace marquet::kit
