#pragma once

// Proves that a value holds the same elements at two places along an axis, as a table of cosines does that
// was made by Concat(angles, angles).

#include <map>
#include <tuple>
#include <vector>

#include "compile/model/simplify/rewriter.hpp"

namespace marquet {

// Serves one sweep.
class Repeats {
 public:
  using Pairs = std::vector<std::pair<int64_t, int64_t>>;

  explicit Repeats(const Rewriter& rewriter) : rewriter_(rewriter) {}

  // Whether, in every run, the value's two slices at each pair of indices on the axis are equal.
  bool hold(ValueId value, int axis, Pairs pairs, int depth = 0);

 private:
  bool follow(const Node& node, int axis, const Pairs& pairs, int depth);
  bool follow_concat(const Node& node, int axis, const Pairs& pairs, int depth);
  bool follow_reshape(const Node& node, int axis, const Pairs& pairs, int depth);
  bool follow_gather_nd(const Node& node, const Pairs& pairs, int depth);

  const Rewriter& rewriter_;
  std::map<std::tuple<ValueId, int, Pairs>, bool> known_;
};

}  // namespace marquet
