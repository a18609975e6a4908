#pragma once

// A tensor of strings that a kernel gives must keep its characters alive, since the inputs go after the call.

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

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
  // Keeps a text that many elements will be, and makes the next `count` of them such a text.
  std::string_view keep(std::string_view text) {
    const char* start = std::exchange(room_, std::ranges::copy(text, room_).out);
    return {start, text.size()};
  }
  void repeat(std::string_view kept, int64_t count) { next_ = std::fill_n(next_, count, kept); }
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
// For `prepare`. Null if the input is left out. Throws Unsupported, with `what` it is, unless it is constant.
const Constant* constant_input(const Graph& graph, const Node& node, size_t input, std::string_view what);

}  // namespace marquet
