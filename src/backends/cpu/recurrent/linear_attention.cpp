// LinearAttention. A task is one strip of the columns of one head's state.

#include "backends/cpu/microkernels/linear_attention.hpp"

#include <array>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "base/os/float_mode.hpp"
#include "ops/geometry/linear_attention.hpp"

namespace marquet::cpu {
namespace {

using namespace linear_attention;

struct Recurrence {
  const LinearAttentionKernels* kernels;
  Heads heads;
  Node node;
  std::array<int, linear_attention::kInputs> places;  // Of the node's inputs among the step's, or kNone.
  int threads;
};

class LinearAttentionKernel final : public Kernel {
 public:
  LinearAttentionKernel(std::shared_ptr<const Recurrence> setup, const Shapes& shapes)
      : setup_(std::move(setup)), heads_(setup_->heads), width_(setup_->kernels->strip_width) {
    const Node& node = setup_->node;
    const std::span<const int64_t> state = shapes.of(node.outputs[1]);
    tokens_ = shapes.of(node.outputs[0])[1];
    rows_ = state[2];
    columns_ = state[3];
    readers_ = heads_.queries / heads_.keys;
    strips_ = divide_up(columns_, width_);
    tasks_ = state[0] * heads_.states * strips_;
    scale_ = scale_of(node, rows_);
    decays_by_row_ = has(kDecay) && shapes.of(node.inputs[kDecay])[2] != heads_.states;
    rates_by_head_ = has(kBeta) && shapes.of(node.inputs[kBeta])[2] != 1;
    // An element is recalled, decayed and added to, and then each query reads it.
    constexpr int64_t kUpdateOperations = 3;
    const double visits = static_cast<double>(element_count(state)) * static_cast<double>(tokens_);
    threads_ = threads_worth(
        visits * static_cast<double>(kUpdateOperations + readers_) / setup_->kernels->lanes, setup_->threads);
  }

  int64_t scratch_bytes() const { return threads_ * worker_floats() * int64_t{sizeof(float)}; }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    for (const Input input : {kQuery, kKey, kValue, kDecay, kBeta}) {
      if (has(input)) strides_[input] = Strides::of(inputs[setup_->places[input]]);
    }
    result_strides_ = Strides::of(outputs[0]);
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    share_out(threads_, tasks_, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task)
        run_strip(frame, task / strips_, task % strips_ * width_, worker);
    });
  }

 private:
  struct Strides {
    static Strides of(const Dims& given) { return {.item = given[0], .token = given[1]}; }

    int64_t item = 0;
    int64_t token = 0;
  };

  bool has(Input input) const { return setup_->places[input] != kNone; }

  int64_t worker_floats() const {
    constexpr int64_t kLineFloats = 16;
    return round_up(rows_ * (width_ + 2), kLineFloats);
  }

  // States are counted through the whole batch.
  void run_strip(const Frame& frame, int64_t state, int64_t column, int worker) const {
    const int64_t item = state / heads_.states;
    const int64_t head = state % heads_.states;
    const int64_t key_head = head / (heads_.states / heads_.keys);
    const auto by_token = [&](Input input, int64_t offset) -> Rows<const float> {
      if (!has(input)) return {};
      const Strides& strides = strides_[input];
      return {frame.input<float>(setup_->places[input]) + item * strides.item + offset, strides.token};
    };
    const int64_t in_state = state * rows_ * columns_ + column;
    float* results = frame.output<float>(0) + item * result_strides_.item;
    setup_->kernels->advance(
        {.tokens = tokens_,
         .rows = rows_,
         .columns = std::min(width_, columns_ - column),
         .readers = readers_,
         .scale = scale_,
         .queries = by_token(kQuery, key_head * readers_ * rows_),
         .keys = by_token(kKey, key_head * rows_),
         .values = by_token(kValue, head * columns_ + column),
         .decays = by_token(kDecay, decays_by_row_ ? head * rows_ : head),
         .decays_by_row = decays_by_row_,
         .rates = by_token(kBeta, rates_by_head_ ? head : 0),
         .past = {has(kPast) ? frame.input<float>(setup_->places[kPast]) + in_state : nullptr, columns_},
         .present = {frame.output<float>(1) + in_state, columns_},
         .results = {results + head * readers_ * columns_ + column, result_strides_.token},
         .result_spacing = columns_,
         .scratch = frame.scratch<float>() + worker * worker_floats()});
  }

  std::shared_ptr<const Recurrence> setup_;
  const Heads& heads_;
  int64_t width_;
  int64_t tokens_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t readers_ = 1;
  int64_t strips_ = 1;
  int64_t tasks_ = 0;
  float scale_ = 1;
  bool decays_by_row_ = false;
  bool rates_by_head_ = false;
  int threads_ = 1;
  std::array<Strides, linear_attention::kInputs> strides_{};
  Strides result_strides_;
};

}  // namespace

bool lower_linear_attention(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!is_all_f32(lowering, node) || node.outputs.size() != 2 || lowering.type(node.outputs[0]).count() == 0)
    return false;
  const AxisMask tokens = axis_range(0, 2);
  Step step{.nodes = {id}, .outputs = {{node.outputs[0], {}, tokens}, {node.outputs[1]}}};
  Recurrence setup{.kernels = &linear_attention_kernels(target.isa),
                   .heads = Heads(node),
                   .node = node,
                   .places = {},
                   .threads = target.threads};
  for (size_t input = 0; input < linear_attention::kInputs; ++input) {
    const ValueId value = node.input(input);
    setup.places[input] = value == kNone ? kNone : static_cast<int>(step.inputs.size());
    if (value != kNone) step.inputs.push_back({value, {}, input == kPast ? 0 : tokens});
  }
  if (setup.places[kPast] != kNone) step.in_place = {{setup.places[kPast], 1}};
  const Isa isa = setup.kernels->isa;
  return add_step(lowering, std::move(step), "linear_attention_f32", isa,
                  resizing<LinearAttentionKernel>(std::make_shared<const Recurrence>(std::move(setup))));
}

}  // namespace marquet::cpu
