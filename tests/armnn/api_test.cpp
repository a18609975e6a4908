// The forms of Arm NN 24.x, which no package offers to compare with, and what is refused.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <armnn/ArmNN.hpp>
#include <armnn/backends/ITensorHandle.hpp>

#include "fixture.hpp"

namespace {

using namespace armnn;
using namespace armnn::by_hand;

TEST_F(ArmNN, WeightsAreConstantsOrInputs) {
  for (const bool is_constant : {true, false}) {
    const auto weights = [&](const TensorShape& shape, const Floats& values) {
      return is_constant ? constant(shape, values) : input(shape, values);
    };
    DepthwiseConvolution2dDescriptor depthwise;
    Convolution2dDescriptor convolution;
    convolution.m_BiasEnabled = true;
    convolution.m_DataLayout = depthwise.m_DataLayout = DataLayout::NHWC;
    expect_floats(run(join(network->AddConvolution2dLayer(convolution),
                           {input({1, 1, 2, 2}, {1, 2, 3, 4}),
                            weights({2, 1, 2, 2}, {1, 10, 100, 1000, 0, 0, 0, -1}), weights({2}, {0.5, 2})})),
                  {4321.5, -2});
    // Two outputs for each of two channels.
    const Floats filters{1, 2, 3, 4, 10, 20, 30, 40};
    expect_floats(run(join(network->AddDepthwiseConvolution2dLayer(depthwise),
                           {input({1, 1, 2, 2}, {1, 2, 3, 4}), weights({1, 1, 2, 4}, filters)})),
                  {31, 62, 126, 168});
    depthwise.m_DataLayout = DataLayout::NCHW;
    expect_floats(run(join(network->AddDepthwiseConvolution2dLayer(depthwise),
                           {input({1, 2, 1, 2}, {1, 3, 2, 4}), weights({1, 1, 2, 4}, filters)})),
                  {31, 62, 126, 168});
    FullyConnectedDescriptor dense;
    dense.m_BiasEnabled = true;
    dense.m_ConstantWeights = is_constant;
    expect_floats(run(join(network->AddFullyConnectedLayer(dense),
                           {input({1, 2}, {1, 10}), weights({2, 3}, {1, 2, 3, 4, 5, 6}),
                            weights({3}, {100, 200, 300})})),
                  {141, 252, 363});
  }
}

TEST_F(ArmNN, WeightsWithAScalePerChannelRunOnIntegerKernels) {
  const int8_t pixel[] = {5, 9};  // 2 and 4.
  const int8_t weights[] = {4, 8, 2, 1};
  const int32_t bias[] = {8, -4};  // 1 and -4.
  const auto convolve = [&](IConnectableLayer* layer, const TensorShape& shape, unsigned int axis) {
    IOutputSlot* result =
        join(layer, {input({{1, 1, 1, 2}, DataType::QAsymmS8, 0.5F, 1}, pixel),
                     constant({shape, DataType::QSymmS8, Floats{0.25F, 2}, axis, true}, weights),
                     constant({{2}, DataType::Signed32, Floats{0.125F, 1}, 0, true}, bias)});
    result->SetTensorInfo({{1, 1, 1, 2}, DataType::QAsymmS8, 1, -3});
    return run<int8_t>(result);
  };
  DepthwiseConvolution2dDescriptor how;
  how.m_BiasEnabled = true;
  how.m_DataLayout = DataLayout::NHWC;
  EXPECT_EQ(convolve(network->AddConvolution2dLayer(how), {2, 1, 1, 2}, 0),
            (std::vector<int8_t>{11 - 3, 12 - 3}));
  expect_contains(profile(), "_i8");
  EXPECT_EQ(convolve(network->AddDepthwiseConvolution2dLayer(how), {1, 1, 1, 2}, 3),
            (std::vector<int8_t>{3 - 3, 60 - 3}));
  expect_contains(profile(), "_i8");
}

TEST_F(ArmNN, NewerElementwiseLayers) {
  using enum BinaryOperation;
  const std::pair<BinaryOperation, Floats> binary[] = {
      {Add, {-1, 6}}, {Div, {-1.5, 2}},  {Maximum, {2, 4}}, {Minimum, {-3, 2}}, {Mul, {-6, 8}},
      {Sub, {-5, 2}}, {SqDiff, {25, 4}}, {Power, {9, 16}},  {FloorDiv, {-2, 2}}};
  for (const auto& [operation, expected] : binary) {
    expect_floats(
        run(join(network->AddElementwiseBinaryLayer(operation), {input({1, 2}, {-3, 4}), input({1}, {2})})),
        expected);
  }
  const auto unary = [&](UnaryOperation operation) {
    return run(join(network->AddElementwiseUnaryLayer(operation), {input({1}, {1.5})}))[0];
  };
  EXPECT_NEAR(unary(UnaryOperation::Log), 0.4054651, 1e-6);
  EXPECT_NEAR(unary(UnaryOperation::Sin), 0.9974950, 1e-6);
  expect_floats({unary(UnaryOperation::Ceil), unary(UnaryOperation::Floor)}, {2, 1});
  EXPECT_NEAR(run(join(network->AddActivationLayer(ActivationFunction::Gelu), {input({1}, {1})}))[0],
              0.8413447, 1e-6);
  const int8_t truths[] = {0, 1};
  EXPECT_EQ(run<int8_t>(join(network->AddElementwiseUnaryLayer(UnaryOperation::LogicalNot),
                             {input({{2}, DataType::Boolean}, truths)})),
            (std::vector<int8_t>{1, 0}));
}

TEST_F(ArmNN, ReduceAndMirroredPad) {
  using enum ReduceOperation;
  const std::pair<ReduceOperation, Floats> reductions[] = {
      {Sum, {3, 7}}, {Max, {2, 4}}, {Mean, {1.5, 3.5}}, {Min, {1, 3}}, {Prod, {2, 12}}};
  for (const auto& [operation, expected] : reductions) {
    ReduceDescriptor how;
    how.m_ReduceOperation = operation;
    how.m_vAxis = {1};
    expect_floats(run(join(network->AddReduceLayer(how), {input({2, 2}, {1, 2, 3, 4})})), expected);
  }
  expect_floats(run(join(network->AddReduceLayer({}), {input({2, 2}, {1, 2, 3, 4})})), {10});
  EXPECT_EQ(runtime->GetOutputTensorInfo(id, 0).GetShape(), TensorShape({1}));
  const auto pad = [&](PaddingMode mode) {
    return run(join(network->AddPadLayer({{{2, 1}}, 0, mode}), {input({3}, {1, 2, 3})}));
  };
  expect_floats(pad(PaddingMode::Reflect), {3, 2, 1, 2, 3, 2});
  expect_floats(pad(PaddingMode::Symmetric), {2, 1, 1, 2, 3, 3});
}

TEST_F(ArmNN, OptionsDecideHowShapesAreChecked) {
  options = OptimizerOptionsOpaque();
  expect_refusal("\"sum\": output slot 0 has no TensorInfo", sum());
  expect_contains(messages.back(), "ERROR: ");
  network = INetwork::Create({BackendOptions("ShapeInferenceMethod", {{"InferAndValidate", true}})});
  expect_floats(run(sum()), {2, 4});

  const auto expanded = [&] {
    IOutputSlot* result = sum();
    result->SetTensorInfo(floats({1, 2}));
    return result;
  };
  expect_refusal("is set to float32 1x2, but the layer gives float32 2", expanded());
  options.SetAllowExpandedDims(true);
  expect_contains(options.ToString(), "AllowExpandedDims: 1");
  expect_floats(run(expanded()), {2, 4});
}

TEST_F(ArmNN, ModelOptionsAreUsedOrReported) {
  options.SetReduceFp32ToFp16(true);
  options.AddModelOption(BackendOptions("CpuAcc", {{"FastMathEnabled", true}, {"NumberOfThreads", 2U}}));
  options.AddModelOption(BackendOptions("GpuAcc", {{"TuningFile", "tuned.csv"}, {"MLGOTuningFilePath", ""}}));
  expect_floats(run(sum()), {2, 4});
  EXPECT_EQ(messages,
            std::vector<std::string>{"WARNING: the option TuningFile of GpuAcc has no meaning in Marquet"});
  options.AddModelOption(BackendOptions("CpuAcc", {{"NumberOfThreads", 5000U}}));
  expect_refusal("threads must be", sum());
}

TEST_F(ArmNN, DebugCallbackNamesEachLayer) {
  options.SetDebugEnabled(true);
  IOutputSlot* result = sum();
  load(result);
  std::map<LayerGuid, Floats> seen;
  runtime->RegisterDebugCallback(id, [&](LayerGuid layer, unsigned int, ITensorHandle* tensor) {
    tensor->CopyOutTo((seen[layer] = Floats(2)).data());
  });
  Floats y(2);
  runtime->EnqueueWorkload(id, inputs, {{0, Tensor(floats({2}), y.data())}});
  expect_floats(seen[result->GetOwningLayerGuid()], {2, 4});
  expect_floats(y, {2, 4});
}

TEST_F(ArmNN, BackendsAreTriedInOrder) {
  backends = {"EthosNAcc", Compute::CpuRef, Compute::CpuAcc};
  expect_floats(run(sum()), {2, 4});
  expect_contains(messages.at(0), "EthosNAcc is not available");
  expect_contains(profile(), "reference Add");
  backends = {"EthosNAcc"};
  expect_refusal("none of the preferred backends", sum());
}

TEST_F(ArmNN, PluginOptionsReachThePlugin) {
  IRuntime::CreationOptions creation;
  creation.m_DynamicBackendsPath = PLUGIN_FOLDER;
  runtime = IRuntime::Create(creation);
  backends = {"sample", Compute::CpuAcc};
  expect_floats(run(sum()), {2, 4});
  expect_contains(profile(), "sample Add");
  options.AddModelOption(BackendOptions("sample", {{"colour", "red"}}));
  expect_refusal("colour", sum());
}

// The sample plugin takes the additions. Arm NN 20.08 groups them into two subgraphs that wait for each
// other.
TEST_F(ArmNN, CrossedBranchesRunOnTwoBackends) {
  backends = {"sample", Compute::CpuAcc};
  const auto add = [&](IOutputSlot* a, IOutputSlot* b) { return join(network->AddAdditionLayer(), {a, b}); };
  const auto square = [&](IOutputSlot* a) { return join(network->AddMultiplicationLayer(), {a, a}); };
  IOutputSlot* x = input({1}, {1});
  IOutputSlot* a = add(x, x);
  IOutputSlot* b = add(square(a), x);
  IOutputSlot* c = add(x, input({1}, {2}));
  expect_floats(run(join(network->AddSubtractionLayer(), {add(a, square(square(c))), add(c, b)})), {83 - 8});
  expect_contains(profile(), "sample Add");
}

TEST_F(ArmNN, ImportedMemoryIsReadAtEachRun) {
  load(sum(), {true, MemorySource::Malloc, MemorySource::Malloc});
  Floats y(2);
  const auto xs = runtime->ImportInputs(id, inputs, MemorySource::Malloc);
  const auto ys = runtime->ImportOutputs(id, {{0, Tensor(floats({2}), y.data())}}, MemorySource::Malloc);
  runtime->EnqueueWorkload(id, {}, {}, xs, ys);
  expect_floats(y, {2, 4});
  kept[0][1] = 5;
  runtime->Execute(*runtime->CreateWorkingMemHandle(id), {}, {}, xs, ys);
  expect_floats(y, {2, 10});
  runtime->ClearImportedOutputs(id, ys);
  expect_error<InvalidArgumentException>("no imported output",
                                         [&] { runtime->EnqueueWorkload(id, {}, {}, xs, ys); });
  runtime->ClearImportedInputs(id, xs);
  expect_error<InvalidArgumentException>("no imported input", [&] { runtime->ClearImportedInputs(id, xs); });
  expect_error<MemoryImportException>("only Malloc and DmaBuf",
                                      [&] { runtime->ImportInputs(id, inputs, MemorySource::Gralloc); });
}

TEST_F(ArmNN, AnAsynchronousNetworkKeepsSeveralImportsOfOneInput) {
  load(sum(), {true, MemorySource::Malloc, MemorySource::Malloc});
  const Floats other{3, 4};
  const auto first = runtime->ImportInputs(id, inputs);
  const auto second = runtime->ImportInputs(id, {{0, ConstTensor(floats({2}), other.data())}});
  Floats y(2);
  const OutputTensors outputs{{0, Tensor(floats({2}), y.data())}};
  runtime->Execute(*runtime->CreateWorkingMemHandle(id), {}, outputs, first);
  expect_floats(y, {2, 4});
  runtime->Execute(*runtime->CreateWorkingMemHandle(id), {}, outputs, second);
  expect_floats(y, {6, 8});
}

TEST_F(ArmNN, DmaBufMemoryIsADescriptor) {
  load(sum(), {false, MemorySource::DmaBuf, MemorySource::Malloc});
  const int file = memfd_create("input", 0);
  const Floats x{3, 4};
  ASSERT_EQ(write(file, x.data(), 8), 8);
  Floats y(2);
  const auto run_on_file = [&] {
    runtime->EnqueueWorkload(id, {{0, ConstTensor(floats({2}), &file)}},
                             {{0, Tensor(floats({2}), y.data())}});
  };
  run_on_file();
  expect_floats(y, {6, 8});
  close(file);
  expect_error<MemoryImportException>("binding id 0", run_on_file);
}

TEST_F(ArmNN, AnImportedDmaBufReachesTheDriverOnce) {
  IRuntime::CreationOptions creation;
  creation.m_DynamicBackendsPath = CARD_FOLDER;
  runtime = IRuntime::Create(creation);
  backends = {"card"};
  options.AddModelOption(BackendOptions("card", {{"takes", "descriptors"}}));
  const ElementwiseUnaryDescriptor negation(UnaryOperation::Neg);
  load(join(network->AddElementwiseUnaryLayer(negation), {input({2}, {0, 0})}));
  const auto* imports = static_cast<const int*>(dlsym(dlopen(CARD_FOLDER "/card.so", RTLD_NOW), "imports"));
  ASSERT_NE(imports, nullptr);

  const int file = memfd_create("frames", 0);
  ASSERT_EQ(ftruncate(file, 8), 0);
  const auto imported =
      runtime->ImportInputs(id, {{0, ConstTensor(floats({2}), &file)}}, MemorySource::DmaBuf);
  const auto run_frame = [&](int number) {
    const Floats x{static_cast<float>(number), 1};
    ASSERT_EQ(pwrite(file, x.data(), 8, 0), 8);
    Floats y(2);
    runtime->EnqueueWorkload(id, {}, {{0, Tensor(floats({2}), y.data())}}, imported);
    expect_floats(y, {-x[0], -1});
  };
  for (int number = 0; number < 100; ++number) run_frame(number);
  EXPECT_EQ(*imports, 1);
  close(file);
}

TEST_F(ArmNN, BadTensorsAreNamed) {
  load(sum());
  Floats y(3);
  const auto expect_bad = [&](const char* part, const OutputTensors& outputs) {
    expect_error<InvalidArgumentException>(part, [&] { runtime->EnqueueWorkload(id, inputs, outputs); });
  };
  const Tensor good(floats({2}), y.data());
  expect_bad("is Float32 2, not Float32 3", {{0, Tensor(floats({3}), y.data())}});
  expect_bad("is Float32 2, not Signed32 2", {{0, Tensor({{2}, DataType::Signed32}, y.data())}});
  expect_bad("is null", {{0, Tensor(floats({2}), nullptr)}});
  expect_bad("no output with binding id 7", {{7, good}});
  expect_bad("binding id 0 has no tensor", {});
  ++id;
  expect_bad("no network with id", {{0, good}});
}

TEST_F(ArmNN, BadNetworksAreNamed) {
  expect_refusal("\"half\": input slot 1 is not connected",
                 join(network->AddAdditionLayer("half"), {input({1}, {1})}));
  IConnectableLayer* loop = network->AddAdditionLayer("loop");
  expect_refusal("\"loop\" is in a cycle", join(loop, {input({1}, {1}), &loop->GetOutputSlot(0)}));
  expect_refusal(
      "\"filter\": the weights must have 4 dimensions, not 2",
      join(network->AddConvolution2dLayer({}, "filter"), {input({1, 1, 1, 1}, {1}), constant({2}, {1, 2})}));
  expect_refusal("needs a quantised TensorInfo", join(network->AddQuantizeLayer(), {input({1}, {1})}));
}

TEST_F(ArmNN, ViewsOfAConcatMayLeaveGaps) {
  OriginsDescriptor diagonal(2, 2);
  diagonal.SetViewOriginCoord(1, 0, 1);
  diagonal.SetViewOriginCoord(1, 1, 1);
  expect_floats(run(join(network->AddConcatLayer(diagonal), {input({1, 1}, {1}), input({1, 1}, {2})})),
                {1, 0, 0, 2});
}

TEST_F(ArmNN, WhatIsNotOfferedThrows) {
  expect_error<Exception>("only Malloc and DmaBuf", [&] {
    load(sum(), {false, MemorySource::DmaBufProtected, MemorySource::Undefined});
  });
}

}  // namespace
