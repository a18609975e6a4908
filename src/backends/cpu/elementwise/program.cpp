#include "backends/cpu/elementwise/program.hpp"

#include <atomic>
#include <utility>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/elementwise/typed_map.hpp"
#include "backends/cpu/microkernels/float16.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

using Instruction = ElementwiseProgram::Instruction;
using Source = ElementwiseProgram::Source;
using Kind = Source::Kind;

// A few tiles fit in the first cache, and each is long enough to repay the call of an operation.
constexpr int64_t kTileBytes = 4096;
constexpr int64_t kLeastTileElements = 1024;
// A program with so few buffers has room for tiles of twice that size.
constexpr int kFewBuffers = 3;
constexpr int64_t kLineBytes = 64;
// Rows up to these lengths cost more to start than to spread: one that all rows share, and one value for
// each.
constexpr int64_t kShortSharedRow = 128;
constexpr int64_t kShortRepeatedRow = 7;
// A plane within both of these costs more to start than to compute.
constexpr int64_t kFewRows = 16;
constexpr int64_t kTinyPlane = 128;

// Roughly, in passes of an addition.
int cost_of(const Instruction& instruction) {
  if (instruction.typed != nullptr) return instruction.typed->cost;
  if (instruction.function != nullptr) return instruction.function->cost;
  const Activation::Kind kind = instruction.activation.kind;
  const bool is_linear = kind == Activation::Kind::kNone || kind == Activation::Kind::kClamp ||
                         kind == Activation::Kind::kLeakyRelu || kind == Activation::Kind::kHardSigmoid ||
                         kind == Activation::Kind::kHardSwish;
  return is_linear ? 1 : kTranscendental;
}

// A program with a buffer of a tile's size for all that needs one.
struct ProgramSetup {
  struct Input {
    int64_t bytes;    // Of an element as it is stored.
    int buffer = -1;  // For one that may be staged.
  };

