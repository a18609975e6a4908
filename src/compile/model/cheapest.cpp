#include "compile/model/cheapest.hpp"

#include <algorithm>
#include <cstddef>

namespace marquet {
namespace {

// Dinic's maximum flow, over whole nanoseconds so that it ends.
class Network {
 public:
  explicit Network(size_t vertices) : arcs_of_(vertices) {}

  void connect(size_t from, size_t to, double forwards, double backwards) {
    constexpr double kLongest = 1e4;
    const auto add = [&](size_t tail, size_t head, double seconds) {
      arcs_of_[tail].push_back(arcs_.size());
      arcs_.push_back({head, static_cast<int64_t>(std::min(seconds, kLongest) * 1e9)});
    };
    add(from, to, forwards);
    add(to, from, backwards);
  }

  // Afterwards, reaches() tells the source's side of a minimum cut.
  void saturate(size_t source, size_t sink) {
    for (find_depths(source); reaches(sink); find_depths(source)) push_blocking_flow(source, sink);
  }
  bool reaches(size_t vertex) const { return depth_[vertex] >= 0; }

 private:
  struct Arc {
    size_t head;
    int64_t room;
  };

  void find_depths(size_t source) {
    depth_.assign(arcs_of_.size(), -1);
    depth_[source] = 0;
    std::vector<size_t> queue{source};
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const size_t arc : arcs_of_[queue[next]]) {
        if (arcs_[arc].room == 0 || reaches(arcs_[arc].head)) continue;
        depth_[arcs_[arc].head] = depth_[queue[next]] + 1;
        queue.push_back(arcs_[arc].head);
      }
    }
  }

  void push_blocking_flow(size_t source, size_t sink) {
    std::vector<size_t> tried(arcs_of_.size());
    std::vector<size_t> path;
    while (!path.empty() || tried[source] < arcs_of_[source].size()) {
      const size_t at = path.empty() ? source : arcs_[path.back()].head;
      if (at == sink) {
        int64_t flow = INT64_MAX;
        for (const size_t arc : path) flow = std::min(flow, arcs_[arc].room);
        for (const size_t arc : path) {
          arcs_[arc].room -= flow;
          arcs_[arc ^ 1].room += flow;
        }
        path.clear();
      } else if (tried[at] == arcs_of_[at].size()) {
        depth_[at] = -1;
        path.pop_back();
      } else if (const size_t arc = arcs_of_[at][tried[at]];
                 arcs_[arc].room > 0 && depth_[arcs_[arc].head] == depth_[at] + 1) {
        path.push_back(arc);
      } else {
        ++tried[at];
      }
    }
  }

  std::vector<Arc> arcs_;  // Each beside its reverse.
  std::vector<std::vector<size_t>> arcs_of_;
  std::vector<int64_t> depth_;
};

// Shares out the nodes that are on either backend. On a tie, `preferred` gets them.
void share_out(const PlacementCosts& costs, int32_t preferred, int32_t other,
               std::vector<int32_t>& backend_of) {
  const size_t source = backend_of.size();
  const size_t sink = source + 1;
  const auto is_shared = [&](size_t node) {
    return backend_of[node] == preferred || backend_of[node] == other;
  };
  Network network(sink + 1);
  for (size_t node = 0; node < source; ++node) {
    if (!is_shared(node)) continue;
    network.connect(source, node, costs.seconds[node][preferred], 0);
    network.connect(node, sink, costs.seconds[node][other], 0);
  }
  for (const auto& [from, to, seconds] : costs.crossings) {
    if (is_shared(from) && is_shared(to)) network.connect(from, to, seconds, seconds);
  }
  network.saturate(source, sink);
  for (size_t node = 0; node < source; ++node) {
    if (is_shared(node)) backend_of[node] = network.reaches(node) ? other : preferred;
  }
}

}  // namespace

std::vector<int32_t> cheapest_backends(const PlacementCosts& costs, std::vector<int32_t> backend_of) {
  const auto backends = static_cast<int32_t>(costs.seconds.empty() ? 0 : costs.seconds[0].size());
  for (int32_t preferred = 0; preferred < backends; ++preferred) {
    for (int32_t other = preferred + 1; other < backends; ++other)
      share_out(costs, preferred, other, backend_of);
  }
  return backend_of;
}

}  // namespace marquet
