// UpdateSlice, which writes a box into a cache. In place, it touches nothing else.

#include "backend_api/undo_log.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/movement/copier.hpp"

namespace marquet::cpu {
namespace {

class UpdateSliceKernel final : public Kernel {
 public:
  struct Setup {
    Target target;
    ValueId cache;
    ValueId update;
    int64_t element_bytes;
  };

  UpdateSliceKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup), cache_(shapes.of(setup.cache)), box_(shapes.of(setup.update)) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    strides_ = outputs[0];
    const auto copier = [&](const Dims& shape, const Dims& from) {
      return Copier(setup_.target,
                    {.shape = shape, .element_bytes = setup_.element_bytes, .from = from, .to = strides_});
    };
    keeper_ = copier(cache_, inputs[0]);
    writer_ = copier(box_, inputs[1]);
  }

  void run(const Frame& frame) const override {
    const auto* old = frame.input<std::byte>(0);
    auto* cache = frame.output<std::byte>();
    std::byte* first = cache;
    for (size_t axis = 0; axis < box_.size(); ++axis) {
      const int64_t start = std::clamp<int64_t>(frame.input<int64_t>(2)[axis], 0, cache_[axis] - box_[axis]);
      first += start * strides_[axis] * setup_.element_bytes;
    }
    if (old == cache) {
      UndoLog::save(first, box_, strides_, setup_.element_bytes);
    } else {
      keeper_.run(old, cache);
    }
    writer_.run(frame.input<std::byte>(1), first);
  }

 private:
  Setup setup_;
  Dims cache_;
  Dims box_;
  Dims strides_;
  Copier keeper_;
  Copier writer_;
};

}  // namespace

bool lower_update_slice(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId result = node.outputs[0];
  const UpdateSliceKernel::Setup setup{.target = target,
                                       .cache = node.inputs[0],
                                       .update = node.inputs[1],
                                       .element_bytes = dtype_size(lowering.type(result).dtype)};
  if (lowering.type(setup.update).count() == 0 || setup.update == setup.cache ||
      !stores_alike(lowering, setup.cache, result) || !stores_alike(lowering, setup.update, result)) {
    return false;
  }
  Step step{.nodes = {id},
            .inputs = {{setup.cache, {}, kAllAxes},
                       {setup.update, lowering.order(setup.update), kAllAxes},
                       {node.inputs[2]}},
            .outputs = {{result, {}, kAllAxes}},
            .in_place = {{0, 0}}};
  return add_step(lowering, std::move(step), "update_slice", copy_kernels(target.isa).isa,
                  resizing<UpdateSliceKernel>(setup));
}

}  // namespace marquet::cpu
