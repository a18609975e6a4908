#include "ops/geometry/einsum.hpp"

#include <algorithm>

#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

constexpr int kLetters = Equation::kLetters;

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

class Reader {
 public:
  // `shape_of(i)` is that of the i-th operand.
  template <class ShapeOf>
  Equation read(const Node& node, const ShapeOf& shape_of) {
    const size_t count = equation_.count = node.inputs.size();
    const std::string_view text = node.text("equation");
    const size_t arrow = text.find("->");
    std::string_view terms = text.substr(0, arrow);
    require(std::count(terms.begin(), terms.end(), ',') + 1 == count,
            "the equation {} doesn't have {} operands", Quoted{text}, count);
    equation_.sizes.fill(1);
    for (size_t i = 0; i < count; ++i) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      add_operand(i, term, shape_of(i));
    }
    Dims& output = equation_.output;
    if (arrow != std::string_view::npos) {
      output = labels_of(text.substr(arrow + 2), ellipsis_rank_);
    } else {
      for (int label = 0; label < Equation::kLabels; ++label) {
        if (label < kMaxRank ? uses_[label] > 0 : uses_[label] == 1) output.push_back(label);
      }
    }
    for (const int64_t label : output) {
      require(uses_[label] > 0 && std::count(output.begin(), output.end(), label) == 1,
              "the output of {} has a letter that is repeated or in no operand", Quoted{text});
    }
    return equation_;
  }

 private:
  void add_operand(size_t operand, std::string_view term, std::span<const int64_t> shape) {
    if (shape.size() > kMaxRank) throw_rank_exceeded();
    const int64_t covered = std::max<int64_t>(std::ssize(shape) - letter_count(term), 0);
    const Dims& labels = equation_.operands[operand] = labels_of(term, covered);
    require(labels.size() == shape.size(), "the equation's term {} doesn't fit shape {}", Quoted{term},
            shape);
    ellipsis_rank_ = std::max(ellipsis_rank_, covered);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = equation_.sizes[labels[axis]];
      require(size == 1 || shape[axis] == 1 || sizes_agree(size, shape[axis]),
              "axis {} of term {} has size {}, but elsewhere {}", axis, Quoted{term}, shape[axis], size);
      if (size == 1 || (size == kUnknown && shape[axis] != 1)) size = shape[axis];
      ++uses_[labels[axis]];
    }
  }

  Equation equation_;
  std::array<int, Equation::kLabels> uses_{};
  int64_t ellipsis_rank_ = 0;
};

}  // namespace

Equation equation_of(const Graph& graph, const Node& node) {
  return Reader().read(node, [&](size_t i) { return std::span(graph.type(node.inputs[i]).shape); });
}

Equation equation_of(const Evaluation& call) {
  return Reader().read(call.node, [&](size_t i) { return std::span(call.input(i).shape()); });
}

}  // namespace marquet
