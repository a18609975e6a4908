#include "compile/model/program.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "compile/model/constant_pool.hpp"
#include "compile/model/simplify.hpp"
#include "graph/names.hpp"
#include "ops/apply.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet {
namespace {

void verify_in_debug_builds([[maybe_unused]] const Graph& graph) {
#ifndef NDEBUG
  verify(graph);
#endif
}

// The nodes of each stage. Each node goes as early as it can: segments have the even levels, and dynamic
// nodes the odd ones. A node whose shape waits on computed data starts a new segment.
std::vector<std::vector<NodeId>> cut(const Graph& graph, const std::vector<bool>& arithmetic) {
  constexpr int32_t kGiven = -1;
  std::vector<int32_t> level_of(graph.values.size(), kGiven);
  std::vector<std::vector<NodeId>> levels;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    int32_t level = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input != kNone)
        level = std::max(level, level_of[input] + (node.def->shape_depends_on(i) && !arithmetic[input]));
    }
    const bool dynamic = is_dynamic(graph, node) && (node.outputs.empty() || !arithmetic[node.outputs[0]]);
    if (level % 2 != static_cast<int>(dynamic)) ++level;
    for (const ValueId output : node.outputs) level_of[output] = level;
    if (level >= std::ssize(levels)) levels.resize(level + 1);
    levels[level].push_back(id);
  }
  return levels;
}

std::vector<Update> find_updates(const Stage& stage) {
  const Graph& graph = stage.graph;
  const auto is_update = [](const Node& node) {
    return is_one_of(node.op, {Op::kConcat, Op::kTensorScatter, Op::kUpdateSlice, Op::kGroupQueryAttention});
  };
  if (std::ranges::none_of(graph.nodes, is_update)) return {};
  const Uses uses(graph);
  const auto made_by = [&](ValueId value, Op op) {
    const NodeId id = uses.producer(value);
    const bool fits = id != kNone && graph.nodes[id].op == op &&
                      same_quantization(graph.type(graph.nodes[id].inputs[0]), graph.type(value));
    return fits ? &graph.nodes[id] : nullptr;
  };
  std::vector<Update> updates;
  for (const ValueId output : graph.outputs) {
    Update update{.before = output, .after = output};
    if (const Node* scatter = made_by(output, Op::kTensorScatter)) update.before = scatter->inputs[0];
    if (const Node* box = made_by(output, Op::kUpdateSlice)) update.before = box->inputs[0];
    const Node* concat = made_by(update.before, Op::kConcat);
    const auto has_other_readers = [&](ValueId value) {
      return uses.is_output(value) || std::ranges::count_if(uses.consumers(value), [&](NodeId reader) {
                                        return !graph.nodes[reader].def->is(kReadsShapeOnly);
                                      }) > 1;
    };
    if (concat != nullptr && graph.type(update.before).ranked &&
        (update.before == output || !has_other_readers(update.before))) {
      update.axis = normalize_axis(concat->integer("axis"), graph.type(update.before).rank());
      update.joined = std::exchange(update.before, concat->inputs[0]);
    }
    if (const Node& maker = graph.nodes[uses.producer(output)]; maker.op == Op::kGroupQueryAttention) {
      update.before = updated_value(maker, output);
      if (!GroupQueryOptions(maker).slides) update.axis = kCacheAxis;
    }
    const auto input = std::ranges::lower_bound(graph.inputs, update.before);
    if (input != graph.inputs.end() && *input == update.before &&
        !stage.decides_shapes[input - graph.inputs.begin()])
      updates.push_back(update);
  }
  return updates;
}

void find_lifetimes(Program& program) {
  program.lifetimes.resize(program.registers.size());
  for (int32_t index = 0; index < std::ssize(program.stages); ++index) {
    const Stage& stage = program.stages[index];
    for (const Register input : stage.inputs) {
      int32_t& last = program.lifetimes[input].last_read;
      last = std::max(last, stage.dynamic ? INT32_MAX : index);
    }
    if (stage.dynamic) continue;
    for (const Register output : stage.outputs) program.lifetimes[output].written = index;
    const Graph& graph = stage.graph;
    for (const Update& update : stage.updates) {
      Lifetime& result = program.lifetimes[stage.outputs[std::ranges::find(graph.outputs, update.after) -
                                                         graph.outputs.begin()]];
      result.updates = stage.inputs[std::ranges::find(graph.inputs, update.before) - graph.inputs.begin()];
      result.axis = update.axis;
      result.scatters = update.scatters();
    }
  }
  for (const Register output : program.outputs) program.lifetimes[output].last_read = INT32_MAX;
}

