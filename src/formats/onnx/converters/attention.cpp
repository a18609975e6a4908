// Attention and rotary embedding, in ONNX's forms and in ONNX Runtime's.
//
// Tensors are "packed", as batch x sequence x (heads * size), or "by head", as batch x heads x sequence x
// size.

#include <algorithm>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/attention.hpp"

namespace marquet::onnx {
namespace {

int64_t head_count(Call& call) {
  const int64_t heads = call.int_attribute("num_heads");
  require(heads > 0 && heads <= INT32_MAX, "num_heads is {}", heads);
  return heads;
}

ValueId by_head(Call& call, ValueId x, int64_t heads) {
  return call.transpose(call.reshape(x, {0, 0, heads, -1}), {0, 2, 1, 3});
}

ValueId packed(Call& call, ValueId x) { return call.reshape(call.transpose(x, {0, 2, 1, 3}), {0, 0, -1}); }

Values standard_attention(Call& call) {
  Values inputs = call.inputs();
  inputs.resize(std::max<size_t>(inputs.size(), kAttentionKeyCounts + 1), kNone);
  for (const size_t index : {kAttentionQuery, kAttentionKey}) inputs[index] = call.input(index);
  Attributes attributes =
      call.attributes("kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision");
  // Opsets 23 and 24 were published with the mask before the cap, and were corrected later. A node of theirs
  // that asks for the scores around those steps gets them as first published.
  const int64_t stage = call.int_attribute("qk_matmul_output_mode", 0);
  if (call.opset() < 25 && (stage == 1 || stage == 2))
    attributes.emplace_back("mask_before_softcap", int64_t{1});
  const int64_t left = call.int_attribute("left_window_size", -1);
  int64_t right = call.int_attribute("right_window_size", -1);
  require(left >= -1 && right >= -1, "the window sizes are {} and {}", left, right);
  const bool causal = call.flag("is_causal");
  // In a cache that is kept outside, the queries are the last of each batch entry's keys.
  const bool ends_at_counts = inputs[kAttentionKeyCounts] != kNone && inputs[kAttentionPastKey] == kNone;
  if (causal) right = 0;
  if (left < 0 && (right < 0 || (causal && !ends_at_counts))) {
    if (causal) attributes.emplace_back("is_causal", int64_t{1});
    return call.same_op(std::move(inputs), std::move(attributes));
  }
  GraphBuilder& builder = call.draft().builder;
  if (right <= 0) {
    Node node;
    node.become(Op::kAttention);
    node.inputs = inputs;
    node.outputs.resize(call.output_count());
    node.attributes = attributes;
    node.set("is_causal", int64_t{right == 0});
    const Attributes window{{"left_window", left}, {"ends_at_counts", int64_t{ends_at_counts}}};
    if (Values parts = build_joined_attention(builder, node, window); !parts.empty()) return parts;
  }
  inputs[kAttentionMask] = build_windowed_mask(builder, inputs, {.left = left, .right = right});
  return call.same_op(std::move(inputs), std::move(attributes));
}

Values linear_attention(Call& call) {
  call.disregard("chunk_size");
  return call.op_with_outputs(std::max<size_t>(call.output_count(), 2), call.namesake(), call.inputs(),
                              call.attributes("kv_num_heads q_num_heads scale update_rule v_num_heads"));
}

// A scale of 0 asks for the default.
Attributes scale_of(Call& call) {
  const double scale = call.float_attribute("scale", 0);
  return scale == 0 ? Attributes{} : Attributes{{"scale", scale}};
}

struct Operands {
  ValueId query = kNone;
  ValueId key = kNone;
  ValueId value = kNone;
  ValueId past_key = kNone;
  ValueId past_value = kNone;
};

// A vector holds where each batch entry's keys end, followed by where they start if it is twice as long.
ValueId keys_in_range(Call& call, ValueId bounds, const Operands& operands) {
  const ValueId batch = call.size(operands.query, 0);
  const ValueId twice = call.scaled(batch, 2);
  const ValueId past = operands.past_key == kNone ? kNone : call.size(operands.past_key, 2);
  const ValueId keys = call.range(call.add(call.size(operands.key, -2), past));
  const ValueId ends = call.slice(bounds, 0, call.integers({0}), batch);
  const ValueId starts =
      call.where(call.op(Op::kEqual, {call.size(bounds, 0), twice}),
                 call.slice(call.concat({bounds, bounds}), 0, batch, twice), call.integer(0));
  return call.op(Op::kAnd, {call.op(Op::kLess, {keys, call.unsqueeze(ends, {1})}),
                            call.op(Op::kGreaterOrEqual, {keys, call.unsqueeze(starts, {1})})});
}

// What to add to the scores, or kNone.
ValueId score_bias(Call& call, const Operands& operands, ValueId mask, ValueId bias) {
  const double filter = call.float_attribute("mask_filter_value", -10000);
  if (mask == kNone) return bias;
  const int rank = call.rank(mask);
  if (rank < 1 || rank > 3) unsupported("a mask of shape {} is not supported", call.type(mask).shape);
  const ValueId seen = rank == 1 ? keys_in_range(call, call.cast(mask, DType::kInt64), operands)
                                 : call.op(Op::kGreater, {mask, call.scalar_like(mask, 0)});
  const ValueId terms =
      call.where(seen, call.scalar_like(operands.query, 0), call.scalar_like(operands.query, filter));
  return call.add(call.unsqueeze(terms, rank == 3 ? Ints{1} : Ints{1, 2}), bias);
}

// The packed result, then with `presents` the present keys and values.
Values attend(Call& call, const Operands& operands, ValueId bias, bool causal, bool presents) {
  const int64_t heads = head_count(call);
  Attributes attributes = scale_of(call);
  if (causal) attributes.emplace_back("is_causal", int64_t{1});
  const bool is_by_head = call.type(operands.key).rank() == 4;
  if (!is_by_head) {
    attributes.emplace_back("q_num_heads", heads);
    attributes.emplace_back("kv_num_heads", heads);
  }
  const Values inputs{is_by_head ? by_head(call, operands.query, heads) : operands.query,
                      operands.key,
                      operands.value,
                      bias,
                      operands.past_key,
                      operands.past_value};
  Values outputs = call.op_with_outputs(presents ? 3 : 1, Op::kAttention, inputs, std::move(attributes));
  if (is_by_head) outputs[0] = packed(call, outputs[0]);
  return outputs;
}

// From projections that lie side by side. The past and the present stack keys on values.
Values self_attention(Call& call, ValueId projections, ValueId mask, ValueId past, ValueId bias) {
  call.refuse_unless_zero("do_rotary past_present_share_buffer rotary_embedding_dim");
  const ValueId sizes =
      call.has("qkv_hidden_sizes") ? call.integers(call.ints_attribute("qkv_hidden_sizes")) : kNone;
  const Values parts = call.op_with_outputs(3, Op::kSplit, {projections, sizes}, {{"axis", int64_t{-1}}});
  Operands operands{parts[0], parts[1], parts[2]};
  if (past != kNone) {
    operands.past_key = call.gather(past, call.integer(0));
    operands.past_value = call.gather(past, call.integer(1));
  }
  Values outputs = attend(call, operands, score_bias(call, operands, mask, bias), call.flag("unidirectional"),
                          call.wants(1));
  if (outputs.size() == 1) return outputs;
  return {outputs[0], call.concat({call.unsqueeze(outputs[1], {0}), call.unsqueeze(outputs[2], {0})})};
}

Values attention(Call& call) {
  const ValueId projections = call.op(Op::kMatMul, {call.input(0), call.input(1), call.optional_input(2)});
  return self_attention(call, projections, call.optional_input(3), call.optional_input(4),
                        call.optional_input(5));
}

Values quantized_attention(Call& call) {
  const ValueId product = integer_product(call, {call.input(0), call.input(3), call.optional_input(6)},
                                          {call.input(1), call.input(4), call.optional_input(7)});
  return self_attention(call, call.add(product, call.input(2)), call.optional_input(5),
                        call.optional_input(8), kNone);
}

// Mends a causal result: in MultiHeadAttention the last query sees all the keys, even where there are more
// new keys than queries. Where there aren't, the mending is of no rows, and folds away when it is planned.
ValueId with_last_query_unmasked(Call& call, Operands operands, ValueId bias, ValueId result) {
  const ValueId queries = call.size(operands.query, 1);
  const ValueId rows =
      call.cast(call.op(Op::kGreater, {call.size(operands.key, -2), queries}), DType::kInt64);
  if (scalar_of(call.constant_of(rows)) == 0.0) return result;
  const ValueId split = call.sub(queries, rows);
  operands.query = call.slice(operands.query, 1, split, queries);
  if (bias != kNone) {
    const ValueId end = call.size(bias, -2);
    bias = call.slice(bias, -2, call.sub(end, rows), end);
  }
  const ValueId last = attend(call, operands, bias, false, false)[0];
  return call.concat({call.slice(result, 1, call.integers({0}), split), last}, 1);
}

// What goes into the softmax. Whisper's timestamps are found from those of its cross-attention.
ValueId scores_of(Call& call, ValueId query, ValueId keys, ValueId bias) {
  const int64_t heads = head_count(call);
  query = by_head(call, call.widened(query), heads);
  if (call.type(keys).rank() != 4) keys = by_head(call, keys, heads);
  const ValueId products = call.op(Op::kMatMul, {query, call.widened(keys)}, {{"transpose_b", int64_t{1}}});
  const double scale = call.float_attribute("scale", 0);
  const ValueId scores =
      scale != 0
          ? call.scaled(products, scale)
          : call.div(products, call.op(Op::kSqrt, {call.cast(call.size(query, 3), call.dtype(query))}));
  return call.cast(call.add(scores, call.widened(bias)), call.dtype(keys));
}

// Queries, keys and values. Input 0 may hold all three, side by side or as batch x sequence x heads x 3 x
// size, and input 1 the last two in that way.
Operands projections_of(Call& call) {
  const auto part = [&](ValueId x, int64_t index) {
    return call.reshape(call.gather(x, call.integer(index), 3), {0, 0, -1});
  };
  const ValueId query = call.input(0);
  const ValueId key = call.optional_input(1);
  if (const ValueId value = call.optional_input(2); value != kNone) return {query, call.input(1), value};
  if (key != kNone) return {query, part(key, 0), part(key, 1)};
  if (call.rank(query) == 5) return {part(query, 0), part(query, 1), part(query, 2)};
  const Values parts = call.op_with_outputs(3, Op::kSplit, {query}, {{"axis", int64_t{-1}}});
  return {parts[0], parts[1], parts[2]};
}

// The first `length` entries of a cache. Each beam of a search finds an entry in the beam that `beams` names,
// which is batch x beams x time, or kNone.
ValueId entries_in_use(Call& call, ValueId cache, ValueId length, ValueId beams) {
  const ValueId zero = call.integers({0});
  if (beams == kNone) return call.slice(cache, 2, zero, length);
  const ValueId width = call.size(beams, 1);
  const ValueId heads = call.size(cache, 1);
  const ValueId given = call.cast(call.slice(beams, 2, zero, length), DType::kInt64);
  const ValueId chosen = call.where(call.op(Op::kGreater, {width, call.integer(1)}), given, zero);
  const ValueId firsts = call.unsqueeze(call.mul(call.range(call.size(beams, 0)), width), {1, 2});
  const ValueId items = call.op(Op::kFlatten, {call.add(firsts, chosen)}, {{"axis", int64_t{2}}});
  const ValueId planes =
      call.add(call.mul(call.unsqueeze(items, {1}), heads), call.unsqueeze(call.range(heads), {1}));
  return call.gather(call.op(Op::kFlatten, {cache}, {{"axis", int64_t{3}}}),
                     call.add(call.mul(planes, call.size(cache, 2)), call.range(length)));
}

// The inputs of both forms of multi-head attention but the first three. Each may be kNone.
struct HeadInputs {
  ValueId bias;
  ValueId mask;
  ValueId score_bias;
  ValueId past_key;
  ValueId past_value;
  ValueId past_length;  // With it, the past and the present are buffers of one size.
  ValueId beams;
};

Values attend_by_heads(Call& call, const HeadInputs& given, bool causal) {
  Operands operands = projections_of(call);
  if (given.bias != kNone) {
    const ValueId hidden = call.size(operands.query, -1);
    const ValueId twice = call.scaled(hidden, 2);
    operands.query = call.add(operands.query, call.slice(given.bias, 0, call.integers({0}), hidden));
    // Keys and values that are by head come from a cache, and have had their bias.
    if (call.type(operands.key).rank() != 4) {
      operands.key = call.add(operands.key, call.slice(given.bias, 0, hidden, twice));
      operands.value = call.add(operands.value, call.slice(given.bias, 0, twice, call.size(given.bias, 0)));
    }
  }
  const bool shares = given.past_key != kNone && given.past_value != kNone && given.past_length != kNone;
  if (!shares && given.past_key != kNone && given.beams != kNone)
    unsupported("cache_indirection without past_sequence_length is not supported");
  const ValueId length = shares ? call.cast(call.flattened(given.past_length), DType::kInt64) : kNone;
  operands.past_key = shares ? entries_in_use(call, given.past_key, length, given.beams) : given.past_key;
  operands.past_value =
      shares ? entries_in_use(call, given.past_value, length, given.beams) : given.past_value;
  const ValueId bias = score_bias(call, operands, given.mask, given.score_bias);
  const bool joins = call.wants(1) || call.wants(2) || (call.wants(3) && operands.past_key != kNone);
  Values outputs = attend(call, operands, bias, causal, joins);
  if (call.wants(3)) {
    if (causal) unsupported("the scores of unidirectional attention are not supported");
    outputs.resize(3, kNone);
    outputs.push_back(scores_of(call, operands.query, joins ? outputs[1] : operands.key, bias));
  }
  if (causal) outputs[0] = with_last_query_unmasked(call, operands, bias, outputs[0]);
  if (shares && joins) {
    const ValueId starts = call.op(Op::kExpand, {length, call.size(operands.query, 0)});
    outputs[1] =
        call.op(Op::kTensorScatter, {given.past_key, by_head(call, operands.key, head_count(call)), starts});
    outputs[2] = call.op(Op::kTensorScatter,
                         {given.past_value, by_head(call, operands.value, head_count(call)), starts});
  }
  return outputs;
}

Values multi_head_attention(Call& call) {
  return attend_by_heads(call,
                         {.bias = call.optional_input(3),
                          .mask = call.optional_input(4),
                          .score_bias = call.optional_input(5),
                          .past_key = call.optional_input(6),
                          .past_value = call.optional_input(7),
                          .past_length = call.optional_input(8),
                          .beams = call.optional_input(9)},
                         call.flag("unidirectional"));
}

// For one token. The shape of cache_indirection tells the beams' width too.
Values decoder_masked_attention(Call& call) {
  call.disregard("output_qk past_present_share_buffer");
  call.optional_input(8);
  return attend_by_heads(call,
                         {.bias = call.optional_input(10),
                          .mask = call.optional_input(3),
                          .score_bias = call.optional_input(4),
                          .past_key = call.optional_input(5),
                          .past_value = call.optional_input(6),
                          .past_length = call.optional_input(7),
                          .beams = call.optional_input(9)},
                         false);
}

// The number of elements that the cache of cosines turns.
int64_t rotated_size(Call& call, ValueId cosines) {
  const int64_t pairs = call.known_size(cosines, -1);
  if (pairs == kUnknown) unsupported("the width of the cosine cache must be known before a run");
  return checked_mul(pairs, 2);
}

// Batch x sequence, counting on from each batch entry's first position, or from one for all.
ValueId positions_from(Call& call, ValueId first, ValueId batch, ValueId length) {
  const ValueId positions = call.add(call.reshape(first, {-1, 1}), call.range(length));
  return call.op(Op::kExpand, {positions, call.concat({batch, length})});
}

// ONNX Runtime steps through a cache by the pairs that it turns, however wide the cache is declared.
ValueId cache_of_width(Call& call, ValueId cache, int64_t pairs) {
  if (pairs <= 0 || call.known_size(cache, -1) == pairs) return cache;
  const ValueId rows = call.size(cache, 0);
  const ValueId width = call.integers({pairs});
  const ValueId used = call.slice(call.flattened(cache), 0, call.integers({0}), call.mul(rows, width));
  return call.op(Op::kReshape, {used, call.concat({rows, width})});
}

Values rotary_embedding(Call& call) {
  call.refuse_unless_zero("is_packed_batching");
  if (call.float_attribute("scale", 1) != 1) unsupported("a scale other than 1 is not supported");
  const ValueId x = call.input(0);
  ValueId positions = call.input(1);
  if (call.rank(positions) < 2)
    positions = positions_from(call, positions, call.size(x, 0), call.size(x, -2));
  const int64_t pairs = call.int_attribute("rotary_embedding_dim", 0) / 2;
  const Values caches{cache_of_width(call, call.input(2), pairs), cache_of_width(call, call.input(3), pairs)};
  Attributes attributes = call.attributes("interleaved rotary_embedding_dim");
  if (call.flag("num_heads") && call.type(x).rank() != 4)
    attributes.emplace_back("num_heads", head_count(call));
  if (call.flag("num_heads") || call.type(x).rank() == 4) {
    return call.same_op({x, caches[0], caches[1], positions}, std::move(attributes));
  }
  // The caches then give the heads' size.
  const ValueId heads =
      call.transpose(call.reshape(x, {0, 0, -1, rotated_size(call, caches[0])}), {0, 2, 1, 3});
  return {packed(call,
                 call.op(call.namesake(), {heads, caches[0], caches[1], positions}, std::move(attributes)))};
}

constexpr Converter kAttentionConverters[] = {
    {"Attention", standard_attention},
    {"LinearAttention", linear_attention},
    {"com.microsoft.Attention", attention},
    {"com.microsoft.DecoderMaskedMultiHeadAttention", decoder_masked_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_attention},
    {"com.microsoft.RotaryEmbedding", rotary_embedding},
};

}  // namespace

std::span<const Converter> attention_converters() { return kAttentionConverters; }

}  // namespace marquet::onnx
