#include "backends/cpu/float16/multiplier.hpp"

#include "backends/cpu/float16/products.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

class HalfMultiplier final : public Multiplier {
 public:
  HalfMultiplier(const HalfProducts& products, int64_t depth, std::shared_ptr<const void> weights, DType a,
                 DType c)
      : Multiplier({.name = "matmul_f16",
                    .isa = products.halves.isa,
                    .lanes = kHalfLanes,
                    .panel = kHalfPanel,
                    .a_bytes = sizeof(Half),
                    .b_bytes = sizeof(Half),
                    .pass_depth = depth,
                    .overwrites_residual = true},
                   std::move(weights)),
        products_(products),
        segments_(depth),
        reads_floats_(a == DType::kFloat32),
        writes_floats_(c == DType::kFloat32) {}

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return checked_mul(HalfProducts::packed_size(depth, columns), sizeof(Half));
  }

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    return reads_floats_ ? block.rows * depth * traits().a_bytes : 0;
  }

  void multiply(const MatMulBlock& block) const override {
    Rows<const Half> a = block.a.rows<const Half>();
    if (reads_floats_) {
      auto* const rounded = reinterpret_cast<Half*>(block.scratch);
      products_.halves.stage_floats(block.a.rows<const float>(), {rounded, block.depth}, block.rows,
                                    block.depth, {});
      a = {rounded, block.depth};
    }
    const Half* a_rows[kMaxBlockRows];
    for (int64_t r = 0; r < block.rows; ++r) a_rows[r] = a.data + r * a.stride;
    const HalfProduct product{
        .a_rows = a_rows,
        .rows = block.rows,
        .segments = segments_.data(),
        .depth = block.depth,
        .b = reinterpret_cast<const Half*>(block.b.data) + block.first_column * block.depth,
        .columns = block.columns};
    const Epilogue& epilogue = block.epilogue;
    if (writes_floats_) return products_.multiply(product, block.float_c(), epilogue);
    products_.multiply(product,
                       Rows<Half>{reinterpret_cast<Half*>(block.c.data), block.c.stride / traits().a_bytes},
                       {.bias = epilogue.bias, .activation = epilogue.activation, .slopes = epilogue.slopes});
  }

 private:
  HalfProducts products_;
  DepthSegments segments_;
  bool reads_floats_;
  bool writes_floats_;
};

}  // namespace

MultiplierPtr half_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b, DType a,
                              DType c) {
  const HalfProducts products(target.isa);
  const int64_t size = HalfProducts::packed_size(b.depth, b.columns);
  const auto pack_all = [b, size, products, threads = Threads(target.threads)](const float* weights,
                                                                               float* packed) {
    for (int64_t i = 0; i < b.count; ++i) {
      products.pack(
          {weights + i * b.depth * b.columns, b.depth, b.columns, b.depth_stride(), b.column_stride()},
          packed + i * size, threads);
    }
  };
  return std::make_shared<HalfMultiplier>(
      products, b.depth,
      pack_halves(lowering, target.isa, b.value, formatted("matmul_f16 {}", b.tag()),
                  checked_mul(b.count, size), pack_all, true),
      a, c);
}

}  // namespace marquet::cpu
