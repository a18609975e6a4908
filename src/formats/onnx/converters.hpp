#pragma once

// How each ONNX operator becomes the graph's. Each file converters/NAME.cpp holds a table of them, which it
// returns from `std::span<const Converter> NAME_converters()`.

#include <span>
#include <string_view>

#include "formats/import.hpp"
#include "formats/onnx/call.hpp"

namespace marquet::onnx {

inline constexpr int64_t kNewestOpset = 29;

struct Converter {
  std::string_view op;  // With its domain, unless that is the default one.
  // Returns a value for each output that is wanted. Without one, the node becomes the graph's operator of the
  // same name, with the same inputs.
  Values (*convert)(Call&) = nullptr;
  // The attributes, with spaces between, that such a node hands on.
  std::string_view attributes{};
};

// Null if the operator is not supported.
const Converter* find_converter(std::string_view op);
// Sorted.
Names supported_operators();

// Shared between those files.

inline constexpr std::string_view kConvAttributes = "auto_pad dilations group kernel_shape pads strides";

// alpha * a * b + beta * c, with alpha, transA and transB from the node. `c` may be kNone.
ValueId gemm(Call& call, ValueId a, ValueId b, ValueId c, double beta);
// Softmax, LogSoftmax or Hardmax. Before opset 13 they take all the axes from `axis` on together.
ValueId softmax_of_opset(Call& call, Op op, ValueId x, int64_t axis, int64_t opset);
// To float32. The scale and the zero point, which may be kNone, are each one number, a vector along `axis`,
// or a tensor that broadcasts.
ValueId dequantize(Call& call, ValueId x, ValueId scale, ValueId zero_point, int64_t axis);
struct QuantizedOperand {
  ValueId integers;
  ValueId scale;
  ValueId zero_point;  // May be kNone.
};
// The float32 matrix product, summed in integers.
ValueId integer_product(Call& call, const QuantizedOperand& a, const QuantizedOperand& b);
// The queries, keys and values of inputs 0 to 2, or of input 0 alone, in which they then lie side by side.
Values group_query_projections(Call& call, int64_t heads, int64_t key_heads);
// Those of LSTM, GRU and RNN.
Attributes recurrent_attributes(Call& call);

// Exporters leave even the head size of a cache open. This gives such inputs a `usual_shape` that their
// GroupQueryAttention takes.
void suggest_cache_shapes(ImportedModel& model);

}  // namespace marquet::onnx
