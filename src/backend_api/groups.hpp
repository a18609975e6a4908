#pragma once

// Groups of nodes that one step can do, as the fusion pass offers them to a backend.
//
// A group names nodes, values and the numbers of constants, but no sizes, so it holds for a whole size class.
// Nothing outside it needs a value that passes between its nodes, unless its type says so.

#include <optional>
#include <vector>

#include "backend_api/activation.hpp"
#include "backend_api/backend.hpp"

namespace marquet {

struct Group {
  enum class Kind : uint8_t {
    kProduct,
    kNormalization,
    kEpilogue,
    kAttention,
    kElementwise,
    kLookup,
    kShuffle,
    kProjections,
  };

  Group(Kind group_kind, const Graph& graph, NodeId main)
      : kind(group_kind), nodes{main}, result(graph.nodes[main].outputs[0]) {}

  NodeId main() const { return nodes[0]; }
  // Null if it is of another kind.
  template <class T>
  const T* as() const {
    return kind == T::kKind ? static_cast<const T*>(this) : nullptr;
  }

  Kind kind;
  std::vector<NodeId> nodes;  // As Step::nodes.
  ValueId result;
};

// One part of a prologue or an epilogue. It takes the value so far, x, and keeps its shape.
struct FusedOp {
  // Each comes at most once, and in this order. "By channel" is one element for each channel, or one for all.
  enum class Kind : uint8_t {
    // The integer sums, plus any int32 operand by channel, as float32. They stay int32 if no Cast follows the
    // Add.
    kCast,
    // These take and give float32.
    kScale,         // x * operand, or x * (operand * factor). By channel.
    kBias,          // x + operand, a constant by channel.
    kResidual,      // x + operand, which may be broadcast.
    kActivation,    // If there is an operand, it is a constant by channel in place of kLeakyRelu's alpha.
    kLateResidual,  // x + operand, of one shape.
    // These take and give integers with one scale.
    kClamp,     // The stored integers, to [low, high].
    kSum,       // x + operand, of one shape and one 8-bit type. Each of the three has its own quantisation.
    kSumClamp,  // As kClamp.
    kLookup,    // table[the stored byte].
  };

  Kind kind = Kind::kCast;
  int32_t node_count = 0;
  ValueId input = kNone;  // x
  ValueId result = kNone;
  ValueId operand = kNone;
  ValueId factor = kNone;  // A constant. With it, the operand has one element.
  Activation activation{};
  int32_t low = 0;
  int32_t high = 0;
  std::vector<uint8_t> table{};
};

struct FusedOps : std::vector<FusedOp> {
  // Null, kNone and Kind::kNone if there is no such part.
  const FusedOp* find(FusedOp::Kind kind) const;
  ValueId operand(FusedOp::Kind kind) const;
  Activation activation() const;
};

// What the groups share that are a main node and the work on its result. The epilogue's nodes come last.
struct GroupWithEpilogue : Group {
  using Group::Group;

  // Drops the parts of this kind and of all later ones. Their nodes are then lowered one by one.
  void cut(FusedOp::Kind first_dropped);

  FusedOps epilogue;
};

// A Conv, ConvTranspose, MatMul, ConvInteger or MatMulInteger. A node's own bias stays its input, and then
// there is no kBias. If that bias is not by channel, there is no kResidual either.
struct ProductGroup : GroupWithEpilogue {
  static constexpr Kind kKind = Kind::kProduct;
  ProductGroup(const Graph& graph, NodeId main);

  ValueId input;  // The first factor, before any prologue.
  // The result's axis of filters or columns, or one past its last if it has none.
  int channel_axis;
  // Only for a float32 Conv of one tap and one group, whose padding comes after it: kScale, then perhaps
  // kBias and a kActivation that clamps. The scale is a constant by channel, or else a computed gate with an
  // element for each channel of each image, as in squeeze-and-excite.
  FusedOps prologue;
};

// A float32 LayerNormalization or RMSNormalization with one scale and bias for all rows. The epilogue may
// have a kScale and a kBias in place of inputs that the node lacks. Both are constants with an element for
// each of a row's, or one for all.
struct NormalizationGroup : GroupWithEpilogue {
  static constexpr Kind kKind = Kind::kNormalization;
  NormalizationGroup(const Graph& graph, NodeId main) : GroupWithEpilogue(kKind, graph, main) {}

  NodeId addition = kNone;  // The Add of two tensors of one shape that makes the input.
  bool writes_sum = false;  // Whether its result is needed outside the group too.
};

// MatMuls of one float32 input by constant matrices, such as attention's queries, keys and values, or the
// first half of a gated MLP. The main node is the first of them, and `result` is the first of the results.
struct ProjectionsGroup : Group {
  static constexpr Kind kKind = Kind::kProjections;
  ProjectionsGroup(const Graph& graph, NodeId main) : Group(kKind, graph, main) {}

