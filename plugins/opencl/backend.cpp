// The entry point, the options, and which family takes a node.

#include <climits>
#include <marquet/kit.hpp>

#include "lowering.hpp"
#include "memory.hpp"

namespace opencl {
namespace {

const Family& family_of(Node node) {
  for (const Family* family :
       {&kProducts, &kElementwise, &kPools, &kRows, &kCodeGather, &kGather, &kResample}) {
    if (family->has(node)) return *family;
  }
  refuse("there is no kernel for {}", node->op);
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

  void supports(kit::Node node) const override {
    need(node->version == 1, "only version 1 of the operator is supported");
    if (!node.is_window()) family_of(node).check(node);
  }

  bool accepts(kit::Group group) const override { return opencl::accepts(group); }

  void lower(kit::Lowering& lowering) override {
    lowering.for_each_open([&](kit::Node node) {
      check_sizes(node);
      if (node.is_window()) {
        lowering.window(node);
        return;
      }
      Step step(target_, lowering, node);
      if (const Group group = lowering.group(node)) {
        // A prologue's nodes wait for the main one.
        if (group->nodes[0] != static_cast<Node>(node)) return;
        step.take_in(group);
      }
      family_of(node).lower(step);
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
  void check_sizes(kit::Node node) const {
    const int64_t largest = device_.traits().largest_buffer;
    int64_t in_arena = 0;
    for (const auto& values : {node.inputs(), node.outputs()}) {
      for (const kit::Value value : values) {
        if (value == nullptr) continue;
        const int64_t count = value.count();
        need(node.is_window() || value->rank <= NEST_AXES, "more than 8 axes are not supported");
        need(count <= INT_MAX / 2, "tensors of 2^30 elements or more are not supported");
        const int64_t bytes = count * value->element_bytes;
        if (value->constant == nullptr) in_arena += bytes;
        need(std::max(bytes, in_arena) <= largest,
             "its tensors need {} bytes, but the device's largest buffer has {}", std::max(bytes, in_arena),
             largest);
      }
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
