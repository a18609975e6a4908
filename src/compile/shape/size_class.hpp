#pragma once

// A plan with its sizes left open: all that the shapes which pass one schedule's guards have in common.

#include <memory>
#include <vector>

#include "compile/shape/allocate.hpp"
#include "compile/shape/copy.hpp"
#include "compile/shape/plan.hpp"
#include "compile/shape/relower.hpp"

namespace marquet {

// Immutable once it is bound, and thread-safe.
class SizeClass : public std::enable_shared_from_this<SizeClass> {
 public:
  // Lays the selection's tensors out for the request's buffers. `values` are those of the selection's trace.
  // `donor` is null, or a class of the same selection, whose kernels this one takes where it can.
  SizeClass(std::shared_ptr<const Selection> selection, const PlanRequest& request,
            std::vector<int64_t> values, const SizeClass* donor, const Compiler& compiler);

  // Binds the kernels that all its shapes share, and returns the plan for the shape that it was made for.
  // Without a donor, `made` has the kernels from lowering. Null if a kernel can't be had for these buffers.
  std::shared_ptr<const Plan> bind(const SizeClass* donor, TaskKernels& made, Compiler& compiler);

  // `values` are those of the schedule's trace. Null if a step's own guard fails.
  std::shared_ptr<const Plan> resize(std::vector<int64_t> values, TaskKernels& made,
                                     Compiler& compiler) const;

  const Schedule& schedule() const { return schedule_; }
  // Whether it has more than one shape.
  bool is_open() const { return is_open_; }

 private:
  class Binder;
  class Lists;

  struct OpenLocation {
    int32_t slot = 0;
    int32_t block = kNone;
    Size offset = 0;
  };
  // An action whose kernel is made for each shape.
  struct OpenStep {
    int32_t action;
    int32_t task;
    int32_t first_strides;  // In `stride_lists_`.
    int32_t scratch;        // A block, or kNone.
  };
  struct OpenLink {
    int32_t action;
    LinkId link;
    LinkGeometry geometry;
  };
  // A constant piece, as its readers need it.
  struct ConstantSlot {
    int32_t slot;
    ValueId value;
    KindId kind;
    Order order;
    Multiples multiples;
    int64_t padding;  // Bytes after its last element.
    bool is_as_stored;
  };

  // The strides that the task's kernel is bound to, at the shape that was traced.
  std::vector<Dims> strides_of(const Task& task) const;
  std::shared_ptr<const void> place_constant(const ConstantSlot& where, const ConstantPtr& constant,
                                             std::vector<void*>& slots, Compiler& compiler) const;
  std::shared_ptr<const Plan> finish(std::vector<int64_t> values, const Lists& lists, TaskKernels& made,
                                     Compiler& compiler) const;

  BoundStrides bound_;
  Schedule schedule_;
  std::vector<int32_t> conflicts_;
  bool is_open_ = false;

  std::vector<Action> actions_;
  std::vector<OpenLocation> locations_;
  std::vector<void*> slots_;
  std::vector<OpenSlot> arena_slots_;
  std::vector<OpenSlot> buffer_slots_;
  std::vector<std::shared_ptr<const Kernel>> step_kernels_;  // Per task; null if it is open.
  std::vector<std::unique_ptr<Kernel>> link_kernels_;
  std::vector<std::shared_ptr<const void>> constants_;

  std::vector<OpenStep> open_steps_;
  std::vector<OpenLink> open_links_;
  std::vector<ConstantSlot> open_constants_;
  // Open steps' shapes and strides. Few differ, so each is worked out once.
  std::vector<Sizes> lists_;
  std::vector<int32_t> shape_lists_;   // Per value.
  std::vector<int32_t> stride_lists_;  // For each open step's operands in turn.
  KernelMaker maker_;
  BlockStacker stacker_;
};

// The lists, evaluated for one shape.
class SizeClass::Lists final : public Shapes {
 public:
  Lists(const SizeClass& owner, std::span<const int64_t> values) : shape_lists_(owner.shape_lists_) {
    lists_.reserve(owner.lists_.size());
    for (const Sizes& sizes : owner.lists_) lists_.push_back(values_of(sizes, values));
  }

  const Dims& operator[](int32_t list) const { return lists_[list]; }
  std::span<const int64_t> of(ValueId value) const override { return lists_[shape_lists_[value]]; }

 private:
  const std::vector<int32_t>& shape_lists_;
  std::vector<Dims> lists_;
};

// Calls Kernel::bind(), and names the node in any error.
void bind_kernel(const Schedule& schedule, const Task& task, Kernel& kernel, std::span<const Dims> strides);

}  // namespace marquet
