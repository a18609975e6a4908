#include "base/os/detached_thread.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "base/message.hpp"

namespace marquet {
namespace {

// A new thread starts with its maker's mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // A fault that is blocked ends the process without its handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

void start_detached_thread(std::function<void()> body) try {
  const SignalsBlocked blocked;
  std::thread(std::move(body)).detach();
} catch (const std::system_error& error) {
  fail(Fault::kLimit, "a thread can't be started: {}", error.what());
}

}  // namespace marquet
