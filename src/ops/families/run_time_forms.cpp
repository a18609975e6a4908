// Operators for what an importer would settle itself if it were constant.

#include <algorithm>
#include <cstring>

#include "graph/layout.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

void infer_permute(const Inference& rule) {
  expect_dtype(rule, 1, {DType::kInt64});
  expect_rank(rule, 1, 1);
  const int64_t rank = rule.type(0).ranked ? rule.rank(0) : rule.type(1).count();
  require(sizes_agree(rank, rule.type(1).count()) && rank <= kMaxRank, "{} doesn't list each axis of {}",
          rule.mention(1), rule.mention(0));
  if (rank == kUnknown) return;
  Shape shape(rank, kUnknown);
  uint32_t seen = 0;
  const Ints order = rule.integers(1).value_or(Ints());
  for (size_t place = 0; place < order.size(); ++place) {
    const int axis = normalize_axis(order[place], rank);
    require((seen >> axis & 1) == 0, "the permutation names axis {} twice", axis);
    seen |= 1U << axis;
    if (rule.type(0).ranked) shape[place] = rule.shape(0)[axis];
  }
  rule.set_shape(0, std::move(shape));
}

void evaluate_permute(const Evaluation& call) {
  const TensorRef input = call.input(0), output = call.output(0);
  const Dims strides = row_major_strides(input.shape());
  Dims from;
  for (int place = 0; place < input.rank(); ++place)
    from.push_back(strides[normalize_axis(call.input(1).as<int64_t>()[place], input.rank())]);
  copy_strided(output.shape(), dtype_size(input.dtype()), input.data, from, output.data,
               row_major_strides(output.shape()));
}

void infer_require(const Inference& rule) {
  expect_dtype(rule, 1, {DType::kBool});
  if (const Constant* flags = rule.constant(1); flags != nullptr && flags->count() > 0)
    require(std::memchr(flags->bytes(), 0, flags->count()) == nullptr, "{}", rule.node.text("message"));
  if (rule.type(0).ranked) rule.set_shape(0, rule.shape(0));
}

void evaluate_require(const Evaluation& call) {
  const TensorRef flags = call.input(1);
  if (flags.count() > 0 && std::memchr(flags.data, 0, flags.count()) != nullptr)
    fail(Fault::kInvalidInput, "{}", call.node.text("message"));
  std::memcpy(call.output(0).data, call.input(0).data, call.output(0).bytes());
}

constexpr OpDef kRunTimeFormsOps[] = {
    {.op = Op::kPermute,
     .summary = "Transpose, with the permutation as a second input.",
     .inputs = {2, 2},
     .flags = kMovesData,
     .shape_inputs = 0b10,
     .infer = infer_permute,
     .evaluate = evaluate_permute},
    {.op = Op::kRequire,
     .summary =
         "Of a tensor and conditions: that tensor if they all hold, or else an error with the `message`.",
     .inputs = {2, 2},
     .attributes = "message:string",
     .flags = kMovesData,
     .infer = infer_require,
     .evaluate = evaluate_require},
};

}  // namespace

std::span<const OpDef> run_time_forms_ops() { return kRunTimeFormsOps; }

}  // namespace marquet
