#include "formats/tflite/model_file.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/dims.hpp"
#include "base/message.hpp"
#include "formats/file_parts.hpp"
#include "formats/tflite/schema.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"
#include "graph/strings.hpp"

namespace marquet::tflite {
namespace {

using enum DType;

// By the file's number.
constexpr DType kElementTypes[] = {kFloat32,  kFloat16,   kInt32,     kUint8,        kInt64,     kString,
                                   kBool,     kInt16,     kComplex64, kInt8,         kFloat64,   kUndefined,
                                   kUint64,   kUndefined, kUndefined, kUint32,       kUint16,    kInt4,
                                   kBfloat16, kInt2,      kUint4,     kFloat8E4M3Fn, kFloat8E5M2};
constexpr int kComplex128Type = 11, kResourceType = 13, kVariantType = 14;

std::string foreign_type_name(int number) {
  switch (number) {
    case kComplex128Type:
      return "complex128 numbers";
    case kResourceType:
      return "a resource handle";
    case kVariantType:
      return "a variant, such as a TensorList";
    default:
      return formatted("elements of the unknown type {}", number);
  }
}

void check_indices(const Ints& indices, int64_t least, int64_t tensor_count) {
  for (const int64_t index : indices) {
    require(index >= least && index < tensor_count, "tensor {} is named, but the subgraph has {} tensors",
            index, tensor_count);
  }
}

// Converters give a channel whose weights are all zero the scale 0.
void lift_zero_scales(std::vector<float>& scales) {
  std::replace(scales.begin(), scales.end(), 0.0F, std::numeric_limits<float>::min());
}

QuantizationPtr read_scaling(const Table& table, const Shape& shape) {
  Quantization scaling{.scales = table[schema::quantization::kScales],
                       .rounding = Quantization::Rounding::kTflite};
  const size_t count = scaling.scales.size();
  if (count == 0 || (count == 1 && scaling.scales[0] == 0)) return nullptr;
  lift_zero_scales(scaling.scales);
  for (const int64_t zero : table[schema::quantization::kZeroPoints]) {
    require(zero == static_cast<int32_t>(zero), "the zero point {} is too large", zero);
    scaling.zero_points.push_back(static_cast<int32_t>(zero));
  }
  if (scaling.zero_points.size() <= 1) {
    scaling.zero_points.assign(count, scaling.zero_points.empty() ? 0 : int32_t{scaling.zero_points[0]});
  }
  // Some converters give a bias the axis of its weights.
  if (count > 1 && shape.size() != 1) scaling.axis = table[schema::quantization::kAxis];
  return std::make_shared<const Quantization>(std::move(scaling));
}

bool is_plain_text(std::string_view text) {
  return std::all_of(text.begin(), text.end(),
                     [](char c) { return (c >= ' ' && c <= '~') || c == '\n' || c == '\r' || c == '\t'; });
}

Signature::Names read_names(const std::vector<Table>& entries) {
  Signature::Names names;
  for (const Table& entry : entries) {
    names.emplace_back(entry[schema::named_index::kName], entry[schema::named_index::kIndex]);
  }
  return names;
}

// The number of strings, then where each starts and where the last ends, then their characters.
std::vector<std::string_view> strings_in(std::span<const std::byte> stored) {
  const auto number = [&](int64_t place) {
    int32_t value = 0;
    require(place < std::ssize(stored) / 4, "its strings are cut off");
    std::memcpy(&value, &stored[4 * place], sizeof(value));
    return value;
  };
  std::vector<std::string_view> texts;
  for (int64_t i = 0, count = number(0); i < count; ++i) {
    const int32_t start = number(1 + i), end = number(2 + i);
    require(start >= 0 && start <= end && end <= std::ssize(stored), "string {} lies outside its buffer", i);
    texts.emplace_back(reinterpret_cast<const char*>(stored.data()) + start, end - start);
  }
  return texts;
}

[[noreturn]] void blame_tensor(const FileTensor& tensor, const Error& error) {
  fail(fault_of(error), "tensor {}: {}", Quoted{tensor.name}, error.what());
}

}  // namespace

Table FileOperator::options(int number) const {
  constexpr int kSecondUnion = 1000;
  return number < kSecondUnion ? table.member(schema::operation::kOptions, number)
                               : table.member(schema::operation::kMoreOptions, number - kSecondUnion);
}

ModelFile::ModelFile(const FileBytes& file, const Limits& limits, ExternalBuffers external)
    : file_(file),
      limits_(limits),
      external_(external),
      flatbuffer_(file.bytes),
      root_(flatbuffer_.root()),
      codes_(root_[schema::model::kOperatorCodes]),
      buffers_(root_[schema::model::kBuffers]),
      subgraph_tables_(root_[schema::model::kSubgraphs]) {
  const uint32_t version = root_[schema::model::kVersion];
  if (version != 3) unsupported("the file has TFLite schema version {}, and only 3 can be read", version);
}

std::span<const std::byte> ModelFile::part(uint64_t offset, uint64_t size) const {
  const size_t total = file_.bytes.size();
  require(offset <= total && size <= total - offset,
          "the file is cut off or damaged: it has {} bytes, but names {} bytes at offset {}", total, size,
          offset);
  return file_.bytes.subspan(offset, size);
}

std::span<const std::byte> ModelFile::buffer(int64_t index) const {
  if (index == 0 && buffers_.empty()) return {};
  require(index < std::ssize(buffers_), "buffer {} is named, but the file has {}", index, buffers_.size());
  const Table& table = buffers_[index];
  const uint64_t offset = table[schema::buffer::kOffset];
  return offset > 1 ? part(offset, table[schema::buffer::kSize]) : table[schema::buffer::kData];
}

FileTensor ModelFile::read_tensor(const Table& table, int64_t index) const {
  namespace fields = schema::tensor;
  FileTensor tensor;
  tensor.table = table;
  tensor.name = table[fields::kName];
  if (tensor.name.empty()) tensor.name = formatted("tensor_{}", index);
  try {
    tensor.shape = table.integers(fields::kShape);
    if (std::ssize(tensor.shape) > std::min<int64_t>(limits_.rank, kMaxRank)) {
      fail(Fault::kLimit, "its rank of {} is above the limit", tensor.shape.size());
    }
    tensor.has_rank = table[fields::kHasRank];
    tensor.variable = table[fields::kIsVariable];
    const int number = table[fields::kType];
    tensor.resource = number == kResourceType;
    const DType dtype =
        number >= 0 && number < std::ssize(kElementTypes) ? kElementTypes[number] : kUndefined;
    if (dtype == kUndefined) tensor.refusal = formatted("holds {}", foreign_type_name(number));
    if (table[fields::kExternalBuffer] > external_.size()) tensor.refusal = "keeps its data in another file";

    tensor.type = TensorType(dtype, tensor.shape);
    const Shape signature = table.integers(fields::kShapeSignature);
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      require(tensor.shape[axis] >= kUnknown, "its shape has the size {}", tensor.shape[axis]);
      if (tensor.shape[axis] == kUnknown) tensor.shape[axis] = 1;
      if (signature.size() == tensor.shape.size() && signature[axis] < 0) tensor.type.shape[axis] = kUnknown;
    }

    const Table quantization = table[fields::kQuantization];
    const int details = quantization.kind(schema::quantization::kDetails);
    if (details != 0 && details != schema::quantization::kBlockwise) {
      tensor.refusal = "is quantised in a custom way, or along several axes";
    } else if (tensor.scaling = read_scaling(quantization, tensor.shape); is_integer(dtype)) {
      if (dtype_size(dtype) <= 2) tensor.type.quantization = tensor.scaling;
      check_quantization(tensor.type);
    }
  } catch (const Error& error) {
    blame_tensor(tensor, error);
  }
  return tensor;
}

