// The alias stage. Going backwards, tensors are placed inside the concats and the caller's buffers that they
// end up in. Going forwards, what is cut or reshaped from a tensor becomes a view of it. Every byte is still
// written once, so no view can see another's work. Last, steps take over inputs that nothing else will read.

#include <algorithm>

#include "compile/select/schedule.hpp"

namespace marquet {
namespace {

using Form = Link::Form;
using Purpose = Link::Purpose;
using Home = Piece::Home;

// Where a piece would lie.
struct Spot {
  PieceId piece = kNone;
  PieceId root = kNone;
  int64_t offset = 0;
  Dims strides;
};

constexpr const char* kOtherOrder = "the layouts differ";
constexpr const char* kLiesElsewhere = "it already lies in another concat or output";
constexpr const char* kIsInput = "it is the caller's input";

class Aliaser {
 public:
  Aliaser(Schedule& schedule, const PlanRequest& request, const Compiler& compiler)
      : schedule_(schedule), pieces_(schedule.pieces), request_(request), compiler_(compiler) {}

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
  const BufferClass* buffer_of(const Piece& root) const {
    if (root.home == Home::kInput) return &request_.inputs[root.port].buffer;
    return root.home == Home::kOutput ? &request_.outputs[root.port] : nullptr;
  }

  int64_t element_bytes(PieceId id) const { return dtype_size(schedule_.type(id).dtype); }
  bool has_gaps(PieceId id) const {
    return extent_of(schedule_.type(id).shape, pieces_[id].strides) > schedule_.type(id).count();
  }
  Spot spot_of(PieceId id) const {
    return {id, pieces_[id].root, pieces_[id].offset, Dims(pieces_[id].strides)};
  }

  void settle(const Spot& spot) {
    Piece& piece = pieces_[spot.piece];
    piece.root = spot.root;
    piece.offset = spot.offset;
    piece.strides.assign(spot.strides.begin(), spot.strides.end());
  }

  void make_root(PieceId id) {
    const Piece& piece = pieces_[id];
    if (piece.root != kNone) return;
    const BufferClass* buffer = buffer_of(piece);
    const bool given = buffer && !buffer->strides.empty();
    settle({id, id, 0, given ? Dims(buffer->strides) : dense_strides(schedule_.type(id).shape, piece.order)});
  }

  // Why the piece can't lie there, or null.
  const char* refusal(const Spot& spot) const {
    const Piece& piece = pieces_[spot.piece];
    const Piece& root = pieces_[spot.root];
    const Shape& shape = schedule_.type(spot.piece).shape;
    const BufferClass* buffer = buffer_of(root);
    if (buffer && buffer->alignment < element_bytes(spot.piece))
      return "the buffer is not aligned for its type";
    if (piece.kind != root.kind) {
      const MemoryKind::Traits& traits = compiler_.traits(piece.kind);
      uint32_t sources = compiler_.traits(root.kind).export_sources;
      if (buffer && buffer->has_descriptor) sources |= kDescriptor;
      if ((sources & traits.import_sources) == 0) return "the backend's memory kind can't import it";
      if (buffer && buffer->alignment < traits.alignment)
        return "the buffer is not aligned for the backend to import";
      // A device hands back all the bytes that a view spans, and those in its gaps are not ours to write.
      if (root.home == Home::kOutput && !traits.addressable && has_gaps(spot.root))
        return "the buffer has gaps, which the backend would write back";
    }
    for (const Need& need : piece.needs) {
      if (!strides_fit(shape, spot.strides, need.order, need.strided))
        return "a step doesn't accept its strides";
      if (spot.offset % need.alignment != 0 || (buffer && buffer->alignment < need.alignment)) {
        return "it is not aligned as a step needs";
      }
      if (need.padding > 0 && (need.written || buffer)) return "a step needs padding";
    }
    return nullptr;
  }

  // The window of a kPart or kGather link, on a whole that is settled.
  Spot window_on(PieceId whole, PieceId part, const Link& link) const {
    Spot spot = spot_of(whole);
    spot.piece = part;
    if (link.placing == kNone) return spot;
    const Placing& placing = schedule_.placings[link.placing];
    spot.offset += offset_of(placing.origin, spot.strides) * element_bytes(whole);
    for (size_t axis = 0; axis < spot.strides.size(); ++axis) spot.strides[axis] *= placing.step[axis];
    return spot;
  }

  // Carries a spot across a reshape or a transpose, to the link's other end.
  bool carry(const Link& link, Spot& spot) const {
    const bool forwards = spot.piece == link.from;
    const Shape& shape = schedule_.type(spot.piece).shape;
    spot.piece = forwards ? link.to : link.from;
    if (link.form == Form::kReshape) {
      const std::optional<Dims> strides =
          reshaped_strides(shape, spot.strides, schedule_.type(spot.piece).shape);
      if (strides) spot.strides = *strides;
      return strides.has_value();
    }
    const Dims permutation = permutation_of(schedule_.graph.nodes[link.node], static_cast<int>(shape.size()));
    const Dims before = spot.strides;
    for (size_t axis = 0; axis < before.size(); ++axis) {
      spot.strides[forwards ? axis : permutation[axis]] = before[forwards ? permutation[axis] : axis];
    }
    return true;
  }

