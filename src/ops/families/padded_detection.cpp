// TFLite's forms of non-max suppression. Their outputs have fixed sizes, and zeros after the last detection.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/interruption.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

// About what it takes to get the best candidate from a heap.
constexpr int64_t kPopWork = 64;

struct Corners {
  float top, left, bottom, right;

  static Corners at(const float* corners) { return {corners[0], corners[1], corners[2], corners[3]}; }
  Corners upright() const {
    return {std::min(top, bottom), std::min(left, right), std::max(top, bottom), std::max(left, right)};
  }
  float area() const { return (bottom - top) * (right - left); }
};

// Most pairs are. It takes one branch, since each side alone would be hard to predict.
bool are_apart(const Corners& a, const Corners& b) {
  return std::min(std::min(a.bottom, b.bottom) - std::max(a.top, b.top),
                  std::min(a.right, b.right) - std::max(a.left, b.left)) <= 0;
}

float overlap(const Corners& a, const Corners& b) {
  if (a.area() <= 0 || b.area() <= 0) return 0;
  const float common = std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0.0F) *
                       std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0.0F);
  return common / (a.area() + b.area() - common);
}

// Scores are never NaN here: a candidate has passed a threshold.
struct Candidate {
  float score;
  int64_t box;
  int64_t label = 0;
  int64_t compared = 0;  // How many of the chosen boxes have already lowered the score.

  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score
                                : (label != other.label ? label > other.label : box > other.box);
  }
};

// Gives the best candidate first.
class Queue {
 public:
  explicit Queue(std::span<Candidate> room) : room_(room) {}

  bool empty() const { return size_ == 0; }
  void clear() { size_ = 0; }
  void push(const Candidate& candidate) {
    room_[size_++] = candidate;
    std::push_heap(room_.data(), room_.data() + size_);
  }
  // Quicker for many at once. `order` must follow the last.
  void add(const Candidate& candidate) { room_[size_++] = candidate; }
  void order() { std::make_heap(room_.data(), room_.data() + size_); }
  Candidate pop() {
    std::pop_heap(room_.data(), room_.data() + size_);
    return room_[--size_];
  }

 private:
  std::span<Candidate> room_;
  size_t size_ = 0;
};

void require_floats(const Inference& rule, size_t input, const Shape& shape) {
  require(rule.dtype(input) == DType::kFloat32, "{} must hold float32 or quantised numbers",
          rule.mention(input));
  require(shapes_agree(rule.type(input), {DType::kFloat32, shape}), "{} must have shape {}",
          rule.mention(input), shape);
}

void infer_soft_suppression(const Inference& rule) {
  require_floats(rule, 0, {kUnknown, 4});
  require_floats(rule, 1, {rule.type(0).ranked ? rule.shape(0)[0] : kUnknown});
  for (size_t input = 3; input < rule.node.inputs.size(); ++input) require_floats(rule, input, {});
  const Ints most = rule.integers(2).value_or(Ints{kUnknown});
  require(most.size() == 1 && (most[0] >= 0 || !rule.constant(2)), "{} must be one count", rule.mention(2));
  rule.outputs[0] = TensorType(DType::kInt32, most);
  rule.outputs[1] = TensorType(DType::kFloat32, most);
  rule.outputs[2] = TensorType(DType::kInt32, {});
}

void evaluate_soft_suppression(const Evaluation& call) {
  const auto box = [&](int64_t index) {
    return Corners::at(call.input(0).as<float>() + 4 * index).upright();
  };
  const float most_overlap = *call.input(3).as<float>();
  const float least_score = *call.input(4).as<float>();
  const float sigma = call.input(5) ? *call.input(5).as<float>() : 0;
  if (!(sigma >= 0)) fail(Fault::kInvalidInput, "sigma is {}, and must not be negative", sigma);
  Queue queue(call.scratch.take<Candidate>(call.input(1).count()));
  for (int64_t i = 0; i < call.input(1).count(); ++i) {
    if (const float score = call.input(1).as<float>()[i]; score > least_score) queue.add({score, i});
  }
  queue.order();
  const std::span<Corners> kept =
      call.scratch.take<Corners>(std::min(call.output(0).count(), call.input(1).count()));
  const int64_t room = call.output(0).count();
  auto* chosen = call.output(0).as<int32_t>();
  auto* scores = call.output(1).as<float>();
  int64_t count = 0;
  while (count < room && !queue.empty()) {
    count_work(count + kPopWork);
    Candidate next = queue.pop();
    const float before = next.score;
    const Corners own = box(next.box);
    bool suppressed = false;
    for (int64_t i = count; i-- > next.compared && !suppressed;) {
      if (most_overlap > 0 && are_apart(own, kept[i])) continue;
      const float shared = overlap(own, kept[i]);
      if (sigma > 0) next.score *= std::exp(-0.5F / sigma * shared * shared);
      suppressed = shared >= most_overlap || !(next.score > least_score);
    }
    next.compared = count;
    if (suppressed) continue;
    if (next.score == before) {
      kept[count] = own;
      chosen[count] = static_cast<int32_t>(next.box);
      scores[count++] = next.score;
    } else {
      queue.push(next);
    }
  }
  std::fill(chosen + count, chosen + room, 0);
  std::fill(scores + count, scores + room, 0.0F);
  *call.output(2).as<int32_t>() = static_cast<int32_t>(count);
}

