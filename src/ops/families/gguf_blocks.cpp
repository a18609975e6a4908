// DequantizePacked: weights in the block formats of GGUF files.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "ops/geometry/packed_blocks.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using Bytes = const uint8_t*;

constexpr int kLongestBlock = 256;
constexpr int8_t kNonlinearLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                       1,    13,   25,  38,  53,  69,  89,  113};

float real_at(Bytes at, DType dtype = DType::kFloat16) {
  // A normal float16 only needs its exponent moved, which is much quicker than a general conversion.
  const uint32_t half = at[0] | at[1] << 8;
  if (const uint32_t exponent = half >> 10 & 31; dtype == DType::kFloat16 && exponent != 0 && exponent != 31)
    return std::bit_cast<float>((half & 0x8000) << 16 | (((half & 0x7FFF) << 13) + ((127 - 15) << 23)));
  float value = 0;
  convert(dtype, at, DType::kFloat32, &value, 1);
  return value;
}

// Field i, where each run of `run` bytes holds `run` fields in its lowest bits, then as many above them.
int field(Bytes at, int bits, int run, int i) {
  const int planes = 8 / bits;
  return at[i / (run * planes) * run + i % run] >> (i / run % planes * bits) & ((1 << bits) - 1);
}

// The common formats are decoded in runs, which compilers vectorise.
constexpr int kRun = 16;
using Codes = int8_t __attribute__((vector_size(kRun)));

// The fields from i on, where kRun divides both that and `run`.
Codes fields(Bytes at, int bits, int run, int i) {
  using Unsigned = uint8_t __attribute__((vector_size(kRun)));
  const int planes = 8 / bits;
  Unsigned bytes;
  std::memcpy(&bytes, at + i / (run * planes) * run + i % run, kRun);
  return std::bit_cast<Codes>(bytes >> (i / run % planes * bits) & static_cast<uint8_t>((1 << bits) - 1));
}

// Adding the default offset changes no number, not even the sign of a zero.
void write_run(Codes codes, float* __restrict y, float scale, float offset = -0.0F) {
  int8_t each[kRun];
  std::memcpy(each, &codes, kRun);
  for (int i = 0; i < kRun; ++i) y[i] = scale * static_cast<float>(each[i]) + offset;
}

int signed_byte(uint8_t byte) { return byte < 128 ? byte : byte - 256; }

// Twice the number that a 4-bit float stands for. The formats' scales are halved to match.
int doubled_float4(int code) {
  constexpr int kMagnitudes[] = {0, 1, 2, 3, 4, 6, 8, 12};
  return code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8];
}

// A scale, any offset, any fifth bits, and the low four bits.
template <int kBits, bool kHasOffset>
void decode_small(Bytes block, float* y) {
  const float scale = real_at(block);
  const float offset = kHasOffset ? real_at(block + 2) : -0.0F;
  const Bytes codes = block + (kHasOffset ? 4 : 2);
  constexpr int8_t kMiddle = kHasOffset ? 0 : 1 << (kBits - 1);
#pragma GCC unroll 2
  for (int i = 0; i < 32; i += kRun) {
    Codes run = fields(codes + (kBits == 4 ? 0 : 4), 4, 16, i);
    if constexpr (kBits == 5) {
      constexpr Codes kPlaces{1, 2, 4, 8, 16, 32, 64, -128, 1, 2, 4, 8, 16, 32, 64, -128};
      const Codes first = Codes{} + static_cast<int8_t>(codes[i / 8]);
      const Codes second = Codes{} + static_cast<int8_t>(codes[i / 8 + 1]);
      const Codes bytes =
          __builtin_shufflevector(first, second, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23);
      run |= ((bytes & kPlaces) != 0) & 16;
    }
    write_run(run - kMiddle, y + i, scale, offset);
  }
}

template <int kCount, int kHeaderBytes, DType kScale>
void decode_bytes(Bytes block, float* y) {
  const float scale = real_at(block, kScale);
  for (int i = 0; i < kCount; i += kRun) write_run(fields(block + kHeaderBytes, 8, kRun, i), y + i, scale);
}

