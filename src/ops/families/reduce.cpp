// Reductions over axes, and running sums and products along one.

#include "ops/geometry/reduce.hpp"

#include <algorithm>
#include <limits>

#include "ops/reference/elements.hpp"
#include "ops/reference/formula.hpp"

namespace marquet {
namespace {

using namespace elements;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

AxisMask mask_of(const Node& node, std::span<const int64_t> axes, int rank) {
  if (axes.empty()) return node.integer("noop_with_empty_axes") != 0 ? 0 : (AxisMask{1} << rank) - 1;
  AxisMask mask = 0;
  for (const int64_t axis : axes) mask |= AxisMask{1} << normalize_axis(axis, rank);
  return mask;
}

template <Kinds kKinds>
void infer_reduce(const Inference& rule) {
  require_kind(rule, 0, kKinds);
  require_kind(rule, 1, kIntegers);
  const bool keep = rule.node.integer("keepdims") != 0;
  const int64_t listed = rule.has(1) ? rule.type(1).count() : 0;
  if (!rule.type(0).ranked) {
    if (!keep && listed == 0 && rule.node.integer("noop_with_empty_axes") == 0) rule.set_shape(0, {});
    return;
  }
  if (listed != 0 && !rule.constant(1)) {
    if (keep || listed == 1) rule.set_shape(0, Shape(std::max(rule.rank(0) - (keep ? 0 : 1), 0), kUnknown));
    return;
  }
  const AxisMask mask = reduced_axes(rule.graph, rule.node);
  Shape shape;
  for (int axis = 0; axis < rule.rank(0); ++axis) {
    const bool reduced = (mask >> axis & 1) != 0;
    if (keep || !reduced) shape.push_back(reduced ? 1 : rule.shape(0)[axis]);
  }
  if (rule.node.integer("pools") != 0 && rule.type(0).count() == 0 && element_count(shape) > 0)
    invalid("{} has no pixels to pool", rule.mention(0));
  rule.set_shape(0, std::move(shape));
}

template <class Function, class T>
void fold_into_one(void* total, const void* run, int64_t count) {
  T result = *static_cast<T*>(total);
  for (int64_t i = 0; i < count; ++i) result = Function{}(result, static_cast<const T*>(run)[i]);
  *static_cast<T*>(total) = result;
}

// Folds the input into `totals`, row by row: `along` takes a row that is reduced, `across` one that is not.
void fold_rows(const Evaluation& call, DType wide, void* totals, Combiner along, Combiner across) {
  const TensorRef input = call.input(0);
  const auto axes = call.input(1) ? indices_of(call.input(1), call.scratch) : std::span<const int64_t>();
  const AxisMask mask = mask_of(call.node, axes, input.rank());
  Dims sizes;
  Dims steps;  // Through the totals; 0 on a reduced axis.
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t size = input.shape()[axis];
    const int64_t kept = 1 - (mask >> axis & 1);
    if (size == 0) return;
    if (size == 1) continue;
    if (sizes.empty() || steps.back() != kept) {
      sizes.push_back(1);
      steps.push_back(kept);
    }
    sizes.back() *= size;
  }
  int64_t stride = sizeof(double);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    steps[axis] *= stride;
    if (steps[axis] != 0) stride *= sizes[axis];
  }
  const int64_t length = sizes.empty() ? 1 : sizes.back();
  const int64_t step = sizes.empty() ? 0 : steps.back();
  if (!sizes.empty()) sizes.pop_back();
  const int64_t element_bytes = dtype_size(input.dtype());
  const std::byte* source = input.as<std::byte>();
  alignas(double) std::byte chunk[kChunk * sizeof(double)];
  Dims index(sizes.size());
  do {
    std::byte* row = static_cast<std::byte*>(totals) + offset_of(index, steps);
    for (int64_t done = 0; done < length; done += kChunk) {
      const int64_t run = std::min(kChunk, length - done);
      convert(input.dtype(), source, wide, chunk, run);
      source += run * element_bytes;
      (step == 0 ? along : across)(row + done * step, chunk, run);
    }
  } while (next_index(index, sizes));
}

template <class Function, class T>
std::span<T> totals_of(const Evaluation& call, T start) {
  const std::span<T> totals = call.scratch.take<T>(call.output(0).count());
  std::fill(totals.begin(), totals.end(), start);
  fold_rows(call, dtype_of<T>(), totals.data(), fold_into_one<Function, T>, combine<Function, T>);
  return totals;
}

