#include "child.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <system_error>

namespace gpu_check {
namespace {

constexpr int kCannotExecute = 127;

[[noreturn]] void run_and_exit(const std::function<int()>& body) {
  int status = 1;
  try {
    status = body();
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
  std::fflush(stdout);
  _exit(status);  // A driver's exit handlers may hang.
}

}  // namespace

Child::Child(const std::function<int()>& body, Errors errors) {
  int ends[2];
  std::fflush(nullptr);
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (id_ = fork()) < 0)
    throw std::system_error(errno, std::generic_category(), "a process can't be started");
  // A group of its own lets the processes that it starts be ended with it. Either side may come first.
  setpgid(id_, id_);
  socket_ = ends[id_ == 0 ? 1 : 0];
  close(ends[id_ == 0 ? 0 : 1]);
  if (id_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(socket_, STDIN_FILENO);
  dup2(socket_, STDOUT_FILENO);
  if (errors == Errors::kCaptured) dup2(socket_, STDERR_FILENO);
  run_and_exit(body);
}

Child::~Child() {
  if (!status_) kill(-id_, SIGKILL);
  outcome();
  close(socket_);
}

int Child::execute(std::vector<std::string> command) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  execvp(words[0], words.data());
  return kCannotExecute;
}

void Child::write(std::string_view bytes) const {
  for (ssize_t sent = 0; sent >= 0 && !bytes.empty(); bytes.remove_prefix(std::max<ssize_t>(sent, 0)))
    sent = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

bool Child::receive(double deadline) {
  constexpr double kLongestPoll = 60;
  pollfd wanted{.fd = socket_, .events = POLLIN, .revents = 0};
  do {
    if (now() >= deadline) return false;
  } while (poll(&wanted, 1, static_cast<int>(std::clamp(deadline - now(), 0.0, kLongestPoll) * 1000) + 1) <=
           0);
  char block[1 << 16];
  const ssize_t count = read(socket_, block, sizeof block);
  if (count > 0) received_.append(block, count);
  return count > 0;
}

std::string Child::take(size_t count) {
  std::string taken = received_.substr(0, count);
  received_.erase(0, count);
  return taken;
}

std::optional<std::string> Child::read_line(double deadline) {
  while (received_.find('\n') == std::string::npos) {
    if (!receive(deadline)) return std::nullopt;
  }
  std::string line = take(received_.find('\n') + 1);
  line.pop_back();
  return line;
}

std::optional<std::string> Child::read_bytes(size_t count, double deadline) {
  while (received_.size() < count) {
    if (!receive(deadline)) return std::nullopt;
  }
  return take(count);
}

// A process that is stuck in a driver's kernel module can't even be killed, so this never blocks.
std::string Child::outcome() {
  constexpr double kPatience = 2;
  constexpr useconds_t kPause = 5000;
  for (const double deadline = now() + kPatience; !status_ && now() < deadline;) {
    if (int status = 0; waitpid(id_, &status, WNOHANG) == id_) {
      status_ = status;
    } else {
      usleep(kPause);
    }
  }
  if (!status_) return "no answer";
  if (WIFSIGNALED(*status_)) return "signal " + std::to_string(WTERMSIG(*status_));
  return WEXITSTATUS(*status_) == 0 ? "" : "status " + std::to_string(WEXITSTATUS(*status_));
}

}  // namespace gpu_check
