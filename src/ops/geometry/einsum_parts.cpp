// Einsum in parts. Each operand first loses its broadcast axes, its diagonals and the axes that it alone has.
// Then the cheapest pair is contracted, by a MatMul or a Mul, until one tensor is left.

#include <algorithm>
#include <bitset>
#include <limits>

#include "ops/geometry/einsum.hpp"
#include "ops/reference/parts.hpp"

namespace marquet {
namespace {

using Labels = Ints;
using LabelSet = std::bitset<Equation::kLabels>;
// The labels that each axis of a tensor joins. An axis with none has size 1.
using Axes = std::vector<Labels>;

LabelSet set_of(const Labels& labels) {
  LabelSet set;
  for (const int64_t label : labels) set[label] = true;
  return set;
}

Labels among(Labels labels, const LabelSet& set) {
  std::erase_if(labels, [&](int64_t label) { return !set[label]; });
  return labels;
}

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int64_t place_of(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Axes one_each(const Labels& labels) {
  Axes axes;
  for (const int64_t label : labels) axes.push_back({label});
  return axes;
}

struct Term {
  ValueId value;
  Labels labels;
};

class Contraction {
 public:
  Contraction(GraphBuilder& builder, const Node& node)
      : builder_(builder),
        equation_(equation_of(builder.graph(), node)),
        output_(equation_.output.begin(), equation_.output.end()) {
    for (size_t i = 0; i < equation_.count; ++i)
      terms_.push_back({node.inputs[i], Labels(equation_.operands[i].begin(), equation_.operands[i].end())});
  }

  ValueId build() {
    for (Term& term : terms_) term = diagonal(without_broadcasts(term));
    for (size_t i = 0; i < terms_.size(); ++i) terms_[i] = summed(terms_[i], needed_besides(i, i));
    while (terms_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      terms_[first] = contract(terms_[first], terms_[second], needed_besides(first, second));
      terms_.erase(terms_.begin() + static_cast<int64_t>(second));
    }
    return arranged(terms_[0], output_).value;
  }

 private:
  // For choosing among forms, an open size is taken to be this.
  static constexpr double kLikelySize = 64;

  int64_t fixed_size(const Term& term, int64_t axis) const {
    return builder_.graph().type(term.value).shape[axis];
  }
  bool is_constant(const Term& term) const { return builder_.graph().constant(term.value) != nullptr; }

  double likely_count(const LabelSet& set) const {
    double count = 1;
    for (int label = 0; label < Equation::kLabels; ++label) {
      const int64_t size = set[label] ? equation_.sizes[label] : 1;
      count *= size == kUnknown ? kLikelySize : static_cast<double>(size);
    }
    return count;
  }

  // The last label that is longer than 1, as a set.
  LabelSet innermost(const Labels& labels) const {
    for (size_t axis = labels.size(); axis-- > 0;) {
      if (equation_.sizes[labels[axis]] != 1) return LabelSet().set(labels[axis]);
    }
    return {};
  }

  LabelSet needed_besides(size_t first, size_t second) const {
    LabelSet needed = set_of(output_);
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (i != first && i != second) needed |= set_of(terms_[i].labels);
    }
    return needed;
  }

  std::pair<size_t, size_t> cheapest_pair() const {
    // Writing an element and reading it back takes about as long as this many multiply-adds.
    constexpr double kElementCost = 8;
    std::pair<size_t, size_t> best{0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t second = 1; second < terms_.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        const LabelSet both = set_of(terms_[first].labels) | set_of(terms_[second].labels);
        const double cost =
            likely_count(both) + kElementCost * likely_count(both & needed_besides(first, second));
        if (cost >= least) continue;
        least = cost;
        best = {first, second};
      }
    }
    return best;
  }

  // A list of one size.
  ValueId size_at(const Term& term, int64_t axis) {
    const int64_t size = fixed_size(term, axis);
    return size != kUnknown ? builder_.integers({size}) : build_sizes(builder_, term.value, axis, axis + 1);
  }
  ValueId size_of(const Term& term, int64_t label) { return size_at(term, place_of(term.labels, label)); }

  Term permuted(const Term& term, const Ints& permutation) {
    if (std::ranges::is_sorted(permutation)) return term;
    Term result{builder_.op(Op::kTranspose, {term.value}, {{"perm", permutation}}), {}};
    for (const int64_t axis : permutation) result.labels.push_back(term.labels[axis]);
    return result;
  }

  Term arranged(const Term& term, const Labels& wanted) {
    Ints permutation;
    for (const int64_t label : wanted) permutation.push_back(place_of(term.labels, label));
    return permuted(term, permutation);
  }

