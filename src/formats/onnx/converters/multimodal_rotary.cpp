// MRotaryEmbedding, in which a token has three positions: in time, down an image and across it. Each pair of
// a head turns by one of them.

#include <algorithm>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {
namespace {

constexpr int64_t kPositions = 3;

// Which of the positions turns each pair. Sections are either runs, or take turns.
Ints positions_of_pairs(Call& call, int64_t pairs) {
  const Ints sections = call.ints_attribute("mrope_section");
  const auto fits = [&](int64_t section) { return section >= 0 && section <= pairs; };
  require(std::ssize(sections) == kPositions && std::ranges::all_of(sections, fits) &&
              checked_add(checked_add(sections[0], sections[1]), sections[2]) == pairs,
          "mrope_section must be 3 sizes that add up to the caches' width of {}", pairs);
  const int64_t layout = call.int_attribute("mrope_layout", 0);
  require(layout == 0 || layout == 1, "mrope_layout is {}, not 0 or 1", layout);
  call.surroundings().tensors().admit(DType::kInt64, {pairs});
  Ints choices(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    if (layout == 0) {
      choices[pair] = pair < sections[0] ? 0 : pair < sections[0] + sections[1] ? 1 : 2;
    } else if (pair / kPositions < sections[pair % kPositions]) {
      choices[pair] = pair % kPositions;
    }
  }
  return choices;
}

// All of a model's layers ask for the same angles, which are then found once.
Values multimodal_rotary_embedding(Call& call) {
  call.refuse_unless_zero("is_packed_batching");
  const int64_t pairs = call.known_size(call.input(2), -1);
  if (pairs == kUnknown) unsupported("the width of the cosine cache must be known before a run");
  const ValueId positions = call.input(1);
  const int64_t given = call.known_size(positions, 0);
  require(call.rank(positions) == 3 && (given == kPositions || given == kUnknown),
          "the positions have shape {}, not 3 x batch x sequence", call.type(positions).shape);
  const ValueId choices = call.integers(positions_of_pairs(call, pairs));
  const auto by_token = [&](ValueId cache) {
    ValueId rows = kNone;
    for (int64_t kind = 0; kind < kPositions; ++kind) {
      const ValueId own = call.gather(cache, call.gather(positions, call.integer(kind)));
      rows = kind == 0 ? own : call.where(call.op(Op::kEqual, {choices, call.integer(kind)}), own, rows);
    }
    return call.scaled(rows, call.float_attribute("scale", 1));
  };
  const ValueId x = call.input(0);
  Attributes attributes = call.attributes("interleaved rotary_embedding_dim");
  const int64_t heads = call.int_attribute("num_heads", 0);
  if (call.type(x).rank() != 4) attributes.emplace_back("num_heads", heads);
  return {call.op(Op::kRotaryEmbedding, {x, by_token(call.input(2)), by_token(call.input(3))},
                  std::move(attributes))};
}

constexpr Converter kMultimodalRotaryConverters[] = {
    {"com.microsoft.MRotaryEmbedding", multimodal_rotary_embedding},
};

}  // namespace

std::span<const Converter> multimodal_rotary_converters() { return kMultimodalRotaryConverters; }

}  // namespace marquet::onnx
