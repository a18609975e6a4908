#include "compile/model/simplify/rewriter.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "graph/convert.hpp"
#include "graph/strings.hpp"
#include "ops/apply.hpp"

namespace marquet {
namespace {

// During a sweep the graph also holds the nodes that have been dropped.
Limits without_node_limit(Limits limits) {
  limits.nodes = INT64_MAX;
  return limits;
}

// An importer may have known more of a shape than its rule tells.
void keep_known_sizes(TensorType& type, const TensorType& before) {
  if (!before.ranked || !shapes_agree(type, before)) return;
  if (!type.ranked) type.shape = before.shape;
  type.ranked = true;
  for (int axis = 0; axis < type.rank(); ++axis)
    type.shape[axis] = std::max(type.shape[axis], before.shape[axis]);
}

template <class Body>
void for_each_result(Graph& graph, Body body) {
  for (ValueId& output : graph.outputs) body(output);
  for (State& state : graph.states) body(state.after);
}

}  // namespace

Rewriter::Rewriter(Graph& rewritten, const Limits& limits, bool sensitive)
    : graph(rewritten), is_sensitive(sensitive), build(rewritten, without_node_limit(limits)) {}

void Rewriter::sweep(const Rule& rule) {
  // The two lists change places at each sweep, so that no new memory is touched.
  offered_.swap(graph.nodes);
  graph.nodes.clear();
  reserve_large(graph.nodes, offered_.size());
  dropped_.clear();
  readers_.clear();
  producers_.clear();
  replacements_.clear();
  better_known_.clear();
  catch_up();
  for (const Node& node : offered_) count_readers(node);
  for_each_result(graph, [&](ValueId value) { ++readers_[value]; });

  for (Node& node : offered_) {
    offer(node, rule);
    while (!expanded_.empty()) {
      Node part = std::move(expanded_.back());
      expanded_.pop_back();
      offer(part, rule);
    }
  }
  offered_.clear();

  for_each_result(graph, [&](ValueId& value) {
    if (replacements_[value] != kNone) value = replacements_[value];
  });
  size_t kept = 0;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (dropped_[id]) continue;
    if (kept != id) graph.nodes[kept] = std::move(graph.nodes[id]);
    ++kept;
  }
  graph.nodes.resize(kept);
}

void Rewriter::offer(Node& node, const Rule& rule) {
  check_interruption();
  refresh(node);
  first_built_ = graph.nodes.size();
  build.set_source(node.name);
  if (is_unread(node)) {
    replace(node, std::span<const ValueId>());
  } else if (const bool faulty = faulty_[node.outputs[0]]; faulty || !rule(node)) {
    catch_up();
    for (const ValueId output : node.outputs) {
      if (!faulty) producers_[output] = static_cast<NodeId>(graph.nodes.size());
    }
    graph.nodes.push_back(std::move(node));
    dropped_.push_back(false);
  }
}

bool Rewriter::has_any(std::initializer_list<Op> ops) const {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) { return is_one_of(node.op, ops); });
}

const Node* Rewriter::producer(ValueId value) const {
  if (value == kNone || value >= std::ssize(producers_) || producers_[value] == kNone) return nullptr;
  return dropped_[producers_[value]] ? nullptr : &graph.nodes[producers_[value]];
}

const Node* Rewriter::producer(ValueId value, Op op) const {
  const Node* node = producer(value);
  return node && node->op == op ? node : nullptr;
}

std::optional<double> Rewriter::scalar(ValueId value) const {
  return graph.constant(value) && !type(value).quantization ? scalar_of(graph.constant(value)) : std::nullopt;
}

bool Rewriter::replace(Node& node, std::span<const ValueId> values) {
  catch_up();
  for (size_t i = 0; i < values.size(); ++i) {
    const ValueId old = node.outputs[i];
    replacements_[old] = values[i];
    readers_[values[i]] += std::exchange(readers_[old], 0);
    if (graph.values[values[i]].name.empty()) graph.values[values[i]].name = graph.values[old].name;
  }
  const NodeId maker = values.empty() ? kNone : producers_[values[0]];
  Node* heir = maker >= static_cast<NodeId>(first_built_) ? &graph.nodes[maker] : nullptr;
  bequeath(node, heir);
  release(std::move(node.inputs), heir);
  return true;
}

void Rewriter::rewire(Node& node, size_t input, ValueId value) {
  catch_up();
  if (value != kNone) ++readers_[value];
  if (input >= node.inputs.size()) node.inputs.resize(input + 1, kNone);
  // Shape arithmetic is folded, not absorbed, so that a pin on it moves no other node.
  release({std::exchange(node.inputs[input], value)}, node.def->shape_depends_on(input) ? nullptr : &node);
}

void Rewriter::fix_size(ValueId output, int axis, int64_t size) {
  Shape shape = type(output).shape;
  shape[axis] = size;
  // A result that is too large is for a run to report.
  double bytes = static_cast<double>(dtype_size(type(output).dtype));
  for (const int64_t each : shape) bytes *= static_cast<double>(std::max<int64_t>(each, 1));
  if (bytes > static_cast<double>(build.limits().memory_bytes)) return;
  graph.values[output].type.shape = std::move(shape);
  better_known_[output] = true;
}

