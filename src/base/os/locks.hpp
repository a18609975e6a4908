#pragma once

// Locks that work in a child which was forked while other threads used them. The library takes no others.

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace marquet {

// Guards an object for a few instructions. A fork waits for it, so a child finds the object whole.
// Objects share locks: while one is held, take no other, and call no plugin or application.
class BriefLock {
 public:
  explicit BriefLock(const void* object);

 private:
  std::lock_guard<std::mutex> held_;
};

// Makes long calls take turns. A fork doesn't wait for it, so what it guards is either changed under a
// BriefLock as well, or given up when a turn was abandoned.
class TurnLock {
 private:
  friend class Turn;
  std::atomic<uint32_t> word_{0};  // 0, or the holder's fork generation and a bit that says that some wait.
  std::atomic<uint64_t> holder_{0};
};

class Turn {
 public:
  // The wait can be interrupted.
  explicit Turn(TurnLock& lock);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  // This thread had the turn already, as when a signal handler or a `cancelled` callback uses the model.
  bool nested() const { return nested_; }
  // The turn before never ended: its thread was left behind by a fork.
  bool follows_abandoned() const { return follows_abandoned_; }

 private:
  void wait(uint32_t seen);

  TurnLock& lock_;
  bool nested_ = false;
  bool follows_abandoned_ = false;
};

// Differs in a forked child, which has none of its parent's other threads.
uint32_t fork_generation();

// What `make`, a lambda, returned when this place first called it. It stands in for a local static, whose
// guard a fork can leave locked, and whose destructor can run at exit under a thread that still reads it.
// Threads that race may each call `make`.
template <class Make>
const auto& made_once(Make make) {
  using Made = decltype(make());
  static constinit std::atomic<const Made*> kept{nullptr};
  const Made* known = kept.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  std::unique_ptr<const Made> made(new Made(make()));
  return kept.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

}  // namespace marquet
