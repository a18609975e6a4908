// GridSample, of which each result is a weighted sum of a few pixels, and AffineGrid.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/sampling.hpp"
#include "ops/geometry/samplers.hpp"

namespace marquet::cpu {
namespace {

constexpr int kMostAxes = 3;

// Lists the pixels and weights of a block of points, and then applies them: to vectors of channels if the
// images are channels-last, or else to each plane in turn.
template <class T>
class GridKernel final : public Kernel {
 public:
  GridKernel(const Lowering& lowering, const Target& target, const Node& node, bool channels_last)
      : kernels_(sampling_kernels(target.isa)),
        sampler_(node, dtype_of<T>()),
        sizes_(std::span(lowering.type(node.inputs[0]).shape).subspan(2)),
        channels_last_(channels_last) {
    const TensorType& output = lowering.type(node.outputs[0]);
    items_ = output.shape[0];
    channels_ = output.shape[1];
    points_ = output.count() / items_ / channels_;
    pixels_ = element_count(sizes_);
    for (size_t axis = 0; axis < sizes_.size(); ++axis) most_taps_ *= sampler_.width();
    threads_ =
        threads_for(items_ * points_, static_cast<double>(most_taps_ * (32 + channels_)), target.threads);
  }

  void run(const Frame& frame) const override {
    const int64_t each = kEntries / most_taps_;
    const int64_t blocks = divide_up(points_, each);
    share_out(threads_, items_ * blocks, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t first = block % blocks * each;
        sample(frame, block / blocks, first, std::min(each, points_ - first));
      }
    });
  }

 private:
  static constexpr int64_t kEntries = 512;

  // A point lists its coordinates from the last axis to the first. Returns the number of taps.
  int locate(const T* place, int64_t* pixels, T* weights) const {
    const auto rank = static_cast<int>(sizes_.size());
    const Taps across = sampler_.taps(place[0], sizes_[rank - 1]);
    int count = across.count;
    for (int i = 0; i < count; ++i) {
      pixels[i] = across.indices[i];
      weights[i] = static_cast<T>(across.weights[i]);
    }
    int64_t stride = 1;
    for (int axis = 1; axis < rank; ++axis) {
      stride *= sizes_[rank - axis];
      const Taps taps = sampler_.taps(place[axis], sizes_[rank - 1 - axis]);
      for (int tap = taps.count; tap-- > 0;) {
        for (int i = 0; i < count; ++i) {
          pixels[tap * count + i] = pixels[i] + taps.indices[tap] * stride;
          weights[tap * count + i] = weights[i] * static_cast<T>(taps.weights[tap]);
        }
      }
      count *= taps.count;
    }
    return count;
  }

  // The same, quickly, for a linear sample whose pixels all lie inside the image. False for any other.
  template <int kRank>
  bool locate_inside(const T* place, int64_t* pixels, T* weights) const {
    int64_t strides[kRank];
    T shares[kRank];
    int64_t corner = 0;
    _Pragma("GCC unroll 3") for (int axis = 0; axis < kRank; ++axis) {
      const auto size = static_cast<double>(sizes_[kRank - 1 - axis]);
      const double x = sampler_.position(place[axis], size);
      if (!(x >= 0 && x < size - 1)) return false;
      const auto index = static_cast<int64_t>(x);
      strides[axis] = axis == 0 ? 1 : strides[axis - 1] * sizes_[kRank - axis];
      shares[axis] = static_cast<T>(x - static_cast<double>(index));
      corner += index * strides[axis];
    }
    _Pragma("GCC unroll 8") for (int tap = 0; tap < 1 << kRank; ++tap) {
      int64_t pixel = corner;
      T weight = 1;
      _Pragma("GCC unroll 3") for (int axis = 0; axis < kRank; ++axis) {
        const bool is_next = (tap >> axis & 1) != 0;
        pixel += is_next ? strides[axis] : 0;
        weight *= is_next ? shares[axis] : 1 - shares[axis];
      }
      pixels[tap] = pixel;
      weights[tap] = weight;
    }
    return true;
  }

  void sample(const Frame& frame, int64_t item, int64_t first, int64_t points) const {
    int64_t pixels[kEntries];
    T weights[kEntries];
    uint8_t counts[kEntries];
    const int64_t most = most_taps_;
    const T* place = frame.input<T>(1) + (item * points_ + first) * std::ssize(sizes_);
    const size_t linear_axes = sampler_.width() == 2 ? sizes_.size() : 0;
    for (int64_t point = 0, at = 0; point < points; ++point, at += most, place += sizes_.size()) {
      const bool is_inside = linear_axes == 2
                                 ? locate_inside<2>(place, pixels + at, weights + at)
                                 : linear_axes == 3 && locate_inside<3>(place, pixels + at, weights + at);
      counts[point] = is_inside ? most : locate(place, pixels + at, weights + at);
    }
    const T* image = frame.input<T>(0) + item * channels_ * pixels_;
    T* results = frame.output<T>() + item * channels_ * points_;
    if constexpr (std::is_same_v<T, float>) {
      for (int64_t point = 0; channels_last_ && point < points; ++point) {
        float* to = results + (first + point) * channels_;
        if (counts[point] == 0) {
          std::fill_n(to, channels_, 0.0F);
        } else {
          kernels_.blend({{image, channels_},
                          {to},
                          pixels + point * most,
                          weights + point * most,
                          counts[point],
                          1,
                          channels_});
        }
      }
    }
    if (channels_last_) return;
    const auto take_planes = [&]<int kPlanes>(int64_t channel) {
      const int64_t area = pixels_;
      const int64_t stride = points_;
      for (int64_t point = 0; point < points; ++point) {
        T sums[kPlanes] = {};
        for (int64_t at = point * most, end = at + counts[point]; at < end; ++at) {
          const T* x = image + channel * area + pixels[at];
          _Pragma("GCC unroll 4") for (int i = 0; i < kPlanes; ++i) sums[i] += weights[at] * x[i * area];
        }
        _Pragma("GCC unroll 4") for (int i = 0; i < kPlanes; ++i)
            results[(channel + i) * stride + first + point] = sums[i];
      }
    };
    int64_t channel = 0;
    for (; channel + 4 <= channels_; channel += 4) take_planes.template operator()<4>(channel);
    if (channel + 3 == channels_) return take_planes.template operator()<3>(channel);
    for (; channel < channels_; ++channel) take_planes.template operator()<1>(channel);
  }

