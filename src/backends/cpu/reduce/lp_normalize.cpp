// LpNormalization along the last axis.

#include <cmath>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class LpNormKernel final : public Kernel {
 public:
  struct Setup {
    const ReductionKernels* reductions;
    const ElementwiseKernels* elementwise;
    ValueId input;
    Order order;
    bool squares;
    float least_norm;
    int threads;
  };

  LpNormKernel(const Setup& setup, const Shapes& shapes) : setup_(setup), rows_(shapes.of(setup.input)) {
    threads_ = threads_for(element_count(rows_), 2, setup.threads);
    columns_ = std::exchange(rows_[rows_.size() - 1], 1);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(rows_, setup_.order, {inputs[0], outputs[0]});
  }

  void run(const Frame& frame) const override {
    nest_.for_each_run(threads_, 1, [&](const Nest::Tile& tile, int) {
      const Rows<const float> x{frame.input<float>(0) + nest_.offset(0, tile), nest_.column_stride(0)};
      const Rows<float> y{frame.output<float>() + nest_.offset(1, tile), nest_.column_stride(1)};
      for (int64_t row = 0; row < tile.columns; row += kRowsAtOnce)
        normalize(x.from(row, 0), y.from(row, 0), std::min(kRowsAtOnce, tile.columns - row));
    });
  }

 private:
  static constexpr int64_t kRowsAtOnce = 16;

  void normalize(Rows<const float> x, Rows<float> y, int64_t rows) const {
    // Terms of a smaller sum may have underflowed by more than its rounding error.
    constexpr float kLeastSum = 0x1p-80F;
    float norms[kRowsAtOnce];
    setup_.reductions->fold_rows({.fold = setup_.squares ? Fold::kSumOfSquares : Fold::kSumOfMagnitudes,
                                  .x = x,
                                  .rows = rows,
                                  .columns = columns_,
                                  .results = norms});
    if (!std::all_of(norms, norms + rows, [](float sum) { return sum >= kLeastSum && std::isfinite(sum); })) {
      for (int64_t row = 0; row < rows; ++row) normalize_in_doubles(x.from(row, 0).data, y.from(row, 0).data);
      return;
    }
    for (float& norm : std::span(norms, rows))
      norm = std::max(setup_.squares ? std::sqrt(norm) : norm, setup_.least_norm);
    setup_.elementwise->map(
        {Operation::kDivide, {}, {{x.data, x.stride}, {norms, 1, true}, {}}, y, rows, columns_});
  }

  void normalize_in_doubles(const float* x, float* y) const {
    double sum = 0;
    for (const double value : std::span(x, columns_)) sum += setup_.squares ? value * value : std::abs(value);
    const double norm = std::max<double>(setup_.squares ? std::sqrt(sum) : sum, setup_.least_norm);
    for (int64_t i = 0; i < columns_; ++i) y[i] = norm == 0 ? 0 : static_cast<float>(x[i] / norm);
  }

  Setup setup_;
  Dims rows_;
  int64_t columns_ = 1;
  int threads_ = 1;
  Nest nest_;
};

}  // namespace

bool lower_lp_normalization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const int rank = lowering.type(node.inputs[0]).rank();
  if (!is_all_f32(lowering, node) || normalize_axis(node.integer("axis"), rank) != rank - 1) return false;
  const AxisMask last = axis_bit(rank - 1);
  const LpNormKernel::Setup setup{.reductions = &reduction_kernels(target.isa),
                                  .elementwise = &elementwise_kernels(target.isa),
                                  .input = node.inputs[0],
                                  .order = with_inside(lowering.order(node.inputs[0]), rank, last),
                                  .squares = node.integer("p") == 2,
                                  .least_norm = static_cast<float>(node.real("epsilon")),
                                  .threads = target.threads};
  Step step{.nodes = {id},
            .inputs = {{node.inputs[0], setup.order, ~last}},
            .outputs = {{node.outputs[0], setup.order, ~last}},
            .in_place = {{0, 0}}};
  return add_step(lowering, std::move(step), "lp_norm_f32", setup.reductions->isa,
                  resizing<LpNormKernel>(setup));
}

}  // namespace marquet::cpu
