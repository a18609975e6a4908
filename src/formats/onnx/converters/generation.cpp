// ONNX Runtime's generation loops, which hold a whole model as their attributes. Each becomes a Loop that
// runs the decoder and extends a search by one token in each turn.

#include <algorithm>

#include "formats/onnx/converters/loops.hpp"
#include "formats/onnx/token_scores.hpp"
#include "formats/onnx/token_search.hpp"

namespace marquet::onnx {
namespace {

enum class ModelType : uint8_t { kDecoderOnly, kEncoderDecoder, kWhisper };

// The values that no turn changes. All but the first may be kNone.
enum Fixed : uint8_t {
  kMaxLength,
  kMinLength,
  kBeams,
  kLengthPenalty,
  kRepetitionPenalty,
  kVocabularyMask,
  kFirstTokenMask,
  kFollowsTimestamps,
  kTemperature,
  kSeed,  // Only for sampling.
  kPromptLength,
  // The rest have a row for each beam.
  kPromptMask,  // The encoder's, if there is one.
  kPromptPositions,
  kEncoderIds,
  kEncoderStates,
  kCrossCaches,  // And all after it.
};

const GraphProto* optional_subgraph(Call& call, std::string_view key) {
  const AttributeProto* attribute = call.find(key, AttributeProto::Kind::kGraph);
  return attribute == nullptr ? nullptr : attribute->graph.get();
}

bool has_input(const GraphProto& graph, std::string_view name) {
  return std::ranges::count(graph.inputs, name, &ValueInfo::name) > 0;
}

// What a turn starts from.
struct Turn {
  Values search;
  ValueId cached;  // How many tokens the caches hold.
  Values caches;

  Values all() const {
    Values values = search;
    values.push_back(cached);
    values.insert(values.end(), caches.begin(), caches.end());
    return values;
  }
  // The same parts of other values.
  Turn of(const Values& values) const {
    const auto split = values.begin() + std::ssize(search);
    return {.search = {values.begin(), split}, .cached = *split, .caches = {split + 1, values.end()}};
  }
};

class Generation {
 public:
  Generation(Call& call, ModelType type)
      : call_(call),
        type_(type),
        decoder_(*call.need("decoder", AttributeProto::Kind::kGraph).graph),
        end_id_(call.int_attribute("eos_token_id")),
        pad_id_(call.int_attribute("pad_token_id")),
        start_id_(call.int_attribute("decoder_start_token_id", -1)),
        ngram_size_(call.int_attribute("no_repeat_ngram_size", 0)),
        vocabulary_(call.int_attribute("vocab_size", -1)),
        stops_early_(call.flag("early_stopping")),
        shares_buffers_(has_input(decoder_, "past_sequence_length")) {
    require(decoder_.inputs.size() > 2 && decoder_.outputs.size() > 1, "the decoder has no caches");
    if (type != ModelType::kWhisper) return;
    const auto id = [&](std::string_view key) { return call.int_attribute(key, -1); };
    whisper_ = {.end = end_id_,
                .first_timestamp = id("beginning_timestamp_token_id"),
                .never = {id("no_timestamps_token_id"), id("start_of_lm_token_id")},
                .only_at_first = {start_id_, id("translate_token_id"), id("transcribe_token_id")}};
  }

  // These take an input that may be left out.
  void set_integer(Fixed place, size_t input) {
    fixed_[place] = call_.cast(call_.flattened(call_.optional_input(input)), DType::kInt64);
  }
  void set_real(Fixed place, size_t input) {
    fixed_[place] = call_.cast(call_.flattened(call_.optional_input(input)), DType::kFloat32);
  }
  // The vocabulary's two masks and the prompt's follow each other.
  void set_masks(size_t first) {
    fixed_[kVocabularyMask] = call_.optional_input(first);
    fixed_[kFirstTokenMask] = call_.optional_input(first + 1);
    fixed_[kPromptMask] = call_.optional_input(first + 2);
  }

  void sample(size_t seed_input) {
    call_.refuse_unless_zero("custom");
    // It applies only with a mask, which is refused.
    call_.disregard("presence_penalty");
    set_integer(kSeed, seed_input);
    if (fixed_[kSeed] == kNone) fixed_[kSeed] = call_.integer(0);
    fixed_[kTemperature] = call_.floats({call_.float_attribute("temperature", 1)});
    top_p_ = call_.float_attribute("top_p", 0);
    least_kept_ = call_.int_attribute("min_tokens_to_keep", 0);
    filler_ = call_.float_attribute("filter_value", -1e20);
  }

