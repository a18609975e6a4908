// A product with weights in bitsandbytes' 4-bit formats.

#include "ops/geometry/codebook.hpp"

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

void infer_codebook_matmul(const Inference& rule) {
  const int64_t rows = rule.node.integer("rows");
  const int64_t columns = rule.node.integer("columns");
  const int64_t block_size = rule.node.integer("block_size");
  require(rows > 0 && columns > 0 && block_size > 0 && block_size <= INT32_MAX,
          "the weights have {} rows and {} columns, in blocks of {}", rows, columns, block_size);
  require(rule.node.reals("levels").size() == Codebook::kLevels, "it needs 16 levels");
  expect_dtype(rule, 0, {DType::kFloat32});
  expect_dtype(rule, 1, {DType::kUint8});
  expect_dtype(rule, 2, {DType::kFloat32});
  const int64_t last = checked_mul(rows, columns) - 1;
  expect_shape(rule, 1, {last / 2 + 1});
  expect_shape(rule, 2, {last / block_size + 1});
  const bool transposed = rule.node.integer("transpose_b") != 0;
  expect_shape(rule, 0, {kUnknown, transposed ? columns : rows});
  rule.set_shape(0, {shape_of_rank(rule, 0, 2)[0], transposed ? rows : columns});
}

void evaluate_codebook_matmul(const Evaluation& call) {
  const Codebook codebook(call.node);
  const int64_t rows = call.node.integer("rows");
  const int64_t columns = call.node.integer("columns");
  const int64_t tokens = call.input(0).shape()[0];
  const bool transposed = call.node.integer("transpose_b") != 0;
  const Doubles a = read_reals(call.input(0), call.scratch);
  const Doubles sums = filled_doubles(call.output(0).count(), 0, call.scratch);
  float* const weights = call.scratch.take<float>(columns).data();
  for (int64_t row = 0; row < rows; ++row) {
    count_work(tokens * columns);
    codebook.decode(call.input(1).as<uint8_t>(), call.input(2).as<float>(), row * columns, columns, weights);
    for (int64_t token = 0; token < tokens; ++token) {
      if (transposed) {
        sums[token * rows + row] = dot_product(&a[token * columns], weights, columns);
      } else {
        add_multiple(a[token * rows + row], weights, columns, &sums[token * columns]);
      }
    }
  }
  write_reals(sums, call.output(0), call.scratch);
}

constexpr OpDef kCodebookOps[] = {
    {.op = Op::kCodebookMatMul,
     .summary =
         "Of a matrix, bytes and scales: its product with weights of `rows` by `columns`, or with their "
         "transpose. Each weight is 4 bits, the high ones first, that pick one of 16 `levels`, times "
         "the scale of its run of `block_size`.",
     .inputs = {3, 3},
     .attributes = "rows:int columns:int block_size:int levels:floats transpose_b:int",
     .flags = kWidensQuantized,
     .infer = infer_codebook_matmul,
     .evaluate = evaluate_codebook_matmul,
     .flops =
         [](const Graph& graph, const Node& node) {
           return 2.0 * graph.type(node.outputs[0]).count() * graph.type(node.inputs[0]).shape[1];
         }},
};

}  // namespace

std::span<const OpDef> codebook_ops() { return kCodebookOps; }

}  // namespace marquet
