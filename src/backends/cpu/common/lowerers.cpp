#include "backends/cpu/common/lowerers.hpp"

#include "base/os/locks.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {

bool lower_vector_ops(Lowering& lowering, const Target& target, NodeId id) {
  const OpDef& def = *lowering.node(id).def;
  for (const std::span<const Offer> table : made_once([] { return offer_tables(); })) {
    for (const Offer& offer : table) {
      if (offer.op == def.op && offer.lowerer(lowering, target, id)) return true;
    }
  }
  return def.is(kElementwise) && lower_group(lowering, target, ElementwiseGroup(lowering.graph(), id));
}

}  // namespace marquet::cpu
