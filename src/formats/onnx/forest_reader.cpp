#include "formats/onnx/forest_reader.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/interruption.hpp"

namespace marquet::onnx {
namespace {

std::span<const int64_t> ints_of_length(Call& call, std::string_view key, size_t length) {
  const std::span<const int64_t> list = int_list(call, key);
  expect_length(key, list.size(), length);
  return list;
}

void expect_few_enough(size_t count) {
  if (count >= INT32_MAX) fail(Fault::kLimit, "{} nodes or votes are too many", count);
}

// What both forms say of each node in the same words.
struct NodeLists {
  explicit NodeLists(Call& call)
      : features(int_list(call, "nodes_featureids")),
        if_true(ints_of_length(call, "nodes_truenodeids", size())),
        if_false(ints_of_length(call, "nodes_falsenodeids", size())),
        missing(int_list(call, "nodes_missing_value_tracks_true")) {
    expect_few_enough(size());
    // Hints about speed.
    for (const char* key : {"nodes_hitrates", "nodes_hitrates_as_tensor"}) call.find(key);
  }

  size_t size() const { return features.size(); }

  // Without its children.
  Branch branch(size_t node, int32_t test) const {
    require(features[node] >= 0 && features[node] < INT32_MAX, "a node reads feature {}", features[node]);
    return {.feature = static_cast<int32_t>(features[node]),
            .test = test,
            .missing_is_true = node < missing.size() && missing[node] != 0,
            .if_true = 0,
            .if_false = 0};
  }

  std::span<const int64_t> features;
  std::span<const int64_t> if_true;
  std::span<const int64_t> if_false;
  std::span<const int64_t> missing;
};

// Keeps the branches that the roots lead to, and puts each after its children.
void sort_branches(Trees& trees) {
  constexpr int32_t kUnseen = -1;
  constexpr int32_t kOpen = -2;
  std::vector<int32_t> places(trees.branches.size(), kUnseen);
  const auto renamed = [&](int32_t subtree) { return is_leaf(subtree) ? subtree : places[subtree]; };
  Trees sorted;
  sorted.branches.reserve(trees.branches.size());
  sorted.splits.reserve(trees.splits.size());
  std::vector<int32_t> path;
  for (size_t tree = 0; tree < trees.roots.size(); ++tree) {
    const auto enters = [&](int32_t subtree) {
      if (is_leaf(subtree) || places[subtree] >= 0) return false;
      if (places[subtree] == kOpen) invalid("tree {} has a cycle", tree);
      places[subtree] = kOpen;
      path.push_back(subtree);
      return true;
    };
    enters(trees.roots[tree]);
    while (!path.empty()) {
      const int32_t at = path.back();
      Branch branch = trees.branches[at];
      if (enters(branch.if_true) || enters(branch.if_false)) continue;
      path.pop_back();
      branch.if_true = renamed(branch.if_true);
      branch.if_false = renamed(branch.if_false);
      places[at] = static_cast<int32_t>(sorted.branches.size());
      sorted.branches.push_back(branch);
      for (int32_t i = trees.split_starts[at]; i < trees.split_starts[at + 1]; ++i)
        sorted.splits.push_back(trees.splits[i]);
      sorted.split_starts.push_back(static_cast<int32_t>(sorted.splits.size()));
    }
    trees.roots[tree] = renamed(trees.roots[tree]);
  }
  trees.branches = std::move(sorted.branches);
  trees.split_starts = std::move(sorted.split_starts);
  trees.splits = std::move(sorted.splits);
}

// Finds a node's place in the lists from its tree's id and its own.
class NodeIndex {
 public:
  NodeIndex(std::span<const int64_t> trees, std::span<const int64_t> ids) : ids_(ids), order_(ids.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    const auto is_before = [&](int32_t a, int32_t b) {
      return std::pair(trees[a], ids[a]) < std::pair(trees[b], ids[b]);
    };
    int64_t comparisons = 0;
    if (!std::is_sorted(order_.begin(), order_.end(), is_before))
      std::stable_sort(order_.begin(), order_.end(), interruptible(is_before, comparisons));
    for (auto first = order_.begin(); first != order_.end();) {
      const int64_t tree = trees[*first];
      const auto end = std::find_if(first, order_.end(), [&](int32_t node) { return trees[node] != tree; });
      const auto twice = std::adjacent_find(first, end, std::not_fn(is_before));
      if (twice != end) invalid("tree {} has two nodes {}", tree, ids[*twice]);
      trees_.emplace_back(tree, std::span(first, end));
      roots.push_back(*std::min_element(first, end));
      first = end;
    }
    std::sort(roots.begin(), roots.end());
  }

