// Reductions, softmax and normalisations.

#include "lowering.hpp"

namespace opencl {
namespace {

// -1 for another operator.
int kind_of(Node node) {
  // In the order of the kinds in parameters.h.
  constexpr std::string_view kOps[] = {
      "ReduceSum", "ReduceMean", "ReduceMax",          "ReduceMin",        "ReduceSumSquare", "ReduceL2",
      "Softmax",   "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization"};
  for (int kind = 0; kind <= kL2Norm; ++kind) {
    if (is(node, kOps[kind])) return kind;
  }
  return -1;
}

bool scales(int kind) { return kind == kLayerNorm || kind == kRmsNorm; }

void check(Node node) {
  real_format_of(node->inputs[0]);
  real_format_of(node->outputs[0]);
  need(node->output_count == 1, "only the first output is supported");
  need(!is(node, "LpNormalization") || integer_of(node, "p") == 2, "only the L2 norm is supported");
  for (int i = 1; scales(kind_of(node)) && i < node->input_count; ++i) {
    if (node->inputs[i] != nullptr) real_format_of(node->inputs[i]);
  }
}

// One bit for each axis along which a row runs.
int64_t row_axes(Node node, int kind) {
  if (kind < kSoftmax) return host->reduced_axes(node);
  const int64_t first = int64_t{1} << axis_of(node);
  return scales(kind) ? (int64_t{1} << node->inputs[0]->rank) - first : first;
}

// Returns the number of work-items.
int64_t share_rows(Rows& parameters, const Device::Traits& device, int group_size) {
  const Nest& rows = parameters.rows;
  const Nest& within = parameters.within;
  parameters.across_rows = within.count <= 1 || (rows.count > 1 && rows.stride[0][kA] < within.stride[0][kA]);
  parameters.turns = static_cast<int>(turns_of(within, parameters.across_rows ? 1 : device.lanes));
  const int64_t owners = turns_of(rows, parameters.across_rows ? device.lanes : 1);
  // Workers make the reads along a row coalesce. Across rows they do so already, and workers only fill the
  // device. A CPU runs a group on one thread, and gains nothing.
  constexpr int kTurnsPerWorker = 4;
  constexpr int kItemsToFillDevice = 8192;
  int& workers = parameters.workers = 1;
  while (!device.is_cpu && workers * 2 < group_size && workers * kTurnsPerWorker < parameters.turns &&
         (!parameters.across_rows || owners * workers < kItemsToFillDevice)) {
    workers *= 2;
  }
  return owners * workers;
}

void lower(Step& step) {
  const Node node = step.nodes[0];
  Rows parameters{};
  const int kind = parameters.kind = kind_of(node);
  const int64_t axes = row_axes(node, kind);
  need(axes >= 0, "the axes are not known");
  step.follow(step.values[kA] = node->inputs[0]);
  for (int i = 1; scales(kind) && i < node->input_count; ++i) step.values[i] = node->inputs[i];
  step.describe(parameters.formats);
  parameters.epsilon = real_of(node, "epsilon");
  std::unique_ptr<Launch> launch = step.target.launch("rows");
  launch->on_bind = [parameters, axes, shapes = step.shapes(), device = step.target.device.traits()](
                        Launch& bound, const Strides& given) mutable {
    const size_t rank = shapes[kA].size();
    std::array<Sizes, kSlots> strides;
    for (int slot = 0; slot < kY; ++slot) strides[slot] = broadcast(shapes[slot], given[slot], rank);
    strides[kY].resize(rank);
    Sizes rows = shapes[kA];
    Sizes within = shapes[kA];
    for (size_t axis = 0, next = 0; axis < rank; ++axis) {
      const bool folded = (axes >> axis & 1) != 0;
      (folded ? rows : within)[axis] = 1;
      if (folded && shapes[kY].size() < rank) continue;
      strides[kY][axis] = shapes[kY][next] == 1 ? 0 : given[kY][next];
      ++next;
    }
    parameters.rows = make_nest(rows, strides, kA);
    parameters.within = make_nest(within, strides, kA);
    const int64_t items = share_rows(parameters, device, bound.group_size());
    bound.configure(parameters, items);
  };
  step.add("rows_f32", std::move(launch));
}

}  // namespace

constexpr Family kRows{[](Node node) { return kind_of(node) >= 0; }, check, lower};

}  // namespace opencl
