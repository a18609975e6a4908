// CDist.

#include <cstring>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/microkernels/distance.hpp"
#include "base/interruption.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

// The points, as the microkernel reads them.
template <class T>
struct Panels {
  Panels(const DistanceKernels& kernels, std::span<const int64_t> shape)
      : width(kernels.panel_bytes / int64_t{sizeof(T)}), points(shape[0]), features(shape[1]) {}

  int64_t count() const { return divide_up(points, width); }
  int64_t panel_bytes() const { return width * features * int64_t{sizeof(T)}; }

  // The panels from `first` up to `end`.
  void pack(const T* rows, int64_t first, int64_t end, T* packed) const {
    for (int64_t point = first * width; point < end * width; ++point) {
      const T* from = rows + std::min(point, points - 1) * features;
      T* to = packed + point / width * width * features + point % width;
      for (int64_t i = 0; i < features; ++i) to[i * width] = from[i];
    }
  }

  int64_t width;
  int64_t points;
  int64_t features;
};

template <class T>
class DistanceKernel final : public Kernel {
 public:
  struct Setup {
    const DistanceKernels* kernels;
    void (*measure)(const Distances<T>&);
    ValueId rows;
    ValueId points;
    std::shared_ptr<const void> packed;  // Null unless the points are constant.
    bool takes_root;
    int threads;
  };

  DistanceKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup), panels_(*setup.kernels, shapes.of(setup.points)), rows_(shapes.of(setup.rows)[0]) {
    const double row_work = 4.0 * static_cast<double>(panels_.count() * (panels_.features + 2));
    threads_ = threads_worth(row_work * static_cast<double>(rows_), setup.threads);
    // A task's panels stay in the first cache while its rows pass by.
    const int64_t fitting = cache_sizes().l1 / 2 / panels_.panel_bytes();
    task_panels_ =
        std::clamp<int64_t>(fitting, 1, divide_up(panels_.count(), rows_ < kTaskRows ? threads_ : 1));
  }

  int64_t scratch_bytes() const { return setup_.packed ? 0 : panels_.count() * panels_.panel_bytes(); }

  void run(const Frame& frame) const override {
    const T* packed = setup_.packed ? static_cast<const T*>(setup_.packed.get()) : pack_points(frame);
    const int64_t across = divide_up(panels_.count(), task_panels_);
    const int64_t tasks = across * divide_up(rows_, kTaskRows);
    const int64_t features = panels_.features;
    const auto run_task = [&](int64_t task) {
      const int64_t row = task / across * kTaskRows;
      const int64_t point = task % across * task_panels_ * panels_.width;
      setup_.measure({.x = frame.input<T>(0) + row * features,
                      .panels = packed + point * features,
                      .y = frame.output<T>() + row * panels_.points + point,
                      .y_stride = panels_.points,
                      .rows = std::min(kTaskRows, rows_ - row),
                      .points = std::min(task_panels_ * panels_.width, panels_.points - point),
                      .features = features,
                      .takes_root = setup_.takes_root});
    };
    // Some hundredths of a second.
    constexpr int64_t kTasksBetweenChecks = 2048;
    for (int64_t done = 0; done < tasks; done += kTasksBetweenChecks) {
      if (done > 0) check_interruption();
      share_out(threads_, std::min(kTasksBetweenChecks, tasks - done), [&](int64_t first, int64_t end, int) {
        for (int64_t task = first; task < end; ++task) run_task(done + task);
      });
    }
  }

 private:
  static constexpr int64_t kTaskRows = 32;

  const T* pack_points(const Frame& frame) const {
    share_out(threads_, panels_.count(), [&](int64_t first, int64_t end, int) {
      panels_.pack(frame.input<T>(1), first, end, frame.scratch<T>());
    });
    return frame.scratch<T>();
  }

  Setup setup_;
  Panels<T> panels_;
  int64_t rows_;
  int threads_ = 1;
  int64_t task_panels_ = 1;
};

template <class T>
bool lower_as(Lowering& lowering, const Target& target, NodeId id, const DistanceKernels& kernels,
              void (*measure)(const Distances<T>&)) {
  const Node& node = lowering.node(id);
  typename DistanceKernel<T>::Setup setup{.kernels = &kernels,
                                          .measure = measure,
                                          .rows = node.inputs[0],
                                          .points = node.inputs[1],
                                          .packed = nullptr,
                                          .takes_root = node.text("metric") == "euclidean",
                                          .threads = target.threads};
  Step step{.nodes = {id}, .inputs = {{setup.rows}}, .outputs = {{node.outputs[0]}}};
  if (const Constant* points = lowering.constant(setup.points)) {
    setup.packed = lowering.packed<void>({setup.points}, formatted("points {}", kernels.panel_bytes), [&] {
      const Panels<T> panels(kernels, points->shape());
      std::shared_ptr<void> packed = allocate_weights(panels.count() * panels.panel_bytes());
      panels.pack(points->decode().data<T>().data(), 0, panels.count(), static_cast<T*>(packed.get()));
      points->drop_pages();
      return packed;
    });
  } else {
    step.inputs.push_back({setup.points});
  }
  return add_step(lowering, std::move(step), sizeof(T) == 4 ? "distances_f32" : "distances_f64", kernels.isa,
                  resizing<DistanceKernel<T>>(setup));
}

}  // namespace

bool lower_distances(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& points = lowering.type(node.inputs[1]);
  if (points.count() == 0) return false;
  const DistanceKernels& kernels = distance_kernels(target.isa);
  if (points.dtype == DType::kFloat64) return lower_as(lowering, target, id, kernels, kernels.of_doubles);
  return is_all_f32(lowering, node) && lower_as(lowering, target, id, kernels, kernels.of_floats);
}

}  // namespace marquet::cpu
