// Reductions, ArgMax and Softmax. Each works along rows where its axis is innermost, and otherwise down
// columns.

#include "ops/geometry/reduce.hpp"

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"

namespace marquet::cpu {
namespace {

// Threads that share columns get whole cache lines.
constexpr int64_t kColumnGrain = 32;

// What is common to steps that work along some axes of one input, for each index of the others.
class AxisKernel : public Kernel {
 public:
  AxisKernel(const Lowering& lowering, const Target& target, NodeId id, AxisMask axes, double passes)
      : kernels_(reduction_kernels(target.isa)), axes_(axes), id_(id) {
    const Node& node = lowering.node(id);
    const TensorType& input = lowering.type(node.inputs[0]);
    shape_ = Dims(input.shape);
    keeps_axes_ = lowering.type(node.outputs[0]).rank() == input.rank();
    threads_ = threads_for(input.count(), passes, target.threads);
    order_ = lowering.order(node.inputs[0]);
    // Rows much shorter than a vector are better turned into columns first.
    constexpr int64_t kShortRow = 4;
    constexpr int64_t kManyRows = 64;
    const int64_t length = element_count(collapsed(shape_, ~axes));
    if (length <= kShortRow && input.count() >= kManyRows * length && works_along_rows()) {
      order_ = with_inside(order_, input.rank(), ~axes);
    }
    along_rows_ = works_along_rows();
  }

  // The step, without its kernel.
  Step step(const Lowering& lowering) const {
    const Node& node = lowering.node(id_);
    const Order order = without_axes(order_, static_cast<int>(shape_.size()), keeps_axes_ ? 0 : axes_);
    return {.nodes = {id_},
            .inputs = {by_rows(lowering, node.inputs[0], order_)},
            .outputs = {by_rows(lowering, node.outputs[0], order)}};
  }
  Isa isa() const { return kernels_.isa; }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    Dims output;
    for (int axis = 0, next = 0; axis < std::ssize(shape_); ++axis) {
      output.push_back(keeps_axes_ || (axes_ & axis_bit(axis)) == 0 ? outputs[0][next++] : 0);
    }
    kept_ = Nest(collapsed(shape_, axes_), order_, {inputs[0], output});
    worked_ = Nest(collapsed(shape_, ~axes_), order_, {inputs[0], output});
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
    const Nest& down = along_rows_ ? kept_ : worked_;
    kept_.for_each_run(threads_, along_rows_ ? 1 : kColumnGrain, [&](const Nest::Tile& tile, int) {
      body(kept_.offset(kInput, tile), kept_.offset(kOutput, tile),
           Matrix{along_rows_ ? tile.columns : worked_.columns(),
                  along_rows_ ? worked_.columns() : tile.columns, down.column_stride(kInput),
                  down.column_stride(kOutput)});
    });
  }

  const ReductionKernels& kernels_;
  bool along_rows_ = false;
  Nest worked_;

 private:
  bool works_along_rows() const { return (axes_ & axis_bit(innermost_axis(shape_, order_))) != 0; }

  AxisMask axes_;
  NodeId id_;
  Dims shape_;
  Order order_;
  bool keeps_axes_ = true;
  int threads_ = 1;
  Nest kept_;
};

struct Reduction {
  Op op;
  Fold fold;
  std::optional<Operation> afterwards{};
};

constexpr Reduction kReductions[] = {
    {Op::kReduceMean, Fold::kSum},
    {Op::kReduceSum, Fold::kSum},
    {Op::kReduceMax, Fold::kMax},
    {Op::kReduceMin, Fold::kMin},
    {Op::kReduceL1, Fold::kSumOfMagnitudes},
    {Op::kReduceL2, Fold::kSumOfSquares, Operation::kSqrt},
    {Op::kReduceSumSquare, Fold::kSumOfSquares},
    {Op::kReduceLogSum, Fold::kSum, Operation::kLog},
    {Op::kReduceProd, Fold::kProduct},
};

class ReduceKernel final : public AxisKernel {
 public:
  ReduceKernel(const Lowering& lowering, const Target& target, NodeId id, const Reduction& reduction)
      : AxisKernel(lowering, target, id, reduced_axes(lowering.graph(), lowering.node(id)), 0.5),
        elementwise_(elementwise_kernels(target.isa)),
        reduction_(reduction) {
    const Node& node = lowering.node(id);
    if (node.op == Op::kReduceMean) {
      const int64_t terms = lowering.type(node.inputs[0]).count() / lowering.type(node.outputs[0]).count();
      divisor_ = static_cast<float>(terms);
    }
  }

