#include <algorithm>

#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "base/os/float_mode.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet::cpu {
namespace {

// Where the axes of a product lie in a tensor: `batch_rank` leading ones, then two of which either may be
// absent.
struct MatrixAxes {
  int batch_rank = 0;
  int row = -1;
  int column = -1;

  MatrixAxes transposed() const { return {batch_rank, column, row}; }
};

// An operand's strides, which are 0 where it repeats.
struct MatrixStrides {
  Dims batch;
  int64_t row = 0;
  int64_t column = 0;
};

struct MatrixOperand {
  Parameter data;
  Shape shape;
  MatrixAxes axes;
  MatrixStrides strides;

  void bind(const Dims& given, size_t batch_rank) {
    strides = {Dims(batch_rank), axes.row < 0 ? 0 : given[axes.row],
               axes.column < 0 ? 0 : given[axes.column]};
    for (int axis = 0; axis < axes.batch_rank; ++axis) {
      if (shape[axis] > 1) strides.batch[batch_rank - axes.batch_rank + axis] = given[axis];
    }
  }
};

// c = epilogue(a * b) for each index of a batch.
class MatMulKernel final : public Kernel {
 public:
  enum class Method : uint8_t {
    kPacked,    // b is constant.
    kPacking,   // b is packed on each run.
    kByVector,  // Too few rows to repay that.
    kHalves,    // b is constant, and a is converted on each run.
  };

  GemmKernels kernels{};
  Method method = Method::kPacked;
  Dims batch;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int threads = 1;
  // Whether each thread takes whole matrices, rather than a part of each.
  bool shares_batch = false;
  // Whether the residual has one value for each row.
  bool spreads_residual = false;
  MatrixOperand a, b, c, residual, late_residual;
  Parameter bias;
  Parameter slopes;
  Activation activation;

  bool has_packed_b() const { return method == Method::kPacked || method == Method::kHalves; }
  int64_t packed_floats() const { return round_up(packed_size(kernels, depth, columns), 32); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    MatrixOperand* const all[] = {&a, &b, &c, &residual, &late_residual};
    for (MatrixOperand* operand : all) {
      operand->strides.batch = Dims(batch.size());
      if (operand->data.index() >= 0) operand->bind(inputs[operand->data.index()], batch.size());
    }
    c.bind(outputs[0], batch.size());
    if (depth == 1) a.strides.column = 1;
    if (columns == 1) b.strides.column = 1;
    // Batch axes along which b repeats and the other operands run on evenly are just more rows.
    for (size_t axis = batch.size(); axis-- > 0 && !shares_batch; batch.pop_back()) {
      if (batch[axis] == 1) continue;
      const auto runs_on = [&](const MatrixOperand* operand) {
        const MatrixStrides& strides = operand->strides;
        return operand == &b ? strides.batch[axis] == 0
                             : rows == 1 || strides.batch[axis] == rows * strides.row;
      };
      if (!std::all_of(std::begin(all), std::end(all), runs_on)) break;
      for (MatrixOperand* operand : all) {
        if (rows == 1 && operand != &b) operand->strides.row = operand->strides.batch[axis];
      }
      rows *= batch[axis];
    }
    matrices_ = element_count(batch);
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    Threads(shares_batch ? threads : 1).for_each(matrices_, [&](int64_t matrix, int worker) {
      multiply_one(frame, matrix, worker, Threads(shares_batch ? 1 : threads));
    });
  }

 private:
  int64_t offset(const MatrixOperand& operand, int64_t matrix) const {
    int64_t sum = 0;
    for (size_t axis = batch.size(); matrix > 0; matrix /= batch[axis]) {
      --axis;
      sum += matrix % batch[axis] * operand.strides.batch[axis];
    }
    return sum;
  }

  Rows<const float> rows_of(const MatrixOperand& operand, const Frame& frame, int64_t matrix) const {
    const float* data = operand.data.in(frame);
    return {data == nullptr ? nullptr : data + offset(operand, matrix), operand.strides.row};
  }

