// Trilu and ReverseSequence, whose inputs say how much of each row they change.

#include <cstring>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/moves.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/elementwise/typed_map.hpp"
#include "base/copy_bytes.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

struct Setup : MoveSetup {
  Setup(const Lowering& lowering, const Target& chosen, NodeId id)
      : MoveSetup(lowering, chosen, id),
        second(lowering.node(id).input(1) == kNone ? DType::kUndefined
                                                   : lowering.type(lowering.node(id).inputs[1]).dtype) {}

  int threads(const Shapes& shapes) const {
    return threads_for(element_count(shapes.of(output)) * element_bytes / 4, 1, target.threads);
  }
  int64_t number(const Frame& frame, int64_t index) const {
    int64_t value = 0;
    convert(second, frame.input<std::byte>(1) + index * dtype_size(second), DType::kInt64, &value, 1);
    return value;
  }

  DType second;
  bool upper = false;
  bool is_time_first = false;
};

class TriangleKernel final : public Kernel {
 public:
  TriangleKernel(const Setup& setup, const Shapes& shapes) : setup_(setup), threads_(setup.threads(shapes)) {
    const std::span<const int64_t> shape = shapes.of(setup.output);
    rows_ = shape[shape.size() - 2];
    columns_ = shape.back();
    all_rows_ = element_count(shape) / columns_;
  }

  void run(const Frame& frame) const override {
    const int64_t diagonal =
        std::clamp(frame.input_count > 1 ? setup_.number(frame, 0) : 0, -rows_, columns_);
    if (rows_ * row_bytes() <= kMaskBytes && all_rows_ * row_bytes() > 2 * kMaskBytes)
      return mask(frame, diagonal);
    share_out(threads_, all_rows_, [&](int64_t begin, int64_t end, int) {
      cut(frame.input<std::byte>(0), frame.output<std::byte>(), diagonal, begin, end);
    });
  }

 private:
  static constexpr int64_t kMaskBytes = 4096;

  int64_t row_bytes() const { return columns_ * setup_.element_bytes; }

  void cut(const std::byte* from, std::byte* to, int64_t diagonal, int64_t begin, int64_t end) const {
    const int64_t bytes = row_bytes();
    for (int64_t row = begin % rows_; begin < end; ++begin) {
      const int64_t split =
          std::clamp<int64_t>(row + diagonal + (setup_.upper ? 0 : 1), 0, columns_) * setup_.element_bytes;
      const int64_t kept = begin * bytes + (setup_.upper ? split : 0);
      const int64_t kept_bytes = setup_.upper ? bytes - split : split;
      if (from != to) copy_bytes(to + kept, from + kept, kept_bytes);
      std::memset(to + begin * bytes + (setup_.upper ? 0 : split), 0, bytes - kept_bytes);
      if (++row == rows_) row = 0;
    }
  }

  // Many small matrices share a mask of their bits.
  void mask(const Frame& frame, int64_t diagonal) const {
    const int64_t rows = kMaskBytes / (rows_ * row_bytes()) * rows_;
    alignas(64) std::byte bits[kMaskBytes];
    std::memset(bits, 0xFF, kMaskBytes);
    cut(bits, bits, diagonal, 0, rows);
    const TypedFunction& both =
        *typed_kernels(setup_.target.isa).function(Op::kBitwiseAnd, DType::kUint8, false);
    const CopyKernels& copying = copy_kernels(setup_.target.isa);
    share_out(threads_, divide_up(all_rows_, rows), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin * rows; row < end * rows; row += rows) {
        map_typed(both,
                  {.operands = {{frame.input<std::byte>(0) + row * row_bytes()}, {bits}},
                   .result = {frame.output<std::byte>() + row * row_bytes()},
                   .columns = std::min(rows, all_rows_ - row) * row_bytes()},
                  copying);
      }
    });
  }

  Setup setup_;
  int threads_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  int64_t all_rows_ = 1;
};

// For the batch and the time on the first two axes.
class ReversalKernel final : public Kernel {
 public:
  ReversalKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup), copying_(copy_kernels(setup.target.isa)), threads_(setup.threads(shapes)) {
    const std::span<const int64_t> shape = shapes.of(setup.output);
    steps_ = shape[setup.is_time_first ? 0 : 1];
    batch_ = shape[setup.is_time_first ? 1 : 0];
    inner_ = element_count(shape.subspan(2));
  }

  void run(const Frame& frame) const override {
    for (int64_t sequence = 0; sequence < batch_; ++sequence) {
      if (const int64_t length = setup_.number(frame, sequence); length < 0 || length > steps_)
        fail(Fault::kInvalidInput, "the length {} is outside a time axis of size {}", length, steps_);
    }
    const int64_t entry = inner_ * setup_.element_bytes;
    const int64_t step = setup_.is_time_first ? batch_ * entry : entry;
    // Counted by sequence, and then by time.
    share_out(threads_, batch_ * steps_, [&](int64_t begin, int64_t end, int) {
      while (begin < end) {
        const int64_t sequence = begin / steps_;
        const int64_t time = begin % steps_;
        const int64_t length = setup_.number(frame, sequence);
        const bool reverses = time < length;
        const int64_t count = std::min(end - begin, (reverses ? length : steps_) - time);
        const int64_t start = sequence * (setup_.is_time_first ? entry : steps_ * entry);
        const int64_t bytes = setup_.element_bytes;
        const int64_t from_step = reverses ? -step : step;
        const CopyPlane plane = inner_ == 1 ? CopyPlane{1, count, bytes, 0, from_step, 0, step}
                                            : CopyPlane{count, inner_, bytes, from_step, bytes, step, bytes};
        copying_.choose(plane)(
            plane, frame.input<std::byte>(0) + start + (reverses ? length - 1 - time : time) * step,
            frame.output<std::byte>() + start + time * step);
        begin += count;
      }
    });
  }

 private:
  Setup setup_;
  const CopyKernels& copying_;
  int threads_;
  int64_t steps_ = 1;
  int64_t batch_ = 1;
  int64_t inner_ = 1;
};

bool add_rows(Lowering& lowering, const Target& target, NodeId id, std::string_view stem, Resize resize) {
  const Node& node = lowering.node(id);
  const TensorType& type = lowering.type(node.outputs[0]);
  if (!stores_alike(lowering, node.inputs[0], node.outputs[0]) || type.quantization ||
      dtype_size(type.dtype) > 8 || type.count() == 0) {
    return false;
  }
  Step step{.nodes = {id}, .inputs = {{node.inputs[0]}}, .outputs = {{node.outputs[0]}}};
  if (node.input(1) != kNone) step.inputs.push_back({node.inputs[1]});
  if (node.op == Op::kTrilu) step.in_place = {{0, 0}};
  return add_step(lowering, std::move(step), stem, copy_kernels(target.isa).isa, std::move(resize));
}

}  // namespace

bool lower_triangle(Lowering& lowering, const Target& target, NodeId id) {
  Setup setup(lowering, target, id);
  setup.upper = lowering.node(id).integer("upper") != 0;
  return add_rows(lowering, target, id, "triangle", resizing<TriangleKernel>(setup));
}

bool lower_reverse_sequence(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const int rank = lowering.type(node.outputs[0]).rank();
  const int time = normalize_axis(node.integer("time_axis"), rank);
  if (time + normalize_axis(node.integer("batch_axis"), rank) != 1) return false;
  Setup setup(lowering, target, id);
  setup.is_time_first = time == 0;
  return add_rows(lowering, target, id, "reverse_sequence", resizing<ReversalKernel>(setup));
}

}  // namespace marquet::cpu
