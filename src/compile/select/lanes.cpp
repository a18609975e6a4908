#include "compile/select/lanes.hpp"

#include <algorithm>
#include <map>

#include "compile/select/schedule.hpp"

namespace marquet {
namespace {

using Home = Piece::Home;
using Clock = std::span<int32_t>;

void catch_up(Clock clock, std::span<const int32_t> to) {
  for (size_t lane = 0; lane < clock.size(); ++lane) clock[lane] = std::max(clock[lane], to[lane]);
}

// Calls `visit(piece, is_written)` for each piece that the event uses.
template <class Visit>
void for_pieces(const Schedule& schedule, int32_t event, Visit visit) {
  const auto [is_link, index] = schedule.events[event];
  if (is_link) {
    visit(schedule.links[index].from, false);
    visit(schedule.links[index].to, true);
    return;
  }
  const Task& task = schedule.tasks[index];
  const std::span<const PieceId> pieces = schedule.pieces_of(task);
  for (size_t i = 0; i < pieces.size(); ++i) visit(pieces[i], i >= task.step.inputs.size());
}

// Works out vector clocks. Each byte of a block is written once, or else by a step that works in place on
// what only its own lane reads. So an event needs only its inputs' writers, and what the two functions below
// add.
class Clocks {
 public:
  Clocks(const Schedule& schedule, Timeline& timeline)
      : schedule_(schedule),
        timeline_(timeline),
        written_(schedule.pieces.size() * timeline.width, kNone),
        latest_(timeline.width, kNone) {
    for (const Boundary& output : schedule.outputs) {
      if (output.buffer.shares != kNone) shared_inputs_.try_emplace(output.buffer.shares, timeline.width);
    }
    for (PieceId id = 0; id < std::ssize(schedule.pieces); ++id) {
      if (spans_gaps(id)) spanned_roots_.try_emplace(schedule.pieces[id].root, timeline.width);
    }
  }

  void add(int32_t event) {
    const Clock clock = std::span(timeline_.clocks).subspan(event * timeline_.width, timeline_.width);
    const LaneId lane = timeline_.lanes[event];
    uses_.clear();
    for_pieces(schedule_, event, [&](PieceId id, bool is_written) {
      if (!is_written) catch_up(clock, written(id));
      if (lane == kNone) return;
      use_device_memory(id, is_written, schedule_.events[event].is_link);
      use_shared_buffer(id, is_written, clock);
    });
    if (lane != kNone) take_action(event, lane, clock);
    for_pieces(schedule_, event, [&](PieceId id, bool is_written) {
      if (is_written) catch_up(written(id), clock);
    });
  }

 private:
  // Memory that some events must have to themselves.
  struct Contended {
    explicit Contended(size_t width) : any(width, kNone), exclusive(width, kNone) {}
    std::vector<int32_t> any;
    std::vector<int32_t> exclusive;
  };

  Clock written(PieceId id) { return std::span(written_).subspan(id * timeline_.width, timeline_.width); }

  bool spans_gaps(PieceId id) const {
    const Piece& piece = schedule_.pieces[id];
    return piece.kind != kHostKind && piece.root != id && schedule_.has_gaps(id);
  }

  // A link may call a memory kind, which no other lane's work on the same bytes may meet. Those include the
  // gaps of a view, which others may write through another kind.
  void use_device_memory(PieceId id, bool is_written, bool is_link) {
    const Piece& piece = schedule_.pieces[id];
    if (const auto spanned = spanned_roots_.find(piece.root); spanned != spanned_roots_.end()) {
      const bool spans = is_link && spans_gaps(id);
      if (spans || is_written) uses_.emplace_back(&spanned->second, spans);
    }
    if (piece.kind == kHostKind) return;
    uses_.emplace_back(&roots_.try_emplace({piece.root, piece.kind}, timeline_.width).first->second, is_link);
  }

