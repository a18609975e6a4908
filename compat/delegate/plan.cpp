// The importer gives each node its verdict, and TFLite makes partitions of those that we take. Three rules
// come on top:
//
// - A call is taken with all that it calls, or else TFLite makes it and the called subgraphs are planned
// apart.
// - Resource variables and hash tables are all ours or all TFLite's, since each side keeps its own.
// - What follows from constants alone, such as float16 weights as float32 or a variable's handle, never
// passes
//   between partitions. Each side works it out for itself, and so has it as a constant.

#include "compat/delegate/plan.hpp"

#include <algorithm>
#include <set>

#include "compat/delegate/tensors.hpp"
#include "text/format.hpp"

namespace marquet::delegate {
namespace {

using Planned = Plan::Planned;

bool is_among(int code, std::initializer_list<int> codes) { return std::ranges::count(codes, code) > 0; }
bool is_handle(const GraphNode& node) { return is_among(node.code, {abi::kVarHandle, abi::kHashtable}); }

template <class Test>
bool has_operand(const Graph& graph, const GraphNode& node, Test test) {
  const auto passes = [&](int tensor) { return tensor >= 0 && test(graph.tensors[tensor]); };
  return std::ranges::any_of(node.inputs, passes) || std::ranges::any_of(node.outputs, passes);
}

bool is_resource(const GraphTensor& tensor) { return tensor.form.type == abi::kResource; }
bool is_float32(const GraphTensor& tensor) { return tensor.form.type == abi::kFloat32; }

// What is known of one node.
struct Standing {
  std::string kind;
  std::string refusal;     // It holds in every attempt.
  bool has_state = false;  // It, or what it calls, uses a resource.
  // These are worked out anew in each attempt.
  std::string reason{};
  bool is_settled = false;  // Its results are the same in every run, and we can work them out.
};

class Planner {
 public:
  Planner(const Interpreter& interpreter, std::span<const Graph> graphs, TfliteParts& loader)
      : interpreter_(interpreter), graphs_(graphs), loader_(loader), standings_(graphs.size()) {
    std::set<int> called;
    for (const Graph& graph : graphs) {
      for (const GraphNode& node : graph.nodes) {
        if (interpreter.shows_all()) called.insert(node.calls.begin(), node.calls.end());
        if (node.code == abi::kCallOnce && interpreter.shows_all()) initializers_.push_back(&node);
        if (node.code == abi::kDelegated) leave_state("another delegate may hold some");
      }
    }
    for (int index = 0; index < std::ssize(graphs); ++index) {
      if (index == 0 || !called.contains(index)) entries_.push_back(index);
    }
    if (!interpreter.shows_all()) leave_state("a TFLite before 2.14 doesn't show who else uses them");
  }

  // Each attempt that fails leaves more to TFLite.
  std::vector<Planned> plan() {
    while (!attempt()) {
    }
    return planned_;
  }

  // One line for each node that stays with TFLite.
  std::vector<std::string> reasons() const {
    std::vector<std::string> lines;
    for (const int subgraph : live_) {
      for (size_t place = 0; place < standings_[subgraph].size(); ++place) {
        const std::string& reason = standings_[subgraph][place].reason;
        if (!reason.empty() && graphs_[subgraph].nodes[place].code != abi::kDelegated)
          lines.push_back(formatted("{} stays with TFLite: {}", label(subgraph, place), reason));
      }
    }
    return lines;
  }

 private:
  std::string label(int subgraph, size_t place) const {
    const Graph& graph = graphs_[subgraph];
    const GraphNode& node = graph.nodes[place];
    const char* name =
        node.outputs.empty() || node.outputs[0] < 0 ? nullptr : graph.tensors[node.outputs[0]].source.name;
    return formatted("node {}{} ({}{})", node.index,
                     subgraph == 0 ? "" : formatted(" of subgraph {}", subgraph),
                     standings_[subgraph][place].kind, name == nullptr ? "" : formatted(" {}", Quoted{name}));
  }

  // Returns whether they were ours until now.
  bool leave_state(const std::string& cause) {
    if (!state_reason_.empty()) return false;
    state_reason_ = "TFLite keeps all variables and tables, since " + cause;
    return true;
  }

