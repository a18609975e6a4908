#include "formats/onnx/survey.hpp"

#include <algorithm>
#include <map>

namespace marquet::onnx {
namespace {

// What a graph comes to with its functions expanded.
struct Extent {
  int64_t own_nodes = 0;
  int64_t called_nodes = 0;
  int64_t nesting = 0;
};

// Each expansion goes through a function's lists of operands and attributes, so long ones count as nodes.
constexpr int64_t kEntriesPerNode = 64;

int64_t list_entries(const NodeProto& node) {
  size_t entries = node.inputs.size() + node.outputs.size();
  for (const AttributeProto& attribute : node.attributes) {
    entries += 1 + attribute.integers.size() + attribute.reals.size() + attribute.strings.size();
    if (attribute.kind == AttributeProto::Kind::kString) entries += attribute.bytes.size();
  }
  return static_cast<int64_t>(entries);
}

class Surveyor {
 public:
  Surveyor(const ModelProto& model, const ImportOptions& options, ImportedModel& result)
      : model_(model), options_(options), result_(result) {}

  void run() {
    visit(model_.graph, 0);
    for (const auto& [op, first] : unknown_) {
      const int64_t others = result_.operator_counts[op] - 1;
      result_.unsupported.push_back(formatted("{}{}: the operator is not supported", first->label(),
                                              others == 0 ? "" : formatted(" and {} more", others)));
    }
  }

 private:
  Extent visit(const GraphProto& graph, int64_t depth) {
    check_nesting(depth);
    Extent extent;
    extent.own_nodes =
        (std::ssize(graph.inputs) + std::ssize(graph.outputs) + std::ssize(graph.initializers)) /
        kEntriesPerNode;
    for (const NodeProto& node : graph.nodes) {
      extent.own_nodes += 1 + list_entries(node) / kEntriesPerNode;
      ++result_.operator_counts[node.full_op()];
      const Meaning meaning = meaning_of(node, model_, options_);
      if (!meaning) unknown_.try_emplace(node.full_op(), &node);
      if (meaning.function != nullptr) {
        const Extent called = visit_function(node, *meaning.function, depth + 1);
        include(extent, {0, checked_add(called.own_nodes, called.called_nodes), called.nesting});
      }
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) include(extent, visit(*attribute.graph, depth + 1));
      }
    }
    check_nesting(depth + extent.nesting);
    return extent;
  }

  Extent visit_function(const NodeProto& caller, const FunctionProto& function, int64_t depth) {
    const auto [place, is_new] = functions_.try_emplace(&function);
    if (is_new) {
      place->second = visit(function.body, depth);
      place->second->own_nodes +=
          (std::ssize(function.attribute_names) + std::ssize(function.defaults)) / kEntriesPerNode;
    }
    require(place->second.has_value(), "function {} calls itself", Quoted{caller.full_op()});
    return *place->second;
  }

  void include(Extent& extent, const Extent& inner) const {
    extent.own_nodes += inner.own_nodes;
    extent.called_nodes = checked_add(extent.called_nodes, inner.called_nodes);
    extent.nesting = std::max(extent.nesting, inner.nesting + 1);
    if (extent.called_nodes > options_.limits.function_nodes) {
      fail(Fault::kLimit, "expanding functions would pass the function_nodes limit of {}",
           options_.limits.function_nodes);
    }
  }

  void check_nesting(int64_t depth) const {
    if (depth > options_.limits.nesting) {
      fail(Fault::kLimit, "functions and subgraphs pass the nesting limit of {}", options_.limits.nesting);
    }
  }

  const ModelProto& model_;
  const ImportOptions& options_;
  ImportedModel& result_;
  std::map<const FunctionProto*, std::optional<Extent>> functions_;  // No extent while it is being visited.
  std::map<std::string, const NodeProto*> unknown_;
};

}  // namespace

Meaning meaning_of(const NodeProto& node, const ModelProto& model, const ImportOptions& options) {
  const std::string op = node.full_op();
  const Converter* converter = find_converter(op);
  if (converter != nullptr && node.domain.empty()) return {.converter = converter};
  if (const OpDef* custom = options.custom_op ? options.custom_op(op) : nullptr) return {.custom = custom};
  if (const FunctionProto* function = model.function(node)) return {.function = function};
  return {.converter = converter};
}

void survey(const ModelProto& model, const ImportOptions& options, ImportedModel& result) {
  Surveyor(model, options, result).run();
}

}  // namespace marquet::onnx