  // find_conflicts() has judged an output that lies on an input by the order of the events. A segment starts
  // again if a device fails, so all that comes earlier must have ended before an input is overwritten.
  void use_shared_buffer(PieceId id, bool is_written, Clock clock) {
    const Piece& root = schedule_.root_of(id);
    if (root.home != Home::kInput && root.home != Home::kOutput) return;
    const bool is_output = root.home == Home::kOutput;
    const auto input =
        shared_inputs_.find(is_output ? schedule_.outputs[root.port].buffer.shares : root.port);
    if (input == shared_inputs_.end()) return;
    uses_.emplace_back(&input->second, is_output && is_written);
    if (!is_output || !is_written) return;
    const Update* update = shared_update(schedule_, root.port);
    if (update == nullptr || update->scatters()) catch_up(clock, latest_);
  }

  void take_action(int32_t event, LaneId lane, Clock clock) {
    for (const auto& [memory, is_exclusive] : uses_)
      catch_up(clock, is_exclusive ? memory->any : memory->exclusive);
    if (latest_[lane] != kNone) catch_up(clock, timeline_.clock(latest_[lane]));
    for (const LaneId other : timeline_.used) {
      if (other == lane) continue;
      if (clock[other] != kNone) timeline_.is_awaited[clock[other]] = true;
      timeline_.overlaps |= clock[other] != latest_[other];
    }
    clock[lane] = latest_[lane] = event;
    for (const auto& [memory, is_exclusive] : uses_) {
      catch_up(memory->any, clock);
      if (is_exclusive) catch_up(memory->exclusive, clock);
    }
  }

