#include "base/pool/team.hpp"

#include <bit>

#include "base/os/float_mode.hpp"

namespace marquet::pool {
namespace {

// A helper keeps its core for the usual gap between two steps, then offers it to others for as long as a step
// on one thread may take, then sleeps. A caller spins for as long as both.
constexpr int64_t kSpinNanoseconds = 30'000;
constexpr int64_t kAwakeNanoseconds = 600'000;
// A helper that has not run at all for this long has lost its core. Lending it one takes about as long.
constexpr int64_t kWatchNanoseconds = 20'000;
// How soon a sleeper looks again, where nobody may wake it.
constexpr int64_t kNapNanoseconds = 500'000;
// A helper that keeps meeting its caller has nowhere else to go.
constexpr int64_t kBetweenMovesNanoseconds = 500'000;
// Far longer than a write takes to reach another core.
constexpr int64_t kPostingNanoseconds = 2'000;
constexpr int kWokenByEach = 2;

constinit thread_local bool at_work = false;

}  // namespace

bool Helper::start(const cpu_set_t& cores) {
  return thread_.start([](void* helper) -> void* { static_cast<Helper*>(helper)->serve(); }, this, cores);
}

void Helper::serve() {
  pthread_setname_np(pthread_self(), "marquet");
  at_work = true;
  for (;;) {
    uint32_t rings = bell_.rings();
    Seat* const seat = seat_;
    Helper* nobody = nullptr;
    if (seat == nullptr || !seat->occupant.compare_exchange_strong(nobody, this)) {
      bell_.sleep(rings, seat == nullptr ? kForever : kNapNanoseconds);
      continue;
    }
    const int64_t origin = attend(*seat);
    seat->occupant = nullptr;
    rings = bell_.rings();
    if (seat_ != seat) continue;
    seat->team->note_asleep(seat->worker);
    // A caller that has just missed that note may have posted a job which is still on its way here.
    const auto is_wanted = [&] {
      const std::optional<Job> job = seat->team->board_.read();
      return job && job->origin != origin && seat->worker < job->workers;
    };
    if (!spin_until(is_wanted, kPostingNanoseconds)) bell_.sleep(rings);
  }
}

int64_t Helper::attend(const Seat& seat) {
  Team& team = *seat.team;
  int64_t origin = 0;
  int64_t idle_since = 0;
  while (wait_for_news(seat, origin, idle_since)) {
    const std::optional<Job> job = team.board_.read();
    origin = job ? job->origin : 0;
    if (!job) continue;
    if (seat.worker >= job->workers) {
      if (idle_since == 0) idle_since = nanoseconds();
      if (!make_way(*job) || nanoseconds() - idle_since > kAwakeNanoseconds) break;
      continue;
    }
    team.wake_some(*job);
    make_way(*job);
    if ((float_mode() & ~kStatusBits) != job->float_mode) set_float_mode(job->float_mode);
    working_.store(true, std::memory_order_relaxed);
    team.board_.help(*job, seat.worker);
    working_.store(false, std::memory_order_relaxed);
    if (team.caller_sleeps_) team.callers_bell_.ring();
    if (!make_way(*job)) break;
    idle_since = 0;
  }
  return origin;
}

bool Helper::wait_for_news(const Seat& seat, int64_t origin, int64_t& idle_since) const {
  const auto is_dismissed = [&] { return seat_.load(std::memory_order_relaxed) != &seat; };
  const auto has_news = [&] { return seat.team->board_.origin() != origin || is_dismissed(); };
  for (int64_t spin = kSpinNanoseconds; !spin_until(has_news, spin); spin = 0) {
    const int64_t now = nanoseconds();
    if (idle_since == 0) idle_since = now;
    if (now - idle_since > kAwakeNanoseconds) return false;
    sched_yield();
  }
  return !is_dismissed();
}

bool Helper::make_way(const Job& job) {
  if (job.callers_core < 0 || sched_getcpu() != job.callers_core) return true;
  const int64_t now = nanoseconds();
  if (now < next_move_) return false;
  next_move_ = now + kBetweenMovesNanoseconds;
  thread_.leave(job.callers_core);
  return sched_getcpu() != job.callers_core;
}

void Team::add(Helper& helper) {
  Seat& seat = seats_[++helpers_];
  if (seat.team == nullptr) {
    seat.team = this;
    seat.worker = helpers_;
  }
  seat.member = &helper;
  helper.seat_ = &seat;
  note_asleep(helpers_);
}

Helper& Team::remove_last() {
  Helper& helper = *seats_[helpers_--].member.exchange(nullptr);
  helper.seat_ = nullptr;
  return helper;
}

void Team::note_asleep(int worker) { asleep_[worker / kWordBits] |= uint64_t{1} << worker % kWordBits; }

// To spare each job a fence between its posting and this, a helper looks again before it falls asleep.
void Team::wake_some(const Job& job) {
  int woken = 0;
  for (int first = 0; first < job.workers; first += kWordBits) {
    std::atomic<uint64_t>& word = asleep_[first / kWordBits];
    for (uint64_t bits = 0; woken < kWokenByEach && (bits = word.load(std::memory_order_relaxed)) != 0;) {
      const int place = std::countr_zero(bits);
      if (first + place >= job.workers) return;
      const uint64_t bit = uint64_t{1} << place;
      if ((word.fetch_and(~bit) & bit) == 0) continue;
      if (Helper* const helper = seats_[first + place].member) {
        helper->bell_.ring();
        ++woken;
      }
    }
  }
}

bool Team::is_at_work() { return at_work; }

void Team::run(Job job) {
  at_work = true;
  job.callers_core = sched_getcpu();
  job.float_mode = float_mode() & ~kStatusBits;
  board_.post(job);
  wake_some(job);
  wait_for_end(job, board_.lead(job));
  at_work = false;
}

// For one nap at most.
template <class Condition>
bool Team::sleep_until(const Condition& holds) {
  const uint32_t rings = callers_bell_.rings();
  caller_sleeps_ = true;
  if (!holds()) callers_bell_.sleep(rings, kNapNanoseconds);
  caller_sleeps_ = false;
  return holds();
}

Helper* Team::next_at_work(const Job& job, int& worker) const {
  for (int step = 0; step < job.workers; ++step) {
    worker = (worker + 1) % job.workers;
    Helper* const helper = seats_[worker].occupant;
    if (helper != nullptr && helper->working_) return helper;
  }
  return nullptr;
}

void Team::wait_for_end(const Job& job, int64_t callers_tasks) {
  const auto has_ended = [&] { return board_.has_ended(job, callers_tasks); };
  if (spin_until(has_ended, kWatchNanoseconds)) return;
  const int64_t start = nanoseconds();
  for (int worker = 0; !has_ended();) {
    Helper* const helper = next_at_work(job, worker);
    const std::optional<int64_t> time_run = helper ? helper->thread_.time_run() : std::nullopt;
    const bool spins = nanoseconds() - start < kAwakeNanoseconds;
    if (spins ? spin_until(has_ended, kWatchNanoseconds) : sleep_until(has_ended)) return;
    if (!time_run || helper->thread_.time_run() != time_run) continue;
    const auto is_done = [&] {
      return has_ended() || !helper->working_ || seats_[worker].occupant != helper;
    };
    if (is_done()) continue;
    const MovableThread::Guest guest(helper->thread_);
    while (!sleep_until(is_done)) {
    }
  }
}

}  // namespace marquet::pool
