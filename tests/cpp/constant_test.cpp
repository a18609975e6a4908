// Encoded constants, and their bytes when they have been released.

#include "graph/constant.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "backends/cpu/common/release.hpp"
#include "formats/file_bytes.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet::testing {
namespace {

using Bytes = std::vector<std::byte>;

// Enough to be worth releasing.
constexpr int64_t kLarge = 40'000;

Bytes random_bytes(int64_t count, unsigned seed = 1) {
  std::mt19937 dice(seed);
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(dice());
  return bytes;
}

ConstantPtr constant_on(std::span<const std::byte> bytes, DType dtype, Shape shape) {
  const FileBytes file = FileBytes::copy(bytes);
  return file.constant(file.bytes, dtype, std::move(shape));
}

ConstantPtr floats(const std::vector<float>& numbers, Shape shape) {
  return constant_on(std::as_bytes(std::span(numbers)), DType::kFloat32, std::move(shape));
}

Bytes stored_bytes(const Constant& constant) {
  const ConstantReader reader(constant);
  return {reader.stored(), reader.stored() + constant.stored()->size()};
}

bool is_released(const ConstantPtr& constant) { return constant->stored()->is_released(); }

// Ordinary weights, with some of every awkward kind.
std::vector<float> awkward_weights(int64_t count, unsigned seed = 2) {
  std::mt19937 dice(seed);
  std::normal_distribution<float> normal;
  std::vector<float> weights(count);
  for (float& weight : weights) weight = normal(dice);
  for (const uint32_t bits : {0x00000000U, 0x80000000U, 0x00000001U, 0x807FFFFFU, 0x00800000U, 0x7F7FFFFFU,
                              0x7F800000U, 0xFF800001U, 0x7FC12345U, 0x3F800000U, 0x3F7FFFFFU, 0x3F800001U}) {
    for (int copy = 0; copy < 5; ++copy) std::memcpy(&weights[dice() % count], &bits, sizeof bits);
  }
  return weights;
}

TEST(ConstantReader, UnpacksAnyRangeOfNarrowIntegers) {
  const Bytes packed{std::byte{0x21}, std::byte{0xF8}, std::byte{0x07}};
  std::vector<int8_t> elements(4);
  ConstantReader(*constant_on(packed, DType::kInt4, {5})).read(1, 4, elements.data());
  EXPECT_EQ(elements, (std::vector<int8_t>{2, -8, -1, 7}));
  ConstantReader(*constant_on(packed, DType::kUint2, {3, 4})).read(5, 4, elements.data());
  EXPECT_EQ(elements, (std::vector<int8_t>{2, 3, 3, 3}));
}

TEST(ConstantReader, DecodesAnyRangeOfBlocksAlongEachAxis) {
  const Shape shape{5, 7, 300};
  const ConstantPtr codes = constant_on(random_bytes(5 * 7 * 300 / 2), DType::kUint4, shape);
  const std::vector<float> code = floats_of(*codes);
  for (const int axis : {0, 1, 2}) {
    const int64_t block = axis == 2 ? 280 : 3;
    const Shape entries = shape_of_blocks(shape, axis, block);
    const int64_t count = entries[0] * entries[1] * entries[2];
    std::vector<float> scale(count);
    std::iota(scale.begin(), scale.end(), -20.0F);
    const ConstantPtr zero_points = constant_on(random_bytes((count + 1) / 2, 3), DType::kUint4, entries);
    const std::vector<float> zero = floats_of(*zero_points);
    const ConstantReader reader(Constant(Blocks{.codes = codes,
                                                .scales = floats(scale, entries),
                                                .zero_points = zero_points,
                                                .axis = axis,
                                                .block_size = block}));
    // The same numbers as integers with a quantised type.
    const TensorType type(
        DType::kUint4, shape,
        std::make_shared<Quantization>(Quantization{
            .scales = scale, .zero_points = {zero.begin(), zero.end()}, .axis = axis, .block_size = block}));
    for (const auto& [first, length] : {std::pair{0, 10500}, {277, 30}, {2099, 4301}, {10499, 1}}) {
      std::vector<float> expected;
      for (int64_t i = first; i < first + length; ++i) {
        int64_t index[] = {i / 2100, i / 300 % 7, i % 300};
        index[axis] /= block;
        const int64_t entry = (index[0] * entries[1] + index[1]) * entries[2] + index[2];
        expected.push_back((code[i] - zero[entry]) * scale[entry]);
      }
      std::vector<float> actual(length);
      reader.read(first, length, actual.data());
      EXPECT_EQ(actual, expected) << axis << " from " << first;
      read_real_range(ConstantReader(*codes), type, first, length, actual.data());
      EXPECT_EQ(actual, expected) << axis << " from " << first;
    }
  }
}

TEST(Constant, WidensEveryHalfInPlaceAndNarrowsItBack) {
  std::vector<uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    const ConstantPtr halves = constant_on(std::as_bytes(std::span(codes)), dtype, {1 << 16});
    const ConstantPtr wide = widened(halves);
    EXPECT_EQ(wide->stored(), halves->stored());
    const std::vector<float> numbers = floats_of(*wide);
    EXPECT_EQ(numbers[dtype == DType::kFloat16 ? 0xC100 : 0xC020], -2.5F);
    std::vector<uint16_t> back(codes.size());
    narrow_exactly(numbers.data(), dtype, back.data(), std::ssize(back));
    EXPECT_EQ(back, codes);
  }
}

