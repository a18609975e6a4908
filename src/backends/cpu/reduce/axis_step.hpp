#pragma once

// Steps that work along some axes of one input, for each index of the others. They work along rows where such
// an axis is innermost, and otherwise down columns.

#include <optional>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/axis_element.hpp"

namespace marquet::cpu {

// None if the value is quantised or empty, or if the kernels lack its type.
std::optional<AxisElement> axis_element_of(const TensorType& type);
// The same, if all the node's operands are float32 or all are float64.
std::optional<AxisElement> real_element_of(const Lowering& lowering, const Node& node);
int64_t bytes_of(AxisElement element);
// Such as "reduce_f32", from "reduce".
std::string typed_stem(std::string_view stem, AxisElement element);

struct AxisSetup {
  // Which way the step takes an input whose worked axis is innermost.
  enum class Way : uint8_t {
    kRowsUnlessShort,  // Rows much shorter than a vector are better turned into columns first.
    kRows,
    kColumns,
  };

  AxisSetup(const Lowering& lowering, const Target& target, NodeId id, AxisMask worked, AxisElement type,
            Way way = Way::kRowsUnlessShort);

  ValueId input;
  AxisElement element;
  AxisMask axes;
  Order order;
  int threads;
  bool keeps_axes = true;
  bool along_rows = false;
  std::optional<bool> turns_rows;  // None if the sizes had no say.
};

// The node's `axis`.
AxisMask named_axis(const Lowering& lowering, const Node& node);

class AxisKernel : public Kernel {
 public:
  // `passes` is the work for each element, as for threads_for().
  AxisKernel(const AxisSetup& setup, const Shapes& shapes, double passes);

  static bool fits(const AxisSetup& setup, const Shapes& shapes);
  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;

 protected:
  enum Side : uint8_t { kInput, kOutput };
  // Threads that share columns get whole cache lines.
  static constexpr int64_t kColumnGrain = 32;

  // What the innermost worked axis makes with a run of the kept ones. Each row or column that lies along the
  // worked axis is a line. Offsets and strides count elements.
  struct Matrix {
    int64_t input_offset;
    int64_t output_offset;
    int64_t rows;
    int64_t columns;
    int64_t input_stride;
    int64_t output_stride;
    int64_t lines;
  };

  // Calls `body(matrix)` for matrices of at most this many lines.
  template <class Body>
  void for_each_matrix(int64_t most_lines, const Body& body) const {
    kept_.for_each_run(threads_, setup_.along_rows ? 1 : kColumnGrain, [&](const Nest::Tile& tile, int) {
      for (int64_t first = 0; first < tile.columns; first += most_lines)
        body(matrix_of(tile, first, most_lines));
    });
  }
  template <class Body>
  void for_each_matrix(const Body& body) const {
    for_each_matrix(kept_.columns(), body);
  }

  // Where element `offset` of the first input is.
  const std::byte* input_at(const Frame& frame, int64_t offset) const {
    return frame.input<std::byte>(0) + offset * element_bytes_;
  }
  std::byte* output_at(const Frame& frame, int64_t offset) const {
    return frame.output<std::byte>() + offset * element_bytes_;
  }

  AxisSetup setup_;
  Dims shape_;
  int64_t element_bytes_;
  int threads_;
  Nest worked_;
  Nest kept_;

 private:
  Matrix matrix_of(const Nest::Tile& tile, int64_t first, int64_t most_lines) const;
};

bool add_axis_step(Lowering& lowering, NodeId id, const AxisSetup& setup, std::string_view stem, Isa isa,
                   Resize resize, bool in_place = false);

}  // namespace marquet::cpu