  void run(const Frame& frame) const override {
    const auto fold = along_rows_ ? kernels_.fold_rows : kernels_.fold_columns;
    for_each_matrix([&](int64_t from, int64_t to, const Matrix& matrix) {
      Folding folding{reduction_.fold, {}, matrix.rows, matrix.columns, frame.output<float>() + to};
      int64_t left = worked_.planes() * worked_.rows();
      worked_.for_each_run(1, 1, [&](const Nest::Tile& tile, int) {
        folding.x = {frame.input<float>(0) + from + worked_.offset(kInput, tile), matrix.input_stride};
        if (--left == 0) folding.divisor = divisor_;
        fold(folding);
        folding.continues = true;
      });
      if (!reduction_.afterwards) return;
      elementwise_.map({.operation = *reduction_.afterwards,
                        .operands = {{folding.results}},
                        .result = {folding.results},
                        .columns = along_rows_ ? matrix.rows : matrix.columns});
    });
  }

 private:
  const ElementwiseKernels& elementwise_;
  const Reduction& reduction_;
  float divisor_ = 1;
};

class SearchKernel final : public AxisKernel {
 public:
  SearchKernel(const Lowering& lowering, const Target& target, NodeId id, int axis)
      : AxisKernel(lowering, target, id, axis_bit(axis), 2),
        smallest_(lowering.node(id).op == Op::kArgMin),
        last_(lowering.node(id).integer("select_last_index") != 0) {}

  void run(const Frame& frame) const override {
    const auto search = along_rows_ ? kernels_.search_rows : kernels_.search_columns;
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
  SoftmaxKernel(const Lowering& lowering, const Target& target, NodeId id, int axis)
      : AxisKernel(lowering, target, id, axis_bit(axis), 6),
        logarithm_(lowering.node(id).op == Op::kLogSoftmax) {}

  void run(const Frame& frame) const override {
    const auto softmax = along_rows_ ? kernels_.softmax_rows : kernels_.softmax_columns;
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

bool add_axis_step(Lowering& lowering, std::string_view stem, std::unique_ptr<AxisKernel> kernel,
                   bool in_place = false) {
  Step step = kernel->step(lowering);
  if (in_place) step.in_place = {{0, 0}};
  const Isa isa = kernel->isa();
  return add_step(lowering, std::move(step), stem, isa, std::move(kernel));
}

bool has_real_input(const Lowering& lowering, const Node& node) {
  return is_f32(lowering, node.inputs[0]) && lowering.type(node.inputs[0]).count() > 0;
}

}  // namespace

bool lower_reduction(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!has_real_input(lowering, node) || !is_f32(lowering, node.outputs[0])) return false;
  for (const Reduction& reduction : kReductions) {
    if (reduction.op != node.op) continue;
    return add_axis_step(lowering, "reduce_f32",
                         std::make_unique<ReduceKernel>(lowering, target, id, reduction));
  }
  return false;
}

bool lower_search(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& input = lowering.type(node.inputs[0]);
  if (!has_real_input(lowering, node) || input.count() > INT32_MAX / 2 ||
      lowering.type(node.outputs[0]).dtype != DType::kInt64) {
    return false;
  }
  const int axis = normalize_axis(node.integer("axis"), input.rank());
  return add_axis_step(lowering, "search_f32", std::make_unique<SearchKernel>(lowering, target, id, axis));
}

bool lower_softmax(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!is_all_f32(lowering, node)) return false;
  const int axis = normalize_axis(node.integer("axis"), lowering.type(node.inputs[0]).rank());
  return add_axis_step(lowering, "softmax_f32", std::make_unique<SoftmaxKernel>(lowering, target, id, axis),
                       true);
}

}  // namespace marquet::cpu
