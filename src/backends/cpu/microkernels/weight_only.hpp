#pragma once

// The inner kernels of float products whose weights alone are quantised, to 8 bits or to 4.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

enum class ScaleType : uint8_t { kFloat32, kFloat16, kBfloat16 };

// How a panel of WeightOnlyKernels::panel columns is stored, as one stream. Each quantisation block has a row
// of scales, perhaps a row of zero points in bytes, and then rows of 32-bit words. A word holds consecutive
// unsigned codes of one column, lowest bits first, as files do. Padding is zeros.
struct QuantizedPanelFormat {
  int64_t depth = 0;
  // Each block is padded to whole words.
  int64_t block_size = 0;
  // The last block may be short. It then ends at this depth, a multiple of gcd(block_size, kLongestRun).
  int64_t padded_depth = 0;
  int bits = 4;  // Or 8.
  ScaleType scale_type = ScaleType::kFloat32;
  bool has_zero_points = false;
  uint8_t zero_point = 0;    // Of every block, if they have none of their own.
  int64_t header_bytes = 0;  // Of a block's scales and zero points.
  int64_t block_bytes = 0;   // With its header.
  int64_t panel_bytes = 0;
};

inline constexpr int kWidestCodePanel = 32;

// The most depth that any kernel sums in integers.
inline constexpr int64_t kLongestRun = 128;

// c = a * b + bias + addend, where b is a run of panels.
template <class Input>
struct QuantizedProduct {
  const QuantizedPanelFormat& format;
  Input a;
  int64_t rows;
  const uint8_t* b;
  int64_t columns;
  const float* bias;
  Rows<const float> addend;  // May be c.
  Rows<float> c;
};

struct WeightOnlyKernels {
  int panel;  // It divides GemmKernels::panel.
  // Writes the real numbers of a panel's first `columns`, in whole vectors.
  void (*expand_panel)(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns,
                       Rows<float> to);
  // Decodes the weights in registers, again for each row.
  void (*multiply)(const QuantizedProduct<Rows<const float>>& product);
};

const WeightOnlyKernels& weight_only_kernels(Isa cap);

}  // namespace marquet::cpu
