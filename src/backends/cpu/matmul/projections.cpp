#include "backends/cpu/matmul/projections.hpp"

#include <algorithm>
#include <optional>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/matmul/multiplier.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"
#include "base/os/float_mode.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// Some columns of one product.
struct Factor {
  MultiplierPtr multiplier;  // Null for a gate that isn't there.
  int64_t first_column = 0;
  int64_t all_columns = 0;
  Weights bias;
  Activation activation;
};

struct Projection {
  Factor factor;
  Factor gate;
  ValueId result = kNone;
  int64_t columns = 0;
  // The tasks are cut from all the projections side by side, each from a whole panel on.
  int64_t start = 0;
};

struct Recipe {
  ValueId input = kNone;
  int row_axis = -1;  // The one whose stride the rows have. There is none for a single row.
  int64_t depth = 0;
  std::vector<Projection> projections;
  int64_t columns = 0;                            // Of the projections side by side.
  Multiplier::Traits traits;                      // The first multiplier's, with the widest panel.
  int64_t most_factors = 1;                       // Of any projection.
  std::optional<RowNormalization> normalization;  // Without its rows.
  Weights scale;
  Weights shift;
  const ReductionKernels* reductions = nullptr;
  const ElementwiseKernels* elementwise = nullptr;
  int threads = 1;
};

class ProjectionsKernel final : public Kernel {
 public:
  static bool fits(const std::shared_ptr<const Recipe>& recipe, const Shapes& shapes) {
    return std::ranges::all_of(recipe->projections, [&](const Projection& projection) {
      return shapes.of(projection.result).back() == projection.columns;
    });
  }

  ProjectionsKernel(std::shared_ptr<const Recipe> given, const Shapes& shapes) : recipe_(std::move(given)) {
    const Recipe& recipe = *recipe_;
    rows_ = element_count(shapes.of(recipe.input)) / recipe.depth;
    const Extent all{rows_, recipe.columns};
    BlockingProblem problem = recipe.traits.problem(all, recipe.depth);
    problem.weight_bytes *= recipe.most_factors;
    problem.wide |= recipe.normalization.has_value();
    const double operations = recipe.traits.operations(all, recipe.depth * recipe.most_factors);
    blocking_ = choose_blocking(problem, threads_worth(operations, recipe.threads));
    plan_scratch({std::min(blocking_.rows, rows_), blocking_.columns});
  }

  int64_t scratch_bytes() const { return checked_mul(worker_bytes_, blocking_.threads); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    const auto stride_of = [&](const Dims& strides) {
      return recipe_->row_axis < 0 ? 0 : strides[recipe_->row_axis];
    };
    input_stride_ = stride_of(inputs[0]);
    for (const Dims& strides : outputs) output_strides_.push_back(stride_of(strides));
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const int64_t row_blocks = divide_up(rows_, blocking_.rows);
    const int64_t tasks = row_blocks * divide_up(recipe_->columns, blocking_.columns);
    Threads(blocking_.threads).for_each(tasks, [&](int64_t task, int worker) {
      run_block(frame, task % row_blocks * blocking_.rows, task / row_blocks * blocking_.columns,
                worker_bytes_ == 0 ? nullptr : frame.scratch<uint8_t>() + worker * worker_bytes_);
    });
  }

 private:
  // The rows of one task.
  struct Task {
    const Frame& frame;
    int64_t rows;
    Rows<const float> a;
    uint8_t* scratch;
    const Multiplier* preparer = nullptr;  // Whose form of the rows is in scratch.
  };

  // A thread's scratch has the normalised rows, the prepared ones, a tile of a gate, and a multiplier's own.
  void plan_scratch(Extent block) {
    // A gate's tile stays in the cache until it is used.
    constexpr int64_t kGateFloats = 1 << 13;
    const Recipe& recipe = *recipe_;
    gate_columns_ =
        std::min(block.columns, round_up(divide_up(kGateFloats, block.rows), recipe.traits.panel));
    int64_t prepared = 0;
    int64_t own = 0;
    for (const Projection& projection : recipe.projections) {
      for (const Factor* factor : {&projection.factor, &projection.gate}) {
        if (!factor->multiplier) continue;
        prepared = std::max(prepared, factor->multiplier->prepared_bytes(block.rows));
        own = std::max(own, factor->multiplier->scratch_bytes(block, recipe.depth));
      }
    }
    const auto take = [&](int64_t bytes) {
      return std::exchange(worker_bytes_, worker_bytes_ + round_up(bytes, kScratchBytes));
    };
    take(recipe.normalization ? block.rows * recipe.depth * kFloatBytes : 0);
    prepared_at_ = take(prepared);
    gate_at_ = take(recipe.most_factors > 1 ? block.rows * gate_columns_ * kFloatBytes : 0);
    own_at_ = take(own);
  }

