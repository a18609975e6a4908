// JPEG files, through libjpeg-turbo.
#include <algorithm>
#include <cstdio>
#include <vector>

// These two need <cstdio>, and this order.
#include <jpeglib.h>
//
#include <jerror.h>

#include "pictures/decoder.hpp"
#include "pictures/exif.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

// Each scan of a progressive file passes over the whole picture. Encoders write about ten.
constexpr int kMostScans = 500;

class JpegDecoder final : public Decoder {
 public:
  explicit JpegDecoder(std::string_view content) : content_(content) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0 && !of(info).warning_is_harmless()) stop(info);
    };
    progress_.progress_monitor = [](j_common_ptr info) {
      if (of(info).info_.input_scan_number > kMostScans) stop(info);
    };
  }
  ~JpegDecoder() override { jpeg_destroy_decompress(&info_); }

  void read_header() {
    call([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(content_.data()), content_.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, UINT16_MAX);
      jpeg_read_header(&info_, TRUE);
    });
    if (info_.out_color_space == JCS_UNKNOWN)
      refuse("the picture has {} channels, so it is not grey, RGB or CMYK", info_.num_components);
    header_ = {.height = info_.image_height,
               .width = info_.image_width,
               .channels = info_.out_color_space == JCS_GRAYSCALE ? 1 : 3,
               .orientation = orientation()};
  }

  void decode(const TakeRow& take) override {
    call([&] { jpeg_start_decompress(&info_); });
    for (const jpeg_component_info& channel : std::span(info_.comp_info, info_.num_components)) {
      // A channel gets its table from the first scan that holds it.
      if (channel.quant_table == nullptr) refuse("the picture is cut off: a channel has no data");
    }
    std::vector<uint8_t> stored(header_.width * info_.output_components);
    std::vector<uint16_t> row(header_.width * header_.channels);
    for (int64_t y = 0; y < header_.height; ++y) {
      uint8_t* start = stored.data();
      call([&] { jpeg_read_scanlines(&info_, &start, 1); });
      if (info_.out_color_space == JCS_CMYK) {
        // Inks are stored inverted, as Photoshop writes them.
        for (size_t i = 0; i < row.size(); ++i)
          row[i] = (stored[i / 3 * 4 + i % 3] * stored[i / 3 * 4 + 3] + kWhite8 / 2) / kWhite8;
      } else {
        std::copy(stored.begin(), stored.end(), row.begin());
      }
      take(row);
    }
    call([&] { jpeg_finish_decompress(&info_); });
  }

 private:
  static JpegDecoder& of(j_common_ptr info) { return *static_cast<JpegDecoder*>(info->client_data); }
  [[noreturn]] static void stop(j_common_ptr info) { std::longjmp(of(info).jump_, 1); }

  template <class Calls>
  void call(const Calls& calls) {
    if (ends_without_jump(jump_, calls)) return;
    if (info_.input_scan_number > kMostScans)
      throw LimitExceeded(formatted("the picture has more than {} scans", kMostScans));
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (errors_.msg_code == JWRN_JPEG_EOF) refuse("the picture is cut off");
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message);
    refuse("the picture is damaged or of a rare kind: {}", message);
  }

  // After most warnings, libjpeg makes up the pixels that it can't decode.
  bool warning_is_harmless() const {
    if (errors_.msg_code == JWRN_EXTRANEOUS_DATA) return info_.input_scan_number == 0 || skipped_padding();
    return errors_.msg_code == JWRN_JFIF_MAJOR || errors_.msg_code == JWRN_NOT_SEQUENTIAL;
  }

  // Cameras pad a scan to a whole word, or with zeros. Other data left over show that decoding went astray.
  bool skipped_padding() const {
    constexpr size_t kLongestWord = 8;
    const size_t count = errors_.msg_parm.i[0];
    const std::string_view read = content_.substr(0, content_.size() - info_.src->bytes_in_buffer);
    return count < kLongestWord || read.size() - read.find_last_not_of('\0') > count;
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view segment(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (segment.starts_with(kExifPrefix)) return exif_orientation(segment.substr(kExifPrefix.size()));
    }
    return 1;
  }

  std::string_view content_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf jump_{};
};

}  // namespace

std::unique_ptr<Decoder> open_jpeg(std::string_view content) {
  auto decoder = std::make_unique<JpegDecoder>(content);
  decoder->read_header();
  return decoder;
}

}  // namespace marquet::cli
