#pragma once

// Zip archives that hold models, such as MediaPipe's .task files.

#include <string>

#include "formats/file_bytes.hpp"
#include "formats/zip_archive.hpp"
#include "marquet/options.hpp"

namespace marquet {

// Takes the entry's size from `allowance`, and throws LimitExceeded if that is too small.
FileBytes extract(ZipArchive& archive, const ZipArchive::Entry& entry, int64_t& allowance);

struct BundleMember {
  std::string name;  // One in a bundle within the bundle is "inner.task/model.tflite".
  FileBytes file;    // A copy, under the bundle's path.
};

// The model of this name, or of the only name that ends with "/" and this. An empty name stands for the only
// model. Throws InvalidInput, listing the models, unless there is exactly one such.
BundleMember take_member(const FileBytes& bundle, const std::string& wanted, const Limits& limits);

}  // namespace marquet
