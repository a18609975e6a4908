#pragma once

// What the program's `backends --check` and `compare` need from inside the library. The library exports these
// classes for its own program alone: this header is not installed, and may change in any release.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "marquet/builder.hpp"
#include "marquet/model.hpp"

namespace marquet {

// The first of the options' backends, under examination.
class MARQUET_API Audit {
 public:
  explicit Audit(const Options& options);
  ~Audit();

  // Why it would refuse one of the graph's nodes, or empty. Nothing is simplified or lowered.
  std::string refusal(const Builder& builder) const;

  // Whether the host can copy to and from its memory. If not, it can only stand between other backends.
  bool is_reachable() const;

  // As Model::build. Before its second run, each of that backend's kernels is also tried between guard bytes,
  // and the run throws BackendError if the kernel touches what is not its own.
  static Model build(const Builder& builder, const Options& options);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// A model file's graph as the tested backends get it, after simplification, whose nodes can be run apart on
// either of two sides. Every tensor has a name of its own.
class MARQUET_API Dissection {
 public:
  enum class Side : uint8_t { kTested, kOther };

  // Runs the whole graph on the other side, and keeps all its tensors.
  Dissection(const std::string& path, const Options& tested, const Options& other, const Bindings& inputs);
  ~Dissection();

  // In an order in which they can run, without those that only work out shapes. Inputs leave out constants.
  const std::vector<NodeInfo>& nodes() const;
  // The name here of one of the model's outputs.
  const std::string& tensor_of(const std::string& output) const;
  // What the other side made of a node's output.
  const Tensor& expected(const std::string& tensor) const;
  // Whether the tensor holds the steps of a quantisation, even if its type doesn't say so.
  bool is_quantized(const std::string& tensor) const;

  // Runs some of nodes(), in ascending order, as a model of their own. What they read from elsewhere is the
  // other side's, unless `instead` has it.
  Outputs run(Side side, std::span<const size_t> nodes, const std::vector<std::string>& outputs,
              const Bindings& instead = {}) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace marquet
