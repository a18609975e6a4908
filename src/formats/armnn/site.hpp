#pragma once

// What the translation of one layer works with, and the tables that list the translations.

#include <functional>

#include "base/message.hpp"
#include "formats/armnn/types.hpp"
#include "ops/graph_builder.hpp"

namespace marquet::armnn {

class Site;

struct Translation {
  Kind kind;
  void (*translate)(Site&);
};

std::span<const Translation> detection_layers();
std::span<const Translation> elementwise_layers();
std::span<const Translation> indexing_layers();
std::span<const Translation> movement_layers();
std::span<const Translation> normalization_layers();
std::span<const Translation> product_layers();
std::span<const Translation> recurrent_layers();
std::span<const Translation> resampling_layers();

using ConstantOf = std::function<ConstantPtr(const Weights&)>;

// A layer's place in the graph being built. A translation appends a value to `outputs` for each output slot.
// The caller then checks each against its slot, and makes up for another float type or quantisation.
class Site {
 public:
  GraphBuilder& builder;
  const Layer& layer;
  const ConstantOf& constant_of;
  std::vector<ValueId> inputs{};
  // The first input's shape as the file has it, which the descriptor is made for. Only `shapes` sets it.
  std::optional<Shape> shape_in_file{};
  // What each output slot declares. Its dtype is kUndefined if the slot is not set, and it may lack a shape.
  std::vector<TensorType> declared{};
  std::vector<ValueId> outputs{};

  // The descriptor's fields, by their names in schema.cpp.
  int64_t integer(std::string_view key) const { return layer.integer(key); }
  bool flag(std::string_view key) const { return integer(key) != 0; }
  double number(std::string_view key) const { return std::get<double>(layer.field(key)); }
  const Ints& list(std::string_view key) const { return std::get<Ints>(layer.field(key)); }
  // The entry for an enumerator, from a list in the enumeration's order.
  template <class Entry>
  Entry choice(std::string_view key, std::initializer_list<Entry> entries) const {
    const auto place = static_cast<size_t>(integer(key));
    if (place >= entries.size()) unsupported("its {} has the unknown number {}", key, integer(key));
    return entries.begin()[place];
  }
  bool has_channels_last(std::string_view key = "layout") const {
    return choice(key, {true, false, true, false});
  }

  // A tensor that the layer holds. These throw InvalidModel if it doesn't.
  const Weights& weights(std::string_view name) const;
  ValueId held(std::string_view name) const;

  TensorType type(ValueId value) const { return builder.type(value); }
  int rank(ValueId value) const;
  // Throws Unsupported unless all sizes are known.
  Shape shape(ValueId value) const;
  int64_t size(ValueId value, int64_t axis) const;
  // Whether a window of the descriptor takes all of an axis that `shapes` has changed, and so must follow it.
  // Throws Unsupported if it takes only a part.
  bool follows_axis(size_t axis, int64_t start, int64_t length) const;
  // Throws InvalidModel, naming `what`, for another rank.
  void require_rank(ValueId value, int wanted, std::string_view what = "input") const;

  ValueId op(Op code, std::vector<ValueId> operands, Attributes attributes = {}) const;
  ValueId ints(const Ints& values) const { return builder.integers(values); }
  ValueId scalar(double value) const { return builder.scalar(DType::kFloat32, value); }
  ValueId cast(ValueId value, DType dtype) const;
  // An operand that can meet float32 ones: quantised ones already can.
  ValueId widened(ValueId value) const;
  // As float32, if it is quantised.
  ValueId dequantized(ValueId value) const;
  // As float32, if it is quantised or of another float type.
  ValueId real(ValueId value) const;
  ValueId times(ValueId value, double factor) const;
  ValueId reshape(ValueId value, const Ints& sizes) const;
  // Also for weights that are quantised along an axis. `order` has each result axis's source.
  ValueId transpose(ValueId value, const Ints& order) const;
  // The same stored integers, with another quantisation or none.
  ValueId relabel(ValueId value, QuantizationPtr quantization) const;

  // Defines the next output as a new node's result, in the declared quantisation.
  void finish(Op code, std::vector<ValueId> operands, Attributes attributes = {});
  // Defines it as this value's stored elements, whatever scale is declared: for layers that only copy bytes.
  void finish_copy(ValueId value);
};

// The order that moves the axis `from` to `to`, and leaves the others in theirs.
Ints moving_axis(int rank, int from, int to);

}  // namespace marquet::armnn
