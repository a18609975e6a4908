#pragma once

// What the translation of one TFLite operator works with, and the tables that list the translations.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tflite/scope.hpp"

namespace marquet::tflite {

class Call;

struct Operator {
  int code;               // kCustomCode for one that goes by its name.
  std::string_view name;  // TFLite's.
  void (*translate)(Call&);
  int options = 0;  // As FileOperator::options() takes it.
  // For a translation that serves several operators: the graph's, or a word that tells them apart.
  Op target = Op::kCustom;
  std::string_view variant{};
};

std::span<const Operator> arithmetic_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> custom_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> movement_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> stablehlo_operators();
std::span<const Operator> table_operators();
std::span<const Operator> unpooling_operators();

// Null for one that has no translation.
const Operator* find_operator(const FileOperator& op);
std::string operator_name(const FileOperator& op);
// Throws Unsupported for a version that is newer than its translation, and may mean something else.
void check_version(const FileOperator& op, const Operator& row);
// Makes the node of a backend's own operator, or refuses with the reason.
void translate_foreign(Call& call);
// Runs the other signatures' CALL_ONCE subgraphs, if this one has none. Variables and tables then start in
// the same way, whichever signature runs first.
void initialize_as_other_signatures(const Call& call);
// Returns false, having defined no output, for a composite that is left to its decomposition.
bool translate_known_composite(Call& call);

// Inputs and outputs go by their place in the operator. One that is missing throws InvalidModel.
class Call {
 public:
  Call(Scope& owner, const FileOperator& translated, const Operator* row);

  Scope& scope;
  const FileOperator& source;
  GraphBuilder& builder;
  const Table options;
  const Op target;
  const std::string_view variant;

  size_t input_count() const { return source.inputs.size(); }
  size_t output_count() const { return source.outputs.size(); }
  bool has(size_t input) const { return input < input_count() && source.inputs[input] != kNone; }
  Binding binding(size_t input) const;
  ValueId input(size_t input) const;
  ValueId optional(size_t index) const { return has(index) ? input(index) : kNone; }
  std::vector<ValueId> inputs() const;
  // An input of integers as int64, and as a vector of int64 whatever its rank.
  ValueId indices(size_t input) const;
  ValueId list(size_t input) const;
  // An input's integers. Throws Unsupported, naming `what`, if they are known only at run time.
  Ints fixed(size_t input, std::string_view what) const;
  // An input's one integer, unless it is known only at run time.
  std::optional<int64_t> known_scalar(size_t input, std::string_view what) const;
  // A size that the operator's form depends on: the file's where inference leaves it open.
  int64_t size(size_t input, int64_t axis) const;

  const FileTensor& input_tensor(size_t input) const;
  const FileTensor& output_tensor(size_t output = 0) const;
  const TensorType& declared(size_t output = 0) const { return output_tensor(output).type; }
  void require_outputs(size_t count) const;
  size_t outputs_set() const { return outputs_set_; }

  // Defines the next output. Real numbers are quantised, and the reverse, where the file declares so.
  // Stored integers stay as they are under the declared scale, as in TFLite's operators that move data.
  void set(ValueId value);
  void set(const Binding& binding);
  // Defines it whatever type the file declares.
  void set_as_made(ValueId value);
  // Defines it as a new node's result, in the declared type.
  void emit(Op code, std::vector<ValueId> operands, Attributes attributes = {});
  // Likewise, followed by a fused activation.
  void emit_activated(int activation, Op code, std::vector<ValueId> operands, Attributes attributes = {});

  // Building blocks. They work on sizes that are known only at run time, and fold on the others.
  ValueId op(Op code, std::vector<ValueId> operands, Attributes attributes = {}) const;
  TensorType type(ValueId value) const { return builder.type(value); }
  int rank(ValueId value) const;
  std::optional<Ints> known(ValueId value) const;
  ValueId ints(const Ints& values) const { return builder.integers(values); }
  // A scalar of the value's real type.
  ValueId number(ValueId like, double value) const { return builder.scalar(type(like).real_dtype(), value); }
  ValueId cast(ValueId value, DType dtype) const;
  ValueId real(ValueId value) const;
  ValueId relabel(ValueId value, const TensorType& like) const { return scope.frame.relabel(value, like); }
  ValueId stored(ValueId value) const { return relabel(value, TensorType(type(value).dtype)); }
  // The sizes of the axes from `first` up to `end`, as a vector.
  ValueId sizes(ValueId value, int64_t first = 0, int64_t end = kMaxRank) const;
  ValueId join(std::vector<ValueId> vectors) const {
    return op(Op::kConcat, std::move(vectors), {{"axis", 0}});
  }
  ValueId reshape(ValueId value, ValueId shape) const;
  ValueId slice(ValueId value, int64_t axis, int64_t first, int64_t end) const;
  // Also for weights that are quantised along an axis. Copies no constant whose elements keep their order.
  ValueId transpose(ValueId value, const Ints& order) const;
  ValueId clip(ValueId value, double low, double high, const TensorType& result) const;
  ValueId activate(int activation, ValueId value) const;

 private:
  size_t outputs_set_ = 0;
};

enum Activation : int8_t { kNoActivation, kRelu, kReluMinus1To1, kRelu6, kTanh };
// What an activation other than tanh clips to. Throws Unsupported for one that is not listed above.
std::pair<double, double> bounds_of(int activation);

// The weights of a product with `input`. Old files label the int8 weights of a float operator uint8.
ValueId weights_for(const Call& call, ValueId input, ValueId weights);
// The bias of a product of `input` and `weights`, or kNone. TFLite adds its integers to the sums as they are.
ValueId bias_for(const Call& call, ValueId input, ValueId weights, ValueId bias);
// For float input and quantised weights, the attribute that has the input quantised at run time.
Attributes dynamic_range(const Call& call, ValueId input, ValueId weights, bool asymmetric);

}  // namespace marquet::tflite