  const Schedule& schedule_;
  Timeline& timeline_;
  std::vector<int32_t> written_;  // Per piece, the clock at which it is whole.
  std::vector<int32_t> latest_;   // Per lane.
  std::map<std::pair<PieceId, KindId>, Contended> roots_;
  std::map<PieceId, Contended> spanned_roots_;
  std::map<int32_t, Contended> shared_inputs_;
  std::vector<std::pair<Contended*, bool>> uses_;  // Of the event at hand, and whether each is exclusive.
};

// Per block and lane, the last event that uses it.
std::vector<int32_t> last_uses(const Schedule& schedule) {
  const Timeline& timeline = schedule.timeline;
  std::vector<int32_t> last(schedule.blocks.size() * timeline.width, kNone);
  for (const LaneId lane : timeline.used) {
    for (const int32_t event : timeline.events[lane]) {
      const auto use = [&](int32_t block) {
        if (block != kNone) last[block * timeline.width + lane] = event;
      };
      for_pieces(schedule, event, [&](PieceId id, bool) { use(schedule.root_of(id).block); });
      if (!schedule.events[event].is_link) use(schedule.scratch[schedule.events[event].index]);
    }
  }
  return last;
}

// The last event that may start before this one has ended.
int32_t last_beside(const Timeline& timeline, int32_t event) {
  int32_t last = event;
  for (const LaneId other : timeline.used) {
    if (other == timeline.lanes[event]) continue;
    const std::span<const int32_t> events = timeline.beside(event, other);
    if (!events.empty()) last = std::max(last, events.back());
  }
  return last;
}

}  // namespace

LaneId lane_of(BackendId backend, const Compiler& compiler) {
  const std::shared_ptr<Backend>& chosen = compiler.backends[backend].backend;
  return chosen && chosen->is_device() ? backend + 1 : kHostLane;
}

LaneId lane_of(const Schedule& schedule, int32_t event, const Compiler& compiler) {
  const auto [is_link, index] = schedule.events[event];
  if (!is_link) return lane_of(schedule.tasks[index].backend, compiler);
  const Link& link = schedule.links[index];
  return schedule.takes_action(link) ? lane_of(link.runner(), compiler) : kNone;
}

bool has_several_lanes(const Selection& selection, const Compiler& compiler) {
  const auto lane = [&](const Partition& partition) { return lane_of(partition.backend, compiler); };
  return std::ranges::adjacent_find(selection.partitions, std::not_equal_to(), lane) !=
         selection.partitions.end();
}

std::span<const int32_t> Timeline::beside(int32_t event, LaneId lane) const {
  const std::vector<int32_t>& all = events[lane];
  const auto first = std::ranges::upper_bound(all, clock(event)[lane]);
  return {first, std::partition_point(first, all.end(),
                                      [&](int32_t other) { return clock(other)[lanes[event]] < event; })};
}

Timeline find_timeline(const Schedule& schedule, const Compiler& compiler) {
  const auto is_device = [&](const Partition& part) { return lane_of(part.backend, compiler) != kHostLane; };
  if (std::ranges::none_of(schedule.selection->partitions, is_device)) return {};
  Timeline timeline{.width = lane_count(compiler)};
  timeline.events.resize(timeline.width);
  const auto count = static_cast<int32_t>(schedule.events.size());
  for (int32_t event = 0; event < count; ++event) {
    const LaneId lane = timeline.lanes.emplace_back(lane_of(schedule, event, compiler));
    if (lane == kNone) continue;
    if (timeline.events[lane].empty()) timeline.used.push_back(lane);
    timeline.events[lane].push_back(event);
  }
  timeline.is_awaited.resize(count);
  timeline.clocks.assign(count * timeline.width, kNone);
  Clocks clocks(schedule, timeline);
  for (int32_t event = 0; event < count; ++event) clocks.add(event);
  return timeline;
}

std::set<std::pair<int32_t, int32_t>> concurrent_partitions(const Schedule& schedule) {
  const Timeline& timeline = schedule.timeline;
  const auto partition_at = [&](int32_t event) {
    const auto [is_link, index] = schedule.events[event];
    return is_link ? kNone : schedule.tasks[index].partition;
  };
  std::set<std::pair<int32_t, int32_t>> pairs;
  // The first event of a lane that a partition hasn't met.
  std::map<std::pair<int32_t, LaneId>, int32_t> seen;
  for (int32_t event = 0; timeline.overlaps && event < std::ssize(schedule.events); ++event) {
    const int32_t own = partition_at(event);
    for (const LaneId lane : timeline.used) {
      if (own == kNone || lane == timeline.lanes[event]) continue;
      const std::span<const int32_t> events = timeline.beside(event, lane);
      int32_t& next = seen[{own, lane}];
      for (auto other = std::ranges::lower_bound(events, next); other != events.end(); ++other) {
        if (partition_at(*other) != kNone) pairs.emplace(own, partition_at(*other));
        next = *other + 1;
      }
    }
  }
  return pairs;
}

// Lifetimes hold as they are within one lane, so its own blocks have a region. Those that several lanes use
// have another, in which each lives until all lanes are sure to be past it.
void separate_lanes(Schedule& schedule, const Compiler& compiler) {
  const Timeline& timeline = schedule.timeline;
  if (!timeline.overlaps) {
    for (KindId kind = 0; kind < std::ssize(compiler.kinds); ++kind)
      schedule.regions.push_back({.kind = kind});
    for (Block& block : schedule.blocks) block.region = block.kind;
    return;
  }
  const std::vector<int32_t> last = last_uses(schedule);
  for (size_t id = 0; id < schedule.blocks.size(); ++id) {
    Block& block = schedule.blocks[id];
    const auto uses = std::span(last).subspan(id * timeline.width, timeline.width);
    Region region{.kind = block.kind};
    if (std::ranges::count(uses, kNone) + 1 == std::ssize(uses)) {
      region.lane = static_cast<LaneId>(std::ranges::max_element(uses) - uses.begin());
    } else {
      for (const int32_t event : uses) {
        if (event != kNone) block.last = std::max(block.last, last_beside(timeline, event));
      }
    }
    block.region =
        static_cast<int32_t>(std::ranges::find(schedule.regions, region) - schedule.regions.begin());
    if (block.region == std::ssize(schedule.regions)) schedule.regions.push_back(region);
  }
}

}  // namespace marquet
