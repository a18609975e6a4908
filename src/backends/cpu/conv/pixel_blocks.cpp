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

using Padding = uint16_t __attribute__((vector_size(16)));

// Writes whole vectors, and so may go past the end.
void fill(uint8_t* to, const uint8_t* end, Padding padding) {
  for (; to < end; to += sizeof(padding)) std::memcpy(to, &padding, sizeof(padding));
}

}  // namespace

PixelBlocks::PixelBlocks(const ConvShape& shape, int64_t most, int64_t shares, int64_t tile_rows)
    : shape_(shape) {
  const auto parts = [&](int64_t size, int64_t longest, int64_t others) {
    const int64_t count = divide_up(size, longest);
    return others % shares == 0 || others * count >= 8 * shares ? count
                                                                : std::min(round_up(count, shares), size);
  };
  if (shape.x.output <= most && shape.y.output > 1) {
    rows_ = divide_up(shape.y.output, parts(shape.y.output, most / shape.x.output, shape.batch));
    pixels_ = shape.x.output;
  } else {
    pixels_ = divide_up(shape.x.output, parts(shape.x.output, most, shape.batch * shape.y.output));
    if (const int64_t whole = round_up(pixels_, tile_rows); whole <= most && whole < shape.x.output)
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
  const int64_t row = staged_x_.input * pixel;
  const int64_t top = block.y * y.stride - y.pad;
  const int64_t left = block.x * x.stride - x.pad;
  const int64_t height = staged_y_.reach(block.rows);
  const Interval down = steps_inside(top, skip_of(y), height, y.input);
  const Interval across = steps_inside(left, skip_of(x), staged_x_.reach(block.pixels), x.input);
  const int32_t zero_point = call.integers->input.zero_point + shift_between(from, storage);
  const auto half = static_cast<uint16_t>(size_of(storage) == 1 ? (zero_point & 0xFF) * 0x101 : zero_point);
  const Padding padding = Padding{} + half;
  const uint8_t* const end = to + (height - 1) * row + staged_x_.reach(block.pixels) * pixel;
  if (down.size() == 0 || across.size() == 0) return fill(to, end, padding);

  // The padding comes first, since it spills over what is copied.
  uint8_t* const inside = to + down.begin * row + across.begin * pixel;
  const int64_t length = across.size() * pixel;
  uint8_t* const last = inside + (down.size() - 1) * row;
  fill(to, inside, padding);
  for (uint8_t* start = inside; length < row && start != last; start += row)
    fill(start + length, start + row, padding);
  fill(last + length, end, padding);

  const Rows<const uint8_t> pixels =
      call.input.bytes(from, block.n, top + down.begin * skip_of(y), left + across.begin * skip_of(x));
  const int64_t pixel_stride = pixels.stride * skip_of(x);
  const int64_t row_stride = call.input.strides.row * size_of(from) * skip_of(y);
  const auto restore = call.integers->kernels->restore;
  if (pixel_stride == shape_.channels * size_of(from)) {
    return restore({pixels.data, row_stride}, from, {down.size(), across.size() * shape_.channels}, storage,
                   {inside, row});
  }
  for (int64_t r = 0; r < down.size(); ++r) {
    restore({pixels.data + r * row_stride, pixel_stride}, from, {across.size(), shape_.channels}, storage,
            {inside + r * row, pixel});
  }
}

}  // namespace marquet::cpu
