#pragma once

// From Marquet's nodes to the device's programs.

#include <marquet/kit.hpp>

#include "simulator/driver.hpp"

namespace sample_npu {

namespace kit = marquet::kit;

// Throws the reason why the device can't run the node, from what is known of it so far.
void check(kit::Node node);

// The constant weights of a Conv or MatMul, as the device counts them.
struct Weights {
  explicit Weights(kit::Node node);
  int8_t at(int64_t filter, int64_t tap, int64_t channel) const;
  void pack(int8_t* packed) const;

  kit::Value value;
  int filter_axis;
  int64_t filters;
  int64_t depth;  // The channels that one filter reads.
  int64_t taps;
};

// A partition as one job. Its slots are the inputs, the outputs, the scratch memory and then the weights.
struct Partition {
  explicit Partition(const kit::Lowering& lowering);

  // check(), and the limits that are known only in lowering.
  void admit(kit::Node node) const;
  // The layout in which the device reads or writes the value.
  kit::Operand operand(kit::Value value) const;
  driver::Program compile() const;

  std::vector<kit::Node> nodes;
  std::vector<kit::Value> inputs;
  std::vector<kit::Value> outputs;
  std::vector<Weights> weights;
  int channel_axis = 0;  // Of all tensors with four axes. For the others, it is the last.
};

}  // namespace sample_npu
