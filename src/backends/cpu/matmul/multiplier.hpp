#pragma once

// The kernel descriptors of matrix products. A Multiplier knows its number types, its packed forms and its
// cost, and multiplies one block on one thread. It serves any number of rows. The driver
// (matmul_step.hpp) does the rest: batches, strides, blocking, threads and scratch.
//
// Another kind of kernel is another Multiplier, and a line in lower_matmul.cpp that chooses it.

#include <memory>
#include <string>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/quantized_epilogue.hpp"
#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {

// An operand's matrix, of any element type. Strides count bytes.
struct StoredMatrix {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t matrix_stride = 0;  // In a block of several.

  template <class T = const uint8_t>
  Rows<T> rows() const {
    return {reinterpret_cast<T*>(data), row_stride / int64_t{sizeof(T)}};
  }
};

// c = epilogue(a * b), for some rows of a and some columns of b. All but `b` begin at the block.
struct MatMulBlock {
  const Frame& frame;
  int64_t rows;  // At most kMaxBlockRows.
  int64_t depth;
  int64_t first_column;  // A multiple of the panel.
  int64_t columns;
  int64_t all_columns;
  StoredMatrix a;  // Where it lies, or as `prepare` wrote it.
  StoredMatrix b;  // The whole matrix: packed or, for a kernel that packs nothing, where it lies.
  Rows<uint8_t> c;
  Epilogue epilogue;                       // For float32 results.
  Rows<const uint8_t> quantized_residual;  // For those of 8 bits.
  uint8_t* scratch;                        // This thread's own.
  StoredMatrix addend{};                   // In place of all those, for a multiplier that `adds_stored`.
  int64_t count = 1;                       // Of evenly spaced products, for one that `takes_batches`.
  int64_t c_matrix_stride = 0;

  Rows<float> float_c() const {
    return {reinterpret_cast<float*>(c.data), c.stride / int64_t{sizeof(float)}};
  }
};

class Multiplier {
 public:
  struct Traits {
    std::string name;  // Such as "matmul_f32".
    Isa isa = Isa::kScalar;
    int lanes = 1;
    int panel = 1;  // The columns of a tile.
    // What the blocks are cut by: the bytes of an element of a and of b as the tiles read them, and the depth
    // that they go through in one pass.
    int64_t a_bytes = sizeof(float);
    int64_t b_bytes = sizeof(float);
    int64_t pass_depth = kPassDepth;
    // The cost: how many steps of the depth take as long as one multiply-add of float vectors.
    int depth_per_operation = 1;
    bool expands_b = false;            // Each block works on b before it multiplies, which taller ones repay.
    bool reads_strided_depth = false;  // Of a.
    bool reads_strided_columns = false;  // Of a b that is computed, whose depth is then contiguous.
    bool overwrites_residual = false;    // The result may be the very memory of the residual.
    bool reads_columns = false;          // Whether it has `read_column`.
    bool adds_stored = false;            // Its only epilogue is an addend of the result's type.
    bool takes_batches = false;          // A block may be several whole products. It packs nothing.
    // Names what `prepare` makes of a, which multipliers of one depth can share. Empty if it isn't needed.
    std::string prepared_form{};

    // Of the product with this result, for threads_worth and choose_blocking.
    double operations(Extent c, int64_t depth) const {
      return product_operations(c.rows, divide_up(depth, depth_per_operation), divide_up(c.columns, lanes));
    }
    BlockingProblem problem(Extent c, int64_t depth) const {
      return {.rows = c.rows,
              .columns = c.columns,
              .panel = panel,
              .row_bytes = cpu::pass_depth(depth, pass_depth) * a_bytes,
              .weight_bytes = depth * round_up(c.columns, lanes) * b_bytes,
              .tall = expands_b,
              .wide = !prepared_form.empty()};
    }
  };

  virtual ~Multiplier() = default;

