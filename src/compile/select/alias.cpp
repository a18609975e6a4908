// The alias stage. Going backwards, tensors are placed inside the concats and the caller's buffers that they
// end up in. Going forwards, what is cut or reshaped from a tensor becomes a view of it. Every byte is still
// written once, so no view can see another's work. Last, steps take over inputs that nothing else will read.

#include <algorithm>

#include "compile/select/schedule.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

using Form = Link::Form;
using Purpose = Link::Purpose;
using Home = Piece::Home;

// Where a piece would lie.
struct Spot {
  PieceId piece = kNone;
  PieceId root = kNone;
  Size offset = 0;
  Sizes strides;
};

// Why a piece can't lie inside a concat or an output.
struct Objection {
  const char* reason = nullptr;  // Null if it can.
  // What the report counts its copy as, if that is to an output.
  Purpose purpose = Purpose::kBuffer;
};

class Aliaser {
 public:
  Aliaser(Schedule& schedule, const Compiler& compiler)
      : schedule_(schedule), pieces_(schedule.pieces), compiler_(compiler) {}

  void run() {
    for (PieceId id = 0; id < std::ssize(pieces_); ++id) {
      if (pieces_[id].home != Home::kArena) make_root(id);
    }
    for (size_t id = schedule_.links.size(); id-- > 0;) {
      Link& link = schedule_.links[id];
      if (link.form == Form::kGather || link.form == Form::kOutput) place_inside(link);
    }
    for (Link& link : schedule_.links) {
      make_root(link.from);
      if (link.reason.empty() && !link.is_view) view_forwards(link);
      make_root(link.to);
    }
    for (PieceId id = 0; id < std::ssize(pieces_); ++id) make_root(id);
    if (compiler_.in_place) work_in_place();
  }

 private:
  int64_t element_bytes(PieceId id) const { return dtype_size(schedule_.dtype(id)); }
  Spot spot_of(PieceId id) const { return {id, pieces_[id].root, pieces_[id].offset, pieces_[id].strides}; }

  void settle(Spot spot) {
    Piece& piece = pieces_[spot.piece];
    piece.root = spot.root;
    piece.offset = spot.offset;
    piece.strides = std::move(spot.strides);
  }

  void make_root(PieceId id) {
    const Piece& piece = pieces_[id];
    if (piece.root != kNone) return;
    const Boundary* boundary = schedule_.boundary_of(piece);
    const auto bound =
        std::ranges::find_if(piece.needs, [](const Need& need) { return need.strides != nullptr; });
    settle({id, id, 0,
            boundary && !boundary->strides.empty() ? boundary->strides
            : bound != piece.needs.end()           ? sizes_of(*bound->strides)
                                         : least_strides(schedule_.shape(id), piece.order, piece.multiples)});
  }

