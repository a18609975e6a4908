#pragma once

// What changes how Threads::for_each works on the calling thread.

namespace marquet {

// Keeps the thread's team of helpers from its first job until the outermost KeptTeam goes. Without one, each
// job takes a team and gives it back.
class KeptTeam {
 public:
  KeptTeam();
  KeptTeam(const KeptTeam&) = delete;
  KeptTeam& operator=(const KeptTeam&) = delete;
  ~KeptTeam();
};

// For a thread that is about to sleep: lets others have its kept team. Its next job takes one again.
void give_back_team();

// While one lives, the thread does all the tasks of its jobs itself.
class WithoutHelpers {
 public:
  WithoutHelpers();
  WithoutHelpers(const WithoutHelpers&) = delete;
  WithoutHelpers& operator=(const WithoutHelpers&) = delete;
  ~WithoutHelpers();
};

// For testing kernels at thread counts that the machine lacks. While one lives, the thread plans even small
// steps for many threads, and plays all the workers itself, taking the tasks out of order.
class SimulatedThreads {
 public:
  SimulatedThreads();
  SimulatedThreads(const SimulatedThreads&) = delete;
  SimulatedThreads& operator=(const SimulatedThreads&) = delete;
  ~SimulatedThreads();

  static bool active();
};

// For testing the pool, which from here on acts as if the process had this many cores.
void pretend_pool_has_cores(int cores);

}  // namespace marquet
