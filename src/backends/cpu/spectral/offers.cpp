#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_fourier;

std::span<const Offer> spectral_offers() {
  static constexpr Offer kOffers[] = {{Op::kDFT, lower_fourier}, {Op::kSTFT, lower_fourier}};
  return kOffers;
}

}  // namespace marquet::cpu