// Scales and zero points for blocks along the last axis lie in tensors of their own.
Blocks ModelFile::blocks_of(const FileTensor& tensor, const Table& details, const Subgraph& owner) {
  namespace fields = schema::blockwise;
  Blocks blocks{.codes = read_constant(tensor),
                .axis = static_cast<int>(tensor.shape.size()) - 1,
                .block_size = details[fields::kBlockSize]};
  if (const Ints extents = details.integers(fields::kBlockShape); !extents.empty()) {
    blocks.block_size = extents.back();
    if (element_count(extents) != extents.back()) unsupported("is quantised in blocks over several axes");
  }
  const DType dtype = tensor.type.dtype;
  if (!blocks.codes) unsupported("is quantised in blocks but is not constant");
  if (!is_integer(dtype) || dtype_bits(dtype) > 8) unsupported("holds blocks of {}", dtype);
  require(blocks.block_size > 0, "its block size is {}", blocks.block_size);
  require(blocks.axis >= 0 && blocks.codes->count() > 0, "its shape {} has no blocks", tensor.shape);
  const Shape entries = shape_of_blocks(tensor.shape, blocks.axis, blocks.block_size);
  const auto by_block = [&](int64_t index, std::string_view what) {
    check_indices({index}, 0, std::ssize(owner.tensors));
    const FileTensor& holder = owner.tensors[index];
    const ConstantPtr found = holder.refusal.empty() && !holder.in_blocks ? constant(holder) : nullptr;
    require(found != nullptr, "its blocks' {} are not constant", what);
    require(found->count() == element_count(entries), "there are {} {} for {} blocks", found->count(), what,
            entries);
    return reshaped(found, entries);
  };
  const ConstantPtr scales = by_block(details[fields::kScalesTensor], "scales");
  require(is_float(scales->dtype()), "its scales are {}", scales->dtype());
  blocks.scales = widened(scales);
  require(are_finite(*blocks.scales), "a scale is not a finite number");
  const int64_t index = details[fields::kZeroPointsTensor];
  if (index < 0) return blocks;
  const ConstantPtr zero_points = by_block(index, "zero points");
  require(is_integer(zero_points->dtype()), "its zero points are {}", zero_points->dtype());
  const Ints zeros = integers_of(*zero_points);
  const auto [least, most] = std::ranges::minmax(zeros);
  if (least < static_cast<int64_t>(lowest_of(dtype)) || most > static_cast<int64_t>(highest_of(dtype)))
    unsupported("has zero points outside the range of {}", dtype);
  blocks.zero_point = static_cast<int32_t>(least);
  if (least != most) {
    Tensor narrow = allocate(dtype, entries);
    convert(kInt64, zeros.data(), dtype, narrow.address(), narrow.count());
    blocks.zero_points = std::make_shared<const Constant>(std::move(narrow));
  }
  return blocks;
}

