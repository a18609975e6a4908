// From the files that the user names to tensors that the model takes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "marquet/model.hpp"
#include "shapes.hpp"

namespace marquet::cli {

using Tensors = std::map<std::string, Tensor>;

struct InputFile {
  std::string input;  // Empty where the user names none.
  std::string path;
};

// The files of one run.
struct Sample {
  std::string title;  // The file that tells it from the other runs; empty if there is just one.
  std::vector<InputFile> files;
};

// One sample, or one for each file of a folder or of several files for the same input.
std::vector<Sample> find_samples(const Model& model, const InputOptions& options);
Tensors read_sample(const Sample& sample, const Model& model, const InputOptions& options);

// All that the command reads.
std::vector<std::string> files_read(const Arguments& arguments, const Model& model);

// The inputs of one run: from the user's files, and seeded random values for the rest.
Tensors read_or_make_inputs(const Model& model, const Arguments& arguments);

// Real zeros, so a quantised input gets its zero point. Strings and maps are empty.
Tensor make_zeros(const TensorInfo& info, const Model& model, const Arguments& arguments);

Bindings bindings_of(const Tensors& tensors);

}  // namespace marquet::cli
