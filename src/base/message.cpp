#include "base/message.hpp"

#include <algorithm>

namespace marquet {

void throw_fault(Fault fault, const char* format, fmt::format_args arguments) {
  std::string message = formatting::render(format, arguments);
  // A NUL in a model's name would end what() early.
  std::replace(message.begin(), message.end(), '\0', ' ');
  switch (fault) {
    case Fault::kInvalidModel:
      throw InvalidModel(message);
    case Fault::kUnsupported:
      throw Unsupported(message);
    case Fault::kInvalidInput:
      throw InvalidInput(message);
    case Fault::kLimit:
      throw LimitExceeded(message);
    case Fault::kCancelled:
      throw Cancelled(message);
    case Fault::kBackend:
      break;
  }
  throw BackendError(message);
}

Fault fault_of(const Error& error) {
  if (dynamic_cast<const InvalidModel*>(&error)) return Fault::kInvalidModel;
  if (dynamic_cast<const Unsupported*>(&error)) return Fault::kUnsupported;
  if (dynamic_cast<const InvalidInput*>(&error)) return Fault::kInvalidInput;
  if (dynamic_cast<const LimitExceeded*>(&error)) return Fault::kLimit;
  if (dynamic_cast<const Cancelled*>(&error)) return Fault::kCancelled;
  return Fault::kBackend;
}

std::string quoted_list(std::span<const std::string> names) {
  if (names.empty()) return "none";
  constexpr size_t kMostShown = 20;
  const size_t shown = std::min(names.size(), kMostShown);
  std::string list;
  for (size_t i = 0; i < shown; ++i) {
    if (i > 0) list += i + 1 == names.size() ? " and " : ", ";
    list += formatted("{}", Quoted{names[i]});
  }
  if (shown < names.size()) list += formatted(" and {} more", names.size() - shown);
  return list;
}

}  // namespace marquet
