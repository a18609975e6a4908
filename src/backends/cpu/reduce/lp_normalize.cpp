// LpNormalization.

#include <cmath>
#include <limits>

#include "backends/cpu/microkernels/reduction.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class LpNormKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    const ReductionKernels* kernels;
    bool squares;
    double least_norm;
  };

  LpNormKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, 2),
        kernels_(*setup.kernels),
        squares_(setup.squares),
        least_norm_(setup.least_norm) {}

  void run(const Frame& frame) const override {
    // Rows stay in the first cache between the two passes.
    const int64_t rows = std::clamp<int64_t>(16384 / (worked_.columns() * element_bytes_), 1, kMostLines);
    for_each_matrix(setup_.along_rows ? rows : kMostLines, [&](const Matrix& matrix) {
      setup_.element == AxisElement::kFloat32 ? normalize<float>(frame, matrix)
                                              : normalize<double>(frame, matrix);
    });
  }

 private:
  static constexpr int64_t kMostLines = 512;

  template <class T>
  void normalize(const Frame& frame, const Matrix& matrix) const {
    // Terms of a smaller sum of floats may have underflowed by more than its rounding error.
    constexpr float kLeastSum = 0x1p-80F;
    const Rows<const T> x{frame.input<T>(0) + matrix.input_offset, matrix.input_stride};
    const Rows<T> y{frame.output<T>() + matrix.output_offset, matrix.output_stride};
    T norms[kMostLines];
    (setup_.along_rows ? kernels_.fold_rows : kernels_.fold_columns)(
        {.fold = squares_ ? Fold::kSumOfSquares : Fold::kSumOfMagnitudes,
         .x = {x.data, x.stride},
         .rows = matrix.rows,
         .columns = matrix.columns,
         .results = norms,
         .element = setup_.element});
    for (int64_t line = 0; line < matrix.lines; ++line) {
      T& norm = norms[line];
      if (std::is_same_v<T, double> || (norm >= kLeastSum && std::isfinite(norm))) {
        norm = std::max(squares_ ? std::sqrt(norm) : norm, static_cast<T>(least_norm_));
      } else if (const double wide = wide_norm(x, line); wide == 0 || std::isnormal(static_cast<T>(wide))) {
        norm = static_cast<T>(wide);
      } else {
        return normalize_in_doubles(x, y, matrix.lines);
      }
      if (norm == 0) norm = std::numeric_limits<T>::infinity();
    }
    kernels_.of<T>().divide({x, y, matrix.rows, matrix.columns, norms, setup_.along_rows});
  }

  template <class T>
  T& at(Rows<T> rows, int64_t line, int64_t place) const {
    return setup_.along_rows ? rows.data[line * rows.stride + place] : rows.data[place * rows.stride + line];
  }

  template <class T>
  double wide_norm(Rows<const T> x, int64_t line) const {
    double sum = 0;
    for (int64_t place = 0; place < worked_.columns(); ++place) {
      const double value = at(x, line, place);
      sum += squares_ ? value * value : std::abs(value);
    }
    return std::max(squares_ ? std::sqrt(sum) : sum, least_norm_);
  }

  template <class T>
  void normalize_in_doubles(Rows<const T> x, Rows<T> y, int64_t lines) const {
    for (int64_t line = 0; line < lines; ++line) {
      const double norm = wide_norm(x, line);
      for (int64_t place = 0; place < worked_.columns(); ++place)
        at(y, line, place) = norm == 0 ? 0 : static_cast<T>(at(x, line, place) / norm);
    }
  }

  const ReductionKernels& kernels_;
  bool squares_;
  double least_norm_;
};

}  // namespace

bool lower_lp_normalization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const std::optional<AxisElement> element = real_element_of(lowering, node);
  if (!element) return false;
  const LpNormKernel::Setup setup{{lowering, target, id, named_axis(lowering, node), *element},
                                  &reduction_kernels(target.isa),
                                  node.integer("p") == 2,
                                  node.real("epsilon")};
  return add_axis_step(lowering, id, setup, typed_stem("lp_norm", *element), setup.kernels->isa,
                       resizing<LpNormKernel>(setup), true);
}

}  // namespace marquet::cpu
