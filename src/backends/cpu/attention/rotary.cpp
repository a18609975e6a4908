// RotaryEmbedding.

#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

// Its inputs are the node's, and all but the first are dense.
class RotationKernel final : public Kernel {
 public:
  RotationKernel(const Lowering& lowering, const Target& target, const Node& node)
      : kernels_(elementwise_kernels(target.isa)),
        has_positions_(node.input(3) != kNone),
        threads_(threads_for(lowering.type(node.inputs[0]).count(), 2, target.threads)) {
    const Shape& shape = lowering.type(node.inputs[0]).shape;
    const Shape& cache = lowering.type(node.inputs[1]).shape;
    const Shape& tokens = has_positions_ ? lowering.type(node.inputs[3]).shape : cache;
    packed_ = shape.size() == 3;
    batch_ = shape[0];
    steps_ = shape[packed_ ? 1 : 2];
    job_.rows = packed_ ? node.integer("num_heads") : shape[1];
    job_.columns = packed_ ? shape[2] / job_.rows : shape[3];
    job_.pairs = cache.back();
    job_.interleaved = node.integer("interleaved") != 0;
    cached_ = cache[0];
    tokens_ = {tokens[0] == 1 ? 0 : tokens[1], tokens[1] == 1 ? 0 : 1, 0};
    positions_ = tokens[0] * tokens[1];
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    const auto strides_of = [&](const Dims& given) {
      return packed_ ? Strides{given[0], given[1], job_.columns} : Strides{given[0], given[2], given[1]};
    };
    x_ = strides_of(inputs[0]);
    y_ = strides_of(outputs[0]);
  }

  void run(const Frame& frame) const override {
    const int64_t* positions = has_positions_ ? frame.input<int64_t>(3) : nullptr;
    for (const int64_t position : std::span(positions, has_positions_ ? positions_ : 0)) {
      if (position < -cached_ || position >= cached_) {
        fail(Fault::kInvalidInput, "position ", position, " is outside the cache of ", cached_);
      }
    }
    share_out(threads_, batch_ * steps_, [&](int64_t begin, int64_t end, int) {
      for (int64_t token = begin; token < end; ++token) {
        const auto start = [&](const Strides& strides) {
          return token / steps_ * strides.item + token % steps_ * strides.step;
        };
        int64_t row = positions == nullptr ? start(tokens_) : positions[start(tokens_)];
        if (row < 0) row += cached_;
        Rotation part = job_;
        part.x = {frame.input<float>(0) + start(x_), x_.head};
        part.y = {frame.output<float>() + start(y_), y_.head};
        part.cosines = frame.input<float>(1) + row * job_.pairs;
        part.sines = frame.input<float>(2) + row * job_.pairs;
        kernels_.rotate(part);
      }
    });
  }

 private:
  struct Strides {
    int64_t item = 0;
    int64_t step = 0;
    int64_t head = 0;
  };

  const ElementwiseKernels& kernels_;
  bool has_positions_;
  int threads_;
  bool packed_ = false;  // Whether the heads share the last axis.
  int64_t batch_ = 1;
  int64_t steps_ = 1;
  int64_t cached_ = 0;
  int64_t positions_ = 0;
  Rotation job_{};
  Strides tokens_;  // In the positions, or else in the cache's rows.
  Strides x_;
  Strides y_;
};

}  // namespace

bool lower_rotation(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const auto fits = [&](ValueId value) {
    return is_f32(lowering, value) && lowering.type(value).count() > 0;
  };
  if (!std::all_of(node.inputs.begin(), node.inputs.begin() + 3, fits) || !fits(node.outputs[0]))
    return false;
  const int rank = lowering.type(node.inputs[0]).rank();
  const AxisMask last = axis_bit(rank - 1);
  const Order order = with_inside(lowering.order(node.inputs[0]), rank, last);
  Step step{.nodes = {id},
            .inputs = {{node.inputs[0], order, ~last}, {node.inputs[1]}, {node.inputs[2]}},
            .outputs = {{node.outputs[0], order, ~last}},
            .in_place = {{0, 0}}};
  if (node.input(3) != kNone) step.inputs.push_back({node.inputs[3]});
  return add_step(lowering, std::move(step), "rotary_f32", elementwise_kernels(target.isa).isa,
                  std::make_unique<RotationKernel>(lowering, target, node));
}

}  // namespace marquet::cpu
