#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "marquet/buffer.hpp"
#include "marquet/options.hpp"
#include "marquet/subgraph.hpp"
#include "marquet/tensor.hpp"

namespace marquet {

class Builder;
class Decoder;
class Submission;

struct Binding {
  std::string name;
  TensorView tensor;
};
using Bindings = std::vector<Binding>;

struct RunOptions {
  // The tensors wanted, intermediate ones too. By default, the model's outputs.
  std::vector<std::string> outputs{};
  // The caller's buffers for some of them.
  Bindings out{};
  // Seconds after which the run ends with Cancelled; 0 is no limit. Like `cancelled`, it is checked while the
  // run waits for its turn, while it plans, and between steps.
  double timeout = 0;
  std::function<bool()> cancelled{};
};

// Called once, on a thread of the library's, when a submitted run has ended in any way. What it throws is
// lost.
using DoneCallback = std::function<void(const Submission& run)>;

struct DecoderOptions {
  // The most tokens that the conversation may hold. The model's own limit applies as well.
  std::optional<int64_t> max_length{};
  // The inputs that stay the same at each step, such as an encoder's result. They are copied.
  Bindings inputs{};
};

// A run's results, in the order asked for. No later run overwrites them.
class MARQUET_API Outputs {
 public:
  using Entry = std::pair<std::string, Tensor>;
  explicit Outputs(std::vector<Entry> entries = {}) : entries_(std::move(entries)) {}

  const Tensor& at(std::string_view name) const;
  const Tensor& operator[](size_t index) const { return entries_.at(index).second; }
  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

// One step of a profiled run. Copies are steps too.
struct StepTime {
  std::string name;
  std::string op;
  std::string backend;
  std::string kernel;
  double start = 0;  // Seconds into the run.
  double seconds = 0;
  double flops = 0;
};

// One stream of runs with its own state, which keeps its model alive. Its runs take turns.
class MARQUET_API Context {
 public:
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  Outputs run(const Bindings& inputs, const RunOptions& options = {});
  void run_into(const Bindings& inputs, const Bindings& outputs);
  Submission submit(const Bindings& inputs, const RunOptions& options = {}, DoneCallback on_done = {});
  void reset(const std::function<bool()>& cancelled = {});

 private:
  friend class Model;
  struct Impl;
  explicit Context(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

// A loaded model. Copies share it, and every call is thread-safe.
class MARQUET_API Model {
 public:
  // An ONNX, TFLite or Arm NN model, told by content. Without `map_weights`, the model no longer depends on
  // its files or the bytes once this returns.
  static Model load(const std::string& path, const Options& options = {});
  static Model load(std::span<const std::byte> bytes, const Options& options = {});
  static Model build(const Builder& builder, const Options& options = {});

  const std::vector<TensorInfo>& inputs() const;
  // Further inputs, which have a value in the file. The first run that feeds a set of them compiles the model
  // for that set.
  const std::vector<TensorInfo>& overridable_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::map<std::string, std::string>& metadata() const;
  // The paths that it was loaded from: the model's own, then those of its external data.
  std::vector<std::string> files() const;
  // A hash of all the bytes that it was loaded from, external data included. It is no defence against
  // forgery.
  uint64_t fingerprint() const;
  // The graph as imported. Any tensor that it names can be asked of a run.
  Subgraph graph() const;

  // Runs of a stateless model go in parallel; those of a stateful one take turns. A run that throws leaves
  // the state as it was.
  Outputs run(const Bindings& inputs, const RunOptions& options = {}) const;
  // Writes every output into the caller's buffers. A warm run of a static model allocates nothing.
  void run_into(const Bindings& inputs, const Bindings& outputs) const;
  // Queues a run and returns at once. Runs end in the order of the calls, later ones to `run` and `reset`
  // included, and those of any models that share memory take effect in that order. The timeout counts from
  // here, and `cancelled` is called on another thread.
  //
  // An input in plain memory is copied, so you may refill it. These are used in place, and are the run's
  // until it is done: buffers, descriptors, `out`, an input that overlaps the `out` of this or an unfinished
  // run, and all inputs under ZeroCopy::kRequire. Their owner(), if they have one, is kept.
  Submission submit(const Bindings& inputs, const RunOptions& options = {}, DoneCallback on_done = {}) const;
  // An uninitialised buffer for an input or output, in the memory and layout that its backend wants. It needs
  // a `shape` if the model's is open.
  Buffer allocate(const std::string& name, const std::optional<Shape>& shape = {}) const;
  // Returns the model's own state to its start.
  void reset(const std::function<bool()>& cancelled = {}) const;
  Context context() const;
  // A new conversation with a language model, whose cache, mask and position inputs it finds itself.
  Decoder decoder(const DecoderOptions& options = {}, const std::function<bool()>& cancelled = {}) const;
  // The same weights and plans, with a state of its own, at its start.
  Model clone() const;
  // Another signature of the same TFLite file, on the same weights and variables.
  Model signature(const std::string& name) const;

  // The JSON report that docs/explain.md describes. An open size that `shapes` doesn't give is taken as 1.
  // `descriptors` names the inputs and outputs that runs will bring in descriptors.
  std::string explain(const std::map<std::string, Shape>& shapes = {},
                      const std::function<bool()>& cancelled = {},
                      const std::vector<std::string>& descriptors = {}) const;
  // Times each step of one warm run, leaving the model's state alone.
  std::vector<StepTime> profile(const Bindings& inputs, const std::function<bool()>& cancelled = {}) const;

  struct Impl;
  explicit Model(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

 private:
  std::shared_ptr<Impl> impl_;
};

// JSON that describes a model file, also one that can't run: see docs/command-line.md.
MARQUET_API std::string inspect(const std::string& path, const Options& options = {});

struct BackendInfo {
  std::string name;
  bool available = false;
  std::string reason;  // Why not.
};
// The built-in backends and every plugin file found, with `options.plugins` and its backend options.
MARQUET_API std::vector<BackendInfo> backends(const Options& options = {});

MARQUET_API const char* version();

}  // namespace marquet
