#include "backends/cpu/common/nest.hpp"

namespace marquet::cpu {

int threads_for(int64_t floats, double passes, int threads) {
  // A pass over this many takes as long as a vector multiply-add.
  constexpr double kFloatsPerOperation = 2;
  return threads_worth(static_cast<double>(floats) * passes / kFloatsPerOperation, threads);
}

Nest::Nest(std::span<const int64_t> shape, Order order,
           std::initializer_list<std::span<const int64_t>> strides)
    : Nest(shape, order, strides.size(),
           [&](size_t operand, int axis) { return strides.begin()[operand][axis]; }) {}

int64_t* Nest::set_sizes(std::span<const int64_t> sizes) {
  rank_ = std::max<size_t>(sizes.size(), 2);
  if (const size_t entries = (operands_ + 1) * rank_; entries > small_.size()) large_.resize(entries);
  int64_t* first = large_.empty() ? small_.data() : large_.data();
  first[0] = first[1] = 1;
  std::copy(sizes.begin(), sizes.end(), first + rank_ - sizes.size());
  for (size_t axis = 0; axis + 2 < rank_; ++axis) planes_ *= first[axis];
  return first + rank_;
}

void Nest::prefer_rows(size_t operand, int64_t stride) {
  const size_t row_axis = rank_ - 2;
  for (size_t axis = 0; axis < row_axis; ++axis) {
    if (strides(operand)[axis] != stride) continue;
    planes_ = planes_ / sizes()[axis] * rows();
    int64_t* line = large_.empty() ? small_.data() : large_.data();
    for (size_t i = 0; i <= operands_; ++i, line += rank_) std::swap(line[axis], line[row_axis]);
    return;
  }
}

}  // namespace marquet::cpu
