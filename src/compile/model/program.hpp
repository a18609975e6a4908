#pragma once

// A graph made ready for any input shapes: simplified, placed, and cut wherever shapes depend on data.

#include <memory>
#include <vector>

#include "compile/model/place.hpp"

namespace marquet {

struct Program;

// Tensors pass between stages in numbered registers.
using Register = int32_t;

// An output of a segment that is one of its inputs with entries appended, scattered over it, or both: in turn
// or, as GroupQueryAttention does, at once. If the two share a buffer, the entries that stay are not touched.
struct Update {
  ValueId before = kNone;
  ValueId joined = kNone;  // The result of the append, if there is one.
  ValueId after = kNone;
  int axis = kNone;  // Along which it grows.

  bool scatters() const { return after != joined; }
};

// Either a segment, whose shapes all follow from its inputs, or one dynamic node.
struct Stage {
  Graph graph;  // Its outputs are distinct, and made by its nodes.
  std::vector<Assignment> assignments;
  std::vector<Register> inputs;  // For each of the graph's.
  std::vector<Register> outputs;
  std::vector<Register> last_read;  // Those that no later stage or output needs.
  // Per input: whether its elements decide shapes, which makes them part of a plan's key.
  std::vector<bool> decides_shapes;
  std::vector<Update> updates;
  bool dynamic = false;
  std::shared_ptr<const void> prepared;  // For a dynamic node's kernel.
  std::vector<std::unique_ptr<const Program>> bodies;
};

// When a register is written and read, by stage.
struct Lifetime {
  int32_t written = kNone;    // kNone unless a segment writes it.
  int32_t last_read = kNone;  // INT32_MAX if a result or a dynamic node may share its memory.
  // The register that it is an Update of, with that update's properties.
  Register updates = kNone;
  int axis = kNone;
  bool scatters = false;
};

struct Program {
  // Whether one buffer may serve as both. The plan of the segment that writes the output has the last word.
  bool may_share(Register input, Register output) const {
    const Lifetime& result = lifetimes[output];
    return result.written != kNone &&
           (lifetimes[input].last_read <= result.written || (result.updates == input && !result.scatters));
  }

  struct StateRegisters {
    Register before;
    Register after;
  };
  StateRegisters state(size_t index) const {
    return {inputs[inputs.size() - states + index], outputs[outputs.size() - states + index]};
  }
  // Whether a state's next value may be written over its present one. The plan has the last word here too.
  bool may_update_in_place(size_t index) const {
    const auto [before, after] = state(index);
    return lifetimes[after].updates == before && may_share(before, after);
  }
  // Whether a state may lie on a device: one segment is the last to read it, and writes its like.
  bool may_move(size_t index) const {
    const auto [before, after] = state(index);
    const TensorType& type = registers[before].type;
    const TensorType& next = registers[after].type;
    return lifetimes[after].written != kNone && lifetimes[before].last_read == lifetimes[after].written &&
           type.ranked && next.ranked && type.rank() == next.rank() && type.dtype == next.dtype;
  }
  // The axis along which a register only appends to another, or kNone.
  int append_axis(Register before, Register after) const {
    const Lifetime& result = lifetimes[after];
    return result.updates == before && !result.scatters ? result.axis : kNone;
  }

  std::vector<Value> registers;
  std::vector<Lifetime> lifetimes;
  std::vector<Register> inputs;   // The graph's inputs, then its states.
  std::vector<Register> outputs;  // The graph's outputs, then its states' next values.
  size_t states = 0;
  std::vector<Stage> stages;
};

std::unique_ptr<const Program> make_program(Graph graph, const Compiler& compiler);

// The first thing that make_program does.
void simplify_for(Graph& graph, const Compiler& compiler);

// The stages as one graph again, on the same constants, so that its programs share their packed weights with
// this one. Its states have no initial values.
Graph graph_of(const Program& program);

}  // namespace marquet
