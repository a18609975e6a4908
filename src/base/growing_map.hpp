#pragma once

#include <bit>
#include <cstdint>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

namespace marquet {

// A hash map that only grows, for tables with an entry for each node. A look-up reads one small slot where
// std::unordered_map follows three pointers, whose cache misses slow a large graph more than in proportion.
// References to values stay valid.
template <class Key, class Mapped>
class GrowingMap {
 public:
  // Null if there is none.
  const Mapped* find(const Key& key) const {
    const Slot slot = slots_[place_of(key, hash_of(key))];
    return slot.number == 0 ? nullptr : &entries_[slot.number - 1].second;
  }

  // The key's value, and whether it is the one given.
  std::pair<Mapped&, bool> try_emplace(Key key, Mapped value) {
    reserve(entries_.size() + 1);
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[place_of(key, hash)];
    const bool is_new = slot.number == 0;
    if (is_new) {
      entries_.emplace_back(std::move(key), std::move(value));
      slot = {hash, static_cast<uint32_t>(entries_.size())};
    }
    return {entries_[slot.number - 1].second, is_new};
  }

  Mapped& operator[](Key key) { return try_emplace(std::move(key), {}).first; }

  void reserve(size_t count) {
    if (2 * count > slots_.size()) grow(std::bit_ceil(2 * count));
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t number = 0;  // Of the entry, from 1.
  };

  static uint32_t hash_of(const Key& key) { return std::hash<Key>()(key) * 0x9E3779B97F4A7C15 >> 32; }

  size_t place_of(const Key& key, uint32_t hash) const {
    for (size_t place = hash;; ++place) {
      place &= slots_.size() - 1;
      const Slot slot = slots_[place];
      if (slot.number == 0 || (slot.hash == hash && entries_[slot.number - 1].first == key)) return place;
    }
  }

  void grow(size_t size) {
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.number == 0) continue;
      size_t place = slot.hash & (size - 1);
      while (slots_[place].number != 0) place = (place + 1) & (size - 1);
      slots_[place] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::deque<std::pair<Key, Mapped>> entries_;
};

}  // namespace marquet
