#include "base/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>

#include "base/pool/roster.hpp"
#include "base/pool/scopes.hpp"

namespace marquet {
namespace {

constinit pool::Roster roster;

struct Caller {
  int kept_teams = 0;
  int refusals = 0;  // Of helpers.
  int simulations = 0;
  bool has_asked = false;
  pool::Booking* booking = nullptr;

  int helpers(int wanted) {
    if (!has_asked) booking = roster.book();
    has_asked = true;
    return booking == nullptr ? 0 : roster.helpers_for(*booking, wanted);
  }
  void give_back() {
    if (booking != nullptr) roster.release(*booking);
    forget();
  }
  void forget() {
    has_asked = false;
    booking = nullptr;
  }
};
constinit thread_local Caller this_caller;

__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    roster.forget_all();
    this_caller.forget();
  });
}

// The odd tasks backwards and then the even ones, with the highest worker first.
void simulate(const pool::Job& job) {
  int64_t turn = 0;
  const auto take = [&](int64_t task) {
    job.call(job.closure, task, job.workers - 1 - static_cast<int>(turn++ % job.workers));
  };
  for (int64_t task = job.tasks - 1 - job.tasks % 2; task > 0; task -= 2) take(task);
  for (int64_t task = 0; task < job.tasks; task += 2) take(task);
}

}  // namespace

KeptTeam::KeptTeam() { ++this_caller.kept_teams; }

KeptTeam::~KeptTeam() {
  Caller& caller = this_caller;
  if (--caller.kept_teams == 0) caller.give_back();
}

void give_back_team() { this_caller.give_back(); }

WithoutHelpers::WithoutHelpers() { ++this_caller.refusals; }
WithoutHelpers::~WithoutHelpers() { --this_caller.refusals; }

SimulatedThreads::SimulatedThreads() { ++this_caller.simulations; }
SimulatedThreads::~SimulatedThreads() { --this_caller.simulations; }
bool SimulatedThreads::active() { return this_caller.simulations > 0; }

void pretend_pool_has_cores(int cores) { roster.pretend_cores(cores); }

void Threads::dispatch(int64_t tasks, Task call, const void* closure) const {
  Caller& caller = this_caller;
  pool::Job job{.call = call,
                .closure = closure,
                .tasks = tasks,
                .workers = static_cast<int>(std::min<int64_t>({count_, tasks, pool::kMaxWorkers}))};
  if (caller.simulations > 0) return simulate(job);
  const KeptTeam kept;
  // A job within a task stays on that task's thread.
  job.workers = caller.refusals > 0 || pool::Team::is_at_work() ? 1 : 1 + caller.helpers(job.workers - 1);
  if (job.workers > 1) return caller.booking->team.run(job);
  for (int64_t task = 0; task < tasks; ++task) call(closure, task, 0);
}

}  // namespace marquet
