// A Concat of two halves along the innermost axis, and the channel shuffle after it, in one pass.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/copy.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet::cpu {
namespace {

// Takes in a Reshape that splits `axis` into its halves, a Transpose that deals them out, and a Reshape back.
bool take_shuffle(const Lowering& lowering, Chain& chain, int axis) {
  const Shape& whole = lowering.type(chain.value()).shape;
  if (chain.next(Op::kReshape) == nullptr) return false;
  chain.advance();
  const Shape& split = lowering.type(chain.value()).shape;
  const Node* transpose = chain.next(Op::kTranspose);
  if (transpose == nullptr || std::ssize(split) < axis + 2 ||
      !std::equal(whole.begin(), whole.begin() + axis, split.begin()) || split[axis] != 2 ||
      2 * split[axis + 1] != whole[axis]) {
    return false;
  }
  Dims permutation = permutation_of(*transpose, static_cast<int>(split.size()));
  std::swap(permutation[axis], permutation[axis + 1]);
  chain.advance();
  if (!Order(permutation).row_major() || chain.next(Op::kReshape) == nullptr) return false;
  chain.advance();
  return lowering.type(chain.value()).shape == whole;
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

bool lower_shuffle(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (node.inputs.size() != 2) return false;
  const TensorType& half = lowering.type(node.inputs[0]);
  const int axis = normalize_axis(node.integer("axis"), half.rank());
  const Order order = lowering.order(node.inputs[1]);
  Chain chain(lowering, id);
  if (innermost_axis(half.shape, order) != axis || half.shape != lowering.type(node.inputs[1]).shape ||
      (dtype_size(half.dtype) != 1 && dtype_size(half.dtype) != 4) || !take_shuffle(lowering, chain, axis)) {
    return false;
  }
  for (const NodeId member : chain.nodes()) {
    if (!stores_alike(lowering, node.inputs[0], lowering.node(member).outputs[0])) return false;
  }
  if (!stores_alike(lowering, node.inputs[0], node.inputs[1])) return false;
  Step step{.nodes = chain.nodes(),
            .inputs = {by_rows(lowering, node.inputs[0], order), by_rows(lowering, node.inputs[1], order)},
            .outputs = {by_rows(lowering, chain.value(), order)}};
  return add_step(lowering, std::move(step), "concat_shuffle", copy_kernels(target.isa).isa,
                  std::make_unique<ZipKernel>(target, half, axis, order));
}

}  // namespace marquet::cpu
