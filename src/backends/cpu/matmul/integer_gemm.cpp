#include "backends/cpu/matmul/integer_gemm.hpp"

#include <algorithm>

#include "ops/geometry/requantize.hpp"

namespace marquet::cpu {

void IntegerCall::finish(Rows<const int32_t> sums, int64_t row, int64_t column, Extent extent) const {
  const Rows<uint8_t> to = output.from(row, column * size_of(quantized->params.storage));
  const Sums scaled{sums, extent, scales == nullptr ? nullptr : scales + column, shifts + column};
  if (weight_sums == nullptr) {
    kernels->requantize(scaled, quantized->params, to);
  } else {
    using ByRow = Rows<const RowQuantParams>;
    kernels->correct(scaled, weight_sums + column,
                     input_by_row == nullptr ? ByRow{&input, 0} : ByRow{input_by_row + row, 1}, to);
  }
  quantized->apply(*kernels, to, quantized_residual.from(row, column), extent);
  if (epilogue.residual.data != nullptr || epilogue.late_residual.data != nullptr ||
      epilogue.activation.kind != Activation::Kind::kNone) {
    floats->finish({reinterpret_cast<float*>(to.data), to.stride / int64_t{sizeof(float)}}, extent.rows,
                   extent.columns, epilogue.from(row, column));
  }
}

void multiply_block(const IntegerKernels& kernels, const IntegerCall& call, const IntegerBlock& block) {
  // The sums that go from the product to its finish at a time: 12 KiB, in whole tiles of four rows or six.
  constexpr int64_t kSums = 3072;
  constexpr int64_t kRowUnit = 12;
  constexpr int64_t kTallColumns = 64;
  alignas(64) int32_t sums[kSums];
  const IntegerFilters& filters = block.filters;
  const ProductForm& form = *filters.form;
  const int64_t widest = block.extent.rows <= kRowUnit ? kSums / kRowUnit : kTallColumns;
  const int64_t vector_bytes = kernels.lanes * filters.steps * form.unit * form.weight_bytes;
  IntegerProduct product{};
  product.a_offsets = block.a_offsets;
  product.steps = filters.steps;
  product.extra_steps = filters.extra_steps.data();
  product.extra_weights = filters.extra_weights.data();
  for (int64_t n = 0; n < block.extent.columns; n += widest) {
    const int64_t columns = std::min(widest, block.extent.columns - n);
    const int64_t vector = block.first_vector + n / kernels.lanes;
    product.vectors = divide_up(columns, kernels.lanes);
    product.b = block.panels + vector * vector_bytes;
    product.initial = call.initial + block.first_column + n;
    if (!filters.extra_steps.empty()) product.extra_starts = &filters.extra_starts[vector];
    product.sums = {sums, product.vectors * kernels.lanes};
    const int64_t tallest = kSums / product.sums.stride / kRowUnit * kRowUnit;
    for (int64_t done = 0; done < block.extent.rows; done += product.rows) {
      product.a_rows = block.a_rows + done;
      product.rows = std::min(tallest, block.extent.rows - done);
      form.multiply(product);
      call.finish({sums, product.sums.stride}, block.first_row + done, block.first_column + n,
                  {product.rows, columns});
    }
  }
}

void cancel_zero_point(int32_t zero_point, const int32_t* weight_sums, std::span<int32_t> initial) {
  for (int32_t& sum : initial) sum = static_cast<int32_t>(sum - int64_t{zero_point} * *weight_sums++);
}

RowQuantParams quantize_rows(const QuantizeKernels& kernels, DynamicRange range, Rows<const float> from,
                             Extent extent, uint8_t* to) {
  const bool symmetric = range == DynamicRange::kSymmetric;
  const int64_t run = from.stride == extent.columns ? extent.rows : 1;
  Span span{0, 0};
  for (int64_t row = 0; row < extent.rows; row += run) {
    const Span part = kernels.span(from.from(row, 0).data, run * extent.columns);
    span = {std::min(span.least, part.least), std::max(span.most, part.most)};
  }
  const RowQuantization fit = fit_row(span.least, span.most, symmetric);
  kernels.encode(from, extent,
                 {.storage = Storage::kInt8,
                  .scale = fit.scale,
                  .zero_point = fit.zero_point,
                  .low = symmetric ? -INT8_MAX : INT8_MIN,
                  .high = INT8_MAX,
                  .ties_away = true},
                 {to, extent.columns});
  return {fit.scale, fit.zero_point};
}

}  // namespace marquet::cpu
