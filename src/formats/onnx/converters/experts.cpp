// Mixtures of experts. A router picks some experts for each token, and each layer of theirs is a
// GroupedMatMul.

#include <limits>

#include "formats/onnx/converters/blocked_weights.hpp"
#include "formats/onnx/converters/sizes.hpp"

namespace marquet::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Both are tokens x k.
struct Routing {
  ValueId weights;
  ValueId experts;
};

Routing largest(Call& call, ValueId scores, int64_t k) {
  const Values top = call.op_with_outputs(2, Op::kTopK, {scores, call.integers({k})});
  return {.weights = top[0], .experts = top[1]};
}

ValueId pick(Call& call, ValueId scores, ValueId indices) {
  return call.op(Op::kGatherElements, {scores, indices}, {{"axis", int64_t{1}}});
}

// The scores, with those at the indices replaced.
ValueId place(Call& call, ValueId scores, ValueId indices, ValueId replacements) {
  return call.op(Op::kScatterElements, {scores, indices, replacements}, {{"axis", int64_t{1}}});
}

ValueId filled_like(Call& call, ValueId x, double value) {
  return call.filled(call.shape(x), call.scalar(DType::kFloat32, value));
}

// Phi-3.5-MoE's router. Each expert in turn is the best that is left, and its weight is its share of a
// softmax over those that come close to it.
Routing sparse_mixer(Call& call, ValueId logits, int64_t k) {
  require(k == 2, "the sparse mixer picks 2 experts, not {}", k);
  constexpr double kMargin = 0.02;
  Values weights;
  Values experts;
  for (ValueId left = logits; std::ssize(experts) < k;) {
    const Routing best = largest(call, left, 1);
    const ValueId gaps = call.div(call.sub(best.weights, logits),
                                  call.op(Op::kMax, {call.op(Op::kAbs, {logits}), best.weights}));
    const ValueId close = call.where(call.op(Op::kGreater, {gaps, call.scalar_like(gaps, kMargin)}),
                                     call.scalar_like(left, -kInfinity), left);
    weights.push_back(pick(call, call.op(Op::kSoftmax, {close}), best.experts));
    experts.push_back(best.experts);
    left = place(call, left, best.experts, filled_like(call, best.experts, -kInfinity));
  }
  return {.weights = call.concat(weights, 1), .experts = call.concat(experts, 1)};
}

// `given` weights, which may be kNone, take the place of a softmax of the logits.
Routing route(Call& call, ValueId given, bool always_normalizes) {
  const ValueId logits = call.widened(call.input(1));
  const int64_t k = call.int_attribute("k", 1);
  require(k > 0, "k is {}", k);
  const bool normalizes = call.flag("normalize_routing_weights");
  if (call.flag("use_sparse_mixer")) {
    if (given != kNone) unsupported("the sparse mixer with router_weights is not supported");
    return sparse_mixer(call, logits, k);
  }
  Routing routing = largest(call, logits, k);
  if (given != kNone) {
    routing.weights = pick(call, call.widened(given), routing.experts);
    if (!normalizes) return routing;
    const ValueId total = call.reduce(Op::kReduceSum, routing.weights, call.integers({1}));
    const ValueId zero = call.scalar_like(total, 0);
    routing.weights = call.where(call.op(Op::kEqual, {total, zero}), zero, call.div(routing.weights, total));
  } else if (normalizes || always_normalizes) {
    routing.weights = call.op(Op::kSoftmax, {routing.weights});
  } else {
    routing.weights = pick(call, call.op(Op::kSoftmax, {logits}), routing.experts);
  }
  return routing;
}

struct Layer {
  ValueId weights = kNone;
  ValueId bias = kNone;
  bool may_quantize_input = false;

  ValueId apply(Call& call, ValueId tokens, ValueId experts) const {
    return call.op(Op::kGroupedMatMul, {tokens, call.widened(weights), experts, call.widened(bias)},
                   {{"transB", int64_t{1}}, {"may_quantize_input", int64_t{may_quantize_input}}});
  }
};

