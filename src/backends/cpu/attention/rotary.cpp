// RotaryEmbedding.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

// Its inputs are the node's, and all but the first are dense.
class RotationKernel final : public Kernel {
 public:
  struct Setup {
    const ElementwiseKernels* kernels;
    ValueId input;
    ValueId cosines;
    ValueId positions;  // May be kNone.
    int64_t heads;      // Of an input with three axes.
    bool interleaved;
    int threads;
  };

  RotationKernel(const Setup& setup, const Shapes& shapes)
      : kernels_(*setup.kernels), has_positions_(setup.positions != kNone) {
    const std::span<const int64_t> shape = shapes.of(setup.input);
    const std::span<const int64_t> cache = shapes.of(setup.cosines);
    const std::span<const int64_t> tokens = has_positions_ ? shapes.of(setup.positions) : cache;
    threads_ = threads_for(element_count(shape), 2, setup.threads);
    packed_ = shape.size() == 3;
    batch_ = shape[0];
    steps_ = shape[packed_ ? 1 : 2];
    job_.rows = packed_ ? setup.heads : shape[1];
    job_.columns = packed_ ? shape[2] / job_.rows : shape[3];
    job_.pairs = cache.back();
    job_.interleaved = setup.interleaved;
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
        fail(Fault::kInvalidInput, "position {} is outside the cache of {}", position, cached_);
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
  int threads_ = 1;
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
  const RotationKernel::Setup setup{.kernels = &elementwise_kernels(target.isa),
                                    .input = node.inputs[0],
                                    .cosines = node.inputs[1],
                                    .positions = node.input(3),
                                    .heads = node.integer("num_heads"),
                                    .interleaved = node.integer("interleaved") != 0,
                                    .threads = target.threads};
  return add_step(lowering, std::move(step), "rotary_f32", setup.kernels->isa,
                  resizing<RotationKernel>(setup));
}

}  // namespace marquet::cpu
