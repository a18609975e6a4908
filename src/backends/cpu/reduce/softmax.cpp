// Softmax and LogSoftmax.

#include "backends/cpu/microkernels/reduction.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class SoftmaxKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    const ReductionKernels* kernels;
    bool logarithm;
  };

  SoftmaxKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, 6), kernels_(*setup.kernels), logarithm_(setup.logarithm) {}

  void run(const Frame& frame) const override {
    for_each_matrix([&](const Matrix& matrix) {
      setup_.element == AxisElement::kFloat32 ? transform<float>(frame, matrix)
                                              : transform<double>(frame, matrix);
    });
  }

 private:
  template <class T>
  void transform(const Frame& frame, const Matrix& matrix) const {
    const auto softmax = setup_.along_rows ? kernels_.of<T>().softmax_rows : kernels_.of<T>().softmax_columns;
    softmax({.x = {frame.input<T>(0) + matrix.input_offset, matrix.input_stride},
             .y = {frame.output<T>() + matrix.output_offset, matrix.output_stride},
             .rows = matrix.rows,
             .columns = matrix.columns,
             .logarithm = logarithm_});
  }

  const ReductionKernels& kernels_;
  bool logarithm_;
};

}  // namespace

bool lower_softmax(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const std::optional<AxisElement> element = real_element_of(lowering, node);
  if (!element) return false;
  const SoftmaxKernel::Setup setup{{lowering, target, id, named_axis(lowering, node), *element},
                                   &reduction_kernels(target.isa),
                                   node.op == Op::kLogSoftmax};
  return add_axis_step(lowering, id, setup, typed_stem("softmax", *element), setup.kernels->isa,
                       resizing<SoftmaxKernel>(setup), true);
}

}  // namespace marquet::cpu
