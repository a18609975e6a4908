#include "backends/plugin_host/description.hpp"

#include <optional>

#include "backends/plugin_host/boundary.hpp"
#include "ops/attributes.hpp"
#include "ops/geometry/pad.hpp"
#include "ops/geometry/reduce.hpp"
#include "ops/geometry/resize.hpp"
#include "ops/geometry/spatial.hpp"

namespace marquet::plugin {

static_assert(MARQUET_MAX_RANK == kMaxRank);

struct Description::OfValue : marquet_value {
  OfValue(const Value& source, bool keeps_packing) : marquet_value{}, copy(source) {
    const TensorType& type = copy.type;
    size = sizeof(marquet_value);
    name = copy.name.c_str();
    dtype = static_cast<int32_t>(type.dtype);
    element_bytes = static_cast<int32_t>(dtype_size(type.dtype));
    rank = type.ranked ? type.rank() : kUnknown;
    shape = type.shape.data();
    constant_bits = int64_t{8} * element_bytes;
    if (copy.constant) show(*copy.constant, keeps_packing);
    if (!type.quantization) return;
    const Quantization& given = *type.quantization;
    scaling = {
        sizeof scaling,
        std::ssize(given.scales),
        given.scales.data(),
        given.zero_points.data(),
        given.block_size,
        static_cast<int32_t>(given.axis),
        given.rounding == Quantization::Rounding::kOnnx ? MARQUET_ROUNDING_ONNX : MARQUET_ROUNDING_TFLITE};
    quantization = &scaling;
  }

  void show(const Constant& elements, bool keeps_packing) {
    if (elements.count() == 0) {
      constant = this;  // It may have no bytes to point to.
    } else if (keeps_packing && elements.encoding() == Encoding::kPacked) {
      constant = packed.emplace(elements).stored();
      constant_bits = elements.stored_bits();
    } else {
      constant = elements.bytes();
    }
  }

  Value copy;
  std::optional<ConstantReader> packed;
  marquet_quantization scaling{};
};

struct Description::OfNode : marquet_node {
  OfNode(const Graph& owner, const Node& node)
      : marquet_node{}, graph(owner), source(node), op_name(node.op_name()) {}

  const Graph& graph;
  const Node& source;
  std::string op_name;
  std::vector<const marquet_value*> operands;
  std::vector<marquet_attribute> attribute_list;
  std::vector<const marquet_attribute*> attribute_pointers;
  std::vector<marquet_attribute> defaults;

