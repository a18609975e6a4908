#include "backends/cpu/float16/products.hpp"

#include <algorithm>

namespace marquet::cpu {

void DepthSegments::append(int64_t offset, int64_t length) {
  while (length > 0) {
    // A segment is cut only between vectors.
    const int64_t taken = length <= room_ ? length : room_ / kHalfLanes * kHalfLanes;
    if (taken == 0) {
      room_ = kLongestHalfSum;
      continue;
    }
    DepthSegment* const last = room_ == kLongestHalfSum ? nullptr : &segments_.back();
    if (last != nullptr && last->offset + last->length == offset) {
      last->length += static_cast<int32_t>(taken);
    } else {
      if (last != nullptr) last->ends_sum = false;
      segments_.push_back({.offset = offset, .length = static_cast<int32_t>(taken), .ends_sum = true});
    }
    room_ -= taken;
    offset += taken;
    length -= taken;
  }
}

void HalfProducts::pack(const MatrixSource& source, float* packed, Threads threads) const {
  packing_threads(source.depth * source.columns, threads)
      .for_each(divide_up(source.columns, kHalfPanel), [&](int64_t index, int) {
        const int64_t first = index * kHalfPanel;
        MatrixSource panel = source;
        panel.data += first * source.column_stride;
        panel.columns = std::min(kHalfPanel, source.columns - first);
        float* to = packed + first * source.depth;
        const int64_t width = round_up(panel.columns, kHalfLanes);
        if (width == panel.columns) return floats.pack_panel(panel, to);
        const int64_t stride = round_up(panel.columns, floats.lanes);
        std::vector<float> plain(source.depth * stride);
        floats.pack_panel(panel, plain.data());
        std::fill_n(to, source.depth * width, 0.0F);
        const int64_t last = std::min(panel.columns, kHalfLanes);
        for (int64_t k = 0; k < source.depth; ++k) {
          const float* row = &plain[k * stride];
          std::copy_n(row + panel.columns - last, last, std::copy_n(row, width - kHalfLanes, to + k * width));
        }
      });
}

void HalfProducts::finish(Rows<Half> c, int64_t rows, int64_t columns, HalfEpilogue epilogue) const {
  epilogue.residual = {};
  if (epilogue.activation.kind == Activation::Kind::kClamp) epilogue.activation = {};
  halves.finish(c, rows, columns, epilogue);
}

void HalfProducts::finish(Rows<float> c, int64_t rows, int64_t columns, Epilogue epilogue) const {
  epilogue.bias = nullptr;
  epilogue.residual = {};
  floats.finish(c, rows, columns, epilogue);
}

std::shared_ptr<const float> pack_halves(Lowering& lowering, Isa cap, ValueId constant, std::string_view tag,
                                         int64_t count, const FloatPacker& pack, bool is_permutation) {
  // Nothing is then lost, so the packing can take the place of the constant.
  if (is_permutation && lowering.constant(constant)->encoding() == Encoding::kFloat16)
    return pack_floats(lowering, constant, tag, count, pack, {.is_permutation = true, .keeps_float16 = true});
  const auto pack_and_round = [&](const float* weights, float* packed) {
    const auto wide = std::make_unique_for_overwrite<float[]>(count);
    pack(weights, wide.get());
    float16_kernels(cap)->stage_floats({wide.get(), count}, {reinterpret_cast<Half*>(packed), count}, 1,
                                       count, {});
  };
  return pack_floats(lowering, constant, tag, divide_up(count, sizeof(float) / sizeof(Half)), pack_and_round,
                     {});
}

}  // namespace marquet::cpu
