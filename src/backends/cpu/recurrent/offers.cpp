#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_recurrent;
Lowerer lower_general_lstm;
Lowerer lower_linear_attention;

std::span<const Offer> recurrent_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kLSTM, lower_recurrent},
      {Op::kGRU, lower_recurrent},
      {Op::kRNN, lower_recurrent},
      {Op::kGeneralLSTM, lower_general_lstm},
      {Op::kLinearAttention, lower_linear_attention},
  };
  return kOffers;
}

}  // namespace marquet::cpu
