// The bind stage: a schedule becomes a flat list of actions. What is the same for all shapes is finished
// here, and the rest is listed for resize.cpp.

#include <algorithm>
#include <map>
#include <tuple>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "compile/shape/size_class.hpp"

namespace marquet {

using Home = Piece::Home;

class SizeClass::Binder {
 public:
  Binder(SizeClass& bound, Compiler& compiler)
      : class_(bound),
        schedule_(bound.schedule_),
        selection_(*schedule_.selection),
        compiler_(compiler),
        constant_slots_(schedule_.pieces.size(), kNone) {}

  // Leaves the kernels of the open steps in `made`.
  bool run(const SizeClass* donor, TaskKernels& made) {
    class_.step_kernels_.resize(schedule_.tasks.size());
    reserve_large(class_.actions_, schedule_.tasks.size());
    reserve_large(class_.locations_, schedule_.pieces.size() + schedule_.tasks.size());
    for (int32_t event = 0; event < std::ssize(schedule_.events); ++event) {
      check_interruption();
      const auto [is_link, index] = schedule_.events[event];
      if (is_link) {
        add_link(event, index);
      } else {
        add_step(event, index);
      }
    }
    std::vector<int32_t> open_tasks;
    open_tasks.reserve(class_.open_steps_.size());
    for (const OpenStep& step : class_.open_steps_) open_tasks.push_back(step.task);
    class_.maker_ = KernelMaker(selection_, open_tasks);
    if (donor != nullptr && !borrow_or_make(*donor, open_tasks, made)) return false;
    for (const auto& [action, index] : fixed_steps_) {
      check_interruption();
      std::shared_ptr<const Kernel>& kernel = class_.step_kernels_[index];
      if (!kernel) {
        const Task& task = schedule_.tasks[index];
        bind_kernel(schedule_, task, *made.kernels[index].kernel, class_.strides_of(task));
        kernel = std::move(made.kernels[index].kernel);
      }
      class_.actions_[action].kernel = kernel.get();
    }
    return true;
  }

 private:
  bool borrow_or_make(const SizeClass& donor, std::vector<int32_t> wanted, TaskKernels& made) {
    for (const auto& [action, index] : fixed_steps_) {
      const Task& task = schedule_.tasks[index];
      if (donor.step_kernels_[index] && donor.strides_of(task) == class_.strides_of(task)) {
        class_.step_kernels_[index] = donor.step_kernels_[index];
      } else if (compiler_.resizes(task.backend)) {
        wanted.push_back(index);
      } else {
        return false;
      }
    }
    const std::vector<int64_t>& values = schedule_.trace.values();
    Graph shaped;
    shaped.values = schedule_.graph.values;
    reshape_graph(selection_, values, shaped);
    return KernelMaker(selection_, wanted).make(values, GraphShapes(shaped), compiler_, made);
  }

  int32_t add_slot() {
    class_.slots_.push_back(nullptr);
    return static_cast<int32_t>(class_.slots_.size() - 1);
  }

  int32_t open_slot(Home home, int32_t index, KindId importer) {
    const auto [entry, is_new] = open_slots_.try_emplace({home, index, importer});
    if (is_new) {
      entry->second = add_slot();
      (home == Home::kArena ? class_.arena_slots_ : class_.buffer_slots_)
          .push_back({entry->second, home, index, importer});
    }
    return entry->second;
  }

  int32_t add_constant_slot(const Piece& piece) {
    int64_t padding = 0;
    int64_t alignment = 1;
    for (const Need& need : piece.needs) {
      padding = std::max<int64_t>(padding, need.padding);
      alignment = std::max<int64_t>(alignment, need.alignment);
    }
    const Value& value = schedule_.graph.values[piece.value];
    const Sizes& shape = selection_.shapes[piece.value];
    if (!piece.multiples.empty()) {
      const Size reach = gaps_of(shape, piece.strides, piece.order, piece.multiples).reach;
      padding += pin(reach - extent_of(shape, piece.strides)) * dtype_size(value.type.dtype);
    }
    const ConstantSlot where{.slot = add_slot(),
                             .value = piece.value,
                             .kind = piece.kind,
                             .order = piece.order,
                             .multiples = piece.multiples,
                             .padding = padding,
                             .is_as_stored = piece.kind == kHostKind && padding == 0 &&
                                             alignment <= dtype_size(value.type.dtype) &&
                                             strides_fit(shape, piece.strides, {}, 0)};
    if (selection_.elements.contains(piece.value)) {
      class_.open_constants_.push_back(where);
    } else {
      class_.constants_.push_back(class_.place_constant(where, value.constant, class_.slots_, compiler_));
    }
    return where.slot;
  }

