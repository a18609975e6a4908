// Descriptors, infos and constants as the plain records that files and the translation use, and back.
#pragma once

#include "armnn/Descriptors.hpp"
#include "armnn/LstmParams.hpp"
#include "formats/armnn/network.hpp"

namespace armnn::detail {

namespace format = marquet::armnn;

LayerType type_of(format::Kind kind);

// The descriptor is of the class that goes with the type.
format::Layer record_of(LayerType type, const BaseDescriptor& descriptor, const char* name);
std::shared_ptr<const BaseDescriptor> descriptor_of(const format::Layer& record);

format::Info record_of(const TensorInfo& info);
TensorInfo tensor_info(const format::Info& record);

// Copies the elements.
format::Weights record_of(const ConstTensor& tensor);
// On the record's own bytes.
ConstTensor tensor_of(const format::Weights& record);

// An LSTM's tensor by its name in a record.
struct LstmTensor {
  std::string_view name;
  const ConstTensor* LstmInputParams::* member;
};
// In the order in which a strategy is shown them.
std::span<const LstmTensor> lstm_tensors();

}  // namespace armnn::detail
