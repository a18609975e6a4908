#include "backends/cpu/microkernels/depthwise_rows.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

MARQUET_KERNEL_TABLE(DepthwiseKernels) = {depthwise::convolve_row<float>};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
