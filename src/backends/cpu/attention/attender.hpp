#pragma once

// softmax(scores of queries against keys) times values, for heads that a step locates.
//
// The keys go by in chunks that fit the cache, with a running largest score and sum for each query, so the
// scratch doesn't grow with them. Each chunk serves all the query heads that share it.

#include <array>
#include <optional>
#include <vector>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/float16/computed_products.hpp"
#include "backends/cpu/microkernels/attention.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"

namespace marquet::cpu {

// There is room for this many masks. Exporters write up to half as many operations.
inline constexpr size_t kMostScoreOps = 12;

// All that holds for a size class.
struct AttentionMethod {
  AttentionMethod(const Target& target, std::vector<ScoreOp> score_ops);

  const GemmKernels& gemm;
  const AttentionKernels& attention;
  const ElementwiseKernels& elementwise;
  const ReductionKernels& reduction;
  std::optional<ComputedHalfProducts> halves;  // If the precision allows them.
  int threads;
  std::vector<ScoreOp> ops;
  // The softmax applies the ops from `early_ops` on: scales, whose product this is, and perhaps a mask.
  size_t early_ops;
  float last_scale = 1;
  // If the last op is a mask, keys to which it adds no more than this, or which it fills so, have no weight
  // beside any others.
  float hiding_floor;
  bool float16_keys = false;
  bool float16_values = false;
  // Whether a query whose keys are all masked gives zeros, and not NaN.
  bool zeroes_fully_masked_rows = false;
  // Whether a query whose weights would be NaN for any reason gives zeros.
  bool zeroes_nan = false;
};

// A scale and, unless `softcap` is 0, the cap.
std::vector<ScoreOp> scaling_ops(double scale, double softcap);

struct AttentionProblem {
  int64_t heads = 1;  // Of keys, in the whole batch.
  int64_t group = 1;  // The query heads of each.
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t width = 1;  // Of a value.
  // Query i is level with key `offset + i`. It sees none after that if `causal`, and none before the last
  // `window` up to there.
  int64_t offset = 0;
  bool causal = false;
  int64_t window = INT32_MAX;
};

// One head of keys and values, with its group of query heads.
struct AttentionHead {
  // Score op i has its mask, of floats to add or else of bools, at kMasks + i.
  enum Role : uint8_t { kQuery, kKey, kValue, kResult, kMasks };

  // Strides count elements. All but keys and values have contiguous rows, and those of float16 have one
  // stride of 1.
  struct Matrices {
    const void* data;
    int64_t member;  // From one query head to the next.
    int64_t row;     // Keys have a row for each step of the depth.
    int64_t column;
  };

  std::array<Matrices, kMasks + kMostScoreOps> roles;
  int64_t keys;  // Those that count.
  int64_t offset;
  const float* sinks;  // A further score for each query head, which has no value. May be null.
};

class HeadFinder {
 public:
  // Called from several threads. `head` comes with the problem's keys and offset, and without sinks.
  virtual void locate(int64_t index, AttentionHead& head) const = 0;

 protected:
  ~HeadFinder() = default;
};

class Attender {
 public:
  // For problems that differ from `largest` only in having fewer queries or keys, and in what these see.
  Attender(const AttentionMethod& method, const AttentionProblem& largest);

  int64_t scratch_bytes() const;
  // For keys or values that have no stride of 1. The scratch stays as it is.
  void always_pack() { packs_ = true; }
  void run(const AttentionProblem& problem, const HeadFinder& finder, float* scratch) const;

 private:
  class Run;

  const AttentionMethod& method_;
  bool packs_;
  int64_t chunk_;            // The most keys at a time.
  int64_t score_stride_;     // Between rows of scores.
  int64_t room_floats_ = 0;  // For products in halves, if there are enough queries for those.
  int64_t worker_floats_;
  int64_t partial_floats_ = 0;  // What one task leaves of its rows, if it packs nothing.
  int64_t partials_ = 0;
};

}  // namespace marquet::cpu
