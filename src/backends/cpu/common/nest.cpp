#include "backends/cpu/common/nest.hpp"

namespace marquet::cpu {

Nest::Nest(std::span<const int64_t> shape, Order order, std::vector<Dims> strides)
    : strides_(std::move(strides)) {
  Dims innermost;  // Of each merged axis.
  for (size_t place = 0; place < shape.size(); ++place) {
    const int axis = order[place];
    if (shape[axis] == 1) continue;
    const auto runs_on = [&](const Dims& given) {
      return given[innermost.back()] == given[axis] * shape[axis];
    };
    if (!sizes_.empty() && std::all_of(strides_.begin(), strides_.end(), runs_on)) {
      sizes_.back() *= shape[axis];
      innermost.back() = axis;
    } else {
      sizes_.push_back(shape[axis]);
      innermost.push_back(axis);
    }
  }
  for (Dims& given : strides_) {
    Dims merged(innermost.size() < 2 ? 2 - innermost.size() : 0);
    for (const int64_t axis : innermost) merged.push_back(given[axis]);
    given = merged;
  }
  if (sizes_.size() < 2) sizes_ = {1, sizes_.empty() ? 1 : sizes_[0]};
  planes_ = element_count(std::span(sizes_).first(sizes_.size() - 2));
}

void Nest::prefer_rows(size_t operand, int64_t stride) {
  const size_t row_axis = sizes_.size() - 2;
  for (size_t axis = 0; axis < row_axis; ++axis) {
    if (strides_[operand][axis] != stride) continue;
    planes_ = planes_ / sizes_[axis] * rows();
    std::swap(sizes_[axis], sizes_[row_axis]);
    for (Dims& strides : strides_) std::swap(strides[axis], strides[row_axis]);
    return;
  }
}

}  // namespace marquet::cpu
