#pragma once

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>

#define MARQUET_ARMNN_API __attribute__((visibility("default")))

namespace armnn {

struct CheckLocation {
  CheckLocation(const char* function, const char* file, unsigned int line)
      : m_Function(function), m_File(file), m_Line(line) {}
  std::string FileLine() const { return std::string(" [") + m_File + ":" + std::to_string(m_Line) + "]"; }
  std::string AsString() const { return std::string(" at function ") + m_Function + FileLine(); }

  const char* m_Function;
  const char* m_File;
  unsigned int m_Line;
};

class MARQUET_ARMNN_API Exception : public std::exception {
 public:
  explicit Exception(const std::string& message) : message_(message) {}
  Exception(const std::string& message, const CheckLocation& where) : message_(message + where.AsString()) {}
  Exception(const Exception& cause, const std::string& message, const CheckLocation& where)
      : Exception(cause.what() + ("\n" + message), where) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define MARQUET_ARMNN_EXCEPTION(Name, Base)    \
  class MARQUET_ARMNN_API Name : public Base { \
   public:                                     \
    using Base::Base;                          \
  }
// NOLINTEND(bugprone-macro-parentheses)
MARQUET_ARMNN_EXCEPTION(BackendUnavailableException, Exception);
MARQUET_ARMNN_EXCEPTION(ClRuntimeUnavailableException, BackendUnavailableException);
MARQUET_ARMNN_EXCEPTION(BackendCapabilityException, Exception);
MARQUET_ARMNN_EXCEPTION(BackendProfilingException, Exception);
MARQUET_ARMNN_EXCEPTION(BadOptionalAccessException, Exception);
MARQUET_ARMNN_EXCEPTION(FileNotFoundException, Exception);
MARQUET_ARMNN_EXCEPTION(GraphValidationException, Exception);
MARQUET_ARMNN_EXCEPTION(InvalidArgumentException, Exception);
MARQUET_ARMNN_EXCEPTION(LayerValidationException, Exception);
MARQUET_ARMNN_EXCEPTION(MemoryExportException, Exception);
MARQUET_ARMNN_EXCEPTION(MemoryImportException, Exception);
MARQUET_ARMNN_EXCEPTION(MemoryValidationException, Exception);
MARQUET_ARMNN_EXCEPTION(NullPointerException, Exception);
MARQUET_ARMNN_EXCEPTION(ParseException, Exception);
MARQUET_ARMNN_EXCEPTION(PolymorphicDowncastException, Exception);
MARQUET_ARMNN_EXCEPTION(RuntimeException, Exception);
MARQUET_ARMNN_EXCEPTION(TimeoutException, Exception);
#undef MARQUET_ARMNN_EXCEPTION

class MARQUET_ARMNN_API UnimplementedException : public Exception {
 public:
  using Exception::Exception;
  UnimplementedException() : Exception("not implemented") {}
};

template <class Thrown>
void ConditionalThrow(bool holds, const std::string& message) {
  if (!holds) throw Thrown(message);
}

template <class Thrown>
void ConditionalThrow(bool holds) {
  if (!holds) throw Thrown();
}

template <class Thrown, class Value>
void ConditionalThrowIfNotEqual(const std::string& message, const Value& left, const Value& right) {
  if (left == right) return;
  std::ostringstream text;
  text << message << " : " << left << " != " << right;
  throw Thrown(text.str());
}

}  // namespace armnn

#define CHECK_LOCATION() armnn::CheckLocation(__func__, __FILE__, __LINE__)

// NOLINTBEGIN(bugprone-macro-parentheses)
// A block, so that it needs no semicolon.
#define ARMNN_THROW_MSG_IF_FALSE(condition, Thrown, message)  \
  {                                                           \
    if (!static_cast<bool>(condition)) throw Thrown(message); \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define ARMNN_THROW_IF_FALSE(condition, Thrown) ARMNN_THROW_MSG_IF_FALSE(condition, Thrown, #condition)
#define ARMNN_THROW_INVALIDARG_MSG_IF_FALSE(condition, message) \
  ARMNN_THROW_MSG_IF_FALSE(condition, armnn::InvalidArgumentException, message)
#define ARMNN_THROW_INVALIDARG_IF_FALSE(condition) ARMNN_THROW_INVALIDARG_MSG_IF_FALSE(condition, #condition)
