#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace marquet {

// Numbers distinct keys from 0, in the order in which they are added. Key is int64_t or std::string_view,
// whose characters must outlast the index. Any number of threads may search it at once.
template <class Key>
class KeyIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  // Has room for `most` keys, and no more.
  explicit KeyIndex(int64_t most);

  // The key's number, new or old.
  int32_t add(Key key);
  int32_t find(Key key) const { return slots_[slot_of(key, hash_of(key))].number; }
  int32_t size() const { return static_cast<int32_t>(keys_.size()); }

 private:
  struct Slot {
    int32_t number = kAbsent;
    uint32_t tag = 0;  // Some of the hash, which spares most comparisons of keys.
  };

  static uint64_t mix(uint64_t a, uint64_t b) {
    const auto product = static_cast<__uint128_t>(a) * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
  template <class Word>
  static uint64_t word_at(const char* place) {
    Word word;
    std::memcpy(&word, place, sizeof word);
    return word;
  }

  uint64_t hash_of(int64_t key) const { return mix(mix(key ^ seed_, kOdd), kOdd); }
  uint64_t hash_of(std::string_view key) const {
    const char* first = key.data();
    const char* end = first + key.size();
    uint64_t state = seed_ + key.size() * kOdd;
    for (; end - first > 16; first += 16)
      state = mix(word_at<uint64_t>(first) ^ seed_, word_at<uint64_t>(first + 8) ^ state);
    // Two words, which may overlap, cover the rest.
    uint64_t head = 0;
    uint64_t tail = 0;
    if (end - first >= 8) {
      head = word_at<uint64_t>(first);
      tail = word_at<uint64_t>(end - 8);
    } else if (end - first >= 4) {
      head = word_at<uint32_t>(first);
      tail = word_at<uint32_t>(end - 4);
    } else if (end != first) {
      head = word_at<uint8_t>(first) | word_at<uint8_t>(first + (end - first) / 2) << 8;
      tail = word_at<uint8_t>(end - 1);
    }
    return mix(mix(head ^ seed_, tail ^ state), kOdd);
  }

  // The slot that has the key, or else the empty one that would.
  size_t slot_of(Key key, uint64_t hash) const {
    for (size_t place = hash >> shift_;; place = (place + 1) & (slots_.size() - 1)) {
      const Slot slot = slots_[place];
      if (slot.number == kAbsent || (slot.tag == static_cast<uint32_t>(hash) && keys_[slot.number] == key))
        return place;
    }
  }

  static constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio.

  std::vector<Slot> slots_;
  std::vector<Key> keys_;
  uint64_t seed_;  // Differs between processes, so that no file can list keys which collide.
  int shift_;
};

}  // namespace marquet
