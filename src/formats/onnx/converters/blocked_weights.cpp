// ONNX Runtime's operators on weights that are quantised in blocks, which become constants encoded so.

#include "formats/onnx/converters.hpp"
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

// With the scales at input 2 and any zero points at input 3. `is_packed` says that the codes came packed in
// bytes: so do the zero points then, and their default is the middle of the range.
ValueId encoded_weights(Call& call, const ConstantPtr& codes, int axis, int64_t block_size, bool is_packed) {
  require(block_size > 0, "block_size is {}", block_size);
  require(codes->count() > 0, "there are no weights");
  const DType dtype = codes->dtype();
  const Shape entries = shape_of_blocks(codes->shape(), axis, block_size);
  const ConstantPtr scales = constant_input(call, 2);
  require(scales->count() == element_count(entries), "there are {} scales for {} blocks", scales->count(),
          entries);
  Blocks blocks{.codes = codes,
                .scales = widened(reshaped(scales, entries)),
                .zero_point = is_packed ? 1 << (dtype_bits(dtype) - 1) : 0,
                .axis = axis,
                .block_size = block_size};
  require(are_finite(*blocks.scales), "a scale is not a finite number");
  if (call.optional_input(3) != kNone) {
    const ConstantPtr given = constant_input(call, 3);
    require(is_packed || (given->dtype() == dtype && given->count() == scales->count()),
            "the zero points are {} {}, for {} blocks of {}", given->dtype(), given->shape(), entries, dtype);
    blocks.zero_points = is_packed ? narrow_elements(call, *given, dtype, entries) : reshaped(given, entries);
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

constexpr Converter kConverters[] = {
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
    {"com.microsoft.MatMulNBits", matmul_n_bits},
};

}  // namespace

std::span<const Converter> blocked_weights_converters() { return kConverters; }

}  // namespace marquet::onnx
