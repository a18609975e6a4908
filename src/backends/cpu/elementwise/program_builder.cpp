#include "backends/cpu/elementwise/program_builder.hpp"

#include <algorithm>

#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Source = ProgramBuilder::Source;
using Kind = Source::Kind;

bool has_same_bits(DType a, DType b) {
  const auto is_whole_bytes = [](DType dtype) { return is_integer(dtype) && dtype_bits(dtype) >= 8; };
  return a == b || (is_whole_bytes(a) && is_whole_bytes(b) && dtype_size(a) == dtype_size(b));
}

// The type that a conversion without a function of its own goes through, which changes no result.
DType stop_between(DType from, DType to) {
  switch (from) {
    case DType::kBool:
    case DType::kUint8:
    case DType::kInt8:
    case DType::kUint16:
    case DType::kInt16:
      return is_small_float(to) ? DType::kFloat32 : DType::kInt32;
    case DType::kUint32:
      return DType::kInt64;
    case DType::kUint64:
      return is_float(to) ? DType::kUndefined : DType::kInt64;
    case DType::kInt32:
    case DType::kInt64:
      // What float32 rounds is beyond float16 anyway.
      return to == DType::kFloat16 ? DType::kFloat32 : DType::kUndefined;
    case DType::kFloat16:
    case DType::kBfloat16:
      return DType::kFloat32;
    case DType::kFloat32:
      return DType::kFloat64;
    default:
      return DType::kUndefined;
  }
}

}  // namespace

ProgramBuilder::ProgramBuilder(const Graph& graph, const Target& target, ValueId output, bool in_halves)
    : graph_(graph), typed_(typed_kernels(target.isa)), conversions_(conversion_kernels(target.isa)) {
  program_.output = output;
  program_.in_halves = in_halves;
}

bool ProgramBuilder::can_cast(DType from, DType to) {
  if (from == DType::kUndefined) return false;
  return has_same_bits(from, to) || conversion_kernels(Isa::kScalar).cast(from, to) != nullptr ||
         can_cast(stop_between(from, to), to);
}

Source ProgramBuilder::read(ValueId value) const {
  const Constant* constant = graph_.constant(value);
  Source source{.kind = Kind::kInput, .dtype = graph_.type(value).dtype, .index = value};
  if (constant == nullptr || constant->count() != 1) return source;
  source.kind = Kind::kNumber;
  convert(constant->dtype(), constant->bytes(), source.dtype, source.number, 1);
  return source;
}

Source ProgramBuilder::number(double value, DType dtype) {
  Source source{.kind = Kind::kNumber, .dtype = dtype};
  convert(DType::kFloat64, &value, dtype, source.number, 1);
  return source;
}

Source ProgramBuilder::cast(Source source, DType to) {
  if (source.kind == Kind::kNumber) {
    Source converted{.kind = Kind::kNumber, .dtype = to};
    convert(source.dtype, source.number, to, converted.number, 1);
    return converted;
  }
  if (has_same_bits(source.dtype, to)) {
    source.dtype = to;
    return source;
  }
  const TypedFunction* function = conversions_.cast(source.dtype, to);
  if (function == nullptr) return cast(cast(source, stop_between(source.dtype, to)), to);
  return emit({.typed = function}, to, {source});
}

Source ProgramBuilder::as(Source source, DType to) {
  if (source.kind != Kind::kInput || source.dtype != graph_.type(source.index).dtype ||
      conversions_.cast(source.dtype, to) == nullptr) {
    return cast(source, to);
  }
  source.dtype = to;
  return source;
}

Source ProgramBuilder::registered(Source source) {
  if (source.kind != Kind::kInput) return source;
  const TensorType& type = graph_.type(source.index);
  const TypedFunction* conversion =
      has_same_bits(type.dtype, source.dtype) ? nullptr : conversions_.cast(type.dtype, source.dtype);
  std::vector<ElementwiseProgram::Input>& inputs = program_.inputs;
  const auto known = std::ranges::find_if(inputs, [&](const ElementwiseProgram::Input& input) {
    return input.value == source.index && input.conversion == conversion;
  });
  const ValueId value = std::exchange(source.index, static_cast<int>(known - inputs.begin()));
  if (known == inputs.end())
    inputs.push_back({value, Broadcast(type.shape, graph_.type(program_.output).rank()), conversion});
  return source;
}

Source ProgramBuilder::emit(ElementwiseProgram::Instruction instruction, DType result,
                            std::initializer_list<Source> sources) {
  std::ranges::transform(sources, instruction.sources.begin(),
                         [&](const Source& source) { return registered(source); });
  program_.instructions.push_back(instruction);
  return {
      .kind = Kind::kResult, .dtype = result, .index = static_cast<int>(program_.instructions.size()) - 1};
}

ElementwiseProgram::Instruction* ProgramBuilder::if_last(const Source& source) {
  const bool is_last = source.kind == Kind::kResult && source.index + 1 == std::ssize(program_.instructions);
  return is_last ? &program_.instructions.back() : nullptr;
}

void ProgramBuilder::extend_last(Source source) {
  program_.instructions.back().sources[2] = registered(source);
}

ElementwiseProgram ProgramBuilder::finish(Source result) {
  const DType dtype = graph_.type(program_.output).dtype;
  result = cast(result, dtype);
  if (if_last(result) == nullptr)
    emit({.typed = typed_.select(dtype_size(dtype))}, dtype, {number(1, DType::kBool), result, result});
  return std::move(program_);
}

}  // namespace marquet::cpu
