// ONNX Runtime's operators on weights that are quantised in blocks, which become constants encoded so.

#include "formats/onnx/converters/blocked_weights.hpp"

#include "formats/onnx/converters/sizes.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"

namespace marquet::onnx {
namespace {

// Looks through reshapes, which aren't folded yet if they are large. A tied table is one of the head's
// weights.
ConstantPtr constant_input(Call& call, size_t index) {
  const Graph& graph = call.draft().graph;
  ValueId value = call.input(index);
  const TensorType& type = graph.type(value);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend() && !graph.constant(value); ++node) {
    if (node->def->is(kReshapes) && node->outputs[0] == value) value = node->inputs[0];
  }
  const ConstantPtr& constant = graph.values[value].constant;
  if (constant == nullptr || constant->dtype() != type.dtype || !type.is_static())
    unsupported("input {} must be a constant", index);
  return reshaped(constant, type.shape);
}

DType unsigned_type(int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) unsupported("weights of {} bits are not supported", bits);
  return bits == 2 ? DType::kUint2 : bits == 4 ? DType::kUint4 : DType::kUint8;
}

int64_t divide_up(int64_t a, int64_t b) { return checked_add(a, b - 1) / b; }

// From bytes in which each row of the last axis is packed, and padded to `row_bytes`.
ConstantPtr narrow_elements(Call& call, const Constant& bytes, DType dtype, const Shape& shape,
                            int64_t row_bytes) {
  const int64_t rows = element_count(std::span(shape).first(shape.size() - 1));
  const int64_t needed = checked_mul(rows, row_bytes);
  require(bytes.dtype() == DType::kUint8 && bytes.count() == needed,
          "{} elements of shape {} are packed in {} bytes, not in {} {}", dtype, shape, needed, bytes.dtype(),
          bytes.shape());
  call.surroundings().tensors().admit(dtype, shape);
  const int bits = dtype_bits(dtype);
  if (checked_mul(shape.back(), bits) == checked_mul(row_bytes, 8)) {
    return std::make_shared<Constant>(dtype, shape, bits < 8 ? Encoding::kPacked : Encoding::kPlain,
                                      bytes.stored());
  }
  Tensor tensor(dtype, shape);
  const ConstantReader reader(bytes);
  for (int64_t row = 0; row < rows && tensor.count() > 0; ++row) {
    unpack_narrow(reader.stored() + row * row_bytes, dtype, 0, shape.back(),
                  static_cast<std::byte*>(tensor.address()) + row * shape.back());
  }
  bytes.drop_pages();
  return std::make_shared<Constant>(std::move(tensor));
}

ConstantPtr narrow_elements(Call& call, const Constant& bytes, DType dtype, const Shape& shape) {
  return narrow_elements(call, bytes, dtype, shape,
                         divide_up(checked_mul(shape.back(), dtype_bits(dtype)), 8));
}

// `is_packed` says that the codes came packed in bytes: so do the zero points then, and their default is the
// middle of the range.
ValueId encoded_weights(Call& call, const ConstantPtr& codes, int axis, int64_t block_size, bool is_packed,
                        size_t scales_input = 2, size_t zero_points_input = 3) {
  require(block_size > 0, "block_size is {}", block_size);
  require(codes->count() > 0, "there are no weights");
  const DType dtype = codes->dtype();
  const Shape entries = shape_of_blocks(codes->shape(), axis, block_size);
  const ConstantPtr scales = constant_input(call, scales_input);
  require(scales->count() == element_count(entries), "there are {} scales for {} blocks", scales->count(),
          entries);
  Blocks blocks{.codes = codes,
                .scales = widened(reshaped(scales, entries)),
                .zero_point = is_packed ? 1 << (dtype_bits(dtype) - 1) : 0,
                .axis = axis,
                .block_size = block_size};
  require(are_finite(*blocks.scales), "a scale is not a finite number");
  if (call.optional_input(zero_points_input) != kNone) {
    const ConstantPtr given = constant_input(call, zero_points_input);
    require(is_packed || (given->dtype() == dtype && given->count() == scales->count()),
            "the zero points are {} {}, for {} blocks of {}", given->dtype(), given->shape(), entries, dtype);
    // Experts whose columns are one block each have them packed along the columns.
    const bool by_column = entries.size() == 3 && entries[2] == 1 && given->shape().size() == 2;
    const Shape rows(entries.begin(), entries.end() - (by_column ? 1 : 0));
    blocks.zero_points = reshaped(is_packed ? narrow_elements(call, *given, dtype, rows) : given, entries);
  }
  return call.draft().builder.constant(std::make_shared<Constant>(std::move(blocks)));
}