template <class T>
void write(const Evaluation& call, std::span<T> totals) {
  store(totals.data(), call.output(0), 0, std::ssize(totals));
}

template <class Function, int kStart>
void evaluate_total(const Evaluation& call) {
  with_wide_type(call.input(0).dtype(),
                 [&]<class T>(T) { write(call, totals_of<Function, T>(call, kStart)); });
}

void evaluate_mean(const Evaluation& call) {
  with_wide_type(call.input(0).dtype(), [&]<class T>(T) {
    const std::span<T> totals = totals_of<Plus, T>(call, 0);
    const int64_t terms = call.input(0).count() / std::ssize(totals);
    if (terms != 0 || std::is_floating_point_v<T>) {
      for (T& total : totals) total /= static_cast<T>(terms);
    }
    write(call, totals);
  });
}

// Starts from the far end of the element type, which is the result for no elements.
template <class Function>
void evaluate_extreme(const Evaluation& call) {
  constexpr bool kFromBelow = std::is_same_v<Function, Larger>;
  const DType dtype = call.input(0).dtype();
  with_wide_type(dtype, [&]<class T>(T) {
    T start = kFromBelow ? lowest_of(dtype) : highest_of(dtype);
    if constexpr (std::is_floating_point_v<T>) start = kFromBelow ? -kInfinity : kInfinity;
    if constexpr (std::is_unsigned_v<T>) start = kFromBelow ? 0 : UINT64_MAX;
    write(call, totals_of<Function, T>(call, start));
  });
}

struct PlusMagnitude {
  template <class T>
  T operator()(T total, T x) const {
    return Plus{}(total, magnitude(x));
  }
};

struct PlusSquare {
  template <class T>
  T operator()(T total, T x) const {
    return Plus{}(total, Times{}(x, x));
  }
};

// log(exp(total) + exp(x)), without overflow.
struct LogOfSum {
  double operator()(double total, double x) const {
    const double larger = Larger{}(total, x);
    return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::fabs(total - x)));
  }
};

void evaluate_l2(const Evaluation& call) {
  const std::span<double> totals = totals_of<PlusSquare>(call, 0.0);
  for (double& total : totals) total = std::sqrt(total);
  write(call, totals);
}

void evaluate_log_sum(const Evaluation& call) {
  const std::span<double> totals = totals_of<Plus>(call, 0.0);
  for (double& total : totals) total = std::log(total);
  write(call, totals);
}

void evaluate_log_sum_exp(const Evaluation& call) { write(call, totals_of<LogOfSum>(call, -kInfinity)); }

// L1, L2, SumSquare and LogSum are a ReduceSum between functions of one element.
std::vector<ValueId> decompose_sum(GraphBuilder& builder, const Node& node) {
  const Formula f(builder, node);
  const Op op = f.node.op;
  const bool squares = op == Op::kReduceL2 || op == Op::kReduceSumSquare;
  // A small float's squares and sums may overflow where the result doesn't.
  if (!f.applies() || is_small_float(builder.type(f.x).dtype)) return {};
  std::vector<ValueId> inputs = f.node.inputs;
  inputs[0] = squares ? f(Op::kMul, f.x, f.x) : op == Op::kReduceL1 ? f(Op::kAbs, f.x) : f.x;
  const ValueId sum = builder.op(Op::kReduceSum, std::move(inputs), f.node.attributes);
  return {op == Op::kReduceL2 ? f(Op::kSqrt, sum) : op == Op::kReduceLogSum ? f(Op::kLog, sum) : sum};
}

template <Kinds kKinds>
void infer_running(const Inference& rule) {
  require_kind(rule, 0, kKinds);
  require_kind(rule, 1, kIntegers);
  require_single(rule, 1);
  if (!rule.type(0).ranked) return;
  if (const std::optional<Ints> axis = rule.integers(1)) normalize_axis(axis->front(), rule.rank(0));
  rule.set_shape(0, rule.shape(0));
}

