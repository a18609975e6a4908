#include "backends/cpu/conv/pipeline.hpp"

#include <algorithm>
#include <numeric>

namespace marquet::cpu {
namespace {

// Pixels start on half a cache line, whatever their number of channels.
ImageStrides ring_strides(const ConvShape& reader) {
  const int64_t pixel = round_up(reader.channels, 8);
  return {0, round_up(reader.x.input * pixel, 16), pixel};
}

int64_t ring_floats(const ConvShape& reader) { return reader.y.reach(1) * ring_strides(reader).row; }

bool reads_rings(const ConvShape& shape) {
  if (shape.y.stride > 2 || shape.y.reach(1) > 7) return false;
  if (shape.depthwise()) return shape.filters == shape.channels;
  return shape.taps() == 1 && shape.groups == 1 && !shape.y.padded() && !shape.x.padded();
}

}  // namespace

bool RowPipeline::pays(std::span<const ConvShape> shapes, int threads) {
  const int64_t l2_floats = cache_sizes().l2 / sizeof(float);
  const ConvShape& first = shapes.front();
  const ConvShape& last = shapes.back();
  // Winograd, for one, saves more than the cache would.
  const bool starts =
      reads_rings(first) || (first.groups == 1 && (first.channels <= kMostPlanes || first.x.stride > 1));
  const int64_t between = last.batch * last.y.input * last.x.input * last.channels;
  if (shapes.size() > kMostLayers || !starts || !reads_rings(last) || between / threads < l2_floats)
    return false;
  // A short row reads all of its weights for few pixels, which only a trip to memory outweighs.
  const int64_t least_width = (between / threads < 3 * l2_floats ? 4 : 2) * kTileRows;
  int64_t resident = 0;
  // The first layer's rows that two threads both make, where their shares of an image meet.
  int64_t overlap = 0;
  int64_t step = 1;
  for (const ConvShape& shape : shapes) {
    if (shape.x.output < least_width && !shape.depthwise()) return false;
    resident += shape.filters * shape.taps() * shape.channels / shape.groups;
    if (&shape == &first) continue;
    resident += ring_floats(shape);
    overlap += std::max<int64_t>(shape.y.reach(1) - shape.y.stride, 0) * step;
    step *= shape.y.stride;
  }
  const int64_t meetings = threads - std::gcd(threads, first.batch);
  return resident <= l2_floats * 3 / 4 && overlap * meetings * 16 <= first.batch * first.y.output;
}

std::shared_ptr<const Convolver> RowPipeline::add(ConvProblem problem) {
  problem.by_rows = true;
  problem.threads = 1;
  append(problem.shape, plan_convolution(problem));
  return layers_.back().convolver;
}

bool RowPipeline::can_pool(const ConvShape& shape) {
  // Up to three rows of a ring lie evenly spaced in some order, and no window may be all padding.
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel <= 3 && axis.dilation == 1 && axis.pad < axis.kernel &&
           (axis.output - 1) * axis.stride - axis.pad < axis.input;
  };
  return shape.depthwise() && fits(shape.y) && fits(shape.x);
}

void RowPipeline::add_max_pool(const ConvShape& shape) { append(shape, nullptr); }

void RowPipeline::append(const ConvShape& shape, std::shared_ptr<Convolver> convolver) {
  const int64_t ring_at = thread_floats_;
  const int64_t scratch_at = ring_at + (layers_.empty() ? 0 : ring_floats(shape));
  const int64_t own_bytes = convolver ? convolver->traits().scratch_bytes : 0;
  thread_floats_ = round_up(scratch_at + divide_up(own_bytes, sizeof(float)), kScratchFloats);
  layers_.push_back({shape, std::move(convolver), ring_at, scratch_at});
}

void RowPipeline::bind(const ImageStrides& input) {
  for (Layer& layer : layers_) {
    if (layer.convolver)
      layer.convolver->bind(&layer == &layers_.front() ? input : ring_strides(layer.shape));
  }
}

void RowPipeline::pool_row(const ConvShape& shape, const ConvCall& call, int64_t n, int64_t y) const {
  const auto inside = [](const ConvAxis& axis, int64_t output) {
    const int64_t start = output * axis.stride - axis.pad;
    const int64_t first = std::max<int64_t>(start, 0);
    return std::pair(first, std::min(start + axis.kernel, axis.input) - first);
  };
  auto [top, rows] = inside(shape.y, y);
  if (rows == call.input.ring) top = 0;
  const Rows<const float> first_row = call.input.pixels(n, top, 0);
  const int64_t row_stride = call.input.pixels(n, top + 1, 0).data - first_row.data;
  for (int64_t x = 0; x < shape.x.output;) {
    const auto [left, columns] = inside(shape.x, x);
    const int64_t alike =
        columns < shape.x.kernel ? 1 : (shape.x.input - left - columns) / shape.x.stride + 1;
    const int64_t pixels = std::min(alike, shape.x.output - x);
    sampling_.pool_max({first_row.from(left, 0).data, shape.x.stride * first_row.stride, rows, row_stride,
                        columns, first_row.stride, call.output.pixels(n, y, x), pixels, shape.channels, 1});
    x += pixels;
  }
}

void RowPipeline::run(std::span<const ConvCall> calls, float* scratch) const {
  const ConvShape& last = layers_.back().shape;
  const int64_t height = last.y.output;
  const int64_t shares = last.batch % threads_ == 0 ? last.batch : threads_;
  Threads(threads_).for_each(shares, [&](int64_t share, int worker) {
    float* own = scratch + worker * thread_floats_;
    ConvCall linked[kMostLayers];
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      linked[i] = calls[i];
      linked[i].scratch = own + layer.scratch_at;
      if (i == 0) continue;
      linked[i - 1].output = {own + layer.ring_at, ring_strides(layer.shape), layer.shape.y.reach(1)};
      linked[i].input = {own + layer.ring_at, ring_strides(layer.shape), layer.shape.y.reach(1)};
    }
    const int64_t end = last.batch * height * (share + 1) / shares;
    for (int64_t row = last.batch * height * share / shares; row < end;) {
      const int64_t count = std::min(end - row, height - row % height);
      run_rows({linked, layers_.size()}, row / height, row % height, row % height + count);
      row += count;
    }
  });
}

// A layer makes its next row as soon as the one before has made all that it reads, and no sooner does that
// one go on.
void RowPipeline::run_rows(std::span<const ConvCall> calls, int64_t n, int64_t begin, int64_t end) const {
  const size_t last = layers_.size() - 1;
  int64_t next[kMostLayers] = {};
  next[last] = begin;
  for (size_t i = last; next[last] < end;) {
    const ConvAxis& axis = layers_[i].shape.y;
    const int64_t top = next[i] * axis.stride - axis.pad;
    if (i > 0) next[i - 1] = std::max(next[i - 1], top);
    if (i > 0 && next[i - 1] < std::min(top + axis.reach(1), axis.input)) {
      --i;
    } else {
      const Layer& layer = layers_[i];
      layer.convolver ? layer.convolver->run_row(calls[i], n, next[i])
                      : pool_row(layer.shape, calls[i], n, next[i]);
      ++next[i];
      i = std::min(i + 1, last);
    }
  }
}

}  // namespace marquet::cpu