void decode_q2_k(Bytes block, float* y) {
  const float scale = real_at(block + 80);
  const float offset = real_at(block + 82);
  for (int i = 0; i < 256; ++i) {
    y[i] = scale * (block[i / 16] & 15) * field(block + 16, 2, 32, i) - offset * (block[i / 16] >> 4);
  }
}

void decode_q3_k(Bytes block, float* y) {
  const float scale = real_at(block + 108);
  for (int i = 0; i < 256; ++i) {
    const int step = field(block + 96, 4, 8, i / 16) | field(block + 104, 2, 4, i / 16) << 4;
    const int code = field(block + 32, 2, 32, i) | field(block, 1, 32, i) << 2;
    y[i] = scale * (step - 32) * (code - 4);
  }
}

// Each part of 32 elements has a scale and an offset of 6 bits. Those of the last four parts keep their high
// bits above those of the first four.
template <int kBits>
void decode_parts(Bytes block, float* y) {
  const float scale = real_at(block);
  const float offset = real_at(block + 2);
  const auto six_bits = [&](int which, int part) {
    const int byte = block[4 + 4 * which + part % 4];
    return part < 4 ? byte & 63 : field(block + 12, 4, 4, 4 * which + part % 4) | byte >> 6 << 4;
  };
  for (int i = 0; i < 256; i += kRun) {
    const Codes codes = kBits == 4 ? fields(block + 16, 4, 32, i)
                                   : fields(block + 48, 4, 32, i) | fields(block + 16, 1, 32, i) << 4;
    write_run(codes, y + i, scale * six_bits(0, i / 32), -(offset * six_bits(1, i / 32)));
  }
}

void decode_q6_k(Bytes block, float* y) {
  const float scale = real_at(block + 208);
  for (int i = 0; i < 256; i += kRun) {
    const Codes codes = fields(block, 4, 64, i) | fields(block + 128, 2, 32, i) << 4;
    write_run(codes - 32, y + i, scale * signed_byte(block[192 + i / 16]));
  }
}

// Of 32 elements.
void write_levels(Bytes codes, float* y, float scale) {
  float levels[kRun];
  write_run(std::bit_cast<Codes>(kNonlinearLevels), levels, scale);
  for (int i = 0; i < kRun; ++i) {
    const int byte = codes[i];
    y[i] = levels[byte & 15];
    y[kRun + i] = levels[byte >> 4];
  }
}

void decode_iq4_nl(Bytes block, float* y) { write_levels(block + 2, y, real_at(block)); }

void decode_iq4_xs(Bytes block, float* y) {
  const float scale = real_at(block);
  for (int i = 0; i < 256; i += 32) {
    const int step = field(block + 4, 4, 1, i / 32) | field(block + 2, 2, 1, i / 32) << 4;
    write_levels(block + 8 + i / 2, y + i, scale * (step - 32));
  }
}

// A byte is a fraction of 256, and the codes are its leading digits in base 3. The runs are of 32, 16 and 4.
void decode_tq1_0(Bytes block, float* y) {
  constexpr int kPowers[] = {1, 3, 9, 27, 81};
  const float scale = real_at(block + 52);
  for (int i = 0; i < 256; ++i) {
    const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
    const int first = i < 160 ? 0 : i < 240 ? 32 : 48;
    const int place = i - 5 * first;
    const int fraction = block[first + place % run] * kPowers[place / run] % 256;
    const int code = 3 * fraction / 256;
    y[i] = scale * (code - 1);
  }
}

template <int kCount, int kScaleAt, int kCodesAt, int kPlaneBytes>
void decode_two_bits(Bytes block, float* y) {
  const float scale = real_at(block + kScaleAt);
  for (int i = 0; i < kCount; ++i) y[i] = scale * (field(block + kCodesAt, 2, kPlaneBytes, i) - 1);
}

void decode_mxfp4(Bytes block, float* y) {
  const float scale = std::ldexp(1.0F, block[0] - 128);
  for (int i = 0; i < 32; ++i) y[i] = scale * doubled_float4(field(block + 1, 4, 16, i));
}

// Its scales are 8-bit floats whose sign bit is not read, and of which the NaN 127 stands for 0.
void decode_nvfp4(Bytes block, float* y) {
  for (int i = 0; i < 64; ++i) {
    const int code = block[i / 16] == 127 ? 0 : block[i / 16] & 127;
    const float scale = code < 8 ? std::ldexp(static_cast<float>(code), -10)
                                 : std::ldexp(static_cast<float>(8 + code % 8), code / 8 - 11);
    y[i] = scale * doubled_float4(field(block + 4, 4, 8, i));
  }
}

