// Converters write the sizes that they knew into a graph's constants. Where that makes a shape rule fail, the
// rule names the node. But a Reshape to [1, -1] takes a batch of any size, and runs its items together.
//
// So the file is imported with its own sizes and again with others, and the nodes that take sizes as operands
// are compared: each must follow what has changed in its input.

#include "formats/input_shapes.hpp"

#include <algorithm>
#include <optional>

#include "base/message.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

using Shapes = std::map<std::string, Shape>;

// A node's first input and output.
struct Passage {
  Op op;
  Shape in;
  Shape out;
};
// By the nodes' labels, which may repeat.
using Passages = std::map<std::string, std::vector<Passage>>;

void add_passages(const Graph& graph, Passages& passages) {
  for (const Node& node : graph.nodes) {
    for (const auto& body : node.bodies) add_passages(*body, passages);
    if (!is_one_of(node.op, {Op::kReshape, Op::kSlice, Op::kResize, Op::kConvTranspose})) continue;
    const TensorType& in = graph.type(node.inputs[0]);
    const TensorType& out = graph.type(node.outputs[0]);
    if (in.is_static() && out.is_static()) passages[node.label()].push_back({node.op, in.shape, out.shape});
  }
}

int64_t count_from(const Shape& shape, size_t axis) { return element_count(std::span(shape).subspan(axis)); }

// Whether a Reshape puts the elements along an axis of its input along this one of its output. An axis of
// size 1 could belong to either neighbour, but a batch stays in front, and a pooled plane doesn't become one.
bool leads_to(const Passage& reshape, size_t from, size_t to, bool changes_batch) {
  const int64_t low = count_from(reshape.in, from + 1), high = count_from(reshape.in, from);
  const int64_t out_low = count_from(reshape.out, to + 1), out_high = count_from(reshape.out, to);
  if (changes_batch && from == 0 && to > 0) return false;
  if (!changes_batch && from > 0 && to == 0 && reshape.in.size() > 3 && reshape.in[0] == reshape.out[0])
    return false;
  return low == high ? out_low <= low && low <= out_high : std::max(low, out_low) < std::min(high, out_high);
}

bool follows(const Passage& before, const Passage& after, size_t axis, bool changes_batch) {
  if (before.op == Op::kReshape) {
    for (size_t to = 0; to < before.out.size(); ++to) {
      if (before.out[to] != after.out[to] && leads_to(before, axis, to, changes_batch)) return true;
    }
    return false;
  }
  if (axis >= before.out.size()) return true;
  if (before.op == Op::kConvTranspose) return before.out[axis] != after.out[axis];
  // What left the axis whole must still do so.
  return before.in[axis] != before.out[axis] || after.in[axis] == after.out[axis];
}

void check_passages(const Graph& graph, const Passages& earlier, bool changes_batch,
                    std::map<std::string, size_t>& seen) {
  for (const Node& node : graph.nodes) {
    for (const auto& body : node.bodies) check_passages(*body, earlier, changes_batch, seen);
    const auto found = earlier.find(node.label());
    if (found == earlier.end() || !graph.type(node.inputs[0]).is_static() ||
        !graph.type(node.outputs[0]).is_static()) {
      continue;
    }
    const size_t place = seen[found->first]++;
    if (place >= found->second.size()) continue;
    const Passage& before = found->second[place];
    const Passage after{node.op, graph.type(node.inputs[0]).shape, graph.type(node.outputs[0]).shape};
    if (before.in.size() != after.in.size() || before.out.size() != after.out.size()) continue;
    for (size_t axis = 0; axis < before.in.size(); ++axis) {
      require(before.in[axis] == after.in[axis] || follows(before, after, axis, changes_batch),
              "{}: it takes shape {} to {}, and would take {} to {}", found->first, before.in, before.out,
              after.in, after.out);
    }
  }
}

void check_requests(const std::vector<Port>& inputs, const Shapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    const auto port = std::ranges::find(inputs, name, &Port::name);
    if (port == inputs.end()) {
      std::vector<std::string> names(inputs.size());
      std::ranges::transform(inputs, names.begin(), &Port::name);
      fail(Fault::kInvalidInput, "`shapes` names {}, but the inputs are {}", Quoted{name},
           quoted_list(names));
    }
    const TensorType& type = port->declared;
    if (std::ranges::any_of(shape, [](int64_t size) { return size < kUnknown; }) || shape.size() > kMaxRank)
      fail(Fault::kInvalidInput, "`shapes` gives input {} a negative size or too many axes", Quoted{name});
    // Files have no way to tell a scalar from an input whose converter didn't know its rank.
    if (type.dtype == DType::kSequence || type.dtype == DType::kMap ||
        (!type.shape.empty() && type.shape.size() != shape.size())) {
      fail(Fault::kInvalidInput, "input {} is {}, so `shapes` can't give it the shape {}", Quoted{name},
           describe(type), shape);
    }
  }
}

// The sizes that one comparison is made with.
class Trial {
 public:
  // Few graphs take every size: a U-Net wants multiples of its stride, or one more than such, and a table of
  // positions has an end. So an open size is tried as each of these, and one must do.
  static constexpr int kVariants = 3;

