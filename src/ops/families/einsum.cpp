// Einsum.

#include <algorithm>
#include <array>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"
#include "ops/reference/parts.hpp"

namespace marquet {
namespace {

// Labels number the axes of the ellipsis first, lined up at their end, and then the letters in ASCII order.
constexpr int kLetters = 26;
constexpr int kLabels = kMaxRank + 2 * kLetters;
constexpr int kMostOperands = 32;

bool contains(const Dims& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

int64_t letter_count(std::string_view term) {
  return std::count_if(term.begin(), term.end(), [](char c) { return c != '.' && c != ' '; });
}

Dims labels_of(std::string_view term, int64_t ellipsis_rank) {
  Dims labels;
  bool has_ellipsis = false;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term[i] >= 'A' && term[i] <= 'Z') {
      labels.push_back(kMaxRank + term[i] - 'A');
    } else if (term[i] >= 'a' && term[i] <= 'z') {
      labels.push_back(kMaxRank + kLetters + term[i] - 'a');
    } else if (term[i] != ' ') {
      require(!has_ellipsis && term.substr(i, 3) == "...", "the equation's term {} is malformed",
              Quoted{term});
      has_ellipsis = true;
      for (int64_t label = kMaxRank - ellipsis_rank; label < kMaxRank; ++label) labels.push_back(label);
      i += 2;
    }
  }
  return labels;
}

struct Equation {
  // `shape_of(i)` is that of the i-th operand.
  template <class ShapeOf>
  Equation(const Node& node, const ShapeOf& shape_of) : count(node.inputs.size()) {
    const std::string_view text = node.text("equation");
    const size_t arrow = text.find("->");
    std::string_view terms = text.substr(0, arrow);
    require(std::count(terms.begin(), terms.end(), ',') + 1 == count,
            "the equation {} doesn't have {} operands", Quoted{text}, count);
    sizes.fill(1);
    for (size_t i = 0; i < count; ++i) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      add_operand(i, term, shape_of(i));
    }
    if (arrow != std::string_view::npos) {
      output = labels_of(text.substr(arrow + 2), ellipsis_rank);
    } else {
      for (int label = 0; label < kLabels; ++label) {
        if (label < kMaxRank ? uses[label] > 0 : uses[label] == 1) output.push_back(label);
      }
    }
    for (const int64_t label : output) {
      require(uses[label] > 0 && std::count(output.begin(), output.end(), label) == 1,
              "the output of {} has a letter that is repeated or in no operand", Quoted{text});
    }
  }

  void add_operand(size_t operand, std::string_view term, std::span<const int64_t> shape) {
    if (shape.size() > kMaxRank) throw_rank_exceeded();
    const int64_t covered = std::max<int64_t>(std::ssize(shape) - letter_count(term), 0);
    const Dims& labels = operands[operand] = labels_of(term, covered);
    require(labels.size() == shape.size(), "the equation's term {} doesn't fit shape {}", Quoted{term},
            shape);
    ellipsis_rank = std::max(ellipsis_rank, covered);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = sizes[labels[axis]];
      require(size == 1 || shape[axis] == 1 || sizes_agree(size, shape[axis]),
              "axis {} of term {} has size {}, but elsewhere {}", axis, Quoted{term}, shape[axis], size);
      if (size == 1 || (size == kUnknown && shape[axis] != 1)) size = shape[axis];
      ++uses[labels[axis]];
    }
  }

  size_t count;
  std::array<Dims, kMostOperands> operands;
  Dims output;
  std::array<int64_t, kLabels> sizes{};
  std::array<int, kLabels> uses{};
  int64_t ellipsis_rank = 0;
};

Equation equation_of(const Graph& graph, const Node& node) {
  return {node, [&](size_t i) { return std::span(graph.type(node.inputs[i]).shape); }};
}

