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
#include "results.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr int kUsualTop = 5;

const TensorInfo* find_output(const Model& model, const std::string& name) {
  const auto found = std::ranges::find(model.outputs(), name, &TensorInfo::name);
  return found == model.outputs().end() ? nullptr : &*found;
}

// Sequences and maps are taken apart, and optionals with no value left out.
std::vector<Result> results_of(const Outputs& outputs, const Model& model, bool as_reals) {
  std::vector<Result> results;
  for (const auto& [name, tensor] : outputs) {
    if (tensor.dtype() == DType::kSequence) {
      for (size_t i = 0; i < tensor.items().size(); ++i) results.push_back({name, tensor.items()[i], {}, i});
      continue;
    }
    if (!tensor.has_value()) continue;
    if (tensor.dtype() == DType::kMap) {
      results.push_back(
          {.output = name, .tensor = tensor.values(), .quantization = {}, .keys = tensor.keys()});
      continue;
    }
    const TensorInfo* known = find_output(model, name);
    if (known == nullptr && as_reals && !is_real(tensor.dtype()) && tensor.dtype() != DType::kString) {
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
  if (tensor.dtype() == DType::kComplex64 || tensor.dtype() == DType::kString) return 0;
  if (tensor.shape().empty() || sizes.size() > 1) return 0;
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

// As a detector's classes do. Nothing is named unless every element is a label's number.
void name_elements(Result& result, const std::vector<std::string>& labels) {
  std::vector<std::string> names;
  for (const double number : numbers_of(dequantize(result.tensor, result.quantization))) {
    if (!(number >= 0 && number < std::ssize(labels)) || number != std::floor(number)) return;
    names.push_back(labels[static_cast<size_t>(number)]);
  }
  result.labels = std::move(names);
}

// Returns whether it ranks the result's classes.
bool use_own_labels(Result& result, const Model& model, const RunArguments& run) {
  const TensorInfo* info = find_output(model, result.output);
  if (info == nullptr || info->labels.empty()) return false;
  if (classes_of(result.tensor) != std::ssize(info->labels)) {
    name_elements(result, info->labels);
    return false;
  }
  rank_classes(result, info->labels, run.top > 0 ? run.top : kUsualTop);
  result.has_only_top = run.top > 0;
  return true;
}

void add_top_classes(std::vector<Result>& results, const Model& model, const std::optional<Labels>& labels,
                     const RunArguments& run) {
  const bool is_asked = labels || run.top > 0;
  bool found = false;
  std::vector<std::string> shapes;
  for (Result& result : results) {
    shapes.push_back(formatted("{} has shape {}", quote(result.name()), result.tensor.shape()));
    if (!labels && use_own_labels(result, model, run)) {
      found = true;
      continue;
    }
    const int64_t classes = classes_of(result.tensor);
    if (!is_asked || classes == 0 || !result.labels.empty()) continue;
    const auto keys = result.keys.has_value() ? key_names(result.keys) : std::vector<std::string>();
    const auto names = labels ? labels->for_classes(classes) : keys;
    if (!names) continue;
    rank_classes(result, *names, run.top > 0 ? run.top : kUsualTop);
    result.has_only_top = !result.top.empty();
    found = true;
  }
  if (found || !is_asked) return;
  if (!labels) refuse("no output has one score per class: {}", join(shapes, ", "));
  refuse("{} has {}, but no output has a score for each: {}", run.labels, counted(labels->size(), "line"),
         join(shapes, ", "));
}

void write_results(std::vector<Result>& results, const ResultFiles& files, size_t sample) {
  make_folder(files.folder(sample));
  std::set<std::string> written;  // A tensor may be asked for twice.
  for (Result& result : results) {
    result.file = files.path(sample, result.output, result.item);
    if (result.keys.has_value()) result.keys_file = files.keys_path(sample, result.output);
    if (!written.insert(result.file).second) continue;
    write_npy(result.file, result.tensor);
    if (result.keys.has_value()) write_npy(result.keys_file, result.keys);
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
    add_top_classes(results, model, labels, run);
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
