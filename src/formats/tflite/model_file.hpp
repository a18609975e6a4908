#pragma once

// A TFLite file's subgraphs, tensors and operators as plain data, with every index checked.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/import.hpp"
#include "formats/tflite/parts.hpp"
#include "formats/tflite/schema.hpp"

namespace marquet::tflite {

inline constexpr int kCustomCode = 32;

struct FileTensor {
  std::string name;
  Shape shape;
  // Open where the shape signature is. Wide integers have no quantisation here: converters leave stale
  // scales on shapes and indices, and a bias's scale follows from its operator.
  TensorType type;
  QuantizationPtr scaling;  // As the file has it, whatever the type.
  bool has_rank = false;    // Older files never say so.
  bool variable = false;    // Keeps what an operator writes to it until the next run.
  bool resource = false;    // A handle to a resource variable.
  bool in_blocks = false;   // A constant that is quantised in blocks. Its type is that of the real numbers.
  std::string refusal;      // Why it can't be used, or empty.
  Table table;
};

struct FileOperator {
  int code = 0;
  int version = 1;
  std::string_view custom_name;
  Ints inputs;  // Tensor indices; kNone for one that is left out.
  Ints outputs;
  Ints intermediates;
  std::span<const std::byte> custom_options;
  Table table;

  // The table with this number among the builtin options. Those of the second union count on from 1000.
  Table options(int number) const;
};

struct Subgraph {
  int64_t index = 0;
  std::vector<FileTensor> tensors;
  std::vector<FileOperator> operators;
  Ints inputs;
  Ints outputs;
};

struct Signature {
  using Names = std::vector<std::pair<std::string, int64_t>>;  // With tensor indices, which are unchecked.
  std::string key;
  int64_t subgraph = 0;
  Names inputs;
  Names outputs;
};

class ModelFile {
 public:
  ModelFile(const FileBytes& file, const Limits& limits, ExternalBuffers external);
  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;

  // Read when first asked for.
  const Subgraph& subgraph(int64_t index);
  std::vector<Signature> signatures() const;
  std::map<std::string, std::string> metadata() const;
  // Empty if there is no such entry.
  std::span<const std::byte> metadata_entry(std::string_view name) const;
  // Gives each buffer its owner now, so that later imports of the file have constants on the same bytes.
  void share_buffers() const;

  // Dense. Null if the file has no data for the tensor.
  ConstantPtr constant(const FileTensor& tensor);
  // Counts towards the memory limit.
  Tensor allocate(DType dtype, const Shape& shape);

 private:
  std::span<const std::byte> buffer(int64_t index) const;
  std::span<const std::byte> part(uint64_t offset, uint64_t size) const;
  FileTensor read_tensor(const Table& table, int64_t index) const;
  void read_blocks(FileTensor& tensor, const Subgraph& owner);
  Blocks blocks_of(const FileTensor& tensor, const Table& details, const Subgraph& owner);
  FileOperator read_operator(const Table& table, int64_t tensor_count) const;
  void charge(int64_t bytes);
  ConstantPtr read_constant(const FileTensor& tensor);

  const FileBytes& file_;
  Limits limits_;
  ExternalBuffers external_;
  Flatbuffer flatbuffer_;
  Table root_;
  std::vector<Table> codes_;
  std::vector<Table> buffers_;
  std::vector<Table> subgraph_tables_;
  std::map<int64_t, Subgraph> subgraphs_;
  std::map<const FileTensor*, ConstantPtr> constants_;
  int64_t allocated_ = 0;
  int64_t operator_count_ = 0;
};

// Spreads the stored elements of a sparse tensor over `dense`, which holds zeros.
void densify(const Table& sparsity, std::span<const std::byte> stored, const Tensor& dense);

}  // namespace marquet::tflite
