#include "onnx_text.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <protozero/pbf_writer.hpp>
#include <span>

#include "marquet/error.hpp"
#include "text/format.hpp"

namespace armnn::detail {
namespace {

// A type of onnx.proto, with its members between spaces.
struct Declaration {
  std::string_view name;
  std::string_view members;
};

// A member is a field's name, number and type.
constexpr Declaration kMessages[] = {
    {"Model",
     "ir_version:1:int producer_name:2:text producer_version:3:text domain:4:text "
     "model_version:5:int doc_string:6:text graph:7:Graph opset_import:8:Opset "
     "metadata_props:14:Entry functions:25:Function"},
    {"Opset", "domain:1:text version:2:int"},
    {"Entry", "key:1:text value:2:text"},
    {"Graph",
     "node:1:Node name:2:text initializer:5:Tensor doc_string:10:text input:11:ValueInfo "
     "output:12:ValueInfo value_info:13:ValueInfo quantization_annotation:14:Annotation "
     "sparse_initializer:15:SparseTensor metadata_props:16:Entry"},
    {"Annotation", "tensor_name:1:text quant_parameter_tensor_names:2:Entry"},
    {"Function",
     "name:1:text input:4:text output:5:text attribute:6:text node:7:Node doc_string:8:text "
     "opset_import:9:Opset domain:10:text attribute_proto:11:Attribute "
     "value_info:12:ValueInfo overload:13:text metadata_props:14:Entry"},
    {"Node",
     "input:1:text output:2:text name:3:text op_type:4:text attribute:5:Attribute "
     "doc_string:6:text domain:7:text overload:8:text metadata_props:9:Entry"},
    {"Attribute",
     "name:1:text f:2:float i:3:int s:4:text t:5:Tensor g:6:Graph floats:7:float ints:8:int "
     "strings:9:text tensors:10:Tensor graphs:11:Graph doc_string:13:text tp:14:Type "
     "type_protos:15:Type type:20:AttributeType ref_attr_name:21:text "
     "sparse_tensor:22:SparseTensor sparse_tensors:23:SparseTensor"},
    {"Tensor",
     "dims:1:int data_type:2:DataType float_data:4:float int32_data:5:int string_data:6:text "
     "int64_data:7:int name:8:text raw_data:9:text double_data:10:double uint64_data:11:int "
     "doc_string:12:text external_data:13:Entry data_location:14:DataLocation "
     "metadata_props:16:Entry"},
    {"SparseTensor", "values:1:Tensor indices:2:Tensor dims:3:int"},
    {"ValueInfo", "name:1:text type:2:Type doc_string:3:text metadata_props:4:Entry"},
    {"Type",
     "tensor_type:1:TensorType sequence_type:4:Container map_type:5:Map denotation:6:text "
     "sparse_tensor_type:8:TensorType optional_type:9:Container"},
    {"TensorType", "elem_type:1:DataType shape:2:Shape"},
    {"Container", "elem_type:1:Type"},
    {"Map", "key_type:1:DataType value_type:2:Type"},
    {"Shape", "dim:1:Dimension"},
    {"Dimension", "dim_value:1:int dim_param:2:text denotation:3:text"},
};

// A member's value is its place.
constexpr Declaration kEnumerations[] = {
    {"DataLocation", "DEFAULT EXTERNAL"},
    {"AttributeType",
     "UNDEFINED FLOAT INT STRING TENSOR GRAPH FLOATS INTS STRINGS TENSORS GRAPHS "
     "SPARSE_TENSOR SPARSE_TENSORS TYPE_PROTO TYPE_PROTOS"},
    {"DataType",
     "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 "
     "UINT64 COMPLEX64 COMPLEX128 BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 "
     "FLOAT8E5M2FNUZ UINT4 INT4 FLOAT4E2M1 FLOAT8E8M0 UINT2 INT2"},
};

// Empty if the type is not among them.
std::string_view members_of(std::span<const Declaration> declarations, std::string_view type) {
  const auto found = std::ranges::find(declarations, type, &Declaration::name);
  return found == declarations.end() ? "" : found->members;
}

// Removes the first piece, and returns it.
std::string_view take_piece(std::string_view& list, char separator) {
  const std::string_view piece = list.substr(0, list.find(separator));
  list.remove_prefix(std::min(piece.size() + 1, list.size()));
  return piece;
}

template <class Number, class... Base>
std::optional<Number> number_in(std::string_view word, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number, base...);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

class TextReader {
 public:
  explicit TextReader(std::string_view text) : text_(text), at_(text.starts_with("\xEF\xBB\xBF") ? 3 : 0) {}

  // `closer` is 0 for the end of the text.
  std::string message(std::string_view type, char closer, int depth) {
    // An If inside an If is three messages deeper.
    constexpr int kMostDepth = 200;
    if (depth > kMostDepth) refuse("the messages nest too deeply");
    std::string bytes;
    protozero::pbf_writer out(bytes);
    while (closer == 0 ? peek() != kEnd : !take(closer)) {
      const Field field = field_named(type, word("a field's name"));
      take(':');
      if (!take('[')) {
        value(field, out, depth);
      } else if (!take(']')) {
        do value(field, out, depth);
        while (take(','));
        if (!take(']')) refuse("a comma or ] should be here");
      }
      if (!take(',')) take(';');
    }
    return bytes;
  }

