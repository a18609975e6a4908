// The files that `run -o` writes. Their names are settled before the first run, so none depends on how
// another run went.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "inputs.hpp"

namespace marquet::cli {

class ResultFiles {
 public:
  // Throws if one of them is a file that the command reads.
  ResultFiles(const Arguments& arguments, const Model& model, const std::vector<Sample>& samples);

  const std::string& folder(size_t sample) const { return folders_[sample]; }
  // `item` is the place in a sequence.
  std::string path(size_t sample, const std::string& output, std::optional<size_t> item) const;
  // For a map, whose values go to path().
  std::string keys_path(size_t sample, const std::string& output) const;

 private:
  std::vector<std::string> files_that_may_be_written(size_t sample, const Model& model) const;

  std::vector<std::string> folders_;
  std::map<std::string, std::string> stems_;  // By output.
};

}  // namespace marquet::cli
