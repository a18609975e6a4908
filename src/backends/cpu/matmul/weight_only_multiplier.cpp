// Products of floats and of weights that stay quantised, from the file to the kernel.

#include <algorithm>

#include "backends/cpu/matmul/quantized_panels.hpp"
#include "backends/cpu/microkernels/block_gemm.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

using PanelsPtr = std::shared_ptr<const QuantizedPanels>;

class QuantizedPanelMultiplier : public Multiplier {
 public:
  int64_t packed_bytes(int64_t, int64_t columns) const override {
    return divide_up(columns, panels_.panel) * panels_.format.panel_bytes;
  }

  void read_column(Extent, int64_t column, DType, void* to) const override {
    panels_.read_column(column, static_cast<float*>(to));
  }

 protected:
  QuantizedPanelMultiplier(Traits traits, const PanelsPtr& panels)
      : Multiplier(std::move(traits), {panels, panels->memory.get()}), panels_(*panels) {}

  const QuantizedPanels& panels() const { return panels_; }

  // Has `multiply` do the block, and then the rest of its epilogue.
  template <class Input>
  void multiply_by(void (*multiply)(const QuantizedProduct<Input>&), const GemmKernels& floats, Input a,
                   const MatMulBlock& block) const {
    Epilogue rest = block.epilogue;
    multiply({.format = panels_.format,
              .a = a,
              .rows = block.rows,
              .b = panels_.block_at(0, block.first_column),
              .columns = block.columns,
              .bias = std::exchange(rest.bias, nullptr),
              .addend = std::exchange(rest.residual, {}),
              .c = block.float_c()});
    floats.finish(block.float_c(), block.rows, block.columns, rest);
  }

 private:
  const QuantizedPanels& panels_;
};

// In float32. A few rows multiply the codes in registers. More share panels that are expanded into the cache.
class WeightOnlyMultiplier final : public QuantizedPanelMultiplier {
 public:
  WeightOnlyMultiplier(Isa isa, const PanelsPtr& panels)
      : QuantizedPanelMultiplier({.name = "matmul_weight_only",
                                  .isa = gemm_kernels(isa).isa,
                                  .lanes = gemm_kernels(isa).lanes,
                                  .panel = gemm_kernels(isa).panel,
                                  .expands_b = true,
                                  .overwrites_residual = true,
                                  .reads_columns = true},
                                 panels),
        floats_(gemm_kernels(isa)),
        kernels_(weight_only_kernels(isa)),
        // As many as stay in the cache while the rows go by.
        expanded_columns_(
            floats_.panel *
            std::max<int64_t>(cache_sizes().l2 / 4 / (panels->format.depth * floats_.panel * sizeof(float)),
                              1)) {}

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    if (block.rows <= kMostVectorRows) return 0;
    return std::min(expanded_columns_, round_up(block.columns, floats_.panel)) * depth * sizeof(float);
  }

  void multiply(const MatMulBlock& block) const override {
    const Rows<const float> a = block.a.rows<const float>();
    if (block.rows <= kMostVectorRows) return multiply_by(kernels_.multiply, floats_, a, block);
    auto* const expanded = reinterpret_cast<float*>(block.scratch);
    for (int64_t first = 0; first < block.columns; first += expanded_columns_) {
      const int64_t columns = std::min(expanded_columns_, block.columns - first);
      expand(block.first_column + first, columns, expanded);
      multiply_rows(floats_, {.a = a,
                              .rows = block.rows,
                              .b = {expanded, block.depth, columns},
                              .c = block.float_c().from(0, first),
                              .epilogue = block.epilogue.from(0, first)});
    }
  }

 private:
  // Up to here, a row does better to read the codes than to wait for them to be expanded.
  static constexpr int64_t kMostVectorRows = 2;

  // As `pack` would write these columns' real numbers.
  void expand(int64_t first, int64_t columns, float* to) const {
    for (int64_t n = 0; n < columns; n += kernels_.panel) {
      const int64_t start = n - n % floats_.panel;
      const int64_t width = round_up(std::min<int64_t>(floats_.panel, columns - start), floats_.lanes);
      kernels_.expand_panel(panels().format, panels().block_at(0, first + n), columns - n,
                            {to + start * panels().format.depth + n - start, width});
    }
  }

  const GemmKernels& floats_;
  const WeightOnlyKernels& kernels_;
  int64_t expanded_columns_;
};

// In integers, on rows that are rounded to int8 in blocks.
class BlockMultiplier final : public QuantizedPanelMultiplier {
 public:
  BlockMultiplier(const BlockGemmKernels& kernels, const PanelsPtr& panels)
      : QuantizedPanelMultiplier({.name = "matmul_blocks_i8",
                                  .isa = kernels.isa,
                                  .lanes = kernels.lanes,
                                  .panel = static_cast<int>(panels->panel),
                                  .a_bytes = 1,
                                  .b_bytes = 1,
                                  .pass_depth = panels->format.depth,
                                  .depth_per_operation = 2,
                                  .overwrites_residual = true,
                                  .reads_columns = true,
                                  .prepared_form = form_for(panels->format)},
                                 panels),
        floats_(gemm_kernels(kernels.isa)),
        kernels_(kernels) {}

  int64_t prepared_bytes(int64_t rows) const override {
    return kernels_.quantized_bytes(panels().format, rows);
  }

  void prepare(Rows<const float> a, int64_t rows, uint8_t* prepared) const override {
    kernels_.quantize(panels().format, a, rows, prepared);
  }

  void multiply(const MatMulBlock& block) const override {
    multiply_by(kernels_.multiply, floats_, block.a.data, block);
  }

 private:
  static std::string form_for(const QuantizedPanelFormat& format) {
    return formatted("{} {} {}", format.bits, format.block_size,
                     format.has_zero_points ? -1 : int{format.zero_point});
  }

  const GemmKernels& floats_;
  const BlockGemmKernels& kernels_;
};

}  // namespace

MultiplierPtr constant_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b,
                                  bool may_quantize_a) {
  const PanelsPtr panels = quantized_panels(lowering, target, b);
  if (!panels) return float_multiplier(lowering, target, b);
  const BlockGemmKernels* integers = block_gemm_kernels(target.isa);
  if (may_quantize_a && integers != nullptr && panels->format.block_size % kShortestRun == 0)
    return std::make_shared<BlockMultiplier>(*integers, panels);
  return std::make_shared<WeightOnlyMultiplier>(target.isa, panels);
}

}  // namespace marquet::cpu
