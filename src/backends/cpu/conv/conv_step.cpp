#include "backends/cpu/conv/conv_step.hpp"

#include "base/os/float_mode.hpp"

namespace marquet::cpu {

int64_t ConvKernel::scratch_bytes() const {
  if (pipeline) return pipeline->scratch_bytes();
  if (const std::optional<Requantizer>& requantizer = layers[0].requantizer)
    return checked_add(packed_at(), requantizer->biased_bytes(requantizer->list_size()));
  return checked_add(packed_at(),
                     packs() ? checked_mul(convolver->traits().packed_floats, sizeof(float)) : 0);
}

void ConvKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  const PixelAxes pixel_axes = even_pixels.value_or(PixelAxes{.input = -1, .output = -1});
  const auto pick = [](const Dims& given, const ImageAxes& axes, int pixel_axis) {
    ImageStrides strides = axes.pick(given);
    if (pixel_axis >= 0) strides.pixel = given[pixel_axis];
    return strides;
  };
  for (ConvLayer& layer : layers) {
    if (layer.residual.index() >= 0)
      layer.fixed.residual.strides = pick(inputs[layer.residual.index()], layer.axes, pixel_axes.output);
    if (layer.late_residual.index() >= 0)
      layer.fixed.late_residual.strides =
          pick(inputs[layer.late_residual.index()], layer.axes, pixel_axes.output);
  }
  const ImageStrides read = pick(inputs[input.index()], layers.front().axes, pixel_axes.input);
  layers.front().fixed.input.strides = read;
  layers.back().fixed.output.strides = pick(outputs[0], layers.back().axes, pixel_axes.output);
  pipeline ? pipeline->bind(read) : convolver->bind(read);
  has_scratch_ = scratch_bytes() > 0;
}

ConvCall ConvKernel::call_in(const Frame& frame, size_t index) const {
  const ConvLayer& layer = layers[index];
  ConvCall call = layer.fixed;
  if (index == 0) call.input.data = frame.input<void>(input.index());
  if (index + 1 == layers.size()) call.output.data = frame.output<void>();
  if (layer.residual.index() >= 0) call.residual.data = frame.input<void>(layer.residual.index());
  if (has_scratch_) call.scratch = frame.scratch<void>();
  call.filters = layer.filters.in(frame);
  call.prologue.scale = layer.scale.in(frame);
  call.prologue.shift = layer.shift.in(frame);
  call.bias = layer.bias.in(frame);
  call.slopes = layer.slopes.in(frame);
  call.late_residual.data = layer.late_residual.in(frame);
  return call;
}

void ConvKernel::run_pipeline(const Frame& frame) const {
  ConvCall calls[RowPipeline::kMostLayers];
  IntegerCall integers[RowPipeline::kMostLayers];
  for (size_t i = 0; i < layers.size(); ++i) {
    calls[i] = call_in(frame, i);
    if (const std::optional<Requantizer>& requantizer = layers[i].requantizer) {
      integers[i] = requantizer->call_in(frame);
      calls[i].integers = &integers[i];
    }
  }
  std::optional<SubnormalsAsZeros> flushing;
  if (!layers[0].requantizer) flushing.emplace();
  pipeline->run({calls, layers.size()}, frame.scratch<uint8_t>(),
                frame.output_count > 1 ? frame.output<float>(1) : nullptr);
}

void ConvKernel::run(const Frame& frame) const {
  if (pipeline) return run_pipeline(frame);
  if (const std::optional<Requantizer>& requantizer = layers[0].requantizer) {
    IntegerCall integers = requantizer->call_in(frame);
    ConvCall call = call_in(frame, 0);
    requantizer->add_bias(frame, {0, requantizer->list_size() - kSpareLanes},
                          call.scratch_as<uint8_t>() + packed_at(), integers);
    call.integers = &integers;
    return convolver->run(call);
  }
  const SubnormalsAsZeros flushing;
  ConvCall call = call_in(frame, 0);
  if (packs()) {
    auto* packed = reinterpret_cast<float*>(call.scratch_as<uint8_t>() + packed_at());
    convolver->pack(layers[0].filters.in(frame), packed, frame.threads);
    call.filters = packed;
  }
  convolver->run(call);
}

}  // namespace marquet::cpu