  // Broadcasts each axis against the list of one size that `size_for(axis)` gives, unless that is kNone.
  template <class SizeFor>
  Term expanded(const Term& term, const SizeFor& size_for) {
    std::vector<ValueId> sizes;
    for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
      const ValueId size = size_for(axis);
      if (size != kNone || !sizes.empty()) sizes.push_back(size != kNone ? size : builder_.integers({1}));
    }
    if (sizes.empty()) return term;
    const ValueId shape = builder_.op(Op::kConcat, std::move(sizes), {{"axis", int64_t{0}}});
    return {builder_.op(Op::kExpand, {term.value, shape}), term.labels};
  }

  Term without_broadcasts(const Term& term) {
    Ints dropped;
    Labels kept;
    for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
      if (fixed_size(term, axis) == 1 && equation_.sizes[term.labels[axis]] != 1) {
        dropped.push_back(axis);
      } else {
        kept.push_back(term.labels[axis]);
      }
    }
    if (dropped.empty()) return term;
    return {builder_.op(Op::kSqueeze, {term.value, builder_.integers(dropped)}), kept};
  }

  // In a square whose rows are joined, the diagonal is every (n + 1)th element.
  Term diagonal(Term term) {
    for (int64_t second = 1; second < std::ssize(term.labels); ++second) {
      const int64_t first = place_of(term.labels, term.labels[second]);
      if (first == second) continue;
      term = expanded(term, [&](int64_t axis) {
        const bool is_open = (axis == first || axis == second) && fixed_size(term, axis) == kUnknown;
        return is_open ? size_at(term, first + second - axis) : kNone;
      });
      Ints permutation;
      std::vector<ValueId> sizes;
      const ValueId side = size_at(term, first);
      for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
        if (axis == second) continue;
        permutation.push_back(axis);
        if (axis == first) permutation.push_back(second);
        sizes.push_back(axis == first ? builder_.op(Op::kMul, {side, side}) : size_at(term, axis));
      }
      const ValueId joined = build_reshaped(builder_, permuted(term, permutation).value, std::move(sizes));
      const ValueId step = builder_.op(Op::kAdd, {side, builder_.integers({1})});
      term.value = builder_.op(Op::kSlice, {joined, builder_.integers({0}), builder_.integers({INT64_MAX}),
                                            builder_.integers({first}), step});
      term.labels.erase(term.labels.begin() + second--);
    }
    return term;
  }

  Term summed(const Term& term, const LabelSet& kept) {
    Ints axes;
    for (const int64_t label : among(term.labels, ~kept)) axes.push_back(place_of(term.labels, label));
    if (axes.empty()) return term;
    return {builder_.op(Op::kReduceSum, {term.value, builder_.integers(axes)}, {{"keepdims", int64_t{0}}}),
            among(term.labels, kept)};
  }

  // The axes hold each of the term's labels once.
  ValueId grouped(const Term& term, const Axes& axes) {
    Labels order;
    Ints added;
    for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
      order = order + axes[axis];
      if (axes[axis].empty()) added.push_back(axis);
    }
    const ValueId value = arranged(term, order).value;
    if (order.size() + added.size() == axes.size())
      return added.empty() ? value : builder_.op(Op::kUnsqueeze, {value, builder_.integers(added)});
    std::vector<ValueId> sizes;
    for (const Labels& labels : axes) {
      ValueId size = labels.empty() ? builder_.integers({1}) : size_of(term, labels[0]);
      for (size_t i = 1; i < labels.size(); ++i)
        size = builder_.op(Op::kMul, {size, size_of(term, labels[i])});
      sizes.push_back(size);
    }
    return build_reshaped(builder_, value, std::move(sizes));
  }

  Term contract(const Term& a, const Term& b, const LabelSet& needed) {
    const LabelSet in_a = set_of(a.labels);
    const LabelSet in_b = set_of(b.labels);
    const LabelSet depth = in_a & in_b & ~needed;
    // Mere dot products are not worth a transposition.
    const bool are_scattered_dots =
        likely_count(in_a ^ in_b) == 1 && (innermost(a.labels) & innermost(b.labels) & depth).none();
    if (depth.none() || are_scattered_dots) return summed(elementwise_product(a, b, needed), needed);
    // Constants go on the right, where they are packed once. Otherwise the result's inner axis does.
    const bool swaps =
        is_constant(a) != is_constant(b) ? is_constant(a) : (innermost(output_) & in_a & ~in_b).any();
    return swaps ? matrix_product(b, a, depth) : matrix_product(a, b, depth);
  }

  Term elementwise_product(const Term& a, const Term& b, const LabelSet& needed) {
    const LabelSet both = set_of(a.labels) | set_of(b.labels);
    const bool is_result = terms_.size() == 2 && (both & ~needed).none();
    const Labels order = is_result ? output_ : among(b.labels, ~set_of(a.labels)) + a.labels;
    const auto aligned = [&](const Term& term) {
      Axes axes;
      for (const int64_t label : order) {
        const Labels own = among({label}, set_of(term.labels));
        if (!own.empty() || !axes.empty()) axes.push_back(own);
      }
      return grouped(term, axes);
    };
    const ValueId left = aligned(a);
    return {builder_.op(Op::kMul, {left, aligned(b)}), order};
  }

  // MatMul doesn't broadcast along its sums, where an open size may turn out to be 1.
  Term matched(const Term& term, const Term& other, const LabelSet& depth) {
    return expanded(term, [&](int64_t axis) {
      const int64_t label = term.labels[axis];
      return depth[label] && fixed_size(term, axis) == kUnknown ? size_of(other, label) : kNone;
    });
  }

  Term matrix_product(const Term& given_left, const Term& given_right, const LabelSet& summed_labels) {
    // A product is slow if it has fewer rows.
    constexpr double kFewRows = 8;
    const Term left = matched(given_left, given_right, summed_labels);
    const Term right = matched(given_right, given_left, summed_labels);
    const LabelSet in_left = set_of(left.labels);
    const LabelSet in_right = set_of(right.labels);
    const Labels batch = among(left.labels, in_right & ~summed_labels);
    const Labels depth = among((is_constant(left) ? right : left).labels, summed_labels);
    const Labels columns = among(right.labels, ~in_left);
    Labels rows = among(left.labels, ~in_right);
    const bool transposes_left = (innermost(left.labels) & ~in_right).any();
    const bool transposes_right = (innermost(right.labels) & summed_labels).any();

    // MatMul takes outer axes of rows as a batch that shares the right side, which needs no Reshape.
    const bool joins_rows =
        rows.empty() || transposes_left ||
        (likely_count(innermost(rows)) < kFewRows && std::ranges::search(left.labels, rows).empty());
    const Labels outer_rows(rows.begin(), joins_rows ? rows.begin() : rows.end() - 1);
    rows = among(rows, ~set_of(outer_rows));

    const auto matrices = [](Axes axes, const Labels& down, const Labels& across, bool transposes) {
      axes.push_back(transposes ? across : down);
      axes.push_back(transposes ? down : across);
      return axes;
    };
    Axes shared = one_each(batch);
    if (!batch.empty()) shared.resize(batch.size() + outer_rows.size());
    const ValueId a = grouped(left, matrices(one_each(batch + outer_rows), rows, depth, transposes_left));
    const ValueId b = grouped(right, matrices(shared, depth, columns, transposes_right));
    Term product{
        builder_.op(Op::kMatMul, {a, b},
                    {{"transpose_a", int64_t{transposes_left}}, {"transpose_b", int64_t{transposes_right}}}),
        batch + outer_rows + rows + columns};
    if (rows.size() == 1 && columns.size() == 1) return product;
    std::vector<ValueId> sizes;
    for (const int64_t label : batch + outer_rows) sizes.push_back(size_of(product, label));
    for (const int64_t label : rows) sizes.push_back(size_of(left, label));
    for (const int64_t label : columns) sizes.push_back(size_of(right, label));
    if (sizes.empty()) sizes.push_back(builder_.integers({}));
    product.value = build_reshaped(builder_, product.value, std::move(sizes));
    return product;
  }

  GraphBuilder& builder_;
  Equation equation_;
  Labels output_;
  std::vector<Term> terms_;
};

// Sums of integers wrap around, in any order.
bool has_plain_integers(const GraphBuilder& builder, const Node& node) {
  const auto is_plain = [&](ValueId value) {
    const TensorType& type = builder.graph().type(value);
    return type.ranked && !type.quantization && is_integer(type.dtype);
  };
  return std::ranges::all_of(node.inputs, is_plain) && is_plain(node.outputs[0]);
}

}  // namespace

std::vector<ValueId> build_einsum_parts(GraphBuilder& builder, const Node& node) {
  if (!can_compute_in_parts(builder, node) && !has_plain_integers(builder, node)) return {};
  return {Contraction(builder, node).build()};
}

}  // namespace marquet
