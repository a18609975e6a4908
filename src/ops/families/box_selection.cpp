// NonMaxSuppression.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/interruption.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/sorting.hpp"
#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

enum SuppressionInput : uint8_t { kBoxes, kScores, kMostBoxes, kOverlapThreshold, kScoreThreshold };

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
  for (const SuppressionInput operand : {kMostBoxes, kOverlapThreshold, kScoreThreshold}) {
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
  using Floats = float __attribute__((vector_size(16)));
  struct Four {
    Floats low[2], high[2], area;
  };

  explicit KeptBoxes(Four* room) : fours_(room) {}

  int64_t count() const { return count_; }

  void add(const Box& box) {
    Four& four = fours_[count_ / 4];
    const int64_t lane = count_++ % 4;
    if (lane == 0) four = Four{};
    for (int axis = 0; axis < 2; ++axis) {
      four.low[axis][lane] = box.low[axis];
      four.high[axis][lane] = box.high[axis];
    }
    four.area[lane] = box.area();
  }

  bool hide(const Box& box, float threshold) const {
    const float area = box.area();
    return std::any_of(fours_, fours_ + (count_ + 3) / 4, [&](const Four& four) {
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
  Four* fours_;
  int64_t count_ = 0;
};

// As float32. It has no value for an input that is left out or empty.
Tensor reals_of(const DynamicEvaluation& call, SuppressionInput operand) {
  if (operand >= call.inputs.size() || !call.inputs[operand].has_value()) return {};
  const Tensor& tensor = call.inputs[operand];
  if (tensor.count() == 0) return {};
  if (tensor.dtype() == DType::kFloat32) return tensor;
  const TensorType type(tensor.dtype(), tensor.shape(),
                        call.graph.type(call.node.inputs[operand]).quantization);
  Tensor values = call.allocate(DType::kFloat32, tensor.shape());
  to_real({&type, tensor.address()}, static_cast<float*>(values.address()));
  return values;
}

// The choice among one class's scores for one image's boxes.
struct Suppression {
  // Lists the boxes whose scores pass, with keys that put the best first.
  int64_t list_candidates(const float* scores, KeyedPlace* candidates) const {
    using Floats = KeptBoxes::Floats;
    constexpr int64_t kBlock = 16;
    const float least = least_score;
    int64_t found = 0;
    for (int64_t first = 0; first < count; first += kBlock) {
      if (first + kBlock <= count) {
        const auto passes = [&](int64_t at) {
          Floats four;
          std::memcpy(&four, scores + first + at, sizeof(four));
          return four >= least;
        };
        const auto halves =
            std::bit_cast<std::array<uint64_t, 2>>(passes(0) | passes(4) | passes(8) | passes(12));
        if ((halves[0] | halves[1]) == 0) continue;
      }
      for (int64_t i = first; i < std::min(first + kBlock, count); ++i) {
        const auto bits = std::bit_cast<int32_t>(scores[i]);
        candidates[found] = {bits < 0 ? bits & INT32_MAX : -bits, i};
        found += scores[i] >= least ? 1 : 0;
      }
    }
    return found;
  }

  // Moves the candidates that may be needed first to the front, in their order, and returns their number.
  static int64_t bring_forward(KeyedPlace* candidates, int64_t found, int64_t wanted, KeyedPlace* spare) {
    constexpr int64_t kSamples = 64;
    if (found < 4 * std::max(wanted, kSamples)) return found;
    std::array<int64_t, kSamples> sample{};
    for (int64_t i = 0; i < kSamples; ++i) sample[i] = candidates[i * (found / kSamples)].key;
    const auto bound = sample.begin() + wanted / (found / kSamples) + 1;
    std::nth_element(sample.begin(), bound, sample.end());
    const int64_t last_key = *bound;
    int64_t front = 0;
    int64_t back = 0;
    for (int64_t i = 0; i < found; ++i) {
      const KeyedPlace candidate = candidates[i];
      candidates[front] = spare[back] = candidate;
      front += candidate.key <= last_key ? 1 : 0;
      back = i + 1 - front;
    }
    std::copy_n(spare, back, candidates + front);
    return front;
  }

  // Returns how many it has written to `chosen`. `candidates` is room for twice the boxes.
  int64_t choose(const float* boxes, const float* scores, KeyedPlace* candidates, KeptBoxes kept,
                 int64_t* chosen) const {
    const int64_t found = list_candidates(scores, candidates);
    KeyedPlace* spare = candidates + count;
    // The best few usually give all the boxes that are wanted, and the rest need no sorting.
    int64_t sorted = 0;
    for (int64_t next = 0; next < found && kept.count() < most; ++next) {
      if (next == sorted) {
        sorted = next == 0 ? bring_forward(candidates, found, 2 * most, spare) : found;
        sort_by_key(candidates + next, sorted - next, spare, interruptible);
      }
      if (interruptible) count_work(kept.count());
      const Box box(boxes + 4 * candidates[next].place, centered);
      if (kept.hide(box, most_overlap)) continue;
      chosen[kept.count()] = candidates[next].place;
      kept.add(box);
    }
    return kept.count();
  }

  int64_t count;
  int64_t most;
  float least_score;  // One that equals it passes.
  float most_overlap;
  bool centered;
  bool interruptible = true;
};

Suppression suppression_of(const DynamicEvaluation& call) {
  const int64_t count = call.inputs[kScores].shape()[2];
  int64_t most = 0;
  if (kMostBoxes < call.inputs.size() && call.inputs[kMostBoxes].count() == 1) {
    convert(call.inputs[kMostBoxes].dtype(), call.inputs[kMostBoxes].address(), DType::kInt64, &most, 1);
  }
  const Tensor overlap = reals_of(call, kOverlapThreshold);
  const Tensor threshold = reals_of(call, kScoreThreshold);
  float least = -INFINITY;
  if (threshold.has_value()) {
    const float given = threshold.data<float>()[0];
    least = given < INFINITY ? std::nextafter(given, INFINITY) : NAN;
  }
  return {.count = count,
          .most = std::clamp<int64_t>(most, 0, count),
          .least_score = least,
          .most_overlap = overlap.has_value() ? overlap.data<float>()[0] : 0,
          .centered = call.node.integer("center_point_box") != 0};
}

void evaluate_non_max_suppression(DynamicEvaluation& call) {
  // Threads can't be interrupted, so each takes no more pairs of boxes than this between two checks.
  constexpr int64_t kMostPairs = 1 << 27;
  constexpr int64_t kLeastShare = 1 << 13;
  const Tensor boxes = reals_of(call, kBoxes);
  const Tensor scores = reals_of(call, kScores);
  Suppression suppression = suppression_of(call);
  const int64_t count = suppression.count;
  const int64_t most = suppression.most;
  if (!scores.has_value() || most == 0) {
    call.outputs[0] = call.allocate(DType::kInt64, {0, 3});
    return;
  }
  const int64_t classes = scores.shape()[1];
  const int64_t lists = scores.count() / count;
  const int64_t lists_each = std::min(kMostPairs / count / most, lists);
  const Threads threads(lists_each == 0 ? 1
                                        : std::clamp<int64_t>(std::min(lists, scores.count() / kLeastShare),
                                                              1, call.threads.count()));
  suppression.interruptible = threads.count() == 1;
  const int64_t at_once = threads.count() == 1 ? 1 : std::min(lists, lists_each * threads.count());
  const int64_t fours = (most + 3) / 4;
  const Tensor candidates = call.allocate(DType::kInt64, {threads.count(), 2 * count, 2});
  const Tensor kept = call.allocate(DType::kUint8, {threads.count(), fours, sizeof(KeptBoxes::Four)});
  const Tensor chosen_memory = call.allocate(DType::kInt64, {at_once, most});
  auto* chosen = static_cast<int64_t*>(chosen_memory.address());
  Ints counts(at_once);
  Ints selected;
  for (int64_t first = 0; first < lists; first += at_once) {
    const int64_t tasks = std::min(at_once, lists - first);
    count_work(tasks * count * (suppression.interruptible ? 1 : most));
    threads.for_each(tasks, [&](int64_t task, int worker) {
      const int64_t list = first + task;
      counts[task] = suppression.choose(
          static_cast<const float*>(boxes.address()) + list / classes * count * 4,
          static_cast<const float*>(scores.address()) + list * count,
          static_cast<KeyedPlace*>(candidates.address()) + worker * 2 * count,
          KeptBoxes(static_cast<KeptBoxes::Four*>(kept.address()) + worker * fours), chosen + task * most);
    });
    for (int64_t task = 0; task < tasks; ++task) {
      const int64_t list = first + task;
      for (const int64_t box : std::span(chosen + task * most, counts[task])) {
        for (const int64_t index : {list / classes, list % classes, box}) selected.push_back(index);
      }
    }
  }
  call.outputs[0] = call.allocate(DType::kInt64, {std::ssize(selected) / 3, 3});
  std::copy(selected.begin(), selected.end(), static_cast<int64_t*>(call.outputs[0].address()));
}

constexpr OpDef kBoxSelectionOps[] = {
    {.op = Op::kNonMaxSuppression,
     .summary = "As in ONNX.",
     .inputs = {2, 5},
     .attributes = "center_point_box:int",
     .infer = infer_non_max_suppression,
     .evaluate_dynamic = evaluate_non_max_suppression},
};

}  // namespace

std::span<const OpDef> box_selection_ops() { return kBoxSelectionOps; }

}  // namespace marquet
