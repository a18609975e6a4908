#include "formats/tflite/custom_options.hpp"

// Only the parsing of numbers from text, which is not used, would need the compiled library.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include "base/message.hpp"

namespace marquet::tflite {
namespace {

template <class Vector>
Attribute list_of(const Vector& items, std::string_view key) {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  for (size_t i = 0; i < items.size(); ++i) {
    const flexbuffers::Reference item = items[i];
    if (!item.IsNumeric() && !item.IsBool()) unsupported("option {} is not a list of numbers", Quoted{key});
    if (!item.IsFloat()) integers.push_back(item.AsInt64());
    reals.push_back(item.AsDouble());
  }
  return integers.size() == reals.size() ? Attribute(std::move(integers)) : Attribute(std::move(reals));
}

Attribute attribute_of(const flexbuffers::Reference& value, std::string_view key) {
  if (value.IsIntOrUint() || value.IsBool()) return value.AsInt64();
  if (value.IsFloat()) return value.AsDouble();
  if (value.IsString()) return value.AsString().str();
  if (value.IsTypedVector()) return list_of(value.AsTypedVector(), key);
  if (value.IsFixedTypedVector()) return list_of(value.AsFixedTypedVector(), key);
  if (value.IsUntypedVector()) return list_of(value.AsVector(), key);
  unsupported("option {} is not a number, a text or a list of numbers", Quoted{key});
}

}  // namespace

Attributes custom_attributes(std::span<const std::byte> options) {
  if (options.empty()) return {};
  // Entries may share their values, so the attributes' size is bounded only by the square of this.
  constexpr size_t kMostBytes = 1 << 14;
  if (options.size() > kMostBytes) unsupported("its options take more than {} bytes", kMostBytes);
  // A copy is aligned, and the zero after it ends any key.
  const auto* start = reinterpret_cast<const uint8_t*>(options.data());
  std::vector<uint8_t> bytes(start, start + options.size());
  bytes.push_back(0);
  std::vector<uint8_t> visited;
  if (!flexbuffers::VerifyBuffer(bytes.data(), options.size(), &visited) ||
      !flexbuffers::GetRoot(bytes.data(), options.size()).IsMap()) {
    unsupported("its options are not a FlexBuffers map");
  }
  const flexbuffers::Map map = flexbuffers::GetRoot(bytes.data(), options.size()).AsMap();
  const flexbuffers::TypedVector keys = map.Keys();
  require(keys.size() == map.size(), "its options have {} keys for {} values", keys.size(), map.size());
  Attributes attributes;
  for (size_t i = 0; i < keys.size(); ++i) {
    // The verifier doesn't follow the offsets of a map's keys.
    const char* key = keys[i].AsKey();
    require(reinterpret_cast<uintptr_t>(key) - reinterpret_cast<uintptr_t>(bytes.data()) < bytes.size(),
            "its options are damaged");
    attributes.emplace_back(key, attribute_of(map.Values()[i], key));
  }
  return attributes;
}

}  // namespace marquet::tflite
