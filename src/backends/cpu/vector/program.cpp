#include "backends/cpu/vector/program.hpp"

#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

using Kind = Program::Source::Kind;

// A few tiles fit in the first cache, and each is long enough to repay the call of an operation.
constexpr int64_t kTileFloats = 1024;

Widening* widening_of(const ElementwiseKernels& kernels, DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return kernels.from_uint8;
    case DType::kInt8:
      return kernels.from_int8;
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

ProgramKernel::ProgramKernel(const ElementwiseKernels& kernels, Program program, const Shape& shape,
                             Order order, int threads)
    : kernels_(kernels), program_(std::move(program)), shape_(shape), order_(order) {
  double passes = 0;
  for (const Program::Instruction& instruction : program_.instructions) passes += cost_of(instruction);
  const int64_t count = element_count(shape);
  threads_ = threads_for(count, passes, threads);
  buffer_floats_ = std::min(kTileFloats, round_up(count, 16));
  assign_buffers();
}

// A result's buffer is free again once its last reader starts, since operations may work in place.
void ProgramKernel::assign_buffers() {
  for (const Program::Input& input : program_.inputs) {
    input_buffers_.push_back(input.dtype == DType::kFloat32 ? -1 : static_cast<int>(buffers_++));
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
  tile_rows_ = most / tile_columns_;
}

Tile ProgramKernel::load(const Frame& frame, int input, const Nest::Tile& tile, float* buffers) const {
  const int64_t offset = nest_.offset(input, tile);
  const int64_t stride = nest_.row_stride(input);
  const bool repeats = nest_.column_stride(input) == 0;
  if (input_buffers_[input] < 0) return {frame.input<float>(input) + offset, stride, repeats};
  const DType dtype = program_.inputs[input].dtype;
  const std::byte* from = frame.input<std::byte>(input) + offset * dtype_size(dtype);
  const int64_t rows = stride == 0 ? 1 : tile.rows;
  const int64_t columns = repeats ? 1 : tile.columns;
  const Rows<float> to{buffers + input_buffers_[input] * buffer_floats_, stride == 0 ? 0 : columns};
  if (Widening* widen = widening_of(kernels_, dtype)) {
    widen(from, stride, to, rows, columns);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      convert(dtype, from + row * stride * dtype_size(dtype), DType::kFloat32, to.from(row, 0).data, columns);
    }
  }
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
  if (program_.dtype == DType::kBool) {
    return kernels_.to_bool({mapping.result.data, tile.columns}, to, stride, tile.rows, tile.columns);
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    convert(DType::kFloat32, mapping.result.from(row, 0).data, program_.dtype, to + row * stride * bytes,
            tile.columns);
  }
}

void ProgramKernel::run(const Frame& frame) const {
  float* scratch = buffers_ > 0 ? frame.scratch<float>() : nullptr;
  nest_.for_each_tile(threads_, tile_rows_, tile_columns_, [&](const Nest::Tile& tile, int worker) {
    run_tile(frame, tile, scratch + worker * buffers_ * buffer_floats_);
  });
}

}  // namespace marquet::cpu
