// Walking a network, steering its layers, and writing it to a file and back.
#include <armnn/LayerVisitorBase.hpp>
#include <armnn/StrategyBase.hpp>
#include <armnnDeserializer/IDeserializer.hpp>
#include <armnnOnnxParser/IOnnxParser.hpp>
#include <armnnSerializer/ISerializer.hpp>

#include <fstream>

#include "fixture.hpp"

namespace {

using namespace armnn;
using namespace armnn::by_hand;
using Lines = std::vector<std::string>;

Floats values_of(const ConstTensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.GetMemoryArea());
  return {first, first + tensor.GetNumElements()};
}

// Each layer's type, name and binding id, and the shapes of what it holds, reads and makes.
struct Listing : IStrategy {
  void ExecuteStrategy(const IConnectableLayer* layer, const BaseDescriptor& descriptor,
                       const std::vector<ConstTensor>& constants, const char* name,
                       LayerBindingId id) override {
    std::ostringstream line;
    line << GetLayerTypeAsCString(layer->GetType()) << " '" << name << "' " << id
         << (descriptor.IsNull() ? "" : " described");
    for (const ConstTensor& constant : constants) line << " holds " << constant.GetShape();
    for (unsigned int i = 0; i < layer->GetNumInputSlots(); ++i)
      line << " reads " << layer->GetInputSlot(i).GetTensorInfo().GetShape();
    lines.push_back(line.str());
  }
  Lines lines;
};

template <class Network>
Lines listing_of(const Network& network) {
  Listing listing;
  network.ExecuteStrategy(listing);
  return listing.lines;
}

std::vector<uint8_t> file_of(const INetwork& network) {
  const armnnSerializer::ISerializerPtr serializer = armnnSerializer::ISerializer::Create();
  serializer->Serialize(network);
  std::ostringstream out;
  EXPECT_TRUE(serializer->SaveSerializedToStream(out));
  const std::string bytes = out.str();
  return {bytes.begin(), bytes.end()};
}

class Layers : public ArmNN {
 protected:
  static IOutputSlot* declared(IOutputSlot* slot, const TensorShape& shape) {
    slot->SetTensorInfo(floats(shape));
    return slot;
  }

  // Two outputs for each of two channels, which are then doubled: [2, 4, 60, 80] for the input [1, 10].
  void add_depthwise_network() {
    IConnectableLayer* output = network->AddOutputLayer(7, "y");
    DepthwiseConvolution2dDescriptor how;
    how.m_DataLayout = DataLayout::NHWC;
    IOutputSlot* x = declared(join(network->AddDepthwiseConvolution2dLayer(how, "filter"),
                                   {input({1, 1, 1, 2}, {1, 10}), constant({1, 1, 1, 4}, {1, 2, 3, 4})}),
                              {1, 1, 1, 4});
    declared(join(network->AddElementwiseBinaryLayer(BinaryOperation::Add, "twice"), {x, x}), {1, 1, 1, 4})
        ->Connect(output->GetInputSlot(0));
  }

  INetworkPtr reread() { return deserializer->CreateNetworkFromBinary(file_of(*network)); }

  armnnDeserializer::IDeserializerPtr deserializer = armnnDeserializer::IDeserializer::Create();
};

TEST_F(Layers, AStrategySeesEachAfterItsSources) {
  add_depthwise_network();
  const Lines expected{"Input '' 0", "Constant '' 0 holds [1,1,1,4]",
                       "DepthwiseConvolution2d 'filter' 0 described reads [1,1,1,2] reads [1,1,1,4]",
                       "ElementwiseBinary 'twice' 0 described reads [1,1,1,4] reads [1,1,1,4]",
                       "Output 'y' 7 reads [1,1,1,4]"};
  EXPECT_EQ(listing_of(*network), expected);
  // The file has 20.08's form, and is read into the same layers all the same.
  EXPECT_EQ(listing_of(*reread()), expected);

  struct Strict : StrategyBase<ThrowingStrategy> {
  } strict;
  expect_error<UnimplementedException>("Input", [&] { network->ExecuteStrategy(strict); });
}

TEST_F(Layers, AnOptimisedNetworkShowsInferredShapesAndOutlivesItsSource) {
  join(network->AddMeanLayer({{1}, false}), {input({2, 3}, Floats(6))})
      ->Connect(network->AddOutputLayer(3)->GetInputSlot(0));
  const IOptimizedNetworkPtr optimized = Optimize(*network, backends, runtime->GetDeviceSpec(), options);
  network.reset();
  EXPECT_EQ(listing_of(*optimized),
            (Lines{"Input '' 0", "Mean '' 0 described reads [2,3]", "Output '' 3 reads [2]"}));
}

TEST_F(Layers, AParsersModelIsOneLayerThatCannotBeSerialised) {
  network = armnnOnnxParser::IOnnxParser::Create()->CreateNetworkFromString(
      R"(ir_version: 8 opset_import { version: 13 }
    graph { node { input: "x" output: "y" op_type: "Relu" }
            input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 5 } } } } }
            output { name: "y" type { tensor_type { elem_type: 1 } } } })");
  const Lines expected{"Input 'x' 0", "PreCompiled 'the model' 0 described reads [5]",
                       "Output 'y' 0 reads [5]"};
  EXPECT_EQ(listing_of(*network), expected);
  EXPECT_EQ(listing_of(*Optimize(*network, backends, runtime->GetDeviceSpec())), expected);
  expect_error<UnimplementedException>("load that file itself", [&] { file_of(*network); });
}

