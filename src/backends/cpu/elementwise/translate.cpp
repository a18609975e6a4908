#include "backends/cpu/elementwise/translate.hpp"

#include <cmath>

#include "backend_api/values.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Source = ElementwiseProgram::Source;

enum class Operands : uint8_t {
  kReal,
  kCompared,
  kTruths,
};

// An operator that is one operation.
struct Direct {
  Op op;
  Operation operation;
  Operands operands = Operands::kReal;
  bool swaps = false;
};

constexpr Direct kDirect[] = {
    {Op::kAdd, Operation::kAdd},
    {Op::kMul, Operation::kMultiply},
    {Op::kSub, Operation::kSubtract},
    {Op::kDiv, Operation::kDivide},
    {Op::kMin, Operation::kMin},
    {Op::kMax, Operation::kMax},
    {Op::kEqual, Operation::kEqual, Operands::kCompared},
    {Op::kLess, Operation::kLess, Operands::kCompared},
    {Op::kLessOrEqual, Operation::kLessOrEqual, Operands::kCompared},
    {Op::kGreater, Operation::kLess, Operands::kCompared, true},
    {Op::kGreaterOrEqual, Operation::kLessOrEqual, Operands::kCompared, true},
    {Op::kAnd, Operation::kMultiply, Operands::kTruths},
    {Op::kOr, Operation::kMax, Operands::kTruths},
    {Op::kXor, Operation::kNotEqual, Operands::kTruths},
};

const Direct* direct_of(const Node& node) {
  for (const Direct& direct : kDirect) {
    if (direct.op == node.op) return &direct;
  }
  return nullptr;
}

Source number(double value) { return {Source::Kind::kNumber, 0, static_cast<float>(value)}; }

// Whether float32 holds every value of the type.
bool fits_float(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kBool || dtype == DType::kFloat16 ||
         dtype == DType::kBfloat16 || (is_integer(dtype) && dtype_size(dtype) <= 2);
}

// Rounding to float32 keeps an integer's order relative to any that is less than 2^24 in size.
bool holds_small_integers(const Constant* constant) {
  constexpr int64_t kMostScanned = 4096;
  if (constant == nullptr || constant->count() > kMostScanned ||
      (constant->dtype() != DType::kInt32 && constant->dtype() != DType::kInt64)) {
    return false;
  }
  const std::vector<int64_t> values = integers_of(*constant);
  return std::all_of(values.begin(), values.end(),
                     [](int64_t value) { return value > -(1 << 24) && value < 1 << 24; });
}

}  // namespace

bool Translator::can_translate(const Graph& graph, const Node& node) {
  const auto is_plain = [&](ValueId value) {
    return value == kNone || (graph.type(value).is_tensor() && !graph.type(value).quantization);
  };
  if (node.outputs.size() != 1 || !is_plain(node.outputs[0]) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), is_plain)) {
    return false;
  }
  const DType from = graph.type(node.inputs[0]).dtype;
  const DType to = graph.type(node.outputs[0]).dtype;
  if (const Direct* direct = direct_of(node)) {
    if (direct->operands == Operands::kReal) return from == DType::kFloat32;
    return fits_float(from) || holds_small_integers(graph.constant(node.inputs[0])) ||
           holds_small_integers(graph.constant(node.inputs[1]));
  }
  if (node.op == Op::kNot) return true;
  if (node.op == Op::kWhere) return to == DType::kFloat32 || to == DType::kBool;
  if (node.op == Op::kCast) {
    const bool from_integer = from == DType::kInt32 || from == DType::kInt64;
    if (to == DType::kFloat32 || to == DType::kBool) return fits_float(from) || from_integer;
    return (from == DType::kFloat32 || from == DType::kBool) &&
           (fits_float(to) || to == DType::kInt32 || to == DType::kInt64);
  }
  if (from != DType::kFloat32) return false;
  if (node.op == Op::kPow)
    return is_f32(graph, node.inputs[1]) || holds_small_integers(graph.constant(node.inputs[1]));
  return node.op == Op::kClip || activation_of(graph, node) ||
         elementwise_kernels(Isa::kScalar).function(node.op) != nullptr;
}

void Translator::add(const Node& node) {
  known_.emplace_back(node.outputs[0], translate(node));
  program.output = node.outputs[0];
}

