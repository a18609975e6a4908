#include "compile/planner.hpp"

#include <algorithm>

#include "base/os/locks.hpp"
#include "compile/shape/size_class.hpp"

namespace marquet {
namespace {

bool has_strides(const PlanRequest& request) {
  return std::ranges::any_of(request.inputs,
                             [](const auto& input) { return !input.buffer.strides.empty(); }) ||
         std::ranges::any_of(request.outputs,
                             [](const BufferClass& buffer) { return !buffer.strides.empty(); });
}

// Whether a kernel could be bound only once.
bool binds_once(std::span<const Assignment> assignments, const Compiler& compiler) {
  return std::ranges::any_of(assignments, [&](const Assignment& assignment) {
    return assignment.backend != kNone && !compiler.resizes(assignment.backend);
  });
}

// Such a kernel is bound for dense buffers, and others are copied for it. Where copies are forbidden, it is
// lowered again for each layout instead. So it is for a cache on a device, which has a new shape in each run.
bool lowers_for_strides(const PlanRequest& request, const Compiler& compiler) {
  const auto grows = [](const BufferClass& buffer) { return buffer.has_room && !buffer.strides.empty(); };
  return (compiler.options.zero_copy == ZeroCopy::kRequire && has_strides(request)) ||
         std::ranges::any_of(request.outputs, grows);
}

// An output's strides mean nothing for a result of another shape. A state's buffer has only a rank so far.
void check_outputs(const Selection& selection, const PlanRequest& request, std::span<const int64_t> values) {
  for (size_t port = 0; port < request.outputs.size(); ++port) {
    const BufferClass& buffer = request.outputs[port];
    if (buffer.strides.empty()) continue;
    const ValueId output = selection.graph.outputs[port];
    const Dims shape = values_of(selection.shapes[output], values);
    if (buffer.is_state ? buffer.strides.size() == shape.size() : Dims(buffer.shape) == shape) continue;
    fail(Fault::kInvalidInput, "the buffer for output {} has shape {}, but the result has {}",
         Quoted{selection.graph.values[output].name}, buffer.shape, shape);
  }
}

// The donor's selection, laid out for other buffers.
std::shared_ptr<const Plan> derive(const SizeClass& donor, const Planner::Query& query, TaskKernels& made,
                                   Compiler& compiler) {
  const std::shared_ptr<const Selection>& selection = donor.schedule().selection;
  std::vector<int64_t> values;
  if (!selection->trace.evaluate(query.flat.numbers, values)) return nullptr;
  check_outputs(*selection, query.request, values);
  return std::make_shared<SizeClass>(selection, query.request, std::move(values), &donor, compiler)
      ->bind(&donor, made, compiler);
}

// What failed attempts have shown about the steps that a shape calls for. Lowering steps again may cost a
// good part of what selecting does, so no selection is tried that is sure to fail.
class Failures {
 public:
  void note(const Selection& selection, TaskKernels& made) {
    selections_.push_back(&selection);
    if (!made.other_step.empty()) steps_.push_back(std::move(made.other_step));
  }

  bool rule_out(const Selection& selection) const {
    const auto has = [&](const std::vector<NodeId>& nodes) {
      return std::ranges::any_of(selection.tasks, [&](const Task& task) {
        return std::ranges::equal(task.step.nodes, nodes, {},
                                  [&](NodeId id) { return selection.origin[id]; });
      });
    };
    constexpr size_t kMostSlowAttempts = 4;
    return steps_.size() >= kMostSlowAttempts || std::ranges::count(selections_, &selection) != 0 ||
           !std::ranges::all_of(steps_, has);
  }

