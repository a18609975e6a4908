#include "ops/strings/forms.hpp"

#include <numeric>

#include "graph/convert.hpp"
#include "ops/strings/casts.hpp"
#include "ops/strings/key_index.hpp"
#include "ops/strings/pairs.hpp"

namespace marquet {
namespace {

bool is_string(const Graph& graph, ValueId value) {
  return value != kNone && graph.type(value).dtype == DType::kString;
}

// Whether the operator does no more than move, count or compare the elements of this input.
bool is_data(const Node& node, size_t input) {
  using enum Op;
  const Op op = node.op;
  if (is_one_of(op, {kConcat, kEqual})) return true;
  if (op == kWhere) return input > 0;
  if (op == kConstantOfShape) return input == 1;
  if (op == kOneHot) return input == 2;
  if (op == kPad) return input == 0 || input == 2;
  if (is_one_of(op, {kUpdateSlice, kTensorScatter})) return input < 2;
  if (is_one_of(op, {kScatterElements, kScatterND})) {
    const std::string_view reduction = node.text("reduction");
    return input != 1 && (reduction.empty() || reduction == "none");
  }
  return input == 0 && (is_one_of(op, {kShape, kSize, kTrilu}) || (node.def->is(kMovesData) && op != kTopK));
}

// Whether the output holds elements of the data.
bool holds_data(const Node& node, size_t output) {
  return !is_one_of(node.op, {Op::kShape, Op::kSize, Op::kEqual}) && (output == 0 || node.def->is(kWindows));
}

// The node in a graph of its own, with int64 in the place of strings.
struct StandIn {
  StandIn(const Graph& outer, Node original) : node(std::move(original)) {
    graph.values.reserve(node.inputs.size() + node.outputs.size());
    for (std::vector<ValueId>* operands : {&node.inputs, &node.outputs}) {
      for (ValueId& operand : *operands) {
        if (operand == kNone) continue;
        Value& value = graph.values.emplace_back(outer.values[operand]);
        operand = static_cast<ValueId>(graph.values.size() - 1);
        if (value.type.dtype != DType::kString) continue;
        value.type.dtype = DType::kInt64;
        value.constant = nullptr;
      }
    }
  }

  void infer(std::span<TensorType> outputs) const {
    std::ranges::fill(outputs, TensorType(graph.type(node.inputs[0]).dtype));
    node.def->infer({graph, node, outputs});
  }

  Graph graph;
  Node node;
};

void infer_on_stand_ins(const Inference& rule) {
  const Node& node = rule.node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_string(rule.graph, node.inputs[i]) && !is_data(node, i))
      unsupported("{} holds strings, which the operator doesn't take there", rule.mention(i));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!rule.has(i)) continue;
    if (is_data(node, i)) expect_strings(rule, i);
    if (!rule.type(i).is_array())
      invalid("{} must be a tensor, not {}", rule.mention(i), describe(rule.type(i)));
    if (rule.type(i).quantization) unsupported("{} is quantised", rule.mention(i));
  }
  StandIn(rule.graph, node).infer(rule.outputs);
  for (size_t i = 0; i < rule.outputs.size(); ++i) {
    if (holds_data(node, i)) rule.set_dtype(i, DType::kString);
  }
}

// A stand-in has 1 plus the number of its input above the element's index. So 0, with which Pad and Trilu
// fill, is free to mean the empty string.
constexpr int kIndexBits = 38;

Tensor places_in(size_t input, Shape shape) {
  Tensor places(DType::kInt64, std::move(shape));
  const std::span<int64_t> all = places.mutable_data<int64_t>();
  std::iota(all.begin(), all.end(), static_cast<int64_t>(input + 1) << kIndexBits);
  return places;
}

// The stand-ins of constant inputs, so that a Gather from a large table takes time by its result alone.
std::shared_ptr<const void> prepare_stand_ins(const Graph& graph, const Node& node) {
  auto places = std::make_shared<std::vector<Tensor>>(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_string(graph, node.inputs[i]) && graph.constant(node.inputs[i]) != nullptr)
      (*places)[i] = places_in(i, graph.type(node.inputs[i]).shape);
  }
  return places;
}

// Each string's place among the distinct ones, which `sorted` gets in the order of their bytes.
Tensor ranks_of(const Tensor& input, std::vector<std::string_view>& sorted) {
  const Strings texts = input.data<std::string_view>();
  Tensor ranks(DType::kInt64, input.shape());
  const std::span<int64_t> numbers = ranks.mutable_data<int64_t>();
  KeyIndex<std::string_view> index(input.count());
  for (size_t i = 0; i < texts.size(); ++i) {
    numbers[i] = index.add(texts[i]);
    if (numbers[i] == std::ssize(sorted)) sorted.push_back(texts[i]);
  }
  int64_t comparisons = 0;
  std::sort(sorted.begin(), sorted.end(), interruptible(std::less(), comparisons));
  Ints by_number(sorted.size());
  for (int64_t rank = 0; rank < std::ssize(sorted); ++rank)
    by_number[index.find(sorted[rank])] = (int64_t{1} << kIndexBits) + rank;
  for (int64_t& number : numbers) number = by_number[number];
  return ranks;
}

