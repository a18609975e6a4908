// Small codes that share the bits of storage words.

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

int64_t divide_up(int64_t a, int64_t b) { return checked_add(a, b - 1) / b; }

// Each `group` codes are the digits of one number below `limit`, which is stored in `width` bits.
struct Coding {
  explicit Coding(const Node& node) : radix(node.integer("radix")), group(node.integer("group_size")) {
    if (node.attribute("bits") != nullptr) {
      const int64_t bits = node.integer("bits");
      require(!node.attribute("radix") && !node.attribute("group_size"),
              "bits excludes radix and group_size");
      require(bits >= 1 && bits <= 8, "bits is {}, not 1 to 8", bits);
      radix = int64_t{1} << bits;
      group = 1;
    }
    require(radix >= 2 && radix <= 256 && group >= 1,
            "it needs bits, or a radix of 2 to 256 and a positive group_size");
    for (int64_t digit = 0; digit < group; ++digit) {
      require(limit <= INT64_MAX / radix, "{} codes of radix {} don't fit in 63 bits", group, radix);
      limit *= radix;
    }
    width = std::bit_width(static_cast<uint64_t>(limit - 1));
  }

  int64_t words_for(int64_t codes, DType word) const {
    return codes == kUnknown ? kUnknown
                             : divide_up(checked_mul(divide_up(codes, group), width), dtype_bits(word));
  }

  int64_t radix;
  int64_t group;
  int64_t limit = 1;
  int64_t width = 0;
};

int packed_axis_of(const Node& node, int rank) { return normalize_axis(node.integer("axis"), rank); }

void infer_pack(const Inference& rule) {
  const Coding coding(rule.node);
  expect_dtype(rule, 0, {DType::kUint8});
  const DType word = dtype_attribute(rule.node, "output_type", DType::kUint8);
  require(word == DType::kUint8 || word == DType::kUint32, "output_type is {}, not uint8 or uint32", word);
  rule.set_dtype(0, word);
  if (!rule.ranked()) return;
  Shape shape = rule.shape(0);
  int64_t& size = shape[packed_axis_of(rule.node, rule.rank(0))];
  size = coding.words_for(size, word);
  rule.set_shape(0, std::move(shape));
}

void infer_unpack(const Inference& rule) {
  const Coding coding(rule.node);
  expect_dtype(rule, 0, {DType::kUint8, DType::kUint32});
  const int64_t count = size_input(rule, 1, 0);
  rule.set_dtype(0, DType::kUint8);
  if (!rule.type(0).ranked) return;
  Shape shape = rule.shape(0);
  int64_t& size = shape[packed_axis_of(rule.node, rule.rank(0))];
  const int64_t words = coding.words_for(count, rule.dtype(0));
  require(sizes_agree(size, words), "{} codes take {} words, but the input has {}", count, words, size);
  size = count;
  rule.set_shape(0, std::move(shape));
}

// The bits of one row of little-endian words, from the lowest on.
class BitCursor {
 public:
  BitCursor(uint8_t* first, int64_t word_bytes, int64_t stride)
      : first_(first), word_bytes_(word_bytes), stride_(stride) {}

  uint64_t read(int64_t width) {
    uint64_t number = 0;
    advance(width, [&](uint8_t byte, int from, int64_t done) { number |= uint64_t{byte} >> from << done; });
    return number & ((uint64_t{1} << width) - 1);
  }
  // Onto bits that are zero.
  void write(uint64_t number, int64_t width) {
    advance(width, [&](uint8_t& byte, int from, int64_t done) { byte |= number >> done << from; });
  }

 private:
  template <class Visit>
  void advance(int64_t width, Visit visit) {
    for (int64_t done = 0; done < width; done += 8 - (position_ + done) % 8) {
      const int64_t byte = (position_ + done) / 8;
      visit(first_[byte / word_bytes_ * stride_ + byte % word_bytes_], (position_ + done) % 8, done);
    }
    position_ += width;
  }

  uint8_t* first_;
  int64_t word_bytes_;
  int64_t stride_;  // Bytes from one word to the next.
  int64_t position_ = 0;
};

// Calls `body(cursor, codes, count, stride)` for each group of each row, in order.
template <class Body>
void for_each_group(const Node& node, int64_t group, const TensorRef& codes, const TensorRef& words,
                    Body body) {
  const int axis = packed_axis_of(node, codes.rank());
  const AroundAxis around(codes.shape(), axis);
  const int64_t word_bytes = dtype_size(words.dtype());
  for (int64_t outer = 0; outer < around.outer; ++outer) {
    for (int64_t inner = 0; inner < around.inner; ++inner) {
      BitCursor cursor(
          words.as<uint8_t>() + (outer * words.shape()[axis] * around.inner + inner) * word_bytes, word_bytes,
          around.inner * word_bytes);
      for (int64_t first = 0; first < around.length; first += group) {
        body(cursor, codes.as<uint8_t>() + (outer * around.length + first) * around.inner + inner,
             std::min(group, around.length - first), around.inner);
      }
    }
  }
}

void evaluate_pack(const Evaluation& call) {
  const Coding coding(call.node);
  std::memset(call.output(0).data, 0, call.output(0).bytes());
  const auto pack = [&](BitCursor& cursor, const uint8_t* codes, int64_t count, int64_t stride) {
    int64_t number = 0;
    for (int64_t digit = count; digit-- > 0;) {
      const int64_t code = codes[digit * stride];
      if (code >= coding.radix) fail(Fault::kInvalidInput, "the code {} is not below {}", code, coding.radix);
      number = number * coding.radix + code;
    }
    cursor.write(number, coding.width);
  };
  for_each_group(call.node, coding.group, call.input(0), call.output(0), pack);
}

void evaluate_unpack(const Evaluation& call) {
  const Coding coding(call.node);
  const auto unpack = [&](BitCursor& cursor, uint8_t* codes, int64_t count, int64_t stride) {
    auto number = static_cast<int64_t>(cursor.read(coding.width));
    if (number >= coding.limit) {
      fail(Fault::kInvalidInput, "a group holds {}, which is not below {}", number, coding.limit);
    }
    for (int64_t digit = 0; digit < count; ++digit, number /= coding.radix) {
      codes[digit * stride] = static_cast<uint8_t>(number % coding.radix);
    }
  };
  for_each_group(call.node, coding.group, call.output(0), call.input(0), unpack);
}

constexpr OpDef kPackingOps[] = {
    {.op = Op::kPack,
     .summary = "As in ONNX. A code that is too large is an error.",
     .attributes = "axis:int=-1 bits:int group_size:int output_type:int radix:int",
     .infer = infer_pack,
     .evaluate = evaluate_pack},
    {.op = Op::kUnpack,
     .summary = "As in ONNX. A group that is too large is an error.",
     .inputs = {2, 2},
     .attributes = "axis:int=-1 bits:int group_size:int radix:int",
     .shape_inputs = 0b10,
     .infer = infer_unpack,
     .evaluate = evaluate_unpack},
};

}  // namespace

std::span<const OpDef> packing_ops() { return kPackingOps; }

}  // namespace marquet
