#include "api/diagnostics/diagnostics.hpp"
#include "api/diagnostics/guarded_kernel.hpp"
#include "api/model.hpp"
#include "compile/select/routes.hpp"

namespace marquet {

struct Audit::Impl {
  ChosenBackend chosen;
};

Audit::Audit(const Options& options)
    : impl_(std::make_unique<Impl>(Impl{make_compiler(options).backends[0]})) {}
Audit::~Audit() = default;

std::string Audit::refusal(const Builder& builder) const {
  if (!impl_->chosen.backend) return impl_->chosen.reason;
  const Graph& graph = Builder::Impl::model_of(builder).graph;
  for (const Node& node : graph.nodes) {
    if (std::string reason = impl_->chosen.backend->refusal(graph, node); !reason.empty()) return reason;
  }
  return {};
}

bool Audit::is_reachable() const {
  if (!impl_->chosen.backend) return true;
  const std::vector<MemoryKindPtr> kinds = impl_->chosen.backend->memory_kinds();
  return kinds.empty() || std::ranges::any_of(kinds, [](const MemoryKindPtr& kind) {
           return marquet::is_reachable(kind->traits);
         });
}

Model Audit::build(const Builder& builder, const Options& options) {
  Compiler compiler = make_compiler(options);
  compiler.after_lowering = [](Selection& selection, const Compiler& own) {
    for (Task& task : selection.tasks) {
      if (task.backend == 0 && !task.is_window && !task.is_reference)
        guard_kernel(task.step, selection, task.backend, own);
    }
  };
  return make_model(Builder::Impl::model_of(builder), std::move(compiler));
}

}  // namespace marquet
