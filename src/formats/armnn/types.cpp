#include "formats/armnn/types.hpp"

#include "base/message.hpp"

namespace marquet::armnn {

DType dtype_of(ElementType type) {
  switch (type) {
    case ElementType::kBFloat16:
      return DType::kBfloat16;
    case ElementType::kFloat16:
      return DType::kFloat16;
    case ElementType::kFloat32:
      return DType::kFloat32;
    case ElementType::kSigned32:
      return DType::kInt32;
    case ElementType::kSigned64:
      return DType::kInt64;
    case ElementType::kBoolean:
      return DType::kBool;
    case ElementType::kQAsymmU8:
      return DType::kUint8;
    case ElementType::kQSymmS16:
      return DType::kInt16;
    case ElementType::kQAsymmS8:
    case ElementType::kQSymmS8:
      return DType::kInt8;
  }
  invalid("a tensor has the unknown type {}", static_cast<int>(type));
}

TensorType type_of(const Info& info) {
  const DType dtype = dtype_of(info.type);
  TensorType type = info.shape ? TensorType(dtype, *info.shape) : TensorType(dtype);
  if (dtype != DType::kUint8 && dtype != DType::kInt8 && dtype != DType::kInt16) return type;
  require(!info.scales.empty(), "a quantised tensor has no scale");
  // Arm NN's accelerated backends use TFLite's fixed-point arithmetic too.
  Quantization quantization{.scales = info.scales, .rounding = Quantization::Rounding::kTflite};
  quantization.zero_points.assign(info.scales.size(), info.offset);
  if (info.scales.size() > 1) quantization.axis = info.axis.value_or(0);
  type.quantization = std::make_shared<const Quantization>(std::move(quantization));
  return type;
}

}  // namespace marquet::armnn
