#include "backends/cpu/indexing/indices.hpp"

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "base/copy_bytes.hpp"

namespace marquet::cpu {

void check_indices(const void* indices, DType dtype, int64_t count, std::span<const int64_t> sizes) {
  for (int64_t i = 0; i < count; ++i) {
    elements::checked_index(dtype == DType::kInt64 ? static_cast<const int64_t*>(indices)[i]
                                                   : static_cast<const int32_t*>(indices)[i],
                            sizes[i % sizes.size()]);
  }
}

void resolve_indices(const void* indices, DType dtype, int64_t count, int64_t size, int64_t* places,
                     int threads) {
  if (dtype != DType::kInt64 && dtype != DType::kInt32) {
    convert(dtype, indices, DType::kInt64, places, count);
    for (int64_t& place : std::span(places, count)) place = elements::checked_index(place, size);
    return;
  }
  const auto take = [size, places](const auto* given, int64_t begin, int64_t end) {
#pragma GCC unroll 2
    for (int64_t i = begin; i < end; ++i) {
      int64_t place = given[i];
      if (!resolve(place, size)) return false;
      places[i] = place;
    }
    return true;
  };
  std::atomic<bool> valid = true;
  share_out(threads_for(count, 4, threads), count, [&](int64_t begin, int64_t end, int) {
    if (!(dtype == DType::kInt64 ? take(static_cast<const int64_t*>(indices), begin, end)
                                 : take(static_cast<const int32_t*>(indices), begin, end))) {
      valid = false;
    }
  });
  if (!valid) check_indices(indices, dtype, count, {&size, 1});
}

bool can_index(const Lowering& lowering, const Node& node) {
  const DType index_type = lowering.type(node.inputs[1]).dtype;
  const auto fits = [&](ValueId value) {
    return lowering.type(value).count() > 0 && stores_alike(lowering, value, node.outputs[0]);
  };
  return (index_type == DType::kInt64 || index_type == DType::kInt32) &&
         lowering.type(node.inputs[1]).count() > 0 && fits(node.inputs[0]) &&
         (node.inputs.size() == 2 || fits(node.inputs[2])) &&
         dtype_size(lowering.type(node.outputs[0]).dtype) <= 8;
}

void copy_data(const Frame& frame, int64_t bytes, int threads) {
  const auto* data = frame.input<std::byte>(0);
  auto* output = frame.output<std::byte>();
  if (data == output) return;
  share_out(threads_for(bytes / int64_t{sizeof(float)}, 1, threads), bytes,
            [&](int64_t begin, int64_t end, int) { copy_bytes(output + begin, data + begin, end - begin); });
}

}  // namespace marquet::cpu
