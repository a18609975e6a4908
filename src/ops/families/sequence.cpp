// Sequences of tensors, and optional values.

#include <algorithm>
#include <cstring>

#include "graph/layout.hpp"
#include "graph/members.hpp"
#include "graph/storage.hpp"
#include "graph/strings.hpp"
#include "ops/reference/elements.hpp"
#include "ops/strings/results.hpp"

namespace marquet {
namespace {

using namespace elements;

TensorType sequence_of(DType item_dtype) {
  TensorType type(DType::kSequence);
  type.item_dtype = item_dtype;
  return type;
}

// Checks input 0, and the position if there is one.
DType item_dtype_of(const Inference& rule, size_t position_input) {
  require(rule.dtype(0) == DType::kSequence, "the first input must be a sequence, not {}",
          describe(rule.type(0)));
  require_kind(rule, position_input, kIntegers);
  require_single(rule, position_input);
  return rule.type(0).item_dtype;
}

void require_item(const Inference& rule, size_t input, DType item_dtype) {
  require(rule.has(input), "input {} is missing", input);
  const TensorType& type = rule.type(input);
  if (type.quantization) unsupported("{} is quantised", rule.mention(input));
  require(type.is_array() && type.dtype == item_dtype, "a sequence of {} can't hold {}", item_dtype,
          describe(type));
}

Ints integers_in(const Tensor& tensor) {
  Ints values(tensor.count());
  convert(tensor.dtype(), tensor.address(), DType::kInt64, values.data(), tensor.count());
  return values;
}

// A place in the sequence of input 0, which may be just past its end if `or_end`; by default the last one.
int64_t position_of(const DynamicEvaluation& call, size_t input, bool or_end) {
  const int64_t length = std::ssize(call.inputs[0].items());
  const int64_t last = or_end ? length : length - 1;
  const Ints given = call.node.input(input) != kNone ? integers_in(call.inputs[input]) : Ints{last};
  if (given.size() != 1) fail(Fault::kInvalidInput, "the position has {} elements", given.size());
  if (given[0] < -length || given[0] > last) {
    fail(Fault::kInvalidInput, "the position {} is outside a sequence of {}", given[0], length);
  }
  return given[0] < 0 ? given[0] + length : given[0];
}

void check_sequence_size(const DynamicEvaluation& call, int64_t items, int64_t element_bytes) {
  if (checked_add(checked_mul(items, sizeof(Tensor)), element_bytes) > call.memory_limit()) {
    fail(Fault::kLimit, "a sequence of {} tensors would pass the memory_bytes limit of {}", items,
         call.memory_limit());
  }
}

void infer_construct(const Inference& rule) {
  for (size_t input = 0; input < rule.node.inputs.size(); ++input) require_item(rule, input, rule.dtype(0));
  rule.outputs[0] = sequence_of(rule.dtype(0));
}

void infer_insert(const Inference& rule) {
  rule.outputs[0] = sequence_of(item_dtype_of(rule, 2));
  require_item(rule, 1, rule.outputs[0].item_dtype);
}

void evaluate_insert(DynamicEvaluation& call) {
  const int64_t position = position_of(call, 2, true);
  Tensor& sequence = call.outputs[0] = std::move(call.inputs[0]);
  if (!sequence.items().empty() && sequence.items()[0].dtype() != call.inputs[1].dtype())
    fail(Fault::kInvalidInput, "a sequence of {} can't hold {}", sequence.items()[0].dtype(),
         call.inputs[1].dtype());
  Members::insert(sequence, position, call.inputs[1]);
  check_sequence_size(call, std::ssize(sequence.items()), total_bytes(sequence));
}

void evaluate_erase(DynamicEvaluation& call) {
  const int64_t position = position_of(call, 1, false);
  call.outputs[0] = std::move(call.inputs[0]);
  Members::erase(call.outputs[0], position);
}

void infer_length(const Inference& rule) {
  item_dtype_of(rule, 1);
  rule.outputs[0] = TensorType(DType::kInt64, {});
}

template <class T>
void set_scalar(DynamicEvaluation& call, T value) {
  call.outputs[0] = call.allocate(dtype_of<T>(), {});
  call.outputs[0].mutable_data<T>()[0] = value;
}

void infer_sequence_split(const Inference& rule) {
  require_item(rule, 0, rule.dtype(0));
  require_kind(rule, 1, kIntegers);
  if (rule.type(0).ranked) normalize_axis(rule.node.integer("axis"), rule.rank(0));
  rule.outputs[0] = sequence_of(rule.dtype(0));
}

Ints split_lengths(const DynamicEvaluation& call, int64_t whole) {
  const bool given = call.node.input(1) != kNone;
  Ints lengths = given ? integers_in(call.inputs[1]) : Ints{1};
  if (!given || call.inputs[1].shape().empty()) {
    const int64_t each = lengths[0];
    if (each <= 0) fail(Fault::kInvalidInput, "the length of the parts is {}", each);
    check_sequence_size(call, whole / each, call.inputs[0].bytes());
    lengths.assign(whole / each, each);
    if (whole % each != 0) lengths.push_back(whole % each);
  }
  int64_t rest = whole;
  for (const int64_t length : lengths) rest = length < 0 || length > rest ? -1 : rest - length;
  if (rest != 0) fail(Fault::kInvalidInput, "the lengths of the parts don't add up to {}", whole);
  return lengths;
}

// Where the part that starts at `start` on an axis lies in a row-major tensor.
std::byte* part_address(const Tensor& whole, int axis, int64_t start) {
  auto* address = static_cast<std::byte*>(whole.address());
  return whole.count() == 0
             ? address
             : address + start * row_major_strides(whole.shape())[axis] * dtype_size(whole.dtype());
}

void evaluate_sequence_split(DynamicEvaluation& call) {
  const Tensor& input = call.inputs[0];
  const int axis = normalize_axis(call.node.integer("axis"), std::ssize(input.shape()));
  const bool drops_axis = call.node.input(1) == kNone && call.node.integer("keepdims") == 0;
  // Parts that each lie in one piece of plain memory need no copy.
  const bool shares = element_count(std::span(input.shape()).first(axis)) == 1 && !Storage::of(input);
  std::vector<Tensor> items;
  int64_t start = 0;
  for (const int64_t length : split_lengths(call, input.shape()[axis])) {
    Shape part = input.shape();
    part[axis] = length;
    Shape shape = part;
    if (drops_axis) shape.erase(shape.begin() + axis);
    const std::byte* first = part_address(input, axis, start);
    start += length;
    if (shares) {
      items.emplace_back(TensorView(input.dtype(), first, std::move(shape)), input.owner());
      continue;
    }
    Tensor item = call.allocate(input.dtype(), std::move(shape));
    copy_strided(part, dtype_size(input.dtype()), first, row_major_strides(input.shape()), item.address(),
                 row_major_strides(part));
    items.push_back(with_own_characters(call, std::move(item)));
  }
  call.outputs[0] = Tensor::sequence(std::move(items));
}

void infer_sequence_concat(const Inference& rule) {
  require(rule.node.attribute("axis") != nullptr, "the attribute \"axis\" is missing");
  rule.outputs[0] = TensorType(item_dtype_of(rule, 1));
}

void evaluate_sequence_concat(DynamicEvaluation& call) {
  const std::vector<Tensor>& items = call.inputs[0].items();
  if (items.empty()) fail(Fault::kInvalidInput, "the sequence is empty");
  const bool stacks = call.node.integer("new_axis") != 0;
  const size_t rank = items[0].shape().size();
  const int axis = normalize_axis(call.node.integer("axis"), rank + (stacks ? 1 : 0));
  const auto part_of = [&](const Tensor& item) {
    Shape part = item.shape();
    if (stacks) part.insert(part.begin() + axis, 1);
    return part;
  };
  Shape shape = part_of(items[0]);
  int64_t total = 0;
  for (const Tensor& item : items) {
    const bool same_rank = item.shape().size() == rank;
    if (same_rank) shape[axis] = part_of(item)[axis];
    if (!same_rank || part_of(item) != shape) {
      fail(Fault::kInvalidInput, "shapes {} and {} can't be joined on axis {}", items[0].shape(),
           item.shape(), axis);
    }
    total = checked_add(total, shape[axis]);
  }
  shape[axis] = total;
  const Tensor output = call.allocate(items[0].dtype(), shape);
  int64_t start = 0;
  for (const Tensor& item : items) {
    const Shape part = part_of(item);
    copy_strided(part, dtype_size(item.dtype()), item.address(), row_major_strides(part),
                 part_address(output, axis, start), row_major_strides(shape));
    start += part[axis];
  }
  call.outputs[0] = with_own_characters(call, output);
}

void infer_optional(const Inference& rule) {
  if (rule.has(0)) {
    rule.outputs[0] = rule.type(0);
  } else if (rule.node.integer("dtype") == static_cast<int64_t>(DType::kSequence)) {
    rule.outputs[0] = sequence_of(required_dtype(rule.node, "item_dtype"));
  } else {
    rule.outputs[0] = TensorType(required_dtype(rule.node, "dtype"));
  }
  rule.outputs[0].optional = true;
}

Tensor content_of(const DynamicEvaluation& call) { return call.inputs.empty() ? Tensor() : call.inputs[0]; }

void infer_get_element(const Inference& rule) {
  rule.outputs[0] = rule.type(0);
  rule.outputs[0].optional = false;
}

void evaluate_get_element(DynamicEvaluation& call) {
  if (!call.inputs[0].has_value()) fail(Fault::kInvalidInput, "the optional holds no value");
  call.outputs[0] = call.inputs[0];
}

constexpr OpDef kSequenceOps[] = {
    {.op = Op::kSequenceEmpty,
     .summary = "As in ONNX.",
     .inputs = {0, 0},
     .attributes = "dtype:int",
     .infer =
         [](const Inference& rule) {
           rule.outputs[0] = sequence_of(dtype_attribute(rule.node, "dtype", DType::kFloat32));
         },
     .evaluate_dynamic = [](DynamicEvaluation& call) { call.outputs[0] = Tensor::sequence({}); }},
    {.op = Op::kSequenceConstruct,
     .summary = "As in ONNX.",
     .inputs = {1, kMany},
     .flags = kTakesStrings,
     .infer = infer_construct,
     .evaluate_dynamic = [](DynamicEvaluation& call) { call.outputs[0] = Tensor::sequence(call.inputs); }},
    {.op = Op::kSequenceInsert,
     .summary = "As in ONNX.",
     .inputs = {2, 3},
     .flags = kTakesStrings,
     .infer = infer_insert,
     .evaluate_dynamic = evaluate_insert},
    {.op = Op::kSequenceErase,
     .summary = "As in ONNX.",
     .inputs = {1, 2},
     .infer = [](const Inference& rule) { rule.outputs[0] = sequence_of(item_dtype_of(rule, 1)); },
     .evaluate_dynamic = evaluate_erase},
    {.op = Op::kSequenceAt,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .flags = kTakesStrings,
     .infer = [](const Inference& rule) { rule.outputs[0] = TensorType(item_dtype_of(rule, 1)); },
     .evaluate_dynamic =
         [](DynamicEvaluation& call) {
           call.outputs[0] = call.inputs[0].items()[position_of(call, 1, false)];
         }},
    {.op = Op::kSequenceLength,
     .summary = "As in ONNX.",
     .infer = infer_length,
     .evaluate_dynamic =
         [](DynamicEvaluation& call) { set_scalar<int64_t>(call, std::ssize(call.inputs[0].items())); }},
    {.op = Op::kSplitToSequence,
     .summary = "As in ONNX.",
     .inputs = {1, 2},
     .attributes = "axis:int keepdims:int=1",
     .flags = kTakesStrings,
     .infer = infer_sequence_split,
     .evaluate_dynamic = evaluate_sequence_split},
    {.op = Op::kConcatFromSequence,
     .summary = "As in ONNX.",
     .attributes = "axis:int new_axis:int",
     .flags = kTakesStrings,
     .infer = infer_sequence_concat,
     .evaluate_dynamic = evaluate_sequence_concat},
    {.op = Op::kOptional,
     .summary =
         "As in ONNX. With no input, `dtype` gives the type, and `item_dtype` that of a sequence's tensors.",
     .inputs = {0, 1},
     .attributes = "dtype:int item_dtype:int",
     .flags = kTakesStrings,
     .infer = infer_optional,
     .evaluate_dynamic = [](DynamicEvaluation& call) { call.outputs[0] = content_of(call); }},
    {.op = Op::kOptionalHasElement,
     .summary = "As in ONNX.",
     .inputs = {0, 1},
     .flags = kTakesStrings,
     .infer = [](const Inference& rule) { rule.outputs[0] = TensorType(DType::kBool, {}); },
     .evaluate_dynamic = [](DynamicEvaluation& call) { set_scalar(call, content_of(call).has_value()); }},
    {.op = Op::kOptionalGetElement,
     .summary = "As in ONNX.",
     .flags = kTakesStrings,
     .infer = infer_get_element,
     .evaluate_dynamic = evaluate_get_element},
};

}  // namespace

std::span<const OpDef> sequence_ops() { return kSequenceOps; }

}  // namespace marquet
