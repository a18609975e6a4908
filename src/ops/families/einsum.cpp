// Einsum.

#include <algorithm>
#include <array>

#include "base/interruption.hpp"
#include "ops/geometry/einsum.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

void infer_einsum(const Inference& rule) {
  if (!is_integer(rule.dtype(0))) expect_reals(rule, {0});
  for (size_t input = 1; input < rule.node.inputs.size(); ++input) {
    require(rule.has(input), "operand {} is left out", input);
    rule.require_same_dtype({0, input});
  }
  if (!rule.ranked()) return;
  const Equation equation = equation_of(rule.graph, rule.node);
  element_count(equation.sizes);  // Throws if the products can't be counted.
  Shape shape;
  for (const int64_t label : equation.output) shape.push_back(equation.sizes[label]);
  rule.set_shape(0, std::move(shape));
}

// How far each operand, and then the output, moves with one step of a label.
struct Loop {
  int64_t size = 1;
  std::array<int64_t, Equation::kMostOperands + 1> strides{};
};

// Outermost first, and at least one. The longest is innermost.
std::span<Loop> loops_of(const Evaluation& call, const Equation& equation) {
  const std::span<Loop> loops = call.scratch.take<Loop>(Equation::kLabels);
  std::fill(loops.begin(), loops.end(), Loop{});
  for (size_t i = 0; i <= equation.count; ++i) {
    const Dims& labels = i < equation.count ? equation.operands[i] : equation.output;
    const Shape& shape = (i < equation.count ? call.input(i) : call.output(0)).shape();
    const Dims strides = broadcast_strides(shape, shape.size());
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      loops[labels[axis]].size = equation.sizes[labels[axis]];
      loops[labels[axis]].strides[i] += strides[axis];
    }
  }
  std::sort(loops.begin(), loops.end(), [](const Loop& a, const Loop& b) { return a.size < b.size; });
  return loops.last(std::max<size_t>(
      std::count_if(loops.begin(), loops.end(), [](const Loop& loop) { return loop.size > 1; }), 1));
}

// `data` points to the current element of each operand, and then of the output.
template <class T>
void accumulate(std::span<const Loop> loops, std::span<T*> data) {
  const Loop& loop = loops.front();
  const size_t count = data.size() - 1;
  if (loops.size() == 1) {
    count_work(loop.size * count);
    for (int64_t step = 0; step < loop.size; ++step) {
      T product = 1;
      for (size_t i = 0; i < count; ++i) product *= data[i][step * loop.strides[i]];
      data[count][step * loop.strides[count]] += product;
    }
    return;
  }
  std::array<T*, Equation::kMostOperands + 1> moved{};
  for (int64_t step = 0; step < loop.size; ++step) {
    for (size_t i = 0; i <= count; ++i) moved[i] = data[i] + step * loop.strides[i];
    accumulate(loops.subspan(1), std::span(moved.data(), data.size()));
  }
}

template <class T>
void contract(const Evaluation& call) {
  const Equation equation = equation_of(call);
  const TensorRef output = call.output(0);
  const std::span<T> sums = call.scratch.take<T>(output.count());
  std::fill(sums.begin(), sums.end(), 0);
  if (element_count(equation.sizes) > 0) {
    const std::span<T*> data = call.scratch.take<T*>(std::ssize(call.inputs) + 1);
    for (size_t i = 0; i < equation.count; ++i) data[i] = read_as<T>(call.input(i), call.scratch).data();
    data.back() = sums.data();
    accumulate<T>(loops_of(call, equation), data);
  }
  convert(dtype_of<T>(), sums.data(), output.dtype(), output.data, output.count());
}

void evaluate_einsum(const Evaluation& call) {
  // Unsigned sums wrap around.
  (is_integer(call.output(0).dtype()) ? contract<uint64_t> : contract<double>)(call);
}

constexpr OpDef kEinsumOps[] = {
    {.op = Op::kEinsum,
     .summary = "As in ONNX, for up to 32 operands.",
     .inputs = {1, Equation::kMostOperands},
     .attributes = "equation:string",
     .flags = kComputesInFloat,
     .infer = infer_einsum,
     .evaluate = evaluate_einsum,
     .decompose = build_einsum_parts,
     .flops =
         [](const Graph& graph, const Node& node) {
           return static_cast<double>(node.inputs.size()) * element_count(equation_of(graph, node).sizes);
         }},
};

}  // namespace

std::span<const OpDef> einsum_ops() { return kEinsumOps; }

}  // namespace marquet
