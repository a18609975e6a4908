#include "mutate.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet::fuzz {
namespace {

template <class List>
const auto& pick(const List& list, Random& random) {
  return list[random.below(std::size(list))];
}

uint32_t odd_float_bits(Random& random) {
  using Float = std::numeric_limits<float>;
  constexpr float kValues[] = {0,
                               1,
                               0.5F,
                               3,
                               100,
                               1e-6F,
                               1e10F,
                               1e20F,
                               Float::max(),
                               Float::min(),
                               Float::infinity(),
                               Float::quiet_NaN(),
                               Float::denorm_min()};
  return std::bit_cast<uint32_t>(pick(kValues, random) * (random.below(4) == 0 ? -1.0F : 1.0F));
}

// Changes the little-endian number of `width` bytes at `at`, if there is room for one.
void change_number(std::string& content, size_t at, size_t width, Random& random) {
  if (at + width > content.size()) return;
  uint64_t value = 0;
  std::memcpy(&value, &content[at], width);
  const bool looks_real = width == 4 && value > 1U << 24 && value < 0xFF000000;
  value = random.below(4) == 0 ? value + random.below(5) - 2
          : looks_real         ? odd_float_bits(random)
                               : odd_integer(random);
  std::memcpy(&content[at], &value, width);
}

void mutate_bytes(std::string& content, Random& random) {
  const size_t at = random.below(content.size() + 1);
  const size_t width = size_t{1} << random.below(4);
  switch (random.below(8)) {
    case 0:
      content.erase(at, random.below(2) == 0 ? width : std::string::npos);
      break;
    case 1:
      content.insert(at, content.substr(random.below(content.size() + 1), width * width));
      break;
    case 2:
      content.replace(at, 1, std::to_string(odd_integer(random)));
      break;
    case 3:
      content.replace(at, 1, 1, static_cast<char>(random.next()));
      break;
    default:
      change_number(content, at / width * width, width, random);
  }
}

enum Wire : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t tag = 0;
  uint64_t wire = kVarint;
  uint64_t number = 0;
  std::string bytes;
};
using Message = std::vector<Field>;

std::optional<uint64_t> take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

void append_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

// Empty unless the bytes are a message whose tags are as low as ONNX's.
Message parse(std::string_view rest) {
  Message message;
  while (!rest.empty()) {
    const uint64_t key = take_varint(rest).value_or(0);
    Field field{key >> 3, key & 7, 0, {}};
    const std::optional<uint64_t> number = field.wire == kVarint || field.wire == kDelimited
                                               ? take_varint(rest)
                                           : field.wire == kFixed32 ? std::optional<uint64_t>(4)
                                           : field.wire == kFixed64 ? std::optional<uint64_t>(8)
                                                                    : std::nullopt;
    if (field.tag == 0 || field.tag > 30 || !number || (field.wire != kVarint && *number > rest.size()))
      return {};
    field.number = *number;
    if (field.wire != kVarint) field.bytes = rest.substr(0, *number);
    rest.remove_prefix(field.bytes.size());
    message.push_back(std::move(field));
  }
  return message;
}

std::string serialize(const Message& message) {
  std::string bytes;
  for (const Field& field : message) {
    append_varint(bytes, field.tag << 3 | field.wire);
    if (field.wire == kVarint) append_varint(bytes, field.number);
    if (field.wire == kDelimited) append_varint(bytes, field.bytes.size());
    bytes += field.bytes;
  }
  return bytes;
}

// Repeats or cuts a TensorProto's raw data to fit its sizes and type.
void refit_tensor(Message& message) {
  constexpr uint64_t kDims = 1, kDataType = 2, kRawData = 9, kMostBytes = 1 << 12;
  uint64_t count = 1;
  uint64_t element_bytes = 0;
  for (Field& field : message) {
    if (field.wire == kVarint && field.tag == kDims)
      count = std::min(count * std::min(field.number, kMostBytes), kMostBytes);
    if (field.wire == kVarint && field.tag == kDataType)
      element_bytes = dtype_size(static_cast<DType>(field.number));
    if (field.wire != kDelimited || field.tag != kRawData || element_bytes == 0 || count == kMostBytes)
      continue;
    while (field.bytes.size() < count * element_bytes)
      field.bytes += field.bytes.empty() ? "\1" : field.bytes;
    field.bytes.resize(count * element_bytes);
  }
}