void infer_detections(const Inference& rule) {
  const Node& node = rule.node;
  const int64_t classes = node.integer("num_classes");
  const int64_t most = node.integer("max_detections");
  const int64_t labels = node.integer("max_classes_per_detection");
  require(classes > 0 && most >= 0 && labels > 0 && node.integer("detections_per_class", 1) > 0,
          "the numbers of classes and detections must be positive");
  require(node.real("nms_iou_threshold") > 0 && node.real("nms_iou_threshold") <= 1,
          "the overlap threshold must be above 0 and at most 1");
  const int64_t slots = checked_mul(most, labels);
  rule.outputs[0] = TensorType(DType::kFloat32, {1, slots, 4});
  rule.outputs[1] = rule.outputs[2] = TensorType(DType::kFloat32, {1, slots});
  rule.outputs[3] = TensorType(DType::kFloat32, {1});
  for (size_t input = 0; input < 3; ++input) {
    const TensorType& type = rule.type(input);
    require(!type.quantization || (type.quantization->scales.size() == 1 &&
                                   (type.dtype == DType::kInt8 || type.dtype == DType::kUint8)),
            "{} must be float32, or have 8 bits and one scale", rule.mention(input));
  }
  if (!rule.ranked()) return;
  require_floats(rule, 2, {kUnknown, 4});
  require_floats(rule, 0, {1, rule.shape(2)[0], kUnknown});
  require_floats(rule, 1, {1, rule.shape(2)[0], kUnknown});
  const int64_t columns = rule.shape(1)[2];
  require(rule.shape(0)[2] == kUnknown || rule.shape(0)[2] >= 4, "{} needs four numbers for each box",
          rule.mention(0));
  require(columns == kUnknown || columns == classes || columns - 1 == classes, "{} doesn't score {} classes",
          rule.mention(1), classes);
}

// A float32 or 8-bit tensor. Few of a detector's numbers are ever needed, so they are decoded one by one.
class Numbers {
 public:
  explicit Numbers(const TensorRef& tensor)
      : tensor_(tensor), flip_(tensor.dtype() == DType::kInt8 ? 128 : 0) {}

  float operator[](int64_t index) const {
    return tensor_.quantization() ? real(tensor_.as<uint8_t>()[index] ^ flip_) : tensor_.as<float>()[index];
  }

  static constexpr int64_t kBlock = 64;

  // Calls `body(index)`, in order, for each number that is at least `least` and whose column counts. `counts`
  // has a 1 or 0 for each column, and repeats for kBlock more.
  template <class Body>
  void for_each_from(float least, std::span<const uint8_t> counts, Body body) const {
    if (!tensor_.quantization())
      return find(tensor_.as<float>(), counts.data(), [least](float value) { return value >= least; }, body);
    int first = 0;
    while (first < 256 && !(real(first) >= least)) ++first;
    if (first == 256) return;
    const auto passes = [flip = flip_, code = static_cast<uint8_t>(first)](uint8_t stored) {
      return static_cast<uint8_t>(stored ^ flip) >= code;
    };
    find(tensor_.as<uint8_t>(), counts.data(), passes, body);
  }

 private:
  float real(int code) const {
    const Quantization& params = *tensor_.quantization();
    return static_cast<float>(code - flip_ - params.zero_points[0]) * params.scales[0];
  }

