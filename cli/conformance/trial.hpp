// One case of the conformance suite, built into a graph in one of several settings.
#pragma once

#include <string>
#include <vector>

#include "conformance/form.hpp"
#include "marquet/builder.hpp"

namespace marquet::cli::conformance {

using Ints = std::vector<int64_t>;

enum class Setting : uint8_t {
  kPlain,
  kSwapped,     // Weights are inputs, and inputs after the first are constants.
  kWindows,     // Inputs are slices of larger tensors, and results are parts of a concat.
  kNeighbours,  // Another backend writes the inputs and reads the results.
  kOpenShapes,  // One size of the first input is not known at load.
  kUnrounded,   // For `reference`: the same sums, whose results stay float32.
};

// The one thing in which a graph differs from its twin, which a backend's caches must not confuse with it.
enum class Twist : uint8_t {
  kNone,
  kWeights,
  kLastWeight,
  kBias,
  kInputScale,
  kOutputScale,
  kWeightScales,
  kInputZeroPoint,
  kOutputZeroPoint,
  kSizes,
  kOwn,  // What the case itself changes.
};

struct Recipe {
  Form form{};
  Concessions concessions{};
  Setting setting = Setting::kPlain;
  Twist twist = Twist::kNone;
  bool enclosed = false;  // It has neighbours in every setting.
  bool coarse = false;  // Every float that it draws fits bfloat16, so less precision can't flip a comparison.
};

// What a tensor of random elements is like. Those of an integer type are whole numbers below `high`.
struct Sample {
  Shape shape;
  DType dtype = DType::kFloat32;
  double low = -2;
  double high = 2;
  Quantization quantization{};
  int growing_axis = -1;  // One on which a graph with this input alone takes other sizes too.
  bool coarse = false;
};

// Equal seeds give equal elements on every machine.
Tensor random_tensor(const Sample& sample, uint64_t seed);

// The least stored value of an 8-bit or 16-bit integer type, and how many it has.
std::pair<int32_t, int32_t> range_of(DType dtype);

class Trial {
 public:
  explicit Trial(const Recipe& given) : recipe(given) {}

  Symbol input(const Sample& sample);
  // With a twist that names them, they get other elements.
  Symbol weights(const Sample& sample, Twist changed_by = Twist::kWeights);
  // Constant in every setting.
  Symbol fixed(const Sample& sample);
  Symbol integers(const std::vector<int64_t>& values);
  Symbol reals(const std::vector<float>& values);
  Symbol scalar(float value, DType dtype = DType::kFloat32);

  // The nodes under test, whose names start with kTested. `like` makes the result quantised.
  Symbol op(const std::string& name, const std::vector<Symbol>& inputs, const Attributes& attributes = {},
            const Sample& like = {});
  std::vector<Symbol> op_with_outputs(int outputs, const std::string& name, std::vector<Symbol> inputs,
                                      const Attributes& attributes, const Sample& like);
  std::vector<Symbol> split(Symbol input, const std::vector<Window>& windows);
  // The same elements, by way of a node that `reference` runs.
  Symbol through_neighbour(Symbol tensor);
  void output(Symbol result);

  static constexpr std::string_view kTested = "tested/";
  static constexpr std::string_view kNeighbour = "neighbour/";

  const Recipe recipe;
  Builder builder;
  std::vector<std::pair<std::string, Sample>> inputs;
  bool has_neighbours = false;
  int roundings = 0;  // How many nodes do more than pick elements.

 private:
  bool wants_neighbours() const { return recipe.enclosed || recipe.setting == Setting::kNeighbours; }
  std::string next_name(std::string_view prefix);
  Symbol variable(Sample sample);
  Tensor next_constant(Sample sample, bool twisted);

  int names_ = 0;
  int constants_ = 0;
};

}  // namespace marquet::cli::conformance