bool is_text(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](char letter) { return letter >= ' '; });
}

// Goes down to a field, most often a large one, and changes it. `path` stands for the tags on the way.
void mutate_message(std::string& content, Message message, uint64_t path, Random& random) {
  // Fields that have stood at each path: other operators, attributes, types and whole nodes.
  static std::map<uint64_t, Message> seen;
  constexpr size_t kMostSeen = 2000;
  Message& others = seen[path];
  const Field& sample = pick(message, random);
  if (others.size() < kMostSeen) others.push_back(sample);
  others[random.below(others.size())] = sample;

  auto field = message.begin() + random.below(message.size());
  for (int tries = path == 0 ? 6 : random.below(2); tries > 0; --tries) {
    const auto rival = message.begin() + random.below(message.size());
    if (rival->bytes.size() > field->bytes.size()) field = rival;
  }
  Message inner = field->wire == kDelimited && !is_text(field->bytes) ? parse(field->bytes) : Message();
  const int64_t choice = random.below(inner.empty() ? 10 : path == 0 ? 400 : 32);
  if (choice == 0) {
    message.erase(field);
  } else if (choice == 1) {
    message.insert(field, Field(*field));
  } else if (choice == 2) {
    message.insert(field, pick(others, random));
  } else if (choice == 3 ||
             (inner.empty() && field->wire == kDelimited && is_text(field->bytes) && choice < 9)) {
    const Message& donors = choice % 4 == 0 ? message : others;
    for (int tries = 0; tries < 16; ++tries) {
      if (const Field& donor = pick(donors, random); donor.tag == field->tag) *field = donor;
    }
  } else if (!inner.empty()) {
    mutate_message(field->bytes, std::move(inner), path * 31 + field->tag, random);
  } else if (field->wire == kVarint) {
    field->number = choice < 6 ? field->number + random.below(5) - 2 : odd_integer(random);
  } else if (field->wire == kDelimited && choice == 9) {
    mutate_bytes(field->bytes, random);
  } else {
    const size_t width = field->wire == kFixed32 || random.below(2) == 0 ? 4 : 8;
    change_number(field->bytes, random.below(field->bytes.size() / width + 1) * width * random.below(2),
                  width, random);
  }
  if (random.below(16) != 0) refit_tensor(message);
  content = serialize(message);
}

// The places in a TFLite or Arm NN file where numbers lie that are not offsets.
class FlatbufferNumbers {
 public:
  struct Place {
    size_t at;
    size_t width;
  };
  std::vector<Place> places;

  FlatbufferNumbers(std::string_view content, Format format) : content_(content) {
    visit(follow(0), format == Format::kTflite ? 'M' : 'm');
  }

 private:
  // A letter for each slot of a table. A capital is a table of TFLite's and a small letter one of Arm NN's,
  // or a list of them after a star. A digit is a scalar's width, and a list's after a star. Options differ by
  // operator, so their slots are guessed at.
  static std::string_view slots_of(char table) {
    switch (table) {
      case 'M':
        return "- *C *G - *B - - *S";
      case 'C':
        return "1 - - 4";
      case 'G':
        return "*T *4 *4 *O";
      case 'T':
        return "*4 1 4 - Q 1 P *4";
      case 'Q':
        return "- - *4 *8 1 X 4";
      case 'P':
        return "*4 *4 *L";
      case 'L':
        return "1 4 1 X 1 X";
      case 'O':
        return "4 *4 *4 - X *1 - - *4 - - - X";
      case 'B':
        return "*4 8 8";
      case 'S':
        return "*X *X - - 4";
      case 'm':
        return "*a *4 *4 X";
      case 'a':
        return "1 l";
      case 'l':
        return "b X k k k k";
      case 'c':
        return "b k";
      case 'p':
        return "q";
      case 'q':
        return "b 4";
      case 'b':
        return "4 - - *i *o";
      case 'i':
        return "4 8 1 t";
      case 'o':
        return "4 t";
      case 'k':
        return "t 1 B";
      case 't':
        return "*4 1 4 4 *4 4 4 *1";
      default:
        return "? ? ? ? ? ? ? ?";
    }
  }

