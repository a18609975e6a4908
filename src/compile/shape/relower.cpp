#include "compile/shape/relower.hpp"

#include <algorithm>

#include "base/os/locks.hpp"
#include "compile/select/host_lowering.hpp"

namespace marquet {
namespace {

bool is_same(const Operand& a, const Operand& b) {
  return a.value == b.value && a.order == b.order && a.strided == b.strided && a.alignment == b.alignment &&
         a.padding == b.padding && a.stride_multiples == b.stride_multiples;
}

bool is_same(const Step& a, const Step& b) {
  const auto same = [](const Operand& one, const Operand& other) { return is_same(one, other); };
  return a.nodes == b.nodes && std::ranges::equal(a.inputs, b.inputs, same) &&
         std::ranges::equal(a.outputs, b.outputs, same) && a.in_place == b.in_place;
}

// The tasks that are not lowered again count as added at the points where they first were.
class Replay final : public HostLowering {
 public:
  Replay(const Selection& selection, const Graph& shaped, Compiler& compiler, const KernelMaker::Pass& pass,
         TaskKernels& made)
      : HostLowering(selection, shaped, compiler), selection_(selection), pass_(pass), made_(made) {}

  bool run() {
    compiler_.backends[expected()->backend].backend->lower(*this);
    return next_ == pass_.tasks.size() && !differs_;
  }

  std::span<const NodeId> nodes() const override { return pass_.nodes; }

  bool is_open(NodeId id) const override {
    const Task* task = expected();
    return id != kNone && task != nullptr && selection_.closed_at[id] >= task->sequence &&
           std::ranges::binary_search(selection_.partitions[task->partition].nodes, id);
  }

  Order order(ValueId value) const override {
    const Task* task = expected();
    return task != nullptr && selection_.written_at[value] < task->sequence ? selection_.orders[value]
                                                                            : Order();
  }

  // Each is a result of the next task that has one.
  ValueId temporary(TensorType wanted) override {
    for (const int32_t index : std::span(pass_.tasks).subspan(next_)) {
      for (const Operand& output : selection_.tasks[index].step.outputs) {
        if (!selection_.is_temporary(output.value) || output.value <= last_temporary_) continue;
        differs_ |= type(output.value).shape != wanted.shape;
        last_temporary_ = output.value;
        if (differs_) throw Differs();
        return output.value;
      }
    }
    throw Differs();
  }

  void add(Step step) override {
    const Task* task = expected();
    if (task == nullptr || !is_same(step, task->step)) {
      if (std::exchange(differs_, true)) return;
      for (const NodeId id : step.nodes) made_.other_step.push_back(selection_.origin[id]);
      return;
    }
    const int32_t index = pass_.tasks[next_++];
    made_.kernels[index] = {std::move(step.kernel), step.scratch_bytes};
    if (step.kernel_name != task->step.kernel_name) made_.names[index] = std::move(step.kernel_name);
  }

  void window(NodeId id) override {
    differs_ |= can_be_window(node(id));
    if (!differs_) leave(id);
  }
  void leave(NodeId id) override {
    differs_ |= expected() == nullptr || !expected()->is_reference;
    if (!differs_) add(reference_step(id));
  }
  void fail(std::span<const NodeId>, const std::string&) override { differs_ = true; }

  // There is no value to give a backend that asks for another temporary.
  struct Differs {};

 private:
  const Task* expected() const {
    return differs_ || next_ == pass_.tasks.size() ? nullptr : &selection_.tasks[pass_.tasks[next_]];
  }

  const Selection& selection_;
  const KernelMaker::Pass& pass_;
  TaskKernels& made_;
  size_t next_ = 0;
  ValueId last_temporary_ = kNone;
  bool differs_ = false;
};

// A copy of the selection's graph that no other thread is using.
class BorrowedGraph {
 public:
  explicit BorrowedGraph(const Selection& selection) : selection_(selection) {
    if (const BriefLock lock(&selection); !selection.spare_graphs.empty())
      borrowed_.splice(borrowed_.begin(), selection.spare_graphs, selection.spare_graphs.begin());
    if (borrowed_.empty()) borrowed_.push_back(selection.graph);
  }
  BorrowedGraph(const BorrowedGraph&) = delete;
  BorrowedGraph& operator=(const BorrowedGraph&) = delete;
  ~BorrowedGraph() {
    const BriefLock lock(&selection_);
    selection_.spare_graphs.splice(selection_.spare_graphs.begin(), borrowed_);
  }

