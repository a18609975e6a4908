#include "runtime/stream.hpp"

#include <chrono>
#include <list>
#include <optional>
#include <utility>

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "base/os/detached_thread.hpp"
#include "runtime/hazards.hpp"

namespace marquet {
namespace {

// Longer than the gap between a slow camera's frames.
constexpr double kIdleSeconds = 1;

// A run's `cancelled` callback may use the model, and must not wait for that very run.
constinit thread_local bool is_in_run = false;

// All that a run holds until it ends.
struct QueuedRun {
  QueuedRun(Stream::Request given, const void* stream, const std::shared_ptr<Completion>& completion)
      : request(std::move(given)),
        reservation(stream, completion, std::move(request.lent), request.options.out) {}

  bool is_late() const {
    const double timeout = request.options.timeout;
    return timeout > 0 &&
           std::chrono::duration<double>(RunControl::Clock::now() - submitted).count() > timeout;
  }

  const RunControl::Clock::time_point submitted = RunControl::Clock::now();
  Stream::Request request;
  Reservation reservation;
};

struct Job {
  std::shared_ptr<Completion> completion = std::make_shared<Completion>();
  std::unique_ptr<QueuedRun> task{};
  RunControl control{};
  Stream::Callback callback{};
  bool has_run = false;
};
using Jobs = std::list<Job>;  // A job moves between lists without allocating, which could fail.

bool has_left_a_stage(const Progress& progress, size_t lanes) {
  for (LaneId lane = 0; lane < static_cast<LaneId>(lanes); ++lane) {
    if (progress.stages_left(lane) > 0) return true;
  }
  return progress.is_finished();
}

// Until it has something to do, a run takes no arena and can be withdrawn.
Outputs start_and_run(const Job& job, size_t lanes) {
  const Stream::Request& request = job.task->request;
  job.task->reservation.await_earlier();
  if (const Progress* ahead = job.control.ahead.get())
    await_condition(ahead->bell(), [&] { return has_left_a_stage(*ahead, lanes); });
  check_interruption();
  if (!job.completion->try_start()) fail(Fault::kCancelled, "the run was cancelled");
  return request.run(request.inputs, request.options, job.control);
}

Outputs run_until_interrupted(const Job& job, size_t lanes) try {
  const RunOptions& options = job.task->request.options;
  const std::function<bool()> cancelled = [&] {
    return job.completion->is_cancelled() || job.task->is_late() ||
           (options.cancelled && options.cancelled());
  };
  return Interruption::during("the run", options.timeout, cancelled,
                              [&] { return start_and_run(job, lanes); });
} catch (const Cancelled&) {
  if (job.completion->is_cancelled() || !job.task->is_late()) throw;
  fail(Fault::kCancelled, "the run passed its timeout of {} s", job.task->request.options.timeout);
}

void perform(Job& job, size_t lanes) noexcept {
  const bool was_in_run = std::exchange(is_in_run, true);
  std::exception_ptr error;
  try {
    job.completion->succeed(run_until_interrupted(job, lanes));
  } catch (...) {
    error = std::current_exception();
  }
  if (error) job.completion->fail_with(std::move(error));
  is_in_run = was_in_run;
  if (job.control.progress) job.control.progress->finish();
  job.task = nullptr;
}

void call_back(Job& job) noexcept {
  const Completion::InCallback scope;
  try {
    if (job.callback) job.callback(job.completion);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody to tell.
  }
  job.callback = nullptr;
}

}  // namespace

// The threads and their jobs. It holds nothing of the model's once the runs have ended, so a model is freed
// by the time that its last handle and its last run are gone. Its members are under its BriefLock.
class Stream::Crew : public std::enable_shared_from_this<Crew> {
 public:
  Crew(int depth, size_t lanes) : depth_(depth), lanes_(lanes) {}

  // The threads were left behind by a fork.
  bool is_lost() const { return fork_generation_ != fork_generation(); }

  // The threads that a new job needs, which the caller must start.
  struct Vacancies {
    bool runner = false;
    bool notifier = false;
  };

  Vacancies add(Jobs& one) {
    const BriefLock lock(this);
    Job& job = one.front();
    job.control.ahead = std::exchange(last_progress_, job.control.progress);
    const Vacancies needed{.runner = runners_.threads < depth_ && runners_.threads <= runners_.due,
                           .notifier = job.callback && notifiers_.threads == 0};
    runners_.threads += needed.runner;
    notifiers_.threads += needed.notifier;
    ++runners_.due;
    notifiers_.due += job.callback != nullptr;
    runners_.jobs.splice(runners_.jobs.end(), one);
    runners_.bell.ring();
    return needed;
  }