TEST_F(Layers, AVisitorSeesThemAs2008HasThem) {
  struct Visitor : LayerVisitorBase<VisitorThrowingPolicy> {
    void VisitInputLayer(const IConnectableLayer*, LayerBindingId, const char*) override {
      names += "input ";
    }
    void VisitDepthwiseConvolution2dLayer(const IConnectableLayer*, const DepthwiseConvolution2dDescriptor&,
                                          const ConstTensor& weights, const Optional<ConstTensor>& bias,
                                          const char* name) override {
      EXPECT_EQ(weights.GetShape(), TensorShape({2, 2, 1, 1}));
      expect_floats(values_of(weights), {1, 3, 2, 4});
      EXPECT_FALSE(bias.has_value());
      names += name;
    }
    void VisitAdditionLayer(const IConnectableLayer*, const char* name) override {
      names += std::string(" ") + name;
    }
    std::string names;
  } visitor;
  add_depthwise_network();
  expect_error<UnimplementedException>("VisitOutputLayer", [&] { network->Accept(visitor); });
  EXPECT_EQ(visitor.names, "input filter twice");
}

TEST_F(Layers, AFileKeepsTheResultsAndTheBindings) {
  add_depthwise_network();
  network = reread();
  const armnnDeserializer::BindingPointInfo y = deserializer->GetNetworkOutputBindingInfo(0, "y");
  EXPECT_EQ(y.m_BindingId, 7);
  expect_error<ParseException>("has no input \"y\"",
                               [&] { deserializer->GetNetworkInputBindingInfo(0, "y"); });
  ASSERT_EQ(runtime->LoadNetwork(id, Optimize(*network, backends, runtime->GetDeviceSpec())),
            Status::Success);
  Floats result(4);
  runtime->EnqueueWorkload(id, inputs, {{7, Tensor(y.m_TensorInfo, result.data())}});
  expect_floats(result, {2, 4, 60, 80});
}

TEST_F(Layers, EachCutOfAFileIsRefused) {
  add_depthwise_network();
  const std::vector<uint8_t> file = file_of(*network);
  // The last bytes are a string's end and padding, which nothing reads.
  for (size_t size = 0; size + 8 < file.size(); ++size)
    EXPECT_THROW(deserializer->CreateNetworkFromBinary({file.data(), file.data() + size}), ParseException)
        << size;
  std::ifstream missing("no such file");
  EXPECT_THROW(deserializer->CreateNetworkFromBinary(missing), ParseException);
}

TEST_F(Layers, WhatAFileWouldLoseIsRefused) {
  const auto expect_unwritten = [&](const char* part) {
    expect_error<Exception>(part, [&] { file_of(*network); });
    network = INetwork::Create();
  };
  join(network->AddBroadcastToLayer(BroadcastToDescriptor({2, 2}), "wide"), {input({2}, {1, 2})});
  expect_unwritten("\"wide\": a .armnn file can't hold this kind");
  input({{1}, DataType::BFloat16}, "12");
  expect_unwritten("can't hold BFloat16");
  network->AddFloorLayer("alone");
  expect_unwritten("\"alone\": input slot 0 is not connected");
  ArgMinMaxDescriptor wide;
  wide.m_Output_Type = DataType::Signed64;
  join(network->AddArgMinMaxLayer(wide), {input({2}, {1, 2})});
  expect_unwritten("can't hold its `type`");
}

TEST_F(Layers, AnInputSlotMaySeeAnotherShape) {
  IConnectableLayer* sum = network->AddAdditionLayer();
  IOutputSlot* result = join(sum, {input({2}, {1, 2}), input({2}, {10, 20})});
  EXPECT_FALSE(sum->GetInputSlot(1).IsTensorInfoOverridden());
  sum->GetInputSlot(1).SetTensorInfo(floats({2, 1}));
  EXPECT_EQ(sum->GetInputSlot(1).GetTensorInfo().GetShape(), TensorShape({2, 1}));
  expect_floats(run(result), {11, 12, 21, 22});
}

TEST_F(Layers, ALayerInfersItsOutputShapes) {
  Convolution2dDescriptor how;
  how.m_StrideX = how.m_StrideY = 2;
  how.m_BiasEnabled = true;
  EXPECT_EQ(network->AddConvolution2dLayer(how)->InferOutputShapes({{1, 3, 9, 7}, {4, 3, 3, 3}}),
            (std::vector<TensorShape>{{1, 4, 4, 3}}));
  EXPECT_EQ(network->AddGatherLayer(GatherDescriptor(1))->InferOutputShapes({{2, 5}, {3, 4}}),
            (std::vector<TensorShape>{{2, 3, 4}}));
  EXPECT_THROW(network->AddAdditionLayer()->InferOutputShapes({{2}, {3}}), LayerValidationException);
}

TEST_F(Layers, AHintPicksALayersBackendIfThatTakesIt) {
  const auto hinted = [&](const char* backend) {
    IConnectableLayer* softmax = network->AddSoftmaxLayer({}, "share");
    softmax->BackendSelectionHint(BackendId(backend));
    IOutputSlot* x = input({2}, {1, 1});
    expect_floats(run(join(softmax, {join(network->AddAdditionLayer(), {x, x})})), {0.5, 0.5});
    return profile();
  };
  const std::string on_reference = hinted("CpuRef");
  expect_contains(on_reference, "reference");
  expect_contains(on_reference, "cpu");
  EXPECT_TRUE(messages.empty());

  EXPECT_EQ(hinted("EthosNAcc").find("reference"), std::string::npos);
  expect_contains(messages.at(0), "\"share\": the backend EthosNAcc is not available");
  hinted("SampleDynamic");
  expect_contains(messages.at(1), "hint is passed over");

  IConnectableLayer* rank = network->AddRankLayer();
  rank->BackendSelectionHint(BackendId("CpuRef"));
  EXPECT_EQ(run<int32_t>(join(rank, {input({1, 2}, {1, 2})})), std::vector<int32_t>{2});
}

}  // namespace
