#pragma once

// What the importers take and give. Nothing after them knows the file format.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "marquet/options.hpp"

namespace marquet {

// A mapped file, or a copy of a caller's bytes. They start on a 64-byte boundary.
struct FileBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  std::string path;  // Empty for a caller's bytes.

  // Throws InvalidModel, naming the file, unless it is a regular file that can be read.
  static FileBytes map(const std::string& path);
  static FileBytes copy(std::span<const std::byte> bytes);

  // A constant on a part of the bytes, with no copy. Throws unless the part's size matches the shape.
  ConstantPtr constant(std::span<const std::byte> part, DType dtype, Shape shape) const;
};

struct ImportOptions {
  Limits limits;
  std::string signature;
  // The backends' own operators, by the file's name ("domain.Name" in ONNX). Returns null for others.
  std::function<const OpDef*(std::string_view)> custom_op;
};

// An input or output as the caller knows it.
struct Port {
  std::string name;
  TensorType declared;                  // By the file. An output's may be vague or wrong, and binds nothing.
  std::vector<std::string> axis_names;  // One per axis, or none.
  // What a caller that leaves this input out gets; an optional input needs none.
  ConstantPtr fallback;
  // The file's sizes where `declared` leaves them open, as TFLite has; explain and bench use them. Or none.
  Shape usual_shape;
};

struct ImportedModel {
  std::string format;  // Such as "ONNX opset 17" or "TFLite".
  Graph graph;
  std::vector<Port> inputs;  // One for each of the graph's.
  std::vector<Port> outputs;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> signatures;
  std::map<std::string, int64_t> operator_counts;  // By the file's names.
  // One line for each operator or feature that can't be run, with the reason. An importer goes on to find
  // them all. If there are any, `graph` may be incomplete, but the rest is filled in.
  std::vector<std::string> unsupported;
};

// Tells the format by content, and names what a foreign file is. Errors start with the file's path.
ImportedModel import_model(const FileBytes& file, const ImportOptions& options);

ImportedModel import_onnx(const FileBytes& file, const ImportOptions& options);
ImportedModel import_tflite(const FileBytes& file, const ImportOptions& options);

}  // namespace marquet
