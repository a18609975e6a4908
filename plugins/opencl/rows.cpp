// Reductions, softmax, normalisations, and pools of whole images.

#include "kernels/rows.h"

#include <algorithm>
#include <bit>

#include "groups.hpp"
#include "tiling.hpp"

namespace opencl {
namespace {

// A reduction does little but wait for memory, so it needs more work-items than a product does.
constexpr int kWaitingItemsPerBusyOne = 4;
// A worker with no more turns than this finishes before a second launch could start.
constexpr int kFewTurns = 4;
// Across rows, this many work-items read a line of 128 bytes, or the least that memory delivers.
constexpr int kOwnersInLine = 8;
constexpr int kOwnersInSector = 2;

// Of floats: TFLite rounds the mean of bytes in its own way. False while sizes are unknown.
bool pools_whole_images(Node node) {
  const marquet_spatial* spatial = node.is("MaxPool") || node.is("AveragePool") ? node.spatial() : nullptr;
  if (spatial == nullptr || node->inputs[0]->quantization != nullptr) return false;
  for (int axis = 0; axis < spatial->rank; ++axis) {
    if (spatial->kernel[axis] != spatial->input[axis] || spatial->output[axis] != 1 ||
        spatial->pad_before[axis] != 0 || spatial->dilation[axis] != 1) {
      return false;
    }
  }
  return true;
}

// -1 for another operator.
int kind_of(Node node) {
  // In the order of the kinds in rows.h.
  constexpr std::string_view kOps[] = {
      "ReduceSum", "ReduceMean", "ReduceMax",          "ReduceMin",        "ReduceSumSquare", "ReduceL2",
      "Softmax",   "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization"};
  for (int kind = 0; kind <= kL2Norm; ++kind) {
    if (node.is(kOps[kind])) return kind;
  }
  if (pools_whole_images(node)) return node.is("MaxPool") ? kFoldMax : kFoldMean;
  return -1;
}

bool scales(int kind) { return kind == kLayerNorm || kind == kRmsNorm; }

bool sums_integers(Node node) {
  const Value input = node->inputs[0];
  return node.is("ReduceSum") && input->quantization == nullptr &&
         (input->dtype == kInt32 || input->dtype == kInt64);
}

void check_row_step(Node node) {
  if (sums_integers(node)) return;
  real_format_of(node->inputs[0]);
  real_format_of(node->outputs[0]);
  need(node->output_count == 1, "only the first output is supported");
  need(!node.is("LpNormalization") || node.integer("p") == 2, "only the L2 norm is supported");
  for (int i = 1; scales(kind_of(node)) && i < node->input_count; ++i) {
    if (node->inputs[i] != nullptr) real_format_of(node->inputs[i]);
  }
}

// One bit for each axis along which a row runs.
int64_t row_axes(Node node, int kind) {
  const int64_t beyond = int64_t{1} << node->inputs[0]->rank;
  if (pools_whole_images(node)) return node.spatial()->channels_last != 0 ? beyond / 2 - 2 : beyond - 4;
  if (kind < kSoftmax) return node.reduced_axes();
  const int64_t first = int64_t{1} << node.axis();
  return scales(kind) ? beyond - first : first;
}

// The input's shape, as rows of elements.
struct RowShape {
  RowShape(const Sizes& shape, int64_t axes, const Order& order)
      : folded_axes(axes), rows(shape), within(shape), row_numbers(shape.size()), dense(shape.size()) {
    int64_t row_count = 1;
    int64_t count = 1;
    for (size_t place = shape.size(); place-- > 0;) {
      const int axis = order[place];
      (is_folded(axis) ? rows : within)[axis] = 1;
      row_numbers[axis] = is_folded(axis) ? 0 : row_count;
      row_count *= rows[axis];
      dense[axis] = count;
      count *= shape[axis];
    }
  }

  bool is_folded(size_t axis) const { return (folded_axes >> axis & 1) != 0; }

