#include "backends/cpu/matmul/integer_product.hpp"

#include <algorithm>

#include "ops/geometry/requantize.hpp"

namespace marquet::cpu {

int32_t ZeroPoint::in(const Frame& frame, Storage storage) const {
  if (index < 0) return value;
  return storage == Storage::kInt8 ? int32_t{*frame.input<int8_t>(index)} : *frame.input<uint8_t>(index);
}

void cancel_zero_point(int32_t zero_point, const int32_t* weight_sums, std::span<int32_t> initial) {
  for (int32_t& sum : initial) sum = static_cast<int32_t>(sum - int64_t{zero_point} * *weight_sums++);
}

int64_t ProductKernel::plan_scratch() {
  int64_t list_bytes = 0;
  if (quantizes != Quantizes::kNo) {
    operand_bytes_ = input_pixels() * shape.channels;
    list_bytes = (params_by_row ? input_pixels() : 1) * sizeof(RowQuantParams);
  } else if (weights) {
    operand_bytes_ = checked_mul(convolver->filters->steps * 4, round_up(shape.filters, kernels->lanes));
    list_bytes = 2 * initial.size() * sizeof(int32_t);
  }
  operand_bytes_ = round_up(operand_bytes_, kScratchBytes);
  worker_bytes_ = round_up(convolver->scratch_bytes, kScratchBytes) + operand_bytes_ +
                  round_up(list_bytes, kScratchBytes);
  return checked_mul(worker_bytes_, part_threads);
}

void ProductKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  for (RowOperand* operand : {&input, &output, &residual, &late_residual, &weights})
    operand->bind(inputs, outputs);
  convolver->bind(quantizes == Quantizes::kNo ? input.stride() : shape.channels);
  finish.scales = scales.empty() ? nullptr : scales.data();
  finish.shifts = shifts.data();
  finish.weight_sums = convolver->filters->weight_sums.data();
  finish.table = table ? table->data() : nullptr;
}

void ProductKernel::run(const Frame& frame) const {
  uint8_t* const scratch = worker_bytes_ > 0 ? frame.scratch<uint8_t>() : nullptr;
  Threads(part_threads).for_each(std::ssize(parts), [&](int64_t index, int worker) {
    run_part(frame, index, scratch + worker * worker_bytes_);
  });
}

void ProductKernel::run_part(const Frame& frame, int64_t index, uint8_t* scratch) const {
  const int64_t first_row = index * shape.pixels();
  IntegerCall call{input.in(frame).from(parts[index].input, 0),
                   zero_point.in(frame, input_storage),
                   static_cast<const uint8_t*>(convolver->filters->panels.get()),
                   initial.data(),
                   finish,
                   scratch};
  call.finish.output = output.in<uint8_t>(frame).from(first_row, 0);
  if (finish.floats != nullptr) {
    call.finish.rest.residual = residual.in<const float>(frame).from(first_row, 0);
    call.finish.rest.late_residual = late_residual.in<const float>(frame).from(first_row, 0);
    call.finish.rest.slopes = slopes.in(frame);
  } else {
    call.finish.residual = residual.in(frame).from(first_row, 0);
  }
  const RowQuantParams params{common_scale.index() < 0 ? 1 : *common_scale.in(frame), call.zero_point};
  if (corrects) call.finish.row_params = {&params, 0};
  if (filter_scales.index() >= 0) call.finish.scales = filter_scales.in(frame);
  scratch += round_up(convolver->scratch_bytes, kScratchBytes);
  if (quantizes != Quantizes::kNo) quantize_input(call, scratch);
  if (weights) pack_weights(frame, parts[index].weights, call, scratch);
  convolver->run(call);
}

void ProductKernel::quantize_input(IntegerCall& call, uint8_t* scratch) const {
  const bool symmetric = quantizes == Quantizes::kSymmetric;
  const Rows<const float> reals{reinterpret_cast<const float*>(call.input.data), call.input.stride / 4};
  const Rows<uint8_t> stored{scratch, shape.channels};
  auto* const params = reinterpret_cast<RowQuantParams*>(scratch + operand_bytes_);
  const int64_t rows = params_by_row ? 1 : input_pixels();
  const int64_t run = reals.stride == shape.channels ? rows : 1;
  for (int64_t first = 0; first < input_pixels(); first += rows) {
    Span span{0, 0};
    for (int64_t row = first; row < first + rows; row += run) {
      const Span part = finish.kernels->span(reals.from(row, 0).data, run * shape.channels);
      span = {std::min(span.least, part.least), std::max(span.most, part.most)};
    }
    const RowQuantization fit = fit_row(span.least, span.most, symmetric);
    params[first] = {fit.scale, fit.zero_point};
    finish.kernels->encode(reals.from(first, 0), {rows, shape.channels},
                           {Storage::kInt8, fit.scale, fit.zero_point, symmetric ? -127 : -128, 127, true},
                           stored.from(first, 0));
  }
  call.input = {stored.data, stored.stride};
  call.zero_point = params[0].zero_point;
  call.finish.row_params = {params, params_by_row ? 1 : 0};
}

void ProductKernel::pack_weights(const Frame& frame, int64_t first_row, IntegerCall& call,
                                 uint8_t* scratch) const {
  auto* const sums = reinterpret_cast<int32_t*>(scratch + operand_bytes_);
  int32_t* const own_initial = sums + initial.size();
  kernels->pack_wide(weights.in(frame).from(first_row, 0), weight_storage,
                     weight_zero_point.in(frame, weight_storage), {shape.channels, shape.filters}, scratch,
                     sums);
  std::copy(initial.begin(), initial.end(), own_initial);
  cancel_zero_point((corrects ? 0 : call.zero_point) + shift_between(input_storage, convolver->multiplies),
                    sums, {own_initial, static_cast<size_t>(shape.filters)});
  call.panels = scratch;
  call.initial = own_initial;
  call.finish.weight_sums = sums;
}

}  // namespace marquet::cpu
