// Operators that copy bytes in ways that ONNX has no operator for.

#include <algorithm>
#include <cstring>

#include "graph/layout.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

void infer_update_slice(const Inference& rule) {
  require(same_quantization(rule.type(0), rule.type(1)), "the update is {}, but the input {}",
          describe(rule.type(1)), describe(rule.type(0)));
  require(rule.type(2).dtype == DType::kInt64, "{} must hold int64", rule.mention(2));
  if (!rule.ranked()) return;
  require(rule.rank(1) == rule.rank(0) && sizes_agree(rule.type(2).count(), rule.rank(0)),
          "the update and the start must have the input's {} axes", rule.rank(0));
  for (int axis = 0; axis < rule.rank(0); ++axis) {
    const int64_t size = rule.shape(0)[axis];
    require(size == kUnknown || rule.shape(1)[axis] <= size, "{} doesn't fit in {}", rule.mention(1),
            rule.mention(0));
  }
  rule.set_shape(0, rule.shape(0));
}

void evaluate_update_slice(const Evaluation& call) {
  const TensorRef update = call.input(1);
  const TensorRef output = call.output(0);
  if (output.data != call.input(0).data) std::memcpy(output.data, call.input(0).data, output.bytes());
  if (update.count() == 0) return;
  const Dims strides = row_major_strides(output.shape());
  const int64_t size = dtype_size(output.dtype());
  int64_t offset = 0;
  for (int axis = 0; axis < output.rank(); ++axis) {
    offset += std::clamp<int64_t>(call.input(2).as<int64_t>()[axis], 0,
                                  output.shape()[axis] - update.shape()[axis]) *
              strides[axis];
  }
  copy_strided(update.shape(), size, update.data, row_major_strides(update.shape()),
               output.as<std::byte>() + offset * size, strides);
}

void infer_regroup_bytes(const Inference& rule) {
  const DType from = rule.type(0).dtype;
  const DType to = elements::required_dtype(rule.node, "to");
  if (dtype_bits(to) < 8 || dtype_bits(from) < 8 || to == DType::kBool)
    unsupported("{} can't be regrouped as {}", from, to);
  rule.set_dtype(0, to);
  if (!rule.ranked()) return;
  Shape shape = rule.shape(0);
  if (dtype_size(from) > dtype_size(to)) shape.push_back(dtype_size(from) / dtype_size(to));
  if (dtype_size(from) < dtype_size(to)) {
    const int64_t parts = dtype_size(to) / dtype_size(from);
    require(!shape.empty() && sizes_agree(shape.back(), parts), "{} must end in an axis of size {}",
            rule.mention(0), parts);
    shape.pop_back();
  }
  rule.set_shape(0, std::move(shape));
}

constexpr OpDef kBytesOps[] = {
    {.op = Op::kUpdateSlice,
     .summary = "Of an input, an update and a start: the input with the update written at the start, which "
                "is first moved "
                "so that the update fits.",
     .inputs = {3, 3},
     .flags = kMovesData,
     .infer = infer_update_slice,
     .evaluate = evaluate_update_slice},
    {.op = Op::kRegroupBytes,
     .summary = "The same bytes as elements of the type `to`. A narrower type adds a last axis, and a wider "
                "one uses it up.",
     .attributes = "to:int",
     .infer = infer_regroup_bytes,
     .evaluate =
         [](const Evaluation& call) {
           std::memcpy(call.output(0).data, call.input(0).data, call.output(0).bytes());
         }},
};

}  // namespace

std::span<const OpDef> bytes_ops() { return kBytesOps; }

}  // namespace marquet
