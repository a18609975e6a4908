#include "lowering.hpp"

#include <algorithm>
#include <climits>

namespace opencl {

Format format_of(Value value) {
  const int dtype = value->dtype;
  const bool is_byte = dtype == kInt8 || dtype == kUint8;
  if (const marquet_quantization* scaling = value->quantization) {
    need(is_byte && scaling->count == 1, "a quantised operand must be int8 or uint8, with one scale");
    return {dtype, scaling->scales[0], scaling->zero_points[0], scaling->rounding == MARQUET_ROUNDING_TFLITE};
  }
  need(is_byte || dtype == kFloat32 || dtype == kFloat16 || dtype == kInt32 || dtype == kInt64 ||
           dtype == kBool,
       "tensors must be float32, float16, int8, uint8, int32, int64 or bool");
  return {dtype, 0, 0, 0};
}

Format real_format_of(Value value) {
  const Format format = format_of(value);
  need(format.scale != 0 || format.dtype == kFloat32 || format.dtype == kFloat16,
       "this operator is not supported on plain integers");
  return format;
}

Sizes broadcast(const Sizes& shape, const int64_t* strides, size_t rank) {
  Sizes result(rank);
  for (size_t axis = 0; strides != nullptr && axis < shape.size(); ++axis)
    result[rank - shape.size() + axis] = shape[axis] == 1 ? 0 : strides[axis];
  return result;
}

int64_t checked_reach(const Sizes& shape, const int64_t* strides) {
  int64_t reach = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    reach += std::max<int64_t>(shape[axis] - 1, 0) * std::abs(strides[axis]);
  need(reach < INT_MAX, "an operand spans more than 2^31 elements");
  return reach + 1;
}

Nest make_nest(const Sizes& shape, const std::array<Sizes, kSlots>& strides, int lead) {
  const auto stride = [&](int operand, size_t axis) {
    return strides[operand].empty() ? 0 : strides[operand][axis];
  };
  std::vector<size_t> axes;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const auto is_outer = [&](size_t other) { return stride(lead, other) > stride(lead, axis); };
    axes.insert(std::find_if(axes.begin(), axes.end(), is_outer), axis);
  }
  Nest nest{};
  nest.count = static_cast<int>(count_of(shape));
  if (nest.count <= 1) {
    nest.rank = nest.size[0] = 1;
    return nest;
  }
  for (const size_t axis : axes) {
    const int last = nest.rank - 1;
    bool merges = last >= 0;
    for (int i = 0; merges && i < kSlots; ++i)
      merges = stride(i, axis) == int64_t{nest.stride[last][i]} * nest.size[last];
    if (merges) {
      nest.size[last] *= static_cast<int>(shape[axis]);
      continue;
    }
    need(nest.rank < NEST_AXES, "more than 8 axes are not supported");
    for (int i = 0; i < kSlots; ++i) nest.stride[nest.rank][i] = static_cast<int>(stride(i, axis));
    nest.size[nest.rank++] = static_cast<int>(shape[axis]);
  }
  return nest;
}

int64_t turns_of(const Nest& nest, int lanes) {
  return nest.count / nest.size[0] * divide_up(nest.size[0], lanes);
}

void Step::describe(Format* formats) const {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (values[slot] != nullptr) formats[slot] = format_of(values[slot]);
  }
}

std::array<Sizes, kSlots> Step::shapes() const {
  std::array<Sizes, kSlots> all;
  for (int slot = 0; slot < kSlots; ++slot) all[slot] = values[slot].shape();
  return all;
}

void Step::follow(Value input) {
  if (input->rank == values[kY]->rank) orders[kY] = lowering.order(input);
}

void Step::add(const std::string& name, std::unique_ptr<Launch> launch) {
  kit::Step step{.name = name, .nodes = nodes};
  std::array<int64_t, kSlots> element_bytes{};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (values[slot] == nullptr) continue;
    element_bytes[slot] = values[slot]->element_bytes;
    std::vector<kit::Operand>& side = is_output(slot) ? step.outputs : step.inputs;
    const int index = launch->operands[slot] = static_cast<int>(side.size());
    side.push_back(
        {.value = values[slot], .order = orders[slot], .strided = MARQUET_ALL_AXES & ~packed_axes[slot]});
    if (!is_output(slot) && in_place[slot]) step.in_place.push_back({.input = index, .output = 0});
  }
  launch->on_bind = [all = shapes(), bytes = element_bytes, configure = std::move(launch->on_bind),
                     tuner = tunable && target.tunes ? &target : nullptr](Launch& bound,
                                                                          const Strides& strides) mutable {
    for (int slot = 0; slot < kSlots; ++slot) bytes[slot] *= checked_reach(all[slot], strides[slot]);
    configure(bound, strides);
    if (tuner != nullptr) bound.tune(bytes, tuner->uploads, tuner->cache);
  };
  lowering.add(step, std::move(launch));
}

}  // namespace opencl
