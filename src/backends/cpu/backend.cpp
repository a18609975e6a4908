#include <algorithm>
#include <cstdlib>

#include "backend_api/builtin.hpp"
#include "backend_api/float16_storage.hpp"
#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/unequal_cores.hpp"
#include "backends/cpu/elementwise/translate.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/matmul/projections.hpp"
#include "backends/cpu/movement/copier.hpp"
#include "base/interruption.hpp"
#include "ops/geometry/attention.hpp"
#include "ops/graph_builder.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace cpu {
namespace {

bool lower_window(Lowering& lowering, const Target&, NodeId id) {
  const OpDef& op = *lowering.node(id).def;
  if (!op.is(kReshapes) && !op.is(kWindows)) return false;
  lowering.window(id);
  return true;
}

bool lower_product(Lowering& lowering, const Target& target, const ProductGroup& group) {
  const bool is_matmul = is_one_of(lowering.node(group.main()).op, {Op::kMatMul, Op::kMatMulInteger});
  return (is_matmul ? lower_matmul : lower_convolution)(lowering, target, group);
}

bool lower_bare_product(Lowering& lowering, const Target& target, NodeId id) {
  return is_product(lowering.node(id).op) &&
         lower_product(lowering, target, ProductGroup(lowering.graph(), id));
}

constexpr Lowerer* kLowerers[] = {
    // Convolutions and matrix products.
    lower_bare_product,

    // Other nodes with quantised operands.
    lower_quantized,

    // Everything else that has a kernel.
    lower_vector_ops,

    // What only rearranges memory.
    lower_window,
};

bool accepts_product(const Graph& graph, const ProductGroup& group) {
  const TensorType& result = graph.type(group.result);
  const ValueId residual = group.epilogue.operand(FusedOp::Kind::kResidual);
  return (group.prologue.empty() || result.rank() <= 4) &&
         (residual == kNone || graph.type(residual).shape == result.shape);
}

bool accepts_epilogue(const Graph& graph, const EpilogueGroup& group) {
  const Node& main = graph.nodes[group.main()];
  if (group.epilogue.find(FusedOp::Kind::kClamp) == nullptr)
    return is_one_of(main.op, {Op::kGroupNormalization, Op::kInstanceNormalization});
  return main.def->is(kElementwise) ||
         is_one_of(main.op, {Op::kRequantize, Op::kAveragePool, Op::kReduceMean, Op::kReduceSum});
}

bool lower_any_group(Lowering& lowering, const Target& target, const Group& group) {
  switch (group.kind) {
    case Group::Kind::kAttention:
      return lower_group(lowering, target, *group.as<AttentionGroup>());
    case Group::Kind::kElementwise:
      return lower_group(lowering, target, *group.as<ElementwiseGroup>());
    case Group::Kind::kLookup:
      return lower_group(lowering, target, *group.as<LookupGroup>());
    case Group::Kind::kNormalization:
      return lower_group(lowering, target, *group.as<NormalizationGroup>());
    case Group::Kind::kShuffle:
      return lower_group(lowering, target, *group.as<ShuffleGroup>());
    case Group::Kind::kProduct:
      return lower_product(lowering, target, *group.as<ProductGroup>());
    case Group::Kind::kProjections:
      return lower_projections(lowering, target, *group.as<ProjectionsGroup>());
    case Group::Kind::kEpilogue:
      break;
  }
  return false;
}

// Normalisations that have no kernel of their own, but whose parts do.
bool is_normalized_in_parts(const Graph& graph, const Node& node) {
  if (!is_one_of(node.op, {Op::kBatchNormalization, Op::kInstanceNormalization, Op::kGroupNormalization}))
    return false;
  const TensorType& type = graph.type(node.inputs[0]);
  const bool doubles = type.dtype == DType::kFloat64;
  return node.op == Op::kBatchNormalization ? !doubles || (type.ranked && type.rank() <= 2) : doubles;
}

Isa parse_isa(std::string_view name, std::string_view origin) {
  if (const std::optional<Isa> isa = isa_named(name)) return *isa;
  std::vector<std::string> names;
  for (const Isa isa : known_isas()) names.emplace_back(isa_name(isa));
  fail(Fault::kInvalidInput, "{} is {}, but this architecture's instruction sets are {}", origin,
       Quoted{name}, quoted_list(names));
}

Target target_of(const BackendSettings& settings) {
  // Their first calls read files and allocate, which a kernel may not.
  cache_sizes();
  has_slow_threads(settings.threads);
  Target target{.isa = machine_isas().back(), .threads = settings.threads, .precision = settings.precision};
  // The option wins over the environment.
  const char* variable = std::getenv("MARQUET_ISA");
  if (variable != nullptr && *variable != '\0' && !settings.options.contains("isa"))
    target.isa = parse_isa(variable, "MARQUET_ISA");
  for (const auto& [key, value] : settings.options) {
    if (key == "isa") {
      target.isa = parse_isa(value, "the cpu backend's option \"isa\"");
    } else if (key != "winograd") {
      fail(Fault::kInvalidInput, "the cpu backend has no option {}, only \"isa\" and \"winograd\"",
           Quoted{key});
    } else if (value == "0" || value == "1") {
      target.winograd = value == "1";
    } else {
      fail(Fault::kInvalidInput, "the cpu backend's option \"winograd\" is {}, but must be 0 or 1",
           Quoted{value});
    }
  }
  return target;
}

class CpuBackend final : public Backend, public Float16Storage {
 public:
  explicit CpuBackend(const BackendSettings& settings) : target_(target_of(settings)) {}

