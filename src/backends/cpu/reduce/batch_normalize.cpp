// BatchNormalization of float64 planes. That of float32 has become a Mul and an Add, or part of a layer.

#include <cmath>
#include <cstring>

#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// Its inputs are the node's.
class BatchNormKernel final : public Kernel {
 public:
  struct Setup {
    ValueId input;
    double epsilon;
    int threads;
  };

  BatchNormKernel(const Setup& setup, const Shapes& shapes) : epsilon_(setup.epsilon) {
    const std::span<const int64_t> shape = shapes.of(setup.input);
    channels_ = shape[1];
    planes_ = shape[0] * channels_;
    pixels_ = element_count(shape.subspan(2));
    threads_ = threads_for(planes_ * pixels_, 2, setup.threads);
  }

  void run(const Frame& frame) const override {
    share_out(threads_, planes_, [&](int64_t begin, int64_t end, int) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const auto parameter = [&](int input) { return frame.input<double>(input)[plane % channels_]; };
        const double factor = parameter(1) / std::sqrt(parameter(4) + epsilon_);
        transform(frame.input<double>(0) + plane * pixels_, pixels_, factor,
                  parameter(2) - parameter(3) * factor, frame.output<double>() + plane * pixels_);
      }
    });
  }

 private:
  // Memory bounds it, so the baseline's vectors will do.
  static void transform(const double* x, int64_t count, double factor, double shift, double* y) {
    using Pair = double __attribute__((vector_size(16)));
#pragma GCC unroll 4
    for (int64_t at = 0; at + 2 <= count; at += 2) {
      Pair pair;
      std::memcpy(&pair, x + at, sizeof(pair));
      pair = pair * factor + shift;
      std::memcpy(y + at, &pair, sizeof(pair));
    }
    if (count % 2 != 0) y[count - 1] = x[count - 1] * factor + shift;
  }

  double epsilon_;
  int64_t channels_ = 1;
  int64_t planes_ = 1;
  int64_t pixels_ = 1;
  int threads_ = 1;
};

}  // namespace

bool lower_batch_normalization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (real_element_of(lowering, node) != AxisElement::kFloat64 || lowering.type(node.inputs[0]).rank() < 2)
    return false;
  Step step{.nodes = {id}, .outputs = {{node.outputs[0]}}, .in_place = {{0, 0}}};
  for (const ValueId input : node.inputs) step.inputs.push_back({input});
  const BatchNormKernel::Setup setup{
      .input = node.inputs[0], .epsilon = node.real("epsilon"), .threads = target.threads};
  return add_step(lowering, std::move(step), "batch_norm_f64", Isa::kScalar,
                  resizing<BatchNormKernel>(setup));
}

}  // namespace marquet::cpu
