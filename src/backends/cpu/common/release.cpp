#include "backends/cpu/common/release.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/message.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

// Indices pass through a packer as the bits of normal floats between 0 and 1.
constexpr uint32_t kFirstIndex = std::bit_cast<uint32_t>(0x1p-126F);
constexpr int64_t kMostIndices = std::bit_cast<uint32_t>(1.0F) - kFirstIndex;

void unpermute(const Permuted& permuted, std::span<float> weights) {
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::bit_cast<float>(kFirstIndex + uint32_t(i));
  std::vector<float> places(permuted.count);
  permuted.pack(weights.data(), places.data());
  const auto* packed = static_cast<const std::byte*>(permuted.packed.get());
  std::vector<bool> found(weights.size());
  for (int64_t place = permuted.first_copy; place < permuted.count; ++place) {
    const uint32_t index = std::bit_cast<uint32_t>(places[place]) - kFirstIndex;
    if (index >= weights.size()) continue;
    found[index] = true;
    if (permuted.dtype == DType::kFloat32) {
      std::memcpy(&weights[index], packed + place * sizeof(float), sizeof(float));
    } else {
      convert(DType::kFloat16, packed + place * sizeof(uint16_t), DType::kFloat32, &weights[index], 1);
    }
  }
  if (std::find(found.begin(), found.end(), false) != found.end())
    fail(Fault::kBackend, "packed weights lack some of the elements that they were made from");
}

}  // namespace

void release_weights(const Constant& constant, std::function<uint32_t(int64_t)> element) {
  constant.release([element = std::move(element), count = constant.count(),
                    bits = constant.stored_bits()](std::byte* stored) {
    const int per_byte = std::max(8 / bits, 1);
    for (int64_t i = 0; i < count;) {
      const int64_t start = i * bits / 8;
      uint32_t word = element(i++);
      if (bits < 8) word &= (1U << bits) - 1;
      for (int j = 1; j < per_byte && i < count; ++j) word |= (element(i++) & ((1U << bits) - 1)) << j * bits;
      std::memcpy(stored + start, &word, (bits + 7) / 8);
    }
  });
}

void release_permuted(const Constant& constant, Permuted permuted) {
  if (constant.count() > kMostIndices) return;
  constant.release([permuted = std::move(permuted), count = static_cast<size_t>(constant.count()),
                    encoding = constant.encoding()](std::byte* stored) {
    if (encoding == Encoding::kPlain) return unpermute(permuted, {reinterpret_cast<float*>(stored), count});
    std::vector<float> weights(count);
    unpermute(permuted, weights);
    narrow_exactly(weights.data(), encoding == Encoding::kFloat16 ? DType::kFloat16 : DType::kBfloat16,
                   reinterpret_cast<uint16_t*>(stored), std::ssize(weights));
  });
}

}  // namespace marquet::cpu
