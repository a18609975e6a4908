#include "pictures/picture.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "pictures/decoder.hpp"
#include "pictures/pixel_values.hpp"
#include "pictures/resizer.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// Rows and filters take tens of bytes for each pixel of a side.
constexpr int64_t kLongestSide = 1'000'000;

struct Format {
  std::string_view signature;
  std::unique_ptr<Decoder> (*open)(std::string_view content);
};

const Format* format_of(std::string_view content) {
  static constexpr Format kFormats[] = {{"\x89PNG", open_png}, {"\xff\xd8\xff", open_jpeg}, {"BM", open_bmp}};
  for (const Format& format : kFormats) {
    if (content.starts_with(format.signature)) return &format;
  }
  return nullptr;
}

void check_size(const PictureHeader& header, int64_t most_pixels) {
  const std::string size = formatted("the picture is {}x{} pixels", header.width, header.height);
  if (header.width == 0 || header.height == 0) refuse("{}, so it is empty", size);
  if (std::max(header.width, header.height) > kLongestSide)
    throw LimitExceeded(formatted("{}, and no side may be longer than {}", size, kLongestSide));
  if (header.width * header.height > most_pixels)
    throw LimitExceeded(
        formatted("{}, more than {} in all: --limit picture_pixels=N allows more", size, most_pixels));
}

// Which axes of an input hold what. Any others are batch axes.
struct Axes {
  int height;
  int width;
  int channels;  // -1 for grey with no such axis.
};

bool counts_channels(int64_t size) { return size == 1 || size == 3 || size == 4; }

Axes find_axes(const Shape& shape, const std::string& layout) {
  const int rank = std::ssize(shape);
  if (rank < 2) refuse("a picture doesn't fit an input of shape {}: give --shape, such as 1x28x28", shape);
  if (rank == 2) return {0, 1, -1};
  const Axes first{rank - 2, rank - 1, rank - 3};
  const Axes last{rank - 3, rank - 2, rank - 1};
  if (!layout.empty()) return layout == "nchw" ? first : last;
  const bool may_be_first = counts_channels(shape[first.channels]);
  const bool may_be_last = counts_channels(shape[last.channels]);
  if (may_be_first != may_be_last) return may_be_first ? first : last;
  if (rank == 3 && shape[0] < 0 && shape[2] > 0) return {1, 2, -1};
  refuse("shape {} doesn't tell where a picture's 1, 3 or 4 channels go: give --layout or --shape", shape);
}

// How one of the stored picture's two axes lies in the tensor.
struct Placement {
  int axis;
  bool is_reversed;
};

// Of the stored rows, then the stored columns. Cameras store pictures as the sensor lay.
std::array<Placement, 2> placements(int orientation, const Axes& axes) {
  const bool is_turned = orientation >= 5;
  return {{{.axis = is_turned ? axes.width : axes.height,
            .is_reversed = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7},
           {.axis = is_turned ? axes.height : axes.width,
            .is_reversed = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8}}};
}

// The middle of an axis of `own` pixels, where `fitting` of them would keep the picture's aspect.
Extent cropped(int64_t own, double fitting, int64_t size, bool is_reversed) {
  const int64_t kept = std::clamp<int64_t>(std::llround(fitting), 1, own);
  const int64_t margin = (own - kept) / 2;
  return {.start = is_reversed ? own - kept - margin : margin, .count = kept, .size = size};
}

// Puts the resized rows where they belong in the tensor. They are converted in strips: a row is too little to
// repay running an operator, and the whole would take several times the tensor's memory.
class TensorWriter {
 public:
  TensorWriter(const Tensor& tensor, const std::array<Placement, 2>& places, int channel_axis,
               const PixelValues& values)
      : values_(values),
        element_bytes_(dtype_size(tensor.dtype())),
        elements_(static_cast<char*>(tensor.address())) {
    const Shape& shape = tensor.shape();
    const auto walk = [&](Placement place) {
      int64_t stride = element_bytes_;
      for (size_t inner = place.axis + 1; inner < shape.size(); ++inner) stride *= shape[inner];
      if (place.is_reversed) start_ += (shape[place.axis] - 1) * stride;
      return Walk{shape[place.axis], place.is_reversed ? -stride : stride};
    };
    rows_ = walk(places[0]);
    columns_ = walk(places[1]);
    if (channel_axis >= 0) channels_ = walk({channel_axis, false});
  }

