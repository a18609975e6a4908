#include "runtime/dispatcher.hpp"

#include <algorithm>
#include <utility>

#include "base/interruption.hpp"
#include "base/os/detached_thread.hpp"
#include "base/os/locks.hpp"
#include "base/pool/scopes.hpp"
#include "runtime/arena_poison.hpp"

namespace marquet {
namespace {

// About what it takes to wake a thread.
constexpr int64_t kSpinNanoseconds = 30'000;
constexpr int64_t kBetweenChecksNanoseconds = 2'000'000;

// Calls `check`, which may throw, whenever it wakes.
template <class Condition, class Check>
void sleep_until(const Bell& bell, const Condition& holds, int64_t slice, const Check& check) {
  if (spin_until(holds, kSpinNanoseconds)) return;
  for (uint32_t rings = bell.rings(); !holds(); rings = bell.rings()) {
    check();
    bell.sleep(rings, slice);
  }
}

// Data that a kernel finds wrong, such as an index, came from the caller.
[[noreturn]] void blame_action(const ActionLabel& label, const Error& error) {
  const Fault fault = fault_of(error) == Fault::kInvalidModel ? Fault::kInvalidInput : fault_of(error);
  if (label.is_reference) fail(fault, "{}", error.what());
  fail(fault, "{} {}: {}", label.op, Quoted{label.name}, error.what());
}

// Whether the later event of a lane waits for something that the earlier one didn't.
bool waits_anew(const Timeline& timeline, int32_t earlier, int32_t later) {
  return std::ranges::any_of(timeline.used, [&](LaneId lane) {
    return lane != timeline.lanes[later] && timeline.clock(later)[lane] != timeline.clock(earlier)[lane];
  });
}

bool ends_stage(const Timeline& timeline, int32_t event) {
  const std::vector<int32_t>& events = timeline.events[timeline.lanes[event]];
  const auto next = std::ranges::upper_bound(events, event);
  return next == events.end() || waits_anew(timeline, event, *next);
}

LaneId lane_at(const Timeline& timeline, int32_t event) {
  return timeline.lanes.empty() ? kHostLane : timeline.lanes[event];
}

}  // namespace

Dispatcher::Dispatcher(const Compiler& compiler, int threads)
    : compiler_(compiler), threads_(threads), fork_generation_(fork_generation()) {
  for (const ChosenBackend& chosen : compiler.backends)
    queues_.push_back(chosen.backend ? chosen.backend->make_queue() : nullptr);
  for (size_t lane = 0; lane < lane_count(compiler); ++lane)
    workers_.emplace_back(compiler.options.limits.memory_bytes);
}

void Dispatcher::run(Job job, const RunControl& control) try {
  plan_ = std::move(job.plan);
  slots_.assign(job.slots.begin(), job.slots.end());
  locations_ = job.locations;
  host_arena_ = job.host_arena;
  control_ = control;
  if (control.profile) times_.assign(plan_->actions.size(), {});
  is_stopped_ = false;
  for (Worker& worker : workers_) {
    worker.completed = kNone;
    worker.brackets.clear();
    for (const DescriptorSlot& slot : job.descriptors) worker.brackets.add(slot);
  }
  poison_arena(*plan_, host_arena_);
  start_workers(plan_->schedule->timeline);
  work(workers_[kHostLane]);
  await_devices();
  if (failure_) std::rethrow_exception(failure_);
  end_run();
} catch (...) {
  is_stopped_ = true;
  bell_.ring_for_all();
  throw;
}

void Dispatcher::start_workers(const Timeline& timeline) {
  const bool has_forked = std::exchange(fork_generation_, fork_generation()) != fork_generation();
  for (Worker& worker : workers_) {
    worker.takes_part = false;
    if (has_forked) worker.is_started = worker.has_job = false;
  }
  // In a pipeline, a thread that went on to the host's work could keep the next frame's from its core.
  const bool all_take_part = timeline.overlaps || has_timeout() || control_.progress != nullptr;
  bool any = false;
  for (const LaneId lane : timeline.used) {
    if (lane == kHostLane || !(queues_[device_of(lane)] || all_take_part)) continue;
    Worker& worker = workers_[lane];
    if (!worker.is_started)
      start_detached_thread([self = shared_from_this(), &worker] { self->serve(worker); });
    any = worker.takes_part = worker.is_started = true;
  }
  if (!any) return;
  for (Worker& worker : workers_) worker.has_job = worker.takes_part;
  bell_.ring_for_all();
}

void Dispatcher::serve(Worker& worker) {
  for (;;) {
    sleep_until(bell_, [&] { return worker.has_job || is_dismissed_; }, kForever, [] {});
    if (!worker.has_job) return;
    {
      const KeptTeam team;
      worker.busy_since = nanoseconds();
      work(worker);
      worker.busy_since = 0;
    }
    worker.has_job = false;
    bell_.ring_for_all();
  }
}

// An Error ends the run once all devices are quiet. Anything else on the caller's thread, such as an
// interruption, goes on at once.
void Dispatcher::work(Worker& worker) {
  const auto stop = [&](std::exception_ptr failure) {
    if (!is_stopped_.exchange(true)) failure_ = std::move(failure);
    bell_.ring_for_all();
    worker.stage_event = kNone;
    try {
      fence(worker);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report.
    }
    worker.brackets.close();
  };
  try {
    run_actions(worker);
  } catch (const Error&) {
    stop(std::current_exception());
  } catch (...) {
    const bool is_caller = &worker == &workers_[kHostLane];
    stop(is_caller ? nullptr : std::current_exception());
    if (is_caller) throw;
  }
}

void Dispatcher::run_actions(Worker& worker) {
  const Plan& plan = *plan_;
  const Timeline& timeline = plan.schedule->timeline;
  Frame frame{.slots = slots_.data(), .threads = threads_, .unplanned = &worker.unplanned};
  for (size_t index = 0; index < plan.actions.size() && !is_stopped_; ++index) {
    const Action& action = plan.actions[index];
    if (&worker_of(lane_at(timeline, action.event)) != &worker) continue;
    check_interruption();
    frame.queue = action.queue == kNone ? nullptr : queues_[action.queue].get();
    if (!enter_stage(worker, action.event, frame.queue)) break;
    run_action(worker, index, frame);
    if (timeline.lanes.empty() || !timeline.is_awaited[action.event]) continue;
    // The next frame's thread is woken before this one's other lanes, which might take the only idle core.
    if (worker.pending != nullptr || ends_stage(timeline, action.event)) leave_stage(worker);
    fence(worker);
    worker.brackets.close();
    worker.completed = action.event;
    bell_.ring_for_all();
  }
  leave_stage(worker);
  fence(worker);
  worker.brackets.close();
}

// A stage is left when its work is queued, so that the next frame's is there when the device is done.
void Dispatcher::leave_stage(Worker& worker) {
  const int32_t event = std::exchange(worker.stage_event, kNone);
  if (event != kNone && control_.progress)
    control_.progress->leave_stage(lane_at(plan_->schedule->timeline, event));
}

bool Dispatcher::enter_stage(Worker& worker, int32_t event, Queue* queue) {
  const Timeline& timeline = plan_->schedule->timeline;
  const LaneId lane = lane_at(timeline, event);
  if (worker.stage_event != kNone && worker.stage_queue == queue &&
      lane_at(timeline, worker.stage_event) == lane && !waits_anew(timeline, worker.stage_event, event)) {
    return true;
  }
  leave_stage(worker);
  for (const LaneId other : timeline.used) {
    const Worker& writer = worker_of(other);
    if (&writer != &worker &&
        !block(worker, bell_, [&] { return writer.completed >= timeline.clock(event)[other]; })) {
      return false;
    }
  }
  if (const Progress* ahead = control_.ahead.get()) {
    const int64_t stage = control_.progress->stages_left(lane);
    if (!block(worker, ahead->bell(),
               [&] { return ahead->stages_left(lane) > stage || ahead->is_finished(); }))
      return false;
  }
  worker.stage_event = event;
  worker.stage_queue = queue;
  return true;
}

void Dispatcher::run_action(Worker& worker, size_t index, Frame& frame) {
  const Plan& plan = *plan_;
  const Action& action = plan.actions[index];
  const auto operands = locations_.subspan(action.first_location, action.input_count + action.output_count);
  // A queue keeps its order, so only the host's own actions in a device's lane wait for it.
  if (worker.pending != frame.queue) fence(worker);
  if (!worker.brackets.empty()) {
    if (worker.brackets.must_close_for(operands)) {
      fence(worker);
      worker.brackets.close();
    }
    if (!action.hands_over) worker.brackets.open_for(operands, action.queue == kNone);
  }
  poison_dead_blocks(plan, host_arena_, action.event, worker.pending != nullptr);
  worker.pending = frame.queue;
  frame.operands = operands.data();
  frame.input_count = action.input_count;
  frame.output_count = action.output_count;
  const double start = control_.profile ? control_.elapsed() : 0;
  try {
    action.kernel->run(frame);
  } catch (const Error& error) {
    blame_action(label_of(plan, action), error);
  }
  if (control_.profile == nullptr) return;
  fence(worker);
  times_[index] = {.start = start, .seconds = control_.elapsed() - start};
}

void Dispatcher::fence(Worker& worker) {
  if (worker.pending != nullptr) std::exchange(worker.pending, nullptr)->wait();
}

template <class Condition>
bool Dispatcher::block(Worker& worker, const Bell& bell, const Condition& holds) {
  if (holds()) return true;
  // Some queues start only when they are waited on.
  fence(worker);
  worker.brackets.close();
  give_back_team();
  const auto ends = [&] { return holds() || is_stopped_; };
  if (&worker == &workers_[kHostLane]) {
    sleep_until(bell, ends, kBetweenChecksNanoseconds, [&] { check_devices(); });
  } else {
    worker.busy_since = 0;
    // A stop rings only this dispatcher's own bell.
    sleep_until(bell, ends, &bell == &bell_ ? kForever : kBetweenChecksNanoseconds, [] {});
    worker.busy_since = nanoseconds();
  }
  return !is_stopped_;
}

void Dispatcher::check_devices() const {
  constexpr int64_t kSecond = 1'000'000'000;
  check_interruption();
  if (fork_generation_ != fork_generation())
    fail(Fault::kBackend, "the process forked while its devices were at work");
  const int64_t limit = compiler_.options.limits.device_seconds;
  for (LaneId lane = kHostLane + 1; lane < std::ssize(workers_); ++lane) {
    const int64_t since = workers_[lane].busy_since;
    if (since == 0 || (nanoseconds() - since) / kSecond < limit) continue;
    fail(Fault::kBackend, "backend {} has not finished its work within the device_seconds limit of {}",
         compiler_.backends[device_of(lane)].name, limit);
  }
}

bool Dispatcher::is_busy() const {
  return fork_generation_ == fork_generation() &&
         std::ranges::any_of(workers_, [](const Worker& worker) { return worker.has_job.load(); });
}

void Dispatcher::await_devices() const {
  if (!is_busy()) return;
  give_back_team();
  sleep_until(bell_, [&] { return !is_busy(); }, kBetweenChecksNanoseconds, [&] { check_devices(); });
}

void Dispatcher::join() {
  sleep_until(bell_, [&] { return !is_busy(); }, kForever, [] {});
  end_run();
}

void Dispatcher::end_run() {
  plan_ = nullptr;
  control_ = {};
  failure_ = nullptr;
}

void Dispatcher::dismiss() {
  queues_.clear();
  abandon(nullptr);
}

void Dispatcher::abandon(std::shared_ptr<const void> kept) {
  kept_ = std::move(kept);
  is_dismissed_ = true;
  bell_.ring_for_all();
}

}  // namespace marquet
