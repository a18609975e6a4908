#include "api/preview.hpp"

#include <algorithm>

#include "runtime/session.hpp"

namespace marquet {
namespace {

std::vector<TensorType> register_types(const Engine& engine, const std::map<std::string, Shape>& shapes) {
  const ImportedModel& model = engine.imported();
  const Program& program = *engine.main()->program;
  std::vector<TensorType> types;
  types.reserve(program.registers.size());
  for (const Value& value : program.registers) types.push_back(value.type);
  std::vector<std::string> names;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    TensorType& type = types[program.inputs[i]];
    names.push_back(port.name);
    if (const auto given = shapes.find(port.name); given != shapes.end()) {
      check_input_shape(port, type, given->second);
      type.shape = TensorView(DType::kUint8, &type, given->second).shape();
      type.ranked = true;
    } else if (port.usual_shape.size() == type.shape.size()) {
      type.shape = port.usual_shape;
    }
    std::replace(type.shape.begin(), type.shape.end(), kUnknown, int64_t{1});
  }
  // States are as the first run finds them, unless their shapes are given.
  const std::vector<Shape> starts =
      starting_shapes(model.graph.states, engine.starting_sizes(), [&](const std::string& name) {
        return &types[program.inputs[std::ranges::find(names, name) - names.begin()]].shape;
      });
  for (size_t i = 0; i < model.graph.states.size(); ++i) {
    const Value& state = model.graph.values[model.graph.states[i].before];
    Shape& shape = types[program.state(i).before].shape = starts[i];
    const auto given = shapes.find(state.name);
    if (given == shapes.end()) continue;
    check_input_shape({state.name, state.type, {}, {}}, state.type, given->second);
    shape = TensorView(DType::kUint8, &state, given->second).shape();
    names.push_back(state.name);
  }
  for (const auto& given : shapes) {
    if (std::find(names.begin(), names.end(), given.first) != names.end()) continue;
    fail(Fault::kInvalidInput, "there is no input {}; the inputs are {}", Quoted{given.first},
         quoted_list(names));
  }
  return types;
}

}  // namespace

Preview::Preview(Engine& engine, const std::map<std::string, Shape>& shapes,
                 const std::vector<std::string>& descriptors)
    : engine_(engine),
      compiler_(engine.compiler()),
      types_(register_types(engine, shapes)),
      is_descriptor_(types_.size()) {
  const Program& program = *engine.main()->program;
  for (const std::string& name : descriptors) {
    bool is_found = false;
    const auto mark = [&](const std::vector<Port>& ports, const std::vector<Register>& registers) {
      for (size_t i = 0; i < ports.size(); ++i) {
        if (ports[i].name == name) is_found = is_descriptor_[registers[i]] = true;
      }
    };
    mark(engine.imported().inputs, program.inputs);
    mark(engine.imported().outputs, program.outputs);
    if (!is_found)
      fail(Fault::kInvalidInput, "there is no input or output {} to be a descriptor", Quoted{name});
  }
}

BufferClass Preview::buffer_for(Register id, DType dtype) const {
  BufferClass buffer = ideal_buffer(dtype, compiler_);
  if (is_descriptor_[id])
    buffer.memory = {.sources = kHostPointer | kDescriptor, .import_alignment = compiler_.import_alignment};
  return buffer;
}

// As a session would ask.
PlanRequest Preview::with_states_in_place(const Stage& stage, PlanRequest request) const {
  const Program& program = *engine_.main()->program;
  for (size_t state = 0; state < program.states; ++state) {
    const auto [before, after] = program.state(state);
    const Lifetime& lifetime = program.lifetimes[after];
    const size_t output = std::ranges::find(stage.outputs, after) - stage.outputs.begin();
    if (output == stage.outputs.size()) continue;
    BufferClass& buffer = request.outputs[output];
    const auto port = static_cast<int32_t>(std::ranges::find(stage.inputs, before) - stage.inputs.begin());
    if (compiler_.kinds.size() > 1 && program.may_move(state)) buffer.follows = port;
    if (!program.may_update_in_place(state)) continue;
    buffer.shares = port;
    buffer.is_state = true;
    PlanRequest::Input& input = request.inputs[buffer.shares];
    if (lifetime.axis == kNone) continue;
    buffer.strides = strides_with_room(program.registers[before].type.dtype, input.shape, lifetime.axis);
    if (!strides_fit(input.shape, buffer.strides, {}, 0)) input.buffer.strides = buffer.strides;
  }
  return request;
}

// A run moves its states to their devices first, and then gives up on what can't be done in place.
std::shared_ptr<const Plan> Preview::plan_with_states(const Stage& stage, const PlanRequest& plain) {
  const Program& program = *engine_.main()->program;
  SegmentPlans& plans = *engine_.main()->segments.at(&stage);
  PlanRequest request = with_states_in_place(stage, plain);
  std::shared_ptr<const Plan> plan = engine_.plan(plans, stage, request);
  const std::vector<StateMove> moves = plan->schedule->state_moves;
  const auto make_move = [&](const StateMove& move, bool may_append) {
    const Register before = stage.inputs[request.outputs[move.port].follows];
    const int axis = may_append ? program.append_axis(before, stage.outputs[move.port]) : kNone;
    request_on_device(move, axis, plan->outputs[move.port].type, compiler_, request);
  };
  for (const StateMove& move : moves) make_move(move, move.layout.can_append);
  if (!moves.empty()) plan = engine_.plan(plans, stage, request);
  while (!plan->conflicts.empty()) {
    for (const int32_t port : plan->conflicts) {
      if (const auto move = std::ranges::find(moves, port, &StateMove::port); move != moves.end()) {
        make_move(*move, false);
      } else {
        const int32_t input = request.outputs[port].shares;
        request.inputs[input] = plain.inputs[input];
        request.outputs[port] = plain.outputs[port];
      }
    }
    plan = engine_.plan(plans, stage, request);
  }
  return plan;
}

std::shared_ptr<const Plan> Preview::plan(const Stage& stage) {
  if (stage.dynamic) return nullptr;
  PlanRequest request;
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    const TensorType& type = types_[stage.inputs[i]];
    const auto folded = folded_.find(stage.inputs[i]);
    if (!type.is_static() || (stage.decides_shapes[i] && folded == folded_.end())) return nullptr;
    request.inputs.push_back({type.shape, buffer_for(stage.inputs[i], type.dtype),
                              stage.decides_shapes[i] ? folded->second->tensor() : Tensor()});
  }
  for (size_t i = 0; i < stage.outputs.size(); ++i)
    request.outputs.push_back(buffer_for(stage.outputs[i], stage.graph.type(stage.graph.outputs[i]).dtype));
  std::shared_ptr<const Plan> plan = plan_with_states(stage, request);
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    const Plan::Result& result = plan->outputs[i];
    types_[stage.outputs[i]] = result.type;
    if (result.constant) folded_.emplace(stage.outputs[i], result.constant);
  }
  return plan;
}

}  // namespace marquet
