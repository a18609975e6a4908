// The parsers. They learn a model's inputs and outputs and keep its bytes: Optimize does the real load.
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "armnnOnnxParser/IOnnxParser.hpp"
#include "armnnTfLiteParser/ITfLiteParser.hpp"
#include "marquet/model.hpp"
#include "network.hpp"
#include "onnx_text.hpp"

namespace armnn::detail {
namespace {

using Bytes = std::vector<uint8_t>;
using Shapes = std::map<std::string, TensorShape>;
using Parsed = std::shared_ptr<const ParsedModel>;

Bytes read_file(const char* path) {
  if (path == nullptr) throw InvalidArgumentException("the model's path is null");
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "rb"), &std::fclose);
  if (!file) throw FileNotFoundException(std::string(path) + ": " + std::strerror(errno));
  Bytes bytes;
  Bytes piece(size_t{1} << 16);
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
    bytes.insert(bytes.end(), piece.data(), piece.data() + count);
  }
  if (std::ferror(file.get()) != 0) throw ParseException(std::string(path) + ": " + std::strerror(errno));
  return bytes;
}

bool is_fixed(const marquet::TensorInfo& info) {
  return info.has_shape && std::count(info.shape.begin(), info.shape.end(), -1) == 0;
}

// Arm NN's shapes are fixed. TFLite's open sizes are 1; ONNX's, for which `shapes` is not null, must be
// given.
void fix_inputs(std::vector<marquet::TensorInfo>& inputs, const Shapes* shapes) {
  Shapes unused = shapes != nullptr ? *shapes : Shapes();
  for (marquet::TensorInfo& input : inputs) {
    if (const auto given = unused.extract(input.name)) {
      const marquet::Shape sizes = shape_of(given.mapped());
      if (input.has_shape && !fits(input.shape, sizes)) {
        throw marquet::InvalidInput(
            formatted("input {} is {}, not {}", quote(input.name), input.shape, sizes));
      }
      input.shape = sizes;
      input.has_shape = true;
    }
    if (shapes == nullptr) std::replace(input.shape.begin(), input.shape.end(), -1, 1);
    if (!is_fixed(input))
      throw marquet::InvalidInput("input " + quote(input.name) + " has open sizes: give its shape");
  }
  if (!unused.empty()) throw marquet::InvalidInput("there is no input " + quote(unused.begin()->first));
}

// Finds the shapes that the model leaves open, with a run on zeros.
void fix_outputs(std::vector<marquet::TensorInfo>& outputs, const std::vector<marquet::TensorInfo>& inputs,
                 const ParsedModel& parsed) {
  if (std::all_of(outputs.begin(), outputs.end(), is_fixed)) return;
  std::vector<marquet::Tensor> zeros;
  marquet::Bindings bindings;
  for (const marquet::TensorInfo& input : inputs) {
    const marquet::Tensor& tensor = zeros.emplace_back(input.dtype, input.shape);
    std::fill_n(static_cast<char*>(tensor.address()), tensor.bytes(), 0);
    bindings.push_back({input.name, tensor});
  }
  const marquet::Outputs results = parsed.load({}).run(bindings);
  for (marquet::TensorInfo& output : outputs) output.shape = results.at(output.name).shape();
}

// Throws for a type that Arm NN lacks, such as strings and maps.
void check_type(marquet::TensorInfo info) {
  info.shape = {1};
  armnn_info(info);
}

std::vector<Port> ports_of(const std::vector<marquet::TensorInfo>& infos) {
  std::vector<Port> ports;
  ports.reserve(infos.size());
  for (const marquet::TensorInfo& info : infos) {
    ports.push_back({static_cast<LayerBindingId>(ports.size()), info.name, armnn_info(info)});
  }
  return ports;
}

// With a `path`, the model may have external data.
INetworkPtr parse(Parsed& result, const std::string& source, Bytes bytes, const Shapes* shapes,
                  const std::string& path = "") {
  result = nullptr;
  const auto parsed = std::make_shared<ParsedModel>(ParsedModel{source, std::move(bytes), path, {}, {}});
  throwing<ParseException>(source, [&] {
    // The reference backend packs no weights.
    const marquet::Model model = parsed->load({.backends = {"reference"}, .threads = 1});
    if (model.files().size() > 1) {
      parsed->bytes = Bytes();
    } else {
      parsed->path.clear();
    }
    std::vector<marquet::TensorInfo> inputs = model.inputs();
    std::vector<marquet::TensorInfo> outputs = model.outputs();
    // Before any run on zeros, and before open sizes are asked for in vain.
    for (const marquet::TensorInfo& input : inputs) check_type(input);
    for (const marquet::TensorInfo& output : outputs) check_type(output);
    fix_inputs(inputs, shapes);
    parsed->inputs = ports_of(inputs);
    fix_outputs(outputs, inputs, *parsed);
    parsed->outputs = ports_of(outputs);
  });
  INetworkPtr network = INetwork::Create();
  Network::of(*network).stand_for(result = parsed);
  return network;
}

