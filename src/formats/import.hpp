#pragma once

// What the importers take and give. Nothing after them knows the file format.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/file_bytes.hpp"
#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet {

struct ImportOptions {
  Limits limits;
  std::string signature;
  // The backends' own operators, by the file's name ("domain.Name" in ONNX). Returns null for others.
  std::function<const OpDef*(std::string_view)> custom_op;
  bool map_external_data = false;
  int threads = 1;  // For reading external data.
  std::map<std::string, Shape> shapes{};
  std::string member{};
};

// By name, the overridable inputs that a caller feeds. Each becomes an input of the graph. One with a value
// here is that constant all the same, for operators that need one.
using Overrides = std::map<std::string, ConstantPtr>;

// An input or output as the caller knows it.
struct Port {
  std::string name;
  TensorType declared;                  // By the file. An output's may be vague or wrong, and binds nothing.
  std::vector<std::string> axis_names;  // One per axis, or none.
  // The file's sizes where `declared` leaves them open, as TFLite has; explain and bench use them. Or none.
  Shape usual_shape;
  std::vector<std::string> labels{};
};

struct ImportedModel {
  std::string format;  // Such as "ONNX opset 17" or "TFLite".
  Graph graph;
  std::vector<Port> inputs;  // One for each of the graph's.
  std::vector<Port> outputs;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> signatures;
  // Set if there are any. It imports another signature from the same bytes, on the same constants.
  std::function<ImportedModel(const std::string&)> with_signature;
  // For the graph's first states, the names that the other signatures know them by.
  std::vector<std::string> variables;
  std::vector<std::string> carried;                // The inputs that the states after those were made from.
  std::map<std::string, int64_t> operator_counts;  // By the file's names.
  // One line for each operator or feature that can't be run, with the reason. An importer goes on to find
  // them all. If there are any, `graph` may be incomplete, but the rest is filled in.
  std::vector<std::string> unsupported;
  std::vector<FileBytes> files;  // The model's own, then its external data.

  // Inputs that have a value in the file. They are constants of `graph`, so that weights can be packed and
  // shapes are known. If there are any, `with_overrides` imports the same bytes again, on the same constants.
  std::vector<Port> overridable;
  std::function<ImportedModel(const Overrides&)> with_overrides;
};

// Reads the file, or maps it if the options say so.
FileBytes open_model_file(const std::string& path, const Options& options);

// Tells the format by content, opens a bundle, and names what a foreign file is. Errors start with the file's
// path.
ImportedModel import_model(const FileBytes& file, const ImportOptions& options);

ImportedModel import_armnn(const FileBytes& file, const ImportOptions& options);
ImportedModel import_onnx(const FileBytes& file, const ImportOptions& options);
ImportedModel import_tflite(const FileBytes& file, const ImportOptions& options);

}  // namespace marquet