bool Rewriter::fold(Node& node) {
  const auto charge = [&] {
    for (const ValueId output : node.outputs) {
      const bool has_text = type(output).dtype == DType::kString;
      if (spend(has_text ? total_bytes(graph.constant(output)->tensor()) : type(output).bytes())) continue;
      fail(Fault::kLimit, "{}: its constant result would pass the folded_bytes limit of {}", node.label(),
           build.limits().folded_bytes);
    }
  };
  const bool sized = !is_dynamic(graph, node);
  if (widens_constant(graph, node)) {
    // It costs nothing unless a kernel reads it in place, as it may for each of many casts of one constant.
    widened_bytes_ = checked_add(widened_bytes_, type(node.inputs[0]).bytes());
    if (widened_bytes_ > build.limits().memory_bytes) {
      fail(Fault::kLimit, "{}: the 16-bit constants would pass the memory_bytes limit of {}", node.label(),
           build.limits().memory_bytes);
    }
  } else if (sized && !node.def->is(kReshapes)) {
    charge();
  }
  try {
    marquet::fold(graph, node, build.limits());
  } catch (const Error&) {
    return false;
  }
  if (!sized) charge();
  for (const ValueId output : node.outputs) better_known_[output] = true;
  return replace(node, std::span<const ValueId>());
}

bool Rewriter::expand(Node& node, std::vector<Node> nodes) {
  catch_up();
  for (auto part = nodes.rbegin(); part != nodes.rend(); ++part) {
    count_readers(*part);
    for (const ValueId output : part->outputs) better_known_[output] = true;
    expanded_.push_back(std::move(*part));
  }
  return replace(node, std::span<const ValueId>());
}

ValueId Rewriter::rebuild(const Node& model, std::vector<ValueId> inputs) {
  Node node;
  node.become(*model.def);
  node.name = model.name;
  node.attributes = model.attributes;
  node.inputs = std::move(inputs);
  return build.add(std::move(node), {type(model.outputs[0])})[0];
}

bool Rewriter::spend(int64_t bytes) {
  if (bytes > build.limits().folded_bytes - folded_bytes_) return false;
  folded_bytes_ += bytes;
  return true;
}

// Takes note of the values and nodes that the builder has added.
void Rewriter::catch_up() {
  const size_t values = graph.values.size();
  if (readers_.size() != values) {
    readers_.resize(values);
    producers_.resize(values, kNone);
    replacements_.resize(values, kNone);
    better_known_.resize(values);
    faulty_.resize(values);
  }
  for (size_t id = dropped_.size(); id < graph.nodes.size(); ++id) {
    count_readers(graph.nodes[id]);
    for (const ValueId output : graph.nodes[id].outputs) producers_[output] = static_cast<NodeId>(id);
    dropped_.push_back(false);
  }
}

void Rewriter::count_readers(const Node& node) {
  for (const ValueId input : node.inputs) {
    if (input != kNone) ++readers_[input];
  }
}

// Follows replacements, and runs the shape rule again if it may now tell more or find a fault.
void Rewriter::refresh(Node& node) {
  bool outdated = false;
  for (ValueId& input : node.inputs) {
    if (input == kNone) continue;
    outdated |= better_known_[input] || replacements_[input] != kNone;
    if (replacements_[input] != kNone) input = replacements_[input];
  }
  for (const ValueId output : node.outputs) outdated |= better_known_[output];
  if (!outdated) return;
  std::vector<TensorType> before;
  before.reserve(node.outputs.size());
  for (const ValueId output : node.outputs) before.push_back(type(output));
  try {
    infer_types(graph, node, build.limits());
  } catch (const Error&) {
    faulty_[node.outputs[0]] = true;
    return;
  }
  for (size_t i = 0; i < before.size(); ++i) {
    TensorType& after = graph.values[node.outputs[i]].type;
    keep_known_sizes(after, before[i]);
    // A Gather of weights that became quantised must not start to give integers to its readers.
    after.dtype = before[i].dtype;
    after.quantization = before[i].quantization;
    better_known_[node.outputs[i]] = after.ranked != before[i].ranked || after.shape != before[i].shape;
  }
}

bool Rewriter::is_unread(const Node& node) const {
  return std::all_of(node.outputs.begin(), node.outputs.end(),
                     [&](ValueId value) { return readers_[value] == 0; });
}

// Moves the shorter list to the longer, so that a long chain of merges stays linear.
void Rewriter::bequeath(Node& node, Node* heir) {
  std::vector<std::string>& names = heir ? heir->sources : graph.folded_names;
  if (node.sources.size() > names.size()) names.swap(node.sources);
  names.insert(names.end(), std::make_move_iterator(node.sources.begin()),
               std::make_move_iterator(node.sources.end()));
  if (!heir || node.name != heir->name) names.push_back(std::move(node.name));
}

void Rewriter::release(std::vector<ValueId> values, Node* heir) {
  // Small constants stay until the end, so that rules may remember them.
  constexpr int64_t kLargeBytes = 1024;
  while (!values.empty()) {
    const ValueId value = values.back();
    values.pop_back();
    if (value == kNone || --readers_[value] > 0) continue;
    if (graph.constant(value) && type(value).bytes() >= kLargeBytes) graph.values[value].constant = nullptr;
    const Node* maker = producer(value);
    if (!maker || !is_unread(*maker)) continue;
    dropped_[producers_[value]] = true;
    bequeath(graph.nodes[producers_[value]], heir);
    values.insert(values.end(), maker->inputs.begin(), maker->inputs.end());
  }
}

bool is_plain_float(const Graph& graph, const Node& node) {
  const auto is_plain = [&](ValueId value) { return value == kNone || is_float(graph.type(value).dtype); };
  return std::all_of(node.inputs.begin(), node.inputs.end(), is_plain) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), is_plain);
}

}  // namespace marquet
