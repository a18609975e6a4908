#include "ops/reference/elements.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace marquet::elements {
namespace {

template <class Word>
void fill_words(std::byte* target, int64_t count, const void* element) {
  Word word;
  std::memcpy(&word, element, sizeof word);
  for (int64_t i = 0; i < count; ++i) std::memcpy(target + i * sizeof word, &word, sizeof word);
}

}  // namespace

void require_kind(const Inference& rule, size_t input, Kinds kinds) {
  if (!rule.has(input)) return;
  if (rule.type(input).optional)
    invalid("{} must be a tensor, not {}", rule.mention(input), describe(rule.type(input)));
  const DType dtype = rule.dtype(input);
  const int kind = is_float(dtype)         ? kFloats
                   : is_integer(dtype)     ? kIntegers
                   : dtype == DType::kBool ? kBools
                                           : 0;
  if ((kind & kinds) != 0) return;
  if (dtype == DType::kComplex64) unsupported("{} holds complex numbers", rule.mention(input));
  constexpr const char* kWanted[] = {"",     "floats",         "integers",         "numbers",
                                     "bool", "floats or bool", "integers or bool", "numbers or bool"};
  invalid("{} must hold {}, not {}", rule.mention(input), kWanted[kinds], dtype);
}

void require_single(const Inference& rule, size_t input) {
  if (rule.has(input) && !sizes_agree(rule.type(input).count(), 1)) {
    invalid("{} must have one element", rule.mention(input));
  }
}

DType required_dtype(const Node& node, std::string_view key) {
  const DType dtype = dtype_attribute(node, key, DType::kUndefined);
  require(dtype != DType::kUndefined, "the attribute {} is missing", Quoted{key});
  return dtype;
}

std::optional<Shape> listed_sizes(const Inference& rule, size_t input) {
  require_kind(rule, input, kIntegers);
  const int64_t length = rule.type(input).count();
  if (length == kUnknown) return std::nullopt;
  if (length > kMaxRank) throw_rank_exceeded();
  std::optional<Shape> sizes = rule.integers(input);
  if (!sizes) return Shape(length, kUnknown);
  for (const int64_t size : *sizes) {
    if (size < 0) invalid("{} holds the negative size {}", rule.mention(input), size);
  }
  return sizes;
}

DType wide_dtype(DType dtype) {
  return is_float(dtype) ? DType::kFloat64 : dtype == DType::kUint64 ? DType::kUint64 : DType::kInt64;
}

void fill(void* target, int64_t count, const void* element, int64_t element_bytes) {
  auto* bytes = static_cast<std::byte*>(target);
  if (element_bytes == 1) return fill_words<uint8_t>(bytes, count, element);
  if (element_bytes == 2) return fill_words<uint16_t>(bytes, count, element);
  if (element_bytes == 4) return fill_words<uint32_t>(bytes, count, element);
  fill_words<uint64_t>(bytes, count, element);
}

std::span<const int64_t> indices_of(const TensorRef& tensor, Scratch& scratch) {
  const int64_t count = tensor.count();
  if (tensor.dtype() == DType::kInt64) return {tensor.as<int64_t>(), static_cast<size_t>(count)};
  const std::span<int64_t> indices = scratch.take<int64_t>(count);
  load(tensor, 0, count, indices.data());
  return indices;
}

void order_keys(DType dtype, const void* source, int64_t count, int64_t* keys) {
  const DType wide = wide_dtype(dtype);
  convert(dtype, source, wide, keys, count);
  if (wide == DType::kUint64) {
    for (int64_t i = 0; i < count; ++i) keys[i] ^= INT64_MIN;
  } else if (wide == DType::kFloat64) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t size = keys[i] & INT64_MAX;
      keys[i] = std::isnan(std::bit_cast<double>(size)) ? INT64_MAX : keys[i] < 0 ? -size : size;
    }
  }
}

BroadcastReader::BroadcastReader(const TensorRef& tensor, std::span<const int64_t> shape)
    : dtype_(tensor.dtype()), element_bytes_(dtype_size(dtype_)), data_(tensor.as<std::byte>()) {
  const Dims strides = broadcast_strides(tensor.shape(), shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!sizes_.empty() && strides_.back() == strides[axis] * shape[axis]) {
      sizes_.back() *= shape[axis];
      strides_.back() = strides[axis];
    } else {
      sizes_.push_back(shape[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  if (sizes_.empty()) return;
  row_length_ = sizes_.back();
  row_step_ = strides_.back();
  sizes_.pop_back();
  index_ = Dims(sizes_.size());
}

const std::byte* BroadcastReader::next(int64_t count) {
  for (int64_t done = 0; done < count;) {
    if (column_ == row_length_) {
      next_index(index_, sizes_);
      row_start_ = offset_of(index_, strides_);
      column_ = 0;
    }
    const int64_t run = std::min(count - done, row_length_ - column_);
    const std::byte* source = data_ + (row_start_ + column_ * row_step_) * element_bytes_;
    column_ += run;
    if (row_step_ == 0) {
      fill(buffer_ + done * element_bytes_, run, source, element_bytes_);
    } else if (run == count) {
      return source;
    } else {
      std::memcpy(buffer_ + done * element_bytes_, source, run * element_bytes_);
    }
    done += run;
  }
  return buffer_;
}

}  // namespace marquet::elements
