#include "deserializer.hpp"

#include <sstream>

#include "armnn/LayerVisitorBase.hpp"
#include "armnnDeserializer/IDeserializer.hpp"
#include "armnnSerializer/ISerializer.hpp"
#include "marquet/error.hpp"

namespace marquet::fuzz {

void reserialize(std::string_view content) {
  const auto deserializer = armnnDeserializer::IDeserializer::Create();
  std::stringstream written;
  try {
    const armnn::INetworkPtr network =
        deserializer->CreateNetworkFromBinary({content.begin(), content.end()});
    armnn::LayerVisitorBase<armnn::VisitorNoThrowPolicy> visitor;
    network->Accept(visitor);
    const auto serializer = armnnSerializer::ISerializer::Create();
    serializer->Serialize(*network);
    serializer->SaveSerializedToStream(written);
  } catch (const armnn::Exception& error) {
    throw InvalidModel(error.what());
  }
  // An exception from here is no Error, and so counts as a finding.
  deserializer->CreateNetworkFromBinary(written);
}

}  // namespace marquet::fuzz
