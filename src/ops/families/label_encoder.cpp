// A lookup of each element in a table of constant keys.

#include <bit>
#include <optional>

#include "ops/reference/elements.hpp"
#include "ops/strings/key_index.hpp"
#include "ops/strings/results.hpp"
#include "ops/strings/tasks.hpp"

namespace marquet {
namespace {

using namespace elements;

enum EncoderInput : uint8_t { kX, kKeys, kValues, kDefault };

void infer_label_encoder(const Inference& rule) {
  for (const size_t input : {kX, kKeys, kValues, kDefault}) {
    if (!rule.has(input)) continue;
    const TensorType& type = rule.type(input);
    if (!type.is_array()) invalid("{} must be a tensor, not {}", rule.mention(input), describe(type));
    if (type.quantization) unsupported("{} is quantised", rule.mention(input));
    if (type.dtype != DType::kString) require_kind(rule, input, kOrdered);
  }
  rule.require_same_dtype({kX, kKeys});
  rule.require_same_dtype({kValues, kDefault});
  expect_rank(rule, kKeys, 1);
  expect_shape(rule, kValues, {rule.type(kKeys).count()});
  expect_one_element(rule, kDefault);
  rule.set_dtype(0, rule.dtype(kValues));
  if (rule.type(kX).ranked) rule.set_shape(0, rule.shape(kX));
}

// Integers that are equal if the numbers are, or if both are NaN. Uses `room` unless they are int64 already.
const int64_t* integer_keys(const Tensor& numbers, int64_t first, int64_t count, int64_t* room) {
  const DType dtype = numbers.dtype();
  const void* source = static_cast<const std::byte*>(numbers.address()) + first * dtype_size(dtype);
  if (dtype == DType::kInt64) return static_cast<const int64_t*>(source);
  convert(dtype, source, is_float(dtype) ? DType::kFloat64 : DType::kInt64, room, count);
  if (!is_float(dtype)) return room;
  for (int64_t i = 0; i < count; ++i) {
    const auto real = std::bit_cast<double>(room[i]);
    room[i] = std::isnan(real) ? -1 : real == 0 ? 0 : room[i];
  }
  return room;
}

// Finds a key's place in the list of keys. One that is absent gets the place after the last.
class KeyPlaces {
 public:
  explicit KeyPlaces(const Tensor& keys) : keys_(keys) {
    const int64_t count = keys.count();
    places_.push_back(static_cast<int32_t>(count));
    if (keys.dtype() == DType::kString) {
      add_all(strings_.emplace(count), keys.data<std::string_view>().data());
      return;
    }
    Ints room(count);
    const std::span numbers(integer_keys(keys, 0, count, room.data()), count);
    const auto [least, most] =
        count > 0 ? std::ranges::minmax(numbers) : std::ranges::minmax_result<int64_t>{};
    least_ = least;
    // A table with an entry for every integer in the range is then no larger than a hashed one.
    constexpr int64_t kEntriesPerKey = 8;
    if (most - least_ >= static_cast<uint64_t>(kEntriesPerKey * (count + 128)) || count > INT32_MAX) {
      add_all(numbers_.emplace(count), numbers.data());
      return;
    }
    places_.resize(most - least_ + 2, places_[0]);
    for (int64_t i = count; i-- > 0;) places_[numbers[i] - least_] = static_cast<int32_t>(i);
  }

  // For at most kChunk elements.
  void find(const Tensor& x, int64_t first, int64_t count, int32_t* places) const {
    if (strings_) {
      const auto* texts = static_cast<const std::string_view*>(x.address()) + first;
      for (int64_t i = 0; i < count; ++i) places[i] = places_[strings_->find(texts[i]) + 1];
      return;
    }
    int64_t room[kChunk];
    const int64_t* keys = integer_keys(x, first, count, room);
    if (numbers_) {
      for (int64_t i = 0; i < count; ++i) places[i] = places_[numbers_->find(keys[i]) + 1];
    } else {
      const uint64_t outside = places_.size() - 1;
      for (int64_t i = 0; i < count; ++i) places[i] = places_[std::min(keys[i] - least_, outside)];
    }
  }

 private:
  template <class Key>
  void add_all(KeyIndex<Key>& index, const Key* keys) {
    for (int32_t i = 0; i < keys_.count(); ++i) {
      if (index.add(keys[i]) + 1 == std::ssize(places_)) places_.push_back(i);
    }
  }

