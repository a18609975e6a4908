#include "backends/cpu/elementwise/program.hpp"

#include <utility>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/copy.hpp"
#include "backends/cpu/microkernels/float16.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Kind = ElementwiseProgram::Source::Kind;

// A few tiles fit in the first cache, and each is long enough to repay the call of an operation.
constexpr int64_t kTileBytes = 4096;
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
    bool converts;
    int buffer = -1;  // For one that may be staged.
  };

  Setup(const Graph& graph, const Target& target, ElementwiseProgram given, Order axis_order)
      : kernels(elementwise_kernels(target.isa)),
        copying(copy_kernels(target.isa)),
        halves(given.in_halves ? float16_kernels(target.isa) : nullptr),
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
      inputs.push_back({.dtype = type.dtype,
                        .broadcast = Broadcast(type.shape, output.rank()),
                        .converts = type.dtype != computed()});
      if (inputs.back().converts) inputs.back().buffer = buffers++;
    }
    if (halves != nullptr) round_numbers();
    assign_result_buffers();
    buffers_with_spreads = buffers;
    for (Input& input : inputs) {
      if (!input.converts && input.broadcast.varies != varying_axes(output.shape, output.rank()))
        input.buffer = buffers_with_spreads++;
    }
  }

  DType computed() const { return halves == nullptr ? DType::kFloat32 : DType::kFloat16; }

  void round_numbers() {
    for (const ElementwiseProgram::Instruction& instruction : program.instructions) {
      for (const ElementwiseProgram::Source& source : instruction.sources)
        convert(DType::kFloat32, &source.number, DType::kFloat16, &half_numbers.emplace_back(), 1);
    }
  }

  // A result's buffer is free again once its last reader starts, since operations may work in place.
  void assign_result_buffers() {
    result_buffers.assign(program.instructions.size(), -1);
    if (dtype != computed()) result_buffers.back() = buffers++;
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
  const Float16Kernels* halves;
  ElementwiseProgram program;
  DType dtype;
  Order order;
  int inner = -1;
  int threads;
  int passes = 0;
  std::vector<Input> inputs;
  std::vector<int> result_buffers;  // For each instruction; -1 for one that writes the output.
  std::vector<Half> half_numbers;   // For each source of each instruction.
  int buffers = 0;
  // With those of broadcast inputs, which come last.
  int buffers_with_spreads = 0;
};

// Writes a tile of an output that is not float32.
void convert_results(const Setup& setup, Rows<float> results, std::byte* to, int64_t stride,
                     const Nest::Tile& tile) {
  const int64_t bytes = dtype_size(setup.dtype);
  Narrowing* narrow = setup.dtype == DType::kBool      ? setup.kernels.to_bool
                      : setup.dtype == DType::kFloat16 ? setup.kernels.to_float16
                                                       : nullptr;
  if (narrow != nullptr) return narrow({results.data, tile.columns}, to, stride, tile.rows, tile.columns);
  for (int64_t row = 0; row < tile.rows; ++row) {
    convert(DType::kFloat32, results.from(row, 0).data, setup.dtype, to + row * stride * bytes, tile.columns);
  }
}

