// The entry point, the options, and which family takes a node.

#include <climits>
#include <span>

#include "disk_cache.hpp"
#include "lowering.hpp"
#include "memory.hpp"

namespace opencl {
namespace {

struct Options {
  std::string device;
  bool separate_memory = false;
  bool tune = false;
  std::string cache = default_cache_folder();
};

// Whether the value is the second of the two.
bool is_second(const std::string& name, const std::string& value, const char* first, const char* second) {
  if (value == first || value == second) return value == second;
  throw Failure(MARQUET_FAULT_INVALID_INPUT,
                formatted("{} must be {} or {}, not \"{}\"", name, first, second, value));
}

Options read_options(const marquet_settings& settings) {
  Options options;
  for (int64_t i = 0; i < settings.option_count; ++i) {
    const std::string name = settings.option_names[i];
    const std::string value = settings.option_values[i];
    if (name == "device") {
      options.device = value;
    } else if (name == "cache") {
      options.cache = value;
    } else if (name == "memory") {
      options.separate_memory = is_second(name, value, "auto", "separate");
    } else if (name == "tune") {
      options.tune = is_second(name, value, "0", "1");
    } else {
      throw Failure(MARQUET_FAULT_INVALID_INPUT,
                    formatted("there is no option \"{}\", only device, memory, tune and cache", name));
    }
  }
  return options;
}

bool is_window(Node node) { return (node->flags & MARQUET_NODE_WINDOW) != 0; }

const Family& family_of(Node node) {
  for (const Family* family : {&kProducts, &kElementwise, &kPools, &kRows, &kGather, &kResample}) {
    if (family->has(node)) return *family;
  }
  throw Failure(MARQUET_FAULT_UNSUPPORTED, formatted("there is no kernel for {}", node->op));
}

void check_node(Node node) {
  need(node->version == 1, "only version 1 of the operator is supported");
  if (!is_window(node)) family_of(node).check(node);
}

struct Backend {
  Backend(const Options& options, int32_t precision)
      : target{Device::choose(options.device), options.cache, options.tune,
               precision == MARQUET_PRECISION_F16},
        memory(target.device, target.device.traits().works_in_host_memory && !options.separate_memory) {}

  // A step's operands lie in one arena together, and each constant has a buffer of its own.
  void check_sizes(Node node) const {
    const int64_t largest = target.device.traits().largest_buffer;
    int64_t in_arena = 0;
    for (const auto& values :
         {std::span(node->inputs, node->input_count), std::span(node->outputs, node->output_count)}) {
      for (const Value value : values) {
        if (value == nullptr) continue;
        const int64_t count = count_of(shape_of(value));
        need(is_window(node) || value->rank <= NEST_AXES, "more than 8 axes are not supported");
        need(count <= INT_MAX / 2, "tensors of 2^30 elements or more are not supported");
        const int64_t bytes = count * value->element_bytes;
        if (value->constant == nullptr) in_arena += bytes;
        need(std::max(bytes, in_arena) <= largest,
             "its tensors need {} bytes, but the device's largest buffer has {}", std::max(bytes, in_arena),
             largest);
      }
    }
  }

  void lower(Node node, marquet_lowering* lowering) const try {
    check_sizes(node);
    if (is_window(node)) {
      host->window(lowering, node);
      return;
    }
    Step step(target, lowering, node);
    if (const Group group = host->group(lowering, node)) step.take_in(group);
    family_of(node).lower(step);
  } catch (const Failure& failure) {
    host->fail(lowering, node, failure.what());
  }

  Target target;
  Memory memory;
  const marquet_memory_kind* kind = memory.kind();
  marquet_backend table{};
};

const Backend& backend_of(void* self) { return *static_cast<const Backend*>(self); }

const marquet_backend* make_backend(const marquet_settings& settings) {
  auto* backend = new Backend(read_options(settings), settings.precision);
  marquet_backend& table = backend->table;
  table.size = sizeof table;
  table.self = backend;
  table.destroy = [](void* self) { delete &backend_of(self); };
  table.memory_kind_count = 1;
  table.memory_kinds = &backend->kind;
  table.supports = [](void*, Node node) { return guarded([&] { check_node(node); }); };
  table.accepts = [](void*, Group group) -> int32_t {
    try {
      return accepts(group);
    } catch (const std::exception&) {
      return false;
    }
  };
  table.lower = [](void* self, const marquet_partition* partition, marquet_lowering* lowering) {
    return guarded([&] {
      for (const Node node : std::span(partition->nodes, partition->node_count)) {
        if (host->is_open(lowering, node)) backend_of(self).lower(node, lowering);
      }
    });
  };
  table.copy_kernel = [](void* self, const marquet_copy* copy, marquet_kernel* kernel) {
    return guarded([&] {
      if (auto launch = make_copy(backend_of(self).target, *copy))
        Launch::hand_over(std::move(launch), *kernel);
    });
  };
  table.create_queue = [](void* self, void** queue) {
    return guarded([&] { *queue = new Queue(backend_of(self).target.device); });
  };
  table.wait = [](void*, void* queue) { return guarded([&] { static_cast<Queue*>(queue)->wait(); }); };
  table.destroy_queue = [](void*, void* queue) { delete static_cast<Queue*>(queue); };
  return &table;
}

marquet_error* create(const marquet_settings* settings, const marquet_backend** backend) {
  return guarded([&] { *backend = make_backend(*settings); });
}

}  // namespace
}  // namespace opencl

const marquet_plugin* marquet_plugin_entry(const marquet_host* host) {
  static const marquet_plugin plugin{sizeof plugin, MARQUET_PLUGIN_ABI, "opencl", opencl::create};
  if (!MARQUET_HAS(host, attribute_or_default)) return nullptr;
  opencl::host = host;
  return &plugin;
}
