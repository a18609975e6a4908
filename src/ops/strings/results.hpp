#pragma once

// A tensor of strings that a kernel gives must keep its characters alive, since the inputs go after the call.

#include <algorithm>
#include <span>
#include <string_view>

#include "ops/op.hpp"

namespace marquet {

using Strings = std::span<const std::string_view>;

// A new tensor of strings, within the memory limit, that has room for their characters.
class StringWriter {
 public:
  StringWriter(const DynamicEvaluation& call, Shape shape, int64_t characters);

  // The next element is the two texts joined.
  void add(std::string_view text, std::string_view more = {}) {
    const char* start = room_;
    room_ = std::ranges::copy(more, std::ranges::copy(text, room_).out).out;
    *next_++ = {start, text.size() + more.size()};
  }
  // Once every element has been added.
  Tensor finish() { return std::move(tensor_); }

 private:
  Tensor tensor_;
  std::string_view* next_;
  char* room_;
};

// A result with a copy of the texts.
Tensor string_result(const DynamicEvaluation& call, Strings texts, Shape shape);
// Gives a tensor of strings its own characters, and returns any other as it is.
Tensor with_own_characters(const DynamicEvaluation& call, Tensor tensor);

// Throws unless the input is a tensor of strings.
void expect_strings(const Inference& rule, size_t input);

}  // namespace marquet
