// Decodes each of the encodings.

#include <algorithm>
#include <optional>
#include <utility>

#include "base/dims.hpp"
#include "graph/constant.hpp"
#include "graph/convert.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {
namespace {

// The elements that pass through the stack at a time.
constexpr int64_t kDecodedAtOnce = 256;

// In runs of a fixed length, which compilers vectorise.
void dequantize(float* codes, int64_t count, float zero_point, float scale) {
  constexpr int64_t kRun = 16;
  for (; count >= kRun; count -= kRun, codes += kRun) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRun; ++i) codes[i] = (codes[i] - zero_point) * scale;
  }
  for (int64_t i = 0; i < count; ++i) codes[i] = (codes[i] - zero_point) * scale;
}

}  // namespace

class ConstantReader::OfBlocks {
 public:
  explicit OfBlocks(const Blocks& blocks)
      : codes_(*blocks.codes),
        scales_(*blocks.scales),
        zero_point_(static_cast<float>(blocks.zero_point)),
        block_size_(blocks.block_size),
        length_(blocks.codes->shape()[blocks.axis]),
        inner_(element_count(std::span(blocks.codes->shape()).subspan(blocks.axis + 1))) {
    if (blocks.zero_points) zero_points_.emplace(*blocks.zero_points);
  }

  void read(int64_t first, int64_t count, float* target) const {
    codes_.read_floats(first, count, target);
    const int64_t blocks = (length_ - 1) / block_size_ + 1;
    float scales[kDecodedAtOnce];
    float zero_points[kDecodedAtOnce];
    for (int64_t done = 0; done < count;) {
      const int64_t line = (first + done) / inner_;
      const int64_t within = (first + done) % inner_;
      const int64_t along = line % length_;
      const int64_t entry = (line / length_ * blocks + along / block_size_) * inner_ + within;
      // Neighbours share an entry if the blocks lie along the last axis, and otherwise have neighbouring
      // ones.
      int64_t left = std::min(inner_ == 1 ? length_ - along : inner_ - within, count - done);
      int64_t skipped = along % block_size_;
      const int64_t entries =
          std::min(inner_ == 1 ? (skipped + left - 1) / block_size_ + 1 : left, kDecodedAtOnce);
      scales_.read_floats(entry, entries, scales);
      if (zero_points_) {
        zero_points_->read_floats(entry, entries, zero_points);
      } else {
        std::fill_n(zero_points, entries, zero_point_);
      }
      for (int64_t i = 0; i < entries; ++i) {
        const int64_t run = inner_ == 1 ? std::min(block_size_ - std::exchange(skipped, 0), left) : 1;
        dequantize(target + done, run, zero_points[i], scales[i]);
        done += run;
        left -= run;
      }
    }
  }

 private:
  ConstantReader codes_;
  ConstantReader scales_;
  std::optional<ConstantReader> zero_points_;
  float zero_point_;
  int64_t block_size_;
  int64_t length_;
  int64_t inner_;
};

ConstantReader::ConstantReader(const Constant& constant)
    : dtype_(constant.dtype()),
      encoding_(constant.encoding()),
      stored_(constant.stored() ? constant.stored()->hold() : nullptr),
      blocks_(constant.blocks() ? std::make_shared<const OfBlocks>(*constant.blocks()) : nullptr) {}

void ConstantReader::read(int64_t first, int64_t count, void* target) const {
  if (count == 0) return;
  switch (encoding_) {
    case Encoding::kPlain:
      return convert(dtype_, stored() + first * dtype_size(dtype_), dtype_, target, count);
    case Encoding::kPacked:
      return unpack_narrow(stored(), dtype_, first, count, target);
    case Encoding::kFloat16:
      return convert(DType::kFloat16, stored() + first * sizeof(uint16_t), dtype_, target, count);
    case Encoding::kBfloat16:
      return convert(DType::kBfloat16, stored() + first * sizeof(uint16_t), dtype_, target, count);
    case Encoding::kBlocks:
      return blocks_->read(first, count, static_cast<float*>(target));
  }
}

void ConstantReader::read_floats(int64_t first, int64_t count, float* target) const {
  if (dtype_ == DType::kFloat32) return read(first, count, target);
  if (encoding_ == Encoding::kPlain)
    return convert(dtype_, stored() + first * dtype_size(dtype_), DType::kFloat32, target, count);
  std::byte narrow[kDecodedAtOnce];
  for (int64_t done = 0; done < count; done += kDecodedAtOnce) {
    const int64_t run = std::min(kDecodedAtOnce, count - done);
    read(first + done, run, narrow);
    convert(dtype_, narrow, DType::kFloat32, target + done, run);
  }
}

}  // namespace marquet
