#pragma once

// What an operator is: one OpDef in its family's file, with its attributes, shape rule and reference kernel.
//
// Rules and kernels report faults with invalid(), unsupported() and require(), and the caller puts the
// node's label in front. A kernel may rely on all that its rule checked: the rule runs again with every size
// known before the kernel does.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/dims.hpp"
#include "base/message.hpp"
#include "base/scratch.hpp"
#include "base/thread_pool.hpp"
#include "graph/graph.hpp"

namespace marquet {

class GraphBuilder;

// What a shape rule sees. Each output starts with input 0's real dtype and an unknown rank, so a rule sets
// any other dtypes first, then returns if it lacks the ranks that it needs. Sizes may be kUnknown.
// Rules think in real numbers: an output's quantisation is declared by whoever makes the node.
struct Inference {
  const Graph& graph;
  const Node& node;
  std::span<TensorType> outputs;

  bool has(size_t input) const { return node.input(input) != kNone; }
  const TensorType& type(size_t input) const { return graph.type(node.inputs[input]); }
  DType dtype(size_t input) const { return type(input).real_dtype(); }
  const Shape& shape(size_t input) const { return type(input).shape; }
  int rank(size_t input) const { return type(input).rank(); }
  // Whether every input that is present has a known rank.
  bool ranked() const;
  const Constant* constant(size_t input) const { return graph.constant(node.input(input)); }
  // A constant input's elements. Throws if the input doesn't hold integers.
  std::optional<Ints> integers(size_t input) const;
  // For messages: input "image" (shape 1x3x224x224).
  std::string mention(size_t input) const;

  // These ignore an output that the node doesn't have.
  void set_dtype(size_t output, DType dtype) const;
  void set_shape(size_t output, Shape shape) const;
  // Throws unless these inputs, where present, have one real dtype.
  void require_same_dtype(std::initializer_list<size_t> inputs) const;
};

// What a reference kernel sees. It is not called when every output is empty. It should allocate nothing:
// Dims and `scratch` serve instead.
struct Evaluation {
  const Node& node;
  std::span<const TensorRef> inputs;
  std::span<const TensorRef> outputs;
  Scratch& scratch;

  TensorRef input(size_t index) const { return index < inputs.size() ? inputs[index] : TensorRef{}; }
  TensorRef output(size_t index) const { return index < outputs.size() ? outputs[index] : TensorRef{}; }
};

// What a kernel sees whose output shapes depend on data, or that handles bodies or any value but a tensor
// of numbers.
class DynamicEvaluation {
 public:
  DynamicEvaluation(const Graph& owner, const Node& evaluated, int64_t memory_limit)
      : graph(owner), node(evaluated), outputs(evaluated.outputs.size()), memory_limit_(memory_limit) {}
  virtual ~DynamicEvaluation() = default;

  const Graph& graph;  // Has the operands' quantisation.
  const Node& node;
  std::vector<Tensor> inputs;      // Row-major and never to be written. One that is left out has no value.
  std::vector<Tensor> outputs;     // May share memory with inputs.
  const void* prepared = nullptr;  // What the operator's `prepare` made for this node.
  Threads threads;

  // A new tensor, within the memory limit.
  Tensor allocate(DType dtype, Shape shape) const;
  int64_t memory_limit() const { return memory_limit_; }
  // Runs one of the node's bodies on tuned kernels, and moves from the arguments. Throws if the run has been
  // cancelled.
  virtual std::vector<Tensor> run_body(size_t body, std::span<Tensor> arguments);

 private:
  virtual Tensor new_result(DType dtype, Shape shape) const { return {dtype, std::move(shape)}; }

  int64_t memory_limit_;
};

enum OpFlag : uint32_t {
  // The kernel never sees floats of fewer than 32 bits: such operands are converted to and from float32.
  kWidensSmallFloats = 1 << 0,
  // Nor quantised operands, likewise.
  kWidensQuantized = 1 << 1,
  kComputesInFloat = kWidensSmallFloats | kWidensQuantized,
  // The first output holds elements of input 0, and takes its quantisation, which must be per tensor.
  kMovesData = 1 << 2,
  // Each output element depends on the broadcast inputs' elements at the same index alone.
  kElementwise = 1 << 3,
  // The output is input 0's elements in the same row-major order.
  kReshapes = 1 << 4,
  // The outputs are windows on the input or the reverse, so the planner may need no kernel.
  kWindows = 1 << 5,
  // The result depends on input 0's shape alone. The kernel gets no data.
  kReadsShapeOnly = 1 << 6,
  // Equal inputs may give different results: never folded or merged.
  kRandom = 1 << 7,
  // It folds the axes that reduced_axes() gives.
  kReduces = 1 << 8,
  // Its rule and `evaluate_dynamic` take strings. Operators that only move elements need no such kernel.
  kTakesStrings = 1 << 9,
};

struct Arity {
  int least = 1;  // Inputs below this are never left out.
  int most = 1;
};
inline constexpr int kMany = 1 << 24;

struct OpDef {
  Op op = Op::kCustom;
  std::string_view name = name_of(op);
  // For docs/operators.md: operands and meaning, or "As in ONNX." and any difference.
  std::string_view summary{};
  Arity inputs{};
  Arity outputs{};
  // All that it takes, as "name:kind" with spaces between. Kinds are int, float, string, ints and floats.
  // A default other than 0 or empty follows the kind, as in "alpha:float=0.2", and stands nowhere else.
  std::string_view attributes{};
  uint32_t flags = 0;
  // One bit for each input whose elements decide output shapes. `evaluate` is planned with them constant.
  uint32_t shape_inputs = 0;
  void (*infer)(const Inference&) = nullptr;
  void (*evaluate)(const Evaluation&) = nullptr;
  // Used when there is no `evaluate`, or an operand is no tensor of numbers.
  void (*evaluate_dynamic)(DynamicEvaluation&) = nullptr;
  // Makes, once for each node, what `evaluate_dynamic` needs of the attributes and constants, such as an
  // index of keys. Runs share the result, which may point into the constants.
  std::shared_ptr<const void> (*prepare)(const Graph&, const Node&) = nullptr;
  // Builds the same outputs from simpler operators, for a backend that refuses this one. Returns none if it
  // can't for this node.
  std::vector<ValueId> (*decompose)(GraphBuilder&, const Node&) = nullptr;
  // Arithmetic operations in one run, for static shapes. By default, one per output element.
  double (*flops)(const Graph&, const Node&) = nullptr;
  int version = 1;                // Rises when the meaning changes, so that plugins can tell.
  const void* context = nullptr;  // For an operator that a plugin supplies.

  bool is(OpFlag flag) const { return (flags & flag) != 0; }
  bool shape_depends_on(size_t input) const { return input < 32 && (shape_inputs >> input & 1) != 0; }
};

const OpDef& definition_of(Op op);
// Throws Unsupported if there is no such operator.
const OpDef& definition_named(std::string_view name);
// Null if there is no such operator.
const OpDef* find_op(std::string_view name);
// Sorted by name.
std::span<const OpDef* const> all_ops();

// Resolves an axis that may count from the end. Throws if it is outside the rank.
int normalize_axis(int64_t axis, int64_t rank);
// NumPy's broadcast of two shapes, with unknown sizes. Throws if they don't fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);
// Row-major strides of `shape`, lined up with the last axes of a result of `rank`, and 0 where it repeats.
Dims broadcast_strides(std::span<const int64_t> shape, size_t rank);

}  // namespace marquet
