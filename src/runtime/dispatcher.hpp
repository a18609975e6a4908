#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "compile/shape/plan.hpp"
#include "runtime/cpu_brackets.hpp"
#include "runtime/run_control.hpp"

namespace marquet {

// Runs a plan's actions, each in its lane. The caller's thread is the host's lane. A device gets a thread of
// its own if it has a queue, if lanes or frames overlap, or if the run has a timeout. So the caller is never
// inside a driver's wait, and can give up on one.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  struct Job {
    std::shared_ptr<const Plan> plan{};
    std::span<void* const> slots{};
    std::span<const Location> locations{};  // They must last as long as a device is busy.
    std::span<const DescriptorSlot> descriptors{};
    std::span<std::byte> host_arena{};
  };
  struct ActionTime {
    double start = 0;
    double seconds = 0;
  };

  Dispatcher(const Compiler& compiler, int threads);

  // If it throws, join() or abandon() must follow. It is busy then only for an interruption or a hung device.
  void run(Job job, const RunControl& control);
  // Per action, after a run with a profile.
  std::span<const ActionTime> times() const { return times_; }

  bool is_busy() const;
  // Until it is not busy. Throws if the call is interrupted, or a device counts as hung.
  void await_devices() const;
  // The same, come what may.
  void join();

  // Either is the owner's last call, and ends the threads. One that is busy keeps `kept` until it isn't.
  void dismiss();
  void abandon(std::shared_ptr<const void> kept);

 private:
  // A thread's side of a run.
  struct Worker {
    explicit Worker(int64_t memory_bytes) : unplanned(memory_bytes) {}

    Scratch unplanned;
    CpuBrackets brackets;
    Queue* pending = nullptr;
    // The pipeline stage that it is in.
    int32_t stage_event = kNone;
    Queue* stage_queue = nullptr;

    bool is_started = false;  // Its thread.
    bool takes_part = false;  // In this run. If not, the caller does its lane's work.
    std::atomic<bool> has_job = false;
    std::atomic<int32_t> completed = kNone;  // An event.
    std::atomic<int64_t> busy_since = 0;     // 0 unless it is in a device's code.
  };

  void start_workers(const Timeline& timeline);
  void serve(Worker& worker);
  void work(Worker& worker);
  void run_actions(Worker& worker);
  Worker& worker_of(LaneId lane) { return workers_[workers_[lane].takes_part ? lane : kHostLane]; }
  bool enter_stage(Worker& worker, int32_t event, Queue* queue);
  void leave_stage(Worker& worker);
  void run_action(Worker& worker, size_t index, Frame& frame);
  static void fence(Worker& worker);
  void end_run();

  // False if the run is stopped first.
  template <class Condition>
  bool block(Worker& worker, const Bell& bell, const Condition& holds);
  void check_devices() const;

  std::shared_ptr<const void> kept_;  // First, because all else may point into it.
  const Compiler& compiler_;
  Threads threads_;
  std::vector<std::unique_ptr<Queue>> queues_;  // Per backend.
  std::deque<Worker> workers_;                  // Per lane.
  uint32_t fork_generation_;
  Bell bell_;
  std::atomic<bool> is_dismissed_ = false;

  // The run in progress. It owns all that a device's thread reads, since the caller may leave.
  std::shared_ptr<const Plan> plan_;
  std::vector<void*> slots_;
  std::span<const Location> locations_;
  std::span<std::byte> host_arena_;
  RunControl control_;
  std::vector<ActionTime> times_;
  std::atomic<bool> is_stopped_ = false;
  std::exception_ptr failure_;  // Of the worker that stopped it.
};

}  // namespace marquet
