#include "api/decoder/conversation.hpp"

#include <algorithm>
#include <tuple>

#include "api/decoder/lookups.hpp"
#include "base/scratch.hpp"
#include "graph/views.hpp"
#include "runtime/session.hpp"

namespace marquet::decoding {
namespace {

// Broadcasting would let a larger one through.
void check_batch(const Port& port, const TensorView& given) {
  for (size_t axis = 0; axis < std::min(port.axis_names.size(), given.shape().size()); ++axis) {
    const std::string& name = port.axis_names[axis];
    if ((name != "batch" && name != "batch_size") || given.shape()[axis] == 1) continue;
    fail(Fault::kInvalidInput, "a decoder has one sequence, but input {} has a batch of {}",
         Quoted{port.name}, given.shape()[axis]);
  }
}

// In huge pages where it can be, since each step reads all of an encoder's keys and values.
Tensor lasting_copy_of(const TensorView& given) {
  constexpr int64_t kCacheLine = 64;
  if (dtype_size(given.dtype()) == 0) return Tensor::copy_of(given);
  const std::shared_ptr<void> memory = allocate_large(given.bytes(), kCacheLine);
  Tensor copy(TensorView(given.dtype(), memory.get(), given.shape()), memory);
  copy_tensor(given, copy);
  return copy;
}

NamedTensors copies_of(const Bindings& inputs, const ImportedModel& model) {
  NamedTensors copies;
  for (const Binding& given : inputs) {
    const auto port = std::ranges::find(model.inputs, given.name, &Port::name);
    if (port == model.inputs.end()) {
      fail(Fault::kInvalidInput, "there is no input {}; the inputs are {}", Quoted{given.name},
           quoted_list(names_of(model.inputs)));
    }
    const std::optional<Role> role = role_by_name(given.name);
    if (role == Role::kCacheBranch || role == Role::kLogitsToKeep)
      fail(Fault::kInvalidInput, "the decoder sets input {} itself", Quoted{given.name});
    check_input(*port, model.graph.type(model.graph.inputs[port - model.inputs.begin()]), given.tensor);
    check_batch(*port, given.tensor);
    if (!copies.emplace(given.name, lasting_copy_of(given.tensor)).second)
      fail(Fault::kInvalidInput, "input {} is given twice", Quoted{given.name});
  }
  return copies;
}

std::vector<std::string> names_in(const NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& entry : tensors) names.push_back(entry.first);
  return names;
}

int64_t checked_max_length(std::optional<int64_t> given) {
  if (given && *given < 1) fail(Fault::kInvalidInput, "max_length must be at least 1, not {}", *given);
  return given.value_or(kNoLimit);
}

}  // namespace

Conversation::Conversation(std::shared_ptr<Engine> engine, ProgramCache& cache, const DecoderOptions& options)
    : engine_(std::move(engine)),
      fixed_(copies_of(options.inputs, engine_->imported())),
      programs_(cache.find(*engine_, names_in(fixed_))),
      asked_length_(checked_max_length(options.max_length)),
      stepper_(std::make_unique<Stepper>(*engine_, *programs_, fixed_, asked_length_)),
      max_length_(stepper_->max_length()) {}

int64_t Conversation::length() const {
  const BriefLock lock(this);
  return std::ssize(tokens_);
}

void Conversation::rewind(int64_t length) {
  const Access access(*this);
  if (length < 0 || length > std::ssize(tokens_))
    fail(Fault::kInvalidInput, "a conversation of {} tokens can't be rewound to {}", tokens_.size(), length);
  if (length == std::ssize(tokens_)) return;
  // That gives their memory back.
  if (length == 0) stepper_->keep(0);
  const BriefLock lock(this);
  tokens_.resize(length);
  cached_ = std::min(cached_, length);
  ++revision_;
}

Conversation::Access::Access(Conversation& conversation) : self_(conversation), turn_(conversation.turns_) {
  if (turn_.nested())
    fail(Fault::kInvalidInput, "the decoder is in use by the call that this one interrupted");
  // A fork caught it in the middle of a step, so it can't even be freed.
  if (turn_.follows_abandoned()) std::ignore = self_.stepper_.release();
  if (self_.stepper_) return;
  self_.cached_ = 0;
  self_.stepper_ =
      std::make_unique<Stepper>(*self_.engine_, *self_.programs_, self_.fixed_, self_.asked_length_);
}

void Conversation::Access::check(std::span<const int64_t> tokens, int64_t spare) const {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < self_.vocabulary()) continue;
    fail(Fault::kInvalidInput, "token id {}, at index {}, is outside the vocabulary, whose ids are 0 to {}",
         tokens[i], i, self_.vocabulary() - 1);
  }
  const int64_t wanted = std::ssize(tokens) + spare;
  if (wanted <= self_.max_length_ - std::ssize(self_.tokens_)) return;
  fail(Fault::kLimit, "the cache is full: the conversation has {} tokens, and {} more would pass {} of {}",
       self_.tokens_.size(), wanted,
       self_.max_length_ == self_.asked_length_ ? "its max_length" : "the model's max_length",
       self_.max_length_);
}

Tensor Conversation::Access::feed(std::span<const int64_t> tokens) const {
  std::vector<int64_t>& all = self_.tokens_;
  Stepper& stepper = *self_.stepper_;
  const int64_t length = std::ssize(all);
  // Logits come only from running a token.
  stepper.keep(std::min(self_.cached_, length + std::ssize(tokens) - 1));
  if (stepper.should_restart(length + std::ssize(tokens))) stepper.keep(0);
  self_.cached_ = stepper.held();
  std::vector<int64_t> unseen(all.begin() + stepper.held(), all.end());
  unseen.insert(unseen.end(), tokens.begin(), tokens.end());
  Tensor logits;
  try {
    logits = stepper.advance(unseen);
  } catch (...) {
    self_.cached_ = std::min(stepper.held(), length);
    throw;
  }
  const BriefLock lock(&self_);
  all.insert(all.end(), tokens.begin(), tokens.end());
  self_.cached_ = stepper.held();
  if (!tokens.empty()) ++self_.revision_;
  return logits;
}

void Conversation::Access::append(int64_t token) const {
  check({&token, 1}, 0);
  const BriefLock lock(&self_);
  self_.tokens_.push_back(token);
  ++self_.revision_;
}

}  // namespace marquet::decoding
