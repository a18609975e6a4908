// The rest of the runtime, the values and the utilities.
#include <armnn/BackendRegistry.hpp>
#include <armnn/Logging.hpp>
#include <armnn/backends/ITensorHandle.hpp>
#include <armnn/utility/Timer.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>
#include <armnnUtils/DataLayoutIndexed.hpp>
#include <armnnUtils/FloatingPointConverter.hpp>
#include <armnnUtils/Permute.hpp>
#include <armnnUtils/Transpose.hpp>

#include <fstream>

#include "application.hpp"

namespace {

template <class Value>
void report(const std::string& name, const Value& value) {
  std::cout << "fact\t" << name << '\t' << value << '\n';
}

template <class Expected, class Work>
void report_throw(const std::string& name, const Work& work) {
  try {
    work();
    report(name, "returns");
  } catch (const Expected&) {
    report(name, "throws");
  }
}

void try_values() {
  const TensorInfo info({1, 2, 3, 4}, DataType::QSymmS16, 0.5F, 0);
  report("bytes", info.GetNumBytes());
  report("equal infos", info == TensorInfo(info) && info != floats({1, 2, 3, 4}));
  report("quantised", +Quantize<uint8_t>(1.25F, 0.5F, 10) * 1000 + Quantize<uint8_t>(900, 0.5F, 10));
  report("dequantised", Dequantize<int8_t>(-3, 0.5F, 10));
  for (const DataLayout layout : {DataLayout::NCHW, DataLayout::NHWC}) {
    report(GetDataLayoutName(layout),
           armnnUtils::DataLayoutIndexed(layout).GetIndex({2, 5, 6, 7}, 1, 2, 3, 4));
  }
  report("device", ParseComputeDevice("CpuAcc"));
  report("time goes on", GetTimeDuration(GetTimeNow() - std::chrono::hours(1)).count() > 1e6);
  report_throw<InvalidArgumentException>("missing axis", [&] { return info.GetShape()[4]; });
  report_throw<InvalidArgumentException>("short container", [&] { return ConstTensor(info, Bytes(3)); });
  report_throw<InvalidArgumentException>("bad permutation", [] { return PermutationVector({0, 0}); });
  report_throw<BadOptionalAccessException>("empty optional", [] { return Optional<int>().value(); });
  const auto parser = armnnTfLiteParser::ITfLiteParser::Create();
  report_throw<FileNotFoundException>("missing file",
                                      [&] { parser->CreateNetworkFromBinaryFile("missing.tflite"); });
  report_throw<ParseException>("not a model", [&] { parser->CreateNetworkFromBinary(Bytes(64, 1)); });
}

void try_utilities() {
  using Converter = armnnUtils::FloatingPointConverter;
  const TensorInfo x = floats({2, 3, 4, 5});
  const Bytes source = Net().noise(x);
  const PermutationVector axes{0, 2, 3, 1};
  Bytes result(source.size());
  const TensorInfo permuted = armnnUtils::Permuted(x, axes);
  armnnUtils::Permute(permuted.GetShape(), axes, source.data(), result.data(), sizeof(float));
  print("permuted", permuted, result);
  armnnUtils::Transpose(x.GetShape(), axes, source.data(), result.data(), sizeof(float));
  print("transposed", armnnUtils::TransposeTensorShape(x, axes), result);
  const TensorInfo filters(x.GetShape(), DataType::QSymmS8, std::vector<float>{1, 2, 3}, 1);

#ifdef OLD_CALLS
  report("axis of the scales", armnnUtils::Permuted(filters, axes, true).GetQuantizationDim().value());
#endif

  const std::vector<float> reals{0.1F, -1000.3F, 3};
  std::vector<uint16_t> narrow(3);
  std::vector<float> wide(3);
  Converter::ConvertFloat32To16(reals.data(), 3, narrow.data());
  Converter::ConvertFloat16To32(narrow.data(), 3, wide.data());
  report("float16", to_string(narrow[0]) + " " + to_string(wide[1]));

#ifdef OLD_CALLS
  Converter::ConvertFloat32ToBFloat16(reals.data(), 3, narrow.data());
  Converter::ConvertBFloat16ToFloat32(narrow.data(), 3, wide.data());
  report("bfloat16", to_string(narrow[0]) + " " + to_string(wide[1]));
#endif
}

}  // namespace

void try_runtime() {
  try_values();
  try_utilities();
  report("supported", runtime->GetDeviceSpec().GetSupportedBackends().count(backend));
  report("registered", BackendRegistryInstance().IsBackendRegistered(backend));

  Net net;
  const TensorInfo pair = floats({2});
  IOutputSlot* x = net.input(pair, bytes_of<float>({-1, 2}));
  IConnectableLayer* sum = net->AddAdditionLayer("sum");
  net.add_outputs(
      {Net::join(net->AddActivationLayer(ActivationFunction::ReLu), {Net::join(sum, {x, x}, pair)}, pair)});
  net.load(OptimizerOptions(false, true));
  report("layer", sum->GetName() + to_string(sum->GetNumInputSlots()) + to_string(x->GetNumConnections()));
  report("input", runtime->GetInputTensorInfo(net.id, 0) == pair);
  std::ostringstream watched;
  runtime->RegisterDebugCallback(net.id, [&](const LayerGuid&, unsigned int slot, ITensorHandle* tensor) {
    watched << slot << tensor->GetShape() << tensor->GetStrides()
            << static_cast<const float*>(tensor->Map())[0] << ' ';
    tensor->Unmap();
  });
  runtime->GetProfiler(net.id)->EnableProfiling(true);
  net.run("watched");
  report("debug callback", watched.str());
  std::ofstream profile("profile.json");
  runtime->GetProfiler(net.id)->Print(profile);
  runtime->GetProfiler(net.id)->EnableProfiling(false);

  report_throw<InvalidArgumentException>("no tensors", [&] { runtime->EnqueueWorkload(net.id, {}, {}); });
  report_throw<InvalidArgumentException>("unknown binding", [&] { runtime->GetInputTensorInfo(net.id, 9); });
  report("unload", runtime->UnloadNetwork(net.id));
  report("unload again", runtime->UnloadNetwork(net.id));
  report("profiler after unloading", runtime->GetProfiler(net.id) != nullptr);

  Net wrong;
  x = Net::join(wrong->AddFloorLayer(), {wrong.input(pair)}, floats({3}));
  wrong.add_outputs({x});
  report_throw<LayerValidationException>("wrong shape", [&] { wrong.load(); });
  report_throw<InvalidArgumentException>("same binding", [&] { wrong->AddInputLayer(0); });

  ConfigureLogging(true, false, LogSeverity::Warning);
  ARMNN_LOG(info) << "hidden";
  ARMNN_LOG(error) << "shown " << 1;
}
