// TensorScatter, which writes a few entries into a cache. In place, it touches no others.

#include "backend_api/undo_log.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/movement/copier.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

struct Scatter {
  Target target;
  ValueId cache;
  ValueId entries;
  int axis;
  int64_t element_bytes;
  DType index_dtype;  // kUndefined if all start at 0.
};

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const Scatter& scatter, const Shapes& shapes)
      : scatter_(scatter), cache_(shapes.of(scatter.cache)), part_(shapes.of(scatter.entries)) {
    part_[0] = 1;
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    old_strides_ = inputs[0];
    strides_ = outputs[0];
    batch_stride_ = inputs[1][0];
    writer_ =
        Copier(scatter_.target,
               {.shape = part_, .element_bytes = scatter_.element_bytes, .from = inputs[1], .to = strides_});
  }

  void run(const Frame& frame) const override {
    const int64_t bytes = scatter_.element_bytes;
    const auto* old = frame.input<std::byte>(0);
    auto* cache = frame.output<std::byte>();
    if (old != cache) {
      Copier(scatter_.target, {.shape = cache_, .element_bytes = bytes, .from = old_strides_, .to = strides_})
          .run(old, cache);
    }
    const int64_t length = part_[scatter_.axis];
    const int64_t room = cache_[scatter_.axis];
    for (int64_t batch = 0; batch < cache_[0]; ++batch) {
      const int64_t start = start_of(frame, batch);
      if (start < 0 || start > room - length)
        fail(Fault::kInvalidInput, "{} rows at index {} don't fit a cache of {}", length, start, room);
      std::byte* first = cache + (batch * strides_[0] + start * strides_[scatter_.axis]) * bytes;
      if (old == cache) UndoLog::save(first, part_, strides_, bytes);
      writer_.run(frame.input<std::byte>(1) + batch * batch_stride_ * bytes, first);
    }
  }

 private:
  int64_t start_of(const Frame& frame, int64_t batch) const {
    if (scatter_.index_dtype == DType::kUndefined) return 0;
    return scatter_.index_dtype == DType::kInt64 ? frame.input<int64_t>(2)[batch]
                                                 : frame.input<int32_t>(2)[batch];
  }

  Scatter scatter_;
  Dims cache_;
  Dims part_;  // The entries of one batch index.
  Dims old_strides_;
  Dims strides_;
  int64_t batch_stride_ = 0;
  Copier writer_;
};

}  // namespace

bool lower_scatter(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId starts = node.input(2);
  const TensorType& cache = lowering.type(node.outputs[0]);
  const Scatter scatter{.target = target,
                        .cache = node.inputs[0],
                        .entries = node.inputs[1],
                        .axis = normalize_axis(node.integer("axis"), cache.rank()),
                        .element_bytes = dtype_size(cache.dtype),
                        .index_dtype = starts == kNone ? DType::kUndefined : lowering.type(starts).dtype};
  if (node.text("mode") == "circular" || lowering.type(scatter.entries).count() == 0 ||
      (starts != kNone && scatter.index_dtype != DType::kInt64 && scatter.index_dtype != DType::kInt32) ||
      !stores_alike(lowering, scatter.cache, node.outputs[0]) ||
      !stores_alike(lowering, scatter.entries, node.outputs[0])) {
    return false;
  }
  Step step{
      .nodes = {id},
      .inputs = {{scatter.cache, {}, kAllAxes}, {scatter.entries, lowering.order(scatter.entries), kAllAxes}},
      .outputs = {{node.outputs[0], {}, kAllAxes}},
      .in_place = {{0, 0}},
      .resize = [scatter](const Shapes& shapes) {
        return SizedKernel{std::make_unique<ScatterKernel>(scatter, shapes)};
      }};
  if (starts != kNone) step.inputs.push_back({starts});
  std::unique_ptr<Kernel> kernel = step.resize(GraphShapes(lowering.graph())).kernel;
  return add_step(lowering, std::move(step), "scatter", copy_kernels(target.isa).isa, std::move(kernel));
}

}  // namespace marquet::cpu
