#include <algorithm>
#include <cmath>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantization.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// The elements that are decoded at a time, and those that kernels on stored bytes take.
constexpr int64_t kDecoded = 1024;
constexpr int64_t kStored = 16384;

// output = activation(a op b), for operands that each have a quantisation of their own. `b` is optional.
struct Setup {
  const QuantizeKernels* kernels = nullptr;
  const GemmKernels* floats = nullptr;
  int threads = 1;
  Order order;
  ValueId output = kNone;
  std::vector<Broadcast> broadcasts;
  std::vector<QuantParams> params;  // The inputs', then the output's.
  Arithmetic arithmetic = Arithmetic::kAdd;
  Activation activation;
  // Either of these does all of it without decoding.
  std::optional<ByteArithmetic> bytes;
  std::vector<uint8_t> table;
  bool flips = false;  // The table only turns signed bytes into unsigned ones, or back.
};

class QuantizedKernel final : public Kernel {
 public:
  QuantizedKernel(std::shared_ptr<const Setup> setup, const Shapes& shapes)
      : setup_(std::move(setup)),
        shape_(shapes.of(setup_->output)),
        threads_(threads_for(element_count(shape_), looks_up() ? 1 : 2, setup_->threads)) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(shape_, setup_->order, inputs.size() + 1, [&](size_t i, int axis) {
      return i < inputs.size() ? setup_->broadcasts[i].stride(inputs[i], axis) : outputs[0][axis];
    });
    combines_bytes_ = setup_->bytes && !repeats(0) && !repeats(1);
    const int64_t most = combines_bytes_ || looks_up() || is_conversion() ? kStored : kDecoded;
    columns_ = std::min(nest_.columns(), most);
    rows_ = most / columns_;
  }

  void run(const Frame& frame) const override {
    nest_.for_each_tile(threads_, rows_, columns_, [&](const Nest::Tile& tile, int) {
      const Extent extent{tile.rows, tile.columns};
      const Rows<uint8_t> to = part<uint8_t>(frame, setup_->params.size() - 1, tile);
      const Rows<const uint8_t> a = part(frame, 0, tile);
      if (setup_->flips) return setup_->kernels->restore(a, Storage::kInt8, extent, Storage::kUint8, to);
      if (looks_up()) return setup_->kernels->look_up(a, extent, setup_->table.data(), to);
      if (combines_bytes_)
        return setup_->kernels->combine_bytes(a, part(frame, 1, tile), extent, *setup_->bytes, to);
      if (!is_conversion()) return compute(frame, tile, to);
      if (setup_->params[0].storage == Storage::kFloat32) {
        setup_->kernels->encode({reinterpret_cast<const float*>(a.data), a.stride / 4}, extent,
                                setup_->params[1], to);
      } else {
        setup_->kernels->decode(a, setup_->params[0], extent,
                                {reinterpret_cast<float*>(to.data), to.stride / 4});
      }
    });
  }

 private:
  bool looks_up() const { return !setup_->table.empty(); }
  bool repeats(size_t operand) const { return nest_.column_stride(operand) == 0 && nest_.columns() > 1; }
  bool is_conversion() const {
    return setup_->params.size() == 2 && setup_->activation.kind == Activation::Kind::kNone &&
           (setup_->params[0].storage == Storage::kFloat32 || setup_->params[1].storage == Storage::kFloat32);
  }

  template <class T = const uint8_t>
  Rows<T> part(const Frame& frame, size_t operand, const Nest::Tile& tile) const {
    const int64_t size = size_of(setup_->params[operand].storage);
    return {frame.pointer<T>(static_cast<int>(operand)) + nest_.offset(operand, tile) * size,
            nest_.row_stride(operand) * size};
  }

  void decode(const Frame& frame, size_t operand, const Nest::Tile& tile, float* to) const {
    const Rows<float> rows{to, tile.columns};
    setup_->kernels->decode(part(frame, operand, tile), setup_->params[operand],
                            {tile.rows, repeats(operand) ? 1 : tile.columns}, rows);
    for (int64_t r = 0; repeats(operand) && r < tile.rows; ++r, to += tile.columns)
      std::fill_n(to + 1, tile.columns - 1, to[0]);
  }

  void compute(const Frame& frame, const Nest::Tile& tile, Rows<uint8_t> to) const {
    alignas(64) float a[kDecoded];
    alignas(64) float b[kDecoded];
    const int64_t count = tile.rows * tile.columns;
    decode(frame, 0, tile, a);
    if (setup_->params.size() == 3) {
      decode(frame, 1, tile, b);
      setup_->kernels->combine(a, b, count, setup_->arithmetic);
    }
    if (setup_->activation.kind != Activation::Kind::kNone)
      setup_->floats->finish({a, count}, 1, count, {nullptr, {}, setup_->activation, nullptr, {}});
    setup_->kernels->encode({a, tile.columns}, {tile.rows, tile.columns}, setup_->params.back(), to);
  }

  std::shared_ptr<const Setup> setup_;
  Dims shape_;
  int threads_;
  bool combines_bytes_ = false;
  Nest nest_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

