#include "graph/dtype.hpp"

#include <array>

namespace marquet {
namespace {

enum class Family : uint8_t { kOther, kFloat, kSigned, kUnsigned };

struct Traits {
  const char* name = "undefined";
  int bits = 0;
  Family family = Family::kOther;
};

constexpr auto kTraits = [] {
  using enum DType;
  using enum Family;
  std::array<Traits, 256> table{};
  const auto set = [&](DType dtype, Traits traits) { table[static_cast<size_t>(dtype)] = traits; };
  for (Traits& traits : table) traits = {"undefined", 0, kOther};
  set(kFloat64, {"float64", 64, kFloat});
  set(kFloat32, {"float32", 32, kFloat});
  set(kFloat16, {"float16", 16, kFloat});
  set(kBfloat16, {"bfloat16", 16, kFloat});
  set(kFloat8E4M3Fn, {"float8_e4m3fn", 8, kFloat});
  set(kFloat8E4M3Fnuz, {"float8_e4m3fnuz", 8, kFloat});
  set(kFloat8E5M2, {"float8_e5m2", 8, kFloat});
  set(kFloat8E5M2Fnuz, {"float8_e5m2fnuz", 8, kFloat});
  set(kFloat8E8M0, {"float8_e8m0fnu", 8, kFloat});
  set(kFloat4E2M1, {"float4_e2m1fn", 4, kFloat});
  set(kInt64, {"int64", 64, kSigned});
  set(kInt32, {"int32", 32, kSigned});
  set(kInt16, {"int16", 16, kSigned});
  set(kInt8, {"int8", 8, kSigned});
  set(kInt4, {"int4", 4, kSigned});
  set(kInt2, {"int2", 2, kSigned});
  set(kUint64, {"uint64", 64, kUnsigned});
  set(kUint32, {"uint32", 32, kUnsigned});
  set(kUint16, {"uint16", 16, kUnsigned});
  set(kUint8, {"uint8", 8, kUnsigned});
  set(kUint4, {"uint4", 4, kUnsigned});
  set(kUint2, {"uint2", 2, kUnsigned});
  set(kBool, {"bool", 8, kOther});
  set(kComplex64, {"complex64", 64, kOther});
  set(kString, {"string", 8 * sizeof(std::string_view), kOther});
  set(kMap, {"map", 0, kOther});
  set(kSequence, {"sequence", 0, kOther});
  return table;
}();

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

}  // namespace

const char* dtype_name(DType dtype) { return traits(dtype).name; }
int dtype_bits(DType dtype) { return traits(dtype).bits; }
int64_t dtype_size(DType dtype) { return (traits(dtype).bits + 7) / 8; }

bool is_float(DType dtype) { return traits(dtype).family == Family::kFloat; }
bool is_small_float(DType dtype) { return is_float(dtype) && dtype_bits(dtype) < 32; }
bool is_signed(DType dtype) { return is_float(dtype) || traits(dtype).family == Family::kSigned; }
bool is_integer(DType dtype) {
  return traits(dtype).family == Family::kSigned || traits(dtype).family == Family::kUnsigned;
}

int64_t highest_of(DType dtype) {
  const int bits = dtype_bits(dtype) - (is_signed(dtype) ? 1 : 0);
  return bits >= 63 ? INT64_MAX : (int64_t{1} << bits) - 1;
}
int64_t lowest_of(DType dtype) { return is_signed(dtype) ? -highest_of(dtype) - 1 : 0; }

std::optional<DType> dtype_numbered(int64_t number) {
  if (number < 0 || number >= std::ssize(kTraits) || kTraits[number].bits == 0) return std::nullopt;
  return static_cast<DType>(number);
}

std::optional<DType> dtype_named(std::string_view name) {
  for (int64_t number = 0; number < std::ssize(kTraits); ++number) {
    if (kTraits[number].name == name) return dtype_numbered(number);
  }
  return std::nullopt;
}

}  // namespace marquet
