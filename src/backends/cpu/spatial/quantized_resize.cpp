#include "ops/geometry/resize.hpp"

#include <utility>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantization.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"

namespace marquet::cpu {
namespace {

// Linear interpolation along the two middle axes of [image][y][x][channel]. Each input row is resized along x
// once, and kept while output rows need it.
class QuantizedResizeKernel final : public Kernel {
 public:
  const QuantizeKernels* kernels = nullptr;
  int64_t images = 1;
  ResizeFilter y{.indices = {0}, .weights = {1}};
  ResizeFilter x = y;
  int64_t channels = 1;
  QuantParams from;
  QuantParams to;
  int threads = 1;

  int64_t row_floats() const { return round_up(std::max(x.input, x.output) * channels, 32); }

  void run(const Frame& frame) const override {
    const int64_t count = x.output * channels;
    share_out(threads, images * y.output, [&](int64_t begin, int64_t end, int worker) {
      float* const spare = frame.scratch<float>() + worker * 3 * row_floats();
      float* rows[] = {spare + row_floats(), spare + 2 * row_floats()};
      int64_t held[] = {-1, -1};
      for (int64_t row = begin; row < end; ++row) {
        const Taps taps(y, row % y.output);
        const int64_t top = row / y.output * y.input;
        if (held[1] == top + taps.indices[0]) {
          std::swap(rows[0], rows[1]);
          std::swap(held[0], held[1]);
        }
        for (const int i : {0, 1}) {
          const int64_t source = top + taps.indices[i];
          if (std::exchange(held[i], source) != source) resize_row(frame, source, spare, rows[i]);
        }
        uint8_t* const result = frame.output<uint8_t>() + row * count * size_of(to.storage);
        if (is_bytes(to)) {
          kernels->blend_to_bytes(rows[0], taps.weights[0] / to.scale, rows[1], taps.weights[1] / to.scale,
                                  count, to, result);
        } else {
          kernels->blend(rows[0], taps.weights[0], rows[1], taps.weights[1], count, spare);
          kernels->encode({spare, 0}, {1, count}, to, {result, 0});
        }
      }
    });
  }

 private:
  struct Taps {
    Taps(const ResizeFilter& filter, int64_t index)
        : indices{filter.indices[index * filter.taps], filter.indices[(index + 1) * filter.taps - 1]},
          weights{filter.weights[index * filter.taps], filter.taps == 1 ? 0 : filter.weights[2 * index + 1]} {
    }

    int64_t indices[2];
    float weights[2];
  };

  void resize_row(const Frame& frame, int64_t row, float* reals, float* resized) const {
    const int64_t count = x.input * channels;
    kernels->decode({frame.input<uint8_t>(0) + row * count * size_of(from.storage), 0}, from, {1, count},
                    {reals, 0});
    for (int64_t column = 0; column < x.output; ++column) {
      const Taps taps(x, column);
      kernels->blend(reals + taps.indices[0] * channels, taps.weights[0], reals + taps.indices[1] * channels,
                     taps.weights[1], channels, resized + column * channels);
    }
  }
};

}  // namespace

bool lower_quantized_resize(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const std::optional<QuantParams> from = quant_params_of(lowering, node.inputs[0]);
  const std::optional<QuantParams> to = quant_params_of(lowering, node.outputs[0]);
  if (!from || !to || (resize_mode_of(node) == ResizeMode::kNearest && same_steps(*from, *to))) return false;
  std::vector<ResizeFilter> filters = resize_filters_of(lowering.graph(), node);
  auto kernel = std::make_unique<QuantizedResizeKernel>();
  // The axes that are left alone stay outside the first resized one, or go inside the last.
  const Order given = lowering.order(node.inputs[0]);
  Dims outside;
  Dims inside;
  int resized = 0;
  for (size_t place = 0; place < filters.size(); ++place) {
    ResizeFilter& filter = filters[given[place]];
    (filter.identity && resized > 0 ? inside : outside).push_back(given[place]);
    if (filter.identity) {
      (resized > 0 ? kernel->channels : kernel->images) *= filter.input;
      continue;
    }
    if (filter.taps > 2 || filter.extrapolates || ++resized > 2) return false;
    if (resized == 2) kernel->y = std::move(kernel->x);
    kernel->x = std::move(filter);
  }
  if (resized == 0) std::swap(kernel->images, kernel->channels);
  for (const int64_t axis : inside) outside.push_back(axis);
  kernel->kernels = &quantize_kernels(target.isa);
  kernel->from = *from;
  kernel->to = *to;
  kernel->threads = threads_for(lowering.type(node.outputs[0]).count(), 3, target.threads);
  Step step{.nodes = {id},
            .inputs = {{node.inputs[0], Order(outside)}},
            .outputs = {{node.outputs[0], Order(outside)}},
            .scratch_bytes = checked_mul(kernel->row_floats(), 3 * sizeof(float) * kernel->threads)};
  const Isa isa = kernel->kernels->isa;
  return add_step(lowering, std::move(step), "resize_quantized", isa, std::move(kernel));
}

}  // namespace marquet::cpu
