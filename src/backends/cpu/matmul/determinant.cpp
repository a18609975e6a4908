// Det, by blocked elimination with partial pivoting in float64.

#include <algorithm>
#include <cmath>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "backends/cpu/microkernels/typed_gemm.hpp"

namespace marquet::cpu {
namespace {

// Eliminates below the diagonal in the columns from `first` up to `end`, and leaves there the multiples of
// each pivot's row that are to be added. Returns the signed product of the pivots, and none if one is zero.
std::optional<double> eliminate_columns(double* matrix, int64_t n, int64_t first, int64_t end,
                                        double product) {
  double* const last = matrix + n * n;
  for (int64_t column = first; column < end; ++column) {
    double* const top = matrix + column * n;
    double* pivot = top;
    double largest = 0;
    for (double* row = top; row != last; row += n) {
      const double size = std::abs(row[column]);
      if (size <= largest) continue;
      pivot = row;
      largest = size;
      if (std::isnan(size)) return size;
    }
    if (largest == 0) return std::nullopt;
    if (pivot != top) std::swap_ranges(top + first, top + n, pivot + first);
    product *= pivot == top ? top[column] : -top[column];
    for (double* row = top + n; row != last; row += n) {
      const double multiple = row[column] /= -top[column];
      for (int64_t i = column + 1; i < end; ++i) row[i] += multiple * top[i];
    }
  }
  return product;
}

// Overwrites the matrix.
double eliminate(const TypedKernels& kernels, double* matrix, int64_t n) {
  // Wider blocks pass over the rest less often, but leave more to scalar code.
  const int64_t block = n > 128 ? 16 : 8;
  std::optional<double> product = 1;
  for (int64_t first = 0; first < n; first += block) {
    const int64_t end = std::min(first + block, n);
    product = eliminate_columns(matrix, n, first, end, *product);
    if (!product || std::isnan(*product) || end == n) break;
    const auto update = [&](int64_t row, int64_t rows) {
      double* rest = matrix + row * n + end;
      kernels.multiply_unpacked({.a = {.data = matrix + row * n + first, .row = n, .column = 1},
                                 .b = {.data = matrix + first * n + end, .row = n, .column = 1},
                                 .addend = {.data = rest, .row = n, .column = 1},
                                 .c = rest,
                                 .c_row = n,
                                 .rows = rows,
                                 .depth = std::min(row, end) - first,
                                 .columns = n - end});
    };
    // So many rows stay in the cache while all the columns go by.
    constexpr int64_t kRows = 8;
    for (int64_t row = first + 1; row < end; ++row) update(row, 1);
    for (int64_t row = end; row < n; row += kRows) update(row, std::min(kRows, n - row));
  }
  return product.value_or(0);
}

// Products of two floats are exact in float64, so this is as accurate as elimination.
double by_cofactors(const float* m, int64_t n) {
  const auto minor = [m](int a, int b, int c, int d) { return double{m[a]} * m[b] - double{m[c]} * m[d]; };
  if (n == 2) return minor(0, 3, 1, 2);
  return m[0] * minor(4, 8, 5, 7) + m[1] * minor(5, 6, 3, 8) + m[2] * minor(3, 7, 4, 6);
}

class DeterminantKernel final : public Kernel {
 public:
  struct Setup {
    Target target;
    ValueId input;
    bool is_float32;
  };

  DeterminantKernel(const Setup& setup, const Shapes& shapes)
      : kernels_(typed_gemm_kernels(setup.target.isa).float64),
        is_float32_(setup.is_float32),
        side_(shapes.of(setup.input).back()),
        count_(element_count(shapes.of(setup.input)) / (side_ * side_)),
        threads_(static_cast<int>(std::min<int64_t>(
            threads_for(count_ * side_ * side_, 4 + static_cast<double>(side_) / 3, setup.target.threads),
            count_))) {}

  int64_t scratch_bytes() const { return checked_mul(worker_bytes(), threads_); }

  void run(const Frame& frame) const override {
    share_out(threads_, count_, [&](int64_t begin, int64_t end, int worker) {
      auto* room = reinterpret_cast<double*>(frame.scratch<std::byte>() + worker * worker_bytes());
      is_float32_ ? run_some<float>(frame, begin, end, room) : run_some<double>(frame, begin, end, room);
    });
  }

 private:
  int64_t worker_bytes() const { return round_up(checked_mul(side_ * side_, sizeof(double)), kScratchBytes); }

  template <class T>
  void run_some(const Frame& frame, int64_t begin, int64_t end, double* room) const {
    const T* matrix = frame.input<T>(0) + begin * side_ * side_;
    T* results = frame.output<T>();
    for (int64_t i = begin; i < end; ++i, matrix += side_ * side_) {
      if constexpr (std::is_same_v<T, float>) {
        const double direct = side_ == 2 || side_ == 3 ? by_cofactors(matrix, side_) : NAN;
        results[i] = static_cast<float>(direct);
        if (std::isfinite(direct)) continue;
      }
      std::copy_n(matrix, side_ * side_, room);
      results[i] = static_cast<T>(eliminate(kernels_, room, side_));
    }
  }

  const TypedKernels& kernels_;
  bool is_float32_;
  int64_t side_;
  int64_t count_;
  int threads_;
};

}  // namespace

bool lower_determinant(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& input = lowering.type(node.inputs[0]);
  const bool is_float32 = is_all_f32(lowering, node);
  if (input.count() == 0 || (!is_float32 && input.dtype != DType::kFloat64)) return false;
  return add_step(lowering, {.nodes = {id}, .inputs = {{node.inputs[0]}}, .outputs = {{node.outputs[0]}}},
                  "determinant", typed_gemm_kernels(target.isa).isa,
                  resizing<DeterminantKernel>(DeterminantKernel::Setup{target, node.inputs[0], is_float32}));
}

}  // namespace marquet::cpu
