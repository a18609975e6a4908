// Operators on runs of token ids.

#include "formats/onnx/converters/ragged_batch.hpp"
#include "formats/onnx/token_scores.hpp"

namespace marquet::onnx {
namespace {

Values block_repeats(Call& call) {
  return {ban_repeated_ngrams(call, call.input(1), call.input(0), call.int_attribute("ngram_size"))};
}

// The inputs of both hashing operators but the ids. The last four may be kNone.
struct Hashing {
  ValueId multipliers;
  ValueId moduli;
  ValueId past;
  ValueId offsets;
  ValueId end_id;
  ValueId segments;
};

struct Hashed {
  ValueId hashes;
  ValueId ids;      // The past ones and the new ones.
  ValueId history;  // How many of them a state holds.
};

// The ids are batch x length. The hashes of a ragged batch come without its padding.
Hashed hash_ngrams(Call& call, ValueId ids, const Hashing& given, const RaggedBatch* ragged = nullptr) {
  // Each order takes a few nodes.
  constexpr int64_t kLongest = 64;
  const int64_t longest = call.int_attribute("max_ngram_size");
  const int64_t heads = call.int_attribute("n_head_per_ngram");
  require(longest >= 2 && heads > 0, "max_ngram_size and n_head_per_ngram are {} and {}", longest, heads);
  if (longest > kLongest) unsupported("n-grams of more than {} tokens are not supported", kLongest);
  const ValueId padding = call.cast(call.integer(call.int_attribute("pad_id")), call.dtype(ids));
  const ValueId filler = given.end_id != kNone ? call.as_scalar(given.end_id) : padding;
  const bool resets = call.flag("reset_on_eos") && given.end_id != kNone;
  const ValueId history = call.integers({longest - 1});
  const ValueId past_shape = call.concat({call.size(ids, 0), history});
  const ValueId past = given.past != kNone ? call.op(Op::kReshape, {given.past, past_shape})
                                           : call.op(Op::kExpand, {filler, past_shape});
  const ValueId all = call.concat({past, ids}, 1);
  ValueId segments = given.segments;
  if (segments != kNone) {
    segments = call.op(Op::kPad, {segments, call.integers({0, longest - 1, 0, 0})}, {{"mode", "edge"}});
  }
  const auto shifted = [&](ValueId x, int64_t shift) {
    const ValueId start = call.integers({longest - 1 - shift});
    return call.slice(x, 1, start, call.add(start, call.size(ids, 1)));
  };
  const auto term = [&](ValueId x, int64_t shift) {
    return call.mul(x, call.gather(given.multipliers, call.integer(shift)));
  };
  ValueId mix = term(ids, 0);
  ValueId is_cut = kNone;  // Whether a boundary lies between each token and the one `shift` before it.
  const auto cut_where = [&](ValueId condition) {
    is_cut = is_cut == kNone ? condition : call.op(Op::kOr, {is_cut, condition});
  };
  Values mixes;
  for (int64_t shift = 1; shift < longest; ++shift) {
    const ValueId earlier = shifted(all, shift);
    if (resets) cut_where(call.op(Op::kEqual, {earlier, filler}));
    if (segments != kNone)
      cut_where(call.op(Op::kNot, {call.op(Op::kEqual, {shifted(segments, shift), given.segments})}));
    mix = call.op(Op::kBitwiseXor,
                  {mix, term(is_cut == kNone ? earlier : call.where(is_cut, filler, earlier), shift)});
    mixes.push_back(
        call.reshape(ragged != nullptr ? ragged->joined(call.unsqueeze(mix, {2})) : mix, {1, 1, -1}));
  }
  // With the tokens innermost, each divisor serves a long run, which is several times as quick.
  const ValueId hashes =
      call.op(Op::kMod, {call.concat(mixes), call.reshape(given.moduli, {longest - 1, heads, 1})});
  const ValueId rows = call.transpose(call.op(Op::kFlatten, {hashes}, {{"axis", int64_t{2}}}), {1, 0});
  const ValueId flat = reshaped_to(call, rows, {call.shape(call.input(0)), call.size(rows, 1)});
  return {.hashes = call.add(flat, given.offsets), .ids = all, .history = history};
}

Hashing hashing_inputs(Call& call, size_t past) {
  return {.multipliers = call.input(1),
          .moduli = call.input(2),
          .past = call.optional_input(past),
          .offsets = call.optional_input(past + 1),
          .end_id = call.optional_input(past + 2),
          .segments = call.optional_input(past + 3)};
}

Values hash_mapping(Call& call) {
  const ValueId ids = call.input(0);
  const Hashed hashed = hash_ngrams(call, ids, hashing_inputs(call, 3));
  return {hashed.hashes, call.slice(hashed.ids, 1, call.size(ids, 1), call.integers({INT64_MAX}))};
}

Values ragged_hash_mapping(Call& call) {
  call.refuse_unless_zero("state_update_capacity");
  const RaggedBatch batch(call, call.input(3));
  Hashing given = hashing_inputs(call, 4);
  if (given.segments != kNone) given.segments = batch.padded(given.segments);
  const Hashed hashed = hash_ngrams(call, batch.padded(call.input(0)), given, &batch);
  const ValueId kept = call.add(batch.lengths(), call.range(hashed.history));
  return {hashed.hashes, call.op(Op::kGatherElements, {hashed.ids, kept}, {{"axis", int64_t{1}}})};
}

constexpr Converter kNgramsConverters[] = {
    {"com.microsoft.NGramHashMapping", hash_mapping},
    {"com.microsoft.NGramRepeatBlock", block_repeats},
    {"com.microsoft.VarlenNGramHashMapping", ragged_hash_mapping},
};

}  // namespace

std::span<const Converter> ngrams_converters() { return kNgramsConverters; }

}  // namespace marquet::onnx
