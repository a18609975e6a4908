#include "api/decoder/sampler.hpp"

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "base/message.hpp"

namespace marquet::decoding {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The likeliest token weighs 2 to this power. One that would weigh less than 1 is never picked.
constexpr int kWeightBits = 31;

// 2 to the power of -i / (256 * divisor), for each byte i.
constexpr std::array<double, 256> halvings(double divisor) {
  constexpr int kTerms = 20;
  std::array<double, 256> powers{};
  for (int i = 0; i < 256; ++i) {
    const double x = -i * std::numbers::ln2 / (256 * divisor);
    for (int term = kTerms; term > 0; --term) powers[i] = 1 + powers[i] * x / term;
  }
  return powers;
}

// For a token that is 2 to the power of `bits` times less likely than the likeliest. It is right to 1 part in
// 90,000, and needs no libm, whose results differ between platforms.
uint32_t weight_of(double bits) {
  static constexpr std::array<double, 256> kCoarse = halvings(1);
  static constexpr std::array<double, 256> kFine = halvings(256);
  if (!(bits <= kWeightBits)) return 0;
  const auto fixed = static_cast<uint32_t>(bits * 0x1p16);
  return static_cast<uint32_t>(kCoarse[fixed >> 8 & 0xFF] * kFine[fixed & 0xFF] *
                               (uint32_t{1} << kWeightBits)) >>
         (fixed >> 16);
}

// The first of the highest, or the size if none is above minus infinity.
size_t index_of_highest(std::span<const float> logits) {
  using Lanes = float __attribute__((vector_size(16)));
  constexpr size_t kLanes = sizeof(Lanes) / sizeof(float);
  constexpr size_t kBlock = 16 * kLanes;
  size_t best = logits.size();
  float highest = -kInfinity;
  for (size_t first = 0; first < logits.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, logits.size());
    if (end - first == kBlock) {
      const Lanes bar = Lanes{} + highest;
      decltype(bar > bar) above{};
      for (size_t i = first; i < end; i += kLanes) {
        Lanes lanes;
        std::memcpy(&lanes, &logits[i], sizeof lanes);
        above |= lanes > bar;
      }
      if ((above[0] | above[1] | above[2] | above[3]) == 0) continue;
    }
    for (size_t i = first; i < end; ++i) {
      if (logits[i] > highest) highest = logits[best = i];
    }
  }
  return best;
}

uint64_t fresh_seed() {
  uint64_t seed = 0;
  if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) == sizeof seed) return seed;
  return std::chrono::steady_clock::now().time_since_epoch().count();
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : temperature_(options.temperature),
      top_k_(options.top_k),
      top_p_(options.top_p),
      random_state_(options.seed ? *options.seed : fresh_seed()) {
  if (!(temperature_ >= 0) || std::isinf(temperature_))
    fail(Fault::kInvalidInput, "temperature must be a finite number that is not negative, not {}",
         temperature_);
  if (top_k_ < 0) fail(Fault::kInvalidInput, "top_k must not be negative, but is {}", top_k_);
  if (!(top_p_ > 0 && top_p_ <= 1))
    fail(Fault::kInvalidInput, "top_p must be above 0 and at most 1, not {}", top_p_);
}

bool Sampler::ranks_before(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

// The best top_k of those above `least`. Whenever it has twice as many it drops half, which raises the bar.
void Sampler::gather(std::span<const float> logits, float least) {
  const size_t most = top_k_ == 0 ? logits.size() : std::min<size_t>(top_k_, logits.size());
  const auto drop_the_rest = [&] {
    std::ranges::nth_element(candidates_, candidates_.begin() + static_cast<int64_t>(most - 1), ranks_before);
    candidates_.resize(most);
    least = candidates_.back().logit;
  };
  candidates_.clear();
  for (size_t id = 0; id < logits.size(); ++id) {
    if (!(logits[id] > least)) continue;
    candidates_.push_back({.logit = logits[id], .id = static_cast<uint32_t>(id), .weight = 0});
    if (candidates_.size() == 2 * most) drop_the_rest();
  }
  if (candidates_.size() > most) drop_the_rest();
  if (!std::ranges::is_sorted(candidates_, {}, &Candidate::id))
    std::ranges::sort(candidates_, {}, &Candidate::id);
}

uint64_t Sampler::weigh(float highest) {
  const double scale = std::min(std::numbers::log2e / temperature_, std::numeric_limits<double>::max());
  uint64_t total = 0;
  for (Candidate& candidate : candidates_)
    total += candidate.weight = weight_of((double{highest} - candidate.logit) * scale);
  return total;
}

// Keeps the fewest of the best that have top_p of the weight, and returns theirs. The candidates fall into
// bands by their weights' leading bits, and only the band in which that share is reached is sorted.
uint64_t Sampler::keep_nucleus(uint64_t total) {
  constexpr int kDroppedBits = 17;
  static constexpr uint32_t kLightest = std::bit_cast<uint32_t>(1.0F) >> kDroppedBits;
  constexpr uint32_t kHeaviest = std::bit_cast<uint32_t>(float{uint32_t{1} << kWeightBits}) >> kDroppedBits;
  const auto band_of = [](const Candidate& candidate) {
    return kHeaviest -
           std::max(std::bit_cast<uint32_t>(static_cast<float>(candidate.weight)) >> kDroppedBits, kLightest);
  };
  std::array<uint64_t, kHeaviest - kLightest + 1> bands{};
  for (const Candidate& candidate : candidates_) bands[band_of(candidate)] += candidate.weight;
  const uint64_t wanted =
      std::min(static_cast<uint64_t>(std::ceil(top_p_ * static_cast<double>(total))), total);
  uint64_t kept = 0;
  uint32_t band = 0;
  while (kept + bands[band] < wanted) kept += bands[band++];
  ranked_.clear();
  std::ranges::copy_if(candidates_, std::back_inserter(ranked_),
                       [&](const Candidate& candidate) { return band_of(candidate) == band; });
  std::ranges::sort(ranked_, ranks_before);
  size_t last = 0;
  while ((kept += ranked_[last].weight) < wanted) ++last;
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return ranks_before(ranked_[last], candidate); });
  return kept;
}

// From Steele, Lea and Flood's SplitMix64. Draws past the last whole multiple of the bound are made again.
uint64_t Sampler::draw_below(uint64_t bound) {
  for (;;) {
    uint64_t bits = random_state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    bits ^= bits >> 31;
    if (bits / bound < UINT64_MAX / bound) return bits % bound;
  }
}

int64_t Sampler::pick(std::span<const float> logits) {
  const size_t best = index_of_highest(logits);
  if (best == logits.size())
    invalid("no token can be picked: all the model's logits are NaN or minus infinity");
  const float highest = logits[best];
  if (temperature_ == 0 || top_k_ == 1 || highest == kInfinity) return static_cast<int64_t>(best);
  // A little below the logit that has the least weight.
  const double bar = std::max(highest - (kWeightBits + 1) * std::numbers::ln2 * temperature_,
                              double{std::numeric_limits<float>::lowest()});
  gather(logits, std::nextafter(static_cast<float>(bar), -kInfinity));
  uint64_t total = weigh(highest);
  if (top_p_ < 1) total = keep_nucleus(total);
  uint64_t rest = draw_below(total);
  size_t picked = 0;
  while (rest >= candidates_[picked].weight) rest -= candidates_[picked++].weight;
  return candidates_[picked].id;
}

}  // namespace marquet::decoding
