#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "commands/commands.hpp"
#include "files/disk.hpp"
#include "files/labels.hpp"
#include "files/numpy.hpp"
#include "inputs.hpp"
#include "result_files.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

struct Class {
  int64_t index;
  std::string label;
  double score;
};

struct Result {
  std::string name() const { return item ? formatted("{}.{}", output, *item) : output; }

  std::string output;
  Tensor tensor;
  Quantization quantization;     // That the tensor still has.
  std::optional<size_t> item{};  // Its place in a sequence.
  std::string file{};
  std::vector<std::vector<Class>> top{};  // For each row of a batch.
};

// Sequences are taken apart, and optionals with no value left out.
std::vector<Result> results_of(const Outputs& outputs, const Model& model, bool as_reals) {
  std::vector<Result> results;
  for (const auto& [name, tensor] : outputs) {
    if (tensor.dtype() == DType::kSequence) {
      for (size_t i = 0; i < tensor.items().size(); ++i) results.push_back({name, tensor.items()[i], {}, i});
      continue;
    }
    if (!tensor.has_value()) continue;
    const TensorInfo* known = nullptr;
    for (const TensorInfo& info : model.outputs()) known = info.name == name ? &info : known;
    if (known == nullptr && as_reals && !is_real(tensor.dtype())) {
      refuse("--dequantize works on the model's outputs, and {} is not one", quote(name));
    }
    const Quantization quantization = known != nullptr ? known->quantization : Quantization{};
    results.push_back(as_reals ? Result{name, dequantize(tensor, quantization), {}}
                               : Result{name, tensor, quantization});
  }
  return results;
}

// How many classes the tensor scores: its one axis, after any batch axis, that is not 1. Otherwise 0.
int64_t classes_of(const Tensor& tensor) {
  Shape sizes(tensor.shape().begin() + (tensor.shape().size() > 1 ? 1 : 0), tensor.shape().end());
  std::erase(sizes, 1);
  if (tensor.dtype() == DType::kComplex64 || tensor.shape().empty() || sizes.size() > 1) return 0;
  return sizes.empty() ? 1 : sizes[0];
}

void rank_classes(Result& result, const std::vector<std::string>& labels, int64_t wanted) {
  const int64_t classes = classes_of(result.tensor);
  const std::vector<double> scores = numbers_of(dequantize(result.tensor, result.quantization));
  for (size_t start = 0; start < scores.size(); start += classes) {
    const auto score = [&](int64_t index) {
      return std::isnan(scores[start + index]) ? INFINITY : scores[start + index];
    };
    std::vector<int64_t> order(classes);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return score(a) > score(b); });
    order.resize(std::min(wanted, classes));
    std::vector<Class>& row = result.top.emplace_back();
    for (const int64_t index : order)
      row.push_back({index, labels.empty() ? "" : labels[index], scores[start + index]});
  }
}

void add_top_classes(std::vector<Result>& results, const std::optional<Labels>& labels,
                     const RunArguments& run) {
  if (!labels && run.top == 0) return;
  bool found = false;
  std::vector<std::string> shapes;
  for (Result& result : results) {
    shapes.push_back(formatted("{} has shape {}", quote(result.name()), result.tensor.shape()));
    const int64_t classes = classes_of(result.tensor);
    const auto names = labels ? labels->for_classes(classes) : std::vector<std::string>();
    if (classes == 0 || !names) continue;
    rank_classes(result, *names, run.top > 0 ? run.top : 5);
    found = true;
  }
  if (found) return;
  if (!labels) refuse("no output has one score per class: {}", join(shapes, ", "));
  refuse("{} has {}, but no output has a score for each: {}", run.labels, counted(labels->size(), "line"),
         join(shapes, ", "));
}

void write_results(std::vector<Result>& results, const ResultFiles& files, size_t sample) {
  make_folder(files.folder(sample));
  std::set<std::string> written;  // A tensor may be asked for twice.
  for (Result& result : results) {
    result.file = files.path(sample, result.output, result.item);
    if (written.insert(result.file).second) write_npy(result.file, result.tensor);
  }
}

// Integers stay exact, which they might not as doubles.
std::vector<Json> values_of(const Tensor& tensor, size_t most) {
  std::vector<Json> values;
  const DType dtype = tensor.dtype();
  if (is_real(dtype) || dtype == DType::kComplex64 || dtype == DType::kUint64) {
    const std::vector<double> numbers = numbers_of(tensor);
    for (size_t i = 0; i < std::min(most, numbers.size()); ++i) values.emplace_back(numbers[i]);
  } else {
    const Tensor wide = cast(tensor, DType::kInt64);
    for (size_t i = 0; i < std::min<size_t>(most, wide.count()); ++i)
      values.emplace_back(wide.data<int64_t>()[i]);
  }
  return values;
}