  Trial(const std::vector<Port>& inputs, const Shapes& wanted, int variant, bool batch_only) {
    for (const Port& port : inputs) {
      if (port.declared.shape.empty()) continue;
      const auto found = wanted.find(port.name);
      const Shape& given = found == wanted.end() ? port.declared.shape : found->second;
      Shape own = port.declared.shape, other = own;
      for (size_t axis = 0; axis < own.size(); ++axis) {
        if (own[axis] == kUnknown) {
          own[axis] = other[axis] = given[axis] != kUnknown ? given[axis] : stand_in(port, axis);
        } else if (given[axis] != own[axis] && !(batch_only && axis > 0)) {
          other[axis] = given[axis] != kUnknown ? given[axis] : another(own[axis], variant);
        }
      }
      changes_batch |= batch_only && own.size() > 1 && own[0] == 1 && other[0] != 1;
      before[port.name] = own;
      after[port.name] = other;
    }
  }

  Shapes before;
  Shapes after;
  bool changes_batch = false;  // A first axis of any size but 1 is as likely to be time.

 private:
  // For a size that the file leaves open.
  static int64_t stand_in(const Port& port, size_t axis) {
    constexpr int64_t kLikelyToFit = 64;
    if (!port.usual_shape.empty() && port.usual_shape[axis] > 1) return port.usual_shape[axis];
    return axis == 0 ? 1 : kLikelyToFit;
  }
  static int64_t another(int64_t size, int variant) {
    if (size <= 1) return 2 + variant;
    return variant == 2 ? size / 2 : checked_mul(size, 2) - variant;
  }
};

class Comparison {
 public:
  Comparison(const std::function<ImportedModel(const ImportOptions&)>& import, ImportOptions options)
      : import_(import), options_(std::move(options)) {
    options_.map_external_data = true;
  }

  ImportedModel with(Shapes shapes) {
    options_.shapes = std::move(shapes);
    return import_(options_);
  }

  // Why the graph doesn't take the trial's sizes, or nothing.
  std::string objection(const Trial& trial) {
    if (trial.before == trial.after) return {};
    try {
      if (!passages_) add_passages(with(trial.before).graph, passages_.emplace());
    } catch (const InvalidModel&) {
      // The stand-ins don't fit, so only the shape rules can tell, when it runs.
      is_blind_ = true;
    }
    if (is_blind_) return {};
    try {
      std::map<std::string, size_t> seen;
      check_passages(with(trial.after).graph, *passages_, trial.changes_batch, seen);
      return {};
    } catch (const InvalidModel& error) {
      return error.what();
    }
  }

 private:
  const std::function<ImportedModel(const ImportOptions&)>& import_;
  ImportOptions options_;
  std::optional<Passages> passages_;
  bool is_blind_ = false;
};

}  // namespace

Port reshaped_port(Port port, const ImportOptions& options) {
  const auto found = options.shapes.find(port.name);
  if (found == options.shapes.end()) return port;
  const Shape& shape = found->second;
  if (port.usual_shape.empty()) port.usual_shape = port.declared.shape;
  port.usual_shape.resize(shape.size(), 1);
  if (port.axis_names.size() != shape.size()) port.axis_names.clear();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    port.usual_shape[axis] =
        shape[axis] != kUnknown ? shape[axis] : std::max<int64_t>(port.usual_shape[axis], 1);
    if (shape[axis] != kUnknown && !port.axis_names.empty()) port.axis_names[axis].clear();
  }
  port.declared.shape = shape;
  port.declared.ranked = true;
  if (port.declared.is_static()) port.usual_shape.clear();
  return port;
}

ImportedModel import_with_shapes(const std::function<ImportedModel(const ImportOptions&)>& import,
                                 const ImportOptions& options) {
  if (options.shapes.empty()) return import(options);
  Comparison comparison(import, options);
  const ImportedModel plain = comparison.with({});
  check_requests(plain.inputs, options.shapes);
  if (!plain.unsupported.empty()) return import(options);
  // The batch alone comes first, because a change along another axis could pass for one that follows it.
  bool changes_a_size = false;
  for (const bool batch_only : {true, false}) {
    const Trial first(plain.inputs, options.shapes, 0, batch_only);
    changes_a_size |= first.before != first.after;
    const std::string objection = comparison.objection(first);
    bool fits = objection.empty();
    for (int variant = 1; !fits && variant < Trial::kVariants; ++variant)
      fits = comparison.objection({plain.inputs, options.shapes, variant, batch_only}).empty();
    if (!fits) unsupported("the graph has a size built in that `shapes` changes: {}", objection);
  }
  ImportedModel model = import(options);
  // What the file says of its outputs held for its own sizes.
  for (size_t i = 0; changes_a_size && model.unsupported.empty() && i < model.outputs.size(); ++i) {
    Port& port = model.outputs[i];
    const TensorType& inferred = model.graph.type(model.graph.outputs[i]);
    port.declared.shape = inferred.ranked ? inferred.shape : Shape(port.declared.shape.size(), kUnknown);
    port.declared.ranked |= inferred.ranked;
    port.usual_shape.clear();
  }
  return model;
}

}  // namespace marquet
