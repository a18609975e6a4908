#pragma once

// One segment's size classes, and the choice between resizing one and selecting again.

#include <memory>
#include <vector>

#include "compile/shape/plan.hpp"

namespace marquet {

// Thread-safe. It takes no lock for longer than a few instructions.
class Planner {
 public:
  // `epoch` parts the classes from before a backend was lost from those after.
  struct Query {
    Query(const PlanRequest& asked, int epoch) : request(asked), flat(asked) { flat.form.push_back(epoch); }

    const PlanRequest& request;
    FlatRequest flat;
  };

  // A plan from a known selection, or null. It lowers nothing on a backend that doesn't resize.
  std::shared_ptr<const Plan> resize(const Query& query, Compiler& compiler);
  // A plan from a new selection.
  std::shared_ptr<const Plan> select(const Query& query, const Stage& segment,
                                     const std::vector<Assignment>& assignments, Compiler& compiler);

 private:
  struct Known {
    Ints form;
    Ints buffers;
    std::shared_ptr<const SizeClass> size_class;
  };
  using List = std::vector<std::shared_ptr<const Known>>;

  std::shared_ptr<const List> known() const;
  // Puts it first, and drops the last while there are too many.
  void promote(const std::shared_ptr<const Known>& latest);
  std::shared_ptr<const Plan> keep(const Query& query, std::shared_ptr<const Plan> plan);

  std::shared_ptr<const List> known_ = std::make_shared<List>();  // Most recently used first.
};

// Selects, and plans for one request.
std::shared_ptr<const Plan> make_plan(const Stage& segment, const std::vector<Assignment>& assignments,
                                      const PlanRequest& request, Compiler& compiler);

}  // namespace marquet
