// Attention and rotary embedding, in ONNX's forms and in ONNX Runtime's.
//
// Tensors are "packed", as batch x sequence x (heads * size), or "by head", as batch x heads x sequence x
// size.

#include <algorithm>
#include <limits>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/attention.hpp"

namespace marquet::onnx {
namespace {

int64_t head_count(Call& call, std::string_view key = "num_heads") {
  const int64_t heads = call.int_attribute(key);
  require(heads > 0 && heads <= INT32_MAX, "{} is {}", key, heads);
  return heads;
}

ValueId by_head(Call& call, ValueId x, int64_t heads) {
  return call.transpose(call.reshape(x, {0, 0, heads, -1}), {0, 2, 1, 3});
}

ValueId packed(Call& call, ValueId x) { return call.reshape(call.transpose(x, {0, 2, 1, 3}), {0, 0, -1}); }

// The node's mask, less the keys that lie more than `left` before or `right` after a query. -1 is no bound.
ValueId windowed_mask(Call& call, const Values& inputs, int64_t left, int64_t right) {
  const ValueId query = inputs[kAttentionQuery];
  const ValueId queries = call.size(query, -2);
  const ValueId past = inputs[kAttentionPastKey] == kNone ? kNone : call.size(inputs[kAttentionPastKey], 2);
  ValueId offset = past;
  // In a cache that is kept outside, the queries are the last of each batch entry's keys.
  if (past == kNone && inputs[kAttentionKeyCounts] != kNone) {
    offset = call.unsqueeze(call.sub(inputs[kAttentionKeyCounts], queries), {1, 2, 3});
  }
  const ValueId mask = inputs[kAttentionMask];
  const ValueId keys =
      mask != kNone ? call.size(mask, -1) : call.add(call.size(inputs[kAttentionKey], -2), past);
  const ValueId positions = call.add(call.unsqueeze(call.range(queries), {1}), offset);
  const ValueId places = call.range(keys);
  ValueId seen = kNone;
  const auto bound = [&](Op comparison, int64_t distance) {
    // No sequence is as long as this, and it keeps the sum from overflowing.
    constexpr int64_t kFar = int64_t{1} << 61;
    const ValueId edge = call.add(positions, call.integer(std::clamp(distance, -kFar, kFar)));
    const ValueId within = call.op(comparison, {places, edge});
    seen = seen == kNone ? within : call.op(Op::kAnd, {seen, within});
  };
  if (left >= 0) bound(Op::kGreaterOrEqual, -left);
  if (right >= 0) bound(Op::kLessOrEqual, right);
  if (mask == kNone) return seen;
  if (call.dtype(mask) == DType::kBool) return call.op(Op::kAnd, {seen, mask});
  const ValueId bias = is_float(call.dtype(mask)) ? mask : call.cast(mask, call.dtype(query));
  return call.where(seen, bias, call.scalar_like(bias, -std::numeric_limits<double>::infinity()));
}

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
  if (call.flag("is_causal")) {
    const bool is_plain = inputs[kAttentionKeyCounts] == kNone || inputs[kAttentionPastKey] != kNone;
    if (is_plain) attributes.emplace_back("is_causal", int64_t{1});
    right = is_plain ? -1 : 0;
  }
  if (left >= 0 || right >= 0) inputs[kAttentionMask] = windowed_mask(call, inputs, left, right);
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

Values multi_head_attention(Call& call) {
  if (call.optional_input(1) == kNone || call.optional_input(2) == kNone) {
    unsupported("keys or values that are packed with another input are not supported");
  }
  Operands operands{call.input(0), call.input(1), call.input(2), call.optional_input(6),
                    call.optional_input(7)};
  if (const ValueId bias = call.optional_input(3); bias != kNone) {
    const ValueId hidden = call.size(operands.query, -1);
    const ValueId twice = call.scaled(hidden, 2);
    operands.query = call.add(operands.query, call.slice(bias, 0, call.integers({0}), hidden));
    // Keys and values that are by head come from a cache, and have had their bias.
    if (call.type(operands.key).rank() != 4) {
      operands.key = call.add(operands.key, call.slice(bias, 0, hidden, twice));
      operands.value = call.add(operands.value, call.slice(bias, 0, twice, call.size(bias, 0)));
    }
  }
  const ValueId bias = score_bias(call, operands, call.optional_input(4), call.optional_input(5));
  const bool causal = call.flag("unidirectional");
  Values outputs = attend(call, operands, bias, causal, call.wants(1) || call.wants(2));
  if (causal) outputs[0] = with_last_query_unmasked(call, operands, bias, outputs[0]);
  return outputs;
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

// Its caches may be longer than their contents, and each batch entry has its own length. So new keys are
// written at each entry's place, and a mask hides what lies beyond.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Call& call)
      : call_(call), heads_(head_count(call)), key_heads_(head_count(call, "kv_num_heads")) {}

  Values convert() {
    call_.refuse_unless_zero("kv_cache_bit_width qk_output sliding_window_cache");
    for (const std::string_view key : {"k_quant_type", "v_quant_type"}) {
      if (call_.text_attribute(key, "NONE") != "NONE") unsupported("quantised caches are not supported");
    }
    Operands operands = projections();
    const ValueId length = call_.size(operands.query, 2);
    total_ = call_.flattened(call_.cast(call_.input(6), DType::kInt64));
    // A first prompt is padded at its end, and starts at 0.
    const ValueId ends = call_.shifted(call_.flattened(call_.cast(call_.input(5), DType::kInt64)), 1);
    starts_ = call_.op(Op::kMax, {call_.sub(ends, length), call_.integer(0)});
    positions_ = positions_from(call_, starts_, call_.size(operands.query, 0), length);

    const ValueId turns = rotary_positions(call_.size(operands.query, 0), length);
    const ValueId query = rotated(normalized(operands.query, 14, "q_norm_epsilon"), turns);
    const ValueId keys = cached(rotated(normalized(operands.key, 15, "k_norm_epsilon"), turns), 3);
    const ValueId values = cached(operands.value, 4);
    Values inputs{query, keys, values, mask(keys, ends)};
    add_sink(inputs);
    Attributes attributes = scale_of(call_);
    attributes.emplace_back("softcap", call_.float_attribute("softcap", 0));
    return {packed(call_, call_.op(Op::kAttention, inputs, std::move(attributes))), keys, values};
  }

 private:
  Operands projections() {
    if (call_.optional_input(1) != kNone) {
      return {by_head(call_, call_.input(0), heads_), by_head(call_, call_.input(1), key_heads_),
              by_head(call_, call_.input(2), key_heads_)};
    }
    const ValueId all = by_head(call_, call_.input(0), heads_ + 2 * key_heads_);
    const Values parts = call_.op_with_outputs(
        3, Op::kSplit, {all, call_.integers({heads_, key_heads_, key_heads_})}, {{"axis", int64_t{1}}});
    return {parts[0], parts[1], parts[2]};
  }

  ValueId normalized(ValueId x, size_t weights, std::string_view epsilon_key) {
    const double epsilon =
        call_.float_attribute(epsilon_key, call_.float_attribute("qk_norm_epsilon", 1e-6F));
    if (call_.optional_input(weights) == kNone) return x;
    return call_.op(Op::kRMSNormalization, {x, call_.input(weights)}, {{"epsilon", epsilon}});
  }

  // Of position_ids, a first prompt reads the first alone, and all its batch entries count on from there.
  // Other steps read one for each query, in row-major order.
  ValueId rotary_positions(ValueId batch, ValueId length) {
    if (call_.optional_input(9) == kNone) return positions_;
    const ValueId given = call_.flattened(call_.input(9));
    const ValueId is_first_prompt = call_.op(Op::kEqual, {total_, length});
    const ValueId places =
        call_.add(call_.unsqueeze(call_.mul(call_.range(batch), length), {1}), call_.range(length));
    const ValueId zero = call_.integer(0);
    return call_.add(call_.gather(given, call_.where(is_first_prompt, zero, places)),
                     call_.where(is_first_prompt, call_.range(length), zero));
  }

  ValueId rotated(ValueId x, ValueId positions) {
    const int64_t interleaved = call_.int_attribute("rotary_interleaved", 0);
    const Values inputs{x, call_.optional_input(7), call_.optional_input(8), positions};
    if (!call_.flag("do_rotary")) return x;
    return call_.op(
        Op::kRotaryEmbedding, inputs,
        {{"interleaved", interleaved}, {"rotary_embedding_dim", rotated_size(call_, call_.input(7))}});
  }

  // Lengthens an axis to at least `length`.
  ValueId padded(ValueId x, int64_t axis, ValueId length) {
    const ValueId growth = call_.op(Op::kMax, {call_.sub(length, call_.size(x, axis)), call_.integer(0)});
    return call_.op(Op::kPad,
                    {x, call_.concat({call_.integers({0}), growth}), kNone, call_.integers({axis})});
  }

  ValueId cached(ValueId fresh, size_t past_input) {
    const ValueId past = call_.optional_input(past_input);
    if (past == kNone) return padded(fresh, 2, total_);
    // Room is appended rather than padded, so that a cache which has it already is updated in place.
    const ValueId growth = call_.op(Op::kMax, {call_.sub(total_, call_.size(past, 2)), call_.integer(0)});
    const ValueId room = call_.op(
        Op::kExpand, {call_.scalar_like(past, 0),
                      call_.concat({call_.size(past, 0), call_.size(past, 1), growth, call_.size(past, 3)})});
    return call_.op(Op::kTensorScatter,
                    {call_.op(Op::kConcat, {past, room}, {{"axis", int64_t{2}}}), fresh, starts_});
  }

  // What to add to the scores.
  ValueId mask(ValueId keys, ValueId ends) {
    const ValueId places = call_.range(call_.size(keys, 2));
    const ValueId own = call_.unsqueeze(positions_, {1, 3});
    ValueId seen = call_.int_attribute("causal", 1) != 0
                       ? call_.op(Op::kLessOrEqual, {places, own})
                       : call_.op(Op::kLess, {places, call_.unsqueeze(ends, {1, 2, 3})});
    if (const int64_t window = call_.int_attribute("local_window_size", -1); window >= 0) {
      seen =
          call_.op(Op::kAnd, {seen, call_.op(Op::kGreater, {places, call_.sub(own, call_.integer(window))})});
    }
    const ValueId bias = call_.optional_input(10);
    return call_.where(seen,
                       bias == kNone ? call_.scalar_like(keys, 0) : padded(bias, 3, call_.size(keys, 2)),
                       call_.scalar_like(keys, -std::numeric_limits<double>::infinity()));
  }

  // A sink adds to the softmax's denominator alone, as a further key and value of zeros would.
  void add_sink(Values& inputs) {
    const ValueId sinks = call_.optional_input(11);
    if (call_.int_attribute("smooth_softmax", 0) != 1 && sinks == kNone) return;
    const ValueId count = call_.size(inputs[1], 2);
    const ValueId one_more = call_.shifted(count, 1);
    for (const size_t index : {1, 2}) inputs[index] = padded(inputs[index], 2, one_more);
    inputs[3] = padded(inputs[3], 3, one_more);
    if (sinks == kNone) return;
    inputs[3] = call_.where(call_.op(Op::kLess, {call_.range(one_more), count}), inputs[3],
                            call_.unsqueeze(sinks, {1, 2}));
  }

  Call& call_;
  int64_t heads_;
  int64_t key_heads_;
  ValueId total_ = kNone;      // The longest batch entry's length.
  ValueId starts_ = kNone;     // Each batch entry's length before this step.
  ValueId positions_ = kNone;  // Of the queries.
};

constexpr Converter kConverters[] = {
    {"Attention", standard_attention},
    {"LinearAttention", linear_attention},
    {"com.microsoft.Attention", attention},
    {"com.microsoft.GroupQueryAttention", [](Call& call) { return GroupQueryAttention(call).convert(); }},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_attention},
    {"com.microsoft.RotaryEmbedding", rotary_embedding},
};

}  // namespace

std::span<const Converter> attention_converters() { return kConverters; }

}  // namespace marquet::onnx
