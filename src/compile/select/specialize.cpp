// The specialise stage: a segment's shapes become known, and its shape arithmetic folds away.

#include <algorithm>
#include <numeric>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "compile/select/selection.hpp"
#include "compile/select/size_rules.hpp"
#include "ops/apply.hpp"
#include "ops/sizes.hpp"

namespace marquet {
namespace {

// A larger value that is made from sizes, such as a mask, is computed in the arena rather than kept.
constexpr int64_t kMostFoldedBytes = 1 << 20;

class Specializer {
 public:
  Specializer(Selection& selection, const Stage& segment, std::vector<Assignment> assignments,
              const Compiler& compiler)
      : selection_(selection),
        graph_(selection.graph),
        segment_(segment),
        assignments_(std::move(assignments)),
        compiler_(compiler),
        limits_(compiler.options.limits),
        rules_(selection, limits_) {}

  void run(const PlanRequest& request) {
    reserve_large(graph_.values, segment_.graph.values.size());
    graph_.values = segment_.graph.values;
    graph_.inputs = segment_.graph.inputs;
    graph_.outputs = segment_.graph.outputs;
    selection_.updates = segment_.updates;
    selection_.shapes.resize(graph_.values.size());
    for (size_t value = 0; value < graph_.values.size(); ++value) {
      const Constant* constant = graph_.values[value].constant.get();
      selection_.lasting.push_back(constant != nullptr);
      if (constant) selection_.shapes[value] = sizes_of(constant->shape());
    }
    for (size_t port = 0; port < graph_.inputs.size(); ++port) add_input(port, request.inputs[port]);
    find_hosts();
    same_as_.resize(graph_.values.size());
    std::iota(same_as_.begin(), same_as_.end(), 0);
    std::vector<bool> kept(nodes().size());
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      check_interruption();
      kept[id] = !settle(id);
    }
    drop_unread(kept);
    reserve_large(graph_.nodes, std::count(kept.begin(), kept.end(), true));
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      if (kept[id]) keep(id);
    }
  }

 private:
  const std::vector<Node>& nodes() const { return segment_.graph.nodes; }
  bool resizes(BackendId backend) const { return compiler_.resizes(backend); }

  Sizes traced_inputs(std::span<const int64_t> numbers) {
    Sizes sizes;
    for (const int64_t number : numbers)
      sizes.push_back(selection_.trace.input(selection_.traced_inputs++, number));
    return sizes;
  }

