// Loaded networks and their runs, with the profiler and the debug callback.
#include <algorithm>
#include <atomic>
#include <chrono>

#include "armnn/IRuntime.hpp"
#include "armnn/backends/ITensorHandle.hpp"
#include "device.hpp"
#include "marquet/buffer.hpp"
#include "network.hpp"

namespace armnn {
namespace detail {

// A tensor for each port, by its place. One with no value is not bound.
using Tensors = std::vector<marquet::Tensor>;

class Profiler final : public IProfiler {
 public:
  explicit Profiler(marquet::Model model) : model_(std::move(model)) {}

  void EnableProfiling(bool on) override { enabled_ = on; }
  bool IsProfilingEnabled() override { return enabled_; }

  void record(const marquet::Bindings& inputs, double seconds) {
    std::vector<marquet::Outputs::Entry> copies;
    for (const marquet::Binding& input : inputs)
      copies.emplace_back(input.name, marquet::Tensor::copy_of(input.tensor));
    const std::lock_guard lock(mutex_);
    last_inputs_ = std::move(copies);
    runs_.push_back(seconds);
  }

  void Print(std::ostream& out) const override {
    const std::lock_guard lock(mutex_);
    int events = 0;
    // The caller closes the event.
    const auto open_event = [&](const std::string& name, const std::vector<double>& times) {
      const std::string number = formatted("_#{}", ++events);
      out << quote(name + number) << R"(: {"type": "Event", )" << quote("Wall clock time" + number)
          << R"(: {"type": "Measurement", "raw": [)";
      for (size_t i = 0; i < times.size(); ++i) out << (i > 0 ? ", " : "") << microseconds(times[i]);
      out << R"(], "unit": "us"})";
    };
    const std::vector<marquet::StepTime> timed = steps();
    out << "{\n\"ArmNN\": {\n";
    if (!runs_.empty()) {
      open_event("inference_measurements", runs_);
      out << ",\n";
      open_event("Execute", runs_);
      for (const marquet::StepTime& step : timed) {
        out << ",\n  ";
        open_event(label(step), {step.seconds});
        out << "}";
      }
      out << "\n}}\n";
    }
    out << "}\n}\n";
  }

  void AnalyzeEventsAndWriteResults(std::ostream& out) const override {
    const std::lock_guard lock(mutex_);
    out << "Event\tMicroseconds\n";
    for (const double run : runs_) out << "EnqueueWorkload\t" << microseconds(run) << "\n";
    for (const marquet::StepTime& step : steps())
      out << quote(label(step)) << "\t" << microseconds(step.seconds) << "\n";
  }

 private:
  // Made from whole numbers, so that no locale changes the decimal point.
  static std::string microseconds(double seconds) {
    const auto nanoseconds = static_cast<int64_t>(seconds * 1e9);
    return formatted("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
  }

  static std::string label(const marquet::StepTime& step) {
    return step.backend + " " + step.op + " (" + step.kernel + ") " + step.name;
  }

  std::vector<marquet::StepTime> steps() const {
    if (runs_.empty()) return {};
    marquet::Bindings inputs;
    for (const auto& [name, tensor] : last_inputs_) inputs.push_back({name, tensor});
    return throwing<RuntimeException>("the profiler", [&] { return model_.profile(inputs); });
  }

  marquet::Model model_;
  std::atomic<bool> enabled_ = false;
  mutable std::mutex mutex_;
  std::vector<double> runs_;
  std::vector<marquet::Outputs::Entry> last_inputs_;
};

class TensorHandle final : public ITensorHandle {
 public:
  explicit TensorHandle(const marquet::TensorView& tensor) : tensor_(marquet::Tensor::copy_of(tensor)) {}

  void* Map(bool /*blocking*/) const override { return tensor_.address(); }
  void CopyOutTo(void* memory) const override {
    std::copy_n(static_cast<const char*>(tensor_.address()), tensor_.bytes(), static_cast<char*>(memory));
  }
  TensorShape GetShape() const override { return armnn_shape(tensor_.shape()); }
  TensorShape GetStrides() const override {
    TensorShape strides = GetShape();
    unsigned int stride = dtype_size(tensor_.dtype());
    for (unsigned int axis = strides.GetNumDimensions(); axis-- > 0;)
      stride *= std::exchange(strides[axis], stride);
    return strides;
  }

