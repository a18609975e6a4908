#pragma once

// A network with random weights, written once for Marquet and for PyTorch.

#include <optional>

#include "marquet/builder.hpp"
#include "marquet/model.hpp"

namespace gpu_check {

using marquet::Shape;
using marquet::Tensor;

struct Convolution {
  int64_t filters;
  int64_t taps = 1;  // On each side of a square, which is padded by half of them.
  int64_t stride = 1;
  int64_t groups = 1;
};

class Net {
 public:
  // A tensor, by its symbol and by its name in `pytorch_source`.
  struct Term {
    marquet::Symbol symbol;
    std::string name;
    Shape shape;
  };
  struct Array {
    std::string name;
    Tensor values;
  };

  Term input(const Shape& shape);
  // Each engine gets an image in the layout that its own layers pass on: Marquet with the channels last, and
  // its peers with them first.
  Term image(int64_t channels, int64_t side);
  void finish(const Term& result);
  void finish_image(const Term& result);

  // Uniform, with this mean and standard deviation.
  Term constant(const Shape& shape, float deviation, float mean = 0);
  // In `pytorch`, {0} stands for the first operand, and so on.
  Term op(const std::string& op, const std::vector<Term>& operands, const marquet::Attributes& attributes,
          const std::string& pytorch);

  // The weights keep the variance of the input, times the square of `gain`.
  Term convolve(const Term& x, const Convolution& layer, float gain = 1, bool has_bias = true);
  Term project(const Term& x, int64_t width, bool has_bias = false);
  Term multiply(const Term& x, const Term& y);
  Term add(const Term& x, const Term& y);
  Term reshape(const Term& x, const Shape& shape);
  Term transpose(const Term& x, const Shape& order);
  Term sizes(const Shape& numbers);

  // Whether project() makes 4-bit weights, which PyTorch lacks.
  bool four_bit = false;

  marquet::Builder builder;
  marquet::Bindings feeds;
  bool gives_image = false;
  Shape result_shape;  // As the peers give it.
  double flops = 0;

  std::vector<Array> arrays;   // The inputs and constants, as the peers take them.
  std::string pytorch_source;  // The body of a function.
  // For CLBlast, if all that the net does is that to its two arrays.
  bool is_one_product = false;
  std::optional<Convolution> one_convolution;

 private:
  float random();
  Tensor noise(const Shape& shape, float deviation, float mean = 0);
  Term named(marquet::Symbol symbol);
  Term four_bit_weights(int64_t depth, int64_t width);

  uint32_t seed_ = 1;
  int terms_ = 0;
};

// Of one image, row-major.
Tensor with_channels_last(const Tensor& image);

}  // namespace gpu_check