  // activation(input * weights + bias)
  struct Factor {
    NodeId product = kNone;
    ValueId bias = kNone;  // A constant by column.
    // 0 or 1 for that half of the columns, if a Split comes before the activation. That it cuts them evenly
    // at every shape is for the backend to check.
    int half = kNone;
    Activation activation{};
  };

  // The factor, times any gate of the same shape.
  struct Projection {
    Factor factor;
    std::optional<Factor> gate{};
    ValueId result = kNone;
  };

  ValueId input = kNone;  // Before any normalisation.
  // One that normalizes_rows, along the last axis and with constant parameters.
  NodeId normalization = kNone;
  std::vector<Projection> projections;
};

// A pool, a reduction, a group or instance normalisation or a quantised elementwise node, with a kActivation
// without an operand, or with a kClamp.
struct EpilogueGroup : GroupWithEpilogue {
  static constexpr Kind kKind = Kind::kEpilogue;
  EpilogueGroup(const Graph& graph, NodeId main) : GroupWithEpilogue(kKind, graph, main) {}
};

// Something that is done to attention's scores before the softmax.
struct ScoreOp {
  enum class Kind : uint8_t {
    kScale,  // By `number`.
    kAdd,    // Of the mask.
    kTanh,
    kKeepWhere,  // The scores where the mask is false become `number`.
    kFillWhere,  // Those where it is true do.
  };

  Kind kind = Kind::kScale;
  float number = 1;
  ValueId mask = kNone;  // It broadcasts to the scores, and has an element for each key.
};

// softmax(scores(query * key)) * value in float32, as exporters write it. The products broadcast as MatMul
// does, but the values add no batch axes. The main node is the first product. Or else it is an Attention or a
// JoinedAttention, and the group has only `key` and `value`, as that node takes them.
struct AttentionGroup : Group {
  static constexpr Kind kKind = Kind::kAttention;
  AttentionGroup(const Graph& graph, NodeId main) : Group(kKind, graph, main) {}

  // A node on the way from a cache to attention. It keeps each matrix as it is, and their order.
  struct Hop {
    ValueId from = kNone;
    ValueId to = kNone;
    bool repeats =
        false;  // Each matrix, along the last batch axis. Otherwise it gives a batch another shape.
    bool transposes = false;
  };

  struct Factor {
    // How many neighbours on the last batch axis stand for each matrix of `value`. 0 for shapes at which the
    // hops do anything else, which is for the backend to check.
    int64_t repeats(const Shapes& shapes) const;

    ValueId value = kNone;
    bool transposed = false;
    // From the last to the first. With any, `value` may be float16.
    std::vector<Hop> hops{};
  };

  bool has_hops() const { return !key.hops.empty() || !value.hops.empty(); }

  Factor query;  // Queries by depth.
  Factor key;    // Depth by keys.
  Factor value;  // Keys by width.
  std::vector<ScoreOp> scores;
  bool zeroes_nan = false;  // Whether weights that would be NaN are zero instead.
};

// Elementwise nodes without quantisation, whose results have one shape, in an order in which they can run.
struct ElementwiseGroup : Group {
  static constexpr Kind kKind = Kind::kElementwise;
  ElementwiseGroup(const Graph& graph, NodeId first) : Group(kKind, graph, first) {}
};

// Elementwise nodes whose 8-bit result depends on one 8-bit value alone, such as x * Sigmoid(x).
struct LookupGroup : Group {
  static constexpr Kind kKind = Kind::kLookup;
  LookupGroup(const Graph& graph, NodeId first) : Group(kKind, graph, first) {}

  ValueId input = kNone;
  std::vector<uint8_t> table;  // By stored byte, from the nodes' reference kernels.
};

// A Concat of two inputs, a Reshape, a Transpose that swaps the joined axis with the next, and a Reshape, in
// this order. It is a channel shuffle if the sizes fit, which is for the backend to check.
struct ShuffleGroup : Group {
  static constexpr Kind kKind = Kind::kShuffle;
  ShuffleGroup(const Graph& graph, NodeId concat) : Group(kKind, graph, concat) {}

  int axis = 0;
};

bool is_product(Op op);
// Whether it is a node that a NormalizationGroup can have as its main one.
bool normalizes_rows(const Graph& graph, const Node& node);
// Whether the value is one scale or bias for all the rows of such a node.
bool is_row_parameter(const Graph& graph, const Node& normalization, ValueId value);

// The node's group if it is of this type, and otherwise a group of the node alone.
template <class T>
T group_of(const Lowering& lowering, NodeId node) {
  const Group* group = lowering.group(node);
  return group != nullptr && group->kind == T::kKind ? *group->as<T>() : T(lowering.graph(), node);
}

}  // namespace marquet
