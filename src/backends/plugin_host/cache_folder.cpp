#include "backends/plugin_host/cache_folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>

#include "backends/plugin_host/cache_entry.hpp"
#include "backends/plugin_host/digest.hpp"
#include "base/scratch.hpp"

namespace marquet::plugin {
namespace {

constexpr std::string_view kSuffix = ".marquet-cache";
constexpr int64_t kMostBytes = int64_t{2} << 30;
// A smaller entry counts as this much, which bounds the number of files.
constexpr int64_t kLeastEntryBytes = kMostBytes >> 15;
// Measuring the folder visits every file, so each writer does it once for this many bytes.
constexpr int64_t kBytesPerTrim = kMostBytes / 16;

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  // `move` is read() or write().
  template <class Move, class Byte>
  bool move_all(Move move, Byte* bytes, size_t count) const {
    while (count > 0) {
      const ssize_t moved = move(descriptor_, bytes, count);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) return false;
      bytes += moved;
      count -= moved;
    }
    return true;
  }

 private:
  int descriptor_;
};

// A later change of the working directory must not move the cache.
std::string absolute(const std::string& path) {
  if (path.empty() || path[0] == '/') return path;
  const std::unique_ptr<char, void (*)(void*)> current(getcwd(nullptr, 0), std::free);
  return current ? std::string(current.get()) + "/" + path : std::string();
}

// An entry, or the draft of one that a process has left behind.
bool is_own_file(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == Digest::kDigits &&
         name.substr(Digest::kDigits).starts_with(kSuffix);
}

// Writing past the process's limit would end it with a signal.
bool may_write(int64_t bytes) {
  rlimit limit{};
  return bytes <= kMostBytes && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
         static_cast<rlim_t>(bytes) <= limit.rlim_cur;
}

}  // namespace

CacheFolder::CacheFolder(const std::string& path) : path_(absolute(path)) {}

bool CacheFolder::read(const std::string& digest, const std::function<bool(std::string_view)>& take) const {
  const std::string path = path_ + "/" + digest + std::string(kSuffix);
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  struct stat status{};
  if (!file.is_open() || fstat(file.descriptor(), &status) != 0) return false;
  // An entry is often code, so another user's is not to be trusted.
  const bool is_trusted = status.st_uid == geteuid() || status.st_uid == 0;
  if (!S_ISREG(status.st_mode) || !is_trusted || status.st_size > kMostBytes) return false;
  const std::shared_ptr<void> memory = allocate_aligned(status.st_size);
  auto* bytes = static_cast<char*>(memory.get());
  if (!file.move_all(::read, bytes, status.st_size)) return false;
  const auto content = entry_content(digest, std::string_view(bytes, status.st_size));
  if (!content || !take(*content)) return false;
  futimens(file.descriptor(), nullptr);  // What was used last is trimmed last.
  return true;
}

void CacheFolder::write(const std::string& digest, std::string_view content) {
  const auto bytes = static_cast<int64_t>(kEntryHeaderBytes + content.size());
  if (!may_write(bytes)) return;
  const std::string path = path_ + "/" + digest + std::string(kSuffix);
  for (size_t end = 0; (end = path.find('/', end + 1)) != std::string::npos;)
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  const std::string header = entry_header(digest, content);
  std::string draft = path + ".XXXXXX";
  const File file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file.is_open()) return;
  // There is no fsync: the checksum catches what a power cut leaves.
  if (!file.move_all(::write, header.data(), header.size()) ||
      !file.move_all(::write, content.data(), content.size()) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    unlink(draft.c_str());
    return;
  }
  if ((room_ -= std::max(bytes, kLeastEntryBytes)) >= 0) return;
  room_ = kBytesPerTrim;
  trim();
}

void CacheFolder::trim() const {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path_.c_str()), closedir);
  if (!folder) return;
  struct Found {
    std::string name;
    int64_t bytes;
  };
  std::multimap<std::pair<time_t, int64_t>, Found> oldest_first;
  int64_t total = 0;
  while (const dirent* entry = readdir(folder.get())) {  // NOLINT(concurrency-mt-unsafe): the stream is ours.
    struct stat status{};
    if (!is_own_file(entry->d_name) ||
        fstatat(dirfd(folder.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    const int64_t bytes = std::clamp<int64_t>(status.st_size, kLeastEntryBytes, kMostBytes + 1);
    oldest_first.insert({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, {entry->d_name, bytes}});
    total += bytes;
  }
  for (const auto& [time, found] : oldest_first) {
    if (total <= kMostBytes) break;
    unlinkat(dirfd(folder.get()), found.name.c_str(), 0);
    total -= found.bytes;
  }
}

std::string default_cache_folder() {
  const char* caches = secure_getenv("XDG_CACHE_HOME");
  if (caches != nullptr && caches[0] == '/') return std::string(caches) + "/marquet";
  const char* home = secure_getenv("HOME");
  return home != nullptr && home[0] == '/' ? std::string(home) + "/.cache/marquet" : std::string();
}

}  // namespace marquet::plugin
