// Work along rows of float16, which reaches the backend as a float32 node after a Cast and often before
// another. Where nothing else needs the floats, one step takes a few rows at a time through all of those.

#include <bit>

#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/geometry/reduce.hpp"

namespace marquet::cpu {
namespace {

// Keeps the one step that a lowerer makes, and adds it to nothing.
class Rehearsal final : public Lowering {
 public:
  explicit Rehearsal(Lowering& real) : real_(real) {}

  const Graph& graph() const override { return real_.graph(); }
  std::span<const NodeId> nodes() const override { return real_.nodes(); }
  const Uses& uses() const override { return real_.uses(); }
  bool is_open(NodeId node) const override { return real_.is_open(node); }
  NodeId sole_consumer(ValueId /*value*/) const override { return kNone; }
  const Group* group(NodeId /*node*/) const override { return nullptr; }
  Order order(ValueId /*value*/) const override { return {}; }
  ValueId temporary(TensorType type) override { return real_.temporary(std::move(type)); }
  void add(Step made) override { step = std::move(made); }
  void window(NodeId /*node*/) override {}
  void leave(NodeId /*node*/) override {}
  void fail(std::span<const NodeId> /*nodes*/, const std::string& /*reason*/) override {}

  Step step;

 private:
  std::shared_ptr<const void> find_packed(const std::vector<ValueId>& constants, std::string_view tag,
                                          const std::function<std::shared_ptr<const void>()>& make) override {
    return real_.packed<void>(constants, tag, make);
  }

  Lowering& real_;
};

struct HalfRows {
  const ElementwiseKernels* kernels;
  Resize inner;  // Of the float32 node, on one thread.
  ValueId input;
  ValueId output;
  int leading_axes;  // Those outside a row, which the input and the output have in common.
  int64_t result_bytes;
  bool in_place;
  bool narrows;
  int threads;
};

// The shapes of the float32 node for a block of rows.
class BlockShapes final : public Shapes {
 public:
  BlockShapes(const HalfRows& setup, const Shapes& whole, int64_t rows)
      : input_(setup.input), shapes_{Dims(whole.of(setup.input)), Dims(whole.of(setup.output))} {
    for (Dims& shape : shapes_) {
      std::fill_n(shape.begin(), setup.leading_axes, 1);
      shape[setup.leading_axes - 1] = rows;
    }
  }

  std::span<const int64_t> of(ValueId value) const override { return shapes_[value == input_ ? 0 : 1]; }

 private:
  ValueId input_;
  Dims shapes_[2];
};

class HalfRowsKernel final : public Kernel {
 public:
  HalfRowsKernel(std::shared_ptr<const HalfRows> setup, const Shapes& shapes) : setup_(std::move(setup)) {
    constexpr int64_t kBlockFloats = 4096;
    const std::span<const int64_t> shape = shapes.of(setup_->input);
    rows_ = element_count(shape.first(setup_->leading_axes));
    columns_ = element_count(shape) / rows_;
    results_ = element_count(shapes.of(setup_->output)) / rows_;
    block_ = std::clamp<int64_t>(kBlockFloats / columns_, 1, rows_);
    threads_ = static_cast<int>(
        std::min<int64_t>(threads_for(rows_ * columns_, 3, setup_->threads), divide_up(rows_, block_)));
    whole_ = inner_kernel(shapes, block_);
    last_ = inner_kernel(shapes, (rows_ - 1) % block_ + 1);
  }

  bool is_complete() const { return whole_ != nullptr && last_ != nullptr; }
  int64_t scratch_bytes() const { return checked_mul(worker_floats(), threads_ * sizeof(float)); }

  void run(const Frame& frame) const override {
    const HalfRows& setup = *setup_;
    share_out(threads_, divide_up(rows_, block_), [&](int64_t begin, int64_t end, int worker) {
      float* floats = frame.scratch<float>() + worker * worker_floats();
      float* results = setup.in_place ? floats : floats + block_ * columns_;
      for (int64_t first = begin * block_; first < std::min(end * block_, rows_); first += block_) {
        const int64_t rows = std::min(block_, rows_ - first);
        setup.kernels->from_float16(frame.input<uint16_t>(0) + first * columns_, 0, {floats}, 1,
                                    rows * columns_);
        std::byte* output = frame.output<std::byte>() + first * results_ * setup.result_bytes;
        void* const slots[] = {floats, setup.narrows ? static_cast<void*>(results) : output};
        const Location operands[] = {{.slot = 0}, {.slot = 1}};
        (rows == block_ ? whole_ : last_)
            ->run({.slots = slots,
                   .operands = operands,
                   .input_count = 1,
                   .output_count = 1,
                   .threads = Threads()});
        if (setup.narrows) setup.kernels->to_float16({results}, output, 0, 1, rows * results_);
      }
    });
  }