  // Whether the gaps that a step may touch are memory that it may have. An arena's block grows for those that
  // are read. Those that are written must be gaps of the root too, which hold no other piece's elements.
  bool has_room_for_gaps(const Spot& spot, const Need& need) const {
    const Sizes& shape = schedule_.shape(spot.piece);
    const Gaps gaps = gaps_of(shape, spot.strides, need.order, need.multiples);
    if (!gaps.any) return true;
    const Piece& root = pieces_[spot.root];
    const Sizes& whole = schedule_.shape(spot.root);
    if (const Boundary* boundary = schedule_.boundary_of(root)) {
      const int64_t spare = boundary->buffer.memory.spare_bytes;
      if (need.written && spare == kNone) return false;
      const Size end = spot.offset + gaps.reach * element_bytes(spot.piece) + need.padding;
      if (end > extent_of(whole, root.strides) * element_bytes(spot.root) + std::max<int64_t>(spare, 0))
        return false;
    }
    if (!need.written) return true;
    if (whole.size() != shape.size() ||
        !strides_fit(whole, root.strides, need.order, kAllAxes, need.multiples))
      return false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if ((gaps.inner_axes >> axis & 1) != 0 && shape[axis] != whole[axis]) return false;
      if (shape[axis] > 1 && (whole[axis] == 1 || spot.strides[axis] != root.strides[axis])) return false;
    }
    return true;
  }

  // A tensor in something that is imported whole is a view of that.
  static bool is_aligned_to_import(const BufferClass& buffer, const MemoryKind::Traits& importer) {
    const int64_t whole = buffer.memory.import_alignment;
    if (whole == 0) return buffer.alignment >= importer.alignment;
    return whole >= importer.alignment &&
           buffer.alignment >= (importer.views ? importer.view_alignment : importer.alignment);
  }

  // Whether a step may touch its padding past this spot in a caller's buffer.
  bool has_room_for_padding(const Spot& spot, const BufferClass& buffer, const Need& need) const {
    const Selection& selection = *schedule_.selection;
    return buffer.memory.spare_bytes >= need.padding &&
           (!need.written ||
            selection.bytes_of(pieces_[spot.piece].value) == selection.bytes_of(pieces_[spot.root].value));
  }

  // Why the piece can't lie there, or null.
  const char* refusal(const Spot& spot) const {
    const Piece& piece = pieces_[spot.piece];
    const Piece& root = pieces_[spot.root];
    const Sizes& shape = schedule_.shape(spot.piece);
    const Boundary* boundary = schedule_.boundary_of(root);
    const BufferClass* buffer = boundary ? &boundary->buffer : nullptr;
    if (buffer && buffer->alignment < element_bytes(spot.piece))
      return "the buffer is not aligned for its type";
    if (piece.kind != root.kind) {
      const MemoryKind::Traits& traits = compiler_.traits(piece.kind);
      if (buffer ? (buffer->memory.sources & traits.import_sources) == 0
                 : !compiler_.sharing.shares(root.kind, piece.kind))
        return "the backend's memory kind can't import it";
      if (buffer && buffer->memory.is_refused_by(piece.kind)) return "the backend has refused to import it";
      if (buffer && !is_aligned_to_import(*buffer, traits))
        return "the buffer is not aligned for the backend to import";
      // A device hands back all the bytes that a view spans, and those in its gaps may not be ours to write.
      if (root.home == Home::kOutput && !traits.addressable && buffer &&
          buffer->memory.spare_bytes == kNone && schedule_.has_gaps(spot.root))
        return "the buffer has gaps, which the backend would write back";
    }
    for (const Need& need : piece.needs) {
      if (!strides_fit(shape, spot.strides, need.order, need.strided, need.multiples))
        return "a step doesn't accept its strides";
      if (need.strides != nullptr &&
          tidy_strides(shape, spot.strides, need.order, need.multiples) != sizes_of(*need.strides))
        return "a step is compiled for other strides";
      if (spot.offset % need.alignment != 0 || (buffer && buffer->alignment < need.alignment)) {
        return "it is not aligned as a step needs";
      }
      if (need.padding > 0 && (buffer ? !has_room_for_padding(spot, *buffer, need) : need.written))
        return "a step needs padding";
      if (!need.multiples.empty() && !has_room_for_gaps(spot, need))
        return "a step needs gaps after its elements";
    }
    return nullptr;
  }

  // The window of a kPart or kGather link, on a whole that is settled.
  Spot window_on(PieceId whole, PieceId part, const Link& link) const {
    Spot spot = spot_of(whole);
    spot.piece = part;
    if (link.placing == kNone) return spot;
    const SizedPlacing& placing = schedule_.selection->placings[link.placing];
    spot.offset = spot.offset + offset_of(placing.origin, spot.strides) * element_bytes(whole);
    for (size_t axis = 0; axis < spot.strides.size(); ++axis)
      spot.strides[axis] = spot.strides[axis] * placing.step[axis];
    return spot;
  }

  // Carries a spot across a reshape or a transpose, to the link's other end.
  bool carry(const Link& link, Spot& spot) const {
    const bool forwards = spot.piece == link.from;
    const Sizes& shape = schedule_.shape(spot.piece);
    spot.piece = forwards ? link.to : link.from;
    if (link.form == Form::kReshape) {
      const std::optional<Sizes> strides = reshaped_strides(shape, spot.strides, schedule_.shape(spot.piece));
      if (strides) spot.strides = *strides;
      return strides.has_value();
    }
    const Dims permutation = permutation_of(schedule_.graph.nodes[link.node], static_cast<int>(shape.size()));
    const Sizes before = spot.strides;
    for (size_t axis = 0; axis < before.size(); ++axis) {
      spot.strides[forwards ? axis : permutation[axis]] = before[forwards ? permutation[axis] : axis];
    }
    return true;
  }

  // Follows reshapes and transposes back from `spot` to whatever writes the elements, and lists where each
  // piece on the way would lie.
  Objection trace_back(Spot spot, bool is_output, std::vector<Spot>& chain) const {
    constexpr size_t kLongest = 32;
    for (; chain.size() < kLongest;) {
      const Piece& piece = pieces_[spot.piece];
      const Sizes& shape = schedule_.shape(spot.piece);
      const Link* maker = piece.maker == kNone ? nullptr : &schedule_.links[piece.maker];
      const bool maker_may_view = maker && maker->reason.empty();
      if (piece.root != kNone) return {"it already lies in another concat or output", Purpose::kResult};
      if (maker_may_view && maker->form == Form::kSame) {
        if (maker->purpose == Purpose::kEdge) return {"it is imported from another backend"};
        return {"it is the caller's input", Purpose::kResult};
      }
      if (order_of(shape, spot.strides) != order_of(shape, dense_strides(shape, piece.order)))
        return {"the layouts differ", Purpose::kReorder};
      if (const char* reason = refusal(spot)) return {reason};
      chain.push_back(spot);
      if (maker == nullptr || maker->form == Form::kSame) return {};
      // A window must be copied once on its way to a concat or an output. For an output, its split does it.
      if (maker->form == Form::kPart)
        return {is_output || !maker_may_view ? nullptr : "it is a window on another tensor"};
      if (!carry(*maker, spot)) return {"a reshape before it can't take its strides"};
      if (!maker_may_view) return {};
    }
    return {"it is reshaped too many times"};
  }

  // Whether it is the old part of an append, in a buffer that both the input and the output lie in.
  bool is_in_place_already(const Link& link) const {
    const Piece& root = schedule_.root_of(link.to);
    const Update* update = root.home == Home::kOutput ? shared_update(schedule_, root.port) : nullptr;
    return update != nullptr && link.form == Form::kGather && pieces_[link.to].value == update->joined &&
           pieces_[link.from].value == update->before && pieces_[link.to].kind == root.kind &&
           is_fixed(schedule_.selection->placings[link.placing].origin) &&
           schedule_.selection->placings[link.placing].origin[update->axis] == 0;
  }

  // Where an append is followed by a scatter that works in place, both are done in the output's buffer.
  void place_scattered(const Link& output) {
    const Update* update = shared_update(schedule_, pieces_[output.to].port);
    if (update == nullptr || update->joined == kNone || !update->scatters()) return;
    const auto scatter = std::ranges::find_if(schedule_.tasks, [&](const Task& task) {
      return !task.step.outputs.empty() && task.step.outputs[0].value == update->after;
    });
    if (std::ranges::count(scatter->step.in_place, std::pair(0, 0)) == 0) return;
    Spot spot = spot_of(output.from);
    spot.piece = schedule_.pieces_of(*scatter)[0];
    const Piece& joined = pieces_[spot.piece];
    if (joined.value == update->joined && joined.maker == kNone && joined.root == kNone &&
        refusal(spot) == nullptr)
      settle(std::move(spot));
  }

  void place_inside(Link& link) {
    make_root(link.to);
    link.is_view = schedule_.is_empty(link.from) || (link.reason.empty() && is_in_place_already(link));
    if (!link.reason.empty() || link.is_view) return;
    std::vector<Spot> chain;
    const auto [reason, purpose] =
        trace_back(window_on(link.to, link.from, link), link.form == Form::kOutput, chain);
    if (reason == nullptr) {
      link.is_view = true;
      for (size_t i = 0; i < chain.size(); ++i) {
        settle(chain[i]);
        if (i + 1 < chain.size()) schedule_.links[pieces_[chain[i].piece].maker].is_view = true;
      }
      if (link.form == Form::kOutput) place_scattered(link);
      return;
    }
    link.reason = reason;
    if (link.form != Form::kOutput) return;
    // Reordering is the backend's own affair only for a row-major buffer that it could have written.
    const bool plain =
        schedule_.outputs[pieces_[link.to].port].strides.empty() && pieces_[link.to].kind == kHostKind;
    if (purpose != Purpose::kReorder || (plain && pieces_[link.from].kind == kHostKind))
      link.purpose = purpose;
  }

  void view_forwards(Link& link) {
    if (schedule_.is_empty(link.to)) {
      link.is_view = true;
      return;
    }
    if (pieces_[link.to].root != kNone) {
      link.reason = "it must lie in the caller's output buffer";
      return;
    }
    const bool rearranges = link.form == Form::kReshape || link.form == Form::kTranspose;
    Spot spot = rearranges ? spot_of(link.from) : window_on(link.from, link.to, link);
    const char* reason = nullptr;
    if (rearranges && !carry(link, spot)) {
      reason = "its input's strides can't take the new shape";
    } else if (std::any_of(spot.strides.begin(), spot.strides.end(),
                           [](Size stride) { return stride < 0; })) {
      reason = "it runs backwards";
    } else {
      reason = refusal(spot);
    }
    link.is_view = reason == nullptr;
    if (link.is_view) {
      settle(spot);
    } else {
      link.reason = reason;
    }
  }

  bool fills_arena_root(PieceId id) const {
    const Piece& root = schedule_.root_of(id);
    return root.home == Home::kArena && root.kind == pieces_[id].kind && pieces_[id].offset == 0 &&
           schedule_.selection->bytes_of(pieces_[id].value) == schedule_.selection->bytes_of(root.value);
  }

  // For pieces of one shape, of which `to` is a root.
  bool have_one_layout(PieceId from, PieceId to) const {
    const Sizes& shape = schedule_.shape(to);
    const Order order = pieces_[to].order;
    return strides_fit(shape, pieces_[from].strides, order, 0, pieces_[to].multiples) &&
           strides_fit(shape, pieces_[to].strides, order, 0, pieces_[to].multiples);
  }

  bool may_overwrite(const Task& task, int input, int output, const std::vector<PieceId>& owner) const {
    const std::span<const PieceId> operands = schedule_.pieces_of(task);
    const PieceId from = operands[input];
    const PieceId to = operands[task.step.inputs.size() + output];
    const Sizes& shape = schedule_.shape(to);
    if (pieces_[to].root != to || owner[to] != to || pieces_[from].kind != pieces_[to].kind ||
        !compiler_.traits(pieces_[to].kind).in_place || !fills_arena_root(from) ||
        schedule_.shape(from) != shape || element_bytes(from) != element_bytes(to) ||
        !have_one_layout(from, to)) {
      return false;
    }
    // The step may read that memory through no other operand, unless it allows the same for that one.
    for (int other = 0; other < std::ssize(task.step.inputs); ++other) {
      if (other == input || pieces_[operands[other]].root != pieces_[from].root) continue;
      const auto& pairs = task.step.in_place;
      if (operands[other] != from ||
          std::find(pairs.begin(), pairs.end(), std::pair(other, output)) == pairs.end()) {
        return false;
      }
    }
    return true;
  }

  // Per root, whether more than one lane reads it. To overwrite it, one would have to wait for the others.
  std::vector<bool> read_by_several_lanes() const {
    std::vector<bool> several(pieces_.size());
    std::vector<LaneId> reader(pieces_.size(), kNone);
    for (int32_t at = 0; at < std::ssize(schedule_.events); ++at) {
      const LaneId lane = lane_of(schedule_, at, compiler_);
      if (lane == kNone) continue;
      const auto [is_link, index] = schedule_.events[at];
      const std::span<const PieceId> read =
          is_link
              ? std::span<const PieceId>(&schedule_.links[index].from, 1)
              : schedule_.pieces_of(schedule_.tasks[index]).first(schedule_.tasks[index].step.inputs.size());
      for (const PieceId id : read) {
        const LaneId before = std::exchange(reader[pieces_[id].root], lane);
        if (before != kNone && before != lane) several[pieces_[id].root] = true;
      }
    }
    return several;
  }

  void work_in_place() {
    std::vector<int32_t> last_event(pieces_.size(), kNone);
    for (int32_t at = 0; at < std::ssize(schedule_.events); ++at) {
      const Schedule::Event event = schedule_.events[at];
      if (event.is_link) {
        last_event[pieces_[schedule_.links[event.index].from].root] = at;
      } else {
        for (const PieceId id : schedule_.pieces_of(schedule_.tasks[event.index]))
          last_event[pieces_[id].root] = at;
      }
    }
    const std::vector<bool> is_shared = read_by_several_lanes();
    std::vector<PieceId> owner(pieces_.size());
    for (PieceId id = 0; id < std::ssize(owner); ++id) owner[id] = id;
    for (int32_t at = 0; at < std::ssize(schedule_.events); ++at) {
      if (schedule_.events[at].is_link) continue;
      const Task& task = schedule_.tasks[schedule_.events[at].index];
      for (const auto& [input, output] : task.step.in_place) {
        const PieceId root = pieces_[schedule_.pieces_of(task)[input]].root;
        if (last_event[root] != at || is_shared[root] || !may_overwrite(task, input, output, owner)) continue;
        owner[schedule_.pieces_of(task)[task.step.inputs.size() + output]] = owner[root];
        last_event[root] = kNone;
      }
    }
    for (Piece& piece : pieces_) piece.root = owner[piece.root];
  }

  Schedule& schedule_;
  std::vector<Piece>& pieces_;
  const Compiler& compiler_;
};

}  // namespace

void alias(Schedule& schedule, const Compiler& compiler) { Aliaser(schedule, compiler).run(); }

}  // namespace marquet
