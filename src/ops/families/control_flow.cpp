// If and Loop.

#include "ops/reference/control_flow.hpp"

#include <algorithm>
#include <cstring>

#include "graph/strings.hpp"
#include "ops/reference/elements.hpp"
#include "ops/strings/results.hpp"

namespace marquet {
namespace {

using namespace elements;

void require_alike(const TensorType& a, const TensorType& b, std::string_view what, size_t index) {
  if (!same_quantization(a, b) || a.item_dtype != b.item_dtype || a.key_dtype != b.key_dtype) {
    invalid("{} {} is {} on one side and {} on the other", what, index, describe(a), describe(b));
  }
}

void forget_shape(TensorType& type) {
  type.ranked = false;
  type.shape.clear();
}

// What holds of a value that has either type.
TensorType join(TensorType a, const TensorType& b) {
  a.optional |= b.optional;
  if (!b.ranked || a.rank() != b.rank()) forget_shape(a);
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) a.shape[axis] = kUnknown;
  }
  return a;
}

bool covers(const TensorType& wide, const TensorType& narrow) {
  const TensorType both = join(wide, narrow);
  return both.ranked == wide.ranked && both.shape == wide.shape;
}

// Checks the node's inputs from `first` on against the body's last ones. Returns whether the body's declared
// shapes, from which its outputs' shapes follow, are sure to hold for them.
bool check_arguments(const Inference& rule, size_t first, const Graph& body, size_t body_first) {
  const size_t count = std::max(rule.node.inputs.size(), first) - first;
  require(body.inputs.size() == body_first + count, "the body takes {} inputs, not {}", body.inputs.size(),
          body_first + count);
  bool holds = true;
  for (size_t i = 0; i < count; ++i) {
    require(rule.has(first + i), "input {} is missing", first + i);
    const TensorType& declared = body.type(body.inputs[body_first + i]);
    require_alike(rule.type(first + i), declared, "the body's input", body_first + i);
    holds &= covers(declared, rule.type(first + i));
  }
  return holds;
}

TensorType result_of(const Graph& body, size_t output, bool shapes_hold) {
  TensorType type = body.type(body.outputs[output]);
  if (!shapes_hold) forget_shape(type);
  return type;
}

template <class T>
T control_value(const Tensor& tensor) {
  if (!tensor.has_value() || tensor.count() != 1) {
    fail(Fault::kInvalidInput, "a condition or trip count must have one element, not shape {}",
         tensor.shape());
  }
  T value{};
  convert(tensor.dtype(), tensor.address(), dtype_of<T>(), &value, 1);
  return value;
}

bool is_true(const Tensor& condition) { return control_value<int64_t>(condition) != 0; }

void infer_if(const Inference& rule) {
  require_kind(rule, 0, kBools);
  require_single(rule, 0);
  require(rule.node.bodies.size() == 2, "there must be two branches, not {}", rule.node.bodies.size());
  for (size_t branch = 0; branch < 2; ++branch) {
    const Graph& body = *rule.node.bodies[branch];
    require(body.outputs.size() == rule.outputs.size(), "a branch gives {} outputs, not {}",
            body.outputs.size(), rule.outputs.size());
    const bool shapes_hold = check_arguments(rule, 1, body, 0);
    for (size_t i = 0; i < rule.outputs.size(); ++i) {
      TensorType type = result_of(body, i, shapes_hold);
      if (branch > 0) require_alike(rule.outputs[i], type, "output", i);
      rule.outputs[i] = branch > 0 ? join(std::move(type), rule.outputs[i]) : std::move(type);
    }
  }
}

void evaluate_if(DynamicEvaluation& call) {
  call.outputs = call.run_body(is_true(call.inputs[0]) ? 0 : 1, std::span(call.inputs).subspan(1));
}

