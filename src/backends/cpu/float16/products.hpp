#pragma once

// Products of halves with packed weights. `T`, the result's element, is Half or float.

#include <type_traits>
#include <vector>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "backends/cpu/microkernels/float16.hpp"

namespace marquet::cpu {

template <class T>
using EpilogueFor = std::conditional_t<std::is_same_v<T, Half>, HalfEpilogue, Epilogue>;

// Lists the parts of a row of a left side, and cuts them into sums of at most kLongestHalfSum.
class DepthSegments {
 public:
  DepthSegments() = default;
  // For a plain row.
  explicit DepthSegments(int64_t depth) { append(0, depth); }

  void append(int64_t offset, int64_t length);
  const DepthSegment* data() const { return segments_.data(); }

 private:
  std::vector<DepthSegment> segments_;
  int64_t room_ = 0;  // In the last sum.
};

// The kernel that applies an epilogue to rows of T.
template <class T>
auto finisher(Isa cap) {
  if constexpr (std::is_same_v<T, Half>) {
    return float16_kernels(cap)->finish;
  } else {
    return gemm_kernels(cap).finish;
  }
}

class HalfProducts {
 public:
  // For a set that has float16 kernels.
  explicit HalfProducts(Isa cap) : halves(*float16_kernels(cap)), floats(gemm_kernels(cap)) {}

  static int64_t packed_size(int64_t depth, int64_t columns) { return depth * round_up(columns, kHalfLanes); }
  // Writes the floats that HalfProduct's b is the rounding of. It allocates.
  void pack(const MatrixSource& source, float* packed, Threads threads = Threads()) const;

  template <class T>
  void multiply(const HalfProduct& product, Rows<T> c, const EpilogueFor<T>& epilogue) const {
    const SumTarget<T> target{.c = c, .bias = epilogue.bias, .addend = epilogue.residual};
    if constexpr (std::is_same_v<T, Half>) {
      halves.multiply(product, target, bounds_of(epilogue.activation));
    } else {
      halves.multiply_to_floats(product, target);
    }
    finish(c, product.rows, product.columns, epilogue);
  }

  // These do what is left of an epilogue once sums have reached their SumTarget, where halves are clamped
  // too.
  void finish(Rows<Half> c, int64_t rows, int64_t columns, HalfEpilogue epilogue) const;
  void finish(Rows<float> c, int64_t rows, int64_t columns, Epilogue epilogue) const;

  const Float16Kernels& halves;
  const GemmKernels& floats;
};

// As pack_floats, but the `count` floats are then rounded to halves.
std::shared_ptr<const float> pack_halves(Lowering& lowering, Isa cap, ValueId constant, std::string_view tag,
                                         int64_t count, const FloatPacker& pack, bool is_permutation);

}  // namespace marquet::cpu
