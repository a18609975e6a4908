#include "compat/delegate/writer.hpp"

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <map>
#include <set>

#include "compat/common/table_writer.hpp"
#include "compat/delegate/parameters.hpp"
#include "formats/tflite/schema.hpp"
#include "text/format.hpp"

namespace marquet::delegate {
namespace {

namespace schema = tflite::schema;
using flatbuffer::Offset, flatbuffer::TableWriter;

int file_type(int type) {
  constexpr int kUnknownType = 127;
  constexpr int kFirstTypes[] = {kUnknownType, 0, 2, 3, 4, 5, 6, 7, 8, 9, 1};
  return type >= 0 && type < std::ssize(kFirstTypes) ? kFirstTypes[type] : type - 1;
}

// Gives the tensors that a written subgraph uses new indices.
struct Numbering {
  int operator()(int tensor) {
    if (tensor < 0) return -1;
    const auto [entry, is_new] = places.emplace(tensor, order.size());
    if (is_new) order.push_back(tensor);
    return entry->second;
  }
  Indices operator()(Indices tensors) {
    for (int& tensor : tensors) tensor = (*this)(tensor);
    return tensors;
  }

  std::map<int, int> places;
  Indices order;
};

class PartWriter {
 public:
  PartWriter(const Part& part, const std::vector<Form>& inputs) : part_(part), inputs_(inputs) {
    const std::vector<Form> declared = part.declared_inputs();
    is_resized_ = inputs != declared && inputs != fixed(declared);
  }

  TfliteParts::File write() {
    buffers_ = {table().end()};
    Numbering numbering;
    std::vector<Offset> subgraphs(kFirstCalled + part_.graphs.size(), table().end());
    subgraphs[0] = subgraph(*part_.graph, part_.nodes, part_.inputs, part_.outputs, inputs_, numbering);
    for (const int index : called_by(part_.nodes, part_.graphs)) {
      if (index < 0 || index >= std::ssize(part_.graphs)) continue;
      const Graph& graph = part_.graphs[index];
      std::vector<const GraphNode*> nodes;
      nodes.reserve(graph.nodes.size());
      for (const GraphNode& node : graph.nodes) nodes.push_back(&node);
      Numbering own;
      subgraphs[kFirstCalled + index] = subgraph(graph, nodes, graph.inputs, graph.outputs, {}, own);
    }
    namespace fields = schema::signature;
    const std::vector<Offset> signatures{
        table()
            .set(fields::kKey, TfliteParts::kSignature)
            .set(fields::kInputs, names("input", part_.inputs, numbering))
            .set(fields::kOutputs, names("output", part_.outputs, numbering))
            .end(),
        // It stands for the other parts, which may read the variables that this one only writes.
        table().set(fields::kKey, "others").set(fields::kSubgraph, 1).end()};
    builder_.Finish(table()
                        .set(schema::model::kVersion, 3)
                        .set(schema::model::kOperatorCodes, codes_)
                        .set(schema::model::kSubgraphs, subgraphs)
                        .set(schema::model::kBuffers, buffers_)
                        .set(schema::model::kSignatures, signatures)
                        .end(),
                    "TFL3");
    file_.bytes.assign(builder_.GetBufferPointer(), builder_.GetBufferPointer() + builder_.GetSize());
    return std::move(file_);
  }

 private:
  TableWriter table() { return TableWriter(builder_); }

  std::vector<Offset> names(const char* role, const Indices& tensors, Numbering& numbering) {
    std::vector<Offset> entries;
    entries.reserve(tensors.size());
    for (const int tensor : tensors) {
      entries.push_back(table()
                            .set(schema::named_index::kName, formatted("{} tensor {}", role, tensor))
                            .set(schema::named_index::kIndex, numbering(tensor))
                            .end());
    }
    return entries;
  }

