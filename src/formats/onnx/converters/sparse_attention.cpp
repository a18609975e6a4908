// SparseAttention, which is GroupQueryAttention with a mask. Each head has one of a few layouts, which list
// the blocks of keys that each block of queries sees.

#include <algorithm>
#include <limits>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet::onnx {
namespace {

enum SparseInput : uint8_t {
  kQuery,
  kPastKeys = 3,
  kPastValues,
  kRowStarts,
  kColumns,
  kTotalLength,
  kLengths,
  kCosineCache,
  kSineCache,
};

// Layouts x query blocks x key blocks, from compressed sparse rows.
ValueId dense_layouts(Call& call) {
  const Constant* row_starts = call.constant_of(call.input(kRowStarts));
  const Constant* columns = call.constant_of(call.input(kColumns));
  if (row_starts == nullptr || columns == nullptr) unsupported("the blocks' indices must be constant");
  require(row_starts->shape().size() == 2 && columns->shape().size() == 2 && row_starts->count() > 0 &&
              row_starts->shape()[0] == columns->shape()[0],
          "the blocks' indices have the shapes {} and {}", row_starts->shape(), columns->shape());
  const int64_t layouts = row_starts->shape()[0];
  const int64_t blocks = row_starts->shape()[1] - 1;
  const int64_t listed = columns->shape()[1];
  const Shape shape{layouts, blocks, blocks};
  call.surroundings().tensors().admit(DType::kBool, shape);
  Tensor seen(DType::kBool, shape);
  const std::span<bool> cells = seen.mutable_data<bool>();
  std::ranges::fill(cells, false);
  const Ints starts = integers_of(*row_starts);
  const ConstantReader reader(*columns);
  require(columns->dtype() == DType::kInt32, "the blocks' columns are {}, not int32", columns->dtype());
  std::vector<int32_t> own(listed);
  for (int64_t layout = 0; layout < layouts; ++layout) {
    reader.read(layout * listed, listed, own.data());
    for (int64_t row = 0; row < blocks; ++row) {
      const int64_t first = starts[layout * (blocks + 1) + row];
      const int64_t end = starts[layout * (blocks + 1) + row + 1];
      require(first >= 0 && first <= end && end <= listed,
              "row {} of layout {} runs from {} to {}, of {} blocks", row, layout, first, end, listed);
      for (const int32_t column : std::span(own).subspan(first, end - first)) {
        require(column >= 0 && column < blocks, "layout {} names block {} of {}", layout, column, blocks);
        cells[(layout * blocks + row) * blocks + column] = true;
      }
    }
  }
  return call.draft().builder.constant(std::move(seen));
}

// What to add to the scores.
ValueId block_mask(Call& call, const Values& inputs, int64_t heads) {
  const int64_t block_size = call.int_attribute("sparse_block_size");
  require(block_size > 0, "sparse_block_size is {}", block_size);
  const auto blocks_of = [&](ValueId positions) { return call.div(positions, call.integer(block_size)); };
  const ValueId layouts = dense_layouts(call);
  const ValueId queries = call.size(inputs[kGroupQuery], 1);
  const ValueId starts = call.op(Op::kMax, {call.sub(inputs[kGroupLengths], queries), call.integer(0)});
  const ValueId rows =
      call.gather(layouts, blocks_of(call.add(call.unsqueeze(starts, {1}), call.range(queries))), 1);
  const ValueId terms = call.where(call.transpose(rows, {1, 0, 2, 3}), call.scalar(DType::kFloat32, 0),
                                   call.scalar(DType::kFloat32, -std::numeric_limits<double>::infinity()));
  const ValueId layout_of_head = call.op(Op::kMod, {call.range(call.integer(heads)), call.size(layouts, 0)});
  return call.gather(call.gather(terms, layout_of_head, 1), blocks_of(call.range(inputs[kGroupTotal])), 3);
}

Values sparse_attention(Call& call) {
  const int64_t heads = call.int_attribute("num_heads");
  const int64_t key_heads = call.int_attribute("kv_num_heads");
  require(std::min(heads, key_heads) > 0 && std::max(heads, key_heads) <= INT32_MAX,
          "num_heads and kv_num_heads are {} and {}", heads, key_heads);
  Values inputs = group_query_projections(call, heads, key_heads);
  inputs.resize(kGroupInputs, kNone);
  inputs[kGroupLengths] = call.flattened(call.cast(call.input(kLengths), DType::kInt64));
  inputs[kGroupTotal] = call.flattened(call.cast(call.input(kTotalLength), DType::kInt64));
  inputs[kGroupPastKey] = call.input(kPastKeys);
  inputs[kGroupPastValue] = call.input(kPastValues);
  // Without do_rotary, tables are allowed and have no effect.
  call.inputs(kCosineCache);
  if (call.flag("do_rotary")) {
    inputs[kGroupCosines] = call.widened(call.input(kCosineCache));
    inputs[kGroupSines] = call.widened(call.input(kSineCache));
  }
  inputs[kGroupBias] = block_mask(call, inputs, heads);
  Attributes attributes = call.attributes("num_heads kv_num_heads scale");
  attributes.emplace_back("interleaved", call.int_attribute("rotary_interleaved", 0));
  Values outputs =
      call.op_with_outputs(3, Op::kGroupQueryAttention, std::move(inputs), std::move(attributes));
  for (ValueId& output : outputs) output = call.cast(output, call.dtype(call.input(kQuery)));
  return outputs;
}

constexpr Converter kSparseAttentionConverters[] = {
    {"com.microsoft.SparseAttention", sparse_attention},
};

}  // namespace

std::span<const Converter> sparse_attention_converters() { return kSparseAttentionConverters; }

}  // namespace marquet::onnx