Source Translator::source_of(ValueId value) {
  for (const auto& [known, source] : known_) {
    if (known == value) return source;
  }
  if (const std::optional<double> scalar = scalar_of(lowering_.constant(value))) return number(*scalar);
  known_.emplace_back(value, Source{Source::Kind::kInput, static_cast<int>(program.inputs.size())});
  program.inputs.push_back(value);
  return known_.back().second;
}

Source Translator::emit(Operation operation, Source a, Source b, Source c) {
  program.instructions.push_back({.operation = operation, .sources = {a, b, c}});
  return {Source::Kind::kResult, static_cast<int>(program.instructions.size()) - 1};
}

Source Translator::call(Op op, Source a, Source b) {
  const Source result = emit(Operation::kActivate, a, b);
  program.instructions.back().function = kernels_.function(op);
  return result;
}

Source Translator::activate(Activation activation, Source x) {
  const Source result = emit(Operation::kActivate, x);
  program.instructions.back().activation = activation;
  return result;
}

// Joins a product that was just made, if nothing else reads it.
Source Translator::sum(const Node& node) {
  const Source terms[] = {source_of(node.inputs[0]), source_of(node.inputs[1])};
  for (const int i : {0, 1}) {
    if (terms[i].kind != Source::Kind::kResult || terms[i].index + 1 != std::ssize(program.instructions))
      continue;
    ElementwiseProgram::Instruction& last = program.instructions.back();
    if (last.operation != Operation::kMultiply || lowering_.uses().consumers(node.inputs[i]).size() != 1)
      continue;
    last.operation = Operation::kMultiplyAdd;
    last.sources[2] = terms[1 - i];
    return terms[i];
  }
  return emit(Operation::kAdd, terms[0], terms[1]);
}

Source Translator::power(const Node& node) {
  constexpr double kMostFactors = 8;
  const Source x = source_of(node.inputs[0]);
  const Source exponent = source_of(node.inputs[1]);
  const float given = exponent.kind == Source::Kind::kNumber ? exponent.number : 0;
  const float size = std::abs(given);
  if (size == 0.5F) return call(given > 0 ? Op::kSqrt : Op::kRsqrt, x);
  if (size < 1 || size > kMostFactors || size != std::floor(size)) return call(Op::kPow, x, exponent);
  if (given == 1) return activate({}, x);
  Source result = x;
  for (int factors = 1; factors < size; ++factors) result = emit(Operation::kMultiply, result, x);
  // Inverted last, so that the power of a whole number is rounded once.
  return given < 0 ? call(Op::kReciprocal, result) : result;
}

Source Translator::translate(const Node& node) {
  if (node.op == Op::kAdd) return sum(node);
  if (node.op == Op::kPow) return power(node);
  const Source x = source_of(node.inputs[0]);
  if (const std::optional<Activation> activation = activation_of(lowering_.graph(), node))
    return activate(*activation, x);
  const Source y = node.input(1) == kNone ? Source{} : source_of(node.inputs[1]);
  const Source z = node.input(2) == kNone ? Source{} : source_of(node.inputs[2]);
  if (const Direct* direct = direct_of(node))
    return direct->swaps ? emit(direct->operation, y, x) : emit(direct->operation, x, y);
  if (node.op == Op::kNot) return emit(Operation::kEqual, x, number(0));
  if (node.op == Op::kWhere) return emit(Operation::kSelect, x, y, z);
  if (node.op == Op::kCast) {
    return lowering_.type(node.outputs[0]).dtype == DType::kBool ? emit(Operation::kNotEqual, x, number(0))
                                                                 : activate({}, x);
  }
  if (node.op == Op::kClip) {
    const Source raised = y.kind == Source::Kind::kNone ? activate({}, x) : emit(Operation::kMax, x, y);
    return z.kind == Source::Kind::kNone ? raised : emit(Operation::kMin, raised, z);
  }
  const Source result = call(node.op, x, y);
  ElementwiseProgram::Instruction& last = program.instructions.back();
  const auto attribute = [&](const char* name) {
    return name == nullptr ? 0 : static_cast<float>(node.real(name));
  };
  last.activation = {.alpha = attribute(last.function->alpha), .beta = attribute(last.function->beta)};
  return result;
}

}  // namespace marquet::cpu
