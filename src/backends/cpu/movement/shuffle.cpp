// A Concat of two halves along the innermost axis, and the channel shuffle after it, in one pass.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/copy.hpp"

namespace marquet::cpu {
namespace {

// Whether the first Reshape splits the axis into its halves, and the second joins them again.
bool deals_halves(const Lowering& lowering, const ShuffleGroup& group) {
  const Shape& whole = lowering.type(lowering.node(group.main()).outputs[0]).shape;
  const Shape& split = lowering.type(lowering.node(group.nodes[1]).outputs[0]).shape;
  const int axis = group.axis;
  return std::equal(whole.begin(), whole.begin() + axis, split.begin()) && split[axis] == 2 &&
         2 * split[axis + 1] == whole[axis] && lowering.type(group.result).shape == whole;
}

class ZipKernel final : public Kernel {
 public:
  ZipKernel(const Target& target, const TensorType& half, int axis, Order order)
      : kernels_(copy_kernels(target.isa)),
        shape_(collapsed(half.shape, axis_bit(axis))),
        order_(order),
        columns_(half.shape[axis]),
        bytes_(dtype_size(half.dtype)),
        threads_(threads_for(half.bytes() / 2, 1, target.threads)) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(shape_, order_, {inputs[0], inputs[1], outputs[0]});
  }

  void run(const Frame& frame) const override {
    nest_.for_each_run(threads_, 1, [&](const Nest::Tile& tile, int) {
      const auto start = [&](int operand) {
        return frame.pointer<std::byte>(operand) + nest_.offset(operand, tile) * bytes_;
      };
      const auto stride = [&](int operand) { return nest_.column_stride(operand) * bytes_; };
      kernels_.zip(
          {start(0), start(1), start(2), stride(0), stride(1), stride(2), tile.columns, columns_, bytes_});
    });
  }

 private:
  const CopyKernels& kernels_;
  Dims shape_;
  Order order_;
  int64_t columns_;
  int64_t bytes_;
  int threads_;
  Nest nest_;
};

}  // namespace

bool lower_group(Lowering& lowering, const Target& target, const ShuffleGroup& group) {
  const Node& node = lowering.node(group.main());
  const TensorType& half = lowering.type(node.inputs[0]);
  const int axis = group.axis;
  const Order order = lowering.order(node.inputs[1]);
  if (innermost_axis(half.shape, order) != axis || half.shape != lowering.type(node.inputs[1]).shape ||
      dtype_size(half.dtype) > 4 || !deals_halves(lowering, group)) {
    return false;
  }
  for (const NodeId member : group.nodes) {
    if (!stores_alike(lowering, node.inputs[0], lowering.node(member).outputs[0])) return false;
  }
  if (!stores_alike(lowering, node.inputs[0], node.inputs[1])) return false;
  Step step{.nodes = group.nodes,
            .inputs = {by_rows(lowering, node.inputs[0], order), by_rows(lowering, node.inputs[1], order)},
            .outputs = {by_rows(lowering, group.result, order)}};
  return add_step(lowering, std::move(step), "concat_shuffle", copy_kernels(target.isa).isa,
                  std::make_unique<ZipKernel>(target, half, axis, order));
}

}  // namespace marquet::cpu
