#include "backends/cpu/elementwise/program.hpp"

#include <utility>

#include "backends/cpu/common/operands.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Kind = Program::Source::Kind;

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
double cost_of(const Program::Instruction& instruction) {
  constexpr double kTranscendental = 5;
  const Activation::Kind kind = instruction.activation.kind;
  if (instruction.operation == Operation::kPower) return 50;
  if (instruction.operation >= Operation::kExp && instruction.operation <= Operation::kMish)
    return kTranscendental;
  const bool is_linear = kind == Activation::Kind::kNone || kind == Activation::Kind::kClamp ||
                         kind == Activation::Kind::kLeakyRelu || kind == Activation::Kind::kHardSigmoid ||
                         kind == Activation::Kind::kHardSwish;
  return is_linear ? 1 : kTranscendental;
}

}  // namespace

ProgramKernel::ProgramKernel(const Target& target, Program program, const Shape& shape, Order order)
    : kernels_(elementwise_kernels(target.isa)),
      copying_(copy_kernels(target.isa)),
      program_(std::move(program)),
      shape_(shape),
      order_(order) {
  double passes = 0;
  for (const Program::Instruction& instruction : program_.instructions) passes += cost_of(instruction);
  const int64_t count = element_count(shape);
  threads_ = threads_for(count, passes, target.threads);
  buffer_floats_ = std::min(kTileFloats, round_up(count, 16));
  assign_buffers();
}

// A result's buffer is free again once its last reader starts, since operations may work in place.
void ProgramKernel::assign_buffers() {
  const int64_t floats = element_count(shape_);
  const int inner = innermost_axis(shape_, order_);
  const bool has_short_rows = inner >= 0 && shape_[inner] <= kShortSharedRow && floats >= 2 * kTileFloats;
  for (const Program::Input& input : program_.inputs) {
    Feed& feed = feeds_.emplace_back();
    feed.converts = input.dtype != DType::kFloat32;
    if (feed.converts || (has_short_rows && element_count(input.shape) < floats))
      feed.buffer = static_cast<int>(buffers_++);
  }
  const size_t count = program_.instructions.size();
  result_buffers_.assign(count, -1);
  if (program_.dtype != DType::kFloat32) result_buffers_.back() = static_cast<int>(buffers_++);
  std::vector<int> free;
  for (size_t i = count; i-- > 0;) {
    if (result_buffers_[i] >= 0) free.push_back(result_buffers_[i]);
    for (const Program::Source& source : program_.instructions[i].sources) {
      if (source.kind != Kind::kResult || result_buffers_[source.index] >= 0) continue;
      if (free.empty()) free.push_back(static_cast<int>(buffers_++));
      result_buffers_[source.index] = free.back();
      free.pop_back();
    }
  }
}

void ProgramKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  std::vector<Dims> strides;
  strides.reserve(inputs.size() + 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& own = program_.inputs[i].shape;
    Dims& spread = strides.emplace_back(shape_.size() - own.size());
    for (size_t axis = 0; axis < own.size(); ++axis) spread.push_back(own[axis] == 1 ? 0 : inputs[i][axis]);
  }
  strides.push_back(outputs[0]);
  nest_ = Nest(shape_, order_, std::move(strides));
  const int64_t most = buffers_ > 0 ? buffer_floats_ : 4 * kTileFloats;
  tile_columns_ = std::min(nest_.columns(), most);
  tile_rows_ = std::min(nest_.rows(), most / tile_columns_);
  for (size_t i = 0; i < feeds_.size(); ++i) {
    const bool shares_row = nest_.row_stride(i) == 0;
    const bool repeats = nest_.column_stride(i) == 0;
    feeds_[i].spreads = feeds_[i].buffer >= 0 && !feeds_[i].converts && shares_row != repeats &&
                        tile_rows_ > 1 && tile_columns_ <= (shares_row ? kShortSharedRow : kShortRepeatedRow);
  }
}

