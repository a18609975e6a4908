#include "ops/strings/casts.hpp"

#include <charconv>

#include "base/interruption.hpp"
#include "ops/reference/elements.hpp"
#include "ops/strings/results.hpp"

namespace marquet {
namespace {

using namespace elements;

constexpr int64_t kWorkPerNumber = 64;
// Of a number's text: "-9223372036854775808" or "-1.2345678e-308".
constexpr int64_t kLongest = 20;

char* write_number(char* text, double number) {
  constexpr int kDigits = 8;
  if (std::isfinite(number))
    return std::to_chars(text, text + kLongest, number, std::chars_format::general, kDigits).ptr;
  return std::ranges::copy(std::string_view(std::isnan(number) ? "NaN"
                                            : number < 0       ? "-INF"
                                                               : "INF"),
                           text)
      .out;
}
char* write_number(char* text, std::integral auto number) {
  return std::to_chars(text, text + kLongest, number).ptr;
}

template <class Wide>
Tensor texts_of(const DynamicEvaluation& call, const TensorRef& numbers) {
  const int64_t count = numbers.count();
  StringWriter writer(call, numbers.shape(), checked_mul(count, kLongest));
  Wide chunk[kChunk];
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    count_work(run * kWorkPerNumber);
    load(numbers, done, run, chunk);
    for (const Wide number : std::span(chunk, run)) {
      char text[kLongest];
      writer.add({text, write_number(text, number)});
    }
  }
  return writer.finish();
}

std::errc read_magnitude(std::string_view text, double& number) {
  const char* end = text.data() + text.size();
  if ((text.starts_with("0x") || text.starts_with("0X")) && !text.substr(2).starts_with('-')) {
    const std::errc fault = std::from_chars(text.data() + 2, end, number, std::chars_format::hex).ec;
    if (fault != std::errc::invalid_argument) return fault;
  }
  return std::from_chars(text.data(), text.data() + text.size(), number).ec;
}
std::errc read_magnitude(std::string_view text, uint64_t& number) {
  return std::from_chars(text.data(), text.data() + text.size(), number).ec;
}

// Reads as strtod, strtoll and strtoull do in the C locale, so what follows the number is ignored.
template <class Wide>
Wide number_in(const std::string_view text, DType to) {
  std::string_view rest = text;
  while (!rest.empty() && (rest[0] == ' ' || (rest[0] >= '\t' && rest[0] <= '\r'))) rest.remove_prefix(1);
  const bool negative = rest.starts_with('-');
  if (negative || rest.starts_with('+')) rest.remove_prefix(1);
  Wrapping<Wide> magnitude{};
  std::errc fault = rest.starts_with('-') ? std::errc::invalid_argument : read_magnitude(rest, magnitude);
  if constexpr (std::is_same_v<Wide, int64_t>) {
    if (magnitude > uint64_t{INT64_MAX} + negative) fault = std::errc::result_out_of_range;
  }
  if (fault != std::errc()) {
    constexpr size_t kMostShown = 64;
    fail(Fault::kInvalidInput, "the string {} can't be cast to {}: it is {}",
         Quoted{text.substr(0, kMostShown)}, to,
         fault == std::errc::invalid_argument ? "not a number" : "out of range");
  }
  return static_cast<Wide>(negative ? -magnitude : magnitude);
}

template <class Wide>
Tensor numbers_of(const DynamicEvaluation& call, DType to) {
  const Strings texts = call.inputs[0].data<std::string_view>();
  Tensor numbers = call.allocate(to, call.inputs[0].shape());
  const bool saturate = call.node.integer("saturate") != 0;
  Wide chunk[kChunk];
  for (int64_t done = 0; done < numbers.count(); done += kChunk) {
    const int64_t run = std::min(kChunk, numbers.count() - done);
    count_work(run * kWorkPerNumber);
    for (int64_t i = 0; i < run; ++i) chunk[i] = number_in<Wide>(texts[done + i], to);
    convert(dtype_of<Wide>(), chunk, to, static_cast<std::byte*>(numbers.address()) + done * dtype_size(to),
            run, saturate);
  }
  return numbers;
}

}  // namespace

void infer_string_cast(const Inference& rule) {
  const TensorType& input = rule.type(0);
  if (!input.is_array()) invalid("{} must be a tensor, not {}", rule.mention(0), describe(input));
  if (input.quantization) unsupported("{} is quantised", rule.mention(0));
  const DType to = required_dtype(rule.node, "to");
  if (input.dtype == DType::kComplex64 || to == DType::kComplex64)
    unsupported("a cast between strings and complex numbers is not supported");
  rule.set_dtype(0, to);
  if (input.ranked) rule.set_shape(0, input.shape);
}

void evaluate_string_cast(DynamicEvaluation& call) {
  const Tensor& input = call.inputs[0];
  const DType to = call.graph.type(call.node.outputs[0]).dtype;
  if (input.dtype() == to) {
    call.outputs[0] = input;
  } else if (to == DType::kString) {
    const TensorType type(input.dtype(), input.shape());
    call.outputs[0] = with_wide_type(
        input.dtype(), [&]<class Wide>(Wide) { return texts_of<Wide>(call, {&type, input.address()}); });
  } else {
    call.outputs[0] = with_wide_type(to, [&]<class Wide>(Wide) { return numbers_of<Wide>(call, to); });
  }
}

}  // namespace marquet
