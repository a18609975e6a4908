#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "armnn/INetwork.hpp"

namespace armnnDeserializer {

struct BindingPointInfo {
  armnn::LayerBindingId m_BindingId;
  armnn::TensorInfo m_TensorInfo;
};

class IDeserializer;
using IDeserializerPtr = std::unique_ptr<IDeserializer, void (*)(IDeserializer*)>;

// Reads .armnn files of any release into the layers of the last. A damaged one throws ParseException.
class MARQUET_ARMNN_API IDeserializer {
 public:
  static IDeserializer* CreateRaw() { return new IDeserializer; }
  static IDeserializerPtr Create() { return {CreateRaw(), &Destroy}; }
  static void Destroy(IDeserializer* deserializer) { delete deserializer; }

  armnn::INetworkPtr CreateNetworkFromBinary(const std::vector<uint8_t>& content);
  armnn::INetworkPtr CreateNetworkFromBinary(std::istream& content);

  // By the name of an input or output layer of the last network. The first argument has no meaning.
  BindingPointInfo GetNetworkInputBindingInfo(unsigned int, const std::string& name) const;
  BindingPointInfo GetNetworkOutputBindingInfo(unsigned int, const std::string& name) const;

 private:
  IDeserializer() = default;
  armnn::INetworkPtr read(std::string content);

  std::vector<std::pair<std::string, BindingPointInfo>> inputs_;
  std::vector<std::pair<std::string, BindingPointInfo>> outputs_;
};

}  // namespace armnnDeserializer
