#include "conformance/form.hpp"

#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

using Rounding = Quantization::Rounding;

// Those that TFLite's converter and ONNX Runtime's quantiser write.
std::vector<Weights> weights_for(DType dtype, Rounding rounding) {
  std::vector<Weights> all{Weights::kPerChannel, Weights::kPerTensor};
  if (dtype == DType::kInt16) return all;
  all.push_back(Weights::kAsymmetricPerTensor);
  if (rounding == Rounding::kOnnx) all.push_back(Weights::kAsymmetricPerChannel);
  return all;
}

}  // namespace

std::vector<Form> all_forms(bool has_weights, Layouts layouts) {
  std::vector<Form> forms;
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kInt8, DType::kUint8, DType::kInt16}) {
    for (const bool channels_last : {true, false}) {
      if (!channels_last && layouts == Layouts::kOne) continue;
      Form form{.dtype = dtype, .channels_last = channels_last, .symmetric = dtype == DType::kInt16};
      if (!form.is_quantized()) {
        forms.push_back(form);
        continue;
      }
      for (const Rounding rounding : {Rounding::kTflite, Rounding::kOnnx}) {
        form.rounding = rounding;
        for (const Weights weights :
             has_weights ? weights_for(dtype, rounding) : std::vector{Weights::kPerChannel}) {
          form.weights = weights;
          forms.push_back(form);
        }
      }
    }
  }
  return forms;
}

std::string layout_name(const Form& form, Layouts layouts) {
  if (layouts == Layouts::kOne) return {};
  if (layouts == Layouts::kChannels) return form.channels_last ? "channels-last" : "channels-first";
  return form.channels_last ? "transpose_b" : "not transposed";
}

std::string rounding_name(const Form& form) {
  if (!form.is_quantized()) return {};
  return form.rounding == Rounding::kOnnx ? "ONNX" : "TFLite";
}

std::string weights_name(const Form& form) {
  constexpr const char* kNames[] = {"per channel", "per tensor", "per tensor with a zero point",
                                    "per channel with zero points"};
  return form.is_quantized() ? kNames[static_cast<int>(form.weights)] : "";
}

std::vector<std::string> phrases_of(const Concessions& concessions) {
  std::vector<std::string> phrases;
  if (concessions.batch_of_one) phrases.emplace_back("a batch of 1");
  if (concessions.channel_multiple > 1)
    phrases.push_back(formatted("channels in multiples of {}", concessions.channel_multiple));
  if (concessions.equal_scales) phrases.emplace_back("equal scales");
  return phrases;
}

}  // namespace marquet::cli::conformance
