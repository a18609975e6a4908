#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {

std::unique_ptr<Convolver> plan_convolution(const ConvShape& shape, const ConvOptions& options) {
  if (!options.has_prologue) {
    if (auto depthwise = plan_depthwise(shape, options)) return depthwise;
    if (options.allows_winograd) {
      if (auto winograd = plan_winograd(shape, options)) return winograd;
      if (auto winograd = plan_row_winograd(shape, options)) return winograd;
    }
    if (auto by_taps = plan_by_taps(shape, options)) return by_taps;
  }
  return plan_direct(shape, options);
}

}  // namespace marquet::cpu
