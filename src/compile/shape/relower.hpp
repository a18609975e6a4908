#pragma once

// Makes a selection's kernels for another shape of its class. A step that can resize does so. The rest are
// lowered again, by a backend that sees what it saw the first time but for the sizes, and must come out as
// the same steps.

#include <map>
#include <string>
#include <vector>

#include "compile/select/selection.hpp"

namespace marquet {

// Unbound kernels.
struct TaskKernels {
  std::vector<SizedKernel> kernels;  // Per task.
  // After a failure: the segment's nodes in the first step that came out otherwise, if there was one.
  std::vector<NodeId> other_step;
  std::map<int32_t, std::string> names;  // By task, where another method was chosen for this shape.
};

class KernelMaker {
 public:
  KernelMaker() = default;
  // For these tasks, whose backends resize.
  KernelMaker(const Selection& selection, const std::vector<int32_t>& tasks);

  // `values` are those of the selection's trace. False if the shapes call for other steps.
  bool make(std::span<const int64_t> values, const Shapes& shapes, Compiler& compiler,
            TaskKernels& made) const;

  // One call of a backend's lower().
  struct Pass {
    std::vector<NodeId> nodes;
    std::vector<int32_t> tasks;  // As they were added.
  };

 private:
  const Selection* selection_ = nullptr;
  std::vector<int32_t> resized_;
  std::vector<Pass> passes_;
};

// Gives a copy of the selection's graph the shapes and constants that go with these values of its trace.
void reshape_graph(const Selection& selection, std::span<const int64_t> values, Graph& graph);

// A value of Selection::elements.
ConstantPtr computed_constant(const Selection& selection, ValueId value, std::span<const int64_t> values);

}  // namespace marquet
