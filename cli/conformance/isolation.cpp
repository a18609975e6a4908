#include "conformance/isolation.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

using Task = std::function<Json(size_t, const Announce&)>;

// A backend that hangs once will hang again, so later stages get this many times the slowest one's time.
constexpr double kPatience = 10;
constexpr double kLeastSeconds = 2;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string signal_name(int number) {
  constexpr std::pair<int, const char*> kNames[] = {
      {SIGSEGV, "SIGSEGV"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},  {SIGFPE, "SIGFPE"},
      {SIGILL, "SIGILL"},   {SIGTRAP, "SIGTRAP"}, {SIGKILL, "SIGKILL"}};
  const auto* known = std::ranges::find(kNames, number, &std::pair<int, const char*>::first);
  return formatted("{} ({})", known == std::end(kNames) ? formatted("signal {}", number) : known->second,
                   strsignal(number));
}

void send(int pipe, const char* key, const Json& value) {
  const std::string line = Json::object({{key, value}}).dump() + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = write(pipe, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) _exit(1);
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

[[noreturn]] void work(int pipe, size_t first, size_t count, const Task& task) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  // What a driver prints must not get into the report.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  try {
    for (size_t index = first; index < count; ++index)
      send(pipe, "value", task(index, [pipe](const std::string& stage) { send(pipe, "stage", stage); }));
  } catch (const std::exception& error) {
    send(pipe, "error", error.what());
  } catch (...) {
    send(pipe, "error", "an exception left the backend");
  }
  // Simulators and sanitizers report from exit handlers.
  std::exit(0);
}

}  // namespace

Deadline::Deadline(double seconds) : time_(seconds > 0 ? now() + seconds : INFINITY) {}
bool Deadline::has_passed() const { return now() >= time_; }

class Isolation::Child {
 public:
  Child(size_t first, size_t count, const Task& task) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) throw Error(formatted("a pipe can't be made: {}", std::strerror(errno)));
    std::fflush(nullptr);
    // If it were ignored, the child's status would be lost.
    std::signal(SIGCHLD, SIG_DFL);
    id_ = fork();
    const int cause = errno;
    close(ends[id_ == 0 ? 0 : 1]);
    if (id_ == 0) work(ends[1], first, count, task);
    pipe_ = ends[0];
    if (id_ > 0) return;
    close(pipe_);
    throw Error(formatted("a process can't be started: {}", std::strerror(cause)));
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    end(0);
    close(pipe_);
  }

  // Null if the time passes or the child ends first.
  Json next_message(double seconds) {
    const double deadline = now() + seconds;
    while (unread_.find('\n') == std::string::npos) {
      constexpr double kLongestPoll = 3600;
      const double left = std::min(deadline - now(), kLongestPoll);
      pollfd readable{.fd = pipe_, .events = POLLIN, .revents = 0};
      if (poll(&readable, 1, static_cast<int>(std::max(left, 0.0) * 1e3) + 1) <= 0) {
        if (left <= 0) return {};
        continue;
      }
      char bytes[4096];
      const ssize_t count = read(pipe_, bytes, sizeof bytes);
      if (count == 0) has_closed_ = true;
      if (count == 0 || (count < 0 && errno != EINTR)) return {};
      unread_.append(bytes, std::max<ssize_t>(count, 0));
    }
    const size_t length = unread_.find('\n');
    Json message = Json::parse(unread_.substr(0, length));
    unread_.erase(0, length + 1);
    return message;
  }

  bool has_closed() const { return has_closed_; }

  // Waits for it to end, and kills it if it doesn't in time. Gives its status, unless it had to be killed.
  std::optional<int> end(double seconds) {
    if (id_ <= 0) return std::nullopt;
    const pid_t id = std::exchange(id_, 0);
    const double deadline = now() + seconds;
    int status = 0;
    while (waitpid(id, &status, WNOHANG) != id) {
      if (now() >= deadline) {
        kill(id, SIGKILL);
        // One that is stuck in a driver can't even be killed, so this wait is bounded too.
        for (const double last = now() + kLeastSeconds; waitpid(id, &status, WNOHANG) == 0 && now() < last;)
          nap();
        return std::nullopt;
      }
      nap();
    }
    return status;
  }

 private:
  static void nap() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

  pid_t id_ = 0;
  int pipe_ = -1;
  std::string unread_;
  bool has_closed_ = false;
};

Outcome Isolation::next_outcome(Child& child) {
  std::string stage;
  const auto failed = [&](const std::string& cause) {
    return stage.empty() ? cause : formatted("{}: {}", stage, cause);
  };
  for (;;) {
    const double start = now();
    const Json message = child.next_message(seconds_);
    if (message.is_null()) break;
    slowest_stage_ = std::max(slowest_stage_, now() - start);
    if (!message["error"].is_null()) return {.failure = failed(message["error"].text())};
    if (message["stage"].is_null()) return {.value = message["value"]};
    stage = message["stage"].text();
  }
  if (const std::optional<int> status = child.end(child.has_closed() ? seconds_ : 0)) {
    return {.failure = failed(WIFSIGNALED(*status)
                                  ? formatted("it crashed with {}", signal_name(WTERMSIG(*status)))
                                  : formatted("it ended the process with status {}", WEXITSTATUS(*status)))};
  }
  const double waited =
      std::exchange(seconds_, std::min(seconds_, std::max(kLeastSeconds, kPatience * slowest_stage_)));
  return {.failure = failed(formatted("it hung, and timed out after {}", seconds_text(waited))),
          .hung = true};
}

void Isolation::run(size_t count, const Task& task,
                    const std::function<bool(size_t, const Outcome&)>& receive) {
  for (size_t index = 0; index < count;) {
    Child child(index, count, task);
    Outcome outcome;
    while (index < count && outcome.failure.empty()) {
      outcome = next_outcome(child);
      if (!receive(index++, outcome) && !outcome.failure.empty()) index = count;
    }
    const std::optional<int> status = child.end(outcome.failure.empty() ? seconds_ : kLeastSeconds);
    if (outcome.failure.empty() && status != 0)
      print_note("the backend's process did not end cleanly after its last case");
  }
}

}  // namespace marquet::cli::conformance
