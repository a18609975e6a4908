#include "api/decoder/programs.hpp"

#include <algorithm>

#include "api/decoder/branches.hpp"
#include "api/decoder/hoist.hpp"
#include "api/decoder/last_row.hpp"
#include "api/decoder/long_rope.hpp"
#include "api/decoder/lookups.hpp"
#include "api/decoder/spare_rows.hpp"
#include "compile/model/simplify.hpp"

namespace marquet::decoding {
namespace {

// Enough rows for products to run at full speed. A chunk's tensors grow with it.
constexpr int64_t kChunkTokens = 512;

// Not the imported graph: simplifying that again would derive and pack some weights a second time.
ImportedModel simplified_model(const Engine& engine) {
  ImportedModel model;
  model.graph = graph_of(*engine.main()->program);
  model.inputs = engine.imported().inputs;
  model.outputs = engine.imported().outputs;
  model.signatures = engine.imported().signatures;
  for (size_t i = 0; i < model.graph.states.size(); ++i)
    model.graph.states[i].initial = engine.imported().graph.states[i].initial;
  return model;
}

bool is_read(const Uses& uses, ValueId input) {
  return !uses.consumers(input).empty() || uses.is_output(input);
}

void erase_unread_inputs(ImportedModel& model) {
  remove_dead_code(model.graph);
  const Uses uses(model.graph);
  for (size_t i = model.inputs.size(); i-- > 0;) {
    if (!is_read(uses, model.graph.inputs[i])) erase_input(model, i);
  }
}

class Deriver {
 public:
  Deriver(const Engine& engine, std::vector<std::string> fixed)
      : engine_(engine), options_(engine.compiler().options), fixed_(std::move(fixed)) {}

  DecoderPrograms run() {
    ImportedModel whole = simplified_model(engine_);
    made_.step_tokens = is_traced_for_one_token(whole) ? 1 : kChunkTokens;
    std::optional<ImportedModel> first;
    if (is_merged(whole)) {
      expose_caches(whole, fixed_);
      first = with_switches_set(whole, false, engine_.compiler());
    }
    ImportedModel step = with_switches_set(std::move(whole), true, engine_.compiler());
    const CachePorts caches = find_caches(step, fixed_);
    const size_t logits = find_logits(step, caches);
    if (first) make_first(std::move(*first), step, caches, logits);
    make_step(std::move(step), caches, logits);
    return std::move(made_);
  }

 private:
  void make_first(ImportedModel model, const ImportedModel& step, const CachePorts& caches, size_t logits) {
    const std::vector<ValueId> outputs = std::exchange(model.graph.outputs, {model.graph.outputs[logits]});
    for (const CarriedPair& pair : caches.changing) model.graph.outputs.push_back(outputs[pair.output]);
    std::vector<std::string> results;
    for (const CarriedPair& pair : caches.unchanging) {
      model.graph.outputs.push_back(outputs[pair.output]);
      results.push_back(step.inputs[pair.input].name);
    }
    erase_unread_inputs(model);
    std::vector<Role> roles = find_roles(model, fixed_);
    // The rest of a prompt would have to follow token by token.
    made_.first_tokens = tokens_taken(model, roles) == 1 ? 1 : kNoLimit;
    trim(model, roles);
    fixed_.insert(fixed_.end(), results.begin(), results.end());
    made_.first = compile(std::move(model), roles);
    made_.first->results = std::move(results);
  }

  void make_step(ImportedModel model, const CachePorts& caches, size_t logits) {
    const Port logits_port = model.outputs[logits];
    const ValueId logits_value = model.graph.outputs[logits];
    made_.starting_sizes = carry(model, caches.changing, options_);
    model.graph.outputs = {logits_value};
    erase_unread_inputs(model);
    std::vector<Role> roles = find_roles(model, fixed_);
    measure(model, roles, logits_port);
    grow_ahead(model.graph, roles);
    trim(model, roles);
    hoist(model, roles);
    made_.step = compile(std::move(model), roles);
  }

  static ValueId ids_of(const ImportedModel& model, std::span<const Role> roles) {
    return model.graph.inputs[std::ranges::find(roles, Role::kIds) - roles.begin()];
  }

  // kUnknown for any number.
  static int64_t tokens_taken(const ImportedModel& model, std::span<const Role> roles) {
    const TensorType& ids = model.graph.type(ids_of(model, roles));
    return ids.ranked ? ids.shape.back() : kUnknown;
  }

