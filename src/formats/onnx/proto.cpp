// The case labels here are the field numbers of onnx.proto.

#include "formats/onnx/proto.hpp"

#include <algorithm>
#include <cstring>

#include "base/dims.hpp"
#include "base/message.hpp"
#include "base/os/huge_pages.hpp"
#include "formats/onnx/wire.hpp"

namespace marquet::onnx {
namespace {

std::string_view domain_named(std::string_view name) { return name == "ai.onnx" ? std::string_view() : name; }

// The last string or message with this tag, or nothing.
std::string_view find_bytes(std::string_view message, uint32_t tag) {
  std::string_view found;
  for (Fields field(message); field.next();) {
    if (field.tag() == tag) found = field.bytes();
  }
  return found;
}

std::string_view unsupported_element_name(int64_t number) {
  if (number == 27 || number == 28) return "6-bit float";
  return number == 15 ? "complex128" : "unknown element";
}

void parse_shape(std::string_view message, ValueInfo& info) {
  info.type.ranked = true;
  for (Fields axis(message); axis.next();) {
    if (axis.tag() != 1) continue;
    if (info.type.rank() == kMaxRank) throw_rank_exceeded();
    int64_t& size = info.type.shape.emplace_back(kUnknown);
    std::string& name = info.axis_names.emplace_back();
    for (Fields field(axis.bytes()); field.next();) {
      if (field.tag() == 1) size = std::max(field.integer(), kUnknown);
      if (field.tag() == 2) name = field.bytes();
    }
  }
}

void parse_tensor_type(std::string_view message, ValueInfo& info) {
  for (Fields field(message); field.next();) {
    if (field.tag() == 2) parse_shape(field.bytes(), info);
    if (field.tag() != 1 || field.integer() == 0) continue;
    info.type.dtype = dtype_numbered(field.integer()).value_or(DType::kUndefined);
    if (info.type.dtype == DType::kUndefined)
      info.unsupported_type = unsupported_element_name(field.integer());
  }
}

enum TypeForm : uint8_t {
  kNoForm = 0,
  kTensor = 1,
  kSequence = 4,
  kMap = 5,
  kOpaque = 7,
  kSparse = 8,
  kOptional = 9
};

// Which of its forms a TypeProto takes, and that form's message.
std::pair<TypeForm, std::string_view> form_of(std::string_view type) {
  for (Fields field(type); field.next();) {
    for (const TypeForm form : {kTensor, kSequence, kMap, kOpaque, kSparse, kOptional}) {
      if (field.tag() == form) return {form, field.bytes()};
    }
  }
  return {kNoForm, {}};
}

void parse_map_type(std::string_view message, ValueInfo& info) {
  const auto [form, values] = form_of(find_bytes(message, 2));
  if (form == kTensor) parse_tensor_type(values, info);
  const DType item_dtype = info.type.dtype;
  info.type = TensorType(DType::kMap);
  info.type.item_dtype = item_dtype;
  info.axis_names.clear();
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) info.type.key_dtype = dtype_numbered(field.integer()).value_or(DType::kUndefined);
  }
  if (item_dtype == DType::kUndefined && info.unsupported_type.empty())
    info.unsupported_type = "nested container";
  if (info.type.key_dtype != DType::kString && info.type.key_dtype != DType::kInt64)
    info.unsupported_type = "map's key";
}

ValueInfo parse_value_info(std::string_view message) {
  ValueInfo info = parse_type(find_bytes(message, 2));
  info.name = find_bytes(message, 1);
  return info;
}

void parse_opset(std::string_view message, Opsets& opsets) {
  int64_t& version = opsets[domain_named(find_bytes(message, 1))];
  for (Fields field(message); field.next();) {
    if (field.tag() == 2) version = std::max(version, field.integer());
  }
}

void append_floats(std::string_view bytes, Reals& list) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, bytes.data() + offset, sizeof(value));
    list.push_back(value);
  }
}

class Parser {
 public:
  Parser(const Limits& limits, std::pmr::memory_resource& memory) : limits_(limits), memory_(memory) {}