 private:
  std::vector<const Selection*> selections_;
  std::vector<std::vector<NodeId>> steps_;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Stage& segment, const std::vector<Assignment>& assignments,
                                      const PlanRequest& request, Compiler& compiler) {
  const auto selection = std::make_shared<Selection>();
  {
    const SizeTrace::Scope scope(selection->trace);
    specialize(*selection, segment, assignments, request, compiler);
    check_outputs(*selection, request, selection->trace.values());
    lower(*selection, compiler);
    if (compiler.after_lowering != nullptr) compiler.after_lowering(*selection, compiler);
  }
  TaskKernels made;
  made.kernels.reserve(selection->tasks.size());
  for (Task& task : selection->tasks)
    made.kernels.push_back({std::move(task.step.kernel), task.step.scratch_bytes});
  return std::make_shared<SizeClass>(selection, request, selection->trace.values(), nullptr, compiler)
      ->bind(nullptr, made, compiler);
}

std::shared_ptr<const Plan> Planner::resize(const Query& query, Compiler& compiler) {
  const std::shared_ptr<const List> classes = known();
  Failures failures;
  const auto is_worth_trying = [&](const Known& candidate) {
    return candidate.form == query.flat.form &&
           !failures.rule_out(*candidate.size_class->schedule().selection);
  };
  std::vector<int64_t> values;
  for (const std::shared_ptr<const Known>& candidate : *classes) {
    const SizeClass& size_class = *candidate->size_class;
    const Schedule& schedule = size_class.schedule();
    if (candidate->buffers != query.flat.buffers || !is_worth_trying(*candidate) ||
        !schedule.trace.evaluate(query.flat.numbers, values)) {
      continue;
    }
    check_outputs(*schedule.selection, query.request, values);
    TaskKernels made;
    if (auto plan = size_class.resize(std::move(values), made, compiler)) {
      if (candidate != classes->front()) promote(candidate);
      return plan;
    }
    failures.note(*schedule.selection, made);
  }
  for (const std::shared_ptr<const Known>& candidate : *classes) {
    const Selection& selection = *candidate->size_class->schedule().selection;
    if (!is_worth_trying(*candidate) ||
        (lowers_for_strides(query.request, compiler) && binds_once(selection.assignments, compiler))) {
      continue;
    }
    TaskKernels made;
    if (auto plan = derive(*candidate->size_class, query, made, compiler))
      return keep(query, std::move(plan));
    failures.note(selection, made);
  }
  return nullptr;
}

std::shared_ptr<const Plan> Planner::select(const Query& query, const Stage& segment,
                                            const std::vector<Assignment>& assignments, Compiler& compiler) {
  if (has_strides(query.request) && !lowers_for_strides(query.request, compiler) &&
      binds_once(assignments, compiler)) {
    PlanRequest dense = query.request;
    for (PlanRequest::Input& input : dense.inputs) input.buffer.strides.clear();
    for (BufferClass& output : dense.outputs)
      output = {.strides = {}, .alignment = output.alignment, .memory = output.memory};
    const auto donor = keep({dense, static_cast<int>(query.flat.form.back())},
                            make_plan(segment, assignments, dense, compiler));
    TaskKernels made;
    if (auto plan = derive(*donor->size_class, query, made, compiler)) return keep(query, std::move(plan));
  }
  return keep(query, make_plan(segment, assignments, query.request, compiler));
}

std::shared_ptr<const Plan> Planner::keep(const Query& query, std::shared_ptr<const Plan> plan) {
  promote(std::make_shared<Known>(Known{query.flat.form, query.flat.buffers, plan->size_class}));
  return plan;
}

std::shared_ptr<const Planner::List> Planner::known() const {
  const BriefLock lock(this);
  return known_;
}

void Planner::promote(const std::shared_ptr<const Known>& latest) {
  constexpr size_t kMostClasses = 32;
  constexpr int64_t kMostBytes = 16 << 20;
  const auto bytes_of = [](const Known& entry) {
    return entry.size_class->schedule().selection->folded_bytes + std::ssize(entry.form) * sizeof(int64_t);
  };
  for (;;) {
    // Freeing a class may call a plugin, so the last owner of the old list must be outside the lock.
    const std::shared_ptr<const List> before = known();
    const auto after = std::make_shared<List>(1, latest);
    int64_t bytes = 0;
    for (const std::shared_ptr<const Known>& other : *before) {
      if (other != latest && after->size() < kMostClasses && (bytes += bytes_of(*other)) <= kMostBytes)
        after->push_back(other);
    }
    const BriefLock lock(this);
    if (known_ != before) continue;
    known_ = after;
    return;
  }
}

}  // namespace marquet
