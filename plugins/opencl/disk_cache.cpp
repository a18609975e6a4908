#include "disk_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace opencl {
namespace {

constexpr size_t kDigestLength = 16;

// FNV-1a. Drivers trust a binary, so a damaged one must never reach them.
std::string digest(const std::string& bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  char text[kDigestLength + 1];
  std::snprintf(text, sizeof text, "%016llx", static_cast<unsigned long long>(hash));
  return text;
}

}  // namespace

DiskCache::DiskCache(std::string folder, std::string key, const char* suffix)
    : folder_(std::move(folder)), key_(std::move(key)), path_(folder_ + "/" + digest(key_) + suffix) {}

std::string DiskCache::read() const {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      folder_.empty() ? nullptr : std::fopen(path_.c_str(), "rbe"), std::fclose);
  if (!file) return {};
  std::string stored;
  char block[4096];
  while (const size_t bytes = std::fread(block, 1, sizeof block, file.get())) stored.append(block, bytes);
  if (stored.size() <= kDigestLength) return {};
  const std::string content = stored.substr(kDigestLength);
  return stored.starts_with(digest(key_ + content)) ? content : std::string();
}

void DiskCache::write(const std::string& content) const {
  if (folder_.empty() || content.empty()) return;
  for (size_t end = 0; (end = path_.find('/', end + 1)) != std::string::npos;)
    mkdir(path_.substr(0, end).c_str(), S_IRWXU);
  const std::string stored = digest(key_ + content) + content;
  std::string draft = path_ + ".XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  const bool whole = ::write(file, stored.data(), stored.size()) == static_cast<ssize_t>(stored.size());
  if (close(file) != 0 || !whole || std::rename(draft.c_str(), path_.c_str()) != 0) unlink(draft.c_str());
}

std::string default_cache_folder() {
  const char* caches = secure_getenv("XDG_CACHE_HOME");
  if (caches != nullptr && caches[0] == '/') return std::string(caches) + "/marquet/opencl";
  const char* home = secure_getenv("HOME");
  return home != nullptr && home[0] == '/' ? std::string(home) + "/.cache/marquet/opencl" : std::string();
}

}  // namespace opencl
