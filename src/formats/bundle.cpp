#include "formats/bundle.hpp"

#include <algorithm>
#include <list>
#include <vector>

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "base/scratch.hpp"
#include "formats/file_kinds.hpp"
#include "formats/file_parts.hpp"

namespace marquet {
namespace {

// Archives that other frameworks save, by a file that they hold.
constexpr std::pair<std::string_view, std::string_view> kForeignArchives[] = {
    {"constants.pkl", "a TorchScript model; export it to ONNX"},
    {"archive_format", "a program from torch.export; export the model to ONNX"},
    {"data.pkl", "pickled tensors, as PyTorch checkpoints are; export the model to ONNX"},
    {"model.weights.h5", "a Keras model; convert it to TFLite or ONNX"},
    {"saved_model.pb", "a TensorFlow SavedModel; convert it to TFLite or ONNX"},
    {".mlmodel", "a Core ML package; use the file that it was converted from"},
    {".npy", "a set of NumPy arrays"},
};

class Bundle {
 public:
  Bundle(const FileBytes& file, const Limits& limits)
      : allowance_(std::max(limits.memory_bytes, kAlwaysUnpacked)) {
    add_archive(file, "", 0);
  }

  BundleMember take(const std::string& wanted) {
    if (models_.empty()) refuse_foreign();
    std::vector<const Model*> found;
    std::vector<std::string> names;
    for (const Model& model : models_) {
      names.push_back(model.name);
      if (wanted.empty() || model.name.ends_with("/" + wanted)) found.push_back(&model);
    }
    if (const auto exact = std::ranges::find(models_, wanted, &Model::name);
        !wanted.empty() && exact != models_.end()) {
      found = {&*exact};
    }
    if (found.empty())
      fail(Fault::kInvalidInput, "the bundle has no model {}; it has {}", Quoted{wanted}, quoted_list(names));
    if (found.size() > 1) {
      fail(Fault::kInvalidInput, "the bundle holds several models, so `member` must name one of {}",
           quoted_list(names));
    }
    return {found[0]->name, extract(*found[0]->archive, *found[0]->entry, allowance_)};
  }

 private:
  // As for a file: a small limit is meant for tensors.
  static constexpr int64_t kAlwaysUnpacked = int64_t{16} << 20;

  struct Model {
    std::string name;
    ZipArchive* archive;
    const ZipArchive::Entry* entry;
  };

  void add_archive(const FileBytes& file, const std::string& prefix, int depth) {
    constexpr int kDeepest = 4;
    constexpr size_t kMostEntries = 1 << 14;
    if (depth > kDeepest) fail(Fault::kLimit, "bundles lie more than {} deep in each other", kDeepest);
    files_.push_back(file);
    ZipArchive& archive = archives_.emplace_back(file.bytes, check_interruption);
    entries_ += archive.entries().size();
    if (entries_ > kMostEntries) fail(Fault::kLimit, "the zip archive has more than {} files", kMostEntries);
    for (const ZipArchive::Entry& entry : archive.entries()) {
      // macOS adds a file of attributes for each real one.
      if (entry.name.starts_with("__MACOSX/")) continue;
      std::vector<std::byte> start(std::min<uint64_t>(entry.size, FileBytes::kStartBytes));
      archive.open(entry);
      archive.read(entry, start);
      if (is_tflite(start) || entry.name.ends_with(".tflite") || entry.name.ends_with(".onnx") ||
          entry.name.ends_with(".armnn")) {
        models_.push_back({prefix + entry.name, &archive, &entry});
      } else if (is_zip(start)) {
        add_archive(extract(archive, entry, allowance_), prefix + entry.name + "/", depth + 1);
      }
    }
  }

  [[noreturn]] void refuse_foreign() const {
    std::vector<std::string> names;
    for (const ZipArchive::Entry& entry : archives_.front().entries()) names.push_back(entry.name);
    for (const auto& kind : kForeignArchives) {
      require(
          std::ranges::none_of(names, [&](const std::string& name) { return name.ends_with(kind.first); }),
          "the file is not an ONNX, TFLite or Arm NN model: it is a zip archive with {}", kind.second);
    }
    invalid("the file is not an ONNX, TFLite or Arm NN model: it is a zip archive with no such model{}",
            names.empty() ? "" : formatted(", only {}", quoted_list(names)));
  }

  int64_t allowance_;
  size_t entries_ = 0;
  std::vector<FileBytes> files_;
  std::list<ZipArchive> archives_;
  std::vector<Model> models_;
};

}  // namespace

FileBytes extract(ZipArchive& archive, const ZipArchive::Entry& entry, int64_t& allowance) {
  archive.open(entry);
  const auto size = static_cast<int64_t>(entry.size);
  if (size > allowance) {
    fail(Fault::kLimit, "unpacking the {} bytes of member {} would pass the memory_bytes limit", size,
         Quoted{entry.name});
  }
  allowance -= size;
  const std::shared_ptr<void> memory = allocate_aligned(size);
  const std::span content(static_cast<std::byte*>(memory.get()), entry.size);
  archive.read(entry, content);
  return {content, memory, {}, std::make_shared<FileParts>(memory)};
}

BundleMember take_member(const FileBytes& bundle, const std::string& wanted, const Limits& limits) {
  BundleMember member = Bundle(bundle, limits).take(wanted);
  member.file.path = bundle.path;
  return member;
}

}  // namespace marquet
