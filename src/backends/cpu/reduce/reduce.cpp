// Reductions, ArgMax and Softmax. Each works along rows where its axis is innermost, and otherwise down
// columns.

#include "ops/geometry/reduce.hpp"

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"

namespace marquet::cpu {
namespace {

// Threads that share columns get whole cache lines.
constexpr int64_t kColumnGrain = 32;

// Rows much shorter than a vector are better turned into columns first.
bool has_many_short_rows(std::span<const int64_t> shape, AxisMask axes) {
  constexpr int64_t kShortRow = 4;
  constexpr int64_t kManyRows = 64;
  const int64_t length = element_count(collapsed(shape, ~axes));
  return length <= kShortRow && element_count(shape) >= kManyRows * length;
}

// How a step works along some axes of one input, for each index of the others.
struct AxisSetup {
  AxisSetup(const Lowering& lowering, const Target& target, NodeId id, AxisMask worked)
      : kernels(&reduction_kernels(target.isa)),
        input(lowering.node(id).inputs[0]),
        axes(worked),
        order(lowering.order(input)),
        threads(target.threads) {
    const TensorType& type = lowering.type(input);
    const auto works_along_rows = [&] { return (axes & axis_bit(innermost_axis(type.shape, order))) != 0; };
    keeps_axes = lowering.type(lowering.node(id).outputs[0]).rank() == type.rank();
    if (works_along_rows()) turns_rows = has_many_short_rows(type.shape, axes);
    if (turns_rows == true) order = with_inside(order, type.rank(), ~axes);
    along_rows = works_along_rows();
  }

  const ReductionKernels* kernels;
  ValueId input;
  AxisMask axes;
  Order order;
  int threads;
  bool keeps_axes = true;
  bool along_rows = false;
  std::optional<bool> turns_rows;  // None if the input arrives by columns.
};

class AxisKernel : public Kernel {
 public:
  AxisKernel(const AxisSetup& setup, const Shapes& shapes, double passes)
      : setup_(setup),
        shape_(shapes.of(setup.input)),
        threads_(threads_for(element_count(shape_), passes, setup.threads)) {}

  static bool fits(const AxisSetup& setup, const Shapes& shapes) {
    return !setup.turns_rows || *setup.turns_rows == has_many_short_rows(shapes.of(setup.input), setup.axes);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    Dims output;
    for (int axis = 0, next = 0; axis < std::ssize(shape_); ++axis) {
      output.push_back(setup_.keeps_axes || (setup_.axes & axis_bit(axis)) == 0 ? outputs[0][next++] : 0);
    }
    kept_ = Nest(collapsed(shape_, setup_.axes), setup_.order, {inputs[0], output});
    worked_ = Nest(collapsed(shape_, ~setup_.axes), setup_.order, {inputs[0], output});
  }

 protected:
  enum Side : uint8_t { kInput, kOutput };

  // The matrix that the innermost worked axis makes with a run of the kept ones.
  struct Matrix {
    int64_t rows;
    int64_t columns;
    int64_t input_stride;
    int64_t output_stride;
  };

  // Calls `body(input_offset, output_offset, matrix)`.
  template <class Body>
  void for_each_matrix(const Body& body) const {
    const Nest& down = setup_.along_rows ? kept_ : worked_;
    kept_.for_each_run(threads_, setup_.along_rows ? 1 : kColumnGrain, [&](const Nest::Tile& tile, int) {
      body(kept_.offset(kInput, tile), kept_.offset(kOutput, tile),
           Matrix{setup_.along_rows ? tile.columns : worked_.columns(),
                  setup_.along_rows ? worked_.columns() : tile.columns, down.column_stride(kInput),
                  down.column_stride(kOutput)});
    });
  }

  AxisSetup setup_;
  Dims shape_;
  Nest worked_;

 private:
  int threads_;
  Nest kept_;
};

struct Reduction {
  Op op;
  Fold fold;
  std::optional<Op> afterwards{};
};

constexpr Reduction kReductions[] = {
    {Op::kReduceMean, Fold::kSum},
    {Op::kReduceSum, Fold::kSum},
    {Op::kReduceMax, Fold::kMax},
    {Op::kReduceMin, Fold::kMin},
    {Op::kReduceL1, Fold::kSumOfMagnitudes},
    {Op::kReduceL2, Fold::kSumOfSquares, Op::kSqrt},
    {Op::kReduceSumSquare, Fold::kSumOfSquares},
    {Op::kReduceLogSum, Fold::kSum, Op::kLog},
    {Op::kReduceProd, Fold::kProduct},
};

class ReduceKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    const Reduction* reduction;
    const ElementwiseFunction* afterwards;
    const Float16Kernels* halves = nullptr;  // For a mean of float16.
  };

  ReduceKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, 0.5),
        fold_(setup.reduction->fold),
        afterwards_(setup.afterwards),
        halves_(setup.halves) {
    if (setup.reduction->op == Op::kReduceMean)
      divisor_ = static_cast<float>(element_count(collapsed(shape_, ~setup.axes)));
  }

  void run(const Frame& frame) const override {
    if (halves_ != nullptr)
      return fold_all<Half>(frame, setup_.along_rows ? halves_->sum_rows : halves_->sum_columns, HalfSums{});
    fold_all<float>(frame, setup_.along_rows ? setup_.kernels->fold_rows : setup_.kernels->fold_columns,
                    Folding{.fold = fold_});
  }

 private:
  template <class T, class Job>
  void fold_all(const Frame& frame, void (*fold)(const Job&), const Job& blank) const {
    for_each_matrix([&](int64_t from, int64_t to, const Matrix& matrix) {
      Job folding = blank;
      folding.rows = matrix.rows;
      folding.columns = matrix.columns;
      folding.results = frame.output<float>() + to;
      int64_t left = worked_.planes() * worked_.rows();
      worked_.for_each_run(1, 1, [&](const Nest::Tile& tile, int) {
        folding.x = {frame.input<T>(0) + from + worked_.offset(kInput, tile), matrix.input_stride};
        if (--left == 0) folding.divisor = divisor_;
        fold(folding);
        folding.continues = true;
      });
      if (afterwards_ == nullptr) return;
      afterwards_->map({.operands = {{folding.results}},
                        .result = {folding.results},
                        .columns = setup_.along_rows ? matrix.rows : matrix.columns});
    });
  }

  Fold fold_;
  const ElementwiseFunction* afterwards_;
  const Float16Kernels* halves_;
  float divisor_ = 1;
};

class SearchKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    bool smallest;
    bool last;
  };

  SearchKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, 2), smallest_(setup.smallest), last_(setup.last) {}

  // The kernels count in 32 bits.
  static bool fits(const Setup& setup, const Shapes& shapes) {
    return element_count(shapes.of(setup.input)) <= INT32_MAX / 2 && AxisKernel::fits(setup, shapes);
  }

  void run(const Frame& frame) const override {
    const auto search = setup_.along_rows ? setup_.kernels->search_rows : setup_.kernels->search_columns;
    for_each_matrix([&](int64_t from, int64_t to, const Matrix& matrix) {
      search({{frame.input<float>(0) + from, matrix.input_stride},
              matrix.rows,
              matrix.columns,
              smallest_,
              last_,
              frame.output<int64_t>() + to});
    });
  }

 private:
  bool smallest_;
  bool last_;
};

class SoftmaxKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    bool logarithm;
  };

  SoftmaxKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, 6), logarithm_(setup.logarithm) {}

  void run(const Frame& frame) const override {
    const auto softmax = setup_.along_rows ? setup_.kernels->softmax_rows : setup_.kernels->softmax_columns;
    for_each_matrix([&](int64_t from, int64_t to, const Matrix& matrix) {
      softmax({{frame.input<float>(0) + from, matrix.input_stride},
               {frame.output<float>() + to, matrix.output_stride},
               matrix.rows,
               matrix.columns,
               logarithm_});
    });
  }

 private:
  bool logarithm_;
};

template <class K>
bool add_axis_step(Lowering& lowering, NodeId id, std::string_view stem, const typename K::Setup& setup,
                   bool in_place = false) {
  const Order order =
      without_axes(setup.order, lowering.type(setup.input).rank(), setup.keeps_axes ? 0 : setup.axes);
  Step step{.nodes = {id},
            .inputs = {by_rows(lowering, setup.input, setup.order)},
            .outputs = {by_rows(lowering, lowering.node(id).outputs[0], order)}};
  if (in_place) step.in_place = {{0, 0}};
  return add_step(lowering, std::move(step), stem, setup.kernels->isa, resizing<K>(setup));
}

bool has_real_input(const Lowering& lowering, const Node& node) {
  return is_f32(lowering, node.inputs[0]) && lowering.type(node.inputs[0]).count() > 0;
}

}  // namespace

bool lower_reduction(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const bool halves = node.op == Op::kReduceMean && is_half(lowering, target, node.inputs[0]);
  if (!(halves || has_real_input(lowering, node)) || !is_f32(lowering, node.outputs[0])) return false;
  for (const Reduction& reduction : kReductions) {
    if (reduction.op != node.op) continue;
    const AxisSetup axes(lowering, target, id, reduced_axes(lowering.graph(), node));
    const ElementwiseFunction* afterwards =
        reduction.afterwards ? elementwise_kernels(target.isa).function(*reduction.afterwards) : nullptr;
    return add_axis_step<ReduceKernel>(
        lowering, id, halves ? "reduce_f16" : "reduce_f32",
        {axes, &reduction, afterwards, halves ? float16_kernels(target.isa) : nullptr});
  }
  return false;
}

bool lower_search(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!has_real_input(lowering, node) || lowering.type(node.outputs[0]).dtype != DType::kInt64) return false;
  const int axis = normalize_axis(node.integer("axis"), lowering.type(node.inputs[0]).rank());
  const AxisSetup axes(lowering, target, id, axis_bit(axis));
  return add_axis_step<SearchKernel>(lowering, id, "search_f32",
                                     {axes, node.op == Op::kArgMin, node.integer("select_last_index") != 0});
}

bool lower_softmax(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!is_all_f32(lowering, node)) return false;
  const int axis = normalize_axis(node.integer("axis"), lowering.type(node.inputs[0]).rank());
  const AxisSetup axes(lowering, target, id, axis_bit(axis));
  return add_axis_step<SoftmaxKernel>(lowering, id, "softmax_f32", {axes, node.op == Op::kLogSoftmax}, true);
}

}  // namespace marquet::cpu
