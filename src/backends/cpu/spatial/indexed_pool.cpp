// MaxPool that also says where each maximum lies, or whose elements are not float32; and MaxUnpool.

#include <cstring>
#include <limits>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/spatial/pool_windows.hpp"

namespace marquet::cpu {
namespace {

// Its operands are row-major, so an element's offset is the index that the operator reports.
template <class T>
class IndexedPoolKernel final : public Kernel {
 public:
  IndexedPoolKernel(const Target& target, const Spatial& spatial, const std::array<SpatialAxis, 3>& axes)
      : axes_(axes),
        planes_(spatial.batch * (spatial.channels_last ? 1 : spatial.channels)),
        channels_(spatial.channels_last ? spatial.channels : 1),
        threads_(threads_for(planes_ * channels_ * spatial.product(&SpatialAxis::output),
                             8.0 * static_cast<double>(spatial.product(&SpatialAxis::kernel)),
                             target.threads)) {
    for (int64_t column = 0; column < axes[2].output; ++column)
      column_taps_.push_back(axes[2].taps_of(column));
  }

  void run(const Frame& frame) const override {
    share_out(threads_, planes_ * axes_[0].output * axes_[1].output, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) pool_row(frame, line);
    });
  }

 private:
  void pool_row(const Frame& frame, int64_t line) const {
    const auto [depth, down, across] = axes_;
    const int64_t y = line % down.output;
    const int64_t z = line / down.output % depth.output;
    const int64_t plane = line / down.output / depth.output;
    const Interval layers = depth.taps_of(z);
    const Interval rows = down.taps_of(y);
    const int64_t channels = channels_;
    const int64_t row_size = across.input * channels;
    const int64_t corner = ((plane * depth.input + depth.position(z, layers.begin)) * down.input +
                            down.position(y, rows.begin)) *
                           row_size;
    const T* x = frame.input<T>(0);
    int64_t* indices = frame.output_count > 1 ? frame.output<int64_t>(1) : nullptr;
    T* results = frame.output<T>();
    int64_t next = line * across.output * channels;
    for (int64_t column = 0; column < across.output; ++column) {
      const Interval taps = column_taps_[column];
      const int64_t first = corner + across.position(column, taps.begin) * channels;
      for (int64_t start = first; start < first + channels; ++start, ++next) {
        T largest = std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                                         : std::numeric_limits<T>::lowest();
        int64_t place = start;
        for (int64_t layer = 0; layer < layers.size(); ++layer) {
          for (int64_t row = 0; row < rows.size(); ++row) {
            const int64_t left =
                start + (layer * depth.dilation * down.input + row * down.dilation) * row_size;
            for (int64_t tap = 0; tap < taps.size(); ++tap) {
              const int64_t at = left + tap * across.dilation * channels;
              // By a mask, since a branch on the data would mostly be mispredicted.
              place += (at - place) & -int64_t{x[at] > largest};
              largest = std::max(largest, x[at]);
            }
          }
        }
        results[next] = largest;
        if (indices != nullptr) indices[next] = place;
      }
    }
  }

  std::array<SpatialAxis, 3> axes_;
  int64_t planes_;
  int64_t channels_;  // That lie inside a pixel.
  int threads_;
  std::vector<Interval> column_taps_;
};

template <class T>
class UnpoolKernel final : public Kernel {
 public:
  UnpoolKernel(int64_t count, Shape output) : count_(count), output_(std::move(output)) {}

  void run(const Frame& frame) const override {
    const int64_t size = element_count(output_);
    const T* values = frame.input<T>(0);
    const int64_t* indices = frame.input<int64_t>(1);
    T* results = frame.output<T>();
    // The output is cleared a little ahead of the highest index so far, so that it passes through the cache
    // once.
    constexpr int64_t kAhead = 2048;
    uint64_t cleared = 0;
    for (int64_t i = 0, count = count_; i < count; ++i) {
      const int64_t index = indices[i];
      if (static_cast<uint64_t>(index) >= cleared) [[unlikely]] {
        if (index < 0 || index >= size)
          fail(Fault::kInvalidInput, "index {} is outside the output (shape {})", index, output_);
        const int64_t end = std::min(index + kAhead, size);
        std::memset(results + cleared, 0, (end - cleared) * sizeof(T));
        cleared = end;
      }
      results[index] = values[i];
    }
    std::memset(results + cleared, 0, (size - cleared) * sizeof(T));
  }

 private:
  int64_t count_;
  Shape output_;
};

}  // namespace

bool lower_indexed_pool(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& type = lowering.type(node.inputs[0]);
  const Spatial spatial = spatial_of(lowering.graph(), node);
  const std::optional<std::array<SpatialAxis, 3>> axes = pooled_volume(spatial);
  if (!axes || !stores_alike(lowering, node.inputs[0], node.outputs[0]) ||
      (node.outputs.size() > 1 && node.integer("storage_order") != 0))
    return false;
  Step step{.nodes = {id}, .inputs = {{node.inputs[0]}}};
  for (const ValueId output : node.outputs) step.outputs.push_back({output});
  const auto add_as = [&]<class T>(T) {
    return type.dtype == dtype_of<T>() &&
           add_step(lowering, std::move(step), "max_pool_indexed", Isa::kScalar,
                    std::make_unique<IndexedPoolKernel<T>>(target, spatial, *axes));
  };
  return add_as(float{}) || add_as(double{}) || add_as(uint8_t{}) || add_as(int8_t{});
}

bool lower_unpool(Lowering& lowering, const Target& /*target*/, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& input = lowering.type(node.inputs[0]);
  const TensorType& output = lowering.type(node.outputs[0]);
  const auto add_as = [&]<class T>(T) {
    return input.dtype == dtype_of<T>() && output.dtype == input.dtype &&
           add_step(lowering,
                    {.nodes = {id},
                     .inputs = {{node.inputs[0]}, {node.inputs[1]}},
                     .outputs = {{node.outputs[0]}}},
                    "max_unpool", Isa::kScalar,
                    std::make_unique<UnpoolKernel<T>>(input.count(), output.shape));
  };
  return add_as(float{}) || add_as(double{});
}

}  // namespace marquet::cpu