TEST(Constant, IsRestoredOnlyWhileSomethingReadsIt) {
  const Bytes content = random_bytes(kLarge);
  const ConstantPtr constant = constant_on(content, DType::kUint8, {kLarge});
  int restored = 0;
  {
    const ConstantReader early(*constant);
    constant->release([&](std::byte* target) {
      ++restored;
      std::ranges::copy(content, target);
    });
    EXPECT_TRUE(std::equal(content.begin(), content.end(), early.stored()));
    EXPECT_EQ(stored_bytes(*constant), content);
    EXPECT_EQ(restored, 0);
  }
  EXPECT_EQ(stored_bytes(*constant), content);
  EXPECT_EQ(stored_bytes(*reshaped(constant, {2, kLarge / 2})), content);
  EXPECT_EQ(restored, 2);
  EXPECT_TRUE(std::equal(content.begin(), content.end(), constant->bytes()));
  EXPECT_EQ(constant->tensor().address(), constant->bytes());
  EXPECT_EQ(restored, 3);
}

TEST(Constant, IsReadRightlyWhileAnotherThreadReleasesIt) {
  const Bytes content = random_bytes(kLarge);
  for (int round = 0; round < 50; ++round) {
    const ConstantPtr constant = constant_on(content, DType::kUint8, {kLarge});
    std::atomic<int> reads = 0;
    const auto read = [&] {
      for (int i = 0; i < 20; ++i, ++reads)
        EXPECT_EQ(std::memcmp(ConstantReader(*constant).stored(), content.data(), kLarge), 0);
    };
    const std::jthread first(read);
    const std::jthread second(read);
    while (reads < round / 2) std::this_thread::yield();
    constant->release([&](std::byte* target) { std::ranges::copy(content, target); });
  }
}

