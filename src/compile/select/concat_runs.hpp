#pragma once

#include <unordered_map>
#include <vector>

#include "compile/select/schedule.hpp"

namespace marquet {

// Finds runs of a concat's inputs that already lie side by side in one tensor: all the parts of a split
// (YOLO's blocks), or all the inputs of an earlier concat (DenseNet's). A tensor can be a view in one place
// only, so it is that whole tensor which must become the concat's window.
class ConcatRuns {
 public:
  struct Run {
    ValueId whole = kNone;
    size_t length = 0;
  };

  explicit ConcatRuns(const Schedule& schedule) : schedule_(schedule) {}

  // Window tasks are noted in the order in which they run.
  void note(const Task& task, const std::vector<Placing>& placings);
  // The run of the concat's inputs that starts at `first`. It may be that input alone.
  Run run_at(const Task& concat, size_t first) const;

 private:
  struct Part {
    ValueId whole;
    BackendId backend;
    int axis;  // The only one on which it is cut.
    int64_t origin;
  };

  const Schedule& schedule_;
  std::unordered_map<ValueId, Part> parts_;
  std::unordered_map<ValueId, const Task*> latest_concat_starting_with_;
};

}  // namespace marquet
