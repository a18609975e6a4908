#include "comparison/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Side = Dissection::Side;

// A float is disturbed by this part of the tolerance: some 50 last places of float32, or one of bfloat16.
constexpr double kDisturbance = 1.0 / 16;
// One disturbance is a sample, and real rounding may do this many times as much.
constexpr double kMargin = 2;
// Each run of half as many nodes lies within one of these.
constexpr size_t kRunLengths[] = {8, 32};

std::vector<size_t> counting(size_t first, size_t end) {
  std::vector<size_t> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

std::string ComparedTensor::problem() const {
  if (!difference.flaw.empty() || difference.largest <= allowed) return difference.flaw;
  if (is_quantized)
    return formatted("differs by {}", counted(static_cast<int64_t>(difference.largest), "step"));
  return formatted("differs by {} of its largest value", significant(difference.share(), 3));
}

Comparison::Comparison(const Arguments& arguments) : tolerances_(arguments.compare) {
  {
    const Model tested = Model::load(arguments.model, arguments.options);
    const Model other = Model::load(arguments.model, arguments.compare.against);
    inputs_ = read_or_make_inputs(tested, arguments);
    for (const auto& [name, tensor] : inputs_)
      has_missing_values_ |= std::ranges::any_of(numbers_of(tensor), [](double x) { return std::isnan(x); });
    tested_outputs_ = tested.run(bindings_of(inputs_));
    other_outputs_ = other.run(bindings_of(inputs_));
  }
  graph_.emplace(arguments.model, arguments.options, arguments.compare.against, bindings_of(inputs_));
  const std::vector<NodeInfo>& nodes = graph_->nodes();
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].inputs) readers_[name].push_back(i);
    for (const std::string& name : nodes[i].outputs) makers_[name] = i;
  }
  for (const auto& output : tested_outputs_)
    readers_[graph_->tensor_of(output.first)].push_back(nodes.size());
}

ComparedTensor Comparison::compared(const std::string& name, const Tensor& tested,
                                    const Tensor& other) const {
  ComparedTensor row{.tensor = name,
                     .is_quantized = graph_->is_quantized(name),
                     .difference = difference_of(tested, other, has_missing_values_)};
  if (const auto maker = makers_.find(name); maker != makers_.end()) {
    row.node = graph_->nodes()[maker->second].name;
    row.op = graph_->nodes()[maker->second].op;
  }
  const double largest = row.difference.largest_value;
  row.allowed = row.is_quantized ? std::max(tolerances_.steps, tolerances_.quantized_share * largest)
                                 : tolerances_.tolerance * largest;
  return row;
}

std::map<std::string, Tensor> Comparison::run_in_turn(Side side, const Nodes& nodes) const {
  std::map<std::string, Tensor> made;
  for (const size_t index : nodes) {
    const NodeInfo& node = graph_->nodes()[index];
    Bindings instead;
    for (const std::string& name : node.inputs) {
      if (!made.contains(name)) continue;
      const bool is_quantized = graph_->is_quantized(name);
      const bool stays = side == Side::kTested || (is_quantized && tolerances_.steps == 0);
      instead.push_back(
          {name,
           stays ? made[name] : disturbed(made[name], is_quantized, kDisturbance * tolerances_.tolerance)});
    }
    try {
      for (const auto& [name, tensor] : graph_->run(side, {&index, 1}, node.outputs, instead))
        made[name] = tensor;
    } catch (const InvalidInput&) {
      break;  // A size or an index has changed.
    }
  }
  return made;
}

void Comparison::allow_for_rounding(const Nodes& nodes, std::vector<ComparedTensor>& rows) const {
  const auto is_in_doubt = [&](const ComparedTensor& row) {
    return !row.problem().empty() && row.difference.flaw.empty() && makers_.contains(row.tensor);
  };
  for (const Side side : {Side::kTested, Side::kOther}) {
    if (nodes.size() < 2 || std::ranges::none_of(rows, is_in_doubt)) return;
    const std::map<std::string, Tensor> made = run_in_turn(side, nodes);
    for (ComparedTensor& row : rows) {
      if (!is_in_doubt(row) || !made.contains(row.tensor)) continue;
      const double drift = difference_of(made.at(row.tensor), graph_->expected(row.tensor)).largest;
      row.allowed += (side == Side::kTested ? 1 : kMargin) * drift;
    }
  }
}

