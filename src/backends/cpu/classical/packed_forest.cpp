#include "backends/cpu/classical/packed_forest.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string_view>

#include "backends/cpu/common/weights.hpp"
#include "base/growing_map.hpp"
#include "base/interruption.hpp"
#include "base/message.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

// No number is at least this.
constexpr double kNever = std::numeric_limits<double>::quiet_NaN();

// The least number that is greater.
double just_above(double x) { return x < INFINITY ? std::nextafter(x, INFINITY) : kNever; }

// Applies `join` from the leaves up, and gives each tree's result.
template <class OfLeaf, class Join>
std::vector<int32_t> fold_trees(const Forest& forest, OfLeaf of_leaf, Join join) {
  std::vector<int32_t> results(forest.branches.size());
  const auto result = [&](int32_t at) { return is_leaf(at) ? of_leaf(~at) : results[at]; };
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = join(result(forest.branches[i].if_true), result(forest.branches[i].if_false));
  std::vector<int32_t> of_trees(forest.roots.size());
  std::transform(forest.roots.begin(), forest.roots.end(), of_trees.begin(), result);
  return of_trees;
}

// Packs the leaves' votes. Zeros are left out of sums, and leaves of one and the same vote share it.
class VotePacker {
 public:
  VotePacker(const Forest& forest, DType dtype, PackedForest& packed)
      : forest_(forest), packed_(packed), of_leaves(forest.leaf_count()) {
    if (sums() && dtype == DType::kFloat32 && pack_inline()) return;
    const int64_t lanes = PackedForest::kVectorBytes / dtype_size(dtype);
    const int64_t dense_width = (forest.targets + lanes - 1) / lanes * lanes;
    const bool is_dense = sums() && suits_dense(dense_width, lanes);
    packed.votes = is_dense ? Votes::kDense : Votes::kSparse;
    // A leaf with no vote has one for a spare target.
    packed.width = is_dense ? dense_width : forest.targets + 1;
    pack_tables();
    packed.weights = allocate_weights(std::ssize(weights_) * dtype_size(dtype));
    convert(DType::kFloat64, weights_.data(), dtype, packed.weights.get(), std::ssize(weights_));
  }

 private:
  bool sums() const { return forest_.aggregate == Aggregate::kSum; }

  // Valid until the next call.
  std::span<const int32_t> votes_of(int32_t leaf) {
    votes_.clear();
    for (int32_t vote = forest_.vote_starts[leaf]; vote < forest_.vote_starts[leaf + 1]; ++vote) {
      if (!sums() || forest_.vote_weights[vote] != 0) votes_.push_back(vote);
    }
    return votes_;
  }

  bool pack_inline() {
    constexpr int32_t kNoTarget = -1;
    constexpr int32_t kSeveral = -2;
    std::vector<int32_t> targets(of_leaves.size());
    for (int32_t leaf = 0; leaf < forest_.leaf_count(); ++leaf) {
      const std::span<const int32_t> votes = votes_of(leaf);
      if (votes.size() > 1) return false;
      targets[leaf] = votes.empty() ? kNoTarget : forest_.vote_targets[votes[0]];
      of_leaves[leaf] =
          votes.empty() ? 0 : std::bit_cast<uint32_t>(static_cast<float>(forest_.vote_weights[votes[0]]));
    }
    const auto common = [](int32_t a, int32_t b) {
      return a == kNoTarget || a == b ? b : b == kNoTarget ? a : kSeveral;
    };
    for (const int32_t target : fold_trees(forest_, [&](int32_t leaf) { return targets[leaf]; }, common)) {
      if (target == kSeveral) return false;
      packed_.tree_targets.push_back(std::max(target, 0));
    }
    packed_.votes = Votes::kInline;
    packed_.width = forest_.targets;
    return true;
  }

  // A vector of dense terms takes about as long as one sparse vote, and a count of votes that varies costs a
  // mispredicted branch, which is worth several more.
  bool suits_dense(int64_t width, int64_t lanes) {
    constexpr int64_t kVectorsPerBranch = 4;
    int64_t votes = 0;
    for (int32_t leaf = 0; leaf < forest_.leaf_count(); ++leaf) {
      const std::span<const int32_t> cast = votes_of(leaf);
      // Two terms for one target would be rounded in another order.
      const auto is_unordered = [&](int32_t a, int32_t b) {
        return forest_.vote_targets[a] >= forest_.vote_targets[b];
      };
      if (std::adjacent_find(cast.begin(), cast.end(), is_unordered) != cast.end()) return false;
      votes += std::ssize(cast);
    }
    const int64_t leaves = forest_.leaf_count();
    return width * leaves < INT32_MAX && width / lanes * leaves <= 2 * votes + kVectorsPerBranch * leaves;
  }

