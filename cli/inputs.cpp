#include "inputs.hpp"

#include <algorithm>

#include "files/disk.hpp"
#include "files/numpy.hpp"
#include "files/onnx_tensor.hpp"
#include "fitting.hpp"
#include "pictures/picture.hpp"
#include "terminal.hpp"
#include "text.hpp"
#include "text_inputs.hpp"

namespace marquet::cli {
namespace {

using Infos = std::vector<TensorInfo>;

std::string names_of(const Infos& inputs) {
  std::vector<std::string> names;
  for (const TensorInfo& info : inputs) names.push_back(info.name);
  return quote_all(names);
}

const TensorInfo* find_input(const Infos& inputs, std::string_view name) {
  const auto found =
      std::find_if(inputs.begin(), inputs.end(), [&](const TensorInfo& info) { return info.name == name; });
  return found == inputs.end() ? nullptr : &*found;
}

[[noreturn]] void refuse_name(const Infos& inputs, std::string_view name) {
  refuse("the model has no input {}, only {}", quote(name), names_of(inputs));
}

// The model's inputs, and the overridable ones that the user gives a file by name.
Infos inputs_to_read(const Model& model, const InputOptions& options) {
  Infos inputs = model.inputs();
  for (const TensorInfo& info : model.overridable_inputs()) {
    const auto names_it = [&](const std::string& text) { return text.starts_with(info.name + "="); };
    if (std::ranges::any_of(options.files, names_it)) inputs.push_back(info);
  }
  return inputs;
}

// ARCHIVE.npz:ARRAY names one array of an archive.
std::pair<std::string, std::string> path_and_member(const std::string& text) {
  const size_t mark = text.find(".npz:");
  if (mark == std::string::npos || exists(text)) return {text, ""};
  return {text.substr(0, mark + 4), text.substr(mark + 5)};
}

// Names and paths may both hold '='.
InputFile parse_file(const Infos& inputs, const std::string& text) {
  const size_t first = text.find('=');
  for (size_t equals = first; equals != std::string::npos; equals = text.find('=', equals + 1)) {
    if (find_input(inputs, text.substr(0, equals)) != nullptr)
      return {text.substr(0, equals), text.substr(equals + 1)};
  }
  if (first != std::string::npos && !exists(path_and_member(text).first))
    refuse_name(inputs, text.substr(0, first));
  return {"", text};
}

// A folder of ONNX's test data holds input_0.pb, input_1.pb and so on, for one run.
std::vector<InputFile> onnx_test_data(const std::string& folder) {
  std::vector<InputFile> files;
  while (exists(formatted("{}/input_{}.pb", folder, files.size())))
    files.push_back({"", formatted("{}/input_{}.pb", folder, files.size())});
  return files;
}

enum class Format : uint8_t { kNpy, kNpz, kOnnxTensor, kRaw, kText, kPicture };

Format format_of(const std::string& path, std::string_view content, const std::string& forced) {
  if (!forced.empty())
    return forced == "raw" ? Format::kRaw : (forced == "pb" ? Format::kOnnxTensor : Format::kText);
  if (content.empty()) refuse("the file is empty");
  if (content.starts_with("version https://git-lfs")) refuse("it is a Git LFS pointer: run `git lfs pull`");
  const std::string type = extension(path);
  if (is_npy(content) || type == ".npy") return Format::kNpy;
  if (type == ".bin" || type == ".raw") return Format::kRaw;
  if (is_npz(content)) return Format::kNpz;
  if (type == ".pb") return Format::kOnnxTensor;
  if (type == ".csv" || type == ".tsv" || type == ".txt" || type == ".json") return Format::kText;
  if (is_picture(content)) return Format::kPicture;
  refuse(
      "it is not a NumPy, PNG, JPEG or BMP file, nor named .pb, .csv, .tsv, .txt, .json, .bin or .raw: "
      "if it is one of those, give --format");
}

// Reads the files of one run, and gives each tensor its input.
class SampleReader {
 public:
  SampleReader(const Infos& inputs, const InputOptions& options)
      : inputs_(inputs), options_(options), shapes_(given_shapes(inputs, options)) {}

