#include <algorithm>
#include <cstdlib>

#include "backend_api/builtin.hpp"
#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/movement/copier.hpp"
#include "base/interruption.hpp"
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

constexpr Lowerer* kLowerers[] = {
    // Quantised operands.
    lower_quantized,

    // Attention, which starts with a product.
    lower_attention,

    // Float convolutions and matrix products.
    lower_convolution,
    lower_matmul,

    // Everything else that has a kernel.
    lower_vector_ops,

    // What only rearranges memory.
    lower_window,
};

Isa parse_isa(std::string_view name, std::string_view origin) {
  if (const std::optional<Isa> isa = isa_named(name)) return *isa;
  std::vector<std::string> names;
  for (const Isa isa : known_isas()) names.emplace_back(isa_name(isa));
  fail(Fault::kInvalidInput, origin, " is ", Quoted{name}, ", but this architecture's instruction sets are ",
       quoted_list(names));
}

Target target_of(const BackendSettings& settings) {
  Target target{.isa = machine_isas().back(), .threads = settings.threads, .precision = settings.precision};
  // The option wins over the environment.
  const char* variable = std::getenv("MARQUET_ISA");
  if (variable != nullptr && *variable != '\0' && !settings.options.contains("isa"))
    target.isa = parse_isa(variable, "MARQUET_ISA");
  for (const auto& [key, value] : settings.options) {
    if (key == "isa") {
      target.isa = parse_isa(value, "the cpu backend's option \"isa\"");
    } else if (key != "winograd") {
      fail(Fault::kInvalidInput, "the cpu backend has no option ", Quoted{key},
           ", only \"isa\" and \"winograd\"");
    } else if (value == "0" || value == "1") {
      target.winograd = value == "1";
    } else {
      fail(Fault::kInvalidInput, "the cpu backend's option \"winograd\" is ", Quoted{value},
           ", but must be 0 or 1");
    }
  }
  return target;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const BackendSettings& settings) : target_(target_of(settings)) {}

  std::string name() const override { return "cpu"; }

  std::string refusal(const Graph& graph, const Node& node) const override {
    return reference_refusal(graph, node);
  }

  bool prefers_float32() const override { return true; }
  bool resizes() const override { return true; }

  void lower(Lowering& lowering) override {
    for (const NodeId id : lowering.nodes()) {
      if (!lowering.is_open(id)) continue;
      check_interruption();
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

std::string kernel_name(std::string_view stem, Isa isa) { return cat(stem, "_", isa_name(isa)); }

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const BackendSettings& settings) {
  return std::make_unique<cpu::CpuBackend>(settings);
}

}  // namespace marquet
