#pragma once

// Kernels that read and write stored integers. Rows of bytes have their strides in bytes, whatever they hold.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

enum class Storage : uint8_t { kUint8, kInt8, kUint16, kInt16, kFloat32, kInt32 };

constexpr int64_t size_of(Storage storage) { return int64_t{1} << (static_cast<int>(storage) / 2); }

// Quantisation parameters: how a tensor stores real numbers. For kFloat32 the rest means nothing.
struct QuantParams {
  Storage storage = Storage::kFloat32;
  float scale = 1;
  int32_t zero_point = 0;
  // Results are clamped to these stored integers.
  int32_t low = 0;
  int32_t high = 0;
  bool ties_away = false;
};

struct Extent {
  int64_t rows;
  int64_t columns;
};

// Sums of products, which can be read in whole vectors, as can what there is one of for each column.
struct Sums {
  Rows<const int32_t> values;
  Extent extent;
  const float* scales;
  const float* shifts;
};

// The parameters of a row that was quantised at run time.
struct RowQuantParams {
  float scale = 1;
  int32_t zero_point = 0;
};

// A sum in units of 2^-kBits steps: a * a.first * a.second + b * b.first * b.second + offset. Each first
// product fits 16 bits, and the sum with any zero point fits 32.
struct FixedSum {
  static constexpr int kBits = 20;
  struct Factor {
    uint8_t first = 0;
    int16_t second = 0;
  };

  bool exists = false;
  Factor a;
  Factor b;
  int32_t offset = 0;
};

enum class Arithmetic : uint8_t { kAdd, kSub, kMul, kDiv, kMin, kMax };

// An operation on two 8-bit operands of one storage, in steps of the output.
struct ByteArithmetic {
  Storage storage = Storage::kUint8;
  // If set, (a + a_term) * (b + b_term) * last_term; otherwise a * a_term + b * b_term + last_term.
  bool multiplies = false;
  float a_term = 0;
  float b_term = 0;
  float last_term = 0;
  QuantParams output;
  FixedSum fixed{};  // The same sum, for instruction sets on which that is faster.
  // kMin or kMax picks one of the bytes instead, which have the output's scale and zero point.
  Arithmetic picks = Arithmetic::kAdd;
};

struct Span {
  float least;
  float most;
};

struct QuantizeKernels {
  Isa isa;
  int lanes;
  // Between stored numbers and real ones, bit for bit as to_real() and from_real().
  void (*decode)(Rows<const uint8_t> from, const QuantParams& params, Extent extent, Rows<float> to);
  void (*encode)(Rows<const float> from, Extent extent, const QuantParams& params, Rows<uint8_t> to);
  // Stores sums * scales + shifts, which counts quantisation steps. Ties go to the even step.
  void (*requantize)(const Sums& sums, const QuantParams& params, Rows<uint8_t> to);
  // Takes each row's zero point out of the sums, and stores them as floats or, without scales, as int32.
  void (*correct)(const Sums& sums, const int32_t* weight_sums, Rows<const RowQuantParams> params,
                  Rows<uint8_t> to);
  // Stores each integer in another storage: unchanged in a wider one, and moved by half the range otherwise.
  void (*restore)(Rows<const uint8_t> from, Storage from_storage, Extent extent, Storage to_storage,
                  Rows<uint8_t> to);
  void (*combine_bytes)(Rows<const uint8_t> a, Rows<const uint8_t> b, Extent extent,
                        const ByteArithmetic& arithmetic, Rows<uint8_t> to);
  // a = a op b
  void (*combine)(float* a, const float* b, int64_t count, Arithmetic arithmetic);
  // `table` has 256 entries.
  void (*look_up)(Rows<const uint8_t> from, Extent extent, const uint8_t* table, Rows<uint8_t> to);
  // For each of `extent.rows` pixels, the greatest or the sum of its taps, which lie at these byte offsets.
  void (*pool_maximum)(Rows<const uint8_t> from, Storage storage, const int64_t* taps, int64_t tap_count,
                       Extent extent, Rows<uint8_t> to);
  // Each tap counts `zero_point` less.
  void (*pool_sum)(Rows<const uint8_t> from, Storage storage, int32_t zero_point, const int64_t* taps,
                   int64_t tap_count, Extent extent, Rows<float> to);
  // The first index of each row's greatest byte. Rows have fewer than 2^23 columns.
  void (*find_maximum)(Rows<const uint8_t> from, Storage storage, Extent extent, int64_t* to);
  // to = a * a_weight + b * b_weight
  void (*blend)(const float* a, float a_weight, const float* b, float b_weight, int64_t count, float* to);
  // The same into bytes, with weights that count their quantisation steps. Ties go to the even step.
  void (*blend_to_bytes)(const float* a, float a_weight, const float* b, float b_weight, int64_t count,
                         const QuantParams& params, uint8_t* to);
  void (*softmax)(float* values, int64_t count);
  // Of the values and zero, without NaNs.
  Span (*span)(const float* values, int64_t count);
};

const QuantizeKernels& quantize_kernels(Isa cap);

}  // namespace marquet::cpu
