#include <istream>
#include <sstream>

#include "armnnDeserializer/IDeserializer.hpp"
#include "file_forms.hpp"
#include "network.hpp"

namespace armnnDeserializer {
namespace {

using Bindings = std::vector<std::pair<std::string, BindingPointInfo>>;

BindingPointInfo binding_named(const Bindings& bindings, const char* side, const std::string& name) {
  std::string names;
  for (const auto& [own, binding] : bindings) {
    if (own == name) return binding;
    names += " " + armnn::detail::quote(own);
  }
  throw armnn::ParseException(
      marquet::formatted("the network has no {} {}; it has{}", side, armnn::detail::quote(name), names));
}

armnn::detail::format::Network records_in(const std::shared_ptr<const std::string>& file) {
  namespace format = armnn::detail::format;
  format::Network records = format::read_network(std::as_bytes(std::span(*file)), file);
  // Weights in the old layout are copied, and layers may share them.
  size_t copied = 0;
  for (const format::Layer& layer : records.layers) {
    if (layer.kind == format::Kind::kDepthwiseConvolution2d && layer.integer("old_layout") != 0)
      copied += layer.weights.at("weights").bytes.size();
  }
  if (copied > file->size())
    throw marquet::LimitExceeded("its weights repeat to more than the size of the file");
  armnn::detail::make_new(records);
  return records;
}

}  // namespace

armnn::INetworkPtr IDeserializer::read(std::string content) {
  namespace detail = armnn::detail;
  inputs_.clear();
  outputs_.clear();
  // The layers' weights stay in it.
  const auto file = std::make_shared<const std::string>(std::move(content));
  armnn::INetworkPtr result = armnn::INetwork::Create();
  detail::Network& network = detail::Network::of(*result);
  try {
    detail::throwing<armnn::ParseException>("the .armnn file", [&] { network.add_all(records_in(file)); });
  } catch (const armnn::InvalidArgumentException& error) {
    throw armnn::ParseException(marquet::formatted("the .armnn file: {}", error.what()));
  }
  for (const size_t place : network.inputs) {
    const detail::Layer& layer = *network.layers[place];
    inputs_.push_back({layer.record.name, {layer.record.binding, layer.outputs[0].info}});
  }
  for (const size_t place : network.outputs) {
    const detail::Layer& layer = *network.layers[place];
    outputs_.push_back({layer.record.name, {layer.record.binding, layer.inputs[0].GetTensorInfo()}});
  }
  return result;
}

armnn::INetworkPtr IDeserializer::CreateNetworkFromBinary(const std::vector<uint8_t>& content) {
  return read({content.begin(), content.end()});
}

armnn::INetworkPtr IDeserializer::CreateNetworkFromBinary(std::istream& content) {
  if (content.fail()) throw armnn::ParseException("the .armnn file's stream can't be read");
  // Arm NN reads from the start, wherever the stream stands. A pipe is read from where it is.
  content.rdbuf()->pubseekpos(0, std::ios::in);
  std::ostringstream bytes;
  bytes << content.rdbuf();
  return read(std::move(bytes).str());
}

BindingPointInfo IDeserializer::GetNetworkInputBindingInfo(unsigned int, const std::string& name) const {
  return binding_named(inputs_, "input", name);
}

BindingPointInfo IDeserializer::GetNetworkOutputBindingInfo(unsigned int, const std::string& name) const {
  return binding_named(outputs_, "output", name);
}

}  // namespace armnnDeserializer
