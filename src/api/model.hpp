#pragma once

// What stands behind the public handles.

#include "marquet/builder.hpp"
#include "marquet/model.hpp"
#include "runtime/engine.hpp"

namespace marquet {

// Checks the options, and makes the backends that they name.
Compiler make_compiler(Options options);
ImportOptions import_options_of(const Compiler& compiler);

// A model on backends that the caller has made. Model::load and Model::build end here.
Model make_model(ImportedModel imported, Compiler compiler);

// The builder's graph, with its inputs and outputs.
struct Builder::Impl {
  static ImportedModel& model_of(const Builder& builder) { return builder.impl_->model; }

  ImportedModel model;
  Limits limits;
  std::unordered_map<std::string, ValueId> named;
  std::vector<bool> has_default_name;
};

TensorInfo info_of(std::string name, const TensorType& type);

// All nodes of a graph.
Subgraph whole_graph(std::shared_ptr<const Graph> graph);

}  // namespace marquet
