// Operators that make a tensor from a few numbers.

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/geometry/random.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

// Stores `element(i)` at each index of the output.
template <class T, class Element>
void generate(const TensorRef& output, Element element) {
  T chunk[kChunk];
  for (int64_t done = 0, count = output.count(); done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    for (int64_t i = 0; i < run; ++i) chunk[i] = element(done + i);
    store(chunk, output, done, run);
  }
}

void set_listed_shape(const Inference& rule) {
  if (std::optional<Shape> shape = listed_sizes(rule, 0)) rule.set_shape(0, std::move(*shape));
}

void infer_constant_of_shape(const Inference& rule) {
  require_single(rule, 1);
  rule.set_dtype(0, rule.dtype(1));
  set_listed_shape(rule);
}

void evaluate_constant_of_shape(const Evaluation& call) {
  fill(call.output(0).data, call.output(0).count(), call.input(1).data, call.input(1).bytes());
}

int64_t real_range_length(DType dtype, double start, double limit, double delta) {
  const double span = dtype == DType::kFloat32 ? static_cast<float>(limit - start) : limit - start;
  const double steps = std::ceil(span / delta);
  require(!std::isnan(steps), "the range from {} to {} by {} has no length", start, limit, delta);
  if (steps >= 0x1p62) throw_size_overflow();
  return static_cast<int64_t>(std::max(steps, 0.0));
}

int64_t integer_range_length(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const uint64_t span = static_cast<uint64_t>(std::max(start, limit)) - std::min(start, limit);
  const uint64_t steps = (span - 1) / static_cast<uint64_t>(magnitude(delta)) + 1;
  if (steps > INT64_MAX) throw_size_overflow();
  return static_cast<int64_t>(steps);
}

void infer_range(const Inference& rule) {
  require_kind(rule, 0, kNumbers);
  rule.require_same_dtype({0, 1, 2});
  rule.set_shape(0, {kUnknown});
  for (size_t input = 0; input < 3; ++input) {
    require_single(rule, input);
    if (rule.type(input).quantization) unsupported("{} is quantised", rule.mention(input));
  }
  if (!rule.constant(0) || !rule.constant(1) || !rule.constant(2)) return;
  const auto real = [&](size_t input) { return *scalar_of(rule.constant(input)); };
  const auto integer = [&](size_t input) { return rule.integers(input)->front(); };
  require(real(2) != 0, "the step is 0");
  rule.set_shape(0, {is_float(rule.dtype(0)) ? real_range_length(rule.dtype(0), real(0), real(1), real(2))
                                             : integer_range_length(integer(0), integer(1), integer(2))});
}

void evaluate_range(const Evaluation& call) {
  with_wide_type(call.output(0).dtype(), [&]<class T>(T) {
    const T start = first_of<T>(call.input(0));
    const T delta = first_of<T>(call.input(2));
    generate<T>(call.output(0), [=](int64_t i) { return Plus{}(start, Times{}(static_cast<T>(i), delta)); });
  });
}

void infer_eye_like(const Inference& rule) {
  rule.set_dtype(0, dtype_attribute(rule.node, "dtype", rule.dtype(0)));
  if (rule.ranked() && rule.rank(0) != 2) invalid("{} must have rank 2", rule.mention(0));
  rule.set_shape(0, rule.ranked() ? rule.shape(0) : Shape(2, kUnknown));
}

void evaluate_eye_like(const Evaluation& call) {
  const TensorRef output = call.output(0);
  const int64_t rows = output.shape()[0];
  const int64_t columns = output.shape()[1];
  const int64_t diagonal = std::clamp(call.node.integer("k"), -rows, columns);
  const int64_t one = 1;
  std::memset(output.data, 0, output.bytes());
  for (int64_t row = std::max<int64_t>(-diagonal, 0); row < std::min(rows, columns - diagonal); ++row) {
    store(&one, output, row * columns + row + diagonal, 1);
  }
}

void infer_one_hot(const Inference& rule) {
  require_kind(rule, 0, kNumbers);
  require_kind(rule, 1, kNumbers);
  require_single(rule, 1);
  if (!sizes_agree(rule.type(2).count(), 2))
    invalid("{} must hold the off and the on value", rule.mention(2));
  if (rule.type(1).quantization) unsupported("{} is quantised", rule.mention(1));
  rule.set_dtype(0, rule.dtype(2));
  if (!rule.type(0).ranked) return;
  const int64_t depth = rule.constant(1) ? integers_of(*rule.constant(1)).front() : kUnknown;
  require(depth >= 0 || !rule.constant(1), "the depth is {}", depth);
  Shape shape = rule.shape(0);
  shape.insert(shape.begin() + normalize_axis(rule.node.integer("axis"), rule.rank(0) + 1), depth);
  rule.set_shape(0, std::move(shape));
}

