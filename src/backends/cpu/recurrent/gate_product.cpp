#include "backends/cpu/recurrent/gate_product.hpp"

#include <algorithm>
#include <cstring>

#include "base/message.hpp"
#include "ops/geometry/requantize.hpp"

namespace marquet::cpu {

GateProduct::GateProduct(Lowering& lowering, const IntegerKernels& kernels, const std::vector<ValueId>& gates,
                         int64_t padded)
    : kernels_(kernels), depth_(lowering.type(gates.back()).shape[1]), initial_(gates.size() * padded) {
  filters_ = lowering.packed<IntegerFilters>(gates, formatted("integer gates {}", gates[0] == kNone), [&] {
    std::vector<uint8_t> stacked(checked_mul(width(), depth_));
    for (size_t gate = 0; gate < gates.size(); ++gate) {
      if (const Constant* weights = lowering.constant(gates[gate]))
        std::memcpy(&stacked[gate * padded * depth_], weights->bytes(), weights->count());
    }
    const ConvShape shape{.y = {}, .x = {}, .channels = depth_, .filters = width()};
    return std::make_shared<IntegerFilters>(
        pack_filters(kernels, kernels.mixed, shape,
                     {.data = stacked.data(), .zero_points = {0}, .filter_stride = depth_}));
  });
  for (int64_t step = 0; step < filters_->steps; ++step) offsets_.push_back(step * sizeof(int32_t));
}

bool GateProduct::fits_32_bits() const {
  return std::all_of(initial_.begin(), initial_.end(), [&](int64_t bias) {
    return std::abs(bias) + 255 * filters_->largest_total <= INT32_MAX;
  });
}

void GateProduct::multiply(const int32_t* rows, int64_t count, int32_t* sums) const {
  int64_t starts[kMostRows];
  for (int64_t i = 0; i < count; ++i) starts[i] = i * row_words() * int64_t{sizeof(int32_t)};
  kernels_.mixed.multiply({.a = reinterpret_cast<const uint8_t*>(rows),
                           .a_rows = starts,
                           .a_offsets = offsets_.data(),
                           .rows = count,
                           .steps = filters_->steps,
                           .run = filters_->steps,
                           .b = static_cast<const uint8_t*>(filters_->panels.get()),
                           .vectors = width() / kernels_.lanes,
                           .initial = initial_.data(),
                           .sums = {sums, width()}});
}

DynamicGateProduct::DynamicGateProduct(Lowering& lowering, const Target& target, ValueId weights,
                                       bool symmetric)
    : kernels_(quantize_kernels(target.isa)),
      columns_(lowering.type(weights).shape[0]),
      product_(lowering, integer_gemm_kernels(target.isa), {weights},
               round_up(columns_, integer_gemm_kernels(target.isa).lanes)),
      scale_(lowering.type(weights).quantization->scales[0]),
      symmetric_(symmetric) {}

void DynamicGateProduct::add(const float* row, float* sums) const {
  alignas(64) int32_t centred[kLargestSize / 2 + kSpareLanes];
  alignas(64) int32_t products[kLargestSize];
  const Span span = kernels_.span(row, product_.depth());
  const RowQuantization fit = fit_row(span.least, span.most, symmetric_);
  centred[product_.row_words() - 1] = 0;
  kernels_.encode({row, 0}, {1, product_.depth()},
                  {.storage = Storage::kInt16,
                   .scale = fit.scale,
                   .low = (symmetric_ ? -INT8_MAX : INT8_MIN) - fit.zero_point,
                   .high = INT8_MAX - fit.zero_point,
                   .ties_away = true},
                  {reinterpret_cast<uint8_t*>(centred), 0});
  product_.multiply(centred, 1, products);
  const float scale = scale_ * fit.scale;
  // Blocks of a fixed length let the compiler use vectors.
  constexpr int64_t kBlock = 8;
  int64_t i = 0;
  for (; i + kBlock <= columns_; i += kBlock) {
    for (int64_t lane = 0; lane < kBlock; ++lane)
      sums[i + lane] += scale * static_cast<float>(products[i + lane]);
  }
  for (; i < columns_; ++i) sums[i] += scale * static_cast<float>(products[i]);
}

}  // namespace marquet::cpu