  void run_block(const Frame& frame, int64_t row, int64_t column, uint8_t* scratch) const {
    const Recipe& recipe = *recipe_;
    Task task{.frame = frame,
              .rows = std::min(blocking_.rows, rows_ - row),
              .a = {frame.input<float>(0) + row * input_stride_, input_stride_},
              .scratch = scratch};
    if (recipe.normalization) {
      RowNormalization normalization = *recipe.normalization;
      normalization.x = task.a;
      normalization.y = {reinterpret_cast<float*>(scratch), recipe.depth};
      normalization.rows = task.rows;
      recipe.reductions->normalize_rows(normalization);
      task.a = {normalization.y.data, recipe.depth};
    }
    for (int index = 0; index < std::ssize(recipe.projections); ++index) {
      const Projection& projection = recipe.projections[index];
      const int64_t first = std::max<int64_t>(column - projection.start, 0);
      const int64_t end = std::min(column + blocking_.columns - projection.start, projection.columns);
      if (first >= end) continue;
      const Rows<float> c = Rows<float>{frame.output<float>(index), output_strides_[index]}.from(row, 0);
      if (!projection.gate.multiplier) {
        multiply(task, projection.factor, first, end - first, c.from(0, first));
        continue;
      }
      for (int64_t n = first; n < end; n += gate_columns_)
        multiply_gated(task, projection, n, std::min(gate_columns_, end - n), c.from(0, n));
    }
  }

  void multiply_gated(Task& task, const Projection& projection, int64_t first, int64_t columns,
                      Rows<float> c) const {
    const Rows<float> gate{reinterpret_cast<float*>(task.scratch + gate_at_), columns};
    multiply(task, projection.factor, first, columns, c);
    multiply(task, projection.gate, first, columns, gate);
    recipe_->elementwise->map({.operation = Operation::kMultiply,
                               .operands = {{c.data, c.stride}, {gate.data, gate.stride}},
                               .result = c,
                               .rows = task.rows,
                               .columns = columns});
  }

  void multiply(Task& task, const Factor& factor, int64_t first, int64_t columns, Rows<float> c) const {
    const Multiplier& multiplier = *factor.multiplier;
    StoredMatrix a{.data = reinterpret_cast<const uint8_t*>(task.a.data),
                   .row_stride = task.a.stride * kFloatBytes,
                   .column_stride = kFloatBytes};
    if (const std::string& form = multiplier.traits().prepared_form; !form.empty()) {
      if (task.preparer == nullptr || task.preparer->traits().prepared_form != form)
        multiplier.prepare(task.a, task.rows, task.scratch + prepared_at_);
      task.preparer = &multiplier;
      a = {.data = task.scratch + prepared_at_};
    }
    Epilogue epilogue;
    epilogue.bias = factor.bias.get();
    epilogue.activation = factor.activation;
    multiplier.multiply({.frame = task.frame,
                         .rows = task.rows,
                         .depth = recipe_->depth,
                         .first_column = factor.first_column + first,
                         .columns = columns,
                         .all_columns = factor.all_columns,
                         .a = a,
                         .b = {.data = multiplier.weights()},
                         .c = {reinterpret_cast<uint8_t*>(c.data), c.stride * kFloatBytes},
                         .epilogue = epilogue.from(0, factor.first_column + first),
                         .quantized_residual = {},
                         .scratch = task.scratch + own_at_});
  }

  std::shared_ptr<const Recipe> recipe_;
  int64_t rows_ = 1;
  Blocking blocking_{};
  int64_t gate_columns_ = 0;
  int64_t prepared_at_ = 0;
  int64_t gate_at_ = 0;
  int64_t own_at_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t input_stride_ = 0;
  Dims output_strides_;
};