  void add_location(PieceId id, Size offset = 0) {
    const Piece& piece = schedule_.pieces[id];
    const Piece& root = schedule_.root_of(id);
    const KindId importer = piece.kind == root.kind ? kNone : piece.kind;
    OpenLocation location{.offset = piece.offset + offset};
    if (root.home == Home::kConstant) {
      int32_t& slot = constant_slots_[piece.root];
      if (slot == kNone) slot = add_constant_slot(root);
      location.slot = slot;
    } else if (root.home == Home::kArena) {
      location.slot = open_slot(Home::kArena, root.kind, importer);
      location.block = root.block;
    } else {
      location.slot = open_slot(root.home, root.port, importer);
    }
    class_.locations_.push_back(location);
  }

  int32_t add_action(int32_t event, size_t inputs, size_t outputs, BackendId queue) {
    class_.actions_.push_back({.first_location = static_cast<int32_t>(class_.locations_.size()),
                               .input_count = static_cast<int32_t>(inputs),
                               .output_count = static_cast<int32_t>(outputs),
                               .event = event,
                               .queue = queue});
    return static_cast<int32_t>(class_.actions_.size() - 1);
  }

  int32_t list_of(Sizes sizes) {
    std::vector<std::pair<bool, int64_t>> key;
    for (Size& size : sizes) key.push_back((size = schedule_.trace.settled(size)).identity());
    const auto [entry, is_new] =
        lists_.try_emplace(std::move(key), static_cast<int32_t>(class_.lists_.size()));
    if (is_new) class_.lists_.push_back(std::move(sizes));
    return entry->second;
  }

  void list_shapes(const std::vector<ValueId>& values) {
    class_.shape_lists_.resize(selection_.shapes.size(), kNone);
    for (const ValueId value : values) {
      if (value != kNone && class_.shape_lists_[value] == kNone)
        class_.shape_lists_[value] = list_of(selection_.shapes[value]);
    }
  }

  void add_open_step(int32_t action, int32_t index) {
    const Task& task = schedule_.tasks[index];
    class_.open_steps_.push_back({.action = action,
                                  .task = index,
                                  .first_strides = static_cast<int32_t>(class_.stride_lists_.size()),
                                  .scratch = task.is_fixed ? kNone : schedule_.scratch[index]});
    const std::span<const PieceId> pieces = schedule_.pieces_of(task);
    for (size_t i = 0; i < pieces.size(); ++i) {
      class_.stride_lists_.push_back(
          list_of(tidy_strides(schedule_.shape(pieces[i]), schedule_.pieces[pieces[i]].strides,
                               task.operand(i).order, task.operand(i).stride_multiples)));
    }
    for (const NodeId id : task.step.nodes) {
      list_shapes(schedule_.graph.nodes[id].inputs);
      list_shapes(schedule_.graph.nodes[id].outputs);
    }
  }

  void add_step(int32_t event, int32_t index) {
    const Task& task = schedule_.tasks[index];
    const int32_t action = add_action(event, task.step.inputs.size(), task.step.outputs.size(), task.backend);
    bool is_open = !task.is_fixed;
    for (const PieceId id : schedule_.pieces_of(task)) {
      add_location(id);
      const Sizes& strides = schedule_.pieces[id].strides;
      if (!compiler_.resizes(task.backend)) pin(strides);
      is_open |= !is_fixed(strides);
    }
    if (const int32_t scratch = schedule_.scratch[index]; scratch != kNone)
      class_.locations_.push_back({open_slot(Home::kArena, schedule_.blocks[scratch].kind, kNone), scratch});
    if (is_open) {
      add_open_step(action, index);
    } else {
      fixed_steps_.emplace_back(action, index);
    }
  }

  void add_link(int32_t event, LinkId id) {
    const Link& link = schedule_.links[id];
    if (!schedule_.takes_action(link)) return;
    LinkGeometry geometry = geometry_of(schedule_, link);
    const int32_t action = add_action(event, 1, 1, kNone);
    class_.actions_[action].hands_over = link.is_view;
    add_location(link.from, geometry.from_offset);
    add_location(link.to, geometry.to_offset);
    if (!is_fixed(geometry.shape) || !is_fixed(geometry.from) || !is_fixed(geometry.to)) {
      class_.open_links_.push_back({action, id, std::move(geometry)});
      return;
    }
    LinkKernel made = make_link_kernel(schedule_, link, geometry, schedule_.trace.values(), compiler_);
    class_.actions_[action].queue = made.backend;
    class_.actions_[action].kernel = class_.link_kernels_.emplace_back(std::move(made.kernel)).get();
  }