  void pack_tables() {
    struct Known {
      int64_t target;
      double weight;
    };
    // The keys point into it.
    std::deque<Known> singles;
    GrowingMap<std::string_view, uint32_t> places;
    for (int32_t leaf = 0; leaf < forest_.leaf_count(); ++leaf) {
      const std::span<const int32_t> votes = votes_of(leaf);
      of_leaves[leaf] = static_cast<uint32_t>(weights_.size());
      count_work(packed_.votes == Votes::kDense ? packed_.width : 1);
      if (votes.size() == 1) {
        const Known& vote = singles.emplace_back(
            Known{.target = forest_.vote_targets[votes[0]], .weight = forest_.vote_weights[votes[0]]});
        const auto [place, is_new] =
            places.try_emplace({reinterpret_cast<const char*>(&vote), sizeof(vote)}, of_leaves[leaf]);
        of_leaves[leaf] = place;
        if (!is_new) {
          singles.pop_back();
          continue;
        }
      }
      packed_.votes == Votes::kDense ? add_dense(votes) : add_sparse(votes);
    }
  }

  void add_dense(std::span<const int32_t> votes) {
    const size_t first = weights_.size();
    weights_.resize(first + packed_.width);
    for (const int32_t vote : votes)
      weights_[first + forest_.vote_targets[vote]] = forest_.vote_weights[vote];
  }

  void add_sparse(std::span<const int32_t> votes) {
    for (const int32_t vote : votes) {
      weights_.push_back(forest_.vote_weights[vote]);
      packed_.vote_targets.push_back(forest_.vote_targets[vote]);
    }
    if (votes.empty()) {
      weights_.push_back(0);
      packed_.vote_targets.push_back(static_cast<uint32_t>(forest_.targets));
    }
    packed_.vote_targets.back() |= PackedForest::kLastVote;
  }

  const Forest& forest_;
  PackedForest& packed_;
  std::vector<int32_t> votes_;
  std::vector<double> weights_;

 public:
  std::vector<uint32_t> of_leaves;
};

struct Comparison {
  enum class Kind : uint8_t { kLeaf, kMissingFirst, kMissingSecond };

  double least = kNever;
  uint32_t feature_or_votes = 0;
  uint32_t link = 0;  // The first child's index, which is even, or a leaf's own.
  Kind kind = Kind::kLeaf;
};

// Turns branches into comparisons, one tree after another, depth first.
class Layout {
 public:
  Layout(const Forest& forest, std::span<const uint32_t> leaf_votes)
      : forest_(forest), leaf_votes_(leaf_votes), placed_(forest.branches.size(), kNowhere) {
    const auto continues = [&](const Branch& branch) { return may_continue(branch); };
    if (std::any_of(forest.branches.begin(), forest.branches.end(), continues)) find_equal_subtrees();
    nodes.reserve(2 * (forest.branches.size() + forest.roots.size()));
    for (const int32_t root : forest.roots) {
      roots.push_back(add_pair());
      nodes.back().link = roots.back() + 1;
      pending_.emplace_back(roots.back(), root);
      while (!pending_.empty()) {
        const auto [slot, subtree] = pending_.back();
        pending_.pop_back();
        place(slot, subtree);
      }
      check_interruption();
    }
  }

  std::vector<Comparison> nodes;
  std::vector<uint32_t> roots;

 private:
  static constexpr uint32_t kNowhere = UINT32_MAX;

  // What a binary search decides. Its bounds cut the numbers into intervals, of which the odd are members.
  struct Search {
    uint32_t feature;
    int32_t if_member;
    int32_t otherwise;
    bool missing_is_member;
    std::vector<double> bounds{};
  };

  static bool tests_membership(const Branch& branch) {
    return branch.test == Branch::kEqual || branch.test == Branch::kMember;
  }

  bool may_continue(const Branch& branch) const {
    if (!tests_membership(branch) || is_leaf(branch.if_false)) return false;
    const Branch& next = forest_.branches[branch.if_false];
    return tests_membership(next) && next.feature == branch.feature;
  }

  // Exporters write a set as a chain of tests for equality, each with its own copy of the members' subtree.
  void find_equal_subtrees() {
    parents_.resize(forest_.branches.size());
    std::vector<std::array<int64_t, 4>> descriptions(forest_.branches.size());
    GrowingMap<std::string_view, int32_t> firsts;
    for (int32_t i = 0; i < std::ssize(forest_.branches); ++i) {
      const Branch& branch = forest_.branches[i];
      const int64_t split =
          branch.test == Branch::kMember ? i : std::bit_cast<int64_t>(forest_.splits_of(i)[0]);
      descriptions[i] = {int64_t{branch.feature} << 8 | branch.test << 1 | (branch.missing_is_true != 0),
                         split, identity_of(branch.if_true), identity_of(branch.if_false)};
      const std::string_view key(reinterpret_cast<const char*>(&descriptions[i]), sizeof(descriptions[i]));
      first_equal_.push_back(firsts.try_emplace(key, i).first);
      for (const int32_t child : {branch.if_true, branch.if_false}) {
        if (!is_leaf(child)) ++parents_[child];
      }
    }
  }

