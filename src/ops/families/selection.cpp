// Operators whose data decides how many elements they give.

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/interruption.hpp"
#include "ops/geometry/sorting.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

// Elements in a task: several microseconds of work.
constexpr int64_t kPart = 1 << 14;

// Sets a byte for each element in which any of these bits is set.
template <class Bits>
void flag_nonzero(const std::byte* elements, Bits counted, uint8_t* __restrict flags) {
  for (int i = 0; i < 64; ++i) {
    Bits bits;
    std::memcpy(&bits, elements + i * sizeof(Bits), sizeof(Bits));
    flags[i] = (bits & counted) != 0;
  }
}

// One bit for each of up to 64 elements, which is set unless it is zero.
uint64_t nonzero_bits(DType dtype, const std::byte* elements, int64_t count) {
  uint8_t flags[64] = {};
  const void* bytes = flags;
  switch (count == 64 ? dtype : DType::kUndefined) {
    case DType::kBool:
    case DType::kUint8:
    case DType::kInt8:
      bytes = elements;
      break;
    case DType::kFloat32:
    case DType::kInt32:
      flag_nonzero<uint32_t>(elements, dtype == DType::kFloat32 ? INT32_MAX : UINT32_MAX, flags);
      break;
    case DType::kFloat64:
    case DType::kInt64:
      flag_nonzero<uint64_t>(elements, dtype == DType::kFloat64 ? INT64_MAX : UINT64_MAX, flags);
      break;
    default:
      convert(dtype, elements, DType::kBool, flags, count);
  }
  uint64_t bits = 0;
#pragma GCC unroll 8
  for (int first = 0; first < 64; first += 8) {
    // Each byte's top bit tells whether it has any, and the product gathers those eight.
    constexpr uint64_t kLow = 0x7F7F7F7F7F7F7F7F;
    uint64_t eight = 0;
    std::memcpy(&eight, static_cast<const uint8_t*>(bytes) + first, 8);
    bits |= ((((eight & kLow) + kLow) | eight) & ~kLow) * 0x0002040810204081 >> 56 << first;
  }
  return bits;
}

