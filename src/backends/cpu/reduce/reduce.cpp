// Reductions over any axes.

#include "ops/geometry/reduce.hpp"

#include <cmath>

#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"
#include "backends/cpu/reduce/axis_step.hpp"

namespace marquet::cpu {
namespace {

struct Reduction {
  Op op;
  Fold fold;
  std::optional<Op> afterwards{};  // Only floats have these.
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
    {Op::kReduceLogSumExp, Fold::kSumOfDecays, Op::kLog},
    {Op::kReduceProd, Fold::kProduct},
};

class ReduceKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    const ReductionKernels* kernels;
    const Reduction* reduction;
    const ElementwiseFunction* afterwards;
    const Float16Kernels* halves = nullptr;  // For a mean of float16.
  };

  ReduceKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, setup.reduction->fold == Fold::kSumOfDecays ? 4 : 0.5),
        kernels_(*setup.kernels),
        reduction_(*setup.reduction),
        afterwards_(setup.afterwards),
        halves_(setup.halves) {
    if (reduction_.op == Op::kReduceMean) divisor_ = element_count(collapsed(shape_, ~setup.axes));
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    AxisKernel::bind(inputs, outputs);
    const bool few_results = kept_.count() < (setup_.along_rows ? threads_ : kMostSharedLines + 1);
    const int64_t parts = std::min<int64_t>({threads_, kMostParts, worked_.columns() / kLeastPart});
    if (!few_results || parts < 2 || halves_ != nullptr) return;
    parts_ = static_cast<int>(parts);
    threads_ = 1;
  }

  void run(const Frame& frame) const override {
    if (halves_ != nullptr)
      return for_each_matrix([&](const Matrix& matrix) { average_halves(frame, matrix); });
    for_each_matrix(parts_ > 1 ? kMostSharedLines : kMostLines, [&](const Matrix& matrix) {
      std::byte* results = output_at(frame, matrix.output_offset);
      if (setup_.element == AxisElement::kFloat32)
        return reduce_reals(frame, matrix, reinterpret_cast<float*>(results));
      if (setup_.element == AxisElement::kFloat64)
        return reduce_reals(frame, matrix, reinterpret_cast<double*>(results));
      if (divisor_ == 1) return fold(frame, matrix, {.fold = reduction_.fold, .results = results});
      if (setup_.element == AxisElement::kInt32)
        return average(frame, matrix, reinterpret_cast<int32_t*>(results));
      average(frame, matrix, reinterpret_cast<int64_t*>(results));
    });
  }

 private:
  static constexpr int64_t kMostLines = 1024;
  // With no more results than threads can share, they share the innermost reduced axis.
  static constexpr int64_t kMostSharedLines = 64;
  static constexpr int64_t kMostParts = 32;
  static constexpr int64_t kLeastPart = 64;

  template <class T>
  void reduce_reals(const Frame& frame, const Matrix& matrix, T* results) const {
    const bool shifts = reduction_.fold == Fold::kSumOfDecays;
    T peaks[kMostLines];
    if (shifts) fold(frame, matrix, {.fold = Fold::kMax, .results = peaks});
    fold(frame, matrix,
         {.fold = reduction_.fold,
          .results = results,
          .divisor = static_cast<double>(divisor_),
          .centres = shifts ? peaks : nullptr});
    if (afterwards_ == nullptr) return;
    if constexpr (std::is_same_v<T, float>) {
      afterwards_->map({.operands = {{results}}, .result = {results}, .columns = matrix.lines});
    } else {
      for (T& result : std::span(results, matrix.lines))
        result = reduction_.afterwards == Op::kSqrt ? std::sqrt(result) : std::log(result);
    }
    for (int64_t i = 0; shifts && i < matrix.lines; ++i)
      results[i] = std::isinf(peaks[i]) ? peaks[i] : peaks[i] + results[i];
  }

  template <class T>
  void average(const Frame& frame, const Matrix& matrix, T* results) const {
    int64_t sums[kMostLines];
    fold(frame, matrix, {.fold = sizeof(T) == 4 ? Fold::kWideSum : Fold::kSum, .results = sums});
    for (int64_t i = 0; i < matrix.lines; ++i) results[i] = static_cast<T>(sums[i] / divisor_);
  }

  // Completes the job with the matrix and all that lies behind it along the other reduced axes.
  void fold(const Frame& frame, const Matrix& matrix, Folding job) const {
    job.element = setup_.element;
    if (parts_ == 1) return fold_part(frame, matrix, job, 0, worked_.columns());
    alignas(64) std::byte totals[kMostParts][kMostSharedLines * sizeof(double)];
    Threads(parts_).for_each(parts_, [&](int64_t part, int) {
      Folding own = job;
      own.results = totals[part];
      own.divisor = 1;
      fold_part(frame, matrix, own, worked_.columns() * part / parts_,
                worked_.columns() * (part + 1) / parts_);
    });
    join(job, {totals, std::ssize(totals[0]) / bytes_of(total_element(job))}, parts_, matrix.lines);
  }

  // As fold(), for this range of the innermost reduced axis.
  void fold_part(const Frame& frame, const Matrix& matrix, Folding job, int64_t begin, int64_t end) const {
    job.rows = setup_.along_rows ? matrix.rows : end - begin;
    job.columns = setup_.along_rows ? end - begin : matrix.columns;
    const int64_t first = matrix.input_offset + begin * worked_.column_stride(kInput);
    fold_runs([&](const Folding& run) { setup_.along_rows ? kernels_.fold_rows(run) : fold_columns(run); },
              job,
              [&](int64_t offset) { return AnyRows{input_at(frame, first + offset), matrix.input_stride}; });
  }

  // A few columns without gaps fill vectors if several of their rows are taken as one.
  void fold_columns(const Folding& job) const {
    constexpr int64_t kAsOne = 16;
    constexpr int64_t kMostColumns = 8;
    if (job.x.stride != job.columns || job.columns > kMostColumns || job.rows < 8 * kAsOne ||
        job.centres != nullptr)
      return kernels_.fold_columns(job);
    alignas(64) std::byte totals[kAsOne * kMostColumns * sizeof(double)];
    Folding wide{.fold = job.fold,
                 .x = {job.x.data, kAsOne * job.columns},
                 .rows = job.rows / kAsOne,
                 .columns = kAsOne * job.columns,
                 .results = totals,
                 .element = job.element};
    kernels_.fold_columns(wide);
    if (job.rows % kAsOne != 0) {
      wide.x.data = static_cast<const std::byte*>(job.x.data) + wide.rows * wide.columns * element_bytes_;
      wide.rows = 1;
      wide.columns = job.rows % kAsOne * job.columns;
      wide.continues = true;
      kernels_.fold_columns(wide);
    }
    join(job, {totals, job.columns}, kAsOne, job.columns);
  }

  static AxisElement total_element(const Folding& job) {
    return job.fold == Fold::kWideSum ? AxisElement::kInt64 : job.element;
  }

  // Ends the job from rows of its partial totals.
  void join(const Folding& job, AnyRows totals, int64_t rows, int64_t columns) const {
    const bool sums = job.fold != Fold::kMax && job.fold != Fold::kMin && job.fold != Fold::kProduct;
    kernels_.fold_columns({.fold = sums ? Fold::kSum : job.fold,
                           .x = totals,
                           .rows = rows,
                           .columns = columns,
                           .results = job.results,
                           .continues = job.continues,
                           .divisor = job.divisor,
                           .element = total_element(job)});
  }

  void average_halves(const Frame& frame, const Matrix& matrix) const {
    const HalfSums job{.rows = matrix.rows,
                       .columns = matrix.columns,
                       .results = frame.output<float>() + matrix.output_offset,
                       .divisor = static_cast<float>(divisor_)};
    fold_runs(setup_.along_rows ? halves_->sum_rows : halves_->sum_columns, job, [&](int64_t offset) {
      return Rows<const Half>{frame.input<Half>(0) + matrix.input_offset + offset, matrix.input_stride};
    });
  }

  // Does the job on `rows_at(offset)` for each index of the outer reduced axes, and divides after the last.
  template <class Function, class Job, class RowsAt>
  void fold_runs(const Function& kernel, Job job, const RowsAt& rows_at) const {
    const auto divisor = std::exchange(job.divisor, 1);
    int64_t left = worked_.planes() * worked_.rows();
    worked_.for_each_run(1, 1, [&](const Nest::Tile& tile, int) {
      job.x = rows_at(worked_.offset(kInput, tile));
      if (--left == 0) job.divisor = divisor;
      kernel(job);
      job.continues = true;
    });
  }

  const ReductionKernels& kernels_;
  const Reduction& reduction_;
  const ElementwiseFunction* afterwards_;
  const Float16Kernels* halves_;
  int64_t divisor_ = 1;
  int parts_ = 1;
};

