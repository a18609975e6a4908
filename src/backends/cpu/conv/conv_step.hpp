#pragma once

// The kernel of a convolution of any number type, or of a pipeline of several. A pipeline's means are a
// second output.

#include <optional>
#include <vector>

#include "backends/cpu/conv/conv_node.hpp"
#include "backends/cpu/conv/pipeline.hpp"
#include "backends/cpu/matmul/product_operands.hpp"

namespace marquet::cpu {

// What one convolution reads, besides its input.
struct ConvLayer {
  ImageAxes axes;
  Parameter residual, late_residual;
  Parameter filters, scale, shift, bias, slopes;
  std::optional<Requantizer> requantizer;  // In place of the filters and the bias, for integers.
  ConvCall fixed;                          // What no run changes.
};

class ConvKernel final : public Kernel {
 public:
  Parameter input;
  // For images whose pixels lie evenly spaced: the axes whose strides are that of the input's pixels and of
  // the others'.
  struct PixelAxes {
    int input;
    int output;
  };
  std::optional<PixelAxes> even_pixels;
  std::vector<ConvLayer> layers;
  // One of these.
  std::shared_ptr<Convolver> convolver;
  std::optional<RowPipeline> pipeline;

  int64_t scratch_bytes() const;
  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  // Filters that are an input are packed on each run, after the convolver's own scratch.
  bool packs() const { return layers[0].filters.index() >= 0; }
  int64_t packed_at() const { return round_up(convolver->traits().scratch_bytes, kScratchBytes); }
  ConvCall call_in(const Frame& frame, size_t layer) const;
  void run_pipeline(const Frame& frame) const;

  bool has_scratch_ = false;
};

}  // namespace marquet::cpu
