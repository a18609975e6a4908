#pragma once

// The inner kernels of float products whose weights alone are quantised, to 8 bits or to 4.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// How a panel of GemmKernels::panel columns is stored, as one stream. Each quantisation block has a row of
// scales, perhaps a row of zero points in bytes, and then its rows of unsigned codes.
struct QuantizedPanelFormat {
  int64_t depth;
  int64_t block_size;  // Even. The last block may be short, and is padded to an even number of rows.
  bool nibbles;        // Two rows share one of bytes, the first in the low halves.
  bool float16_scales;
  bool has_zero_points;
  float zero_point;  // Of every block, if they have none of their own.
};

struct WeightOnlyKernels {
  // Writes the first `columns` of a panel as GemmKernels::pack_panel would write their real numbers.
  void (*expand_panel)(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns, float* to);
  // y = x * those columns + addend. The addend may be null, or y itself.
  void (*multiply_row)(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns,
                       const float* x, const float* addend, float* y);
};

const WeightOnlyKernels& weight_only_kernels(Isa cap);

}  // namespace marquet::cpu
