#include <algorithm>

#include "commands/commands.hpp"
#include "inputs.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// Where sizes are open, the arithmetic is that of a plan for the shapes given.
void count_planned_flops(Json& report, const Arguments& arguments) {
  const Model model = Model::load(arguments.model, arguments.options);
  const Shapes shapes = given_shapes(model.inputs(), arguments.inputs);
  try {
    const Json plan = Json::parse(model.explain(shapes));
    double flops = 0;
    for (const Json& node : plan["nodes"].items()) flops += node["flops"].number();
    report.set("flops", flops);
    report.set("flops_note", !plan["complete"].is_true() ? "up to the first shape that depends on data"
                             : shapes.empty()            ? "with open sizes at their least: --shape sets them"
                                                         : "at the shapes given");
  } catch (const Error& error) {
    if (!shapes.empty()) throw;
    report.set("flops_note", formatted("unknown without --shape: {}", error.what()));
  }
}

std::string shape_text(const Json& shape) {
  if (shape.is_null()) return "any shape";
  std::vector<std::string> sizes;
  for (const Json& size : shape.items()) sizes.push_back(size.is_null() ? "?" : size.text());
  return formatted("[{}]", join(sizes, ", "));
}

void print_tensors(const char* heading, const Json& tensors) {
  Table table("llll");
  for (const Json& tensor : tensors.items()) {
    std::string remark = tensor["optional"].is_true() ? "optional " : "";
    if (!tensor["quantized_axis"].is_null()) {
      remark += formatted("quantised along axis {}", tensor["quantized_axis"].text());
    } else if (!tensor["scale"].is_null()) {
      remark += formatted("scale {}, zero point {}", significant(tensor["scale"].number(), 7),
                          tensor["zero_point"].text());
    }
    table.add({tensor["name"].text(), tensor["dtype"].text(), shape_text(tensor["shape"]), remark});
  }
  print_heading(heading);
  table.print();
}

void print_inspection(const std::string& path, const Json& report) {
  Table summary("ll");
  summary.add({"format", report["format"].text()});
  summary.add({"file", bytes_text(report["file_bytes"].number())});
  const bool is_whole = report["unsupported"].items().empty();
  summary.add({"parameters", formatted("{}{}, in {}", is_whole ? "" : "at least ",
                                       trim(metric_text(report["parameters"].number())),
                                       bytes_text(report["parameter_bytes"].number()))});
  std::vector<std::string> arithmetic;
  if (!report["flops"].is_null()) arithmetic.push_back(metric_text(report["flops"].number()) + "FLOP a run");
  if (!report["flops_note"].is_null()) arithmetic.push_back(report["flops_note"].text());
  summary.add({"arithmetic", arithmetic.empty() ? "unknown" : join(arithmetic, ", ")});
  if (const int64_t count = std::ssize(report["overridable_inputs"].items()); count > 0)
    summary.add({"overridable", counted(count, "further input") + " with a value in the file"});
  if (report["states"].integer() > 0)
    summary.add({"state", counted(report["states"].integer(), "tensor") + " kept between runs"});
  if (!report["signatures"].items().empty())
    summary.add({"signatures", join(report["signatures"].texts(), ", ")});
  print_heading(path);
  summary.print();
  print_tensors("Inputs", report["inputs"]);
  print_tensors("Outputs", report["outputs"]);

  auto counts = report["operators"].members();
  std::stable_sort(counts.begin(), counts.end(),
                   [](const auto& a, const auto& b) { return a.second.integer() > b.second.integer(); });
  Table operators("rl");
  for (const auto& [name, count] : counts) operators.add({count.text(), name});
  print_heading("Operators");
  operators.print();

  Table metadata("ll");
  for (const auto& [key, value] : report["metadata"].members()) {
    constexpr size_t kLongest = 100;
    const std::string text = value.text();
    metadata.add({key, text.size() > kLongest ? text.substr(0, kLongest) + "..." : text});
  }
  if (!report["metadata"].members().empty()) print_heading("Metadata");
  metadata.print();

  if (!is_whole) print_heading("Unsupported");
  for (const std::string& line : report["unsupported"].texts()) print_line("  " + line);
}

}  // namespace

int inspect_command(const Arguments& arguments) {
  Json report = Json::parse(inspect(arguments.model, arguments.options));
  const bool needs_plan = report["flops"].is_null() || !arguments.inputs.shapes.empty();
  if (needs_plan && report["unsupported"].items().empty()) count_planned_flops(report, arguments);
  arguments.json ? print_json(report) : print_inspection(arguments.model, report);
  return 0;
}

}  // namespace marquet::cli