 private:
  marquet::Tensor tensor_;
};

namespace {

// One line of JSON, with the stored values.
void print_tensor(const Watch& watch, const marquet::Tensor& tensor) {
  const marquet::Tensor wide(marquet::DType::kFloat64, tensor.shape());
  cast(tensor, wide);
  std::ostringstream line;
  line.imbue(std::locale::classic());
  line.precision(9);
  line << R"({"layerGuid": )" << watch.layer << R"(, "layerName": )" << quote(watch.name)
       << R"(, "outputSlot": )" << watch.slot << R"(, "shape": )" << armnn_shape(tensor.shape())
       << R"(, "data": [)";
  const char* comma = "";
  for (const double value : wide.data<double>()) line << std::exchange(comma, ", ") << value;
  std::cout << line.str() + "]}\n";
}

bool is_offered(MemorySource source) {
  return source == MemorySource::Undefined || source == MemorySource::Malloc ||
         source == MemorySource::DmaBuf;
}

}  // namespace

// A loaded network's inputs, or its outputs.
class Side {
 public:
  Side(const char* what, const std::vector<Port>& ports, MemorySource source, bool is_async)
      : what_(what), ports_(ports), source_(source), is_async_(is_async) {}

  const TensorInfo& info(LayerBindingId id) const { return ports_[place(id)].info; }

  // A port's import replaces its last, unless the network is asynchronous: then each has a number of its own.
  template <class List>
  std::vector<unsigned int> import(const List& tensors, MemorySource source) {
    if (!is_offered(source)) throw MemoryImportException("only Malloc and DmaBuf memory can be imported");
    std::vector<unsigned int> numbers;
    const std::lock_guard lock(mutex_);
    for (const auto& [id, tensor] : tensors) {
      const marquet::Buffer buffer(view(id, tensor, source == MemorySource::Undefined ? source_ : source));
      imported_[numbers.emplace_back(is_async_ ? next_number_++ : place(id))] = {place(id), buffer};
    }
    return numbers;
  }

  void clear(const std::vector<unsigned int>& imports) {
    const std::lock_guard lock(mutex_);
    for (const unsigned int number : imports) imported_.erase(imported(number));
  }

  // One run's tensors. Where a port has both, the imported one is used.
  template <class List>
  Tensors gather(const List& given, const std::vector<unsigned int>& imports) {
    Tensors tensors(ports_.size());
    for (const auto& [id, tensor] : given) {
      if (tensors[place(id)].has_value()) throw InvalidArgumentException(label(id) + " is given twice");
      tensors[place(id)] = view(id, tensor, source_);
    }
    const std::lock_guard lock(mutex_);
    for (const unsigned int number : imports) {
      const Import& import = imported(number)->second;
      tensors[import.place] = import.buffer;
    }
    return tensors;
  }

  marquet::Bindings bind(const Tensors& tensors) const {
    marquet::Bindings bindings;
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (!tensors[i].has_value()) throw InvalidArgumentException(label(ports_[i].id) + " has no tensor");
      bindings.push_back({ports_[i].name, tensors[i]});
    }
    return bindings;
  }

 private:
  struct Import {
    unsigned int place = 0;
    marquet::Buffer buffer;
  };
  using Imports = std::map<unsigned int, Import>;

  std::string label(LayerBindingId id) const { return formatted("{} with binding id {}", what_, id); }

  unsigned int place(LayerBindingId id) const {
    for (unsigned int i = 0; i < ports_.size(); ++i) {
      if (ports_[i].id == id) return i;
    }
    throw InvalidArgumentException("the network has no " + label(id));
  }

  Imports::iterator imported(unsigned int number) {
    const auto found = imported_.find(number);
    if (found == imported_.end())
      throw InvalidArgumentException(formatted("there is no imported {} {}", what_, number));
    return found;
  }

