#include "backend_api/builtin.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

class ReferenceBackend final : public Backend {
 public:
  std::string name() const override { return "reference"; }

  std::string refusal(const Graph& graph, const Node& node) const override {
    return reference_refusal(graph, node);
  }

  bool resizes() const override { return true; }

  void lower(Lowering& lowering) override {
    for (const NodeId id : lowering.nodes()) {
      const OpDef& def = *lowering.node(id).def;
      if (def.is(kReshapes) || (def.is(kWindows) && def.op != Op::kTranspose)) {
        lowering.window(id);
      } else {
        lowering.leave(id);
      }
    }
  }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(const BackendSettings& settings) {
  if (!settings.options.empty()) {
    fail(Fault::kInvalidInput, "the reference backend has no option {}",
         Quoted{settings.options.begin()->first});
  }
  return std::make_unique<ReferenceBackend>();
}

}  // namespace marquet