  void measure(const ImportedModel& model, std::span<const Role> roles, const Port& logits) {
    const Graph& graph = model.graph;
    const Uses uses(graph);
    std::vector<ValueId> positions;
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] == Role::kPositions) positions.push_back(graph.inputs[i]);
    }
    made_.max_length = positions_in_tables(graph, uses, positions);
    made_.states = graph.states;
    for (const State& state : graph.states) {
      const CacheForm& form = made_.caches.emplace_back(form_of(graph, uses, state));
      if (form.slots != kUnknown && !form.slides) made_.max_length = std::min(made_.max_length, form.slots);
      // A scalar counts random draws.
      made_.has_cache |= !state.initial.shape().empty();
    }
    const int64_t tokens = tokens_taken(model, roles);
    if (!made_.has_cache) {
      made_.step_tokens = kNoLimit;
      if (tokens != kUnknown) made_.padded_tokens = made_.max_length = tokens;
    } else if (tokens == 1) {
      made_.step_tokens = 1;
    } else if (tokens != kUnknown) {
      unsupported(
          "the model takes exactly {} tokens a run, but a decoder needs one that takes 1 or any number",
          tokens);
    }
    find_vocabulary(graph, rows_indexed_by(graph, uses, ids_of(model, roles)), logits);
    made_.vocabulary = std::min(made_.vocabulary - 1, highest_of(graph.type(ids_of(model, roles)).dtype)) + 1;
  }

  void find_vocabulary(const Graph& graph, int64_t table_rows, const Port& logits) {
    int64_t width = kUnknown;
    for (const TensorType* type : {&logits.declared, &graph.type(graph.outputs[0])}) {
      if (type->rank() > 0 && type->shape.back() != kUnknown) width = type->shape.back();
    }
    if (logits.name.find("logits") == std::string::npos && width != kUnknown && table_rows != kUnknown &&
        width != table_rows) {
      unsupported("a decoder needs logits for the model's {} tokens, but output {} has {} columns",
                  table_rows, Quoted{logits.name}, width);
    }
    made_.vocabulary = table_rows != kUnknown ? table_rows : width != kUnknown ? width : kNoLimit;
  }

  void grow_ahead(Graph& graph, std::vector<Role>& roles) {
    GraphBuilder builder(graph, options_.limits);
    if (!allow_spare_rows(builder, roles)) return;
    const Uses uses(graph);
    for (size_t i = 0; i < graph.states.size(); ++i) {
      const NodeId maker = uses.producer(graph.states[i].after);
      made_.caches[i].has_spare_rows = made_.caches[i].kind == CacheForm::Kind::kGrowing && maker != kNone &&
                                       graph.nodes[maker].op == Op::kGroupQueryAttention;
    }
  }

  // Leaves only the work that one chunk of a prompt needs.
  void trim(ImportedModel& model, std::vector<Role>& roles) {
    Graph& graph = model.graph;
    GraphBuilder builder(graph, options_.limits);
    builder.set_source("decoder/logits");
    made_.rope_threshold = choose_by_final_length(builder, roles);
    // A tied table's rows are read from the head's packing. A plan without the head would need a second copy.
    const bool always_has_head = indexes_tied_table(graph, Uses(graph), ids_of(model, roles));
    if (made_.padded_tokens == 0) {
      keep_last_row(builder, always_has_head ? builder.integers({kWithLogits})
                                             : builder.input(TensorType(DType::kInt64, {1})));
      if (!always_has_head) roles.push_back(Role::kLogitsEnd);
    }
    if (graph.type(graph.outputs[0]).dtype != DType::kFloat32)
      graph.outputs[0] =
          builder.op(Op::kCast, {graph.outputs[0]}, {{"to", static_cast<int64_t>(DType::kFloat32)}});
    for (size_t i = model.inputs.size(); i < graph.inputs.size(); ++i)
      model.inputs.push_back(port_for(graph, graph.inputs[i], {}));
  }

  void hoist(ImportedModel& model, std::vector<Role>& roles) {
    ImportedModel setup;
    std::vector<ValueId> fixed;
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] != Role::kFixed) continue;
      fixed.push_back(model.graph.inputs[i]);
      setup.inputs.push_back(model.inputs[i]);
    }
    setup.graph = hoist_fixed_work(model.graph, fixed, options_.limits);
    std::vector<std::string> results;
    for (size_t i = model.inputs.size(); i < model.graph.inputs.size(); ++i) {
      results.push_back(formatted("decoder/setup/{}", i));
      model.inputs.push_back(port_for(model.graph, model.graph.inputs[i], results.back()));
      roles.push_back(Role::kFixed);
    }
    if (results.empty()) return;
    made_.setup = compile(std::move(setup), std::vector(fixed.size(), Role::kFixed));
    made_.setup->results = std::move(results);
  }

  StepProgram compile(ImportedModel model, std::vector<Role> roles) const {
    StepProgram program;
    // Rewrites may have left the mask unread, but its shape would still count for a plan.
    remove_dead_code(model.graph);
    const Uses uses(model.graph);
    for (size_t i = roles.size(); i-- > 0;) {
      if (roles[i] != Role::kMask || is_read(uses, model.graph.inputs[i])) continue;
      erase_input(model, i);
      roles.erase(roles.begin() + static_cast<int64_t>(i));
    }
    for (size_t i = 0; i < roles.size(); ++i) {
      program.inputs.push_back({.role = roles[i], .port = model.inputs[i]});
      program.inputs.back().port.declared = model.graph.type(model.graph.inputs[i]);
    }
    program.runnable = engine_.runnable_of(std::move(model.graph));
    return program;
  }

  const Engine& engine_;
  const Options& options_;
  std::vector<std::string> fixed_;
  DecoderPrograms made_;
};

}  // namespace

std::shared_ptr<const DecoderPrograms> ProgramCache::find(const Engine& engine,
                                                          std::vector<std::string> fixed) {
  std::ranges::sort(fixed);
  if (const BriefLock lock(this); known_.contains(fixed)) return known_.at(fixed);
  // Threads that race each derive them, and all use the first's.
  const auto made = std::make_shared<const DecoderPrograms>(Deriver(engine, fixed).run());
  const BriefLock lock(this);
  return known_.try_emplace(std::move(fixed), made).first->second;
}

}  // namespace marquet::decoding