  ProgramSetup(const Graph& graph, const Target& target, ElementwiseProgram given, Order axis_order)
      : kernels(elementwise_kernels(target.isa)),
        copying(copy_kernels(target.isa)),
        halves(given.in_halves ? float16_kernels(target.isa) : nullptr),
        program(std::move(given)),
        order(axis_order),
        threads(target.threads) {
    for (const Instruction& instruction : program.instructions) {
      passes += cost_of(instruction);
      widest = std::max(widest, result_bytes(instruction));
      for (const Source& source : instruction.sources) {
        if (source.kind != Kind::kNone) widest = std::max(widest, dtype_size(source.dtype));
      }
    }
    tile_elements = std::max(kTileBytes / widest, kLeastTileElements);
    const TensorType& output = graph.type(program.output);
    inner = innermost_axis(output.shape, order);
    inputs.reserve(program.inputs.size());
    for (const ElementwiseProgram::Input& input : program.inputs) {
      inputs.push_back({.bytes = dtype_size(graph.type(input.value).dtype),
                        .buffer = input.conversion != nullptr ? buffers++ : -1});
    }
    assign_result_buffers();
    buffers_with_spreads = buffers;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].buffer < 0 &&
          program.inputs[i].broadcast.varies != varying_axes(output.shape, output.rank()))
        inputs[i].buffer = buffers_with_spreads++;
    }
  }

  int64_t result_bytes(const Instruction& instruction) const {
    return instruction.typed != nullptr ? instruction.typed->result_bytes
           : halves != nullptr          ? sizeof(Half)
                                        : sizeof(float);
  }

  // A result's buffer is free again once its last reader starts, if that reader's results have the same size
  // and can so be written in place.
  void assign_result_buffers() {
    result_buffers.assign(program.instructions.size(), -1);
    std::vector<int> free;
    for (size_t i = result_buffers.size(); i-- > 0;) {
      const Instruction& instruction = program.instructions[i];
      const bool in_place = std::ranges::all_of(instruction.sources, [&](const Source& source) {
        return source.kind != Kind::kResult || dtype_size(source.dtype) == result_bytes(instruction);
      });
      if (result_buffers[i] >= 0 && in_place) free.push_back(result_buffers[i]);
      for (const Source& source : instruction.sources) {
        if (source.kind != Kind::kResult || result_buffers[source.index] >= 0) continue;
        if (free.empty()) free.push_back(buffers++);
        result_buffers[source.index] = free.back();
        free.pop_back();
      }
      if (result_buffers[i] >= 0 && !in_place) free.push_back(result_buffers[i]);
    }
  }

  const ElementwiseKernels& kernels;
  const CopyKernels& copying;
  const Float16Kernels* halves;
  ElementwiseProgram program;
  Order order;
  int inner = -1;
  int threads;
  int passes = 0;
  int64_t widest = 1;  // The bytes of the largest element that an instruction reads or writes.
  int64_t tile_elements = 0;
  std::vector<Input> inputs;
  std::vector<int> result_buffers;  // For each instruction; -1 for one that writes the output.
  int buffers = 0;
  // With those of broadcast inputs, which come last.
  int buffers_with_spreads = 0;
};

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(std::shared_ptr<const ProgramSetup> setup, const Shapes& shapes)
      : setup_(std::move(setup)), shape_(shapes.of(setup_->program.output)) {
    const int64_t count = element_count(shape_);
    const int inner = setup_->inner;
    const bool has_short_rows =
        inner >= 0 && shape_[inner] <= kShortSharedRow && count >= 2 * setup_->tile_elements;
    const double width = static_cast<double>(setup_->widest) / sizeof(float);
    threads_ = threads_for(count, setup_->passes * width, setup_->threads);
    buffers_ = has_short_rows ? setup_->buffers_with_spreads : setup_->buffers;
    int64_t tile = setup_->tile_elements;
    if (buffers_ <= kFewBuffers && tile * setup_->widest <= kTileBytes &&
        count >= 4 * kTasksPerThread * threads_ * tile)
      tile *= 2;
    buffer_bytes_ = round_up(std::min(tile, count) * setup_->widest, kLineBytes);
  }

  static bool fits(const std::shared_ptr<const ProgramSetup>& setup, const Shapes& shapes) {
    const ElementwiseProgram& program = setup->program;
    return program.blocks.size == 0 ||
           shapes.of(program.output)[program.blocks.axis] % program.blocks.size == 0;
  }

  int64_t scratch_bytes() const { return threads_ * worker_bytes(); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  // Each worker has its buffers, and then for each input a key to what its buffer holds.
  int64_t worker_bytes() const {
    return buffers_ == 0 ? 0
                         : buffers_ * buffer_bytes_ +
                               round_up(std::ssize(setup_->inputs) * sizeof(int64_t), kLineBytes);
  }
  int64_t* staged_keys(std::byte* buffers) const {
    return reinterpret_cast<int64_t*>(buffers + buffers_ * buffer_bytes_);
  }
  // Whether an input's broadcast is written out, which turns a tile's short rows into one long one.
  bool spreads(size_t input) const { return input < kMostSpread && (spread_inputs_ >> input & 1) != 0; }

  Nest nest_for(std::span<const Dims> inputs, const Dims& output) const;
  void stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<std::byte> to) const;
  TileOperandOf<void> load(const Frame& frame, int input, const Nest::Tile& tile, std::byte* buffers) const;
  template <class T>
  MappingOf<T> mapping_of(const Frame& frame, size_t index, const Nest::Tile& tile, std::byte* buffers) const;
  bool run_tile(const Frame& frame, const Nest::Tile& tile, std::byte* buffers) const;

  static constexpr size_t kMostSpread = 64;

  std::shared_ptr<const ProgramSetup> setup_;
  int threads_ = 1;
  int buffers_ = 0;
  int64_t buffer_bytes_ = 0;
  uint64_t spread_inputs_ = 0;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  Nest nest_;
  Dims shape_;
};

