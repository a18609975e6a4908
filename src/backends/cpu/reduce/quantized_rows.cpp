// Operators along one axis: Softmax and ArgMax.

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantization.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// Reads an input with the node's axis innermost.
class QuantizedAxisKernel : public Kernel {
 public:
  QuantizedAxisKernel(const Lowering& lowering, const Target& target, const Node& node, Step& step)
      : kernels(quantize_kernels(target.isa)) {
    const TensorType& type = lowering.type(node.inputs[0]);
    axis = normalize_axis(node.integer("axis"), type.rank());
    order = with_inside(lowering.order(node.inputs[0]), type.rank(), axis_bit(axis));
    extent = {type.count() / type.shape[axis], type.shape[axis]};
    threads = threads_for(type.count(), 2, target.threads);
    input = RowOperand::input(lowering, step, node.inputs[0], order, axis);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    input.bind(inputs, outputs);
    output.bind(inputs, outputs);
  }

  const QuantizeKernels& kernels;
  int axis;
  Order order;
  Extent extent{};
  int threads;
  QuantParams from;
  RowOperand input, output;
};

class QuantizedSoftmaxKernel final : public QuantizedAxisKernel {
 public:
  using QuantizedAxisKernel::QuantizedAxisKernel;

  QuantParams to;

  // Short rows are decoded and encoded together.
  int64_t rows_at_once() const { return divide_up(1024, extent.columns); }
  int64_t worker_floats() const { return round_up(rows_at_once() * extent.columns, 32); }

  void run(const Frame& frame) const override {
    share_out(threads, extent.rows, [&](int64_t begin, int64_t end, int worker) {
      const Rows<float> reals{frame.scratch<float>() + worker * worker_floats(), extent.columns};
      for (int64_t row = begin; row < end; row += rows_at_once()) {
        const Extent part{std::min(rows_at_once(), end - row), extent.columns};
        kernels.decode(input.in(frame).from(row, 0), from, part, reals);
        for (int64_t r = 0; r < part.rows; ++r) kernels.softmax(reals.from(r, 0).data, extent.columns);
        kernels.encode({reals.data, reals.stride}, part, to, output.in<uint8_t>(frame).from(row, 0));
      }
    });
  }
};

class ArgMaxKernel final : public QuantizedAxisKernel {
 public:
  using QuantizedAxisKernel::QuantizedAxisKernel;

  void run(const Frame& frame) const override {
    share_out(threads, extent.rows, [&](int64_t begin, int64_t end, int) {
      kernels.find_maximum(input.in(frame).from(begin, 0), from.storage, {end - begin, extent.columns},
                           frame.output<int64_t>() + begin);
    });
  }
};

}  // namespace

bool lower_quantized_softmax(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const std::optional<QuantParams> from = quant_params_of(lowering, node.inputs[0]);
  const std::optional<QuantParams> to = quant_params_of(lowering, node.outputs[0]);
  if (!from || !to) return false;
  Step step{.nodes = {id}};
  auto kernel = std::make_unique<QuantizedSoftmaxKernel>(lowering, target, node, step);
  kernel->from = *from;
  kernel->to = *to;
  kernel->output = RowOperand::output(lowering, step, node.outputs[0], kernel->order, kernel->axis);
  step.scratch_bytes = checked_mul(kernel->worker_floats(), kernel->threads * sizeof(float));
  const Isa isa = kernel->kernels.isa;
  return add_step(lowering, std::move(step), "softmax_quantized", isa, std::move(kernel));
}

bool lower_quantized_argmax(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& type = lowering.type(node.inputs[0]);
  const std::optional<QuantParams> from =
      type.quantization ? quant_params_of(lowering, node.inputs[0]) : plain_params(type.dtype);
  if (!is_bytes(from) || type.count() == 0 || node.integer("select_last_index") != 0) return false;
  Step step{.nodes = {id}};
  auto kernel = std::make_unique<ArgMaxKernel>(lowering, target, node, step);
  if (kernel->extent.columns >= 1 << 22) return false;
  kernel->from = *from;
  const bool keeps = lowering.type(node.outputs[0]).rank() == type.rank();
  step.outputs = {{node.outputs[0],
                   keeps ? kernel->order : without_axes(kernel->order, type.rank(), axis_bit(kernel->axis))}};
  const Isa isa = kernel->kernels.isa;
  return add_step(lowering, std::move(step), "argmax_i8", isa, std::move(kernel));
}

}  // namespace marquet::cpu