// The elements of a tensor that are not zero.
class Nonzeros {
 public:
  Nonzeros(const DynamicEvaluation& call, const Tensor& tensor)
      : threads_(call.threads), words_((tensor.count() + 63) / 64), starts_(parts() + 1) {
    const int64_t size = dtype_size(tensor.dtype());
    const auto* elements = static_cast<const std::byte*>(tensor.address());
    threads_.for_each(parts(), [&](int64_t part, int) {
      int64_t found = 0;
      for (int64_t first = part * kPart; first < std::min(tensor.count(), (part + 1) * kPart); first += 64) {
        words_[first / 64] = nonzero_bits(tensor.dtype(), elements + first * size,
                                          std::min<int64_t>(tensor.count() - first, 64));
        found += std::popcount(words_[first / 64]);
      }
      starts_[part + 1] = found;
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  int64_t count() const { return starts_.back(); }

  // Writes their indices in a tensor of this shape, in one row for each axis.
  void write(std::span<const int64_t> shape, int64_t* rows) const {
    if (count() == 0 || shape.empty()) return;
    threads_.for_each(parts(), [&](int64_t part, int) {
      int64_t* row = rows + (shape.size() - 1) * count() + starts_[part];
      int64_t* next = row;
      for (int64_t word = part * kWords; word < std::min(std::ssize(words_), (part + 1) * kWords); ++word) {
        for (uint64_t bits = words_[word]; bits != 0; bits &= bits - 1)
          *next++ = word * 64 + std::countr_zero(bits);
      }
      const int64_t found = next - row;
      for (size_t axis = shape.size() - 1; axis > 0; --axis, row -= count())
        divide(row, found, shape[axis], row - count());
    });
  }

 private:
  static constexpr int64_t kWords = kPart / 64;

  // Leaves the remainders of rising numbers in their place. Neighbours mostly share a quotient.
  static void divide(int64_t* numbers, int64_t count, int64_t divisor, int64_t* quotients) {
    int64_t quotient = 0;
    int64_t multiple = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t number = numbers[i];
      if (divisor < 16 || number - multiple >= divisor) {
        quotient = number / divisor;
        multiple = quotient * divisor;
      }
      numbers[i] = number - multiple;
      quotients[i] = quotient;
    }
  }

  int64_t parts() const { return (std::ssize(words_) + kWords - 1) / kWords; }

  Threads threads_;
  std::vector<uint64_t> words_;
  Ints starts_;  // How many come before each part.
};

void infer_nonzero(const Inference& rule) {
  require_kind(rule, 0, kOrdered);
  if (rule.type(0).quantization) unsupported("{} is quantised", rule.mention(0));
  rule.set_dtype(0, DType::kInt64);
  rule.set_shape(0, {rule.ranked() ? rule.rank(0) : kUnknown, kUnknown});
}

void evaluate_nonzero(DynamicEvaluation& call) {
  const Shape& shape = call.inputs[0].shape();
  const Nonzeros nonzeros(call, call.inputs[0]);
  call.outputs[0] = call.allocate(DType::kInt64, {std::ssize(shape), nonzeros.count()});
  nonzeros.write(shape, static_cast<int64_t*>(call.outputs[0].address()));
}

// With a kBytes of 0, slices have any size.
template <int64_t kBytes>
void copy_slices(const std::byte* from, std::span<const int64_t> places, int64_t bytes, std::byte* to) {
  const int64_t size = kBytes != 0 ? kBytes : bytes;
  for (size_t i = 0; i < places.size(); ++i) std::memcpy(to + i * size, from + places[i] * size, size);
}

// Compress and Unique pick slices along an axis or, without one, from the flattened input.
struct Slices {
  Slices(const Node& node, const Shape& whole)
      : shape(node.attribute("axis") ? whole : Shape{element_count(whole)}),
        axis(normalize_axis(node.integer("axis"), std::ssize(shape))) {}

  Shape with_count(int64_t count) const {
    Shape result = shape;
    result[axis] = count;
    return result;
  }

  Tensor pick(const DynamicEvaluation& call, std::span<const int64_t> places) const {
    const Tensor& input = call.inputs[0];
    Tensor output = call.allocate(input.dtype(), with_count(std::ssize(places)));
    if (output.count() == 0) return output;
    const AroundAxis around(shape, axis);
    const int64_t bytes = around.inner * dtype_size(input.dtype());
    const auto copy = bytes == 1    ? copy_slices<1>
                      : bytes == 2  ? copy_slices<2>
                      : bytes == 4  ? copy_slices<4>
                      : bytes == 8  ? copy_slices<8>
                      : bytes == 16 ? copy_slices<16>
                                    : copy_slices<0>;
    const auto* from = static_cast<const std::byte*>(input.address());
    auto* to = static_cast<std::byte*>(output.address());
    const int64_t picked = std::ssize(places);
    const int64_t total = around.outer * picked;
    const int64_t share = std::max<int64_t>(kPart / around.inner, 1);
    call.threads.for_each((total + share - 1) / share, [&](int64_t task, int) {
      for (int64_t at = task * share, end = std::min(at + share, total); at < end;) {
        const auto run = places.subspan(at % picked, std::min(picked - at % picked, end - at));
        copy(from + at / picked * around.length * bytes, run, bytes, to + at * bytes);
        at += std::ssize(run);
      }
    });
    return output;
  }

  Shape shape;
  int axis;
};

void set_picked_shape(const Inference& rule) {
  if (!rule.node.attribute("axis")) {
    rule.set_shape(0, {kUnknown});
  } else if (rule.type(0).ranked) {
    rule.set_shape(0, Slices(rule.node, rule.shape(0)).with_count(kUnknown));
  }
}

void infer_compress(const Inference& rule) {
  if (!rule.type(0).is_tensor())
    invalid("{} must be a tensor, not {}", rule.mention(0), describe(rule.type(0)));
  require_kind(rule, 1, kBools);
  if (rule.type(1).ranked && rule.rank(1) != 1) invalid("{} must have rank 1", rule.mention(1));
  set_picked_shape(rule);
}

void evaluate_compress(DynamicEvaluation& call) {
  const Slices slices(call.node, call.inputs[0].shape());
  const Nonzeros kept(call, call.inputs[1]);
  const Tensor memory = call.allocate(DType::kInt64, {kept.count()});
  const std::span<int64_t> places = memory.mutable_data<int64_t>();
  kept.write(call.inputs[1].shape(), places.data());
  if (!places.empty()) checked_index(places.back(), slices.shape[slices.axis]);
  call.outputs[0] = slices.pick(call, places);
}

void infer_unique(const Inference& rule) {
  require_kind(rule, 0, kOrdered);
  set_picked_shape(rule);
  for (size_t output = 1; output < 4; ++output) {
    rule.set_dtype(output, DType::kInt64);
    rule.set_shape(output, {kUnknown});
  }
}

void set_list(DynamicEvaluation& call, size_t output, const Ints& values) {
  if (output >= call.outputs.size()) return;
  call.outputs[output] = call.allocate(DType::kInt64, {std::ssize(values)});
  std::copy(values.begin(), values.end(), call.outputs[output].mutable_data<int64_t>().begin());
}

// Sorts the slices by their keys, and equal ones by their place. A slice's key then tells whether it differs
// from the one before. Each element of a slice is looked at only while all before it tie with another's.
void sort_slices(const int64_t* keys, const AroundAxis& around, std::span<KeyedPlace> order,
                 KeyedPlace* spare) {
  struct Tie {
    std::span<KeyedPlace> slices;
    int64_t element;
  };
  for (int64_t place = 0; place < around.length; ++place) order[place] = {0, place};
  std::vector<Tie> ties;
  if (!order.empty()) ties.push_back({order, 0});
  while (!ties.empty()) {
    const auto [slices, element] = ties.back();
    ties.pop_back();
    if (slices.size() == 1 || element == around.outer * around.inner) {
      for (KeyedPlace& slice : slices) slice.key = &slice == slices.data() ? 1 : 0;
      continue;
    }
    count_work(16 * std::ssize(slices));
    const int64_t* column =
        keys + element / around.inner * around.length * around.inner + element % around.inner;
    for (KeyedPlace& slice : slices) slice.key = column[slice.place * around.inner];
    sort_by_key(slices.data(), std::ssize(slices), spare, true);
    for (size_t begin = 0, end = 0; begin < slices.size(); begin = end) {
      while (end < slices.size() && slices[end].key == slices[begin].key) ++end;
      if (end - begin > 1) {
        ties.push_back({slices.subspan(begin, end - begin), element + 1});
      } else {
        slices[begin].key = 1;
      }
    }
  }
}

// Numbers single keys in the order in which they first come, through a hash table. It gives up where there
// are many different ones, or many collide, since sorting is then quicker.
bool number_few_keys(std::span<const int64_t> keys, Ints& firsts, Ints& inverse, Ints& counts) {
  constexpr int kMostBits = 15;
  constexpr int64_t kSlotsForEach = 4;
  constexpr int64_t kMostProbes = 24;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const int bits = std::min<int>(std::bit_width(keys.size()) + 2, kMostBits);
  std::vector<int16_t> slots(size_t{1} << bits, -1);
  Ints found;
  for (int64_t place = 0; place < std::ssize(keys); ++place) {
    const auto key = static_cast<uint64_t>(keys[place]);
    size_t slot = (key ^ key >> 32) * kGoldenRatio >> (64 - bits);
    for (int64_t probes = 0; slots[slot] >= 0 && found[slots[slot]] != keys[place]; ++probes) {
      if (probes == kMostProbes) return false;
      slot = (slot + 1) & (slots.size() - 1);
    }
    if (slots[slot] < 0) {
      if (std::ssize(found) * kSlotsForEach >= std::ssize(slots)) return false;
      slots[slot] = static_cast<int16_t>(found.size());
      found.push_back(keys[place]);
      firsts.push_back(place);
      counts.push_back(0);
    }
    ++counts[slots[slot]];
    if (!inverse.empty()) inverse[place] = slots[slot];
  }
  count_work(std::ssize(keys));
  return true;
}

void evaluate_unique(DynamicEvaluation& call) {
  const Tensor& input = call.inputs[0];
  const Slices slices(call.node, input.shape());
  const AroundAxis around(slices.shape, slices.axis);
  const Tensor key_memory = call.allocate(DType::kInt64, {input.count()});
  int64_t* keys = key_memory.mutable_data<int64_t>().data();
  order_keys(input.dtype(), input.address(), input.count(), keys);
  Ints firsts;
  Ints inverse(call.outputs.size() > 2 ? around.length : 0);
  Ints counts;
  const auto finish = [&] {
    call.outputs[0] = slices.pick(call, firsts);
    set_list(call, 1, firsts);
    set_list(call, 2, inverse);
    set_list(call, 3, counts);
  };
  if (call.node.integer("sorted") == 0 && around.outer * around.inner == 1 &&
      number_few_keys(std::span(keys, around.length), firsts, inverse, counts))
    return finish();
  const Tensor order_memory = call.allocate(DType::kInt64, {around.length, 2});
  const Tensor spare_memory = call.allocate(DType::kInt64, {around.length, 2});
  const std::span order(static_cast<KeyedPlace*>(order_memory.address()), around.length);
  auto* spare = static_cast<KeyedPlace*>(spare_memory.address());
  sort_slices(keys, around, order, spare);

  // Each group of equals: the place of its first slice, and where it starts in the order.
  std::vector<KeyedPlace> groups;
  for (int64_t at = 0; at < around.length; ++at) {
    if (order[at].key != 0) groups.push_back({order[at].place, at});
  }
  if (call.node.integer("sorted") == 0) sort_by_key(groups.data(), std::ssize(groups), spare, true);
  firsts.resize(groups.size());
  counts.resize(groups.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    firsts[group] = groups[group].key;
    if (inverse.empty()) continue;
    int64_t at = groups[group].place;
    do {
      inverse[order[at++].place] = group;
    } while (at < around.length && order[at].key == 0);
    counts[group] = at - groups[group].place;
  }
  finish();
}

constexpr OpDef kSelectionOps[] = {
    {.op = Op::kNonZero,
     .summary = "As in ONNX.",
     .infer = infer_nonzero,
     .evaluate_dynamic = evaluate_nonzero},
    {.op = Op::kCompress,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "axis:int",
     .flags = kMovesData,
     .infer = infer_compress,
     .evaluate_dynamic = evaluate_compress},
    {.op = Op::kUnique,
     .summary = "As in ONNX.",
     .outputs = {1, 4},
     .attributes = "axis:int sorted:int=1",
     .flags = kMovesData,
     .infer = infer_unique,
     .evaluate_dynamic = evaluate_unique},
};

}  // namespace

std::span<const OpDef> selection_ops() { return kSelectionOps; }

}  // namespace marquet
