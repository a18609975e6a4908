// Turns ONNX's QuantizeLinear and DequantizeLinear with constant scales into quantised operands.
//
// The first sweep respells them: a DequantizeLinear is a Reinterpret and a Requantize to float32, and a
// QuantizeLinear the reverse. The second moves each operator between two such Requantize nodes onto the
// quantised values behind them, and puts a new Requantize to float32 after it, for the next operator to look
// behind.

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/pad.hpp"
#include "ops/geometry/resize.hpp"

namespace marquet {
namespace {

bool is_real(const TensorType& type) { return type.dtype == DType::kFloat32 && type.is_tensor(); }

// Of 8 or 16 bits and one scale, as activations are.
bool is_activation(const TensorType& type) {
  return type.quantization && type.quantization->scales.size() == 1 && dtype_bits(type.dtype) >= 8 &&
         dtype_bits(type.dtype) <= 16;
}

bool stores_alike(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && same_quantization(a, b);
}

// Whether its scales have at most 8 bits, as 1, 3 and 1/16 do and calibrated ones don't. The file's float32
// arithmetic on such values is exact.
bool has_round_scales(const TensorType& type) {
  const std::vector<float>& scales = type.quantization->scales;
  return std::all_of(scales.begin(), scales.end(),
                     [](float scale) { return (std::bit_cast<uint32_t>(scale) & 0xFFFF) == 0; });
}

// The type of the node's integers with its scale and zero point. It is not quantised if they can't be had.
TensorType quantized_type(const Graph& graph, const Node& node, ValueId integers) {
  TensorType type = graph.type(integers);
  const Constant* scales = graph.constant(node.inputs[1]);
  const Constant* zero_points = graph.constant(node.input(2));
  if (!scales || scales->dtype() != DType::kFloat32 || (node.input(2) != kNone && !zero_points) ||
      !is_integer(type.dtype) || type.dtype == DType::kUint32 ||
      (scales->count() != 1 && !type.is_static())) {
    return type;
  }
  Quantization quantization{floats_of(*scales), std::vector<int32_t>(scales->count())};
  const auto usable = [](float scale) { return scale > 0 && std::isfinite(scale); };
  if (scales->count() == 0 || !std::all_of(quantization.scales.begin(), quantization.scales.end(), usable))
    return type;
  if (zero_points && zero_points->count() != scales->count()) return type;
  if (zero_points)
    convert(zero_points->dtype(), zero_points->bytes(), DType::kInt32, quantization.zero_points.data(),
            scales->count());
  if (scales->count() > 1) {
    quantization.axis = normalize_axis(node.integer("axis"), type.rank());
    quantization.block_size = node.integer("block_size");
  }
  type.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return type;
}

// How many of the first inputs an operator takes its outputs' elements from, unchanged. Picking the greatest
// counts, since quantising keeps the order.
size_t moved_inputs(const Graph& graph, const Node& node) {
  if (node.op == Op::kConcat) return node.inputs.size();
  if (node.op == Op::kResize) {
    return resize_mode_of(node) == ResizeMode::kNearest &&
           node.text("coordinate_transformation_mode") != "tf_crop_and_resize";
  }
  if (node.op == Op::kPad) return node.input(2) == kNone || pad_value_of(graph, node) == 0;
  if (node.op == Op::kMaxPool) return node.outputs.size() == 1;
  return is_one_of(node.op,
                   {Op::kReshape, Op::kFlatten, Op::kSqueeze, Op::kUnsqueeze, Op::kTranspose, Op::kSlice,
                    Op::kSplit, Op::kGather, Op::kExpand, Op::kTile, Op::kDepthToSpace, Op::kSpaceToDepth});
}

// The quantised value from which this operator makes a plain one, or kNone.
ValueId behind(const Rewriter& rewriter, ValueId value, Op op = Op::kRequantize) {
  const Node* maker = rewriter.producer(value, op);
  if (!maker || rewriter.type(value).quantization || !rewriter.type(maker->inputs[0]).quantization)
    return kNone;
  return maker->inputs[0];
}

// Replaces the node by one on these inputs whose outputs are quantised as `like`, each followed by `back`.
bool replace_as(Rewriter& rewriter, Node& node, std::vector<ValueId> inputs, const TensorType& like,
                Op back = Op::kRequantize) {
  Node quantized;
  quantized.become(*node.def);
  quantized.sources = std::exchange(node.sources, {});
  quantized.attributes = node.attributes;
  quantized.inputs = std::move(inputs);
  std::vector<ValueId> outputs =
      rewriter.build.add(std::move(quantized), std::vector(node.outputs.size(), like));
  for (ValueId& output : outputs) output = rewriter.build.op(back, {output});
  return rewriter.replace(node, outputs);
}

// Moves elements that are all quantised alike before `back` makes them plain, rather than after.
bool move_quantized(Rewriter& rewriter, Node& node, Op back) {
  const size_t moved = moved_inputs(rewriter.graph, node);
  if (moved == 0) return false;
  std::vector<ValueId> inputs = node.inputs;
  for (size_t i = 0; i < moved; ++i) {
    inputs[i] = behind(rewriter, node.inputs[i], back);
    if (inputs[i] == kNone || !is_activation(rewriter.type(inputs[i])) ||
        !stores_alike(rewriter.type(inputs[i]), rewriter.type(inputs[0]))) {
      return false;
    }
  }
  if (node.op == Op::kPad) {
    if (back == Op::kReinterpret) return false;  // It adds a stored zero, not a real one.
    if (inputs.size() > 2) inputs[2] = kNone;
  }
  const TensorType like = rewriter.type(inputs[0]);
  return replace_as(rewriter, node, std::move(inputs), like, back);
}

bool respell_dequantize(Rewriter& rewriter, Node& node) {
  const ValueId integers = node.inputs[0];
  const TensorType type = quantized_type(rewriter.graph, node, integers);
  if (!type.quantization || !is_real(rewriter.type(node.outputs[0]))) return false;
  ValueId quantized = behind(rewriter, integers, Op::kReinterpret);
  if (const ConstantPtr constant = rewriter.graph.values[integers].constant) {
    quantized = rewriter.build.constant(constant, type.quantization);
  } else if (!is_activation(type)) {
    return false;
  } else if (quantized == kNone || !stores_alike(rewriter.type(quantized), type)) {
    quantized = rewriter.build.op_as(type, Op::kReinterpret, {integers});
  }
  return rewriter.replace(node, rewriter.build.op(Op::kRequantize, {quantized}));
}

bool respell_quantize(Rewriter& rewriter, Node& node) {
  const TensorType type = quantized_type(rewriter.graph, node, node.outputs[0]);
  if (!is_activation(type) || !is_real(rewriter.type(node.inputs[0])) ||
      node.integer("precision") > static_cast<int64_t>(DType::kFloat32)) {
    return false;
  }
  const ValueId quantized = rewriter.build.op_as(type, Op::kRequantize, {node.inputs[0]});
  return rewriter.replace(node, rewriter.build.op(Op::kReinterpret, {quantized}));
}

// Finds the float32 values whose every use ends in the same quantisation, which they can then have from the
// start.
class Wishes {
 public:
  explicit Wishes(const Graph& graph) : wished_(graph.values.size(), kUnread) {
    for (const ValueId output : graph.outputs) wished_[output] = kNone;
    for (const State& state : graph.states) wished_[state.after] = kNone;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      ValueId wish = kUnread;
      size_t passed = is_one_of(node->op, {Op::kRelu, Op::kClip}) ? 1 : moved_inputs(graph, *node);
      for (const ValueId output : node->outputs) meet(graph, wish, wished_[output]);
      if (node->op == Op::kRequantize && is_activation(graph.type(node->outputs[0]))) {
        wish = node->outputs[0];
        passed = 1;
      }
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (node->inputs[i] != kNone && !node->def->is(kReadsShapeOnly))
          meet(graph, wished_[node->inputs[i]], i < passed ? wish : kNone);
      }
    }
  }

