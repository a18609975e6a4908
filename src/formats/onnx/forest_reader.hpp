#pragma once

// Reads the trees of ai.onnx.ml, which have one form before its opset 5 and another since.

#include "formats/onnx/classical.hpp"
#include "ops/geometry/forest.hpp"

namespace marquet::onnx {

// The arrays of a Forest.
struct Trees {
  int64_t targets = 0;
  std::vector<int32_t> roots{};
  std::vector<Branch> branches{};
  std::vector<int32_t> split_starts{0};
  Reals splits{};
  std::vector<int32_t> vote_starts{0};
  std::vector<int32_t> vote_targets{};
  Reals vote_weights{};
};

// Both throw for a cycle, or an id that stands for nothing.
// The attributes of the votes start with `prefix`, which is "class" or "target".
Trees read_old_trees(Call& call, std::string_view prefix, int64_t targets);
Trees read_trees(Call& call);

// The numbers of attribute KEY or KEY_as_tensor.
Reals list_or_tensor(Call& call, const std::string& key);

// A TreeEnsemble node. `rows` holds float32 or float64.
ValueId tree_scores(Call& call, ValueId rows, const Trees& trees, std::string_view aggregate);

}  // namespace marquet::onnx
