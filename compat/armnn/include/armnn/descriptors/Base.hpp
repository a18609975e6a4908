#pragma once

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "armnn/Tensor.hpp"
#include "armnn/Types.hpp"

// Lists a descriptor's members, in the order in which a .armnn file has them.
#define MARQUET_ARMNN_MEMBERS(...)                 \
  auto members() { return std::tie(__VA_ARGS__); } \
  auto members() const { return std::tie(__VA_ARGS__); }

namespace armnn {

struct BaseDescriptor {
  virtual ~BaseDescriptor() = default;
  virtual bool IsNull() const { return false; }
};

// Of a layer that has no parameters.
struct NullDescriptor : BaseDescriptor {
  bool IsNull() const override { return true; }
  static std::tuple<> members() { return {}; }
};

template <class Descriptor, class = decltype(std::declval<const Descriptor&>().members())>
bool operator==(const Descriptor& a, const Descriptor& b) {
  return a.members() == b.members();
}

}  // namespace armnn