void ModelFile::read_blocks(FileTensor& tensor, const Subgraph& owner) {
  const Table details = tensor.table[schema::tensor::kQuantization].member(schema::quantization::kDetails,
                                                                           schema::quantization::kBlockwise);
  if (!details || !tensor.refusal.empty()) return;
  try {
    constants_[&tensor] = std::make_shared<const Constant>(blocks_of(tensor, details, owner));
    tensor.type = TensorType(kFloat32, tensor.shape);
    tensor.scaling = nullptr;
    tensor.in_blocks = true;
  } catch (const Unsupported& error) {
    tensor.refusal = error.what();
  } catch (const Error& error) {
    blame_tensor(tensor, error);
  }
}

FileOperator ModelFile::read_operator(const Table& table, int64_t tensor_count) const {
  namespace fields = schema::operation;
  const size_t index = table[fields::kCodeIndex];
  require(index < codes_.size(), "operator code {} is named, but the file has {}", index, codes_.size());
  const Table& code = codes_[index];
  const uint64_t offset = table[fields::kCustomOptionsOffset];
  FileOperator op{
      .code = std::max<int>(code[schema::operator_code::kShortCode], code[schema::operator_code::kCode]),
      .version = code[schema::operator_code::kVersion],
      .custom_name = code[schema::operator_code::kCustomName],
      .inputs = table.integers(fields::kInputs),
      .outputs = table.integers(fields::kOutputs),
      .intermediates = table.integers(fields::kIntermediates),
      .custom_options =
          offset > 1 ? part(offset, table[fields::kCustomOptionsSize]) : table[fields::kCustomOptions],
      .table = table};
  check_indices(op.inputs, kNone, tensor_count);
  check_indices(op.outputs, 0, tensor_count);
  check_indices(op.intermediates, 0, tensor_count);
  return op;
}

const Subgraph& ModelFile::subgraph(int64_t index) {
  require(index >= 0 && index < std::ssize(subgraph_tables_), "subgraph {} is named, but the file has {}",
          index, subgraph_tables_.size());
  if (const auto found = subgraphs_.find(index); found != subgraphs_.end()) return found->second;
  const Table& table = subgraph_tables_[index];
  Subgraph result;
  result.index = index;
  const std::vector<Table> operators = table[schema::subgraph::kOperators];
  operator_count_ += std::ssize(operators);
  if (operator_count_ > limits_.nodes) {
    fail(Fault::kLimit, "the model has more operators than the limit of {} nodes", limits_.nodes);
  }
  for (const Table& tensor : table[schema::subgraph::kTensors]) {
    result.tensors.push_back(read_tensor(tensor, std::ssize(result.tensors)));
  }
  for (const Table& op : operators) result.operators.push_back(read_operator(op, std::ssize(result.tensors)));
  result.inputs = table.integers(schema::subgraph::kInputs);
  result.outputs = table.integers(schema::subgraph::kOutputs);
  check_indices(result.inputs, 0, std::ssize(result.tensors));
  check_indices(result.outputs, 0, std::ssize(result.tensors));
  Subgraph& kept = subgraphs_[index] = std::move(result);
  for (FileTensor& tensor : kept.tensors) read_blocks(tensor, kept);
  return kept;
}

