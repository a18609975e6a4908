// A device that compiles a partition whole starts only when all its inputs are there, and gives its outputs
// only at the end. Where that would keep much work waiting, it gets the partition in parts.

#include <algorithm>

#include "compile/select/lanes.hpp"
#include "compile/select/selection.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

// Arithmetic stands for time. With less of it on either side, another job costs a device about what it gains.
constexpr double kLeastFlopsToOverlap = 1e8;

// Forwards, it parts what can start early from what waits for another lane. Backwards, it parts what another
// lane waits for from the rest, which is the same in the graph's mirror image.
class Cutter {
 public:
  Cutter(const Selection& selection, const Compiler& compiler, bool forwards)
      : graph_(selection.graph),
        uses_(*selection.uses),
        compiler_(compiler),
        forwards_(forwards),
        partitions_(selection.partitions),
        owner_(graph_.nodes.size()),
        finish_(graph_.nodes.size()),
        release_(graph_.nodes.size()) {
    if (!forwards) mirror(partitions_);
  }

  std::vector<Partition> run() {
    std::vector<Partition> parts;
    for (const Partition& partition : partitions_) {
      for (const NodeId id : partition.nodes) time(id, partition);
      const double limit = lane(partition) == kHostLane ? latest_release(partition) : best_release(partition);
      Partition early{partition.backend, {}};
      Partition late{partition.backend, {}};
      for (const NodeId id : partition.nodes) (release_[id] <= limit ? early : late).nodes.push_back(id);
      parts.push_back(std::move(early));
      if (!late.nodes.empty()) parts.push_back(std::move(late));
    }
    if (!forwards_) mirror(parts);
    return parts;
  }

 private:
  static void mirror(std::vector<Partition>& partitions) {
    std::ranges::reverse(partitions);
    for (Partition& partition : partitions) std::ranges::reverse(partition.nodes);
  }

  LaneId lane(const Partition& partition) const { return lane_of(partition.backend, compiler_); }
  double flops(NodeId id) const { return flops_of(graph_, graph_.nodes[id]); }

  void time(NodeId id, const Partition& partition) {
    owner_[id] = &partition;
    const auto follow = [&](NodeId earlier) {
      if (earlier == kNone) return;
      finish_[id] = std::max(finish_[id], finish_[earlier]);
      if (owner_[earlier] == &partition) release_[id] = std::max(release_[id], release_[earlier]);
      if (lane(*owner_[earlier]) != lane(partition)) release_[id] = std::max(release_[id], finish_[earlier]);
    };
    const Node& node = graph_.nodes[id];
    for (const ValueId value : forwards_ ? node.inputs : node.outputs) {
      if (value == kNone) continue;
      if (forwards_) {
        follow(uses_.producer(value));
      } else {
        std::ranges::for_each(uses_.consumers(value), follow);
      }
    }
    finish_[id] += flops(id);
  }

  double latest_release(const Partition& partition) const {
    double latest = 0;
    for (const NodeId id : partition.nodes) latest = std::max(latest, release_[id]);
    return latest;
  }

  // The last release of the part that does most while the rest must still wait.
  double best_release(const Partition& partition) const {
    std::vector<NodeId> nodes = partition.nodes;
    std::ranges::stable_sort(nodes, {}, [&](NodeId id) { return release_[id]; });
    const double latest = latest_release(partition);
    double best = latest;
    double most = kLeastFlopsToOverlap;
    double work = 0;
    for (const NodeId id : nodes) {
      work += flops(id);
      const double hidden = std::min(work, latest - release_[id]);
      if (hidden <= most) continue;
      most = hidden;
      best = release_[id];
    }
    return best;
  }

  const Graph& graph_;
  const Uses& uses_;
  const Compiler& compiler_;
  bool forwards_;
  std::vector<Partition> partitions_;
  // Per node.
  std::vector<const Partition*> owner_;
  std::vector<double> finish_;   // The longest path to its end.
  std::vector<double> release_;  // When other lanes have made all that it needs.
};

}  // namespace

void cut_for_overlap(Selection& selection, const Compiler& compiler) {
  if (!has_several_lanes(selection, compiler)) return;
  for (const bool forwards : {true, false})
    selection.partitions = Cutter(selection, compiler, forwards).run();
}

}  // namespace marquet