void infer_loop(const Inference& rule) {
  require_kind(rule, 0, kIntegers);
  require_kind(rule, 1, kBools);
  require_single(rule, 0);
  require_single(rule, 1);
  require(rule.node.bodies.size() == 1, "there must be one body, not {}", rule.node.bodies.size());
  const Graph& body = *rule.node.bodies[0];
  bool shapes_hold = check_arguments(rule, kLoopControls, body, kLoopControls);
  const int64_t carried = rule.node.integer("carried");
  require(carried >= 0 && carried <= body.inputs.size() - kLoopControls,
          "carried is {}, but the body takes {} inputs", carried, body.inputs.size());
  require(body.outputs.size() > std::max<size_t>(carried, rule.outputs.size()),
          "the body gives {} outputs, too few for its condition and the node's outputs", body.outputs.size());
  require(body.type(body.inputs[0]).dtype == DType::kInt64 &&
              body.type(body.inputs[1]).dtype == DType::kBool &&
              body.type(body.outputs[0]).dtype == DType::kBool,
          "the body must take an int64 iteration and a bool condition, and give a bool condition");
  for (int64_t i = 0; i < carried; ++i) {
    const TensorType& declared = body.type(body.inputs[kLoopControls + i]);
    require_alike(declared, body.type(body.outputs[1 + i]), "carried value", i);
    shapes_hold &= covers(declared, body.type(body.outputs[1 + i]));
  }
  for (int64_t i = 0; i < std::ssize(rule.outputs); ++i) {
    TensorType type = result_of(body, 1 + i, shapes_hold);
    if (i < carried) {
      const bool optional = type.optional;
      type = join(std::move(type), rule.type(kLoopControls + i));
      type.optional = optional;
    } else {
      require(type.is_array(), "scan output {} is {}, not a tensor", i - carried, describe(type));
      if (type.ranked) type.shape.insert(type.shape.begin(), kUnknown);
    }
    rule.outputs[i] = std::move(type);
  }
}

// The values of one scan output, back to back in a buffer that doubles.
class Stack {
 public:
  int64_t bytes() const { return used_ + characters_; }
  // For a stack that gets no items.
  void set_item_shape(Shape shape) { item_shape_ = std::move(shape); }

  void push(const DynamicEvaluation& call, const Tensor& item) {
    if (count_++ == 0) item_shape_ = item.shape();
    if (item.shape() != item_shape_) {
      fail(Fault::kInvalidInput, "a scan output changes shape from {} to {}", item_shape_, item.shape());
    }
    if (item.count() == 0) return;
    const int64_t needed = checked_add(used_, item.bytes());
    if (needed > buffer_.count()) {
      Tensor larger =
          call.allocate(DType::kUint8, {std::max(needed, std::min(2 * used_, call.memory_limit()))});
      if (used_ > 0) std::memcpy(larger.address(), buffer_.address(), used_);
      buffer_ = std::move(larger);
    }
    std::memcpy(static_cast<std::byte*>(buffer_.address()) + used_, item.address(), item.bytes());
    used_ = needed;
    if (item.dtype() != DType::kString) return;
    texts_.push_back(item);
    characters_ += characters_of(item.data<std::string_view>());
  }

  Tensor finish(const DynamicEvaluation& call, DType dtype) const {
    Shape shape = item_shape_;
    shape.insert(shape.begin(), count_);
    if (used_ == 0) return {dtype, std::move(shape)};
    return with_own_characters(call,
                               {TensorView(dtype, buffer_.address(), std::move(shape)), buffer_.owner()});
  }

 private:
  Tensor buffer_;
  std::vector<Tensor> texts_;  // The items, if they are strings, whose characters the buffer points to.
  int64_t characters_ = 0;
  Shape item_shape_;
  int64_t count_ = 0;
  int64_t used_ = 0;
};

template <class T>
Tensor scalar_tensor(T value) {
  Tensor tensor(dtype_of<T>(), {});
  tensor.mutable_data<T>()[0] = value;
  return tensor;
}

// Takes from `other` the rank and the sizes that `type` leaves open, unless the two contradict each other.
void fill_in(TensorType& type, const TensorType& other) {
  if (!other.ranked || !shapes_agree(type, other)) return;
  type.ranked = true;
  type.shape.resize(other.shape.size(), kUnknown);
  for (int axis = 0; axis < type.rank(); ++axis)
    type.shape[axis] = std::max(type.shape[axis], other.shape[axis]);
}

// Reads the next entry of `row_shapes`.
TensorType next_row_hint(std::span<const int64_t>& hints) {
  if (hints.empty()) return {};
  const int64_t rank = hints[0];
  require(rank < std::ssize(hints), "row_shapes is cut off");
  const auto sizes = hints.subspan(1, std::max<int64_t>(rank, 0));
  hints = hints.subspan(1 + sizes.size());
  return rank < 0 ? TensorType() : TensorType(DType::kUndefined, Shape(sizes.begin(), sizes.end()));
}