  // Files whose input is named, by the user or by the file, go first. The rest take the free inputs in order.
  Tensors read(const std::vector<InputFile>& files) {
    for (const auto& [name, texts] : given_texts(inputs_, options_)) {
      about(formatted("--text for input {}", quote(name)),
            [&] { tensors_[name] = fit_list(texts, target_for(*find_input(inputs_, name))); });
    }
    std::vector<File> unnamed;
    for (const InputFile& given : files) {
      const auto [path, member] = path_and_member(given.path);
      File file{path, member, read_file(path)};
      bool is_bound = false;
      about(file.path, [&] {
        file.format = format_of(file.path, file.content, options_.format);
        is_bound = bind_by_name(given.input, file);
      });
      if (!is_bound) unnamed.push_back(std::move(file));
    }
    for (const File& file : unnamed) {
      const auto is_free = [&](const TensorInfo& info) { return !tensors_.contains(info.name); };
      const auto next = std::find_if(inputs_.begin(), inputs_.end(), is_free);
      if (next == inputs_.end())
        refuse("{} is one file too many: the model's inputs are {}", file.path, names_of(inputs_));
      if (inputs_.size() > 1) print_note(formatted("input {} gets {}", quote(next->name), file.path));
      about(file.path, [&] { bind(*next, file); });
    }
    note_lacking_columns();
    return tensors_;
  }

 private:
  struct File {
    std::string path;
    std::string member;
    std::string content;
    Format format{};
  };

  bool bind_by_name(const std::string& given, const File& file) {
    if (given.empty() && file.format == Format::kNpz && file.member.empty() && bind_members(file))
      return true;
    if (file.format == Format::kText && bind_columns(given, file)) return true;
    const TensorInfo* input = given.empty() ? nullptr : find_input(inputs_, given);
    if (input == nullptr && file.format == Format::kOnnxTensor) {
      input = find_input(inputs_, read_onnx_tensor(file.content).name);
    }
    // ONNX's test data is numbered by position, whatever the inputs are called.
    for (const TensorInfo& info : inputs_) {
      if (input == nullptr && file.format != Format::kOnnxTensor && safe_name(info.name) == stem(file.path))
        input = &info;
    }
    if (input != nullptr) bind(*input, file);
    return input != nullptr;
  }

  // The free inputs, or the one that the user names, take the columns that have their names.
  bool bind_columns(const std::string& given, const File& file) {
    std::vector<Target> targets;
    for (const TensorInfo& info : inputs_) {
      const auto is_named = [&](const std::string& text) { return text.starts_with(info.name + "="); };
      const bool is_free = !tensors_.contains(info.name) && std::ranges::none_of(options_.files, is_named);
      if (given.empty() ? is_free : info.name == given && !tensors_.contains(given))
        targets.push_back(target_for(info));
    }
    std::optional<Columns> columns = read_columns(file.path, file.content, targets, options_);
    if (!columns) return false;
    tensors_.merge(columns->tensors);
    if (given.empty()) tables_[file.path] = std::move(columns->headings);
    return true;
  }

  void note_lacking_columns() const {
    std::vector<std::string> lacking;
    for (const TensorInfo& info : inputs_) {
      if (!tensors_.contains(info.name)) lacking.push_back(info.name);
    }
    if (lacking.empty()) return;
    for (const auto& [path, headings] : tables_)
      print_note(
          formatted("{} has no column for {}, only {}", path, quote_all(lacking), quote_all(headings)));
  }

  bool bind_members(File file) {
    const Npz archive(file.content);
    std::vector<std::string> unused;
    for (const std::string& name : archive.names()) {
      file.member = name;
      if (const TensorInfo* input = find_input(inputs_, name)) {
        bind(*input, file);
      } else {
        unused.push_back(name);
      }
    }
    if (unused.size() == archive.names().size()) return false;
    if (!unused.empty())
      print_note(formatted("the model has no inputs for the arrays {}", quote_all(unused)));
    return true;
  }

  static Tensor read_member(const TensorInfo& info, const File& file) {
    Npz archive(file.content);
    const std::vector<std::string>& names = archive.names();
    if (file.member.empty() && names.size() == 1) return archive.read(0);
    const std::string& wanted = file.member.empty() ? info.name : file.member;
    const auto found = std::find(names.begin(), names.end(), wanted);
    if (found == names.end()) {
      refuse("it has no array {}, only {}: pick one as {}:{}", quote(wanted), quote_all(names), file.path,
             names[0]);
    }
    return archive.read(found - names.begin());
  }

