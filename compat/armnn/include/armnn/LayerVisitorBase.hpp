#pragma once

#include "armnn/ILayerVisitor.hpp"

namespace armnn {

struct VisitorThrowingPolicy {
  static void Apply(const std::string& message = "") { throw UnimplementedException(message); }
};
struct VisitorNoThrowPolicy {
  static void Apply(const std::string&) {}
};

// Leaves each kind that is not overridden to the policy.
template <class Policy>
class LayerVisitorBase : public ILayerVisitor {
 public:
#define X(kind, ...) \
  void Visit##kind##Layer(const IConnectableLayer*, __VA_ARGS__) override { Policy::Apply(__func__); }
  MARQUET_ARMNN_VISITS(X)
  X(Concat, const OriginsDescriptor&, const char*)
#undef X
};

}  // namespace armnn
