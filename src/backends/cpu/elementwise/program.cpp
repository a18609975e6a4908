#include "backends/cpu/elementwise/program.hpp"

#include <utility>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/copy.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Kind = ElementwiseProgram::Source::Kind;

// A few tiles fit in the first cache, and each is long enough to repay the call of an operation.
constexpr int64_t kTileFloats = 1024;
// Rows up to these lengths cost more to start than to spread: one that all rows share, and one value for
// each.
constexpr int64_t kShortSharedRow = 128;
constexpr int64_t kShortRepeatedRow = 7;

Widening* widening_of(const ElementwiseKernels& kernels, DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return kernels.from_uint8;
    case DType::kInt8:
      return kernels.from_int8;
    case DType::kFloat16:
      return kernels.from_float16;
    case DType::kInt16:
      return kernels.from_int16;
    case DType::kInt32:
      return kernels.from_int32;
    case DType::kInt64:
      return kernels.from_int64;
    default:
      return nullptr;
  }
}

// Roughly, in passes of an addition.
int cost_of(const ElementwiseProgram::Instruction& instruction) {
  if (instruction.function != nullptr) return instruction.function->cost;
  const Activation::Kind kind = instruction.activation.kind;
  const bool is_linear = kind == Activation::Kind::kNone || kind == Activation::Kind::kClamp ||
                         kind == Activation::Kind::kLeakyRelu || kind == Activation::Kind::kHardSigmoid ||
                         kind == Activation::Kind::kHardSwish;
  return is_linear ? 1 : kTranscendental;
}

// A program with a buffer of a tile's size for all that needs one.
struct Setup {
  struct Input {
    DType dtype;
    Broadcast broadcast;
    int buffer = -1;  // For one that may be staged.

    bool converts() const { return dtype != DType::kFloat32; }
  };

  Setup(const Graph& graph, const Target& target, ElementwiseProgram given, Order axis_order)
      : kernels(elementwise_kernels(target.isa)),
        copying(copy_kernels(target.isa)),
        program(std::move(given)),
        dtype(graph.type(program.output).dtype),
        order(axis_order),
        threads(target.threads) {
    for (const ElementwiseProgram::Instruction& instruction : program.instructions)
      passes += cost_of(instruction);
    const TensorType& output = graph.type(program.output);
    inner = innermost_axis(output.shape, order);
    for (const ValueId value : program.inputs) {
      const TensorType& type = graph.type(value);
      inputs.push_back({.dtype = type.dtype, .broadcast = Broadcast(type.shape, output.rank())});
      if (inputs.back().converts()) inputs.back().buffer = buffers++;
    }
    assign_result_buffers();
    buffers_with_spreads = buffers;
    for (Input& input : inputs) {
      if (!input.converts() && input.broadcast.varies != varying_axes(output.shape, output.rank()))
        input.buffer = buffers_with_spreads++;
    }
  }

  // A result's buffer is free again once its last reader starts, since operations may work in place.
  void assign_result_buffers() {
    result_buffers.assign(program.instructions.size(), -1);
    if (dtype != DType::kFloat32) result_buffers.back() = buffers++;
    std::vector<int> free;
    for (size_t i = result_buffers.size(); i-- > 0;) {
      if (result_buffers[i] >= 0) free.push_back(result_buffers[i]);
      for (const ElementwiseProgram::Source& source : program.instructions[i].sources) {
        if (source.kind != Kind::kResult || result_buffers[source.index] >= 0) continue;
        if (free.empty()) free.push_back(buffers++);
        result_buffers[source.index] = free.back();
        free.pop_back();
      }
    }
  }

