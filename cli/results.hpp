// A run's results as `run` prints them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "json.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli {

struct Class {
  int64_t index;
  std::string label;
  double score;
};

struct Result {
  std::string name() const;

  std::string output;
  Tensor tensor;                 // Of a map, its values.
  Quantization quantization;     // That the tensor still has.
  std::optional<size_t> item{};  // Its place in a sequence.
  Tensor keys{};                 // Of a map.
  std::string file{};
  std::string keys_file{};
  std::vector<std::vector<Class>> top{};  // For each row of a batch.
  bool has_only_top = false;              // The user asked for classes, and so needs no values.
  std::vector<std::string> labels{};      // For each element, if those number classes.
};

// A map's keys, with integers as their digits.
std::vector<std::string> key_names(const Tensor& keys);

Json as_json(const Result& result);
void print_result(const Result& result);

}  // namespace marquet::cli