  // What the importer can't know.
  void examine(const Graph& graph, const GraphNode& node, Standing& standing) const {
    const auto uses_state = [](const Graph& owner, const GraphNode& user) {
      return user.code == abi::kCallOnce || has_operand(owner, user, is_resource);
    };
    const auto is_foreign = [](const GraphTensor& tensor) {
      return tensor.is_given && !is_resource(tensor) && dtype_of_type(tensor.form.type) == DType::kUndefined;
    };
    standing.has_state = uses_state(graph, node);
    if (standing.refusal.empty() && has_operand(graph, node, is_foreign))
      standing.refusal = "a computed tensor's type can't pass between TFLite and Marquet";
    if (std::ranges::count(node.outputs, -1) + std::ranges::count(node.intermediates, -1) > 0)
      standing.refusal = "an output is left out";
    // A runtime drops the kinds of quantisation that are newer than itself.
    const auto lacks_scales = [](const GraphTensor& tensor) {
      return tensor.is_constant() && tensor.source.quantization.type == 0 &&
             is_among(tensor.form.type, {abi::kUint8, abi::kInt8, abi::kInt4});
    };
    if (is_among(node.code, {abi::kDequantize, abi::kEmbeddingLookup, abi::kFullyConnected}) &&
        has_operand(graph, node, lacks_scales) && has_operand(graph, node, is_float32)) {
      standing.refusal = "TFLite shows no scales for its weights";
    }
    const GraphNode* const caller[] = {&node};
    for (const int index : called_by(caller, graphs_)) {
      if (!interpreter_.shows_all() || index < 0 || index >= std::ssize(graphs_)) {
        standing.refusal = "TFLite doesn't show its subgraphs";
        return;
      }
      const Graph& called = graphs_[index];
      for (const GraphNode& inner : called.nodes) standing.has_state |= uses_state(called, inner);
      if (!called.has_ports && node.code != abi::kCallOnce)
        standing.refusal = "TFLite shows a subgraph's inputs and outputs only in a file with constants";
      if (std::ranges::any_of(called.tensors,
                              [](const GraphTensor& tensor) { return tensor.source.is_variable; }))
        standing.refusal = "its subgraph has variable tensors";
    }
  }

  // A part that uses state starts with all the initialisers, which run once however often they are called.
  Part part_of(int subgraph, const std::set<int>& places, bool has_state) const {
    Part part{graphs_, &graphs_[subgraph]};
    if (has_state) part.nodes = initializers_;
    for (const int place : places) part.nodes.push_back(&part.graph->nodes[place]);
    part.find_inputs();
    return part;
  }

  void survey(int subgraph) {
    const Graph& graph = graphs_[subgraph];
    std::vector<Standing>& standings = standings_[subgraph];
    if (standings.size() == graph.nodes.size()) return;
    standings.resize(graph.nodes.size());
    std::set<int> places;
    for (size_t place = 0; place < standings.size(); ++place) {
      examine(graph, graph.nodes[place], standings[place]);
      places.insert(static_cast<int>(place));
    }
    const Part part = part_of(subgraph, places, std::ranges::any_of(standings, &Standing::has_state));
    const auto judge = [&](const std::vector<Form>& inputs) {
      std::vector<TfliteParts::Verdict> verdicts;
      try {
        verdicts = loader_.survey(write_part(part, inputs));
      } catch (const Error& error) {
        verdicts.assign(part.nodes.size(), {"operator", error.what()});
      }
      verdicts.erase(verdicts.begin(), verdicts.end() - std::ssize(standings));
      return verdicts;
    };
    const auto taken = [](const auto& verdicts) {
      return std::ranges::count(verdicts, "", &TfliteParts::Verdict::refusal);
    };
    const std::vector<Form> declared = part.declared_inputs();
    std::vector<TfliteParts::Verdict> verdicts = judge(declared);
    // Some operators need sizes that are fixed.
    if (taken(verdicts) < std::ssize(verdicts) && declared != fixed(declared)) {
      if (auto others = judge(fixed(declared)); taken(others) > taken(verdicts)) verdicts = std::move(others);
    }
    for (size_t place = 0; place < standings.size(); ++place) {
      Standing& standing = standings[place];
      standing.kind = verdicts[place].kind;
      if (standing.refusal.empty()) standing.refusal = verdicts[place].refusal;
    }
  }

