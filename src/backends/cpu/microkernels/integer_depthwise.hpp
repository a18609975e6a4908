#pragma once

// The inner kernels of integer depthwise convolutions. All sums are exact, modulo 2^32.
//
// An integer multiply-add takes several taps of one channel, which must lie side by side. The kernels
// therefore interleave the pixels under a group of taps, mostly a part of one column of the window, and use
// the result for every output whose window holds those pixels. One multiply-add of a group is a step.

#include <cstdint>

#include "backends/cpu/microkernels/quantize.hpp"

namespace marquet::cpu {

inline constexpr int kMostGroupedTaps = 4;
inline constexpr int kLongestSlidingSide = 7;

// Blocks of a form's channels, from `first` until `end` is covered. None starts after `last`, so the last
// block may overlap the one before.
struct ChannelBlocks {
  int64_t first;
  int64_t end;
  int64_t last;
};

// The input as it is stored.
struct DepthwiseInput {
  Storage storage;
  int32_t padding;
  int64_t channels;  // That can be read. Only a wide form's `interleave` takes less than a block.
};

// Where a row of pixels goes. Its pointers, and those to pixels of the input, are to channel 0.
struct DepthwiseOutput {
  const int32_t* initial;
  const float* scales;
  const float* shifts;  // Null if the sums are bounded (IntegerCall::bounded). Only `slide` takes them.
  // If set, the results are bytes. Otherwise the sums are stored as they are, in whole blocks.
  const QuantParams* params;
  Rows<uint8_t> to;
  int64_t pixels;
};

// A square window that slides along a row, by one column or two. Every form takes a side of 3, with at most
// one column of padding at each end. For bytes with bounded sums, the wide form also takes 5 and 7 with any
// padding.
struct SlidingWindow {
  const uint8_t* rows[kLongestSlidingSide];  // The first column that isn't padding. Null for a row that is.
  int64_t column_stride;
  int64_t side;
  int64_t stride;
  int64_t padding;  // Columns of it on the left.
  int64_t columns;  // Of the input, after those.
};

// Neighbouring positions of a group of taps. A tap without data is padding.
struct TapRun {
  Rows<const uint8_t> taps[kMostGroupedTaps];
  int64_t positions;
  Rows<uint8_t> to;  // A row for each block, with `step_bytes` for each position.
};

// Step s of pixel x is at position x of the run that starts `offsets[s]` bytes into a block's row.
struct InterleavedTaps {
  Rows<const uint8_t> blocks;
  const int32_t* offsets;
  int64_t steps;
};

// Weights go block by block and step by step, with those of a channel side by side. Steps are in the order of
// conv/tap_groups.hpp. The channels of a block are in the order that unpacking leaves them in: the first four
// of each 128 bits of the input, then the next four, and so on.
struct DepthwiseForm {
  int channels;  // In a block. 0 if the instruction set has no such form.
  int unit;      // Taps in a group.
  int weight_bytes;
  void (*slide)(const SlidingWindow& window, const DepthwiseInput& input, const uint8_t* weights,
                ChannelBlocks blocks, const DepthwiseOutput& output);
  void (*interleave)(const TapRun& run, const DepthwiseInput& input, ChannelBlocks blocks);
  void (*multiply)(const InterleavedTaps& taps, const uint8_t* weights, ChannelBlocks blocks,
                   const DepthwiseOutput& output);
  // For a single pixel, whose taps are read where they lie: `unit` for each step.
  void (*multiply_pixel)(const uint8_t* const* taps, int64_t steps, Storage storage, const uint8_t* weights,
                         ChannelBlocks blocks, const DepthwiseOutput& output);

  int64_t step_bytes() const { return int64_t{channels} * unit * weight_bytes; }
};

struct IntegerDepthwiseKernels {
  int lanes;
  DepthwiseForm wide;   // 16 bits by 16.
  DepthwiseForm bytes;  // 8 bits by 8, in blocks twice as long.
  Storage byte_input;   // If there is a byte form, both forms turn bytes into these.
};

const IntegerDepthwiseKernels& integer_depthwise_kernels(Isa cap);

}  // namespace marquet::cpu
