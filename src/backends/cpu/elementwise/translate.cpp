// Turns elementwise nodes with results of one shape into an ElementwiseProgram.

#include "backends/cpu/elementwise/translate.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/elementwise/program_builder.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Source = ProgramBuilder::Source;

constexpr std::pair<Op, Operation> kOperations[] = {
    {Op::kAdd, Operation::kAdd},    {Op::kMul, Operation::kMultiply}, {Op::kSub, Operation::kSubtract},
    {Op::kDiv, Operation::kDivide}, {Op::kMin, Operation::kMin},      {Op::kMax, Operation::kMax},
};

std::optional<Operation> operation_of(Op op) {
  for (const auto& [known, operation] : kOperations) {
    if (known == op) return operation;
  }
  return std::nullopt;
}

// The type in which one without a function of its own is computed.
DType wider(DType dtype) {
  if (dtype == DType::kFloat16 || dtype == DType::kBfloat16) return DType::kFloat32;
  if (dtype == DType::kUint32) return DType::kInt64;
  const bool is_narrow =
      dtype == DType::kBool || (is_integer(dtype) && dtype_bits(dtype) >= 8 && dtype_size(dtype) <= 2);
  return is_narrow ? DType::kInt32 : DType::kUndefined;
}

bool is_common(DType dtype) {
  return wider(dtype) != DType::kUndefined || dtype == DType::kFloat32 || dtype == DType::kFloat64 ||
         (is_integer(dtype) && dtype_size(dtype) >= 4);
}

// The operator whose function does the node's work.
Op primitive_of(const Node& node, DType dtype) {
  switch (node.op) {
    case Op::kGreater:
      return Op::kLess;
    case Op::kGreaterOrEqual:
      return Op::kLessOrEqual;
    case Op::kNot:
      return Op::kXor;
    case Op::kBitwiseNot:
      return Op::kBitwiseXor;
    case Op::kNeg:
      return is_float(dtype) ? Op::kNeg : Op::kSub;
    case Op::kRelu:
    case Op::kClip:
      return Op::kMax;
    default:
      return node.op;
  }
}

bool variant_of(const Node& node) {
  return node.op == Op::kMod ? node.integer("fmod") != 0
                             : node.op == Op::kBitShift && node.text("direction") == "LEFT";
}

// The type in which the node is computed, or kUndefined if there is no function for it.
DType computed_type(const Graph& graph, const Node& node) {
  const DType given = graph.type(node.inputs[0]).dtype;
  const DType widened = wider(given) == DType::kUndefined ? given : wider(given);
  if (node.op == Op::kPow) {
    const DType exponent = graph.type(node.inputs[1]).dtype;
    if (is_integer(given) && is_integer(exponent)) return DType::kInt64;
    const std::optional<double> number = scalar_of(graph.constant(node.inputs[1]));
    const bool fits = exponent == DType::kFloat32 || dtype_size(exponent) <= 2 ||
                      (number && std::abs(*number) < 0x1p24 && static_cast<float>(*number) == *number);
    return widened == DType::kFloat32 && fits ? DType::kFloat32 : DType::kFloat64;
  }
  const Op op = primitive_of(node, given);
  const auto has_function = [&](DType dtype) {
    if (dtype == DType::kFloat32 &&
        (operation_of(op) || elementwise_kernels(Isa::kScalar).function(op) != nullptr ||
         activation_of(graph, node))) {
      return true;
    }
    return typed_kernels(Isa::kScalar).function(op, dtype, variant_of(node)) != nullptr;
  };
  return has_function(given)                         ? given
         : widened != given && has_function(widened) ? widened
                                                     : DType::kUndefined;
}

bool can_translate(const Graph& graph, const Node& node) {
  const auto is_plain = [&](ValueId value) {
    return value == kNone || (graph.type(value).is_tensor() && !graph.type(value).quantization &&
                              is_common(graph.type(value).dtype));
  };
  if (node.outputs.size() != 1 || !is_plain(node.outputs[0]) || !std::ranges::all_of(node.inputs, is_plain))
    return false;
  const DType result = graph.type(node.outputs[0]).dtype;
  if (node.op == Op::kWhere) return true;
  if (node.op == Op::kCast) return ProgramBuilder::can_cast(graph.type(node.inputs[0]).dtype, result);
  return ProgramBuilder::can_cast(computed_type(graph, node), result);
}

class Translator {
 public:
  Translator(const Lowering& lowering, const Target& target, ValueId output, bool in_halves)
      : lowering_(lowering),
        reals_(elementwise_kernels(target.isa)),
        typed_(typed_kernels(target.isa)),
        real_(in_halves ? DType::kFloat16 : DType::kFloat32),
        builder_(lowering.graph(), target, output, in_halves) {}

