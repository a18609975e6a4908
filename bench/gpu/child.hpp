#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gpu_check {

// Seconds on a steady clock.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A process whose standard input and output lead here. All that touches a driver runs in one, since a driver
// may crash or hang. It ends with this object or this process, whichever goes first.
class Child {
 public:
  enum class Errors { kCaptured, kInherited };

  explicit Child(const std::function<int()>& body, Errors errors = Errors::kCaptured);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // A body that runs the command.
  static int execute(std::vector<std::string> command);

  // A child that has ended gets nothing, and the next read shows that.
  void write(std::string_view bytes) const;
  // These give nothing if the output ends or the deadline passes first.
  std::optional<std::string> read_line(double deadline);
  std::optional<std::string> read_bytes(size_t count, double deadline);

  // Waits a moment for it to end. Empty if it did so with status 0, and otherwise such as "signal 11".
  std::string outcome();

 private:
  bool receive(double deadline);
  std::string take(size_t count);

  pid_t id_ = 0;
  int socket_ = -1;
  std::optional<int> status_;
  std::string received_;
};

}  // namespace gpu_check