  void multiply_one(const Frame& frame, int64_t matrix, int worker, Threads team) const {
    Product product{.a = rows_of(a, frame, matrix),
                    .rows = rows,
                    .b = {rows_of(b, frame, matrix).data, depth, columns},
                    .c = {frame.output<float>() + offset(c, matrix), c.strides.row},
                    .epilogue = {bias.in(frame), rows_of(residual, frame, matrix), activation,
                                 slopes.in(frame), rows_of(late_residual, frame, matrix)},
                    .a_depth_stride = a.strides.column};
    if (spreads_residual) {
      for (int64_t row = 0; row < rows; ++row) {
        std::fill_n(product.c.from(row, 0).data, columns, *product.epilogue.residual.from(row, 0).data);
      }
      product.epilogue.residual = {product.c.data, product.c.stride};
    }
    const MatrixSource source{product.b.data, depth, columns, b.strides.row, b.strides.column};
    if (method == Method::kByVector) return multiply_by_vectors(product, source, team);
    if (method == Method::kPacking) {
      float* packed = frame.scratch<float>() + worker * packed_floats();
      pack(kernels, source, packed, team);
      product.b.data = packed;
    }
    if (method == Method::kHalves) convert_a(product, frame.scratch<float>(), team);
    multiply(kernels, product, team);
  }

  void convert_a(Product& product, float* scratch, Threads team) const {
    const Rows<float> converted{scratch, depth / kernels.word_values};
    const int64_t share = divide_up(rows, team.count());
    team.for_each(divide_up(rows, share), [&](int64_t task, int) {
      const int64_t first = task * share;
      kernels.stage(product.a.from(first, 0), converted.from(first, 0), std::min(share, rows - first), depth,
                    {});
    });
    product.a = {converted.data, converted.stride};
    product.b.depth = converted.stride;
  }

  void multiply_by_vectors(const Product& product, const MatrixSource& source, Threads team) const {
    const int64_t share = round_up(divide_up(columns, team.count()), kernels.panel);
    team.for_each(divide_up(columns, share), [&](int64_t task, int) {
      const int64_t first = task * share;
      MatrixSource part = source;
      part.data += first * source.column_stride;
      part.columns = std::min(share, columns - first);
      for (int64_t row = 0; row < rows; ++row) {
        kernels.multiply_vector(product.a.from(row, 0).data, part, product.c.from(row, first).data);
      }
      kernels.finish(product.c.from(0, first), rows, part.columns, product.epilogue.from(0, first));
    });
  }

  int64_t matrices_ = 1;
};

int64_t size_at(const Shape& shape, int axis) { return axis < 0 ? 1 : shape[axis]; }

// An operand that is contiguous along `inner` and free along the other axes.
Operand along(const Lowering& lowering, ValueId value, int inner) {
  if (value == kNone || inner < 0) return {value, {}, kAllAxes};
  Dims axes;
  for (int axis = 0; axis < lowering.type(value).rank(); ++axis) {
    if (axis != inner) axes.push_back(axis);
  }
  axes.push_back(inner);
  return {value, Order(axes), kAllAxes & ~(AxisMask{1} << inner)};
}

// Of a matrix's two axes, the one that its writer puts further in, unless it has a single element.
int inner_axis(const Lowering& lowering, ValueId value, const MatrixAxes& axes) {
  const Shape& shape = lowering.type(value).shape;
  const Order order = lowering.order(value);
  for (size_t place = shape.size(); place-- > 0;) {
    if (shape[order[place]] > 1 && (order[place] == axes.row || order[place] == axes.column))
      return order[place];
  }
  return axes.column;
}

class MatMulLowering {
 public:
  MatMulLowering(Lowering& lowering, const Target& target, NodeId id)
      : lowering_(lowering),
        target_(target),
        node_(lowering.node(id)),
        chain_(lowering, id),
        a_(node_.inputs[0]),
        b_(node_.inputs[1]),
        kernel_(std::make_unique<MatMulKernel>()) {}

  void lower() {
    find_axes();
    take_epilogue();
    choose_method();
    add_operands();
    step_.nodes = chain_.nodes();
    const std::string stems[] = {"matmul_f32", "matmul_unpacked_f32", "matvec_f32",
                                 cat("matmul_", kHalfName)};
    step_.kernel_name = kernel_name(stems[static_cast<int>(kernel_->method)], kernel_->kernels.isa);
    step_.kernel = std::move(kernel_);
    lowering_.add(std::move(step_));
  }

 private:
  using Method = MatMulKernel::Method;

