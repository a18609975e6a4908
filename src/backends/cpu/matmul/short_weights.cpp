#include "backends/cpu/matmul/short_weights.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "backends/cpu/common/weights.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kShort = sizeof(uint16_t);
// Fewer weights stay in a cache as they are.
constexpr int64_t kLeastNarrowed = 1 << 16;

// Most weights that need 32 bits show it at once, so the first few are tried before threads are woken.
bool holds_all(const ShortFloatKernels& format, const float* weights, int64_t count, Threads threads) {
  constexpr int64_t kFirst = 256;
  constexpr int64_t kChunk = 1 << 15;
  if (!format.holds(weights, std::min(kFirst, count))) return false;
  std::atomic<bool> holds{true};
  threads.for_each(divide_up(count, kChunk), [&](int64_t chunk, int) {
    const int64_t first = chunk * kChunk;
    if (holds && !format.holds(weights + first, std::min(kChunk, count - first))) holds = false;
  });
  return holds;
}

void copy_panel(const std::byte* from, const WeightMatrices& b, int64_t columns, int64_t width,
                uint16_t* to) {
  for (int64_t k = 0; k < b.depth; ++k, to += width) {
    const std::byte* row = from + k * b.depth_stride() * kShort;
    if (b.transposed) {
      for (int64_t n = 0; n < columns; ++n) std::memcpy(to + n, row + n * b.depth * kShort, kShort);
    } else {
      std::memcpy(to, row, columns * kShort);
    }
    std::fill(to + columns, to + width, uint16_t{0});
  }
}

std::shared_ptr<uint16_t> pack_short_panels(const Constant& constant, Encoding encoding,
                                            const WeightMatrices& b, const GemmKernels& kernels,
                                            Threads threads) {
  const int64_t size = packed_size(kernels, b.depth, b.columns);
  const int64_t panels = divide_up(b.columns, kernels.panel);
  const auto width_from = [b, &kernels](int64_t first) {
    return round_up(std::min<int64_t>(kernels.panel, b.columns - first), kernels.lanes);
  };
  const bool narrows = constant.encoding() == Encoding::kPlain;
  auto packed =
      std::static_pointer_cast<uint16_t>(allocate_weights(checked_mul(b.count, size * kShort), threads));
  {
    const ConstantReader reader(constant);
    const int64_t panel_floats = narrows ? b.depth * width_from(0) : 0;
    std::vector<float> wide(std::min<int64_t>(threads.count(), b.count * panels) * panel_floats);
    threads = Threads(static_cast<int>(std::min<int64_t>(threads.count(), b.count * panels)));
    threads.for_each(b.count * panels, [&](int64_t task, int worker) {
      const int64_t matrix = task / panels;
      const int64_t first = task % panels * kernels.panel;
      const int64_t start = matrix * b.depth * b.columns + first * b.column_stride();
      const int64_t columns = std::min<int64_t>(kernels.panel, b.columns - first);
      uint16_t* const to = packed.get() + matrix * size + first * b.depth;
      if (!narrows) return copy_panel(reader.stored() + start * kShort, b, columns, width_from(first), to);
      float* const floats = &wide[worker * panel_floats];
      kernels.pack_panel({.data = reinterpret_cast<const float*>(reader.stored()) + start,
                          .depth = b.depth,
                          .columns = columns,
                          .depth_stride = b.depth_stride(),
                          .column_stride = b.column_stride()},
                         floats);
      short_kernels(kernels, encoding).narrow(floats, b.depth * width_from(first), to);
    });
  }
  release_weights(constant, [=, panel = kernels.panel](int64_t index) -> uint32_t {
    const auto [matrix, k, n] = b.place_of(index);
    const int64_t first = n - n % panel;
    const uint16_t* weight =
        packed.get() + matrix * size + first * b.depth + k * width_from(first) + n - first;
    if (!narrows) return *weight;
    uint32_t bits = 0;
    convert(encoding == Encoding::kFloat16 ? DType::kFloat16 : DType::kBfloat16, weight, DType::kFloat32,
            &bits, 1);
    return bits;
  });
  return packed;
}

}  // namespace

Encoding shortest_encoding(const Constant& constant, const GemmKernels& kernels, Threads threads) {
  if (constant.encoding() != Encoding::kPlain) return constant.encoding();
  const ConstantReader reader(constant);
  for (const Encoding encoding : {Encoding::kBfloat16, Encoding::kFloat16}) {
    if (holds_all(short_kernels(kernels, encoding), reinterpret_cast<const float*>(reader.stored()),
                  constant.count(), threads))
      return encoding;
  }
  return Encoding::kPlain;
}

ShortWeights pack_short_weights(Lowering& lowering, const GemmKernels& kernels, const WeightMatrices& b,
                                Threads threads) {
  const Constant& constant = *lowering.constant(b.value);
  const bool is_short =
      constant.encoding() == Encoding::kFloat16 || constant.encoding() == Encoding::kBfloat16;
  const bool may_be_short = constant.encoding() == Encoding::kPlain && constant.dtype() == DType::kFloat32 &&
                            constant.count() >= kLeastNarrowed;
  if (!is_short && !may_be_short) return {};
  threads = packing_threads(constant.count(), threads);
  return *lowering.packed<ShortWeights>({b.value}, "16-bit matrices " + b.tag(), [&] {
    auto weights = std::make_shared<ShortWeights>();
    weights->encoding = shortest_encoding(constant, kernels, threads);
    if (weights->encoding != Encoding::kPlain)
      weights->panels = pack_short_panels(constant, weights->encoding, b, kernels, threads);
    return weights;
  });
}

}  // namespace marquet::cpu