template <class Function, class T>
void run_along_axis(const Evaluation& call, T start) {
  const TensorRef input = call.input(0);
  const AroundAxis around(input.shape(), normalize_axis(first_of<int64_t>(call.input(1)), input.rank()));
  const bool exclusive = call.node.integer("exclusive") != 0;
  const bool reverse = call.node.integer("reverse") != 0;
  const int64_t block_size = around.length * around.inner;
  const std::span<T> block = call.scratch.take<T>(block_size);
  const std::span<T> totals = call.scratch.take<T>(around.inner);
  for (int64_t outer = 0; outer < around.outer; ++outer) {
    load(input, outer * block_size, block_size, block.data());
    std::fill(totals.begin(), totals.end(), start);
    for (int64_t place = 0; place < around.length; ++place) {
      T* row = block.data() + (reverse ? around.length - 1 - place : place) * around.inner;
      for (int64_t i = 0; i < around.inner; ++i) {
        const T before = totals[i];
        totals[i] = Function{}(before, row[i]);
        row[i] = exclusive ? before : totals[i];
      }
    }
    store(block.data(), call.output(0), outer * block_size, block_size);
  }
}

template <class Function, int kStart>
void evaluate_running(const Evaluation& call) {
  with_wide_type(call.input(0).dtype(), [&]<class T>(T) { run_along_axis<Function, T>(call, kStart); });
}

constexpr OpDef reduction(Op op, decltype(OpDef::infer) infer, decltype(OpDef::evaluate) evaluate,
                          decltype(OpDef::decompose) decompose = nullptr) {
  return {.op = op,
          .name = name_of(op),
          .summary = "As in ONNX.",
          .inputs = {1, 2},
          .attributes = "keepdims:int=1 noop_with_empty_axes:int",
          .flags = kWidensQuantized | kReduces,
          .shape_inputs = 0b10,
          .infer = infer,
          .evaluate = evaluate,
          .decompose = decompose,
          .flops = [](const Graph& graph, const Node& node) {
            return static_cast<double>(graph.type(node.inputs[0]).count());
          }};
}

// One that a global pool becomes.
constexpr OpDef pooling(OpDef def) {
  def.summary = "As in ONNX. With `pools`, a result that is taken over no elements is an error.";
  def.attributes = "keepdims:int=1 noop_with_empty_axes:int pools:int";
  return def;
}

constexpr OpDef running(Op op, decltype(OpDef::infer) infer, decltype(OpDef::evaluate) evaluate,
                        std::string_view summary = "As in ONNX.") {
  return {.op = op,
          .summary = summary,
          .inputs = {2, 2},
          .attributes = "exclusive:int reverse:int",
          .flags = kWidensQuantized,
          // The axis is fixed when the node is planned, as a reduction's axes are.
          .shape_inputs = 0b10,
          .infer = infer,
          .evaluate = evaluate};
}

constexpr OpDef kReduceOps[] = {
    pooling(reduction(Op::kReduceSum, infer_reduce<kNumbers>, evaluate_total<Plus, 0>)),
    pooling(reduction(Op::kReduceMean, infer_reduce<kNumbers>, evaluate_mean)),
    pooling(reduction(Op::kReduceMax, infer_reduce<kOrdered>, evaluate_extreme<Larger>)),
    reduction(Op::kReduceMin, infer_reduce<kOrdered>, evaluate_extreme<Smaller>),
    reduction(Op::kReduceProd, infer_reduce<kNumbers>, evaluate_total<Times, 1>),
    reduction(Op::kReduceL1, infer_reduce<kNumbers>, evaluate_total<PlusMagnitude, 0>, decompose_sum),
    reduction(Op::kReduceL2, infer_reduce<kNumbers>, evaluate_l2, decompose_sum),
    reduction(Op::kReduceSumSquare, infer_reduce<kNumbers>, evaluate_total<PlusSquare, 0>, decompose_sum),
    reduction(Op::kReduceLogSum, infer_reduce<kNumbers>, evaluate_log_sum, decompose_sum),
    reduction(Op::kReduceLogSumExp, infer_reduce<kNumbers>, evaluate_log_sum_exp),
    running(Op::kCumSum, infer_running<kNumbers>, evaluate_running<Plus, 0>),
    running(Op::kCumProd, infer_running<kNumbers>, evaluate_running<Times, 1>),
    running(
        Op::kLogCumSumExp, infer_running<kFloats>,
        [](const Evaluation& call) { run_along_axis<LogOfSum>(call, -kInfinity); },
        "The logarithm of CumSum of the exponentials, without overflow."),
};

}  // namespace

AxisMask reduced_axes(const Graph& graph, const Node& node) {
  const Constant* axes = graph.constant(node.input(1));
  return mask_of(node, axes ? integers_of(*axes) : Ints{}, graph.type(node.inputs[0]).rank());
}

std::span<const OpDef> reduce_ops() { return kReduceOps; }

}  // namespace marquet
