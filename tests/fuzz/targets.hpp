#pragma once

#include <string_view>

#include "mutate.hpp"

namespace marquet::fuzz {

// A reader of untrusted bytes, and the mutations that suit its format.
struct Target {
  std::string_view name;
  void (*read)(std::string_view content);
  Format format;

  // Returns whether the content was taken rather than refused. Any exception but Marquet's own passes
  // through, and a reader that takes too much CPU time aborts the process.
  bool accepts(std::string_view content) const;
};

// Takes the argument --target=NAME. Exits with the list of names if there is no such target.
const Target& target_named(std::string_view argument);

}  // namespace marquet::fuzz
