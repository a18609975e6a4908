// One case of the conformance suite, built into a graph in one of several settings.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "marquet/builder.hpp"

namespace marquet::cli::conformance {

enum class Setting : uint8_t {
  kPlain,
  kSwapped,     // Weights are inputs, and inputs after the first are constants.
  kWindows,     // Inputs are slices of larger tensors, and results are parts of a concat.
  kNeighbours,  // Another backend writes the inputs and reads the results.
  kOpenShapes,  // No size on an input's first axis is known at load.
};

// What a tensor of random elements is like. Those of an integer type are whole numbers below `high`.
struct Sample {
  Shape shape;
  DType dtype = DType::kFloat32;
  double low = -2;
  double high = 2;
  Quantization quantization{};
};

// Equal seeds give equal elements on every machine.
Tensor random_tensor(const Sample& sample, uint64_t seed);

class Trial {
 public:
  explicit Trial(Setting setting) : setting_(setting) {}

  Symbol input(const Sample& sample);
  Symbol weights(const Sample& sample);
  // Constant in every setting.
  Symbol fixed(const Sample& sample);
  Symbol integers(const std::vector<int64_t>& values);
  Symbol reals(const std::vector<float>& values);
  Symbol scalar(float value);

  // The nodes under test, whose names start with kTested. `like` makes the result quantised.
  Symbol op(const std::string& name, const std::vector<Symbol>& inputs, const Attributes& attributes = {},
            const Sample& like = {});
  std::vector<Symbol> split(Symbol input, const std::vector<Window>& windows);
  void output(Symbol result);

  static constexpr std::string_view kTested = "tested/";
  static constexpr std::string_view kNeighbour = "neighbour/";

  Builder builder;
  std::vector<std::pair<std::string, Sample>> inputs;
  bool has_neighbours = false;

 private:
  std::string next_name(std::string_view prefix);
  Symbol variable(Sample sample);
  Symbol through_neighbour(Symbol tensor);

  Setting setting_;
  int names_ = 0;
  int constants_ = 0;
};

struct Case {
  std::string name;
  std::function<Symbol(Trial&)> build;
};

std::vector<Case> all_cases();

}  // namespace marquet::cli::conformance