  // A reduction's result may lack the folded axes.
  Sizes result_strides(const Sizes& shape, const int64_t* given) const {
    Sizes strides(rows.size());
    for (size_t axis = 0, next = 0; axis < rows.size(); ++axis) {
      if (is_folded(axis) && shape.size() < rows.size()) continue;
      strides[axis] = shape[next] == 1 ? 0 : given[next];
      ++next;
    }
    return strides;
  }

  void make_nests(Rows& parameters, const std::array<Sizes, kSlots>& strides) const {
    parameters.rows = make_nest(rows, strides, kA);
    parameters.within = make_nest(within, strides, kA);
  }

  int64_t folded_axes;
  Sizes rows;
  Sizes within;
  Sizes row_numbers;  // Strides that count the rows, in the order in which they were written.
  Sizes dense;        // The input's strides, unless it is a view.
};

// Sets the owners, their turns and their workers, given the nests. Returns the size of a work-group.
int share_rows(Rows& parameters, const Device::Traits& device, int largest_group) {
  const Nest& rows = parameters.rows;
  const Nest& within = parameters.within;
  const bool across = within.count <= 1 || (rows.count > 1 && rows.stride[0][kA] < within.stride[0][kA]);
  parameters.across_rows = across;
  parameters.turns = static_cast<int>(turns_of(within, across ? 1 : device.lanes));
  const int64_t owners = parameters.owners = static_cast<int>(turns_of(rows, across ? device.lanes : 1));
  int& workers = parameters.workers = 1;
  // A CPU runs a group on one thread, and gains nothing from workers.
  if (device.is_cpu) return 0;
  int side_by_side =
      across ? static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(owners, kOwnersInLine))) : 1;
  // Few short rows get more workers for narrower reads. Long ones are split into parts instead.
  while (side_by_side > kOwnersInSector && parameters.turns <= largest_group / kOwnersInSector &&
         parameters.turns * side_by_side > largest_group &&
         owners * largest_group / side_by_side < items_that_fill(device)) {
    side_by_side /= 2;
  }
  // Workers make the reads along a row coalesce. Across rows they do so already, and workers only fill the
  // device.
  while (workers < parameters.turns && 2 * workers * side_by_side <= largest_group &&
         (owners * workers < kWaitingItemsPerBusyOne * items_that_fill(device) ||
          (!across && workers < MOST_WORKERS && workers * kFewTurns < parameters.turns))) {
    workers *= 2;
  }
  return std::max(workers * side_by_side, std::min(MOST_WORKERS, largest_group));
}

// Into how many parts each row is split. Memory for them is planned before the strides are known.
int parts_for(const RowShape& shape, const Device::Traits& device, int largest_group) {
  Rows usual{};
  shape.make_nests(usual, {shape.dense});
  share_rows(usual, device, largest_group);
  if (device.is_cpu || usual.owners == 0 || usual.turns <= usual.workers * kFewTurns) return 1;
  return static_cast<int>(std::min(
      divide_up(kWaitingItemsPerBusyOne * items_that_fill(device), int64_t{usual.owners} * usual.workers),
      divide_up(usual.turns, usual.workers)));
}

std::array<Sizes, kSlots> strides_of(const RowShape& shape, const std::array<Sizes, kSlots>& shapes,
                                     const Strides& given, int stage) {
  std::array<Sizes, kSlots> strides;
  for (const int slot : {kA, kB, kC, kD, kZ})
    strides[slot] = broadcast(shapes[slot], given[slot], shape.rows.size());
  if (stage != kMeasureParts) strides[kY] = shape.result_strides(shapes[kY], given[kY]);
  if (stage != kWholeRows) strides[kE] = shape.row_numbers;
  return strides;
}