  // Applications often give the right bytes under another shape.
  template <class Address>
  marquet::Tensor view(LayerBindingId id, const BaseTensor<Address>& tensor, MemorySource source) const {
    const TensorInfo& wanted = info(id);
    const marquet::DType dtype = dtype_of(wanted.GetDataType());
    if (dtype_of(tensor.GetDataType()) != dtype || tensor.GetNumElements() != wanted.GetNumElements()) {
      throw InvalidArgumentException("the " + label(id) + " is " + text_of(wanted) + ", not " +
                                     text_of(tensor.GetInfo()));
    }
    const Address memory = tensor.GetMemoryArea();
    if (memory == nullptr) throw InvalidArgumentException("the memory of the " + label(id) + " is null");
    const marquet::Shape shape = shape_of(wanted.GetShape());
    if (source != MemorySource::DmaBuf) return {{dtype, memory, shape}, nullptr};
    return throwing<MemoryImportException>(label(id), [&] {
      return marquet::Tensor::from_descriptor(*static_cast<const int*>(memory), dtype, shape);
    });
  }

  std::string what_;
  const std::vector<Port>& ports_;
  MemorySource source_;
  bool is_async_;
  std::mutex mutex_;
  Imports imported_;
  unsigned int next_number_ = 0;
};

struct Loaded {
  Loaded(std::shared_ptr<const Program> compiled, const INetworkProperties& properties)
      : program(std::move(compiled)),
        inputs("input", program->inputs, properties.m_InputSource, properties.m_AsyncEnabled),
        outputs("output", program->outputs, properties.m_OutputSource, properties.m_AsyncEnabled),
        profiler(program->model) {
    profiler.EnableProfiling(properties.m_ProfilingEnabled);
  }

  void run(const marquet::Bindings& given, const marquet::Bindings& results) {
    const auto start = std::chrono::steady_clock::now();
    if (program->watches.empty()) {
      program->model.run_into(given, results);
    } else {
      run_watched(given, results);
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (profiler.IsProfilingEnabled()) profiler.record(given, elapsed.count());
  }

  void run_watched(const marquet::Bindings& given, const marquet::Bindings& results) {
    std::set<std::string> names;
    for (const marquet::Binding& result : results) names.insert(result.name);
    for (const Watch& watch : program->watches) names.insert(watch.name);
    const marquet::Outputs tensors =
        program->model.run(given, {.outputs = {names.begin(), names.end()}, .out = results});
    std::unique_lock lock(mutex);
    const DebugCallbackFunction call = callback;
    lock.unlock();
    for (const Watch& watch : program->watches) {
      const marquet::Tensor& tensor = tensors.at(watch.name);
      if (dtype_size(tensor.dtype()) == 0 || tensor.dtype() == marquet::DType::kString) continue;
      if (call) {
        TensorHandle handle(tensor);
        call(watch.layer, watch.slot, &handle);
      } else {
        print_tensor(watch, tensor);
      }
    }
  }

  std::shared_ptr<const Program> program;
  Side inputs;
  Side outputs;
  Profiler profiler;
  std::mutex mutex;  // For the callback.
  DebugCallbackFunction callback;
};

}  // namespace detail

struct __attribute__((visibility("hidden"))) IRuntime::State {
  explicit State(const CreationOptions& options)
      : device(options.m_DynamicBackendsPath, options.m_BackendOptions) {}

  // A network that is unloaded meanwhile lasts as long as the result.
  std::shared_ptr<detail::Loaded> find(NetworkId id) {
    const std::lock_guard lock(mutex);
    const auto found = networks.find(id);
    return found == networks.end() ? nullptr : found->second;
  }

  std::shared_ptr<detail::Loaded> at(NetworkId id) {
    if (auto network = find(id)) return network;
    throw InvalidArgumentException(formatted("no network with id {} is loaded", id));
  }