  // The same for subtrees of one tree that vote alike.
  int64_t identity_of(int32_t subtree) const {
    return is_leaf(subtree) ? ~int64_t{leaf_votes_[~subtree]} : first_equal_[subtree];
  }

  uint32_t add_pair() {
    if (nodes.size() > INT32_MAX) fail(Fault::kLimit, "the trees have too many nodes");
    nodes.resize(nodes.size() + 2);
    return static_cast<uint32_t>(nodes.size() - 2);
  }

  // Returns the index of the first child.
  uint32_t compare(uint32_t slot, uint32_t feature, double least, bool missing_is_second) {
    const uint32_t link = add_pair();
    nodes[slot] = {
        .least = least,
        .feature_or_votes = feature,
        .link = link,
        .kind = missing_is_second ? Comparison::Kind::kMissingSecond : Comparison::Kind::kMissingFirst};
    return link;
  }

  void place(uint32_t slot, int32_t subtree) {
    if (is_leaf(subtree)) {
      nodes[slot] = {.feature_or_votes = leaf_votes_[~subtree], .link = slot};
    } else if (placed_[subtree] != kNowhere) {
      nodes[slot] = nodes[placed_[subtree]];
    } else {
      placed_[subtree] = slot;
      forest_.branches[subtree].test < Branch::kEqual ? place_threshold(slot, subtree)
                                                      : place_set(slot, subtree);
    }
  }

  void place_threshold(uint32_t slot, int32_t index) {
    const Branch& branch = forest_.branches[index];
    const double split = forest_.splits_of(index)[0];
    // No number passes a test against NaN.
    const bool second_is_true =
        branch.test == Branch::kAtLeast || branch.test == Branch::kAbove || std::isnan(split);
    const bool split_is_second = branch.test == Branch::kAtLeast || branch.test == Branch::kBelow;
    const double least = split_is_second && !std::isnan(split) ? split : just_above(split);
    const uint32_t link =
        compare(slot, branch.feature, least, (branch.missing_is_true != 0) == second_is_true);
    pending_.emplace_back(link + 1, second_is_true ? branch.if_true : branch.if_false);
    pending_.emplace_back(link, second_is_true ? branch.if_false : branch.if_true);
  }

  void place_set(uint32_t slot, int32_t index) {
    const Branch& first = forest_.branches[index];
    Search search{.feature = static_cast<uint32_t>(first.feature),
                  .if_member = first.if_true,
                  .otherwise = first.if_false,
                  .missing_is_member = false};
    std::vector<double> members;
    for (;; index = search.otherwise) {
      const Branch& branch = forest_.branches[index];
      for (const double member : forest_.splits_of(index)) {
        if (!std::isnan(member)) members.push_back(member);
      }
      search.otherwise = branch.if_false;
      search.missing_is_member |= branch.missing_is_true != 0;
      // A shared tail would be copied for each of its parents.
      if (!may_continue(branch) || parents_[branch.if_false] > 1 ||
          identity_of(forest_.branches[branch.if_false].if_true) != identity_of(first.if_true)) {
        break;
      }
    }
    if (first.test == Branch::kNotEqual) {
      std::swap(search.if_member, search.otherwise);
      search.missing_is_member = false;
    }
    std::sort(members.begin(), members.end());
    members.erase(std::unique(members.begin(), members.end()), members.end());
    for (const double member : members)
      search.bounds.insert(search.bounds.end(), {member, just_above(member)});
    if (members.empty()) search.bounds.push_back(kNever);
    place_search(slot, search, 0, search.bounds.size());
  }

  // Decides among the intervals from `first` to `last`. NaN goes to interval 0 or 1.
  void place_search(uint32_t slot, const Search& search, size_t first, size_t last) {
    if (first == last) {
      pending_.emplace_back(slot, first % 2 == 1 ? search.if_member : search.otherwise);
      return;
    }
    const size_t middle = (first + last) / 2;
    const uint32_t link =
        compare(slot, search.feature, search.bounds[middle], search.missing_is_member && middle == 0);
    place_search(link, search, first, middle);
    place_search(link + 1, search, middle + 1, last);
  }

  const Forest& forest_;
  std::span<const uint32_t> leaf_votes_;
  std::vector<uint32_t> placed_;  // For each branch, a node that stands for it.
  std::vector<std::pair<uint32_t, int32_t>> pending_;
  std::vector<int32_t> first_equal_;
  std::vector<int32_t> parents_;
};