std::vector<ComparedTensor> Comparison::outputs(bool allows_for_rounding) const {
  std::vector<ComparedTensor> rows;
  for (const auto& [name, tensor] : tested_outputs_)
    rows.push_back(compared(graph_->tensor_of(name), tensor, other_outputs_.at(name)));
  if (allows_for_rounding) allow_for_rounding(counting(0, graph_->nodes().size()), rows);
  auto row = rows.begin();
  for (const auto& output : tested_outputs_) row++->tensor = output.first;
  return rows;
}

std::vector<ComparedTensor> Comparison::every_tensor() const {
  std::vector<ComparedTensor> rows;
  const std::vector<NodeInfo>& nodes = graph_->nodes();
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& [name, tensor] : graph_->run(Side::kTested, {&i, 1}, nodes[i].outputs))
      rows.push_back(compared(name, tensor, graph_->expected(name)));
    show_progress(i + 1, nodes.size());
  }
  return rows;
}

// Asking for any other tensor could undo a fusion.
std::vector<std::string> Comparison::results_of(const Nodes& nodes) const {
  std::vector<std::string> names;
  const auto is_outside = [&](size_t reader) { return !std::ranges::binary_search(nodes, reader); };
  for (const size_t index : nodes) {
    for (const std::string& name : graph_->nodes()[index].outputs) {
      const auto readers = readers_.find(name);
      if (readers == readers_.end() ? index == nodes.back()
                                    : std::ranges::any_of(readers->second, is_outside))
        names.push_back(name);
    }
  }
  return names;
}

std::optional<ComparedTensor> Comparison::fault_in(const Nodes& nodes) const {
  std::vector<ComparedTensor> rows;
  for (const auto& [name, tensor] : graph_->run(Side::kTested, nodes, results_of(nodes)))
    rows.push_back(compared(name, tensor, graph_->expected(name)));
  allow_for_rounding(nodes, rows);
  for (ComparedTensor& row : rows) {
    if (row.problem().empty()) continue;
    for (const size_t index : nodes) {
      if (index != makers_.at(row.tensor)) row.together.push_back(graph_->nodes()[index].name);
    }
    return row;
  }
  return std::nullopt;
}

// Drops nodes from the end and then from the start, for as long as the fault stays.
ComparedTensor Comparison::narrowed(Nodes nodes, ComparedTensor fault) const {
  for (const bool from_end : {true, false}) {
    for (size_t dropped = nodes.size() / 2; dropped > 0;) {
      const Nodes fewer(nodes.begin() + (from_end ? 0 : dropped), nodes.end() - (from_end ? dropped : 0));
      if (std::optional<ComparedTensor> found = fewer.size() < 2 ? std::nullopt : fault_in(fewer)) {
        fault = std::move(*found);
        nodes = fewer;
        dropped = std::min(dropped, nodes.size() / 2);
      } else {
        dropped /= 2;
      }
    }
  }
  return fault;
}

std::optional<ComparedTensor> Comparison::fault_among_neighbours(bool widely) const {
  const size_t count = graph_->nodes().size();
  std::vector<Nodes> runs;
  for (size_t i = 0; i < count; ++i) {
    const std::vector<std::string>& outputs = graph_->nodes()[i].outputs;
    const auto readers = readers_.find(outputs[0]);
    if (outputs.size() == 1 && readers != readers_.end() && readers->second[0] == readers->second.back() &&
        readers->second[0] < count) {
      runs.push_back({i, readers->second[0]});
    }
  }
  for (const size_t length : kRunLengths) {
    for (size_t first = 0; first == 0 || first + length / 2 < count; first += length / 2)
      runs.push_back(counting(first, std::min(first + length, count)));
    if (length >= count || !widely) break;
  }
  if (widely && runs.back().size() < count) runs.push_back(counting(0, count));
  for (size_t i = 0; count > 1 && i < runs.size(); ++i) {
    if (std::optional<ComparedTensor> fault = fault_in(runs[i])) return narrowed(runs[i], std::move(*fault));
    show_progress(i + 1, runs.size());
  }
  return std::nullopt;
}

}  // namespace marquet::cli
