// The lower stage: the planner's side of Lowering.

#include <algorithm>
#include <numeric>
#include <queue>
#include <unordered_map>

#include "backend_api/float16_storage.hpp"
#include "base/os/huge_pages.hpp"
#include "compile/select/host_lowering.hpp"
#include "compile/select/lanes.hpp"
#include "compile/select/parts.hpp"
#include "compile/select/window_orders.hpp"
#include "graph/names.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

// One attempt at lowering every partition.
class Round final : public HostLowering {
 public:
  struct Failure {
    NodeId node;
    std::string reason;
  };

  Round(Selection& selection, Compiler& compiler)
      : HostLowering(selection, selection.graph, compiler),
        selection_(selection),
        open_(selection.graph.nodes.size()),
        writer_(selection.written_at) {
    selection.tasks.clear();
    reserve_large(selection.tasks, open_.size());
    selection.groups.assign(open_.size(), nullptr);
    selection.closed_at.assign(open_.size(), kNone);
    selection.graph.values.resize(selection.lasting.size());
    selection.shapes.resize(selection.lasting.size());
    selection.orders.assign(selection.lasting.size(), Order());
    writer_.assign(selection.lasting.size(), kNone);
  }

  std::vector<Failure> run() {
    for (const Partition& partition : selection_.partitions) {
      partition_ = &partition;
      const size_t first_task = selection_.tasks.size();
      const size_t failed = failures_.size();
      for (const NodeId id : partition.nodes) open_[id] = true;
      Backend& backend = *compiler_.backends[partition.backend].backend;
      fuse(graph(), uses(), partition.nodes, backend, selection_.groups);
      if (const auto* storage = dynamic_cast<const Float16Storage*>(&backend))
        keep_in_float16(storage->float16_values(*this));
      backend.lower(*this);
      for (const NodeId id : partition.nodes) {
        if (open_[id] && failures_.size() == failed) misuse(id, "was neither lowered nor failed");
        open_[id] = false;
      }
      if (failures_.empty()) sort_tasks(first_task);
    }
    if (failures_.empty()) {
      check_outputs();
    } else {
      for (const ValueId value : halves_) selection_.graph.values[value].type.dtype = DType::kFloat32;
    }
    return std::move(failures_);
  }

  std::span<const NodeId> nodes() const override { return partition_->nodes; }
  bool is_open(NodeId id) const override { return id != kNone && open_[id]; }
  Order order(ValueId value) const override { return selection_.orders[value]; }

  ValueId temporary(TensorType type) override {
    selection_.shapes.push_back(sizes_of(type.shape));
    selection_.graph.values.push_back({{}, std::move(type), nullptr});
    selection_.orders.emplace_back();
    writer_.push_back(kNone);
    return static_cast<ValueId>(writer_.size() - 1);
  }

  void add(Step step) override {
    if (step.nodes.empty() || !step.kernel)
      misuse(partition_->nodes[0], "has a step with no node or no kernel");
    append(std::move(step));
  }

  void window(NodeId id) override {
    const Node& given = node(id);
    if (!given.def->is(kReshapes) && !given.def->is(kWindows)) misuse(id, "is no window");
    if (!can_be_window(given)) return leave(id);
    append(window_step(selection_, id)).is_window = true;
  }

  void leave(NodeId id) override {
    const Node& left = node(id);
    const std::vector<KindId>& kinds = compiler_.kinds_of[partition_->backend];
    if (left.def->evaluate == nullptr || !std::all_of(kinds.begin(), kinds.end(), [&](KindId kind) {
          return compiler_.traits(kind).addressable;
        })) {
      fail({&id, 1}, "it has no kernel for this node, and the reference kernel can't stand in");
      return;
    }
    append(reference_step(id)).is_reference = true;
  }

  void fail(std::span<const NodeId> ids, const std::string& reason) override {
    for (const NodeId id : ids) {
      check_member(id);
      open_[id] = false;
      failures_.push_back({id, reason});
    }
  }

