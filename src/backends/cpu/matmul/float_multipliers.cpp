#include <algorithm>
#include <cstring>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/float16/multiplier.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/matmul/short_weights.hpp"
#include "base/message.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

MatrixSource source_of(const StoredMatrix& b, Extent extent) {
  return {.data = reinterpret_cast<const float*>(b.data),
          .depth = extent.rows,
          .columns = extent.columns,
          .depth_stride = b.row_stride / kFloatBytes,
          .column_stride = b.column_stride / kFloatBytes};
}

// Tiles over packed panels of float32, of 16-bit floats that are widened, or of pairs of 16-bit floats, to
// which a is converted too.
class PanelMultiplier : public Multiplier {
 public:
  PanelMultiplier(std::string name, const GemmKernels& kernels, Encoding encoding,
                  std::shared_ptr<const void> weights, bool reads_strided_columns = false)
      : Multiplier(
            {.name = std::move(name),
             .isa = kernels.isa,
             .lanes = kernels.lanes,
             .panel = kernels.panel,
             .a_bytes = kFloatBytes / kernels.word_values,
             .b_bytes = encoding != Encoding::kPlain ? kFloatBytes / 2 : kFloatBytes / kernels.word_values,
             .pass_depth = kPassDepth * kernels.word_values,
             .depth_per_operation = kernels.word_values,
             .reads_strided_depth = kernels.word_values == 1,
             .reads_strided_columns = reads_strided_columns,
             .overwrites_residual = true,
             .reads_columns = kernels.word_values == 1},
            std::move(weights)),
        kernels_(kernels),
        encoding_(encoding) {}

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return checked_mul(packed_size(kernels_, depth, columns), traits().b_bytes);
  }

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    if (encoding_ != Encoding::kPlain) return widened_floats(kernels_, block.rows, depth) * kFloatBytes;
    return kernels_.word_values == 1 ? 0 : block.rows * depth * traits().a_bytes;
  }

  void multiply(const MatMulBlock& block) const override {
    const int64_t words = block.depth / kernels_.word_values;
    Rows<const float> a = block.a.rows<const float>();
    if (kernels_.word_values > 1) {
      auto* const converted = reinterpret_cast<float*>(block.scratch);
      kernels_.stage(a, {converted, words}, block.rows, block.depth, {});
      a = {converted, words};
    }
    const PackedMatrix b{block.b.data, words, block.all_columns, encoding_};
    multiply_rows(
        kernels_,
        {.a = a,
         .rows = block.rows,
         .b = b.slice(block.first_column, block.columns),
         .c = block.float_c(),
         .epilogue = block.epilogue,
         .a_depth_stride = block.a.column_stride / kFloatBytes,
         .widened = encoding_ == Encoding::kPlain ? nullptr : reinterpret_cast<float*>(block.scratch)});
  }

  void read_column(Extent b, int64_t column, DType dtype, void* to) const override {
    if (encoding_ == Encoding::kPlain) return read_as<uint32_t>(DType::kFloat32, b, column, dtype, to);
    read_as<uint16_t>(encoding_ == Encoding::kFloat16 ? DType::kFloat16 : DType::kBfloat16, b, column, dtype,
                      to);
  }

 protected:
  const GemmKernels& kernels() const { return kernels_; }

 private:
  template <class Stored>
  void read_as(DType stored, Extent b, int64_t column, DType dtype, void* to) const {
    constexpr int64_t kChunk = 256;
    const int64_t first = column - column % kernels_.panel;
    const int64_t width = round_up(std::min<int64_t>(kernels_.panel, b.columns - first), kernels_.lanes);
    const uint8_t* from = weights() + (first * b.rows + column - first) * sizeof(Stored);
    Stored chunk[kChunk];
    for (int64_t k = 0; k < b.rows; k += kChunk) {
      const int64_t count = std::min(kChunk, b.rows - k);
      for (int64_t i = 0; i < count; ++i, from += width * sizeof(Stored))
        std::memcpy(chunk + i, from, sizeof(Stored));
      convert(stored, chunk, dtype, static_cast<std::byte*>(to) + k * dtype_size(dtype), count);
    }
  }

  const GemmKernels& kernels_;
  Encoding encoding_;
};

class PackingMultiplier final : public PanelMultiplier {
 public:
  PackingMultiplier(const Target& target, const QuantParams& b)
      : PanelMultiplier("matmul_unpacked_f32", gemm_kernels(target.isa), Encoding::kPlain, nullptr,
                        b.storage == Storage::kFloat32),
        quantize_(quantize_kernels(target.isa)),
        b_(b) {}

  void pack(const Frame&, const StoredMatrix& b, Extent extent, uint8_t* packed,
            Threads threads) const override {
    auto* const floats = reinterpret_cast<float*>(packed);
    if (b_.storage == Storage::kFloat32) return cpu::pack(kernels(), source_of(b, extent), floats, threads);
    threads.for_each(divide_up(extent.columns, kernels().panel), [&](int64_t index, int) {
      const int64_t first = index * kernels().panel;
      const int64_t columns = std::min<int64_t>(kernels().panel, extent.columns - first);
      const Rows<float> panel{floats + first * extent.rows, round_up(columns, kernels().lanes)};
      if (columns < panel.stride) std::fill_n(panel.data, extent.rows * panel.stride, 0.0F);
      quantize_.decode(b.rows().from(0, first * size_of(b_.storage)), b_, {extent.rows, columns}, panel);
    });
  }

 private:
  const QuantizeKernels& quantize_;
  QuantParams b_;
};

class VectorMultiplier final : public Multiplier {
 public:
  explicit VectorMultiplier(const GemmKernels& kernels)
      : Multiplier({.name = "matvec_f32",
                    .isa = kernels.isa,
                    .lanes = kernels.lanes,
                    .panel = kernels.panel,
                    .reads_strided_columns = true}),
        kernels_(kernels) {}

