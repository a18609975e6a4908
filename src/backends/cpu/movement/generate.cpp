// Operators that make a tensor from a few numbers: ConstantOfShape, Range, Random and OneHot.

#include <bit>
#include <cstring>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/elementwise/typed_map.hpp"
#include "backends/cpu/microkernels/conversion.hpp"
#include "backends/cpu/microkernels/generation.hpp"
#include "backends/cpu/movement/copier.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/random.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

bool is_plain(const Lowering& lowering, ValueId value) {
  const TensorType& type = lowering.type(value);
  return type.is_tensor() && !type.quantization && dtype_size(type.dtype) <= 8;
}

template <class T>
T first_as(DType dtype, const std::byte* stored) {
  T value{};
  convert(dtype, stored, dtype_of<T>(), &value, 1);
  return value;
}

struct Output {
  Output(const Lowering& lowering, const Target& chosen, NodeId id)
      : target(chosen), value(lowering.node(id).outputs[0]), dtype(lowering.type(value).dtype) {}

  Target target;
  ValueId value;
  DType dtype;
};

class FillKernel final : public Kernel {
 public:
  FillKernel(const Output& output, const Shapes& shapes)
      : copier_(output.target, {.shape = {element_count(shapes.of(output.value))},
                                .element_bytes = dtype_size(output.dtype),
                                .from = {0},
                                .to = {1}}) {}

  void run(const Frame& frame) const override {
    copier_.run(frame.input<std::byte>(0), frame.output<std::byte>());
  }

 private:
  Copier copier_;
};

// Makes an output in chunks of doubles or 64-bit integers, and rounds or wraps them to its own type.
class Sequence {
 public:
  Sequence(const Output& output, const Shapes& shapes, int passes)
      : kernels(generation_kernels(output.target.isa)),
        count(element_count(shapes.of(output.value))),
        dtype(output.dtype),
        copying_(copy_kernels(output.target.isa)),
        narrowing_(conversion_kernels(output.target.isa).cast(wide(), dtype)),
        threads_(threads_for(count, passes, output.target.threads)) {}

  // `make(first, count, to)` writes whole blocks.
  template <class T, class Make>
  void write(std::byte* output, const Make& make) const {
    constexpr int64_t kChunk = 1024;
    const int64_t bytes = dtype_size(dtype);
    share_out(threads_, divide_up(count, kChunk), [&](int64_t begin, int64_t end, int) {
      alignas(64) T chunk[kChunk];
      for (int64_t first = begin * kChunk; first < std::min(count, end * kChunk); first += kChunk) {
        const int64_t length = std::min(kChunk, count - first);
        std::byte* to = output + first * bytes;
        const bool is_direct = bytes == sizeof(T) && length == kChunk;
        make(first, length, is_direct ? reinterpret_cast<T*>(to) : chunk);
        if (is_direct) continue;
        if (narrowing_ == nullptr) {
          convert(wide(), chunk, dtype, to, length);
        } else {
          map_typed(*narrowing_, {.operands = {{chunk}}, .result = {to}, .columns = length}, copying_);
        }
      }
    });
  }

  const GenerationKernels& kernels;
  const int64_t count;
  const DType dtype;

 private:
  DType wide() const { return is_float(dtype) ? DType::kFloat64 : DType::kInt64; }

  const CopyKernels& copying_;
  const TypedFunction* narrowing_;
  int threads_;
};

class RangeKernel final : public Kernel {
 public:
  RangeKernel(const Output& output, const Shapes& shapes) : sequence_(output, shapes, 2) {}

  void run(const Frame& frame) const override {
    is_float(sequence_.dtype) ? write(frame, sequence_.kernels.reals)
                              : write(frame, sequence_.kernels.integers);
  }

 private:
  template <class T>
  void write(const Frame& frame, void (*kernel)(T, T, int64_t, int64_t, T*)) const {
    const T start = first_as<T>(sequence_.dtype, frame.input<std::byte>(0));
    const T delta = first_as<T>(sequence_.dtype, frame.input<std::byte>(1));
    sequence_.write<T>(frame.output<std::byte>(),
                       [&](int64_t first, int64_t count, T* to) { kernel(start, delta, first, count, to); });
  }

  Sequence sequence_;
};

class RandomKernel final : public Kernel {
 public:
  struct Setup {
    Output output;
    RandomNumbers numbers;
    bool has_seed;
    DType counter;  // That of the step's input, if it has one.
  };

  RandomKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup), sequence_(setup.output, shapes, setup.numbers.is_normal ? 40 : 8) {}

  void run(const Frame& frame) const override {
    RandomNumbers numbers = setup_.numbers;
    if (!setup_.has_seed) numbers.seed = system_seed();
    if (frame.input_count > 0)
      numbers.first_draw = first_as<uint64_t>(setup_.counter, frame.input<std::byte>(0));
    const uint64_t draws_each = numbers.is_normal ? 2 : 1;
    sequence_.write<double>(frame.output<std::byte>(), [&](int64_t first, int64_t count, double* to) {
      RandomNumbers part = numbers;
      part.first_draw += first * draws_each;
      sequence_.kernels.random(part, count, to);
    });
    if (frame.output_count > 1)
      *frame.output<uint64_t>(1) = numbers.first_draw + sequence_.count * draws_each;
  }

 private:
  Setup setup_;
  Sequence sequence_;
};