// The least key of a float32 that is at least this.
uint32_t least_key(double least) {
  if (std::isnan(least)) return keyed::key_of(std::bit_cast<uint32_t>(INFINITY), 0) + 1;
  const auto nearest = static_cast<float>(least);
  return keyed::key_of(std::bit_cast<uint32_t>(nearest), 0) + (nearest < least ? 1 : 0);
}

// False if a field would overflow, or if making the keys would take longer than they save.
bool pack_keyed(const Layout& layout, PackedForest& packed) {
  constexpr double kStepsPerKey = 1.5;
  constexpr uint32_t kMostNodes = 1 << (64 - keyed::kChildShift);
  std::vector<keyed::Column> columns(1);
  std::vector<uint32_t> bases;
  GrowingMap<uint64_t, uint32_t> column_numbers;
  std::vector<uint64_t> words(layout.nodes.size());
  uint32_t base = 0;
  for (size_t tree = 0; tree < layout.roots.size(); tree += kDescents) {
    const size_t end = tree + kDescents < layout.roots.size() ? layout.roots[tree + kDescents] : words.size();
    if (end - base > kMostNodes) base = layout.roots[tree];
    if (end - base > kMostNodes) return false;
    bases.push_back(base);
    for (size_t i = layout.roots[tree]; i < end; ++i) {
      const Comparison& node = layout.nodes[i];
      if (node.link < base) return false;
      uint32_t middle = node.feature_or_votes;
      uint32_t column = 0;
      if (node.kind != Comparison::Kind::kLeaf) {
        const keyed::Column read{.feature = node.feature_or_votes,
                                 .missing = node.kind == Comparison::Kind::kMissingSecond ? UINT32_MAX : 0};
        const auto [number, is_new] =
            column_numbers.try_emplace(std::bit_cast<uint64_t>(read), static_cast<uint32_t>(columns.size()));
        if (is_new) columns.push_back(read);
        if (number > keyed::kColumnMask || number * kStepsPerKey > static_cast<double>(packed.steps))
          return false;
        column = number;
        middle = 0 - least_key(node.least);
      }
      words[i] =
          uint64_t{node.link - base} << keyed::kChildShift | uint64_t{middle} << keyed::kColumnBits | column;
    }
  }
  packed.columns = std::move(columns);
  packed.bases = std::move(bases);
  packed.bytes = std::ssize(words) * int64_t{sizeof(uint64_t)};
  packed.nodes = allocate_weights(packed.bytes);
  std::copy(words.begin(), words.end(), static_cast<uint64_t*>(packed.nodes.get()));
  return true;
}

DirectNode direct_node(const Comparison& node) {
  if (node.kind == Comparison::Kind::kLeaf)
    return {.least = DirectNode::kLeaf | node.feature_or_votes, .feature = 0, .link = node.link};
  const bool negates = node.kind == Comparison::Kind::kMissingSecond;
  double least = node.least;
  if (negates) least = std::isnan(least) ? -INFINITY : just_above(-least);
  return {.least = std::bit_cast<uint64_t>(least),
          .feature = node.feature_or_votes,
          .link = node.link + (negates ? 1 : 0)};
}

void pack_direct(const Layout& layout, PackedForest& packed) {
  packed.bytes = std::ssize(layout.nodes) * int64_t{sizeof(DirectNode)};
  packed.nodes = allocate_weights(packed.bytes);
  std::transform(layout.nodes.begin(), layout.nodes.end(), static_cast<DirectNode*>(packed.nodes.get()),
                 direct_node);
}

}  // namespace

std::shared_ptr<PackedForest> pack_forest(const Forest& forest, DType dtype) {
  // Only trees that share their nodes come near it.
  constexpr int64_t kMostWork = 1 << 26;
  auto packed = std::make_shared<PackedForest>();
  packed->trees = std::ssize(forest.roots);
  packed->targets = forest.targets;
  packed->aggregate = forest.aggregate;
  const auto height = [](int32_t a, int32_t b) { return std::max(a, b) + 1; };
  for (const int32_t steps : fold_trees(forest, [](int32_t) { return 0; }, height)) packed->steps += steps;
  int64_t most_votes = 0;
  for (int32_t leaf = 0; leaf < forest.leaf_count(); ++leaf)
    most_votes = std::max<int64_t>(most_votes, forest.vote_starts[leaf + 1] - forest.vote_starts[leaf]);
  if (packed->trees == 0 || packed->steps > kMostWork || most_votes > kMostWork / packed->trees)
    return nullptr;

  const VotePacker votes(forest, dtype, *packed);
  const Layout layout(forest, votes.of_leaves);
  if (dtype != DType::kFloat32 || !pack_keyed(layout, *packed)) pack_direct(layout, *packed);
  packed->roots = layout.roots;
  packed->roots.resize((layout.roots.size() + kDescents - 1) / kDescents * kDescents, layout.roots.back());
  return packed;
}

}  // namespace marquet::cpu
