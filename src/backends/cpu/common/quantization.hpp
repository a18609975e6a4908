#pragma once

// The graph's quantised values, as kernels see them.

#include <optional>

#include "backend_api/groups.hpp"
#include "backends/cpu/microkernels/quantize.hpp"

namespace marquet::cpu {

// For an integer type of up to 16 bits: the stored integers themselves.
std::optional<QuantParams> plain_params(DType dtype);
// For a value that is not empty, and is float32 or has one scale and 8 or 16 bits.
std::optional<QuantParams> quant_params_of(const Lowering& lowering, ValueId value);
// The same, but none for float32.
std::optional<QuantParams> integer_params_of(const Lowering& lowering, ValueId value);

inline bool is_bytes(const std::optional<QuantParams>& params) {
  return params && size_of(params->storage) == 1;
}
inline bool same_steps(const QuantParams& a, const QuantParams& b) {
  return a.storage == b.storage && a.scale == b.scale && a.zero_point == b.zero_point;
}

// Applies a kClamp or kSumClamp, unless it is null.
inline void narrow(QuantParams& params, const FusedOp* clamp) {
  if (clamp == nullptr) return;
  params.low = clamp->low;
  params.high = clamp->high;
}

// What `restore` adds to each integer.
int32_t shift_between(Storage from, Storage to);

// The output's steps in one unit of a product of two operands' integers.
float product_scale(float input, float weights, const QuantParams& output);

// For an Add, Sub or Mul, if float32 can hold its terms well within a step.
std::optional<ByteArithmetic> byte_arithmetic(Op op, const QuantParams& a, const QuantParams& b,
                                              const QuantParams& output);

// An operand whose `inner` axis is contiguous, and whose other axes, taken in order, number evenly spaced
// rows.
class RowOperand {
 public:
  RowOperand() = default;
  // `inner` is the order's last axis, or -1 for rows of one element. A value of kNone gives an absent
  // operand.
  static RowOperand input(const Lowering& lowering, Step& step, ValueId value, Order order, int inner);
  static RowOperand output(const Lowering& lowering, Step& step, ValueId value, Order order, int inner);

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs);

  explicit operator bool() const { return index_ >= 0; }
  // In bytes.
  int64_t stride() const { return stride_; }
  template <class T = const uint8_t>
  Rows<T> in(const Frame& frame) const {
    if (index_ < 0) return {};
    return {frame.pointer<T>(is_output_ ? frame.input_count + index_ : index_), stride_ / int64_t{sizeof(T)}};
  }

 private:
  RowOperand(const Lowering& lowering, std::vector<Operand>& operands, ValueId value, Order order, int inner);

  int index_ = -1;
  bool is_output_ = false;
  int row_axis_ = -1;
  int64_t element_bytes_ = 1;
  int64_t stride_ = 0;
};

}  // namespace marquet::cpu