void simplify_for(Graph& graph, bool is_sensitive, const Compiler& compiler) {
  const auto first_to_accept = [&](const Node& node) -> const Backend* {
    for (const ChosenBackend& chosen : compiler.backends) {
      if (chosen.backend && chosen.backend->refusal(graph, node).empty()) return chosen.backend.get();
    }
    return nullptr;
  };
  const auto wants_float32 = [&](const Node& node) {
    const Backend* backend = first_to_accept(node);
    return backend != nullptr && backend->prefers_float32();
  };
  // `reference` keeps an Einsum whole, and so does a plugin that accepts it.
  const auto wants_parts = [&](const Node& node) {
    return first_to_accept(node) == nullptr || wants_float32(node);
  };
  // A backend that prefers float32 takes its constants in any encoding.
  const bool reads_encodings = std::ranges::all_of(compiler.backends, [](const ChosenBackend& chosen) {
    return !chosen.backend || chosen.backend->prefers_float32();
  });
  verify_in_debug_builds(graph);
  simplify(graph, is_sensitive, compiler.options.limits,
           {.wants_float32 = wants_float32, .wants_parts = wants_parts, .reads_encodings = reads_encodings});
  verify_in_debug_builds(graph);
}

class ProgramMaker {
 public:
  struct Surroundings {
    ConstantPool& pool;  // Of all bodies.
    bool is_body = false;
    bool is_sensitive = false;
  };

  ProgramMaker(Graph graph, Surroundings outside, const Compiler& compiler)
      : graph_(std::move(graph)), outside_(outside), compiler_(compiler) {}

  std::unique_ptr<const Program> make() {
    simplify_for(graph_, outside_.is_sensitive, compiler_);
    if (outside_.is_body) outside_.pool.share(graph_);
    assignments_ = place(graph_, compiler_);
    name_values(graph_);  // In the whole graph, so that all stages call a value the same.
    arithmetic_ = find_shape_arithmetic(graph_, compiler_.options.limits);
    if (std::ranges::count(graph_.nodes, Op::kIf, &Node::op) > 0)
      sensitive_ = find_sensitive_nodes(graph_, outside_.is_sensitive);
    register_of_.assign(graph_.values.size(), kNone);
    local_of_.assign(graph_.values.size(), kNone);
    // A value that has no register yet is let go by its last reader, as a body's inputs are to be.
    if (!outside_.is_body) list_inputs();
    for (const ValueId output : graph_.outputs) program_->outputs.push_back(register_for(output));
    for (const State& state : graph_.states) program_->outputs.push_back(register_for(state.after));
    program_->states = graph_.states.size();

    // From the last stage to the first, so that each knows which of its values the later ones read.
    const std::vector<std::vector<NodeId>> levels = cut(graph_, arithmetic_);
    for (size_t level = levels.size(); level-- > 0;) {
      if (level % 2 == 0 && !levels[level].empty()) add_stage(levels[level], false);
      for (size_t i = levels[level].size(); level % 2 == 1 && i-- > 0;)
        add_stage({&levels[level][i], 1}, true);
    }
    if (outside_.is_body) list_inputs();
    std::reverse(program_->stages.begin(), program_->stages.end());
    find_lifetimes(*program_);
    return std::move(program_);
  }

 private:
  void list_inputs() {
    for (const ValueId input : graph_.inputs) program_->inputs.push_back(register_for(input));
    for (const State& state : graph_.states) program_->inputs.push_back(register_for(state.before));
  }

  Register register_for(ValueId value) {
    if (register_of_[value] == kNone) {
      register_of_[value] = static_cast<Register>(program_->registers.size());
      program_->registers.push_back(graph_.values[value]);
    }
    return register_of_[value];
  }

  ValueId add_local(ValueId value, Stage& stage) {
    touched_.push_back(value);
    stage.graph.values.push_back(graph_.values[value]);
    return local_of_[value] = static_cast<ValueId>(stage.graph.values.size() - 1);
  }

  ValueId read(ValueId value, bool decides_shapes, Stage& stage) {
    if (local_of_[value] == kNone) {
      const ValueId local = add_local(value, stage);
      if (graph_.constant(value)) return local;
      const bool is_last = register_of_[value] == kNone;
      stage.graph.inputs.push_back(local);
      stage.inputs.push_back(register_for(value));
      stage.decides_shapes.push_back(false);
      if (is_last) stage.last_read.push_back(stage.inputs.back());
    }
    if (decides_shapes) {
      const std::vector<ValueId>& inputs = stage.graph.inputs;
      const auto input = std::lower_bound(inputs.begin(), inputs.end(), local_of_[value]);
      if (input != inputs.end() && *input == local_of_[value])
        stage.decides_shapes[input - inputs.begin()] = true;
    }
    return local_of_[value];
  }