void add_stage(Step& step, const RowShape& shape, Rows parameters) {
  std::unique_ptr<Launch> launch = step.target.launch("rows");
  launch->is_wide = true;
  step.describe(parameters.formats);
  launch->on_bind = [=, shapes = step.shapes(), device = step.target.device.traits()](
                        Launch& bound, const Strides& given) mutable {
    shape.make_nests(parameters, strides_of(shape, shapes, given, parameters.stage));
    const int group = device.is_cpu ? bound.group_size() : bound.limit_group(MOST_ROW_WORKERS);
    const int shared = share_rows(parameters, device, group);
    const int size = device.is_cpu ? group : bound.limit_group(shared);
    bound.configure(parameters,
                    round_up(int64_t{parameters.owners} * parameters.workers, size) * parameters.parts);
  };
  step.add(parameters.stage == kMeasureParts ? "row_parts_f32" : "rows_f32", std::move(launch));
}

void lower_integer_rows(Step& step, const RowShape& shape) {
  Rows parameters{};
  step.describe(parameters.formats);
  std::unique_ptr<Launch> launch = step.target.launch("integer_rows");
  const auto workers = std::min<int64_t>(divide_up(count_of(shape.within), kFewTurns), MOST_WORKERS);
  parameters.workers = launch->limit_group(static_cast<int>(std::bit_ceil<uint64_t>(workers)));
  launch->on_bind = [=, shapes = step.shapes()](Launch& bound, const Strides& given) mutable {
    shape.make_nests(parameters, strides_of(shape, shapes, given, kWholeRows));
    bound.configure(parameters, int64_t{parameters.rows.count} * parameters.workers);
  };
  step.add("rows_integer", std::move(launch));
}

void take_operands(Step& step, int kind) {
  const Node node = step.nodes[0];
  step.values[kA] = node->inputs[0];
  for (int i = 1; scales(kind) && i < node->input_count; ++i) step.values[i] = node->inputs[i];
  const Group group = step.group;
  if (group == nullptr || group->kind != MARQUET_GROUP_NORMALIZATION) return;
  for (const marquet_fused_op* op : group.epilogue())
    step.values[op->kind == MARQUET_FUSED_SCALE ? kB : kC] = op->operand;
  if (group->addition == nullptr) return;
  step.values[kA] = group->addition->inputs[0];
  step.values[kD] = group->addition->inputs[1];
  if (step.values[kA]->constant != nullptr) std::swap(step.values[kA], step.values[kD]);
  step.values[kZ] = group->sum;
}

void lower_row_step(Step& step) {
  const Node node = step.nodes[0];
  Rows parameters{};
  const int kind = parameters.kind = kind_of(node);
  const int64_t axes = row_axes(node, kind);
  need(axes >= 0, "the axes are not known");
  take_operands(step, kind);
  step.follow(step.values[kA]);
  step.orders[kZ] = step.orders[kY];
  const RowShape shape(step.values[kA].shape(), axes, step.lowering.order(step.values[kA]));
  if (sums_integers(node)) {
    lower_integer_rows(step, shape);
    return;
  }
  parameters.epsilon = static_cast<float>(node.real("epsilon"));
  parameters.activation = step.activation;
  parameters.parts = parts_for(shape, step.target.device.traits(),
                               step.target.launch("rows")->limit_group(MOST_ROW_WORKERS));
  if (parameters.parts > 1) {
    Step first(step.target, step.lowering, node);
    first.values[kA] = step.values[kA];
    first.values[kD] = step.values[kD];
    step.values[kE] = first.values[kY] =
        step.lowering.temporary(kFloat32, Sizes{count_of(shape.rows) * parameters.parts * kMeasures});
    first.packed_axes[kY] = step.packed_axes[kE] = MARQUET_ALL_AXES;
    parameters.stage = kMeasureParts;
    add_stage(first, shape, parameters);
    parameters.stage = kJoinParts;
    parameters.measured_parts = parameters.parts;
    if (kind < kSoftmax) parameters.parts = 1;
  }
  add_stage(step, shape, parameters);
}

}  // namespace

bool accepts_activation_after_rows(Node main) { return kRows.has(main) && !sums_integers(main); }

constexpr Family kRows{[](Node node) { return kind_of(node) >= 0; }, check_row_step, lower_row_step};

}  // namespace opencl
