#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine.hpp"

namespace marquet {

// Plans a model's segments as a first run would, without running them.
class Preview {
 public:
  // An open size that `shapes` doesn't give is taken as 1. The inputs and outputs named in `descriptors` lie
  // in descriptors, and the others in plain memory. Throws InvalidInput for a name or shape that doesn't fit.
  Preview(Engine& engine, const std::map<std::string, Shape>& shapes,
          const std::vector<std::string>& descriptors = {});

  // For the main program's stages, in turn. Null for one whose shapes only a run can tell.
  std::shared_ptr<const Plan> plan(const Stage& stage);

 private:
  BufferClass buffer_for(Register id, DType dtype) const;
  PlanRequest with_states_in_place(const Stage& stage, PlanRequest request) const;
  std::shared_ptr<const Plan> plan_with_states(const Stage& stage, const PlanRequest& plain);

  Engine& engine_;
  const Compiler& compiler_;
  std::vector<TensorType> types_;  // Per register.
  std::vector<bool> is_descriptor_;
  std::map<Register, ConstantPtr> folded_;
};

}  // namespace marquet
