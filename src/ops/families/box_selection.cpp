// NonMaxSuppression.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/interruption.hpp"
#include "graph/convert.hpp"
#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

enum Operand : uint8_t { kBoxes, kScores, kMostBoxes, kOverlapThreshold, kScoreThreshold };

void infer_non_max_suppression(const Inference& rule) {
  rule.outputs[0] = TensorType(DType::kInt64, {kUnknown, 3});
  const int64_t centered = rule.node.integer("center_point_box");
  require(centered == 0 || centered == 1, "center_point_box is {}", centered);
  for (size_t input = 0; input < rule.node.inputs.size(); ++input) {
    if (rule.has(input) && !rule.type(input).is_tensor()) {
      invalid("{} must be a tensor, not {}", rule.mention(input), describe(rule.type(input)));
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

// The boxes that have been kept, four to a vector. An unused lane is an empty box, which overlaps nothing.
class KeptBoxes {
 public:
  int64_t count() const { return count_; }

  void add(const Box& box) {
    const int64_t lane = count_++ % 4;
    Four& four = lane == 0 ? fours_.emplace_back() : fours_.back();
    for (int axis = 0; axis < 2; ++axis) {
      four.low[axis][lane] = box.low[axis];
      four.high[axis][lane] = box.high[axis];
    }
    four.area[lane] = box.area();
  }

  bool hide(const Box& box, float threshold) const {
    const float area = box.area();
    return std::any_of(fours_.begin(), fours_.end(), [&](const Four& four) {
      const auto common = [&](int axis) {
        const Floats high = four.high[axis] < box.high[axis] ? four.high[axis] : box.high[axis];
        const Floats side = high - (four.low[axis] > box.low[axis] ? four.low[axis] : box.low[axis]);
        return side < 0 ? 0 : side;
      };
      const Floats shared = common(0) * common(1);
      const auto hides = (shared > 0) & (shared / (area + four.area - shared) > threshold);
      const auto halves = std::bit_cast<std::array<uint64_t, 2>>(hides);
      return (halves[0] | halves[1]) != 0;
    });
  }

 private:
  using Floats = float __attribute__((vector_size(16)));
  struct Four {
    Floats low[2], high[2], area;
  };
  std::vector<Four> fours_;
  int64_t count_ = 0;
};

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
  int64_t comparisons = 0;
  for (int64_t list = 0; list * count < std::ssize(all_scores); ++list) {
    const float* scores = &all_scores[list * count];
    candidates.clear();
    KeptBoxes kept;
    for (int64_t i = 0; i < count; ++i) {
      if (least.empty() ? !std::isnan(scores[i]) : scores[i] > least[0]) candidates.push_back(i);
    }
    const auto is_better = [&](int64_t a, int64_t b) {
      return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
    };
    std::sort(candidates.begin(), candidates.end(), interruptible(is_better, comparisons));
    for (const int64_t candidate : candidates) {
      if (kept.count() >= most) break;
      count_work(kept.count());
      const Box box(&boxes[4 * (list / classes * count + candidate)], centered);
      if (kept.hide(box, overlap.empty() ? 0 : overlap[0])) continue;
      kept.add(box);
      for (const int64_t index : {list / classes, list % classes, candidate}) selected.push_back(index);
    }
  }
  call.outputs[0] = call.allocate(DType::kInt64, {std::ssize(selected) / 3, 3});
  std::copy(selected.begin(), selected.end(), static_cast<int64_t*>(call.outputs[0].address()));
}

constexpr OpDef kOps[] = {
    {.op = Op::kNonMaxSuppression,
     .summary = "As in ONNX.",
     .inputs = {2, 5},
     .attributes = "center_point_box:int",
     .infer = infer_non_max_suppression,
     .evaluate_dynamic = evaluate_non_max_suppression},
};

}  // namespace

std::span<const OpDef> box_selection_ops() { return kOps; }

}  // namespace marquet
