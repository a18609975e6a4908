#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "marquet/decoder.hpp"

namespace marquet::decoding {

// Picks tokens. Its arithmetic is exact or correctly rounded, so a seed gives the same tokens for the same
// logits on every platform. Of equal logits the one with the lower id ranks first, and NaN is never picked.
class Sampler {
 public:
  // Throws InvalidInput for a value that is out of range.
  explicit Sampler(const GenerateOptions& options);

  int64_t pick(std::span<const float> logits);

 private:
  struct Candidate {
    float logit;
    uint32_t id;
    uint32_t weight;
  };
  static bool ranks_before(const Candidate& a, const Candidate& b);

  void gather(std::span<const float> logits, float least);
  uint64_t weigh(float highest);
  uint64_t keep_nucleus(uint64_t total);
  uint64_t draw_below(uint64_t bound);

  double temperature_;
  int64_t top_k_;
  double top_p_;
  uint64_t random_state_;
  std::vector<Candidate> candidates_;  // By id.
  std::vector<Candidate> ranked_;
};

}  // namespace marquet::decoding
