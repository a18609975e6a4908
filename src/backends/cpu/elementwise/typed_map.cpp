#include "backends/cpu/elementwise/typed_map.hpp"

#include <algorithm>
#include <cstring>

namespace marquet::cpu {
namespace {

constexpr int kMostOperands = 3;
constexpr int64_t kWidest = 8;
// Short rows are copied into one run of up to kPacked elements, which costs less than finishing part of a
// block, or filling one, for each.
constexpr int64_t kShortRow = 64;
constexpr int64_t kPacked = 512;

// Repeats an element through a block.
void fill_block(const std::byte* element, int bytes, uint64_t* block) {
  const auto repeated = [&]<class T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    const uint64_t word = value * (UINT64_MAX / static_cast<T>(-1));
    for (size_t i = 0; i < kBlockElements * sizeof(T) / sizeof(word); ++i) block[i] = word;
  };
  bytes == 1   ? repeated(uint8_t{})
  : bytes == 2 ? repeated(uint16_t{})
  : bytes == 4 ? repeated(uint32_t{})
               : repeated(uint64_t{});
}

class Mapper {
 public:
  Mapper(const TypedFunction& function, const MappingOf<void>& mapping)
      : function_(function),
        mapping_(mapping),
        operands_(function.operand_bytes[1] == 0   ? 1
                  : function.operand_bytes[2] == 0 ? 2
                                                   : 3) {
    run_.divides_by_zero = &failed_;
  }

  bool failed() const { return failed_; }

  void by_rows() {
    for (int64_t row = 0; row < mapping_.rows; ++row) {
      for (int i = 0; i < operands_; ++i) {
        if (!mapping_.operands[i].repeats) {
          read(i, operand(i, row));
        } else if (row == 0 || mapping_.operands[i].stride != 0) {
          repeat(i, row);
        }
      }
      run(result(row), mapping_.columns);
    }
  }

  void packed(const CopyKernels& copying) {
    alignas(64) std::byte buffers[kMostOperands + 1][kPacked * kWidest];
    const int64_t columns = mapping_.columns;
    const auto copy = [&](const CopyPlane& plane, const std::byte* from, std::byte* to) {
      copying.choose(plane)(plane, from, to);
    };
    // Whole blocks, if so many rows fit.
    const int64_t most = kPacked / columns >= kBlockElements
                             ? kPacked / columns / kBlockElements * kBlockElements
                             : kPacked / columns;
    for (int64_t row = 0; row < mapping_.rows; row += most) {
      const int64_t rows = std::min(most, mapping_.rows - row);
      for (int i = 0; i < operands_; ++i) {
        const TileOperandOf<void>& given = mapping_.operands[i];
        const int64_t bytes = function_.operand_bytes[i];
        if (given.repeats && given.stride == 0) {
          if (row == 0) repeat(i, 0);
        } else if (!given.repeats && given.stride == columns) {
          read(i, operand(i, row));
        } else {
          if (row == 0 || given.stride != 0) {
            copy({rows, columns, bytes, given.stride * bytes, given.repeats ? 0 : bytes, columns * bytes,
                  bytes},
                 operand(i, row), buffers[i]);
          }
          read(i, buffers[i]);
        }
      }
      const bool is_dense = mapping_.result.stride == columns;
      run(is_dense ? result(row) : buffers[kMostOperands], rows * columns);
      if (is_dense) continue;
      const int64_t bytes = function_.result_bytes;
      copy({rows, columns, bytes, columns * bytes, bytes, mapping_.result.stride * bytes, bytes},
           buffers[kMostOperands], result(row));
    }
  }

 private:
  const std::byte* operand(int i, int64_t row) const {
    const TileOperandOf<void>& given = mapping_.operands[i];
    return static_cast<const std::byte*>(given.data) + row * given.stride * function_.operand_bytes[i];
  }
  std::byte* result(int64_t row) const {
    return static_cast<std::byte*>(mapping_.result.data) +
           row * mapping_.result.stride * function_.result_bytes;
  }

  void read(int i, const void* data) {
    run_.operands[i] = data;
    run_.masks[i] = -1;
  }
  void repeat(int i, int64_t row) {
    fill_block(operand(i, row), function_.operand_bytes[i], blocks_[i]);
    run_.operands[i] = blocks_[i];
    run_.masks[i] = 0;
  }

  void run(std::byte* to, int64_t count) {
    const int64_t whole = count / kBlockElements * kBlockElements;
    // The last block overlaps the one before it. If that one overwrites an operand, it goes first, to a
    // buffer.
    const int64_t last = std::min(count, kBlockElements);
    const bool is_buffered = whole < count && (whole == 0 || std::ranges::count(run_.operands, to) > 0);
    if (is_buffered) run_block(count - last, last, blocks_[kMostOperands]);
    run_.result = to;
    run_.count = whole;
    if (whole > 0) function_.run(run_);
    if (whole == count) return;
    to += (count - last) * function_.result_bytes;
    if (is_buffered) {
      std::memcpy(to, blocks_[kMostOperands], last * function_.result_bytes);
    } else {
      run_block(count - last, last, to);
    }
  }

  // A short block is padded with copies of its first element, so it is no harder than its own elements are.
  void run_block(int64_t first, int64_t count, void* to) {
    TypedRun part{.operands = {}, .masks = {}, .result = to, .count = count, .divides_by_zero = &failed_};
    for (int i = 0; i < operands_; ++i) {
      const int bytes = function_.operand_bytes[i];
      const std::byte* from =
          static_cast<const std::byte*>(run_.operands[i]) + (first & run_.masks[i]) * bytes;
      part.operands[i] = from;
      part.masks[i] = run_.masks[i];
      if (run_.masks[i] == 0 || count == kBlockElements) continue;
      fill_block(from, bytes, blocks_[i]);
      if (count > 1) std::memcpy(blocks_[i], from, count * bytes);
      part.operands[i] = blocks_[i];
    }
    function_.run(part);
  }

  alignas(64) uint64_t blocks_[kMostOperands + 1][kBlockElements];
  const TypedFunction& function_;
  const MappingOf<void>& mapping_;
  TypedRun run_{};
  int operands_;
  bool failed_ = false;
};

}  // namespace

bool map_typed(const TypedFunction& function, const MappingOf<void>& mapping, const CopyKernels& copying) {
  Mapper mapper(function, mapping);
  const auto has_one_for_each_row = [](const TileOperandOf<void>& operand) {
    return operand.repeats && operand.stride != 0;
  };
  if (mapping.rows > 1 && mapping.columns <= kShortRow &&
      (mapping.columns % kBlockElements != 0 ||
       std::ranges::any_of(mapping.operands, has_one_for_each_row))) {
    mapper.packed(copying);
  } else {
    mapper.by_rows();
  }
  return !mapper.failed();
}

}  // namespace marquet::cpu
