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
  const IntegerFilters& filters = block.filters;
  const ProductForm& form = *filters.form;
  const int64_t vector_bytes = kernels.lanes * filters.steps * form.unit * form.weight_bytes;
  const auto product_of = [&](int64_t first, int64_t columns) {
    const int64_t vector = block.first_vector + first / kernels.lanes;
    return IntegerProduct{
        .a = block.a,
        .a_rows = block.a_rows,
        .a_offsets = block.a_offsets,
        .rows = block.extent.rows,
        .steps = filters.steps,
        .run = block.run,
        .b = block.panels + vector * vector_bytes,
        .vectors = divide_up(columns, kernels.lanes),
        .initial = call.initial + block.first_column + first,
        .extra_starts = filters.extra_steps.empty() ? nullptr : &filters.extra_starts[vector],
        .extra_steps = filters.extra_steps.data(),
        .extra_weights = filters.extra_weights.data()};
  };
  if (call.bounded && form.narrows) {
    IntegerProduct product = product_of(0, block.extent.columns);
    product.bytes = {.scales = call.scales + block.first_column,
                     .params = &call.quantized->params,
                     .columns = block.extent.columns,
                     .to = call.output.from(block.first_row, block.first_column)};
    form.multiply(product);
    return call.quantized->apply(*call.kernels, product.bytes.to,
                                 call.quantized_residual.from(block.first_row, block.first_column),
                                 block.extent);
  }
  // The sums that go from the product to its finish at a time: 15 KiB, in whole tiles.
  constexpr int64_t kSums = 3840;
  constexpr int64_t kFewRows = 15;
  constexpr int64_t kTallColumns = 64;
  alignas(64) int32_t sums[kSums];
  if (call.scales == nullptr && block.extent.columns % kernels.lanes == 0) {
    // Plain sums go straight to the output, once the input's zero point is among the initial ones.
    for (int64_t n = 0; n < block.extent.columns; n += kSums) {
      const int64_t column = block.first_column + n;
      IntegerProduct product = product_of(n, std::min(kSums, block.extent.columns - n));
      const std::span<int32_t> initial(sums, product.vectors * kernels.lanes);
      std::copy_n(product.initial, initial.size(), sums);
      cancel_zero_point(call.input.zero_point, call.weight_sums + column, initial);
      product.initial = sums;
      product.sums = {reinterpret_cast<int32_t*>(call.output.from(block.first_row, 0).data) + column,
                      call.output.stride / int64_t{sizeof(int32_t)}};
      form.multiply(product);
    }
    return;
  }
  const int64_t widest = block.extent.rows <= kFewRows ? kSums / kFewRows : kTallColumns;
  for (int64_t n = 0; n < block.extent.columns; n += widest) {
    const int64_t columns = std::min(widest, block.extent.columns - n);
    IntegerProduct product = product_of(n, columns);
    product.sums = {sums, product.vectors * kernels.lanes};
    const int64_t fitting = kSums / product.sums.stride;
    for (int64_t done = 0; done < block.extent.rows; done += product.rows) {
      const int64_t left = block.extent.rows - done;
      product.a_rows = block.a_rows + done;
      product.rows = left <= fitting ? left : fitting - fitting % form.rows;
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
