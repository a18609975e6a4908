#include "files/external_data.hpp"

#include <protozero/pbf_reader.hpp>
#include <vector>

namespace marquet::cli {
namespace {

enum Message : uint8_t { kModel, kFunction, kGraph, kNode, kAttribute, kSparseTensor, kTensor, kEntry };

// The fields of onnx.proto that lead to an entry of a tensor's external_data.
constexpr struct {
  Message parent;
  uint32_t tag;
  Message child;
} kFields[] = {{kModel, 7, kGraph},
               {kModel, 25, kFunction},
               {kFunction, 7, kNode},
               {kFunction, 11, kAttribute},
               {kGraph, 1, kNode},
               {kGraph, 5, kTensor},
               {kGraph, 15, kSparseTensor},
               {kNode, 5, kAttribute},
               {kAttribute, 5, kTensor},
               {kAttribute, 6, kGraph},
               {kAttribute, 10, kTensor},
               {kAttribute, 11, kGraph},
               {kAttribute, 22, kSparseTensor},
               {kAttribute, 23, kSparseTensor},
               {kSparseTensor, 1, kTensor},
               {kSparseTensor, 2, kTensor},
               {kTensor, 13, kEntry}};

}  // namespace

std::set<std::string> external_data_locations(std::string_view model) try {
  std::set<std::string> locations;
  std::vector<std::pair<Message, protozero::data_view>> unread{{kModel, {model.data(), model.size()}}};
  while (!unread.empty()) {
    const auto [message, bytes] = unread.back();
    unread.pop_back();
    protozero::data_view key;
    protozero::data_view value;
    for (protozero::pbf_reader reader(bytes); reader.next();) {
      if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) {
        reader.skip();
        continue;
      }
      const uint32_t tag = reader.tag();
      const protozero::data_view content = reader.get_view();
      if (tag == 1) key = content;
      if (tag == 2) value = content;
      for (const auto& field : kFields) {
        if (field.parent == message && field.tag == tag) unread.emplace_back(field.child, content);
      }
    }
    if (message == kEntry && key == "location") locations.insert(value.to_string());
  }
  return locations;
} catch (const protozero::exception&) {
  return {};
}

}  // namespace marquet::cli
