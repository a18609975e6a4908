// TFLite's sparse tensors. A tensor is cut into blocks along some axes, and its axes, followed by those of a
// block, are walked in a given order. Each level of the walk is dense, or lists the indices that are present.

#include <algorithm>
#include <cstring>

#include "base/dims.hpp"
#include "base/message.hpp"
#include "formats/tflite/model_file.hpp"
#include "formats/tflite/schema.hpp"

namespace marquet::tflite {
namespace {

struct Level {
  bool compressed = false;
  int64_t size = 0;
  int64_t stride = 0;  // In the dense tensor.
  Ints segments;       // Where the indices under each position of the level above start.
  Ints indices;
};

Ints read_list(const Table& level, Union field) {
  const int kind = level.kind(field);
  const Table list = level.member(field, kind);
  switch (kind) {
    case 1:
      return list.integers(List<int32_t>{0});
    case 2:
      return list.integers(List<uint16_t>{0});
    case 3:
      return list.integers(List<uint8_t>{0});
    default:
      invalid("a compressed axis has no list of indices");
  }
}

std::vector<Level> read_levels(const Table& sparsity, const Shape& shape) {
  const Ints order = sparsity.integers(schema::sparsity::kTraversalOrder);
  const Ints blocked = sparsity.integers(schema::sparsity::kBlockMap);
  const std::vector<Table> tables = sparsity[schema::sparsity::kLevels];
  const size_t rank = shape.size();
  require(blocked.size() <= rank && order.size() == rank + blocked.size() && tables.size() == order.size(),
          "its sparsity doesn't describe every axis");

  std::vector<size_t> level_of(order.size(), order.size());
  for (size_t level = 0; level < order.size(); ++level) {
    require(order[level] >= 0 && order[level] < std::ssize(order) && level_of[order[level]] == order.size(),
            "its sparsity's traversal order is not a permutation");
    level_of[order[level]] = level;
  }
  std::vector<Level> levels(order.size());
  const Dims strides = row_major_strides(shape);
  for (size_t axis = 0; axis < rank; ++axis) {
    levels[level_of[axis]].size = shape[axis];
    levels[level_of[axis]].stride = strides[axis];
  }
  for (size_t block = 0; block < blocked.size(); ++block) {
    require(blocked[block] >= 0 && blocked[block] < std::ssize(shape), "its block axis is outside its shape");
    Level& outer = levels[level_of[blocked[block]]];
    Level& inner = levels[level_of[rank + block]];
    inner.size = tables[level_of[rank + block]][schema::sparse_level::kDenseSize];
    require(inner.size > 0 && outer.size % inner.size == 0, "its blocks don't divide its shape");
    inner.stride = outer.stride;
    outer.size /= inner.size;
    outer.stride *= inner.size;
  }
  for (size_t level = 0; level < levels.size(); ++level) {
    levels[level].compressed = tables[level][schema::sparse_level::kFormat] != 0;
    if (!levels[level].compressed) continue;
    levels[level].segments = read_list(tables[level], schema::sparse_level::kSegments);
    levels[level].indices = read_list(tables[level], schema::sparse_level::kIndices);
  }
  return levels;
}

// The number of stored elements, once every list has been found to fit the level above it.
int64_t checked_count(const std::vector<Level>& levels) {
  int64_t positions = 1;
  for (const Level& level : levels) {
    if (!level.compressed) {
      positions = checked_mul(positions, level.size);
      continue;
    }
    const Ints& segments = level.segments;
    require(std::ssize(segments) == positions + 1 && segments.front() == 0 &&
                std::is_sorted(segments.begin(), segments.end()) &&
                segments.back() == std::ssize(level.indices),
            "its sparse segments don't fit its indices");
    for (const int64_t index : level.indices) {
      require(index >= 0 && index < level.size, "its sparse index {} is outside the size {}", index,
              level.size);
    }
    positions = std::ssize(level.indices);
  }
  return positions;
}

void spread(std::span<const Level> levels, int64_t position, const std::byte* stored, std::byte* dense,
            int64_t element_size) {
  if (levels.empty()) {
    std::memcpy(dense, stored + position * element_size, element_size);
    return;
  }
  const Level& level = levels.front();
  const int64_t first = level.compressed ? level.segments[position] : position * level.size;
  const int64_t end = level.compressed ? level.segments[position + 1] : first + level.size;
  for (int64_t below = first; below < end; ++below) {
    const int64_t index = level.compressed ? level.indices[below] : below - first;
    spread(levels.subspan(1), below, stored, dense + index * level.stride * element_size, element_size);
  }
}

}  // namespace

void densify(const Table& sparsity, std::span<const std::byte> stored, const Tensor& dense) {
  if (dense.count() == 0) return;
  const std::vector<Level> levels = read_levels(sparsity, dense.shape());
  const int64_t element_size = dtype_size(dense.dtype());
  const int64_t needed = checked_mul(checked_count(levels), element_size);
  require(std::ssize(stored) == needed, "its buffer has {} bytes, but its sparsity needs {}", stored.size(),
          needed);
  spread(levels, 0, stored.data(), static_cast<std::byte*>(dense.address()), element_size);
}

}  // namespace marquet::tflite
