#pragma once

// Running totals along each row of a matrix, or down each column.

#include "backends/cpu/common/isa.hpp"
#include "backends/cpu/microkernels/axis_element.hpp"

namespace marquet::cpu {

// Sums and products take their terms one by one.
enum class Running : uint8_t {
  kSum,
  kProduct,
  kLogOfSum,  // The logarithm of the sum of the exponentials. Only for columns of float32.
};

struct Scan {
  // A longer line of float32 keeps its total in float64, since the rounding errors add up.
  static constexpr int64_t kMostInFloat32 = 512;

  Running running;
  AxisElement element;  // Of 4 or 8 bytes.
  bool exclusive;
  bool reverse;
  AnyRows x{};
  void* y = nullptr;  // May be x.
  int64_t y_stride = 0;
  int64_t rows = 1;
  int64_t columns = 1;
};

struct ScanKernels {
  Isa isa;
  void (*scan_rows)(const Scan& scan);
  void (*scan_columns)(const Scan& scan);
};

const ScanKernels& scan_kernels(Isa cap);

}  // namespace marquet::cpu
