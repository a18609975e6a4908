// ArgMax, ArgMin and Hardmax.

#include <cstring>

#include "backends/cpu/microkernels/ranking.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class SearchKernel final : public AxisKernel {
 public:
  struct Setup : AxisSetup {
    const RankingKernels* kernels;
    bool smallest;
    bool last;
    bool marks;  // Whether the result is a 1 among zeros, and not an index.
  };

  SearchKernel(const Setup& setup, const Shapes& shapes)
      : AxisKernel(setup, shapes, 2),
        search_(setup.along_rows ? setup.kernels->search_rows : setup.kernels->search_columns),
        smallest_(setup.smallest),
        last_(setup.last),
        marks_(setup.marks) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kMostLines = 1024;
    for_each_matrix(kMostLines, [&](const Matrix& matrix) {
      int64_t places[kMostLines];
      search_({.element = setup_.element,
               .x = {input_at(frame, matrix.input_offset), matrix.input_stride},
               .rows = matrix.rows,
               .columns = matrix.columns,
               .smallest = smallest_,
               .last = last_,
               .results = marks_ ? places : frame.output<int64_t>() + matrix.output_offset});
      if (!marks_) return;
      if (setup_.element == AxisElement::kFloat32) return mark(frame.output<float>(), matrix, places);
      mark(frame.output<double>(), matrix, places);
    });
  }

 private:
  template <class T>
  void mark(T* output, const Matrix& matrix, const int64_t* places) const {
    T* y = output + matrix.output_offset;
    const int64_t run = matrix.output_stride == matrix.columns ? matrix.rows : 1;
    for (int64_t row = 0; row < matrix.rows; row += run)
      std::memset(y + row * matrix.output_stride, 0, run * matrix.columns * sizeof(T));
    const int64_t across = setup_.along_rows ? matrix.output_stride : 1;
    const int64_t along = setup_.along_rows ? 1 : matrix.output_stride;
    for (int64_t line = 0; line < matrix.lines; ++line) y[line * across + places[line] * along] = 1;
  }

  void (*search_)(const Search&);
  bool smallest_;
  bool last_;
  bool marks_;
};

}  // namespace

bool lower_search(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const bool marks = node.op == Op::kHardmax;
  const std::optional<AxisElement> element =
      marks ? real_element_of(lowering, node) : axis_element_of(lowering.type(node.inputs[0]));
  if (!element || (!marks && lowering.type(node.outputs[0]).dtype != DType::kInt64)) return false;
  const SearchKernel::Setup setup{{lowering, target, id, named_axis(lowering, node), *element},
                                  &ranking_kernels(target.isa),
                                  node.op == Op::kArgMin,
                                  !marks && node.integer("select_last_index") != 0,
                                  marks};
  return add_axis_step(lowering, id, setup, typed_stem(marks ? "hardmax" : "search", *element),
                       setup.kernels->isa, resizing<SearchKernel>(setup), marks);
}

}  // namespace marquet::cpu
