#include "base/pool/roster.hpp"

#include <algorithm>
#include <memory>
#include <span>

#include "base/os/cores.hpp"
#include "base/os/locks.hpp"

namespace marquet::pool {
namespace {

// How often a caller that is short of helpers asks again. Another caller's pause between two runs is mostly
// shorter, and so moves nobody.
constexpr int64_t kReviewNanoseconds = 1'000'000;
constexpr int64_t kRetryNanoseconds = 10'000'000;

}  // namespace

Booking* Roster::book() {
  const BriefLock lock(this);
  Booking* const booking = std::ranges::find(bookings_, false, &Booking::is_taken);
  if (booking == std::end(bookings_)) return nullptr;
  bookings_used_ = std::max(bookings_used_, static_cast<int>(booking - bookings_) + 1);
  booking->is_taken = true;
  return booking;
}

void Roster::release(Booking& booking) {
  const BriefLock lock(this);
  booking.is_taken = false;
  booking.wanted = 0;
}

int Roster::helpers_for(Booking& booking, int wanted) {
  const auto granted = [&] { return std::min(wanted, booking.granted.load(std::memory_order_relaxed)); };
  if (wanted > booking.wanted || (granted() < wanted && nanoseconds() >= booking.next_review))
    review(booking, std::max(wanted, booking.wanted));
  return granted();
}

void Roster::review(Booking& booking, int wanted) {
  int cores = 0;
  const int64_t now = nanoseconds();
  if (now >= next_count_.load(std::memory_order_relaxed)) {
    const cpu_set_t set = process_cores();
    cores = CPU_COUNT(&set);
  }
  booking.next_review = now + kReviewNanoseconds;
  int lacking = 0;
  {
    const BriefLock lock(this);
    if (cores > 0) {
      cores_ = cores;
      next_count_.store(now + kRetryNanoseconds, std::memory_order_relaxed);
    }
    booking.wanted = wanted;
    lacking = share_out();
    if (lacking == 0 || is_starting_ || now < next_start_) return;
    is_starting_ = true;
  }
  start_helpers(lacking);
}

// Outside the lock, which a fork waits for.
void Roster::start_helpers(int count) {
  const cpu_set_t cores = process_cores();
  int added = 0;
  while (added < count && helpers_[started_ + added].start(cores)) ++added;
  const BriefLock lock(this);
  started_ += added;
  is_starting_ = false;
  if (added < count) next_start_ = nanoseconds() + kRetryNanoseconds;
  share_out();
}

int Roster::share_out() {
  const std::span<Booking> bookings(bookings_, bookings_used_);
  int callers = 0;
  int wanted = 0;
  for (const Booking& booking : bookings) {
    callers += booking.is_taken;
    wanted += booking.wanted;
  }
  const int cores = std::min(pretended_cores_ > 0 ? pretended_cores_ : cores_, kMaxWorkers);
  const int usable = std::clamp(cores - callers, 0, wanted);
  int shares[kMaxCallers];
  std::fill_n(shares, bookings.size(), 0);
  for (int left = std::min(usable, started_); left > 0;) {
    for (size_t i = 0; i < bookings.size() && left > 0; ++i) {
      if (shares[i] == bookings[i].wanted) continue;
      ++shares[i];
      --left;
    }
  }
  for (size_t i = 0; i < bookings.size(); ++i)
    bookings[i].granted.store(shares[i], std::memory_order_relaxed);
  for (Booking& booking : bookings) {
    while (booking.team.helpers() < booking.granted) booking.team.add(spare_helper());
  }
  return std::max(usable - started_, 0);
}

Helper& Roster::spare_helper() {
  if (seated_ < started_) return helpers_[seated_++];
  const auto has_spare = [](const Booking& booking) { return booking.team.helpers() > booking.granted; };
  return std::ranges::find_if(bookings_, has_spare)->team.remove_last();
}

void Roster::pretend_cores(int cores) {
  const BriefLock lock(this);
  pretended_cores_ = cores;
}

void Roster::forget_all() {
  for (int i = 0; i < bookings_used_; ++i) std::construct_at(&bookings_[i]);
  const size_t touched = is_starting_ ? std::size(helpers_) : started_;
  for (size_t i = 0; i < touched; ++i) std::construct_at(&helpers_[i]);
  bookings_used_ = started_ = seated_ = 0;
  is_starting_ = false;
  next_count_ = next_start_ = 0;
}

}  // namespace marquet::pool
