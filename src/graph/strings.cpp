#include "graph/strings.hpp"

#include <algorithm>

#include "base/dims.hpp"
#include "base/scratch.hpp"

namespace marquet {

// The characters follow the views, in one allocation.
Tensor string_tensor(std::span<const std::string_view> texts, Shape shape) {
  auto bytes = static_cast<int64_t>(texts.size_bytes());
  for (const std::string_view text : texts) bytes = checked_add(bytes, std::ssize(text));
  std::shared_ptr<void> memory = allocate_aligned(bytes);
  const std::span views(static_cast<std::string_view*>(memory.get()), texts.size());
  char* next = static_cast<char*>(memory.get()) + views.size_bytes();
  for (size_t i = 0; i < texts.size(); ++i) {
    views[i] = {next, texts[i].size()};
    next = std::ranges::copy(texts[i], next).out;
  }
  return {TensorView(views, std::move(shape)), std::move(memory)};
}

Tensor Tensor::strings(const std::vector<std::string>& texts, Shape shape) {
  return string_tensor(std::vector<std::string_view>(texts.begin(), texts.end()), std::move(shape));
}

}  // namespace marquet
