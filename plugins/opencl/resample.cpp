// Pad and Resize.

#include <algorithm>

#include "lowering.hpp"

namespace opencl {
namespace {

struct Tap {
  int index;
  float weight;
};

// The element of an axis of this size that padding shows at `index`, or -1 for the constant.
int64_t padded_index(std::string_view mode, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (mode == "constant" || size <= 0) return -1;
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  if (mode == "wrap") return (index % size + size) % size;
  const int64_t repeats_edge = mode == "symmetric" ? 1 : 0;
  const int64_t period = 2 * (size - 1 + repeats_edge);
  const int64_t folded = (index < 0 ? -index - repeats_edge : index) % period;
  return std::min(folded, period - repeats_edge - folded);
}

// Appends the axis's table, and returns its taps for each output.
int append_taps(Node node, int axis, std::vector<Tap>& table) {
  const int64_t outputs = node->outputs[0]->shape[axis];
  if (node.is("Pad")) {
    const marquet_pads* pads = node.pads();
    need(pads != nullptr, "the pads are not known");
    const int64_t cropped = std::max<int64_t>(-pads->before[axis], 0);
    const int64_t kept = node->inputs[0]->shape[axis] - cropped + std::min<int64_t>(pads->after[axis], 0);
    for (int64_t i = 0; i < outputs; ++i) {
      const int64_t index =
          padded_index(node.text("mode"), i - std::max<int64_t>(pads->before[axis], 0), kept);
      table.push_back({static_cast<int>(index < 0 ? -1 : index + cropped), 1});
    }
    return 1;
  }
  const marquet_resize_filter* filter = node.resize_filter(axis);
  need(filter != nullptr && filter->extrapolates == 0, "a Resize that extrapolates is not supported");
  for (int64_t i = 0; i < outputs * filter->taps; ++i)
    table.push_back({static_cast<int>(filter->indices[i]), filter->weights[i]});
  return static_cast<int>(filter->taps);
}

bool is_identity(const std::vector<Tap>& table, int64_t outputs) {
  for (int64_t i = 0; i < std::ssize(table); ++i) {
    if (table[i].index != i || table[i].weight != 1) return false;
  }
  return std::ssize(table) == outputs;
}

float fill_of(Node node) {
  const Value fill = node.is("Pad") ? node.input(2) : nullptr;
  need(fill == nullptr || fill->constant != nullptr, "Pad's value must be constant");
  return fill == nullptr ? 0 : static_cast<float>(fill.real());
}

void check_resample(Node node) {
  real_format_of(node->inputs[0]);
  real_format_of(node->outputs[0]);
  fill_of(node);
}

void lower_resample(Step& step) {
  const Node node = step.nodes[0];
  const Sizes shape = node.output().shape();
  step.follow(step.values[0] = node->inputs[0]);
  need(!shape.empty(), "a tensor without axes is not supported");
  const Order axes(step.orders[kY].rbegin(), step.orders[kY].rend());
  Resample parameters{{},           {}, {}, 1, 1, format_of(node->inputs[0]), format_of(node->outputs[0]),
                      fill_of(node)};
  Nest& nest = parameters.nest;
  nest.count = static_cast<int>(count_of(shape));
  std::vector<Tap> table;
  for (const int axis : axes) {
    constexpr int kMostTaps = 4096;
    parameters.start[nest.rank] = static_cast<int>(table.size());
    const int taps = parameters.taps[nest.rank] = append_taps(node, axis, table);
    need(taps <= kMostTaps / parameters.all_taps, "the filter has too many taps");
    parameters.all_taps *= taps;
    if (nest.rank == 0 && is_identity(table, shape[axis])) parameters.lanes = step.target.lanes();
    nest.size[nest.rank++] = static_cast<int>(shape[axis]);
  }
  std::unique_ptr<Launch> launch = step.target.launch("resample");
  launch->set_table(table);
  launch->on_bind = [=](Launch& bound, const Strides& strides) mutable {
    for (size_t place = 0; place < axes.size(); ++place) {
      parameters.nest.stride[place][kA] = static_cast<int>(strides[0][axes[place]]);
      parameters.nest.stride[place][kY] = static_cast<int>(strides[kY][axes[place]]);
    }
    bound.configure(parameters, turns_of(parameters.nest, parameters.lanes));
  };
  step.add("resample", std::move(launch));
}

}  // namespace

constexpr Family kResample{[](Node node) { return node.is("Pad") || node.is("Resize"); }, check_resample,
                           lower_resample};

}  // namespace opencl
