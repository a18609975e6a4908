// Binary search in sorted rows.

#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

void infer_search_sorted(const Inference& rule) {
  for (const size_t input : {0, 1}) {
    expect_dtype(rule, input, {DType::kFloat32});
    if (rule.type(input).quantization) unsupported("{} is quantised", rule.mention(input));
    if (rule.type(input).ranked && rule.rank(input) != 2) invalid("{} must have rank 2", rule.mention(input));
  }
  rule.set_dtype(0, DType::kInt64);
  rule.set_shape(0, rule.type(1).ranked ? rule.shape(1) : Shape(2, kUnknown));
  if (rule.ranked() && !sizes_agree(rule.shape(0)[0], rule.shape(1)[0]))
    invalid("{} and {} differ in their rows", rule.mention(0), rule.mention(1));
}

void evaluate_search_sorted(const Evaluation& call) {
  const int64_t length = call.input(0).shape()[1];
  const int64_t columns = call.input(1).shape()[1];
  for (int64_t i = 0, count = call.output(0).count(); i < count; ++i) {
    const float* row = call.input(0).as<float>() + i / columns * length;
    const float value = call.input(1).as<float>()[i];
    // Not std::upper_bound, which requires that the row really is sorted.
    int64_t first = 0;
    for (int64_t left = length; left > 0; left /= 2)
      first += row[first + left / 2] <= value ? left - left / 2 : 0;
    call.output(0).as<int64_t>()[i] = first;
  }
}

constexpr OpDef kSearchSortedOps[] = {
    {.op = Op::kSearchSorted,
     .summary =
         "Of a float32 matrix with ascending rows, and one of values with as many rows: how many elements of "
         "its row are at most each value.",
     .inputs = {2, 2},
     .infer = infer_search_sorted,
     .evaluate = evaluate_search_sorted},
};

}  // namespace

std::span<const OpDef> search_sorted_ops() { return kSearchSortedOps; }

}  // namespace marquet
