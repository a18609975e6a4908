// Picture files, decoded a row at a time so that a large one is never held whole.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace marquet::cli {

constexpr int kWhite8 = 255;
constexpr int kWhite16 = 65535;

struct PictureHeader {
  int64_t height = 0;  // As stored, before the orientation is applied.
  int64_t width = 0;
  int channels = 0;  // Grey, grey and alpha, RGB or RGBA.
  int white = kWhite8;
  int orientation = 1;  // EXIF's, from 1 to 8.
};

// Keeps a view of the file's content. Making one reads only the header. A bad file gives InvalidInput.
class Decoder {
 public:
  using TakeRow = std::function<void(std::span<const uint16_t>)>;

  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  const PictureHeader& header() const { return header_; }
  // Hands over each row, from the top, as width x channels samples. It may be called once.
  virtual void decode(const TakeRow& take) = 0;

 protected:
  PictureHeader header_;
};

std::unique_ptr<Decoder> open_jpeg(std::string_view content);
std::unique_ptr<Decoder> open_png(std::string_view content);
std::unique_ptr<Decoder> open_bmp(std::string_view content);

// libjpeg and libpng report an error by a long jump. `calls` must make nothing that has a destructor.
template <class Calls>
bool ends_without_jump(std::jmp_buf& target, const Calls& calls) {
  if (setjmp(target) != 0) return false;
  calls();
  return true;
}

}  // namespace marquet::cli
