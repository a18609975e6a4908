#include <algorithm>
#include <cmath>
#include <set>

#include "commands/commands.hpp"
#include "inputs.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// A tensor, the node that makes it, and how the two sides' values differ.
struct Row {
  std::string tensor;
  std::string node{};
  std::string op{};
  double difference = 0;  // The largest between two elements.
  double error = 0;       // That, as a share of the other side's largest finite value.
  std::string problem{};  // Empty if they agree.
};

class Comparison {
 public:
  explicit Comparison(const Arguments& arguments)
      : tested_(Model::load(arguments.model, arguments.options)),
        other_(Model::load(arguments.model, arguments.compare.against)),
        inputs_(read_or_make_inputs(tested_, arguments)),
        tolerance_(arguments.compare.tolerance) {}

  std::vector<Row> outputs() const {
    std::vector<Row> rows;
    for (const TensorInfo& info : tested_.outputs()) rows.push_back({info.name});
    return measure(rows, {});
  }

  std::vector<Row> every_tensor() const {
    std::vector<Row> rows;
    std::vector<std::string> names;
    std::set<std::string> seen{""};
    const Subgraph graph = tested_.graph();
    for (const NodeInfo& node : graph.nodes()) {
      for (const std::string& name : node.outputs) {
        if (!seen.insert(name).second) continue;
        rows.push_back({name, node.name, node.op});
        names.push_back(name);
      }
    }
    return rows.empty() ? rows : measure(rows, names);
  }

  // Asking for every tensor undoes fusions, and with them any fault of a fused kernel. So this asks for one
  // tensor at a time, and narrows down to one that differs where the one before it does not.
  std::optional<Row> bisect(const std::vector<Row>& rows) const {
    std::optional<Row> found;
    for (size_t low = 0, high = rows.size(); low < high;) {
      const size_t middle = (low + high) / 2;
      const Row row = measure({rows[middle]}, {rows[middle].tensor})[0];
      if (row.problem.empty()) {
        low = middle + 1;
      } else {
        high = middle;
        found = row;
      }
    }
    return found;
  }

 private:
  std::vector<Row> measure(std::vector<Row> rows, const std::vector<std::string>& names) const {
    // New contexts, so that each run of a stateful model starts alike.
    const Outputs tested = tested_.context().run(bindings_of(inputs_), {.outputs = names});
    const Outputs other = other_.context().run(bindings_of(inputs_), {.outputs = names});
    for (size_t i = 0; i < rows.size(); ++i) judge(tested[i], other[i], rows[i]);
    return rows;
  }

  void judge(const Tensor& tested, const Tensor& other, Row& row) const {
    const std::vector<double> a = numbers_of(tested);
    const std::vector<double> b = numbers_of(other);
    if (tested.shape() != other.shape() || a.size() != b.size()) {
      row.problem = formatted("has shape {} against {}", tested.shape(), other.shape());
      return;
    }
    double largest = 0;
    bool tested_has_nan = false;
    bool other_has_nan = false;
    row.difference = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      tested_has_nan |= std::isnan(a[i]);
      other_has_nan |= std::isnan(b[i]);
      if (std::isfinite(b[i])) largest = std::max(largest, std::abs(b[i]));
      if (a[i] != b[i]) row.difference = std::fmax(row.difference, std::abs(a[i] - b[i]));
    }
    row.error = row.difference == 0 ? 0 : row.difference / largest;
    row.problem = row.error > tolerance_
                      ? formatted("differs by {} of its largest value", significant(row.error, 3))
                      : "";
    if (!row.problem.empty() && row.difference == 1 && dtype_size(tested.dtype()) <= 2 &&
        !is_real(tested.dtype())) {
      row.problem += ": one step, as rounding can cause";
    }
    if (tested_has_nan || other_has_nan) {
      row.problem =
          formatted("has a NaN on {}",
                    !other_has_nan ? "the tested side" : (tested_has_nan ? "both sides" : "the other side"));
    }
  }

  Model tested_;
  Model other_;
  Tensors inputs_;
  double tolerance_;
};

bool has_problem(const Row& row) { return !row.problem.empty(); }

Json as_json(const Row& row) {
  return Json::object({{"tensor", row.tensor},
                       {"node", row.node},
                       {"op", row.op},
                       {"difference", row.difference},
                       {"error", row.error},
                       {"problem", has_problem(row) ? Json(row.problem) : Json()}});
}

Json as_json(const std::vector<Row>& rows) {
  Json array = Json::array();
  for (const Row& row : rows) array.push(as_json(row));
  return array;
}

void print_rows(const std::string& heading, const std::vector<Row>& rows) {
  if (rows.empty()) return;
  Table table("rrlll", {"error", "difference", "op", "tensor", ""});
  for (const Row& row : rows)
    table.add({significant(row.error, 3), significant(row.difference, 3), row.op, row.tensor, row.problem});
  print_heading(heading);
  table.print();
}

}  // namespace

int compare_command(const Arguments& arguments) {
  const Comparison comparison(arguments);
  std::vector<Row> outputs = comparison.outputs();
  std::vector<Row> tensors = comparison.every_tensor();
  for (Row& output : outputs) {
    const auto maker = std::find_if(tensors.begin(), tensors.end(),
                                    [&](const Row& row) { return row.tensor == output.tensor; });
    if (maker != tensors.end()) std::tie(output.node, output.op) = std::tie(maker->node, maker->op);
  }

  std::optional<Row> first;
  const auto bad_output = std::find_if(outputs.begin(), outputs.end(), has_problem);
  if (const auto bad = std::find_if(tensors.begin(), tensors.end(), has_problem); bad != tensors.end()) {
    first = *bad;
  } else if (bad_output != outputs.end()) {
    first = comparison.bisect(tensors).value_or(*bad_output);
  }

  const double tolerance = arguments.compare.tolerance;
  if (arguments.json) {
    print_json(Json::object({{"agree", !first},
                             {"tolerance", tolerance},
                             {"first", first ? as_json(*first) : Json()},
                             {"outputs", as_json(outputs)},
                             {"tensors", as_json(tensors)}}));
    return first ? 1 : 0;
  }
  const int64_t compared = std::ssize(tensors);
  if (arguments.compare.all) {
    print_rows("Tensors", tensors);
  } else {
    constexpr int64_t kListed = 10;
    const int64_t differing =
        compared - std::erase_if(tensors, [](const Row& row) { return !has_problem(row); });
    tensors.resize(std::min(differing, kListed));
    print_rows(formatted("Tensors that differ: {} of {}{}", differing, compared,
                         differing > kListed ? " (--all lists them)" : ""),
               tensors);
  }
  print_rows("Outputs", outputs);
  print_line(first ? formatted("First at {} {}: tensor {} {}.", first->op, quote(first->node),
                               quote(first->tensor), first->problem)
                   : formatted("The sides agree within {}, at {}.", significant(tolerance, 3),
                               counted(compared, "tensor")));
  return first ? 1 : 0;
}

}  // namespace marquet::cli
