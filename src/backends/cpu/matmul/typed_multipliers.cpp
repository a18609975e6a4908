#include "backends/cpu/matmul/typed_multipliers.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/microkernels/typed_gemm.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

const TypedKernels& kernels_for(Isa cap, DType dtype) {
  const TypedGemmKernels& all = typed_gemm_kernels(cap);
  if (dtype_size(dtype) == sizeof(float)) return is_integer(dtype) ? all.int32 : all.float32;
  return is_integer(dtype) ? all.int64 : all.float64;
}

class TypedMultiplier final : public Multiplier {
 public:
  TypedMultiplier(Isa cap, DType dtype, bool packs, const std::shared_ptr<const void>& weights = nullptr)
      : Multiplier(traits_of(cap, dtype, packs, weights != nullptr), weights),
        kernels_(kernels_for(cap, dtype)),
        shift_(std::countr_zero(static_cast<unsigned>(dtype_size(dtype)))),
        packs_(packs) {}

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return packs_ ? checked_mul(depth, round_up(columns, kernels_.lanes) << shift_) : 0;
  }

  void pack(const Frame&, const StoredMatrix& b, Extent extent, uint8_t* packed,
            Threads threads) const override {
    pack_matrix(b, extent, packed, threads);
  }

  void pack_matrix(const StoredMatrix& b, Extent extent, uint8_t* packed, Threads threads) const {
    packing_threads(extent.rows * extent.columns, threads)
        .for_each(divide_up(extent.columns, kernels_.panel), [&](int64_t index, int) {
          const int64_t first = index * kernels_.panel;
          kernels_.pack_panel(matrices(b, first), extent.rows,
                              std::min<int64_t>(kernels_.panel, extent.columns - first),
                              packed + (first * extent.rows << shift_));
        });
  }

  void multiply(const MatMulBlock& block) const override {
    (packs_ ? kernels_.multiply_packed : kernels_.multiply_unpacked)(
        {.a = matrices(block.a),
         .b = packs_ ? Matrices{.data = block.b.data + (block.first_column * block.depth << shift_)}
                     : matrices(block.b, block.first_column),
         .addend = matrices(block.addend),
         .c = block.c.data,
         .c_row = block.c.stride >> shift_,
         .c_matrix = block.c_matrix_stride >> shift_,
         .count = block.count,
         .rows = block.rows,
         .depth = block.depth,
         .columns = block.columns});
  }

 private:
  static Traits traits_of(Isa cap, DType dtype, bool packs, bool is_constant) {
    const TypedKernels& kernels = kernels_for(cap, dtype);
    const auto bytes = static_cast<int64_t>(dtype_size(dtype));
    const char* method = is_constant ? "matmul" : packs ? "matmul_unpacked" : "matmul_small";
    return {.name = formatted("{}_{}{}", method, is_integer(dtype) ? "i" : "f", 8 * bytes),
            .isa = typed_gemm_kernels(cap).isa,
            .lanes = kernels.lanes,
            .panel = kernels.panel,
            .a_bytes = bytes,
            .b_bytes = bytes,
            .reads_strided_depth = true,
            .reads_strided_columns = true,
            .adds_stored = true,
            .takes_batches = !packs};
  }

  Matrices matrices(const StoredMatrix& x, int64_t first_column = 0) const {
    return {.data = x.data + first_column * x.column_stride,
            .row = x.row_stride >> shift_,
            .column = x.column_stride >> shift_,
            .matrix = x.matrix_stride >> shift_};
  }

  const TypedKernels& kernels_;
  int shift_;  // From elements to bytes.
  bool packs_;
};

}  // namespace

bool has_typed_multipliers(DType dtype) {
  return dtype == DType::kFloat64 || (is_integer(dtype) && dtype_size(dtype) >= sizeof(int32_t));
}

MultiplierPtr typed_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b) {
  const DType dtype = lowering.type(b.value).dtype;
  const auto computed = std::make_shared<TypedMultiplier>(target.isa, dtype, true);
  const Constant* constant = lowering.constant(b.value);
  if (constant == nullptr || constant->encoding() != Encoding::kPlain) return computed;
  const auto weights = lowering.packed<void>({b.value}, formatted("typed matmul {}", b.tag()), [&] {
    const int64_t element = computed->traits().b_bytes;
    const int64_t bytes = computed->packed_bytes(b.depth, b.columns);
    std::shared_ptr<void> packed = allocate_weights(checked_mul(b.count, bytes));
    const ConstantReader reader(*constant);
    for (int64_t i = 0; i < b.count; ++i) {
      computed->pack_matrix(
          {.data = reinterpret_cast<const uint8_t*>(reader.stored()) + i * b.depth * b.columns * element,
           .row_stride = b.depth_stride() * element,
           .column_stride = b.column_stride() * element},
          {b.depth, b.columns}, static_cast<uint8_t*>(packed.get()) + i * bytes, Threads(target.threads));
    }
    constant->drop_pages();
    return packed;
  });
  return std::make_shared<TypedMultiplier>(target.isa, dtype, true, weights);
}

MultiplierPtr in_place_multiplier(const Target& target, DType dtype) {
  return std::make_shared<TypedMultiplier>(target.isa, dtype, false);
}

}  // namespace marquet::cpu