  GraphProto graph(std::string_view message) {
    if (depth_++ > limits_.nesting) {
      fail(Fault::kLimit, "subgraphs pass the nesting limit of {}", limits_.nesting);
    }
    GraphProto graph;
    size_t nodes = 0;
    size_t initializers = 0;
    for (Fields field(message); field.next();) {
      if (field.tag() == 1) ++nodes;
      if (field.tag() == 5) ++initializers;
    }
    reserve_large(graph.nodes, std::min(nodes, kMostReserved));
    reserve_large(graph.initializers, std::min(initializers, kMostReserved));
    for (Fields field(message); field.next();) {
      const uint32_t tag = field.tag();
      if (tag == 1) graph.nodes.push_back(node(field.bytes()));
      if (tag == 5) graph.initializers.push_back({find_bytes(field.bytes(), 8), field.bytes(), false});
      if (tag == 11) graph.inputs.push_back(parse_value_info(field.bytes()));
      if (tag == 12) graph.outputs.push_back(parse_value_info(field.bytes()));
      if (tag == 15) {
        graph.initializers.push_back({find_bytes(find_bytes(field.bytes(), 1), 8), field.bytes(), true});
      }
    }
    order_nodes(graph);
    --depth_;
    return graph;
  }

  void add_function(std::string_view message, ModelProto& model) {
    const std::string_view name = find_bytes(message, 1);
    const auto [place, is_new] =
        model.functions.try_emplace({domain_named(find_bytes(message, 10)), name, find_bytes(message, 13)});
    require(is_new, "function {} is defined twice", Quoted{name});
    FunctionProto& function = place->second;
    for (Fields field(message); field.next();) {
      const uint32_t tag = field.tag();
      if (tag == 4) function.body.inputs.emplace_back().name = field.bytes();
      if (tag == 5) function.body.outputs.emplace_back().name = field.bytes();
      if (tag == 6) function.attribute_names.push_back(field.bytes());
      if (tag == 7) function.body.nodes.push_back(node(field.bytes()));
      if (tag == 9) parse_opset(field.bytes(), function.opsets);
      if (tag == 11) function.defaults.push_back(attribute(field.bytes()));
    }
    order_nodes(function.body);
  }

 private:
  // An empty node takes two bytes of a file, and is found to be invalid only when it is read.
  static constexpr size_t kMostReserved = size_t{1} << 18;

  // Moves the names from `first` on out of a list that nested graphs use too.
  std::span<Operand> keep(Names& names, size_t first) {
    const size_t count = names.size() - first;
    if (count == 0) return {};
    auto* kept = static_cast<Operand*>(memory_.allocate(count * sizeof(Operand), alignof(Operand)));
    for (size_t i = 0; i < count; ++i) std::construct_at(kept + i, Operand{.name = names[first + i]});
    names.resize(first);
    return {kept, count};
  }

  NodeProto node(std::string_view message) {
    if (++nodes_ > limits_.nodes) {
      fail(Fault::kLimit, "the model passes the nodes limit of {}", limits_.nodes);
    }
    NodeProto node;
    const size_t first_input = inputs_.size();
    const size_t first_output = outputs_.size();
    for (Fields field(message); field.next();) {
      const uint32_t tag = field.tag();
      if (tag == 1) inputs_.push_back(field.bytes());
      if (tag == 2) outputs_.push_back(field.bytes());
      if (tag == 3) node.name = field.bytes();
      if (tag == 4) node.op = field.bytes();
      if (tag == 5) node.attributes.push_back(attribute(field.bytes()));
      if (tag == 7) node.domain = domain_named(field.bytes());
      if (tag == 8) node.overload = field.bytes();
    }
    node.inputs = keep(inputs_, first_input);
    node.outputs = keep(outputs_, first_output);
    for (const Operand& output : node.outputs) {
      if (node.name.empty()) node.name = output.name;
    }
    require(!node.op.empty(), "node {} has no operator", Quoted{node.name});
    return node;
  }

