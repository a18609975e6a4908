#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "marquet/attribute.hpp"
#include "marquet/subgraph.hpp"
#include "marquet/tensor.hpp"

namespace marquet {

// A tensor of a Builder's graph. The default one leaves an optional input out.
struct Symbol {
  int32_t id = -1;
};

struct Window {
  Shape origin;
  Shape size;
};

struct NodeOptions {
  std::string name{};  // Of the node and its first output. Further outputs are NAME:1, NAME:2 and so on.
  // Together, these make the first output quantised.
  DType dtype = DType::kUndefined;
  Quantization quantization{};
};

// Makes a graph for Model::build from the operators in docs/operators.md. Each call checks its operands,
// and one that throws leaves the graph as it was.
class MARQUET_API Builder {
 public:
  Builder();
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();

  Symbol input(const std::string& name, DType dtype, const Shape& shape,
               const Quantization& quantization = {});
  // Copies the tensor.
  Symbol constant(const TensorView& tensor, const Quantization& quantization = {});

  Symbol op(const std::string& op, const std::vector<Symbol>& inputs, const Attributes& attributes = {},
            const NodeOptions& options = {});
  std::vector<Symbol> op_with_outputs(int outputs, const std::string& op, const std::vector<Symbol>& inputs,
                                      const Attributes& attributes = {}, const NodeOptions& options = {});
  // The windows may overlap or leave gaps.
  std::vector<Symbol> split(Symbol input, const std::vector<Window>& windows, const std::string& name = {});

  // Throws if `shape` is given and the tensor's differs.
  void output(const std::string& name, Symbol tensor, const std::optional<Shape>& shape = {});

  TensorInfo info(Symbol tensor) const;
  // All nodes so far.
  Subgraph graph() const;

  struct Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace marquet
