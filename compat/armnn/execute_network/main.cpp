// ExecuteNetwork: runs a model on files of numbers, for scripts that were written for Arm NN's.
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <sstream>

#include "armnn/ArmNN.hpp"
#include "armnn/BackendRegistry.hpp"
#include "armnn/utility/Timer.hpp"
#include "data_files.hpp"
#include "files/destinations.hpp"
#include "files/disk.hpp"
#include "flags.hpp"
#include "source.hpp"

namespace marquet::execute_network {
namespace {

using Tensors = std::vector<Tensor>;

void print_error(const Tensor& ours, const Tensor& theirs) {
  double sum = 0;
  for (int64_t i = 0; i < ours.bytes(); ++i) {
    const int gap =
        static_cast<const uint8_t*>(ours.address())[i] - static_cast<const uint8_t*>(theirs.address())[i];
    sum += gap * gap;
  }
  std::cout << "Byte level root mean square error: " << (sum == 0 ? 0 : std::sqrt(sum / ours.bytes()))
            << "\n";
}

std::string dot_path(const std::string& model) {
  return std::filesystem::path(model).replace_extension(".dot");
}

// The model on one list of backends.
class Runner {
 public:
  // Only the `main` one is tuned and watched as the flags ask: the other is there to be compared with.
  Runner(const Source& source, const Flags& flags, armnn::IRuntime& runtime, bool main)
      : source_(source), runtime_(runtime), dequantizes_(flags.has("dequantize-output")) {
    const auto asks = [&](const char* flag) { return main && flags.has(flag); };
    armnn::OptimizerOptionsOpaque options(asks("fp16-turbo-mode"), asks("print-intermediate-layers"),
                                          asks("bf16-turbo-mode"));
    options.SetDebugToFileEnabled(asks("print-intermediate-layers-to-file"));
    options.SetShapeInferenceMethod(armnn::ShapeInferenceMethod::InferAndValidate);
    options.SetAllowExpandedDims(true);
    options.AddModelOption({"CpuAcc",
                            {{"FastMathEnabled", asks("enable-fast-math")},
                             {"NumberOfThreads", flags.count("number-of-threads", 0)}}});
    if (main) {
      options.AddModelOption({"GpuAcc",
                              {{"SaveCachedNetwork", flags.has("save-cached-network")},
                               {"CachedNetworkFilePath", flags.text("cached-network-filepath")}}});
    }
    const Names backends = flags.list(main ? "compute" : "compare-output-with-backend");
    auto optimized = armnn::Optimize(*source.network, {backends.begin(), backends.end()},
                                     runtime.GetDeviceSpec(), options);
    if (asks("visualize-optimized-model")) {
      std::ostringstream dot;
      optimized->SerializeToDot(dot);
      cli::write_file(dot_path(source.path), {dot.str()});
    }
    require(runtime.LoadNetwork(id_, std::move(optimized)) == armnn::Status::Success,
            "the network can't be loaded");
    profiler().EnableProfiling(asks("event-based-profiling"));
    using enum armnn::ProfilingDetailsMethod;
    if (asks("output-network-details")) profiler().EnableNetworkDetailsToStdOut(DetailsWithEvents);
    if (asks("output-network-details-only")) profiler().EnableNetworkDetailsToStdOut(DetailsOnly);
    for (const Port& port : source.outputs) {
      const Tensor& buffer = buffers_[port.id] = Tensor(port.dtype, {port.info.GetNumElements()});
      outputs_.emplace_back(port.id, armnn::Tensor(port.info, buffer.address()));
    }
  }

  // Returns the milliseconds taken.
  double run(const Tensors& tensors) {
    armnn::InputTensors inputs;
    for (size_t i = 0; i < tensors.size(); ++i) {
      inputs.emplace_back(source_.inputs[i].id,
                          armnn::ConstTensor(source_.inputs[i].info, tensors[i].address()));
    }
    const auto start = armnn::GetTimeNow();
    runtime_.EnqueueWorkload(id_, inputs, outputs_);
    return armnn::GetTimeDuration(start).count();
  }

  Tensor result(const Port& port) const {
    const Tensor& stored = buffers_.at(port.id);
    return dequantizes_ && port.info.IsQuantized() ? dequantized(stored, port) : stored;
  }

  armnn::IProfiler& profiler() const { return *runtime_.GetProfiler(id_); }

 private:
  const Source& source_;
  armnn::IRuntime& runtime_;
  bool dequantizes_;
  armnn::NetworkId id_ = 0;
  std::map<armnn::LayerBindingId, Tensor> buffers_;
  armnn::OutputTensors outputs_;
};

std::vector<Tensors> input_sets(const std::vector<Port>& ports, const Flags& flags) {
  const Names files = flags.list("input-tensor-data");
  if (files.empty()) {
    ARMNN_LOG(warning) << "No input files were given, so the inputs are zeros.";
    std::vector<Tensors> zeros(1);
    for (const Port& port : ports)
      zeros[0].push_back(tensor_of(Numbers(port.info.GetNumElements()), port.dtype));
    return zeros;
  }
  require(!ports.empty() && files.size() % ports.size() == 0,
          "--input-tensor-data needs a file for each of the {} inputs", ports.size());
  std::vector<Tensors> sets(files.size() / ports.size());
  for (size_t i = 0; i < files.size(); ++i) {
    sets[i / ports.size()].push_back(read_input(files[i], ports[i % ports.size()], flags));
  }
  return sets;
}

// The files that a flag names: one for each output of the last iteration, or of every iteration.
class OutputFiles {
 public:
  OutputFiles(const Flags& flags, const std::string& flag, size_t outputs, size_t iterations)
      : paths_(flags.list(flag)), skipped_(outputs * iterations - paths_.size()) {
    require(paths_.empty() || paths_.size() == outputs || skipped_ == 0,
            "--{} needs a file for each of the {} outputs", flag, outputs);
  }

