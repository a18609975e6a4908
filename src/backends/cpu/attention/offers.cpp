#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_attention;
Lowerer lower_group_query;
Lowerer lower_rotation;

std::span<const Offer> attention_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kAttention, lower_attention},
      {Op::kJoinedAttention, lower_attention},
      {Op::kGroupQueryAttention, lower_group_query},
      {Op::kRotaryEmbedding, lower_rotation},
  };
  return kOffers;
}

}  // namespace marquet::cpu