// With no turns, a scan output's rows have the shape that a turn would give. A size that depends on data is
// the file's, or else that of a first turn, or else 0.
void shape_empty_stacks(const DynamicEvaluation& call, size_t first_output, std::span<Stack> stacks) {
  const Graph& body = *call.node.bodies[0];
  std::vector<TensorType> rows(stacks.size());
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = body.type(body.outputs[first_output + i]);
  const auto fill_in_from = [&](LoopTurn turn) {
    if (std::ranges::all_of(rows, &TensorType::is_static)) return;
    const std::vector<TensorType> traced = body_output_types(call, turn);
    for (size_t i = 0; i < rows.size(); ++i) fill_in(rows[i], traced[first_output + i]);
  };
  fill_in_from(LoopTurn::kAny);
  std::span<const int64_t> hints = call.node.integers("row_shapes");
  for (TensorType& row : rows) fill_in(row, next_row_hint(hints));
  fill_in_from(LoopTurn::kFirst);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].rank() >= kMaxRank) throw_rank_exceeded();
    std::ranges::replace(rows[i].shape, kUnknown, int64_t{0});
    stacks[i].set_item_shape(std::move(rows[i].shape));
  }
}

void evaluate_loop(DynamicEvaluation& call) {
  const Graph& body = *call.node.bodies[0];
  const size_t carried = call.node.integer("carried");
  const int64_t trips = call.node.input(0) != kNone ? control_value<int64_t>(call.inputs[0]) : INT64_MAX;
  const bool conditional = call.node.input(1) != kNone;
  bool going = !conditional || is_true(call.inputs[1]);
  std::vector<Tensor> arguments = call.inputs;
  arguments.resize(body.inputs.size());
  const Tensor truth = scalar_tensor(true);
  std::vector<Stack> stacks(std::max(call.outputs.size(), carried) - carried);
  if (!going || trips <= 0) shape_empty_stacks(call, 1 + carried, stacks);
  for (int64_t trip = 0; going && trip < trips; ++trip) {
    arguments[0] = scalar_tensor(trip);
    arguments[1] = truth;
    for (size_t i = kLoopControls + carried; i < arguments.size(); ++i) arguments[i] = call.inputs[i];
    std::vector<Tensor> results = call.run_body(0, arguments);
    going = !conditional || is_true(results[0]);
    std::move(results.begin() + 1, results.begin() + 1 + carried, arguments.begin() + kLoopControls);
    int64_t stacked = 0;
    for (size_t i = 0; i < stacks.size(); ++i) {
      const Tensor& item = results[1 + carried + i];
      stacked += stacks[i].bytes() + item.bytes();
      if (stacked > call.memory_limit()) {
        fail(Fault::kLimit, "the scan outputs would pass the memory_bytes limit of {}", call.memory_limit());
      }
      stacks[i].push(call, item);
    }
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const TensorType& declared = body.type(body.outputs[1 + i]);
    call.outputs[i] =
        i < carried ? arguments[kLoopControls + i] : stacks[i - carried].finish(call, declared.dtype);
    if (!call.outputs[i].has_value() && !declared.optional) {
      fail(Fault::kInvalidInput, "carried value {} is an optional that holds no value", i);
    }
  }
}

constexpr OpDef kControlFlowOps[] = {
    {.op = Op::kIf,
     .summary =
         "Of a condition and captured values: runs the first body on them if it is true, or else the second.",
     .inputs = {1, kMany},
     .outputs = {1, kMany},
     .flags = kTakesStrings,
     .infer = infer_if,
     .evaluate_dynamic = evaluate_if},
    {.op = Op::kLoop,
     .summary =
         "As in ONNX. The `carried` values are followed by captured ones, which the body also takes as "
         "its last inputs. `row_shapes` lists a rank, or -1, and its sizes for each scan output's rows. They "
         "serve a loop with no turns, where the body's shapes depend on data.",
     .inputs = {0, kMany},
     .outputs = {1, kMany},
     .attributes = "carried:int row_shapes:ints",
     .flags = kTakesStrings,
     .infer = infer_loop,
     .evaluate_dynamic = evaluate_loop},
};

}  // namespace

std::span<const OpDef> control_flow_ops() { return kControlFlowOps; }

}  // namespace marquet
