#pragma once

// What all conversations with a model share: the programs that they run, derived from the model's own.

#include <map>
#include <optional>

#include "api/decoder/caches.hpp"
#include "api/decoder/ports.hpp"
#include "runtime/engine.hpp"

namespace marquet::decoding {

struct StepInput {
  Role role;
  Port port;  // `declared` is the graph's type.
};

struct StepProgram {
  std::shared_ptr<const Runnable> runnable;
  std::vector<StepInput> inputs;
  std::vector<std::string> results;  // The names of the fixed inputs that its last outputs become.
};

struct DecoderPrograms {
  // Takes tokens and the caches. Its one output has the logits.
  StepProgram step;
  // Of a merged decoder: takes the first tokens, and gives the logits, a value for each cache, and results.
  std::optional<StepProgram> first;
  // Gives the results that are the same at every step. It runs once, and after `first`.
  std::optional<StepProgram> setup;

  // One each for the states of `step`.
  std::vector<State> states;
  std::vector<CacheForm> caches;
  std::vector<StartingSize> starting_sizes;
  bool has_cache = false;  // If not, each step takes the whole sequence.

  int64_t vocabulary = 0;      // Ids are less than this.
  int64_t max_length = 0;      // The model's own limit, or kNoLimit.
  int64_t step_tokens = 0;     // The most that `step` takes.
  int64_t first_tokens = 0;    // Likewise.
  int64_t rope_threshold = 0;  // Longer sequences get other rotations. kNoLimit if there are none.
  // Of a model with no cache and a fixed length, which is padded at its end. Its logits have a row for each.
  int64_t padded_tokens = 0;
};

// One model's, by which of its inputs are fixed. Thread-safe.
class ProgramCache {
 public:
  std::shared_ptr<const DecoderPrograms> find(const Engine& engine, std::vector<std::string> fixed);

 private:
  std::map<std::vector<std::string>, std::shared_ptr<const DecoderPrograms>> known_;  // Under a BriefLock.
};

}  // namespace marquet::decoding