  // A value with that quantisation, or kNone.
  ValueId of(ValueId value) const { return std::max(wished_[value], kNone); }

 private:
  static constexpr ValueId kUnread = -2;

  static void meet(const Graph& graph, ValueId& wish, ValueId other) {
    if (other == kUnread) return;
    const bool agree = wish == kUnread ||
                       (wish != kNone && other != kNone && stores_alike(graph.type(wish), graph.type(other)));
    wish = agree ? other : kNone;
  }

  std::vector<ValueId> wished_;
};

class Quantizer {
 public:
  Quantizer(Rewriter& rewriter, Node& node, const Wishes& wishes)
      : rewriter_(rewriter), node_(node), inputs_(node.inputs) {
    const ValueId wish = wishes.of(node.outputs[0]);
    if (wish != kNone && is_real(rewriter.type(node.outputs[0]))) wished_ = rewriter.type(wish);
  }

  bool rewrite() {
    if (node_.inputs.empty()) return false;
    if (node_.op == Op::kRequantize) return skip_floats();
    if (is_one_of(node_.op, {Op::kConv, Op::kConvTranspose, Op::kMatMul})) return rewrite_product();
    if (move_quantized(rewriter_, node_, Op::kRequantize)) return true;
    const ValueId first = behind(rewriter_, inputs_[0]);
    if (first != kNone &&
        (node_.def->is(kReadsShapeOnly) || node_.op == Op::kArgMax || gathers_weights(first))) {
      rewriter_.rewire(node_, 0, first);
      return false;
    }
    if (!wished_.quantization) return false;
    if (node_.op == Op::kConcat) return rewrite_concat();
    if (is_one_of(node_.op, {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMin, Op::kMax})) {
      const bool left = take_activation(0);
      return (take_activation(1) || left) && !would_round_otherwise() && finish();
    }
    return take_activation(0) && has_integer_form() && finish();
  }

