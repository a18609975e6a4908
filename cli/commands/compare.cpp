#include <algorithm>

#include "commands/commands.hpp"
#include "comparison/comparison.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

bool has_problem(const ComparedTensor& row) { return !row.problem().empty(); }

Json compared_json(const ComparedTensor& row) {
  return Json::object({{"tensor", row.tensor},
                       {"node", row.node},
                       {"op", row.op},
                       {"difference", row.difference.largest},
                       {"error", row.difference.share()},
                       {"steps", row.is_quantized ? Json(row.difference.largest) : Json()},
                       {"allowed", row.allowed},
                       {"together", row.together},
                       {"problem", has_problem(row) ? Json(row.problem()) : Json()}});
}

Json compared_json(const std::vector<ComparedTensor>& rows) {
  Json array = Json::array();
  for (const ComparedTensor& row : rows) array.push(compared_json(row));
  return array;
}

void print_rows(const std::string& heading, const std::vector<ComparedTensor>& rows) {
  if (rows.empty()) return;
  Table table("rrrlll", {"error", "difference", "allowed", "op", "tensor", ""});
  for (const ComparedTensor& row : rows) {
    const double largest = row.difference.largest;
    table.add({significant(row.difference.share(), 3),
               row.is_quantized ? formatted("{} step{}", largest, largest == 1 ? "" : "s")
                                : significant(largest, 3),
               significant(row.allowed, 3), row.op, row.tensor, row.problem()});
  }
  print_heading(heading);
  table.print();
}

std::string verdict_text(const ComparedTensor& first) {
  return formatted(
      "First at {} {}: tensor {} {}{}.", first.op, quote(first.node), quote(first.tensor), first.problem(),
      first.together.empty() ? "" : ", but only when it runs together with " + quote_all(first.together));
}

}  // namespace

int compare_command(const Arguments& arguments) {
  const Comparison comparison(arguments);
  std::vector<ComparedTensor> tensors = comparison.every_tensor();
  const std::vector<ComparedTensor> outputs = comparison.outputs(std::ranges::none_of(tensors, has_problem));
  const bool any_quantized = std::ranges::any_of(tensors, &ComparedTensor::is_quantized);

  std::optional<ComparedTensor> first;
  const auto bad_output = std::ranges::find_if(outputs, has_problem);
  if (const auto bad = std::ranges::find_if(tensors, has_problem); bad != tensors.end()) {
    first = *bad;
  } else if (bad_output != outputs.end()) {
    first = comparison.fault_among_neighbours(true).value_or(*bad_output);
  } else if (any_quantized || std::ranges::any_of(outputs, [&](const ComparedTensor& row) {
               return row.difference.share() > arguments.compare.tolerance;
             })) {
    // What is allowed for a whole model's rounding could hide a fault.
    first = comparison.fault_among_neighbours(false);
  }

  const CompareArguments& tolerances = arguments.compare;
  if (arguments.json) {
    print_json(Json::object({{"agree", !first},
                             {"tolerance", tolerances.tolerance},
                             {"steps", tolerances.steps},
                             {"first", first ? compared_json(*first) : Json()},
                             {"outputs", compared_json(outputs)},
                             {"tensors", compared_json(tensors)}}));
    return first ? 1 : 0;
  }
  const int64_t compared = std::ssize(tensors);
  if (tolerances.all) {
    print_rows("Tensors", tensors);
  } else {
    constexpr int64_t kListed = 10;
    const int64_t differing =
        compared - std::erase_if(tensors, [](const ComparedTensor& row) { return !has_problem(row); });
    tensors.resize(std::min(differing, kListed));
    print_rows(formatted("Tensors that differ: {} of {}{}", differing, compared,
                         differing > kListed ? " (--all lists them)" : ""),
               tensors);
  }
  print_rows("Outputs", outputs);
  const std::string steps = formatted(" or {} step{}", tolerances.steps, tolerances.steps == 1 ? "" : "s");
  print_line(first ? verdict_text(*first)
                   : formatted("The sides agree within {}{}, at {}.", significant(tolerances.tolerance, 3),
                               any_quantized ? steps : "", counted(compared, "tensor")));
  return first ? 1 : 0;
}

}  // namespace marquet::cli
