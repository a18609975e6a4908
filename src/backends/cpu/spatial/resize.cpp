// Resize, as steps that each take one axis, or two that are neighbours in memory.

#include "ops/geometry/resize.hpp"

#include <utility>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/microkernels/copy.hpp"
#include "backends/cpu/microkernels/sampling.hpp"
#include "backends/cpu/spatial/line_resize.hpp"

namespace marquet::cpu {
namespace {

// Resamples the columns of each row, and perhaps the rows too. A pixel is all that lies inside the column
// axis.
class ResizeKernel final : public Kernel {
 public:
  ResizeKernel(const Target& target, const TensorType& output, Order order, int64_t pixel, bool blends,
               ResizedAxis rows, ResizedAxis columns)
      : copying_(copy_kernels(target.isa)),
        sampling_(sampling_kernels(target.isa)),
        halves_(output.dtype == DType::kFloat16 ? float16_kernels_for(target) : nullptr),
        images_(collapsed(output.shape, axis_bit(rows.number) | axis_bit(columns.number))),
        order_(order),
        pixel_(pixel),
        bytes_(dtype_size(output.dtype)),
        blends_(blends),
        rows_(std::move(rows)),
        columns_(std::move(columns)),
        threads_(threads_for(output.count(),
                             pixel < 4 ? 8
                             : blends  ? 2
                                       : 1,
                             target.threads)) {
    for (size_t place = images_.size() - 1; order[place] != columns_.number; --place)
      images_[order[place]] = 1;
  }

  int64_t scratch_bytes() const {
    return blends_ && rows_.number >= 0 ? threads_ * worker_elements() * bytes_ : 0;
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(images_, order_, {inputs[0], outputs[0]});
    x_ = {rows_.number < 0 ? 0 : inputs[0][rows_.number], inputs[0][columns_.number]};
    y_ = {rows_.number < 0 ? 0 : outputs[0][rows_.number], outputs[0][columns_.number]};
  }

  void run(const Frame& frame) const override {
    const int64_t height = rows_.filter.output;
    share_out(threads_, nest_.count() * height, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t row = line % height;
        const Nest::Tile at = nest_.at(line / height);
        const int64_t from = nest_.offset(0, at);
        const int64_t to = nest_.offset(1, at) + row * y_.row;
        if (blends_ && halves_ != nullptr) {
          blend_row(halves_->blend, frame, from, to, row, worker);
        } else if (blends_) {
          blend_row(sampling_.blend, frame, from, to, row, worker);
        } else {
          pick_row(frame, rows_.number < 0 ? from : from + rows_.filter.indices[row] * x_.row, to);
        }
      }
    });
  }

 private:
  struct Strides {
    int64_t row = 0;
    int64_t column = 0;
  };

  int64_t worker_elements() const { return round_up(columns_.filter.input * pixel_, kScratchBytes / bytes_); }

  void pick_row(const Frame& frame, int64_t from, int64_t to) const {
    const ResizeFilter& filter = columns_.filter;
    copying_.gather({filter.indices.data(), filter.output, pixel_ * bytes_, x_.column * bytes_,
                     y_.column * bytes_, 1, 0, 0},
                    frame.input<std::byte>(0) + from * bytes_, frame.output<std::byte>() + to * bytes_);
  }

  template <class T>
  void blend_row(void (*blend)(const Blend<T>&), const Frame& frame, int64_t from, int64_t to, int64_t row,
                 int worker) const {
    const ResizeFilter& across = columns_.filter;
    Rows<const T> pixels{frame.input<T>(0) + from, x_.column};
    if (rows_.number >= 0) {
      const ResizeFilter& down = rows_.filter;
      T* blended = frame.scratch<T>() + worker * worker_elements();
      blend({{pixels.data, x_.row},
             {blended},
             &down.indices[row * down.taps],
             &down.weights[row * down.taps],
             down.taps,
             1,
             across.input * pixel_});
      pixels = {blended, pixel_};
    }
    blend({pixels,
           {frame.output<T>() + to, y_.column},
           across.indices.data(),
           across.weights.data(),
           across.taps,
           across.output,
           pixel_});
  }