 private:
  const TensorType& type(size_t input) const { return rewriter_.type(inputs_[input]); }

  bool take_activation(size_t input) {
    const ValueId quantized = behind(rewriter_, inputs_[input]);
    if (quantized == kNone || !is_activation(rewriter_.type(quantized))) return false;
    inputs_[input] = quantized;
    return true;
  }

  bool finish() { return replace_as(rewriter_, node_, inputs_, wished_); }

  // Integer kernels multiply by the ratio of the scales, and round the bias to the unit of their sums. Where
  // the file's result is exact, that can take it to the other side of a tie, so it is then quantised by
  // itself.
  bool would_round_otherwise() const {
    const auto is_exact = [&](size_t input) {
      return !type(input).quantization || has_round_scales(type(input));
    };
    return is_exact(0) && is_exact(1) &&
           (!is_power_of_two(wished_.quantization->scales[0]) || !has_whole_bias());
  }

  // Whether a product's bias, if there is one, is a whole number of the units of its sums.
  bool has_whole_bias() const {
    if (node_.input(2) == kNone) return true;
    const std::vector<float> steps = type(2).quantization ? type(2).quantization->scales
                                                          : floats_of(*rewriter_.graph.constant(inputs_[2]));
    const std::vector<float>& scales = type(1).quantization->scales;
    for (size_t i = 0; !steps.empty() && i < std::max(steps.size(), scales.size()); ++i) {
      const double unit = double{type(0).quantization->scales[0]} * scales[i % scales.size()];
      if (std::fmod(steps[i % steps.size()], unit) != 0) return false;
    }
    return true;
  }

  // A Gather dequantises the rows that it takes from a table with many scales.
  bool gathers_weights(ValueId table) const {
    return node_.op == Op::kGather && rewriter_.graph.constant(table) &&
           rewriter_.type(table).quantization->scales.size() > 1;
  }

  bool skip_floats() {
    if (!rewriter_.type(node_.outputs[0]).quantization || !take_activation(0)) return false;
    if (stores_alike(type(0), rewriter_.type(node_.outputs[0]))) return rewriter_.replace(node_, inputs_[0]);
    rewriter_.rewire(node_, 0, inputs_[0]);
    return false;
  }

  bool rewrite_concat() {
    bool any = false;
    for (size_t i = 0; i < inputs_.size(); ++i) any |= take_activation(i);
    if (!any) return false;
    for (ValueId& input : inputs_) {
      if (!stores_alike(rewriter_.type(input), wished_))
        input = rewriter_.build.op_as(wished_, Op::kRequantize, {input});
    }
    return finish();
  }

