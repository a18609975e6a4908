#include "backends/cpu/conv/pipeline.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/common/task_grid.hpp"

namespace marquet::cpu {
namespace {

// Rows start on a cache line, and pixels of floats on half a one. Narrower elements lie densely.
ImageStrides ring_strides(const LayerShape& reader) {
  const int64_t pixel = round_up(reader.channels, reader.element_bytes == sizeof(float) ? 8 : 1);
  return {0, round_up(reader.x.input * pixel, 64 / reader.element_bytes), pixel};
}

int64_t ring_bytes(const LayerShape& reader) {
  return reader.y.reach(1) * ring_strides(reader).row * reader.element_bytes;
}

// The first layer's rows that two threads both make, where their shares of an image meet.
int64_t overlap_of(std::span<const LayerShape> shapes) {
  int64_t overlap = 0;
  int64_t step = 1;
  for (const ConvShape& shape : shapes.subspan(1)) {
    overlap += std::max<int64_t>(shape.y.reach(1) - shape.y.stride, 0) * step;
    step *= shape.y.stride;
  }
  return overlap;
}

template <class T>
void pool_row(void (*pool)(const PoolRun<T>&), const ConvShape& shape, const ConvCall& call, int64_t n,
              int64_t y) {
  const auto inside = [](const ConvAxis& axis, int64_t output) {
    const int64_t start = output * axis.stride - axis.pad;
    const int64_t first = std::max<int64_t>(start, 0);
    return std::pair(first, std::min(start + axis.kernel, axis.input) - first);
  };
  auto [top, rows] = inside(shape.y, y);
  if (rows == call.input.ring) top = 0;
  const Rows<const T> first_row = call.input.pixels<T>(n, top, 0);
  const int64_t row_stride = call.input.pixels<T>(n, top + 1, 0).data - first_row.data;
  for (int64_t x = 0; x < shape.x.output;) {
    const auto [left, columns] = inside(shape.x, x);
    const int64_t alike =
        columns < shape.x.kernel ? 1 : (shape.x.input - left - columns) / shape.x.stride + 1;
    const int64_t pixels = std::min(alike, shape.x.output - x);
    pool({first_row.from(left, 0).data, shape.x.stride * first_row.stride, rows, row_stride, columns,
          first_row.stride, call.output.pixels<T>(n, y, x), pixels, shape.channels, 1});
    x += pixels;
  }
}

void average(const SamplingKernels& kernels, Rows<const float> rows, int64_t count, int64_t channels,
             float* mean) {
  kernels.pool_average({.x = rows.data,
                        .window_stride = 0,
                        .tap_rows = 1,
                        .tap_row_stride = 0,
                        .tap_columns = count,
                        .tap_column_stride = rows.stride,
                        .y = {mean, channels},
                        .pixels = 1,
                        .channels = channels,
                        .divisor = static_cast<float>(count)});
}

}  // namespace

bool RowPipeline::reads_rings(const ConvShape& shape) {
  if (shape.y.stride > 2 || shape.y.reach(1) > 7) return false;
  if (shape.depthwise()) return shape.filters == shape.channels;
  return shape.taps() == 1 && shape.groups == 1 && !shape.y.padded() && !shape.x.padded();
}

bool RowPipeline::pays(std::span<const LayerShape> shapes, int threads) {
  const int64_t l2 = cache_sizes().l2;
  const LayerShape& first = shapes.front();
  const LayerShape& last = shapes.back();
  // Winograd, for one, saves more than the cache would.
  const bool starts =
      reads_rings(first) || (first.groups == 1 && (first.channels <= kMostPlanes || first.x.stride > 1));
  const int64_t between = last.batch * last.y.input * last.x.input * last.channels * last.element_bytes;
  if (shapes.size() > kMostLayers || !starts || !reads_rings(last) || between / threads < l2) return false;
  // A short row reads all of its weights for few pixels, which only a trip to memory outweighs.
  const int64_t least_width = (between / threads < 3 * l2 ? 4 : 2) * kTileRows;
  int64_t resident = 0;
  for (const LayerShape& shape : shapes) {
    if (shape.x.output < least_width && !shape.depthwise()) return false;
    resident += shape.filters * shape.taps() * shape.channels / shape.groups * shape.element_bytes;
    if (&shape != &first) resident += ring_bytes(shape);
  }
  const int64_t meetings = threads - std::gcd(threads, first.batch);
  return resident <= l2 * 3 / 4 && overlap_of(shapes) * meetings * 16 <= first.batch * first.y.output;
}

bool RowPipeline::can_pool(const ConvShape& shape) {
  // Up to three rows of a ring lie evenly spaced in some order, and no window may be all padding.
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel <= 3 && axis.dilation == 1 && axis.pad < axis.kernel &&
           (axis.output - 1) * axis.stride - axis.pad < axis.input;
  };
  return shape.depthwise() && fits(shape.y) && fits(shape.x);
}

