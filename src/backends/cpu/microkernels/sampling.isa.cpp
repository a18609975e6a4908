#include "backends/cpu/microkernels/sampling_rows.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

MARQUET_KERNEL_TABLE(SamplingKernels) = {.isa = kIsa,
                                         .lanes = kLanes,
                                         .pool_max = sampling::pool<true, float>,
                                         .pool_average = sampling::pool<false, float>,
                                         .blend = sampling::blend<float>};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
