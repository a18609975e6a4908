#include "backends/cpu/common/task_grid.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {

Grid choose_grid(const GridProblem& problem, int threads) {
  Grid best;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t row_parts = std::clamp<int64_t>(problem.rows / problem.least_rows, 1, threads); row_parts > 0;
       --row_parts) {
    const int64_t rows = divide_up(problem.rows, row_parts);
    const int64_t columns = divide_up(problem.columns, threads / row_parts);
    const auto blocks = static_cast<double>(divide_up(rows, problem.most_rows));
    const double cost = static_cast<double>(rows) * (static_cast<double>(columns) + problem.row_cost) +
                        blocks * static_cast<double>(columns) * problem.column_cost;
    if (cost >= least) continue;
    least = cost;
    best = {.row_parts = row_parts, .column_parts = divide_up(problem.columns, columns)};
  }
  return best;
}

}  // namespace marquet::cpu
