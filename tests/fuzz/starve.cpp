// Fails each allocation of a model's load and of its first run in turn: marquet_starve MODEL...
// Nothing may leak, and after a failed run the next must give what a first run gives.

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <new>
#include <optional>
#include <thread>

#include "files/disk.hpp"
#include "trial.hpp"

namespace {

std::atomic<int64_t> live = 0;
// Only the caller's allocations fail, so that they come in a fixed order.
thread_local int64_t until_failure = 0;

// A device's thread frees what it holds just after its model has gone.
int64_t live_once_alone() {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  while (threads() > 1) std::this_thread::yield();
  return live;
}

// RE2 is not written for exceptions, and leaks when its own allocations fail: see docs/safety.md.
bool is_inside_re2() {
  void* frames[32];
  return std::any_of(frames, frames + backtrace(frames, std::size(frames)), [](void* frame) {
    Dl_info info;
    return dladdr(frame, &info) != 0 && std::strstr(info.dli_fname, "libre2") != nullptr;
  });
}

}  // namespace

void* operator new(size_t bytes, std::align_val_t alignment) {
  void* memory = nullptr;
  const bool fails = until_failure == 1 && !is_inside_re2();
  if (until_failure > 0) --until_failure;
  if (fails || posix_memalign(&memory, static_cast<size_t>(alignment), bytes) != 0) throw std::bad_alloc();
  ++live;
  return memory;
}
void* operator new(size_t bytes) { return operator new(bytes, std::align_val_t{16}); }
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  live -= memory != nullptr;
  std::free(memory);
}
void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { operator delete(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}

namespace marquet::fuzz {
namespace {

std::string bytes_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::kMap) return bytes_of(tensor.keys()) + bytes_of(tensor.values());
  if (tensor.dtype() == DType::kString) {
    std::string lines;
    for (const std::string_view text : tensor.data<std::string_view>()) (lines += text) += '\n';
    return lines;
  }
  if (tensor.dtype() != DType::kSequence)
    return {static_cast<const char*>(tensor.address()), static_cast<size_t>(tensor.bytes())};
  std::string bytes;
  for (const Tensor& item : tensor.items()) bytes += bytes_of(item);
  return bytes;
}

std::string bytes_of(const Outputs& outputs) {
  std::string bytes;
  for (const auto& [name, tensor] : outputs) bytes += bytes_of(tensor);
  return bytes;
}

class Starver {
 public:
  // Throws if the model fails even with all the memory that it asks for.
  explicit Starver(const std::string& path)
      : path_(path),
        random_(choices_for(cli::read_file(path))),
        options_{.backends = {kBackends[random_.below(std::size(kBackends))], "reference"},
                 .threads = 1,
                 .plugins = {MARQUET_SAMPLE_PLUGIN},
                 .limits = kLimits},
        trial_(load(), random_),
        expected_(bytes_of(trial_.run(load()))) {}

  // Not so with random operators.
  bool repeats() const { return bytes_of(trial_.run(load())) == expected_; }

  // Returns how many allocations were failed.
  int64_t starve() const {
    int64_t before = live_once_alone();
    for (int64_t point = 1;; ++point) {
      const bool reached = fail_once(point);
      if (live != before && live_once_alone() != before) {
        // A failure may be the first use of a list that the process keeps. A leak grows when it is repeated.
        before = live;
        fail_once(point);
        if (live_once_alone() > before) stop("a leak", point);
        before = live;
      }
      if (!reached) return point - 1;
    }
  }

 private:
  static constexpr const char* kBackends[] = {"cpu", "cpu", "cpu", "sample"};

  Model load() const { return Model::load(path_, options_); }

  bool fail_once(int64_t point) const {
    std::optional<Model> model;
    std::optional<Outputs> outputs;
    until_failure = point;
    try {
      model = load();
      outputs = trial_.run(*model);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    } catch (const Error& error) {
      // A plugin passes a failure on as an error of its own.
      if (options_.backends[0] == "cpu") stop(error.what(), point);
    }
    const bool reached = std::exchange(until_failure, 0) == 0;
    if (model && bytes_of(outputs ? *outputs : trial_.run(*model)) != expected_)
      stop("a wrong result", point);
    return reached;
  }

  [[noreturn]] void stop(const char* fault, int64_t point) const {
    std::fprintf(stderr, "%s: %s, after allocation %lld failed\n", path_.c_str(), fault,
                 static_cast<long long>(point));
    std::exit(1);
  }

  std::string path_;
  Random random_;
  Options options_;
  Trial trial_;
  std::string expected_;
};

}  // namespace
}  // namespace marquet::fuzz

int main(int count, char** arguments) {
  int models = 0;
  long long failures = 0;
  for (const char* path : std::span(arguments + 1, count - 1)) {
    std::optional<marquet::fuzz::Starver> starver;
    try {
      starver.emplace(path);
    } catch (const marquet::Error&) {
      continue;
    }
    if (!starver->repeats()) continue;
    failures += starver->starve();
    ++models;
  }
  std::printf("{\"models\": %d, \"failures\": %lld}\n", models, failures);
}
