// What is done for each shape: kernels are resized and bound, and blocks get their sizes and offsets.

#include <numeric>

#include "compile/shape/size_class.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

void check_memory(const std::vector<int64_t>& arena_bytes, const Compiler& compiler) {
  const int64_t total = std::accumulate(arena_bytes.begin(), arena_bytes.end(), int64_t{0}, checked_add);
  const int64_t packed = compiler.packed_budget.held();
  if (total <= compiler.options.limits.memory_bytes - packed) return;
  fail(
      Fault::kLimit,
      "a run needs {} bytes of working memory beside {} of packed weights, past the memory_bytes limit of {}",
      total, packed, compiler.options.limits.memory_bytes);
}

Plan::Result result_of(const Selection& selection, ValueId output, std::span<const int64_t> values) {
  const Value& value = selection.graph.values[output];
  Plan::Result result{value.type, value.constant};
  const Sizes& shape = selection.shapes[output];
  for (size_t axis = 0; axis < shape.size(); ++axis) result.type.shape[axis] = shape[axis].in(values);
  if (value.constant && selection.elements.contains(output))
    result.constant = computed_constant(selection, output, values);
  return result;
}

}  // namespace

void bind_kernel(const Schedule& schedule, const Task& task, Kernel& kernel,
                 std::span<const Dims> strides) try {
  kernel.bind(strides.first(task.step.inputs.size()), strides.subspan(task.step.inputs.size()));
} catch (const Error& error) {
  blame(schedule.graph.nodes[task.step.nodes[0]], error);
}

std::shared_ptr<const Plan> SizeClass::resize(std::vector<int64_t> values, TaskKernels& made,
                                              Compiler& compiler) const {
  const Lists lists(*this, values);
  if (!open_steps_.empty()) made.kernels.resize(schedule_.tasks.size());
  if (!maker_.make(values, lists, compiler, made)) return nullptr;
  return finish(std::move(values), lists, made, compiler);
}

std::shared_ptr<const Plan> SizeClass::finish(std::vector<int64_t> values, const Lists& lists,
                                              TaskKernels& made, Compiler& compiler) const {
  const Selection& selection = *schedule_.selection;
  const auto plan = std::make_shared<Plan>();
  plan->size_class = shared_from_this();
  plan->schedule = &schedule_;
  plan->actions = actions_;
  plan->slots = slots_;
  plan->arena_slots = arena_slots_;
  plan->buffer_slots = buffer_slots_;
  plan->conflicts = conflicts_;
  plan->kernel_names = std::move(made.names);
  plan->blocks = schedule_.blocks;
  for (size_t i = 0; i < plan->blocks.size(); ++i)
    plan->blocks[i].bytes = schedule_.block_bytes[i].in(values);

  plan->kernels.reserve(open_steps_.size() + open_links_.size());
  std::vector<Dims> strides;
  for (const OpenStep& step : open_steps_) {
    Action& action = plan->actions[step.action];
    SizedKernel& sized = made.kernels[step.task];
    strides.clear();
    for (int32_t i = 0; i < action.input_count + action.output_count; ++i)
      strides.push_back(lists[stride_lists_[step.first_strides + i]]);
    bind_kernel(schedule_, schedule_.tasks[step.task], *sized.kernel, strides);
    if (step.scratch != kNone) plan->blocks[step.scratch].bytes = sized.scratch_bytes;
    action.kernel = plan->kernels.emplace_back(std::move(sized.kernel)).get();
  }
  for (const OpenLink& open : open_links_) {
    LinkKernel copy =
        make_link_kernel(schedule_, schedule_.links[open.link], open.geometry, values, compiler);
    plan->actions[open.action].queue = copy.backend;
    plan->actions[open.action].kernel = plan->kernels.emplace_back(std::move(copy.kernel)).get();
  }
  for (const ConstantSlot& where : open_constants_) {
    plan->constants.push_back(
        place_constant(where, computed_constant(selection, where.value, values), plan->slots, compiler));
  }

  const size_t regions = schedule_.regions.size();
  const std::vector<int64_t> region_bytes =
      is_open_ ? stacker_.pack(plan->blocks, regions) : pack_blocks(plan->blocks, regions);
  plan->arena_bytes = join_regions(plan->blocks, schedule_.regions, region_bytes, compiler.kinds.size());
  check_memory(plan->arena_bytes, compiler);
  plan->locations.reserve(locations_.size());
  for (const auto& [slot, block, offset] : locations_)
    plan->locations.push_back({slot, offset.in(values) + (block == kNone ? 0 : plan->blocks[block].offset)});
  plan->outputs.reserve(selection.graph.outputs.size());
  for (const ValueId output : selection.graph.outputs)
    plan->outputs.push_back(result_of(selection, output, values));
  plan->values = std::move(values);
  return plan;
}

}  // namespace marquet
