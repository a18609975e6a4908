#pragma once

// The label files that a model's TFLite metadata names, which lie in a zip archive at the end of its file.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace marquet::tflite {

// For each output of the first subgraph, as far as the metadata goes, its labels or none. A model runs
// without labels, so there are also none if the metadata or the archive is damaged.
std::vector<std::vector<std::string>> output_labels(std::span<const std::byte> metadata,
                                                    std::span<const std::byte> file);

}  // namespace marquet::tflite
