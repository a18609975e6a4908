// Copies, gathers and channel shuffles.

#include "kernels/copy.h"

#include <algorithm>
#include <climits>

#include "groups.hpp"

namespace opencl {
namespace {

// Work-items side by side in a transposing copy: they write 128 bytes of floats.
constexpr int kBand = 8;
// A CPU is slow to start a work-item, so there each moves this many vectors of neighbours.
constexpr int kCpuItemVectors = 8;

// Makes the loop along which the source's elements are neighbours the second. False if it is the first, or
// none.
bool turn_to_source(Nest& nest) {
  for (int axis = 1; axis < nest.rank; ++axis) {
    if (nest.stride[axis][kA] != 1 || nest.size[axis] < kBand) continue;
    std::swap(nest.size[1], nest.size[axis]);
    std::swap(nest.stride[1], nest.stride[axis]);
    return true;
  }
  return false;
}

// Completes the parameters, which have their nest.
void configure(Launch& launch, Copy parameters, const Device::Traits& device) {
  Nest& nest = parameters.nest;
  const int* strides = nest.stride[0];
  parameters.is_contiguous =
      strides[kA] == 1 && strides[kB] == 0 && strides[kY] == 1 && parameters.second_offset == 0;
  const int in_words = device.lanes * static_cast<int>(sizeof(uint32_t)) / parameters.element_bytes;
  parameters.lanes =
      parameters.is_contiguous ? in_words * (device.is_cpu ? kCpuItemVectors : 1) : device.lanes;
  const int64_t across = divide_up(nest.size[0], parameters.lanes);
  int64_t items = turns_of(nest, parameters.lanes);
  if (!device.is_cpu && strides[kA] > 1 && across > kBand && turn_to_source(nest)) {
    parameters.band = kBand;
    items = items / across * round_up(across, kBand);
  }
  launch.configure(parameters, items);
}

bool stores_alike(Value a, Value b) {
  return a->quantization == nullptr && b->quantization == nullptr ? a->dtype == b->dtype
                                                                  : format_of(a) == format_of(b);
}

void check_gather(Node node) {
  need(node.integer("batch_dims") == 0, "batch_dims is not supported");
  need(node->inputs[0]->element_bytes <= 8, "elements of more than 8 bytes are not supported");
  need(node->inputs[1]->dtype == kInt32 || node->inputs[1]->dtype == kInt64,
       "indices must be int32 or int64");
  need(stores_alike(node->inputs[0], node->outputs[0]),
       "a Gather that changes the quantisation is not supported");
}

// GatherND's tuples of indices lie along their last axis, and index the data's first axes.
void lower_gather(Step& step) {
  const Node node = step.nodes[0];
  const bool has_tuples = node.is("GatherND");
  const int axis = has_tuples ? 0 : node.axis();
  const Sizes data = (step.values[kA] = node->inputs[0]).shape();
  Sizes tuples = (step.values[kB] = node->inputs[1]).shape();
  const Sizes shape = node.output().shape();
  const int64_t indexed = has_tuples ? tuples.back() : 1;
  need(indexed > 0 && indexed <= MOST_INDEXED_AXES, "tuples of {} indices are not supported", indexed);
  if (has_tuples) tuples.pop_back();
  Copy parameters{};
  parameters.element_bytes = node->inputs[0]->element_bytes;
  parameters.indexed_axes = static_cast<int>(indexed);
  parameters.index_dtype = node->inputs[1]->dtype;
  std::copy_n(data.begin() + axis, indexed, parameters.axis_sizes);
  std::unique_ptr<Launch> launch = step.target.launch("copy");
  launch->complaint = has_tuples ? message("GatherND \"{}\": an index is outside its axis", node->name)
                                 : index_complaint(node, data[axis]);
  launch->on_bind = [=, device = step.target.device.traits()](Launch& bound, const Strides& strides) mutable {
    Sizes from(strides[kA], strides[kA] + axis);
    from.resize(axis + tuples.size());
    from.insert(from.end(), strides[kA] + axis + indexed, strides[kA] + data.size());
    Sizes by = broadcast(tuples, strides[kB], axis + tuples.size());
    by.resize(shape.size());
    std::copy_n(strides[kA] + axis, indexed, parameters.axis_strides);
    if (has_tuples) parameters.index_stride = static_cast<int>(strides[kB][tuples.size()]);
    parameters.nest = make_nest(shape, {from, by, {}, {}, broadcast(shape, strides[kY], shape.size())});
    configure(bound, parameters, device);
  };
  step.add("gather", std::move(launch));
}

}  // namespace

std::unique_ptr<Launch> make_copy(const Target& target, const marquet_copy& copy) try {
  const Sizes shape(copy.shape, copy.shape + copy.rank);
  need(count_of(shape) <= INT_MAX / 2 && copy.element_bytes <= 8, "it is too large");
  checked_reach(shape, copy.from);
  checked_reach(shape, copy.to);
  Copy parameters{};
  parameters.nest = make_nest(
      shape, {Sizes(copy.from, copy.from + copy.rank), {}, {}, {}, Sizes(copy.to, copy.to + copy.rank)});
  parameters.element_bytes = static_cast<int>(copy.element_bytes);
  std::unique_ptr<Launch> launch = target.launch("copy");
  launch->operands[kA] = 0;
  configure(*launch, parameters, target.device.traits());
  return launch;
} catch (const Failure&) {
  return nullptr;
}

// Only where the two halves take turns along the axis.
bool accepts_shuffle(Group group) {
  const Node concat = group->nodes[0];
  const Value first = concat->inputs[0];
  Sizes dealt = first.shape();
  dealt.insert(dealt.begin() + group->axis, 2);
  const auto is_alike = [&](Node node) { return stores_alike(first, node->outputs[0]); };
  return first.shape() == concat.input(1).shape() && Value(group->nodes[1]->outputs[0]).shape() == dealt &&
         Value(group->output).shape() == concat.output().shape() && first->rank <= NEST_AXES &&
         first->element_bytes <= 8 && stores_alike(first, concat->inputs[1]) &&
         std::all_of(group->nodes, group->nodes + group->node_count, is_alike);
}

void lower_shuffle(Step& step) {
  const Sizes shape = (step.values[kA] = step.nodes[0]->inputs[0]).shape();
  // The first half is mostly a view, and the second is written in the order that the next layer wants.
  step.follow(step.values[kC] = step.nodes[0]->inputs[1]);
  Copy parameters{};
  parameters.element_bytes = step.values[kA]->element_bytes;
  std::unique_ptr<Launch> launch = step.target.launch("copy");
  launch->on_bind = [=, axis = step.group->axis, device = step.target.device.traits()](
                        Launch& bound, const Strides& given) mutable {
    std::array<Sizes, kSlots> strides;
    for (const int slot : {kA, kC, kY}) strides[slot] = broadcast(shape, given[slot], shape.size());
    parameters.second_offset = static_cast<int>(given[kY][axis]);
    strides[kY][axis] *= 2;
    parameters.nest = make_nest(shape, strides);
    configure(bound, parameters, device);
  };
  step.add("shuffle", std::move(launch));
}

constexpr Family kGather{[](Node node) { return node.is("Gather") || node.is("GatherND"); }, check_gather,
                         lower_gather};

}  // namespace opencl
