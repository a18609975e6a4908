#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace marquet::onnx {

// Steps through the fields of one protobuf message, in place. Damaged bytes, and a field that is read as a
// type that it doesn't have, throw InvalidModel.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next();
  uint32_t tag() const { return tag_; }

  int64_t integer() const;
  float real() const;
  // A string or a message.
  std::string_view bytes() const;

  // A repeated field comes packed or one element at a time; these take both.
  void append_integers(std::vector<int64_t>& list) const;
  // The little-endian bytes of floats or doubles, which are `width` bytes each.
  std::string_view fixed_width(size_t width) const;

 private:
  enum class Encoding : uint8_t { kVarint, kFixed, kDelimited };
  void expect(bool fits) const;

  std::string_view rest_;
  uint32_t tag_ = 0;
  Encoding encoding_ = Encoding::kVarint;
  int64_t integer_ = 0;
  std::string_view bytes_;
};

}  // namespace marquet::onnx
