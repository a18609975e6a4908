// PNG files, through libpng.
#include <png.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "pictures/decoder.hpp"
#include "pictures/exif.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// The eXIf chunk may follow the pixels, and libpng would then reach it only once they are all decoded.
int orientation_of(std::string_view content) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;  // A chunk's length, name and checksum.
  for (size_t at = kSignatureBytes; at + kFrameBytes <= content.size();) {
    const size_t length = png_get_uint_32(reinterpret_cast<const uint8_t*>(content.data() + at));
    const std::string_view name = content.substr(at + 4, 4);
    if (name == "eXIf") return exif_orientation(content.substr(at + 8, length));
    if (name == "IEND") break;
    at += kFrameBytes + length;
  }
  return 1;
}

class PngDecoder final : public Decoder {
 public:
  explicit PngDecoder(std::string_view content) : unread_(content) {}
  ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  void read_header() {
    header_.orientation = orientation_of(unread_);
    call([&] { png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, ignore_warning); });
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    call([&] {
      png_set_read_fn(png_, this, read_bytes);
      png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
      // Of the optional chunks this keeps only tRNS, so the others take no memory whatever their size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_chunk_malloc_max(png_, PNG_UINT_31_MAX);
      // The caller has limits of its own.
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_read_info(png_, info_);
    });
    const int type = png_get_color_type(png_, info_);
    const bool has_alpha =
        (type & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    header_.height = png_get_image_height(png_, info_);
    header_.width = png_get_image_width(png_, info_);
    header_.channels = ((type & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1) + (has_alpha ? 1 : 0);
    header_.white = png_get_bit_depth(png_, info_) == 16 ? kWhite16 : kWhite8;
  }

  void decode(const TakeRow& take) override {
    int passes = 1;
    call([&] {
      png_set_expand(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    // An interlaced file's last pass is its odd rows, whole. So only the even rows have to wait for it.
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    const int64_t waiting_rows = passes > 1 ? (header_.height + 1) / 2 : 0;
    const auto rows = std::make_unique_for_overwrite<uint8_t[]>((waiting_rows + 1) * row_bytes);
    std::vector<uint16_t> samples(header_.width * header_.channels);
    for (int pass = 1; pass <= passes; ++pass) {
      for (int64_t y = 0; y < header_.height; ++y) {
        uint8_t* row = rows.get() + (passes > 1 && y % 2 == 0 ? y / 2 : waiting_rows) * row_bytes;
        call([&] { png_read_row(png_, row, nullptr); });
        if (pass < passes) continue;
        if (header_.white == kWhite16) {
          for (size_t i = 0; i < samples.size(); ++i) samples[i] = png_get_uint_16(row + 2 * i);
        } else {
          std::copy_n(row, samples.size(), samples.begin());
        }
        take(samples);
      }
    }
    call([&] { png_read_end(png_, nullptr); });
  }

 private:
  [[noreturn]] static void stop(png_structp png, const char* message) {
    auto& decoder = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    std::snprintf(decoder.message_, sizeof decoder.message_, "%s", message);
    std::longjmp(decoder.jump_, 1);
  }

  // Whatever spoils the pixels is an error to libpng.
  static void ignore_warning(png_structp /*png*/, const char* /*message*/) {}

  static void read_bytes(png_structp png, uint8_t* bytes, size_t count) {
    auto& decoder = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    decoder.is_cut_off_ = count > decoder.unread_.size();
    if (decoder.is_cut_off_) png_error(png, "");
    decoder.unread_.remove_prefix(decoder.unread_.copy(reinterpret_cast<char*>(bytes), count));
  }

  template <class Calls>
  void call(const Calls& calls) {
    if (ends_without_jump(jump_, calls)) return;
    if (is_cut_off_) refuse("the picture is cut off");
    refuse("the picture is damaged: {}", message_);
  }

  std::string_view unread_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  bool is_cut_off_ = false;
  char message_[256]{};
  std::jmp_buf jump_{};
};

}  // namespace

std::unique_ptr<Decoder> open_png(std::string_view content) {
  auto decoder = std::make_unique<PngDecoder>(content);
  decoder->read_header();
  return decoder;
}

}  // namespace marquet::cli
