// NonMaxSuppression.

#include <algorithm>
#include <cmath>

#include "graph/convert.hpp"
#include "ops/checks.hpp"

namespace marquet {
namespace {

enum Operand : uint8_t { kBoxes, kScores, kMostBoxes, kOverlapThreshold, kScoreThreshold };

void infer_non_max_suppression(const Inference& rule) {
  rule.outputs[0] = TensorType(DType::kInt64, {kUnknown, 3});
  const int64_t centered = rule.node.integer("center_point_box");
  require(centered == 0 || centered == 1, "center_point_box is ", centered);
  for (size_t input = 0; input < rule.node.inputs.size(); ++input) {
    if (rule.has(input) && !rule.type(input).is_tensor()) {
      invalid(rule.mention(input), " must be a tensor, not ", describe(rule.type(input)));
    }
  }
  expect_reals(rule, {kBoxes, kScores, kOverlapThreshold, kScoreThreshold});
  expect_dtype(rule, kMostBoxes, {DType::kInt64, DType::kInt32});
  const Shape boxes = shape_of_rank(rule, kBoxes, 3);
  expect_shape(rule, kBoxes, {boxes[0], boxes[1], 4});
  expect_shape(rule, kScores, {boxes[0], kUnknown, boxes[1]});
  for (const Operand operand : {kMostBoxes, kOverlapThreshold, kScoreThreshold}) {
    if (rule.has(operand) && rule.type(operand).count() != 0) expect_one_element(rule, operand);
  }
}

struct Box {
  // From two opposite corners, or from a centre and a size.
  Box(const float* numbers, bool centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      low[axis] = centered ? first - second / 2 : std::min(first, second);
      high[axis] = centered ? first + second / 2 : std::max(first, second);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float low[2] = {};
  float high[2] = {};
};

bool overlaps(const Box& a, const Box& b, float threshold) {
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    shared *= std::max(std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]), 0.F);
  }
  return shared > 0 && shared / (a.area() + b.area() - shared) > threshold;
}

// Empty for an input that is left out.
std::vector<float> reals_of(const DynamicEvaluation& call, Operand operand) {
  if (operand >= call.inputs.size() || !call.inputs[operand].has_value()) return {};
  const Tensor& tensor = call.inputs[operand];
  const TensorType type(tensor.dtype(), tensor.shape(),
                        call.graph.type(call.node.inputs[operand]).quantization);
  std::vector<float> values(tensor.count());
  if (!values.empty()) to_real({&type, tensor.address()}, values.data());
  return values;
}

void evaluate_non_max_suppression(DynamicEvaluation& call) {
  const std::vector<float> boxes = reals_of(call, kBoxes);
  const std::vector<float> all_scores = reals_of(call, kScores);
  const std::vector<float> overlap = reals_of(call, kOverlapThreshold);
  const std::vector<float> least = reals_of(call, kScoreThreshold);
  int64_t most = 0;
  if (kMostBoxes < call.inputs.size() && call.inputs[kMostBoxes].count() == 1) {
    convert(call.inputs[kMostBoxes].dtype(), call.inputs[kMostBoxes].address(), DType::kInt64, &most, 1);
  }
  const bool centered = call.node.integer("center_point_box") != 0;
  const int64_t classes = call.inputs[kScores].shape()[1];
  const int64_t count = call.inputs[kScores].shape()[2];
  Ints selected;
  Ints candidates;
  std::vector<Box> kept;
  for (int64_t list = 0; list * count < std::ssize(all_scores); ++list) {
    const float* scores = &all_scores[list * count];
    candidates.clear();
    kept.clear();
    for (int64_t i = 0; i < count; ++i) {
      if (least.empty() ? !std::isnan(scores[i]) : scores[i] > least[0]) candidates.push_back(i);
    }
    std::sort(candidates.begin(), candidates.end(), [&](int64_t a, int64_t b) {
      return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
    });
    for (const int64_t candidate : candidates) {
      if (std::ssize(kept) >= most) break;
      const Box box(&boxes[4 * (list / classes * count + candidate)], centered);
      const auto hides = [&](const Box& other) {
        return overlaps(box, other, overlap.empty() ? 0 : overlap[0]);
      };
      if (std::any_of(kept.begin(), kept.end(), hides)) continue;
      kept.push_back(box);
      for (const int64_t index : {list / classes, list % classes, candidate}) selected.push_back(index);
    }
  }
  call.outputs[0] = call.allocate(DType::kInt64, {std::ssize(selected) / 3, 3});
  std::copy(selected.begin(), selected.end(), static_cast<int64_t*>(call.outputs[0].address()));
}

constexpr OpDef kOps[] = {
    {.name = "NonMaxSuppression",
     .summary = "As in ONNX.",
     .inputs = {2, 5},
     .attributes = "center_point_box:int",
     .infer = infer_non_max_suppression,
     .evaluate_dynamic = evaluate_non_max_suppression},
};

}  // namespace

std::span<const OpDef> box_selection_ops() { return kOps; }

}  // namespace marquet