void infer_einsum(const Inference& rule) {
  if (!is_integer(rule.dtype(0))) expect_reals(rule, {0});
  for (size_t input = 1; input < rule.node.inputs.size(); ++input) {
    require(rule.has(input), "operand {} is left out", input);
    rule.require_same_dtype({0, input});
  }
  if (!rule.ranked()) return;
  const Equation equation = equation_of(rule.graph, rule.node);
  element_count(equation.sizes);  // Throws if the products can't be counted.
  Shape shape;
  for (const int64_t label : equation.output) shape.push_back(equation.sizes[label]);
  rule.set_shape(0, std::move(shape));
}

// How far each operand, and then the output, moves with one step of a label.
struct Loop {
  int64_t size = 1;
  std::array<int64_t, kMostOperands + 1> strides{};
};

// Outermost first, and at least one. The longest is innermost.
std::span<Loop> loops_of(const Evaluation& call, const Equation& equation) {
  const std::span<Loop> loops = call.scratch.take<Loop>(kLabels);
  std::fill(loops.begin(), loops.end(), Loop{});
  for (size_t i = 0; i <= equation.count; ++i) {
    const Dims& labels = i < equation.count ? equation.operands[i] : equation.output;
    const Shape& shape = (i < equation.count ? call.input(i) : call.output(0)).shape();
    const Dims strides = broadcast_strides(shape, shape.size());
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      loops[labels[axis]].size = equation.sizes[labels[axis]];
      loops[labels[axis]].strides[i] += strides[axis];
    }
  }
  std::sort(loops.begin(), loops.end(), [](const Loop& a, const Loop& b) { return a.size < b.size; });
  return loops.last(std::max<size_t>(
      std::count_if(loops.begin(), loops.end(), [](const Loop& loop) { return loop.size > 1; }), 1));
}

// `data` points to the current element of each operand, and then of the output.
template <class T>
void accumulate(std::span<const Loop> loops, std::span<T*> data) {
  const Loop& loop = loops.front();
  const size_t count = data.size() - 1;
  if (loops.size() == 1) {
    count_work(loop.size * count);
    for (int64_t step = 0; step < loop.size; ++step) {
      T product = 1;
      for (size_t i = 0; i < count; ++i) product *= data[i][step * loop.strides[i]];
      data[count][step * loop.strides[count]] += product;
    }
    return;
  }
  std::array<T*, kMostOperands + 1> moved{};
  for (int64_t step = 0; step < loop.size; ++step) {
    for (size_t i = 0; i <= count; ++i) moved[i] = data[i] + step * loop.strides[i];
    accumulate(loops.subspan(1), std::span(moved.data(), data.size()));
  }
}

template <class T>
void contract(const Evaluation& call) {
  const Equation equation(call.node, [&](size_t i) { return std::span(call.input(i).shape()); });
  const TensorRef output = call.output(0);
  const std::span<T> sums = call.scratch.take<T>(output.count());
  std::fill(sums.begin(), sums.end(), 0);
  if (element_count(equation.sizes) > 0) {
    const std::span<T*> data = call.scratch.take<T*>(std::ssize(call.inputs) + 1);
    for (size_t i = 0; i < equation.count; ++i) data[i] = read_as<T>(call.input(i), call.scratch).data();
    data.back() = sums.data();
    accumulate<T>(loops_of(call, equation), data);
  }
  convert(dtype_of<T>(), sums.data(), output.dtype(), output.data, output.count());
}

void evaluate_einsum(const Evaluation& call) {
  // Unsigned sums wrap around.
  (is_integer(call.output(0).dtype()) ? contract<uint64_t> : contract<double>)(call);
}

struct Labelled {
  ValueId value;
  Dims labels;
};

