#include "base/message.hpp"

#include <algorithm>
#include <charconv>

namespace marquet {

void Phrase::append_to(std::string& message) const {
  switch (kind_) {
    case Kind::kText:
      message += text_;
      break;
    case Kind::kQuoted:
      message.append("\"").append(text_).append("\"");
      break;
    case Kind::kInteger:
      message += std::to_string(integer_);
      break;
    case Kind::kReal: {
      char digits[32];
      message.append(digits,
                     std::to_chars(digits, std::end(digits), real_, std::chars_format::general, 7).ptr);
      break;
    }
    case Kind::kShape:
      if (shape_.empty()) message += "scalar";
      for (size_t axis = 0; axis < shape_.size(); ++axis) {
        if (axis > 0) message += 'x';
        message += shape_[axis] == -1 ? "?" : std::to_string(shape_[axis]);
      }
      break;
  }
}

std::string join_phrases(std::initializer_list<Phrase> phrases) {
  std::string message;
  for (const Phrase& phrase : phrases) phrase.append_to(message);
  return message;
}

void throw_fault(Fault fault, std::initializer_list<Phrase> phrases) {
  std::string message = join_phrases(phrases);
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
    list += cat(Quoted{names[i]});
  }
  if (shown < names.size()) list += cat(" and ", names.size() - shown, " more");
  return list;
}

}  // namespace marquet
