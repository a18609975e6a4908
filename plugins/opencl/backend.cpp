// The entry point, the options, and which family takes a node.

#include <climits>
#include <marquet/kit.hpp>

#include "groups.hpp"
#include "heads.hpp"
#include "memory.hpp"

namespace opencl {
namespace {

const Family& family_of(Node node) {
  for (const Family* family : {&kProducts, &kElementwise, &kRows, &kPools, &kCodeGather, &kGather, &kResample,
                               &kAttention, &kGroupQueryAttention, &kRotary, &kTensorScatter}) {
    if (family->has(node)) return *family;
  }
  refuse("there is no kernel for {}", node->op);
}

// Those of a step's main node, but attention never stores its scores.
std::vector<Value> operands_in_memory(Node main, Group group) {
  if (group != nullptr && group->kind == MARQUET_GROUP_ATTENTION) {
    const marquet_attention& given = *group->attention;
    std::vector<Value> values{given.query, given.key, given.value, group->output};
    for (const marquet_score_op* op : std::span(given.score_ops, given.score_op_count))
      values.emplace_back(op->mask);
    if (!main.is("MatMul")) values.push_back(main.input(kAttentionMask));
    return values;
  }
  std::vector<Value> values = main.inputs();
  values.insert(values.end(), main->outputs, main->outputs + main->output_count);
  return values;
}

struct Options {
  explicit Options(const kit::Settings& settings)
      : device(settings.text("device").value_or("")),
        separate_memory(settings.choice("memory", {"auto", "separate"}) == 1),
        tune(settings.flag("tune")),
        cache(settings.cache()) {
    if (const auto folder = settings.text("cache")) cache = cache.in(*folder);
  }

  std::string device;
  bool separate_memory;
  bool tune;
  kit::Cache cache;
};

class Backend : public kit::Backend {
 public:
  static constexpr const char* kName = "opencl";
  static constexpr const char* kOptions[] = {"device", "memory", "tune", "cache"};

  // A wrong option is the caller's error even where there is no device.
  explicit Backend(const kit::Settings& settings) : Backend(Options(settings), settings->precision) {}

  std::vector<const kit::MemoryKind*> memory_kinds() const override { return {&memory_}; }

  void supports(Node node) const override {
    need(node->version == 1, "only version 1 of the operator is supported");
    if (!node.is_window()) family_of(node).check(node);
  }

  bool accepts(Group group) const override { return opencl::accepts(group); }

  bool takes_float16(Node /*node*/) const noexcept override { return true; }
  uint64_t flags() const override { return MARQUET_BACKEND_READS_CACHES | MARQUET_BACKEND_READS_PACKED; }

  void lower(kit::Lowering& lowering) override {
    lowering.for_each_open([&](Node node) {
      const Group group = lowering.group(node);
      if (group == nullptr && node.is_window()) {
        check_sizes(operands_in_memory(node, nullptr), MARQUET_MAX_RANK);
        lowering.window(node);
        return;
      }
      // A group's other nodes wait for the main one, by when more of its inputs' orders are known.
      if (group != nullptr && group->nodes[0] != static_cast<Node>(node)) return;
      Step step(target_, lowering, node);
      if (group != nullptr) step.take_in(group);
      check_sizes(operands_in_memory(node, group), NEST_AXES);
      const Lowerer own = group == nullptr ? nullptr : lowerer_of(group);
      (own != nullptr ? own : family_of(node).lower)(step);
    });
  }

  std::unique_ptr<kit::Kernel> copy_kernel(const marquet_copy& copy) override {
    return make_copy(target_, copy);
  }

  std::unique_ptr<kit::Queue> create_queue() override { return std::make_unique<Queue>(device_); }

 private:
  Backend(const Options& options, int32_t precision)
      : device_(Device::choose(options.device)),
        uploads_(device_),
        target_{.device = device_,
                .uploads = uploads_,
                .cache = options.cache,
                .tunes = options.tune,
                .half_weights = precision == MARQUET_PRECISION_F16},
        memory_(device_, uploads_.handle(),
                device_.traits().works_in_host_memory && !options.separate_memory) {}

  // A step's operands lie in one arena together, and each constant has a buffer of its own.
  void check_sizes(const std::vector<Value>& values, int most_axes) const {
    const int64_t largest = device_.traits().largest_buffer;
    int64_t in_arena = 0;
    for (const Value value : values) {
      if (value == nullptr) continue;
      const int64_t count = value.count();
      need(value->rank <= most_axes, "more than 8 axes are not supported");
      need(count <= INT_MAX / 2, "tensors of 2^30 elements or more are not supported");
      const int64_t bytes = count * value->element_bytes;
      if (value->constant == nullptr) in_arena += bytes;
      need(std::max(bytes, in_arena) <= largest,
           "its tensors need {} bytes, but the device's largest buffer has {}", std::max(bytes, in_arena),
           largest);
    }
  }

  Device& device_;
  Queue uploads_;
  Target target_;
  Memory memory_;
};

}  // namespace
}  // namespace opencl

const marquet_plugin* marquet_plugin_entry(const marquet_host* host) {
  return marquet::kit::plugin<opencl::Backend>(host);
}