// Zero points that are real numbers, and blocks that an index picks, are beyond that encoding.
ValueId float_weights(Call& call, const ConstantPtr& codes, int64_t block_size) {
  const Shape& shape = codes->shape();
  const Shape blocks = shape_of_blocks(shape, 1, block_size);
  ValueId block_of = call.optional_input(4);
  if (block_of == kNone) block_of = call.div(call.range(call.integer(shape[1])), call.integer(block_size));
  const auto spread = [&](ValueId x) {
    return call.gather(call.cast(call.reshape(x, blocks), DType::kFloat32), block_of, 1);
  };
  ValueId zero_points = call.optional_input(3);
  if (zero_points != kNone && call.dtype(zero_points) == DType::kUint8) {
    zero_points = call.draft().builder.constant(
        narrow_elements(call, *constant_input(call, 3), codes->dtype(), blocks));
  }
  zero_points = zero_points == kNone ? call.scalar(DType::kFloat32, 1 << (dtype_bits(codes->dtype()) - 1))
                                     : spread(zero_points);
  const ValueId integers = call.cast(call.draft().builder.constant(codes), DType::kFloat32);
  return call.mul(call.sub(integers, zero_points), spread(call.input(2)));
}

Values matmul_n_bits(Call& call) {
  call.refuse_unless_zero("weight_prepacked");
  // The least precision that will do for the input. The levels of 16-bit floats get float32.
  constexpr int64_t kInt8Level = 4;
  Attributes attributes{{"transpose_b", int64_t{1}}};
  if (call.int_attribute("accuracy_level", 0) == kInt8Level)
    attributes.emplace_back("may_quantize_input", int64_t{1});
  const Shape shape{call.int_attribute("N"), call.int_attribute("K")};
  const DType dtype = unsigned_type(call.int_attribute("bits", 4));
  const int64_t block_size = call.int_attribute("block_size");
  require(shape[0] > 0 && shape[1] > 0 && block_size > 0 && block_size % 8 == 0,
          "N, K and block_size are {}, {} and {}", shape[0], shape[1], block_size);
  const int64_t row_bytes = checked_mul(divide_up(shape[1], block_size), block_size / 8 * dtype_bits(dtype));
  const ConstantPtr codes = narrow_elements(call, *constant_input(call, 1), dtype, shape, row_bytes);
  const ValueId zero_points = call.optional_input(3);
  const bool is_plain =
      call.optional_input(4) == kNone && (zero_points == kNone || call.dtype(zero_points) == DType::kUint8);
  const ValueId weights =
      is_plain ? encoded_weights(call, codes, 1, block_size, true) : float_weights(call, codes, block_size);
  const ValueId a = call.input(0);
  const Values inputs{call.cast(a, DType::kFloat32), weights,
                      call.cast(call.optional_input(5), DType::kFloat32)};
  return {call.cast(call.op(Op::kMatMul, inputs, std::move(attributes)), call.dtype(a))};
}

Values gather_block_quantized(Call& call) {
  const ConstantPtr data = constant_input(call, 0);
  const DType narrow = unsigned_type(call.int_attribute("bits", 4));
  const bool is_packed = data->dtype() == DType::kUint8;
  if (!is_packed && data->dtype() != DType::kInt4 && data->dtype() != DType::kUint4) {
    unsupported("{} data is not supported", data->dtype());
  }
  Shape shape = data->shape();
  const int axis = normalize_axis(call.int_attribute("quantize_axis", 1), std::ssize(shape));
  if (is_packed) shape.back() = checked_mul(shape.back(), 8 / dtype_bits(narrow));
  const ConstantPtr codes = is_packed ? narrow_elements(call, *data, narrow, shape) : data;
  const ValueId table = encoded_weights(call, codes, axis, call.int_attribute("block_size", 128), is_packed);
  return {call.cast(call.gather(table, call.input(1), call.int_attribute("gather_axis", 0)),
                    call.dtype(call.input(2)))};
}

