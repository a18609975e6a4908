#include "runtime/carry.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/os/zero_pages.hpp"
#include "graph/convert.hpp"
#include "graph/views.hpp"
#include "ops/geometry/group_query.hpp"
#include "ops/op.hpp"
#include "ops/sizes.hpp"
#include "runtime/float16_caches.hpp"

namespace marquet {
namespace {

// What the pattern's star stands for in the name.
std::optional<std::string_view> match(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (name == pattern) return star == pattern.npos ? "" : "*";
  if (star == pattern.npos || name.size() + 1 < pattern.size() ||
      !name.starts_with(pattern.substr(0, star)) || !name.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return name.substr(star, name.size() + 1 - pattern.size());
}

std::string_view axis_name(const Port& port, int axis) {
  return axis < std::ssize(port.axis_names) ? std::string_view(port.axis_names[axis]) : std::string_view();
}

std::vector<CarriedPair> find_pairs(const ImportedModel& model,
                                    const std::vector<std::pair<std::string, std::string>>& patterns) {
  std::vector<CarriedPair> pairs;
  for (const auto& [from, to] : patterns) {
    const auto stars = std::ranges::count(from, '*');
    if (stars > 1 || stars != std::ranges::count(to, '*')) {
      fail(Fault::kInvalidInput, "carry takes names with one * on both sides or on neither, not {} and {}",
           Quoted{from}, Quoted{to});
    }
    const size_t before = pairs.size();
    for (size_t output = 0; output < model.outputs.size(); ++output) {
      const std::optional<std::string_view> middle = match(from, model.outputs[output].name);
      if (!middle) continue;
      const std::string name = stars == 0 ? to : std::string(to).replace(to.find('*'), 1, *middle);
      const size_t input = std::ranges::find(model.inputs, name, &Port::name) - model.inputs.begin();
      if (input == model.inputs.size()) {
        fail(Fault::kInvalidInput, "output {} can't be carried to {}: the inputs are {}",
             Quoted{model.outputs[output].name}, Quoted{name}, quoted_list(names_of(model.inputs)));
      }
      if (std::ranges::count(pairs, input, &CarriedPair::input) != 0)
        fail(Fault::kInvalidInput, "more than one output is carried to input {}", Quoted{name});
      pairs.push_back({output, input});
    }
    if (pairs.size() == before)
      fail(Fault::kInvalidInput, "carry's {} matches no output; they are {}", Quoted{from},
           quoted_list(names_of(model.outputs)));
  }
  return pairs;
}

// A sliding cache moves its window to the front whenever its spare rows are used up.
int64_t starting_rows(const Node& attention) {
  constexpr int64_t kSpareRows = 256;
  const GroupQueryOptions options(attention);
  return options.slides ? checked_add(options.window, kSpareRows) : 0;
}

// The size that the graph implies for an open axis of a state whose next value this is: 0 if it appends along
// the axis, that of what it appends or scatters otherwise, or else kUnknown. It looks back through what keeps
// a cache's axes.
int64_t implied_size(const Graph& graph, const Uses& uses, ValueId value, int axis, int rank) {
  constexpr int kMostSteps = 8;
  const auto size_of = [&](ValueId tensor) {
    return graph.type(tensor).rank() == rank ? graph.type(tensor).shape[axis] : kUnknown;
  };
  int64_t size = size_of(value);
  for (int step = 0; step < kMostSteps && uses.producer(value) != kNone; ++step) {
    const Node& node = graph.nodes[uses.producer(value)];
    const bool is_along = node.integer("axis") == axis || node.integer("axis") == axis - rank;
    if (node.op == Op::kAttention) return axis == 2 ? 0 : size;
    if (node.op == Op::kGroupQueryAttention) return axis == kCacheAxis ? starting_rows(node) : size;
    if (node.op == Op::kConcat) return is_along ? 0 : size;
    if (node.op == Op::kTensorScatter && !is_along) size = std::max(size, size_of(node.inputs[1]));
    if (!is_one_of(node.op, {Op::kIdentity, Op::kCast, Op::kSlice, Op::kTensorScatter})) break;
    value = node.inputs[0];
  }
  return size;
}

bool has_only_zero_bytes(const Tensor& tensor) {
  const auto* bytes = static_cast<const char*>(tensor.address());
  return tensor.bytes() > 0 && tensor.strides().empty() && bytes[0] == 0 &&
         std::memcmp(bytes, bytes + 1, tensor.bytes() - 1) == 0;
}

class StateMaker {
 public:
  StateMaker(ImportedModel& model, std::vector<CarriedPair> pairs, const Limits& limits)
      : model_(model), graph_(model.graph), uses_(graph_), pairs_(std::move(pairs)), limits_(limits) {}

  std::vector<StartingSize> run() {
    for (const CarriedPair& pair : pairs_) add_state(pair);
    for (size_t i = model_.inputs.size(); i-- > 0;) {
      if (is_carried(i)) erase_input(model_, i);
    }
    for (size_t i = model_.outputs.size(); i-- > 0;) {
      if (std::ranges::count(pairs_, i, &CarriedPair::output) == 0) continue;
      model_.outputs.erase(model_.outputs.begin() + i);
      graph_.outputs.erase(graph_.outputs.begin() + i);
    }
    return std::move(sizes_);
  }

 private:
  bool is_carried(size_t input) const { return std::ranges::count(pairs_, input, &CarriedPair::input) != 0; }

  // Ties the size to an open axis of an input that is fed: one of the same name or, without a name, a first
  // axis.
  bool tie(int axis, std::string_view name) {
    for (size_t input = 0; input < model_.inputs.size(); ++input) {
      const TensorType& type = graph_.type(graph_.inputs[input]);
      for (int own = 0; own < type.rank() && !is_carried(input); ++own) {
        if (type.shape[own] != kUnknown ||
            (name.empty() ? own != 0 : axis_name(model_.inputs[input], own) != name))
          continue;
        sizes_.push_back({graph_.states.size(), axis, model_.inputs[input].name, own});
        return true;
      }
    }
    return false;
  }

  void add_state(const CarriedPair& pair) {
    const Port& input = model_.inputs[pair.input];
    const Port& output = model_.outputs[pair.output];
    State state{.before = graph_.inputs[pair.input], .after = graph_.outputs[pair.output], .initial = {}};
    const TensorType& type = graph_.type(state.before);
    const TensorType& next = graph_.type(state.after);
    if (!type.is_tensor() || !type.ranked || !next.is_tensor() || next.dtype != type.dtype ||
        !same_quantization(type, next) || !shapes_agree(type, next)) {
      fail(Fault::kInvalidInput,
           "output {} ({}) can't be carried to input {} ({}): they must be tensors of one type and a known "
           "rank",
           Quoted{output.name}, describe(next), Quoted{input.name}, describe(type));
    }
    Shape shape = type.shape;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (shape[axis] != kUnknown) continue;
      const std::string_view name = axis_name(input, axis);
      const std::string_view next_name = axis_name(output, axis);
      if (const int64_t size = implied_size(graph_, uses_, state.after, axis, type.rank());
          size != kUnknown) {
        shape[axis] = size;
      } else if (!name.empty() && tie(axis, name)) {
        shape[axis] = 1;
      } else {
        shape[axis] = name.empty() || next_name.empty() || name == next_name ? 1 : 0;
        if (shape[axis] == 1) tie(axis, {});
      }
    }
    state.initial = zeros_of(type, std::move(shape), limits_);
    graph_.states.push_back(std::move(state));
    model_.carried.push_back(input.name);
  }

  ImportedModel& model_;
  Graph& graph_;
  const Uses uses_;
  const std::vector<CarriedPair> pairs_;
  const Limits& limits_;
  std::vector<StartingSize> sizes_;
};

}  // namespace

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

void erase_input(ImportedModel& model, size_t input) {
  model.inputs.erase(model.inputs.begin() + static_cast<int64_t>(input));
  model.graph.inputs.erase(model.graph.inputs.begin() + static_cast<int64_t>(input));
}

Tensor zeros_of(const TensorType& type, Shape shape, const Limits& limits) {
  constexpr int64_t kLargeBytes = 64 << 10;
  if (nominal_bytes(type.dtype, shape) > limits.memory_bytes)
    fail(Fault::kLimit, "a state of shape {} would pass the memory_bytes limit of {}", shape,
         limits.memory_bytes);
  if (const int64_t bytes = checked_bytes(type.dtype, shape); bytes >= kLargeBytes && !type.quantization) {
    const std::shared_ptr<void> pages = reserve_zero_pages(bytes);
    return {TensorView(type.dtype, pages.get(), std::move(shape)), pages};
  }
  Tensor zeros(type.dtype, std::move(shape));
  const std::vector<float> reals(type.quantization ? zeros.count() : 0);
  const TensorType stored(type.dtype, zeros.shape(), type.quantization);
  if (!reals.empty()) {
    from_real(reals.data(), {&stored, zeros.address()});
  } else if (zeros.count() > 0) {
    std::memset(zeros.address(), 0, zeros.bytes());
  }
  return zeros;
}

std::vector<StartingSize> carry(ImportedModel& model, std::vector<CarriedPair> pairs,
                                const Options& options) {
  if (pairs.empty()) return {};
  std::vector<StartingSize> sizes = StateMaker(model, std::move(pairs), options.limits).run();
  if (options.precision == Precision::kF16) store_caches_as_float16(model.graph, options.limits);
  return sizes;
}

std::vector<StartingSize> carry(ImportedModel& model, const Options& options) {
  return carry(model, find_pairs(model, options.carry), options);
}

bool can_carry(const ImportedModel& model, const std::string& from, const std::string& to) {
  const auto has = [](const std::vector<Port>& ports, const std::string& pattern) {
    return std::ranges::any_of(ports,
                               [&](const Port& port) { return match(pattern, port.name).has_value(); });
  };
  return has(model.outputs, from) && has(model.inputs, to);
}

std::vector<Shape> starting_shapes(std::span<const State> states, std::span<const StartingSize> sizes,
                                   const std::function<const Shape*(const std::string&)>& shape_of) {
  std::vector<Shape> shapes;
  shapes.reserve(states.size());
  for (const State& state : states) shapes.push_back(state.initial.shape());
  for (const StartingSize& size : sizes) {
    if (const Shape* given = shape_of(size.input)) shapes[size.state][size.axis] = (*given)[size.input_axis];
  }
  return shapes;
}

Tensor starting_value(const Tensor& initial, const TensorType& type, const Shape& shape,
                      const Limits& limits) {
  const bool is_zeros = shape != initial.shape() || (!type.quantization && has_only_zero_bytes(initial));
  return is_zeros ? zeros_of(type, shape, limits) : Tensor::copy_of(initial);
}

}  // namespace marquet