  // Whole blocks are first tested as one, in a loop that the compiler does with vectors.
  template <class T, class Test, class Body>
  void find(const T* values, const uint8_t* counts, Test passes, Body body) const {
    const int64_t total = tensor_.count();
    const int64_t columns = tensor_.shape().back();
    for (int64_t start = 0; start < total; start += kBlock, values += kBlock) {
      const uint8_t* counted = counts + start % columns;
      if (start + kBlock <= total) {
        uint8_t any = 0;
        for (int i = 0; i < kBlock; ++i) any |= counted[i] & passes(values[i]);
        if (any == 0) continue;
      }
      for (int64_t i = 0; i < std::min(kBlock, total - start); ++i) {
        if (counted[i] != 0 && passes(values[i])) body(start + i);
      }
    }
  }

  TensorRef tensor_;
  uint8_t flip_;  // Makes stored bytes unsigned codes in the same order.
};

class Detector {
 public:
  explicit Detector(const Evaluation& call)
      : call_(call),
        scores_(call.input(1)),
        columns_(call.input(1).shape()[2]),
        anchors_(call.input(2).shape()[0]),
        classes_(call.node.integer("num_classes")),
        most_(call.node.integer("max_detections")),
        least_score_(static_cast<float>(call.node.real("nms_score_threshold"))),
        most_overlap_(static_cast<float>(call.node.real("nms_iou_threshold"))),
        scales_{scale("y_scale"), scale("x_scale"), scale("h_scale"), scale("w_scale")},
        queue_(call.scratch.take<Candidate>(anchors_)),
        boxes_(call.scratch.take<Corners>(std::min(most_, anchors_))),
        all_boxes_(call.scratch.take<int64_t>(anchors_)),
        is_class_(call.scratch.take<uint8_t>(columns_ + Numbers::kBlock)),
        by_class_(call.node.integer("use_regular_nms") != 0),
        kept_(call.scratch.take<Candidate>(
            std::min({most_, anchors_, by_class_ ? call.node.integer("detections_per_class", 100) : most_}))),
        ranked_(call.scratch.take<Candidate>(checked_mul(classes_, by_class_ ? std::ssize(kept_) : 1))) {
    for (int64_t i = 0; i < std::ssize(is_class_); ++i)
      is_class_[i] = i % columns_ >= columns_ - classes_ ? 1 : 0;
  }

  // Lower scores never displace higher ones, and thresholds are often near zero. So higher thresholds, taken
  // from a sample, are tried first, and the first that gives all the detections will do.
  int64_t detect() {
    constexpr int64_t kSamples = 256;
    const float least = least_score_;
    std::array<float, kSamples> sample{};
    for (int64_t i = 0; i < kSamples && anchors_ > 0; ++i)
      sample[i] = std::max(least, score(i * anchors_ / kSamples, i % classes_));
    for (const int64_t rank : {1, 16}) {
      if (anchors_ < 2 * kSamples || std::isnan(least)) break;
      std::nth_element(sample.begin(), sample.begin() + rank, sample.end(), std::greater());
      if (sample[rank] > least && detect_from(sample[rank]) == most_) return most_;
    }
    return detect_from(least);
  }

 private:
  int64_t detect_from(float least) {
    least_score_ = least;
    size_t count = 0;
    int64_t row_end = 0;
    scores_.for_each_from(least, is_class_, [&](int64_t index) {
      if (index < row_end) return;
      all_boxes_[count] = index / columns_;
      row_end = (all_boxes_[count++] + 1) * columns_;
    });
    in_play_ = all_boxes_.first(count);
    queue_.clear();
    return by_class_ ? class_by_class() : by_best_class();
  }

  // Boxes compete by their best class, and each that stays reports its best few.
  int64_t by_best_class() {
    for (const int64_t box : in_play_) {
      float best = score(box, 0);
      for (int64_t label = 1; label < classes_; ++label) best = std::max(best, score(box, label));
      offer({best, box});
    }
    const std::span<Candidate> kept = suppress(kept_);
    const int64_t slots = call_.node.integer("max_classes_per_detection");
    Queue labels(ranked_);
    for (int64_t place = 0; place < std::ssize(kept); ++place) {
      const int64_t box = kept[place].box;
      labels.clear();
      for (int64_t label = 0; label < classes_; ++label) {
        if (!std::isnan(score(box, label))) labels.push({score(box, label), box, label});
      }
      for (int64_t rank = 0; rank < slots && !labels.empty(); ++rank)
        report(place * slots + rank, labels.pop());
    }
    return std::ssize(kept);
  }

  // Boxes compete within each class, and the best of all classes stay.
  int64_t class_by_class() {
    Queue all(ranked_);
    for (int64_t label = 0; label < classes_; ++label) {
      queue_.clear();
      for (const int64_t box : in_play_) offer({score(box, label), box, label});
      for (const Candidate& kept : suppress(kept_)) all.push(kept);
    }
    int64_t count = 0;
    while (count < most_ && !all.empty()) report(count++, all.pop());
    return count;
  }