  // `prompts` are the decoder's in an encoder-decoder model, or kNone.
  Values convert(ValueId prompts, ValueId count) {
    require(fixed_[kMaxLength] != kNone, "max_length is missing");
    const TokenSearch search = search_in(call_, fixed_);
    rows_ = search.beams == kNone ? kNone : search.rows_of_items(call_.size(call_.input(0), 0));
    fixed_[kFirstTokenMask] = for_each_beam(fixed_[kFirstTokenMask]);
    const Turn first =
        type_ == ModelType::kDecoderOnly ? start_alone(search) : start_with_encoder(search, prompts);
    const Values initial = first.all();
    const Values last =
        add_loop(call_, kNone, search.goes_on(first.search), initial, {}, [&](Iteration& body) {
          Values carried;
          for (const ValueId value : initial) carried.push_back(body.carry(opened(call_.type(value), body)));
          Values fixed = fixed_;
          for (ValueId& value : fixed) value = value == kNone ? kNone : body.capture(value);
          Turn turn = first.of(carried);
          decode(body, decoder_, fixed, turn);
          Values results = turn.all();
          results.insert(results.begin(), search_in(body, fixed).goes_on(turn.search));
          return results;
        });
    return search.results(first.of(last).search, count);
  }

 private:
  static TensorType opened(TensorType type, const Iteration& body) {
    if (body.draft().vague()) return without_shape(std::move(type));
    std::ranges::fill(type.shape, kUnknown);
    return type;
  }

  TokenSearch search_in(Composer& graph, const Values& fixed) const {
    return {.graph = graph,
            .end_id = end_id_,
            .pad_id = pad_id_,
            .stops_early = stops_early_,
            .max_length = fixed[kMaxLength],
            .beams = fixed[kBeams],
            .length_penalty = fixed[kLengthPenalty]};
  }

  // A decoder-only model stacks keys on values.
  int64_t cache_row_axis() const { return type_ == ModelType::kDecoderOnly ? 1 : 0; }

  ValueId for_each_beam(ValueId x) const { return x == kNone || rows_ == kNone ? x : call_.gather(x, rows_); }

  ValueId is_token(ValueId ids) const {
    const ValueId is_pad = call_.op(Op::kEqual, {call_.cast(ids, DType::kInt64), call_.integer(pad_id_)});
    return call_.cast(call_.op(Op::kNot, {is_pad}), DType::kInt64);
  }

  // The decoder's inputs before its caches.
  size_t leading_inputs() const {
    if (type_ == ModelType::kDecoderOnly) return 3;
    return 1 + std::ranges::count_if(decoder_.inputs, [](const ValueInfo& input) {
             return input.name.starts_with("encoder_");
           });
  }

  size_t cache_count() const {
    const size_t others = leading_inputs() + (shares_buffers_ ? 1 : 0) +
                          (has_input(decoder_, "beam_width") ? 1 : 0) +
                          (has_input(decoder_, "cache_indirection") ? 1 : 0);
    const size_t count = (decoder_.inputs.size() - std::min(others, decoder_.inputs.size())) /
                         (type_ == ModelType::kDecoderOnly ? 1 : 2);
    require(count > 0 && count < decoder_.outputs.size(), "a decoder with {} caches has {} outputs", count,
            decoder_.outputs.size());
    return count;
  }

  // Of the sizes that the decoder declares.
  Turn empty_turn(Values search) const {
    Turn turn{.search = std::move(search), .cached = call_.integers({0}), .caches = {}};
    for (const ValueInfo& input : std::span(decoder_.inputs).subspan(leading_inputs(), cache_count())) {
      const Shape& shape = input.type.shape;
      const int64_t axis = cache_row_axis();
      require(std::ssize(shape) == axis + 4 && shape[axis + 1] > 0 && shape[axis + 3] > 0,
              "the decoder's input {} declares no heads and head size", Quoted{input.name});
      Values sizes{call_.size(turn.search[kSearchIds], 0), call_.integers({shape[axis + 1]}),
                   shares_buffers_ ? fixed_[kMaxLength] : turn.cached, call_.integers({shape[axis + 3]})};
      if (axis == 1) sizes.insert(sizes.begin(), call_.integers({2}));
      turn.caches.push_back(call_.filled(call_.concat(sizes), call_.scalar(input.type.dtype, 0)));
    }
    return turn;
  }

