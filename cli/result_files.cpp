#include "result_files.hpp"

#include <algorithm>
#include <set>

#include "files/destinations.hpp"
#include "files/disk.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Names = std::vector<std::string>;

// A name that is safe as it stands keeps its file, whatever another becomes.
Names wishes_for(const std::string& name) { return {safe_name(name) == name ? name : "", safe_name(name)}; }

std::string inside(const std::string& folder, const std::string& name) {
  return formatted("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
}

Names folders_for(const std::vector<Sample>& samples, const std::string& parent) {
  if (samples[0].title.empty()) return {parent};
  std::vector<Names> wishes;
  for (const Sample& sample : samples) {
    Names& own = wishes.emplace_back(wishes_for(stem(sample.title)));
    own.push_back(safe_name(file_name(sample.title)));
    own.push_back(safe_name(sample.title));
  }
  Names folders = distinct_names(wishes);
  for (std::string& folder : folders) folder = inside(parent, folder);
  return folders;
}

// The number in what follows `stem` and one more character, as in "y.3" or "y[3].npy".
std::optional<int64_t> item_in(std::string_view name, const std::string& stem) {
  if (name.size() <= stem.size() || !name.starts_with(stem)) return std::nullopt;
  name.remove_prefix(stem.size() + 1);
  return parse_integer(name.substr(0, name.find_first_not_of("0123456789")));
}

}  // namespace

ResultFiles::ResultFiles(const Arguments& arguments, const Model& model, const std::vector<Sample>& samples)
    : folders_(folders_for(samples, arguments.run.folder)) {
  for (const std::string& name : arguments.run.tensors) stems_[name];
  if (stems_.empty()) {
    for (const TensorInfo& info : model.outputs()) stems_[info.name];
  }
  std::vector<Names> wishes;
  wishes.reserve(stems_.size());
  for (const auto& [name, stem] : stems_) wishes.push_back(wishes_for(name));
  const Names stems = distinct_names(wishes);
  auto next = stems.begin();
  for (auto& [name, stem] : stems_) stem = *next++;

  Names destinations;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    for (const std::string& file : files_that_may_be_written(sample, model)) destinations.push_back(file);
  }
  check_destinations(destinations, files_read(arguments, model));
}

std::string ResultFiles::path(size_t sample, const std::string& output, std::optional<size_t> item) const {
  const std::string& stem = stems_.at(output);
  if (!item) return inside(folders_[sample], stem + ".npy");
  // The items of "y" make way for an output that is called "y.0".
  const bool makes_way = std::ranges::any_of(stems_, [&](const auto& other) {
    return other.second == formatted("{}.{}", stem, item_in(other.second, stem).value_or(0));
  });
  return inside(folders_[sample],
                makes_way ? formatted("{}[{}].npy", stem, *item) : formatted("{}.{}.npy", stem, *item));
}

std::string ResultFiles::keys_path(size_t sample, const std::string& output) const {
  const std::string& stem = stems_.at(output);
  const bool makes_way =
      std::ranges::any_of(stems_, [&](const auto& other) { return other.second == stem + ".keys"; });
  return inside(folders_[sample], stem + (makes_way ? "[keys].npy" : ".keys.npy"));
}

// How many items a sequence has is not known yet, so each that would replace a file counts.
Names ResultFiles::files_that_may_be_written(size_t sample, const Model& model) const {
  std::set<std::string> paths;
  const std::string folder = resolved(folders_[sample]);
  for (const auto& [name, stem] : stems_) {
    // A tensor that is no output of the model may be of any kind.
    const auto info = std::ranges::find(model.outputs(), name, &TensorInfo::name);
    const bool is_known = info != model.outputs().end();
    if (!is_known || info->dtype != DType::kSequence) paths.insert(path(sample, name, std::nullopt));
    if (!is_known || info->dtype == DType::kMap) paths.insert(keys_path(sample, name));
    if ((is_known && info->dtype != DType::kSequence) || !is_folder(folder)) continue;
    for (const std::string& file : files_in(folder)) {
      if (const auto item = item_in(file_name(file), stem)) paths.insert(path(sample, name, *item));
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace marquet::cli
