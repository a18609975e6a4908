#pragma once

#include <list>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "compile/shape/plan.hpp"

namespace marquet {

// A PlanRequest, flattened.
using PlanKey = std::vector<int64_t>;

// One segment's most recently used plans, up to a few megabytes of them. Thread-safe.
class PlanCache {
 public:
  // Null if there is none.
  std::shared_ptr<const Plan> find(const PlanKey& key);
  void add(const PlanKey& key, std::shared_ptr<const Plan> plan);

 private:
  struct Entry {
    PlanKey key;
    std::shared_ptr<const Plan> plan;
    int64_t bytes;
  };
  std::list<Entry> entries_;  // Most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  int64_t bytes_ = 0;
};

}  // namespace marquet
