#include "backends/cpu/weights.hpp"

#include <algorithm>
#include <cstring>

#include "base/message.hpp"

namespace marquet::cpu {

Weights pack_weights(Lowering& lowering, const std::vector<ValueId>& constants, std::string_view tag,
                     int64_t count, const std::function<void(float*)>& fill) {
  return lowering.packed<float>(constants, tag, [&] {
    const auto packed = std::static_pointer_cast<float>(allocate_aligned(checked_mul(count, sizeof(float))));
    fill(packed.get());
    for (const ValueId value : constants) {
      if (value != kNone) lowering.constant(value)->drop_pages();
    }
    return packed;
  });
}

Weights spread_weights(Lowering& lowering, ValueId constant, int64_t count) {
  if (constant == kNone) return nullptr;
  const Constant& stored = *lowering.constant(constant);
  const bool repeats = stored.count() != count;
  return pack_weights(lowering, {constant}, repeats ? cat("spread ", count) : "floats", count,
                      [&](float* to) {
                        std::memcpy(to, stored.bytes(), stored.count() * sizeof(float));
                        if (repeats) std::fill_n(to + 1, count - 1, to[0]);
                      });
}

}  // namespace marquet::cpu