  Graph& operator*() { return borrowed_.front(); }

 private:
  const Selection& selection_;
  std::list<Graph> borrowed_;
};

}  // namespace

KernelMaker::KernelMaker(const Selection& selection, const std::vector<int32_t>& tasks)
    : selection_(&selection) {
  std::vector<bool> is_lowered(selection.graph.nodes.size());
  const auto is_temporary = [&](const Operand& operand) { return selection.is_temporary(operand.value); };
  const auto mark = [&](const Task& task) {
    for (const NodeId id : task.step.nodes) is_lowered[id] = true;
  };
  for (const int32_t index : tasks) {
    const Step& step = selection.tasks[index].step;
    if (!step.resize || std::ranges::any_of(step.inputs, is_temporary) ||
        std::ranges::any_of(step.outputs, is_temporary))
      mark(selection.tasks[index]);
  }
  // Steps that share a node come from one call of a lowerer.
  std::vector<bool> is_taken(selection.tasks.size());
  for (bool grew = true; std::exchange(grew, false);) {
    for (size_t index = 0; index < is_taken.size(); ++index) {
      const Task& task = selection.tasks[index];
      if (is_taken[index] || std::ranges::none_of(task.step.nodes, [&](NodeId id) { return is_lowered[id]; }))
        continue;
      mark(task);
      is_taken[index] = grew = true;
    }
  }
  std::ranges::copy_if(tasks, std::back_inserter(resized_), [&](int32_t index) { return !is_taken[index]; });
  for (int32_t index = 0, partition = kNone; index < std::ssize(is_taken); ++index) {
    if (!is_taken[index]) continue;
    if (std::exchange(partition, selection.tasks[index].partition) != selection.tasks[index].partition) {
      std::ranges::copy_if(selection.partitions[partition].nodes,
                           std::back_inserter(passes_.emplace_back().nodes),
                           [&](NodeId id) { return is_lowered[id]; });
    }
    passes_.back().tasks.push_back(index);
  }
  for (Pass& pass : passes_)
    std::ranges::sort(pass.tasks, {}, [&](int32_t index) { return selection.tasks[index].sequence; });
}

bool KernelMaker::make(std::span<const int64_t> values, const Shapes& shapes, Compiler& compiler,
                       TaskKernels& made) const try {
  for (const int32_t index : resized_) {
    made.kernels[index] = selection_->tasks[index].step.resize(shapes);
    if (!made.kernels[index].kernel) return false;
  }
  if (passes_.empty()) return true;
  BorrowedGraph graph(*selection_);
  reshape_graph(*selection_, values, *graph);
  return std::ranges::all_of(
      passes_, [&](const Pass& pass) { return Replay(*selection_, *graph, compiler, pass, made).run(); });
} catch (const Replay::Differs&) {
  return false;
}

void reshape_graph(const Selection& selection, std::span<const int64_t> values, Graph& graph) {
  for (const ValueId value : selection.open_values) {
    const Sizes& sizes = selection.shapes[value];
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      graph.values[value].type.shape[axis] = sizes[axis].in(values);
  }
  for (const auto& entry : selection.elements) {
    ConstantPtr& constant = graph.values[entry.first].constant;
    if (constant) constant = computed_constant(selection, entry.first, values);
  }
}

ConstantPtr computed_constant(const Selection& selection, ValueId value, std::span<const int64_t> values) {
  Ints elements;
  for (const Size element : selection.elements.at(value)) elements.push_back(element.in(values));
  const TensorType& type = selection.graph.type(value);
  return constant_from_traced(type.dtype, type.shape, elements);
}

}  // namespace marquet
