#pragma once

// What the families of operators share.

#include <bitset>
#include <marquet/kit/lowering.hpp>
#include <string_view>

#include "launch.hpp"

namespace opencl {

using kit::count_of, kit::divide_up, kit::round_up;
using kit::Group, kit::Node, kit::Order, kit::Sizes, kit::Value;

// The device, and one model's options for it.
struct Target {
  Device& device;
  Queue& uploads;  // For all that is done outside a run: see Queue::run_now().
  kit::Cache cache;
  bool tunes;
  bool half_weights;

  std::unique_ptr<Launch> launch(const std::string& file, const std::string& macros = {}) const {
    return std::make_unique<Launch>(device, device.program(file, macros, cache));
  }
  int lanes() const { return device.traits().lanes; }
};

// A step being put together. Operands take any strides, and an order is what a new tensor gets.
struct Step {
  Step(const Target& on, const kit::Lowering& owner, Node node) : target(on), lowering(owner), nodes{node} {
    values[kY] = node->outputs[0];
  }

  // Makes it the step of a group that accepts() has accepted. A product reads its group's parts itself.
  void take_in(Group given);
  // Lays the output out as this input is, if their ranks are equal.
  void follow(Value input);
  // Writes the format of each operand that is present.
  void describe(Format* formats) const;
  std::array<Sizes, kSlots> shapes() const;
  void add(const std::string& name, std::unique_ptr<Launch> launch);

  const Target& target;
  const kit::Lowering& lowering;
  std::vector<Node> nodes;
  Group group = nullptr;
  std::array<Value, kSlots> values{};
  std::array<Order, kSlots> orders{};
  std::array<uint32_t, kSlots> packed_axes{};  // A bit for each axis that may not have any stride.
  Function activation{};
  std::bitset<kSlots> in_place;  // The inputs whose memory y may take over.
  bool tunable = false;
};

inline bool is_float32(Value value) { return value->dtype == kFloat32; }
inline bool operator==(const Format& a, const Format& b) {
  return a.dtype == b.dtype && a.scale == b.scale && a.zero_point == b.zero_point;
}

// Throws for a type that load() and store() don't take. real_format_of() also refuses plain integers.
Format format_of(Value value);
Format real_format_of(Value value);
// Code kIdentity if the part is no activation that the kernels have, or has slopes by channel.
Function function_of(const marquet_fused_op* op);

// For Launch::complaint, of a Gather along an axis of this size.
inline std::string index_complaint(Node node, int64_t size) {
  return message("Gather \"{}\": an index is outside an axis of size {}", node->name, size);
}

// An operand's strides on the last axes of a result of this rank, and 0 where it repeats or is absent.
Sizes broadcast(const Sizes& shape, const int64_t* strides, size_t rank);
// Loops over the shape in the order of slot `lead`'s strides, with axes merged where all slots allow.
Nest make_nest(const Sizes& shape, const std::array<Sizes, kSlots>& strides, int lead = kY);
// The turns of the loops, if each covers this many elements of the innermost.
int64_t turns_of(const Nest& nest, int lanes);
// The elements from an operand's first to its last. Throws unless they fit the kernels' 32-bit arithmetic.
int64_t checked_reach(const Sizes& shape, const int64_t* strides);

struct Family {
  bool (*has)(Node);
  void (*check)(Node);   // Throws the reason to refuse the node, from what is known at load.
  void (*lower)(Step&);  // Adds the step, or throws the reason to fail its node.
};
extern const Family kAttention, kGroupQueryAttention, kRotary, kTensorScatter;
extern const Family kElementwise, kCodeGather, kGather, kResample, kRows, kProducts, kPools;

bool accepts(Group group);
bool accepts_product(Group group);

// Null if the copy is beyond the kernel.
std::unique_ptr<Launch> make_copy(const Target& target, const marquet_copy& copy);

}  // namespace opencl
