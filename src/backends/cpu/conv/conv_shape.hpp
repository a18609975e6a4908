#pragma once

// The geometry of a convolution over channels-last images. One of one dimension has a height of 1.

#include <cstdint>

namespace marquet::cpu {

// Output o reads input o * stride - pad + tap * dilation; what lies outside the input is zero.
struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;

  // The inputs from the first to the last that `outputs` neighbouring outputs read.
  int64_t reach(int64_t outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }
  bool padded() const { return pad > 0 || reach(output) - pad > input; }
  // The axis that has an output for each tile of this one's, and whose windows are what those read.
  ConvAxis tiled(int64_t tile) const {
    return {.input = input,
            .output = (output + tile - 1) / tile,
            .kernel = reach(tile),
            .stride = tile * stride,
            .dilation = 1,
            .pad = pad};
  }
};

// No size is zero.
struct ConvShape {
  int64_t batch = 1;
  ConvAxis y;
  ConvAxis x;
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t groups = 1;

  int64_t taps() const { return y.kernel * x.kernel; }
  int64_t pixels() const { return batch * y.output * x.output; }
  bool depthwise() const { return groups > 1 && groups == channels; }
  ConvShape tiled(int64_t side) const {
    return {.batch = batch,
            .y = y.tiled(side),
            .x = x.tiled(side),
            .channels = channels,
            .filters = filters,
            .groups = groups};
  }
};

}  // namespace marquet::cpu
