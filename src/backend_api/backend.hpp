#pragma once

// The contract between the planner and a backend. Plugins reach it through an adapter over marquet/backend.h.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend_api/memory.hpp"
#include "backend_api/step.hpp"
#include "marquet/options.hpp"

namespace marquet {

class GraphBuilder;
struct Group;

// One partition, with every shape static, as its backend turns it into steps. Each node must end up in a
// step, as a window, left to the reference kernel or failed. Steps may be added in any order.
// Nodes whose outputs are all empty are not among them; inputs may be empty.
class Lowering {
 public:
  virtual ~Lowering() = default;

  // References into it stay valid until the next temporary().
  virtual const Graph& graph() const = 0;
  // In an order in which they can run.
  virtual std::span<const NodeId> nodes() const = 0;
  // Of the whole graph, without temporaries.
  virtual const Uses& uses() const = 0;
  // Whether the node is in this partition and not yet dealt with. False for kNone.
  virtual bool is_open(NodeId node) const = 0;
  // The only node that needs the value, if it is open and the value is no output; otherwise kNone.
  virtual NodeId sole_consumer(ValueId value) const = 0;
  // The group that the node is in, which the backend has accepted. Null if there is none, or one of its nodes
  // is no longer open. A backend may do less than a group in one step, or more.
  virtual const Group* group(NodeId node) const = 0;
  // The order in which the value is written. Row-major while no step or window that writes it is known.
  virtual Order order(ValueId value) const = 0;

  // A value that passes between steps of this partition.
  virtual ValueId temporary(TensorType type) = 0;
  // A constant operand is row-major and aligned as it is; in any other layout or kind, it is copied once.
  virtual void add(Step step) = 0;
  // Hands a kReshapes or kWindows node to the planner, which makes views where it can and copies elsewhere.
  virtual void window(NodeId node) = 0;
  // Runs the node on its reference kernel. The backend's memory must be addressable.
  virtual void leave(NodeId node) = 0;
  // Gives nodes back to be placed on another backend. All partitions are then lowered again.
  virtual void fail(std::span<const NodeId> nodes, const std::string& reason) = 0;

  // What `make()` returns, a shared_ptr<T>, made once per model for these constants (kNone is skipped) and
  // this tag, which names the packing and all else that the result depends on.
  template <class T, class Make>
  std::shared_ptr<const T> packed(const std::vector<ValueId>& constants, std::string_view tag, Make make) {
    return std::static_pointer_cast<const T>(
        find_packed(constants, tag, [&]() -> std::shared_ptr<const void> { return make(); }));
  }

  const Node& node(NodeId id) const { return graph().nodes[id]; }
  const TensorType& type(ValueId value) const { return graph().type(value); }
  const Constant* constant(ValueId value) const { return graph().constant(value); }

 private:
  virtual std::shared_ptr<const void> find_packed(
      const std::vector<ValueId>& constants, std::string_view tag,
      const std::function<std::shared_ptr<const void>()>& make) = 0;
};

// A copy within one memory kind, between two layouts. The source's strides may be zero or negative.
struct StridedCopy {
  Dims shape;
  int64_t element_bytes = 0;
  Dims from;
  Dims to;
};

struct BackendSettings {
  int threads = 1;
  Precision precision = Precision::kF32;
  std::map<std::string, std::string> options;  // A backend throws InvalidInput for one that it doesn't know.
  std::optional<std::string> cache{};          // As in Options.
};

// One model's instance of a backend. It outlives its kernels, queues and buffers, and is thread-safe, though
// a model lowers one partition at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  // The kinds that its steps can use, best first. None means host_memory().
  virtual std::vector<MemoryKindPtr> memory_kinds() const;
  // Why it can't run the node, or empty if it can. Sizes may still be unknown: a limit on them is applied in
  // lower(). A dynamic node (see ops/apply.hpp) that it accepts is run by the host on its behalf.
  virtual std::string refusal(const Graph& graph, const Node& node) const = 0;
  // For a composite node that it accepts but would rather have in other parts: builds the same outputs from
  // nodes that it accepts too, as OpDef::decompose does. Returns none to keep the node.
  virtual std::vector<ValueId> rewrite(GraphBuilder& builder, const Node& node) const;
  // Whether the fusion pass is to run on its partitions, and whether it would do a group of groups.hpp in one
  // step. The answer holds for a size class, so a limit on sizes is applied in lower().
  virtual bool takes_groups() const { return false; }
  virtual bool accepts(const Graph& graph, const Group& group) const;
  virtual void lower(Lowering& lowering) = 0;
  // Whether the nodes of 16-bit floats that it accepts are better given to it in float32.
  virtual bool prefers_float32() const { return false; }
  // Whether lowering is quick and may run on several threads at once, so that the planner may lower steps
  // again for other shapes of a size class. Otherwise each shape of its steps is a class of its own.
  virtual bool resizes() const { return false; }
  // Whether its steps may run on a thread of their own, while the host and other devices run theirs.
  virtual bool is_device() const { return false; }

  // A kernel, with one input and one output and needing no bind(), that beats copying through the host or
  // element by element. May be null.
  virtual std::unique_ptr<Kernel> copy_kernel(const StridedCopy& copy);
  // Null for a backend whose steps are complete when they return.
  virtual std::unique_ptr<Queue> make_queue();
  // An operator of its own, by the file's name for it ("domain.Name" in ONNX), or null.
  virtual const OpDef* custom_op(std::string_view name) const;
};

struct ChosenBackend {
  std::string name;
  std::shared_ptr<Backend> backend;  // Null if it can't be used on this machine.
  std::string reason{};              // Why not.
  bool listed = true;                // False for one that only a pin names.
};

// Why the reference kernels can't run the node, or empty.
std::string reference_refusal(const Graph& graph, const Node& node);

}  // namespace marquet
