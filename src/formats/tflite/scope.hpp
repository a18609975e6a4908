#pragma once

// The translation of one subgraph into a graph.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/tflite/model_file.hpp"
#include "ops/graph_builder.hpp"

namespace marquet::tflite {

// What all of a model's subgraphs share.
struct Import {
  struct Table {
    ConstantPtr keys;
    ConstantPtr values;
  };

  ModelFile file;
  const ImportOptions& options;
  // For each reason to refuse, the nodes that it holds for.
  std::map<std::string, std::set<std::string>> refusals{};
  Ints other_signatures{};                // Their subgraphs. They may read what this one writes.
  std::set<int64_t> initialized{};        // The subgraphs that CALL_ONCE has run.
  bool has_sought_initializers = false;   // Among the other signatures.
  int64_t expanded = 0;                   // Operators of called subgraphs, counted at each call.
  std::map<std::string, Table> tables{};  // The hash tables that have been filled.
  std::map<const FileOperator*, int64_t> random_copies{};  // How often each random operator was translated.
  // If set, it gets an entry for each operator of the outermost subgraph, and no operator's fault is thrown.
  std::vector<Verdict>* survey = nullptr;
};

// A graph being built: the model's own, a control-flow body, or the one that CALL_ONCE runs.
struct TargetGraph {
  enum Role : uint8_t { kModel, kBody, kInitializer };
  struct Table {
    ValueId keys;
    ValueId values;
  };

  TargetGraph(Graph& graph, const Limits& limits, Role purpose) : builder(graph, limits), role(purpose) {}

  // The value's stored elements under the quantisation, or the lack of one, that `type` has.
  ValueId relabel(ValueId value, const TensorType& type);

  GraphBuilder builder;
  Role role;
  // Operators run in the file's order, so a variable is just a name for the value last written to it.
  std::map<std::string, ValueId> variables;
  // The variable of each of the graph's states. Only the outermost graph has any.
  std::vector<std::string> state_names;
  // The hash tables that an initialiser fills, until it has been folded.
  std::map<std::string, Table> tables;
};

// What a tensor stands for: a value, or for a resource handle the name of its variable or table.
struct Binding {
  ValueId value = kNone;
  std::string variable{};
};

class Scope {
 public:
  // `depth` counts the calls that lead to the subgraph.
  Scope(Import& import, TargetGraph& frame, int64_t subgraph, int64_t depth);

  Import& import;
  TargetGraph& frame;
  const Subgraph& subgraph;
  const int64_t depth;

  // Binds the inputs, appends the operators and returns the outputs.
  std::vector<Binding> run(const std::vector<Binding>& arguments);

  // Throws Unsupported for a tensor that can't be used.
  const FileTensor& tensor(int64_t index) const;
  Binding read(int64_t index);
  void write(int64_t index, Binding binding);

  // A variable's present value. At its first use it becomes a state that starts as zeros like `tensor`.
  ValueId variable(const std::string& name, const FileTensor& tensor);
  void add_state(const std::string& name, Tensor initial, QuantizationPtr quantization);

 private:
  void translate(const FileOperator& op);
  void survey(const FileOperator& op);

  std::vector<Binding> bindings_;
};

// The name among the variables of a tensor that is one.
std::string variable_name(const Subgraph& subgraph, int64_t tensor);

// A subgraph and all that it calls, at any depth, each once.
std::vector<const Subgraph*> reachable_subgraphs(ModelFile& file, const Ints& roots);

}  // namespace marquet::tflite