  const Traits& traits() const { return traits_; }
  // A constant b's packed matrices, one after another. Null for a computed one.
  const uint8_t* weights() const { return static_cast<const uint8_t*>(weights_.get()); }

  // Of one matrix of b. For a computed one, 0 means that it is read where it lies.
  virtual int64_t packed_bytes(int64_t depth, int64_t columns) const = 0;
  // Packs a computed b. Allocates nothing.
  virtual void pack(const Frame& /*frame*/, const StoredMatrix& /*b*/, Extent /*extent*/, uint8_t* /*packed*/,
                    Threads /*threads*/) const {}
  // Converts the rows of a block of a, once for all its columns. The size is enough for fewer rows too.
  virtual int64_t prepared_bytes(int64_t /*rows*/) const { return 0; }
  virtual void prepare(Rows<const float> /*a*/, int64_t /*rows*/, uint8_t* /*prepared*/) const {}
  // For any block of at most this extent.
  virtual int64_t scratch_bytes(Extent /*block*/, int64_t /*depth*/) const { return 0; }
  virtual void multiply(const MatMulBlock& block) const = 0;
  // Writes the exact numbers of a column of a constant b that is one matrix. `dtype` is float32, or that of
  // the floats which b was widened from. Allocates nothing.
  virtual void read_column(Extent /*b*/, int64_t /*column*/, DType /*dtype*/, void* /*to*/) const {}

 protected:
  explicit Multiplier(Traits traits, std::shared_ptr<const void> weights = nullptr)
      : traits_(std::move(traits)), weights_(std::move(weights)) {}

 private:
  Traits traits_;
  std::shared_ptr<const void> weights_;
};

using MultiplierPtr = std::shared_ptr<const Multiplier>;

// The right factor b: row-major matrices of `depth` by `columns`, or of `columns` by `depth` if transposed.
struct WeightMatrices {
  ValueId value = kNone;
  int64_t count = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  bool transposed = false;

  int64_t depth_stride() const { return transposed ? 1 : columns; }
  int64_t column_stride() const { return transposed ? depth : 1; }
  // Names all this in the tag of a packing.
  std::string tag() const;

  struct Place {
    int64_t matrix;
    int64_t k;
    int64_t n;
  };
  // Of the constant's element with this row-major index.
  Place place_of(int64_t index) const {
    const int64_t inner = transposed ? depth : columns;
    const int64_t line = index % (depth * columns) / inner;
    return {.matrix = index / (depth * columns),
            .k = transposed ? index % inner : line,
            .n = transposed ? line : index % inner};
  }
};

// Exact sums of integers, for a constant b or a computed one; a computed one's sizes are then fixed. Adds to
// the step the scales and zero points that are computed, and does the group's scale and bias itself. Null for
// operands that it can't take, and the step is then spoilt.
MultiplierPtr integer_multiplier(Lowering& lowering, const Target& target, Step& step,
                                 const ProductGroup& group, const QuantizedEpilogue& epilogue,
                                 const WeightMatrices& b);

// These take a in float32 and give c in float32.

// For any constant. Weights that are stored as float16 stay so, and others become float32 or, where the
// target's precision allows, 16-bit floats.
MultiplierPtr float_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b);
// The same, but weights that can be packed as in quantized_panels.hpp keep their size. Those are multiplied
// in integers if that is allowed and the instruction set gains by it.
MultiplierPtr constant_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b,
                                  bool may_quantize_a);
// Packs a computed b, float32 or quantised, on each run.
MultiplierPtr packing_multiplier(const Target& target, const QuantParams& b);
// Reads a computed float32 b where it lies, once for each row.
MultiplierPtr vector_multiplier(const Target& target);

// One of those, between a quantised a or c and floats in scratch.
MultiplierPtr dequantizing_multiplier(const Target& target, MultiplierPtr floats, const QuantParams& a,
                                      const QuantizedEpilogue& c);

}  // namespace marquet::cpu
