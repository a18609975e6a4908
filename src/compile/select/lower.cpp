// The lower stage: the planner's side of Lowering.

#include <algorithm>
#include <numeric>
#include <queue>

#include "compile/select/fuse/fuse.hpp"
#include "compile/select/schedule.hpp"
#include "compile/select/window_orders.hpp"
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

bool has_scale_per_axis(const TensorType& type) {
  return type.quantization && type.quantization->scales.size() > 1;
}

// One attempt at lowering every partition.
class Round final : public Lowering {
 public:
  struct Failure {
    NodeId node;
    std::string reason;
  };

  Round(Schedule& schedule, const Uses& uses, Compiler& compiler)
      : schedule_(schedule),
        uses_(uses),
        compiler_(compiler),
        open_(schedule.graph.nodes.size()),
        groups_(open_.size()),
        graph_values_(schedule.graph.values.size()),
        writer_(graph_values_, kNone) {}

  std::vector<Failure> run() {
    for (const Partition& partition : schedule_.partitions) {
      partition_ = &partition;
      const size_t first_task = schedule_.tasks.size();
      const size_t failed = failures_.size();
      for (const NodeId id : partition.nodes) open_[id] = true;
      Backend& backend = *compiler_.backends[partition.backend].backend;
      fuse(graph(), uses_, partition.nodes, backend, groups_);
      backend.lower(*this);
      for (const NodeId id : partition.nodes) {
        if (open_[id] && failures_.size() == failed) misuse(id, "was neither lowered nor failed");
        open_[id] = false;
      }
      if (failures_.empty()) sort_tasks(first_task);
    }
    if (failures_.empty()) check_outputs();
    return std::move(failures_);
  }

  const Graph& graph() const override { return schedule_.graph; }
  std::span<const NodeId> nodes() const override { return partition_->nodes; }
  const Uses& uses() const override { return uses_; }
  bool is_open(NodeId id) const override { return id != kNone && open_[id]; }
  const Group* group(NodeId id) const override { return open_group(groups_, *this, id); }
  Order order(ValueId value) const override { return schedule_.orders[value]; }

  NodeId sole_consumer(ValueId value) const override {
    if (value >= graph_values_ || uses_.is_output(value)) return kNone;
    const std::span<const NodeId> consumers = uses_.consumers(value);
    const bool sole = !consumers.empty() && consumers.front() == consumers.back();
    return sole && open_[consumers.front()] ? consumers.front() : kNone;
  }

  ValueId temporary(TensorType type) override {
    schedule_.graph.values.push_back({cat("%temporary", writer_.size()), std::move(type), nullptr});
    schedule_.orders.emplace_back();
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
    const auto is_per_axis = [&](ValueId value) { return value != kNone && has_scale_per_axis(type(value)); };
    if (given.op != Op::kReinterpret && (std::any_of(given.inputs.begin(), given.inputs.end(), is_per_axis) ||
                                         is_per_axis(given.outputs[0]))) {
      leave(id);
    } else {
      append(window_step(graph(), id, schedule_.orders));
    }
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
    Step step{.nodes = {id},
              .kernel_name = "reference",
              .kernel = std::make_unique<ReferenceKernel>(graph(), left)};
    for (const ValueId input : left.inputs) {
      if (input != kNone) step.inputs.push_back({input});
    }
    for (const ValueId output : left.outputs) step.outputs.push_back({output});
    append(std::move(step));
  }

  void fail(std::span<const NodeId> ids, const std::string& reason) override {
    for (const NodeId id : ids) {
      check_member(id);
      open_[id] = false;
      failures_.push_back({id, reason});
    }
  }

 private:
  std::shared_ptr<const void> find_packed(const std::vector<ValueId>& values, std::string_view tag,
                                          const std::function<std::shared_ptr<const void>()>& make) override {
    const MemoryBudget::Scope charged(compiler_.packed_budget);
    std::vector<ConstantPtr> constants;
    for (const ValueId value : values) {
      if (value != kNone && (value >= graph_values_ || !schedule_.lasting[value])) return make();
      constants.push_back(value == kNone ? nullptr : graph().values[value].constant);
    }
    return compiler_.packed.find(constants, tag, make);
  }

  [[noreturn]] void misuse(NodeId id, const std::string& fault) const {
    marquet::fail(Fault::kBackend, node(id).label(), " on backend ",
                  compiler_.backends[partition_->backend].name, " ", fault);
  }

  void check_member(NodeId id) const {
    if (!std::binary_search(partition_->nodes.begin(), partition_->nodes.end(), id)) {
      misuse(partition_->nodes[0], "shares a step with a node of another partition");
    }
  }

  void append(Step step) {
    for (const NodeId id : step.nodes) {
      check_member(id);
      open_[id] = false;
    }
    for (const Operand& output : step.outputs) {
      if (writer_[output.value] != kNone || constant(output.value))
        misuse(step.nodes[0], "writes a tensor twice");
      writer_[output.value] = static_cast<int32_t>(schedule_.tasks.size());
      schedule_.orders[output.value] = output.order;
    }
    schedule_.tasks.push_back({partition_->backend, std::move(step)});
  }

  bool is_given(ValueId value) const { return value < graph_values_ && uses_.producer(value) == kNone; }

  // Orders this partition's tasks by what they read, and otherwise by their last nodes.
  void sort_tasks(size_t first) {
    const std::span<Task> tasks = std::span(schedule_.tasks).subspan(first);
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
                 cat("reads ", Quoted{name_of(schedule_.graph, input.value)}, ", which no step writes"));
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
      marquet::fail(Fault::kBackend, node(uses_.producer(output)).label(), ": its backend writes no ",
                    Quoted{name_of(schedule_.graph, output)});
    }
  }

  Schedule& schedule_;
  const Uses& uses_;
  Compiler& compiler_;
  const Partition* partition_ = nullptr;
  std::vector<bool> open_;
  Groups groups_;
  int64_t graph_values_;
  std::vector<int32_t> writer_;  // Per value, a task of the right partition.
  std::vector<Failure> failures_;
};

}  // namespace

void lower(Schedule& schedule, const PlanRequest& request, Compiler& compiler) {
  Graph& graph = schedule.graph;
  const Uses uses(graph);
  const size_t values = graph.values.size();
  std::vector<BackendId> backend_of(graph.nodes.size());
  for (;;) {
    for (size_t id = 0; id < backend_of.size(); ++id) backend_of[id] = schedule.assignments[id].backend;
    schedule.partitions = partition(graph, uses, backend_of);
    schedule.orders.assign(values, Order());
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const PlanRequest::Input& input = request.inputs[i];
      if (!input.buffer.strides.empty() && !graph.constant(graph.inputs[i])) {
        schedule.orders[graph.inputs[i]] = order_of(input.shape, input.buffer.strides);
      }
    }
    schedule.tasks.reserve(graph.nodes.size());
    const std::vector<Round::Failure> failures = Round(schedule, uses, compiler).run();
    if (failures.empty()) return;
    // Each round adds a refusal that is never taken back, so the rounds end.
    schedule.tasks.clear();
    graph.values.resize(values);
    for (const auto& [id, reason] : failures) {
      Assignment& assignment = schedule.assignments[id];
      if (assignment.backend == backend_of[id])
        place_again(graph, graph.nodes[id], reason, compiler, assignment);
    }
  }
}

}  // namespace marquet
