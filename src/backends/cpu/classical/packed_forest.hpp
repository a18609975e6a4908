#pragma once

// A forest in the form that is quick to descend.
//
// Every test becomes comparisons of one kind, `x >= least`, each of which sends NaN to a side of its own
// choice. A set, or a chain of tests for equality, becomes a binary search. A node's two children are
// neighbours, so a comparison's outcome is added to an index, and nothing branches. A leaf leads to itself,
// so several descents go in step until all have ended.

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/geometry/forest.hpp"

namespace marquet::cpu {

// Descents that go in step. One step's latency is about that of eight steps' instructions.
inline constexpr int kDescents = 8;

// Where a row takes many steps for each float32 feature that the trees read, its features first become
// *keys*: integers in the same order. A feature has a column of keys with NaN as the least, one with NaN as
// the greatest, or both. A node is then one word,
//
//     first child (20 bits) | 2^32 - the least key that leads to the second (32) | column (12)
//
// and adding the key to the middle field carries into the child. A leaf has its votes in that field, and
// reads column 0, whose key is 0.
namespace keyed {

inline constexpr int kColumnBits = 12;
inline constexpr int kChildShift = kColumnBits + 32;
inline constexpr uint64_t kColumnMask = (1 << kColumnBits) - 1;

struct Column {
  uint32_t feature;
  uint32_t missing;  // NaN's key.
};

// Of a float32's bits, or a vector of them. Both zeros have the same key.
template <class Bits>
Bits key_of(Bits bits, uint32_t missing) {
  constexpr uint32_t kSign = 0x80000000;
  constexpr uint32_t kInfinity = 0x7F800000;
  const Bits magnitude = bits & ~kSign;
  const Bits negative = 0 - (bits >> 31);
  const Bits is_nan = 0 - ((kInfinity - magnitude) >> 31);
  return ((kSign + ((magnitude ^ negative) - negative)) & ~is_nan) | (missing & is_nan);
}

}  // namespace keyed

// A node that reads its feature where it lies. The next node is `link ^ (x >= least)`, with -x in place of x
// if `link` is odd, which is how NaN reaches the second child. A leaf's `least` is a NaN that has all of its
// high 32 bits set, and its votes in the others.
struct DirectNode {
  static constexpr uint64_t kLeaf = 0xFFFFFFFF00000000;

  uint64_t least;  // A double's bits.
  uint32_t feature;
  uint32_t link;
};

// What the 32 bits of a leaf's votes are.
enum class Votes : uint8_t {
  kInline,  // A float32 to add to the one target of its tree.
  kDense,   // The place in `weights` of a term for each target.
  kSparse,  // The place of its first vote in `weights` and `vote_targets`.
};

struct PackedForest {
  // Marks a leaf's last vote in `vote_targets`.
  static constexpr uint32_t kLastVote = 0x80000000;
  // Dense votes are whole vectors of this size.
  static constexpr int64_t kVectorBytes = 16;

  bool is_keyed() const { return !columns.empty(); }

  int64_t trees = 0;
  int64_t targets = 0;
  int64_t width = 0;  // Of a row of scores while it is summed. At least `targets`.
  Aggregate aggregate = Aggregate::kSum;
  int64_t steps = 0;  // The sum of the trees' heights.
  int64_t bytes = 0;  // Of the nodes.

  std::shared_ptr<void> nodes;  // Words or DirectNodes.
  std::vector<uint32_t> roots;  // The last is repeated, up to a multiple of kDescents.
  // If it is keyed: where the indices of each kDescents trees count from.
  std::vector<uint32_t> bases;
  std::vector<keyed::Column> columns;

  Votes votes = Votes::kSparse;
  std::vector<uint32_t> tree_targets;
  std::vector<uint32_t> vote_targets;
  std::shared_ptr<void> weights;  // Of the features' type.
};

// For features of this type. Null if one row might take so long that it has to be interruptible.
std::shared_ptr<PackedForest> pack_forest(const Forest& forest, DType dtype);

}  // namespace marquet::cpu
