#pragma once

// Rules that change the scores of the next token. Scores are rows x vocabulary, and ids rows x length.

#include "formats/onnx/composer.hpp"

namespace marquet::onnx {

// Gives minus infinity where `banned` holds.
ValueId ban(Composer& graph, ValueId scores, ValueId banned);

// Bans each token that has followed the last `size` - 1 before.
ValueId ban_repeated_ngrams(Composer& graph, ValueId scores, ValueId ids, int64_t size);

// A penalty above 1 lowers the score of each token that has come before.
ValueId penalize_repeats(Composer& graph, ValueId scores, ValueId ids, ValueId penalty);

// Keeps the fewest tokens whose probabilities reach `share`, but at least `least` of them. The others get the
// score `filler`.
ValueId keep_likeliest(Composer& graph, ValueId scores, double share, int64_t least, double filler);

// Draws a token for each row by the softmax of its scores, and leaves it the only one that is not banned. The
// draws follow from the seed and from `turn`, which counts from 0.
ValueId draw_tokens(Composer& graph, ValueId scores, ValueId seed, ValueId turn);

struct WhisperTokens {
  int64_t end;
  int64_t first_timestamp;  // All later ids are timestamps too.
  Ints never;
  Ints only_at_first;  // Before a timestamp has been followed by anything.
};
// Whisper's rules: timestamps come in pairs and never go back, and one is forced if together they are
// likelier than any other token.
ValueId follow_timestamps(Composer& graph, ValueId scores, ValueId ids, const WhisperTokens& tokens);

}  // namespace marquet::onnx