  void find_axes() {
    MatMulKernel& k = *kernel_;
    k.a.shape = lowering_.type(a_).shape;
    k.b.shape = lowering_.type(b_).shape;
    k.c.shape = lowering_.type(chain_.value()).shape;
    const auto axes_of = [&](const Shape& shape, const char* flag, MatrixAxes of_vector) {
      const int rank = static_cast<int>(shape.size());
      const MatrixAxes plain{rank - 2, rank - 2, rank - 1};
      return rank == 1 ? of_vector : node_.integer(flag) != 0 ? plain.transposed() : plain;
    };
    k.a.axes = axes_of(k.a.shape, "transpose_a", {0, -1, 0});
    k.b.axes = axes_of(k.b.shape, "transpose_b", {0, 0, -1});
    int axis = k.c.axes.batch_rank = std::max(k.a.axes.batch_rank, k.b.axes.batch_rank);
    k.batch = Dims(std::span(k.c.shape).first(axis));
    if (k.a.axes.row >= 0) k.c.axes.row = axis++;
    if (k.b.axes.column >= 0) k.c.axes.column = axis;
    // A matrix times a column is that column, as a row, times the transposed matrix.
    if (size_at(k.b.shape, k.b.axes.column) == 1 && size_at(k.a.shape, k.a.axes.row) > 1) {
      std::swap(a_, b_);
      std::swap(k.a, k.b);
      for (MatrixOperand* operand : {&k.a, &k.b, &k.c}) operand->axes = operand->axes.transposed();
    }
    k.rows = size_at(k.a.shape, k.a.axes.row);
    k.depth = size_at(k.a.shape, k.a.axes.column);
    k.columns = size_at(k.b.shape, k.b.axes.column);
  }

  void take_epilogue() {
    MatMulKernel& k = *kernel_;
    // Past the last axis if the result has none for columns, so that only a single value fits.
    const int column = k.c.axes.column < 0 ? static_cast<int>(k.c.shape.size()) : k.c.axes.column;
    if (const ValueId bias = node_.input(2); bias != kNone) {
      const TensorType& type = lowering_.type(bias);
      const int own_column = column - (static_cast<int>(k.c.shape.size()) - type.rank());
      const bool has_columns = k.columns == 1 || (own_column >= 0 && type.shape[own_column] == k.columns);
      if (varies_only_along(lowering_.graph(), bias, k.c.shape, column) &&
          (has_columns || lowering_.constant(bias))) {
        epilogue_.bias = bias;
      } else {
        epilogue_.residual = bias;
        k.spreads_residual = !has_columns;
      }
    }
    epilogue_.take(lowering_, chain_, column);
  }

  void choose_method() {
    MatMulKernel& k = *kernel_;
    const int64_t matrices = element_count(k.batch);
    const bool one_b = lowering_.type(b_).count() == k.depth * k.columns;
    const int64_t rows = one_b ? matrices * k.rows : k.rows;
    k.method = one_b && lowering_.constant(b_) != nullptr ? Method::kPacked
               : rows <= 2 && !k.spreads_residual         ? Method::kByVector
                                                          : Method::kPacking;
    const bool allows_halves = k.method == Method::kPacked && target_.precision == kHalfPrecision;
    k.kernels = product_kernels(target_.isa, allows_halves, k.depth, k.columns);
    if (k.kernels.word_values > 1) {
      k.method = Method::kHalves;
      step_.scratch_bytes = checked_mul(rows, k.depth / k.kernels.word_values * sizeof(float));
    }
    const double vectors = static_cast<double>(k.depth) * divide_up(k.columns, k.kernels.lanes);
    k.threads = threads_worth(vectors * (matrices * k.rows + 2 * (one_b ? 1 : matrices)), target_.threads);
    k.shares_batch = !one_b && (matrices % k.threads == 0 || matrices >= 4 * k.threads ||
                                threads_worth(vectors * k.rows, k.threads) == 1);
    if (k.method == Method::kPacking) {
      step_.scratch_bytes = checked_mul(k.packed_floats(), sizeof(float) * (k.shares_batch ? k.threads : 1));
    }
  }

