#include "compile/select/host_lowering.hpp"

#include <algorithm>

#include "compile/select/lone_node.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

class ReferenceKernel final : public Kernel {
 public:
  ReferenceKernel(const Graph& graph, const Node& node) : call_(graph, node) {
    int present = 0;
    for (const ValueId input : node.inputs) operand_of_.push_back(input == kNone ? kNone : present++);
    for (size_t i = 0; i < node.outputs.size(); ++i) operand_of_.push_back(present++);
  }

  void run(const Frame& frame) const override {
    call_.run(*frame.unplanned, [&](size_t i) { return frame.pointer<std::byte>(operand_of_[i]); });
  }

 private:
  ReferenceCall call_;
  std::vector<int> operand_of_;
};

// Whether it is the sort of node that makes masks and positions. Their results are exact, so it doesn't
// matter if a backend would have had a kernel for another shape.
bool computes_exactly(const Graph& graph, const Node& node) {
  const auto is_whole = [&](ValueId value) {
    return value == kNone || !is_float(graph.type(value).real_dtype());
  };
  if (node.def->is(kElementwise) || node.op == Op::kCumSum)
    return node.op == Op::kCast || std::ranges::all_of(node.inputs, is_whole);
  return is_one_of(node.op, {Op::kRange, Op::kConstantOfShape, Op::kTrilu, Op::kGatherND, Op::kGatherElements,
                             Op::kScatterND});
}

Resize resizing_reference(const Graph& graph, const Node& node) {
  return [lone = std::make_shared<const LoneNode>(graph, node)](const Shapes& shapes) {
    Graph shaped = lone->graph;
    for (size_t value = 0; value < shaped.values.size(); ++value) {
      const std::span<const int64_t> shape = shapes.of(lone->sources[value]);
      shaped.values[value].type.shape.assign(shape.begin(), shape.end());
    }
    return SizedKernel{.kernel = std::make_unique<ReferenceKernel>(shaped, lone->node)};
  };
}

}  // namespace

NodeId HostLowering::sole_consumer(ValueId value) const {
  if (selection_.is_temporary(value) || uses().is_output(value)) return kNone;
  const std::span<const NodeId> consumers = uses().consumers(value);
  const bool sole = !consumers.empty() && consumers.front() == consumers.back();
  return sole && is_open(consumers.front()) ? consumers.front() : kNone;
}

bool HostLowering::can_be_window(const Node& node) const {
  const auto is_per_axis = [&](ValueId value) {
    return value != kNone && type(value).quantization && type(value).quantization->scales.size() > 1;
  };
  return node.op == Op::kReinterpret ||
         (std::ranges::none_of(node.inputs, is_per_axis) && !is_per_axis(node.outputs[0]));
}

Step HostLowering::reference_step(NodeId id) const {
  const Node& left = node(id);
  Step step{
      .nodes = {id}, .kernel_name = "reference", .kernel = std::make_unique<ReferenceKernel>(graph_, left)};
  for (const ValueId input : left.inputs) {
    if (input != kNone) step.inputs.push_back({input});
  }
  for (const ValueId output : left.outputs) step.outputs.push_back({output});
  if (computes_exactly(graph_, left)) step.resize = resizing_reference(graph_, left);
  return step;
}

std::shared_ptr<const void> HostLowering::find_packed(
    const std::vector<ValueId>& values, std::string_view tag,
    const std::function<std::shared_ptr<const void>()>& make) {
  const MemoryBudget::Scope charged(compiler_.packed_budget);
  std::vector<ConstantPtr> constants;
  for (const ValueId value : values) {
    if (value != kNone && (selection_.is_temporary(value) || !selection_.lasting[value])) return make();
    constants.push_back(value == kNone ? nullptr : graph_.values[value].constant);
  }
  return compiler_.packed.find(constants, tag, make);
}

}  // namespace marquet
