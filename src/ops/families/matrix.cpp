// Matrix products and determinants.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interruption.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/matmul.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/elements.hpp"
#include "ops/reference/products.hpp"

namespace marquet {
namespace {

void infer_product_shape(const Inference& rule) {
  if (!rule.type(0).ranked || !rule.type(1).ranked) return;
  const MatMulShape product = matmul_shape_of(rule.graph, rule.node);
  Shape shape(product.batch.begin(), product.batch.end());
  if (rule.rank(0) > 1) shape.push_back(product.m);
  if (rule.rank(1) > 1) shape.push_back(product.n);
  rule.set_shape(0, std::move(shape));
}

void infer_matmul(const Inference& rule) {
  if (!is_integer(rule.dtype(0))) expect_reals(rule, {0});
  expect_product_operands(rule);
  infer_product_shape(rule);
  if (rule.outputs[0].ranked) expect_broadcasts_to(rule, 2, rule.outputs[0].shape);
}

// A vector of zero points for the first operand has one for each row.
bool is_per_row(const TensorType& operand, const TensorType& zero_points) {
  return zero_points.rank() == 1 && operand.rank() > 1;
}

void infer_matmul_integer(const Inference& rule) {
  expect_integer_product_operands(rule);
  infer_product_shape(rule);
  if (!rule.ranked()) return;
  for (const size_t operand : {0, 1}) {
    if (!rule.has(operand + 2) || rule.type(operand + 2).count() == 1) continue;
    Shape shape = rule.shape(operand);
    if (operand == 0 && is_per_row(rule.type(0), rule.type(2))) shape.pop_back();
    expect_broadcasts_to(rule, operand + 2, shape);
  }
}

MatMulShape product_shape_of(const Evaluation& call) {
  return matmul_shape_of(call.node, call.input(0).shape(), call.input(1).shape());
}

// Adds the products to `sums`.
template <class Sum, class T>
void multiply(const MatMulShape& shape, const Sum* a, const T* b, std::span<Sum> sums, Scratch& scratch) {
  const int64_t m = shape.m;
  const int64_t n = shape.n;
  const int64_t k = shape.k;
  if (k == 0) return;
  const std::span<Sum> row = scratch.take<Sum>(k);
  Sum* result = sums.data();
  Dims index(shape.batch.size());
  do {
    const Sum* left = a + offset_of(index, shape.a_batch_strides) * m * k;
    const T* right = b + offset_of(index, shape.b_batch_strides) * k * n;
    for (int64_t i = 0; i < m; ++i, result += n) {
      count_work(k * n);
      for (int64_t d = 0; d < k; ++d) row[d] = left[shape.transpose_a ? d * m + i : i * k + d];
      if (shape.transpose_b) {
        for (int64_t j = 0; j < n; ++j) result[j] += dot_product(row.data(), right + j * k, k);
      } else {
        for (int64_t d = 0; d < k; ++d) add_multiple(row[d], right + d * n, n, result);
      }
    }
  } while (next_index(index, shape.batch));
}

// Unsigned, so that sums wrap around.
void multiply_integers(const Evaluation& call) {
  const TensorRef output = call.output(0);
  const std::span<uint64_t> sums = call.scratch.take<uint64_t>(output.count());
  std::fill(sums.begin(), sums.end(), 0);
  if (const TensorRef bias = call.input(2)) {
    const std::span<uint64_t> values = read_as<uint64_t>(bias, call.scratch);
    const Dims strides = broadcast_strides(bias.shape(), output.rank());
    Dims index(output.rank());
    for (uint64_t& sum : sums) {
      sum = values[offset_of(index, strides)];
      next_index(index, output.shape());
    }
  }
  const uint64_t* a = read_as<uint64_t>(call.input(0), call.scratch).data();
  multiply(product_shape_of(call), a, read_as<uint64_t>(call.input(1), call.scratch).data(), sums,
           call.scratch);
  convert(DType::kUint64, sums.data(), output.dtype(), output.data, output.count());
}

// Weights can be most of a model, so they are not widened to float64.
const float* read_float_weights(const TensorRef& weights, bool centered, Scratch& scratch) {
  if (weights.dtype() == DType::kFloat32 || weights.count() == 0) return weights.as<float>();
  const std::span<float> values = scratch.take<float>(weights.count());
  if (centered) {
    convert(weights.dtype(), weights.data, DType::kFloat32, values.data(), weights.count());
    subtract_zero_points(weights, values);
  } else {
    to_real(weights, values.data());
  }
  return values.data();
}

void evaluate_matmul(const Evaluation& call) {
  if (is_integer(call.input(0).type->real_dtype())) {
    multiply_integers(call);
    return;
  }
  MatMulShape shape = product_shape_of(call);
  const TensorRef b = call.input(1);
  const TensorRef output = call.output(0);
  const bool integers = sums_integers(call, b.rank() == 1 ? kNone : b.rank() - (shape.transpose_b ? 2 : 1));
  Doubles a = (integers ? read_centered : read_reals)(call.input(0), call.scratch);
  if (shape.transpose_a && !a.empty()) {
    a = permuted(a, {std::ssize(a) / (shape.k * shape.m), shape.k, shape.m}, {0, 2, 1}, call.scratch);
    shape.transpose_a = false;
  }
  snap_rows(call, a, shape.k);
  const Doubles sums = filled_doubles(output.count(), 0, call.scratch);
  if (b.dtype() == DType::kFloat64) {
    multiply(shape, a.data(), b.as<double>(), sums, call.scratch);
  } else {
    multiply(shape, a.data(), read_float_weights(b, integers, call.scratch), sums, call.scratch);
  }
  if (integers) {
    finish_integer_sums(call, sums, output.shape());
    write_stored(sums, output);
  } else {
    add_bias(call, sums, output.shape());
    write_reals(sums, output, call.scratch);
  }
}

Doubles read_factor(const Evaluation& call, size_t operand) {
  const TensorRef tensor = call.input(operand);
  const TensorRef zero_points = call.input(operand + 2);
  const Doubles values = read_stored(tensor, call.scratch);
  if (!zero_points || values.empty()) return values;
  std::span<const int64_t> shape = tensor.shape();
  if (operand == 0 && is_per_row(*tensor.type, *zero_points.type)) shape = shape.first(shape.size() - 1);
  const Doubles zeros = zero_points.count() == 1 ? read_stored(zero_points, call.scratch)
                                                 : read_broadcast(zero_points, shape, 0, call.scratch);
  const size_t run = values.size() / zeros.size();
  for (size_t i = 0; i < values.size(); ++i) values[i] -= zeros[i / run];
  return values;
}

void evaluate_matmul_integer(const Evaluation& call) {
  const Doubles sums = filled_doubles(call.output(0).count(), 0, call.scratch);
  const Doubles a = read_factor(call, 0);
  multiply(product_shape_of(call), a.data(), read_factor(call, 1).data(), sums, call.scratch);
  write_wrapped(sums, call.output(0));
}

double matmul_flops(const Graph& graph, const Node& node) {
  return 2.0 * graph.type(node.outputs[0]).count() * matmul_shape_of(graph, node).k;
}

void infer_grouped_matmul(const Inference& rule) {
  expect_reals(rule, {0});
  rule.require_same_dtype({0, 1, 3});
  expect_dtype(rule, 2, {DType::kInt32, DType::kInt64});
  const bool transposed = rule.node.integer("transB") != 0;
  const Shape weights = shape_of_rank(rule, 1, 3);
  const Shape choices = shape_of_rank(rule, 2, 2);
  const int64_t width = weights[transposed ? 1 : 2];
  expect_shape(rule, 0, {choices[0], weights[transposed ? 2 : 1]});
  expect_shape(rule, 3, {weights[0], width});
  rule.set_shape(0, {choices[0], choices[1], width});
}

// Reads the weights of each group that is chosen once, a row at a time, and those of no other.
void evaluate_grouped_matmul(const Evaluation& call) {
  const TensorRef weights = call.input(1);
  const bool transposed = call.node.integer("transB") != 0;
  const int64_t rows = weights.shape()[1];
  const int64_t depth = call.input(0).shape()[1];
  const int64_t per_token = call.output(0).shape()[1];
  const int64_t width = call.output(0).shape()[2];
  const std::span<const int64_t> groups = elements::indices_of(call.input(2), call.scratch);
  const std::span<int64_t> order = call.scratch.take<int64_t>(std::ssize(groups));
  std::iota(order.begin(), order.end(), 0);
  int64_t comparisons = 0;
  std::sort(order.begin(), order.end(),
            interruptible([&](int64_t a, int64_t b) { return groups[a] < groups[b]; }, comparisons));
  const Doubles tokens = read_reals(call.input(0), call.scratch);
  const Doubles sums = filled_doubles(call.output(0).count(), 0, call.scratch);
  const Doubles row = call.scratch.take<double>(weights.shape()[2]);
  for (auto first = order.begin(), end = first; first != order.end(); first = end) {
    const int64_t group = groups[*first];
    if (group < 0 || group >= weights.shape()[0]) {
      fail(Fault::kInvalidInput, "group {} is not one of the {} groups", group, weights.shape()[0]);
    }
    for (; end != order.end() && groups[*end] == group; ++end) {
      if (call.input(3)) read_stored_part(call.input(3), group * width, sums.subspan(*end * width, width));
    }
    for (int64_t i = 0; i < rows && depth > 0; ++i) {
      read_stored_part(weights, (group * rows + i) * std::ssize(row), row);
      for (const int64_t choice : std::span(first, end)) {
        const double* token = &tokens[choice / per_token * depth];
        if (transposed) {
          sums[choice * width + i] += dot_product(token, row.data(), depth);
        } else {
          add_multiple(token[i], row.data(), width, &sums[choice * width]);
        }
      }
    }
  }
  write_reals(sums, call.output(0), call.scratch);
}

void infer_det(const Inference& rule) {
  expect_reals(rule, {0});
  if (!rule.ranked()) return;
  const Shape& shape = rule.shape(0);
  if (shape.size() < 2 || !sizes_agree(shape.back(), shape[shape.size() - 2])) {
    invalid("{} doesn't hold square matrices", rule.mention(0));
  }
  rule.set_shape(0, Shape(shape.begin(), shape.end() - 2));
}

// By elimination with partial pivoting, which overwrites the matrix.
double determinant(double* matrix, int64_t n) {
  double product = 1;
  for (int64_t column = 0; column < n; ++column) {
    count_work((n - column) * (n - column));
    double* top = matrix + column * n;
    double* pivot = top;
    for (double* row = top; row != matrix + n * n; row += n) {
      if (std::abs(row[column]) > std::abs(pivot[column]) || std::isnan(row[column])) pivot = row;
    }
    if (pivot[column] == 0) return 0;
    if (pivot != top) std::swap_ranges(top, top + n, pivot);
    product *= pivot == top ? top[column] : -top[column];
    for (double* row = top + n; row != matrix + n * n; row += n) {
      add_multiple(-row[column] / top[column], top + column, n - column, row + column);
    }
  }
  return product;
}

void evaluate_det(const Evaluation& call) {
  const int64_t n = call.input(0).shape().back();
  const Doubles matrices = read_reals(call.input(0), call.scratch);
  const Doubles results = call.scratch.take<double>(call.output(0).count());
  for (int64_t i = 0; i < std::ssize(results); ++i) results[i] = determinant(matrices.data() + i * n * n, n);
  write_reals(results, call.output(0), call.scratch);
}

constexpr OpDef kMatrixOps[] = {
    {.op = Op::kMatMul,
     .summary = "`a`, `b`, optional `bias`: NumPy's matmul, plus a bias that broadcasts to the result. "
                "`transpose_a` and `transpose_b` first swap an operand's last two axes. `quantize_input` "
                "(`symmetric` or `asymmetric`) first quantises each row of `a` to int8. "
                "`may_quantize_input` allows a backend to round `a` to int8 in blocks, if `b` is quantised.",
     .inputs = {2, 3},
     .attributes = "transpose_a:int transpose_b:int quantize_input:string may_quantize_input:int",
     .flags = kWidensSmallFloats,
     .infer = infer_matmul,
     .evaluate = evaluate_matmul,
     .flops = matmul_flops},
    {.op = Op::kMatMulInteger,
     .summary = "As in ONNX.",
     .inputs = {2, 4},
     .infer = infer_matmul_integer,
     .evaluate = evaluate_matmul_integer,
     .flops = matmul_flops},
    {.op = Op::kGroupedMatMul,
     .summary = "As in ONNX. An index that names no group is an error. `may_quantize_input` is as in MatMul.",
     .inputs = {3, 4},
     .attributes = "transB:int may_quantize_input:int",
     .flags = kWidensQuantized,
     .infer = infer_grouped_matmul,
     .evaluate = evaluate_grouped_matmul,
     .flops =
         [](const Graph& graph, const Node& node) {
           return 2.0 * graph.type(node.outputs[0]).count() * graph.type(node.inputs[0]).shape[1];
         }},
    {.op = Op::kDet,
     .summary = "As in ONNX.",
     .flags = kComputesInFloat,
     .infer = infer_det,
     .evaluate = evaluate_det,
     .flops =
         [](const Graph& graph, const Node& node) {
           const TensorType& input = graph.type(node.inputs[0]);
           return 2.0 / 3 * input.count() * input.shape.back();
         }},
};

}  // namespace

std::span<const OpDef> matrix_ops() { return kMatrixOps; }

}  // namespace marquet
