#pragma once

#include <iosfwd>
#include <memory>
#include <string>

#include "armnn/INetwork.hpp"

namespace armnnSerializer {

class ISerializer;
using ISerializerPtr = std::unique_ptr<ISerializer, void (*)(ISerializer*)>;

// Writes .armnn files. One whose layers 20.08 has can be read by that release too.
class MARQUET_ARMNN_API ISerializer {
 public:
  static ISerializer* CreateRaw() { return new ISerializer; }
  static ISerializerPtr Create() { return {CreateRaw(), &Destroy}; }
  static void Destroy(ISerializer* serializer) { delete serializer; }

  // Throws for a parser's network, and for whatever the format can't hold.
  void Serialize(const armnn::INetwork& network);
  // False if nothing has been serialised, or the stream fails.
  bool SaveSerializedToStream(std::ostream& out) const;

 private:
  ISerializer() = default;
  std::shared_ptr<const char> bytes_;
  size_t size_ = 0;
};

}  // namespace armnnSerializer
