#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/import.hpp"

namespace marquet::onnx {

// The files beside a model that hold its tensors, each read or mapped once.
class ExternalFiles {
 public:
  // The path is empty for a model that was given as bytes.
  ExternalFiles(const FileBytes& model, const ImportOptions& options)
      : model_path_(model.path),
        maps_(options.map_external_data),
        threads_(options.threads),
        room_(options.limits.memory_bytes - std::ssize(model.bytes)) {}

  // Throws unless the file, with symbolic links followed, lies below the model's folder. A model that is
  // itself a link has two folders, the link's and the target's: that is how a Hugging Face cache is laid out.
  const FileBytes& open(std::string_view location);
  // Those that have been opened, in the order of their locations.
  std::vector<FileBytes> opened() const;

 private:
  std::string model_path_;
  bool maps_;
  int threads_;
  int64_t room_;  // For files that are read.
  std::map<std::string_view, FileBytes> files_;
};

}  // namespace marquet::onnx
