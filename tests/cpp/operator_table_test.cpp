// Writes docs/operators.md from the operator tables, and checks that the committed page is what it would
// write.

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <utility>

#include "formats/armnn/import.hpp"
#include "formats/onnx/converters.hpp"
#include "formats/tflite/operators.hpp"

namespace marquet {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators

This page is generated from the code. After changing an operator, set `MARQUET_UPDATE_DOCS=1`, and write it again with
`ctest --test-dir build/dev -R operator_table` and then `pytest tests/python/test_sweep.py`.

A new elementwise operator, tuned on `cpu` and `opencl` and imported from ONNX, takes this page and an entry in each of six files.

| file | entry |
| --- | --- |
| `src/ops/families/unary.cpp` or `binary.cpp` | Its definition, with its attributes' defaults and its reference formula |
| `src/formats/onnx/converters/unchanged.cpp` | Its name in ONNX |
| `src/backends/cpu/microkernels/elementwise.isa.cpp` | Its formula on vectors, in `kFunctions` |
| `plugins/opencl/kernels/functions.h` | Its formula in OpenCL C |
| `tests/python/exact_functions.py` | For a function of one value, its exact form and error bound, which every backend is tested against |
| `bench/operators/families/elementwise.py` | A case for [the sweep](benchmarks.md#each-operator-alone) |
)";

// A section of names, wrapped as the other pages are.
std::string section(std::string_view title, std::string_view text,
                    const std::vector<std::string_view>& names) {
  constexpr size_t kColumns = 110;
  std::string page = formatted("\n## {}\n\n{} operators{}\n\n", title, names.size(), text);
  std::string line;
  for (const std::string_view name : names) {
    const std::string item = formatted("`{}`", name);
    if (line.size() + item.size() >= kColumns) page += std::exchange(line, {}) + "\n";
    line += (line.empty() ? "" : " ") + item;
  }
  return page + line + "\n";
}

std::string count_of(Arity arity) {
  if (arity.most == kMany) return formatted("{} or more", arity.least);
  return arity.least == arity.most ? formatted("{}", arity.least)
                                   : formatted("{} to {}", arity.least, arity.most);
}

std::string cell(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '|' ? "\\|" : std::string(1, c);
  return escaped;
}

std::string graph_section() {
  std::string page = R"(
## The graph

All formats become these operators, which are what the builder takes and what backends see. "As in ONNX" means
its newest version: the same operands, attributes and defaults. Types are given by their ONNX numbers.
A default other than 0 follows its attribute's kind.

| operator | inputs | outputs | attributes | meaning |
| --- | --- | --- | --- | --- |
)";
  for (const OpDef* op : all_ops()) {
    page += formatted("| {} | {} | {} | {} | {} |\n", op->name, count_of(op->inputs), count_of(op->outputs),
                      op->attributes, cell(op->summary));
  }
  return page;
}

std::string host_section() {
  std::vector<std::string_view> names;
  for (const OpDef* op : all_ops()) {
    if (op->evaluate == nullptr && op->evaluate_dynamic != nullptr) names.push_back(op->name);
  }
  return section(
      "Operators that the host runs",
      " have shapes that depend on data, or take bodies, sequences, maps or strings. Each has one kernel,\n"
      "which serves `cpu` and `reference` alike, and which profiles call `reference`.",
      names);
}

std::string tables() {
  std::map<std::string_view, std::vector<std::string_view>> by_domain;
  for (const std::string_view name : onnx::supported_operators()) {
    const size_t start = name.rfind('.') + 1;
    by_domain[name.substr(0, start == 0 ? 0 : start - 1)].push_back(name.substr(start));
  }
  std::string page(kIntroduction);
  const std::string opsets =
      formatted(", in opsets 1 to {}. See [ONNX models](onnx.md) for the limits.", onnx::kNewestOpset);
  for (const auto& [domain, names] : by_domain)
    page += domain.empty() ? section("ONNX", opsets, names)
                           : section(formatted("ONNX, domain {}", domain), ".", names);
  return page +
         section("TFLite", ". See [TFLite models](tflite.md) for the limits.", tflite_operator_names()) +
         section("Arm NN", ", which it calls layers. See [Arm NN files](armnn-files.md) for the limits.",
                 armnn::layer_names()) +
         graph_section() + host_section();
}

TEST(OperatorTable, MatchesTheCode) {
  const std::string path = MARQUET_DOCS_DIR "/operators.md";
  const auto read = [&] {
    std::ifstream file(path);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  // tests/python/test_sweep.py writes the last section.
  const std::string old = read();
  const std::string page = tables() + old.substr(old.rfind("\n## "));
  if (std::getenv("MARQUET_UPDATE_DOCS") != nullptr) std::ofstream(path) << page;
  EXPECT_EQ(read(), page) << kIntroduction;
}

TEST(OperatorTable, EveryEnumeratorHasOneDefinition) {
  ASSERT_EQ(all_ops().size(), static_cast<size_t>(Op::kCustom));
  for (size_t i = 0; i < all_ops().size(); ++i)
    EXPECT_EQ(all_ops()[i]->op, static_cast<Op>(i)) << kOpNames[i];
}

TEST(OperatorTable, EveryGraphOperatorHasASummary) {
  for (const OpDef* op : all_ops()) EXPECT_FALSE(op->summary.empty()) << op->name;
}

}  // namespace
}  // namespace marquet