  // A constant's table, and an input's or output's, are unlike those of Arm NN's other layers.
  static char layer_table(size_t kind) { return kind == 5 ? 'c' : kind == 9 || kind == 11 ? 'p' : 'l'; }

  size_t read(size_t at, size_t width) const {
    size_t value = 0;
    if (at < content_.size() && width <= content_.size() - at) std::memcpy(&value, &content_[at], width);
    return value;
  }
  size_t follow(size_t at) const { return at + read(at, 4); }

  void visit_list(size_t list, char kind) {
    const size_t length = std::min<size_t>(read(list, 4), kind == '1' ? 256 : 64);
    if (kind < 'A') places.push_back({list, 4});
    for (size_t i = 0; i < length; ++i) {
      const auto width = static_cast<size_t>(kind - '0');
      if (kind >= 'A') visit(follow(list + 4 + 4 * i), kind);
      // The first few of a long list are enough, or weights would take all the mutations.
      if (kind < 'A' && (length <= 24 || kind == '1' || i < 2))
        places.push_back({list + 4 + width * i, width});
    }
  }

  void visit(size_t table, char kind) {
    if (++tables_ > 5000) return;
    const size_t offsets = table - static_cast<int32_t>(read(table, 4));
    std::string_view slots = slots_of(kind);
    for (size_t entry = 4; entry < read(offsets, 2) && !slots.empty(); entry += 2) {
      const std::string_view slot = slots.substr(0, slots.find(' '));
      slots.remove_prefix(std::min(slot.size() + 1, slots.size()));
      const size_t at = table + read(offsets + entry, 2);
      if (at == table || slot == "-") continue;
      if (slot == "?") {
        places.push_back({at, at % 4 == 0 ? size_t{4} : 1});
        if (at % 4 == 0 && read(at, 4) % 4 == 0 && read(follow(at), 4) <= 8) visit_list(follow(at), '4');
      } else if (slot[0] == '*') {
        visit_list(follow(at), slot[1]);
      } else if (slot[0] >= 'A') {
        visit(follow(at), slot[0] == 'l' ? layer_table(read(table + read(offsets + 4, 2), 1)) : slot[0]);
      } else {
        places.push_back({at, static_cast<size_t>(slot[0] - '0')});
      }
    }
  }

  std::string_view content_;
  int tables_ = 0;
};

void mutate_flatbuffer(Format format, std::string& content, Random& random) {
  const FlatbufferNumbers numbers(content, format);
  if (numbers.places.empty()) return mutate_bytes(content, random);
  const auto [at, width] = pick(numbers.places, random);
  if (at >= content.size()) return;
  // Operator codes go up to about this.
  if (random.below(8) == 0)
    content[at] = static_cast<char>(random.below(format == Format::kTflite ? 210 : 75));
  else
    change_number(content, at, width, random);
}

}  // namespace

int64_t odd_integer(Random& random) {
  constexpr int kBits[] = {4, 5, 6, 7, 8, 10, 15, 16, 20, 30, 31, 32, 40, 56, 61, 62, 63};
  const int64_t kind = random.below(8);
  if (kind < 4) return random.below(7) - 2;
  if (kind < 6) return random.below(28);
  const uint64_t edge = (uint64_t{1} << pick(kBits, random)) + random.below(3) - 1;
  return static_cast<int64_t>(random.below(4) == 0 ? -edge : edge);
}

void mutate(Format format, std::string& content, Random& random) {
  for (int64_t left = 1 + random.below(2) * random.below(3); left > 0; --left) {
    Message message = format == Format::kProtobuf ? parse(content) : Message();
    if (!message.empty()) {
      mutate_message(content, std::move(message), 0, random);
    } else if ((format == Format::kTflite || format == Format::kArmnn) && random.below(16) != 0) {
      mutate_flatbuffer(format, content, random);
    } else {
      mutate_bytes(content, random);
    }
  }
}

}  // namespace marquet::fuzz
