#pragma once

// The arithmetic that the reference kernels of Conv, ConvTranspose and MatMul share: inputs 0, 1 and 2 are
// the data, the weights and the bias.

#include "ops/reference/doubles.hpp"

namespace marquet {

// Checks the operands' dtypes and `quantize_input`.
void expect_product_operands(const Inference& rule);
// Likewise for ConvInteger and MatMulInteger, whose inputs 2 and 3 are zero points.
void expect_integer_product_operands(const Inference& rule);

// Whether the sums are of integers: the data has one scale, and the weights have one, or one for each index
// of `filter_axis`. Otherwise they are of real numbers.
bool sums_integers(const Evaluation& call, int filter_axis);

// The stored integers, less their zero points.
void subtract_zero_points(const TensorRef& tensor, std::span<float> stored);
Doubles read_centered(const TensorRef& tensor, Scratch& scratch);

// Adds the bias to integer sums of `shape`, whose last axis runs over the filters, and scales them. They
// become stored values of the output.
void finish_integer_sums(const Evaluation& call, Doubles sums, std::span<const int64_t> shape);
// Adds the bias to real sums.
void add_bias(const Evaluation& call, Doubles sums, std::span<const int64_t> shape);

// Rounds each row of the data as `quantize_input` would quantise it, if the node has that attribute.
void snap_rows(const Evaluation& call, Doubles data, int64_t row_length);

// As int32 sums, which wrap around.
void write_wrapped(Doubles sums, const TensorRef& output);

}  // namespace marquet
