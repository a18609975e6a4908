#pragma once

// Constants as kernels read them: packed once for each model, and shared by its plans.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "backend_api/backend.hpp"
#include "backends/cpu/common/release.hpp"

namespace marquet::cpu {

// Memory for packed weights, on a cache line's boundary. Layers share huge pages where the system has them:
// touching small ones for the first time takes several times as long as packing does.
// Inside Lowering::packed, it counts against the model's memory limit. The threads get its pages from the
// system, which in a virtual machine can take longer than packing does.
std::shared_ptr<void> allocate_weights(int64_t bytes, Threads threads = Threads());

// A kernel keeps the pointer, which keeps the memory.
using Weights = std::shared_ptr<const float>;

// The `count` floats that `fill` writes. `tag` names all that they depend on besides the constants, whose
// pages in the model's file are given back afterwards.
Weights pack_weights(Lowering& lowering, const std::vector<ValueId>& constants, std::string_view tag,
                     int64_t count, const std::function<void(float*)>& fill);

struct PackOptions {
  // Whether the packer only moves weights, each bit for bit to at least one place. It may write zeros and
  // ones between them. The constant is then released, and restored by packing its indices: so the packer is
  // kept, and must own all that it reads.
  bool is_permutation = false;
  // The packed floats before this one are computed from the weights, and the permutation is the rest.
  int64_t first_copy = 0;
  // For a permutation of a constant that is encoded in float16: the result holds float16s, as many.
  bool keeps_float16 = false;
};

// The `count` floats that `pack` makes of a constant of any encoding and quantisation.
Weights pack_floats(Lowering& lowering, ValueId constant, std::string_view tag, int64_t count,
                    const FloatPacker& pack, const PackOptions& options);

// A float32 constant of `count` elements, or its one element `count` times. Null for kNone.
Weights spread_weights(Lowering& lowering, ValueId constant, int64_t count);

// Stands for scales or zero points in the tag of a packing: one constant may be read with several.
template <class T>
size_t hash_of(const std::vector<T>& values) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}

// All of a quantisation, likewise. Empty for a type that has none.
std::string quantization_tag(const TensorType& type);

}  // namespace marquet::cpu