void ProgramKernel::stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<float> to) const {
  const DType dtype = program_.inputs[input].dtype;
  const int64_t bytes = dtype_size(dtype);
  const std::byte* from = frame.input<std::byte>(input) + nest_.offset(input, tile) * bytes;
  const int64_t stride = nest_.row_stride(input);
  if (feeds_[input].spreads) {
    const CopyPlane plane{
        tile.rows,         tile.columns, bytes, stride * bytes, nest_.column_stride(input) * bytes,
        to.stride * bytes, bytes};
    return copying_.choose(plane)(plane, from, reinterpret_cast<std::byte*>(to.data));
  }
  const int64_t rows = stride == 0 ? 1 : tile.rows;
  const int64_t columns = nest_.column_stride(input) == 0 ? 1 : tile.columns;
  if (Widening* widen = widening_of(kernels_, dtype)) return widen(from, stride, to, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    convert(dtype, from + row * stride * bytes, DType::kFloat32, to.from(row, 0).data, columns);
  }
}

Tile ProgramKernel::load(const Frame& frame, int input, const Nest::Tile& tile, float* buffers) const {
  const Feed& feed = feeds_[input];
  const int64_t offset = nest_.offset(input, tile);
  const int64_t stride = nest_.row_stride(input);
  const bool repeats = nest_.column_stride(input) == 0 && !feed.spreads;
  if (!feed.converts && !feed.spreads) return {frame.input<float>(input) + offset, stride, repeats};
  const Rows<float> to{buffers + feed.buffer * buffer_floats_, stride == 0 && !feed.spreads ? 0
                                                               : repeats                    ? 1
                                                                                            : tile.columns};
  // Tiles that start at one place differ only if one of them is cut short by an edge.
  const int64_t key = 2 * offset + (tile.rows < tile_rows_ || tile.columns < tile_columns_ ? 1 : 0);
  if (std::exchange(staged_keys(buffers)[input], key) != key) stage(frame, input, tile, to);
  return {to.data, to.stride, repeats};
}

void ProgramKernel::run_tile(const Frame& frame, const Nest::Tile& tile, float* buffers) const {
  const int output = frame.input_count;
  const int64_t offset = nest_.offset(output, tile);
  const int64_t stride = nest_.row_stride(output);
  Mapping mapping;
  for (size_t i = 0; i < program_.instructions.size(); ++i) {
    const Program::Instruction& instruction = program_.instructions[i];
    mapping.operation = instruction.operation;
    mapping.activation = instruction.activation;
    mapping.result = result_buffers_[i] < 0
                         ? Rows<float>{frame.output<float>() + offset, stride}
                         : Rows<float>{buffers + result_buffers_[i] * buffer_floats_, tile.columns};
    bool is_one_run = mapping.result.stride == tile.columns;
    for (int k = 0; k < 3 && instruction.sources[k].kind != Kind::kNone; ++k) {
      const Program::Source& source = instruction.sources[k];
      Tile& operand = mapping.operands[k];
      operand = source.kind == Kind::kNumber ? Tile{&source.number, 0, true}
                : source.kind == Kind::kInput
                    ? load(frame, source.index, tile, buffers)
                    : Tile{buffers + result_buffers_[source.index] * buffer_floats_, tile.columns};
      is_one_run &= operand.stride == (operand.repeats ? 0 : tile.columns);
    }
    mapping.rows = is_one_run ? 1 : tile.rows;
    mapping.columns = is_one_run ? tile.rows * tile.columns : tile.columns;
    kernels_.map(mapping);
  }
  if (program_.dtype == DType::kFloat32) return;
  const int64_t bytes = dtype_size(program_.dtype);
  std::byte* to = frame.output<std::byte>() + offset * bytes;
  Narrowing* narrow = program_.dtype == DType::kBool      ? kernels_.to_bool
                      : program_.dtype == DType::kFloat16 ? kernels_.to_float16
                                                          : nullptr;
  if (narrow != nullptr)
    return narrow({mapping.result.data, tile.columns}, to, stride, tile.rows, tile.columns);
  for (int64_t row = 0; row < tile.rows; ++row) {
    convert(DType::kFloat32, mapping.result.from(row, 0).data, program_.dtype, to + row * stride * bytes,
            tile.columns);
  }
}

void ProgramKernel::run(const Frame& frame) const {
  float* scratch = buffers_ > 0 ? frame.scratch<float>() : nullptr;
  for (int worker = 0; worker < threads_ && buffers_ > 0; ++worker) {
    std::fill_n(staged_keys(scratch + worker * worker_floats()), feeds_.size(), -1);
  }
  nest_.for_each_tile(threads_, tile_rows_, tile_columns_, [&](const Nest::Tile& tile, int worker) {
    run_tile(frame, tile, scratch + worker * worker_floats());
  });
}

}  // namespace marquet::cpu
