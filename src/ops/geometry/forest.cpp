#include "ops/geometry/forest.hpp"

#include <algorithm>

#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

template <class T>
std::span<const T> rows_of(const TensorRef& tensor) {
  return {tensor.as<const T>(), static_cast<size_t>(tensor.shape()[0])};
}

void check_starts(std::span<const int32_t> starts, size_t count, const char* what) {
  require(!starts.empty() && starts.front() == 0 && starts.back() == static_cast<int64_t>(count) &&
              std::is_sorted(starts.begin(), starts.end()),
          "the starts of the {} must rise from 0 to {}", what, count);
}

}  // namespace

Aggregate aggregate_of(const Node& node) {
  return static_cast<Aggregate>(choice_of(node, "aggregate", {"sum", "min", "max"}));
}

Forest::Forest(const Node& node, std::span<const TensorRef> inputs)
    : targets(node.integer("targets")),
      aggregate(aggregate_of(node)),
      roots(rows_of<int32_t>(inputs[kRoots])),
      branches(rows_of<Branch>(inputs[kBranches])),
      split_starts(rows_of<int32_t>(inputs[kSplitStarts])),
      splits(rows_of<double>(inputs[kSplits])),
      vote_starts(rows_of<int32_t>(inputs[kVoteStarts])),
      vote_targets(rows_of<int32_t>(inputs[kVoteTargets])),
      vote_weights(rows_of<double>(inputs[kVoteWeights])) {
  require(branches.size() < INT32_MAX && vote_starts.size() < INT32_MAX, "there are too many nodes");
  check_starts(split_starts, splits.size(), "splits");
  check_starts(vote_starts, vote_weights.size(), "votes");
  const auto exists = [&](int32_t reference, int64_t end) {
    return is_leaf(reference) ? ~reference < leaf_count() : reference < end;
  };
  for (const int32_t root : roots) require(exists(root, std::ssize(branches)), "there is no root {}", root);
  const int64_t features = node.integer("features");
  for (int32_t i = 0; i < std::ssize(branches); ++i) {
    const Branch& branch = branches[i];
    require(branch.feature >= 0 && branch.feature < features, "branch {} reads feature {} of {}", i,
            branch.feature, features);
    require(branch.test >= 0 && branch.test <= Branch::kMember, "branch {} has the test {}", i, branch.test);
    require(branch.test == Branch::kMember || splits_of(i).size() == 1, "branch {} needs one threshold", i);
    require(exists(branch.if_true, i) && exists(branch.if_false, i),
            "the children of branch {} must be leaves or earlier branches", i);
  }
  for (const int32_t target : vote_targets)
    require(target >= 0 && target < targets, "a leaf votes for target {} of {}", target, targets);
}

}  // namespace marquet
