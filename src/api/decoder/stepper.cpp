#include "api/decoder/stepper.hpp"

#include <algorithm>

#include "api/decoder/lookups.hpp"
#include "graph/convert.hpp"
#include "runtime/session.hpp"

namespace marquet::decoding {
namespace {

using Kind = CacheForm::Kind;

// Where neither the model nor the caller gives the size of a cache that doesn't grow.
constexpr int64_t kUsualSlots = 4096;

// A cache with spare rows grows by so many at a time. Each growth costs two plans.
constexpr int64_t kGrowthRows = 64;

int64_t divide_up(int64_t a, int64_t b) { return (a - 1) / b + 1; }

Tensor take_output(Registers& registers, size_t output) {
  return registers.cells[registers.program->outputs[output]].take();
}

const Value& state_of(const Program& program, size_t state) {
  return program.registers[program.state(state).before];
}

Tensor converted(Tensor tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert(tensor.dtype(), tensor.address(), dtype, result.address(), tensor.count());
  return result;
}

}  // namespace

Stepper::Stepper(Engine& engine, const DecoderPrograms& programs, NamedTensors fixed, int64_t max_length)
    : programs_(programs),
      limits_(engine.compiler().options.limits),
      fixed_(std::move(fixed)),
      max_length_(std::min(max_length, programs.max_length)),
      open_slots_(max_length == kNoLimit ? std::min(kUsualSlots, max_length_) : max_length_),
      interpreter_(engine) {
  for (const StepInput& input : programs.step.inputs) {
    const TensorType& type = input.port.declared;
    if (input.role == Role::kMask && type.ranked && type.shape.back() > 1) open_slots_ = type.shape.back();
  }
  int64_t slots = 0;
  for (const CacheForm& form : programs.caches) {
    if (form.kind != Kind::kSlots || form.slides) continue;
    slots = form.slots == kUnknown ? open_slots_ : form.slots;
    max_length_ = std::min(max_length_, slots);
  }
  take_up(step_, programs.step, slots);
  if (programs.first) take_up(first_, *programs.first, 0);
  if (programs.setup) take_up(setup_, *programs.setup, 0);
  start_caches();
}

void Stepper::take_up(std::optional<Call>& call, const StepProgram& program, int64_t slots) {
  Call& made = call.emplace(program);
  for (const StepInput& input : program.inputs) {
    const MaskLayout layout =
        input.role == Role::kMask ? mask_layout_of(input, program, programs_, slots) : MaskLayout();
    if (layout.width > 0) max_length_ = std::min(max_length_, layout.width);
    made.writers.emplace_back(input, layout, programs_.padded_tokens);
    made.fixed.push_back(input.role == Role::kFixed ? &fixed_[input.port.name] : nullptr);
  }
}

void Stepper::start_caches() {
  std::vector<Shape> shapes =
      starting_shapes(programs_.states, programs_.starting_sizes, [&](const std::string& name) {
        const auto given = fixed_.find(name);
        return given != fixed_.end() && given->second.has_value() ? &given->second.shape() : nullptr;
      });
  const Program& program = *programs_.step.runnable->program;
  std::vector<Tensor> values;
  values.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const CacheForm& form = programs_.caches[i];
    if (form.kind == Kind::kSlots && form.slots == kUnknown) shapes[i][form.axis] = open_slots_;
    values.push_back(
        starting_value(programs_.states[i].initial, state_of(program, i).type, shapes[i], limits_));
  }
  states_.assign(std::move(values));
  held_ = 0;
}

// Whether each token still has an entry of its own in every cache. Later ones' slots are masked.
bool Stepper::can_cut_back() const {
  for (size_t i = 0; i < states_.size(); ++i) {
    const CacheForm& form = programs_.caches[i];
    if (form.kind == Kind::kOpaque) return false;
    if (form.has_spare_rows) continue;
    if (form.kind == Kind::kGrowing ? states_.value(i).shape()[form.axis] != held_
                                    : held_ > (form.slots == kUnknown ? open_slots_ : form.slots))
      return false;
  }
  return true;
}

void Stepper::keep(int64_t tokens) {
  if (tokens >= held_) return;
  if (tokens == 0 || !can_cut_back()) return start_caches();
  // If this fails half way, the caches' sizes differ, and the next call starts them again.
  for (size_t i = 0; i < states_.size(); ++i) {
    const CacheForm& form = programs_.caches[i];
    if (form.kind == Kind::kGrowing && !form.has_spare_rows) states_.truncate(i, form.axis, tokens);
  }
  held_ = tokens;
}