RowPipeline::RowPipeline(Isa isa, std::span<const LayerShape> shapes, int threads)
    : sampling_(sampling_kernels(isa)), halves_(float16_kernels(isa)) {
  // Loading and storing a result take as long as this many multiply-adds.
  constexpr int64_t kOutputOperations = 8;
  // A share that another thread takes over costs an overlap.
  constexpr int64_t kLeastOverlapsInShare = 4;
  double operations = 0;
  for (const LayerShape& shape : shapes) {
    layers_.push_back({.shape = shape});
    operations +=
        product_operations(shape.pixels(), shape.taps() * shape.channels / shape.groups + kOutputOperations,
                           divide_up(shape.filters, gemm_kernels(isa).lanes));
  }
  const int64_t rows = shapes.back().batch * shapes.back().y.output;
  threads_ = static_cast<int>(std::min<int64_t>(threads_worth(operations, threads), rows));
  const int64_t affordable = shapes.front().batch * shapes.front().y.output /
                             std::max<int64_t>(overlap_of(shapes) * kLeastOverlapsInShare, 1);
  shares_ = threads_ == 1
                ? 1
                : threads_ * std::clamp<int64_t>(std::min(affordable, rows) / threads_, 1, kTasksPerThread);
}

void RowPipeline::add(std::shared_ptr<Convolver> convolver) {
  Layer& layer = layers_[added_];
  layer.ring_at = thread_bytes_;
  layer.scratch_at = round_up(layer.ring_at + (added_ == 0 ? 0 : ring_bytes(layer.shape)), kScratchBytes);
  thread_bytes_ =
      round_up(layer.scratch_at + (convolver ? convolver->traits().scratch_bytes : 0), kScratchBytes);
  layer.convolver = std::move(convolver);
  ++added_;
}

// After the threads' own comes the mean of each row.
int64_t RowPipeline::scratch_bytes() const {
  const ConvShape& last = layers_.back().shape;
  const int64_t means = averages_ ? last.batch * last.y.output * last.filters : 0;
  return checked_add(checked_mul(thread_bytes_, threads_), checked_mul(means, sizeof(float)));
}

void RowPipeline::bind(const ImageStrides& input) {
  for (Layer& layer : layers_) {
    if (layer.convolver)
      layer.convolver->bind(&layer == &layers_.front() ? input : ring_strides(layer.shape));
  }
}

void RowPipeline::run(std::span<const ConvCall> calls, uint8_t* scratch, float* means) const {
  const ConvShape& last = layers_.back().shape;
  const int64_t height = last.y.output;
  auto* const row_means = reinterpret_cast<float*>(scratch + threads_ * thread_bytes_);
  for (int worker = 0; worker < threads_; ++worker)
    new (scratch + worker * thread_bytes_) Progress{.image = -1, .next_rows = {}};
  Threads(threads_).for_each(shares_, [&](int64_t share, int worker) {
    uint8_t* own = scratch + worker * thread_bytes_;
    ConvCall linked[kMostLayers];
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      linked[i] = calls[i];
      linked[i].scratch = own + layer.scratch_at;
      if (i == 0) continue;
      linked[i - 1].output = {own + layer.ring_at, ring_strides(layer.shape), layer.shape.y.reach(1)};
      linked[i].input = {own + layer.ring_at, ring_strides(layer.shape), layer.shape.y.reach(1)};
    }
    auto& progress = *reinterpret_cast<Progress*>(own);
    int64_t& next = progress.next_rows[layers_.size() - 1];
    const int64_t end = last.batch * height * (share + 1) / shares_;
    for (int64_t row = last.batch * height * share / shares_; row < end;) {
      const int64_t count = std::min(end - row, height - row % height);
      if (progress.image != row / height || next != row % height) {
        progress = {.image = row / height, .next_rows = {}};
        next = row % height;
      }
      run_rows({linked, layers_.size()}, next + count, progress, row_means);
      row += count;
    }
  });
  for (int64_t n = 0; averages_ && n < last.batch; ++n)
    average(sampling_, {row_means + n * height * last.filters, last.filters}, height, last.filters,
            means + n * last.filters);
}

// A layer makes its next row as soon as the one before has made all that it reads, and no sooner does that
// one go on.
void RowPipeline::run_rows(std::span<const ConvCall> calls, int64_t end, Progress& progress,
                           float* row_means) const {
  const size_t last = layers_.size() - 1;
  const int64_t n = progress.image;
  int64_t* const next = progress.next_rows;
  for (size_t i = last; next[last] < end;) {
    const LayerShape& shape = layers_[i].shape;
    const int64_t top = next[i] * shape.y.stride - shape.y.pad;
    if (i > 0) next[i - 1] = std::max(next[i - 1], top);
    if (i > 0 && next[i - 1] < std::min(top + shape.y.reach(1), shape.y.input)) {
      --i;
      continue;
    }
    const int64_t y = next[i]++;
    if (layers_[i].convolver) {
      layers_[i].convolver->run_row(calls[i], n, y);
    } else if (shape.element_bytes == sizeof(float)) {
      pool_row(sampling_.pool_max, shape, calls[i], n, y);
    } else {
      pool_row(halves_->pool_max, shape, calls[i], n, y);
    }
    if (i == last && averages_) {
      const Rows<float> made = calls[i].output.pixels(n, y, 0);
      average(sampling_, {made.data, made.stride}, shape.x.output, shape.filters,
              row_means + (n * shape.y.output + y) * shape.filters);
    }
    i = std::min(i + 1, last);
  }
}

}  // namespace marquet::cpu