TEST(FileBytes, ReleasingOneTensorHarmsNoneThatOverlapsItNorTheHash) {
  const Bytes content = random_bytes(4 * kLarge);
  const FileBytes file = FileBytes::copy(content);
  const size_t hash = file.hash();
  const auto part = [&](int64_t offset, int64_t size) {
    return file.constant(file.bytes.subspan(offset, size), DType::kUint8, {size});
  };
  const auto expected = [&](int64_t offset, int64_t size) {
    return Bytes(content.begin() + offset, content.begin() + offset + size);
  };
  const ConstantPtr small_before = part(kLarge + 10'000, 100);
  const ConstantPtr owner = part(kLarge, kLarge);
  const ConstantPtr straddling = part(kLarge / 2, kLarge);
  EXPECT_EQ(part(kLarge, kLarge)->stored(), owner->stored());
  file.seal();
  owner->release([&](std::byte* target) { std::ranges::copy(expected(kLarge, kLarge), target); });
  EXPECT_EQ(stored_bytes(*small_before), expected(kLarge + 10'000, 100));
  EXPECT_EQ(stored_bytes(*straddling), expected(kLarge / 2, kLarge));
  EXPECT_EQ(stored_bytes(*part(kLarge, kLarge)), expected(kLarge, kLarge));
  EXPECT_EQ(stored_bytes(*part(kLarge + 20'000, 8)), expected(kLarge + 20'000, 8));
  EXPECT_EQ(stored_bytes(*part(1, 3 * kLarge)), expected(1, 3 * kLarge));
  EXPECT_EQ(file.hash(), hash);
}

TEST(DerivedConstants, ATransposedCopyTakesItsSourcesPlace) {
  const Bytes content = random_bytes(2 * kLarge);
  const ConstantPtr source = widened(constant_on(content, DType::kBfloat16, {10, 40, 100}));
  const std::vector<float> before = floats_of(*source);
  const ConstantPtr moved = transposed(source, std::vector<int64_t>{2, 0, 1});
  EXPECT_TRUE(is_released(source));
  EXPECT_EQ(moved->encoding(), Encoding::kBfloat16);
  EXPECT_EQ(std::bit_cast<uint32_t>(floats_of(*moved)[7 * 400 + 3 * 40 + 5]),
            std::bit_cast<uint32_t>(before[3 * 4000 + 5 * 100 + 7]));
  EXPECT_EQ(stored_bytes(*source), content);
}

TEST(DerivedConstants, AScaledCopyTakesItsSourcesPlace) {
  const std::vector<float> weights = awkward_weights(kLarge + 3);
  const auto factor = [](int64_t run) {
    return run == 5 ? 0 : run == 6 ? 1e-38F : (static_cast<float>(run) - 1000.5F) * 0.0137F;
  };
  for (const bool divides : {false, true}) {
    const ConstantPtr source = floats(weights, {kLarge + 3});
    const Bytes content = stored_bytes(*source);
    const std::vector<float> result = floats_of(*scaled(source, {.factor = factor, .divides = divides}));
    EXPECT_EQ(result[77], divides ? weights[77] / factor(77) : weights[77] * factor(77));
    EXPECT_TRUE(is_released(source));
    EXPECT_EQ(stored_bytes(*source), content);
  }
  const ConstantPtr lost = floats(weights, {kLarge + 3});
  scaled(lost, {.factor = [](int64_t) { return 0.0F; }, .run = 109});
  EXPECT_FALSE(is_released(lost));
}

TEST(DerivedConstants, ALongLineOfCopiesIsRestoredWithoutDeepRecursion) {
  const Bytes content = random_bytes(kLarge);
  const ConstantPtr source = constant_on(content, DType::kUint8, {200, 200});
  ConstantPtr last = source;
  std::weak_ptr<const StoredBytes> between;
  for (int step = 0; step < 20; ++step) {
    last = transposed(last, std::vector<int64_t>{1, 0});
    if (step == 10) between = last->stored();
  }
  EXPECT_TRUE(between.expired());
  EXPECT_EQ(stored_bytes(*source), content);
}

TEST(Release, APermutationIsUndoneByPackingIndices) {
  const std::vector<float> weights = awkward_weights(kLarge);
  const ConstantPtr source = floats(weights, {kLarge});
  const Bytes content = stored_bytes(*source);
  // Reversed, after a flag and some padding.
  const cpu::FloatPacker pack = [](const float* from, float* to) {
    to[0] = 1;
    to[1] = 0;
    std::reverse_copy(from, from + kLarge, to + 2);
  };
  const auto packed = std::make_shared<float[]>(kLarge + 2);
  pack(weights.data(), packed.get());
  cpu::release_permuted(
      *source,
      {.packed = packed, .dtype = DType::kFloat32, .count = kLarge + 2, .first_copy = 0, .pack = pack});
  EXPECT_TRUE(is_released(source));
  EXPECT_EQ(stored_bytes(*source), content);
}

TEST(Release, ElementsOfEveryWidthAreGatheredBack) {
  for (const DType dtype : {DType::kInt2, DType::kInt4, DType::kInt8, DType::kFloat16, DType::kInt32}) {
    const int bits = dtype_bits(dtype);
    const Bytes content = random_bytes(kLarge);
    const ConstantPtr source = constant_on(content, dtype, {kLarge * 8 / bits});
    cpu::release_weights(*source, [&](int64_t index) {
      uint32_t word = 0;
      std::memcpy(&word, &content[index * bits / 8], (bits + 7) / 8);
      return word >> (index * bits % 8);
    });
    EXPECT_TRUE(is_released(source));
    EXPECT_EQ(stored_bytes(*source), content) << bits;
  }
}

}  // namespace
}  // namespace marquet::testing
