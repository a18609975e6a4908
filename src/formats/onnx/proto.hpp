#pragma once

// The parts of onnx.proto that inference needs. Text and tensors stay views on the file.

#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/growing_map.hpp"
#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet::onnx {

using Names = std::vector<std::string_view>;
// Version by domain. The default domain is "".
using Opsets = std::map<std::string_view, int64_t>;

struct GraphProto;

struct AttributeProto {
  // The numbers are the file's.
  enum class Kind : uint8_t {
    kUndefined = 0,
    kFloat = 1,
    kInt = 2,
    kString = 3,
    kTensor = 4,
    kGraph = 5,
    kFloats = 6,
    kInts = 7,
    kStrings = 8,
    kSparseTensor = 11,
    kType = 13,
  };

  std::string_view name;
  std::string_view reference;  // The attribute of the enclosing function that gives the value.
  Kind kind = Kind::kUndefined;
  int64_t integer = 0;
  double real = 0;
  std::string_view bytes;  // A string, or the message of a tensor or a type.
  Ints integers;
  Reals reals;
  Names strings;
  std::unique_ptr<GraphProto> graph;
};

// A mention of a value. Each name is looked up once, and then goes by its number in the graph's `numbers`.
struct Operand {
  std::string_view name;  // Empty for one that is left out.
  int32_t number = kNone;
};

struct NodeProto {
  std::string_view name;  // The file's, or else the first output's.
  std::string_view op;
  std::string_view domain;
  std::string_view overload;
  std::span<Operand> inputs;  // In the model's `operands`.
  std::span<Operand> outputs;
  std::vector<AttributeProto> attributes;

  // "Conv" or "com.microsoft.QGemm".
  std::string full_op() const;
  std::string label() const;
};

struct ValueInfo {
  std::string_view name;
  TensorType type;
  std::vector<std::string> axis_names;
  std::string_view unsupported_type;  // Such as "opaque", when `type` can't describe it.
};

struct Initializer {
  std::string_view name;
  std::string_view message;
  bool sparse = false;
  int32_t number = kNone;
};

struct GraphProto {
  std::vector<NodeProto> nodes;  // In an order in which they can run.
  std::vector<Initializer> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  Names outer_names;  // What it reads but doesn't define.
  // Of every name that it defines or reads, from 0.
  GrowingMap<std::string_view, int32_t> numbers;
  int32_t name_count = 0;
};

struct FunctionProto {
  GraphProto body;
  Names attribute_names;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::unique_ptr<std::pmr::monotonic_buffer_resource> operands =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  int64_t ir_version = 0;
  Opsets opsets;
  GraphProto graph;
  std::map<std::string, std::string> metadata;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, FunctionProto> functions;

  // The model's own function that the node calls, or null.
  const FunctionProto* function(const NodeProto& node) const;
};

ModelProto parse_model(std::string_view file, const Limits& limits);
// Of a TypeProto message. The name is left empty.
ValueInfo parse_type(std::string_view message);
// Of a StringStringEntryProto message.
std::pair<std::string_view, std::string_view> parse_entry(std::string_view message);

// Throws Unsupported for complex128 and numbers that are newer than this reader.
DType element_type(int64_t number);

// Numbers the names, sorts the nodes, keeping their order where it is valid, and fills in `outer_names`.
// Throws if a value is defined twice or depends on itself.
void order_nodes(GraphProto& graph);

}  // namespace marquet::onnx
