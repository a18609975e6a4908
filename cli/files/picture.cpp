#include "files/picture.hpp"

#include <algorithm>
#include <cmath>

#include "files/jpeg_tables.hpp"
#include "files/stb_image.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// Which axes of an input hold what. Any others are batch axes.
struct Axes {
  int height;
  int width;
  int channels;  // -1 for grey with no such axis.
};

bool counts_channels(int64_t size) { return size == 1 || size == 3 || size == 4; }

Axes find_axes(const Shape& shape, const std::string& layout) {
  const int rank = std::ssize(shape);
  if (rank < 2) refuse("a picture doesn't fit an input of shape ", shape, ": give --shape, such as 1x28x28");
  if (rank == 2) return {0, 1, -1};
  const Axes first{rank - 2, rank - 1, rank - 3};
  const Axes last{rank - 3, rank - 2, rank - 1};
  if (!layout.empty()) return layout == "nchw" ? first : last;
  const bool may_be_first = counts_channels(shape[first.channels]);
  const bool may_be_last = counts_channels(shape[last.channels]);
  if (may_be_first != may_be_last) return may_be_first ? first : last;
  if (rank == 3 && shape[0] < 0 && shape[2] > 0) return {1, 2, -1};
  refuse("shape ", shape, " doesn't tell where a picture's 1, 3 or 4 channels go: give --layout or --shape");
}