INetworkPtr parse_text(Parsed& result, const std::string& source, std::string_view text,
                       const Shapes& shapes) {
  result = nullptr;
  const std::string bytes = throwing<ParseException>(source, [&] { return onnx_from_text(text); });
  return parse(result, source, {bytes.begin(), bytes.end()}, &shapes);
}

const ParsedModel& subgraph_of(const Parsed& model, size_t subgraph) {
  if (!model) throw ParseException("no model has been parsed");
  if (subgraph != 0) throw ParseException(formatted("only subgraph 0 can be run, not {}", subgraph));
  return *model;
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

template <class Thrown>
BindingPointInfo binding_of(const std::vector<Port>& ports, const char* side, const std::string& name) {
  std::string names;
  for (const Port& port : ports) {
    if (port.name == name) return {port.id, port.info};
    names += " " + quote(port.name);
  }
  throw Thrown(std::string("the model has no ") + side + " " + quote(name) + "; it has" + names);
}

}  // namespace

marquet::Model ParsedModel::load(const marquet::Options& options) const {
  return path.empty() ? marquet::Model::load(std::as_bytes(std::span(bytes)), options)
                      : marquet::Model::load(path, options);
}

}  // namespace armnn::detail

namespace detail = armnn::detail;

namespace armnnTfLiteParser {

armnn::INetworkPtr ITfLiteParser::CreateNetworkFromBinaryFile(const char* path) {
  detail::Bytes content = detail::read_file(path);
  return detail::parse(model_, path, std::move(content), nullptr);
}

armnn::INetworkPtr ITfLiteParser::CreateNetworkFromBinary(const std::vector<uint8_t>& content) {
  return detail::parse(model_, "the model", content, nullptr);
}

std::vector<std::string> ITfLiteParser::GetSubgraphInputTensorNames(size_t subgraph) const {
  return detail::names_of(detail::subgraph_of(model_, subgraph).inputs);
}

std::vector<std::string> ITfLiteParser::GetSubgraphOutputTensorNames(size_t subgraph) const {
  return detail::names_of(detail::subgraph_of(model_, subgraph).outputs);
}

BindingPointInfo ITfLiteParser::GetNetworkInputBindingInfo(size_t subgraph, const std::string& name) const {
  BindingPointInfo binding =
      detail::binding_of<armnn::ParseException>(detail::subgraph_of(model_, subgraph).inputs, "input", name);
  binding.second.SetConstant();  // As Arm NN marks it, for the ConstTensor that will be made from it.
  return binding;
}

BindingPointInfo ITfLiteParser::GetNetworkOutputBindingInfo(size_t subgraph, const std::string& name) const {
  return detail::binding_of<armnn::ParseException>(detail::subgraph_of(model_, subgraph).outputs, "output",
                                                   name);
}

}  // namespace armnnTfLiteParser

namespace armnnOnnxParser {

armnn::INetworkPtr IOnnxParser::CreateNetworkFromBinaryFile(const char* path, const detail::Shapes& shapes) {
  detail::Bytes content = detail::read_file(path);
  std::error_code error;
  // A pipe can't be read again.
  const bool is_file = std::filesystem::is_regular_file(path, error);
  return detail::parse(model_, path, std::move(content), &shapes,
                       is_file ? std::filesystem::absolute(path, error).string() : "");
}

armnn::INetworkPtr IOnnxParser::CreateNetworkFromBinary(const detail::Bytes& content,
                                                        const detail::Shapes& shapes) {
  return detail::parse(model_, "the model", content, &shapes);
}

armnn::INetworkPtr IOnnxParser::CreateNetworkFromTextFile(const char* path, const detail::Shapes& shapes) {
  const detail::Bytes text = detail::read_file(path);
  return detail::parse_text(model_, path, std::string(text.begin(), text.end()), shapes);
}

armnn::INetworkPtr IOnnxParser::CreateNetworkFromString(const std::string& text,
                                                        const detail::Shapes& shapes) {
  if (text.empty()) throw armnn::InvalidArgumentException("the model's text is empty");
  return detail::parse_text(model_, "the model", text, shapes);
}

BindingPointInfo IOnnxParser::GetNetworkInputBindingInfo(const std::string& name) const {
  return detail::binding_of<armnn::InvalidArgumentException>(detail::subgraph_of(model_, 0).inputs, "input",
                                                             name);
}

BindingPointInfo IOnnxParser::GetNetworkOutputBindingInfo(const std::string& name) const {
  return detail::binding_of<armnn::InvalidArgumentException>(detail::subgraph_of(model_, 0).outputs, "output",
                                                             name);
}

}  // namespace armnnOnnxParser
