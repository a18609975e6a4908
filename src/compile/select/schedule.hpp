#pragma once

// Where a selection's tensors lie, for one class of the caller's buffers: the plain data that connect and
// alias fill in. docs/architecture.md has the picture.

#include <memory>
#include <string>
#include <vector>

#include "compile/select/lanes.hpp"
#include "compile/select/selection.hpp"
#include "compile/select/state_moves.hpp"
#include "compile/select/stride_multiples.hpp"
#include "graph/names.hpp"

namespace marquet {

using PieceId = int32_t;
using LinkId = int32_t;

// What one step asks of a piece's layout.
struct Need {
  Order order;
  AxisMask strided = 0;
  Multiples multiples{};
  int32_t alignment = 1;
  int32_t padding = 0;
  bool written = false;
  const Dims* strides = nullptr;  // Those that its kernel is bound to already, if it can't be made again.
};

// A value as it lies in one memory kind and one layout. A value has several when it crosses backends.
struct Piece {
  enum class Home : uint8_t { kArena, kInput, kOutput, kConstant };

  ValueId value = kNone;
  KindId kind = kHostKind;
  Order order{};
  Multiples multiples{};  // Of its strides, if it is no view.
  Home home = Home::kArena;
  int32_t port = kNone;  // Which input or output.
  LinkId maker = kNone;  // The link that defines all of it, if no step or concat does.
  std::vector<Need> needs{};

  // From alias: the piece whose memory it lies in, and where. From find_blocks: a root's block.
  PieceId root = kNone;
  int32_t block = kNone;
  Size offset = 0;  // In bytes.
  Sizes strides{};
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
  // For one that leaves a device's memory, that device. It comes right after the writer, so that its reader
  // need not wait for the device's later work.
  BackendId sender = kNone;

  // In whose lane it runs.
  BackendId runner() const { return sender == kNone ? backend : sender; }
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

// A part of an arena, in which blocks that are not live at the same event may share memory.
struct Region {
  KindId kind = kHostKind;
  LaneId lane = kNone;  // The one that uses it, if it is kept for that.

  bool operator==(const Region&) const = default;
};

// A range of an arena, live from its first to its last event.
struct Block {
  KindId kind = kHostKind;
  ValueId value = kNone;  // kNone for scratch.
  int32_t first = 0;
  int32_t last = 0;
  int64_t alignment = 1;
  int32_t region = 0;
  // For one shape.
  int64_t bytes = 0;
  int64_t offset = 0;
};

// One of the caller's buffers.
struct Boundary {
  BufferClass buffer;  // Its strides are those of the shape that was traced.
  Sizes strides;
};

// Per operand of the selection's tasks, the strides that a kernel which can't be made again is bound to.
using BoundStrides = std::unordered_map<int32_t, Dims>;

struct Schedule {
  // `values` are those of the selection's trace for the request.
  Schedule(std::shared_ptr<const Selection> chosen, const PlanRequest& request, std::vector<int64_t> values);

  const std::shared_ptr<const Selection> selection;
  const Graph& graph;  // Only its shapes differ from one shape of the class to another: see `shape`.
  const std::vector<Task>& tasks;
  SizeTrace trace;  // The selection's, with the guards of the later stages.
  std::vector<Boundary> inputs;
  std::vector<Boundary> outputs;
  std::vector<Order> orders;  // The selection's, but for inputs with strides.

  // If there are any, its plans must not be run.
  std::vector<StateMove> state_moves;

  // From connect.
  struct Event {
    bool is_link;
    int32_t index;
  };
  std::vector<Event> events;  // Steps and links, in the order in which they take effect.
  std::vector<Piece> pieces;
  std::vector<PieceId> operands;
  std::vector<Link> links;
  std::vector<Edge> edges;
  std::vector<WindowRow> windows;

  Timeline timeline;

  // From find_blocks and separate_lanes.
  std::vector<Region> regions;
  std::vector<Block> blocks;
  std::vector<Size> block_bytes;  // But for scratch that depends on the shape.
  std::vector<int32_t> scratch;   // Per task, a block or kNone.

  DType dtype(PieceId piece) const { return graph.type(pieces[piece].value).dtype; }
  const Sizes& shape(PieceId piece) const { return selection->shapes[pieces[piece].value]; }
  // The same for all shapes of the class.
  bool is_empty(PieceId piece) const { return graph.type(pieces[piece].value).count() == 0; }
  // Once alias has settled it.
  bool has_gaps(PieceId piece) const {
    return extent_of(shape(piece), pieces[piece].strides) > element_count(shape(piece));
  }
  // Whether it is a copy, or hands bytes over from one memory kind to another.
  bool takes_action(const Link& link) const {
    return !is_empty(link.from) && !is_empty(link.to) &&
           (!link.is_view || pieces[link.from].kind != pieces[link.to].kind);
  }
  const Piece& root_of(PieceId piece) const { return pieces[pieces[piece].root]; }
  // For its inputs, then its outputs.
  std::span<const PieceId> pieces_of(const Task& task) const {
    return std::span(operands).subspan(task.first_operand,
                                       task.step.inputs.size() + task.step.outputs.size());
  }
  // Null unless the root is one of the caller's buffers.
  const Boundary* boundary_of(const Piece& root) const {
    if (root.home == Piece::Home::kInput) return &inputs[root.port];
    return root.home == Piece::Home::kOutput ? &outputs[root.port] : nullptr;
  }
};

// These need the scope of the schedule's trace.

// Picks memory kinds, and makes the pieces and the links between them. `bound` must outlast the schedule.
void connect(Schedule& schedule, const BoundStrides& bound, const Compiler& compiler);
// Decides which links are views and which steps run in place.
void alias(Schedule& schedule, const Compiler& compiler);
// Gives each root in an arena, and each step's scratch, a block with its lifetime.
void find_blocks(Schedule& schedule, const Compiler& compiler);
// The outputs that share an input's memory, but would overwrite what is still needed.
std::vector<int32_t> find_conflicts(const Schedule& schedule, const Compiler& compiler);

// The update that this output is, if it shares the memory of the input that it updates.
const Update* shared_update(const Schedule& schedule, int32_t output_port);

// Throws if the schedule copies between backends, or copies a caller's buffer.
void require_zero_copy(const Schedule& schedule, const Compiler& compiler);

}  // namespace marquet