 private:
  struct Field {
    uint32_t number;
    std::string_view type;
  };
  static constexpr int kEnd = -1;

  [[noreturn]] void refuse(const std::string& reason) const {
    const std::string_view before = text_.substr(0, at_);
    throw marquet::InvalidModel(
        marquet::formatted("line {}: {}", std::ranges::count(before, '\n') + 1, reason));
  }

  // The next character after any white space and comments.
  int peek() {
    while ((at_ = std::min(text_.find_first_not_of(" \t\n\v\f\r", at_), text_.size())) < text_.size()) {
      if (text_[at_] != '#') return static_cast<unsigned char>(text_[at_]);
      at_ = text_.find('\n', at_);
    }
    return kEnd;
  }

  bool take(char sign) {
    if (peek() != sign) return false;
    ++at_;
    return true;
  }

  std::string_view take_while(std::string_view letters, size_t most = std::string_view::npos) {
    const std::string_view rest = text_.substr(at_, most);
    const std::string_view taken = rest.substr(0, rest.find_first_not_of(letters));
    at_ += taken.size();
    return taken;
  }

  // A name or a number.
  std::string_view word(std::string_view wanted) {
    const bool has_ended = peek() == kEnd;
    const std::string_view taken =
        take_while("0123456789.-+_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (taken.empty())
      refuse(has_ended ? "the text ends too soon" : marquet::formatted("{} should be here", wanted));
    return taken;
  }

  Field field_named(std::string_view type, std::string_view name) const {
    for (std::string_view members = members_of(kMessages, type); !members.empty();) {
      std::string_view member = take_piece(members, ' ');
      if (take_piece(member, ':') != name) continue;
      const uint32_t number = *number_in<uint32_t>(take_piece(member, ':'));
      return {number, member};
    }
    refuse(marquet::formatted("{} has no field \"{}\"", type, name.substr(0, 40)));
  }

  void value(const Field& field, protozero::pbf_writer& out, int depth) {
    if (field.type == "text") {
      out.add_string(field.number, strings());
    } else if (field.type == "float") {
      out.add_float(field.number, static_cast<float>(real()));
    } else if (field.type == "double") {
      out.add_double(field.number, real());
    } else if (members_of(kMessages, field.type).empty()) {
      out.add_uint64(field.number, integer(field.type));
    } else {
      const char closer = take('{') ? '}' : take('<') ? '>' : 0;
      if (closer == 0) refuse("{ should be here");
      out.add_message(field.number, message(field.type, closer, depth + 1));
    }
  }

  // In two's complement.
  uint64_t integer(std::string_view type) {
    const std::string_view given = word("an integer");
    std::string_view names = members_of(kEnumerations, type);
    for (uint64_t place = 0; !names.empty(); ++place) {
      if (take_piece(names, ' ') == given) return place;
    }
    const bool is_negative = given.starts_with('-');
    const std::string_view digits = given.substr(is_negative ? 1 : 0);
    const auto size = digits.starts_with("0x") || digits.starts_with("0X")
                          ? number_in<uint64_t>(digits.substr(2), 16)
                          : number_in<uint64_t>(digits, digits.starts_with('0') ? 8 : 10);
    if (!size || (is_negative && *size > uint64_t{1} << 63))
      refuse(marquet::formatted("\"{}\" is no {}", given.substr(0, 40), type == "int" ? "integer" : type));
    return is_negative ? 0 - *size : *size;
  }

  double real() {
    const std::string_view given = word("a number");
    std::optional<double> number = number_in<double>(given);
    if (!number && (given.ends_with('f') || given.ends_with('F')))
      number = number_in<double>(given.substr(0, given.size() - 1));
    if (!number) refuse(marquet::formatted("\"{}\" is no number", given.substr(0, 40)));
    return *number;
  }

  // Strings in a row are joined.
  std::string strings() {
    if (peek() != '"' && peek() != '\'') refuse("a string should be here");
    std::string bytes;
    while (peek() == '"' || peek() == '\'') {
      const char closer = text_[at_++];
      for (char next = letter(); next != closer; next = letter()) bytes += next == '\\' ? escaped() : next;
    }
    return bytes;
  }

  char letter() {
    if (at_ == text_.size() || text_[at_] == '\n') refuse("a string is not closed");
    return text_[at_++];
  }

  char escaped() {
    if (const std::string_view digits = take_while("01234567", 3); !digits.empty()) {
      const auto byte = number_in<uint8_t>(digits, 8);
      if (!byte) refuse("a string has an escape that is no byte");
      return static_cast<char>(*byte);
    }
    const char sign = letter();
    if (sign == 'x') {
      if (const auto byte = number_in<uint8_t>(take_while("0123456789abcdefABCDEF", 2), 16))
        return static_cast<char>(*byte);
    }
    const size_t place = std::string_view("abfnrtv?\\'\"").find(sign);
    if (place == std::string_view::npos) refuse("a string has an escape that is not known");
    return "\a\b\f\n\r\t\v?\\'\""[place];
  }

  std::string_view text_;
  size_t at_;
};

}  // namespace

std::string onnx_from_text(std::string_view text) { return TextReader(text).message("Model", 0, 0); }

}  // namespace armnn::detail
