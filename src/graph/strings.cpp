#include "graph/strings.hpp"

#include <algorithm>

#include "base/dims.hpp"
#include "base/scratch.hpp"
#include "graph/members.hpp"

namespace marquet {

int64_t characters_of(std::span<const std::string_view> texts) {
  int64_t bytes = 0;
  for (const std::string_view text : texts) bytes = checked_add(bytes, std::ssize(text));
  return bytes;
}

// The characters follow the views, in one allocation.
Tensor string_tensor(std::span<const std::string_view> texts, Shape shape) {
  const int64_t bytes = checked_add(characters_of(texts), static_cast<int64_t>(texts.size_bytes()));
  std::shared_ptr<void> memory = allocate_aligned(bytes);
  const std::span views(static_cast<std::string_view*>(memory.get()), texts.size());
  char* next = static_cast<char*>(memory.get()) + views.size_bytes();
  for (size_t i = 0; i < texts.size(); ++i) {
    views[i] = {next, texts[i].size()};
    next = std::ranges::copy(texts[i], next).out;
  }
  return {TensorView(views, std::move(shape)), std::move(memory)};
}

int64_t total_bytes(const TensorView& value) {
  if (value.dtype() == DType::kMap)
    return checked_add(total_bytes(value.keys()), total_bytes(value.values()));
  int64_t bytes = value.bytes();
  if (value.dtype() == DType::kString)
    return checked_add(bytes, characters_of(value.data<std::string_view>()));
  if (value.dtype() != DType::kSequence) return bytes;
  if (const std::optional<int64_t> known = Members::of(value).bytes) return *known;
  for (const Tensor& item : value.items()) bytes = checked_add(bytes, total_bytes(item));
  return bytes;
}

bool has_fixed_shape(const TensorType& type) {
  return type.ranked && type.is_array() && std::ranges::count(type.shape, kUnknown) == 0;
}

Tensor Tensor::strings(const std::vector<std::string>& texts, Shape shape) {
  return string_tensor(std::vector<std::string_view>(texts.begin(), texts.end()), std::move(shape));
}

}  // namespace marquet
