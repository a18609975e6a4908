// Elementwise operators with broadcasting, alone or in runs, and tables that stand for quantised ones.

#include "kernels/elementwise.h"

#include <algorithm>

#include "functions.hpp"
#include "groups.hpp"

namespace opencl {
namespace {

constexpr int kInputSlots[] = {kA, kB, kC, kD, kE, kF};

bool is_plain_integer(Value value) {
  return value->quantization == nullptr && value->dtype != kFloat32 && value->dtype != kFloat16;
}

bool computes_in_integers(Node node) {
  return is_plain_integer(node->inputs[node.is("Where") ? 1 : 0]) && is_plain_integer(node->outputs[0]);
}

// Truth values may be floats as well as integers.
bool can_compute_in_floats(Node node) {
  const auto is_truth = [](Value value) { return value->dtype == kBool; };
  return !computes_in_integers(node) ||
         (is_truth(node->outputs[0]) &&
          (node.is("Cast") || std::ranges::all_of(operands_of(node), is_truth)));
}

bool is_immediate(Value value) {
  return value->constant != nullptr && is_float32(value) && count_of(value.shape()) == 1;
}

// Turns nodes into instructions, and gives each value that they pass on a register. Throws if the kernel has
// too few of either.
class Run {
 public:
  explicit Run(const std::vector<Node>& nodes) : nodes_(nodes) {
    for (const Node node : nodes) std::ranges::for_each(operands_of(node), [&](Value x) { add_input(x); });
    registers_ = inputs;
    for (size_t index = 0; index < nodes.size(); ++index) translate(index);
  }

  Instruction& append(Function function) {
    need(parameters.length < MOST_INSTRUCTIONS, "the run is too long");
    return parameters.instructions[parameters.length++] = {.function = function,
                                                           .sources = {kLastResult, kLastResult, kLastResult},
                                                           .immediates = {},
                                                           .kept_in = kLastResult};
  }

  Elementwise parameters{};
  std::array<Value, kSlots> inputs{};

 private:
  void add_input(Value value) {
    const auto makes = [&](Node node) { return node->outputs[0] == value; };
    if (is_immediate(value) || std::ranges::any_of(nodes_, makes) || std::ranges::count(inputs, value) > 0)
      return;
    const int* slot = std::ranges::find(kInputSlots, nullptr, [&](int each) { return inputs[each]; });
    need(slot != std::end(kInputSlots), "the run has too many inputs");
    inputs[*slot] = value;
  }

  bool is_read_from(size_t first, Value value) const {
    return first < nodes_.size() &&
           std::any_of(
               nodes_.begin() + static_cast<int>(first), nodes_.end(),
               [&](Node node) { return std::ranges::count(operands_of(node), value) > 0; });
  }

  void translate(size_t index) {
    const Node node = nodes_[index];
    const Value result = node->outputs[0];
    Instruction& instruction = append(function_of(node));
    const std::vector<Value> operands = operands_of(node);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_immediate(operands[i])) {
        instruction.sources[i] = kImmediate;
        instruction.immediates[i] = static_cast<float>(operands[i].real());
      } else if (index == 0 || operands[i] != nodes_[index - 1]->outputs[0]) {
        instruction.sources[i] =
            static_cast<int>(std::ranges::find(registers_, operands[i]) - registers_.begin());
      }
    }
    // A truth value is 0 or 1, as x || x is.
    if (node.is("Cast") && result->dtype == kBool) {
      instruction.function.code = kOr;
      instruction.sources[1] = instruction.sources[0];
      instruction.immediates[1] = instruction.immediates[0];
    }
    if (!is_read_from(index + 2, result)) return;
    const int* slot = std::ranges::find_if(
        kInputSlots, [&](int each) { return !is_read_from(index + 1, registers_[each]); });
    need(slot != std::end(kInputSlots), "the run holds too many values");
    registers_[instruction.kept_in = *slot] = result;
  }

  const std::vector<Node>& nodes_;
  std::array<Value, kSlots> registers_{};
};

// Adds a step whose work-items have this many elements of the output each.
template <class Parameters>
void add_over_output(Step& step, const char* name, std::unique_ptr<Launch> launch, Parameters parameters,
                     int lanes) {
  // The largest operand that is not constant gives the layout, and the first of equals.
  int64_t largest = -1;
  for (const int slot : kInputSlots) {
    const Value input = step.values[slot];
    if (input == nullptr || input->constant != nullptr || count_of(input.shape()) <= largest) continue;
    largest = count_of(input.shape());
    step.follow(input);
  }
  step.describe(parameters.formats);
  step.in_place.set();
  launch->on_bind = [parameters, shapes = step.shapes(), lanes](Launch& bound, const Strides& given) mutable {
    std::array<Sizes, kSlots> strides;
    for (int slot = 0; slot < kSlots; ++slot)
      strides[slot] = broadcast(shapes[slot], given[slot], shapes[kY].size());
    parameters.nest = make_nest(shapes[kY], strides);
    bound.configure(parameters, turns_of(parameters.nest, lanes));
  };
  step.add(name, std::move(launch));
}

void check(Node node) {
  std::ranges::for_each(operands_of(node), format_of);
  format_of(node->outputs[0]);
  need(takes_integers(function_of(node)) || !computes_in_integers(node),
       "this operator is not supported on plain integers");
}

void lower_integers(Step& step) {
  std::ranges::copy(operands_of(step.nodes[0]), step.values.begin());
  Simple parameters{};
  parameters.code = function_of(step.nodes[0]).code;
  add_over_output(step, "elementwise_integer", step.target.launch("integers"), parameters, 1);
}

void lower(Step& step) {
  const bool is_run = step.group != nullptr && step.group->kind == MARQUET_GROUP_ELEMENTWISE;
  if (!is_run && computes_in_integers(step.nodes[0])) {
    lower_integers(step);
    return;
  }
  const std::vector<Node> nodes = is_run ? step.nodes : std::vector{step.nodes[0]};
  Run run(nodes);
  if (step.activation.code != kIdentity) run.append(step.activation);
  for (const int slot : kInputSlots) step.values[slot] = run.inputs[slot];
  std::unique_ptr<Launch> launch = step.target.launch("elementwise");
  launch->is_wide = true;
  const int vectors = step.target.device.traits().is_cpu ? CPU_ITEM_VECTORS : 1;
  add_over_output(step, "elementwise_f32", std::move(launch), run.parameters, vectors * step.target.lanes());
}

}  // namespace

bool accepts_run(Group group) {
  const std::vector<Node> nodes(group->nodes, group->nodes + group->node_count);
  return std::ranges::all_of(nodes, can_compute_in_floats) && Run(nodes).parameters.length > 0;
}

void lower_lookup(Step& step) {
  constexpr int kEntries = 256;
  step.values[kA] = step.group->input;
  std::unique_ptr<Launch> launch = step.target.launch("lookup");
  launch->set_table(std::vector(step.group->table, step.group->table + kEntries));
  add_over_output(step, "lookup", std::move(launch), Simple{}, step.target.lanes());
}

constexpr Family kElementwise{is_elementwise, check, lower};

}  // namespace opencl