  // Nodes come in an order in which they can run, and the last gives the output.
  void add(const Node& node) {
    const Source result = translate(node);
    // Functions of a float16's bits need no float32, so a widening waits for a reader that does.
    const DType dtype = lowering_.type(node.outputs[0]).dtype;
    const bool waits = result.dtype == DType::kFloat16 && dtype == DType::kFloat32;
    known_.emplace_back(node.outputs[0], waits ? result : builder_.cast(result, dtype));
  }

  ElementwiseProgram finish() { return builder_.finish(known_.back().second); }

 private:
  Source source_of(ValueId value) const {
    for (const auto& [known, source] : known_) {
      if (known == value) return source;
    }
    return builder_.read(value);
  }

  Source operand(const Node& node, size_t input, DType dtype) {
    if (node.input(input) == kNone) return {};
    const Source given = source_of(node.inputs[input]);
    const Source converted = builder_.as(given, dtype);
    // A widening that has waited serves later readers too.
    for (auto& [known, source] : known_) {
      if (known == node.inputs[input] && converted.kind == Source::Kind::kResult &&
          dtype == lowering_.type(known).dtype && dtype == real_)
        source = converted;
    }
    return converted;
  }

  // On operands that have one type.
  Source apply(Op op, Source a, Source b = {}, bool variant = false) {
    if (const std::optional<Operation> operation = operation_of(op); operation && a.dtype == real_)
      return builder_.emit({.operation = *operation}, real_, {a, b});
    const TypedFunction* typed = typed_.function(op, a.dtype, variant);
    if (typed == nullptr) return builder_.emit({.function = reals_.function(op)}, real_, {a, b});
    const bool tests = is_one_of(op, {Op::kEqual, Op::kLess, Op::kLessOrEqual, Op::kIsNaN, Op::kIsInf});
    return builder_.emit({.typed = typed}, tests ? DType::kBool : a.dtype, {a, b});
  }

  // Joins a product that was just made, if nothing else reads it.
  Source sum(const Node& node, const Source (&terms)[2]) {
    for (const int i : {0, 1}) {
      ElementwiseProgram::Instruction* last = builder_.if_last(terms[i]);
      if (last == nullptr || last->operation != Operation::kMultiply ||
          !is_read_once(terms[i], node.inputs[i]))
        continue;
      last->operation = Operation::kMultiplyAdd;
      builder_.extend_last(terms[1 - i]);
      return terms[i];
    }
    return apply(Op::kAdd, terms[0], terms[1]);
  }

  // A node that changes nothing gives its input's source a second name.
  bool is_read_once(const Source& result, ValueId value) const {
    const auto names = [&](const auto& known) {
      return known.second.kind == result.kind && known.second.index == result.index;
    };
    return lowering_.uses().consumers(value).size() == 1 && std::ranges::count_if(known_, names) == 1;
  }

  Source power(const Node& node, DType dtype) {
    constexpr double kMostFactors = 8;
    const double exponent = scalar_of(lowering_.constant(node.inputs[1])).value_or(0);
    const double size = std::abs(exponent);
    const DType base = lowering_.type(node.inputs[0]).dtype;
    if (exponent == 1 && is_float(base)) return source_of(node.inputs[0]);
    if (size == 0.5) return apply(exponent > 0 ? Op::kSqrt : Op::kRsqrt, operand(node, 0, dtype));
    if (size < 1 || exponent == 1 || size > kMostFactors || size != std::floor(size) ||
        (exponent < 0 && !is_float(base))) {
      const Source x = operand(node, 0, dtype);
      return apply(Op::kPow, x, operand(node, 1, dtype));
    }
    // Integers wrap alike at every width.
    const Source x = operand(node, 0, is_integer(dtype) && dtype_size(base) <= 4 ? DType::kInt32 : dtype);
    Source result = x;
    for (int factors = 1; factors < size; ++factors) result = apply(Op::kMul, result, x);
    // Inverted last, so that the power of a whole number is rounded once.
    return exponent < 0 ? apply(Op::kReciprocal, result) : result;
  }

  Source where(const Node& node) {
    const DType first = source_of(node.inputs[1]).dtype;
    const DType dtype =
        first == source_of(node.inputs[2]).dtype ? first : lowering_.type(node.outputs[0]).dtype;
    return builder_.emit({.typed = typed_.select(dtype_size(dtype))}, dtype,
                         {source_of(node.inputs[0]), operand(node, 1, dtype), operand(node, 2, dtype)});
  }