// `T` is what it computes in.
template <class T>
class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(std::shared_ptr<const Setup> setup, const Shapes& shapes)
      : setup_(std::move(setup)), shape_(shapes.of(setup_->program.output)) {
    const int64_t count = element_count(shape_);
    const int inner = setup_->inner;
    const bool has_short_rows = inner >= 0 && shape_[inner] <= kShortSharedRow && count >= 2 * kTileElements;
    threads_ = threads_for(count, setup_->passes, setup_->threads);
    buffers_ = has_short_rows ? setup_->buffers_with_spreads : setup_->buffers;
    buffer_elements_ = std::min(kTileElements, round_up(count, kLineElements));
  }

  int64_t scratch_bytes() const { return threads_ * worker_elements() * sizeof(T); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  static constexpr bool kInHalves = std::is_same_v<T, Half>;
  static constexpr int64_t kTileElements = kTileBytes / sizeof(T);
  static constexpr int64_t kLineElements = 64 / sizeof(T);

  // Each worker has its buffers, and then for each input a key to what its buffer holds.
  int64_t worker_elements() const {
    return buffers_ == 0
               ? 0
               : buffers_ * buffer_elements_ +
                     round_up(std::ssize(setup_->inputs) * sizeof(int64_t) / sizeof(T), kLineElements);
  }
  int64_t* staged_keys(T* buffers) const {
    return reinterpret_cast<int64_t*>(buffers + buffers_ * buffer_elements_);
  }
  // Whether an input's broadcast is written out, which turns a tile's short rows into one long one.
  bool spreads(int input) const { return (spread_inputs_ >> input & 1) != 0; }

  const T* number_at(size_t instruction, int source) const {
    const auto& sources = setup_->program.instructions[instruction].sources;
    if constexpr (kInHalves) {
      return &setup_->half_numbers[instruction * std::size(sources) + source];
    } else {
      return &sources[source].number;
    }
  }

  void stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<T> to) const;
  TileOperandOf<T> load(const Frame& frame, int input, const Nest::Tile& tile, T* buffers) const;
  void run_tile(const Frame& frame, const Nest::Tile& tile, T* buffers) const;

  std::shared_ptr<const Setup> setup_;
  int threads_ = 1;
  int buffers_ = 0;
  int64_t buffer_elements_ = 0;
  uint64_t spread_inputs_ = 0;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  Nest nest_;
  Dims shape_;
};

template <class T>
void ElementwiseKernel<T>::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  const std::vector<Setup::Input>& feeds = setup_->inputs;
  nest_ = Nest(shape_, setup_->order, inputs.size() + 1, [&](size_t i, int axis) {
    return i < inputs.size() ? feeds[i].broadcast.stride(inputs[i], axis) : outputs[0][axis];
  });
  const int64_t most = buffers_ > 0 ? buffer_elements_ : 4 * kTileElements;
  tile_columns_ = std::min(nest_.columns(), most);
  tile_rows_ = std::min(nest_.rows(), most / tile_columns_);
  for (size_t i = 0; i < feeds.size(); ++i) {
    const bool has_buffer = feeds[i].buffer >= 0 && feeds[i].buffer < buffers_;
    const bool shares_row = nest_.row_stride(i) == 0;
    const bool repeats = nest_.column_stride(i) == 0;
    const bool can_spread = !feeds[i].converts || (kInHalves && shares_row);
    if (has_buffer && can_spread && shares_row != repeats && tile_rows_ > 1 &&
        tile_columns_ <= (shares_row ? kShortSharedRow : kShortRepeatedRow)) {
      spread_inputs_ |= uint64_t{1} << i;
    }
  }
}

template <class T>
void ElementwiseKernel<T>::stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<T> to) const {
  const DType dtype = setup_->inputs[input].dtype;
  const int64_t bytes = dtype_size(dtype);
  const std::byte* from = frame.input<std::byte>(input) + nest_.offset(input, tile) * bytes;
  const int64_t stride = nest_.row_stride(input);
  if (spreads(input) && !setup_->inputs[input].converts) {
    const CopyPlane plane{
        tile.rows,         tile.columns, bytes, stride * bytes, nest_.column_stride(input) * bytes,
        to.stride * bytes, bytes};
    return setup_->copying.choose(plane)(plane, from, reinterpret_cast<std::byte*>(to.data));
  }
  const int64_t rows = stride == 0 && !spreads(input) ? 1 : tile.rows;
  const int64_t columns = nest_.column_stride(input) == 0 ? 1 : tile.columns;
  if constexpr (kInHalves) {
    setup_->halves->stage_floats({reinterpret_cast<const float*>(from), stride}, to, rows, columns, {});
  } else if (Widening* widen = widening_of(setup_->kernels, dtype)) {
    widen(from, stride, to, rows, columns);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      convert(dtype, from + row * stride * bytes, DType::kFloat32, to.from(row, 0).data, columns);
    }
  }
}