  Turn start_alone(const TokenSearch& search) {
    const ValueId prompts = call_.cast(call_.input(0), DType::kInt64);
    const ValueId tokens = is_token(prompts);
    const ValueId before = call_.op(Op::kCumSum, {tokens, call_.integer(1)}, {{"exclusive", int64_t{1}}});
    // The last column is the first new token's.
    const ValueId positions = call_.concat(
        {call_.mul(before, tokens), call_.reduce(Op::kReduceSum, tokens, call_.integers({1}))}, 1);
    fixed_[kPromptPositions] = for_each_beam(positions);
    fixed_[kPromptMask] = for_each_beam(fixed_[kPromptMask] != kNone ? fixed_[kPromptMask] : tokens);
    fixed_[kPromptLength] = call_.size(prompts, 1);
    Turn turn = empty_turn(search.start(prompts));
    if (const GraphProto* first = optional_subgraph(call_, "init_decoder"))
      decode(call_, *first, fixed_, turn);
    return turn;
  }

  // An encoder that takes the decoder's prompt also does its first turn. Any other gives only the caches of
  // the cross-attention.
  Turn start_with_encoder(const TokenSearch& search, ValueId prompts) {
    const GraphProto& encoder = *call_.need("encoder", AttributeProto::Kind::kGraph).graph;
    const ValueId source = call_.input(0);
    if (prompts == kNone) {
      require(start_id_ >= 0, "there is neither a decoder_start_token_id nor a prompt for the decoder");
      prompts =
          call_.filled(call_.concat({call_.size(source, 0), call_.integers({1})}), call_.integer(start_id_));
    }
    prompts = call_.cast(prompts, DType::kInt64);
    fixed_[kPromptLength] = call_.size(prompts, 1);
    Values arguments{source};
    if (type_ == ModelType::kEncoderDecoder) {
      // Only padding at the start is hidden.
      if (fixed_[kPromptMask] == kNone)
        fixed_[kPromptMask] =
            call_.op(Op::kSign, {call_.op(Op::kCumSum, {is_token(source), call_.integer(1)})});
      arguments.push_back(fixed_[kPromptMask]);
      fixed_[kEncoderIds] = for_each_beam(source);
    }
    fixed_[kPromptMask] = for_each_beam(fixed_[kPromptMask]);
    const bool decodes = !encoder.outputs.empty() && encoder.outputs[0].name == "logits";
    if (decodes) arguments.push_back(prompts);
    Values outputs = run(call_, encoder, arguments);
    const size_t caches = cache_count();
    const size_t expected = decodes ? 2 + 2 * caches : caches;
    require(outputs.size() == expected, "the encoder has {} outputs, not {}", outputs.size(), expected);
    for (ValueId& output : outputs) output = for_each_beam(output);
    fixed_.insert(fixed_.end(), outputs.end() - static_cast<int64_t>(caches), outputs.end());
    if (!decodes) return empty_turn(search.start(prompts));
    fixed_[kEncoderStates] = outputs[1];
    outputs.erase(outputs.begin() + 1);
    outputs.resize(1 + caches);
    for (size_t i = 1; shares_buffers_ && i <= caches; ++i) {
      const ValueId room =
          call_.concat({call_.integers({0}), call_.sub(fixed_[kMaxLength], fixed_[kPromptLength])});
      outputs[i] = call_.op(Op::kPad, {outputs[i], room, kNone, call_.integers({2})});
    }
    Turn turn{.search = search.start(prompts), .cached = kNone, .caches = Values(caches)};
    take_outputs(call_, fixed_, outputs, turn);
    return turn;
  }

  // The arguments get the types that the graph declares.
  Values run(Composer& graph, const GraphProto& part, Values arguments) const {
    require(part.inputs.size() == arguments.size(), "a subgraph has {} inputs, not {}", part.inputs.size(),
            arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      require(arguments[i] != kNone, "the subgraph's input {} gets no value", Quoted{part.inputs[i].name});
      arguments[i] = graph.cast(arguments[i], part.inputs[i].type.dtype);
    }
    return call_.surroundings().expand(part, graph.draft(), arguments);
  }