  const CopyKernels& copying_;
  const SamplingKernels& sampling_;
  const Float16Kernels* halves_;
  Dims images_;
  Order order_;
  int64_t pixel_;
  int64_t bytes_;
  bool blends_;
  ResizedAxis rows_;
  ResizedAxis columns_;
  int threads_;
  Nest nest_;
  Strides x_;
  Strides y_;
};

}  // namespace

bool lower_resize(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  ValueId source = node.inputs[0];
  const ValueId output = node.outputs[0];
  const bool blends = resize_mode_of(node) != ResizeMode::kNearest;
  TensorType type = lowering.type(source);
  const bool halves = is_half(lowering, target, source);
  const bool bytes = !type.quantization && (type.dtype == DType::kUint8 || type.dtype == DType::kInt8);
  if (type.count() == 0 || !stores_alike(lowering, source, output) ||
      (blends && !halves && !bytes && !is_f32(lowering, source)))
    return false;
  std::vector<ResizeFilter> filters = resize_filters_of(lowering.graph(), node);
  int64_t left = std::count_if(filters.begin(), filters.end(),
                               [](const ResizeFilter& filter) { return !filter.identity; });
  if (left == 0 || std::any_of(filters.begin(), filters.end(),
                               [](const ResizeFilter& filter) { return filter.extrapolates; })) {
    return false;
  }
  const Order order = lowering.order(source);
  const std::string_view stem = !blends  ? "resize_nearest"
                                : halves ? "resize_f16"
                                : bytes  ? "resize_bytes"
                                         : "resize_f32";
  AxisMask inside = 0;
  int64_t pixel = 1;
  for (int place = type.rank() - 1; left > 0; --place) {
    const int axis = order[place];
    if (!filters[axis].identity) {
      const bool by_lines = resizes_by_lines(type.dtype, blends, pixel, filters[axis]);
      // Pixels of a few bytes move slowly, so they are resampled first, and then whole rows.
      const bool takes_rows = place > 0 && !filters[order[place - 1]].identity &&
                              (by_lines || pixel * dtype_size(type.dtype) >= 16);
      // Bytes are rounded once, so they have one step.
      if (blends && bytes && (!by_lines || left > 1 + takes_rows)) return false;
      ResizedAxis rows;
      if (takes_rows) {
        rows = {order[place - 1],
                std::exchange(filters[order[place - 1]], {.identity = true, .indices = {}, .weights = {}})};
        type.shape[rows.number] = rows.filter.output;
        --left;
      }
      type.shape[axis] = filters[axis].output;
      const ValueId result = --left == 0 ? output : lowering.temporary(type);
      const AxisMask line = inside | axis_bit(axis);
      Step step{.nodes = {id},
                .inputs = {{source, order, ~(by_lines || (blends && takes_rows) ? line : inside)}},
                .outputs = {{result, order, ~(by_lines ? line : inside)}}};
      ResizedAxis columns{axis, std::move(filters[axis])};
      SizedKernel sized;
      if (by_lines) {
        sized = make_line_resize(target, type, order, pixel, std::move(rows), columns);
      } else {
        auto kernel = std::make_unique<ResizeKernel>(target, type, order, pixel, blends, std::move(rows),
                                                     std::move(columns));
        sized.scratch_bytes = kernel->scratch_bytes();
        sized.kernel = std::move(kernel);
      }
      step.scratch_bytes = sized.scratch_bytes;
      add_step(lowering, std::move(step), stem, copy_kernels(target.isa).isa, std::move(sized.kernel));
      source = result;
    }
    inside |= axis_bit(axis);
    pixel *= type.shape[axis];
  }
  return true;
}

}  // namespace marquet::cpu