  // Gives each node its reason, if it has one. Returns false if the state has just gone to TFLite.
  bool decide(int subgraph) {
    const Graph& graph = graphs_[subgraph];
    std::vector<Standing>& standings = standings_[subgraph];
    for (size_t place = 0; place < standings.size(); ++place) {
      const GraphNode& node = graph.nodes[place];
      Standing& standing = standings[place];
      if (standing.has_state && !standing.refusal.empty() &&
          leave_state(formatted("it runs {}", label(subgraph, place))))
        return false;
      standing.reason = standing.refusal.empty() && standing.has_state ? state_reason_ : standing.refusal;
      const auto is_fixed = [&](int input) {
        return input < 0 || !graph.tensors[input].is_given || is_settled(subgraph, input);
      };
      const bool is_pure =
          !standing.has_state && node.calls.empty() && node.code != abi::kCustom &&
          !is_among(node.code, {abi::kRandomNormal, abi::kRandomUniform, abi::kMultinomial}) &&
          !has_operand(graph, node, [](const GraphTensor& tensor) { return tensor.source.is_variable; });
      standing.is_settled = standing.reason.empty() && (is_pure || is_handle(node)) &&
                            std::ranges::all_of(node.inputs, is_fixed);
    }
    for (size_t place = standings.size(); place-- > 0;) {
      if (standings[place].reason.empty()) continue;
      for (const int input : graph.nodes[place].inputs) {
        if (is_settled(subgraph, input))
          standings[graph.tensors[input].producer].reason = "it makes a constant for a node that TFLite runs";
      }
    }
    return true;
  }

  bool is_settled(int subgraph, int tensor) const {
    const int producer = tensor < 0 ? -1 : graphs_[subgraph].tensors[tensor].producer;
    return producer >= 0 && standings_[subgraph][producer].is_settled;
  }

  // `observed` are the tensors that the program may read.
  Part part_for(const Planned& planned, std::set<int> places, const std::set<int>& observed) const {
    const Graph& graph = graphs_[planned.subgraph];
    const bool acts = std::ranges::any_of(places, [&](int place) {
      const GraphNode& node = graph.nodes[place];
      return standings_[planned.subgraph][place].has_state && !is_handle(node) && node.code != abi::kCallOnce;
    });
    for (auto place = places.end(); place != places.begin();) {
      for (const int input : graph.nodes[*--place].inputs) {
        if (is_settled(planned.subgraph, input)) places.insert(graph.tensors[input].producer);
      }
    }
    Part part = part_of(planned.subgraph, places, planned.has_state);
    for (const int output : planned.preview.outputs) {
      const GraphTensor& tensor = graph.tensors[output];
      const bool is_wanted = !is_settled(planned.subgraph, output) || observed.contains(output);
      if (is_wanted && !is_resource(tensor) && !tensor.source.is_variable) part.outputs.push_back(output);
    }
    for (const int input : part.inputs) {
      if (is_resource(graph.tensors[input])) throw Unsupported("a resource's handle comes from outside it");
      if (graph.tensors[input].source.is_variable) part.outputs.push_back(input);
    }
    if (part.outputs.empty() && !acts) part.nodes.clear();
    return part;
  }

  // Returns false if a partition has failed to load, and its nodes have gone to TFLite.
  bool load(int subgraph, const std::vector<Planned>& earlier) {
    const Graph& graph = graphs_[subgraph];
    std::vector<Standing>& standings = standings_[subgraph];
    std::map<int, int> place_of;
    Indices all, taken;
    for (int place = 0; place < std::ssize(standings); ++place) {
      place_of[all.emplace_back(graph.nodes[place].index)] = place;
      if (standings[place].reason.empty()) taken.push_back(all.back());
    }
    std::set<int> observed;
    for (const Preview& whole : interpreter_.partitions(subgraph, all))
      observed.insert(whole.outputs.begin(), whole.outputs.end());

    bool is_loaded = true;
    for (const Preview& preview : interpreter_.partitions(subgraph, taken)) {
      Planned planned{subgraph, preview, false, nullptr};
      std::set<int> places;
      for (const int node : preview.nodes)
        planned.has_state |= standings[*places.insert(place_of[node]).first].has_state;
      try {
        Part part = part_for(planned, places, observed);
        for (const Planned& other : earlier) {
          if (other.subgraph == subgraph && other.partition->runs(part)) planned.partition = other.partition;
        }
        if (!planned.partition) planned.partition = std::make_shared<Partition>(loader_, std::move(part));
        planned_.push_back(std::move(planned));
      } catch (const Error& error) {
        for (const int place : places)
          standings[place].refusal = formatted("its partition can't be loaded: {}", error.what());
        is_loaded = false;
      }
    }
    return is_loaded;
  }

