// Builds a trial's layers in whichever form its recipe names.
//
// Real numbers are alike in every form: inputs lie within about ±2, and weights keep their root mean square
// near
// 1. A quantised result covers a few times that. So it uses most of its range and seldom saturates, and a
// wrong term moves it by many steps. No two tensors have the same scale or zero point, unless a case asks for
// that.
#pragma once

#include <optional>

#include "conformance/trial.hpp"

namespace marquet::cli::conformance {

struct Image {
  int64_t batch = 1;
  Ints sizes{9, 10};
  int64_t channels = 5;
};

// The real numbers that a tensor's type covers, and for an input, those that it holds.
struct Spread {
  double range = 0;  // Half the width; 0 is what suits the layer.
  // These three are places in the type's range, from 0 to 1.
  std::optional<double> zero{};
  double from = 0;
  double to = 1;
};

struct Geometry {
  Ints kernel{3, 3};
  Ints strides{};
  Ints dilations{};
  Ints pads{};
  std::string auto_pad{};
  bool ceil_mode = false;
  bool count_include_pad = false;
  Ints output_padding{};
};

enum class Sums : uint8_t {
  kUsual,
  kOneSided,  // Weights are all positive, and the bias takes the huge sums' mean away again.
  kTiny,      // A unit of the sums is more than a step of the result.
};

// How a quantised layer departs from its form.
enum class Oddity : uint8_t {
  kNone,
  kFloatResult,
  kOtherResultType,
  kManyInputScales,
  kFloatBias,
  kScalesAlongDepth,
  kBlocks
};

struct Product {
  int64_t filters = 7;
  Geometry geometry{};
  int64_t groups = 1;
  int64_t depth_multiplier = 0;  // If it is given, each channel is a group.
  bool has_bias = true;
  bool transposes_input = false;  // Which is square.
  bool reuses_weights = false;    // Those of the last product.
  Sums sums = Sums::kUsual;
  double gain = 1;  // Of the weights.
  Spread result{};
};

struct Activation {
  Symbol symbol;
  Sample sample;  // Its quantisation, and for an input, its elements' range.
};

class Layers {
 public:
  explicit Layers(Trial& built) : trial(built), form_(built.recipe.form) {}

  Activation image(Image image, const Spread& spread = {});
  // The first axis is the batch, and the last has the channels.
  Activation tensor(const Shape& shape, const Spread& spread = {});
  Activation constant(const Shape& shape);
  // Another input, with the same quantisation.
  Activation image_like(const Activation& other, const Image& image);

  Activation conv(const Activation& x, const Product& product = {});
  Activation conv_transpose(const Activation& x, const Product& product);
  Activation dense(const Activation& x, const Product& product = {});
  // Without a `result`, these keep the first input's quantisation.
  Activation pool(const std::string& op, const Activation& x, const Geometry& geometry,
                  const std::optional<Spread>& result = {});
  Activation op(const std::string& op, const std::vector<Activation>& inputs,
                const Attributes& attributes = {}, const std::optional<Spread>& result = {},
                const std::vector<Symbol>& more = {});
  Activation binary(const std::string& name, const Activation& a, const Activation& b,
                    const Spread& result = {});
  Activation mean(const Activation& x, bool keeps_axes);
  // A constant near the value: for a quantised tensor, a whole number of its steps.
  Symbol bound_for(const Activation& x, double value);
  Activation clamp(const Activation& x, double low, double high);
  // For a result from `low`, which is 0 or -1, to 1, with the quantisation that TFLite demands of it.
  Activation bounded(const std::string& op, const Activation& x, int low, const Attributes& attributes = {});
  Activation elsewhere(const Activation& x) { return {trial.through_neighbour(x.symbol), x.sample}; }
  void output(const Activation& x) { trial.output(x.symbol); }

  // One number for each axis of an image, in the form's order.
  Ints by_axis(int64_t batch, Ints spatial, int64_t channels) const;
  Attributes attributes_of(const Geometry& geometry) const;
  int64_t channel_axis(const Activation& x) const;
  Shape shape_of(const Activation& x) const { return trial.builder.info(x.symbol).shape; }
  int64_t channels_of(const Activation& x) const { return shape_of(x)[channel_axis(x)]; }
  bool is_twin() const { return trial.recipe.twist == Twist::kOwn; }

  Trial& trial;
  Oddity oddity = Oddity::kNone;

 private:
  struct Factors {
    Shape shape;
    int64_t filter_axis = 0;
    double depth = 1;  // The terms of a sum.
  };

  int64_t rounded(int64_t channels) const;
  Shape conceded(Shape shape) const;
  Shape shape_of(Image image) const;
  Sample next_sample(Shape shape, const Spread& spread, bool is_input);
  Sample weights_sample(const Factors& factors, const Product& product, double tiny_scale) const;
  Sample bias_sample(const Sample& input, const Sample& weights, const Factors& factors, Sums sums) const;
  Activation product(const std::string& op, const Activation& x, const Product& product,
                     const Factors& factors, const Attributes& attributes);

  Form form_;
  size_t samples_ = 0;
  Symbol last_weights_;
};

}  // namespace marquet::cli::conformance
