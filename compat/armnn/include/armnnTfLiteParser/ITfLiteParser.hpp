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

namespace armnnTfLiteParser {

using BindingPointInfo = armnn::BindingPointInfo;

class ITfLiteParser;
using ITfLiteParserPtr = std::unique_ptr<ITfLiteParser, void (*)(ITfLiteParser*)>;

// The queries are about the model parsed last. Its other subgraphs are bodies of the first, so it counts as
// one.
class MARQUET_ARMNN_API ITfLiteParser {
 public:
  // Whatever these say, shapes are inferred, and an operator that Marquet lacks is a ParseException.
  struct TfLiteParserOptions {
    bool m_AllowExpandedDims = false;
    bool m_StandInLayerForUnsupported = false;
    bool m_InferAndValidate = false;
  };

  static ITfLiteParser* CreateRaw(const armnn::Optional<TfLiteParserOptions>& = armnn::EmptyOptional()) {
    return new ITfLiteParser;
  }
  static ITfLiteParserPtr Create(
      const armnn::Optional<TfLiteParserOptions>& options = armnn::EmptyOptional()) {
    return {CreateRaw(options), &Destroy};
  }
  static void Destroy(ITfLiteParser* parser) { delete parser; }

  armnn::INetworkPtr CreateNetworkFromBinaryFile(const char* path);
  armnn::INetworkPtr CreateNetworkFromBinary(const std::vector<uint8_t>& content);

  size_t GetSubgraphCount() const { return model_ ? 1 : 0; }
  std::vector<std::string> GetSubgraphInputTensorNames(size_t subgraph) const;
  std::vector<std::string> GetSubgraphOutputTensorNames(size_t subgraph) const;
  BindingPointInfo GetNetworkInputBindingInfo(size_t subgraph, const std::string& name) const;
  BindingPointInfo GetNetworkOutputBindingInfo(size_t subgraph, const std::string& name) const;

 private:
  ITfLiteParser() = default;
  std::shared_ptr<const armnn::detail::ParsedModel> model_;
};

}  // namespace armnnTfLiteParser
