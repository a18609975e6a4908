// Finds the elementwise nodes that one pass can do.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/elementwise/translate.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

constexpr size_t kMostNodes = 24;

// Nodes with results of one shape, of which only the last one's is needed elsewhere. Such a group can't be
// part of a cycle of steps.
class Group {
 public:
  Group(const Lowering& lowering, NodeId first)
      : lowering_(lowering), shape_(lowering.type(result(first)).shape), nodes_{first} {
    size_t complete = 1;
    for (NodeId next = first_reader(); next != kNone && admit(next, 0); next = first_reader()) {
      if (is_complete()) complete = nodes_.size();
    }
    nodes_.resize(complete);
  }

  // In an order in which they can run.
  const std::vector<NodeId>& nodes() const { return nodes_; }
  ValueId output() const { return result(nodes_.back()); }

 private:
  ValueId result(NodeId id) const { return lowering_.node(id).outputs[0]; }
  bool has(NodeId id) const { return std::find(nodes_.begin(), nodes_.end(), id) != nodes_.end(); }

  NodeId first_reader() const {
    NodeId first = kNone;
    for (const NodeId id : nodes_) {
      for (const NodeId reader : lowering_.uses().consumers(result(id))) {
        if (has(reader)) continue;
        if (first == kNone || reader < first) first = reader;
        break;
      }
    }
    return first;
  }

  bool is_complete() const {
    return std::all_of(nodes_.begin(), nodes_.end() - 1, [&](NodeId id) {
      const std::span<const NodeId> readers = lowering_.uses().consumers(result(id));
      return !lowering_.uses().is_output(result(id)) && !readers.empty() &&
             readers.size() <= 2 * kMostNodes &&
             std::all_of(readers.begin(), readers.end(), [&](NodeId reader) { return has(reader); });
    });
  }

  // Adds the node, after those that make its full-sized inputs. If one of them is other work that has not
  // been lowered yet, the node is left: that work may fuse it, and its axis order is not known.
  bool admit(NodeId id, size_t depth) {
    const Node& node = lowering_.node(id);
    if (nodes_.size() + depth >= kMostNodes || !lowering_.is_open(id) || !node.def->is(kElementwise) ||
        lowering_.type(result(id)).shape != shape_ || !Translator::can_translate(lowering_, node)) {
      return false;
    }
    for (const ValueId input : node.inputs) {
      const NodeId producer = input == kNone ? kNone : lowering_.uses().producer(input);
      if (has(producer)) {
        // Values pass between nodes as floats, without the rounding of a cast to another type.
        const DType dtype = lowering_.type(input).dtype;
        if (dtype != DType::kFloat32 && dtype != DType::kBool) return false;
      } else if (lowering_.is_open(producer) &&
                 lowering_.type(input).count() == lowering_.type(result(id)).count()) {
        if (!is_f32(lowering_, input) || !admit(producer, depth + 1)) return false;
      }
    }
    nodes_.push_back(id);
    return true;
  }

  const Lowering& lowering_;
  const Shape& shape_;
  std::vector<NodeId> nodes_;
};

// That of the largest input that varies; among equals, one that its writer chose to be other than row-major.
Order leading_order(const Lowering& lowering, const std::vector<ValueId>& inputs, int rank) {
  Order order;
  int64_t largest = 0;
  for (const ValueId input : inputs) {
    const TensorType& type = lowering.type(input);
    if (type.rank() != rank || lowering.constant(input) != nullptr) continue;
    if (type.count() < largest || (type.count() == largest && !order.row_major())) continue;
    largest = type.count();
    order = lowering.order(input);
  }
  return order;
}

}  // namespace

bool lower_elementwise(Lowering& lowering, const Target& target, NodeId id) {
  if (!Translator::can_translate(lowering, lowering.node(id))) return false;
  const Group group(lowering, id);
  Translator translator(lowering);
  for (const NodeId member : group.nodes()) translator.add(lowering.node(member));

  const TensorType& output = lowering.type(group.output());
  const int rank = output.rank();
  const Order order = leading_order(lowering, translator.inputs, rank);
  const int inner = innermost_axis(output.shape, order);
  Step step{.nodes = group.nodes(), .outputs = {by_rows(lowering, group.output(), order)}};
  for (const ValueId input : translator.inputs) {
    const TensorType& type = lowering.type(input);
    const int missing = rank - type.rank();
    if (type.shape == output.shape && type.dtype == output.dtype)
      step.in_place.emplace_back(step.inputs.size(), 0);
    const bool varies = inner >= missing && type.shape[inner - missing] > 1;
    step.inputs.push_back({input, without_axes(order, rank, axis_range(0, missing)),
                           varies ? ~axis_bit(inner - missing) : kAllAxes});
  }

  auto kernel = std::make_unique<ProgramKernel>(target, std::move(translator.program), output.shape, order);
  step.scratch_bytes = kernel->scratch_bytes();
  return add_step(lowering, std::move(step), "elementwise_f32", elementwise_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