  Tensor keys_;  // Keeps the characters.
  std::optional<KeyIndex<std::string_view>> strings_;
  std::optional<KeyIndex<int64_t>> numbers_;
  // By a key's number in the index plus 1 or, with no index, by its distance from the least.
  std::vector<int32_t> places_;
  uint64_t least_ = 0;
};

std::shared_ptr<const void> prepare_label_encoder(const Graph& graph, const Node& node) {
  const Constant* keys = graph.constant(node.inputs[kKeys]);
  return keys != nullptr ? std::make_shared<KeyPlaces>(keys->decode()) : nullptr;
}

template <size_t kBytes>
void pick_values(const DynamicEvaluation& call, const int32_t* places, int64_t first, int64_t count) {
  const auto* values = static_cast<const std::byte*>(call.inputs[kValues].address());
  const auto* otherwise = static_cast<const std::byte*>(call.inputs.back().address());
  const int64_t absent = call.inputs[kValues].count();
  std::byte* target = static_cast<std::byte*>(call.outputs[0].address()) + first * kBytes;
  for (int64_t i = 0; i < count; ++i) {
    // A table of two, since a branch here could not be predicted.
    const std::byte* sources[] = {values + places[i] * kBytes, otherwise};
    std::memcpy(target + i * kBytes, sources[places[i] == absent], kBytes);
  }
}

// Without a default, every element must be a key.
void refuse_unknown(const Tensor& x, const KeyPlaces& keys, int64_t absent) {
  int32_t places[kChunk];
  for (int64_t first = 0; first < x.count(); first += kChunk) {
    const int64_t count = std::min(kChunk, x.count() - first);
    keys.find(x, first, count, places);
    const int64_t at = first + (std::find(places, places + count, absent) - places);
    if (at == first + count) continue;
    if (x.dtype() == DType::kString)
      fail(Fault::kInvalidInput, "the category {} is unknown", Quoted{x.data<std::string_view>()[at]});
    double number = 0;
    convert(x.dtype(), static_cast<const std::byte*>(x.address()) + at * dtype_size(x.dtype()),
            DType::kFloat64, &number, 1);
    fail(Fault::kInvalidInput, "the category {} is unknown", number);
  }
}

void evaluate_label_encoder(DynamicEvaluation& call) {
  std::optional<KeyPlaces> of_this_run;
  const KeyPlaces& keys = call.prepared != nullptr ? *static_cast<const KeyPlaces*>(call.prepared)
                                                   : of_this_run.emplace(call.inputs[kKeys]);
  const Tensor& x = call.inputs[kX];
  if (call.node.input(kDefault) == kNone) refuse_unknown(x, keys, call.inputs[kValues].count());
  const DType dtype = call.inputs[kValues].dtype();
  call.outputs[0] = call.allocate(dtype, x.shape());
  constexpr decltype(&pick_values<1>) kPickers[] = {pick_values<1>, pick_values<2>, pick_values<4>,
                                                    pick_values<8>, pick_values<16>};
  const auto pick = kPickers[std::countr_zero<uint64_t>(dtype_size(dtype))];
  for_each_range(call.threads, x.count(), 32 * kChunk, [&](int64_t first, int64_t end, int /*worker*/) {
    int32_t places[kChunk];
    for (; first < end; first += kChunk) {
      const int64_t count = std::min(kChunk, end - first);
      keys.find(x, first, count, places);
      pick(call, places, first, count);
    }
  });
  call.outputs[0] = with_own_characters(call, std::move(call.outputs[0]));
}

constexpr OpDef kLabelEncoderOps[] = {
    {.op = Op::kLabelEncoder,
     .summary =
         "Of x, a vector of keys, a vector of values and a default: gives each element the value of the "
         "first key that equals it, or else the default. NaN equals NaN. Keys and values may be "
         "strings or numbers. Without a default, any other element is an error.",
     .inputs = {3, 4},
     .flags = kTakesStrings,
     .infer = infer_label_encoder,
     .evaluate_dynamic = evaluate_label_encoder,
     .prepare = prepare_label_encoder},
};

}  // namespace

std::span<const OpDef> label_encoder_ops() { return kLabelEncoderOps; }

}  // namespace marquet
