#include "backends/plugin_host/fingerprint.hpp"

#include <map>
#include <span>
#include <unordered_map>

#include "backends/plugin_host/digest.hpp"

namespace marquet::plugin {
namespace {

class Fingerprint {
 public:
  explicit Fingerprint(const marquet_partition& partition) {
    add_values(partition.inputs, partition.input_count);
    digest_.add(partition.node_count);
    for (const marquet_node* node : std::span(partition.nodes, partition.node_count)) add_node(*node);
    add_values(partition.outputs, partition.output_count);
  }

  std::string text() const { return digest_.text(); }

 private:
  template <class T>
  void add_array(const T* items, int64_t count) {
    digest_.add(items, items == nullptr ? 0 : count * sizeof(T));
  }

  void add_node(const marquet_node& node) {
    digest_.add(node.op).add(node.version).add(node.flags).add(node.attribute_count);
    std::multimap<std::string_view, const marquet_attribute*> by_name;
    for (const marquet_attribute* attribute : std::span(node.attributes, node.attribute_count))
      by_name.emplace(attribute->name, attribute);
    for (const auto& [name, attribute] : by_name) {
      digest_.add(name).add(attribute->kind);
      add_array(attribute->integers, attribute->count);
      add_array(attribute->reals, attribute->count);
      add_array(attribute->text, attribute->count);
    }
    add_values(node.inputs, node.input_count);
    add_values(node.outputs, node.output_count);
  }

  // A value is described where it first occurs, and is known by its number from then on.
  void add_values(const marquet_value* const* values, int64_t count) {
    digest_.add(count);
    for (const marquet_value* value : std::span(values, count)) {
      const auto [known, is_new] = numbers_.try_emplace(value, std::ssize(numbers_));
      digest_.add(known->second);
      if (is_new) describe(*value);
    }
  }

  void describe(const marquet_value& value) {
    digest_.add(value.dtype).add(value.constant != nullptr).add(value.quantization != nullptr);
    add_array(value.shape, value.rank);
    if (value.constant != nullptr) {
      size_t bits = value.constant_bits;
      for (const int64_t size : std::span(value.shape, value.rank)) bits *= size;
      digest_.add(value.constant, (bits + 7) / 8);
    }
    if (const marquet_quantization* scaling = value.quantization) {
      digest_.add(scaling->block_size).add(scaling->axis).add(scaling->rounding);
      add_array(scaling->scales, scaling->count);
      add_array(scaling->zero_points, scaling->count);
    }
  }

  Digest digest_;
  std::unordered_map<const marquet_value*, int64_t> numbers_{{nullptr, 0}};
};

}  // namespace

std::string fingerprint_of(const marquet_partition& partition) { return Fingerprint(partition).text(); }

}  // namespace marquet::plugin
