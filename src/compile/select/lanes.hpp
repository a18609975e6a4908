#pragma once

// Which thread runs what, and what it must wait for. The host has one lane, and each device another. A lane
// keeps the order of the schedule's events, and lanes run at once wherever no event orders them.

#include <set>
#include <span>
#include <vector>

#include "compile/compiler.hpp"

namespace marquet {

struct Schedule;
struct Selection;

using LaneId = int32_t;
inline constexpr LaneId kHostLane = 0;

LaneId lane_of(BackendId backend, const Compiler& compiler);
inline size_t lane_count(const Compiler& compiler) { return compiler.backends.size() + 1; }
// For a lane other than the host's.
inline BackendId device_of(LaneId lane) { return lane - 1; }

// The order among a schedule's events that a run must keep. It is empty if all are the host's.
struct Timeline {
  size_t width = 0;  // The lane_count().
  std::vector<LaneId> used{};
  std::vector<std::vector<int32_t>> events{};  // Per lane, those that take an action.
  bool overlaps = false;                       // Some two events may run at once.
  // Per event.
  std::vector<LaneId> lanes{};     // kNone for one that takes no action.
  std::vector<bool> is_awaited{};  // By another lane.
  std::vector<int32_t> clocks{};

  // Per lane, the latest event that is complete before this one starts, or kNone. For its own lane, itself.
  std::span<const int32_t> clock(int32_t event) const {
    return std::span(clocks).subspan(event * width, width);
  }
  // The events of another lane that may run at the same time as this one.
  std::span<const int32_t> beside(int32_t event, LaneId lane) const;
};

bool has_several_lanes(const Selection& selection, const Compiler& compiler);

// Before lowering: cuts a device's partition where much of it could run while another lane works.
void cut_for_overlap(Selection& selection, const Compiler& compiler);

// Orders each partition's tasks so that it waits for other lanes as late, and feeds them as early, as it can.
void order_for_overlap(Selection& selection, const Compiler& compiler);

// kNone if the event takes no action. A link's is known once alias has made its views.
LaneId lane_of(const Schedule& schedule, int32_t event, const Compiler& compiler);

// After alias.
Timeline find_timeline(const Schedule& schedule, const Compiler& compiler);

// Each two partitions, both ways round, of which some steps may run at once.
std::set<std::pair<int32_t, int32_t>> concurrent_partitions(const Schedule& schedule);

// After find_blocks: gives each block its region, so that no two which may be in use at once share memory.
void separate_lanes(Schedule& schedule, const Compiler& compiler);

}  // namespace marquet
