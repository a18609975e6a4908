#include "conformance/subject.hpp"

#include <algorithm>

#include "conformance/judge.hpp"
#include "diagnostics.hpp"
#include "json.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

Model on_reference(const Trial& trial) {
  return Model::build(trial.builder, {.backends = {"reference"}, .threads = 1});
}

}  // namespace

Trial build_trial(const Case& tried, const Recipe& recipe) {
  Trial trial(recipe);
  trial.output(tried.build(trial));
  return trial;
}

Subject::Subject(const Case& tried, const Concessions& concessions, Setting setting, Options options,
                 Twist twist)
    : case_(tried),
      options_(std::move(options)),
      trial_(build_trial(tried, {.form = tried.form,
                                 .concessions = concessions,
                                 .setting = setting,
                                 .twist = twist,
                                 .enclosed = tried.enclosed,
                                 .coarse = options_.precision != Precision::kF32})) {
  if (trial_.has_neighbours) options_.pin = {{formatted("{}*", Trial::kNeighbour), "reference"}};
  try {
    model_ = Audit::build(trial_.builder, options_);
    read_placement();
  } catch (const Unsupported& error) {
    if (!tried.enclosed) throw;
    refusal_ = error.what();
  }
}

void Subject::read_placement() {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, sample] : trial_.inputs) shapes[name] = sample.shape;
  takes_part_ = false;
  refusal_.clear();
  for (const Json& node : Json::parse(model_->explain(shapes))["nodes"].items()) {
    if (std::ranges::none_of(node["sources"].texts(),
                             [](const auto& name) { return name.starts_with(Trial::kTested); }))
      continue;
    takes_part_ |= node["backend"].text() == options_.backends[0];
    for (const Json& refusal : node["refusals"].items()) refusal_ = refusal["reason"].text();
  }
  if (!takes_part_ && refusal_.empty()) refusal_ = "no node is left to run";
}

void Subject::expect_still_taking_part() {
  read_placement();
  if (!takes_part_) throw Error(formatted("the model gave the backend up: {}", refusal_));
}

Example Subject::example(uint64_t seed, int64_t growth) {
  constexpr uint64_t kMostInputs = 16;
  Bindings inputs;
  for (auto [name, sample] : trial_.inputs) {
    if (growth > 0) sample.shape[sample.growing_axis] += growth;
    inputs.push_back({name, random_tensor(sample, seed * kMostInputs + inputs.size())});
  }
  return example_of(std::move(inputs));
}

Example Subject::example_of(Bindings inputs) {
  if (!reference_) reference_ = on_reference(trial_);
  Outputs expected = reference_->run(inputs);
  return {.inputs = std::move(inputs), .expected = std::move(expected)};
}

void Subject::judge(const std::vector<Tensor>& results, const Example& example) const {
  const std::vector<TensorInfo>& infos = model_->outputs();
  for (size_t i = 0; i < results.size(); ++i)
    judge_elements(results[i], example.expected[i], infos[i], options_.precision, trial_.roundings);
  if (trial_.roundings != 1 || results.size() != 1 || trial_.recipe.setting != Setting::kPlain) return;
  judge_rounding(results[0], example.expected[0], infos[0], [&] {
    Recipe recipe = trial_.recipe;
    recipe.setting = Setting::kUnrounded;
    return on_reference(build_trial(case_, recipe)).run(example.inputs)[0];
  });
}

void Subject::run_and_judge(Context& context, const Example& example) const {
  std::vector<Tensor> results;
  for (const auto& result : context.run(example.inputs)) results.push_back(result.second);
  judge(results, example);
}

}  // namespace marquet::cli::conformance