// `linear` is the factor that the activation gates, or kNone.
ValueId activate(Call& call, ValueId x, ValueId linear) {
  const std::string_view name = call.text_attribute("activation_type", "relu");
  const int64_t fusion = call.int_attribute("swiglu_fusion", 0);
  const double alpha = call.float_attribute("activation_alpha", 1);
  const double beta = call.float_attribute("activation_beta", 0);
  const double limit = call.float_attribute("swiglu_limit", kInfinity);
  const bool limits_result = call.flag("swiglu_limit_after_activation");
  if ((name == "swiglu" || name == "geglu") && linear == kNone) {
    require(fusion == 1 || fusion == 2, "swiglu_fusion is {}, but there is no third layer", fusion);
    const ValueId halves = call.reshape(x, fusion == 1 ? Ints{0, 0, -1, 2} : Ints{0, 0, 2, -1});
    const int64_t axis = fusion == 1 ? 3 : 2;
    const Values parts = call.op_with_outputs(2, Op::kSplit, {halves}, {{"axis", axis}});
    x = call.squeeze(parts[0], axis);
    linear = call.squeeze(parts[1], axis);
  }
  if (name == "swiglu") {
    const auto capped = [&](ValueId y, bool below) {
      if (limit == kInfinity) return y;
      return call.op(Op::kClip, {y, below ? call.scalar_like(y, -limit) : kNone, call.scalar_like(y, limit)});
    };
    x = call.op(Op::kSwish, {limits_result ? x : capped(x, false)}, {{"alpha", alpha}});
    if (limits_result) x = capped(x, false);
    linear = call.shifted(capped(linear, true), beta);
  } else if (name == "gelu" || name == "geglu") {
    x = call.op(Op::kGelu, {x}, {{"approximate", "tanh"}});
  } else if (name == "silu") {
    x = call.op(Op::kSwish, {x});
  } else if (name == "relu" || name == "relu2") {
    x = call.op(Op::kRelu, {x});
    if (name == "relu2") x = call.mul(x, x);
  } else {
    require(name == "identity", "there is no activation {}", Quoted{name});
  }
  return call.mul(x, linear);
}

// The first and third layers read the tokens, and the second gives the result.
Values mix_experts(Call& call, const Routing& routing, const Layer (&layers)[3]) {
  const ValueId x = call.input(0);
  require(layers[2].weights != kNone || layers[2].bias == kNone, "the third layer has a bias but no weights");
  const int64_t experts = call.known_size(layers[0].weights, 0);
  const int64_t scored = call.known_size(call.input(1), -1);
  require(experts == kUnknown || scored == kUnknown || experts == scored,
          "there are {} experts, but the router scores {}", experts, scored);
  const ValueId tokens = call.op(Op::kFlatten, {call.widened(x)}, {{"axis", int64_t{-1}}});
  const ValueId inner =
      activate(call, layers[0].apply(call, tokens, routing.experts),
               layers[2].weights == kNone ? kNone : layers[2].apply(call, tokens, routing.experts));
  // Each choice has an input of its own from here on.
  const ValueId results = layers[1].apply(call, call.op(Op::kFlatten, {inner}, {{"axis", int64_t{2}}}),
                                          call.op(Op::kFlatten, {routing.experts}, {{"axis", int64_t{2}}}));
  const ValueId by_token =
      reshaped_to(call, results, {call.shape(routing.experts), call.size(layers[1].weights, 1)});
  const ValueId mixed = call.op(Op::kMatMul, {call.unsqueeze(routing.weights, {1}), by_token});
  return {call.cast(call.reshape_like(mixed, x), call.dtype(x))};
}

Values mixture_of_experts(Call& call) {
  return mix_experts(call, route(call, kNone, false),
                     {{.weights = call.input(2), .bias = call.optional_input(3)},
                      {.weights = call.input(4), .bias = call.optional_input(5)},
                      {.weights = call.optional_input(6), .bias = call.optional_input(7)}});
}