  int32_t find(int64_t tree, int64_t id) {
    if (trees_.empty() || trees_[latest_].first != tree) {
      const auto found =
          std::ranges::lower_bound(trees_, tree, {}, [](const auto& known) { return known.first; });
      require(found != trees_.end() && found->first == tree, "there is no tree {}", tree);
      latest_ = found - trees_.begin();
    }
    const std::span<const int32_t> nodes = trees_[latest_].second;
    // Most trees number their nodes from 0.
    if (id >= 0 && id < std::ssize(nodes) && ids_[nodes[id]] == id) return nodes[id];
    const auto found = std::ranges::lower_bound(nodes, id, {}, [&](int32_t node) { return ids_[node]; });
    require(found != nodes.end() && ids_[*found] == id, "tree {} has no node {}", tree, id);
    return *found;
  }

  std::vector<int32_t> roots;  // The first node that is listed of each tree.

 private:
  std::span<const int64_t> ids_;
  std::vector<int32_t> order_;
  std::vector<std::pair<int64_t, std::span<const int32_t>>> trees_;
  size_t latest_ = 0;
};

int32_t test_named(std::string_view mode) {
  constexpr std::string_view kModes[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(kModes, mode);
  require(found != std::end(kModes), "there is no mode {} of a node", Quoted{mode});
  return static_cast<int32_t>(found - kModes);
}

int32_t checked_target(const Trees& trees, int64_t target) {
  require(target >= 0 && target < trees.targets, "a leaf votes for target {}, but there are {}", target,
          trees.targets);
  return static_cast<int32_t>(target);
}

int64_t checked_targets(int64_t targets) {
  require(targets > 0 && targets < INT32_MAX, "it can't have {} targets", targets);
  return targets;
}

// `subtrees` has the reference for each node. Old exporters gave branches votes too, which count for nothing.
void read_old_votes(Call& call, std::string_view prefix, NodeIndex& index, std::span<const int32_t> subtrees,
                    Trees& trees) {
  const auto key = [&](const char* name) { return formatted("{}_{}", prefix, name); };
  const std::span<const int64_t> targets = int_list(call, key("ids"));
  const std::span<const int64_t> tree_ids = ints_of_length(call, key("treeids"), targets.size());
  const std::span<const int64_t> node_ids = ints_of_length(call, key("nodeids"), targets.size());
  const Reals weights = list_or_tensor(call, key("weights"));
  expect_length(key("weights"), weights.size(), targets.size());
  expect_few_enough(targets.size());
  std::vector<int32_t> voters(targets.size());
  for (size_t vote = 0; vote < targets.size(); ++vote) {
    voters[vote] = subtrees[index.find(tree_ids[vote], node_ids[vote])];
    if (is_leaf(voters[vote])) ++trees.vote_starts[~voters[vote] + 1];
  }
  std::partial_sum(trees.vote_starts.begin(), trees.vote_starts.end(), trees.vote_starts.begin());
  trees.vote_targets.resize(trees.vote_starts.back());
  trees.vote_weights.resize(trees.vote_starts.back());
  std::vector<int32_t> next = trees.vote_starts;
  for (size_t vote = 0; vote < targets.size(); ++vote) {
    if (!is_leaf(voters[vote])) continue;
    const int32_t place = next[~voters[vote]]++;
    trees.vote_targets[place] = checked_target(trees, targets[vote]);
    trees.vote_weights[place] = weights[vote];
  }
}

template <class T>
ValueId int32_constant(Call& call, const std::vector<T>& values, Shape shape = {}) {
  shape.insert(shape.begin(), std::ssize(values));
  call.surroundings().tensors().admit(DType::kInt32, shape);
  Tensor tensor(DType::kInt32, std::move(shape));
  if (!values.empty()) std::memcpy(tensor.address(), values.data(), tensor.bytes());
  return call.draft().builder.constant(std::move(tensor));
}

}  // namespace

Reals list_or_tensor(Call& call, const std::string& key) {
  const std::span<const double> list = real_list(call, key);
  Reals tensor = tensor_list(call, key + "_as_tensor");
  require(list.empty() || tensor.empty(), "attribute {} is given both as a list and as a tensor",
          Quoted{key});
  if (list.empty()) return tensor;
  return {list.begin(), list.end()};
}

Trees read_old_trees(Call& call, std::string_view prefix, int64_t targets) {
  const NodeLists nodes(call);
  const std::span<const int64_t> tree_ids = ints_of_length(call, "nodes_treeids", nodes.size());
  NodeIndex index(tree_ids, ints_of_length(call, "nodes_nodeids", nodes.size()));
  const std::span<const std::string_view> modes = call.strings_attribute("nodes_modes");
  expect_length("nodes_modes", modes.size(), nodes.size());
  const Reals thresholds = list_or_tensor(call, "nodes_values");
  expect_length("nodes_values", thresholds.size(), nodes.size());

  Trees trees{.targets = checked_targets(targets)};
  std::vector<int32_t> subtrees(nodes.size());
  int32_t leaves = 0;
  int32_t branches = 0;
  for (size_t i = 0; i < nodes.size(); ++i) subtrees[i] = modes[i] == "LEAF" ? ~leaves++ : branches++;
  trees.branches.reserve(branches);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (is_leaf(subtrees[i])) continue;
    Branch& branch = trees.branches.emplace_back(nodes.branch(i, test_named(modes[i])));
    branch.if_true = subtrees[index.find(tree_ids[i], nodes.if_true[i])];
    branch.if_false = subtrees[index.find(tree_ids[i], nodes.if_false[i])];
    trees.splits.push_back(thresholds[i]);
    trees.split_starts.push_back(static_cast<int32_t>(trees.splits.size()));
  }
  for (const int32_t root : index.roots) trees.roots.push_back(subtrees[root]);
  trees.vote_starts.resize(leaves + 1);
  read_old_votes(call, prefix, index, subtrees, trees);
  sort_branches(trees);
  return trees;
}

Trees read_trees(Call& call) {
  Trees trees{.targets = checked_targets(call.int_attribute("n_targets"))};
  trees.vote_weights = tensor_list(call, "leaf_weights");
  const size_t leaves = trees.vote_weights.size();
  expect_few_enough(leaves);
  for (const int64_t target : ints_of_length(call, "leaf_targetids", leaves)) {
    trees.vote_targets.push_back(checked_target(trees, target));
    trees.vote_starts.push_back(static_cast<int32_t>(trees.vote_targets.size()));
  }

  const NodeLists nodes(call);
  const std::span<const int64_t> true_leaves = ints_of_length(call, "nodes_trueleafs", nodes.size());
  const std::span<const int64_t> false_leaves = ints_of_length(call, "nodes_falseleafs", nodes.size());
  const Reals modes = tensor_list(call, "nodes_modes");
  expect_length("nodes_modes", modes.size(), nodes.size());
  const Reals thresholds = tensor_list(call, "nodes_splits");
  expect_length("nodes_splits", thresholds.size(), nodes.size());
  const Reals members = tensor_list(call, "membership_values");
  expect_few_enough(nodes.size() + members.size());
  const auto subtree = [&](int64_t id, bool leaf) {
    require(id >= 0 && static_cast<size_t>(id) < (leaf ? leaves : nodes.size()), "there is no {} {}",
            leaf ? "leaf" : "node", id);
    return static_cast<int32_t>(leaf ? ~id : id);
  };
  size_t member = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    require(modes[i] >= 0 && modes[i] <= int{Branch::kMember}, "there is no mode {} of a node", modes[i]);
    Branch& branch = trees.branches.emplace_back(nodes.branch(i, static_cast<int32_t>(modes[i])));
    branch.if_true = subtree(nodes.if_true[i], true_leaves[i] != 0);
    branch.if_false = subtree(nodes.if_false[i], false_leaves[i] != 0);
    if (branch.test == Branch::kMember) {
      require(member < members.size(), "attribute \"membership_values\" has no set for node {}", i);
      // NaN ends each set.
      for (; member < members.size() && !std::isnan(members[member]); ++member)
        trees.splits.push_back(members[member]);
      ++member;
    } else {
      trees.splits.push_back(thresholds[i]);
    }
    trees.split_starts.push_back(static_cast<int32_t>(trees.splits.size()));
  }
  for (const int64_t root : int_list(call, "tree_roots")) trees.roots.push_back(subtree(root, false));
  sort_branches(trees);
  return trees;
}

ValueId tree_scores(Call& call, ValueId rows, const Trees& trees, std::string_view aggregate) {
  int64_t features = 0;
  for (const Branch& branch : trees.branches) features = std::max<int64_t>(features, branch.feature + 1);
  return call.op(
      Op::kTreeEnsemble,
      {rows, int32_constant(call, trees.roots), int32_constant(call, trees.branches, {Branch::kFields}),
       int32_constant(call, trees.split_starts), real_constant(call, DType::kFloat64, trees.splits),
       int32_constant(call, trees.vote_starts), int32_constant(call, trees.vote_targets),
       real_constant(call, DType::kFloat64, trees.vote_weights)},
      {{"aggregate", std::string(aggregate)}, {"features", features}, {"targets", trees.targets}});
}

}  // namespace marquet::onnx
