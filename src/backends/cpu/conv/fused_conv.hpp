#pragma once

// The nodes that one convolution step does: a convolution with its group, and the layers that can follow it
// in a pipeline.

#include <optional>
#include <vector>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/quantized_epilogue.hpp"
#include "backends/cpu/conv/conv_node.hpp"
#include "backends/cpu/conv/pipeline.hpp"

namespace marquet::cpu {

// In a pipeline, it may be a max pool instead.
struct FusedConv {
  ProductGroup group;
  ConvNode conv;
  // Set if it is to be multiplied in float16.
  std::optional<ConvProblem::Halves> halves{};
  QuantizedEpilogue result{};
};

// None if the kernels can't do it. The group may lose the end of its epilogue.
std::optional<FusedConv> read_fused_conv(const Lowering& lowering, const Target& target,
                                         const ProductGroup& group);

// Quantised constants count too, since they are dequantised as they are packed.
bool has_float_filters(const Lowering& lowering, const Node& node);
// Whether all its images and filters are 8-bit, with a quantisation that is known in advance.
bool is_all_bytes(const Lowering& lowering, const FusedConv& fused);

struct PipelineNodes {
  std::vector<FusedConv> layers;
  std::vector<LayerShape> shapes;
  NodeId mean = kNone;  // A ReduceMean over the pixels of the last layer's result.
};

// The convolution, and the layers after it for as long as a pipeline pays. None if it is better alone.
std::optional<PipelineNodes> find_pipeline(const Lowering& lowering, const Target& target,
                                           const FusedConv& first);

}  // namespace marquet::cpu
