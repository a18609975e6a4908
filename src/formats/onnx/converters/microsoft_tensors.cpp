// ONNX Runtime's operators on plain tensors, most of which came before ONNX's own.

#include <limits>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"

namespace marquet::onnx {
namespace {

ValueId indices(Call& call, ValueId x) { return call.cast(call.flattened(x), DType::kInt64); }

Values expand_dims(Call& call) {
  return {call.op(Op::kUnsqueeze, {call.input(0), indices(call, call.input(1))})};
}

Values gather_nd(Call& call) {
  return {call.op(Op::kGatherND, {call.input(0), call.cast(call.input(1), DType::kInt64)})};
}

Values microsoft_pad(Call& call) {
  return call.same_op({call.input(0), indices(call, call.input(1)), call.as_scalar(call.optional_input(2))},
                      call.attributes("mode"));
}

Values microsoft_range(Call& call) {
  const ValueId start = call.as_scalar(call.input(0));
  const ValueId step = call.as_scalar(call.optional_input(2));
  return call.same_op(
      {start, call.as_scalar(call.input(1)), step == kNone ? call.scalar_like(start, 1) : step}, {});
}

Values unique(Call& call) {
  const Values found = call.op_with_outputs(4, Op::kUnique, {call.input(0)}, {{"sorted", int64_t{0}}});
  return {found[0], found[2], found[3]};
}

Values unfold(Call& call) {
  const ValueId x = call.input(0);
  const int axis = normalize_axis(call.int_attribute("dim", -1), call.rank(x));
  const int64_t size = call.int_attribute("size");
  const int64_t step = call.int_attribute("step", 1);
  require(size > 0 && step > 0, "size and step are {} and {}", size, step);
  const int64_t length = call.known_size(x, axis);
  require(length == kUnknown || length >= size, "an axis of {} has no slices of {}", length, size);
  const ValueId end = call.as_scalar(call.sub(call.size(x, axis), call.integer(size - 1)));
  const ValueId starts = call.op(Op::kRange, {call.integer(0), end, call.integer(step)});
  const ValueId places = call.add(call.unsqueeze(starts, {1}), call.range(call.integer(size)));
  return {call.move_axis(call.gather(x, places, axis), axis + 1, call.rank(x))};
}

Values matmul_integer16(Call& call) {
  const auto is_signed = [&](size_t input) {
    const DType dtype = call.dtype(call.input(input));
    require(dtype == DType::kInt16 || dtype == DType::kUint16, "input {} is {}", input, dtype);
    return dtype == DType::kInt16;
  };
  const bool signs[] = {is_signed(0), is_signed(1)};
  const DType sums = signs[0] || signs[1] ? DType::kInt32 : DType::kUint32;
  return {call.op(Op::kMatMul, {call.cast(call.input(0), sums), call.cast(call.input(1), sums)})};
}

// Padding takes samples off the ends of a transposed convolution's result.
Values conv_transpose_with_dynamic_pads(Call& call) {
  Attributes attributes = call.attributes("auto_pad dilations group kernel_shape output_padding strides");
  const Values inputs{call.input(0), call.input(1), call.optional_input(3)};
  const ValueId pads = call.optional_input(2);
  if (pads == kNone || call.text_attribute("auto_pad", "NOTSET") != "NOTSET")
    return {call.op(Op::kConvTranspose, inputs, std::move(attributes))};
  if (const Constant* known = call.constant_of(pads)) {
    attributes.emplace_back("pads", integers_of(*known));
    return {call.op(Op::kConvTranspose, inputs, std::move(attributes))};
  }
  const ValueId whole = call.op(Op::kConvTranspose, inputs, std::move(attributes));
  return {call.op(Op::kPad, {whole, call.op(Op::kNeg, {pads}), kNone, call.axes_from(whole, 2)})};
}

// The largest result of a convolution over each word's letters, through a Tanh. Letter 0 is padding.
Values word_convolution(Call& call) {
  call.disregard("char_embedding_size conv_window_size embedding_size");
  const ValueId letters = call.input(0);
  const ValueId filters = call.input(1);
  const ValueId images = call.unsqueeze(call.gather(call.input(3), letters), {1});
  const ValueId responses = call.squeeze(call.op(Op::kConv, {images, filters, call.input(2)}), 3);
  const ValueId is_letter = call.op(Op::kGreater, {letters, call.scalar_like(letters, 0)});
  const ValueId lengths =
      call.reduce(Op::kReduceSum, call.cast(is_letter, DType::kInt64), call.integers({1}));
  // A word that is shorter than the window still has one.
  const ValueId last = call.op(Op::kMax, {call.sub(lengths, call.size(filters, 2)), call.integer(0)});
  const ValueId inside = call.op(Op::kLessOrEqual, {call.range(call.size(responses, 2)), last});
  const ValueId counted = call.where(call.unsqueeze(inside, {1}), responses,
                                     call.scalar_like(responses, -std::numeric_limits<double>::infinity()));
  const ValueId words = call.op(Op::kTanh, {call.reduce(Op::kReduceMax, counted, call.integers({2}), false)});
  const ValueId is_word = call.slice(is_letter, 1, call.integers({0}), call.integers({1}));
  return {call.where(is_word, words, call.scalar_like(words, 0))};
}

constexpr Converter kMicrosoftTensorsConverters[] = {
    {"com.microsoft.ConvTransposeWithDynamicPads", conv_transpose_with_dynamic_pads},
    {"com.microsoft.CropAndResize", nullptr, "extrapolation_value mode"},
    {"com.microsoft.DynamicTimeWarping"},
    {"com.microsoft.ExpandDims", expand_dims},
    {"com.microsoft.GatherND", gather_nd},
    {"com.microsoft.Inverse"},
    {"com.microsoft.MatMulInteger16", matmul_integer16},
    {"com.microsoft.Pad", microsoft_pad},
    {"com.microsoft.Range", microsoft_range},
    {"com.microsoft.Trilu", nullptr, "upper"},
    {"com.microsoft.UnfoldTensor", unfold},
    {"com.microsoft.Unique", unique},
    {"com.microsoft.WordConvEmbedding", word_convolution},
};

}  // namespace

std::span<const Converter> microsoft_tensors_converters() { return kMicrosoftTensorsConverters; }

}  // namespace marquet::onnx