void decode_q1_0(Bytes block, float* y) {
  const float scale = real_at(block);
  for (int i = 0; i < 128; ++i) y[i] = field(block + 2, 1, 1, i) != 0 ? scale : -scale;
}

constexpr BlockFormat kFormats[] = {
    {"gguf:q4_0", 32, 18, decode_small<4, false>},
    {"gguf:q4_1", 32, 20, decode_small<4, true>},
    {"gguf:q5_0", 32, 22, decode_small<5, false>},
    {"gguf:q5_1", 32, 24, decode_small<5, true>},
    {"gguf:q8_0", 32, 34, decode_bytes<32, 2, DType::kFloat16>},
    {"gguf:q8_1", 32, 36, decode_bytes<32, 4, DType::kFloat16>},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144, decode_parts<4>},
    {"gguf:q5_k", 256, 176, decode_parts<5>},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, decode_bytes<256, 4, DType::kFloat32>},
    {"gguf:iq4_nl", 32, 18, decode_iq4_nl},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66, decode_two_bits<256, 64, 0, 32>},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
    {"gguf:q1_0", 128, 18, decode_q1_0},
    {"gguf:q2_0", 64, 18, decode_two_bits<64, 0, 2, 1>},
};

void infer_dequantize_packed(const Inference& rule) {
  const BlockFormat& format = block_format_of(rule.node);
  expect_dtype(rule, 0, {DType::kUint8});
  const DType dtype = dtype_attribute(rule.node, "output_dtype", DType::kFloat32);
  require(is_float(dtype) && dtype_bits(dtype) >= 16, "output_dtype is {}", dtype);
  rule.set_dtype(0, dtype);
  if (const int64_t size = rule.node.integer("row_size"); size != 0) {
    require(size > 0 && size % format.elements == 0, "a row of {} is not blocks of {} elements", size,
            format.elements);
    expect_shape(rule, 0, {kUnknown, checked_mul(size / format.elements, format.bytes)});
    return rule.set_shape(0, {shape_of_rank(rule, 0, 2)[0], size});
  }
  const std::span<const int64_t> shape = rule.node.integers("shape");
  require(!shape.empty() && *std::min_element(shape.begin(), shape.end()) >= 0 &&
              shape.back() % format.elements == 0,
          "the shape {} doesn't hold rows of blocks of {} elements", shape, format.elements);
  expect_shape(rule, 0, {checked_mul(element_count(shape) / format.elements, format.bytes)});
  rule.set_shape(0, Shape(shape.begin(), shape.end()));
}

void evaluate_dequantize_packed(const Evaluation& call) {
  const BlockFormat& format = block_format_of(call.node);
  const TensorRef result = call.output(0);
  const bool is_float32 = result.dtype() == DType::kFloat32;
  float values[kLongestBlock];
  for (int64_t block = 0, blocks = call.input(0).count() / format.bytes; block < blocks; ++block) {
    format.decode(call.input(0).as<uint8_t>() + block * format.bytes,
                  is_float32 ? result.as<float>() + block * format.elements : values);
    if (!is_float32) elements::store(values, result, block * format.elements, format.elements);
  }
}

constexpr OpDef kGgufBlocksOps[] = {
    {.op = Op::kDequantizePacked,
     .summary = "As in ONNX, but for the `iq1`, `iq2` and `iq3` formats. With `row_size` in place of "
                "`shape`, the input has a row of bytes for each row of the result.",
     .attributes = "format:string output_dtype:int shape:ints row_size:int",
     .infer = infer_dequantize_packed,
     .evaluate = evaluate_dequantize_packed},
};

}  // namespace

const BlockFormat& block_format_of(const Node& node) {
  require(node.attribute("format") != nullptr, "the attribute \"format\" is missing");
  for (const BlockFormat& format : kFormats) {
    if (format.name == node.text("format")) return format;
  }
  unsupported("the format {} is not supported", Quoted{node.text("format")});
}

std::span<const OpDef> gguf_blocks_ops() { return kGgufBlocksOps; }

}  // namespace marquet