  AttributeProto attribute(std::string_view message) {
    using enum AttributeProto::Kind;
    AttributeProto attribute;
    AttributeProto::Kind found = kUndefined;
    for (Fields field(message); field.next();) {
      switch (field.tag()) {
        case 1:
          attribute.name = field.bytes();
          break;
        case 2:
          found = kFloat;
          attribute.real = field.real();
          break;
        case 3:
          found = kInt;
          attribute.integer = field.integer();
          break;
        case 4:
        case 5:
          found = field.tag() == 4 ? kString : kTensor;
          attribute.bytes = field.bytes();
          break;
        case 6:
          found = kGraph;
          attribute.graph = std::make_unique<GraphProto>(graph(field.bytes()));
          break;
        case 7:
          found = kFloats;
          append_floats(field.fixed_width(sizeof(float)), attribute.reals);
          break;
        case 8:
          found = kInts;
          field.append_integers(attribute.integers);
          break;
        case 9:
          found = kStrings;
          attribute.strings.push_back(field.bytes());
          break;
        case 14:
        case 22:
          found = field.tag() == 14 ? kType : kSparseTensor;
          attribute.bytes = field.bytes();
          break;
        case 20:
          attribute.kind = static_cast<AttributeProto::Kind>(std::clamp<int64_t>(field.integer(), 0, 255));
          break;
        case 21:
          attribute.reference = field.bytes();
          break;
        default:
          break;
      }
    }
    // The first IR version did not state the kind.
    if (attribute.kind == kUndefined) attribute.kind = found;
    require(attribute.kind != kGraph || attribute.graph || !attribute.reference.empty(),
            "attribute {} lacks its graph", Quoted{attribute.name});
    return attribute;
  }

  const Limits& limits_;
  std::pmr::memory_resource& memory_;
  Names inputs_;  // Of the nodes that are being read.
  Names outputs_;
  int64_t depth_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

std::string NodeProto::full_op() const {
  return domain.empty() ? std::string(op) : formatted("{}.{}", domain, op);
}

std::string NodeProto::label() const { return formatted("{} {}", full_op(), Quoted{name}); }

const FunctionProto* ModelProto::function(const NodeProto& node) const {
  const auto found = functions.find({node.domain, node.op, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

ModelProto parse_model(std::string_view file, const Limits& limits) {
  ModelProto model;
  Parser parser(limits, *model.operands);
  bool has_graph = false;
  for (Fields field(file); field.next();) {
    const uint32_t tag = field.tag();
    if (tag == 1) model.ir_version = field.integer();
    if (tag == 8) parse_opset(field.bytes(), model.opsets);
    if (tag == 25) parser.add_function(field.bytes(), model);
    if (tag == 14) {
      const auto [key, value] = parse_entry(field.bytes());
      model.metadata[std::string(key)] = value;
    }
    if (tag == 7) {
      require(!has_graph, "the file holds more than one graph");
      has_graph = true;
      model.graph = parser.graph(field.bytes());
    }
  }
  require(has_graph,
          "the file has no graph: it is cut off (truncated), or is not an ONNX, TFLite or Arm NN model");
  // Opsets came with the third IR version.
  if (model.ir_version < 3) model.opsets.try_emplace("", 1);
  require(!model.opsets.empty(), "the file names no opset, so it may be cut off (truncated)");
  return model;
}

ValueInfo parse_type(std::string_view message) {
  auto [form, inner] = form_of(message);
  const bool optional = form == kOptional;
  if (optional) std::tie(form, inner) = form_of(find_bytes(inner, 1));
  const bool sequence = form == kSequence;
  if (sequence) std::tie(form, inner) = form_of(find_bytes(inner, 1));
  ValueInfo info;
  if (form == kTensor) {
    parse_tensor_type(inner, info);
  } else if (form == kMap) {
    parse_map_type(inner, info);
  } else if (form != kNoForm) {
    info.unsupported_type = form == kOpaque   ? "opaque"
                            : form == kSparse ? "sparse tensor"
                                              : "nested container";
  }
  // A sequence of maps is one map with a row of values for each.
  if (sequence && form != kMap) {
    const DType item_dtype = info.type.dtype;
    info.type = TensorType(DType::kSequence);
    info.type.item_dtype = item_dtype;
    info.axis_names.clear();
  }
  info.type.optional = optional;
  return info;
}

std::pair<std::string_view, std::string_view> parse_entry(std::string_view message) {
  return {find_bytes(message, 1), find_bytes(message, 2)};
}

DType element_type(int64_t number) {
  require(number > 0, "the element type is undefined");
  const std::optional<DType> dtype = dtype_numbered(number);
  if (!dtype) unsupported("the {} type ({}) is not supported", unsupported_element_name(number), number);
  return *dtype;
}

}  // namespace marquet::onnx