  const ElementwiseKernels& kernels;
  const CopyKernels& copying;
  ElementwiseProgram program;
  DType dtype;
  Order order;
  int inner = -1;
  int threads;
  int passes = 0;
  std::vector<Input> inputs;
  std::vector<int> result_buffers;  // For each instruction; -1 for one that writes the output.
  int buffers = 0;
  // With those of broadcast inputs, which come last.
  int buffers_with_spreads = 0;
};

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(std::shared_ptr<const Setup> setup, const Shapes& shapes)
      : setup_(std::move(setup)), shape_(shapes.of(setup_->program.output)) {
    const int64_t count = element_count(shape_);
    const int inner = setup_->inner;
    const bool has_short_rows = inner >= 0 && shape_[inner] <= kShortSharedRow && count >= 2 * kTileFloats;
    threads_ = threads_for(count, setup_->passes, setup_->threads);
    buffers_ = has_short_rows ? setup_->buffers_with_spreads : setup_->buffers;
    buffer_floats_ = std::min(kTileFloats, round_up(count, 16));
  }

  int64_t scratch_bytes() const { return threads_ * worker_floats() * sizeof(float); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  // Each worker has its buffers, and then for each input a key to what its buffer holds.
  int64_t worker_floats() const {
    return buffers_ == 0 ? 0 : buffers_ * buffer_floats_ + round_up(2 * std::ssize(setup_->inputs), 16);
  }
  int64_t* staged_keys(float* buffers) const {
    return reinterpret_cast<int64_t*>(buffers + buffers_ * buffer_floats_);
  }
  // Whether an input's broadcast is written out, which turns a tile's short rows into one long one.
  bool spreads(int input) const { return (spread_inputs_ >> input & 1) != 0; }

  void stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<float> to) const;
  TileOperand load(const Frame& frame, int input, const Nest::Tile& tile, float* buffers) const;
  void run_tile(const Frame& frame, const Nest::Tile& tile, float* buffers) const;

  std::shared_ptr<const Setup> setup_;
  int threads_ = 1;
  int buffers_ = 0;
  int64_t buffer_floats_ = 0;
  uint64_t spread_inputs_ = 0;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  Nest nest_;
  Dims shape_;
};

void ElementwiseKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  const std::vector<Setup::Input>& feeds = setup_->inputs;
  nest_ = Nest(shape_, setup_->order, inputs.size() + 1, [&](size_t i, int axis) {
    return i < inputs.size() ? feeds[i].broadcast.stride(inputs[i], axis) : outputs[0][axis];
  });
  const int64_t most = buffers_ > 0 ? buffer_floats_ : 4 * kTileFloats;
  tile_columns_ = std::min(nest_.columns(), most);
  tile_rows_ = std::min(nest_.rows(), most / tile_columns_);
  for (size_t i = 0; i < feeds.size(); ++i) {
    const bool has_buffer = feeds[i].buffer >= 0 && feeds[i].buffer < buffers_;
    const bool shares_row = nest_.row_stride(i) == 0;
    const bool repeats = nest_.column_stride(i) == 0;
    if (has_buffer && !feeds[i].converts() && shares_row != repeats && tile_rows_ > 1 &&
        tile_columns_ <= (shares_row ? kShortSharedRow : kShortRepeatedRow)) {
      spread_inputs_ |= uint64_t{1} << i;
    }
  }
}

void ElementwiseKernel::stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<float> to) const {
  const DType dtype = setup_->inputs[input].dtype;
  const int64_t bytes = dtype_size(dtype);
  const std::byte* from = frame.input<std::byte>(input) + nest_.offset(input, tile) * bytes;
  const int64_t stride = nest_.row_stride(input);
  if (spreads(input)) {
    const CopyPlane plane{
        tile.rows,         tile.columns, bytes, stride * bytes, nest_.column_stride(input) * bytes,
        to.stride * bytes, bytes};
    return setup_->copying.choose(plane)(plane, from, reinterpret_cast<std::byte*>(to.data));
  }
  const int64_t rows = stride == 0 ? 1 : tile.rows;
  const int64_t columns = nest_.column_stride(input) == 0 ? 1 : tile.columns;
  if (Widening* widen = widening_of(setup_->kernels, dtype)) return widen(from, stride, to, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    convert(dtype, from + row * stride * bytes, DType::kFloat32, to.from(row, 0).data, columns);
  }
}