Tensor strings_at(const DynamicEvaluation& call, const Tensor& places, std::span<const Strings> sources) {
  const auto text_at = [&](int64_t place) {
    return sources[place >> kIndexBits][place & ((int64_t{1} << kIndexBits) - 1)];
  };
  int64_t characters = 0;
  for (const int64_t place : places.data<int64_t>())
    characters = checked_add(characters, std::ssize(text_at(place)));
  StringWriter writer(call, places.shape(), characters);
  for (const int64_t place : places.data<int64_t>()) writer.add(text_at(place));
  return writer.finish();
}

// Runs the operator's own kernel, whichever kind it has.
void evaluate_numbers(DynamicEvaluation& call) {
  const Node& node = call.node;
  if (node.def->evaluate == nullptr) return node.def->evaluate_dynamic(call);
  std::vector<TensorRef> inputs(node.inputs.size());
  std::vector<TensorRef> outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] != kNone) inputs[i] = {&call.graph.type(node.inputs[i]), call.inputs[i].address()};
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const TensorType& type = call.graph.type(node.outputs[i]);
    call.outputs[i] = call.allocate(type.dtype, type.shape);
    outputs.push_back({&type, call.outputs[i].address()});
  }
  if (std::ranges::all_of(outputs, [](const TensorRef& output) { return output.count() == 0; })) return;
  Scratch scratch(call.memory_limit());
  node.def->evaluate({node, inputs, outputs, scratch});
}

// The node with the sizes of this run.
StandIn sized_stand_in(const DynamicEvaluation& call) {
  StandIn numbers(call.graph, call.node);
  const Node& node = numbers.node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kNone) continue;
    Value& value = numbers.graph.values[node.inputs[i]];
    value.type = TensorType(value.type.dtype, call.inputs[i].shape());
    if (node.def->shape_depends_on(i) && !value.constant)
      value.constant = std::make_shared<Constant>(call.inputs[i]);
  }
  std::vector<TensorType> types(node.outputs.size());
  numbers.infer(types);
  for (size_t i = 0; i < types.size(); ++i) numbers.graph.values[node.outputs[i]].type = std::move(types[i]);
  return numbers;
}

void evaluate_reshaping(DynamicEvaluation& call) {
  const StandIn numbers = sized_stand_in(call);
  const Tensor& input = call.inputs[0];
  const Shape& shape = numbers.graph.type(numbers.node.outputs[0]).shape;
  call.outputs[0] = Tensor(TensorView(input.data<std::string_view>(), shape), input.owner());
}

void evaluate_on_stand_ins(DynamicEvaluation& call) {
  const StandIn numbers = sized_stand_in(call);
  const Node& node = call.node;
  DynamicEvaluation inner(numbers.graph, numbers.node, call.memory_limit());
  inner.threads = call.threads;
  inner.inputs = call.inputs;
  const std::string_view empty;
  std::vector<Strings> sources(1 + node.inputs.size(), Strings(&empty, 1));
  std::vector<std::string_view> sorted;
  for (size_t i = 0; i < node.inputs.size() && !node.def->is(kReadsShapeOnly); ++i) {
    if (!is_string(call.graph, node.inputs[i])) continue;
    if (node.op == Op::kUnique) {
      inner.inputs[i] = ranks_of(call.inputs[i], sorted);
      sources[1 + i] = sorted;
    } else {
      const Tensor& prepared = (*static_cast<const std::vector<Tensor>*>(call.prepared))[i];
      inner.inputs[i] = prepared.has_value() ? prepared : places_in(i, call.inputs[i].shape());
      sources[1 + i] = call.inputs[i].data<std::string_view>();
    }
  }
  evaluate_numbers(inner);
  for (size_t i = 0; i < call.outputs.size(); ++i)
    call.outputs[i] = holds_data(node, i) ? strings_at(call, inner.outputs[i], sources) : inner.outputs[i];
}

void evaluate_equal(DynamicEvaluation& call) {
  const Shape shape = broadcast_shapes(call.inputs[0].shape(), call.inputs[1].shape());
  call.outputs[0] = call.allocate(DType::kBool, shape);
  bool* next = call.outputs[0].mutable_data<bool>().data();
  for_each_pair(call, shape, [&](std::string_view a, std::string_view b) { *next++ = a == b; });
}

constexpr OpDef kMoving{.name = "",
                        .infer = infer_on_stand_ins,
                        .evaluate_dynamic = evaluate_on_stand_ins,
                        .prepare = prepare_stand_ins};
constexpr OpDef kReshaping{.name = "", .infer = infer_on_stand_ins, .evaluate_dynamic = evaluate_reshaping};
constexpr OpDef kComparing{.name = "", .infer = infer_on_stand_ins, .evaluate_dynamic = evaluate_equal};
constexpr OpDef kCasting{.name = "", .infer = infer_string_cast, .evaluate_dynamic = evaluate_string_cast};

}  // namespace

const OpDef& form_of(const Graph& graph, const Node& node) {
  if (node.def->is(kTakesStrings)) return *node.def;
  const bool reads = std::ranges::any_of(node.inputs, [&](ValueId input) { return is_string(graph, input); });
  if (node.op == Op::kCast && (reads || node.integer("to") == static_cast<int64_t>(DType::kString)))
    return kCasting;
  if (!reads) return *node.def;
  return node.op == Op::kEqual ? kComparing : node.def->is(kReshapes) ? kReshaping : kMoving;
}

bool has_string_operand(const Graph& graph, const Node& node) {
  const auto holds_strings = [&](ValueId value) { return is_string(graph, value); };
  return std::ranges::any_of(node.inputs, holds_strings) || std::ranges::any_of(node.outputs, holds_strings);
}

}  // namespace marquet