  // Follows reshapes and transposes back from `spot` to whatever writes the elements, and lists where each
  // piece on the way would lie. Returns why one of them can't, or null.
  const char* trace_back(Spot spot, bool is_output, std::vector<Spot>& chain) const {
    constexpr size_t kLongest = 32;
    for (; chain.size() < kLongest;) {
      const Piece& piece = pieces_[spot.piece];
      const Shape& shape = schedule_.type(spot.piece).shape;
      const Link* maker = piece.maker == kNone ? nullptr : &schedule_.links[piece.maker];
      const bool maker_may_view = maker && maker->reason.empty();
      if (piece.root != kNone) return kLiesElsewhere;
      if (maker_may_view && maker->form == Form::kSame) {
        return maker->purpose == Purpose::kEdge ? "it is imported from another backend" : kIsInput;
      }
      if (order_of(shape, spot.strides) != order_of(shape, dense_strides(shape, piece.order)))
        return kOtherOrder;
      if (const char* reason = refusal(spot)) return reason;
      chain.push_back(spot);
      if (maker == nullptr || maker->form == Form::kSame) return nullptr;
      // A window must be copied once on its way to a concat or an output. For an output, its split does it.
      if (maker->form == Form::kPart)
        return is_output || !maker_may_view ? nullptr : "it is a window on another tensor";
      if (!carry(*maker, spot)) return "a reshape before it can't take its strides";
      if (!maker_may_view) return nullptr;
    }
    return "it is reshaped too many times";
  }

  void place_inside(Link& link) {
    make_root(link.to);
    link.is_view = schedule_.type(link.from).count() == 0;
    if (!link.reason.empty() || link.is_view) return;
    std::vector<Spot> chain;
    const char* reason = trace_back(window_on(link.to, link.from, link), link.form == Form::kOutput, chain);
    if (reason == nullptr) {
      link.is_view = true;
      for (size_t i = 0; i < chain.size(); ++i) {
        settle(chain[i]);
        if (i + 1 < chain.size()) schedule_.links[pieces_[chain[i].piece].maker].is_view = true;
      }
      return;
    }
    link.reason = reason;
    if (link.form != Form::kOutput) return;
    if (reason == kIsInput || reason == kLiesElsewhere) link.purpose = Purpose::kResult;
    const bool plain = request_.outputs[pieces_[link.to].port].strides.empty();
    if (reason == kOtherOrder && plain && pieces_[link.from].kind == kHostKind)
      link.purpose = Purpose::kReorder;
  }

  void view_forwards(Link& link) {
    if (schedule_.type(link.to).count() == 0) {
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
                           [](int64_t stride) { return stride < 0; })) {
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
           schedule_.type(id).bytes() == schedule_.type(pieces_[id].root).bytes();
  }

  bool may_overwrite(const Task& task, int input, int output, const std::vector<PieceId>& owner) const {
    const PieceId from = task.pieces[input];
    const PieceId to = task.pieces[task.step.inputs.size() + output];
    const Shape& shape = schedule_.type(to).shape;
    if (pieces_[to].root != to || owner[to] != to || pieces_[from].kind != pieces_[to].kind ||
        !compiler_.traits(pieces_[to].kind).in_place || !fills_arena_root(from) ||
        schedule_.type(from).shape != shape || element_bytes(from) != element_bytes(to) ||
        !strides_fit(shape, pieces_[from].strides, pieces_[to].order, 0)) {
      return false;
    }
    // The step may read that memory through no other operand, unless it allows the same for that one.
    for (int other = 0; other < std::ssize(task.step.inputs); ++other) {
      if (other == input || pieces_[task.pieces[other]].root != pieces_[from].root) continue;
      const auto& pairs = task.step.in_place;
      if (task.pieces[other] != from ||
          std::find(pairs.begin(), pairs.end(), std::pair(other, output)) == pairs.end()) {
        return false;
      }
    }
    return true;
  }

  void work_in_place() {
    std::vector<int32_t> last_event(pieces_.size(), kNone);
    for (int32_t at = 0; at < std::ssize(schedule_.events); ++at) {
      const Schedule::Event event = schedule_.events[at];
      if (event.is_link) {
        last_event[pieces_[schedule_.links[event.index].from].root] = at;
      } else {
        for (const PieceId id : schedule_.tasks[event.index].pieces) last_event[pieces_[id].root] = at;
      }
    }
    std::vector<PieceId> owner(pieces_.size());
    for (PieceId id = 0; id < std::ssize(owner); ++id) owner[id] = id;
    for (int32_t at = 0; at < std::ssize(schedule_.events); ++at) {
      if (schedule_.events[at].is_link) continue;
      const Task& task = schedule_.tasks[schedule_.events[at].index];
      for (const auto& [input, output] : task.step.in_place) {
        const PieceId root = pieces_[task.pieces[input]].root;
        if (last_event[root] != at || !may_overwrite(task, input, output, owner)) continue;
        owner[task.pieces[task.step.inputs.size() + output]] = owner[root];
        last_event[root] = kNone;
      }
    }
    for (Piece& piece : pieces_) piece.root = owner[piece.root];
  }

  Schedule& schedule_;
  std::vector<Piece>& pieces_;
  const PlanRequest& request_;
  const Compiler& compiler_;
};

}  // namespace

void alias(Schedule& schedule, const PlanRequest& request, const Compiler& compiler) {
  Aliaser(schedule, request, compiler).run();
}

}  // namespace marquet
