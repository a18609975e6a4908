#include "backends/plugin_host/group_description.hpp"

namespace marquet::plugin {
namespace {

template <auto kInternal, int kPublic>
constexpr bool kSame = static_cast<int>(kInternal) == kPublic;

// The public numbers follow the order of the internal enumerations.
static_assert(kSame<Group::Kind::kProduct, MARQUET_GROUP_PRODUCT> &&
              kSame<Group::Kind::kShuffle, MARQUET_GROUP_SHUFFLE>);
static_assert(kSame<FusedOp::Kind::kCast, MARQUET_FUSED_CAST> &&
              kSame<FusedOp::Kind::kLookup, MARQUET_FUSED_LOOKUP>);
static_assert(kSame<Activation::Kind::kNone, MARQUET_ACTIVATION_NONE> &&
              kSame<Activation::Kind::kGeluTanh, MARQUET_ACTIVATION_GELU_TANH>);
static_assert(kSame<ScoreOp::Kind::kScale, MARQUET_SCORE_SCALE> &&
              kSame<ScoreOp::Kind::kFillWhere, MARQUET_SCORE_FILL_WHERE>);

std::vector<marquet_fused_op> describe(const FusedOps& ops, Description& description) {
  std::vector<marquet_fused_op> items;
  for (const FusedOp& op : ops) {
    items.push_back({.size = sizeof(marquet_fused_op),
                     .kind = static_cast<int32_t>(op.kind),
                     .activation = static_cast<int32_t>(op.activation.kind),
                     .input = description.value(op.input),
                     .output = description.value(op.result),
                     .operand = description.value(op.operand),
                     .factor = description.value(op.factor),
                     .alpha = op.activation.alpha,
                     .beta = op.activation.beta,
                     .low = op.low,
                     .high = op.high,
                     .table = op.table.empty() ? nullptr : op.table.data()});
  }
  return items;
}

}  // namespace

template <class T>
void GroupDescription::List<T>::publish(int64_t& count, const T* const*& first) {
  for (const T& item : items) pointers.push_back(&item);
  count = std::ssize(pointers);
  first = pointers.data();
}

GroupDescription::GroupDescription(const Graph& graph, const Group& group, Description& description)
    : marquet_group{} {
  for (const NodeId id : group.nodes) nodes_.push_back(description.node(graph.nodes[id]));
  size = sizeof(marquet_group);
  kind = static_cast<int32_t>(group.kind);
  node_count = std::ssize(nodes_);
  nodes = nodes_.data();
  input = nodes[0]->inputs[0];
  output = description.value(group.result);
  if (const auto* product = group.as<ProductGroup>()) {
    input = description.value(product->input);
    axis = product->channel_axis;
    prologue_.items = describe(product->prologue, description);
    prologue_.publish(prologue_count, prologue);
    describe_epilogue(*product, description);
  } else if (const auto* normalization = group.as<NormalizationGroup>()) {
    if (normalization->addition != kNone) addition = description.node(graph.nodes[normalization->addition]);
    if (normalization->writes_sum) sum = input;
    describe_epilogue(*normalization, description);
  } else if (const auto* other = group.as<EpilogueGroup>()) {
    describe_epilogue(*other, description);
  } else if (const auto* exported = group.as<AttentionGroup>()) {
    describe_attention(*exported, description);
    if (exported->has_hops()) attention_.repeats = exported->key.repeats(GraphShapes(graph));
  } else if (const auto* lookup = group.as<LookupGroup>()) {
    input = description.value(lookup->input);
    table = lookup->table.data();
  } else if (const auto* shuffle = group.as<ShuffleGroup>()) {
    axis = shuffle->axis;
  }
}

void GroupDescription::describe_epilogue(const GroupWithEpilogue& group, Description& description) {
  epilogue_.items = describe(group.epilogue, description);
  epilogue_.publish(epilogue_count, epilogue);
}

void GroupDescription::describe_attention(const AttentionGroup& group, Description& description) {
  for (const ScoreOp& op : group.scores) {
    scores_.items.push_back({.size = sizeof(marquet_score_op),
                             .kind = static_cast<int32_t>(op.kind),
                             .number = op.number,
                             .mask = description.value(op.mask)});
  }
  attention_.size = sizeof attention_;
  if (group.query.value != kNone) input = description.value(group.query.value);
  attention_.query = input;
  attention_.key = description.value(group.key.value);
  attention_.value = description.value(group.value.value);
  attention_.transpose_query = group.query.transposed;
  attention_.transpose_key = group.key.transposed;
  attention_.transpose_value = group.value.transposed;
  attention_.zeroes_nan = group.zeroes_nan;
  scores_.publish(attention_.score_op_count, attention_.score_ops);
  attention = &attention_;
}

}  // namespace marquet::plugin
