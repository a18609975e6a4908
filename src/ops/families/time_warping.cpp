// DynamicTimeWarping, with which Whisper finds the times of its words.

#include <algorithm>
#include <limits>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

void infer_time_warping(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  if (rule.type(0).quantization) unsupported("quantised costs are not supported");
  rule.set_dtype(0, DType::kInt32);
  rule.set_shape(0, {2, kUnknown});
  if (!rule.ranked()) return;
  const Shape& shape = rule.shape(0);
  if ((shape.size() != 2 && (shape.size() != 3 || !sizes_agree(shape[0], 1))) || rule.type(0).count() == 0)
    invalid("{} is not one matrix of costs", rule.mention(0));
  require(std::ranges::max(shape) <= INT32_MAX, "a matrix of shape {} is too large", shape);
}

// The step into a cell.
enum Move : uint8_t { kDiagonal, kDown, kRight };

void evaluate_time_warping(DynamicEvaluation& call) {
  const Tensor& input = call.inputs[0];
  const int64_t columns = input.shape().back();
  const int64_t rows = input.count() / columns;
  Tensor all_moves = call.allocate(DType::kUint8, {rows, columns});
  const std::span<uint8_t> moves = all_moves.mutable_data<uint8_t>();
  const std::span<const float> costs = input.data<float>();
  constexpr float kNever = std::numeric_limits<float>::infinity();
  std::vector<float> totals(columns, kNever);
  for (int64_t row = 0; row < rows; ++row) {
    count_work(columns);
    float diagonal = row == 0 ? 0 : kNever;
    float left = kNever;
    for (int64_t column = 0; column < columns; ++column) {
      const float above = totals[column];
      // Any tie goes right, as in Whisper's own code.
      const bool beats_left = diagonal != above && std::min(diagonal, above) < left;
      moves[row * columns + column] = !beats_left ? kRight : diagonal < above ? kDiagonal : kDown;
      left = totals[column] = costs[row * columns + column] + (beats_left ? std::min(diagonal, above) : left);
      diagonal = above;
    }
  }
  std::vector<int32_t> path;
  for (int64_t row = rows - 1, column = columns - 1; row >= 0 && column >= 0;) {
    path.insert(path.end(), {static_cast<int32_t>(row), static_cast<int32_t>(column)});
    const uint8_t move = moves[row * columns + column];
    if (move != kRight) --row;
    if (move != kDown) --column;
  }
  const int64_t length = std::ssize(path) / 2;
  call.outputs[0] = call.allocate(DType::kInt32, {2, length});
  const std::span<int32_t> result = call.outputs[0].mutable_data<int32_t>();
  for (int64_t i = 0; i < 2 * length; ++i) result[(i % 2 + 1) * length - 1 - i / 2] = path[i];
}

constexpr OpDef kTimeWarpingOps[] = {
    {.op = Op::kDynamicTimeWarping,
     .summary =
         "Of a matrix of costs: the rows and the columns of the cheapest path from its first cell to its "
         "last, which goes down, right or both in each step.",
     .infer = infer_time_warping,
     .evaluate_dynamic = evaluate_time_warping},
};

}  // namespace

std::span<const OpDef> time_warping_ops() { return kTimeWarpingOps; }

}  // namespace marquet
