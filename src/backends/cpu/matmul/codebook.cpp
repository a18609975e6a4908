// CodebookMatMul. The codes are read where they lie, and a few columns at a time become floats in the cache.

#include "ops/geometry/codebook.hpp"

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/matmul/matmul_step.hpp"

namespace marquet::cpu {
namespace {

using Role = MatMulRecipe::Role;

enum Input : uint8_t { kTokens, kCodes, kScales };

class CodebookMultiplier final : public Multiplier {
 public:
  CodebookMultiplier(const GemmKernels& kernels, const Node& node)
      : Multiplier({.name = "matmul_codebook",
                    .isa = kernels.isa,
                    .lanes = kernels.lanes,
                    .panel = kernels.panel,
                    .expands_b = true}),
        kernels_(kernels),
        codebook_(node) {}

  int64_t packed_bytes(int64_t, int64_t) const override { return 0; }
  int64_t scratch_bytes(Extent, int64_t depth) const override {
    return 2 * kernels_.panel * depth * int64_t{sizeof(float)};
  }

  void multiply(const MatMulBlock& block) const override {
    // Up to here, rows don't repay the packing of a panel.
    constexpr int64_t kMostVectorRows = 3;
    // As many columns as a product with a vector sums side by side.
    constexpr int64_t kVectorColumns = 4;
    const bool packs = block.rows > kMostVectorRows;
    const int64_t width = packs ? kernels_.panel : kVectorColumns;
    const Rows<const float> a = block.a.rows<const float>();
    auto* const decoded = reinterpret_cast<float*>(block.scratch);
    float* const packed = decoded + kernels_.panel * block.depth;
    for (int64_t first = 0; first < block.columns; first += width) {
      const MatrixSource b{.data = decoded,
                           .depth = block.depth,
                           .columns = std::min(width, block.columns - first),
                           .depth_stride = 1,
                           .column_stride = block.depth};
      codebook_.decode(block.frame.input<uint8_t>(kCodes), block.frame.input<float>(kScales),
                       (block.first_column + first) * b.depth, b.columns * b.depth, decoded);
      const Rows<float> c = block.float_c().from(0, first);
      if (packs) {
        kernels_.pack_panel(b, packed);
        multiply_rows(kernels_, {.a = a, .rows = block.rows, .b = {packed, b.depth, b.columns}, .c = c});
        continue;
      }
      for (int64_t row = 0; row < block.rows; ++row)
        kernels_.multiply_vector(a.from(row, 0).data, b, c.from(row, 0).data);
    }
  }

 private:
  const GemmKernels& kernels_;
  Codebook codebook_;
};

}  // namespace

bool lower_codebook_matmul(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId a = node.inputs[kTokens];
  const ValueId c = node.outputs[0];
  if (node.integer("transpose_b") == 0 || !is_f32(lowering, a) || !is_f32(lowering, c) ||
      !is_f32(lowering, node.inputs[kScales]))
    return false;
  const GemmKernels& kernels = gemm_kernels(target.isa);
  const auto recipe = std::make_shared<MatMulRecipe>();
  recipe->multiplier = std::make_shared<CodebookMultiplier>(kernels, node);
  recipe->threads = target.threads;
  constexpr MatrixAxes kMatrix{.row = 0, .column = 1};
  recipe->operands[Role::kA] = {.index = kTokens, .axes = kMatrix, .element_bytes = sizeof(float)};
  recipe->operands[Role::kB] = {.index = kCodes, .axes = {.column = 0}, .element_bytes = 1};
  recipe->operands[Role::kC] = {.axes = kMatrix, .element_bytes = sizeof(float)};
  Step step{.nodes = {id}, .inputs = {{a}, {node.inputs[kCodes]}, {node.inputs[kScales]}}, .outputs = {{c}}};
  return add_step(lowering, std::move(step), recipe->multiplier->traits().name, kernels.isa,
                  [recipe, a, c](const Shapes& shapes) {
                    return make_matmul_kernel(recipe, recipe->sizes(shapes.of(a), shapes.of(c)));
                  });
}

}  // namespace marquet::cpu