Factor lower_factor(Lowering& lowering, const Target& target, const ProjectionsGroup::Factor& given,
                    int64_t depth) {
  const Node& node = lowering.node(given.product);
  const int64_t columns = lowering.type(node.outputs[0]).shape.back();
  const WeightMatrices b{.value = node.inputs[1],
                         .depth = depth,
                         .columns = columns,
                         .transposed = node.integer("transpose_b") != 0};
  return {.multiplier = constant_multiplier(lowering, target, b, node.integer("may_quantize_input") != 0),
          .first_column = given.half == 1 ? columns / 2 : 0,
          .all_columns = columns,
          .bias = spread_weights(lowering, given.bias, columns),
          .activation = given.activation};
}

void lower_normalization(Lowering& lowering, const Node& node, Recipe& recipe) {
  recipe.scale = spread_weights(lowering, node.input(1), recipe.depth);
  recipe.shift = spread_weights(lowering, node.input(2), recipe.depth);
  RowNormalization& rows = recipe.normalization.emplace();
  rows.columns = recipe.depth;
  rows.scale = recipe.scale.get();
  rows.bias = recipe.shift.get();
  rows.epsilon = static_cast<float>(node.real("epsilon"));
  rows.centres = node.op == Op::kLayerNormalization;
}

// Sets the projections side by side.
void lay_out(Recipe& recipe) {
  recipe.traits = recipe.projections[0].factor.multiplier->traits();
  for (const Projection& projection : recipe.projections) {
    if (projection.gate.multiplier) recipe.most_factors = 2;
    for (const Factor* factor : {&projection.factor, &projection.gate}) {
      if (factor->multiplier)
        recipe.traits.panel = std::max(recipe.traits.panel, factor->multiplier->traits().panel);
    }
  }
  for (Projection& projection : recipe.projections)
    projection.start =
        std::exchange(recipe.columns, recipe.columns + round_up(projection.columns, recipe.traits.panel));
}

}  // namespace

bool accepts_projections(const Graph& graph, const Target& target, const ProjectionsGroup& group) {
  const TensorType& input = graph.type(group.input);
  bool is_gated = true;
  bool is_quantized = true;
  for (const ProjectionsGroup::Projection& projection : group.projections) {
    const Node& product = graph.nodes[projection.factor.product];
    if (projection.factor.half != kNone &&
        graph.type(projection.result).shape.back() % gemm_kernels(target.isa).panel != 0)
      return false;
    is_gated &= projection.gate.has_value();
    is_quantized &= product.integer("may_quantize_input") != 0;
  }
  // Many rows of floats are cut into columns, for each of which they would be normalised again.
  return input.count() == input.shape.back() || is_quantized || (is_gated && group.normalization == kNone);
}

bool lower_projections(Lowering& lowering, const Target& target, const ProjectionsGroup& group) {
  const Shape& shape = lowering.type(group.input).shape;
  const int rank = static_cast<int>(shape.size());
  const auto recipe = std::make_shared<Recipe>();
  recipe->input = group.input;
  recipe->row_axis = innermost_axis(std::span(shape).first(rank - 1), Order());
  recipe->depth = shape.back();
  recipe->reductions = &reduction_kernels(target.isa);
  recipe->elementwise = &elementwise_kernels(target.isa);
  recipe->threads = target.threads;
  if (group.normalization != kNone)
    lower_normalization(lowering, lowering.node(group.normalization), *recipe);
  const AxisMask strided = axis_bit(recipe->row_axis);
  Step step{.nodes = group.nodes, .inputs = {{.value = group.input, .strided = strided}}};
  for (const ProjectionsGroup::Projection& given : group.projections) {
    Projection& projection = recipe->projections.emplace_back();
    projection.factor = lower_factor(lowering, target, given.factor, recipe->depth);
    if (given.gate) projection.gate = lower_factor(lowering, target, *given.gate, recipe->depth);
    projection.result = given.result;
    projection.columns = lowering.type(given.result).shape.back();
    step.outputs.push_back({.value = given.result, .strided = strided});
  }
  lay_out(*recipe);
  const std::string stem = (recipe->most_factors > 1 ? "gated_" : "fused_") + recipe->traits.name;
  return add_step(lowering, std::move(step), stem, recipe->traits.isa,
                  resizing<ProjectionsKernel>(std::shared_ptr<const Recipe>(recipe)));
}

}  // namespace marquet::cpu
