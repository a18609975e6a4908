// ExecuteNetwork's command line.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "text/format.hpp"

namespace marquet::execute_network {

template <class... Args>
void require(bool holds, Format<Args...> format, const Args&... args) {
  if (!holds) throw std::runtime_error(formatted(format, args...));
}

// The flags that were given, by their long names. Mistakes throw std::runtime_error.
class Flags {
 public:
  // Warns of each flag that has no effect here, and refuses those without which the result would be wrong.
  Flags(int count, char** arguments);

  bool has(const std::string& name) const { return values_.contains(name); }
  // Empty if the flag was not given.
  std::string text(const std::string& name) const;
  std::vector<std::string> list(const std::string& name, char separator = ',') const;
  double number(const std::string& name) const;
  unsigned int count(const std::string& name, unsigned int otherwise) const;

 private:
  std::map<std::string, std::string> values_;
};

inline constexpr const char* kDelegateScript =
    "this program has no TensorFlow Lite in it; examples/run_with_delegate.py runs the delegate, and with "
    "--compare-with-tflite TensorFlow Lite alone too";

void print_usage();

// Trimmed, and without the empty pieces.
std::vector<std::string> split(const std::string& text, const std::string& separators);
// `subject` is for the error.
double parse_number(const std::string& text, const std::string& subject);
unsigned int parse_count(const std::string& text, const std::string& subject);

}  // namespace marquet::execute_network
