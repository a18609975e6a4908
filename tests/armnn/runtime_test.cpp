// The runtime, the ONNX parser and the utilities, where Arm NN 20.08 lacks the calls to compare with.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <armnn/ArmNN.hpp>
#include <armnn/Numpy.hpp>
#include <armnn/Threadpool.hpp>
#include <armnn/utility/StringUtils.hpp>
#include <armnn/utility/TransformIterator.hpp>
#include <armnnOnnxParser/IOnnxParser.hpp>
#include <armnnOnnxParser/Version.hpp>
#include <armnnTfLiteParser/Version.hpp>
#include <armnnUtils/Filesystem.hpp>
#include <armnnUtils/FloatingPointComparison.hpp>
#include <armnnUtils/QuantizeHelper.hpp>
#include <armnnUtils/TContainer.hpp>
#include <armnnUtils/TensorUtils.hpp>
#include <common/include/ProfilingGuid.hpp>
#include <future>

namespace {

using namespace armnn;
using armnnUtils::Filesystem::ReadFileContentsIntoString;
using Floats = std::vector<float>;

// y = x * [10, -0.5], where `weights` completes the initialiser. It has most forms of the text format.
std::string scaling(const std::string& weights = "float_data: [1e1, -.5f]") {
  return R"(ir_version: 0x8 opset_import < version: 13 >  # A comment.
    graph {
      node: { input: "x", input: 'w'; output: "\171" op_type: "M" "\x75l" name: "a/b" }
      input { name: "x" type { tensor_type { elem_type: FLOAT shape { dim {} } } } }
      output [{ name: "y" type { tensor_type { elem_type: 1 } } }]
      initializer { name: "w" dims: 2 data_type: 1 )" +
         weights + "}}";
}

struct Warnings : LogSink {
  void Consume(const std::string& line) override { text += line + "\n"; }
  bool has(const char* part) const { return text.find(part) != std::string::npos; }
  std::string text;
};

class Runtime : public testing::Test {
 protected:
  Runtime() {
    ConfigureLogging(false, false, LogSeverity::Warning);
    SimpleLogger<LogSeverity::Warning>::Get().AddSink(warnings);
  }
  ~Runtime() override { fs::remove_all(folder); }

  void load(const INetwork& network, const INetworkProperties& properties = {}) {
    runtime = IRuntime::Create(creation);
    std::string error;
    runtime->LoadNetwork(id, Optimize(network, {"CpuAcc"}, runtime->GetDeviceSpec(), options), error,
                         properties);
  }
  void load(const INetworkProperties& properties = {}) {
    load(*parser->CreateNetworkFromString(scaling(), {{"x", {2}}}), properties);
  }

  Floats run() {
    Floats y(2);
    runtime->EnqueueWorkload(id, inputs, {{0, Tensor(info, y.data())}});
    return y;
  }

  std::string parse_error(const std::string& text) try {
    parser->CreateNetworkFromString(text);
    return "none";
  } catch (const ParseException& error) {
    return error.what();
  }

  const std::string folder =
      armnnUtils::Filesystem::CreateDirectory("/marquet-test-" + std::to_string(getpid()));
  const std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
  const armnnOnnxParser::IOnnxParserPtr parser = armnnOnnxParser::IOnnxParser::Create();
  const TensorInfo info{{2}, DataType::Float32, 0, 0, true};
  const Floats x{1, 2};
  const Floats scaled{10, -1};
  InputTensors inputs{{0, ConstTensor(info, x)}};
  IRuntime::CreationOptions creation;
  OptimizerOptionsOpaque options;
  IRuntimePtr runtime{nullptr, nullptr};
  NetworkId id = 0;
};

TEST_F(Runtime, OnnxAsText) {
  std::ofstream(folder + "model.prototxt") << scaling(R"(raw_data: "\000\000 A\0\0\0\277")");
  load(*parser->CreateNetworkFromTextFile((folder + "model.prototxt").c_str(), {{"x", {2}}}));
  EXPECT_EQ(run(), scaled);
  EXPECT_EQ(parser->GetNetworkInputBindingInfo("x").second, TensorInfo({2}, DataType::Float32));

  EXPECT_EQ(parse_error(scaling("floats: 1")), "the model: line 6: Tensor has no field \"floats\"");
  EXPECT_EQ(parse_error(scaling("float_data: one")), "the model: line 6: \"one\" is no number");
  EXPECT_EQ(parse_error(scaling("data_type: REAL")), "the model: line 6: \"REAL\" is no DataType");
  EXPECT_EQ(parse_error(scaling("name: \"w")), "the model: line 6: a string is not closed");
  EXPECT_EQ(parse_error("graph {\n"), "the model: line 2: the text ends too soon");
  std::string deep = "graph {";
  for (int i = 0; i < 10000; ++i) deep += "node { attribute { g {";
  EXPECT_EQ(parse_error(deep), "the model: line 1: the messages nest too deeply");
}

TEST_F(Runtime, TheOptimizedNetworkHasTheRuntimesProfiler) {
  runtime = IRuntime::Create(creation);
  IOptimizedNetworkPtr optimized = Optimize(*parser->CreateNetworkFromString(scaling(), {{"x", {2}}}),
                                            {"CpuRef"}, runtime->GetDeviceSpec());
  const std::shared_ptr<IProfiler> profiler = optimized->GetProfiler();
  runtime->LoadNetwork(id, std::move(optimized));
  EXPECT_EQ(runtime->GetProfiler(id), profiler);
}

TEST_F(Runtime, TheFirstOfABindingIdIsImported) {
  load({false, MemorySource::Malloc, MemorySource::Malloc});
  const Floats other{7, 7};
  inputs.emplace_back(0, ConstTensor(info, other));
  EXPECT_EQ(run(), scaled);
  Floats y(4);
  const auto xs = runtime->ImportInputs(id, inputs, MemorySource::Malloc);
  const auto ys =
      runtime->ImportOutputs(id, {{0, Tensor(info, &y[0])}, {0, Tensor(info, &y[2])}}, MemorySource::Malloc);
  runtime->EnqueueWorkload(id, {}, {}, xs, ys);
  EXPECT_EQ(y, (Floats{10, -1, 0, 0}));
}

TEST_F(Runtime, ImportedMemoryNeedsOnlyEnoughBytes) {
  load({false, MemorySource::Malloc, MemorySource::Malloc});
  inputs = {{0, ConstTensor({{8}, DataType::QAsymmU8}, x.data())}};
  EXPECT_EQ(run(), scaled);
  inputs = {{0, ConstTensor({{7}, DataType::QAsymmU8}, x.data())}};
  EXPECT_THROW(run(), InvalidArgumentException);
}

TEST_F(Runtime, WhatChangesNoResultIsAWarning) {
  struct Allocator : ICustomAllocator {
    void* allocate(size_t bytes, size_t alignment) override { return std::aligned_alloc(alignment, bytes); }
    void free(void* memory) override { std::free(memory); }
    MemorySource GetMemorySourceType() override { return MemorySource::Malloc; }
  };
  creation.m_CustomAllocatorMap = {{"GpuAcc", std::make_shared<Allocator>()}};
  creation.m_ProfilingOptions.m_EnableProfiling = creation.m_ProfilingOptions.m_TimelineEnabled = true;
  creation.m_GpuAccTunedParameters = IGpuAccTunedParameters::Create(
      IGpuAccTunedParameters::Mode::UseTunedParameters, IGpuAccTunedParameters::TuningLevel::Rapid);
  creation.m_GpuAccTunedParameters->Load("tuned.csv");
  options.AddModelOption(BackendOptions("AllowExpandedDims", {{"AllowExpandedDims", true}}));
  load();
  EXPECT_EQ(run(), scaled);
  for (const char* part :
       {"allocator for GpuAcc", "external profiling", "m_GpuAccTunedParameters", "tuned.csv"})
    EXPECT_TRUE(warnings->has(part)) << part;
  EXPECT_FALSE(warnings->has("AllowExpandedDims"));
  creation.m_CustomAllocatorMap["GpuAcc"] = nullptr;
  EXPECT_THROW(load(), Exception);
}

TEST_F(Runtime, ProtectedModeHasNoBackend) {
  creation.m_ProtectedMode = true;
  EXPECT_THROW(load(), InvalidArgumentException);
  EXPECT_TRUE(runtime->GetDeviceSpec().GetSupportedBackends().empty());
  EXPECT_TRUE(HasCapability("ProtectedContentAllocation", Compute::CpuAcc));
  EXPECT_FALSE(HasMatchingCapability({"ProtectedContentAllocation", true}, Compute::CpuAcc));
  EXPECT_TRUE(HasMatchingCapability({"AsyncExecution", true}, "CpuRef"));
  EXPECT_FALSE(HasMatchingCapability({"AsyncExecution", 1}, "CpuRef"));
  EXPECT_FALSE(GetCapability("AsyncExecution", "EthosNAcc"));
}

TEST_F(Runtime, ACachedNetworkIsAFolderBesideItsFile) {
  const auto load_with = [&](const BackendOptions::BackendOption& option) {
    options = {};
    options.AddModelOption(BackendOptions("GpuAcc", {{"SaveCachedNetwork", true}, option}));
    load();
  };
  std::ofstream(folder + "old") << "Arm NN's";
  load_with({"CachedNetworkFilePath", folder + "old"});
  EXPECT_EQ(ReadFileContentsIntoString(folder + "old"), "Arm NN's");
  EXPECT_TRUE(fs::is_directory(folder + "old.marquet"));

  const int file = open((folder + "new").c_str(), O_CREAT | O_RDWR, S_IRWXU);
  load_with({"CachedFileDescriptor", file});
  EXPECT_EQ(ReadFileContentsIntoString(folder + "new"), "Marquet keeps this network in new.marquet.\n");
  EXPECT_EQ(warnings->text, "");
  fs::remove(folder + "new");
  load_with({"CachedFileDescriptor", file});
  close(file);
  EXPECT_TRUE(warnings->has("no file with a name"));
  load_with({"CachedNetworkFilePath", folder + "missing/file"});
  EXPECT_TRUE(warnings->has("missing/file.marquet can't be made"));
}

struct Callback : IAsyncExecutionCallback {
  explicit Callback(std::function<void(Status)> work) : work(std::move(work)) {}
  void Notify(Status status, InferenceTimingPair times) override {
    EXPECT_LE(times.first, times.second);
    work(status);
  }
  std::function<void(Status)> work;
};

TEST_F(Runtime, AThreadpoolTakesRunsByPriority) {
  using enum QosExecPriority;
  load({true, MemorySource::Undefined, MemorySource::Undefined});
  Threadpool pool(1, runtime.get(), {runtime->CreateWorkingMemHandle(id)});
  Floats y(2);
  const OutputTensors outputs{{0, Tensor(info, y.data())}};
  std::promise<void> has_started;
  std::promise<void> all_wait;
  pool.Schedule(id, inputs, {}, Low, std::make_shared<Callback>([&](Status status) {
                  EXPECT_EQ(status, Status::Failure);
                  has_started.set_value();
                  all_wait.get_future().wait();
                }));
  has_started.get_future().wait();
  std::string order;
  for (const char letter : std::string("LMMHHHHH")) {
    pool.Schedule(id, inputs, outputs,
                  letter == 'L'   ? Low
                  : letter == 'M' ? Medium
                                  : High,
                  std::make_shared<Callback>([&order, letter](Status status) {
                    order += status == Status::Success ? letter : '!';
                  }));
  }
  EXPECT_THROW(pool.Schedule(id + 1, inputs, outputs, Low, nullptr), RuntimeException);
  EXPECT_THROW(pool.LoadMemHandles({}), RuntimeException);
  all_wait.set_value();
  pool.TerminateThreadPool();
  EXPECT_EQ(order, "HHHMHHML");
  EXPECT_EQ(y, scaled);
}

TEST_F(Runtime, NumpyFiles) {
  const int16_t written[] = {1, -2, 3};
  armnnNumpy::WriteToNumpyFile(folder + "x.npy", written, 3, DataType::QSymmS16, {3, 1});
  std::ifstream file(folder + "x.npy");
  armnnNumpy::HeaderInfo start;
  armnnNumpy::Header header;
  armnnNumpy::CreateHeaderInfo(file, start);
  armnnNumpy::CreateHeader(file, start, header);
  EXPECT_EQ(header.m_Shape, (std::vector<uint32_t>{3, 1}));
  EXPECT_TRUE(armnnNumpy::compareCTypes<int16_t>(header.m_DescrString));
  std::vector<int16_t> read(armnnNumpy::getNumElements(header));
  armnnNumpy::ReadData(file, read.data(), 3);
  EXPECT_EQ(read, (std::vector<int16_t>{1, -2, 3}));
  EXPECT_THROW(armnnNumpy::ReadData(file, read.data(), 1), ParseException);
}

TEST(LayerSupport, IsWhatOptimizeTakes) {
  const auto floats = [](const TensorShape& shape) {
    return TensorInfo(shape, DataType::Float32, 0, 0, true);
  };
  const LayerSupportHandle cpu = GetILayerSupportByBackendId(Compute::CpuAcc);
  std::string why;
  EXPECT_TRUE(cpu.IsInputSupported(floats({2, 3}), why)) << why;
  EXPECT_TRUE(cpu.IsAdditionSupported(floats({2, 3}), floats({1, 3}), floats({2, 3}), why)) << why;
  EXPECT_FALSE(cpu.IsAdditionSupported(floats({2, 3}), floats({2, 2}), floats({2, 3}), why));
  EXPECT_NE(why.find("2x2"), std::string::npos) << why;

  Convolution2dDescriptor window;
  window.m_StrideX = window.m_StrideY = 1;
  const auto convolves = [&](const Optional<TensorInfo>& bias) {
    return cpu->IsConvolution2dSupported(floats({1, 2, 5, 5}), floats({1, 4, 3, 3}), window,
                                         floats({4, 2, 3, 3}), bias, why);
  };
  EXPECT_TRUE(convolves({})) << why;
  window.m_BiasEnabled = true;
  EXPECT_TRUE(convolves(floats({4}))) << why;
  EXPECT_FALSE(convolves({}));

  const TensorInfo state = floats({1, 4}), bias = floats({4}), weights = floats({4, 4});
  LstmInputParamsInfo infos;
  infos.m_InputToForgetWeights = infos.m_InputToCellWeights = infos.m_InputToOutputWeights = &weights;
  infos.m_RecurrentToForgetWeights = infos.m_RecurrentToCellWeights = infos.m_RecurrentToOutputWeights =
      &weights;
  infos.m_ForgetGateBias = infos.m_CellBias = infos.m_OutputGateBias = &bias;
  EXPECT_TRUE(cpu.IsLstmSupported(state, state, state, floats({1, 12}), state, state, state, {}, infos, why))
      << why;
  infos.m_CellBias = nullptr;
  EXPECT_FALSE(cpu.IsLstmSupported(state, state, state, floats({1, 12}), state, state, state, {}, infos));
  EXPECT_FALSE(cpu.IsStandInSupported({&state}, {&state}, {1, 1}));

  const std::shared_ptr<ILayerSupport> missing = GetILayerSupportByBackendId("EthosNAcc");
  EXPECT_EQ(missing, nullptr);
  EXPECT_FALSE(GetILayerSupportByBackendId("EthosNAcc").IsFloorSupported(state, state));
}

TEST(Utilities, OfLaterReleases) {
  using namespace armnnUtils;
  EXPECT_EQ(ReduceDims(TensorShape{1, 1, 2, 1}, 1), (TensorShape{2, 1}));
  EXPECT_EQ(ExpandDimsToRank({2, 3}, 4), (TensorShape{1, 1, 2, 3}));
  EXPECT_EQ(GetNumElementsAfter({2, 3, 4}, 0), 12);  // 20.08 counts the axis itself too.
  EXPECT_EQ(SqueezeDims({1, 2, 1, 3}), (std::vector<unsigned int>{2, 3}));
  EXPECT_EQ(GetTensorInfo(1, 2, 3, 4, 5, DataLayout::NDHWC, DataType::Float32).GetShape(),
            (TensorShape{1, 3, 4, 5, 2}));
  EXPECT_THROW(GetTensorShape(1, 2, 3, 4, DataLayout::NCDHW), InvalidArgumentException);
  const auto reals =
      ToFloatArray(std::vector<uint8_t>{1, 255, 1, 255}, {{2, 2}, DataType::QSymmS8, Floats{2, 3}, 0U});
  EXPECT_EQ(Floats(reals.get(), reals.get() + 4), (Floats{2, -2, 3, -3}));
  EXPECT_EQ(QuantizedVector<int8_t>({1.25F, -99}, 0.5F, 1), (std::vector<int8_t>{4, -128}));
  EXPECT_EQ(QuantizedVector<float>({1.25F}, 0.5F, 1), Floats{1.25F});
  EXPECT_TRUE(within_percentage_tolerance(200, 201.5F) && !within_percentage_tolerance(200, 202.5F));
  EXPECT_EQ(TContainer(std::vector<int>()).index(), 1);
  EXPECT_TRUE(stringUtils::StringToBool("True") && !stringUtils::StringToBool("maybe", false));
  EXPECT_EQ(StringToLogLevel("WARNING"), LogSeverity::Warning);
  std::vector<std::string> names;
  ParseOptions(
      {BackendOptions("A", {{"x", 1}}), BackendOptions("B", {{"y", 2}}), BackendOptions("A", {{"z", true}})},
      "A", [&](const std::string& name, const BackendOptions::Var&) { names.push_back(name); });
  EXPECT_EQ(names, (std::vector<std::string>{"x", "z"}));
  const Floats values{1, 2};
  const auto twice = MakeTransformIterator(values.begin(), +[](const float& value) { return 2 * value; });
  EXPECT_EQ(Floats(twice, twice + 2), (Floats{2, 4}));
  const auto check = [&] { ARMNN_THROW_INVALIDARG_IF_FALSE(values.empty()) };
  EXPECT_THROW(check(), InvalidArgumentException);
}

}  // namespace
