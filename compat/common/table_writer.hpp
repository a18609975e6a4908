#pragma once

#include <flatbuffers/flatbuffers.h>

#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "formats/flatbuffer.hpp"

namespace marquet::flatbuffer {

using Offset = flatbuffers::Offset<void>;

// A table's fields are gathered first, since FlatBuffers can't write a vector while a table is open.
class TableWriter {
 public:
  explicit TableWriter(flatbuffers::FlatBufferBuilder& builder) : builder_(builder) {}

  template <class T, class Value>
  TableWriter& set(Scalar<T> field, Value value) {
    fields_.emplace_back([&builder = builder_, field, stored = static_cast<T>(value)] {
      if constexpr (std::is_class_v<T>) {
        builder.AddStruct(place(field.slot), &stored);
      } else if constexpr (std::is_same_v<T, bool>) {
        builder.AddElement<uint8_t>(place(field.slot), stored, field.otherwise);
      } else {
        builder.AddElement<T>(place(field.slot), stored);
      }
    });
    return *this;
  }
  TableWriter& set(Child field, Offset table) {
    fields_.emplace_back(
        [&builder = builder_, field, table] { builder.AddOffset(place(field.slot), table); });
    return *this;
  }
  template <class T, class Range>
  TableWriter& set(List<T> field, const Range& values) {
    return set(Child{field.slot},
               builder_.CreateVector(std::vector<T>(values.begin(), values.end())).Union());
  }
  TableWriter& set(List<std::byte> field, std::span<const uint8_t> bytes) {
    if (bytes.empty()) return *this;
    return set(Child{field.slot}, builder_.CreateVector(bytes.data(), bytes.size()).Union());
  }
  TableWriter& set(Text field, const std::string& text) {
    return set(Child{field.slot}, builder_.CreateString(text).Union());
  }
  TableWriter& set(Children field, const std::vector<Offset>& tables) {
    return set(Child{field.slot}, builder_.CreateVector(tables).Union());
  }
  TableWriter& set(Union field, int kind, Offset table) {
    return set(Scalar<uint8_t>{field.slot}, kind).set(Child{field.slot + 1}, table);
  }

  Offset end() {
    const flatbuffers::uoffset_t start = builder_.StartTable();
    for (const auto& add : fields_) add();
    return builder_.EndTable(start);
  }

 private:
  static flatbuffers::voffset_t place(int slot) { return flatbuffers::FieldIndexToOffset(slot); }

  flatbuffers::FlatBufferBuilder& builder_;
  std::vector<std::function<void()>> fields_;
};

}  // namespace marquet::flatbuffer