  Source clip(Source x, Source low, Source high) {
    const auto is_given = [](const Source& bound) { return bound.kind != Source::Kind::kNone; };
    const TypedFunction* both = typed_.function(Op::kClip, x.dtype, false);
    if (both != nullptr && is_given(low) && is_given(high))
      return builder_.emit({.typed = both}, x.dtype, {x, low, high});
    if (is_given(low)) x = apply(Op::kMax, x, low);
    return is_given(high) ? apply(Op::kMin, x, high) : x;
  }

  Source is_infinite(const Node& node, Source x) {
    const bool positive = node.integer("detect_positive") != 0;
    const bool negative = node.integer("detect_negative") != 0;
    if (positive && negative) return apply(Op::kIsInf, x);
    if (x.dtype == DType::kFloat16) x = builder_.as(x, DType::kFloat32);
    return apply(Op::kEqual, x,
                 ProgramBuilder::number(positive   ? INFINITY
                                        : negative ? -INFINITY
                                                   : NAN,
                                        x.dtype));
  }

  Source call(const Node& node, const ElementwiseFunction& function, Source x, Source y) {
    const auto attribute = [&](const char* name) {
      return name == nullptr ? 0 : static_cast<float>(node.real(name));
    };
    return builder_.emit(
        {.function = &function,
         .activation = {.alpha = attribute(function.alpha), .beta = attribute(function.beta)}},
        real_, {x, y});
  }

  DType type_for(const Node& node) const {
    const bool in_halves =
        real_ == DType::kFloat16 || (source_of(node.inputs[0]).dtype == DType::kFloat16 &&
                                     typed_.function(node.op, DType::kFloat16, false) != nullptr);
    return in_halves ? DType::kFloat16 : computed_type(lowering_.graph(), node);
  }

  Source translate(const Node& node) {
    if (node.op == Op::kCast) return source_of(node.inputs[0]);
    if (node.op == Op::kWhere) return where(node);
    const DType dtype = type_for(node);
    if (node.op == Op::kPow) return power(node, dtype);
    const Source x = operand(node, 0, dtype);
    if (const std::optional<Activation> activation =
            dtype == real_ ? activation_of(lowering_.graph(), node) : std::nullopt)
      return builder_.emit({.activation = *activation}, real_, {x});
    const Source y = operand(node, 1, dtype);
    const Op op = primitive_of(node, dtype);
    switch (node.op) {
      case Op::kAdd:
        return sum(node, {x, y});
      case Op::kGreater:
      case Op::kGreaterOrEqual:
        return apply(op, y, x);
      case Op::kNot:
        return apply(op, x, ProgramBuilder::number(1, dtype));
      case Op::kBitwiseNot:
        return apply(op, x, builder_.cast(ProgramBuilder::number(-1, DType::kInt64), dtype));
      case Op::kRelu:
        return apply(op, x, ProgramBuilder::number(0, dtype));
      case Op::kNeg:
        return is_float(dtype) ? apply(op, x) : apply(op, ProgramBuilder::number(0, dtype), x);
      case Op::kClip:
        return clip(x, y, operand(node, 2, dtype));
      case Op::kIsInf:
        return is_infinite(node, x);
      default:
        const ElementwiseFunction* function = dtype == real_ ? reals_.function(op) : nullptr;
        return function != nullptr ? call(node, *function, x, y) : apply(op, x, y, variant_of(node));
    }
  }

  const Lowering& lowering_;
  const ElementwiseKernels& reals_;
  const TypedKernels& typed_;
  DType real_;
  ProgramBuilder builder_;
  std::vector<std::pair<ValueId, Source>> known_;
};

}  // namespace

bool may_fail(const Graph& graph, const Node& node) {
  if (!is_one_of(node.op, {Op::kDiv, Op::kFloorDiv, Op::kMod, Op::kPow}) ||
      !is_integer(graph.type(node.inputs[0]).dtype) || !is_integer(graph.type(node.inputs[1]).dtype)) {
    return false;
  }
  const std::optional<double> second = scalar_of(graph.constant(node.inputs[1]));
  return !second || (node.op == Op::kPow ? *second < 0 : *second == 0);
}

bool can_translate(const Graph& graph, std::span<const NodeId> nodes) {
  // An error names a step's first node, so only that one may fail.
  return std::ranges::all_of(nodes, [&](NodeId id) {
    return can_translate(graph, graph.nodes[id]) && (id == nodes[0] || !may_fail(graph, graph.nodes[id]));
  });
}

ElementwiseProgram translate(const Lowering& lowering, const Target& target, const ElementwiseGroup& group,
                             bool in_halves) {
  Translator translator(lowering, target, group.result, in_halves);
  for (const NodeId member : group.nodes) translator.add(lowering.node(member));
  return translator.finish();
}

}  // namespace marquet::cpu
