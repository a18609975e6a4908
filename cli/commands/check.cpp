// marquet backends --check: runs the conformance suite on one backend, against the reference backend.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>

#include "commands/commands.hpp"
#include "conformance/trial.hpp"
#include "marquet/model.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using conformance::Case;
using conformance::Setting;
using conformance::Trial;

constexpr std::pair<Setting, const char*> kSettings[] = {{Setting::kPlain, "plain"},
                                                         {Setting::kSwapped, "constants and inputs swapped"},
                                                         {Setting::kWindows, "on windows"},
                                                         {Setting::kNeighbours, "beside another backend"},
                                                         {Setting::kOpenShapes, "with an open size"}};

// Floats may differ by this share of a tensor's largest value, and quantised numbers by one step.
constexpr double kTolerance = 1e-4;
constexpr double kHalfTolerance = 2e-3;

struct Feed {
  std::vector<Tensor> tensors;
  Bindings bindings;
};

Feed feed_for(const Trial& trial, uint64_t seed) {
  Feed feed;
  for (const auto& [name, sample] : trial.inputs) {
    feed.tensors.push_back(random_tensor(sample, seed * 16 + feed.tensors.size()));
    feed.bindings.push_back({name, feed.tensors.back()});
  }
  return feed;
}

// Other elements, since the same bytes are read with the axes in reverse order.
Feed transposed(Feed feed) {
  for (Binding& binding : feed.bindings) {
    const TensorView dense = binding.tensor;
    Shape strides;
    int64_t stride = 1;
    for (const int64_t size : dense.shape()) strides.push_back(std::exchange(stride, stride * size));
    binding.tensor = TensorView(dense.dtype(), dense.address(), dense.shape(), strides);
  }
  return feed;
}

void compare(const Tensor& got, const Tensor& expected, const TensorInfo& info) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) {
    throw Error(formatted("the result is {} {}, not {} {}", got.dtype(), got.shape(), expected.dtype(),
                          expected.shape()));
  }
  const std::vector<double> ours = numbers_of(got);
  const std::vector<double> theirs = numbers_of(expected);
  double largest = 0;
  for (const double number : theirs)
    largest = std::max(largest, std::isfinite(number) ? std::abs(number) : 0);
  double allowed = is_quantized(info) ? 1 : 0;
  if (is_real(got.dtype())) allowed = largest * (dtype_size(got.dtype()) < 4 ? kHalfTolerance : kTolerance);
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i] || std::abs(ours[i] - theirs[i]) <= allowed) continue;
    if (std::isnan(ours[i]) && std::isnan(theirs[i])) continue;
    throw Error(formatted("element {} of a result of shape {} is {}, not {}", i, got.shape(),
                          significant(ours[i], 7), significant(theirs[i], 7)));
  }
}

void run_and_compare(Context context, const Model& reference, const Feed& feed) {
  const Outputs expected = reference.run(feed.bindings);
  std::vector<Tensor> before;
  before.reserve(feed.tensors.size());
  for (const Tensor& tensor : feed.tensors) before.push_back(Tensor::copy_of(tensor));
  // The second run finds the first one's leavings in its memory.
  for (int run = 0; run < 2; ++run) {
    const Outputs got = context.run(feed.bindings);
    for (size_t i = 0; i < got.size(); ++i) compare(got[i], expected[i], reference.outputs()[i]);
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].bytes() > 0 &&
        std::memcmp(before[i].address(), feed.tensors[i].address(), before[i].bytes()) != 0)
      throw Error("an input was overwritten");
  }
}

// Empty if the backend runs a node under test, and otherwise its reason.
std::string refusal_of(const Model& model, const Trial& trial, const std::string& backend) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, sample] : trial.inputs) shapes[name] = sample.shape;
  std::string reason = "no node is left to run";
  for (const Json& node : Json::parse(model.explain(shapes))["nodes"].items()) {
    std::vector<std::string> names = node["sources"].texts();
    names.push_back(node["name"].text());
    if (std::none_of(names.begin(), names.end(),
                     [](const auto& name) { return name.starts_with(Trial::kTested); }))
      continue;
    if (node["backend"].text() == backend) return {};
    for (const Json& refusal : node["refusals"].items()) reason = refusal["reason"].text();
  }
  return reason;
}

