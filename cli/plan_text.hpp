// The report of docs/explain.md as text that fits the terminal.
#pragma once

#include "json.hpp"

namespace marquet::cli {

// Unless `in_full`, long lists give way to counts and their largest entries, and long names lose their
// middles.
void print_plan(const Json& report, bool in_full);
void print_plan_summary(const Json& report);

}  // namespace marquet::cli
