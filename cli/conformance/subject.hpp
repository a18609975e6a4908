// A case's graph, loaded on the backend under test and on `reference`.
#pragma once

#include <optional>

#include "conformance/buffers.hpp"
#include "conformance/cases.hpp"

namespace marquet::cli::conformance {

class Subject {
 public:
  // The options' backends are the one under test and `reference`.
  Subject(const Case& tried, const Concessions& concessions, Setting setting, Options options,
          Twist twist = Twist::kNone);

  // Whether the backend runs any of the nodes under test. If it doesn't run them all, there is a refusal.
  bool takes_part() const { return takes_part_; }
  const std::string& refusal() const { return refusal_; }
  // Throws if the model has given the backend up since it was loaded, and so was right without it.
  void expect_still_taking_part();

  const Model& model() const { return *model_; }
  bool can_grow() const { return trial_.inputs.size() == 1 && trial_.inputs[0].second.growing_axis >= 0; }
  Example example(uint64_t seed, int64_t growth = 0);
  Example example_of(Bindings inputs);

  // Both throw if a result is wrong, and may be called from several threads.
  void judge(const std::vector<Tensor>& results, const Example& example) const;
  void run_and_judge(Context& context, const Example& example) const;

 private:
  void read_placement();

  const Case& case_;
  Options options_;
  Trial trial_;
  std::optional<Model> model_;
  std::optional<Model> reference_;
  bool takes_part_ = false;
  std::string refusal_;
};

Trial build_trial(const Case& tried, const Recipe& recipe);

}  // namespace marquet::cli::conformance
