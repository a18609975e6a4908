#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace marquet {

// The least precision that backends may compute in. Tensors keep their types.
enum class Precision : uint8_t { kF32, kBf16, kF16 };
enum class Placement : uint8_t { kPreference, kMeasured };
// kRequire makes an error of any copy between backends or of a caller's buffer.
enum class ZeroCopy : uint8_t { kPrefer, kRequire };

// Past one of these, LimitExceeded is thrown before the memory or time is taken.
struct Limits {
  // Of packed weights and a plan's arenas together; also of all constants, and of any one tensor.
  int64_t memory_bytes = int64_t{16} << 30;
  int64_t rank = 16;  // Can only be lowered.
  int64_t nodes = 4'000'000;
  int64_t nesting = 64;                     // Of control-flow bodies and functions.
  int64_t function_nodes = 1'000'000;       // Made by expanding functions.
  int64_t folded_bytes = int64_t{4} << 30;  // Made by constant folding, at load and per plan.
  // For which a device may work on one partition. It then counts as hung, which is a BackendError.
  int64_t device_seconds = 600;
};

struct Options {
  std::vector<std::string> backends{"cpu"};  // Best first.
  int threads = 0;                           // 0 is what the process may use.
  Precision precision = Precision::kF32;
  Placement placement = Placement::kPreference;
  // A node's name or a glob, and its backend. An exact name wins, then the first glob that matches.
  std::vector<std::pair<std::string, std::string>> pin{};
  std::vector<std::string> plugins{};  // Files or folders. The bundled plugins are found unasked.
  ZeroCopy zero_copy = ZeroCopy::kPrefer;
  std::string signature{};  // Of a TFLite model.
  std::map<std::string, std::map<std::string, std::string>> backend_options{};
  Limits limits{};
  // Leaves weights in the mapped file, so that processes share them. The caller promises not to write to it.
  bool map_weights = false;
  // These end the load itself with Cancelled, as those of RunOptions end a run. They bind no later call.
  double timeout = 0;
  std::function<bool()> cancelled{};
  // Outputs, each with the input that it becomes in the next run. A `*` in both names stands for the same
  // text. Each pair is then state, which runs neither take nor return.
  std::vector<std::pair<std::string, std::string>> carry{};
  // The folder where backends keep what they compile: by default "marquet" in the user's cache folder. An
  // empty name keeps nothing.
  std::optional<std::string> cache{};
  // Shapes for inputs, in place of the file's. A size of -1 is open.
  std::map<std::string, std::vector<int64_t>> shapes{};
  // The model to take from a zip bundle, such as MediaPipe's .task. Without one, it must hold only one.
  std::string member{};
};

}  // namespace marquet
