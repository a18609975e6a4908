// ONNX Runtime's operators on weights that are quantised in blocks, which become quantised constants.

#include <cmath>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"

namespace marquet::onnx {
namespace {

const Constant& constant_input(Call& call, size_t index) {
  const Constant* constant = call.constant_of(call.input(index));
  if (constant == nullptr) unsupported("input ", index, " must be a constant");
  return *constant;
}

DType unsigned_type(int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) unsupported("weights of ", bits, " bits are not supported");
  return bits == 2 ? DType::kUint2 : bits == 4 ? DType::kUint4 : DType::kUint8;
}

int64_t divide_up(int64_t a, int64_t b) { return checked_add(a, b - 1) / b; }

// From bytes in which each row of the last axis is packed, and padded to `row_bytes`.
Tensor unpacked(Call& call, const Constant& bytes, DType dtype, const Shape& shape, int64_t row_bytes) {
  const int64_t rows = element_count(std::span(shape).first(shape.size() - 1));
  const int64_t needed = checked_mul(rows, row_bytes);
  require(bytes.dtype() == DType::kUint8 && bytes.count() == needed, dtype, " elements of shape ", shape,
          " are packed in ", needed, " bytes, not in ", bytes.dtype(), " ", bytes.shape());
  call.surroundings().tensors().admit(dtype, shape);
  Tensor tensor(dtype, shape);
  for (int64_t row = 0; row < rows && tensor.count() > 0; ++row) {
    unpack_narrow(bytes.bytes() + row * row_bytes, dtype, shape.back(),
                  static_cast<std::byte*>(tensor.address()) + row * shape.back());
  }
  bytes.drop_pages();
  return tensor;
}

Tensor unpacked(Call& call, const Constant& bytes, DType dtype, const Shape& shape) {
  return unpacked(call, bytes, dtype, shape, divide_up(checked_mul(shape.back(), dtype_bits(dtype)), 8));
}

// The file's scales may be negative or zero, and the graph's may not. A block with a negative scale is
// mirrored in its type's range, and one with a scale of zero is set to its zero point.
void make_scales_positive(const Tensor& elements, Quantization& quantization) {
  const std::span<const int64_t> shape = elements.shape();
  const int64_t length = shape[quantization.axis];
  const int64_t inner = element_count(shape.subspan(quantization.axis + 1));
  const int64_t blocks = divide_up(length, quantization.block_size);
  const auto mirror = static_cast<int32_t>(lowest_of(elements.dtype()) + highest_of(elements.dtype()));
  for (int64_t entry = 0; entry < std::ssize(quantization.scales); ++entry) {
    float& scale = quantization.scales[entry];
    int32_t& zero_point = quantization.zero_points[entry];
    if (scale > 0 || std::isnan(scale)) continue;
    const int64_t first = entry / inner % blocks * quantization.block_size;
    auto* line =
        static_cast<uint8_t*>(elements.address()) + entry / inner / blocks * length * inner + entry % inner;
    zero_point = mirror - zero_point;
    for (int64_t index = first; index < length && index - first < quantization.block_size; ++index) {
      uint8_t& element = line[index * inner];
      element = static_cast<uint8_t>(scale == 0 ? zero_point : mirror - element);
    }
    scale = scale == 0 ? 1 : -scale;
  }
}

Shape shape_of_blocks(Shape shape, int64_t axis, int64_t block_size) {
  require(block_size > 0, "block_size is ", block_size);
  shape[axis] = divide_up(shape[axis], block_size);
  return shape;
}

// With the scales at input 2 and any zero points at input 3. `is_packed` says that the elements came packed
// in bytes: so do the zero points then, and their default is the middle of the range.
ValueId quantized_constant(Call& call, Tensor elements, int64_t axis, int64_t block_size, bool is_packed) {
  const DType dtype = elements.dtype();
  const Shape blocks = shape_of_blocks(elements.shape(), axis, block_size);
  Quantization quantization{
      .scales = floats_of(constant_input(call, 2)), .axis = axis, .block_size = block_size};
  require(std::ssize(quantization.scales) == element_count(blocks), "there are ", quantization.scales.size(),
          " scales for ", blocks, " blocks");
  quantization.zero_points.assign(quantization.scales.size(), is_packed ? 1 << (dtype_bits(dtype) - 1) : 0);
  if (call.optional_input(3) != kNone) {
    const Constant& given = constant_input(call, 3);
    const Ints zero_points =
        is_packed ? integers_of(Constant(unpacked(call, given, dtype, blocks))) : integers_of(given);
    require(zero_points.size() == quantization.scales.size() && (is_packed || given.dtype() == dtype),
            "the zero points are ", given.dtype(), " ", given.shape(), ", for ", blocks, " blocks of ",
            dtype);
    quantization.zero_points.assign(zero_points.begin(), zero_points.end());
  }
  make_scales_positive(elements, quantization);
  return call.draft().builder.constant(std::move(elements),
                                       std::make_shared<Quantization>(std::move(quantization)));
}

// Zero points that are real numbers, and blocks that an index picks, are beyond a quantised constant.
ValueId float_weights(Call& call, Tensor elements, int64_t block_size) {
  const Shape shape = elements.shape();
  const Shape blocks = shape_of_blocks(shape, 1, block_size);
  ValueId block_of = call.optional_input(4);
  if (block_of == kNone) block_of = call.div(call.range(call.integer(shape[1])), call.integer(block_size));
  const auto spread = [&](ValueId x) {
    return call.gather(call.cast(call.reshape(x, blocks), DType::kFloat32), block_of, 1);
  };
  ValueId zero_points = call.optional_input(3);
  if (zero_points != kNone && call.dtype(zero_points) == DType::kUint8) {
    zero_points =
        call.draft().builder.constant(unpacked(call, constant_input(call, 3), elements.dtype(), blocks));
  }
  zero_points = zero_points == kNone ? call.scalar(DType::kFloat32, 1 << (dtype_bits(elements.dtype()) - 1))
                                     : spread(zero_points);
  const ValueId integers = call.cast(call.draft().builder.constant(std::move(elements)), DType::kFloat32);
  return call.mul(call.sub(integers, zero_points), spread(call.input(2)));
}

Values matmul_n_bits(Call& call) {
  call.refuse_unless_zero("weight_prepacked");
  // The least precision that will do for the input, which stays float32 here.
  call.disregard("accuracy_level");
  const Shape shape{call.int_attribute("N"), call.int_attribute("K")};
  const DType dtype = unsigned_type(call.int_attribute("bits", 4));
  const int64_t block_size = call.int_attribute("block_size");
  require(shape[0] > 0 && shape[1] > 0 && block_size > 0 && block_size % 8 == 0, "N, K and block_size are ",
          shape[0], ", ", shape[1], " and ", block_size);
  const int64_t row_bytes = checked_mul(divide_up(shape[1], block_size), block_size / 8 * dtype_bits(dtype));
  Tensor elements = unpacked(call, constant_input(call, 1), dtype, shape, row_bytes);
  const ValueId zero_points = call.optional_input(3);
  const bool is_plain =
      call.optional_input(4) == kNone && (zero_points == kNone || call.dtype(zero_points) == DType::kUint8);
  const ValueId weights = is_plain ? quantized_constant(call, std::move(elements), 1, block_size, true)
                                   : float_weights(call, std::move(elements), block_size);
  const ValueId a = call.input(0);
  const Values inputs{call.cast(a, DType::kFloat32), weights,
                      call.cast(call.optional_input(5), DType::kFloat32)};
  return {call.cast(call.op("MatMul", inputs, {{"transpose_b", int64_t{1}}}), call.dtype(a))};
}

Values gather_block_quantized(Call& call) {
  const Constant& data = constant_input(call, 0);
  const DType narrow = unsigned_type(call.int_attribute("bits", 4));
  const bool is_packed = data.dtype() == DType::kUint8;
  if (!is_packed && data.dtype() != DType::kInt4 && data.dtype() != DType::kUint4) {
    unsupported(data.dtype(), " data is not supported");
  }
  Shape shape = data.shape();
  const int64_t axis = normalize_axis(call.int_attribute("quantize_axis", 1), std::ssize(shape));
  if (is_packed) shape.back() = checked_mul(shape.back(), 8 / dtype_bits(narrow));
  Tensor elements = is_packed ? unpacked(call, data, narrow, shape) : Tensor::copy_of(data.tensor());
  const ValueId table =
      quantized_constant(call, std::move(elements), axis, call.int_attribute("block_size", 128), is_packed);
  return {call.cast(call.gather(table, call.input(1), call.int_attribute("gather_axis", 0)),
                    call.dtype(call.input(2)))};
}

constexpr Converter kConverters[] = {
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
    {"com.microsoft.MatMulNBits", matmul_n_bits},
};

}  // namespace

std::span<const Converter> blocked_weight_converters() { return kConverters; }

}  // namespace marquet::onnx
