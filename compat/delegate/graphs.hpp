#pragma once

// An interpreter's subgraphs as plain data. TFLite shows its nodes only while a delegate is being applied,
// but a resize needs them again.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compat/delegate/abi.hpp"

namespace marquet::delegate {

using Indices = std::vector<int>;
using Sizes = std::vector<int>;

template <class T>
std::vector<T> copy_of(const abi::Array<T>* array) {
  return {abi::items(array).begin(), abi::items(array).end()};
}

// An element type and sizes. In `signature`, an open size is -1.
struct Form {
  int type = 0;
  Sizes sizes;
  Sizes signature;

  bool operator==(const Form&) const = default;
};

struct GraphTensor {
  Form form;
  // As it was. Its dims may be gone, but its name, quantisation, sparsity and constant data last.
  abi::Tensor source{};
  int producer = -1;  // A place in the graph's nodes.
  // Whether something other than the file gives it a value: the caller, a node or an earlier run.
  bool is_given = false;

  bool is_constant() const { return source.allocation_type == abi::kConstant; }
};

// A field of an operator's options in the file format. A float has its bits here.
struct OptionField {
  enum Kind : uint8_t { kScalar, kList, kText };
  int slot;
  Kind kind;
  int width;  // Of an element, in bytes.
  std::vector<int64_t> values;
};

struct GraphNode {
  int index = 0;  // TFLite's.
  int code = 0;
  int version = 1;
  std::string custom_name{};
  Indices inputs{};  // -1 for one that is left out.
  Indices outputs{};
  Indices intermediates{};
  std::span<const uint8_t> custom_options{};
  int options_kind = 0;  // The table's number in its union. Those of the second union count on from 1000.
  std::vector<OptionField> options{};
  Indices calls{};  // Subgraphs.
};

struct Graph {
  std::vector<GraphTensor> tensors;
  std::vector<GraphNode> nodes;  // In the order of execution.
  // TFLite doesn't tell a subgraph's inputs and outputs. They are known if a constant leads to the model's
  // file.
  bool has_ports = false;
  Indices inputs;
  Indices outputs;
};

// The subgraphs that these nodes call, at any depth, in ascending order. They may not all exist.
Indices called_by(std::span<const GraphNode* const> nodes, std::span<const Graph> graphs);

// A partition as TFLite would make it.
struct Preview {
  Indices nodes;  // TFLite's indices.
  Indices outputs;
};

// The subgraphs of the interpreter that is applying a delegate, for as long as it does so. A runtime from
// before TFLite 2.14 shows only the one that it has asked about.
class Interpreter {
 public:
  explicit Interpreter(abi::Context* context);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  bool shows_all() const { return shows_all_; }
  std::span<abi::Context* const> contexts() const { return contexts_; }
  std::vector<Graph> read() const;
  std::vector<Preview> partitions(int subgraph, const Indices& nodes) const;

 private:
  abi::Context* asking_;
  bool shows_all_;
  std::vector<abi::Context*> contexts_;
};

// The storage of an IntArray that TFLite only borrows.
class LentArray {
 public:
  explicit LentArray(const Indices& items) : storage_{static_cast<int>(items.size())} {
    storage_.insert(storage_.end(), items.begin(), items.end());
  }
  const abi::IntArray* get() const { return reinterpret_cast<const abi::IntArray*>(storage_.data()); }

 private:
  std::vector<int> storage_;
};

}  // namespace marquet::delegate
