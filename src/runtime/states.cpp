#include "runtime/states.hpp"

#include <algorithm>
#include <optional>

#include "base/os/locks.hpp"

namespace marquet {
namespace {

// For the cell of a state's next value, when the state is on a device or has just moved.
void attach_state(Registers::Cell& result) {
  const Residence* residence = result.state->residence();
  result.target = nullptr;
  result.lasting = residence ? result.state : nullptr;
  result.shares = residence && residence->appends() ? result.follows : kNone;
}

void bring_back(LastingTensor& tensor, const std::string& name) try {
  const Residence& residence = *tensor.residence();
  if (residence.generation != fork_generation() && !residence.source.has_value() &&
      (residence.kind->traits.export_sources & kDescriptor) != 0) {
    fail(Fault::kBackend, "the process has forked, and its parent may have written that memory since");
  }
  tensor.move_to_host();
} catch (const Error& error) {
  fail(Fault::kBackend,
       "state {} lies in memory kind {}, and can't be read from there, so it must be reset: {}", Quoted{name},
       Quoted{tensor.residence()->kind->traits.id}, error.what());
}

// False if the device has no memory for it.
bool try_to_move(LastingTensor& tensor, Residence residence) try {
  tensor.move_to_device(std::move(residence));
  return true;
} catch (const LimitExceeded&) {
  return false;
}

}  // namespace

void States::assign(std::vector<Tensor> values) {
  std::vector<Entry> entries;
  entries.reserve(values.size());
  for (Tensor& value : values) entries.push_back({LastingTensor(std::move(value))});
  const BriefLock lock(&undo_);
  entries_.swap(entries);
  size_ = entries_.size();
}

void States::select(std::span<const std::string> keys, const std::function<Tensor(size_t)>& start) {
  for (size_t i = 0; i < keys.size(); ++i) {
    const size_t place =
        std::ranges::find(entries_.begin() + i, entries_.end(), keys[i], &Entry::key) - entries_.begin();
    std::optional<Entry> added;
    if (place == entries_.size()) added = {LastingTensor(start(i)), keys[i]};
    const BriefLock lock(&undo_);
    if (added) entries_.push_back(*std::move(added));
    if (place != i) std::swap(entries_[i], entries_[place]);
  }
  size_ = keys.size();
}

void States::replace(size_t state, Tensor value) {
  LastingTensor tensor(std::move(value));
  const BriefLock lock(&undo_);
  std::swap(entries_[state].tensor, tensor);
}

States::Run::Run(States& states, Registers& registers)
    : states_(states), registers_(registers), logging_(states.size() == 0 ? nullptr : &states.undo_) {}

States::Run::~Run() {
  if (!is_committed_ && states_.size() > 0) states_.roll_back();
  registers_.clear();
}

void States::Run::bind(const std::function<bool(size_t)>& needs_no_undo, ZeroCopy zero_copy) {
  const Program& program = *registers_.program;
  for (size_t i = 0; i < states_.size(); ++i) {
    LastingTensor& tensor = states_.entries_[i].tensor;
    const auto [before, after] = program.state(i);
    if (tensor.residence() && tensor.residence()->generation != fork_generation())
      bring_back(tensor, program.registers[before].name);
    registers_.cells[before].view = &tensor.value();
    Registers::Cell& result = registers_.cells[after];
    if (result.lasting || result.state) continue;
    if (program.may_move(i) && tensor.may_move() && (!result.target || zero_copy == ZeroCopy::kPrefer)) {
      result.state = &tensor;
      result.follows = before;
    }
    if (tensor.residence()) {
      if (result.state) attach_state(result);
      continue;
    }
    if (result.target) continue;
    const Lifetime& lifetime = program.lifetimes[after];
    if (!program.may_update_in_place(i) || !tensor.open(lifetime.axis)) {
      result.target = tensor.spare(program.registers[after].type);
      continue;
    }
    result.lasting = &tensor;
    result.shares = before;
    if (lifetime.scatters && !(needs_no_undo && needs_no_undo(i))) states_.undo_.watch(tensor.value());
  }
}

void States::Run::commit() {
  if (states_.size() == 0) return;
  const Program& program = *registers_.program;
  for (size_t i = 0; i < states_.size(); ++i) {
    const auto [before, after] = program.state(i);
    const TensorView& next = *registers_.cells[after].view;
    // The graph was simplified for the sizes that its inputs declare.
    const Value& state = program.registers[before];
    const auto fits = [](int64_t size, int64_t declared) { return declared == kUnknown || size == declared; };
    if (state.type.ranked && next.shape() != states_.value(i).shape() &&
        !std::ranges::equal(next.shape(), state.type.shape, fits)) {
      fail(Fault::kInvalidInput, "state {} takes shape {}, but the run gives it {}", Quoted{state.name},
           state.type.shape, next.shape());
    }
    states_.entries_[i].tensor.prepare(next);
  }
  const std::span used(states_.entries_.data(), states_.size());
  {
    const BriefLock lock(&states_.undo_);
    for (Entry& entry : used) {
      entry.tensor.commit();
      entry.has_run = true;
    }
    states_.undo_.clear();
    is_committed_ = true;
  }
  for (Entry& entry : used) entry.tensor.free_earlier_buffer();
}

void move_state(const StateMove& move, Register next, Registers& registers, const Compiler& compiler) {
  const Program& program = *registers.program;
  Registers::Cell& result = registers.cells[next];
  LastingTensor& tensor = *result.state;
  if (tensor.residence()) bring_back(tensor, program.registers[result.follows].name);
  if (move.kind != kHostKind) {
    const Residence plain{.kind = compiler.kinds[move.kind], .layout = move.layout};
    Residence growing = plain;
    if (move.layout.can_append) growing.axis = program.append_axis(result.follows, next);
    if (!(growing.axis != kNone && try_to_move(tensor, growing)) && !try_to_move(tensor, plain))
      tensor.stay_on_host();
  }
  attach_state(result);
  // Each backend that is lost may cause a move. More come only from one that lowers differently each time.
  if (!tensor.may_move() || ++result.moves > std::ssize(compiler.backends)) result.follows = kNone;
}

}  // namespace marquet
