#pragma once

// Greedy search and beam search, written out as nodes. A row is one beam of one item of the batch.

#include "formats/onnx/composer.hpp"

namespace marquet::onnx {

// What a search keeps from one token to the next.
enum SearchState : uint8_t {
  kSearchIds,        // int64, rows x length.
  kSearchDone,       // bool, batch x 1.
  kSearchScores,     // Batch x beams. This and the next two are for beam search alone.
  kSearchBestIds,    // Batch x beams x max_length: the best sequences that have ended.
  kSearchBestScores  // Batch x beams, falling, and minus infinity where there is none yet.
};

struct TokenSearch {
  Composer& graph;
  int64_t end_id;
  int64_t pad_id;
  bool stops_early;
  // Vectors of one.
  ValueId max_length;
  ValueId beams;  // kNone for greedy search.
  ValueId length_penalty;

  // From prompts of batch x length.
  Values start(ValueId prompts) const;
  // Each item's own index, once for each of its beams.
  ValueId rows_of_items(ValueId batch) const;
  // Adds a token to each row, from scores of rows x vocabulary. Returns the row that each new one extends, or
  // kNone if that is always itself.
  ValueId extend(Values& state, ValueId scores) const;
  // A scalar.
  ValueId goes_on(const Values& state) const;
  // The sequences, padded to max_length. For beam search they are the best `count` of each item, and their
  // scores follow.
  Values results(Values state, ValueId count) const;

 private:
  ValueId padded(ValueId ids) const;
  ValueId per_token(ValueId scores, ValueId ids) const;
  void keep_best(Values& state, ValueId ids, ValueId scores) const;
};

}  // namespace marquet::onnx