std::optional<Arithmetic> arithmetic_of(Op op) {
  constexpr Op kNames[] = {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMin, Op::kMax};
  const auto* name = std::find(std::begin(kNames), std::end(kNames), op);
  return name == std::end(kNames) ? std::nullopt : std::optional(static_cast<Arithmetic>(name - kNames));
}

// An input of a lower rank has the order of the result's last axes, and is contiguous along its innermost
// one.
Operand broadcast_operand(const Lowering& lowering, ValueId value, const Shape& shape, Order order) {
  const int rank = static_cast<int>(shape.size());
  const int missing = rank - lowering.type(value).rank();
  return by_rows(lowering, value, without_axes(order, rank, axis_range(0, missing)));
}

bool add_elementwise(Lowering& lowering, const Target& target, std::vector<NodeId> nodes,
                     const std::vector<ValueId>& inputs, ValueId output, std::string_view stem, Setup setup) {
  const TensorType& type = lowering.type(output);
  Step step{.nodes = std::move(nodes)};
  const auto is_whole = [&](ValueId value) {
    return lowering.type(value).shape == type.shape && !lowering.constant(value);
  };
  if (const auto whole = std::find_if(inputs.begin(), inputs.end(), is_whole); whole != inputs.end())
    setup.order = lowering.order(*whole);
  for (const ValueId input : inputs) {
    if (is_whole(input) && dtype_size(lowering.type(input).dtype) == dtype_size(type.dtype))
      step.in_place.emplace_back(step.inputs.size(), 0);
    step.inputs.push_back(broadcast_operand(lowering, input, type.shape, setup.order));
    setup.broadcasts.emplace_back(lowering.type(input).shape, type.rank());
  }
  step.outputs = {by_rows(lowering, output, setup.order)};
  setup.output = output;
  setup.kernels = &quantize_kernels(target.isa);
  setup.floats = &gemm_kernels(target.isa);
  setup.threads = target.threads;
  const Isa isa = setup.kernels->isa;
  return add_step(lowering, std::move(step), stem, isa,
                  resizing<QuantizedKernel>(std::make_shared<const Setup>(std::move(setup))));
}

class DynamicQuantizeKernel final : public Kernel {
 public:
  struct Setup {
    const QuantizeKernels* kernels;
    ValueId input;
    int threads;
  };

  DynamicQuantizeKernel(const Setup& setup, const Shapes& shapes)
      : kernels_(*setup.kernels),
        count_(element_count(shapes.of(setup.input))),
        threads_(threads_for(count_, 2, setup.threads)) {}

  int64_t scratch_bytes() const { return threads_ * int64_t{sizeof(Span)}; }

