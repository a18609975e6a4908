#pragma once

#include <map>

#include "compat/delegate/writer.hpp"

namespace marquet::delegate {

// Nodes that TFLite runs as one of ours, on its own tensors.
class Partition {
 public:
  // Loads the part for the sizes in the model's file, or throws. A part with no nodes does nothing.
  Partition(TfliteParts& loader, Part part);

  bool runs(const Part& part) const { return part.nodes == part_.nodes && part.outputs == part_.outputs; }

  // Follows the inputs' shapes, and gives the outputs theirs. One that depends on data becomes dynamic.
  void prepare(abi::Context* context);
  void invoke(abi::Context* context);

 private:
  // The part as loaded for some inputs.
  struct Variant {
    std::vector<Form> inputs;
    Model model;
  };

  void load(const std::vector<Form>& inputs);
  const Model& model_for(const std::vector<Form>& inputs);
  const std::vector<TensorInfo>& outputs_for(const std::vector<Form>& inputs);
  bool is_prepared(const abi::Context* context) const;

  TfliteParts& loader_;
  Part part_;
  std::vector<Variant> variants_;
  std::map<Sizes, std::vector<TensorInfo>> known_outputs_;  // By all the inputs' types and sizes.

  // What the last prepare() has left.
  std::optional<Model> model_;
  std::vector<Form> forms_;
  Bindings inputs_;
  Bindings outputs_;                                  // Those whose shapes are known.
  std::vector<std::pair<int, Shape>> output_shapes_;  // A tensor for each of those.
  std::vector<std::pair<int, std::string>> dynamic_outputs_;
};

}  // namespace marquet::delegate
