// ONNX Runtime's GroupQueryAttention. It computes in float32, and its caches keep their type.

#include "ops/geometry/group_query.hpp"

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {
namespace {

// The file's inputs.
enum GroupQueryInput : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotal,
  kCosines,
  kSines,
  kPositionIds,
  kBias,
  kSinks,
  kQueryNorm = 14,
  kKeyNorm,
  kQueryCounts,
};

class GroupQuery {
 public:
  explicit GroupQuery(Call& call)
      : call_(call), heads_(call.int_attribute("num_heads")), key_heads_(call.int_attribute("kv_num_heads")) {
    require(std::min(heads_, key_heads_) > 0 && std::max(heads_, key_heads_) <= INT32_MAX,
            "num_heads and kv_num_heads are {} and {}", heads_, key_heads_);
  }

  Values convert() {
    call_.refuse_unless_zero("kv_cache_bit_width qk_output");
    for (const std::string_view key : {"k_quant_type", "v_quant_type"}) {
      if (call_.text_attribute(key, "NONE") != "NONE") unsupported("quantised caches are not supported");
    }
    Values inputs = group_query_projections(call_, heads_, key_heads_);
    inputs.resize(kGroupInputs, kNone);
    inputs[kGroupQuery] = normalized(inputs[kGroupQuery], heads_, kQueryNorm, "q_norm_epsilon");
    inputs[kGroupKey] = normalized(inputs[kGroupKey], key_heads_, kKeyNorm, "k_norm_epsilon");
    inputs[kGroupLengths] = call_.shifted(integers(call_.input(kLastPositions)), 1);
    inputs[kGroupTotal] = integers(call_.input(kTotal));
    inputs[kGroupPastKey] = call_.optional_input(kPastKey);
    inputs[kGroupPastValue] = call_.optional_input(kPastValue);
    const Values rotation{call_.optional_input(kCosines), call_.optional_input(kSines),
                          call_.optional_input(kPositionIds)};
    inputs[kGroupQueryCounts] = integers(call_.optional_input(kQueryCounts));
    if (call_.flag("do_rotary")) {
      inputs[kGroupCosines] = call_.widened(call_.input(kCosines));
      inputs[kGroupSines] = call_.widened(call_.input(kSines));
      if (rotation.back() != kNone) inputs[kGroupPositions] = positions(rotation.back(), inputs);
    }
    inputs[kGroupBias] = call_.widened(call_.optional_input(kBias));
    inputs[kGroupSinks] = call_.widened(call_.optional_input(kSinks));
    if (call_.int_attribute("smooth_softmax", 0) == 1 && inputs[kGroupSinks] == kNone) {
      inputs[kGroupSinks] = call_.filled(call_.integers({heads_}), call_.scalar_like(inputs[kGroupQuery], 0));
    }
    // A layer that shares an earlier one's cache only reads it.
    const bool reads_only = call_.known_size(inputs[kGroupKey], 1) == 0 && !call_.wants(1) && !call_.wants(2);
    const DType cache =
        call_.dtype(inputs[kGroupPastKey] != kNone ? inputs[kGroupPastKey] : call_.input(kQueries));
    Values outputs =
        call_.op_with_outputs(reads_only ? 1 : 3, Op::kGroupQueryAttention, std::move(inputs), attributes());
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = call_.cast(outputs[i], i == 0 ? call_.dtype(call_.input(kQueries)) : cache);
    return outputs;
  }

 private:
  ValueId integers(ValueId x) { return call_.flattened(call_.cast(x, DType::kInt64)); }

  Attributes attributes() {
    Attributes attributes = call_.attributes("num_heads kv_num_heads scale softcap causal");
    attributes.emplace_back("window", call_.int_attribute("local_window_size", -1));
    attributes.emplace_back("sliding_cache", call_.int_attribute("sliding_window_cache", 0));
    attributes.emplace_back("interleaved", call_.int_attribute("rotary_interleaved", 0));
    return attributes;
  }

  ValueId normalized(ValueId x, int64_t heads, size_t weights, std::string_view epsilon_key) {
    const double epsilon =
        call_.float_attribute(epsilon_key, call_.float_attribute("qk_norm_epsilon", 1e-6F));
    if (call_.optional_input(weights) == kNone || call_.known_size(x, 1) == 0) return x;
    const Values inputs{call_.reshape(x, {0, 0, heads, -1}), call_.widened(call_.input(weights))};
    return call_.reshape(call_.op(Op::kRMSNormalization, inputs, {{"epsilon", epsilon}}), {0, 0, -1});
  }

  // Of position_ids, a first prompt reads the first alone, and all its batch entries count on from there.
  // Other steps read one for each query, in row-major order.
  ValueId positions(ValueId given, const Values& inputs) {
    const ValueId length = call_.size(inputs[kGroupQuery], 1);
    const ValueId steps = call_.range(length);
    const ValueId starts = call_.mul(call_.range(call_.size(inputs[kGroupQuery], 0)), length);
    const ValueId places = call_.add(call_.unsqueeze(starts, {1}), steps);
    if (inputs[kGroupQueryCounts] != kNone) return call_.gather(call_.flattened(given), places);
    const ValueId is_first_prompt = call_.op(Op::kEqual, {inputs[kGroupTotal], length});
    const ValueId zero = call_.integer(0);
    return call_.add(call_.gather(call_.flattened(given), call_.where(is_first_prompt, zero, places)),
                     call_.where(is_first_prompt, steps, zero));
  }

  Call& call_;
  int64_t heads_;
  int64_t key_heads_;
};

constexpr Converter kGroupQueryConverters[] = {
    {"com.microsoft.GroupQueryAttention", [](Call& call) { return GroupQuery(call).convert(); }},
};

}  // namespace

Values group_query_projections(Call& call, int64_t heads, int64_t key_heads) {
  const ValueId query = call.widened(call.input(kQueries));
  if (call.optional_input(kKeys) != kNone)
    return {query, call.widened(call.input(kKeys)), call.widened(call.input(kValues))};
  const ValueId size = call.div(call.size(query, 2), call.integer(heads + 2 * key_heads));
  return call.op_with_outputs(3, Op::kSplit,
                              {query, call.mul(call.integers({heads, key_heads, key_heads}), size)},
                              {{"axis", int64_t{2}}});
}

void suggest_cache_shapes(ImportedModel& model) {
  const Graph& graph = model.graph;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::kGroupQueryAttention) continue;
    for (const ValueId present : node.outputs) {
      const size_t input =
          std::ranges::find(graph.inputs, updated_value(node, present)) - graph.inputs.begin();
      if (input >= model.inputs.size() || !graph.type(graph.inputs[input]).ranked) continue;
      Shape needed = graph.type(present).shape;
      const GroupQueryOptions options(node);
      needed[kCacheAxis] = options.slides ? options.window : kUnknown;
      Shape& usual = model.inputs[input].usual_shape = graph.type(graph.inputs[input]).shape;
      for (size_t axis = 0; axis < usual.size(); ++axis) {
        if (usual[axis] == kUnknown) usual[axis] = std::max<int64_t>(needed[axis], 1);
      }
    }
  }
}

std::span<const Converter> group_query_converters() { return kGroupQueryConverters; }

}  // namespace marquet::onnx