  // `forms` are those of the inputs, if there are any.
  Offset subgraph(const Graph& graph, const std::vector<const GraphNode*>& nodes, const Indices& inputs,
                  const Indices& outputs, const std::vector<Form>& forms, Numbering& numbering) {
    TableWriter result = table();
    result.set(schema::subgraph::kInputs, numbering(inputs));
    result.set(schema::subgraph::kOutputs, numbering(outputs));
    std::vector<Offset> operators;
    operators.reserve(nodes.size());
    for (const GraphNode* node : nodes) operators.push_back(operation(*node, numbering));
    std::vector<Offset> tensors;
    // A tensor's quantisation may name further ones.
    for (size_t place = 0; place < numbering.order.size(); ++place) {
      const int index = numbering.order[place];
      if (index >= std::ssize(graph.tensors)) throw InvalidModel("a tensor's scales are missing");
      const GraphTensor& tensor = graph.tensors[index];
      Form form = place < forms.size() ? forms[place] : tensor.form;
      // What the file says of computed tensors held for its own sizes.
      if (is_resized_ && place >= forms.size() && tensor.is_given) std::ranges::fill(form.signature, -1);
      tensors.push_back(write_tensor(tensor, form, numbering));
    }
    return result.set(schema::subgraph::kOperators, operators).set(schema::subgraph::kTensors, tensors).end();
  }

  Offset operation(const GraphNode& node, Numbering& numbering) {
    namespace fields = schema::operation;
    constexpr int kSecondUnion = 1000;
    TableWriter result = table();
    result.set(fields::kCodeIndex, std::ssize(codes_));
    codes_.push_back(table()
                         .set(schema::operator_code::kCode, node.code)
                         .set(schema::operator_code::kVersion, node.version)
                         .set(schema::operator_code::kCustomName, node.custom_name)
                         .end());
    // The importer fails a file in which an output is left out. Such a node is only ever surveyed.
    const auto present = [](Indices tensors) {
      std::erase(tensors, -1);
      return tensors;
    };
    result.set(fields::kInputs, numbering(node.inputs))
        .set(fields::kOutputs, numbering(present(node.outputs)))
        .set(fields::kIntermediates, numbering(present(node.intermediates)))
        .set(fields::kCustomOptions, node.custom_options);
    // With no options the importer refuses this node, where a missing subgraph would fail the whole file.
    const auto exists = [&](int index) { return index >= 0 && index < std::ssize(part_.graphs); };
    if (node.options_kind != 0 && std::ranges::all_of(node.calls, exists)) {
      result.set(node.options_kind < kSecondUnion ? fields::kOptions : fields::kMoreOptions,
                 node.options_kind % kSecondUnion, options(node));
    }
    return result.end();
  }

  Offset options(const GraphNode& node) {
    TableWriter result = table();
    for (const auto& [slot, kind, width, values] : node.options) {
      if (kind == OptionField::kScalar) {
        if (width == 1) result.set(tflite::Scalar<int8_t>{slot}, values[0]);
        if (width == 4) result.set(tflite::Scalar<int32_t>{slot}, values[0]);
        if (width == 8) result.set(tflite::Scalar<int64_t>{slot}, values[0]);
      } else if (kind == OptionField::kText) {
        result.set(tflite::Text{slot}, std::string(values.begin(), values.end()));
      } else if (width == 1) {
        result.set(tflite::List<uint8_t>{slot}, values);
      } else if (width == 4) {
        result.set(tflite::List<int32_t>{slot}, values);
      } else {
        result.set(tflite::List<int64_t>{slot}, values);
      }
    }
    return result.end();
  }

  Offset write_tensor(const GraphTensor& tensor, const Form& form, Numbering& numbering) {
    namespace fields = schema::tensor;
    const abi::Tensor& source = tensor.source;
    TableWriter result = table();
    result.set(fields::kName, source.name == nullptr ? "" : source.name)
        .set(fields::kType, file_type(form.type))
        .set(fields::kShape, form.sizes)
        .set(fields::kShapeSignature, form.signature)
        .set(fields::kHasRank, true)
        .set(fields::kIsVariable, source.is_variable);
    if (source.quantization.type != 0 && source.quantization.parameters != nullptr)
      result.set(fields::kQuantization, quantization(source, numbering));
    if (source.sparsity != nullptr) result.set(fields::kSparsity, sparsity(*source.sparsity));
    if (!tensor.is_constant() || source.data == nullptr) return result.end();

    // The importer reads these in place only from a file, and a copy of a small tensor is aligned.
    constexpr size_t kLeastLent = 4096;
    const std::span bytes(static_cast<const uint8_t*>(source.data), source.bytes);
    if (bytes.size() < kLeastLent || source.sparsity != nullptr || form.type == abi::kString ||
        form.type == abi::kBool) {
      if (builder_.GetSize() + bytes.size() > FLATBUFFERS_MAX_BUFFER_SIZE / 2)
        throw LimitExceeded("its sparse and string constants take more than 1 GiB");
      result.set(fields::kBuffer, std::ssize(buffers_));
      buffers_.push_back(table().set(schema::buffer::kData, bytes).end());
    } else {
      file_.external.push_back(std::as_bytes(bytes));
      result.set(fields::kExternalBuffer, std::ssize(file_.external));
    }
    return result.end();
  }