 private:
  [[noreturn]] void misuse(NodeId id, const std::string& fault) const {
    marquet::fail(Fault::kBackend, "{} on backend {} {}", node(id).label(),
                  compiler_.backends[partition_->backend].name, fault);
  }

  void keep_in_float16(const std::vector<ValueId>& values) {
    for (const ValueId value : values) selection_.graph.values[value].type.dtype = DType::kFloat16;
    halves_.insert(halves_.end(), values.begin(), values.end());
  }

  void check_member(NodeId id) const {
    if (!std::binary_search(partition_->nodes.begin(), partition_->nodes.end(), id)) {
      misuse(partition_->nodes[0], "shares a step with a node of another partition");
    }
  }

  Task& append(Step step) {
    const auto sequence = static_cast<int32_t>(selection_.tasks.size());
    for (const NodeId id : step.nodes) {
      check_member(id);
      open_[id] = false;
      if (selection_.closed_at[id] == kNone) selection_.closed_at[id] = sequence;
    }
    for (const Operand& output : step.outputs) {
      if (writer_[output.value] != kNone || constant(output.value))
        misuse(step.nodes[0], "writes a tensor twice");
      writer_[output.value] = sequence;
      if (selection_.is_temporary(output.value)) name_temporary(output.value, node(step.nodes[0]).name);
      selection_.orders[output.value] = output.order;
    }
    return selection_.tasks.emplace_back(
        Task{.backend = partition_->backend,
             .step = std::move(step),
             .partition = static_cast<int32_t>(partition_ - selection_.partitions.data()),
             .sequence = sequence});
  }

  void name_temporary(ValueId value, const std::string& writer) {
    selection_.graph.values[value].name = made_name(writer, "temporary", ++temporaries_[writer]);
  }

  bool is_given(ValueId value) const {
    return !selection_.is_temporary(value) && uses().producer(value) == kNone;
  }

  // Orders this partition's tasks by what they read, and otherwise by their last nodes.
  void sort_tasks(size_t first) {
    const std::span<Task> tasks = std::span(selection_.tasks).subspan(first);
    std::vector<int32_t> waiting(tasks.size());
    std::vector<std::vector<int32_t>> readers(tasks.size());
    using Ready = std::pair<NodeId, int32_t>;
    std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready;
    const auto release = [&](int32_t index) {
      const std::vector<NodeId>& ids = tasks[index].step.nodes;
      ready.emplace(*std::max_element(ids.begin(), ids.end()), index);
    };
    for (int32_t index = 0; index < std::ssize(tasks); ++index) {
      for (const Operand& input : tasks[index].step.inputs) {
        const int32_t writer = writer_[input.value];
        if (writer == kNone && !is_given(input.value)) {
          misuse(tasks[index].step.nodes[0],
                 formatted("reads {}, which no step writes", Quoted{name_of(selection_.graph, input.value)}));
        }
        if (writer < static_cast<int64_t>(first)) continue;
        readers[writer - first].push_back(index);
        ++waiting[index];
      }
      if (waiting[index] == 0) release(index);
    }
    std::vector<Task> sorted;
    sorted.reserve(tasks.size());
    while (!ready.empty()) {
      const int32_t index = ready.top().second;
      ready.pop();
      sorted.push_back(std::move(tasks[index]));
      for (const int32_t reader : readers[index]) {
        if (--waiting[reader] == 0) release(reader);
      }
    }
    if (sorted.size() != tasks.size()) misuse(partition_->nodes[0], "has steps that wait on each other");
    std::move(sorted.begin(), sorted.end(), tasks.begin());
  }

  void check_outputs() const {
    for (const ValueId output : graph().outputs) {
      if (writer_[output] != kNone || is_given(output)) continue;
      marquet::fail(Fault::kBackend, "{}: its backend writes no {}", node(uses().producer(output)).label(),
                    Quoted{name_of(selection_.graph, output)});
    }
  }

