// The steps of attention: which kernel takes a problem, and into how many parts its keys are split.

#include <algorithm>
#include <utility>

#include "heads.hpp"
#include "tiling.hpp"

namespace opencl {
namespace {

constexpr int kGroup = TEAMS * TEAM_SIZE;
constexpr int kTokenRows = 4;
constexpr int kTileRows = 4 * TEAMS;
// Up to here, to read the keys again for each four rows costs less than a tile's idle rows do.
constexpr int kMostTokenRows = 2 * kTokenRows;
// A work-item joins its parts one after another.
constexpr int kMostParts = 64;
// With few rows there is little to compute, so more work-items must be waiting for memory.
constexpr int kWaitingQueriesPerBusyOne = 2;

struct AttentionForm {
  std::unique_ptr<Launch> launch;
  const char* name;
  int rows;          // Of a task.
  int items;         // That share one.
  int64_t fill = 0;  // The work-items up to which keys are split.
};

AttentionForm form_for(const Target& target, const Attention& sizes) {
  const Device::Traits& device = target.device.traits();
  if (device.is_cpu) {
    AttentionForm form{.launch = target.launch("attention_serial"),
                       .name = "attention_f32",
                       .rows = device.lanes,
                       .items = 1};
    form.launch->limit_group(1);
    return form;
  }
  const auto with_chunks = [&](const char* file, int elements) {
    std::unique_ptr<Launch> launch = target.launch(file, message("-DCHUNKS={}", divide_up(elements, CHUNK)));
    need(launch->limit_group(kGroup) == kGroup, "attention needs work-groups of {} items", kGroup);
    return launch;
  };
  if (int64_t{sizes.queries} * sizes.sharers <= kMostTokenRows) {
    return {.launch = with_chunks("attention_token", std::max(sizes.depth, sizes.width)),
            .name = "attention_token_f32",
            .rows = kTokenRows,
            .items = kGroup,
            .fill = kWaitingQueriesPerBusyOne * items_that_fill(device)};
  }
  return {.launch = with_chunks("attention_tiles", sizes.width),
          .name = "attention_f32",
          .rows = kTileRows,
          .items = kGroup,
          .fill = items_that_fill(device)};
}

// Row-major, for elements of this size.
Sizes packed_strides(const Sizes& shape, int64_t element = 1) {
  Sizes strides(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element *= shape[axis]) strides[axis] = element;
  return strides;
}

// Goes through the shape in row-major order, whatever the strides.
Nest row_major_nest(const Sizes& shape, std::array<Sizes, kSlots> strides) {
  strides[kZ] = packed_strides(shape);
  return make_nest(shape, strides, kZ);
}

void read_strides(const AttentionProblem& problem, std::array<Sizes, kSlots> strides, Attention& parameters) {
  for (int slot = 0; slot < kSlots; ++slot) {
    Sizes& own = strides[slot];
    if (own.empty()) continue;
    parameters.row_strides[slot] = static_cast<int>(own.end()[-2]);
    parameters.column_strides[slot] = static_cast<int>(own.back());
    own.resize(own.size() - 2);
    if (slot == kB || slot == kC) continue;
    parameters.sharer_strides[slot] = parameters.sharers > 1 ? static_cast<int>(own.back()) : 0;
    own.back() *= parameters.sharers;
  }
  parameters.key_heads = row_major_nest(problem.key_batch, {Sizes(), std::exchange(strides[kB], {})});
  parameters.value_heads =
      row_major_nest(problem.value_batch, {Sizes(), Sizes(), std::exchange(strides[kC], {})});
  Sizes heads = problem.batch;
  heads.back() /= parameters.sharers;
  parameters.heads = row_major_nest(heads, strides);
}

// Adds the step that joins the parts, and has `step` write them. Returns the strides of one part's sums.
Sizes add_join(Step& step, AttentionProblem& problem) {
  Attention& sizes = problem.parameters;
  Sizes shape = problem.batch;
  shape.push_back(sizes.queries);
  // The peak and the total follow a row's sums, and the next row is aligned again.
  const int64_t pitch = round_up(sizes.width + 2, step.target.lanes());
  Sizes sums = packed_strides(shape, pitch);
  Sizes rows = sums;
  sums.push_back(1);
  rows.push_back(0);
  sizes.part_stride = static_cast<int>(count_of(shape) * pitch);
  shape.push_back(sizes.width);

  Step join(step.target, step.lowering, step.nodes[0]);
  join.values[kY] = step.values[kY];
  join.values[kA] = step.values[kY] =
      step.lowering.temporary(kFloat32, Sizes{int64_t{sizes.part_stride} * sizes.parts});
  join.packed_axes[kA] = step.packed_axes[kY] = MARQUET_ALL_AXES;
  AttentionParts parameters{.nest = {},
                            .formats = {},
                            .width = sizes.width,
                            .parts = sizes.parts,
                            .part_stride = sizes.part_stride,
                            .zeroes_hidden_rows = sizes.zeroes_hidden_rows,
                            .zeroes_nan = sizes.zeroes_nan};
  join.describe(parameters.formats);
  std::unique_ptr<Launch> launch = step.target.launch("attention_parts");
  launch->on_bind = [=, result = std::exchange(problem.axes[kY], {}), lanes = step.target.lanes()](
                        Launch& bound, const Strides& given) mutable {
    parameters.nest = make_nest(shape, {sums, rows, {}, {}, result.strides(given[kY])}, kA);
    bound.configure(parameters, turns_of(parameters.nest, lanes));
  };
  join.add("attention_parts_f32", std::move(launch));
  return sums;
}

}  // namespace

void AttentionProblem::add_op(int kind, float number, Value mask) {
  need(parameters.op_count < MOST_SCORE_OPS, "too much is done to the scores");
  ScoreOp& op = parameters.ops[parameters.op_count++] = {.kind = kind, .number = number, .slot = kD};
  if (mask == nullptr) return;
  if (values[kD] != nullptr) op.slot = kE;
  need(values[op.slot] == nullptr, "more than two masks are not supported");
  if (mask->dtype != kBool) need_floats(mask);
  values[op.slot] = mask;
  axes[op.slot] = Axes::broadcast(mask, batch.size() + 2);
}

void add_attention(Step& step, AttentionProblem problem) {
  Attention& sizes = problem.parameters;
  need_head_size(sizes.depth);
  need_head_size(sizes.width);
  problem.values[kY] = step.values[kY];
  step.values = problem.values;
  AttentionForm form = form_for(step.target, sizes);
  const int64_t items = count_of(problem.batch) / sizes.sharers * form.items *
                        divide_up(int64_t{sizes.queries} * sizes.sharers, form.rows);
  const int64_t keys = sizes.window < 0 || !sizes.causal
                           ? sizes.keys
                           : std::min<int64_t>(sizes.keys, int64_t{sizes.window} + form.rows);
  const int64_t wanted = items == 0 ? 1 : divide_up(form.fill, items);
  // Parts are whole blocks, and equal but for the last.
  const int64_t blocks = std::max<int64_t>(divide_up(keys, KEY_BLOCK), 1);
  sizes.parts = static_cast<int>(
      divide_up(blocks, std::max(blocks / std::max<int64_t>(wanted, 1), divide_up(blocks, kMostParts))));
  const Sizes part_strides = sizes.parts > 1 ? add_join(step, problem) : Sizes();
  step.describe(sizes.formats);
  form.launch->is_wide = true;
  form.launch->complaint = problem.complaint;
  form.launch->on_bind = [=](Launch& bound, const Strides& given) {
    std::array<Sizes, kSlots> strides;
    for (int slot = 0; slot < kSlots; ++slot) strides[slot] = problem.axes[slot].strides(given[slot]);
    if (!part_strides.empty()) strides[kY] = part_strides;
    Attention parameters = problem.parameters;
    read_strides(problem, std::move(strides), parameters);
    bound.configure(parameters, items * parameters.parts);
  };
  step.add(form.name, std::move(form.launch));
}

}  // namespace opencl