bool can_reduce(const Reduction& reduction, AxisElement element) {
  if (bytes_of(element) == 1) return reduction.fold == Fold::kMax || reduction.fold == Fold::kMin;
  return !reduction.afterwards || element == AxisElement::kFloat32 || element == AxisElement::kFloat64;
}

}  // namespace

bool lower_reduction(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const Reduction& reduction = *std::ranges::find(kReductions, node.op, &Reduction::op);
  const bool halves = node.op == Op::kReduceMean && is_half(lowering, target, node.inputs[0]);
  const std::optional<AxisElement> element =
      halves ? AxisElement::kFloat32 : axis_element_of(lowering.type(node.inputs[0]));
  if (!element || axis_element_of(lowering.type(node.outputs[0])) != element ||
      !can_reduce(reduction, *element))
    return false;
  const ReduceKernel::Setup setup{
      {lowering, target, id, reduced_axes(lowering.graph(), node), *element},
      &reduction_kernels(target.isa),
      &reduction,
      reduction.afterwards ? elementwise_kernels(target.isa).function(*reduction.afterwards) : nullptr,
      halves ? float16_kernels(target.isa) : nullptr};
  return add_axis_step(lowering, id, setup, halves ? "reduce_f16" : typed_stem("reduce", *element),
                       setup.kernels->isa, resizing<ReduceKernel>(setup));
}

}  // namespace marquet::cpu
