#include "sketch.hpp"

#include <algorithm>

#include "api/model.hpp"
#include "backend_api/builtin.hpp"
#include "ops/graph_builder.hpp"
#include "sample_tensors.hpp"

namespace marquet::testing {
namespace {

class RandomSketcher {
 public:
  RandomSketcher(Dice& dice, const SketchStyle& style) : dice_(dice), style_(style) {}

  Sketch make() {
    const Shape shape{1 + dice_.below(2), 2 + dice_.below(3), 1 + dice_.below(4)};
    for (int64_t i = 0, count = 1 + dice_.below(2); i < count; ++i) {
      const ValueId input = sketch_.input(shape);
      pool_.push_back(style_.steps_at_ends ? sketch_.op("Relu", {input}) : input);
    }
    while (std::ssize(sketch_.graph().nodes) < style_.nodes) add_node();
    const Uses uses(sketch_.graph());
    for (const ValueId value : pool_) {
      const bool unread = uses.consumers(value).empty();
      if (style_.steps_at_ends && unread)
        sketch_.output(sketch_.op("Sub", {value, sketch_.constant(shape_of(value))}));
      if (!style_.steps_at_ends && (unread || dice_.one_in(8))) sketch_.output(value);
    }
    return std::move(sketch_);
  }

 private:
  Shape shape_of(ValueId value) const { return sketch_.graph().type(value).shape; }

  // Recent values are likelier, which makes chains.
  ValueId pick() { return pool_[pool_.size() - 1 - dice_.below(1 + dice_.below(std::ssize(pool_)))]; }

  // A value whose shape is this one's on all axes but `free`.
  ValueId pick_like(ValueId value, int64_t free) {
    std::vector<ValueId> fitting;
    for (const ValueId other : pool_) {
      Shape shape = shape_of(other);
      if (free != kNone) shape[free] = shape_of(value)[free];
      if (shape == shape_of(value)) fitting.push_back(other);
    }
    return dice_.one_in(12) ? sketch_.constant(shape_of(value)) : fitting[dice_.below(std::ssize(fitting))];
  }

  void add(const std::string& op, const std::vector<ValueId>& inputs, const Attributes& attributes = {},
           size_t outputs = 1) {
    for (const ValueId output : sketch_.node(op, inputs, attributes, {}, outputs)) {
      if (!sketch_.graph().constant(output)) pool_.push_back(output);
    }
  }

  void add_windows(ValueId x) {
    Ints origins;
    Ints sizes;
    const size_t windows = 1 + dice_.below(3);
    for (size_t window = 0; window < windows; ++window) {
      for (const int64_t size : shape_of(x)) {
        origins.push_back(dice_.one_in(2) ? 0 : dice_.below(size));
        sizes.push_back(dice_.one_in(2) ? size - origins.back() : 1 + dice_.below(size - origins.back()));
      }
    }
    add("Split", {x}, {{"origins", origins}, {"sizes", sizes}}, windows);
  }

  // Either any parts, or a run of parts that already lie side by side, and one more.
  void add_concat(ValueId x, int64_t axis) {
    std::vector<ValueId> parts{x};
    const NodeId maker = Uses(sketch_.graph()).producer(x);
    if (maker != kNone && dice_.one_in(2)) {
      const Node& node = sketch_.graph().nodes[maker];
      if (node.attribute("axis")) {
        axis = node.integer("axis");
        parts = node.op == Op::kConcat ? node.inputs : node.outputs;
      }
    }
    for (int64_t more = 1 + dice_.below(2); more > 0; --more) {
      parts.insert(dice_.one_in(3) ? parts.begin() : parts.end(), pick_like(x, axis));
    }
    add("Concat", parts, {{"axis", axis}});
  }