  double scale(std::string_view attribute) const { return static_cast<float>(call_.node.real(attribute, 1)); }

  // Without the background, which comes first where it is scored.
  float score(int64_t box, int64_t label) const { return scores_[(box + 1) * columns_ - classes_ + label]; }

  // Encodings and anchors are a centre's y and x, then a height and a width.
  Corners decode(int64_t box) const {
    const auto row = [&](int input) {
      const Numbers numbers(call_.input(input));
      const int64_t first = box * call_.input(input).shape().back();
      return std::array{numbers[first], numbers[first + 1], numbers[first + 2], numbers[first + 3]};
    };
    const std::array<float, 4> code = row(0);
    const std::array<float, 4> anchor = row(2);
    const auto centre = [&](int axis) {
      return static_cast<float>(code[axis] / scales_[axis] * anchor[axis + 2] + anchor[axis]);
    };
    const auto half = [&](int axis) {
      return static_cast<float>(0.5 * std::exp(code[axis + 2] / scales_[axis + 2]) * anchor[axis + 2]);
    };
    return {centre(0) - half(0), centre(1) - half(1), centre(0) + half(0), centre(1) + half(1)};
  }

  void offer(const Candidate& candidate) {
    if (candidate.score >= least_score_) queue_.push(candidate);
  }

  std::span<Candidate> suppress(std::span<Candidate> room) {
    size_t count = 0;
    while (count < room.size() && !queue_.empty()) {
      count_work(count + kPopWork);
      room[count] = queue_.pop();
      const Corners box = boxes_[count] = decode(room[count].box);
      const auto covers = [&](const Corners& kept) { return overlap(kept, box) > most_overlap_; };
      if (std::none_of(boxes_.data(), boxes_.data() + count, covers)) ++count;
    }
    return room.first(count);
  }

  void report(int64_t slot, const Candidate& detection) const {
    const Corners box = decode(detection.box);
    float* corners = call_.output(0).as<float>() + 4 * slot;
    for (const float corner : {box.top, box.left, box.bottom, box.right}) *corners++ = corner;
    call_.output(1).as<float>()[slot] = static_cast<float>(detection.label);
    call_.output(2).as<float>()[slot] = detection.score;
  }

  const Evaluation& call_;
  Numbers scores_;
  int64_t columns_;
  int64_t anchors_;
  int64_t classes_;
  int64_t most_;
  float least_score_;
  float most_overlap_;
  double scales_[4];
  Queue queue_;
  std::span<Corners> boxes_;  // Of the candidates kept so far.
  std::span<int64_t> all_boxes_;
  std::span<int64_t> in_play_;  // The boxes with a score that passes the threshold.
  std::span<uint8_t> is_class_;
  bool by_class_;
  std::span<Candidate> kept_;
  std::span<Candidate> ranked_;
};

void evaluate_detections(const Evaluation& call) {
  for (const TensorRef& output : call.outputs) std::fill_n(output.as<float>(), output.count(), 0.0F);
  *call.output(3).as<float>() = static_cast<float>(Detector(call).detect());
}

constexpr OpDef kPaddedDetectionOps[] = {
    {.op = Op::kSoftNonMaxSuppression,
     .summary = "Of boxes, scores, a count, an overlap threshold, a score threshold and an optional sigma, "
                "as TFLite's "
                "NON_MAX_SUPPRESSION_V5: that many indices and scores, and the number that are real.",
     .inputs = {5, 6},
     .outputs = {3, 3},
     .flags = kComputesInFloat,
     .shape_inputs = 0b100,
     .infer = infer_soft_suppression,
     .evaluate = evaluate_soft_suppression},
    {.op = Op::kDetectionPostProcess,
     .summary = "Of box encodings, class scores and anchors, as TFLite_Detection_PostProcess: boxes, "
                "classes, scores and "
                "the number of detections.",
     .inputs = {3, 3},
     .outputs = {4, 4},
     .attributes =
         "max_detections:int max_classes_per_detection:int=1 detections_per_class:int use_regular_nms:int "
         "nms_score_threshold:float nms_iou_threshold:float num_classes:int y_scale:float x_scale:float "
         "h_scale:float w_scale:float",
     .infer = infer_detections,
     .evaluate = evaluate_detections},
};

}  // namespace

std::span<const OpDef> padded_detection_ops() { return kPaddedDetectionOps; }

}  // namespace marquet
