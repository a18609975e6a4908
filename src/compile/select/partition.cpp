#include "compile/select/partition.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace marquet {
namespace {

// Gives backends turns at taking all that they can run. After `first`, the one with most nodes ready goes.
std::vector<Partition> take_turns(const Graph& graph, const Uses& uses, std::span<const int32_t> backend_of,
                                  int32_t backends, int32_t first) {
  std::vector<int32_t> waiting(graph.nodes.size());
  std::vector<std::vector<NodeId>> ready(backends);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs)
      waiting[id] += input != kNone && uses.producer(input) != kNone;
    if (waiting[id] == 0) ready[backend_of[id]].push_back(id);
  }
  std::vector<Partition> partitions;
  for (int32_t turn = first;;) {
    std::vector<NodeId>& taken = ready[turn];
    for (size_t next = 0; next < taken.size(); ++next) {
      for (const ValueId output : graph.nodes[taken[next]].outputs) {
        for (const NodeId consumer : uses.consumers(output)) {
          if (--waiting[consumer] == 0) ready[backend_of[consumer]].push_back(consumer);
        }
      }
    }
    if (!taken.empty()) partitions.push_back({turn, std::exchange(taken, {})});
    const auto fullest = std::max_element(ready.begin(), ready.end(),
                                          [](const auto& a, const auto& b) { return a.size() < b.size(); });
    if (fullest->empty()) return partitions;
    turn = static_cast<int32_t>(fullest - ready.begin());
  }
}

// Merges each partition into the next of its backend wherever no path between the two passes through a
// third. Once neighbours are all kept apart by such paths, so is every pair.
class Merger {
 public:
  Merger(const Graph& graph, const Uses& uses) : graph_(graph), uses_(uses), place_of_(graph.nodes.size()) {}

  std::vector<Partition> merge(std::vector<Partition> given) {
    for (Partition& next : given) {
      done_.push_back(std::move(next));
      number_from(done_.size() - 1);
      merge_last();
    }
    return std::move(done_);
  }

 private:
  void number_from(size_t first) {
    for (size_t place = first; place < done_.size(); ++place) {
      for (const NodeId node : done_[place].nodes) place_of_[node] = static_cast<int32_t>(place);
    }
  }

  void merge_last() {
    const int64_t last = std::ssize(done_) - 1;
    int64_t earlier = last - 1;
    while (earlier >= 0 && done_[earlier].backend != done_[last].backend) --earlier;
    if (earlier < 0) return;
    std::vector<bool> descends(last - earlier + 1);
    for (int64_t place = earlier + 1; place <= last; ++place) {
      for (const NodeId node : done_[place].nodes) {
        for (const ValueId input : graph_.nodes[node].inputs) {
          if (input == kNone || uses_.producer(input) == kNone) continue;
          const int64_t from = place_of_[uses_.producer(input)];
          if (from == earlier ? place != last : from > earlier && descends[from - earlier]) {
            descends[place - earlier] = true;
          }
        }
      }
    }
    if (descends.back()) return;
    // What depends on the earlier one now follows the merged one; the rest goes before it.
    std::vector<Partition> span(std::make_move_iterator(done_.begin() + earlier),
                                std::make_move_iterator(done_.end()));
    done_.resize(earlier);
    span.front().nodes.insert(span.front().nodes.end(), span.back().nodes.begin(), span.back().nodes.end());
    for (const bool after : {false, true}) {
      if (after) done_.push_back(std::move(span.front()));
      for (size_t i = 1; i + 1 < span.size(); ++i) {
        if (descends[i] == after) done_.push_back(std::move(span[i]));
      }
    }
    number_from(earlier);
  }

  const Graph& graph_;
  const Uses& uses_;
  std::vector<int32_t> place_of_;
  std::vector<Partition> done_;
};

}  // namespace

std::vector<std::vector<NodeId>> select_groups(const Graph& graph, const Uses& uses,
                                               const std::vector<bool>& selected) {
  // A node's level is the most times that a path to it leaves the selection. Some path holds as many
  // separate runs of selected nodes as there are levels, so no fewer groups can do.
  std::vector<int32_t> level(graph.nodes.size());
  std::vector<std::vector<NodeId>> groups;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = input == kNone ? kNone : uses.producer(input);
      if (producer != kNone)
        level[id] = std::max(level[id], level[producer] + (selected[producer] && !selected[id]));
    }
    if (!selected[id]) continue;
    if (level[id] >= std::ssize(groups)) groups.resize(level[id] + 1);
    groups[level[id]].push_back(id);
  }
  return groups;
}

std::vector<Partition> partition(const Graph& graph, const Uses& uses, std::span<const int32_t> backend_of) {
  if (graph.nodes.empty()) return {};
  std::vector<bool> present(*std::max_element(backend_of.begin(), backend_of.end()) + 1);
  for (const int32_t backend : backend_of) present[backend] = true;
  const auto backends = static_cast<int32_t>(present.size());
  const auto preferred =
      static_cast<int32_t>(std::find(present.begin(), present.end(), true) - present.begin());
  const auto in_use = std::count(present.begin(), present.end(), true);
  if (in_use == 1) {
    std::vector<Partition> whole{{preferred, std::vector<NodeId>(graph.nodes.size())}};
    std::iota(whole[0].nodes.begin(), whole[0].nodes.end(), 0);
    return whole;
  }
  const auto cost = [&](const std::vector<Partition>& partitions) {
    return std::pair(partitions.size(),
                     std::count_if(partitions.begin(), partitions.end(),
                                   [&](const Partition& part) { return part.backend == preferred; }));
  };
  std::vector<Partition> best;
  for (int32_t first = 0; first < backends; ++first) {
    if (!present[first]) continue;
    std::vector<Partition> tried = take_turns(graph, uses, backend_of, backends, first);
    if (in_use > 2) tried = Merger(graph, uses).merge(std::move(tried));
    if (best.empty() || cost(tried) < cost(best)) best = std::move(tried);
  }
  for (Partition& part : best) std::sort(part.nodes.begin(), part.nodes.end());
  return best;
}

}  // namespace marquet