  // Called for each output of each iteration in turn. Empty if that one has no file.
  std::string next() { return ++seen_ > skipped_ ? paths_[seen_ - skipped_ - 1] : ""; }

 private:
  Names paths_;
  size_t skipped_;
  size_t seen_ = 0;
};

// Scripts search for these lines.
void print_time(const char* stage, double milliseconds) {
  std::printf("Info: %s time: %.2f ms\n", stage, milliseconds);
}

void warn_unless_quantized(const Flags& flags, const std::string& flag, const std::vector<Port>& ports) {
  const auto is_quantized = [](const Port& port) { return port.info.IsQuantized(); };
  if (!flags.has(flag) || std::any_of(ports.begin(), ports.end(), is_quantized)) return;
  std::fprintf(stderr, "Warning: --%s has no effect: those tensors are not quantised\n", flag.c_str());
}

void check_destinations(const Flags& flags, Names sources) {
  Names destinations = flags.list("write-outputs-to-file");
  if (flags.has("visualize-optimized-model")) destinations.push_back(dot_path(flags.text("model-path")));
  for (const std::string& path : flags.list("input-tensor-data")) sources.push_back(path);
  for (const std::string& path : flags.list("compare-output")) sources.push_back(path);
  cli::check_destinations(destinations, sources);
}

void execute(const Flags& flags) {
  require(flags.has("model-path") && flags.has("compute"), "--model-path and --compute are needed");
  require(!flags.has("tflite-executor") || flags.text("tflite-executor") == "parser",
          "--tflite-executor can only be parser: {}", kDelegateScript);
  require(!flags.has("save-cached-network") || !flags.text("cached-network-filepath").empty(),
          "--save-cached-network needs --cached-network-filepath");
  const unsigned int iterations = flags.count("iterations", 1);
  require(iterations > 0, "--iterations must be at least 1");
  const double threshold = flags.number("threshold-time");

  armnn::IRuntime::CreationOptions creation;
  creation.m_DynamicBackendsPath = flags.text("dynamic-backends-path");
  const armnn::IRuntimePtr runtime = armnn::IRuntime::Create(creation);
  auto start = armnn::GetTimeNow();
  const Source source(flags);
  print_time("Initialization", armnn::GetTimeDuration(start).count());
  check_destinations(flags, source.files);
  warn_unless_quantized(flags, "quantize-input", source.inputs);
  warn_unless_quantized(flags, "dequantize-output", source.shown);
  const std::vector<Tensors> sets = input_sets(source.inputs, flags);
  if (sets.size() > iterations) ARMNN_LOG(warning) << "There are more sets of input files than iterations.";
  OutputFiles written(flags, "write-outputs-to-file", source.shown.size(), iterations);
  OutputFiles expected(flags, "compare-output", source.shown.size(), iterations);
  start = armnn::GetTimeNow();
  Runner runner(source, flags, *runtime, true);
  print_time("Optimization", armnn::GetTimeDuration(start).count());
  const auto other = flags.has("compare-output-with-backend")
                         ? std::make_unique<Runner>(source, flags, *runtime, false)
                         : nullptr;

  double slowest = 0;
  for (unsigned int iteration = 0; iteration < iterations; ++iteration) {
    const double milliseconds = runner.run(sets[iteration % sets.size()]);
    slowest = std::max(slowest, milliseconds);
    if (other) other->run(sets[iteration % sets.size()]);
    for (const Port& port : source.shown) {
      const Tensor result = runner.result(port);
      if (!flags.has("do-not-print-output")) print_output(port, result);
      if (const std::string path = expected.next(); !path.empty()) {
        print_error(result, tensor_of(read_numbers(path, port, flags), result.dtype()));
      }
      if (const std::string path = written.next(); !path.empty()) write_output(path, port, result);
      if (other) print_error(result, other->result(port));
    }
    print_time("Inference", milliseconds);
  }
  if (flags.has("event-based-profiling") || flags.has("output-network-details") ||
      flags.has("output-network-details-only"))
    runner.profiler().Print(std::cout);
  require(threshold <= 0 || slowest <= threshold, "an inference took longer than --threshold-time");
}

}  // namespace
}  // namespace marquet::execute_network

int main(int count, char** arguments) {
  namespace program = marquet::execute_network;
  try {
    armnn::ConfigureLogging(true, false, armnn::LogSeverity::Info);
    const program::Flags flags(count, arguments);
    if (count == 1 || flags.has("help")) {
      program::print_usage();
      std::cout << "\nThis machine's backends: [ " << armnn::BackendRegistryInstance().GetBackendIdsAsString()
                << " ]\n";
    } else {
      program::execute(flags);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "Fatal: %s\n", error.what());
    return 1;
  }
}