Values quantized_mixture_of_experts(Call& call) {
  if (const std::string_view kind = call.text_attribute("quant_type", "int"); kind != "int")
    unsupported("weights of the quant_type {} are not supported", Quoted{kind});
  if (call.int_attribute("weights_prepacked", -1) > 0)
    unsupported("weights that are packed for a GPU are not supported");
  const int64_t block_size = call.int_attribute("block_size", 0);
  const int64_t usual_bits = call.int_attribute("expert_weight_bits", 4);
  constexpr int64_t kInt8Level = 4;
  const bool allows_int8 = call.int_attribute("accuracy_level", 0) == kInt8Level;
  constexpr size_t kFirstZeroPoints = 11;
  constexpr size_t kRouterWeights = 14;
  Layer layers[3];
  for (size_t i = 0; i < 3; ++i) {
    const int64_t bits = call.int_attribute(formatted("fc{}_expert_weight_bits", i + 1), usual_bits);
    const size_t first = 2 + 3 * i;
    layers[i].bias = call.optional_input(first + 2);
    if (i == 2 && call.optional_input(first) == kNone) continue;
    layers[i].weights = quantized_experts(
        call, {.codes = first, .scales = first + 1, .zero_points = kFirstZeroPoints + i}, bits, block_size);
    // The operator's description has 8-bit blocks multiplied in integers at every level.
    layers[i].may_quantize_input = block_size > 0 && (allows_int8 || bits == 8);
  }
  return mix_experts(call, route(call, call.optional_input(kRouterWeights), true), layers);
}

// Only the experts of the best groups may be picked.
Values group_router(Call& call) {
  const int64_t groups = call.int_attribute("n_group", 1);
  const int64_t active = call.int_attribute("topk_group", 1);
  const int64_t summed = call.int_attribute("group_topk", 2);
  const int64_t k = call.int_attribute("top_k");
  const double sentinel = call.float_attribute("router_sentinel", -10000);
  const ValueId bias = call.input(1);
  ValueId logits = call.op(Op::kFlatten, {call.widened(call.input(0))}, {{"axis", int64_t{-1}}});
  if (const ValueId projection = call.optional_input(2); projection != kNone)
    logits = call.op(Op::kMatMul, {logits, call.widened(projection)}, {{"transpose_b", int64_t{1}}});
  const ValueId shares = call.op(Op::kSigmoid, {logits});
  ValueId scores = call.add(shares, bias);
  if (!call.wants(0)) return {kNone, scores, shares};
  require(call.output_count() == 1, "the first output excludes the others");
  const int64_t experts = std::max(call.known_size(bias, 0), call.known_size(logits, 1));
  if (experts == kUnknown) unsupported("the number of experts must be known before a run");
  require(groups > 0 && experts % groups == 0 && active > 0 && active <= groups && summed > 0 && k > 0 &&
              k <= experts / groups * active,
          "{} of {} experts can't be picked from {} of {} groups", k, experts, active, groups);
  if (active < groups) {
    const ValueId grouped = call.reshape(scores, {0, groups, experts / groups});
    const ValueId merits =
        call.reduce(Op::kReduceSum, largest(call, grouped, std::min(summed, experts / groups)).weights,
                    call.integers({2}), false);
    const ValueId best = largest(call, merits, active).experts;
    const ValueId bars = place(call, filled_like(call, merits, -kInfinity), best, filled_like(call, best, 0));
    scores = call.reshape(call.add(grouped, call.unsqueeze(bars, {2})), {0, experts});
  }
  const ValueId picked = largest(call, scores, k).experts;
  constexpr double kLeastShare = 1e-20;
  const ValueId logs = call.op(
      Op::kLog, {call.op(Op::kMax, {pick(call, shares, picked), call.scalar_like(shares, kLeastShare)})});
  return {
      call.cast(place(call, filled_like(call, scores, sentinel), picked, logs), call.dtype(call.input(0)))};
}

constexpr Converter kExpertsConverters[] = {
    {"com.microsoft.MoE", mixture_of_experts},
    {"com.microsoft.MoEGroupRouter", group_router},
    {"com.microsoft.QMoE", quantized_mixture_of_experts},
};

}  // namespace

std::span<const Converter> experts_converters() { return kExpertsConverters; }

}  // namespace marquet::onnx
