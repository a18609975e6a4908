#include "marquet/decoder.hpp"
#include "api/c/c_api.hpp"

using namespace marquet;
using namespace marquet::c_api;

struct marquet_decoder {
  Decoder decoder;
  std::function<bool()> cancelled;
  Tensor logits;  // The latest that were handed out.
};

namespace {

std::span<const int64_t> tokens_at(const int64_t* tokens, size_t count, const char* argument) {
  return {count == 0 ? tokens : needed(tokens, argument), count};
}

GenerateOptions generate_options_of(const marquet_generate_options* given) {
  GenerateOptions options;
  if (given == nullptr) return options;
  check_size(*given, "marquet_generate_options");
  if (given->max_tokens != 0) options.max_tokens = given->max_tokens;
  options.temperature = given->temperature;
  options.top_k = given->top_k;
  if (given->top_p != 0) options.top_p = given->top_p;
  if (given->seed != nullptr) options.seed = *given->seed;
  const std::span<const int64_t> stop = tokens_at(given->stop, given->stop_count, "options->stop");
  options.stop.assign(stop.begin(), stop.end());
  return options;
}

}  // namespace

marquet_status marquet_model_decoder(const marquet_model* model, const marquet_decoder_options* options,
                                     marquet_decoder** decoder) {
  return guarded([&] {
    needed(decoder, "decoder");
    DecoderOptions native;
    std::function<bool()> cancelled;
    if (options != nullptr) {
      check_size(*options, "marquet_decoder_options");
      if (options->max_length != 0) native.max_length = options->max_length;
      if (options->inputs != nullptr) native.inputs = options->inputs->bindings;
      if (options->cancelled != nullptr)
        cancelled = [ask = options->cancelled, user = options->user] { return ask(user) != 0; };
    }
    *decoder = new marquet_decoder{.decoder = needed(model, "model")->model.decoder(native, cancelled),
                                   .cancelled = cancelled,
                                   .logits = {}};
  });
}

void marquet_decoder_free(marquet_decoder* decoder) { delete decoder; }

marquet_status marquet_decoder_feed(marquet_decoder* decoder, const int64_t* tokens, size_t count,
                                    const float** logits, size_t* logit_count) {
  return guarded([&] {
    needed(decoder, "decoder");
    decoder->logits = decoder->decoder.feed(tokens_at(tokens, count, "tokens"), decoder->cancelled);
    if (logits != nullptr) *logits = decoder->logits.data<float>().data();
    if (logit_count != nullptr) *logit_count = decoder->logits.count();
  });
}

marquet_status marquet_decoder_generate(marquet_decoder* decoder, const int64_t* prompt, size_t count,
                                        const marquet_generate_options* options,
                                        int (*on_token)(void* user, int64_t token), void* user) {
  return guarded([&] {
    needed(decoder, "decoder");
    needed(on_token, "on_token");
    decoder->decoder.generate(
        tokens_at(prompt, count, "prompt"), generate_options_of(options),
        [&](int64_t token) { return on_token(user, token) != 0; }, decoder->cancelled);
  });
}

int64_t marquet_decoder_length(const marquet_decoder* decoder) {
  return decoder != nullptr ? decoder->decoder.length() : 0;
}

int64_t marquet_decoder_max_length(const marquet_decoder* decoder) {
  return decoder != nullptr ? decoder->decoder.max_length().value_or(0) : 0;
}

marquet_status marquet_decoder_rewind(marquet_decoder* decoder, int64_t length) {
  return guarded([&] { needed(decoder, "decoder")->decoder.rewind(length); });
}

marquet_status marquet_decoder_reset(marquet_decoder* decoder) { return marquet_decoder_rewind(decoder, 0); }