  // The rest are better done on floats, as the file says.
  bool has_integer_form() const {
    if (node_.op == Op::kSoftmax)
      return type(0).ranked && normalize_axis(node_.integer("axis"), type(0).rank()) == type(0).rank() - 1;
    if (node_.op == Op::kResize)
      return resize_mode_of(node_) == ResizeMode::kLinear && node_.integer("antialias") == 0;
    if (node_.op == Op::kAveragePool) return type(0).rank() <= 4;
    if (node_.op == Op::kReduceMean) return true;
    const auto is_single = [&](ValueId input) {
      return input == kNone || (rewriter_.graph.constant(input) && rewriter_.type(input).count() == 1);
    };
    const bool has_table = dtype_size(type(0).dtype) == 1 && dtype_size(wished_.dtype) == 1;
    return node_.def->is(kElementwise) && node_.op != Op::kCast &&
           std::all_of(inputs_.begin() + 1, inputs_.end(), is_single) &&
           (has_table || is_one_of(node_.op, {Op::kRelu, Op::kClip, Op::kSigmoid, Op::kTanh}));
  }

  // Whether sums of products of these weights have one scale each.
  bool sums_integers(const TensorType& weights) const {
    const Quantization& quantization = *weights.quantization;
    const auto dilations = node_.integers("dilations");
    if (node_.op != Op::kMatMul && (weights.rank() > 4 || dtype_size(weights.dtype) > 1)) return false;
    if (node_.op == Op::kConvTranspose &&
        (node_.integer("group") != 1 ||
         std::count(dilations.begin(), dilations.end(), 1) != std::ssize(dilations))) {
      return false;
    }
    const int filter_axis = node_.op == Op::kMatMul ? weights.rank() - 1 - (node_.integer("transpose_b") != 0)
                                                    : node_.op == Op::kConvTranspose;
    return quantization.scales.size() == 1 ||
           (quantization.block_size == 0 && weights.rank() > 1 && quantization.axis == filter_axis);
  }

  // None, or a constant for each filter.
  bool has_plain_bias() const {
    if (node_.input(2) == kNone) return true;
    const bool constant =
        rewriter_.graph.constant(inputs_[2]) || rewriter_.graph.constant(behind(rewriter_, inputs_[2]));
    return constant && (type(2).rank() == 0 || type(2).shape.back() == type(2).count());
  }

  bool rewrite_product() {
    const ValueId weights = behind(rewriter_, inputs_[1]);
    if (weights == kNone || dtype_size(rewriter_.type(weights).dtype) > 2) return false;
    const bool constant = rewriter_.graph.constant(weights) != nullptr;
    if (!has_plain_bias()) return false;
    if ((constant || node_.op == Op::kMatMul) && sums_integers(rewriter_.type(weights)) &&
        take_activation(0)) {
      inputs_[1] = weights;
      if (const ValueId bias = behind(rewriter_, node_.input(2)); bias != kNone) inputs_[2] = bias;
      if (wished_.quantization && !would_round_otherwise()) return finish();
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (inputs_[i] != node_.inputs[i]) rewriter_.rewire(node_, i, inputs_[i]);
      }
    } else if (constant) {
      rewriter_.rewire(node_, 1, weights);
    }
    return false;
  }

  Rewriter& rewriter_;
  Node& node_;
  std::vector<ValueId> inputs_;
  TensorType wished_;  // Not quantised if the result must stay float32.
};

}  // namespace

void keep_narrow_weights(Rewriter& rewriter, Node& node) {
  if (node.op != Op::kMatMul || node.attribute("quantize_input") || !is_plain_float(rewriter.graph, node))
    return;
  const ValueId weights = behind(rewriter, node.inputs[1]);
  const bool has_plain_bias = node.input(2) == kNone || (rewriter.graph.constant(node.inputs[2]) != nullptr &&
                                                         rewriter.type(node.inputs[2]).rank() == 1);
  if (rewriter.graph.constant(weights) != nullptr && dtype_bits(rewriter.type(weights).dtype) < 8 &&
      has_plain_bias)
    rewriter.rewire(node, 1, weights);
}

void quantize_operands(Rewriter& rewriter) {
  if (!rewriter.has_any({Op::kQuantizeLinear, Op::kDequantizeLinear})) return;
  rewriter.sweep([&](Node& node) {
    if (node.op == Op::kQuantizeLinear) return respell_quantize(rewriter, node);
    if (node.op == Op::kDequantizeLinear) return respell_dequantize(rewriter, node);
    return move_quantized(rewriter, node, Op::kReinterpret);
  });
  const Wishes wishes(rewriter.graph);
  rewriter.sweep([&](Node& node) { return Quantizer(rewriter, node, wishes).rewrite(); });
}

}  // namespace marquet