// Rows of bytes in one of GGUF's formats, which the attribute gives by its number there.
ValueId unpacked_rows(Call& call, ValueId rows, int64_t size) {
  constexpr std::pair<int64_t, DType> kFloats[] = {
      {0, DType::kFloat32}, {1, DType::kFloat16}, {30, DType::kBfloat16}};
  constexpr std::pair<int64_t, const char*> kBlocks[] = {
      {2, "gguf:q4_0"},  {6, "gguf:q5_0"},    {8, "gguf:q8_0"},    {13, "gguf:q5_k"},
      {14, "gguf:q6_k"}, {20, "gguf:iq4_nl"}, {23, "gguf:iq4_xs"}, {42, "gguf:q2_0"}};
  const int64_t number = call.int_attribute("packed_type");
  for (const auto& [own, dtype] : kFloats) {
    if (own != number) continue;
    const ValueId bytes =
        reshaped_to(call, rows, {call.size(rows, 0), call.integers({size, dtype_size(dtype)})});
    return call.op(Op::kRegroupBytes, {bytes}, {{"to", static_cast<int64_t>(dtype)}});
  }
  for (const auto& [own, format] : kBlocks) {
    if (own == number)
      return call.op(Op::kDequantizePacked, {rows}, {{"format", format}, {"row_size", size}});
  }
  unsupported("the packed_type {} is not supported", number);
}

// An index outside the table stands for its first row.
Values gather_packed(Call& call) {
  const int64_t size = call.int_attribute("K");
  require(size > 0, "K is {}", size);
  const ValueId table = call.input(0);
  const ValueId given = call.cast(call.flattened(call.input(1)), DType::kInt64);
  const ValueId zero = call.integer(0);
  const ValueId inside = call.op(Op::kAnd, {call.op(Op::kGreaterOrEqual, {given, zero}),
                                            call.op(Op::kLess, {given, call.size(table, 0)})});
  const ValueId rows = unpacked_rows(call, call.gather(table, call.where(inside, given, zero)), size);
  return {reshaped_to(call, call.cast(rows, call.dtype_attribute("output_dtype", DType::kBfloat16)),
                      {call.shape(call.input(1)), call.integers({size})})};
}

// The numbers that bitsandbytes' codes stand for, in units of their block's largest weight.
Reals levels_of(int64_t quant_type) {
  require(quant_type == 0 || quant_type == 1, "quant_type is {}", quant_type);
  if (quant_type == 1) {
    // NF4's are quantiles of a normal distribution.
    return {-1,
            -0.696192801,
            -0.5250730515,
            -0.3949174881,
            -0.2844413817,
            -0.1847734302,
            -0.09105003625,
            0,
            0.07958029956,
            0.1609302014,
            0.2461123019,
            0.3379152417,
            0.4407098293,
            0.5626170039,
            0.7229568362,
            1};
  }
  Reals levels;
  for (const double sign : {1, -1}) {
    for (const double size : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) levels.push_back(sign * size / 12);
  }
  return levels;
}

Values matmul_bnb4(Call& call) {
  call.disregard("training_mode");
  const ValueId a = call.input(0);
  const ValueId product =
      call.op(Op::kCodebookMatMul,
              {call.op(Op::kFlatten, {call.widened(a)}, {{"axis", int64_t{-1}}}),
               call.flattened(call.input(1)), call.flattened(call.widened(call.input(2)))},
              {{"rows", call.int_attribute("N")},
               {"columns", call.int_attribute("K")},
               {"block_size", call.int_attribute("block_size")},
               {"levels", levels_of(call.int_attribute("quant_type"))},
               {"transpose_b", call.int_attribute("transB", 1)}});
  return {call.cast(reshaped_to(call, product, {leading_sizes(call, a, 1), call.size(product, 1)}),
                    call.dtype(a))};
}

constexpr Converter kBlockedWeightsConverters[] = {
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
    {"com.microsoft.GatherPacked", gather_packed},
    {"com.microsoft.MatMulBnb4", matmul_bnb4},
    {"com.microsoft.MatMulNBits", matmul_n_bits},
};

}  // namespace

ValueId quantized_experts(Call& call, const ExpertInputs& inputs, int64_t bits, int64_t block_size) {
  const ConstantPtr bytes = constant_input(call, inputs.codes);
  const DType dtype = unsigned_type(bits);
  Shape shape = bytes->shape();
  require(shape.size() == 3, "input {} has shape {}, not 3 axes", inputs.codes, shape);
  shape[2] = checked_mul(shape[2], 8 / bits);
  // The scales tell the size of the blocks too, and some files leave it to them.
  const TensorType scales = call.type(call.input(inputs.scales));
  if (block_size <= 0)
    block_size = shape[2] / (scales.rank() == 3 ? std::max<int64_t>(scales.shape[2], 1) : 1);
  return encoded_weights(call, narrow_elements(call, *bytes, dtype, shape), 2, block_size, true,
                         inputs.scales, inputs.zero_points);
}

std::span<const Converter> blocked_weights_converters() { return kBlockedWeightsConverters; }

}  // namespace marquet::onnx