  SizeClass& class_;
  const Schedule& schedule_;
  const Selection& selection_;
  Compiler& compiler_;
  std::map<std::tuple<Home, int32_t, KindId>, int32_t> open_slots_;
  std::vector<int32_t> constant_slots_;
  std::vector<std::pair<int32_t, int32_t>> fixed_steps_;  // Actions and their tasks.
  std::map<std::vector<std::pair<bool, int64_t>>, int32_t> lists_;
};

SizeClass::SizeClass(std::shared_ptr<const Selection> selection, const PlanRequest& request,
                     std::vector<int64_t> values, const SizeClass* donor, const Compiler& compiler)
    : schedule_(std::move(selection), request, std::move(values)) {
  for (const Task& task : schedule_.tasks) {
    if (donor == nullptr || task.is_window || compiler.resizes(task.backend)) continue;
    const std::vector<Dims> strides = donor->strides_of(task);
    for (int32_t i = 0; i < std::ssize(strides); ++i) bound_.emplace(task.first_operand + i, strides[i]);
  }
  // Bound kernels need their inputs' copies to be the donor's.
  if (!bound_.empty()) schedule_.orders = donor->schedule_.orders;
  const SizeTrace::Scope scope(schedule_.trace);
  schedule_.state_moves = find_state_moves(schedule_, compiler);
  connect(schedule_, bound_, compiler);
  alias(schedule_, compiler);
  conflicts_ = find_conflicts(schedule_, compiler);
  schedule_.timeline = find_timeline(schedule_, compiler);
  find_blocks(schedule_, compiler);
  separate_lanes(schedule_, compiler);
}

std::shared_ptr<const Plan> SizeClass::bind(const SizeClass* donor, TaskKernels& made, Compiler& compiler) {
  {
    const SizeTrace::Scope scope(schedule_.trace);
    schedule_.trace.settle_all();
    made.kernels.resize(schedule_.tasks.size());
    if (!Binder(*this, compiler).run(donor, made)) return nullptr;
  }
  is_open_ = schedule_.trace.is_open();
  const std::vector<int64_t>& values = schedule_.trace.values();
  return finish(values, Lists(*this, values), made, compiler);
}

std::vector<Dims> SizeClass::strides_of(const Task& task) const {
  const std::vector<int64_t>& values = schedule_.trace.values();
  const std::span<const PieceId> pieces = schedule_.pieces_of(task);
  std::vector<Dims> strides;
  strides.reserve(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    strides.push_back(tidy_strides(values_of(schedule_.shape(pieces[i]), values),
                                   values_of(schedule_.pieces[pieces[i]].strides, values),
                                   task.operand(i).order, task.operand(i).stride_multiples));
  }
  return strides;
}

std::shared_ptr<const void> SizeClass::place_constant(const ConstantSlot& where, const ConstantPtr& constant,
                                                      std::vector<void*>& slots, Compiler& compiler) const {
  if (where.is_as_stored) {
    // Most small constants are aligned already, and tensor() allocates. A large one may be released by it.
    constexpr int64_t kSmall = 1024;
    const bool is_aligned =
        constant->count() <= kSmall &&
        reinterpret_cast<uintptr_t>(constant->bytes()) % dtype_size(constant->dtype()) == 0;
    slots[where.slot] = is_aligned ? const_cast<std::byte*>(constant->bytes()) : constant->tensor().address();
    return constant;
  }
  const Dims strides = least_strides(constant->shape(), where.order, where.multiples);
  const auto upload = [&]() -> std::shared_ptr<const void> {
    return upload_constant(*constant, *compiler.kinds[where.kind], strides, where.padding);
  };
  std::shared_ptr<const void> buffer =
      schedule_.selection->lasting[where.value]
          ? compiler.packed.find({constant},
                                 formatted("operand {} {} {}", where.kind, strides, where.padding), upload)
          : upload();
  slots[where.slot] = const_cast<void*>(buffer.get());
  return buffer;
}

}  // namespace marquet
