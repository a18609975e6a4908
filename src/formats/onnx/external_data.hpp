#pragma once

#include <map>
#include <string>
#include <string_view>

#include "formats/import.hpp"

namespace marquet::onnx {

// The files beside a model that hold its tensors, each mapped once.
class ExternalFiles {
 public:
  // The path is empty for a model that was given as bytes.
  explicit ExternalFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  // Throws unless the file, with symbolic links followed, lies below the model's folder. A model that is
  // itself a link has two folders, the link's and the target's: that is how a Hugging Face cache is laid out.
  const FileBytes& open(std::string_view location);

 private:
  std::string model_path_;
  std::map<std::string_view, FileBytes> files_;
};

}  // namespace marquet::onnx
