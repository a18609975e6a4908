#pragma once

// What a backend turns nodes into.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend_api/memory.hpp"
#include "base/scratch.hpp"
#include "base/thread_pool.hpp"
#include "graph/graph.hpp"
#include "graph/layout.hpp"

namespace marquet {

// How a step reads or writes a value. The planner meets it with a view where it can, and otherwise a copy.
struct Operand {
  ValueId value = kNone;
  // An input may arrive in any layout that strides_fit() accepts. An output that is no view is dense in it.
  Order order{};
  // The axes that may have any positive stride. The others are packed.
  AxisMask strided = 0;
  // In bytes. The element size is always met; asking for more rules out many views and callers' buffers.
  int32_t alignment = 1;
  // Bytes past the last element that may be read (an input) or overwritten (an output).
  int32_t padding = 0;
  // None, or per axis a number of elements that its stride must be a multiple of. An axis that is not strided
  // then has the least such stride. The step may read the gaps, and overwrite those of an output.
  std::vector<int64_t> stride_multiples{};
};

// Where an operand lies: in one of a run's buffers, which differ from context to context and call to call.
struct Location {
  int32_t slot = 0;
  int64_t offset = 0;
};

// What a kernel gets for one run.
struct Frame {
  void* const* slots = nullptr;
  const Location* operands = nullptr;  // Inputs, outputs, then the scratch.
  int32_t input_count = 0;
  int32_t output_count = 0;
  Threads threads;
  Queue* queue = nullptr;        // From Backend::make_queue().
  Scratch* unplanned = nullptr;  // For reference kernels.

  Address address(int operand) const { return {slots[operands[operand].slot], operands[operand].offset}; }

  // For addressable memory.
  template <class T>
  T* pointer(int operand) const {
    const Address at = address(operand);
    return reinterpret_cast<T*>(static_cast<std::byte*>(at.buffer) + at.offset);
  }
  template <class T>
  const T* input(int index) const {
    return pointer<T>(index);
  }
  template <class T>
  T* output(int index = 0) const {
    return pointer<T>(input_count + index);
  }
  // Aligned as the memory kind is. Only for a step that asked for some.
  template <class T>
  T* scratch() const {
    return pointer<T>(input_count + output_count);
  }
};

// Outlives the graph that it was made from, so it copies what it needs.
class Kernel {
 public:
  virtual ~Kernel() = default;
  // Called once, before any run, with each operand's strides per axis, in elements. An axis of size 1 has
  // the stride that packs it in the operand's order.
  virtual void bind(std::span<const Dims> inputs, std::span<const Dims> outputs);
  // May be called from many threads at once, each with its own frame. Allocates nothing. May leave work in
  // the frame's queue: its bytes then stay live, and untouched by others, until the queue has been waited on.
  virtual void run(const Frame& frame) const = 0;
};

// The shapes of one run.
class Shapes {
 public:
  virtual ~Shapes() = default;
  // For any input or output of the step's nodes, constants too.
  virtual std::span<const int64_t> of(ValueId value) const = 0;
};

// Those of a static graph.
class GraphShapes final : public Shapes {
 public:
  explicit GraphShapes(const Graph& graph) : graph_(graph) {}
  std::span<const int64_t> of(ValueId value) const override { return graph_.type(value).shape; }

 private:
  const Graph& graph_;
};

struct SizedKernel {
  std::unique_ptr<Kernel> kernel{};  // Not yet bound.
  int64_t scratch_bytes = 0;
};

// Makes a step's kernel for other shapes of its size class: those in which the same sizes are 0, the same are
// 1, and no constant differs but its nodes' shape inputs. The kernel must be the one that lowering at those
// shapes would make. If that would be a different step, with other operands or another name, there is no
// kernel, and the planner selects again. It may be called from many threads at once.
using Resize = std::function<SizedKernel(const Shapes&)>;

struct Step {
  // The nodes whose work it does, the main one first. Several steps may share a node.
  std::vector<NodeId> nodes{};
  std::string kernel_name{};  // Such as "winograd_f32_avx512".
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  // Indices of an input and an output that may be the same memory in the same layout, best pair first.
  std::vector<std::pair<int, int>> in_place{};
  int64_t scratch_bytes = 0;
  std::unique_ptr<Kernel> kernel{};
  // Without it, the step is lowered again for each shape.
  Resize resize{};
};

}  // namespace marquet
