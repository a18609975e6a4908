#include "backends/plugin_host/cache.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <list>

#include "backends/plugin_host/boundary.hpp"
#include "backends/plugin_host/cache_folder.hpp"
#include "backends/plugin_host/digest.hpp"
#include "base/os/locks.hpp"

struct marquet_cache {
  marquet_cache(std::string given_scope, const std::string& path)
      : scope(std::move(given_scope)), named(path), folder(path) {}

  const std::string scope;  // Goes into every key.
  const std::string named;
  marquet::plugin::CacheFolder folder;
  std::list<marquet_cache> elsewhere;  // Under a BriefLock.
};

namespace marquet::plugin {
namespace {

// The linker's hash of the library that is mapped at `base`, or empty if it wrote none.
std::string_view build_id(const char* base) {
  constexpr size_t kNoteAlignment = 4;
  const auto padded = [](size_t bytes) { return (bytes + kNoteAlignment - 1) & ~(kNoteAlignment - 1); };
  const auto* file = reinterpret_cast<const ElfW(Ehdr)*>(base);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(base + file->e_phoff), file->e_phnum);
  const auto first = std::ranges::find(segments, ElfW(Word){PT_LOAD}, &ElfW(Phdr)::p_type);
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE || segment.p_align != kNoteAlignment) continue;
    const char* notes = base + (segment.p_vaddr - first->p_vaddr);
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const size_t content = at + sizeof *note + padded(note->n_namesz);
      at = content + padded(note->n_descsz);
      if (note->n_type == NT_GNU_BUILD_ID && at <= segment.p_memsz) return {notes + content, note->n_descsz};
    }
  }
  return {};
}

// Another build of a plugin may compile the same partition to other bytes.
void add_build(Digest& scope, const marquet_plugin& plugin) {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(plugin.create), &library) == 0) return;
  const std::string_view id = build_id(static_cast<const char*>(library.dli_fbase));
  scope.add(id);
  struct stat status{};
  if (id.empty() && stat(library.dli_fname, &status) == 0)
    scope.add(status.st_size).add(status.st_mtim.tv_sec).add(status.st_mtim.tv_nsec);
}

bool are_bytes(const void* bytes, int64_t count) { return count == 0 || (count > 0 && bytes != nullptr); }

bool can_keep(const marquet_cache* cache, const void* key, int64_t key_bytes) {
  return cache != nullptr && !cache->folder.keeps_nothing() && are_bytes(key, key_bytes);
}

std::string digest_of(const marquet_cache& cache, const void* key, int64_t key_bytes) {
  return Digest().add(cache.scope).add(key, key_bytes).text();
}

int32_t read_cache(marquet_cache* cache, const void* key, int64_t key_bytes,
                   int32_t (*take)(void*, const void*, int64_t), void* data) {
  if (!can_keep(cache, key, key_bytes) || take == nullptr) return 0;
  int32_t taken = 0;
  Guard()([&] {
    cache->folder.read(digest_of(*cache, key, key_bytes), [&](std::string_view content) {
      taken = take(data, content.data(), std::ssize(content));
      return taken != 0;
    });
  });
  return taken;
}

void write_cache(marquet_cache* cache, const void* key, int64_t key_bytes, const void* bytes, int64_t count) {
  if (!can_keep(cache, key, key_bytes) || !are_bytes(bytes, count)) return;
  Guard()([&] {
    cache->folder.write(digest_of(*cache, key, key_bytes),
                        std::string_view(static_cast<const char*>(bytes), count));
  });
}

// Without memory it gives null, which the others take for a cache that keeps nothing.
marquet_cache* cache_in(marquet_cache* cache, const char* folder) {
  if (cache == nullptr || folder == nullptr) return nullptr;
  return Guard()([&] {
    const BriefLock lock(cache);
    const auto known = std::ranges::find(cache->elsewhere, folder, &marquet_cache::named);
    return known != cache->elsewhere.end() ? &*known : &cache->elsewhere.emplace_back(cache->scope, folder);
  });
}

}  // namespace

void offer_cache(marquet_host& host) {
  host.read_cache = read_cache;
  host.write_cache = write_cache;
  host.cache_in = cache_in;
}

std::shared_ptr<marquet_cache> make_cache(const marquet_plugin& plugin, const BackendSettings& settings) {
  Digest scope;
  scope.add(plugin.name).add(static_cast<int32_t>(settings.precision));
  add_build(scope, plugin);
  for (const auto& [name, value] : settings.options) scope.add(name).add(value);
  return std::make_shared<marquet_cache>(scope.text(),
                                         settings.cache ? *settings.cache : default_cache_folder());
}

}  // namespace marquet::plugin