// Kernels are bound to a caller's strides only where copies are forbidden.
void run_on_strides(const Trial& trial, Options options, const Model& reference) {
  options.zero_copy = ZeroCopy::kRequire;
  const Feed feed = transposed(feed_for(trial, 1));
  std::optional<Model> model;
  try {
    model = Model::build(trial.builder, options);
    model->run(feed.bindings);
  } catch (const InvalidInput&) {
    return;  // The backend needs a copy of the buffers,
  } catch (const Unsupported&) {
    return;  // or of what passes between it and `reference`.
  }
  run_and_compare(model->context(), reference, feed);
}

// Throws if the backend is wrong. Returns its reason if it takes no part.
std::string try_setting(const Case& tried, Setting setting, Options options, const std::string& backend) {
  Trial trial(setting);
  trial.output(tried.build(trial));
  const Model reference = Model::build(trial.builder, {.backends = {"reference"}, .threads = 1});
  if (trial.has_neighbours) options.pin = {{formatted("{}*", Trial::kNeighbour), "reference"}};
  const Model model = Model::build(trial.builder, options);
  std::string reason = refusal_of(model, trial, backend);
  if (!reason.empty()) return reason;
  run_and_compare(model.context(), reference, feed_for(trial, 0));
  if (setting != Setting::kPlain) return {};
  run_and_compare(model.context(), reference, transposed(feed_for(trial, 1)));
  run_on_strides(trial, options, reference);
  // Device simulators are seldom thread-safe.
  std::future<void> other =
      std::async(options.threads == 1 ? std::launch::deferred : std::launch::async,
                 [&] { run_and_compare(model.context(), reference, feed_for(trial, 2)); });
  run_and_compare(model.context(), reference, feed_for(trial, 3));
  other.get();
  return {};
}

struct Verdict {
  std::string result;
  std::string reason;
};

Verdict try_case(const Case& tried, const Options& options, const std::string& backend) {
  Verdict verdict{"refused", ""};
  for (const auto& [setting, name] : kSettings) {
    try {
      const std::string reason = try_setting(tried, setting, options, backend);
      if (reason.empty()) verdict = {"passed", ""};
      if (setting == Setting::kPlain) verdict.reason = reason;
    } catch (const Error& error) {
      return {"failed", formatted("{}: {}", name, error.what())};
    }
  }
  return verdict;
}

}  // namespace

int check_command(const Arguments& arguments) {
  const std::string& backend = *arguments.check;
  Options options = arguments.options;
  // An empty model shows whether the backend exists, takes its options and is available.
  options.backends = {backend};
  Builder nothing;
  nothing.output("y", nothing.input("x", DType::kFloat32, {1}));
  Model::build(nothing, options);
  options.backends.emplace_back("reference");

  const std::vector<Case> cases = conformance::all_cases();
  std::map<std::string, int64_t> counts;
  Json rows = Json::array();
  Table table("lll");
  for (size_t i = 0; i < cases.size(); ++i) {
    const Verdict verdict = try_case(cases[i], options, backend);
    ++counts[verdict.result];
    rows.push(
        Json::object({{"name", cases[i].name}, {"result", verdict.result}, {"reason", verdict.reason}}));
    if (verdict.result != "refused") table.add({verdict.result, cases[i].name, verdict.reason});
    show_progress(i + 1, cases.size());
  }
  const int64_t passed = counts["passed"];
  const int64_t failed = counts["failed"];
  const int64_t refused = counts["refused"];
  if (arguments.json) {
    print_json(Json::object({{"backend", backend},
                             {"passed", passed},
                             {"failed", failed},
                             {"refused", refused},
                             {"cases", rows}}));
  } else {
    table.print();
    print_line(formatted("{}: {} passed, {} failed, {} refused", backend, passed, failed, refused));
  }
  if (passed + failed == 0)
    print_error(formatted("backend {} refused every case, so nothing was checked", backend));
  return passed > 0 && failed == 0 ? 0 : 1;
}

}  // namespace marquet::cli