  Selection& selection_;
  const Partition* partition_ = nullptr;
  std::vector<bool> open_;
  std::vector<int32_t>& writer_;  // Per value, a task of the right partition.
  std::vector<Failure> failures_;
  std::unordered_map<std::string, int64_t> temporaries_;  // How many each of the file's nodes has.
  std::vector<ValueId> halves_;                           // Those that another round must find as float32.
};

// Each size of a temporary is taken to be that of the same axis of one of its nodes' operands, or else a
// constant. Lowering the step again checks that.
void size_temporaries(Selection& selection, const Task& task) {
  for (const Operand& output : task.step.outputs) {
    if (!selection.is_temporary(output.value)) continue;
    Sizes& shape = selection.shapes[output.value];
    const Node& node = selection.graph.nodes[task.step.nodes[0]];
    for (const ValueId like : {node.input(0), node.outputs[0]}) {
      if (like == kNone || selection.shapes[like].size() != shape.size()) continue;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const Size size = selection.shapes[like][axis];
        if (is_fixed(shape[axis]) && traced_value(size) == traced_value(shape[axis])) shape[axis] = size;
      }
    }
  }
}

bool has_fixed_operands(const Selection& selection, const Node& node) {
  const auto holds = [&](ValueId value) {
    if (value == kNone) return true;
    const auto computed = selection.elements.find(value);
    return is_fixed(selection.shapes[value]) &&
           (computed == selection.elements.end() || !selection.graph.constant(value) ||
            is_fixed(computed->second));
  };
  return std::ranges::all_of(node.inputs, holds) && std::ranges::all_of(node.outputs, holds);
}

// Adds the guards that the steps rely on, and finds what those leave open.
void guard_steps(Selection& selection, const Compiler& compiler) {
  for (const Task& task : selection.tasks) {
    if (!compiler.resizes(task.backend)) {
      for (const NodeId id : task.step.nodes) pin_operands(selection, selection.graph.nodes[id]);
      continue;
    }
    if (task.is_window) continue;
    size_temporaries(selection, task);
    for (const Operand& input : task.step.inputs)
      std::ranges::for_each(selection.shapes[input.value], guard_degenerate);
  }
  selection.trace.settle_all();
  std::erase_if(selection.elements, [&](const auto& entry) {
    return selection.graph.constant(entry.first) != nullptr && is_fixed(entry.second);
  });
  int32_t operands = 0;
  for (Task& task : selection.tasks) {
    task.first_operand = operands;
    operands += static_cast<int32_t>(task.step.inputs.size() + task.step.outputs.size());
    task.is_fixed = std::ranges::all_of(
        task.step.nodes, [&](NodeId id) { return has_fixed_operands(selection, selection.graph.nodes[id]); });
  }
  for (ValueId value = 0; value < std::ssize(selection.shapes); ++value) {
    if (!is_fixed(selection.shapes[value])) selection.open_values.push_back(value);
  }
}

}  // namespace

void lower(Selection& selection, Compiler& compiler) {
  const Graph& graph = selection.graph;
  selection.uses.emplace(graph);
  std::vector<BackendId> backend_of(graph.nodes.size());
  // Each round adds a refusal that is never taken back, so the rounds end.
  for (;;) {
    for (size_t id = 0; id < backend_of.size(); ++id) backend_of[id] = selection.assignments[id].backend;
    selection.partitions = partition(graph, *selection.uses, backend_of);
    cut_for_overlap(selection, compiler);
    const std::vector<Round::Failure> failures = Round(selection, compiler).run();
    if (failures.empty()) break;
    for (const auto& [id, reason] : failures) {
      Assignment& assignment = selection.assignments[id];
      pin_operands(selection, graph.nodes[id]);
      if (assignment.backend == backend_of[id])
        place_again(graph, graph.nodes[id], reason, compiler, assignment);
    }
  }
  order_for_overlap(selection, compiler);
  place_parts(selection, compiler.views);
  guard_steps(selection, compiler);
}

}  // namespace marquet