  // One turn.
  void decode(Composer& graph, const GraphProto& decoder, const Values& fixed, Turn& turn) const {
    const ValueId ids = turn.search[kSearchIds];
    const ValueId length = graph.size(ids, 1);
    const Shape& declared = decoder_.inputs[0].type.shape;
    const bool takes_all = type_ != ModelType::kDecoderOnly && (declared.size() != 2 || declared[1] != 1);
    Values arguments{takes_all ? ids : graph.slice(ids, 1, turn.cached, length)};
    if (type_ == ModelType::kDecoderOnly) {
      const ValueId places = graph.add(graph.range(graph.sub(length, turn.cached)), turn.cached);
      const ValueId listed = graph.op(Op::kMin, {places, fixed[kPromptLength]});
      arguments.push_back(
          graph.add(graph.gather(fixed[kPromptPositions], listed, 1), graph.sub(places, listed)));
      const ValueId pads = graph.concat({graph.integers({0, 0, 0}), graph.sub(length, fixed[kPromptLength])});
      arguments.push_back(
          graph.op(Op::kPad, {fixed[kPromptMask], pads, graph.scalar_like(fixed[kPromptMask], 1)}));
    }
    for (size_t i = arguments.size(); i < leading_inputs(); ++i) {
      const std::string_view name = decoder_.inputs[i].name;
      arguments.push_back(fixed[name == "encoder_attention_mask" ? kPromptMask
                                : name == "encoder_input_ids"    ? kEncoderIds
                                                                 : kEncoderStates]);
    }
    arguments.insert(arguments.end(), turn.caches.begin(), turn.caches.end());
    arguments.insert(arguments.end(), fixed.begin() + kCrossCaches, fixed.end());
    if (shares_buffers_) arguments.push_back(turn.cached);
    const ValueId beams = fixed[kBeams] != kNone ? fixed[kBeams] : graph.integers({1});
    if (has_input(decoder, "beam_width")) arguments.push_back(beams);
    // The caches move with their beams, so each beam finds all its entries in its own row.
    if (has_input(decoder, "cache_indirection")) {
      const ValueId sizes = graph.concat({graph.size(turn.search[kSearchDone], 0), beams, fixed[kMaxLength]});
      arguments.push_back(graph.op(Op::kExpand, {graph.unsqueeze(graph.range(beams), {1}), sizes}));
    }
    take_outputs(graph, fixed, run(graph, decoder, arguments), turn);
  }

  // They are the logits and the caches.
  void take_outputs(Composer& graph, const Values& fixed, const Values& outputs, Turn& turn) const {
    require(outputs.size() > turn.caches.size(), "a subgraph has too few outputs for {} caches",
            turn.caches.size());
    const ValueId ids = turn.search[kSearchIds];
    ValueId scores = graph.cast(graph.gather(outputs[0], graph.integer(-1), 1), DType::kFloat32);
    if (vocabulary_ > 0) scores = graph.slice(scores, 1, graph.integers({0}), graph.integers({vocabulary_}));
    if (fixed[kBeams] != kNone) scores = graph.op(Op::kLogSoftmax, {scores});
    const ValueId rows = search_in(graph, fixed).extend(turn.search, restricted(graph, fixed, scores, ids));
    turn.cached = graph.size(ids, 1);
    for (size_t i = 0; i < turn.caches.size(); ++i)
      turn.caches[i] = rows == kNone ? outputs[1 + i] : graph.gather(outputs[1 + i], rows, cache_row_axis());
  }

