#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "armnn/INetwork.hpp"

namespace armnn {
namespace detail {
struct ParsedModel;
}  // namespace detail
}  // namespace armnn

namespace armnnOnnxParser {

using BindingPointInfo = armnn::BindingPointInfo;

class IOnnxParser;
using IOnnxParserPtr = std::unique_ptr<IOnnxParser, void (*)(IOnnxParser*)>;

// The queries are about the model parsed last.
class MARQUET_ARMNN_API IOnnxParser {
 public:
  static IOnnxParser* CreateRaw() { return new IOnnxParser; }
  static IOnnxParserPtr Create() { return {CreateRaw(), &Destroy}; }
  static void Destroy(IOnnxParser* parser) { delete parser; }

  // `shapes` must have each input whose sizes the model leaves open.
  armnn::INetworkPtr CreateNetworkFromBinaryFile(
      const char* path, const std::map<std::string, armnn::TensorShape>& shapes = {});
  armnn::INetworkPtr CreateNetworkFromBinary(const std::vector<uint8_t>& content,
                                             const std::map<std::string, armnn::TensorShape>& shapes = {});
  // These take protobuf's text format.
  armnn::INetworkPtr CreateNetworkFromTextFile(const char* path,
                                               const std::map<std::string, armnn::TensorShape>& shapes = {});
  armnn::INetworkPtr CreateNetworkFromString(const std::string& text,
                                             const std::map<std::string, armnn::TensorShape>& shapes = {});

  BindingPointInfo GetNetworkInputBindingInfo(const std::string& name) const;
  BindingPointInfo GetNetworkOutputBindingInfo(const std::string& name) const;

 private:
  IOnnxParser() = default;
  std::shared_ptr<const armnn::detail::ParsedModel> model_;
};

}  // namespace armnnOnnxParser