TileOperand ElementwiseKernel::load(const Frame& frame, int input, const Nest::Tile& tile,
                                    float* buffers) const {
  const Setup::Input& feed = setup_->inputs[input];
  const int64_t offset = nest_.offset(input, tile);
  const int64_t stride = nest_.row_stride(input);
  const bool repeats = nest_.column_stride(input) == 0 && !spreads(input);
  if (!feed.converts() && !spreads(input)) return {frame.input<float>(input) + offset, stride, repeats};
  const Rows<float> to{buffers + feed.buffer * buffer_floats_, stride == 0 && !spreads(input) ? 0
                                                               : repeats                      ? 1
                                                                                              : tile.columns};
  // Tiles that start at one place differ only if one of them is cut short by an edge.
  const int64_t key = 2 * offset + (tile.rows < tile_rows_ || tile.columns < tile_columns_ ? 1 : 0);
  if (std::exchange(staged_keys(buffers)[input], key) != key) stage(frame, input, tile, to);
  return {to.data, to.stride, repeats};
}

void ElementwiseKernel::run_tile(const Frame& frame, const Nest::Tile& tile, float* buffers) const {
  const Setup& setup = *setup_;
  const int output = frame.input_count;
  const int64_t offset = nest_.offset(output, tile);
  const int64_t stride = nest_.row_stride(output);
  Mapping mapping;
  for (size_t i = 0; i < setup.program.instructions.size(); ++i) {
    const ElementwiseProgram::Instruction& instruction = setup.program.instructions[i];
    mapping.operation = instruction.operation;
    mapping.activation = instruction.activation;
    mapping.result = setup.result_buffers[i] < 0
                         ? Rows<float>{frame.output<float>() + offset, stride}
                         : Rows<float>{buffers + setup.result_buffers[i] * buffer_floats_, tile.columns};
    bool is_one_run = mapping.result.stride == tile.columns;
    for (int k = 0; k < 3 && instruction.sources[k].kind != Kind::kNone; ++k) {
      const ElementwiseProgram::Source& source = instruction.sources[k];
      TileOperand& operand = mapping.operands[k];
      operand =
          source.kind == Kind::kNumber ? TileOperand{&source.number, 0, true}
          : source.kind == Kind::kInput
              ? load(frame, source.index, tile, buffers)
              : TileOperand{buffers + setup.result_buffers[source.index] * buffer_floats_, tile.columns};
      is_one_run &= operand.stride == (operand.repeats ? 0 : tile.columns);
    }
    mapping.rows = is_one_run ? 1 : tile.rows;
    mapping.columns = is_one_run ? tile.rows * tile.columns : tile.columns;
    (instruction.function != nullptr ? instruction.function->map : setup.kernels.map)(mapping);
  }
  if (setup.dtype == DType::kFloat32) return;
  const int64_t bytes = dtype_size(setup.dtype);
  std::byte* to = frame.output<std::byte>() + offset * bytes;
  Narrowing* narrow = setup.dtype == DType::kBool      ? setup.kernels.to_bool
                      : setup.dtype == DType::kFloat16 ? setup.kernels.to_float16
                                                       : nullptr;
  if (narrow != nullptr)
    return narrow({mapping.result.data, tile.columns}, to, stride, tile.rows, tile.columns);
  for (int64_t row = 0; row < tile.rows; ++row) {
    convert(DType::kFloat32, mapping.result.from(row, 0).data, setup.dtype, to + row * stride * bytes,
            tile.columns);
  }
}

void ElementwiseKernel::run(const Frame& frame) const {
  float* scratch = buffers_ > 0 ? frame.scratch<float>() : nullptr;
  for (int worker = 0; worker < threads_ && buffers_ > 0; ++worker) {
    std::fill_n(staged_keys(scratch + worker * worker_floats()), setup_->inputs.size(), -1);
  }
  nest_.for_each_tile(threads_, tile_rows_, tile_columns_, [&](const Nest::Tile& tile, int worker) {
    run_tile(frame, tile, scratch + worker * worker_floats());
  });
}

}  // namespace

Resize resizing_program(const Graph& graph, const Target& target, ElementwiseProgram program, Order order) {
  return resizing<ElementwiseKernel>(std::make_shared<const Setup>(graph, target, std::move(program), order));
}

}  // namespace marquet::cpu
