#include "pictures/pixel_values.hpp"

#include <algorithm>
#include <cmath>

#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// ITU-R BT.601's weights, in 16 bits.
uint32_t luma(const uint32_t* rgb) { return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16; }

bool is_scaled(const PictureOptions& options) { return !options.mean.empty() || !options.scale.empty(); }

// Whether the mean or the scale makes sense only for pixels of 16 bits.
bool suits_only_16_bits(const PictureOptions& options) {
  const auto is_large = [](double mean) { return mean > kWhite8; };
  const auto is_small = [](double scale) { return std::abs(scale) < 0.5 / kWhite8; };
  return std::ranges::any_of(options.mean, is_large) ||
         (!options.scale.empty() && std::ranges::all_of(options.scale, is_small));
}

// The value of white. A 16-bit file is either a measurement, such as depth, whose numbers count as they
// stand, or a photo, which a model expects in the same range as any other.
int pixel_range(const PictureHeader& header, int channels, DType dtype, const PictureOptions& options) {
  if (options.range != 0) return options.range;
  if (header.white == kWhite8) return kWhite8;
  if (suits_only_16_bits(options)) return kWhite16;
  const bool is_measurement =
      (header.channels <= 2 && channels == 1) || dtype == DType::kUint16 || dtype == DType::kInt16;
  if (is_measurement && is_scaled(options)) {
    refuse(
        "the picture has 16 bits, so --mean and --scale may be meant for pixels up to 255 or up to 65535: "
        "give --pixel-range 255 or --pixel-range 65535");
  }
  if (is_measurement && dtype_size(dtype) > 1) return kWhite16;
  print_note("16-bit pixels are divided by 257, to go up to 255: --pixel-range 65535 keeps them as stored");
  return kWhite8;
}

std::vector<double> per_channel(const char* flag, const std::vector<double>& given, double usual,
                                int64_t channels) {
  if (given.size() <= 1) return std::vector<double>(channels, given.empty() ? usual : given[0]);
  if (std::ssize(given) != channels)
    refuse("{} has {} values, for {}", flag, given.size(), counted(channels, "channel"));
  return given;
}

}  // namespace

void convert_channels(std::span<const uint16_t> from, const PictureHeader& header, std::span<uint16_t> to) {
  if (from.size() == to.size()) {
    std::ranges::copy(from, to.begin());
    return;
  }
  const size_t channels = to.size() / header.width;
  const uint32_t white = header.white;
  const int next = header.channels >= 3 ? 1 : 0;
  for (int64_t x = 0; x < header.width; ++x) {
    const uint16_t* pixel = &from[x * header.channels];
    const uint32_t alpha = header.channels % 2 == 0 ? pixel[header.channels - 1] : white;
    uint32_t rgba[] = {pixel[0], pixel[next], pixel[2 * next], alpha};
    for (int colour = 0; colour < 3 && channels < 4 && alpha < white; ++colour)
      rgba[colour] = (rgba[colour] * alpha + white * (white - alpha) + white / 2) / white;
    if (channels == 1) rgba[0] = luma(rgba);
    std::copy_n(rgba, channels, &to[x * channels]);
  }
}

PixelValues::PixelValues(const PictureHeader& header, int channels, const TensorInfo& input,
                         const PictureOptions& options, bool quantize)
    : input_(input),
      is_bgr_(options.bgr && channels >= 3),
      quantizes_(is_quantized(input) && (quantize || is_scaled(options))),
      rounds_(!is_real(input.dtype) && !quantizes_),
      mean_(per_channel("--mean", options.mean, 0, channels)),
      scale_(per_channel("--scale", options.scale, 1, channels)) {
  if (is_quantized(input) && !quantizes_ && input.dtype != DType::kUint8) {
    if (input.dtype != DType::kInt8)
      refuse("a quantised {} input needs --mean and --scale, or --quantize", input.dtype);
    print_note("the int8 input gets each pixel less 128: for other values, give --mean and --scale");
    std::ranges::fill(mean_, 128);
  }
  // A quantised input stands for real numbers, so its stored type says nothing of the pixels.
  const DType meant = quantizes_ && is_scaled(options) ? DType::kFloat32 : input.dtype;
  const int range = pixel_range(header, channels, meant, options);
  gain_ = static_cast<double>(range) / header.white;
  if (is_real(input.dtype) && !is_scaled(options))
    print_note(formatted("pixels go in as 0 to {}: many models need --mean and --scale", range));
  if (std::ranges::all_of(mean_, [](double value) { return value > 0 && value < 1; })) {
    print_note(formatted(
        "--mean is taken from pixels of 0 to {}: a mean given for pixels of 0 to 1 needs multiplying by {}",
        range, range));
  }
}

Tensor PixelValues::of(std::span<const double> samples) const {
  Tensor reals(DType::kFloat32, {std::ssize(samples)});
  const std::span<float> values = reals.mutable_data<float>();
  const size_t channels = mean_.size();
  for (size_t pixel = 0; pixel < samples.size(); pixel += channels) {
    for (size_t channel = 0; channel < channels; ++channel) {
      const double value = samples[pixel + (is_bgr_ && channel < 3 ? 2 - channel : channel)] * gain_;
      values[pixel + channel] =
          static_cast<float>(((rounds_ ? std::round(value) : value) - mean_[channel]) * scale_[channel]);
    }
  }
  if (quantizes_) return dtype() == input_.dtype ? quantize(reals, input_) : reals;
  Tensor result = cast(reals, input_.dtype);
  if (const std::optional<size_t> place = first_misfit(reals, result)) {
    refuse("a pixel's value of {} doesn't fit {}: --pixel-range, --mean and --scale set the values",
           significant(values[*place], 7), input_.dtype);
  }
  return result;
}

DType PixelValues::dtype() const {
  return quantizes_ && input_.quantization.scales.size() > 1 ? DType::kFloat32 : input_.dtype;
}

Tensor PixelValues::finish(const Tensor& whole) const {
  return whole.dtype() == input_.dtype ? whole : quantize(whole, input_);
}

}  // namespace marquet::cli