// The EXIF orientation of a JPEG file, from 1 to 8. Cameras store pictures as the sensor lay.
int orientation_of(std::string_view content) {
  constexpr std::string_view kExif("Exif\0\0", 6);
  const size_t start =
      content.starts_with("\xff\xd8") ? content.substr(0, 1 << 16).find(kExif) : std::string::npos;
  if (start == std::string_view::npos) return 1;
  const std::string_view tiff = content.substr(start + kExif.size());
  const auto read = [&](size_t at, size_t size) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)]);
    }
    return value;
  };
  constexpr size_t kOrientationTag = 0x112;
  const size_t directory = read(4, 4);
  for (size_t entry = 0; entry < read(directory, 2); ++entry) {
    const size_t at = directory + 2 + entry * 12;
    const size_t value = read(at + 8, 2);
    if (read(at, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

// Height x width x channels. With `channels` of 0, a grey file gives 1 and any other 3.
Tensor decode(std::string_view content, int channels) {
  // The decoder makes up what a cut-off file lacks, so it reads through callbacks that notice.
  struct Source {
    std::string_view rest;
    bool ran_out = false;
  } source{content};
  static constexpr stbi_io_callbacks kCallbacks{
      [](void* user, char* data, int size) {
        Source& from = *static_cast<Source*>(user);
        const size_t count = from.rest.copy(data, size);
        from.rest.remove_prefix(count);
        from.ran_out |= count == 0 && size > 0;
        return static_cast<int>(count);
      },
      [](void* user, int count) {
        Source& from = *static_cast<Source*>(user);
        from.rest.remove_prefix(std::min<size_t>(count, from.rest.size()));
      },
      [](void* user) { return static_cast<int>(static_cast<Source*>(user)->rest.empty()); }};

  check_jpeg_tables(content);
  int width = 0;
  int height = 0;
  int stored = 0;
  if (channels == 0) {
    Source header{content};
    stbi_info_from_callbacks(&kCallbacks, &header, &width, &height, &stored);
    channels = stored < 3 ? 1 : 3;
  }
  const std::shared_ptr<stbi_uc> pixels(
      stbi_load_from_callbacks(&kCallbacks, &source, &width, &height, &stored, channels), stbi_image_free);
  if (source.ran_out) refuse("the picture is cut off");
  if (!pixels) refuse("the picture is damaged, cut off or of a rare kind: ", stbi_failure_reason());
  if (width == 0 || height == 0) refuse("the picture has no pixels");
  return {TensorView(DType::kUint8, pixels.get(), {height, width, channels}), pixels};
}

// Turns the pixels upright, crops them if asked, and resizes them as PIL's bilinear filter does.
// Open sizes are filled in.
Tensor resize(const Tensor& pixels, int orientation, int64_t& height, int64_t& width, bool crop) {
  const bool turned = orientation >= 5;
  const Shape own{pixels.shape()[turned ? 1 : 0], pixels.shape()[turned ? 0 : 1]};
  if (height < 0) height = own[0];
  if (width < 0) width = own[1];
  const Shape size{height, width};
  if (size != own)
    print_note(cat("pictures are ", crop ? "cropped and resized" : "stretched", " to the input's size"));

  Shape starts(2);
  Shape ends(2);
  Shape steps(2, 1);
  const bool flipped[] = {orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8,
                          orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7};
  for (int axis = 0; axis < 2; ++axis) {
    const double fitting =
        static_cast<double>(own[1 - axis]) * size[axis] / std::max<int64_t>(size[1 - axis], 1);
    const int64_t kept = crop ? std::clamp<int64_t>(std::llround(fitting), 1, own[axis]) : own[axis];
    starts[axis] = (own[axis] - kept) / 2;
    ends[axis] = starts[axis] + kept;
    if (!flipped[axis]) continue;
    starts[axis] = -1 - starts[axis];
    ends[axis] = -1 - ends[axis];
    steps[axis] = -1;
  }
  return transform(pixels, {}, [&](Builder& builder, Symbol x) {
    const auto pair = [&](const Shape& values) { return builder.constant(TensorView(values, {2})); };
    if (turned) x = builder.op("Transpose", {x}, {{"perm", Shape{1, 0, 2}}});
    x = builder.op("Slice", {x, pair(starts), pair(ends), pair({0, 1}), pair(steps)});
    x = builder.op("Cast", {x}, {{"to", static_cast<int64_t>(DType::kFloat32)}});
    if (size == own) return x;
    return builder.op("Resize", {x, {}, {}, pair(size)},
                      {{"mode", "linear"},
                       {"antialias", int64_t{1}},
                       {"exclude_outside", int64_t{1}},
                       {"axes", Shape{0, 1}}});
  });
}

std::vector<double> per_channel(const char* flag, const std::vector<double>& given, double usual,
                                int64_t channels) {
  if (given.size() <= 1) return std::vector<double>(channels, given.empty() ? usual : given[0]);
  if (std::ssize(given) != channels)
    refuse(flag, " has ", given.size(), " values, for ", counted(channels, "channel"));
  return given;
}

}  // namespace

bool is_picture(std::string_view content) {
  return content.starts_with("\x89PNG") || content.starts_with("\xff\xd8\xff") || content.starts_with("BM");
}

Tensor read_picture(std::string_view content, const Shape& wanted, const PictureOptions& options,
                    bool whole) {
  const Axes axes = find_axes(wanted, options.layout);
  Shape shape = wanted;
  int64_t channels = axes.channels < 0 ? 1 : shape[axes.channels];
  if (channels >= 0 && !counts_channels(channels)) {
    refuse("a picture has 1, 3 or 4 channels, but shape ", wanted, " has ", channels);
  }
  const Tensor resized = resize(decode(content, std::max<int>(channels, 0)), orientation_of(content),
                                shape[axes.height], shape[axes.width], options.resize == "crop");
  channels = resized.shape()[2];
  if (axes.channels >= 0) shape[axes.channels] = channels;
  std::fill(shape.begin(), shape.end() - (axes.channels < 0 ? 2 : 3), 1);

  const std::vector<double> mean = per_channel("--mean", options.mean, 0, channels);
  const std::vector<double> scale = per_channel("--scale", options.scale, 1, channels);
  if (std::all_of(mean.begin(), mean.end(), [](double value) { return value > 0 && value < 1; })) {
    print_note(
        "--mean is taken from pixels of 0 to 255: a mean given for pixels of 0 to 1 needs multiplying by "
        "255");
  }
  Tensor result(DType::kFloat32, shape);
  const float* from = resized.data<float>().data();
  float* to = result.mutable_data<float>().data();
  const int64_t count = result.count() / channels;
  const bool planar = axes.channels < axes.height;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t source = options.bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      const float value = from[pixel * channels + source];
      to[planar ? channel * count + pixel : pixel * channels + channel] =
          static_cast<float>(((whole ? std::round(value) : value) - mean[channel]) * scale[channel]);
    }
  }
  return result;
}

}  // namespace marquet::cli