  // Made when asked for.
  mutable std::unique_ptr<marquet_spatial> spatial;
  mutable std::unique_ptr<marquet_pads> pads;
  mutable std::vector<ResizeFilter> filters;
  mutable std::vector<marquet_resize_filter> filter_list;
};

namespace {

using OfNode = Description::OfNode;

marquet_attribute describe_attribute(const std::string& name, const Attribute& value) {
  // The kinds are numbered as Attribute's alternatives are.
  marquet_attribute result{sizeof result,
                           name.c_str(),
                           static_cast<int64_t>(value.index()),
                           1,
                           std::get_if<int64_t>(&value),
                           std::get_if<double>(&value),
                           nullptr};
  if (const auto* text = std::get_if<std::string>(&value)) {
    result.count = std::ssize(*text);
    result.text = text->c_str();
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    result.count = std::ssize(*integers);
    result.integers = integers->data();
  } else if (const auto* reals = std::get_if<Reals>(&value)) {
    result.count = std::ssize(*reals);
    result.reals = reals->data();
  }
  return result;
}

const marquet_attribute* find_attribute(const marquet_node* node, const char* name) {
  for (const marquet_attribute* attribute : std::span(node->attributes, node->attribute_count)) {
    if (std::strcmp(attribute->name, name) == 0) return attribute;
  }
  return nullptr;
}

const marquet_attribute* find_attribute_or_default(const marquet_node* node, const char* name) {
  if (const marquet_attribute* given = find_attribute(node, name)) return given;
  for (const marquet_attribute& attribute : static_cast<const OfNode*>(node)->defaults) {
    if (std::strcmp(attribute.name, name) == 0) return &attribute;
  }
  return nullptr;
}

const marquet_attribute* find_attribute_of_kind(const marquet_node* node, const char* name, int64_t kind) {
  const marquet_attribute* found = find_attribute(node, name);
  return found != nullptr && found->kind == kind ? found : nullptr;
}

// Whether the node's shapes are known, as are the elements that decide them.
bool is_resolved(const OfNode& node) {
  for (size_t i = 0; i < node.source.inputs.size(); ++i) {
    const ValueId input = node.source.inputs[i];
    if (input == kNone) continue;
    if (!node.graph.type(input).is_static()) return false;
    if (node.source.def->shape_depends_on(i) && node.graph.constant(input) == nullptr) return false;
  }
  return node.graph.type(node.source.outputs[0]).is_static();
}

const marquet_spatial* resolve_spatial(const OfNode& node) {
  constexpr Op kOps[] = {Op::kConv,    Op::kConvInteger, Op::kConvTranspose, Op::kDeformConv,
                         Op::kMaxPool, Op::kAveragePool, Op::kLpPool,        Op::kMaxUnpool};
  if (node.spatial) return node.spatial.get();
  if (std::count(std::begin(kOps), std::end(kOps), node.source.op) == 0 || !is_resolved(node)) return nullptr;
  const Spatial given = spatial_of(node.graph, node.source);
  node.spatial = std::make_unique<marquet_spatial>();
  marquet_spatial& result = *node.spatial;
  result.size = sizeof result;
  result.batch = given.batch;
  result.channels = given.channels;
  result.filters = given.filters;
  result.groups = given.groups;
  result.channels_last = given.channels_last;
  result.rank = given.rank;
  for (int i = 0; i < given.rank; ++i) {
    const SpatialAxis& axis = given.axes[i];
    result.input[i] = axis.input;
    result.output[i] = axis.output;
    result.kernel[i] = axis.kernel;
    result.stride[i] = axis.stride;
    result.dilation[i] = axis.dilation;
    result.pad_before[i] = axis.pad_before;
    result.pad_after[i] = axis.pad_after;
  }
  return &result;
}

const marquet_resize_filter* resolve_filter(const OfNode& node, int64_t axis) {
  if (node.source.op != Op::kResize || !is_resolved(node) ||
      node.graph.type(node.source.outputs[0]).count() == 0)
    return nullptr;
  if (node.filters.empty()) {
    node.filters = resize_filters_of(node.graph, node.source);
    for (const ResizeFilter& filter : node.filters) {
      node.filter_list.push_back({sizeof(marquet_resize_filter), filter.taps, filter.indices.data(),
                                  filter.weights.data(), filter.identity, filter.extrapolates});
    }
  }
  return axis >= 0 && axis < std::ssize(node.filter_list) ? &node.filter_list[axis] : nullptr;
}

const marquet_pads* resolve_pads(const OfNode& node) {
  if (node.pads || node.source.op != Op::kPad) return node.pads.get();
  const std::optional<Padding> given = padding_of(node.graph, node.source);
  if (!given) return nullptr;
  node.pads = std::make_unique<marquet_pads>();
  node.pads->size = sizeof(marquet_pads);
  std::copy(given->before.begin(), given->before.end(), node.pads->before);
  std::copy(given->after.begin(), given->after.end(), node.pads->after);
  return node.pads.get();
}

int64_t resolve_reduced_axes(const marquet_node* given) try {
  const auto& node = static_cast<const OfNode&>(*given);
  const ValueId axes = node.source.input(1);
  if (!node.source.def->is(kReduces) || !node.graph.type(node.source.inputs[0]).ranked ||
      (axes != kNone && !node.graph.constant(axes))) {
    return kUnknown;
  }
  return reduced_axes(node.graph, node.source) & ((1U << node.inputs[0]->rank) - 1);
} catch (...) {
  return kUnknown;
}

// No exception may reach the plugin.
template <auto kResolve, class... Arguments>
auto or_null(const marquet_node* node, Arguments... arguments) {
  return Guard()([&] { return kResolve(static_cast<const OfNode&>(*node), arguments...); });
}

}  // namespace

void offer_descriptions(marquet_host& host) {
  host.attribute = find_attribute;
  host.attribute_or_default = find_attribute_or_default;
  host.integer = [](const marquet_node* node, const char* name, int64_t otherwise) {
    const marquet_attribute* found = find_attribute_of_kind(node, name, MARQUET_ATTRIBUTE_INTEGER);
    return found ? found->integers[0] : otherwise;
  };
  host.real = [](const marquet_node* node, const char* name, double otherwise) {
    const marquet_attribute* found = find_attribute_of_kind(node, name, MARQUET_ATTRIBUTE_REAL);
    return found ? found->reals[0] : otherwise;
  };
  host.text = [](const marquet_node* node, const char* name, const char* otherwise) {
    const marquet_attribute* found = find_attribute_of_kind(node, name, MARQUET_ATTRIBUTE_TEXT);
    return found ? found->text : otherwise;
  };
  host.spatial = or_null<resolve_spatial>;
  host.resize_filter = or_null<resolve_filter, int64_t>;
  host.pads = or_null<resolve_pads>;
  host.reduced_axes = resolve_reduced_axes;
}

Description::Description(const Graph& graph, const marquet_backend& reader)
    : graph_(graph), keeps_packing_((reader.flags & MARQUET_BACKEND_READS_PACKED) != 0) {}
Description::~Description() = default;

const marquet_value* Description::value(ValueId id) {
  if (id == kNone) return nullptr;
  std::unique_ptr<OfValue>& known = values_[id];
  if (!known) {
    known = std::make_unique<OfValue>(graph_.values[id], keeps_packing_);
    ids_.emplace(known.get(), id);
  }
  return known.get();
}

const marquet_node* Description::node(const Node& source) {
  std::unique_ptr<OfNode>& known = nodes_[&source];
  if (known) return known.get();
  known = std::make_unique<OfNode>(graph_, source);
  OfNode& made = *known;
  for (const ValueId input : source.inputs) made.operands.push_back(value(input));
  for (const ValueId output : source.outputs) made.operands.push_back(value(output));
  for (const auto& [name, given] : source.attributes)
    made.attribute_list.push_back(describe_attribute(name, given));
  for (const marquet_attribute& attribute : made.attribute_list)
    made.attribute_pointers.push_back(&attribute);
  for (const auto& [name, given] : default_attributes(source.op))
    made.defaults.push_back(describe_attribute(name, given));
  const bool is_window = source.def->is(kReshapes) || source.def->is(kWindows);
  static_cast<marquet_node&>(made) = {sizeof(marquet_node),
                                      made.op_name.c_str(),
                                      source.def->version,
                                      is_window ? uint32_t{MARQUET_NODE_WINDOW} : 0,
                                      source.name.c_str(),
                                      std::ssize(source.inputs),
                                      made.operands.data(),
                                      std::ssize(source.outputs),
                                      made.operands.data() + source.inputs.size(),
                                      std::ssize(made.attribute_pointers),
                                      made.attribute_pointers.data()};
  sources_.emplace(&made, &source);
  return &made;
}

ValueId Description::id_of(const marquet_value* value) const {
  const auto found = ids_.find(value);
  expect(found != ids_.end(), "{}",
         value == nullptr ? "a value is NULL" : "a value is not one of this partition's");
  return found->second;
}

const Node& Description::source_of(const marquet_node* node) const {
  const auto found = sources_.find(node);
  expect(found != sources_.end(), "{}",
         node == nullptr ? "a node is NULL" : "a node is not one of this partition's");
  return *found->second;
}

}  // namespace marquet::plugin