  ValueId restricted(Composer& graph, const Values& fixed, ValueId scores, ValueId ids) const {
    const ValueId length = graph.size(ids, 1);
    const auto equals = [&](ValueId x, int64_t number) {
      return graph.op(Op::kEqual, {x, graph.cast(graph.integer(number), graph.dtype(x))});
    };
    if (fixed[kRepetitionPenalty] != kNone)
      scores = penalize_repeats(graph, scores, ids, fixed[kRepetitionPenalty]);
    if (ngram_size_ > 0) scores = ban_repeated_ngrams(graph, scores, ids, ngram_size_);
    if (fixed[kVocabularyMask] != kNone) scores = ban(graph, scores, equals(fixed[kVocabularyMask], 0));
    if (fixed[kFirstTokenMask] != kNone) {
      const ValueId is_first = graph.op(Op::kEqual, {length, fixed[kPromptLength]});
      scores = ban(graph, scores, graph.op(Op::kAnd, {is_first, equals(fixed[kFirstTokenMask], 0)}));
    }
    if (fixed[kMinLength] != kNone) {
      const ValueId is_end = equals(graph.range(graph.size(scores, 1)), end_id_);
      scores =
          ban(graph, scores, graph.op(Op::kAnd, {graph.op(Op::kLess, {length, fixed[kMinLength]}), is_end}));
    }
    if (const ValueId temperature = fixed[kTemperature]; temperature != kNone) {
      const ValueId is_set = graph.op(Op::kGreater, {temperature, graph.scalar_like(temperature, 0)});
      scores = graph.div(scores, graph.where(is_set, temperature, graph.scalar_like(temperature, 1)));
    }
    if (fixed[kSeed] != kNone) {
      if (top_p_ < 1) scores = keep_likeliest(graph, scores, top_p_, least_kept_, filler_);
      return draw_tokens(graph, scores, fixed[kSeed], graph.sub(length, fixed[kPromptLength]));
    }
    if (type_ != ModelType::kWhisper || fixed[kFollowsTimestamps] == kNone) return scores;
    if (whisper_.first_timestamp <= 0)
      unsupported("logits_processor without a beginning_timestamp_token_id is not supported");
    return graph.where(equals(fixed[kFollowsTimestamps], 1), follow_timestamps(graph, scores, ids, whisper_),
                       scores);
  }

  Call& call_;
  ModelType type_;
  const GraphProto& decoder_;
  int64_t end_id_;
  int64_t pad_id_;
  int64_t start_id_;
  int64_t ngram_size_;
  int64_t vocabulary_;
  bool stops_early_;
  bool shares_buffers_;  // Whether the caches are of a fixed size, with a count of their entries beside them.
  WhisperTokens whisper_{};
  double top_p_ = 1;
  int64_t least_kept_ = 0;
  double filler_ = 0;
  Values fixed_ = Values(kCrossCaches, kNone);
  ValueId rows_ = kNone;  // The item that each row belongs to.
};

ModelType model_type(Call& call, int64_t otherwise) {
  const int64_t type = call.int_attribute("model_type", otherwise);
  require(type >= 0 && type <= 2, "model_type is {}", type);
  return static_cast<ModelType>(type);
}

Values greedy_search(Call& call) {
  Generation generation(call, model_type(call, 0));
  generation.set_integer(kMaxLength, 1);
  generation.set_integer(kMinLength, 2);
  generation.set_real(kRepetitionPenalty, 3);
  generation.set_masks(4);
  if (call.name() == "Sampling") generation.sample(8);
  return generation.convert(kNone, kNone);
}

Values beam_search(Call& call) {
  const bool is_whisper = call.name() == "WhisperBeamSearch";
  // These serve outputs that are refused.
  call.disregard("decoder_output_cross_qk no_speech_token_id");
  Generation generation(call, model_type(call, is_whisper ? 2 : 0));
  generation.set_integer(kMaxLength, 1);
  generation.set_integer(kMinLength, 2);
  call.input(3);
  generation.set_integer(kBeams, 3);
  generation.set_real(kLengthPenalty, 5);
  generation.set_real(kRepetitionPenalty, 6);
  generation.set_masks(7);
  generation.set_integer(kFollowsTimestamps, 11);
  if (is_whisper) generation.set_real(kTemperature, 14);
  return generation.convert(call.optional_input(10), call.cast(call.input(4), DType::kInt64));
}

constexpr Converter kGenerationConverters[] = {
    {"com.microsoft.BeamSearch", beam_search},
    {"com.microsoft.GreedySearch", greedy_search},
    {"com.microsoft.Sampling", greedy_search},
    {"com.microsoft.WhisperBeamSearch", beam_search},
};

}  // namespace

std::span<const Converter> generation_converters() { return kGenerationConverters; }

}  // namespace marquet::onnx
