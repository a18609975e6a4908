#pragma once

// What is chosen for a segment whatever the caller's buffers are: the nodes that run, their partitions and
// each backend's steps. It is made for one shape, and holds for all that pass its trace's guards.

#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "compile/model/program.hpp"
#include "compile/request.hpp"
#include "compile/select/fuse/fuse.hpp"
#include "compile/select/partition.hpp"
#include "graph/sizes.hpp"

namespace marquet {

// Where a part lies on a whole: ops/geometry/windows.hpp's Placing, with a symbolic origin.
struct SizedPlacing {
  Sizes origin;
  Dims step;
};

// A backend's step, or a window node, which has operands but no kernel.
struct Task {
  BackendId backend = kNone;
  Step step;  // Its kernel passes to the first plan.
  int32_t partition = 0;
  bool is_window = false;
  bool is_reference = false;
  bool is_fixed = false;      // The step is the same for all shapes of the class.
  int32_t sequence = 0;       // How many tasks were added before it.
  int32_t first_operand = 0;  // Among all tasks' operands. Its inputs come before its outputs.
  // For a slice, split or concat: where its parts lie, and how many of the node's own each stands for.
  int32_t first_placing = 0;
  std::vector<size_t> run_lengths{};

  const Operand& operand(size_t index) const {
    return index < step.inputs.size() ? step.inputs[index] : step.outputs[index - step.inputs.size()];
  }
};

struct Selection {
  SizeTrace trace;
  size_t traced_inputs = 0;  // How many of FlatRequest::numbers come before the strides.

  // From specialise. The graph is static, at the shape that it was selected for, and has the segment's value
  // ids. Inputs and outputs may have become constants.
  Graph graph;
  std::vector<Sizes> shapes;  // Per value.
  // The values that are computed from sizes, for each shape anew. Those that are a step's data, rather than a
  // shape, are no constants of the graph, so that no kernel has them built in.
  std::unordered_map<ValueId, Sizes> elements;
  std::unordered_map<ValueId, SizedPlacing> slices;  // By result.
  std::vector<NodeId> origin;                        // Each node's place in the segment.
  std::vector<bool> lasting;                         // Per value: a constant of the model.
  std::vector<Assignment> assignments;
  std::vector<Update> updates;
  int64_t folded_bytes = 0;

  // From lower.
  std::vector<Partition> partitions;
  std::vector<Task> tasks;    // In the order in which they run.
  std::vector<Order> orders;  // Per value, as it is written.
  std::vector<SizedPlacing> placings;
  std::vector<ValueId> open_values;  // Those whose shapes are not fixed.

  // For lowering steps again.
  std::optional<Uses> uses;
  Groups groups;
  std::vector<int32_t> closed_at;   // Per node, the `sequence` of its first task.
  std::vector<int32_t> written_at;  // Per value, that of its writer.
  mutable std::list<Graph> spare_graphs;

  bool is_temporary(ValueId value) const { return value >= std::ssize(lasting); }
  // Whether a plan brings the value with it.
  bool is_constant(ValueId value) const {
    return graph.constant(value) != nullptr || elements.contains(value);
  }
  // Needs the trace's scope.
  Size bytes_of(ValueId value) const {
    return element_count(shapes[value]) * dtype_size(graph.type(value).dtype);
  }
};

// These need the scope of the selection's trace.

// Works out every shape, folds shape arithmetic and drops empty tensors. Throws InvalidInput if the shapes
// don't suit a node.
void specialize(Selection& selection, const Stage& segment, const std::vector<Assignment>& assignments,
                const PlanRequest& request, const Compiler& compiler);
// Each backend turns its partitions into tasks. Nodes that one fails are placed again.
void lower(Selection& selection, Compiler& compiler);

// Guards that keep the size 0, 1 or more, as it is. Backends may choose by that without a guard of their own.
void guard_degenerate(Size size);
// Guards that fix the shapes of the node's operands, and the elements of those that are computed from sizes.
void pin_operands(const Selection& selection, const Node& node);

}  // namespace marquet
