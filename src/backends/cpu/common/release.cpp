#include "backends/cpu/common/release.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/message.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

constexpr uint32_t kExponentBits = 0x7F800000;

uint32_t bits_at(const std::byte* weights, int64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, weights + index * sizeof bits, sizeof bits);
  return bits;
}

// Not 0 for a weight that is flushed.
uint32_t flushed_bits(uint32_t bits) { return (bits & kExponentBits) == 0 ? bits : 0; }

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
  permuted.flushed.put_back(reinterpret_cast<std::byte*>(weights.data()));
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

FlushedWeights::FlushedWeights(const std::byte* weights, int64_t count, Threads threads) {
  // A constant length lets the compiler use vectors.
  constexpr int64_t kChunk = 1024;
  constexpr int64_t kChunksPerTask = 64;
  // One costs as much as two weights do.
  constexpr int64_t kWeightsPerFlushed = 16;
  const int64_t whole = count / kChunk;
  std::vector<uint8_t> has_some(whole + 1, 1);
  threads.for_each((whole + kChunksPerTask - 1) / kChunksPerTask, [&](int64_t task, int) {
    for (int64_t chunk = task * kChunksPerTask; chunk < std::min(whole, (task + 1) * kChunksPerTask);
         ++chunk) {
      const std::byte* start = weights + chunk * kChunk * sizeof(float);
      uint32_t any = 0;
      for (int64_t i = 0; i < kChunk; ++i) any |= flushed_bits(bits_at(start, i));
      has_some[chunk] = any != 0;
    }
  });
  are_few_ = count <= UINT32_MAX;
  for (int64_t chunk = 0; chunk <= whole && are_few_; ++chunk) {
    if (has_some[chunk] == 0) continue;
    for (int64_t i = chunk * kChunk; i < std::min(count, (chunk + 1) * kChunk); ++i) {
      if (const uint32_t bits = flushed_bits(bits_at(weights, i))) weights_.emplace_back(i, bits);
    }
    are_few_ = std::ssize(weights_) <= count / kWeightsPerFlushed;
  }
}

void FlushedWeights::put_back(std::byte* weights) const {
  for (const auto& [index, bits] : weights_) std::memcpy(weights + index * sizeof bits, &bits, sizeof bits);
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