  void add_input(size_t port, const PlanRequest::Input& given) {
    const ValueId id = graph_.inputs[port];
    Value& value = graph_.values[id];
    const TensorType declared =
        std::exchange(value.type, {value.type.dtype, given.shape, value.type.quantization});
    check_quantization(value.type);
    if (value.type.count() == 0 && nominal_bytes(value.type.dtype, value.type.shape) > limits_.memory_bytes) {
      fail(Fault::kLimit, "tensor {} is empty, but its shape {} would pass the memory_bytes limit of {}",
           Quoted{value.name}, value.type.shape, limits_.memory_bytes);
    }
    Sizes& shape = selection_.shapes[id];
    if (segment_.decides_shapes[port]) {
      value.constant = std::make_shared<Constant>(given.elements);
      shape = sizes_of(given.shape);
      if (is_traceable(value.type.dtype, value.type.count())) {
        selection_.elements[id] =
            traced_inputs(traced_elements(value.type.dtype, given.elements.address(), value.type.count()));
      }
      return;
    }
    shape = traced_inputs(given.shape);
    const auto update = std::ranges::find(segment_.updates, id, &Update::before);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (declared.rank() == std::ssize(shape) && declared.shape[axis] != kUnknown) {
        pin(shape[axis]);
      } else if (update != segment_.updates.end() && update->axis == axis) {
        // A cache of one entry is no special case, unless a step reads it.
        if (shape[axis] <= 0) pin(shape[axis]);
      } else {
        guard_degenerate(shape[axis]);
      }
    }
    guard_type(id);
  }

  // Repeats the checks that every tensor passes.
  void guard_type(ValueId value) const {
    const Sizes& shape = selection_.shapes[value];
    if (is_fixed(shape)) return;
    const TensorType& type = graph_.type(value);
    if (type.quantization && type.quantization->block_size != 0) pin(shape);
    if (type.quantization && type.quantization->scales.size() > 1) pin(shape[type.quantization->axis]);
    Sizes nominal = shape;
    std::erase(nominal, 0);
    std::ignore =
        element_count(nominal) <= limits_.memory_bytes / std::max<int64_t>(dtype_size(type.dtype), 1);
  }

  // Finds a backend for each node of shape arithmetic that could be run instead of folded. One that a shape
  // depends on can't be.
  void find_hosts() {
    hosts_.assign(nodes().size(), kNone);
    std::vector<bool> must_fold(graph_.values.size());
    for (size_t id = nodes().size(); id-- > 0;) {
      const Node& node = nodes()[id];
      BackendId& host = hosts_[id] = assignments_[id].backend;
      has_fixed_backend_ |= host != kNone && !resizes(host);
      if (node.def->is(kReadsShapeOnly)) continue;
      if (host == kNone && !is_dynamic(graph_, node) &&
          std::ranges::none_of(node.outputs, [&](ValueId output) { return must_fold[output]; })) {
        for (BackendId other = 0; host == kNone && other < std::ssize(compiler_.backends); ++other) {
          const ChosenBackend& chosen = compiler_.backends[other];
          if (chosen.listed && resizes(other) && chosen.backend->refusal(graph_, node).empty()) host = other;
        }
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != kNone && (host == kNone || node.def->shape_depends_on(i)))
          must_fold[node.inputs[i]] = true;
      }
    }
  }

  bool has_traceable_results(const Node& node) const {
    return std::ranges::all_of(node.outputs, [&](ValueId output) {
      const TensorType& type = graph_.type(output);
      return type.is_static() && is_fixed(selection_.shapes[output]) &&
             is_traceable(type.dtype, type.count());
    });
  }

  bool has_varying_inputs(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](ValueId input) {
      return input != kNone &&
             (node.def->is(kReadsShapeOnly) ? !is_fixed(selection_.shapes[input]) : rules_.varies(input));
    });
  }

  // For a node that could be folded.
  bool is_better_run(NodeId id) const {
    const Node& node = nodes()[id];
    if (is_too_slow_to_fold(graph_, node, limits_)) {
      if (hosts_[id] != kNone) return true;
      fail(Fault::kLimit, "{}: folding it takes more arithmetic than the folded_bytes limit of {} allows",
           node.label(), limits_.folded_bytes);
    }
    if (hosts_[id] == kNone || node.def->is(kReadsShapeOnly) || has_traceable_results(node)) return false;
    // Beside a backend that is lowered for each shape, a constant spares a partition.
    if (has_varying_inputs(node) && !has_fixed_backend_) return true;
    return std::ranges::any_of(
        node.outputs, [&](ValueId output) { return selection_.bytes_of(output) > kMostFoldedBytes; });
  }

  void fold_node(const Node& node) {
    for (const ValueId output : node.outputs)
      folded_bytes_ += std::max<int64_t>(graph_.type(output).bytes(), 0);
    if (folded_bytes_ > limits_.folded_bytes) {
      fail(Fault::kLimit, "{}: its result would pass the folded_bytes limit of {}", node.label(),
           limits_.folded_bytes);
    }
    const bool is_traced = node.def->evaluate != nullptr && has_traceable_results(node);
    fold(graph_, node, limits_);
    if (!is_traced) {
      for (const ValueId output : node.outputs) {
        pin(selection_.shapes[output]);
        selection_.shapes[output] = sizes_of(graph_.type(output).shape);
      }
      pin_operands(selection_, node);
    } else if (has_varying_inputs(node)) {
      rules_.trace_elements(node);
    }
  }

  // Whether it changes nothing. Sizes of 1 are guarded, so that holds for the whole class.
  bool is_idle_expand(const Node& node) const {
    if (node.op != Op::kExpand || graph_.constant(node.inputs[0])) return false;
    const TensorType& input = graph_.type(node.inputs[0]);
    const TensorType& result = graph_.type(node.outputs[0]);
    return input.shape == result.shape && input.count() > 0 && same_quantization(input, result);
  }

  // Makes the node's outputs constants if they can be had now, and says whether it did.
  bool settle(NodeId id) {
    const Node& node = nodes()[id];
    infer_types(graph_, node, limits_);
    const bool is_static =
        std::ranges::all_of(node.outputs, [&](ValueId output) { return graph_.type(output).is_static(); });
    if (is_static) {
      rules_.trace_shapes(node);
      for (const ValueId output : node.outputs) {
        for (const Size size : selection_.shapes[output]) guard_degenerate(size);
        guard_type(output);
      }
    }
    if (can_fold(graph_, node) && !is_better_run(id)) {
      fold_node(node);
      return true;
    }
    if (is_static && is_idle_expand(node)) same_as_[node.outputs[0]] = same_as_[node.inputs[0]];
    if (!is_static) unsupported("{}: its output's shape can't be worked out", node.label());
    if (std::ranges::any_of(node.outputs, [&](ValueId output) { return graph_.type(output).count() != 0; }))
      return false;
    for (const ValueId output : node.outputs) {
      Value& value = graph_.values[output];
      value.constant = std::make_shared<Constant>(Tensor(value.type.dtype, value.type.shape));
      pin(selection_.shapes[output]);
    }
    return true;
  }

  // A node whose result was read for its shape alone is no longer needed, and nor is what only folding read.
  void drop_unread(std::vector<bool>& kept) {
    std::vector<bool> needed(graph_.values.size());
    for (const ValueId output : graph_.outputs) needed[output] = true;
    for (size_t id = nodes().size(); id-- > 0;) {
      const Node& node = nodes()[id];
      kept[id] =
          kept[id] && std::ranges::any_of(node.outputs, [&](ValueId output) { return needed[output]; });
      for (const ValueId input : node.inputs) {
        if (kept[id] && input != kNone) needed[same_as_[input]] = true;
      }
    }
    std::erase_if(selection_.elements, [&](const auto& entry) { return !needed[entry.first]; });
    for (const ValueId input : graph_.inputs) needed[input] = true;
    for (size_t value = 0; value < needed.size(); ++value) {
      ConstantPtr& constant = graph_.values[value].constant;
      if (!needed[value]) constant = nullptr;
      if (constant && !selection_.lasting[value])
        selection_.folded_bytes += graph_.values[value].type.bytes();
    }
  }

  // The same elements, as a value that is no constant.
  ValueId as_data(ValueId value) {
    const auto [entry, is_new] = data_of_.try_emplace(value, static_cast<ValueId>(graph_.values.size()));
    if (is_new) {
      graph_.values.push_back({graph_.values[value].name, graph_.type(value), nullptr});
      selection_.shapes.push_back(Sizes(selection_.shapes[value]));
      selection_.elements.emplace(entry->second, Sizes(selection_.elements[value]));
      selection_.lasting.push_back(false);
    }
    return entry->second;
  }

  void keep(NodeId id) {
    Node& node = graph_.nodes.emplace_back(nodes()[id]);
    selection_.origin.push_back(id);
    selection_.assignments.emplace_back(std::move(assignments_[id])).backend = hosts_[id];
    for (ValueId& input : node.inputs) input = input == kNone ? kNone : same_as_[input];
    if (!resizes(hosts_[id])) pin_operands(selection_, node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (!rules_.varies(input)) continue;
      if (!node.def->shape_depends_on(i)) {
        input = as_data(input);
      } else if (node.def->is(kReduces)) {
        pin(selection_.elements[input]);
      }
    }
  }

  Selection& selection_;
  Graph& graph_;
  const Stage& segment_;
  std::vector<Assignment> assignments_;
  const Compiler& compiler_;
  const Limits& limits_;
  SizeRules rules_;
  std::vector<BackendId> hosts_;  // Per node: the backend that runs it unless it is folded, or kNone.
  std::vector<ValueId> same_as_;  // Per value: itself, or the one that its readers get instead.
  bool has_fixed_backend_ = false;
  int64_t folded_bytes_ = 0;
  std::unordered_map<ValueId, ValueId> data_of_;
};

}  // namespace

void guard_degenerate(Size size) {
  if (size <= 1) pin(size);
}

void pin_operands(const Selection& selection, const Node& node) {
  for (const std::vector<ValueId>* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *operands) {
      if (value == kNone) continue;
      pin(selection.shapes[value]);
      if (const auto found = selection.elements.find(value); found != selection.elements.end())
        pin(found->second);
    }
  }
}

void specialize(Selection& selection, const Stage& segment, const std::vector<Assignment>& assignments,
                const PlanRequest& request, const Compiler& compiler) try {
  Specializer(selection, segment, assignments, compiler).run(request);
} catch (const InvalidModel& error) {
  // The graph passed these rules when it was made, with the sizes that were known then.
  throw InvalidInput(error.what());
}

}  // namespace marquet
