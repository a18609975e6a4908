#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "backends/cpu/elementwise/program.hpp"
#include "backends/cpu/microkernels/conversion.hpp"

namespace marquet::cpu {

// Writes the instructions of an ElementwiseProgram, and the conversions between their types.
class ProgramBuilder {
 public:
  // Until an instruction reads it, an input's index is its value.
  using Source = ElementwiseProgram::Source;

  ProgramBuilder(const Graph& graph, const Target& target, ValueId output, bool in_halves = false);

  // Whether cast() takes the pair.
  static bool can_cast(DType from, DType to);

  // A value that the step reads, or the number that it is.
  Source read(ValueId value) const;
  static Source number(double value, DType dtype);

  // As the operator Cast.
  Source cast(Source source, DType to);
  // The same for an operand of the next instruction, which may be converted as it is read.
  Source as(Source source, DType to);

  Source emit(ElementwiseProgram::Instruction instruction, DType result,
              std::initializer_list<Source> sources);
  // The instruction that gave the source, if no other has come since; or null.
  ElementwiseProgram::Instruction* if_last(const Source& source);
  // Gives the last instruction a third operand.
  void extend_last(Source source);

  ElementwiseProgram finish(Source result);

 private:
  Source registered(Source source);

  const Graph& graph_;
  const TypedKernels& typed_;
  const ConversionKernels& conversions_;
  ElementwiseProgram program_;
};

}  // namespace marquet::cpu
