#include "backends/cpu/spatial/line_resize.hpp"

#include <numeric>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/planes.hpp"

namespace marquet::cpu {
namespace {

class LineResizeKernel final : public Kernel {
 public:
  LineResizeKernel(const Target& target, const TensorType& output, Order order, int64_t pixel,
                   ResizedAxis rows, const ResizedAxis& columns)
      : kernels_(planes_kernels(target.isa)),
        sample_(output.dtype == DType::kUint8  ? Sample::kUint8
                : output.dtype == DType::kInt8 ? Sample::kInt8
                                               : Sample::kFloat32),
        bytes_(dtype_size(output.dtype)),
        images_(output.shape),
        order_(order),
        rows_(std::move(rows)),
        length_(columns.filter.input * pixel),
        outputs_(columns.filter.output * pixel),
        taps_(columns.filter.taps),
        threads_(threads_for(output.count(), 2.0 * static_cast<double>(taps_ + rows_.filter.taps),
                             target.threads)) {
    size_t place = images_.size();
    do {
      images_[order[--place]] = 1;
    } while (order[place] != columns.number);
    // Rows that are left alone still share a call.
    if (rows_.number < 0 && place > 0) {
      rows_ = {order[place - 1], {.output = images_[order[place - 1]], .indices = {}, .weights = {}}};
      rows_.filter.indices.resize(rows_.filter.output);
      std::iota(rows_.filter.indices.begin(), rows_.filter.indices.end(), 0);
    }
    if (rows_.number < 0) {
      rows_.filter.indices = {0};
    } else {
      images_[rows_.number] = 1;
    }
    doubles_ = taps_ == 1 && pixel == 1 && outputs_ == 2 * length_;
    for (int64_t i = 0; doubles_ && i < outputs_; ++i) doubles_ = columns.filter.indices[i] == i / 2;
    spread(columns.filter, pixel);
  }

  int64_t scratch_bytes() const { return threads_ * worker_floats() * int64_t{sizeof(float)}; }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(images_, order_, {inputs[0], outputs[0]});
    x_row_ = rows_.number < 0 ? 0 : inputs[0][rows_.number];
    y_row_ = rows_.number < 0 ? 0 : outputs[0][rows_.number];
  }

  void run(const Frame& frame) const override {
    const ResizeFilter& down = rows_.filter;
    share_out(threads_, nest_.count() * down.output, [&](int64_t begin, int64_t end, int worker) {
      while (begin < end) {
        const int64_t row = begin % down.output;
        const int64_t rows = std::min(down.output - row, end - begin);
        const Nest::Tile at = nest_.at(begin / down.output);
        kernels_.resize_rows({.sample = sample_,
                              .x = frame.input<std::byte>(0) + nest_.offset(0, at) * bytes_,
                              .x_stride = x_row_,
                              .length = length_,
                              .indices = &down.indices[row * down.taps],
                              .weights = down.taps > 1 ? &down.weights[row * down.taps] : nullptr,
                              .taps = down.taps,
                              .across = {.outputs = outputs_,
                                         .taps = taps_,
                                         .indices = indices_.data(),
                                         .weights = taps_ > 1 ? weights_.data() : nullptr,
                                         .starts = starts_.empty() ? nullptr : starts_.data(),
                                         .doubles = doubles_},
                              .y = frame.output<std::byte>() + (nest_.offset(1, at) + row * y_row_) * bytes_,
                              .y_stride = y_row_,
                              .rows = rows,
                              .lines = frame.scratch<float>() + worker * worker_floats()});
        begin += rows;
      }
    });
  }

 private:
  int64_t worker_floats() const { return round_up(kResizedAtOnce * (length_ + kLineSlack), 32); }

  // Makes the tables of a LineFilter, from a filter of whole pixels.
  void spread(const ResizeFilter& filter, int64_t pixel) {
    const int64_t lanes = kernels_.lanes;
    indices_.reserve(round_up(outputs_, lanes) * taps_);
    bool is_local = true;
    for (int64_t first = 0; first < outputs_; first += lanes) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t lane = 0; lane < lanes; ++lane) {
          const int64_t output = std::min(first + lane, outputs_ - 1);
          const int64_t entry = output / pixel * taps_ + tap;
          indices_.push_back(static_cast<int32_t>(filter.indices[entry] * pixel + output % pixel));
          if (taps_ > 1) weights_.push_back(filter.weights[entry]);
        }
      }
      const auto [low, high] = std::ranges::minmax(std::span(indices_).last(lanes * taps_));
      starts_.push_back(static_cast<int32_t>(std::min<int64_t>(low, std::max<int64_t>(length_ - lanes, 0))));
      is_local &= high - low < lanes;
    }
    if (!is_local) return starts_.clear();
    for (size_t entry = 0; entry < indices_.size(); ++entry)
      indices_[entry] -= starts_[entry / (lanes * taps_)];
  }

  const PlaneKernels& kernels_;
  Sample sample_;
  int64_t bytes_;
  Dims images_;
  Order order_;
  ResizedAxis rows_;
  int64_t length_;
  int64_t outputs_;
  int64_t taps_;
  int threads_;
  bool doubles_;
  std::vector<int32_t> indices_;
  std::vector<float> weights_;
  std::vector<int32_t> starts_;
  Nest nest_;
  int64_t x_row_ = 0;
  int64_t y_row_ = 0;
};

}  // namespace

bool resizes_by_lines(DType dtype, bool blends, int64_t pixel, const ResizeFilter& columns) {
  // The tables have an entry for each tap of each element of a row.
  constexpr double kMostEntries = 1 << 22;
  const auto longest = static_cast<double>(std::max(columns.input, columns.output * columns.taps));
  if (longest * static_cast<double>(pixel) > kMostEntries) return false;
  if (dtype == DType::kUint8 || dtype == DType::kInt8) return blends;
  // Elements that are only picked pass through floats unchanged.
  return dtype_size(dtype) == sizeof(float) && pixel < 4;
}

SizedKernel make_line_resize(const Target& target, const TensorType& output, Order order, int64_t pixel,
                             ResizedAxis rows, const ResizedAxis& columns) {
  auto kernel = std::make_unique<LineResizeKernel>(target, output, order, pixel, std::move(rows), columns);
  const int64_t scratch_bytes = kernel->scratch_bytes();
  return {.kernel = std::move(kernel), .scratch_bytes = scratch_bytes};
}

}  // namespace marquet::cpu
