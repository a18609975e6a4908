#pragma once

#include <sstream>

#include "armnn/Utils.hpp"

namespace armnn {

MARQUET_ARMNN_API void SetLogFilter(LogSeverity least);
// Only standard output is a sink: the debug output is Android's and Windows's.
MARQUET_ARMNN_API void SetAllLoggingSinks(bool standard_output, bool debug_output, bool coloured);

namespace detail {

MARQUET_ARMNN_API void write_log(LogSeverity severity, const std::string& line);

class LogLine {
 public:
  enum Level { trace, debug, info, warning, error, fatal };
  explicit LogLine(Level level) : severity_(static_cast<LogSeverity>(level)) {}
  ~LogLine() { write_log(severity_, text_.str()); }
  std::ostream& stream() { return text_; }

 private:
  LogSeverity severity_;
  std::ostringstream text_;
};

}  // namespace detail
}  // namespace armnn

#define ARMNN_LOG(level) ::armnn::detail::LogLine(::armnn::detail::LogLine::level).stream()
