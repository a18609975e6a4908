// The bind stage: every step learns its strides, and every operand gets a slot and an offset.

#include <algorithm>
#include <map>
#include <tuple>

#include "base/interruption.hpp"
#include "compile/shape/copy.hpp"
#include "compile/shape/plan.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

using Home = Piece::Home;

class Binder {
 public:
  Binder(Schedule& schedule, const PlanRequest& request, Compiler& compiler)
      : schedule_(schedule),
        request_(request),
        compiler_(compiler),
        constant_slots_(schedule.pieces.size(), kNone),
        counted_(schedule.graph.nodes.size()) {}

  Plan run() {
    plan_.actions.reserve(schedule_.tasks.size());
    plan_.labels.reserve(schedule_.tasks.size());
    for (event_ = 0; event_ < std::ssize(schedule_.events); ++event_) {
      const Schedule::Event event = schedule_.events[event_];
      if (event.is_link) {
        add_link(schedule_.links[event.index]);
      } else {
        add_step(schedule_.tasks[event.index]);
      }
    }
    for (const ValueId output : schedule_.graph.outputs)
      plan_.outputs.push_back(schedule_.graph.values[output]);
    plan_.arena_bytes = std::move(schedule_.arena_bytes);
    plan_.blocks = std::move(schedule_.blocks);
    return std::move(plan_);
  }

 private:
  int32_t add_slot(void* buffer) {
    plan_.slots.push_back(buffer);
    return static_cast<int32_t>(plan_.slots.size() - 1);
  }

  int32_t open_slot(Home home, int32_t index, KindId importer) {
    const auto [entry, is_new] = open_slots_.try_emplace({home, index, importer});
    if (is_new) {
      entry->second = add_slot(nullptr);
      (home == Home::kArena ? plan_.arena_slots : plan_.buffer_slots)
          .push_back({entry->second, home, index, importer});
    }
    return entry->second;
  }

  int32_t add_constant_slot(const Piece& piece) {
    const ConstantPtr& constant = schedule_.graph.values[piece.value].constant;
    int64_t padding = 0;
    int64_t alignment = 1;
    for (const Need& need : piece.needs) {
      padding = std::max<int64_t>(padding, need.padding);
      alignment = std::max<int64_t>(alignment, need.alignment);
    }
    if (piece.kind == kHostKind && padding == 0 && alignment <= dtype_size(constant->dtype()) &&
        strides_fit(constant->shape(), piece.strides, {}, 0)) {
      plan_.constants.push_back(constant);
      return add_slot(constant->tensor().address());
    }
    const auto upload = [&]() -> std::shared_ptr<const void> {
      return upload_constant(*constant, *compiler_.kinds[piece.kind], piece.order, padding);
    };
    plan_.constants.push_back(
        schedule_.lasting[piece.value]
            ? compiler_.packed.find(
                  {constant}, cat("operand ", piece.kind, " ", piece.order.code(), " ", padding), upload)
            : upload());
    return add_slot(const_cast<void*>(plan_.constants.back().get()));
  }

  void add_location(PieceId id, int64_t offset = 0) {
    const Piece& piece = schedule_.pieces[id];
    const Piece& root = schedule_.root_of(id);
    const KindId importer = piece.kind == root.kind ? kNone : piece.kind;
    Location location{0, piece.offset + offset};
    if (root.home == Home::kConstant) {
      int32_t& slot = constant_slots_[piece.root];
      if (slot == kNone) slot = add_constant_slot(root);
      location.slot = slot;
    } else if (root.home == Home::kArena) {
      location.slot = open_slot(Home::kArena, root.kind, importer);
      location.offset += schedule_.blocks[root.block].offset;
    } else {
      location.slot = open_slot(root.home, root.port, importer);
    }
    plan_.locations.push_back(location);
  }

  void add_action(std::unique_ptr<Kernel> kernel, size_t inputs, size_t outputs, BackendId queue,
                  ActionLabel label) {
    plan_.actions.push_back({std::move(kernel), static_cast<int32_t>(plan_.locations.size()),
                             static_cast<int32_t>(inputs), static_cast<int32_t>(outputs), queue});
    label.event = event_;
    plan_.labels.push_back(std::move(label));
  }

  void add_step(Task& task) {
    check_interruption();
    Step& step = task.step;
    const Node& main = schedule_.graph.nodes[step.nodes[0]];
    const size_t inputs = step.inputs.size();
    strides_.clear();
    for (size_t i = 0; i < task.pieces.size(); ++i) {
      const Order order = (i < inputs ? step.inputs[i] : step.outputs[i - inputs]).order;
      const PieceId id = task.pieces[i];
      strides_.push_back(tidy_strides(schedule_.type(id).shape, Dims(schedule_.pieces[id].strides), order));
    }
    try {
      step.kernel->bind(std::span(strides_).first(inputs), std::span(strides_).subspan(inputs));
    } catch (const Error& error) {
      blame(main, error);
    }
    ActionLabel label{main.name, main.op_name(), std::move(step.kernel_name), task.backend};
    for (const NodeId id : step.nodes) {
      if (!counted_[id]) label.flops += flops_of(schedule_.graph, schedule_.graph.nodes[id]);
      counted_[id] = true;
    }
    add_action(std::move(step.kernel), inputs, step.outputs.size(), task.backend, std::move(label));
    for (const PieceId id : task.pieces) add_location(id);
    if (task.scratch == kNone) return;
    const Block& scratch = schedule_.blocks[task.scratch];
    plan_.locations.push_back({open_slot(Home::kArena, scratch.kind, kNone), scratch.offset});
  }

  void add_link(const Link& link) {
    if (schedule_.type(link.from).count() == 0 || schedule_.type(link.to).count() == 0) return;
    const bool crosses = schedule_.pieces[link.from].kind != schedule_.pieces[link.to].kind;
    if (link.is_view && !crosses) return;
    const Node& node = schedule_.graph.nodes[link.node];
    ActionLabel label{node.name, node.op_name(), link.is_view ? "import" : "copy", link.backend};
    if (link.purpose != Link::Purpose::kWindow) {
      label.name = name_of(schedule_.graph, schedule_.pieces[link.from].value);
      label.op = link.is_view ? "Import" : link.purpose == Link::Purpose::kReorder ? "Reorder" : "Copy";
    }
    LinkCopy copy;
    if (link.is_view) {
      copy.kernel = make_handover(schedule_, link, compiler_);
    } else {
      copy = make_copy(schedule_, link, request_, compiler_);
    }
    add_action(std::move(copy.kernel), 1, 1, copy.backend, std::move(label));
    plan_.actions.back().hands_over = link.is_view;
    add_location(link.from, copy.from_offset);
    add_location(link.to, copy.to_offset);
  }

  Schedule& schedule_;
  const PlanRequest& request_;
  Compiler& compiler_;
  Plan plan_;
  int32_t event_ = 0;
  std::map<std::tuple<Home, int32_t, KindId>, int32_t> open_slots_;
  std::vector<int32_t> constant_slots_;
  std::vector<bool> counted_;  // Nodes whose arithmetic some step has been credited with.
  std::vector<Dims> strides_;
};

}  // namespace

Plan bind(Schedule schedule, const PlanRequest& request, Compiler& compiler) {
  return Binder(schedule, request, compiler).run();
}

}  // namespace marquet