  Offset quantization(const abi::Tensor& source, Numbering& numbering) {
    namespace fields = schema::quantization;
    const auto [type, parameters] = source.quantization;
    if (type == abi::kAffine) {
      const auto& affine = *static_cast<const abi::AffineQuantization*>(parameters);
      return table()
          .set(fields::kScales, abi::items(affine.scales))
          .set(fields::kZeroPoints, abi::items(affine.zero_points))
          .set(fields::kAxis, affine.axis)
          .end();
    }
    constexpr int kCustomDetails = 1;  // Which the importer refuses.
    if (type != abi::kBlockwise && type != abi::kBlockwiseWithShape)
      return table().set(fields::kDetails, kCustomDetails, table().end()).end();
    const auto* blocks = static_cast<const abi::BlockwiseQuantization*>(parameters);
    TableWriter details = table();
    details.set(schema::blockwise::kScalesTensor, numbering(blocks->scales))
        .set(schema::blockwise::kZeroPointsTensor, numbering(blocks->zero_points))
        .set(schema::blockwise::kBlockSize, blocks->block_size);
    if (type == abi::kBlockwiseWithShape)
      details.set(schema::blockwise::kBlockShape, abi::items(blocks->block_shape));
    return table().set(fields::kDetails, fields::kBlockwise, details.end()).end();
  }

  Offset sparsity(const abi::Sparsity& source) {
    namespace fields = schema::sparse_level;
    constexpr int kOfInt32 = 1;
    const auto list = [&](const abi::IntArray* array) {
      return table().set(tflite::List<int32_t>{0}, abi::items(array)).end();
    };
    std::vector<Offset> levels;
    for (const abi::SparseLevel& level : std::span(source.levels, source.level_count)) {
      TableWriter result = table();
      result.set(fields::kFormat, level.format).set(fields::kDenseSize, level.dense_size);
      if (level.format != 0) {
        result.set(fields::kSegments, kOfInt32, list(level.segments));
        result.set(fields::kIndices, kOfInt32, list(level.indices));
      }
      levels.push_back(result.end());
    }
    return table()
        .set(schema::sparsity::kTraversalOrder, abi::items(source.traversal_order))
        .set(schema::sparsity::kBlockMap, abi::items(source.block_map))
        .set(schema::sparsity::kLevels, levels)
        .end();
  }

  const Part& part_;
  const std::vector<Form>& inputs_;
  bool is_resized_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Offset> codes_;
  std::vector<Offset> buffers_;
  TfliteParts::File file_;
};

}  // namespace

void Part::find_inputs() {
  std::set<int> seen;
  for (const GraphNode* node : nodes) {
    for (const int input : node->inputs) {
      if (input >= 0 && graph->tensors[input].is_given && seen.insert(input).second) inputs.push_back(input);
    }
    for (const int output : node->outputs) {
      if (output >= 0 && seen.insert(output).second && graph->tensors[output].source.is_variable)
        inputs.push_back(output);
    }
  }
}

std::vector<Form> Part::declared_inputs() const {
  std::vector<Form> forms;
  forms.reserve(inputs.size());
  for (const int input : inputs) forms.push_back(graph->tensors[input].form);
  return forms;
}

std::vector<Form> fixed(std::vector<Form> forms) {
  for (Form& form : forms) form.signature = form.sizes;
  return forms;
}

TfliteParts::File write_part(const Part& part, const std::vector<Form>& inputs) {
  return PartWriter(part, inputs).write();
}

}  // namespace marquet::delegate
