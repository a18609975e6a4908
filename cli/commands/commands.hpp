// Each returns the exit status, or throws.
#pragma once

#include "arguments.hpp"

namespace marquet::cli {

int run_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int inspect_command(const Arguments& arguments);
int explain_command(const Arguments& arguments);
int compare_command(const Arguments& arguments);
int backends_command(const Arguments& arguments);
int check_command(const Arguments& arguments);

}  // namespace marquet::cli
