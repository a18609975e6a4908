#pragma once

// The trees of a TreeEnsemble node, as its inputs hold them.

#include <span>

#include "graph/graph.hpp"

namespace marquet {

// A reference to a tree or a subtree is a branch's index, or the complement of a leaf's.
constexpr bool is_leaf(int32_t reference) { return reference < 0; }

// A row of the matrix of branches. Its children are leaves or earlier branches, so there is no cycle.
// Several branches may share a child.
struct Branch {
  // The numbers are ONNX's.
  enum Test : int32_t { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kNotEqual, kMember };
  static constexpr int64_t kFields = 5;

  int32_t feature;
  int32_t test;
  int32_t missing_is_true;  // NaN passes kNotEqual even without it.
  int32_t if_true;
  int32_t if_false;
};

enum class Aggregate : uint8_t { kSum, kMin, kMax };

struct Forest {
  enum Input : uint8_t {
    kX,
    kRoots,
    kBranches,
    kSplitStarts,
    kSplits,
    kVoteStarts,
    kVoteTargets,
    kVoteWeights,
    kInputCount,
  };

  // `inputs` are all the node's, of which x is not read. Throws unless every index is in its range.
  Forest(const Node& node, std::span<const TensorRef> inputs);

  // One threshold or, for kMember, any number of members.
  std::span<const double> splits_of(int32_t branch) const {
    return splits.subspan(split_starts[branch], split_starts[branch + 1] - split_starts[branch]);
  }
  int32_t leaf_count() const { return static_cast<int32_t>(vote_starts.size()) - 1; }

  int64_t targets;
  Aggregate aggregate;
  std::span<const int32_t> roots;
  std::span<const Branch> branches;
  std::span<const int32_t> split_starts;
  std::span<const double> splits;
  // Leaf i casts the votes from vote_starts[i] up to vote_starts[i + 1].
  std::span<const int32_t> vote_starts;
  std::span<const int32_t> vote_targets;
  std::span<const double> vote_weights;
};

Aggregate aggregate_of(const Node& node);

// Adds a vote to a score. A minimum or a maximum is NaN until its first vote.
template <class T>
T with_vote(Aggregate aggregate, T score, T weight) {
  if (aggregate == Aggregate::kSum) return score + weight;
  return (aggregate == Aggregate::kMin ? score <= weight : score >= weight) ? score : weight;
}

}  // namespace marquet