  void add_operands() {
    MatMulKernel& k = *kernel_;
    // Reading a's depth with a stride costs more than transposing it first, once several panels do so.
    const bool reads_either_way =
        k.method != Method::kByVector && k.method != Method::kHalves && k.columns <= 4 * k.kernels.panel;
    const int inner = reads_either_way ? inner_axis(lowering_, a_, k.a.axes) : k.a.axes.column;
    k.a.data = {step_, keep_rows_even(along(lowering_, a_, inner), k.a)};
    if (k.has_packed_b()) {
      k.b.data = Parameter(pack_b());
    } else {
      k.b.data = {step_, along(lowering_, b_, inner_axis(lowering_, b_, k.b.axes))};
    }
    k.bias = Parameter::vector(lowering_, step_, epilogue_.bias, k.columns);
    k.slopes = Parameter::vector(lowering_, step_, epilogue_.slopes, k.columns);
    k.activation = epilogue_.activation;
    add_addend(k.residual, epilogue_.residual);
    add_addend(k.late_residual, epilogue_.late_residual);
    step_.outputs = {keep_rows_even(output(), k.c)};
    if (k.method != Method::kByVector && k.residual.shape == k.c.shape) k.residual.data.allow_in_place(step_);
  }

  Weights pack_b() {
    const MatMulKernel& k = *kernel_;
    const bool by_rows = k.b.axes.row < k.b.axes.column;
    const MatrixSource source{stored_floats(lowering_, b_), k.depth, k.columns, by_rows ? k.columns : 1,
                              by_rows ? 1 : k.depth};
    return pack_weights(lowering_, {b_}, cat("matrix ", k.depth, by_rows ? " by rows" : " by columns"),
                        packed_size(k.kernels, k.depth / k.kernels.word_values, k.columns),
                        [&](float* packed) { pack(k.kernels, source, packed, Threads(target_.threads)); });
  }

  // A value that is broadcast to the result.
  void add_addend(MatrixOperand& addend, ValueId value) {
    if (value == kNone) return;
    const MatrixOperand& c = kernel_->c;
    addend.shape = lowering_.type(value).shape;
    const int missing = static_cast<int>(c.shape.size() - addend.shape.size());
    const auto own = [&](int axis) {
      return axis >= missing && addend.shape[axis - missing] > 1 ? axis - missing : -1;
    };
    addend.axes = {std::max(c.axes.batch_rank - missing, 0), own(c.axes.row), own(c.axes.column)};
    addend.data = {step_, keep_rows_even(along(lowering_, value, addend.axes.column), addend)};
  }

  // Lays the result out so that a Transpose after it, such as the one that joins attention heads, is
  // row-major.
  Operand output() const {
    const MatMulKernel& k = *kernel_;
    Operand operand = along(lowering_, chain_.value(), k.c.axes.column);
    const Node* next = chain_.next(Op::kTranspose);
    if (next != nullptr && !k.has_packed_b()) {
      const Dims permutation = permutation_of(*next, static_cast<int>(k.c.shape.size()));
      if (!permutation.empty() && permutation.back() == k.c.axes.column) operand.order = Order(permutation);
    }
    return operand;
  }

  // Large weights must not be read again for every few rows, so then only one stride of the rows stays free.
  Operand keep_rows_even(Operand operand, const MatrixOperand& matrix) const {
    const MatMulKernel& k = *kernel_;
    const bool rereads = k.rows < 4 * kTileRows && k.depth * k.columns * sizeof(float) > cache_sizes().l2 / 2;
    if (!k.has_packed_b() || !rereads) return operand;
    bool below = size_at(matrix.shape, matrix.axes.row) > 1;
    for (int axis = matrix.axes.batch_rank; axis-- > 0; below |= matrix.shape[axis] > 1) {
      if (below) operand.strided &= ~(AxisMask{1} << axis);
    }
    return operand;
  }

  Lowering& lowering_;
  const Target& target_;
  const Node& node_;
  Chain chain_;
  ValueId a_;
  ValueId b_;
  FusedEpilogue epilogue_;
  std::unique_ptr<MatMulKernel> kernel_;
  Step step_;
};

}  // namespace

bool lower_matmul(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (node.op != Op::kMatMul || !is_all_f32(lowering, node)) return false;
  MatMulLowering(lowering, target, id).lower();
  return true;
}

}  // namespace marquet::cpu