  Tensor read_tensor(const Target& target, const File& file) const {
    if (target.info.dtype == DType::kMap && file.format != Format::kText)
      refuse("a map is given as a JSON object, in a .json file");
    switch (file.format) {
      case Format::kNpy:
        return fit_array(read_npy(file.content), target);
      case Format::kNpz:
        return fit_array(read_member(target.info, file), target);
      case Format::kOnnxTensor:
        return fit_array(read_onnx_tensor(file.content).tensor, target);
      case Format::kRaw:
        return fit_raw(file.content, target);
      case Format::kText:
        return read_text(file.path, file.content, target);
      default:
        return fit_picture(file.content, target);
    }
  }

  void bind(const TensorInfo& info, const File& file) {
    about(formatted("for input {}", quote(info.name)), [&] {
      if (tensors_.contains(info.name)) refuse("another file has given it already");
      if (info.dtype == DType::kSequence)
        refuse("a sequence can be given from Python or C++, but not from a file");
      tensors_[info.name] = read_tensor(target_for(info), file);
    });
  }

  Target target_for(const TensorInfo& info) const {
    const auto shape = shapes_.find(info.name);
    return {info, shape == shapes_.end() ? nullptr : &shape->second, options_};
  }

  const Infos& inputs_;
  const InputOptions& options_;
  Shapes shapes_;
  Tensors tensors_;
  std::map<std::string, std::vector<std::string>> tables_;  // The headings of each.
};

}  // namespace

std::vector<Sample> find_samples(const Model& model, const InputOptions& options) {
  const Infos inputs = inputs_to_read(model, options);
  // Each list gives one file to each run; `shared` goes to them all.
  std::map<std::string, std::vector<std::string>> lists;
  std::vector<InputFile> shared;
  std::vector<InputFile> plain;
  for (const std::string& text : options.files) {
    const InputFile file = parse_file(inputs, text);
    if (!is_folder(file.path)) {
      plain.push_back(file);
    } else if (file.input.empty() && exists(file.path + "/output_0.pb")) {
      for (const InputFile& one : onnx_test_data(file.path)) shared.push_back(one);
    } else {
      const std::vector<std::string> paths = files_in(file.path);
      if (paths.empty()) refuse("the folder {} has no files", file.path);
      for (const std::string& path : paths) lists[file.input].push_back(path);
    }
  }
  for (const InputFile& file : plain) {
    const auto peers = std::count_if(plain.begin(), plain.end(),
                                     [&](const InputFile& other) { return other.input == file.input; });
    if (lists.contains(file.input) || (peers > 1 && (!file.input.empty() || model.inputs().size() == 1))) {
      lists[file.input].push_back(file.path);
    } else {
      shared.push_back(file);
    }
  }
  if (lists.empty()) return {{"", shared}};

  const std::vector<std::string>& first = lists.begin()->second;
  std::vector<Sample> samples;
  samples.reserve(first.size());
  for (const std::string& path : first) samples.push_back({path, shared});
  for (const auto& [input, paths] : lists) {
    for (size_t i = 0; i < std::max(paths.size(), first.size()); ++i) {
      if (i >= paths.size() || i >= first.size() || stem(paths[i]) != stem(first[i])) {
        refuse("the files of several inputs are paired by name, but {} has no partner",
               i < paths.size() ? paths[i] : first[i]);
      }
      samples[i].files.push_back({input, paths[i]});
    }
  }
  return samples;
}

Tensors read_sample(const Sample& sample, const Model& model, const InputOptions& options) {
  const Infos inputs = inputs_to_read(model, options);
  return SampleReader(inputs, options).read(sample.files);
}

std::vector<std::string> files_read(const Arguments& arguments, const Model& model) {
  std::vector<std::string> paths = model.files();
  paths.insert(paths.end(), arguments.options.plugins.begin(), arguments.options.plugins.end());
  paths.push_back(arguments.run.labels);
  for (const Sample& sample : find_samples(model, arguments.inputs)) {
    for (const InputFile& file : sample.files) paths.push_back(path_and_member(file.path).first);
  }
  return paths;
}

Bindings bindings_of(const Tensors& tensors) {
  Bindings bindings;
  for (const auto& [name, tensor] : tensors) bindings.push_back({name, tensor});
  return bindings;
}

}  // namespace marquet::cli