std::vector<Signature> ModelFile::signatures() const {
  namespace fields = schema::signature;
  std::vector<Signature> result;
  for (const Table& table : root_[schema::model::kSignatures]) {
    result.push_back({std::string(table[fields::kKey]), table[fields::kSubgraph],
                      read_names(table[fields::kInputs]), read_names(table[fields::kOutputs])});
  }
  return result;
}

std::map<std::string, std::string> ModelFile::metadata() const {
  constexpr size_t kLongestText = 1 << 16;
  std::map<std::string, std::string> result;
  if (const std::string_view text = root_[schema::model::kDescription]; !text.empty()) {
    result["description"] = text;
  }
  for (const auto& [name, index] : read_names(root_[schema::model::kMetadata])) {
    const std::span<const std::byte> bytes = buffer(index);
    std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (text.size() <= kLongestText) text = text.substr(0, text.find_last_not_of('\0') + 1);
    const bool readable = text.size() <= kLongestText && is_plain_text(text);
    result[name] = readable ? std::string(text) : formatted("({} bytes)", bytes.size());
  }
  return result;
}

std::span<const std::byte> ModelFile::metadata_entry(std::string_view name) const {
  for (const auto& [key, index] : read_names(root_[schema::model::kMetadata])) {
    if (key == name) return buffer(index);
  }
  return {};
}

void ModelFile::share_buffers() const {
  for (int64_t index = 0; file_.parts && index < std::ssize(buffers_); ++index)
    file_.parts->reserve(buffer(index));
}

Tensor ModelFile::allocate(DType dtype, const Shape& shape) {
  allocated_ = checked_add(allocated_, checked_mul(element_count(shape), dtype_size(dtype)));
  if (allocated_ > limits_.memory_bytes) {
    fail(Fault::kLimit, "constants and state need {} bytes, above the memory limit of {}", allocated_,
         limits_.memory_bytes);
  }
  Tensor tensor(dtype, shape);
  if (tensor.count() > 0) std::memset(tensor.address(), 0, tensor.bytes());
  return tensor;
}

void ModelFile::charge(int64_t bytes) {
  allocated_ = checked_add(allocated_, bytes);
  if (allocated_ > limits_.memory_bytes) fail(Fault::kLimit, "the constants pass the memory limit");
}

ConstantPtr ModelFile::read_constant(const FileTensor& tensor) {
  const DType dtype = tensor.type.dtype;
  const std::span<const std::byte> stored = buffer(tensor.table[schema::tensor::kBuffer]);
  const int64_t count = element_count(tensor.shape);
  if (const Table sparsity = tensor.table[schema::tensor::kSparsity]) {
    if (dtype_bits(dtype) < 8 || dtype == kBool || dtype == kString)
      unsupported("sparse {} tensors are not supported", dtype);
    Tensor dense = allocate(dtype, tensor.shape);
    densify(sparsity, stored, dense);
    return std::make_shared<const Constant>(std::move(dense));
  }
  if (count == 0) return std::make_shared<const Constant>(allocate(dtype, tensor.shape));
  if (const uint32_t number = tensor.table[schema::tensor::kExternalBuffer]; number != 0) {
    require(number <= external_.size(), "its data is in another file");
    const auto& bytes = external_[number - 1];
    require(dtype != kString && dtype != kBool && bytes->size() == stored_size(dtype, tensor.shape),
            "its {} bytes are not {} {}", bytes->size(), dtype, tensor.shape);
    return std::make_shared<const Constant>(
        dtype, tensor.shape, dtype_bits(dtype) < 8 ? Encoding::kPacked : Encoding::kPlain, bytes);
  }
  if (stored.empty()) return nullptr;
  if (dtype == kString) {
    const std::vector<std::string_view> texts = strings_in(stored);
    require(std::ssize(texts) == count, "its buffer has {} strings, but its shape is {}", texts.size(),
            tensor.shape);
    charge(count * dtype_size(dtype) + characters_of(texts));
    return std::make_shared<const Constant>(string_tensor(texts, tensor.shape));
  }
  const int64_t needed = stored_size(dtype, tensor.shape);
  require(std::ssize(stored) == needed, "its buffer has {} bytes, but {} {} needs {}", stored.size(), dtype,
          tensor.shape, needed);
  // A narrow element may yet be spread to a byte.
  charge(std::max(needed, count));
  return file_.constant(stored, dtype, tensor.shape);
}

ConstantPtr ModelFile::constant(const FileTensor& tensor) {
  ConstantPtr& kept = constants_[&tensor];
  try {
    if (!kept) kept = read_constant(tensor);
  } catch (const Error& error) {
    blame_tensor(tensor, error);
  }
  return kept;
}

}  // namespace marquet::tflite
