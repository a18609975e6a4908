// The runs that a case goes through.
#pragma once

#include "conformance/cases.hpp"
#include "conformance/isolation.hpp"
#include "marquet/options.hpp"

namespace marquet::cli::conformance {

struct Verdict {
  std::string refusal{};      // Empty if the backend took part, and was right.
  Concessions concessions{};  // That it needed.
};

// Throws if the first of the options' backends is wrong. The second is `reference`.
Verdict try_case(const Case& tried, const Options& options, const Announce& announce);

}  // namespace marquet::cli::conformance
