// Weights in blocks have two spellings. A float32 constant that is encoded in blocks stays as small as the
// file, and suits a backend that reads encodings. Plugins know only integers with a quantised type, whose
// scales must be positive.

#include <cmath>
#include <cstring>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {
namespace {

// A block with a negative scale is mirrored in its type's range, and one with a scale of zero is set to its
// zero point. The codes that result are packed as the given ones are.
ConstantPtr make_scales_positive(const Constant& codes, Quantization& quantization) {
  const Tensor stored(DType::kUint8, {codes.stored()->size()});
  auto* bytes = static_cast<uint8_t*>(stored.address());
  std::memcpy(bytes, ConstantReader(codes).stored(), stored.bytes());
  const int bits = codes.stored_bits();
  const int mask = (1 << bits) - 1;

  const std::span<const int64_t> shape = codes.shape();
  const int64_t length = shape[quantization.axis];
  const int64_t inner = element_count(shape.subspan(quantization.axis + 1));
  const int64_t blocks = (length - 1) / quantization.block_size + 1;
  const auto mirror = static_cast<int32_t>(lowest_of(codes.dtype()) + highest_of(codes.dtype()));
  for (int64_t entry = 0; entry < std::ssize(quantization.scales); ++entry) {
    float& scale = quantization.scales[entry];
    int32_t& zero_point = quantization.zero_points[entry];
    if (scale > 0) continue;
    const int64_t first = entry / inner % blocks * quantization.block_size;
    const int64_t line = entry / inner / blocks * length * inner + entry % inner;
    zero_point = mirror - zero_point;
    for (int64_t index = first; index < length && index - first < quantization.block_size; ++index) {
      const int64_t bit = (line + index * inner) * bits;
      uint8_t& byte = bytes[bit / 8];
      const int code = byte >> bit % 8 & mask;
      const int changed = (scale == 0 ? zero_point : mirror - code) & mask;
      byte ^= (code ^ changed) << bit % 8;
    }
    scale = scale == 0 ? 1 : -scale;
  }
  return std::make_shared<Constant>(codes.dtype(), codes.shape(), codes.encoding(),
                                    Constant(stored).stored());
}

ValueId quantized_constant(GraphBuilder& build, const Blocks& blocks) {
  Quantization quantization{
      .scales = floats_of(*blocks.scales), .axis = blocks.axis, .block_size = blocks.block_size};
  quantization.zero_points.assign(quantization.scales.size(), blocks.zero_point);
  if (blocks.zero_points) {
    const std::vector<float> given = floats_of(*blocks.zero_points);
    quantization.zero_points.assign(given.begin(), given.end());
  }
  ConstantPtr codes = blocks.codes;
  if (std::ranges::any_of(quantization.scales, [](float scale) { return scale <= 0; }))
    codes = make_scales_positive(*codes, quantization);
  return build.constant(std::move(codes), std::make_shared<Quantization>(std::move(quantization)));
}

ConstantPtr constant_input(const Graph& graph, const Node& node, size_t input) {
  return node.input(input) == kNone ? nullptr : graph.values[node.inputs[input]].constant;
}

}  // namespace

void spell_out_blocks(Rewriter& rewriter) {
  const auto is_in_blocks = [](const Value& value) { return value.constant && value.constant->blocks(); };
  if (std::ranges::none_of(rewriter.graph.values, is_in_blocks)) return;
  GrowingMap<ValueId, ValueId> spelled;
  rewriter.sweep([&](Node& node) {
    if (node.op != Op::kMatMul && node.op != Op::kGather) return false;
    const size_t input = node.op == Op::kMatMul ? 1 : 0;
    const ConstantPtr weights = constant_input(rewriter.graph, node, input);
    // A Gather from a table of one scale would give integers.
    if (!weights || !weights->blocks() || weights->blocks()->scales->count() < 2) return false;
    const auto [quantized, is_new] = spelled.try_emplace(node.inputs[input], kNone);
    if (is_new) quantized = quantized_constant(rewriter.build, *weights->blocks());
    rewriter.rewire(node, input, quantized);
    return false;
  });
}

bool encode_dequantized_blocks(Rewriter& rewriter, Node& node) {
  if (node.op != Op::kDequantizeLinear || node.integer("block_size") <= 0) return false;
  const Graph& graph = rewriter.graph;
  Blocks blocks{.codes = constant_input(graph, node, 0),
                .scales = constant_input(graph, node, 1),
                .zero_points = constant_input(graph, node, 2),
                .block_size = node.integer("block_size")};
  const TensorType& result = graph.type(node.outputs[0]);
  if (!blocks.codes || !blocks.scales || (node.input(2) != kNone && !blocks.zero_points) ||
      !is_integer(blocks.codes->dtype()) || dtype_bits(blocks.codes->dtype()) > 8 ||
      blocks.scales->dtype() != DType::kFloat32 || blocks.scales->count() < 2 || blocks.scales->blocks() ||
      result.dtype != DType::kFloat32 || result.count() <= 0) {
    return false;
  }
  blocks.axis = normalize_axis(node.integer("axis"), result.rank());
  const Shape entries = shape_of_blocks(result.shape, blocks.axis, blocks.block_size);
  if (blocks.scales->shape() != entries || !are_finite(*blocks.scales) ||
      (blocks.zero_points &&
       (blocks.zero_points->shape() != entries || blocks.zero_points->dtype() != blocks.codes->dtype()))) {
    return false;
  }
  return rewriter.replace(node, rewriter.build.constant(std::make_shared<Constant>(std::move(blocks))));
}

}  // namespace marquet
