// LSTM and GRU: one product of all the inputs, then for each step a product of the state and a fused cell.

#include "ops/geometry/recurrent.hpp"

#include <array>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/microkernels/cells.hpp"
#include "base/os/float_mode.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

bool has_default_cell(const Node& node, const Recurrent& shape) {
  using Kind = GateActivation::Kind;
  for (int direction = 0; direction < shape.directions; ++direction) {
    const GateActivation* given = shape.activations[direction];
    if (given[0].kind != Kind::kSigmoid || given[1].kind != Kind::kTanh ||
        (shape.gates == 4 && given[2].kind != Kind::kTanh)) {
      return false;
    }
  }
  return node.input(kRecurrentPeepholes) == kNone && node.integer("input_forget") == 0;
}

bool has_plain_operands(const Lowering& lowering, const Node& node) {
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const ValueId value = node.inputs[input];
    if (value == kNone || input == kRecurrentLengths) continue;
    const bool is_weight = input >= kRecurrentWeights && input <= kRecurrentBias;
    if (!is_f32(lowering, value) || lowering.type(value).count() == 0 ||
        (is_weight && lowering.constant(value) == nullptr))
      return false;
  }
  return std::all_of(node.outputs.begin(), node.outputs.end(),
                     [&](ValueId value) { return is_f32(lowering, value); });
}

