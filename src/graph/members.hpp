#pragma once

#include <optional>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet {

// What a sequence or a map holds. A map has its keys, then its values.
struct Members {
  std::vector<Tensor> items;
  std::optional<int64_t> bytes{};  // Their total_bytes(), once a sequence has been edited.

  static const Members& of(const TensorView& value) { return *value.members_; }

  // These copy the list only if another tensor shares it, so a loop can fill a sequence in linear time.
  static void insert(Tensor& sequence, int64_t position, Tensor item);
  static void erase(Tensor& sequence, int64_t position);

 private:
  static Members& to_edit(Tensor& sequence);
};

}  // namespace marquet
