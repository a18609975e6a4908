// Prints what Arm NN's runtime and utilities answer, a line for each question. It makes only 20.08's calls.
#include <armnn/ArmNN.hpp>
#include <armnn/Conversion.hpp>
#include <armnn/Logging.hpp>
#include <armnn/MemorySources.hpp>
#include <armnn/utility/PolymorphicDowncast.hpp>
#include <armnnUtils/DataLayoutIndexed.hpp>
#include <armnnUtils/TensorUtils.hpp>

// In 20.08, this one counts on the others' includes.
#include <armnn/utility/StringUtils.hpp>

namespace {

using namespace armnn;
using Floats = std::vector<float>;

template <class Answer>
void ask(const char* question, const Answer& answer) {
  std::cout << question << ": ";
  try {
    std::cout << answer() << "\n";
  } catch (const InvalidArgumentException&) {
    std::cout << "InvalidArgumentException\n";
  } catch (const RuntimeException&) {
    std::cout << "RuntimeException\n";
  } catch (const Exception&) {
    std::cout << "Exception\n";
  }
}

#define ASK(...) ask(#__VA_ARGS__, [&] { return __VA_ARGS__; })

template <class List>
std::string joined(const List& list) {
  std::ostringstream text;
  for (const auto& item : list) text << item << "|";
  return text.str();
}

template <class Work>
std::string message_of(const Work& work) try {
  work();
  return "none";
} catch (const Exception& error) {
  return error.what();
}

void ask_of_shapes() {
  using namespace armnnUtils;
  const TensorShape shape{2, 3, 4};
  ASK(GetTensorShape(1, 2, 3, 4, DataLayout::NHWC));
  ASK(GetTensorInfo(1, 2, 3, 4, DataLayout::NCHW, DataType::QSymmS16).GetShape());
  for (const int axis : {0, 3, 4, -1, -4, -5}) ASK(ExpandDims(shape, axis));
  ASK(GetNumElementsBetween(shape, 0, 2));
  ASK(GetUnsignedAxis(4, -1));
  ASK(GetPerAxisParams(TensorInfo(shape, DataType::QSymmS8, Floats{1, 2, 3}, 1)).second[2]);
  ASK(GetPerAxisParams(TensorInfo(shape, DataType::QSymmS8)).first);
  ASK(DataLayoutIndexed(DataLayout::NHWC) == DataLayout::NHWC);
  ASK(DataLayout::NCHW == DataLayoutIndexed(DataLayout::NHWC));
  ASK(PermutationVector({1, 2, 0}).IsInverse({2, 0, 1}));
  ASK(PermutationVector({1, 2, 0}).IsInverse({1, 2, 0}));
  ASK(VerifyTensorInfoDataType(TensorInfo(shape, DataType::Boolean), DataType::Float32), "passed");
}

void ask_of_text() {
  using namespace stringUtils;
  for (const bool compresses : {true, false})
    ASK(joined(StringTokenizer(",a,,b c\n\nd,\n,e,", ", ", compresses)));
  ASK(StringTrimCopy("\t a b \r\n") + StringTrimCopy("xxaxx", "x") + StringTrimCopy("  "));
  ASK(StringConcat({"a", "b"}, ", "));
  std::string text = "banana";
  ASK(StringReplaceAll(text, "an", "anan"), text);
  ASK(BackendIdVector{"CpuAcc", "Other"});
  ASK(std::set<BackendId>{"Other", "CpuAcc"});
  ASK(std::vector<Compute>{Compute::GpuAcc, Compute::CpuRef});
  static_assert(ParseComputeDevice("GpuAcc") == Compute::GpuAcc &&
                    StrEqual(GetDataTypeName(DataType::Boolean), "Boolean"),
                "these are constant");
  ASK(ParseComputeDevice("GpuAccelerated"));
  ASK(joined(std::vector<std::string>{GetDataTypeName(DataType::QAsymmS8), GetDataTypeName(DataType::QSymmS8),
                                      GetDataTypeName(DataType::BFloat16),
                                      GetDataTypeName(DataType::Signed32)}));
  ASK(message_of(
      [] { throw Exception(ParseException("first"), "second", CheckLocation("f", "file.cpp", 7)); }));
  ASK(message_of([] { ConditionalThrowIfNotEqual<Exception>("sizes", 1, 2); }));
  ASK(message_of([] { ConditionalThrow<UnimplementedException>(true); }));
}

struct Lines : LogSink {
  void Consume(const std::string& line) override { lines.push_back(line); }
  std::vector<std::string> lines;
};

void ask_of_options() {
  ASK(Combine(MemorySource::Malloc, MemorySource::DmaBuf, MemorySource::DmaBufProtected));
  ASK(CheckFlag(Combine(MemorySource::Malloc, MemorySource::DmaBufProtected), MemorySource::DmaBuf));
  ASK(Optional<std::string>(CONSTRUCT_IN_PLACE, 3, 'x').value());

  const std::shared_ptr<LogSink> sink = std::make_shared<Lines>();
  SimpleLogger<LogSeverity::Info>::Get().AddSink(sink);
  SimpleLogger<LogSeverity::Error>::Get().AddSink(sink);
  SetLogFilter(LogSeverity::Warning);
  ARMNN_LOG(info) << "filtered";
  ARMNN_LOG(warning) << "for other sinks";
  ARMNN_LOG(error) << "number " << 1;
  SimpleLogger<LogSeverity::Info>::Get().Enable();
  SimpleLogger<LogSeverity::Info>::Get().StartNewRecord() << LevelToString(LogSeverity::Trace);
  ConfigureLogging(false, false, LogSeverity::Trace);
  ARMNN_LOG(error) << "for no sink";
  ASK(joined(PolymorphicPointerDowncast<Lines>(sink)->lines));

  IRuntime::CreationOptions creation;
  ASK(creation.m_ProfilingOptions.m_FileFormat + std::to_string(creation.m_ProfilingOptions.m_CapturePeriod));
  creation.m_ProfilingOptions.m_TimelineEnabled = true;
  ASK(IRuntime::Create(creation) != nullptr);
}

// Output 0 is x + x, and output 1 is x * x.
void ask_of_tensors(const char* backend) {
  const TensorInfo info({1, 2}, DataType::Float32);
  const INetworkPtr network = INetwork::Create();
  IOutputSlot& input = network->AddInputLayer(0)->GetOutputSlot(0);
  input.SetTensorInfo(info);
  LayerBindingId binding = 0;
  for (IConnectableLayer* layer : {network->AddAdditionLayer(), network->AddMultiplicationLayer()}) {
    input.Connect(layer->GetInputSlot(0));
    input.Connect(layer->GetInputSlot(1));
    layer->GetOutputSlot(0).SetTensorInfo(info);
    layer->GetOutputSlot(0).Connect(network->AddOutputLayer(binding++)->GetInputSlot(0));
  }
  const IRuntimePtr runtime = IRuntime::Create({});
  NetworkId id = 0;
  runtime->LoadNetwork(id, Optimize(*network, {backend}, runtime->GetDeviceSpec()));

  Floats memory;
  const auto at = [&](LayerBindingId output, size_t place) {
    return std::make_pair(output, Tensor(info, &memory[place]));
  };
  const auto run = [&](const TensorInfo& given, const OutputTensors& outputs, size_t offset = 0) {
    std::fill(memory.begin(), memory.end(), 0);
    const float x[] = {3, 5, 7};
    char* bytes = reinterpret_cast<char*>(&memory[6]) + offset;
    std::memcpy(bytes, x, sizeof x);
    runtime->EnqueueWorkload(id, {{0, ConstTensor(given, bytes)}}, outputs);
    return joined(Floats(memory.begin(), memory.begin() + (offset == 0 ? 8 : 6)));
  };
  memory.resize(10);
  ASK(run(info, {at(1, 2), at(0, 0)}));
  ASK(run(info, {at(0, 0), at(0, 4), at(1, 2), at(1, 4)}));
  ASK(run(info, {at(0, 0), at(9, 4), at(1, 2)}));
  ASK(run(info, {at(0, 0)}));
  ASK(run(info, {at(0, 0), at(1, 0)}));
  ASK(run(info, {at(0, 1), at(1, 0)}));
  ASK(run(info, {at(0, 6), at(1, 2)}));
  ASK(run(info, {at(0, 0), at(1, 2)}, 1));
  ASK(run(TensorInfo({2}, DataType::Float32, 0.5F, 3), {at(0, 0), at(1, 2)}));
  ASK(run(TensorInfo({1, 3}, DataType::Float32), {at(0, 0), at(1, 2)}));
  ASK(run(TensorInfo({1, 2}, DataType::Signed32), {at(0, 0), at(1, 2)}));
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
  ask_of_shapes();
  ask_of_text();
  ask_of_options();
  ask_of_tensors(arguments[1]);
}
