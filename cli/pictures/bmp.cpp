// Uncompressed BMP files, whose rows are read where they lie. The libraries that Debian has for them each
// bring a graphics toolkit. The fields are those of Windows' BITMAPCOREHEADER to BITMAPV5HEADER.
#include <algorithm>
#include <array>
#include <vector>

#include "files/bytes.hpp"
#include "pictures/decoder.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr size_t kFileHeaderBytes = 14;
constexpr size_t kCoreHeaderBytes = 12;
constexpr size_t kInfoHeaderBytes = 40;
constexpr size_t kAlphaHeaderBytes = 56;  // The first to hold a mask for alpha.

enum Compression : uint8_t { kPlain = 0, kBitFields = 3, kAlphaBitFields = 6 };

class BmpDecoder final : public Decoder {
 public:
  explicit BmpDecoder(std::string_view content) : content_(content) {
    const size_t header_bytes = field(0, 4);
    const bool is_core = header_bytes == kCoreHeaderBytes;
    if (!is_core && header_bytes < kInfoHeaderBytes)
      refuse("the picture is damaged: its BMP header has {} bytes", header_bytes);
    const int64_t height = is_core ? field(6, 2) : static_cast<int32_t>(field(8, 4));
    is_top_down_ = height < 0;
    header_.height = std::abs(height);
    header_.width = field(4, is_core ? 2 : 4);
    bits_ = field(is_core ? 10 : 14, 2);
    pixels_start_ = little_endian(content, 10, 4);

    const int64_t compression = is_core ? 0 : field(16, 4);
    if (compression != kPlain && compression != kBitFields && compression != kAlphaBitFields)
      refuse("the picture is a compressed BMP file: save it as PNG");
    const size_t header_end = kFileHeaderBytes + header_bytes;
    if (pixels_start_ < header_end) refuse("the picture is damaged: its pixels start inside its header");
    if (bits_ == 1 || bits_ == 2 || bits_ == 4 || bits_ == 8) {
      palette_ = slice(content, header_end, pixels_start_ - header_end);
      colour_bytes_ = is_core ? 3 : 4;
    } else if (bits_ != 16 && bits_ != 24 && bits_ != 32) {
      refuse("the picture is damaged or of a rare kind: it has {} bits a pixel", bits_);
    } else if (compression != kPlain) {
      const int count = compression == kAlphaBitFields || header_bytes >= kAlphaHeaderBytes ? 4 : 3;
      for (int channel = 0; channel < count; ++channel)
        masks_[channel] = field(kInfoHeaderBytes + 4 * channel, 4);
    } else if (bits_ == 16) {
      masks_ = {0x7c00, 0x3e0, 0x1f, 0};
    }
    if (std::count(masks_.begin(), masks_.begin() + 3, 0) > 0)
      refuse("the picture is damaged: a colour has no bits");
    header_.channels = masks_[3] != 0 ? 4 : 3;
  }

  void decode(const TakeRow& take) override {
    const size_t row_bytes = (header_.width * bits_ + 7) / 8;
    const size_t stride = (row_bytes + 3) / 4 * 4;
    std::vector<uint16_t> samples(header_.width * header_.channels);
    for (int64_t y = 0; y < header_.height; ++y) {
      const size_t place = is_top_down_ ? y : header_.height - 1 - y;
      const std::string_view row = slice(content_, pixels_start_ + place * stride, row_bytes);
      uint16_t* sample = samples.data();
      for (int64_t x = 0; x < header_.width; ++x) {
        const uint64_t pixel = bits_ <= 8 ? look_up(row, x) : little_endian(row, x * bits_ / 8, bits_ / 8);
        for (int channel = 0; channel < header_.channels; ++channel) {
          const uint32_t mask = masks_[channel];
          *sample++ = (pixel & mask) * kWhite8 / mask;
        }
      }
      take(samples);
    }
  }

 private:
  int64_t field(size_t offset, size_t size) const {
    return little_endian(content_, kFileHeaderBytes + offset, size);
  }

  // A byte's first pixel is in its highest bits.
  size_t look_up(std::string_view row, int64_t x) const {
    const int64_t bit = x * bits_;
    const size_t index = static_cast<uint8_t>(row[bit / 8] << bit % 8) >> (8 - bits_);
    if (index >= palette_.size() / colour_bytes_)
      refuse("the picture is damaged: its palette has no colour {}", index);
    return little_endian(palette_, index * colour_bytes_, 3);
  }

  std::string_view content_;
  size_t pixels_start_ = 0;
  bool is_top_down_ = false;
  int64_t bits_ = 0;
  std::array<uint32_t, 4> masks_{0xff0000, 0xff00, 0xff, 0};  // Of red, green, blue and alpha.
  std::string_view palette_;
  size_t colour_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_bmp(std::string_view content) { return std::make_unique<BmpDecoder>(content); }

}  // namespace marquet::cli