  void run(const Frame& frame) const override {
    const auto* values = frame.input<float>(0);
    Span* const spans = frame.scratch<Span>();
    const int64_t share = divide_up(count_, threads_);
    const int64_t shares = divide_up(count_, share);
    const auto size = [&](int64_t task) { return std::min(share, count_ - task * share); };
    Threads(threads_).for_each(
        shares, [&](int64_t task, int) { spans[task] = kernels_.span(values + task * share, size(task)); });
    Span all = spans[0];
    for (int64_t task = 1; task < shares; ++task)
      all = {std::min(all.least, spans[task].least), std::max(all.most, spans[task].most)};
    const float scale = all.most == all.least ? 1 : (all.most - all.least) / 255;
    const float zero = std::rint(-all.least / scale);
    const QuantParams params{Storage::kUint8, scale,
                             zero > 0 ? static_cast<int32_t>(std::min(zero, 255.0F)) : 0, 0, 255};
    Threads(threads_).for_each(shares, [&](int64_t task, int) {
      kernels_.encode({values + task * share, 0}, {1, size(task)}, params,
                      {frame.output<uint8_t>() + task * share, 0});
    });
    if (frame.output_count > 1) *frame.output<float>(1) = scale;
    if (frame.output_count > 2) *frame.output<uint8_t>(2) = static_cast<uint8_t>(params.zero_point);
  }

 private:
  const QuantizeKernels& kernels_;
  int64_t count_;
  int threads_;
};

}  // namespace

bool lower_group(Lowering& lowering, const Target& target, const LookupGroup& group) {
  const std::optional<QuantParams> from = quant_params_of(lowering, group.input);
  const std::optional<QuantParams> to = quant_params_of(lowering, group.result);
  if (!from || !to) return false;
  Setup setup;
  setup.table = group.table;
  setup.flips =
      std::ranges::all_of(group.table, [byte = 0](uint8_t entry) mutable { return entry == (byte++ ^ 128); });
  setup.params = {*from, *to};
  return add_elementwise(lowering, target, group.nodes, {group.input}, group.result, "table_i8",
                         std::move(setup));
}

bool lower_quantized_elementwise(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  Setup setup;
  const std::optional<Arithmetic> arithmetic = arithmetic_of(node.op);
  const std::optional<Activation> activation = activation_of(lowering.graph(), node);
  if (!arithmetic && !activation && node.op != Op::kRequantize) return false;
  const std::vector<ValueId> inputs(node.inputs.begin(), node.inputs.begin() + (arithmetic ? 2 : 1));
  for (size_t i = 0; i <= inputs.size(); ++i) {
    const std::optional<QuantParams> given =
        quant_params_of(lowering, i < inputs.size() ? inputs[i] : node.outputs[0]);
    if (!given) return false;
    setup.params.push_back(*given);
  }
  const auto group = group_of<EpilogueGroup>(lowering, id);
  std::vector<QuantParams>& params = setup.params;
  narrow(params.back(), group.epilogue.find(FusedOp::Kind::kClamp));
  setup.activation = activation.value_or(Activation{});
  if (arithmetic) {
    setup.arithmetic = *arithmetic;
    setup.bytes = byte_arithmetic(node.op, params[0], params[1], params[2]);
  }
  const char* stem = setup.bytes                ? "arithmetic_i8"
                     : arithmetic || activation ? "elementwise_quantized"
                                                : "requantize";
  return add_elementwise(lowering, target, group.nodes, inputs, group.result, stem, std::move(setup));
}

bool lower_dynamic_quantize(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const int64_t count = lowering.type(node.inputs[0]).count();
  if (!is_f32(lowering, node.inputs[0]) || count == 0) return false;
  const Order order = lowering.order(node.inputs[0]);
  Step step{.nodes = {id}, .inputs = {{node.inputs[0], order}}};
  for (const ValueId output : node.outputs)
    step.outputs.push_back({output, step.outputs.empty() ? order : Order()});
  const QuantizeKernels& kernels = quantize_kernels(target.isa);
  return add_step(lowering, std::move(step), "dynamic_quantize", kernels.isa,
                  resizing<DynamicQuantizeKernel>(DynamicQuantizeKernel::Setup{
                      .kernels = &kernels, .input = node.inputs[0], .threads = target.threads}));
}

}  // namespace marquet::cpu