  detail::Device device;
  std::mutex mutex;
  std::map<NetworkId, std::shared_ptr<detail::Loaded>> networks;
  NetworkId next_id = 0;
};

IRuntime::IRuntime(const CreationOptions& options) : state_(std::make_unique<State>(options)) {
  if (options.m_ProfilingOptions.m_EnableProfiling) {
    throw UnimplementedException("external profiling is not offered: use GetProfiler");
  }
}

IRuntime::~IRuntime() = default;

const IDeviceSpec& IRuntime::GetDeviceSpec() const { return state_->device; }

Status IRuntime::LoadNetwork(NetworkId& id, IOptimizedNetworkPtr network) {
  std::string error;
  const Status status = LoadNetwork(id, std::move(network), error);
  if (status == Status::Failure) detail::warn(error);
  return status;
}

Status IRuntime::LoadNetwork(NetworkId& id, IOptimizedNetworkPtr network, std::string& error,
                             const INetworkProperties& properties) {
  const IOptimizedNetworkPtr owned = std::move(network);
  if (!owned || !detail::is_offered(properties.m_InputSource) ||
      !detail::is_offered(properties.m_OutputSource)) {
    error = owned ? "only Malloc and DmaBuf memory can be imported" : "the optimised network is null";
    return Status::Failure;
  }
  if (properties.m_OutputNetworkDetailsMethod != ProfilingDetailsMethod::Undefined) {
    detail::warn("the profiler gives no layer details: see `marquet explain`");
  }
  if (properties.m_ExternalMemoryManagementEnabled)
    detail::warn("external memory management has no meaning in Marquet");
  auto loaded = std::make_shared<detail::Loaded>(detail::Program::of(*owned), properties);
  const std::lock_guard lock(state_->mutex);
  id = state_->next_id++;
  state_->networks[id] = std::move(loaded);
  return Status::Success;
}

Status IRuntime::UnloadNetwork(NetworkId id) {
  const std::lock_guard lock(state_->mutex);
  return state_->networks.erase(id) > 0 ? Status::Success : Status::Failure;
}

TensorInfo IRuntime::GetInputTensorInfo(NetworkId id, LayerBindingId binding) const {
  return state_->at(id)->inputs.info(binding);
}

TensorInfo IRuntime::GetOutputTensorInfo(NetworkId id, LayerBindingId binding) const {
  return state_->at(id)->outputs.info(binding);
}

std::vector<ImportedInputId> IRuntime::ImportInputs(NetworkId id, const InputTensors& inputs,
                                                    MemorySource source) {
  return state_->at(id)->inputs.import(inputs, source);
}

std::vector<ImportedOutputId> IRuntime::ImportOutputs(NetworkId id, const OutputTensors& outputs,
                                                      MemorySource source) {
  return state_->at(id)->outputs.import(outputs, source);
}

void IRuntime::ClearImportedInputs(NetworkId id, const std::vector<ImportedInputId>& imports) {
  state_->at(id)->inputs.clear(imports);
}

void IRuntime::ClearImportedOutputs(NetworkId id, const std::vector<ImportedOutputId>& imports) {
  state_->at(id)->outputs.clear(imports);
}

Status IRuntime::EnqueueWorkload(NetworkId id, const InputTensors& inputs, const OutputTensors& outputs,
                                 const std::vector<ImportedInputId>& imported_inputs,
                                 const std::vector<ImportedOutputId>& imported_outputs) {
  const std::shared_ptr<detail::Loaded> network = state_->at(id);
  try {
    const detail::Tensors given = network->inputs.gather(inputs, imported_inputs);
    const detail::Tensors results = network->outputs.gather(outputs, imported_outputs);
    network->run(network->inputs.bind(given), network->outputs.bind(results));
  } catch (const marquet::InvalidInput& error) {
    throw InvalidArgumentException(error.what());
  } catch (const marquet::Error& error) {
    throw RuntimeException(error.what());
  }
  return Status::Success;
}

std::unique_ptr<IWorkingMemHandle> IRuntime::CreateWorkingMemHandle(NetworkId id) {
  state_->at(id);
  return std::make_unique<IWorkingMemHandle>(id);
}

std::shared_ptr<IProfiler> IRuntime::GetProfiler(NetworkId id) const {
  const std::shared_ptr<detail::Loaded> network = state_->find(id);
  return network ? std::shared_ptr<IProfiler>(network, &network->profiler) : nullptr;
}

void IRuntime::RegisterDebugCallback(NetworkId id, const DebugCallbackFunction& callback) {
  const std::shared_ptr<detail::Loaded> network = state_->at(id);
  const std::lock_guard lock(network->mutex);
  network->callback = callback;
}

}  // namespace armnn
