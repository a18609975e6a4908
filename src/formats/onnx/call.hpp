#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/onnx/composer.hpp"
#include "formats/onnx/proto.hpp"
#include "formats/onnx/tensors.hpp"

namespace marquet::onnx {

// A node's attribute, with any reference to its function's resolved.
struct Argument {
  std::string_view name;
  const AttributeProto* value = nullptr;
  bool read = false;
};

// What a converter needs of the importer, in the place where its node stands.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  virtual TensorReader& tensors() const = 0;
  // Adds a subgraph's nodes to `draft`, which is the node's graph or a body inside it. Returns its outputs.
  virtual Values expand(const GraphProto& graph, Draft& draft, const Values& arguments) const = 0;
};

// One node of the file, as its converter sees it. It notes which inputs and attributes are read, and
// finish() refuses the rest, so a converter can't overlook one.
class Call : public Composer {
 public:
  Call(Draft& draft, const Surroundings& surroundings, const NodeProto& node, int64_t opset, Values inputs,
       std::vector<Argument> arguments);

  const Surroundings& surroundings() const { return surroundings_; }
  std::string_view name() const { return node_.op; }
  // The graph's operator of that name. Throws Unsupported if there is none.
  Op namesake() const { return definition_named(name()).op; }
  // Of the node's domain.
  int64_t opset() const { return opset_; }

  size_t input_count() const { return inputs_.size(); }
  ValueId input(size_t index);
  // kNone if it is left out.
  ValueId optional_input(size_t index);
  // From `first` on, with kNone for those left out.
  Values inputs(size_t first = 0);
  // A list of integers that older opsets give as an attribute and newer ones as an input; or kNone.
  ValueId list_operand(size_t index, std::string_view key);

  size_t declared_outputs() const { return node_.outputs.size(); }
  // Up to the last that has a name, and at least 1.
  size_t output_count() const;
  bool wants(size_t output) const {
    return output < node_.outputs.size() && !node_.outputs[output].name.empty();
  }

  bool has(std::string_view key) const;
  // Null if it is absent. Without `kind`, any will do.
  const AttributeProto* find(std::string_view key, std::optional<AttributeProto::Kind> kind = {});
  const AttributeProto& need(std::string_view key, AttributeProto::Kind kind);
  // Without `otherwise`, the attribute is required.
  int64_t int_attribute(std::string_view key, std::optional<int64_t> otherwise = {});
  double float_attribute(std::string_view key, std::optional<double> otherwise = {});
  std::string_view text_attribute(std::string_view key, std::string_view otherwise = {});
  Ints ints_attribute(std::string_view key, Ints otherwise = {});
  // Empty if it is absent.
  std::span<const std::string_view> strings_attribute(std::string_view key);
  DType dtype_attribute(std::string_view key, DType otherwise);
  bool flag(std::string_view key) { return int_attribute(key, 0) != 0; }
  // Accepts attributes that can't change an inference's result. Keys have spaces between them.
  void disregard(std::string_view keys) { attributes(keys); }
  // Throws Unsupported if one of these integer attributes is present and not 0.
  void refuse_unless_zero(std::string_view keys);
  // Those of the keys that are present, in the graph's form.
  Attributes attributes(std::string_view keys);
  Attributes all_attributes();

  // A constant vector of strings, and a constant string of rank 0.
  ValueId strings(std::span<const std::string_view> texts);
  ValueId string(std::string_view text);

  // The graph's operator of the same name, with as many outputs as are wanted.
  Values same_op(Values inputs, Attributes attributes);

  // Throws if an input or attribute has not been read.
  void finish() const;

 private:
  const Surroundings& surroundings_;
  const NodeProto& node_;
  int64_t opset_;
  Values inputs_;
  std::vector<bool> inputs_read_;
  std::vector<Argument> arguments_;
};

}  // namespace marquet::onnx
