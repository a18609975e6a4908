#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "armnn/BackendId.hpp"
#include "armnn/Exceptions.hpp"

namespace armnn {

struct BackendOptions {
  class Var {
   public:
    explicit Var(bool value) : kind_(Kind::kBool), number_(value), text_(value ? "true" : "false") {}
    explicit Var(int value) : kind_(Kind::kInt), number_(value), text_(std::to_string(value)) {}
    explicit Var(unsigned int value) : kind_(Kind::kUnsigned), number_(value), text_(std::to_string(value)) {}
    explicit Var(float value) : kind_(Kind::kFloat), number_(value), text_(std::to_string(value)) {}
    explicit Var(const char* value) : text_(value) {}
    explicit Var(std::string value) : text_(std::move(value)) {}

    bool IsBool() const { return kind_ == Kind::kBool; }
    bool IsInt() const { return kind_ == Kind::kInt; }
    bool IsUnsignedInt() const { return kind_ == Kind::kUnsigned; }
    bool IsFloat() const { return kind_ == Kind::kFloat; }
    bool IsString() const { return kind_ == Kind::kString; }
    bool AsBool() const { return number_ != 0; }
    int AsInt() const { return static_cast<int>(number_); }
    unsigned int AsUnsignedInt() const { return static_cast<unsigned int>(number_); }
    float AsFloat() const { return static_cast<float>(number_); }
    std::string AsString() const { return text_; }
    std::string ToString() const { return text_; }
    bool operator==(const Var& other) const {
      return kind_ == other.kind_ && number_ == other.number_ && text_ == other.text_;
    }

   private:
    enum class Kind { kBool, kInt, kUnsigned, kFloat, kString };
    Kind kind_ = Kind::kString;
    double number_ = 0;
    std::string text_;
  };

  class BackendOption {
   public:
    template <class T>
    BackendOption(std::string name, T value) : name_(std::move(name)), value_(std::move(value)) {}
    std::string GetName() const { return name_; }
    Var GetValue() const { return value_; }

   private:
    std::string name_;
    Var value_;
  };

  explicit BackendOptions(BackendId backend) : backend_(std::move(backend)) {}
  BackendOptions(BackendId backend, std::initializer_list<BackendOption> options)
      : backend_(std::move(backend)), options_(options) {}

  void AddOption(const BackendOption& option) { options_.push_back(option); }
  const BackendId& GetBackendId() const { return backend_; }
  size_t GetOptionCount() const { return options_.size(); }
  const BackendOption& GetOption(size_t index) const { return options_.at(index); }

 private:
  BackendId backend_;
  std::vector<BackendOption> options_;
};

using NetworkOptions = std::vector<BackendOptions>;
using ModelOptions = std::vector<BackendOptions>;
using BackendCapabilities = BackendOptions;

// Calls `take` with the name and the value of each option for that backend.
template <class Take>
void ParseOptions(const std::vector<BackendOptions>& groups, const BackendId& backend, Take take) {
  for (const BackendOptions& group : groups) {
    if (group.GetBackendId() != backend) continue;
    for (size_t i = 0; i < group.GetOptionCount(); ++i)
      take(group.GetOption(i).GetName(), group.GetOption(i).GetValue());
  }
}

// These give `otherwise` for a value of another type.
inline bool ParseBooleanBackendOption(const BackendOptions::Var& value, bool otherwise) {
  return value.IsBool() ? value.AsBool() : otherwise;
}
inline int ParseIntBackendOption(const BackendOptions::Var& value, int otherwise) {
  return value.IsInt() ? value.AsInt() : otherwise;
}
inline std::string ParseStringBackendOption(const BackendOptions::Var& value, const std::string& otherwise) {
  return value.IsString() ? value.AsString() : otherwise;
}

}  // namespace armnn
