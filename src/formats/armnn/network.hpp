#pragma once

// An Arm NN network as plain data. A .armnn file is read into this form, and so is a network that a program
// builds by hand, so that one translation serves both.
//
// The library exports these functions for its Arm NN layer alone: this header is not installed, and may
// change in any release.

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "marquet/attribute.hpp"
#include "marquet/tensor.hpp"

namespace marquet::armnn {

// All enumerations here, and those among a layer's fields, have the numbers that files use.
enum class Kind : uint8_t {
  kActivation = 1,
  kAddition,
  kBatchToSpaceNd,
  kBatchNormalization,
  kConstant,
  kConvolution2d,
  kDepthwiseConvolution2d,
  kFullyConnected,
  kInput,
  kMultiplication,
  kOutput,
  kPermute,
  kPooling2d,
  kReshape,
  kSoftmax,
  kSpaceToBatchNd,
  kDivision,
  kMinimum,
  kEqual,
  kMaximum,
  kNormalization,
  kPad,
  kRsqrt,
  kFloor,
  kGreater,
  kResizeBilinear,
  kSubtraction,
  kStridedSlice,
  kGather,
  kMean,
  kMerger,
  kL2Normalization,
  kSplitter,
  kDetectionPostProcess,
  kLstm,
  kQuantizedLstm,
  kQuantize,
  kDequantize,
  kMerge,
  kSwitch,
  kConcat,
  kSpaceToDepth,
  kPrelu,
  kTransposeConvolution2d,
  kResize,
  kStack,
  kAbs,
  kArgMinMax,
  kSlice,
  kDepthToSpace,
  kInstanceNormalization,
  kLogSoftmax,
  kComparison,
  kStandIn,
  kElementwiseUnary,
  kTranspose,
  kQLstm,
  kFill,
  kRank,  // The last of 20.08.
  kLogicalBinary,
  kReduce,
  kCast,
  kShape,
  kUnidirectionalSequenceLstm,
  kChannelShuffle,
  kConvolution3d,
  kPooling3d,
  kGatherNd,
  kBatchMatMul,
  kElementwiseBinary,
  kReverseV2,
  kTile,
  kScatterNd,  // The last that files can hold.
  kBroadcastTo,
  kPreCompiled,
};

enum class ElementType : int8_t {
  kBFloat16 = -1,  // Files can't hold it.
  kFloat16 = 0,
  kFloat32 = 1,
  kSigned32 = 3,
  kBoolean = 4,
  kQAsymmU8 = 6,
  kQSymmS16 = 7,
  kQAsymmS8 = 8,
  kQSymmS8 = 9,
  kSigned64 = 10,
};

enum class DataLayout : uint8_t { kNhwc, kNchw, kNdhwc, kNcdhw };

// Arm NN's TensorInfo.
struct Info {
  ElementType type = ElementType::kFloat32;
  std::optional<Shape> shape{};  // -1 where a size is not specified.
  std::vector<float> scales{1};
  int32_t offset = 0;
  std::optional<uint32_t> axis{};  // Of the scales.
};

// A tensor that a layer holds. The bytes have the size that `info` gives.
struct Weights {
  Info info;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// A member of a layer's descriptor.
struct Field {
  // How files store it. kRows is a vector of tables that each hold a vector, and is read as one list.
  enum Type : uint8_t { kByte, kUint, kInt, kFloat, kUints, kInts, kRows };

  std::string_view name;
  Type type = kUint;
  float otherwise = 0;  // What a file means by leaving it out.
};

// What a kind of layer has, and how a file lays that out. The layer's table holds its base, then its
// descriptor if it has one, then its weights.
struct Schema {
  enum Place : uint8_t { kBeside, kInTable };

  Kind kind;
  std::string_view name;
  uint32_t layer_type;  // A second number, which files repeat in the base.
  int inputs = 1;       // Before any weights and bias. Negative if the descriptor says how many.
  int outputs = 1;
  std::span<const Field> fields{};  // In the descriptor's order.
  int unstored = 0;                 // How many at the end files don't hold.
  std::span<const std::string_view> weights{};
  Place weights_place = kBeside;
  int nested =
      0;  // How many fields at the start lie in a table of their own, in the descriptor's first slot.

  std::span<const Field> stored_fields() const { return fields.first(fields.size() - unstored); }
};

MARQUET_API const Schema& schema_of(Kind kind);

struct InputSlot {
  int64_t layer = -1;  // Its source's place in the network, or -1 if it is not connected.
  uint32_t slot = 0;
  std::optional<Info> info{};  // How the layer sees the tensor, if that is not as its source does.
};

struct Layer {
  const Schema& schema() const { return schema_of(kind); }
  // Throws std::out_of_range for a name that the schema lacks.
  const Attribute& field(std::string_view key) const { return fields.at(place_of(key)); }
  Attribute& field(std::string_view key) { return fields.at(place_of(key)); }
  int64_t integer(std::string_view key) const { return std::get<int64_t>(field(key)); }
  size_t place_of(std::string_view key) const {
    return std::ranges::find(schema().fields, key, &Field::name) - schema().fields.begin();
  }

  Kind kind = Kind::kInput;
  std::string name{};
  int32_t binding = 0;              // Of an input or output.
  std::vector<Attribute> fields{};  // An int64_t, a double or a list of integers for each of the schema's.
  std::map<std::string_view, Weights> weights{};  // By the schema's names.
  std::vector<InputSlot> inputs{};
  std::vector<std::optional<Info>> outputs{};
};

struct Network {
  std::vector<Layer> layers;
  std::vector<size_t> inputs;  // Places among the layers.
  std::vector<size_t> outputs;
};

// With each field as a file leaves it, and no slots.
MARQUET_API Layer blank_layer(Kind kind);
// As its fields and weights say.
MARQUET_API size_t input_count(const Layer& layer);
MARQUET_API size_t output_count(const Layer& layer);
// For messages, such as `Softmax layer "scores"`.
MARQUET_API std::string label_of(const Layer& layer, size_t place);

// The places of `wanted` and of all that they need, each after its sources. Throws InvalidModel for a cycle.
MARQUET_API std::vector<size_t> in_order(const Network& network, const std::vector<size_t>& wanted);

// Reads a file of any release from 20.08 on, and checks its structure: all slots are there, and are connected
// to slots that exist. The weights lie in `file`. Retired kinds become their successors.
MARQUET_API Network read_network(std::span<const std::byte> file,
                                 const std::shared_ptr<const void>& owner = {});

// How closely results must match what their slots declare.
struct Checks {
  bool infers_shapes = true;         // Otherwise each slot must have a full shape.
  bool allows_expanded_dims = true;  // Shapes may differ in axes of size 1.
};

// What has become of a layer. It is empty for one that no output needs.
struct Outcome {
  std::string name;  // Of its nodes, or of the model's input or output.
  std::vector<TensorInfo> outputs;
};

}  // namespace marquet::armnn
