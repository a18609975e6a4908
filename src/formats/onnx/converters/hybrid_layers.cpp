// The layers that hybrid decoders have in place of attention, which keep a state of a fixed size: causal
// convolutions and linear attention, with their gates.
//
// With a `state_window` of W, a state has a leading axis with the states after each of the last W tokens. The
// latest comes last, and there are zeros for tokens before this run's first.

#include <algorithm>

#include "formats/onnx/converters/ragged_batch.hpp"
#include "ops/geometry/linear_attention.hpp"

namespace marquet::onnx {
namespace {

ValueId from(Call& call, ValueId x, int64_t axis, ValueId start) {
  return call.slice(x, axis, start, call.integers({INT64_MAX}));
}

ValueId at_least_zero(Call& call, ValueId x) { return call.op(Op::kMax, {x, call.integer(0)}); }

int64_t state_window(Call& call) {
  constexpr int64_t kWidest = 8;
  const int64_t window = call.int_attribute("state_window", 0);
  require(window >= 0 && window <= kWidest, "state_window is {}, not 0 to {}", window, kWidest);
  return window;
}

ValueId latest_state(Call& call, ValueId past, int64_t window) {
  return window == 0 || past == kNone ? past : call.gather(past, call.integer(window - 1));
}

// From the states after each of at most `window` tokens.
ValueId windowed(Call& call, ValueId states, int64_t window) {
  const ValueId missing = call.sub(call.integers({window}), call.size(states, 0));
  return call.op(Op::kPad, {states, call.concat({missing, call.integers({0})}), kNone, call.integers({0})});
}

struct Convolved {
  ValueId result;
  ValueId samples;  // The past ones and the new ones.
  ValueId history;  // How many of them a state holds.
};

// A depthwise Conv over the past samples and the new ones, which are batch x channels x time.
Convolved convolve_causally(Call& call, ValueId x, ValueId bias, ValueId past) {
  const ValueId weights = call.input(1);
  require(call.rank(weights) == 3, "the weights have shape {}, not 3 axes", call.type(weights).shape);
  const int64_t channels = std::max(call.known_size(weights, 0), call.known_size(x, 1));
  if (channels == kUnknown) unsupported("the number of channels must be known before a run");
  const int64_t dilation = call.int_attribute("dilation", 1);
  const int64_t taps = call.known_size(weights, 2);
  require(dilation >= 1 && taps != 0, "the dilation is {}, and the kernel's size {}", dilation, taps);
  const ValueId history = taps != kUnknown
                              ? call.integers({checked_mul(taps - 1, dilation)})
                              : call.mul(call.shifted(call.size(weights, 2), -1), call.integer(dilation));
  const auto zeros = [&](ValueId length) {
    return call.filled(call.concat({call.size(x, 0), call.size(x, 1), length}), call.scalar_like(x, 0));
  };
  if (past == kNone) past = zeros(history);
  const int64_t kept = call.known_size(past, 2);
  if (kept != kUnknown && taps != kUnknown) {
    require(kept == (taps - 1) * dilation, "the past state has {} samples, not {}", kept,
            (taps - 1) * dilation);
  }
  const ValueId samples = call.concat({past, x}, 2);
  // Conv refuses to give no samples, so an empty chunk is lengthened by one, whose result is dropped.
  const ValueId spare = at_least_zero(call, call.sub(call.integers({1}), call.size(x, 2)));
  const bool may_be_empty = call.known_size(x, 2) <= 0;
  const ValueId signal = may_be_empty ? call.concat({samples, zeros(spare)}, 2) : samples;
  ValueId y = call.op(Op::kConv, {call.widened(signal), call.widened(weights), call.widened(bias)},
                      {{"group", std::max<int64_t>(channels, 1)}, {"dilations", Ints{dilation}}});
  if (const std::string_view activation = call.text_attribute("activation", "none"); activation != "none") {
    require(activation == "silu" || activation == "swish", "there is no activation {}", Quoted{activation});
    y = call.op(Op::kSwish, {y});
  }
  if (may_be_empty) y = from(call, y, 2, spare);
  // This refuses a state of the wrong length, where only a run can tell.
  if (kept == kUnknown || taps == kUnknown) y = call.reshape_like(y, x);
  return {.result = call.cast(y, call.dtype(x)), .samples = samples, .history = history};
}

Values causal_convolution(Call& call) {
  const ValueId x = call.input(0);
  const Convolved convolved = convolve_causally(call, x, call.optional_input(2), call.optional_input(3));
  return {convolved.result, from(call, convolved.samples, 2, call.size(x, 2))};
}

// With `channels_last`, tensors are batch x time x any number of axes of channels.
Values microsoft_causal_convolution(Call& call) {
  if (const int64_t axes = call.int_attribute("ndim", 1); axes != 1)
    unsupported("ndim is {}, and only 1 is supported", axes);
  call.refuse_unless_zero("input_channel_offset input_channels state_length state_update_capacity");
  const bool channels_last = call.flag("channels_last");
  if (const int64_t own = call.int_attribute("state_channels_last", -1);
      own != -1 && (own != 0) != channels_last) {
    unsupported("a state that is laid out differently from the input is not supported");
  }
  const auto channels_first = [&](ValueId x) {
    if (!channels_last || x == kNone) return x;
    const ValueId flat =
        reshaped_to(call, x, {call.size(x, 0), call.size(x, 1), call.size(call.input(1), 0)});
    return call.move_axis(flat, 2, 1);
  };
  const auto as_given = [&](ValueId y) {
    if (!channels_last) return y;
    y = call.move_axis(y, -2, -1);
    return reshaped_to(
        call, y, {leading_sizes(call, y, 1), call.op(Op::kShape, {call.input(0)}, {{"start", int64_t{2}}})});
  };
  const int64_t window = state_window(call);
  const ValueId x = channels_first(call.input(0));
  const auto [result, samples, history] = convolve_causally(
      call, x, call.optional_input(2), channels_first(latest_state(call, call.optional_input(3), window)));
  const ValueId tokens = call.size(x, 2);
  if (window == 0) return {as_given(result), as_given(from(call, samples, 2, tokens))};
  const ValueId skipped = at_least_zero(call, call.shifted(tokens, static_cast<double>(-window)));
  const ValueId starts = call.add(call.range(call.sub(tokens, skipped)), call.shifted(skipped, 1));
  const ValueId states = call.gather(samples, call.add(call.unsqueeze(starts, {1}), call.range(history)), 2);
  return {as_given(result), as_given(windowed(call, call.move_axis(states, 2, 0), window))};
}

Values ragged_causal_convolution(Call& call) {
  call.refuse_unless_zero("state_update_capacity");
  call.disregard("delta_offset group_size");
  const RaggedBatch batch(call, call.input(2));
  const auto [result, samples, history] = convolve_causally(
      call, call.move_axis(batch.padded(call.input(0)), 2, 1), call.optional_input(3), call.input(4));
  const ValueId kept = call.op(Op::kGather, {samples, call.add(batch.lengths(), call.range(history))},
                               {{"axis", int64_t{2}}, {"batch_dims", int64_t{1}}});
  return {batch.joined(call.move_axis(result, 1, 2)), kept};
}

// Gives each of the heads that share x's last axis `times` times in a row.
ValueId repeat_heads(Call& call, ValueId x, int64_t heads, int64_t times) {
  if (times == 1) return x;
  const ValueId tokens = call.concat({call.size(x, 0), call.size(x, 1)});
  const ValueId width = call.size(x, 2);
  const ValueId apart =
      reshaped_to(call, x, {tokens, call.integers({heads, 1}), call.div(width, call.integer(heads))});
  return reshaped_to(call, call.op(Op::kExpand, {apart, call.integers({times, 1})}),
                     {tokens, call.mul(width, call.integer(times))});
}

// Here `kv_num_heads` counts the values and the states, and the keys have as many heads as their width holds.
Values microsoft_linear_attention(Call& call) {
  using namespace linear_attention;
  call.disregard("chunk_size");
  int64_t queries = call.int_attribute("q_num_heads");
  const int64_t states = call.int_attribute("kv_num_heads");
  require(queries > 0 && states > 0 && std::max(queries, states) % std::min(queries, states) == 0,
          "q_num_heads is {} and kv_num_heads {}, but one must divide the other", queries, states);
  Values inputs = call.inputs();
  require(inputs.size() <= kInputs, "it has {} inputs, not at most {}", inputs.size(), int{kInputs});
  inputs.resize(kInputs, kNone);
  const std::string_view rule = call.text_attribute("update_rule", "gated_delta");
  if (!rule.starts_with("gated")) inputs[kDecay] = kNone;
  if (!rule.ends_with("delta")) inputs[kBeta] = kNone;

  int64_t keys = std::min(queries, states);
  const int64_t head_size = call.known_size(call.input(kQuery), -1) / queries;
  if (const int64_t width = call.known_size(call.input(kKey), -1); head_size > 0 && width > 0) {
    keys = width / head_size;
    require(keys > 0 && states % keys == 0, "keys of width {} don't serve {} heads of size {}", width, states,
            head_size);
  }
  // The graph's operator shares a key only between states that share their query too.
  if (keys != std::min(queries, states)) {
    inputs[kKey] = repeat_heads(call, inputs[kKey], keys, states / keys);
    inputs[kQuery] = repeat_heads(call, inputs[kQuery], queries, std::max<int64_t>(states / queries, 1));
    keys = states;
    queries = std::max(queries, states);
  }
  Attributes attributes = call.attributes("scale update_rule");
  attributes.emplace_back("q_num_heads", queries);
  attributes.emplace_back("kv_num_heads", keys);
  if (states != keys) attributes.emplace_back("v_num_heads", states);

  const int64_t window = state_window(call);
  if (window == 0) return call.op_with_outputs(2, Op::kLinearAttention, inputs, attributes);
  // Only the last tokens' states are written out.
  const ValueId tokens = call.size(inputs[kQuery], 1);
  const ValueId skipped = at_least_zero(call, call.shifted(tokens, static_cast<double>(-window)));
  const auto part = [&](ValueId start, ValueId end, ValueId past, size_t outputs) {
    Values some = inputs;
    for (const Input input : {kQuery, kKey, kValue, kDecay, kBeta}) {
      if (some[input] != kNone) some[input] = call.slice(some[input], 1, start, end);
    }
    some[kPast] = past;
    return call.op_with_outputs(outputs, Op::kLinearAttention, some, attributes);
  };
  const Values early = part(call.integers({0}), skipped, latest_state(call, inputs[kPast], window), 2);
  const Values late = part(skipped, tokens, early[1], 3);
  return {call.concat({early[0], late[0]}, 1), windowed(call, call.move_axis(late[2], 1, 0), window)};
}

// The logarithm of what is left of the state after each token: batch x tokens x heads x (1 or rows).
ValueId delta_net_decay(Call& call, ValueId decay) {
  const std::string_view activation = call.text_attribute("gate_activation", "none");
  const double lower_bound = call.float_attribute("gate_lower_bound", -5);
  if (activation == "none" || decay == kNone) return decay;
  const auto by_head = [&](size_t input) {
    return call.op(Op::kReshape,
                   {call.input(input), call.concat({call.size(decay, 2), call.integers({-1})})});
  };
  const ValueId rates = call.op(Op::kExp, {by_head(7)});
  decay = call.add(decay, by_head(8));
  if (activation == "softplus" || activation == "qwen")
    return call.mul(call.op(Op::kSoftplus, {decay}), call.op(Op::kNeg, {rates}));
  require(activation == "sigmoid" || activation == "kda", "there is no gate_activation {}",
          Quoted{activation});
  return call.scaled(call.op(Op::kSigmoid, {call.mul(decay, rates)}), lower_bound);
}

// Linear attention on operands that have an axis for the heads, with states that are transposed. The tokens
// have two axes, or one in which the sequences follow each other.
Values gated_delta_net(Call& call) {
  using namespace linear_attention;
  call.disregard("chunk_size");
  call.refuse_unless_zero("state_update_capacity");
  const ValueId x = call.input(0);
  const ValueId past = call.optional_input(6);
  const bool is_fused = call.optional_input(1) == kNone;
  const bool has_batch = call.rank(x) == (is_fused ? 3 : 4);
  std::optional<RaggedBatch> ragged;
  if (!has_batch && call.optional_input(3) != kNone) ragged.emplace(call, call.input(3));
  // As batch x tokens x width.
  const auto operand = [&](size_t input) {
    const ValueId given = call.widened(call.optional_input(input));
    if (given == kNone) return kNone;
    const ValueId rows = call.op(Op::kFlatten, {given}, {{"axis", int64_t{has_batch ? 2 : 1}}});
    if (ragged) return ragged->padded(rows);
    const ValueId batch = call.size(has_batch ? x : call.input(6), 0);
    const ValueId tokens = has_batch ? call.size(x, 1) : call.div(call.size(x, 0), batch);
    return reshaped_to(call, rows, {batch, tokens, call.size(rows, 1)});
  };
  const auto size_of = [&](size_t input, int64_t axis, int64_t state_axis) {
    int64_t size = is_fused ? kUnknown : call.known_size(call.input(input), axis);
    if (size == kUnknown && past != kNone) size = call.known_size(past, state_axis);
    if (size == kUnknown) unsupported("the heads and their sizes must be known before a run");
    require(size > 0, "there are no heads, or they are empty");
    return size;
  };
  const int64_t states = size_of(2, -2, 1);
  const int64_t rows = size_of(0, -1, 3);
  Values inputs{operand(0), operand(1), operand(2)};
  int64_t keys = call.known_size(x, is_fused ? -1 : -2);
  if (keys == kUnknown) unsupported("the number of query heads must be known before a run");
  if (is_fused) {
    const int64_t values = checked_mul(states, size_of(2, -1, 2));
    const int64_t width = (keys - values) / 2;
    keys = width / rows;
    inputs = call.op_with_outputs(3, Op::kSplit, {inputs[0], call.integers({width, width, values})},
                                  {{"axis", int64_t{2}}});
  }
  const auto by_head = [&](ValueId y, int64_t heads) {
    if (y == kNone) return y;
    const ValueId count = call.integers({heads});
    return reshaped_to(call, y, {leading_sizes(call, y, 1), count, call.div(call.size(y, 2), count)});
  };
  const auto joined_heads = [&](ValueId y) {
    if (y == kNone) return y;
    return reshaped_to(call, y, {leading_sizes(call, y, 2), call.mul(call.size(y, 2), call.size(y, 3))});
  };
  require(keys > 0, "there are no query heads");
  if (call.flag("qk_l2_norm")) {
    // As in ONNX Runtime's kernel, where the bounded gate has the larger one.
    const std::string_view gate = call.text_attribute("gate_activation");
    const double epsilon = gate == "sigmoid" || gate == "kda" ? 1e-6 : 1e-12;
    const auto count = static_cast<double>(rows);
    for (const Input input : {kQuery, kKey}) {
      const ValueId scaled =
          call.op(Op::kRMSNormalization,
                  {by_head(inputs[input], keys), call.scalar(DType::kFloat32, 1 / std::sqrt(count))},
                  {{"epsilon", epsilon / count}});
      inputs[input] = joined_heads(scaled);
    }
  }
  inputs.resize(kInputs, kNone);
  if (past != kNone) inputs[kPast] = call.transpose(past, {0, 1, 3, 2});
  inputs[kDecay] = joined_heads(delta_net_decay(call, by_head(operand(4), states)));
  inputs[kBeta] = operand(5);
  const std::string_view activation = call.text_attribute("beta_activation", "none");
  require(activation == "none" || activation == "sigmoid", "there is no beta_activation {}",
          Quoted{activation});
  if (activation == "sigmoid" && inputs[kBeta] != kNone)
    inputs[kBeta] = call.op(Op::kSigmoid, {inputs[kBeta]});
  // Without a key or a decay, padding leaves the state as it is.
  for (const Input input : {kKey, kDecay}) {
    if (ragged && inputs[input] != kNone) inputs[input] = ragged->zeroed(inputs[input]);
  }
  Attributes attributes = call.attributes("scale update_rule");
  attributes.insert(attributes.end(),
                    {{"q_num_heads", keys}, {"kv_num_heads", keys}, {"v_num_heads", states}});
  const Values results = call.op_with_outputs(2, Op::kLinearAttention, inputs, attributes);
  const ValueId heads = call.integers({states});
  const ValueId y = reshaped_to(
      call, ragged ? ragged->joined(results[0]) : results[0],
      {leading_sizes(call, x, is_fused ? 1 : 2), heads, call.div(call.size(results[0], 2), heads)});
  return {call.cast(y, call.dtype(x)), call.transpose(results[1], {0, 1, 3, 2})};
}

Values linear_attention_gate(Call& call) {
  const DType dtype = call.dtype(call.input(0));
  const ValueId steps = call.op(Op::kSoftplus, {call.add(call.widened(call.input(0)), call.input(1))});
  const ValueId rates = call.optional_input(3);
  require(rates != kNone || !call.wants(1), "the second output needs a fourth input");
  return {call.cast(call.mul(steps, call.input(2)), dtype),
          call.wants(1) ? call.op(Op::kSigmoid, {rates}) : kNone};
}

// The last axis holds several heads, each as long as the scale.
Values gated_rms_normalization(Call& call) {
  const std::string_view activation = call.text_attribute("activation", "silu");
  require(activation == "silu" || activation == "swish" || activation == "sigmoid",
          "there is no activation {}", Quoted{activation});
  const ValueId x = call.input(0);
  const ValueId scale = call.widened(call.input(1));
  const ValueId head_size = call.size(scale, 0);
  const ValueId heads = reshaped_to(
      call, call.widened(x), {leading_sizes(call, x, 1), call.div(call.size(x, -1), head_size), head_size});
  const ValueId normalized =
      call.op(Op::kRMSNormalization, {heads, scale}, {{"epsilon", call.float_attribute("epsilon", 1e-5F)}});
  const ValueId gate =
      call.op(activation == "sigmoid" ? Op::kSigmoid : Op::kSwish, {call.widened(call.input(2))});
  return {call.cast(call.mul(call.reshape_like(normalized, x), gate), call.dtype(x))};
}

Values gated_add(Call& call) { return {call.add(call.input(0), call.mul(call.input(1), call.input(2)))}; }

constexpr Converter kHybridLayersConverters[] = {
    {"CausalConvWithState", causal_convolution},
    {"com.microsoft.CausalConvWithState", microsoft_causal_convolution},
    {"com.microsoft.GatedAdd", gated_add},
    {"com.microsoft.GatedDeltaNet", gated_delta_net},
    {"com.microsoft.GatedRMSNorm", gated_rms_normalization},
    {"com.microsoft.LinearAttention", microsoft_linear_attention},
    {"com.microsoft.LinearAttentionGate", linear_attention_gate},
    {"com.microsoft.VarlenCausalConvWithState", ragged_causal_convolution},
};

}  // namespace

std::span<const Converter> hybrid_layers_converters() { return kHybridLayersConverters; }

}  // namespace marquet::onnx