  void add_row(std::span<const double> samples) {
    constexpr size_t kStripSamples = 1 << 18;
    strip_.insert(strip_.end(), samples.begin(), samples.end());
    if (++rows_added_ < rows_.count && strip_.size() < kStripSamples) return;
    const Tensor converted = values_.of(strip_);
    strip_.clear();
    const auto* from = static_cast<const char*>(converted.address());
    for (; rows_written_ < rows_added_; ++rows_written_) {
      char* row = elements_ + start_ + rows_written_ * rows_.stride;
      for (int64_t x = 0; x < columns_.count; ++x) {
        for (int64_t channel = 0; channel < channels_.count; ++channel, from += element_bytes_)
          std::memcpy(row + x * columns_.stride + channel * channels_.stride, from, element_bytes_);
      }
    }
  }

 private:
  struct Walk {
    int64_t count = 1;
    int64_t stride = 0;  // In bytes.
  };

  const PixelValues& values_;
  int64_t element_bytes_;
  char* elements_;
  int64_t start_ = 0;  // The offset of the first stored pixel.
  Walk rows_;
  Walk columns_;
  Walk channels_;
  int64_t rows_added_ = 0;
  int64_t rows_written_ = 0;
  std::vector<double> strip_;
};

}  // namespace

bool is_picture(std::string_view content) { return format_of(content) != nullptr; }

Tensor read_picture(std::string_view content, const TensorInfo& input, const Shape& wanted,
                    const InputOptions& options) {
  if (!is_picture(content)) refuse("it is not a PNG, JPEG or BMP file");
  const Axes axes = find_axes(wanted, options.picture.layout);
  const std::unique_ptr<Decoder> decoder = format_of(content)->open(content);
  const PictureHeader& header = decoder->header();
  check_size(header, options.picture.most_pixels);

  Shape shape = wanted;
  std::fill(shape.begin(), shape.end() - (axes.channels < 0 ? 2 : 3), 1);
  if (axes.channels >= 0 && shape[axes.channels] < 0) shape[axes.channels] = header.channels < 3 ? 1 : 3;
  const int64_t channels = axes.channels < 0 ? 1 : shape[axes.channels];
  if (!counts_channels(channels))
    refuse("a picture has 1, 3 or 4 channels, but shape {} has {}", wanted, channels);
  const std::array<Placement, 2> places = placements(header.orientation, axes);
  int64_t& height = shape[places[0].axis];
  int64_t& width = shape[places[1].axis];
  if (height < 0) height = header.height;
  if (width < 0) width = header.width;
  if (height == 0 || width == 0) refuse("shape {} has no room for a picture", wanted);

  Extent rows{.start = 0, .count = header.height, .size = height};
  Extent columns{.start = 0, .count = header.width, .size = width};
  const bool crops = options.picture.resize == "crop";
  if (crops) {
    rows = cropped(header.height, 1.0 * header.width * height / width, height, places[0].is_reversed);
    columns = cropped(header.width, 1.0 * header.height * width / height, width, places[1].is_reversed);
  }
  if (height != header.height || width != header.width)
    print_note(formatted("pictures are {} to the input's size", crops ? "cropped and resized" : "stretched"));

  const PixelValues values(header, channels, input, options.picture, options.quantize);
  const Tensor tensor(values.dtype(), shape);
  TensorWriter writer(tensor, places, axes.channels, values);
  Resizer resizer(rows, columns, channels, [&](std::span<const double> row) { writer.add_row(row); });
  std::vector<uint16_t> converted(header.width * channels);
  decoder->decode([&](std::span<const uint16_t> row) {
    convert_channels(row, header, converted);
    resizer.add_row(converted);
  });
  return values.finish(tensor);
}

}  // namespace marquet::cli
