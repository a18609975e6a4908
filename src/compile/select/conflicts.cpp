// Whether an output can be written where an input lies.

#include <algorithm>

#include "compile/select/schedule.hpp"

namespace marquet {
namespace {

using Home = Piece::Home;

class SharedBuffer {
 public:
  SharedBuffer(const Schedule& schedule, int32_t output)
      : schedule_(schedule),
        output_(output),
        buffer_(schedule.outputs[output].buffer),
        update_(shared_update(schedule, output)) {}

  bool is_safe(const Compiler& compiler) const {
    if (buffer_.is_state && buffer_.memory.kind != kHostKind) return leaves_old_entries();
    // An append writes the old elements' own values over them, or nothing.
    if (update_ != nullptr && !update_->scatters()) return true;
    const bool is_appended =
        update_ != nullptr && std::ranges::any_of(schedule_.pieces, [&](const Piece& piece) {
          return piece.value == update_->joined && schedule_.pieces[piece.root].home == Home::kOutput;
        });
    bool is_overwritten = false;
    for (const auto [is_link, index] : schedule_.events) {
      const BackendId backend = is_link ? schedule_.links[index].backend : schedule_.tasks[index].backend;
      const Access access = is_link ? access_of(schedule_.links[index]) : access_of(schedule_.tasks[index]);
      const bool overwrites = access.writes && (!is_appended || access.scatters);
      if (access.reads && is_overwritten) return false;
      if (overwrites && !access.scatters && (buffer_.is_state || (access.reads && !access.in_place)))
        return false;
      is_overwritten |= overwrites;
      // A segment starts again, from its inputs, if it loses a plugin's device.
      if (is_overwritten && !compiler.resizes(backend)) return false;
    }
    return true;
  }

 private:
  struct Access {
    bool reads = false;
    bool writes = false;
    bool in_place = false;  // It reads each element just where it writes it.
    bool scatters = false;  // It is the update's scatter, in place.
  };

  // A device's step that fails may leave anything in its outputs.
  bool leaves_old_entries() const {
    if (update_ == nullptr || update_->scatters()) return false;
    return schedule_.graph.type(update_->before).count() == 0 ||
           std::ranges::any_of(schedule_.links, [&](const Link& link) {
             return link.form == Link::Form::kGather && link.is_view && is_input(link.from) &&
                    is_output(link.to);
           });
  }

  bool is_input(PieceId id) const {
    return schedule_.root_of(id).home == Home::kInput && schedule_.root_of(id).port == buffer_.shares;
  }
  bool is_output(PieceId id) const {
    return schedule_.root_of(id).home == Home::kOutput && schedule_.root_of(id).port == output_;
  }
  bool coincide(PieceId a, PieceId b) const {
    const Piece& one = schedule_.pieces[a];
    const Piece& other = schedule_.pieces[b];
    const Sizes& shape = schedule_.shape(a);
    return schedule_.dtype(a) == schedule_.dtype(b) && one.kind == other.kind &&
           shape == schedule_.shape(b) && one.offset == other.offset &&
           tidy_strides(shape, one.strides, {}) == tidy_strides(shape, other.strides, {});
  }

  // Whether each element of `part` lies where `whole` has the same index. The caller has checked that of the
  // two buffers themselves.
  bool is_start_of(PieceId part, PieceId whole) const {
    const auto is_buffer = [&](PieceId id) {
      const Piece& root = schedule_.root_of(id);
      return schedule_.pieces[id].value == root.value && schedule_.pieces[id].kind == root.kind;
    };
    return is_buffer(part) && is_buffer(whole);
  }

  Access access_of(const Link& link) const {
    return link.is_view ? Access{} : Access{.reads = is_input(link.from), .writes = is_output(link.to)};
  }

  Access access_of(const Task& task) const {
    const std::span<const PieceId> pieces = schedule_.pieces_of(task);
    const std::span<const PieceId> inputs = pieces.first(task.step.inputs.size());
    const std::span<const PieceId> outputs = pieces.subspan(inputs.size());
    const auto is_written = [&](PieceId id) { return is_output(id); };
    Access access{.reads = std::ranges::any_of(inputs, [&](PieceId id) { return is_input(id); }),
                  .writes = std::ranges::any_of(outputs, is_written)};
    if (std::ranges::count_if(outputs, is_written) != 1) return access;
    const auto output = static_cast<int>(std::ranges::find_if(outputs, is_written) - outputs.begin());
    const bool is_update = update_ != nullptr && task.step.outputs[output].value == update_->after;
    const bool grows = is_update && update_->joined == kNone && update_->axis != kNone;
    const auto is_paired = [&](int input) {
      return std::ranges::count(task.step.in_place, std::pair(input, output)) != 0 &&
             (grows ? is_start_of(inputs[input], outputs[output]) : coincide(inputs[input], outputs[output]));
    };
    access.in_place = true;
    bool has_cache = grows && schedule_.graph.type(update_->before).count() == 0;
    for (int input = 0; input < std::ssize(inputs); ++input) {
      access.in_place &= !is_input(inputs[input]) || is_paired(input);
      has_cache |= (is_input(inputs[input]) || is_output(inputs[input])) && is_paired(input);
    }
    access.scatters = is_update && access.in_place && has_cache;
    return access;
  }

  const Schedule& schedule_;
  int32_t output_;
  const BufferClass& buffer_;
  const Update* update_;
};

}  // namespace

std::vector<int32_t> find_conflicts(const Schedule& schedule, const Compiler& compiler) {
  std::vector<int32_t> conflicts;
  for (int32_t port = 0; port < std::ssize(schedule.outputs); ++port) {
    if (schedule.outputs[port].buffer.shares != kNone && !SharedBuffer(schedule, port).is_safe(compiler))
      conflicts.push_back(port);
  }
  return conflicts;
}

}  // namespace marquet