Nest ElementwiseKernel::nest_for(std::span<const Dims> inputs, const Dims& output) const {
  const ElementwiseProgram& program = setup_->program;
  const auto stride = [&](size_t i, int axis) {
    return i < inputs.size() ? program.inputs[i].broadcast.stride(inputs[i], axis) : output[axis];
  };
  const ElementwiseProgram::Blocks blocks = program.blocks;
  if (blocks.size == 0) return {shape_, setup_->order, inputs.size() + 1, stride};
  Dims shape;
  for (int axis = 0; axis < std::ssize(shape_); ++axis) {
    if (axis == blocks.axis) shape.push_back(shape_[axis] / blocks.size);
    shape.push_back(axis == blocks.axis ? blocks.size : shape_[axis]);
  }
  return {shape, {}, inputs.size() + 1, [&](size_t i, int axis) {
            const bool is_by_block = i < inputs.size() && program.inputs[i].is_by_block;
            if (axis == blocks.axis) return stride(i, axis) * (is_by_block ? 1 : blocks.size);
            if (axis == blocks.axis + 1 && is_by_block) return int64_t{0};
            return stride(i, axis < blocks.axis ? axis : axis - 1);
          }};
}

void ElementwiseKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  const ProgramSetup& setup = *setup_;
  nest_ = nest_for(inputs, outputs[0]);
  // A tile lies in one plane. Where those are tiny, as between pairs of boxes, a long outer axis becomes the
  // rows.
  if (nest_.rows() <= kFewRows && nest_.rows() * nest_.columns() <= kTinyPlane) {
    for (size_t axis = nest_.sizes().size() - 2; axis-- > 0;) {
      if (nest_.sizes()[axis] < 4 * nest_.rows()) continue;
      nest_.prefer_rows(inputs.size(), nest_.strides(inputs.size())[axis]);
      break;
    }
  }
  const bool has_short_rows = nest_.rows() > 1 && nest_.columns() <= kShortSharedRow;
  const bool uses_buffers = setup.buffers > 0 || (buffers_ > 0 && has_short_rows);
  const int64_t most = uses_buffers ? buffer_bytes_ / setup.widest : 4 * setup.tile_elements;
  tile_columns_ = std::min(nest_.columns(), most);
  tile_rows_ = std::min(nest_.rows(), most / tile_columns_);
  for (size_t i = 0; i < std::min(inputs.size(), kMostSpread); ++i) {
    const bool has_buffer = setup.inputs[i].buffer >= 0 && setup.inputs[i].buffer < buffers_;
    const bool shares_row = nest_.row_stride(i) == 0;
    const bool repeats = nest_.column_stride(i) == 0;
    if (has_buffer && shares_row != repeats && tile_rows_ > 1 &&
        tile_columns_ <= (shares_row ? kShortSharedRow : kShortRepeatedRow)) {
      spread_inputs_ |= uint64_t{1} << i;
    }
  }
}

// The target's stride counts its elements.
void ElementwiseKernel::stage(const Frame& frame, int input, const Nest::Tile& tile,
                              Rows<std::byte> to) const {
  const int64_t bytes = setup_->inputs[input].bytes;
  const std::byte* from = frame.input<std::byte>(input) + nest_.offset(input, tile) * bytes;
  const int64_t stride = nest_.row_stride(input);
  const bool repeats = nest_.column_stride(input) == 0;
  const TypedFunction* conversion = setup_->program.inputs[input].conversion;
  if (conversion == nullptr) {
    const CopyPlane plane{tile.rows,           tile.columns,      bytes, stride * bytes,
                          repeats ? 0 : bytes, to.stride * bytes, bytes};
    return setup_->copying.choose(plane)(plane, from, to.data);
  }
  const int64_t columns = repeats && !spreads(input) ? 1 : tile.columns;
  map_typed(*conversion,
            {.operands = {{from, stride, repeats && spreads(input)}},
             .result = {to.data, to.stride},
             .rows = to.stride == 0 ? 1 : tile.rows,
             .columns = columns},
            setup_->copying);
}

TileOperandOf<void> ElementwiseKernel::load(const Frame& frame, int input, const Nest::Tile& tile,
                                            std::byte* buffers) const {
  const ProgramSetup::Input& feed = setup_->inputs[input];
  const int64_t offset = nest_.offset(input, tile);
  const int64_t stride = nest_.row_stride(input);
  const bool repeats = nest_.column_stride(input) == 0 && !spreads(input);
  if (setup_->program.inputs[input].conversion == nullptr && !spreads(input))
    return {frame.input<std::byte>(input) + offset * feed.bytes, stride, repeats};
  const Rows<std::byte> to{buffers + feed.buffer * buffer_bytes_, stride == 0 && !spreads(input) ? 0
                                                                  : repeats                      ? 1
                                                                            : tile.columns};
  // Tiles that start at one place differ only if one of them is cut short by an edge.
  const int64_t key = 2 * offset + (tile.rows < tile_rows_ || tile.columns < tile_columns_ ? 1 : 0);
  if (std::exchange(staged_keys(buffers)[input], key) != key) stage(frame, input, tile, to);
  return {to.data, to.stride, repeats};
}

