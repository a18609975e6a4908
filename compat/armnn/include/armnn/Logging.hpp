// Each severity has its own sinks, and none has any until ConfigureLogging or AddSink is called. Every call
// is thread-safe.
#pragma once

#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <utility>

#include "armnn/Utils.hpp"

namespace armnn {

MARQUET_ARMNN_API void SetLogFilter(LogSeverity least);
// Replaces all sinks. The debug output is Android's and Windows's, so it adds none.
MARQUET_ARMNN_API void SetAllLoggingSinks(bool standard_output, bool debug_output, bool coloured);

MARQUET_ARMNN_API std::string LevelToString(LogSeverity severity);
// The name may be in any case.
MARQUET_ARMNN_API LogSeverity StringToLogLevel(const std::string& name);

class MARQUET_ARMNN_API LogSink {
 public:
  virtual ~LogSink() = default;
  // The line starts with its severity, and has no line end.
  virtual void Consume(const std::string& line) = 0;
};

class MARQUET_ARMNN_API StandardOutputSink : public LogSink {
 public:
  void Consume(const std::string& line) override { std::cout << line + "\n" << std::flush; }
};

namespace detail {

MARQUET_ARMNN_API void write_log(LogSeverity severity, const std::string& line);
MARQUET_ARMNN_API void enable_log(LogSeverity severity, bool on);
MARQUET_ARMNN_API void add_log_sink(LogSeverity severity, std::shared_ptr<LogSink> sink);
MARQUET_ARMNN_API void remove_log_sinks(LogSeverity severity);

}  // namespace detail

// One line, which is logged when this ends.
class ScopedRecord {
 public:
  explicit ScopedRecord(LogSeverity severity) : severity_(severity) {}
  ScopedRecord(ScopedRecord&&) = default;
  ~ScopedRecord() {
    if (text_) detail::write_log(severity_, text_->str());
  }

  std::ostream& stream() { return *text_; }
  template <class T>
  std::ostream& operator<<(const T& value) {
    return stream() << value;
  }

 private:
  LogSeverity severity_;
  std::unique_ptr<std::ostringstream> text_ = std::make_unique<std::ostringstream>();
};

template <LogSeverity kSeverity>
class SimpleLogger {
 public:
  static SimpleLogger& Get() {
    static SimpleLogger logger;  // It has no state, and so no guard.
    return logger;
  }

  void Enable(bool on = true) { detail::enable_log(kSeverity, on); }
  void AddSink(std::shared_ptr<LogSink> sink) { detail::add_log_sink(kSeverity, std::move(sink)); }
  void RemoveAllSinks() { detail::remove_log_sinks(kSeverity); }
  ScopedRecord StartNewRecord() { return ScopedRecord(kSeverity); }
};

enum class BoostLogSeverityMapping { trace, debug, info, warning, error, fatal };

constexpr LogSeverity ConvertLogSeverity(BoostLogSeverityMapping level) {
  return static_cast<LogSeverity>(level);
}

}  // namespace armnn

#define ARMNN_LOG(level) \
  ::armnn::ScopedRecord(::armnn::ConvertLogSeverity(::armnn::BoostLogSeverityMapping::level)).stream()