  void add_node() {
    const ValueId x = pick();
    Shape shape = shape_of(x);
    const int64_t axis = dice_.below(3);
    const int64_t choice = dice_.below(style_.windows && element_count(shape) < 500 ? 13 : 6);
    if (choice < 3) {
      add(dice_.one_in(2) ? "Neg" : "Relu", {x});
    } else if (choice < 6) {
      add(dice_.one_in(2) ? "Add" : "Sub", {x, pick_like(x, kNone)});
    } else if (choice < 8) {
      add_concat(x, axis);
    } else if (choice == 8 && shape[axis] > 1) {
      add("Split", {x}, {{"axis", axis}}, 2);
    } else if (choice <= 9) {
      add_windows(x);
    } else if (choice == 10) {
      const int64_t step = dice_.one_in(3) ? -1 : 2;
      add("Slice", {x, sketch_.integers({step > 0 ? 0 : -1}), sketch_.integers({step * 1000}),
                    sketch_.integers({axis}), sketch_.integers({step})});
    } else if (choice == 11) {
      const int64_t other = (axis + 1) % 3;
      const int64_t factor = shape[other] % 2 == 0 ? 2 : shape[other];
      shape[axis] *= factor;
      shape[other] /= factor;
      add("Reshape", {x, sketch_.integers(shape)});
    } else {
      add("Transpose", {x},
          {{"perm", dice_.one_in(2) ? Ints{axis, (axis + 1) % 3, (axis + 2) % 3} : Ints{0, 2, 1}}});
    }
  }

  Dice& dice_;
  const SketchStyle& style_;
  Sketch sketch_;
  std::vector<ValueId> pool_;
};

}  // namespace

int64_t Dice::below(int64_t count) {
  state_ = state_ * 6364136223846793005 + 1442695040888963407;
  return static_cast<int64_t>((state_ >> 33) % count);
}

ValueId Sketch::input(const Shape& shape) {
  const std::string name = formatted("in{}", model_.inputs.size());
  bindings_.push_back({name, tensors_.emplace_back(whole_numbers(shape, model_.inputs.size() + 1))});
  return state(shape, name);
}

ValueId Sketch::state(const Shape& shape, const std::string& name) {
  const TensorType type(DType::kFloat32, shape);
  model_.inputs.push_back({name, type, {}, {}});
  return GraphBuilder(model_.graph, {}).input(type, name);
}

ValueId Sketch::constant(const Shape& shape) {
  return GraphBuilder(model_.graph, {}).constant(whole_numbers(shape, 100 + model_.graph.values.size()));
}

ValueId Sketch::integers(const Ints& values) { return GraphBuilder(model_.graph, {}).integers(values); }

std::vector<ValueId> Sketch::node(const std::string& op, const std::vector<ValueId>& inputs,
                                  const Attributes& attributes, const std::string& name, size_t outputs) {
  GraphBuilder builder(model_.graph, {});
  builder.set_source(name.empty() ? formatted("n{}", model_.graph.values.size()) : name);
  const std::vector<ValueId> made =
      builder.op_with_outputs(outputs, definition_named(op).op, inputs, attributes);
  for (size_t i = 0; i < outputs; ++i)
    builder.named(made[i], i == 0 ? builder.source() : formatted("{}:{}", builder.source(), i));
  return made;
}

ValueId Sketch::op(const std::string& op, const std::vector<ValueId>& inputs, const std::string& name) {
  return node(op, inputs, {}, name)[0];
}

void Sketch::output(ValueId value) {
  model_.graph.outputs.push_back(value);
  model_.outputs.push_back({model_.graph.values[value].name, model_.graph.type(value), {}, {}});
}

Model Sketch::on(std::vector<ChosenBackend> backends, const Options& options) const {
  return make_model(model_, Compiler(std::move(backends), options));
}

Outputs Sketch::expected() const {
  Compiler compiler({{"reference", make_reference_backend({})}}, {});
  compiler.views = false;
  compiler.in_place = false;
  return make_model(model_, std::move(compiler)).run(bindings_);
}

Sketch random_sketch(Dice& dice, const SketchStyle& style) { return RandomSketcher(dice, style).make(); }

bool same_values(const Outputs& a, const Outputs& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.shape() == y.second.shape() &&
           values_of(x.second) == values_of(y.second);
  });
}

}  // namespace marquet::testing
