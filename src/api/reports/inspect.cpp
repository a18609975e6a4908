// Describes a model file as imported, without planning it.
#include <nlohmann/json.hpp>
#include <set>

#include "api/backends.hpp"
#include "formats/import.hpp"
#include "marquet/model.hpp"
#include "ops/apply.hpp"
#include "ops/draw_counters.hpp"

namespace marquet {
namespace {

using SortedJson = nlohmann::json;

SortedJson shape_of(const Port& port) {
  if (!port.declared.ranked) return nullptr;
  SortedJson sizes = SortedJson::array();
  for (size_t axis = 0; axis < port.declared.shape.size(); ++axis) {
    const int64_t size = port.declared.shape[axis];
    const bool is_named = axis < port.axis_names.size() && !port.axis_names[axis].empty();
    sizes.push_back(size != kUnknown ? SortedJson(size)
                                     : (is_named ? SortedJson(port.axis_names[axis]) : SortedJson()));
  }
  return sizes;
}

SortedJson describe_ports(const std::vector<Port>& ports) {
  SortedJson rows = SortedJson::array();
  for (const Port& port : ports) {
    SortedJson row;
    row["name"] = port.name;
    row["dtype"] = dtype_name(port.declared.dtype);
    row["shape"] = shape_of(port);
    if (!port.usual_shape.empty()) row["usual_shape"] = port.usual_shape;
    if (!port.labels.empty()) row["labels"] = port.labels;
    if (port.declared.optional) row["optional"] = true;
    if (const Quantization* quantization = port.declared.quantization.get()) {
      const bool per_axis = quantization->scales.size() != 1;
      row["scale"] = per_axis ? SortedJson(quantization->scales) : SortedJson(quantization->scales[0]);
      row["zero_point"] =
          per_axis ? SortedJson(quantization->zero_points) : SortedJson(quantization->zero_points[0]);
      if (per_axis) row["quantized_axis"] = quantization->axis;
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

// Sums over a graph and its bodies.
struct Totals {
  int64_t parameters = 0;
  int64_t parameter_bytes = 0;
  std::set<const Constant*> counted;
  std::set<std::string> refusals;

  void add(const Graph& graph, const std::vector<ChosenBackend>& backends) {
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs) add_parameters(graph, input);
      add_refusal(graph, node, backends);
      for (const auto& body : node.bodies) add(*body, backends);
    }
  }

  // Shapes, indices and single numbers are not what a model has learnt.
  void add_parameters(const Graph& graph, ValueId value) {
    const Constant* constant = graph.constant(value);
    if (constant == nullptr || constant->count() < 2 || !counted.insert(constant).second) return;
    const DType dtype = constant->dtype();
    if (!is_float(dtype) && dtype_bits(dtype) > 16 && !graph.type(value).quantization) return;
    parameters += constant->count();
    const Constant& stored = constant->blocks() != nullptr ? *constant->blocks()->codes : *constant;
    parameter_bytes += (constant->count() * stored.stored_bits() + 7) / 8;
  }

  // A node that may yet be decomposed or folded is not held against the model.
  void add_refusal(const Graph& graph, const Node& node, const std::vector<ChosenBackend>& backends) {
    if (node.def->decompose != nullptr || node.def->is(kReadsShapeOnly) || can_fold(graph, node)) return;
    std::string line = formatted("{}", node.op_name());
    for (const ChosenBackend& chosen : backends) {
      const std::string reason = chosen.backend ? chosen.backend->refusal(graph, node) : chosen.reason;
      if (reason.empty()) return;
      line += formatted("{}{}: {}", &chosen == backends.data() ? ": " : "; ", chosen.name, reason);
    }
    refusals.insert(line);
  }
};

// Null unless every shape is known.
SortedJson flops_in(const Graph& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (!graph.type(output).is_static() || !node.bodies.empty()) return nullptr;
    }
    flops += can_fold(graph, node) ? 0 : flops_of(graph, node);
  }
  return flops;
}

}  // namespace

std::string inspect(const std::string& path, const Options& options) {
  const std::vector<ChosenBackend> backends = choose_backends(options);
  const FileBytes file = open_model_file(path, options);
  // Little of the external data is looked at, and it may be larger than the machine's memory.
  ImportedModel model = import_model(file, {.limits = options.limits,
                                            .signature = options.signature,
                                            .custom_op = custom_ops_of(backends),
                                            .map_external_data = true,
                                            .shapes = options.shapes,
                                            .member = options.member});
  if (model.unsupported.empty()) add_draw_counters(model.graph);
  Totals totals;
  totals.add(model.graph, backends);

  SortedJson report;
  report["format"] = model.format;
  report["file_bytes"] = file.bytes.size();
  report["inputs"] = describe_ports(model.inputs);
  report["overridable_inputs"] = describe_ports(model.overridable);
  report["outputs"] = describe_ports(model.outputs);
  report["operators"] = model.operator_counts;
  report["parameters"] = totals.parameters;
  report["parameter_bytes"] = totals.parameter_bytes;
  report["flops"] = model.unsupported.empty() ? flops_in(model.graph) : SortedJson();
  report["states"] = model.graph.states.size();
  report["signatures"] = model.signatures;
  report["metadata"] = model.metadata;
  model.unsupported.insert(model.unsupported.end(), totals.refusals.begin(), totals.refusals.end());
  report["unsupported"] = model.unsupported;
  return report.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

}  // namespace marquet
