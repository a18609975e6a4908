#pragma once

// Winograd's F(4x4, 3x3): a 4x4 tile of outputs from 36 products instead of 144.
//
// Filters are transformed as they are used, a few channels at a time. Stored transformed they would be four
// times as large, and on small maps reading them would take longer than the arithmetic saved.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

inline constexpr int kWinogradTile = 4;
inline constexpr int kWinogradPatch = 6;
inline constexpr int kWinogradPoints = 36;
// Channels are multiplied in chunks of this many, whose transformed filters stay in the first-level cache.
inline constexpr int kWinogradChunk = 32;
// Filters are padded with zeros to a multiple of this many channels.
inline constexpr int kWinogradChannelUnit = 4;
// Filters are transformed for this many points at a time.
inline constexpr int kWinogradBatch = 12;

// The sums for a block of tiles and a strip of filters.
struct WinogradStrip {
  const float* inputs;  // [chunk][point][tile_pitch][kWinogradChunk]
  int64_t tiles;
  int64_t tile_pitch;
  int64_t channels;      // Padded.
  const float* filters;  // [channel][tap][width]
  int64_t width;         // Whole vectors.
  float* workspace;      // kWinogradChunk * kWinogradBatch * width
  float* sums;           // [point][tile_pitch][width]
};

// Where a tile's results go: clamp(result + bias + residual).
struct WinogradOutput {
  float* data;
  int64_t row_stride;
  int64_t pixel_stride;
  const float* residual;
  int64_t residual_row_stride;
  int64_t residual_pixel_stride;
  int64_t rows;
  int64_t pixels;
  int64_t filters;
  const float* bias;
  Bounds bounds;
};

// The magnitudes of a tile's inputs. A pixel's is the largest of its channels', and a NaN's is infinite.
struct TileRange {
  float largest;
  float least_window;  // Each output reads a pixel of at least this magnitude.
};

// The input of a tile.
struct WinogradPatch {
  const float* pixels[kWinogradPoints];
  const float* middle[4];  // Each output reads one of these.
};

// The most points of the one-dimensional form, which has at least kWinogradPatch.
inline constexpr int kWinogradMostPoints = 8;

struct WinogradKernels {
  int strip;  // The most filters in a strip.
  // `inputs` is the tile's place in WinogradStrip::inputs.
  TileRange (*transform_input)(const WinogradPatch& patch, int64_t channels, float* inputs,
                               int64_t tile_pitch);
  void (*multiply)(const WinogradStrip& strip);
  void (*transform_output)(const float* sums, int64_t point_stride, const WinogradOutput& output);
  // to[i] = the sum of matrix[i * points + j] * from[j], for vectors of `count` floats.
  void (*combine)(const float* const* from, int64_t points, const float* matrix, float* const* to,
                  int64_t results, int64_t count);
  // Writes each pixel's magnitude, as TileRange has it. The pixels may be misaligned.
  void (*measure)(Rows<const float> pixels, int64_t count, int64_t channels, float* magnitudes);
};

const WinogradKernels& winograd_kernels(Isa cap);

}  // namespace marquet::cpu
