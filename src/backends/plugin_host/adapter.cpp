#include "backends/plugin_host/adapter.hpp"

#include "backend_api/float16_storage.hpp"
#include "backends/plugin_host/cache.hpp"
#include "backends/plugin_host/description.hpp"
#include "backends/plugin_host/group_description.hpp"
#include "backends/plugin_host/parts.hpp"
#include "ops/apply.hpp"
#include "ops/geometry/attention.hpp"

namespace marquet::plugin {
namespace {

static_assert(MARQUET_PRECISION_BF16 == static_cast<int>(Precision::kBf16) &&
              MARQUET_PRECISION_F16 == static_cast<int>(Precision::kF16));

class PluginBackend final : public Backend, public Float16Storage {
 public:
  PluginBackend(InstancePtr instance, Precision precision)
      : instance_(std::move(instance)), table_(instance_->table), precision_(precision) {
    expect(table_.supports != nullptr && table_.lower != nullptr, "it needs supports and lower");
    expect((table_.create_queue == nullptr) == (table_.wait == nullptr) &&
               (table_.create_queue == nullptr) == (table_.destroy_queue == nullptr),
           "it needs create_queue, wait and destroy_queue, or none of them");
    for (const auto* given : read_array(table_.memory_kinds, table_.memory_kind_count, "memory kinds")) {
      const MemoryKindPtr kind = adapt_memory_kind(instance_, given);
      for (const MemoryKindPtr& other : kinds_)
        expect(other->traits.id != kind->traits.id, "it lists memory kind {} twice", Quoted{kind->traits.id});
      alignment_ = kinds_.empty() ? kind->traits.alignment : std::min(alignment_, kind->traits.alignment);
      kinds_.push_back(kind);
    }
    for (const auto* given : read_array(table_.operators, table_.operator_count, "operators")) {
      const std::shared_ptr<const OpDef> def = adapt_operator(instance_, given);
      expect(custom_op(def->name) == nullptr, "it lists operator {} twice", Quoted{def->name});
      operators_.push_back(def);
    }
  }

  std::string name() const override { return instance_->name; }
  std::vector<MemoryKindPtr> memory_kinds() const override { return kinds_; }
  bool is_device() const override { return true; }
  std::unique_ptr<Queue> make_queue() override { return make_plugin_queue(instance_); }
  Loss& loss() const { return instance_->loss; }

  void lower(Lowering& lowering) override {
    if (const std::string reason = loss().reason(); !reason.empty()) {
      lowering.fail(lowering.nodes(), reason);
    } else {
      lower_with_plugin(instance_, lowering, kinds_, alignment_);
    }
  }

  std::string refusal(const Graph& graph, const Node& node) const override {
    if (std::string reason = loss().reason(); !reason.empty()) return reason;
    if (is_dynamic(graph, node))
      return "a plugin can't run control flow, strings, maps, sequences or what has unplanned shapes";
    marquet_error* reason = table_.supports(table_.self, Description(graph, table_).node(node));
    return reason == nullptr ? "" : take(reason).message;
  }

  std::vector<ValueId> rewrite(GraphBuilder& builder, const Node& node) const override {
    return node.op == Op::kAttention && reads_caches() ? build_joined_attention(builder, node)
                                                       : std::vector<ValueId>();
  }

  std::vector<ValueId> float16_values(const Lowering& lowering) const override {
    if (precision_ != Precision::kF16 || table_.takes_float16 == nullptr || !loss().reason().empty())
      return {};
    return plugin::float16_values(table_, lowering);
  }

  bool takes_groups() const override { return table_.accepts != nullptr && loss().reason().empty(); }

  bool accepts(const Graph& graph, const Group& group) const override {
    const auto* attention = group.as<AttentionGroup>();
    if (attention != nullptr && attention->has_hops() && !reads_caches()) return false;
    // The plugin interface can't describe these.
    if (group.kind == Group::Kind::kProjections) return false;
    const auto* product = group.as<ProductGroup>();
    if (product != nullptr && product->epilogue.operand(FusedOp::Kind::kCast) != kNone) return false;
    // It promises that only float32 and bool pass between elementwise nodes.
    const auto passes_other_type = [&](NodeId id) {
      const ValueId result = graph.nodes[id].outputs[0];
      const DType dtype = graph.type(result).dtype;
      return result != group.result && dtype != DType::kFloat32 && dtype != DType::kBool;
    };
    if (group.kind == Group::Kind::kElementwise && std::ranges::any_of(group.nodes, passes_other_type))
      return false;
    Description description(graph, table_);
    const GroupDescription given(graph, group, description);
    return table_.accepts(table_.self, &given) != 0;
  }

  std::unique_ptr<Kernel> copy_kernel(const StridedCopy& copy) override {
    if (table_.copy_kernel == nullptr) return nullptr;
    const marquet_copy given{sizeof given,      copy.element_bytes, std::ssize(copy.shape),
                             copy.shape.data(), copy.from.data(),   copy.to.data()};
    marquet_kernel kernel{};
    kernel.size = sizeof kernel;
    instance_->check(table_.copy_kernel(table_.self, &given, &kernel));
    return kernel.run == nullptr ? nullptr : adapt_kernel(instance_, &kernel);
  }

  const OpDef* custom_op(std::string_view name) const override {
    for (const auto& def : operators_) {
      if (def->name == name) return def.get();
    }
    return nullptr;
  }

 private:
  bool reads_caches() const { return (table_.flags & MARQUET_BACKEND_READS_CACHES) != 0; }

  InstancePtr instance_;
  const marquet_backend& table_;
  Precision precision_;
  std::vector<MemoryKindPtr> kinds_;
  int64_t alignment_ = host_memory()->traits.alignment;
  std::vector<std::shared_ptr<const OpDef>> operators_;
};

}  // namespace

ChosenBackend make_backend(const marquet_plugin& plugin, const BackendSettings& settings) try {
  std::vector<const char*> names;
  std::vector<const char*> values;
  for (const auto& [name, value] : settings.options) {
    names.push_back(name.c_str());
    values.push_back(value.c_str());
  }
  const std::shared_ptr<marquet_cache> cache = make_cache(plugin, settings);
  const marquet_settings given{.size = sizeof given,
                               .threads = settings.threads,
                               .precision = static_cast<int32_t>(settings.precision),
                               .option_count = std::ssize(names),
                               .option_names = names.data(),
                               .option_values = values.data(),
                               .cache = cache.get()};
  const marquet_backend* table = nullptr;
  if (marquet_error* error = plugin.create(&given, &table)) {
    const Failure failure = take(error);
    if (failure.fault == Fault::kInvalidInput) fail(failure.fault, "{}", failure.message);
    return {plugin.name, nullptr, failure.message};
  }
  auto instance =
      std::make_shared<const Instance>(plugin.name, read_tagged(table, "its marquet_backend"), cache);
  return {plugin.name, std::make_shared<PluginBackend>(std::move(instance), settings.precision)};
} catch (const Error& error) {
  fail(fault_of(error), "backend {}: {}", plugin.name, error.what());
}

void allow_loss(const Backend& backend, std::shared_ptr<std::atomic<int>> count) {
  if (const auto* adapted = dynamic_cast<const PluginBackend*>(&backend))
    adapted->loss().allow(std::move(count));
}

}  // namespace marquet::plugin
