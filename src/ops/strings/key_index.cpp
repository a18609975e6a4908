#include "ops/strings/key_index.hpp"

#include <bit>

#include "base/interruption.hpp"
#include "base/message.hpp"

namespace marquet {

template <class Key>
KeyIndex<Key>::KeyIndex(int64_t most) {
  if (most > INT32_MAX) fail(Fault::kLimit, "{} keys are more than a table can hold", most);
  // A probe that meets another key is a mispredicted branch, so tables that fit a cache are kept emptier.
  constexpr int64_t kFitsCache = 4096;
  slots_.resize(std::bit_ceil<uint64_t>((most <= kFitsCache ? 8 : 2) * (most + 1)));
  keys_.reserve(most);
  seed_ = mix(reinterpret_cast<uintptr_t>(slots_.data()), kOdd);
  shift_ = 64 - std::countr_zero(slots_.size());
}

template <class Key>
int32_t KeyIndex<Key>::add(Key key) {
  constexpr int64_t kWorkPerKey = 32;
  count_work(kWorkPerKey);
  const uint64_t hash = hash_of(key);
  Slot& slot = slots_[slot_of(key, hash)];
  if (slot.number == kAbsent) {
    slot = {.number = size(), .tag = static_cast<uint32_t>(hash)};
    keys_.push_back(key);
  }
  return slot.number;
}

template class KeyIndex<int64_t>;
template class KeyIndex<std::string_view>;

}  // namespace marquet
