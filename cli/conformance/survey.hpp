// Finds what a backend takes, and makes the cases that suit it.
#pragma once

#include "conformance/cases.hpp"
#include "conformance/isolation.hpp"
#include "marquet/options.hpp"

namespace marquet::cli::conformance {

// What a backend takes of one family.
struct Finding {
  const Family* family = nullptr;
  std::vector<Form> forms{};
  std::vector<Case> cases{};
  Concessions limits{};
  bool needs_constant_weights = false;
};

struct Survey {
  std::vector<Finding> findings;                              // One for each family.
  std::vector<std::pair<std::string, std::string>> failures;  // Each offer that it crashed on, and how.
  bool needs_neighbours = false;                              // The host can't copy to its memory.
};

// Offers the first of the options' backends each family in each form, and compiles nothing. Throws if the
// backend can't be started. With `every_form`, no forms take turns.
Survey find_forms(const std::vector<Family>& families, bool every_form, const Options& options,
                  Isolation& isolation);

// For the findings that have cases. A backend may apply a limit only as it compiles, so this has it do that.
void find_limits(Survey& survey, const Options& options, const Deadline& deadline, Isolation& isolation);

}  // namespace marquet::cli::conformance
