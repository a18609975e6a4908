#include "armnn/Logging.hpp"

#include <strings.h>

#include <mutex>

#include "values.hpp"

namespace armnn {
namespace {

struct LogLevel {
  const char* name;
  int colour;  // A terminal's code.
  bool is_on;
  std::vector<std::shared_ptr<LogSink>> sinks{};
};

constinit std::mutex log_mutex;
constinit LogLevel log_levels[] = {{"Trace", 35, false},  {"Debug", 32, false}, {"Info", 0, true},
                                   {"Warning", 33, true}, {"Error", 31, true},  {"Fatal", 41, true}};

LogLevel& level_of(LogSeverity severity) {
  const auto place = static_cast<size_t>(severity);
  if (place < std::size(log_levels)) return log_levels[place];
  throw InvalidArgumentException(formatted("{} is not a LogSeverity", static_cast<int>(severity)));
}

class ColouredSink final : public StandardOutputSink {
 public:
  explicit ColouredSink(int colour) : colour_(colour) {}
  void Consume(const std::string& line) override {
    StandardOutputSink::Consume(formatted("\033[{}m{}\033[0m", colour_, line));
  }

 private:
  int colour_;
};

}  // namespace

std::string LevelToString(LogSeverity severity) { return level_of(severity).name; }

LogSeverity StringToLogLevel(const std::string& name) {
  for (const LogLevel& level : log_levels) {
    if (strcasecmp(level.name, name.c_str()) == 0) return static_cast<LogSeverity>(&level - log_levels);
  }
  throw Exception(detail::quote(name) + " is none of trace, debug, info, warning, error and fatal");
}

void SetLogFilter(LogSeverity least) {
  const std::lock_guard lock(log_mutex);
  for (LogLevel& level : log_levels) level.is_on = &level - log_levels >= static_cast<int>(least);
}

void SetAllLoggingSinks(bool standard_output, bool /*debug_output*/, bool coloured) {
  for (const LogLevel& level : log_levels) {
    const auto severity = static_cast<LogSeverity>(&level - log_levels);
    detail::remove_log_sinks(severity);
    if (!standard_output) continue;
    detail::add_log_sink(severity, coloured ? std::make_shared<ColouredSink>(level.colour)
                                            : std::make_shared<StandardOutputSink>());
  }
}

void ConfigureLogging(bool standard_output, bool debug_output, LogSeverity least) {
  SetAllLoggingSinks(standard_output, debug_output, false);
  SetLogFilter(least);
}

namespace detail {

void enable_log(LogSeverity severity, bool on) {
  const std::lock_guard lock(log_mutex);
  level_of(severity).is_on = on;
}

void add_log_sink(LogSeverity severity, std::shared_ptr<LogSink> sink) {
  const std::lock_guard lock(log_mutex);
  if (sink) level_of(severity).sinks.push_back(std::move(sink));
}

// A sink may log, also as it ends, so none is called or destroyed under the lock.
void remove_log_sinks(LogSeverity severity) {
  std::vector<std::shared_ptr<LogSink>> removed;
  const std::lock_guard lock(log_mutex);
  removed.swap(level_of(severity).sinks);
}

void write_log(LogSeverity severity, const std::string& line) {
  std::unique_lock lock(log_mutex);
  const LogLevel level = level_of(severity);
  lock.unlock();
  if (!level.is_on) return;
  for (const auto& sink : level.sinks) sink->Consume(level.name + (": " + line));
}

void warn(const std::string& message) { write_log(LogSeverity::Warning, message); }

}  // namespace detail
}  // namespace armnn
