#pragma once

#include <utility>
#include <vector>

#include "backend_api/backend.hpp"
#include "backends/cpu/elementwise/program.hpp"

namespace marquet::cpu {

// Turns elementwise nodes with results of one shape into a Program.
class Translator {
 public:
  explicit Translator(const Lowering& lowering) : lowering_(lowering) {}

  // Whether float32 arithmetic gives the node's result.
  static bool can_translate(const Lowering& lowering, const Node& node);

  // Nodes come in an order in which they can run, and the last gives the output.
  void add(const Node& node);

  Program program;
  std::vector<ValueId> inputs;

 private:
  using Source = Program::Source;

  Source source_of(ValueId value);
  Source emit(Operation operation, Source a, Source b = {}, Source c = {});
  Source activate(Activation activation, Source x, Operation operation = Operation::kActivate);
  Source sum(const Node& node);
  Source power(const Node& node);
  Source translate(const Node& node);

  const Lowering& lowering_;
  std::vector<std::pair<ValueId, Source>> known_;
};

}  // namespace marquet::cpu