Json as_json(const Result& result) {
  Json json = Json::object({{"name", result.name()},
                            {"dtype", dtype_name(result.tensor.dtype())},
                            {"shape", result.tensor.shape()}});
  if (!result.file.empty()) json.set("file", result.file);
  if (result.file.empty() && result.top.empty()) json.set("values", values_of(result.tensor, SIZE_MAX));
  std::vector<Json> rows;
  for (const std::vector<Class>& row : result.top) {
    rows.push_back(Json::array());
    for (const Class& one : row)
      rows.back().push(Json::object({{"index", one.index}, {"label", one.label}, {"score", one.score}}));
  }
  if (!rows.empty()) json.set("top", rows);
  return json;
}

void print_values(const Tensor& tensor) {
  constexpr int64_t kShown = 10;
  std::vector<std::string> shown;
  for (const Json& value : values_of(tensor, kShown)) {
    const std::optional<double> real = is_real(tensor.dtype()) ? parse_real(value.text()) : std::nullopt;
    shown.push_back(real ? significant(*real, 6) : value.text());
  }
  if (tensor.count() > kShown) {
    const std::vector<double> numbers = numbers_of(tensor);
    const auto [least, most] = std::minmax_element(numbers.begin(), numbers.end());
    const double mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / std::ssize(numbers);
    shown.push_back(formatted("... (min {}, max {}, mean {})", significant(*least, 6), significant(*most, 6),
                              significant(mean, 6)));
  }
  print_line("  " + join(shown, " "));
}

void print_result(const Result& result) {
  print_line(formatted("{}: {} {}{}{}", result.name(), result.tensor.dtype(), result.tensor.shape(),
                       result.file.empty() ? "" : " -> ", result.file));
  if (result.file.empty() && result.top.empty()) print_values(result.tensor);
  for (const std::vector<Class>& row : result.top) {
    if (result.top.size() > 1) print_line(formatted(" row {}", &row - result.top.data()));
    Table table("rrl");
    for (const Class& one : row) table.add({decimals(one.score, 4), formatted("#{}", one.index), one.label});
    table.print();
  }
}

}  // namespace

int run_command(const Arguments& arguments) {
  const RunArguments& run = arguments.run;
  const std::optional<Labels> labels = run.labels.empty() ? std::nullopt : std::optional(Labels(run.labels));
  const Model model = Model::load(arguments.model, arguments.options);
  const std::vector<Sample> samples = find_samples(model, arguments.inputs);
  std::optional<ResultFiles> files;
  if (!run.folder.empty()) files.emplace(arguments, model, samples);
  Tensors zeros;

  const auto run_sample = [&](const Sample& sample) {
    Tensors inputs = read_sample(sample, model, arguments.inputs);
    for (const TensorInfo& info : model.inputs()) {
      if (inputs.contains(info.name)) continue;
      if (!run.zeros) {
        print_note("not every input has a file: -i NAME=FILE gives one, and --zeros fills the rest");
        break;
      }
      if (!zeros.contains(info.name)) zeros[info.name] = make_zeros(info, model, arguments);
      inputs[info.name] = zeros[info.name];
    }
    if (!run.keep_state) model.reset();
    const Outputs outputs =
        model.run(bindings_of(inputs), {.outputs = run.tensors, .timeout = arguments.options.timeout});
    std::vector<Result> results = results_of(outputs, model, run.dequantize);
    if (files) write_results(results, *files, &sample - samples.data());
    add_top_classes(results, labels, run);
    if (!arguments.json && !sample.title.empty()) print_heading(sample.title);
    Json described = Json::array();
    for (const Result& result : results)
      arguments.json ? described.push(as_json(result)) : print_result(result);
    return described;
  };

  if (samples[0].title.empty()) {
    const Json outputs = run_sample(samples[0]);
    if (arguments.json) print_json(Json::object({{"outputs", outputs}}));
    return 0;
  }
  // One bad file doesn't stop the others.
  Json runs = Json::array();
  int64_t failures = 0;
  for (const Sample& sample : samples) {
    show_progress(&sample - samples.data(), samples.size());
    try {
      runs.push(Json::object({{"input", sample.title}, {"outputs", run_sample(sample)}}));
    } catch (const Error& error) {
      const std::string message = error.what();
      print_error(message.starts_with(sample.title) ? message : formatted("{}: {}", sample.title, message));
      runs.push(Json::object({{"input", sample.title}, {"error", message}}));
      ++failures;
    }
  }
  show_progress(samples.size(), samples.size());
  if (arguments.json) print_json(Json::object({{"runs", runs}}));
  if (failures > 0) print_error(formatted("{} of {} failed", failures, counted(std::ssize(samples), "run")));
  return failures > 0 ? 1 : 0;
}

}  // namespace marquet::cli
