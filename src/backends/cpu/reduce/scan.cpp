// CumSum, CumProd and LogCumSumExp.

#include "backends/cpu/microkernels/scan.hpp"

#include "backends/cpu/reduce/axis_step.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class ScanKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    const ScanKernels* kernels;
    Scan job;
  };

  ScanKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, setup.job.running == Running::kLogOfSum ? 12 : 3),
        scan_(setup.along_rows ? setup.kernels->scan_rows : setup.kernels->scan_columns),
        job_(setup.job) {}

  void run(const Frame& frame) const override {
    for_each_matrix([&](const Matrix& matrix) {
      Scan job = job_;
      job.x = {input_at(frame, matrix.input_offset), matrix.input_stride};
      job.y = output_at(frame, matrix.output_offset);
      job.y_stride = matrix.output_stride;
      job.rows = matrix.rows;
      job.columns = matrix.columns;
      scan_(job);
    });
  }

 private:
  void (*scan_)(const Scan&);
  Scan job_;
};

}  // namespace

bool lower_scan(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& type = lowering.type(node.inputs[0]);
  const std::optional<AxisElement> element = axis_element_of(type);
  const std::optional<double> axis = scalar_of(lowering.constant(node.inputs[1]));
  const bool logarithm = node.op == Op::kLogCumSumExp;
  if (!element || !axis || bytes_of(*element) == 1 ||
      axis_element_of(lowering.type(node.outputs[0])) != element ||
      (logarithm && element != AxisElement::kFloat32)) {
    return false;
  }
  const AxisMask worked = axis_bit(normalize_axis(static_cast<int64_t>(*axis), type.rank()));
  const ScanKernel::Setup setup{
      {lowering, target, id, worked, *element, logarithm ? AxisSetup::Way::kColumns : AxisSetup::Way::kRows},
      &scan_kernels(target.isa),
      {.running = logarithm                 ? Running::kLogOfSum
                  : node.op == Op::kCumProd ? Running::kProduct
                                            : Running::kSum,
       .element = *element,
       .exclusive = node.integer("exclusive") != 0,
       .reverse = node.integer("reverse") != 0}};
  return add_axis_step(lowering, id, setup, typed_stem("scan", *element), setup.kernels->isa,
                       resizing<ScanKernel>(setup), true);
}

}  // namespace marquet::cpu