void evaluate_one_hot(const Evaluation& call) {
  const TensorRef output = call.output(0);
  const AroundAxis around(output.shape(), normalize_axis(call.node.integer("axis"), output.rank()));
  const int64_t size = dtype_size(output.dtype());
  const std::byte* off_and_on = call.input(2).as<std::byte>();
  fill(output.data, output.count(), off_and_on, size);
  const int64_t* next = indices_of(call.input(0), call.scratch).data();
  for (int64_t outer = 0; outer < around.outer; ++outer) {
    for (int64_t inner = 0; inner < around.inner; ++inner) {
      const int64_t index = *next++;
      if (index < -around.length || index >= around.length) continue;
      const int64_t row = outer * around.length + checked_index(index, around.length);
      std::memcpy(output.as<std::byte>() + (row * around.inner + inner) * size, off_and_on + size, size);
    }
  }
}

bool is_normal(const Node& node) { return choice_of(node, "distribution", {"uniform", "normal"}) == 1; }

void infer_random(const Inference& rule) {
  is_normal(rule.node);
  const DType dtype = dtype_attribute(rule.node, "dtype", DType::kFloat32);
  require(is_float(dtype), "random numbers are floats, not {}", dtype);
  require_kind(rule, 1, kIntegers);
  require_single(rule, 1);
  rule.set_dtype(0, dtype);
  rule.set_dtype(1, DType::kInt64);
  rule.set_shape(1, {});
  set_listed_shape(rule);
}

double fraction_at(uint64_t seed, uint64_t draw) {
  return static_cast<double>(random_bits(random_state(seed, draw))) * kRandomUnit;
}

void evaluate_random(const Evaluation& call) {
  const uint64_t seed =
      call.node.attribute("seed") ? std::bit_cast<uint64_t>(call.node.real("seed")) : system_seed();
  const double a = call.node.real("a");
  const double b = call.node.real("b");
  const bool normal = is_normal(call.node);
  uint64_t draws = call.input(1) ? first_of<int64_t>(call.input(1)) : 0;
  generate<double>(call.output(0), [&](int64_t) {
    const double fraction = fraction_at(seed, draws++);
    if (!normal) return a + (b - a) * fraction;
    const double angle = kFullTurn * fraction_at(seed, draws++);
    return a + b * std::sqrt(-2 * std::log(1 - fraction)) * std::cos(angle);
  });
  if (call.output(1)) *call.output(1).as<int64_t>() = static_cast<int64_t>(draws);
}

constexpr OpDef kGenerateOps[] = {
    {.op = Op::kConstantOfShape,
     .summary = "Of a shape and one element: that element, repeated.",
     .inputs = {2, 2},
     .flags = kWidensQuantized,
     .shape_inputs = 0b1,
     .infer = infer_constant_of_shape,
     .evaluate = evaluate_constant_of_shape},
    {.op = Op::kRange,
     .summary = "As in ONNX.",
     .inputs = {3, 3},
     .shape_inputs = 0b111,
     .infer = infer_range,
     .evaluate = evaluate_range},
    {.op = Op::kEyeLike,
     .summary = "As in ONNX.",
     .attributes = "dtype:int k:int",
     .flags = kReadsShapeOnly,
     .infer = infer_eye_like,
     .evaluate = evaluate_eye_like},
    {.op = Op::kOneHot,
     .summary = "As in ONNX.",
     .inputs = {3, 3},
     .attributes = "axis:int=-1",
     .flags = kWidensQuantized,
     .shape_inputs = 0b10,
     .infer = infer_one_hot,
     .evaluate = evaluate_one_hot},
    {.op = Op::kRandom,
     .summary =
         "Of a shape: numbers from the `distribution` \"uniform\" between `a` and `b`, or \"normal\" with "
         "mean `a` and deviation `b`. With a `seed`, each run goes on where the last one stopped: loading "
         "adds the second input and output, which count the draws made so far.",
     .inputs = {1, 2},
     .outputs = {1, 2},
     .attributes = "distribution:string a:float b:float=1 dtype:int seed:float",
     .flags = kRandom,
     .shape_inputs = 0b1,
     .infer = infer_random,
     .evaluate = evaluate_random,
     .version = 2},
};

}  // namespace

uint64_t system_seed() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) fail(Fault::kBackend, "the system gives no random seed");
  return seed;
}

std::span<const OpDef> generate_ops() { return kGenerateOps; }

}  // namespace marquet
