#include "compile/model/constant_pool.hpp"

#include <algorithm>
#include <string>

#include "base/interruption.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {
namespace {

const StoredBytes& bytes_of(const Constant& constant) {
  return *(constant.blocks() ? constant.blocks()->codes->stored() : constant.stored());
}

// Of the type and a few samples.
uint64_t hash_of(const Constant& constant) {
  constexpr int64_t kSamples = 4;
  constexpr int64_t kSampleBytes = 64;
  const StoredBytes& stored = bytes_of(constant);
  const StoredBytes::Held bytes = stored.hold();
  std::string text{static_cast<char>(constant.dtype()), static_cast<char>(constant.encoding())};
  for (const int64_t size : constant.shape()) text.append(reinterpret_cast<const char*>(&size), sizeof size);
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t start = stored.size() / kSamples * sample;
    text.append(reinterpret_cast<const char*>(bytes.get()) + start,
                std::min(kSampleBytes, stored.size() - start));
  }
  return std::hash<std::string>()(text);
}

bool are_equal(const ConstantPtr& a, const ConstantPtr& b) {
  if (a == b) return true;
  if (!a || !b || a->dtype() != b->dtype() || a->shape() != b->shape() || a->encoding() != b->encoding())
    return false;
  if (const Blocks* x = a->blocks()) {
    const Blocks* y = b->blocks();
    return x->zero_point == y->zero_point && x->axis == y->axis && x->block_size == y->block_size &&
           are_equal(x->codes, y->codes) && are_equal(x->scales, y->scales) &&
           are_equal(x->zero_points, y->zero_points);
  }
  if (a->stored() == b->stored()) return true;
  const StoredBytes::Held x = a->stored()->hold();
  const StoredBytes::Held y = b->stored()->hold();
  const auto text = [](const StoredBytes::Held& bytes, int64_t size) {
    return std::string_view(reinterpret_cast<const char*>(bytes.get()), size);
  };
  return text(x, a->stored()->size()) == text(y, b->stored()->size());
}

}  // namespace

void ConstantPool::share(Graph& graph) {
  for (Value& value : graph.values) {
    // Bytes that have been released would have to be made again.
    if (!value.constant || value.constant->count() <= 1 || bytes_of(*value.constant).is_released()) continue;
    check_interruption();
    const ConstantPtr& first = first_by_hash_.try_emplace(hash_of(*value.constant), value.constant).first;
    if (are_equal(first, value.constant)) value.constant = first;
  }
}

}  // namespace marquet
