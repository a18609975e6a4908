// The two functions of an external delegate, and those that TFLite calls back. No exception leaves any of
// them.

#include <algorithm>
#include <cstdio>

#include "compat/common/backends.hpp"
#include "compat/common/cached_network.hpp"
#include "compat/delegate/plan.hpp"
#include "text/format.hpp"

namespace marquet::delegate {
namespace {

// It never changes, so any number of interpreters and threads may use it.
struct Handle {
  abi::Delegate delegate;
  std::shared_ptr<const Settings> settings;
};

const std::shared_ptr<const Settings>& settings_of(const abi::Delegate* delegate) {
  return static_cast<const Handle*>(delegate->data)->settings;
}

// A subgraph's share of its interpreter's plan.
//
// After a resize TFLite may free a delegate's nodes and apply it again, so the nodes can't own the plan: the
// variables would be lost, and the weights packed again. The share is the buffer of an empty tensor instead,
// whose handle TFLite frees with the subgraph.
struct Share {
  std::shared_ptr<const Settings> settings;
  std::shared_ptr<const Plan> plan;
  int subgraph;
};

void free_share(abi::Context* context, abi::Delegate* /*keeper*/, int* handle);

// Those tensors name this as their delegate, because a program may destroy the real one first.
abi::Delegate keeper{nullptr, nullptr, nullptr, nullptr, free_share, 0, {}};

// TFLite copies a subgraph's tensors when it inlines it, so the tensor also names its context.
Share* share_in(const abi::Tensor& tensor, const abi::Context* context) {
  return tensor.delegate == &keeper && tensor.allocation == context ? static_cast<Share*>(tensor.data)
                                                                    : nullptr;
}

void free_share(abi::Context* context, abi::Delegate* /*keeper*/, int* handle) {
  auto* tensor =
      reinterpret_cast<abi::Tensor*>(reinterpret_cast<char*>(handle) - offsetof(abi::Tensor, buffer_handle));
  delete share_in(*tensor, context);
  tensor->data = nullptr;
  *handle = -1;
}

void add_share(abi::Context* context, Share share) {
  auto owned = std::make_unique<Share>(std::move(share));
  int index = 0;
  if (context->add_tensors(context, 1, &index) != abi::kOk) throw Error("TFLite can't add a tensor");
  abi::Tensor& tensor = context->tensors[index];
  tensor.delegate = &keeper;
  tensor.buffer_handle = 0;
  tensor.allocation = context;
  tensor.data = owned.release();
}

const Share* find_share(const abi::Context* context, const abi::Delegate* delegate) {
  for (size_t index = context->tensor_count; index-- > 0;) {
    const Share* share = share_in(context->tensors[index], context);
    if (share != nullptr && share->settings == settings_of(delegate)) return share;
  }
  return nullptr;
}

template <class Work>
abi::Status reporting(abi::Context* context, Work work) noexcept {
  try {
    work();
    return abi::kOk;
  } catch (const std::exception& error) {
    context->report_error(context, "Marquet delegate: %s\n", error.what());
  } catch (...) {
    context->report_error(context, "Marquet delegate: an unknown error\n");
  }
  return abi::kError;
}

void* find_partition(abi::Context* context, const char* buffer, size_t /*length*/) {
  const auto& made = *reinterpret_cast<const abi::DelegateParams*>(buffer);
  Partition* partition = nullptr;
  reporting(context, [&] {
    if (const Share* share = find_share(context, made.delegate))
      partition = share->plan->partition(share->subgraph, {copy_of(made.nodes), copy_of(made.outputs)});
  });
  return partition;
}

template <void (Partition::*kStep)(abi::Context*)>
abi::Status step(abi::Context* context, abi::Node* node) {
  return reporting(context, [&] {
    if (node->user_data == nullptr)
      throw Error("the graph has changed since the delegate was first applied to it");
    (static_cast<Partition*>(node->user_data)->*kStep)(context);
  });
}

// TFLite calls this for each subgraph. The first call plans them all.
abi::Status apply(abi::Context* context, abi::Delegate* delegate) {
  return reporting(context, [&] {
    if (find_share(context, delegate) == nullptr) {
      const std::shared_ptr<const Settings>& settings = settings_of(delegate);
      // Python's interpreter says 1 when the program has said nothing, and Arm NN then used every core.
      const int threads =
          settings->threads.value_or(context->recommended_threads > 1 ? context->recommended_threads : 0);
      const Interpreter interpreter(context);
      const auto plan = std::make_shared<const Plan>(interpreter, *settings, threads);
      for (int subgraph = 0; abi::Context* owner : interpreter.contexts())
        add_share(owner, {settings, plan, subgraph++});
    }
    const Share* share = find_share(context, delegate);
    if (share == nullptr) return;
    share->settings->log(Severity::kTrace, formatted("it is applied to subgraph {}", share->subgraph));
    const abi::Registration kernel{find_partition,           nullptr, step<&Partition::prepare>,
                                   step<&Partition::invoke>, nullptr, abi::kDelegated,
                                   "MarquetDelegate",        1,       {}};
    if (context->replace_nodes(context, kernel, LentArray(share->plan->nodes(share->subgraph)).get(),
                               delegate) != abi::kOk)
      throw Error("TFLite can't hand over its nodes");
  });
}

// Finds the backends and the cache that the settings name.
void resolve(Settings& settings) {
  const compat::Warn warn = [&](const std::string& message) { settings.log(Severity::kWarning, message); };
  for (const std::string& key : settings.ignored)
    warn(formatted("the option {} has no meaning in Marquet", key));
  Options& options = settings.options;
  options.plugins = compat::plugins_in(settings.plugin_folder, warn);
  if (!settings.cached_network.empty())
    options.cache = compat::cache_for(settings.cached_network, settings.saves_network, warn);
  std::vector<BackendInfo> known;
  const auto has_plugin = [&](const std::string& name) {
    if (known.empty()) known = backends(options);
    const auto found = std::ranges::find(known, name, &BackendInfo::name);
    if (found != known.end() && !found->available)
      warn(formatted("{}: {}", compat::armnn_backend(name), found->reason));
    return found != known.end() && found->available;
  };
  options.backends = compat::backends_for(options.backends, has_plugin, warn);
  if (!options.backends.empty()) return;
  std::string names;
  for (const BackendInfo& backend : known) {
    if (backend.available) names += (names.empty() ? "" : ", ") + compat::armnn_backend(backend.name);
  }
  throw InvalidInput(formatted("none of the backends is available; this machine has {}", names));
}

abi::Delegate* create(const char* const* keys, const char* const* values, size_t count) {
  std::vector<std::pair<std::string_view, std::string_view>> given;
  for (size_t i = 0; i < count; ++i) {
    if (keys == nullptr || values == nullptr || keys[i] == nullptr || values[i] == nullptr)
      throw InvalidInput("an option's key or value is null");
    given.emplace_back(keys[i], values[i]);
  }
  auto settings = std::make_shared<Settings>(read_settings(given));
  resolve(*settings);
  auto* handle =
      new Handle{{nullptr, apply, nullptr, nullptr, nullptr, abi::kAllowDynamicTensors, {}}, settings};
  handle->delegate.data = handle;
  return &handle->delegate;
}

}  // namespace
}  // namespace marquet::delegate

using marquet::delegate::abi::Delegate;

// The count is a size_t in TFLite's header, but Python passes an int, which leaves the upper half undefined.
extern "C" MARQUET_API Delegate* tflite_plugin_create_delegate(const char* const* keys,
                                                               const char* const* values, unsigned count,
                                                               void (*report_error)(const char*)) {
  try {
    return marquet::delegate::create(keys, values, count);
  } catch (const std::exception& error) {
    if (report_error != nullptr) {
      report_error(error.what());
    } else {
      std::fprintf(stderr, "Error: Marquet delegate: %s\n", error.what());
    }
    return nullptr;
  }
}

extern "C" MARQUET_API void tflite_plugin_destroy_delegate(Delegate* delegate) {
  if (delegate != nullptr) delete static_cast<marquet::delegate::Handle*>(delegate->data);
}
