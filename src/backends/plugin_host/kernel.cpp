// A plugin's kernels, and the queues that they run on.

#include "backends/plugin_host/parts.hpp"

namespace marquet::plugin {
namespace {

class PluginQueue final : public Queue {
 public:
  explicit PluginQueue(InstancePtr instance) : instance_(std::move(instance)) {}
  PluginQueue(const PluginQueue&) = delete;
  PluginQueue& operator=(const PluginQueue&) = delete;
  ~PluginQueue() override {
    if (created_) instance_->table.destroy_queue(instance_->table.self, handle_);
  }

  void wait() override {
    if (created_) instance_->check(instance_->table.wait(instance_->table.self, handle_));
  }

  // Made within a run, which can go on with another backend if that fails.
  void* handle() {
    if (!created_) instance_->check(instance_->table.create_queue(instance_->table.self, &handle_));
    created_ = true;
    return handle_;
  }

 private:
  InstancePtr instance_;
  void* handle_ = nullptr;
  bool created_ = false;
};

struct PluginFrame : marquet_frame {
  Threads threads;
};

class PluginKernel final : public Kernel {
 public:
  PluginKernel(InstancePtr instance, const marquet_kernel& kernel, bool has_scratch,
               std::shared_ptr<const void> kept)
      : instance_(std::move(instance)), kept_(std::move(kept)), kernel_(kernel), has_scratch_(has_scratch) {}
  PluginKernel(const PluginKernel&) = delete;
  PluginKernel& operator=(const PluginKernel&) = delete;
  ~PluginKernel() override {
    if (kernel_.destroy != nullptr) kernel_.destroy(kernel_.self);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    if (kernel_.bind == nullptr) return;
    std::vector<const int64_t*> strides;
    for (const std::span<const Dims> side : {inputs, outputs}) {
      for (const Dims& operand : side) strides.push_back(operand.data());
    }
    instance_->check(kernel_.bind(kernel_.self, strides.data(), strides.data() + inputs.size()));
  }

  void run(const Frame& frame) const override {
    const int operands = frame.input_count + frame.output_count;
    frame.unplanned->release();
    marquet_address* addresses = frame.unplanned->take<marquet_address>(operands + 1).data();
    addresses[operands] = {};
    for (int i = 0; i < operands + has_scratch_; ++i)
      addresses[i] = {frame.address(i).buffer, frame.address(i).offset};
    void* queue = frame.queue == nullptr ? nullptr : static_cast<PluginQueue*>(frame.queue)->handle();
    const PluginFrame given{
        {sizeof(marquet_frame), addresses, addresses + frame.input_count, addresses[operands], queue},
        frame.threads};
    instance_->check(kernel_.run(kernel_.self, &given));
  }

 private:
  InstancePtr instance_;
  std::shared_ptr<const void> kept_;
  marquet_kernel kernel_;
  bool has_scratch_;
};

}  // namespace

void offer_threads(marquet_host& host) {
  host.parallel_for = [](const marquet_frame* frame, int64_t count, void (*task)(void*, int64_t),
                         void* data) {
    static_cast<const PluginFrame*>(frame)->threads.for_each(count,
                                                             [&](int64_t index, int) { task(data, index); });
  };
}

std::unique_ptr<Kernel> adapt_kernel(const InstancePtr& instance, const marquet_kernel* given,
                                     bool has_scratch, std::shared_ptr<const void> kept) {
  const marquet_kernel table = read_tagged(given, "a kernel");
  auto kernel = std::make_unique<PluginKernel>(instance, table, has_scratch, std::move(kept));
  expect(table.run != nullptr, "a kernel has no run function");
  return kernel;
}

std::unique_ptr<Queue> make_plugin_queue(const InstancePtr& instance) {
  return instance->table.create_queue == nullptr ? nullptr : std::make_unique<PluginQueue>(instance);
}

}  // namespace marquet::plugin