  std::string name() const override { return "cpu"; }

  std::string refusal(const Graph& graph, const Node& node) const override {
    return reference_refusal(graph, node);
  }

  bool prefers_float32() const override { return true; }
  bool resizes() const override { return true; }

  std::vector<ValueId> rewrite(GraphBuilder& builder, const Node& node) const override {
    if (is_normalized_in_parts(builder.graph(), node)) return node.def->decompose(builder, node);
    if (node.op != Op::kAttention) return {};
    // The fused step never holds all the scores, which a fourth output asks for.
    return node.outputs.size() > 3 ? node.def->decompose(builder, node)
                                   : build_joined_attention(builder, node);
  }

  bool takes_groups() const override { return true; }

  bool accepts(const Graph& graph, const Group& group) const override {
    if (const auto* product = group.as<ProductGroup>()) return accepts_product(graph, *product);
    if (const auto* shared = group.as<ProjectionsGroup>())
      return accepts_projections(graph, target_, *shared);
    if (const auto* with_epilogue = group.as<EpilogueGroup>()) return accepts_epilogue(graph, *with_epilogue);
    if (const auto* attention = group.as<AttentionGroup>()) return attention->scores.size() <= kMostScoreOps;
    return group.kind != Group::Kind::kElementwise || can_translate(graph, group.nodes);
  }

  std::vector<ValueId> float16_values(const Lowering& lowering) const override {
    return float16_regions(lowering, target_);
  }

  void lower(Lowering& lowering) override {
    for (const NodeId id : lowering.nodes()) {
      if (!lowering.is_open(id)) continue;
      check_interruption();
      const Group* group = lowering.group(id);
      if (group != nullptr && lower_any_group(lowering, target_, *group)) continue;
      const auto takes = [&](Lowerer* lowerer) { return lowerer(lowering, target_, id); };
      if (std::none_of(std::begin(kLowerers), std::end(kLowerers), takes)) lowering.leave(id);
    }
  }

  std::unique_ptr<Kernel> copy_kernel(const StridedCopy& copy) override {
    return make_copy_kernel(target_, copy);
  }

 private:
  Target target_;
};

}  // namespace

std::string kernel_name(std::string_view stem, Isa isa) { return formatted("{}_{}", stem, isa_name(isa)); }

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const BackendSettings& settings) {
  return std::make_unique<cpu::CpuBackend>(settings);
}

}  // namespace marquet
