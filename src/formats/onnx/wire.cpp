#include "formats/onnx/wire.hpp"

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/interruption.hpp"
#include "base/message.hpp"

namespace marquet::onnx {

bool Fields::next() {
  using protozero::pbf_wire_type;
  count_work(100);
  try {
    protozero::pbf_reader reader(rest_.data(), rest_.size());
    if (!reader.next()) return false;
    tag_ = reader.tag();
    const char* start = reader.data().data();
    if (reader.wire_type() == pbf_wire_type::varint) {
      encoding_ = Encoding::kVarint;
      integer_ = reader.get_int64();
    } else if (reader.wire_type() == pbf_wire_type::length_delimited) {
      encoding_ = Encoding::kDelimited;
      const protozero::data_view view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else {
      encoding_ = Encoding::kFixed;
      reader.skip();
      bytes_ = {start, reader.data().data()};
    }
    rest_.remove_prefix(rest_.size() - reader.length());
    return true;
  } catch (const protozero::end_of_buffer_exception&) {
    invalid("the file is cut off (truncated) or damaged: a field runs past the end");
  } catch (const protozero::exception&) {
    invalid("the file is damaged, or is not an ONNX, TFLite or Arm NN model: it is not valid protobuf");
  }
}

void Fields::expect(bool fits) const {
  require(
      fits,
      "the file is damaged, or is not an ONNX, TFLite or Arm NN model: protobuf field {} has the wrong type",
      tag_);
}

int64_t Fields::integer() const {
  expect(encoding_ == Encoding::kVarint);
  return integer_;
}

float Fields::real() const {
  float value = 0;
  expect(encoding_ == Encoding::kFixed && bytes_.size() == sizeof(value));
  std::memcpy(&value, bytes_.data(), sizeof(value));
  return value;
}

std::string_view Fields::bytes() const {
  expect(encoding_ == Encoding::kDelimited);
  return bytes_;
}

void Fields::append_integers(std::vector<int64_t>& list) const {
  if (encoding_ != Encoding::kDelimited) {
    list.push_back(integer());
    return;
  }
  try {
    const char* end = bytes_.data() + bytes_.size();
    for (const char* place = bytes_.data(); place != end;) {
      list.push_back(static_cast<int64_t>(protozero::decode_varint(&place, end)));
    }
  } catch (const protozero::exception&) {
    expect(false);
  }
}

std::string_view Fields::fixed_width(size_t width) const {
  expect(encoding_ != Encoding::kVarint && bytes_.size() % width == 0);
  return bytes_;
}

}  // namespace marquet::onnx