Epilogue adding(const float* bias, Rows<const float> residual = {}) {
  return {bias, residual, {}, nullptr, {}};
}

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(Lowering& lowering, const Target& target, const Node& node, const Recurrent& shape,
                  Step& step)
      : gemm_(gemm_kernels(target.isa)),
        cells_(cells_kernels(target.isa)),
        shape_(shape),
        width_(shape.gates * shape.hidden),
        limits_{static_cast<float>(shape.clip), static_cast<float>(shape.cell_clip)},
        resets_product_(node.integer("linear_before_reset") != 0),
        threads_(target.threads) {
    step.inputs = {{node.inputs[kRecurrentX]}};
    for (const ValueId output : node.outputs) step.outputs.push_back({output});
    first_hidden_ = Parameter(step, {node.input(kRecurrentHidden)});
    first_cell_ = Parameter(step, {node.input(kRecurrentCell)});
    lengths_ = Parameter(step, {node.input(kRecurrentLengths)});
    if (lengths_.index() >= 0) length_type_ = lowering.type(node.inputs[kRecurrentLengths]).dtype;
    for (int direction = 0; direction < shape.directions; ++direction)
      pack_direction(lowering, node, direction);
    const double products =
        static_cast<double>(shape.steps) * shape.batch * width_ * (shape.input + shape.hidden);
    // Otherwise the threads share each product, which a step's own may be too small for.
    const double each_step = product_operations(shape.batch, shape.hidden, divide_up(width_, gemm_.lanes));
    splits_directions_ = shape.directions == 2 && threads_worth(products / gemm_.lanes, threads_) >= 2 &&
                         threads_worth(each_step, threads_) <= 2;
    step.scratch_bytes =
        checked_mul(length_floats() + worker_floats() * (splits_directions_ ? 2 : 1), sizeof(float));
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const std::span<int64_t> lengths(frame.scratch<int64_t>(), shape_.batch);
    if (lengths_.index() < 0) {
      std::fill(lengths.begin(), lengths.end(), shape_.steps);
    } else {
      convert(length_type_, frame.input<std::byte>(lengths_.index()), DType::kInt64, lengths.data(),
              shape_.batch);
      for (const int64_t length : lengths) {
        if (length < 0 || length > shape_.steps) {
          fail(Fault::kInvalidInput, "a sequence's length is {}, but there are {} steps", length,
               shape_.steps);
        }
      }
    }
    Threads(splits_directions_ ? 2 : 1).for_each(shape_.directions, [&](int64_t direction, int worker) {
      run_direction(frame, static_cast<int>(direction), lengths,
                    frame.scratch<float>() + length_floats() + worker * worker_floats());
    });
  }

 private:
  struct Packed {
    Weights memory;
    PackedMatrix matrix;
  };
  // A GRU's candidate has a recurrence of its own, and a bias if the reset gate applies to their sum.
  struct Direction {
    Packed input;
    Packed recurrence;
    Packed candidate;
    Weights bias;
  };
  // Each has a row for each item of the batch.
  struct State {
    Rows<float> hidden;
    Rows<float> cell;  // Spare, in a GRU.
  };

  bool is_lstm() const { return shape_.gates == 4; }
  int64_t length_floats() const { return round_up(2 * shape_.batch, 16); }
  int64_t state_floats() const { return round_up(shape_.batch * shape_.hidden, 16); }
  int64_t worker_floats() const {
    return 2 * state_floats() + round_up(checked_mul(shape_.steps * shape_.batch, width_), 16);
  }

  // Each direction's gates before `split`, and then the others, are a matrix. All lie in one packing, so that
  // it can take the constant's place.
  std::array<Packed, 2> pack_gates(Lowering& lowering, ValueId value, int64_t depth, int64_t split,
                                   int direction) const {
    const int64_t directions = lowering.type(value).shape[0];
    const int64_t first = split * shape_.hidden;
    const int64_t rest = width_ - first;
    const int64_t first_size = packed_size(gemm_, depth, first);
    const int64_t size = first_size + packed_size(gemm_, depth, rest);
    const auto pack_all = [=, &kernels = gemm_](const float* from, float* to) {
      for (int64_t i = 0; i < directions; ++i, from += (first + rest) * depth, to += size) {
        pack(kernels, {from, depth, first, 1, depth}, to);
        pack(kernels, {from + first * depth, depth, rest, 1, depth}, to + first_size);
      }
    };
    const Weights memory = pack_floats(lowering, value, formatted("gates {} of {}", split, shape_.gates),
                                       directions * size, pack_all, {.is_permutation = true});
    const float* start = memory.get() + direction * size;
    return {Packed{memory, {start, depth, first}}, Packed{memory, {start + first_size, depth, rest}}};
  }

  void pack_direction(Lowering& lowering, const Node& node, int direction) {
    const int64_t size = shape_.hidden;
    Direction& weights = directions_[direction];
    weights.input =
        pack_gates(lowering, node.inputs[kRecurrentWeights], shape_.input, shape_.gates, direction)[0];
    const std::array<Packed, 2> recurrence =
        pack_gates(lowering, node.inputs[kRecurrentRecurrence], size, is_lstm() ? 4 : 2, direction);
    weights.recurrence = recurrence[0];
    if (!is_lstm()) weights.candidate = recurrence[1];
    const ValueId bias = node.input(kRecurrentBias);
    if (bias == kNone) return;
    const int64_t summed = resets_product_ ? 2 * size : width_;
    weights.bias =
        pack_weights(lowering, {bias}, formatted("gate biases {} {} of {}", direction, summed, width_),
                     width_ + size, [&](float* to) {
                       const std::vector<float> all = floats_of(*lowering.constant(bias));
                       const float* given = all.data() + direction * 2 * width_;
                       for (int64_t i = 0; i < width_; ++i)
                         to[i] = given[i] + (i < summed ? given[width_ + i] : 0);
                       std::copy_n(given + 2 * width_ - size, size, to + width_);
                     });
  }

  void run_direction(const Frame& frame, int direction, std::span<const int64_t> lengths,
                     float* scratch) const {
    const Direction& weights = directions_[direction];
    const Threads team(splits_directions_ ? 1 : threads_);
    const int64_t size = shape_.hidden;
    const State state{{scratch, size}, {scratch + state_floats(), size}};
    float* all_gates = scratch + 2 * state_floats();
    multiply(gemm_,
             {.a = {frame.input<float>(0), shape_.input},
              .rows = shape_.steps * shape_.batch,
              .b = weights.input.matrix,
              .c = {all_gates, width_},
              .epilogue = adding(weights.bias.get())},
             team);
    const std::pair<const Parameter*, Rows<float>> parts[] = {{&first_hidden_, state.hidden},
                                                              {&first_cell_, state.cell}};
    for (const auto& [first, rows] : parts) {
      const float* given = first->in(frame);
      std::fill_n(rows.data, shape_.batch * size, 0.0F);
      for (int64_t item = 0; item < shape_.batch && given != nullptr; ++item) {
        if (lengths[item] == 0) continue;
        std::copy_n(given + shape_.state_row(direction, item) * size, size, rows.from(item, 0).data);
      }
    }
    for (int64_t turn = 0; turn < shape_.steps; ++turn) {
      const int64_t time = shape_.runs_backwards(direction) ? shape_.steps - 1 - turn : turn;
      const Rows<float> gates{all_gates + shape_.x_row(time, 0) * width_, shape_.x_row(0, 1) * width_};
      add_product(state.hidden, weights.recurrence, gates, team);
      if (!is_lstm()) add_candidate(weights, state, gates, team);
      for (int64_t item = 0; item < shape_.batch; ++item) {
        float* y = frame.output<float>() + shape_.y_row(time, direction, item) * size;
        if (time >= lengths[item]) {
          std::fill_n(y, size, 0.0F);
          continue;
        }
        const float* own = gates.from(item, 0).data;
        float* hidden = state.hidden.from(item, 0).data;
        if (is_lstm()) {
          cells_.lstm(own, state.cell.from(item, 0).data, hidden, size, limits_);
        } else {
          cells_.gru_update(own, own + 2 * size, hidden, size, limits_.gate);
        }
        std::copy_n(hidden, size, y);
      }
    }
    for (int output = 1; output < frame.output_count; ++output) {
      for (int64_t item = 0; item < shape_.batch; ++item) {
        std::copy_n(parts[output - 1].second.from(item, 0).data, size,
                    frame.output<float>(output) + shape_.state_row(direction, item) * size);
      }
    }
  }

  void add_product(Rows<float> state, const Packed& weights, Rows<float> gates, Threads team) const {
    multiply(gemm_,
             {.a = {state.data, state.stride},
              .rows = shape_.batch,
              .b = weights.matrix,
              .c = gates,
              .epilogue = adding(nullptr, {gates.data, gates.stride})},
             team);
  }

  // Adds the state's part of a GRU's candidate, under the reset gate.
  void add_candidate(const Direction& weights, const State& state, Rows<float> gates, Threads team) const {
    const int64_t size = shape_.hidden;
    const Rows<float> spare = state.cell;
    if (resets_product_) {
      multiply(gemm_,
               {.a = {state.hidden.data, size},
                .rows = shape_.batch,
                .b = weights.candidate.matrix,
                .c = spare,
                .epilogue = adding(weights.bias ? weights.bias.get() + width_ : nullptr)},
               team);
    }
    for (int64_t item = 0; item < shape_.batch; ++item) {
      const float* gate = gates.from(item, size).data;
      float* candidate = gates.from(item, 2 * size).data;
      if (resets_product_) {
        cells_.gru_reset(gate, spare.from(item, 0).data, candidate, candidate, size, limits_.gate);
      } else {
        cells_.gru_reset(gate, state.hidden.from(item, 0).data, nullptr, spare.from(item, 0).data, size,
                         limits_.gate);
      }
    }
    if (!resets_product_) add_product(spare, weights.candidate, gates.from(0, 2 * size), team);
  }

  const GemmKernels& gemm_;
  const CellKernels& cells_;
  Recurrent shape_;
  int64_t width_;  // Of all the gates.
  CellLimits limits_;
  bool resets_product_;
  int threads_;
  bool splits_directions_ = false;
  Parameter first_hidden_;
  Parameter first_cell_;
  Parameter lengths_;
  DType length_type_ = DType::kInt32;
  Direction directions_[2];
};

}  // namespace

bool lower_recurrent(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!has_plain_operands(lowering, node)) return false;
  const Recurrent shape = recurrent_of(lowering.graph(), node);
  if (!has_default_cell(node, shape)) return false;
  Step step{.nodes = {id}};
  auto kernel = std::make_unique<RecurrentKernel>(lowering, target, node, shape, step);
  return add_step(lowering, std::move(step), shape.gates == 4 ? "lstm_f32" : "gru_f32",
                  gemm_kernels(target.isa).isa, std::move(kernel));
}

}  // namespace marquet::cpu
