// TFLite's integer LSTM without peepholes, projection or normalisation, which is what Keras models become.

#include <cstring>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "backends/cpu/microkernels/fixed_point.hpp"
#include "backends/cpu/recurrent/gate_product.hpp"
#include "ops/geometry/general_lstm.hpp"

namespace marquet::cpu {
namespace {

using namespace general_lstm;

// The steps whose inputs are multiplied together.
constexpr int64_t kStepsAtOnce = GateProduct::kMostRows;

std::vector<ValueId> gates_from(const Node& node, int first) {
  return {node.inputs.begin() + first, node.inputs.begin() + first + kGates};
}

class IntegerLstmKernel final : public Kernel {
 public:
  IntegerLstmKernel(Lowering& lowering, const Target& target, const Node& node, const Sizes& sizes)
      : kernels_(fixed_point_kernels(target.isa)),
        sizes_(sizes),
        padded_(round_up(sizes.cells, std::max(kernels_.lanes, integer_gemm_kernels(target.isa).lanes))),
        input_(lowering, integer_gemm_kernels(target.isa), gates_from(node, kWeights), padded_),
        recurrence_(lowering, integer_gemm_kernels(target.isa), gates_from(node, kRecurrence), padded_),
        input_zero_(lowering.type(node.inputs[kX]).quantization->zero_points[0]),
        hidden_zero_(lowering.type(node.inputs[kHidden]).quantization->zero_points[0]),
        threads_(threads_worth(static_cast<double>(sizes.batch) * sizes.steps * input_.width() *
                                   (sizes.input + sizes.cells) / (2 * kernels_.lanes),
                               static_cast<int>(std::min<int64_t>(target.threads, sizes.batch)))) {
    const IntegerScaling scaling(node, [&](int input) {
      return node.input(input) == kNone ? nullptr : &lowering.type(node.inputs[input]);
    });
    const auto fraction = [&](FixedPoint factor) {
      only_shrinks_ &= factor.shift <= 0;
      return Fraction{factor.multiplier, -factor.shift};
    };
    step_.size = padded_;
    step_.coupled = node.inputs[kWeights] == kNone;
    for (int gate = step_.coupled ? kForgetGate : kInputGate; gate < kGates; ++gate) {
      step_.input_factors[gate] = fraction(scaling.gates[gate].input);
      step_.hidden_factors[gate] = fraction(scaling.gates[gate].recurrence);
      std::memcpy(&input_.bias()[gate * padded_], lowering.constant(node.inputs[kBias + gate])->bytes(),
                  sizes.cells * sizeof(int32_t));
    }
    step_.cell_fraction_bits = -scaling.exponent;
    step_.least_cell = scaling.cell_clip > 0 ? -scaling.cell_clip : INT16_MIN;
    step_.most_cell = scaling.cell_clip > 0 ? scaling.cell_clip : INT16_MAX;
    step_.output_factor = fraction(scaling.inner);
    step_.output_zero_point = scaling.inner_zero;
  }

  bool is_exact() const { return only_shrinks_ && input_.fits_32_bits() && recurrence_.fits_32_bits(); }
  int64_t scratch_bytes() const { return checked_mul(worker_words(), threads_ * sizeof(int32_t)); }

  void run(const Frame& frame) const override {
    Threads(threads_).for_each(sizes_.batch, [&](int64_t item, int worker) {
      run_item(frame, item, frame.scratch<int32_t>() + worker * worker_words());
    });
  }

 private:
  int64_t worker_words() const {
    return round_up((kStepsAtOnce + 1) * input_.width() + 2 * padded_ + kStepsAtOnce * input_.row_words() +
                        recurrence_.row_words(),
                    kScratchBytes / int64_t{sizeof(int32_t)});
  }

  void run_item(const Frame& frame, int64_t item, int32_t* from_input) const {
    const int64_t cells = sizes_.cells;
    int32_t* from_hidden = from_input + kStepsAtOnce * input_.width();
    IntegerLstmStep step = step_;
    step.from_hidden = from_hidden;
    step.cell = from_hidden + recurrence_.width();
    step.hidden = step.cell + padded_;
    int32_t* centred_hidden = step.hidden + padded_;
    int32_t* centred_inputs = centred_hidden + recurrence_.row_words();
    std::copy_n(frame.input<int8_t>(1) + item * cells, cells, step.hidden);
    std::fill(std::copy_n(frame.input<int16_t>(2) + item * cells, cells, step.cell), step.cell + padded_, 0);
    for (int64_t first = 0; first < sizes_.steps; first += kStepsAtOnce) {
      const int64_t count = std::min(kStepsAtOnce, sizes_.steps - first);
      for (int64_t i = 0; i < count; ++i) {
        input_.centre(frame.input<int8_t>(0) + sizes_.row(item, first + i) * sizes_.input, input_zero_,
                      centred_inputs + i * input_.row_words());
      }
      input_.multiply(centred_inputs, count, from_input);
      for (int64_t i = 0; i < count; ++i) {
        recurrence_.centre(step.hidden, hidden_zero_, centred_hidden);
        recurrence_.multiply(centred_hidden, 1, from_hidden);
        step.from_input = from_input + i * input_.width();
        kernels_.lstm(step);
        std::copy_n(step.hidden, cells, frame.output<int8_t>(0) + sizes_.row(item, first + i) * cells);
      }
    }
    std::copy_n(step.hidden, cells, frame.output<int8_t>(1) + item * cells);
    std::copy_n(step.cell, cells, frame.output<int16_t>(2) + item * cells);
  }

  const FixedPointKernels& kernels_;
  Sizes sizes_;
  int64_t padded_;
  GateProduct input_;
  GateProduct recurrence_;
  int32_t input_zero_;
  int32_t hidden_zero_;
  int threads_;
  bool only_shrinks_ = true;
  IntegerLstmStep step_{};
};

}  // namespace

bool lower_integer_lstm(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& x = lowering.type(node.inputs[kX]);
  if (!x.quantization || x.count() == 0) return false;
  for (int input = kWeights; input < kInputs; ++input) {
    if (node.input(input) == kNone || input == kHidden || input == kCell) continue;
    const bool is_plain = input < kPeepholes || (input >= kBias && input < kProjection);
    if (!is_plain || lowering.constant(node.inputs[input]) == nullptr) return false;
  }
  const Sizes sizes = sizes_of(node, x.shape, lowering.type(node.inputs[kHidden]).shape,
                               lowering.type(node.inputs[kCell]).shape);
  auto kernel = std::make_unique<IntegerLstmKernel>(lowering, target, node, sizes);
  if (!kernel->is_exact()) return false;
  Step step{.nodes = {id},
            .inputs = {{node.inputs[kX]}, {node.inputs[kHidden]}, {node.inputs[kCell]}},
            .outputs = {{node.outputs[0]}, {node.outputs[1]}, {node.outputs[2]}},
            .scratch_bytes = kernel->scratch_bytes()};
  return add_step(lowering, std::move(step), "lstm_i8", fixed_point_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
