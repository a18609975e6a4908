// Finds the node at which two ways of running a model part.
//
// Each node runs alone on the other side's inputs, so rounding upstream can't count against it. A fault may
// also show only where nodes are fused or compiled together, so runs of neighbouring nodes are tried as well.
// There, and at the model's outputs, rounding does add up, and how far it may is measured. First the tested
// side runs the nodes one after another, unfused. Since fusion may round otherwise, the other side then does
// too, with each inner tensor disturbed.
#pragma once

#include <map>
#include <optional>

#include "arguments.hpp"
#include "comparison/difference.hpp"
#include "diagnostics.hpp"
#include "inputs.hpp"

namespace marquet::cli {

// A tensor, the node that makes it, and how the two sides' values differ.
struct ComparedTensor {
  std::string tensor;
  std::string node{};
  std::string op{};
  bool is_quantized = false;
  Difference difference{};
  double allowed = 0;
  std::vector<std::string> together{};  // The nodes before it that ran with it.

  // Empty if they agree.
  std::string problem() const;
};

class Comparison {
 public:
  explicit Comparison(const Arguments& arguments);

  // From a normal run. What sound nodes do in turn is rounding, but not what a faulty one does.
  std::vector<ComparedTensor> outputs(bool allows_for_rounding) const;
  // From each node alone.
  std::vector<ComparedTensor> every_tensor() const;
  // The last of the fewest neighbouring nodes that go wrong together. Without `widely`, only short runs are
  // tried.
  std::optional<ComparedTensor> fault_among_neighbours(bool widely) const;

 private:
  using Nodes = std::vector<size_t>;

  ComparedTensor compared(const std::string& name, const Tensor& tested, const Tensor& other) const;
  // Each node alone, on the results of those before it, which the other side disturbs.
  std::map<std::string, Tensor> run_in_turn(Dissection::Side side, const Nodes& nodes) const;
  // Widens the tolerance of those that exceed it, by what rounding among these nodes can do.
  void allow_for_rounding(const Nodes& nodes, std::vector<ComparedTensor>& rows) const;
  std::vector<std::string> results_of(const Nodes& nodes) const;
  std::optional<ComparedTensor> fault_in(const Nodes& nodes) const;
  ComparedTensor narrowed(Nodes nodes, ComparedTensor fault) const;

  const CompareArguments& tolerances_;
  Tensors inputs_;
  bool has_missing_values_ = false;  // The inputs hold a NaN.
  Outputs tested_outputs_;
  Outputs other_outputs_;
  std::optional<Dissection> graph_;
  std::map<std::string, size_t> makers_;
  std::map<std::string, Nodes> readers_;  // A model's output is read by one past the last node.
};

}  // namespace marquet::cli