  void fill(Vacancies needed) {
    if (needed.runner) start(&Crew::run_jobs);
    if (needed.notifier) start(&Crew::notify);
  }

  void dismiss() {
    is_dismissed_ = true;
    runners_.bell.ring_for_all();
    notifiers_.bell.ring_for_all();
  }

 private:
  struct Role {
    Jobs jobs;
    int threads = 0;
    int64_t due = 0;  // Runs, or callbacks, that have not returned.
    Bell bell;
  };

  // If the system has no thread to give, the caller does the work.
  void start(void (Crew::*serve)(double idle_seconds)) {
    try {
      start_detached_thread([self = shared_from_this(), serve] { (*self.*serve)(kIdleSeconds); });
    } catch (const std::exception&) {
      (this->*serve)(0);
    }
  }

  // Moves the role's next job to the end of `taken`. With none, the thread has been let go.
  std::optional<Jobs::iterator> take(Role& role, Jobs& taken, double idle_seconds) {
    for (bool may_leave = idle_seconds == 0;;) {
      const uint32_t rings = role.bell.rings();
      {
        const BriefLock lock(this);
        if (!role.jobs.empty() && !is_lost()) {
          taken.splice(taken.end(), role.jobs, role.jobs.begin());
          return std::prev(taken.end());
        }
        // The notifier stays for the callbacks of runs that have not ended.
        if (is_lost() || ((may_leave || is_dismissed_) && (&role == &runners_ || role.due == 0))) {
          --role.threads;
          return std::nullopt;
        }
      }
      may_leave = !await_condition(
                      role.bell, [&] { return role.bell.rings() != rings; }, kIdleSeconds) ||
                  idle_seconds == 0;
    }
  }

  void run_jobs(double idle_seconds) {
    while (const auto job = take(runners_, running_, idle_seconds)) {
      perform(**job, lanes_);
      Jobs freed_after_lock;
      const BriefLock lock(this);
      (*job)->has_run = true;
      --runners_.due;
      while (!running_.empty() && running_.front().has_run) end_first(freed_after_lock);
    }
  }

  void end_first(Jobs& done) {
    const Job& job = running_.front();
    if (job.callback || !notifiers_.jobs.empty() || !notifying_.empty()) {
      job.completion->end();
      notifiers_.jobs.splice(notifiers_.jobs.end(), running_, running_.begin());
      notifiers_.bell.ring();
    } else {
      job.completion->finish();
      done.splice(done.end(), running_, running_.begin());
    }
  }

  void notify(double idle_seconds) {
    while (const auto job = take(notifiers_, notifying_, idle_seconds)) {
      const bool has_callback = (*job)->callback != nullptr;
      call_back(**job);
      Jobs freed_after_lock;
      const BriefLock lock(this);
      notifiers_.due -= has_callback;
      (*job)->completion->finish();
      freed_after_lock.swap(notifying_);
    }
  }

  const int depth_;
  const size_t lanes_;
  const uint32_t fork_generation_ = fork_generation();
  std::atomic<bool> is_dismissed_ = false;
  std::shared_ptr<const Progress> last_progress_;
  // A job passes through these in turn.
  Role runners_;
  Jobs running_;
  Role notifiers_;
  Jobs notifying_;
};

Stream::~Stream() {
  if (crew_) crew_->dismiss();
}

std::shared_ptr<Completion> Stream::submit(Request request, Callback callback) {
  Jobs one(1);
  Job& job = one.front();
  job.callback = std::move(callback);
  if (depth_ > 1) job.control.progress = std::make_shared<Progress>(compiler_);
  std::shared_ptr<Completion> completion = job.completion;
  std::shared_ptr<Crew> crew;
  Crew::Vacancies needed;
  {
    // Runs must be reserved and queued in one order, or an earlier one could wait for a later.
    const Turn turn(submitting_);
    crew = crew_ && !crew_->is_lost() ? crew_ : std::make_shared<Crew>(depth_, lane_count(compiler_));
    job.task = std::make_unique<QueuedRun>(std::move(request), this, completion);
    std::shared_ptr<Crew> replaced;
    {
      const BriefLock lock(this);
      replaced = std::exchange(crew_, crew);
      latest_ = completion;
      is_used_ = true;
    }
    needed = crew->add(one);
  }
  crew->fill(needed);
  return completion;
}

void Stream::await_turn(const Bindings& reads, const Bindings& writes) const {
  if (is_in_run) return;
  if (is_used_) {
    std::shared_ptr<const Completion> latest;
    {
      const BriefLock lock(this);
      latest = latest_.lock();
    }
    if (latest) latest->await_done();
  }
  await_conflicts(reads, writes);
}

}  // namespace marquet
