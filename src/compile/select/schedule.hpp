#pragma once

// The plain data that the per-shape stages fill in, one after another. docs/architecture.md has the picture.

#include <string>
#include <vector>

#include "compile/select/partition.hpp"
#include "compile/select/specialize.hpp"
#include "graph/names.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {

using PieceId = int32_t;
using LinkId = int32_t;

// A backend's step, or a window node, which has operands but no kernel.
struct Task {
  BackendId backend = kNone;
  Step step;
  std::vector<PieceId> pieces{};  // For its inputs, then its outputs.
  int32_t scratch = kNone;        // A block.

  bool is_window() const { return step.kernel == nullptr; }
};

// What one step asks of a piece's layout.
struct Need {
  Order order;
  AxisMask strided = 0;
  int32_t alignment = 1;
  int32_t padding = 0;
  bool written = false;
};

// A value as it lies in one memory kind and one order. A value has several when it crosses backends.
struct Piece {
  enum class Home : uint8_t { kArena, kInput, kOutput, kConstant };

  ValueId value = kNone;
  KindId kind = kHostKind;
  Order order{};
  Home home = Home::kArena;
  int32_t port = kNone;  // Which input or output.
  LinkId maker = kNone;  // The link that defines all of it, if no step or concat does.
  std::vector<Need> needs{};

  // From alias: the piece whose memory it lies in, and where. From allocate: a root's block.
  PieceId root = kNone;
  int32_t block = kNone;
  int64_t offset = 0;
  Shape strides{};
};

// Says that `to` holds elements of `from`. It becomes a view where it can, and otherwise a copy.
struct Link {
  enum class Form : uint8_t {
    kSame,
    kReshape,
    kTranspose,
    kPart,    // `to` is a window on `from`.
    kGather,  // `from` is a window on `to`.
    kOutput,  // `to` is a caller's buffer.
  };
  // Where the report counts a copy.
  enum class Purpose : uint8_t {
    kWindow,
    kEdge,
    kReorder,  // Within a backend, to the layout that it prefers.
    kBuffer,   // To or from a caller's buffer that can't be used in place.
    kResult,   // Of an output whose elements already lie in another of the caller's buffers.
  };

  Form form = Form::kSame;
  Purpose purpose = Purpose::kWindow;
  PieceId from = kNone;
  PieceId to = kNone;
  BackendId backend = kNone;
  NodeId node = kNone;
  int32_t placing = kNone;  // For kPart and kGather.
  std::string reason{};     // Why it is a copy. Connect leaves it empty for those that alias may make views.
  bool is_view = false;
};

// A tensor's way from one backend to another.
struct Edge {
  ValueId value;
  BackendId from;
  BackendId to;
  LinkId link;  // kNone when direct.
  bool shared;  // The link was made for another backend.
};

// One window of a split, slice or concat. A run of them that is already whole elsewhere shares a link.
struct WindowRow {
  NodeId node;
  ValueId part;
  LinkId link;
};

// A range of an arena, live from its first to its last event.
struct Block {
  KindId kind = kHostKind;
  ValueId value = kNone;  // kNone for scratch.
  int64_t bytes = 0;
  int64_t alignment = 1;
  int32_t first = 0;
  int32_t last = 0;
  int64_t offset = 0;
};

struct Schedule {
  // From specialise and lower.
  Graph graph;
  std::vector<NodeId> origin;
  std::vector<bool> lasting;  // Per value: a constant that outlives this plan.
  std::vector<Assignment> assignments;
  std::vector<Partition> partitions;
  std::vector<Task> tasks;    // In the order in which they run.
  std::vector<Order> orders;  // Per value, as it is written.

  // From connect.
  struct Event {
    bool is_link;
    int32_t index;
  };
  std::vector<Event> events;  // Steps and links, in the order in which they take effect.
  std::vector<Piece> pieces;
  std::vector<Link> links;
  std::vector<Placing> placings;
  std::vector<Edge> edges;
  std::vector<WindowRow> windows;

  // From allocate.
  std::vector<Block> blocks;
  std::vector<int64_t> arena_bytes;  // Per kind.

  const TensorType& type(PieceId piece) const { return graph.type(pieces[piece].value); }
  const Piece& root_of(PieceId piece) const { return pieces[pieces[piece].root]; }
};

// Each backend turns its partitions into tasks. Nodes that one fails are placed again.
void lower(Schedule& schedule, const PlanRequest& request, Compiler& compiler);
// Picks memory kinds, and makes the pieces and the links between them.
void connect(Schedule& schedule, const PlanRequest& request, const Compiler& compiler);
// Decides which links are views and which steps run in place.
void alias(Schedule& schedule, const PlanRequest& request, const Compiler& compiler);
// Gives each root and each step's scratch a place in its kind's arena.
void allocate(Schedule& schedule, const Compiler& compiler);

// All of the above, after specialise.
Schedule make_schedule(const Stage& segment, const std::vector<Assignment>& assignments,
                       const PlanRequest& request, Compiler& compiler);

// Throws if the schedule copies between backends, or copies a caller's buffer.
void require_zero_copy(const Schedule& schedule, const Compiler& compiler);

}  // namespace marquet