  int64_t packed_bytes(int64_t, int64_t) const override { return 0; }

  void multiply(const MatMulBlock& block) const override {
    MatrixSource b = source_of(block.b, {block.depth, block.columns});
    b.data += block.first_column * b.column_stride;
    for (int64_t row = 0; row < block.rows; ++row)
      kernels_.multiply_vector(block.a.rows<const float>().from(row, 0).data, b,
                               block.float_c().from(row, 0).data);
    kernels_.finish(block.float_c(), block.rows, block.columns, block.epilogue);
  }

 private:
  const GemmKernels& kernels_;
};

class DequantizingMultiplier final : public Multiplier {
 public:
  DequantizingMultiplier(const Target& target, MultiplierPtr floats, const QuantParams& a,
                         const QuantizedEpilogue& c)
      : Multiplier(traits_over(floats->traits()), {floats, floats->weights()}),
        floats_(std::move(floats)),
        quantize_(quantize_kernels(target.isa)),
        a_(a),
        c_(c) {}

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return floats_->packed_bytes(depth, columns);
  }

  void pack(const Frame& frame, const StoredMatrix& b, Extent extent, uint8_t* packed,
            Threads threads) const override {
    floats_->pack(frame, b, extent, packed, threads);
  }

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    return real_bytes(a_, {block.rows, depth}) + real_bytes(c_.params, block) +
           floats_->scratch_bytes(block, depth);
  }

  void multiply(const MatMulBlock& block) const override {
    const Extent extent{block.rows, block.columns};
    uint8_t* const a = block.scratch;
    uint8_t* const c = a + real_bytes(a_, {block.rows, block.depth});
    MatMulBlock reals = block;
    reals.scratch = c + real_bytes(c_.params, extent);
    if (a_.storage != Storage::kFloat32) {
      quantize_.decode(block.a.rows(), a_, {block.rows, block.depth},
                       {reinterpret_cast<float*>(a), block.depth});
      reals.a = {.data = a, .row_stride = block.depth * kFloatBytes, .column_stride = kFloatBytes};
    }
    if (c_.params.storage == Storage::kFloat32) return floats_->multiply(reals);
    reals.c = {c, block.columns * kFloatBytes};
    floats_->multiply(reals);
    quantize_.encode({reals.float_c().data, block.columns}, extent, c_.params, block.c);
    c_.apply(quantize_, block.c, block.quantized_residual, extent);
  }

 private:
  static Traits traits_over(Traits traits) {
    if (!traits.expands_b) traits.name = "matmul_dequantized";
    traits.reads_strided_depth = traits.overwrites_residual = traits.reads_columns = false;
    return traits;
  }

  static int64_t real_bytes(const QuantParams& params, Extent extent) {
    if (params.storage == Storage::kFloat32) return 0;
    return round_up(checked_mul(extent.rows, extent.columns * kFloatBytes), kScratchBytes);
  }

  MultiplierPtr floats_;
  const QuantizeKernels& quantize_;
  QuantParams a_;
  QuantizedEpilogue c_;
};

}  // namespace

std::string WeightMatrices::tag() const {
  return formatted("{}x{}{}", depth, columns, transposed ? " by columns" : " by rows");
}

MultiplierPtr float_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b) {
  const bool is_plain = !lowering.type(b.value).quantization;
  if (is_plain && float16_kernels_for(target) != nullptr && repays_conversions(b.depth, b.columns))
    return half_multiplier(lowering, target, b, DType::kFloat32, DType::kFloat32);
  const bool allows_halves = is_plain && target.precision == Precision::kBf16;
  const GemmKernels& kernels = product_kernels(target.isa, allows_halves, b.depth, b.columns);
  const bool halves = kernels.word_values > 1;
  const Threads threads(target.threads);
  if (const ShortWeights kept = halves ? ShortWeights() : pack_short_weights(lowering, kernels, b, threads);
      kept.panels) {
    const char* name = kept.encoding == Encoding::kFloat16 ? "matmul_f16_weights" : "matmul_bf16_weights";
    return std::make_shared<PanelMultiplier>(name, kernels, kept.encoding, kept.panels);
  }
  const int64_t size = packed_size(kernels, b.depth / kernels.word_values, b.columns);
  const auto pack_all = [b, size, threads, &kernels](const float* weights, float* packed) {
    for (int64_t i = 0; i < b.count; ++i) {
      pack(kernels,
           {weights + i * b.depth * b.columns, b.depth, b.columns, b.depth_stride(), b.column_stride()},
           packed + i * size, threads);
    }
  };
  const std::string name = formatted("matmul_{}", halves ? "bf16" : "f32");
  Weights packed = pack_floats(lowering, b.value,
                               formatted("{} {}{}", name, b.tag(), quantization_tag(lowering.type(b.value))),
                               checked_mul(b.count, size), pack_all, {.is_permutation = !halves});
  return std::make_shared<PanelMultiplier>(name, kernels, Encoding::kPlain, std::move(packed));
}

MultiplierPtr packing_multiplier(const Target& target, const QuantParams& b) {
  return std::make_shared<PackingMultiplier>(target, b);
}

MultiplierPtr vector_multiplier(const Target& target) {
  return std::make_shared<VectorMultiplier>(gemm_kernels(target.isa));
}

MultiplierPtr dequantizing_multiplier(const Target& target, MultiplierPtr floats, const QuantParams& a,
                                      const QuantizedEpilogue& c) {
  return std::make_shared<DequantizingMultiplier>(target, std::move(floats), a, c);
}

}  // namespace marquet::cpu