  void add_stage(std::span<const NodeId> nodes, bool dynamic) {
    Stage& stage = program_->stages.emplace_back();
    stage.dynamic = dynamic;
    reserve_large(stage.graph.nodes, nodes.size());
    size_t operands = 0;
    for (const NodeId id : nodes)
      operands += graph_.nodes[id].inputs.size() + graph_.nodes[id].outputs.size();
    reserve_large(stage.graph.values, std::min(operands, graph_.values.size()));
    stage.assignments.reserve(nodes.size());
    for (const NodeId id : nodes) {
      check_interruption();
      Node& node = stage.graph.nodes.emplace_back(std::move(graph_.nodes[id]));
      const bool folds = assignments_[id].backend == kNone && !node.def->is(kReadsShapeOnly);
      stage.assignments.push_back(std::move(assignments_[id]));
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        ValueId& input = node.inputs[i];
        if (input != kNone) input = read(input, folds || node.def->shape_depends_on(i), stage);
      }
      for (ValueId& output : node.outputs) {
        const Register target = register_of_[output];
        output = add_local(output, stage);
        if (target == kNone) continue;
        stage.graph.outputs.push_back(output);
        stage.outputs.push_back(target);
      }
      // A loop reads its body's results again.
      const Surroundings inside{
          .pool = outside_.pool, .is_body = true, .is_sensitive = node.op != Op::kIf || sensitive_[id]};
      for (const auto& body : node.bodies)
        stage.bodies.push_back(ProgramMaker(*body, inside, compiler_).make());
    }
    for (const ValueId value : touched_) local_of_[value] = kNone;
    touched_.clear();
    if (dynamic) {
      stage.prepared = prepare_dynamic(stage.graph, stage.graph.nodes[0]);
    } else {
      stage.updates = find_updates(stage);
    }
    verify_in_debug_builds(stage.graph);
  }

  Graph graph_;
  Surroundings outside_;
  const Compiler& compiler_;
  std::unique_ptr<Program> program_ = std::make_unique<Program>();
  std::vector<Assignment> assignments_;
  std::vector<bool> arithmetic_;
  std::vector<bool> sensitive_;  // Per node, if one is an If.
  std::vector<Register> register_of_;
  std::vector<ValueId> local_of_;  // In the stage being made.
  std::vector<ValueId> touched_;
};

}  // namespace

std::unique_ptr<const Program> make_program(Graph graph, const Compiler& compiler) {
  ConstantPool pool;
  return ProgramMaker(std::move(graph), {.pool = pool}, compiler).make();
}

void simplify_for(Graph& graph, const Compiler& compiler) { simplify_for(graph, false, compiler); }

Graph graph_of(const Program& program) {
  Graph graph;
  graph.values = program.registers;
  graph.inputs.assign(program.inputs.begin(), program.inputs.end() - static_cast<int64_t>(program.states));
  graph.outputs.assign(program.outputs.begin(), program.outputs.end() - static_cast<int64_t>(program.states));
  for (size_t i = 0; i < program.states; ++i)
    graph.states.push_back(
        {.before = program.state(i).before, .after = program.state(i).after, .initial = {}});
  for (const Stage& stage : program.stages) {
    std::vector<ValueId> whole(stage.graph.values.size(), kNone);
    for (size_t i = 0; i < stage.inputs.size(); ++i) whole[stage.graph.inputs[i]] = stage.inputs[i];
    for (size_t i = 0; i < stage.outputs.size(); ++i) whole[stage.graph.outputs[i]] = stage.outputs[i];
    for (size_t local = 0; local < whole.size(); ++local) {
      if (whole[local] != kNone) continue;
      whole[local] = static_cast<ValueId>(graph.values.size());
      graph.values.push_back(stage.graph.values[local]);
    }
    auto next_body = stage.bodies.begin();
    for (const Node& original : stage.graph.nodes) {
      Node& node = graph.nodes.emplace_back(original);
      for (ValueId& input : node.inputs) input = input == kNone ? kNone : whole[input];
      for (ValueId& output : node.outputs) output = whole[output];
      for (auto& body : node.bodies) body = std::make_shared<Graph>(graph_of(**next_body++));
    }
  }
  return graph;
}

}  // namespace marquet
