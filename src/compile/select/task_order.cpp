// The order of a partition's tasks, where other lanes may work meanwhile.

#include <algorithm>

#include "compile/select/lanes.hpp"
#include "compile/select/selection.hpp"

namespace marquet {
namespace {

// Both keys are places in the list of tasks. Neither falls along a path within a lane, so a stable sort by
// them leaves each task after those that it reads.
struct Urgency {
  int32_t release = kNone;       // The last task of another lane that it depends on.
  int32_t deadline = INT32_MAX;  // The first that depends on it.

  auto operator<=>(const Urgency&) const = default;
};

class TaskSorter {
 public:
  TaskSorter(Selection& selection, const Compiler& compiler)
      : tasks_(selection.tasks),
        compiler_(compiler),
        urgency_(tasks_.size()),
        writer_(selection.graph.values.size(), kNone) {}

  void run() {
    std::vector<std::span<Task>> partitions;
    for (auto first = tasks_.begin(); first != tasks_.end();) {
      const auto end = std::find_if(first, tasks_.end(),
                                    [&](const Task& task) { return task.partition != first->partition; });
      partitions.emplace_back(std::exchange(first, end), end);
    }
    for (const std::span<Task> tasks : partitions) {
      for (const Task& task : tasks) find_release(task);
      sort(tasks);
    }
    for (auto tasks = partitions.rbegin(); tasks != partitions.rend(); ++tasks) {
      for (auto task = tasks->rbegin(); task != tasks->rend(); ++task) pass_deadline(*task);
      sort(*tasks);
      for (const Task& task : *tasks) set_deadlines(task);
    }
  }

 private:
  int32_t place_of(const Task& task) const { return static_cast<int32_t>(&task - tasks_.data()); }
  Urgency& urgency(const Task& task) { return urgency_[task.sequence]; }

  // Calls `visit(writer, is_foreign)` for each task that this one reads.
  template <class Visit>
  void for_writers(const Task& task, Visit visit) const {
    for (const Operand& input : task.step.inputs) {
      if (writer_[input.value] == kNone) continue;
      const Task& writer = tasks_[writer_[input.value]];
      visit(writer, lane_of(writer.backend, compiler_) != lane_of(task.backend, compiler_));
    }
  }

  void note_outputs(const Task& task) {
    for (const Operand& output : task.step.outputs) writer_[output.value] = place_of(task);
  }

  void find_release(const Task& task) {
    int32_t& release = urgency(task).release;
    for_writers(task, [&](const Task& writer, bool is_foreign) {
      release = std::max(release, is_foreign ? place_of(writer) : urgency(writer).release);
    });
    note_outputs(task);
  }

  void pass_deadline(const Task& task) {
    for_writers(task, [&](const Task& writer, bool is_foreign) {
      if (!is_foreign) urgency(writer).deadline = std::min(urgency(writer).deadline, urgency(task).deadline);
    });
  }

  void set_deadlines(const Task& task) {
    for_writers(task, [&](const Task& writer, bool is_foreign) {
      if (is_foreign) urgency(writer).deadline = std::min(urgency(writer).deadline, place_of(task));
    });
  }

  void sort(std::span<Task> tasks) {
    std::ranges::stable_sort(tasks, {}, [&](const Task& task) { return urgency(task); });
    for (const Task& task : tasks) note_outputs(task);
  }

  std::vector<Task>& tasks_;
  const Compiler& compiler_;
  std::vector<Urgency> urgency_;  // By the tasks' `sequence`.
  std::vector<int32_t> writer_;   // Per value, a place.
};

}  // namespace

void order_for_overlap(Selection& selection, const Compiler& compiler) {
  if (has_several_lanes(selection, compiler)) TaskSorter(selection, compiler).run();
}

}  // namespace marquet