template <class T>
TileOperandOf<T> ElementwiseKernel<T>::load(const Frame& frame, int input, const Nest::Tile& tile,
                                            T* buffers) const {
  const Setup::Input& feed = setup_->inputs[input];
  const int64_t offset = nest_.offset(input, tile);
  const int64_t stride = nest_.row_stride(input);
  const bool repeats = nest_.column_stride(input) == 0 && !spreads(input);
  if (!feed.converts && !spreads(input)) return {frame.input<T>(input) + offset, stride, repeats};
  const Rows<T> to{buffers + feed.buffer * buffer_elements_, stride == 0 && !spreads(input) ? 0
                                                             : repeats                      ? 1
                                                                                            : tile.columns};
  // Tiles that start at one place differ only if one of them is cut short by an edge.
  const int64_t key = 2 * offset + (tile.rows < tile_rows_ || tile.columns < tile_columns_ ? 1 : 0);
  if (std::exchange(staged_keys(buffers)[input], key) != key) stage(frame, input, tile, to);
  return {to.data, to.stride, repeats};
}

template <class T>
void ElementwiseKernel<T>::run_tile(const Frame& frame, const Nest::Tile& tile, T* buffers) const {
  const Setup& setup = *setup_;
  const int output = frame.input_count;
  const int64_t offset = nest_.offset(output, tile);
  const int64_t stride = nest_.row_stride(output);
  MappingOf<T> mapping;
  for (size_t i = 0; i < setup.program.instructions.size(); ++i) {
    const ElementwiseProgram::Instruction& instruction = setup.program.instructions[i];
    mapping.operation = instruction.operation;
    mapping.activation = instruction.activation;
    mapping.result = setup.result_buffers[i] < 0
                         ? Rows<T>{frame.output<T>() + offset, stride}
                         : Rows<T>{buffers + setup.result_buffers[i] * buffer_elements_, tile.columns};
    bool is_one_run = mapping.result.stride == tile.columns;
    for (int k = 0; k < 3 && instruction.sources[k].kind != Kind::kNone; ++k) {
      const ElementwiseProgram::Source& source = instruction.sources[k];
      TileOperandOf<T>& operand = mapping.operands[k];
      operand = source.kind == Kind::kNumber ? TileOperandOf<T>{number_at(i, k), 0, true}
                : source.kind == Kind::kInput
                    ? load(frame, source.index, tile, buffers)
                    : TileOperandOf<T>{buffers + setup.result_buffers[source.index] * buffer_elements_,
                                       tile.columns};
      is_one_run &= operand.stride == (operand.repeats ? 0 : tile.columns);
    }
    mapping.rows = is_one_run ? 1 : tile.rows;
    mapping.columns = is_one_run ? tile.rows * tile.columns : tile.columns;
    if constexpr (kInHalves) {
      if (instruction.sources[1].kind == Kind::kNone) mapping.operands[1] = {};
      setup.halves->map(mapping);
    } else {
      (instruction.function != nullptr ? instruction.function->map : setup.kernels.map)(mapping);
    }
  }
  if constexpr (!kInHalves) {
    if (setup.dtype != DType::kFloat32)
      convert_results(setup, mapping.result, frame.output<std::byte>() + offset * dtype_size(setup.dtype),
                      stride, tile);
  }
}

template <class T>
void ElementwiseKernel<T>::run(const Frame& frame) const {
  T* scratch = buffers_ > 0 ? frame.scratch<T>() : nullptr;
  for (int worker = 0; worker < threads_ && buffers_ > 0; ++worker) {
    std::fill_n(staged_keys(scratch + worker * worker_elements()), setup_->inputs.size(), -1);
  }
  nest_.for_each_tile(threads_, tile_rows_, tile_columns_, [&](const Nest::Tile& tile, int worker) {
    run_tile(frame, tile, scratch + worker * worker_elements());
  });
}

}  // namespace

Resize resizing_program(const Graph& graph, const Target& target, ElementwiseProgram program, Order order) {
  const auto setup = std::make_shared<const Setup>(graph, target, std::move(program), order);
  return setup->halves != nullptr ? resizing<ElementwiseKernel<Half>>(setup)
                                  : resizing<ElementwiseKernel<float>>(setup);
}

}  // namespace marquet::cpu
