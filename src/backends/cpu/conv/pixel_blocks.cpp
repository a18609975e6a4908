#include "backends/cpu/conv/pixel_blocks.hpp"

#include <cstring>

#include "backends/cpu/common/quantization.hpp"
#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {
namespace {

// How many inputs apart the staged ones lie.
int64_t skip_of(const ConvAxis& axis) { return axis.kernel == 1 ? axis.stride : 1; }

ConvAxis staged_axis(const ConvAxis& axis, int64_t outputs) {
  ConvAxis staged{0, outputs, axis.kernel, axis.stride / skip_of(axis), axis.dilation, 0};
  staged.input = staged.reach(outputs);
  return staged;
}

void fill(uint8_t* to, int64_t bytes, Storage storage, int32_t value) {
  if (bytes == 0) return;
  if (size_of(storage) == 1 || value == 0) {
    std::memset(to, value, bytes);
    return;
  }
  const uint64_t word = static_cast<uint16_t>(value) * uint64_t{0x0001000100010001};
  for (; bytes >= 8; bytes -= 8, to += 8) std::memcpy(to, &word, 8);
  for (; bytes > 0; bytes -= 2, to += 2) std::memcpy(to, &word, 2);
}

}  // namespace

PixelBlocks::PixelBlocks(const ConvShape& shape, int64_t most, int threads) : shape_(shape) {
  const auto parts = [&](int64_t size, int64_t longest, int64_t others) {
    const int64_t count = divide_up(size, longest);
    return others % threads == 0 || others * count >= 8 * threads ? count
                                                                  : std::min(round_up(count, threads), size);
  };
  if (shape.x.output <= most && shape.y.output > 1) {
    rows_ = divide_up(shape.y.output, parts(shape.y.output, most / shape.x.output, shape.batch));
    pixels_ = shape.x.output;
  } else {
    pixels_ = divide_up(shape.x.output, parts(shape.x.output, most, shape.batch * shape.y.output));
    // Whole tiles, of four rows or six.
    if (const int64_t whole = round_up(pixels_, 12); whole <= most && 4 * whole < shape.x.output)
      pixels_ = whole;
  }
  down_ = divide_up(shape.y.output, rows_);
  across_ = divide_up(shape.x.output, pixels_);
  staged_y_ = staged_axis(shape.y, rows_);
  staged_x_ = staged_axis(shape.x, pixels_);
}

PixelBlock PixelBlocks::operator[](int64_t index) const {
  const int64_t x = index % across_ * pixels_;
  const int64_t y = index / across_ % down_ * rows_;
  return {index / across_ / down_, y, x, std::min(rows_, shape_.y.output - y),
          std::min(pixels_, shape_.x.output - x)};
}

int64_t PixelBlocks::staged_bytes(Storage storage) const {
  const int64_t pixels = checked_mul(staged_y_.input, staged_x_.input);
  return round_up(checked_mul(pixels, shape_.channels * size_of(storage)) + 64, kScratchBytes);
}

void PixelBlocks::stage(const ConvCall& call, Storage from, const PixelBlock& block, Storage storage,
                        uint8_t* to) const {
  const ConvAxis& y = shape_.y;
  const ConvAxis& x = shape_.x;
  const int64_t pixel = shape_.channels * size_of(storage);
  const int64_t left = block.x * x.stride - x.pad;
  const int64_t width = staged_x_.reach(block.pixels);
  const Interval inside = steps_inside(left, skip_of(x), width, x.input);
  const int32_t padding = call.integers->input.zero_point + shift_between(from, storage);
  for (int64_t row = 0; row < staged_y_.reach(block.rows); ++row, to += staged_x_.input * pixel) {
    const int64_t source = block.y * y.stride - y.pad + row * skip_of(y);
    if (source < 0 || source >= y.input || inside.size() == 0) {
      fill(to, width * pixel, storage, padding);
      continue;
    }
    fill(to, inside.begin * pixel, storage, padding);
    fill(to + inside.end * pixel, (width - inside.end) * pixel, storage, padding);
    Rows<const uint8_t> pixels = call.input.bytes(from).from(
        (block.n * y.input + source) * x.input + left + inside.begin * skip_of(x), 0);
    pixels.stride *= skip_of(x);
    call.integers->kernels->restore(pixels, from, {inside.size(), shape_.channels}, storage,
                                    {to + inside.begin * pixel, pixel});
  }
}

}  // namespace marquet::cpu
