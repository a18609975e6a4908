#pragma once

// Views of the host's values and nodes. Each is one pointer, which may be null, converts to and from that
// pointer, and reaches the struct's members with `->`. Like the structs, they last for one call of the
// host's.

#include <cstring>
#include <span>
#include <vector>

#include "marquet/kit/errors.hpp"

namespace marquet::kit {

using Sizes = std::vector<int64_t>;
using Order = std::vector<int32_t>;  // The axes from outermost to innermost in memory. Empty for row-major.

// For counts that are not negative.
constexpr int64_t divide_up(int64_t count, int64_t by) { return (count + by - 1) / by; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return divide_up(count, multiple) * multiple; }

inline int64_t count_of(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

template <class Struct>
class View {
 public:
  View(const Struct* pointer = nullptr) : pointer_(pointer) {}
  operator const Struct*() const { return pointer_; }
  const Struct* operator->() const { return pointer_; }

 protected:
  const Struct* pointer_;
};

// A stored integer q stands for (q - zero_point) * scale.
struct Scale {
  float scale = 1;
  int32_t zero_point = 0;
  bool operator==(const Scale&) const = default;
};

class Value : public View<marquet_value> {
 public:
  using View::View;

  // Empty for a value that is left out, and while the rank is unknown.
  Sizes shape() const {
    if (pointer_ == nullptr || pointer_->rank < 0) return {};
    return {pointer_->shape, pointer_->shape + pointer_->rank};
  }
  // Of elements. All sizes must be known.
  int64_t count() const { return count_of({pointer_->shape, static_cast<size_t>(pointer_->rank)}); }

  bool is_constant() const { return pointer_->constant != nullptr; }
  bool is_quantized() const { return pointer_->quantization != nullptr; }
  bool has_one_scale() const { return is_quantized() && pointer_->quantization->count == 1; }
  // Whether it has one scale, or one for each index of this axis.
  bool has_scales_along(int64_t axis) const {
    if (!is_quantized() || has_one_scale()) return is_quantized();
    const marquet_quantization& given = *pointer_->quantization;
    return given.block_size == 0 && (given.axis < 0 ? given.axis + pointer_->rank : given.axis) == axis;
  }
  // At this index of the quantised axis, if there is one. The value must be quantised, and not in blocks.
  Scale scale(int64_t index = 0) const {
    const marquet_quantization& given = *pointer_->quantization;
    const int64_t entry = given.count == 1 ? 0 : index;
    return {.scale = given.scales[entry], .zero_point = given.zero_points[entry]};
  }

  // A constant's element, by its row-major index. T is the type in which it is stored.
  template <class T>
  T element(int64_t index = 0) const {
    T stored;
    std::memcpy(&stored, static_cast<const char*>(pointer_->constant) + index * sizeof(T), sizeof(T));
    return stored;
  }

  // The real number that a constant's element stands for. Refuses all but float32, and int8, uint8 and int32
  // that are quantised, though not in blocks.
  double real(int64_t index = 0) const {
    const int32_t dtype = pointer_->dtype;
    if (dtype == MARQUET_ELEMENT_FLOAT32) return element<float>(index);
    const marquet_quantization* given = pointer_->quantization;
    need(given != nullptr && (given->count == 1 || given->block_size == 0) &&
             (dtype == MARQUET_ELEMENT_INT8 || dtype == MARQUET_ELEMENT_UINT8 ||
              dtype == MARQUET_ELEMENT_INT32),
         "a bias, bound or fill value must be float32 or quantised");
    const double stored = dtype == MARQUET_ELEMENT_INT32  ? element<int32_t>(index)
                          : dtype == MARQUET_ELEMENT_INT8 ? element<int8_t>(index)
                                                          : element<uint8_t>(index);
    for (int64_t axis = pointer_->rank - 1; axis >= 0 && !has_scales_along(axis); --axis)
      index /= pointer_->shape[axis];
    const Scale entry = scale(index % given->count);
    return (stored - entry.zero_point) * entry.scale;
  }
};

class Node : public View<marquet_node> {
 public:
  using View::View;

  bool is(std::string_view op) const { return pointer_->op == op; }
  // Whether it only rearranges elements, so that Lowering::window() takes it.
  bool is_window() const { return (pointer_->flags & MARQUET_NODE_WINDOW) != 0; }

  // Null for one that is left out.
  Value input(int64_t index) const {
    return index < pointer_->input_count ? pointer_->inputs[index] : nullptr;
  }
  Value output(int64_t index = 0) const {
    return index < pointer_->output_count ? pointer_->outputs[index] : nullptr;
  }
  std::vector<Value> inputs() const { return {pointer_->inputs, pointer_->inputs + pointer_->input_count}; }
  std::vector<Value> outputs() const {
    return {pointer_->outputs, pointer_->outputs + pointer_->output_count};
  }

  // An attribute, or else its operator's default. One that depends on the operands reads as 0 or empty.
  int64_t integer(const char* name) const {
    const marquet_attribute* found = attribute(name, MARQUET_ATTRIBUTE_INTEGER);
    return found == nullptr ? 0 : found->integers[0];
  }
  double real(const char* name) const {
    const marquet_attribute* found = attribute(name, MARQUET_ATTRIBUTE_REAL);
    return found == nullptr ? 0 : found->reals[0];
  }
  std::string_view text(const char* name) const {
    const marquet_attribute* found = attribute(name, MARQUET_ATTRIBUTE_TEXT);
    return found == nullptr ? std::string_view() : std::string_view(found->text, found->count);
  }
  std::span<const int64_t> integers(const char* name) const {
    const marquet_attribute* found = attribute(name, MARQUET_ATTRIBUTE_INTEGERS);
    return found == nullptr ? std::span<const int64_t>() : std::span(found->integers, found->count);
  }
  std::span<const double> reals(const char* name) const {
    const marquet_attribute* found = attribute(name, MARQUET_ATTRIBUTE_REALS);
    return found == nullptr ? std::span<const double>() : std::span(found->reals, found->count);
  }
  // The attribute "axis", counted from the first input's first axis.
  int axis() const {
    const int64_t given = integer("axis");
    return static_cast<int>(given < 0 ? given + pointer_->inputs[0]->rank : given);
  }

  // Resolved geometry. Null, or -1, for another operator or while it is unknown. In lowering, all is known.
  const marquet_spatial* spatial() const { return host->spatial(pointer_); }
  const marquet_pads* pads() const { return host->pads(pointer_); }
  const marquet_resize_filter* resize_filter(int64_t axis) const {
    return host->resize_filter(pointer_, axis);
  }
  int64_t reduced_axes() const { return host->reduced_axes(pointer_); }

 private:
  const marquet_attribute* attribute(const char* name, int64_t kind) const {
    const marquet_attribute* found = host->attribute_or_default(pointer_, name);
    if (found != nullptr && found->kind != kind)
      fail(MARQUET_FAULT_INVALID_MODEL, "attribute \"{}\" is not of the kind that the backend reads", name);
    return found;
  }
};

class Group : public View<marquet_group> {
 public:
  using View::View;
  using Parts = std::span<const marquet_fused_op* const>;

  // The main one comes first.
  std::vector<Node> nodes() const { return {pointer_->nodes, pointer_->nodes + pointer_->node_count}; }
  Parts prologue() const { return {pointer_->prologue, static_cast<size_t>(pointer_->prologue_count)}; }
  Parts epilogue() const { return {pointer_->epilogue, static_cast<size_t>(pointer_->epilogue_count)}; }
};

}  // namespace marquet::kit