// Gives the value the axes of `groups`, in order, and sums over its others.
ValueId build_arranged(GraphBuilder& builder, Labelled x, std::initializer_list<Dims> groups) {
  Dims wanted;
  for (const Dims& group : groups) {
    for (const int64_t label : group) wanted.push_back(label);
  }
  Ints summed;
  Dims kept;
  for (size_t axis = 0; axis < x.labels.size(); ++axis) {
    if (contains(wanted, x.labels[axis])) {
      kept.push_back(x.labels[axis]);
    } else {
      summed.push_back(static_cast<int64_t>(axis));
    }
  }
  if (!summed.empty())
    x.value = builder.op(Op::kReduceSum, {x.value, builder.integers(summed)}, {{"keepdims", int64_t{0}}});
  if (kept == wanted) return x.value;
  Ints permutation;
  for (const int64_t label : wanted)
    permutation.push_back(std::find(kept.begin(), kept.end(), label) - kept.begin());
  return builder.op(Op::kTranspose, {x.value}, {{"perm", permutation}});
}

// Joins the `rows` axes that follow the batch axes into one, and the rest into another.
ValueId build_matrices(GraphBuilder& builder, ValueId x, int64_t batch, int64_t rows, int64_t columns) {
  if (rows == 1 && columns == 1) return x;
  const auto joined = [&](int64_t start, int64_t count) {
    return builder.op(Op::kReduceProd, {build_sizes(builder, x, start, start + count)});
  };
  return build_reshaped(
      builder, x, {build_sizes(builder, x, 0, batch), joined(batch, rows), joined(batch + rows, columns)});
}

std::vector<ValueId> decompose_einsum(GraphBuilder& builder, const Node& node) {
  if (node.inputs.size() != 2 || !can_compute_in_parts(builder, node)) return {};
  const Equation equation = equation_of(builder.graph(), node);
  const Dims& a = equation.operands[0];
  const Dims& b = equation.operands[1];
  Dims batch;
  Dims rows;
  Dims depth;
  Dims columns;
  for (size_t i = 0; i < 2; ++i) {
    const Dims& labels = equation.operands[i];
    const Shape shape = builder.type(node.inputs[i]).shape;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const int64_t label = labels[axis];
      const bool shared = contains(a, label) && contains(b, label);
      const bool kept = contains(equation.output, label);
      // MatMul takes no diagonal, and doesn't broadcast along its sums.
      if (std::count(labels.begin(), labels.end(), label) > 1) return {};
      if (shared && !kept && shape[axis] == 1 && equation.sizes[label] != 1) return {};
      if (shared && i == 0) (kept ? batch : depth).push_back(label);
      if (!shared && kept) (i == 0 ? rows : columns).push_back(label);
    }
  }
  const int64_t lead = std::ssize(batch);
  if (lead + 2 > kMaxRank) return {};
  const ValueId left = build_arranged(builder, {node.inputs[0], a}, {batch, rows, depth});
  const ValueId right = build_arranged(builder, {node.inputs[1], b}, {batch, depth, columns});
  const ValueId left_matrices = build_matrices(builder, left, lead, std::ssize(rows), std::ssize(depth));
  const ValueId right_matrices = build_matrices(builder, right, lead, std::ssize(depth), std::ssize(columns));
  Labelled product{builder.op(Op::kMatMul, {left_matrices, right_matrices}), batch};
  if (rows.size() != 1 || columns.size() != 1) {
    product.value = build_reshaped(builder, product.value,
                                   {build_sizes(builder, product.value, 0, lead),
                                    build_sizes(builder, left, lead, lead + std::ssize(rows)),
                                    build_sizes(builder, right, lead + std::ssize(depth), kMaxRank)});
  }
  for (const Dims& group : {rows, columns}) {
    for (const int64_t label : group) product.labels.push_back(label);
  }
  return {build_arranged(builder, product, {equation.output})};
}

constexpr OpDef kOps[] = {
    {.op = Op::kEinsum,
     .summary = "As in ONNX, for up to 32 operands.",
     .inputs = {1, kMostOperands},
     .attributes = "equation:string",
     .flags = kComputesInFloat,
     .infer = infer_einsum,
     .evaluate = evaluate_einsum,
     .decompose = decompose_einsum,
     .flops =
         [](const Graph& graph, const Node& node) {
           return static_cast<double>(node.inputs.size()) * element_count(equation_of(graph, node).sizes);
         }},
};

}  // namespace

std::span<const OpDef> einsum_ops() { return kOps; }

}  // namespace marquet
