// TFLite's functions of int16 tensors.

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "backends/cpu/microkernels/fixed_point.hpp"
#include "ops/geometry/tabulate.hpp"

namespace marquet::cpu {
namespace {

class TabulatedKernel final : public Kernel {
 public:
  TabulatedKernel(const Target& target, int64_t count, std::optional<Squashing> squashing)
      : kernels_(fixed_point_kernels(target.isa)),
        count_(count),
        threads_(threads_for(count, 8, target.threads)),
        squashing_(squashing) {}

  void run(const Frame& frame) const override {
    share_out(threads_, count_, [&](int64_t begin, int64_t end, int) {
      const int16_t* from = frame.input<int16_t>(0) + begin;
      int16_t* to = frame.output<int16_t>() + begin;
      if (squashing_) return kernels_.squash(from, end - begin, *squashing_, to);
      kernels_.interpolate(from, end - begin, frame.input<int16_t>(1), to);
    });
  }

 private:
  const FixedPointKernels& kernels_;
  int64_t count_;
  int threads_;
  std::optional<Squashing> squashing_;
};

}  // namespace

bool lower_tabulated(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const Order order = lowering.order(node.inputs[0]);
  Step step{.nodes = {id},
            .inputs = {{node.inputs[0], order}},
            .outputs = {{node.outputs[0], order}},
            .in_place = {{0, 0}}};
  std::optional<Squashing> squashing;
  if (node.op == Op::kTabulatedFunction) {
    step.inputs.push_back({node.inputs[1]});
  } else {
    const KnotScale scale(node.real("scale"));
    if (scale.multiplier > INT16_MAX || scale.shift > 30) return false;
    squashing = {sigmoid_knots().data(), static_cast<int32_t>(scale.multiplier), scale.shift,
                 node.op == Op::kTabulatedTanh};
  }
  return add_step(
      lowering, std::move(step), "table_i16", fixed_point_kernels(target.isa).isa,
      std::make_unique<TabulatedKernel>(target, lowering.type(node.inputs[0]).count(), squashing));
}

}  // namespace marquet::cpu