class OneHotKernel final : public Kernel {
 public:
  struct Setup {
    Output output;
    DType indices;
    int axis;
  };

  OneHotKernel(const Setup& setup, const Shapes& shapes) : setup_(setup), fill_(setup.output, shapes) {
    const std::span<const int64_t> shape = shapes.of(setup.output.value);
    depth_ = shape[setup.axis];
    inner_ = element_count(shape.subspan(setup.axis + 1));
    indices_ = element_count(shape) / depth_;
    threads_ = threads_for(indices_, 16, setup.output.target.threads);
  }

  // The inputs are the off and on values, and the indices.
  void run(const Frame& frame) const override {
    fill_.run(frame);
    const int64_t bytes = dtype_size(setup_.output.dtype);
    share_out(threads_, indices_, [&](int64_t begin, int64_t end, int) {
      bytes == 1   ? mark<uint8_t>(frame, begin, end)
      : bytes == 2 ? mark<uint16_t>(frame, begin, end)
      : bytes == 4 ? mark<uint32_t>(frame, begin, end)
                   : mark<uint64_t>(frame, begin, end);
    });
  }

 private:
  template <class T>
  void mark(const Frame& frame, int64_t begin, int64_t end) const {
    constexpr int64_t kChunk = 256;
    int64_t indices[kChunk];
    const std::byte* on = frame.input<std::byte>(0) + sizeof(T);
    std::byte* to = frame.output<std::byte>();
    int64_t start = begin / inner_ * depth_ * inner_;
    for (int64_t within = begin % inner_; begin < end; begin += kChunk) {
      const int64_t count = std::min(kChunk, end - begin);
      convert(setup_.indices, frame.input<std::byte>(1) + begin * dtype_size(setup_.indices), DType::kInt64,
              indices, count);
      for (const int64_t given : std::span(indices, count)) {
        const int64_t index = given < 0 ? given + depth_ : given;
        if (index >= 0 && index < depth_)
          std::memcpy(to + (start + index * inner_ + within) * sizeof(T), on, sizeof(T));
        if (++within < inner_) continue;
        within = 0;
        start += depth_ * inner_;
      }
    }
  }

  Setup setup_;
  FillKernel fill_;
  int64_t depth_ = 1;
  int64_t inner_ = 1;
  int64_t indices_ = 0;
  int threads_ = 1;
};

// With those of the node's inputs that are listed and there.
bool add_generator(Lowering& lowering, NodeId id, std::initializer_list<size_t> inputs, std::string_view stem,
                   Isa isa, Resize resize) {
  const Node& node = lowering.node(id);
  Step step{.nodes = {id}};
  for (const size_t input : inputs) {
    if (node.input(input) == kNone) continue;
    if (!is_plain(lowering, node.inputs[input])) return false;
    step.inputs.push_back({node.inputs[input]});
  }
  for (const ValueId output : node.outputs) step.outputs.push_back({output});
  return is_plain(lowering, node.outputs[0]) && lowering.type(node.outputs[0]).count() > 0 &&
         add_step(lowering, std::move(step), stem, isa, std::move(resize));
}

}  // namespace

bool lower_constant_of_shape(Lowering& lowering, const Target& target, NodeId id) {
  return add_generator(lowering, id, {1}, "fill", copy_kernels(target.isa).isa,
                       resizing<FillKernel>(Output(lowering, target, id)));
}

bool lower_range(Lowering& lowering, const Target& target, NodeId id) {
  return add_generator(lowering, id, {0, 2}, "range", generation_kernels(target.isa).isa,
                       resizing<RangeKernel>(Output(lowering, target, id)));
}

bool lower_random(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const RandomKernel::Setup setup{
      .output = Output(lowering, target, id),
      .numbers = {.seed = std::bit_cast<uint64_t>(node.real("seed")),
                  .first_draw = 0,
                  .is_normal = node.text("distribution") == "normal",
                  .a = node.real("a"),
                  .b = node.real("b")},
      .has_seed = node.attribute("seed") != nullptr,
      .counter = node.input(1) == kNone ? DType::kUndefined : lowering.type(node.inputs[1]).dtype};
  return add_generator(lowering, id, {1}, "random", generation_kernels(target.isa).isa,
                       resizing<RandomKernel>(setup));
}

bool lower_one_hot(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const OneHotKernel::Setup setup{
      .output = Output(lowering, target, id),
      .indices = lowering.type(node.inputs[0]).dtype,
      .axis = normalize_axis(node.integer("axis"), lowering.type(node.outputs[0]).rank())};
  return add_generator(lowering, id, {2, 0}, "one_hot", copy_kernels(target.isa).isa,
                       resizing<OneHotKernel>(setup));
}

}  // namespace marquet::cpu
