#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "compile/shape/plan.hpp"

namespace marquet {

// A PlanRequest, flattened.
using PlanKey = std::vector<int64_t>;

// The most recently used plans of each segment. Thread-safe.
class PlanCache {
 public:
  // Null if there is none.
  std::shared_ptr<const Plan> find(const Stage& segment, const PlanKey& key);
  void add(const Stage& segment, const PlanKey& key, std::shared_ptr<const Plan> plan);

 private:
  struct Entry {
    PlanKey key;
    std::shared_ptr<const Plan> plan;
  };
  std::unordered_map<const Stage*, std::vector<Entry>> entries_;  // Least recently used first.
};

}  // namespace marquet
