#pragma once

#include <utility>
#include <vector>

#include "backend_api/backend.hpp"
#include "backends/cpu/elementwise/program.hpp"

namespace marquet::cpu {

// Turns elementwise nodes with results of one shape into an ElementwiseProgram.
class Translator {
 public:
  Translator(const Lowering& lowering, const ElementwiseKernels& kernels)
      : lowering_(lowering), kernels_(kernels) {}

  // Whether float32 arithmetic gives the node's result.
  static bool can_translate(const Graph& graph, const Node& node);

  // Nodes come in an order in which they can run, and the last gives the output.
  void add(const Node& node);

  ElementwiseProgram program;

 private:
  using Source = ElementwiseProgram::Source;

  Source source_of(ValueId value);
  Source emit(Operation operation, Source a, Source b = {}, Source c = {});
  Source call(Op op, Source a, Source b = {});
  Source activate(Activation activation, Source x);
  Source sum(const Node& node);
  Source power(const Node& node);
  Source translate(const Node& node);

  const Lowering& lowering_;
  const ElementwiseKernels& kernels_;
  std::vector<std::pair<ValueId, Source>> known_;
};

}  // namespace marquet::cpu