  const SamplingKernels& kernels_;
  GridSampler sampler_;
  Dims sizes_;
  bool channels_last_;
  int64_t items_;
  int64_t channels_;
  int64_t points_;
  int64_t pixels_;
  int64_t most_taps_ = 1;
  int threads_;
};

template <class T>
class AffineGridKernel final : public Kernel {
 public:
  AffineGridKernel(const Target& target, const Node& node, const TensorType& output)
      : rank_(output.shape.back()), threads_(threads_for(output.count(), 4, target.threads)) {
    const bool corners = node.integer("align_corners") != 0;
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const auto size = static_cast<double>(output.shape[rank_ - axis]);
      for (int64_t index = 0; index < output.shape[rank_ - axis]; ++index) {
        const auto i = static_cast<double>(index);
        places_[axis].push_back(
            static_cast<T>((corners ? 2 * i / std::max(size - 1, 1.0) : (2 * i + 1) / size) - 1));
      }
    }
    lines_ = output.count() / rank_ / std::ssize(places_[0]);
  }

  void run(const Frame& frame) const override {
    share_out(threads_, lines_, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) rank_ == 2 ? fill<2>(frame, line) : fill<3>(frame, line);
    });
  }

 private:
  template <int kRank>
  void fill(const Frame& frame, int64_t line) const {
    T* to = frame.output<T>() + line * std::ssize(places_[0]) * kRank;
    T point[kRank] = {};
    for (int axis = 1; axis < kRank; line /= std::ssize(places_[axis++]))
      point[axis] = places_[axis][line % places_[axis].size()];
    T slopes[kRank];
    T offsets[kRank];
    for (int row = 0; row < kRank; ++row) {
      const T* theta = frame.input<T>(0) + (line * kRank + row) * (kRank + 1);
      slopes[row] = theta[0];
      offsets[row] = theta[kRank];
      for (int axis = 1; axis < kRank; ++axis) offsets[row] += theta[axis] * point[axis];
    }
    for (const T x : places_[0]) {
      _Pragma("GCC unroll 3") for (int row = 0; row < kRank; ++row) to[row] = slopes[row] * x + offsets[row];
      to += kRank;
    }
  }

  int64_t rank_;
  int threads_;
  int64_t lines_ = 0;
  std::vector<T> places_[kMostAxes];  // From the last axis to the first.
};

}  // namespace

bool lower_grid_sample(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& images = lowering.type(node.inputs[0]);
  const bool singles = is_all_f32(lowering, node);
  const bool doubles =
      images.dtype == DType::kFloat64 && lowering.type(node.inputs[1]).dtype == DType::kFloat64;
  if (!(singles || doubles) || images.rank() > kMostAxes + 2 || images.count() == 0) return false;
  constexpr int64_t kManyChannels = 8;
  const bool channels_last = singles && images.shape[1] >= kManyChannels;
  const Order order = channels_last ? Order::channels_last(images.rank()) : Order();
  Step step{.nodes = {id},
            .inputs = {{node.inputs[0], order}, {node.inputs[1]}},
            .outputs = {{node.outputs[0], order}}};
  const auto add_as = [&]<class T>(T, const char* stem) {
    return add_step(lowering, std::move(step), stem, sampling_kernels(target.isa).isa,
                    std::make_unique<GridKernel<T>>(lowering, target, node, channels_last));
  };
  return singles ? add_as(float{}, "grid_sample_f32") : add_as(double{}, "grid_sample_f64");
}

bool lower_affine_grid(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& output = lowering.type(node.outputs[0]);
  const auto add_as = [&]<class T>(T) {
    return output.dtype == dtype_of<T>() && lowering.type(node.inputs[0]).dtype == output.dtype &&
           add_step(lowering, {.nodes = {id}, .inputs = {{node.inputs[0]}}, .outputs = {{node.outputs[0]}}},
                    "affine_grid", Isa::kScalar, std::make_unique<AffineGridKernel<T>>(target, node, output));
  };
  return add_as(float{}) || add_as(double{});
}

}  // namespace marquet::cpu