bool Stepper::should_restart(int64_t final_length) const {
  // Keys with the short rotations don't go with queries that have the long ones. onnxruntime-genai makes them
  // again at the thresholds of trained models, of which this is the least, and keeps them at lower ones.
  constexpr int64_t kLeastRopeThreshold = 4096;
  const int64_t threshold = programs_.rope_threshold;
  if (threshold >= kLeastRopeThreshold && (final_length > threshold) != (final_length_ > threshold))
    return true;
  // A merged decoder takes many tokens at once only at its start. The costs count tokens of such a prompt.
  constexpr int64_t kLoneTokenCost = 4;
  constexpr int64_t kFirstStepCost = 64;
  return programs_.first_tokens > 1 &&
         (final_length - held_) * kLoneTokenCost > kFirstStepCost + final_length;
}

void Stepper::execute(Call& call, const Step& step) {
  for (size_t i = 0; i < call.writers.size(); ++i) {
    call.registers.cells[call.registers.program->inputs[i]].view =
        call.fixed[i] != nullptr ? call.fixed[i] : &call.writers[i].write(step);
  }
  interpreter_.run(*call.program.runnable, call.registers, {});
}

void Stepper::keep_results(Call& call) {
  const std::vector<std::string>& names = call.program.results;
  const size_t first = call.registers.program->outputs.size() - names.size();
  for (size_t i = 0; i < names.size(); ++i) fixed_[names[i]] = take_output(call.registers, first + i);
}

Tensor Stepper::take_logits(Call& call, const Step& step) const {
  if (!step.is_last()) return {};
  const auto all = std::make_shared<const Tensor>(take_output(call.registers, 0));
  if (all->count() == 0 || all->shape().empty())
    unsupported("the model gives logits of shape {}", all->shape());
  const int64_t width = all->shape().back();
  const int64_t rows = all->count() / width;
  if (programs_.padded_tokens > 0 && rows != programs_.padded_tokens)
    unsupported("the model takes {} tokens, but gives logits of shape {}", programs_.padded_tokens,
                all->shape());
  const int64_t row = programs_.padded_tokens > 0 ? std::ssize(step.tokens) - 1 : rows - 1;
  const TensorView last(all->mutable_data<float>().subspan(row * width, width), {width});
  return rows == 1 ? Tensor(last, all) : Tensor::copy_of(last);
}

Tensor Stepper::run_first(Call& call, const Step& step) {
  States none;
  const States::Run run(none, call.registers);
  execute(call, step);
  Tensor logits = take_logits(call, step);
  keep_results(call);
  // The other branch was simplified for the sizes that its inputs declare.
  for (const auto& [role, port] : programs_.step.inputs) {
    if (std::ranges::count(call.program.results, port.name) > 0)
      check_input(port, port.declared, fixed_[port.name]);
  }
  std::vector<Tensor> values;
  values.reserve(states_.size());
  for (size_t i = 0; i < states_.size(); ++i) {
    const Value& state = state_of(*programs_.step.runnable->program, i);
    values.push_back(converted(take_output(call.registers, 1 + i), state.type.dtype));
    check_input_shape({.name = state.name, .declared = {}, .axis_names = {}, .usual_shape = {}}, state.type,
                      values.back().shape());
  }
  states_.assign(std::move(values));
  return logits;
}

void Stepper::run_setup(Call& call) {
  States none;
  const States::Run run(none, call.registers);
  execute(call, {});
  keep_results(call);
}

Tensor Stepper::run_step(Call& call, const Step& step) {
  if (setup_) run_setup(*setup_);
  setup_.reset();
  States::Run run(states_, call.registers);
  run.bind([&](size_t state) { return programs_.caches[state].needs_no_undo(); });
  execute(call, step);
  Tensor logits = take_logits(call, step);
  run.commit();
  return logits;
}

Tensor Stepper::advance(std::span<const int64_t> tokens) {
  final_length_ = held_ + std::ssize(tokens);
  Tensor logits;
  while (!tokens.empty()) {
    const bool is_first = first_ && held_ == 0;
    const int64_t most = is_first ? programs_.first_tokens : programs_.step_tokens;
    // Chunks of one size, so that none is too short to be efficient.
    const int64_t count = divide_up(std::ssize(tokens), divide_up(std::ssize(tokens), most));
    const Step step{.tokens = tokens.first(count),
                    .past = held_,
                    .final_length = final_length_,
                    .cache_rows = std::min(divide_up(held_ + count, kGrowthRows) * kGrowthRows, max_length_)};
    logits = is_first ? run_first(*first_, step) : run_step(*step_, step);
    if (programs_.has_cache) held_ += count;
    tokens = tokens.subspan(count);
  }
  return logits;
}

}  // namespace marquet::decoding