template <class T>
MappingOf<T> ElementwiseKernel::mapping_of(const Frame& frame, size_t index, const Nest::Tile& tile,
                                           std::byte* buffers) const {
  const ProgramSetup& setup = *setup_;
  const Instruction& instruction = setup.program.instructions[index];
  const auto buffer_of = [&](size_t result) -> void* {
    return buffers + setup.result_buffers[result] * buffer_bytes_;
  };
  MappingOf<T> mapping{.operation = instruction.operation, .activation = instruction.activation};
  if (setup.result_buffers[index] >= 0) {
    mapping.result = {static_cast<T*>(buffer_of(index)), tile.columns};
  } else {
    const int output = frame.input_count;
    void* first = frame.output<std::byte>() + nest_.offset(output, tile) * setup.result_bytes(instruction);
    mapping.result = {static_cast<T*>(first), nest_.row_stride(output)};
  }
  bool is_one_run = mapping.result.stride == tile.columns;
  for (int k = 0; k < 3 && instruction.sources[k].kind != Kind::kNone; ++k) {
    const Source& source = instruction.sources[k];
    const TileOperandOf<void> operand =
        source.kind == Kind::kNumber  ? TileOperandOf<void>{source.number, 0, true}
        : source.kind == Kind::kInput ? load(frame, source.index, tile, buffers)
                                      : TileOperandOf<void>{buffer_of(source.index), tile.columns};
    mapping.operands[k] = {static_cast<const T*>(operand.data), operand.stride, operand.repeats};
    is_one_run &= operand.stride == (operand.repeats ? 0 : tile.columns);
  }
  mapping.rows = is_one_run ? 1 : tile.rows;
  mapping.columns = is_one_run ? tile.rows * tile.columns : tile.columns;
  return mapping;
}

// False if an integer was divided by zero.
bool ElementwiseKernel::run_tile(const Frame& frame, const Nest::Tile& tile, std::byte* buffers) const {
  const ProgramSetup& setup = *setup_;
  for (size_t i = 0; i < setup.program.instructions.size(); ++i) {
    const Instruction& instruction = setup.program.instructions[i];
    if (instruction.typed != nullptr) {
      if (!map_typed(*instruction.typed, mapping_of<void>(frame, i, tile, buffers), setup.copying))
        return false;
    } else if (setup.halves != nullptr) {
      setup.halves->map(mapping_of<Half>(frame, i, tile, buffers));
    } else {
      const auto map = instruction.function != nullptr ? instruction.function->map : setup.kernels.map;
      map(mapping_of<float>(frame, i, tile, buffers));
    }
  }
  return true;
}

void ElementwiseKernel::run(const Frame& frame) const {
  std::byte* scratch = buffers_ > 0 ? frame.scratch<std::byte>() : nullptr;
  const int64_t share = worker_bytes();
  for (int worker = 0; worker < threads_ && buffers_ > 0; ++worker)
    std::fill_n(staged_keys(scratch + worker * share), setup_->inputs.size(), -1);
  std::atomic<bool> failed = false;
  nest_.for_each_tile(threads_, tile_rows_, tile_columns_, [&](const Nest::Tile& tile, int worker) {
    if (!run_tile(frame, tile, scratch + worker * share)) failed = true;
  });
  if (failed) fail(Fault::kInvalidInput, "an integer is divided by zero");
}

}  // namespace

Resize resizing_program(const Graph& graph, const Target& target, ElementwiseProgram program, Order order) {
  return resizing<ElementwiseKernel>(
      std::make_shared<const ProgramSetup>(graph, target, std::move(program), order));
}

}  // namespace marquet::cpu
