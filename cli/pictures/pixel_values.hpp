// From a picture's samples to the values that an input takes.
#pragma once

#include <span>
#include <vector>

#include "arguments.hpp"
#include "marquet/tensor.hpp"
#include "pictures/decoder.hpp"

namespace marquet::cli {

// Gives a row the 1, 3 or 4 channels that `to` has room for. What is transparent is laid over white, unless
// alpha is one of them.
void convert_channels(std::span<const uint16_t> from, const PictureHeader& header, std::span<uint16_t> to);

// Computes (pixel - mean) * scale, in the input's type.
class PixelValues {
 public:
  // `quantize` says that a quantised input takes real numbers even without a mean or scale.
  PixelValues(const PictureHeader& header, int channels, const TensorInfo& input,
              const PictureOptions& options, bool quantize);

  // Whole pixels of the input's channels, as a flat tensor.
  Tensor of(std::span<const double> samples) const;
  // The type that `of` gives. Values with a scale for each place along an axis stay real until `finish`.
  DType dtype() const;
  Tensor finish(const Tensor& whole) const;

 private:
  const TensorInfo& input_;
  bool is_bgr_;
  bool quantizes_;
  bool rounds_;  // Pixels are made whole first, for an input of integers.
  double gain_;  // From the file's range to the pixels'.
  std::vector<double> mean_;
  std::vector<double> scale_;
};

}  // namespace marquet::cli
