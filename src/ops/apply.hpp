#pragma once

// Applies operators' rules and reference kernels to nodes. Errors from here start with the node's label.

#include <span>
#include <vector>

#include "marquet/options.hpp"
#include "ops/op.hpp"

namespace marquet {

// Checks the operand counts and the attributes' names and kinds, and makes integers given for floats floats.
void check_signature(Node& node);

// Sets the types of the node's outputs. One that is quantised keeps its dtype and quantisation.
void infer_types(Graph& graph, const Node& node, const Limits& limits);

// Runs the reference kernel, with the widening that the operator's flags ask for.
class ReferenceCall {
 public:
  // All shapes must be static. Copies what it needs.
  ReferenceCall(const Graph& graph, const Node& node);

  const Node& node() const { return node_; }
  // `address(i)` is that of the i-th operand, inputs first. It is not asked for those left out.
  template <class Address>
  void run(Scratch& scratch, Address address) const {
    scratch.release();
    const std::span<TensorRef> operands = scratch.take<TensorRef>(std::ssize(types_));
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] = types_[i].ranked ? TensorRef{&types_[i], address(i)} : TensorRef{};
    }
    run_on(operands, scratch);
  }

 private:
  void run_on(std::span<const TensorRef> operands, Scratch& scratch) const;

  Node node_;
  std::vector<TensorType> types_;
  std::vector<TensorType> widened_;  // Empty if none is; otherwise unranked for those that aren't.
  bool has_work_ = false;
};

// Whether the node runs through `evaluate_dynamic`.
bool is_dynamic(const Graph& graph, const Node& node);
// The result of the operator's `prepare`, or null.
std::shared_ptr<const void> prepare_dynamic(const Graph& graph, const Node& node);

// Whether the node's outputs can be had without a run.
bool can_fold(const Graph& graph, const Node& node);
// Makes them constants, after which the node must be dropped.
void fold(Graph& graph, const Node& node, const Limits& limits);
// Whether it casts a constant to float32 that can stay in its 16 bits, so that folding it copies nothing.
bool widens_constant(const Graph& graph, const Node& node);
// A few small constants can ask for any amount of arithmetic, and most loads have no timeout.
bool is_too_slow_to_fold(const Graph& graph, const Node& node, const Limits& limits);

// 0 when a shape is not static.
double flops_of(const Graph& graph, const Node& node);

// Throws `error` again with the node's label in front.
[[noreturn]] void blame(const Node& node, const Error& error);

}  // namespace marquet