  // The importer knows a table only if an initialiser or the part itself fills it.
  bool shares_a_late_table() const {
    const auto fills = [&](int subgraph) {
      return std::ranges::count(graphs_[subgraph].nodes, abi::kHashtableImport, &GraphNode::code) > 0;
    };
    return std::ranges::count_if(planned_, &Planned::has_state) > 1 && std::ranges::any_of(live_, fills);
  }

  bool attempt() {
    live_ = entries_;
    for (size_t next = 0; next < live_.size(); ++next) {
      const int subgraph = live_[next];
      survey(subgraph);
      if (!decide(subgraph)) return false;
      for (size_t place = 0; interpreter_.shows_all() && place < standings_[subgraph].size(); ++place) {
        const GraphNode& node = graphs_[subgraph].nodes[place];
        // TFLite's other callers run their subgraphs only once, or look at the nodes in them.
        if (standings_[subgraph][place].reason.empty() ||
            !is_among(node.code, {abi::kIf, abi::kWhile, abi::kCase, abi::kComposite}))
          continue;
        for (const int called : node.calls) {
          if (called >= 0 && called < std::ssize(graphs_) && std::ranges::count(live_, called) == 0)
            live_.push_back(called);
        }
      }
    }
    const std::vector<Planned> earlier = std::exchange(planned_, {});
    bool is_loaded = true;
    for (const int subgraph : live_) is_loaded &= load(subgraph, earlier);
    return is_loaded &&
           !(shares_a_late_table() && leave_state("a run fills a table that other partitions may read"));
  }

  const Interpreter& interpreter_;
  std::span<const Graph> graphs_;
  TfliteParts& loader_;
  std::vector<std::vector<Standing>> standings_;  // Empty for a subgraph that has not been surveyed.
  std::vector<const GraphNode*> initializers_;
  Indices entries_;           // The subgraphs that nothing calls.
  Indices live_;              // Those, and the ones that TFLite's own nodes call.
  std::string state_reason_;  // Empty while the resources are ours.
  std::vector<Planned> planned_;
};

Options with_threads(Options options, int threads) {
  options.threads = threads;
  return options;
}

}  // namespace

Plan::Plan(const Interpreter& interpreter, const Settings& settings, int threads)
    : graphs_(interpreter.read()), loader_(with_threads(settings.options, threads)) {
  Planner planner(interpreter, graphs_, loader_);
  planned_ = planner.plan();
  const std::vector<std::string> reasons = planner.reasons();
  if (!reasons.empty() && !settings.may_fall_back) {
    throw Unsupported(formatted("disable-tflite-runtime-fallback is set, but {}{}", reasons[0],
                                reasons.size() > 1 ? formatted(" (and {} more)", reasons.size() - 1) : ""));
  }
  for (const std::string& line : reasons) settings.log(Severity::kWarning, line);
  size_t taken = 0;
  for (const Planned& planned : planned_) {
    taken += planned.preview.nodes.size();
    settings.log(Severity::kDebug,
                 formatted("subgraph {} has a partition of {} nodes, from node {} on", planned.subgraph,
                           planned.preview.nodes.size(), planned.preview.nodes[0]));
  }
  std::string backends;
  for (const std::string& name : settings.options.backends) backends += (backends.empty() ? "" : ", ") + name;
  settings.log(Severity::kInfo,
               formatted("{} of {} nodes run in {} partition{}, on {}", taken, taken + reasons.size(),
                         planned_.size(), planned_.size() == 1 ? "" : "s", backends));
}

Indices Plan::nodes(int subgraph) const {
  Indices nodes;
  for (const Planned& planned : planned_) {
    if (planned.subgraph == subgraph)
      nodes.insert(nodes.end(), planned.preview.nodes.begin(), planned.preview.nodes.end());
  }
  return nodes;
}

Partition* Plan::partition(int subgraph, const Preview& made) const {
  for (const Planned& planned : planned_) {
    if (planned.subgraph == subgraph && planned.preview.nodes == made.nodes &&
        planned.preview.outputs == made.outputs)
      return planned.partition.get();
  }
  return nullptr;
}

}  // namespace marquet::delegate
