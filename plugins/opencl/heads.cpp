#include "heads.hpp"

namespace opencl {

Axes Axes::broadcast(Value value, size_t rank, bool transposed) {
  std::vector<Axis> axes(rank);
  for (int axis = 0; axis < value->rank; ++axis) {
    if (value->shape[axis] != 1) axes[rank - value->rank + axis].from = axis;
  }
  if (transposed) std::swap(axes[rank - 2], axes[rank - 1]);
  return Axes(std::move(axes));
}

Axes Axes::by_head(Value value, int64_t heads) {
  if (value->rank == 4) return broadcast(value, 4);
  return Axes({{.from = 0}, {.from = 2, .times = value->shape[2] / heads}, {.from = 1}, {.from = 2}});
}

Sizes Axes::strides(const int64_t* given) const {
  Sizes result;
  result.reserve(axes_.size());
  for (const Axis& axis : axes_) result.push_back(axis.from < 0 ? 0 : given[axis.from] * axis.times);
  return result;
}

Sizes shape_by_head(Value value, int64_t heads) {
  const int64_t* shape = value->shape;
  return value->rank == 4 ? value.shape()
                          : Sizes{shape[0], heads, shape[1], shape[2] < 0 ? -1 : shape[2] / heads};
}

void need_floats(Value value) {
  need(value == nullptr || value->dtype == kFloat32 || value->dtype == kFloat16,
       "only float32 and float16 are supported");
}

void need_head_size(int64_t size) {
  need(size != 0 && size <= MOST_HEAD_SIZE, "a head must have from 1 to {} elements", MOST_HEAD_SIZE);
}

}  // namespace opencl