 private:
  std::unique_ptr<Kernel> inner_kernel(const Shapes& shapes, int64_t rows) const {
    const BlockShapes block(*setup_, shapes, rows);
    std::unique_ptr<Kernel> kernel = setup_->inner(block).kernel;
    const Dims strides[] = {dense_strides(block.of(setup_->input), {}),
                            dense_strides(block.of(setup_->output), {})};
    if (kernel != nullptr) kernel->bind({strides, 1}, {strides + 1, 1});
    return kernel;
  }

  int64_t worker_floats() const {
    return round_up(block_ * (columns_ + (setup_->in_place ? 0 : results_)), 16);
  }

  std::shared_ptr<const HalfRows> setup_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  int64_t results_ = 1;  // Of a row.
  int64_t block_ = 1;    // Rows.
  int threads_ = 1;
  std::unique_ptr<Kernel> whole_;
  std::unique_ptr<Kernel> last_;
};

// The number of axes outside the node's rows, or 0 if it doesn't work on several rows of its last axes.
int leading_axes_of(const Lowering& lowering, const Node& node) {
  const Shape& shape = lowering.type(node.inputs[0]).shape;
  const int rank = static_cast<int>(shape.size());
  AxisMask axes = 0;
  if (node.def->is(kReduces)) {
    axes = reduced_axes(lowering.graph(), node);
  } else if (is_one_of(node.op, {Op::kLayerNormalization, Op::kRMSNormalization})) {
    axes = axis_range(normalize_axis(node.integer("axis"), rank), rank);
  } else if (is_one_of(node.op, {Op::kSoftmax, Op::kLogSoftmax, Op::kHardmax, Op::kLpNormalization,
                                 Op::kArgMax, Op::kArgMin})) {
    axes = named_axis(lowering, node);
  }
  const int leading = rank - std::popcount(axes);
  return axes != 0 && axes == axis_range(leading, rank) && element_count(std::span(shape).first(leading)) > 1
             ? leading
             : 0;
}

// The only reader of the value, unless it is in a group with others.
NodeId lone_reader(const Lowering& lowering, ValueId value) {
  const NodeId reader = lowering.sole_consumer(value);
  const Group* group = reader == kNone ? nullptr : lowering.group(reader);
  return group == nullptr || group->nodes.size() == 1 ? reader : kNone;
}

}  // namespace

bool lower_half_rows(Lowering& lowering, const Target& target, NodeId id) {
  const ValueId halves = lowering.node(id).inputs[0];
  const ValueId floats = lowering.node(id).outputs[0];
  if (lowering.type(halves).dtype != DType::kFloat16 || !is_f32(lowering, floats)) return false;
  const ElementwiseKernels& kernels = elementwise_kernels(target.isa);
  const NodeId main = lone_reader(lowering, floats);
  if (kernels.from_float16 == nullptr || main == kNone || !lowering.order(halves).row_major()) return false;
  const Node& node = lowering.node(main);
  if (node.outputs.size() != 1 || node.input(0) != floats) return false;
  const int leading_axes = leading_axes_of(lowering, node);
  Rehearsal rehearsal(lowering);
  Target one_thread = target;
  one_thread.threads = 1;
  if (leading_axes == 0 || !lower_vector_ops(rehearsal, one_thread, main)) return false;
  const Step& inner = rehearsal.step;
  if (!inner.resize || inner.inputs.size() != 1 || !inner.inputs[0].order.row_major() ||
      inner.scratch_bytes != 0)
    return false;

  const ValueId result = node.outputs[0];
  const NodeId next = lone_reader(lowering, result);
  const bool narrows = next != kNone && is_f32(lowering, result) && lowering.node(next).op == Op::kCast &&
                       lowering.type(lowering.node(next).outputs[0]).dtype == DType::kFloat16;
  const ValueId output = narrows ? lowering.node(next).outputs[0] : result;
  const auto setup =
      std::make_shared<const HalfRows>(HalfRows{.kernels = &kernels,
                                                .inner = inner.resize,
                                                .input = floats,
                                                .output = result,
                                                .leading_axes = leading_axes,
                                                .result_bytes = dtype_size(lowering.type(output).dtype),
                                                .in_place = !inner.in_place.empty(),
                                                .narrows = narrows,
                                                .threads = target.threads});
  Step step{.nodes = {main, id}, .inputs = {{halves}}, .outputs = {{output}}};
  if (narrows) step.nodes.push_back(next);
  const std::string stem = inner.kernel_name.substr(0, inner.kernel_name.rfind('_')) + "_of_f16";
  return add_step(lowering, std::move(step), stem, kernels.isa, [setup](const Shapes& shapes) -> SizedKernel {
    auto kernel = std::make_unique<HalfRowsKernel>(setup, shapes);
    if (!kernel->is_complete()) return {};
    const int64_t scratch_bytes = kernel->scratch_bytes();
    return {.kernel = std::move(kernel), .scratch_bytes = scratch_bytes};
  });
}

}  // namespace marquet::cpu
