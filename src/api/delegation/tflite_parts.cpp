#include "api/delegation/tflite_parts.hpp"

#include <algorithm>

#include "api/model.hpp"
#include "compile/model/place.hpp"
#include "formats/tflite/parts.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {
namespace {

// By their addresses and sizes. Constants on the same StoredBytes share their packings.
using LentBytes = std::map<std::pair<const std::byte*, size_t>, std::shared_ptr<const StoredBytes>>;

ImportedModel import_lent(const TfliteParts::File& part, const Compiler& compiler, LentBytes& lent,
                          std::vector<tflite::Verdict>* survey = nullptr) {
  std::vector<std::shared_ptr<const StoredBytes>> external;
  for (const std::span<const std::byte> bytes : part.external) {
    auto& stored = lent[{bytes.data(), bytes.size()}];
    // They don't count as mapped, since they may lie on the heap, where dropped pages would be lost.
    if (!stored) {
      stored = std::make_shared<StoredBytes>(StoredBytes::Held(bytes.data(), [](const std::byte*) {}),
                                             std::ssize(bytes), StoredBytes::Origin());
    }
    external.push_back(stored);
  }
  ImportOptions options = import_options_of(compiler);
  options.signature = TfliteParts::kSignature;
  const FileBytes file = FileBytes::copy(std::as_bytes(std::span(part.bytes)));
  ImportedModel model = tflite::import_part(file, options, external, survey);
  file.seal();
  if (survey == nullptr && !model.unsupported.empty()) unsupported("{}", model.unsupported[0]);
  return model;
}

// Empty if a backend takes the node.
std::string refusal_by_all(const Graph& graph, const Node& node, const Compiler& compiler) {
  std::string reasons;
  for (const ChosenBackend& chosen : compiler.backends) {
    const std::string reason = chosen.backend ? chosen.backend->refusal(graph, node) : chosen.reason;
    if (reason.empty()) return {};
    reasons += formatted("{}{}: {}", reasons.empty() ? "" : "; ", chosen.name, reason);
  }
  return reasons;
}

}  // namespace

struct TfliteParts::Impl {
  Compiler compiler;  // Only its backends and options are used.
  LentBytes lent{};
  // The other parts are signatures of the first, which finds each in `next`.
  std::optional<Model> first{};
  std::shared_ptr<ImportedModel> next = std::make_shared<ImportedModel>();
  int64_t loads = 0;
};

TfliteParts::TfliteParts(const Options& options) : impl_(new Impl{make_compiler(options)}) {}
TfliteParts::~TfliteParts() = default;

std::vector<TfliteParts::Verdict> TfliteParts::survey(const File& file) const {
  const Compiler& compiler = impl_->compiler;
  LentBytes lent;
  std::vector<tflite::Verdict> imported;
  const Graph graph = import_lent(file, compiler, lent, &imported).graph;
  // The built-in backends run all that can be imported, though some of it only once it is simplified.
  const bool runs_all = std::ranges::any_of(compiler.backends, [](const ChosenBackend& chosen) {
    return chosen.name == "cpu" || chosen.name == "reference";
  });
  const std::vector<bool> folds =
      runs_all ? std::vector<bool>() : find_shape_arithmetic(graph, compiler.options.limits);
  std::vector<Verdict> verdicts;
  size_t next = 0;
  for (tflite::Verdict& verdict : imported) {
    for (; !runs_all && next < verdict.nodes; ++next) {
      const Node& node = graph.nodes[next];
      if (verdict.refusal.empty() && !node.outputs.empty() && !folds[node.outputs[0]])
        verdict.refusal = refusal_by_all(graph, node, compiler);
    }
    if (verdict.refusal.starts_with(verdict.kind + ": ")) verdict.refusal.erase(0, verdict.kind.size() + 2);
    verdicts.push_back({std::move(verdict.kind), std::move(verdict.refusal)});
  }
  return verdicts;
}

std::vector<TensorInfo> TfliteParts::outputs(const File& file) const {
  // The shared bytes may have been released, and restoring them is slow.
  LentBytes lent;
  const ImportedModel model = import_lent(file, impl_->compiler, lent);
  std::vector<TensorInfo> infos;
  infos.reserve(model.outputs.size());
  for (size_t i = 0; i < model.outputs.size(); ++i)
    infos.push_back(info_of(model.outputs[i].name, model.graph.type(model.graph.outputs[i])));
  return infos;
}

Model TfliteParts::load(const File& file) {
  ImportedModel model = import_lent(file, impl_->compiler, impl_->lent);
  if (impl_->first) {
    *impl_->next = std::move(model);
    return impl_->first->signature(formatted("{} {}", kSignature, ++impl_->loads));
  }
  model.with_signature = [next = impl_->next](const std::string&) { return std::exchange(*next, {}); };
  return impl_->first.emplace(
      make_model(std::move(model), {impl_->compiler.backends, impl_->compiler.options}));
}

std::vector<tflite::SubgraphPorts> TfliteParts::ports(std::span<const std::byte> file) {
  return tflite::subgraph_ports(file);
}

}  // namespace marquet
