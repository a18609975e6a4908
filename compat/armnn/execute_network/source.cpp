#include "source.hpp"

#include <algorithm>
#include <numeric>

#include "armnnDeserializer/IDeserializer.hpp"
#include "armnnOnnxParser/IOnnxParser.hpp"
#include "armnnTfLiteParser/ITfLiteParser.hpp"
#include "files/disk.hpp"
#include "marquet/model.hpp"

namespace marquet::execute_network {
namespace {

using Places = std::vector<size_t>;
using Shapes = std::map<std::string, armnn::TensorShape>;

// Of the model's tensors that `names` asks for, in that order, or else of all.
Places places_of(const std::vector<TensorInfo>& infos, const Names& names, const char* side) {
  Places places(names.empty() ? infos.size() : 0);
  std::iota(places.begin(), places.end(), 0);
  std::string known;
  for (const TensorInfo& info : infos) known += " \"" + info.name + "\"";
  for (const std::string& name : names) {
    places.push_back(std::ranges::find(infos, name, &TensorInfo::name) - infos.begin());
    require(places.back() < infos.size(), "the model has no {} \"{}\"; it has{}", side, name, known);
  }
  return places;
}

Shapes read_shapes(const Flags& flags, const std::vector<TensorInfo>& inputs, const Places& order) {
  const Names texts = flags.list("input-tensor-shape", ':');
  require(texts.empty() || texts.size() == inputs.size(),
          "--input-tensor-shape needs a shape for every input");
  Shapes shapes;
  for (size_t i = 0; i < texts.size(); ++i) {
    std::vector<unsigned int> sizes;
    for (const std::string& size : split(texts[i], ", "))
      sizes.push_back(parse_count(size, "--input-tensor-shape"));
    shapes[inputs[order[i]].name] = armnn::TensorShape(sizes.size(), sizes.data());
  }
  return shapes;
}

armnn::INetworkPtr parse(const std::string& path, const Shapes& shapes) {
  const std::string content = cli::read_file(path);
  if (content.find("TFL3") == 4)
    return armnnTfLiteParser::ITfLiteParser::Create()->CreateNetworkFromBinaryFile(path.c_str());
  // Arm NN writes its files without their identifier.
  if (content.find("ARMN") == 4 || cli::extension(path) == ".armnn") {
    return armnnDeserializer::IDeserializer::Create()->CreateNetworkFromBinary(
        std::vector<uint8_t>(content.begin(), content.end()));
  }
  return armnnOnnxParser::IOnnxParser::Create()->CreateNetworkFromBinaryFile(path.c_str(), shapes);
}

// A network's inputs and outputs, which it shows in the model's order.
struct PortFinder final : armnn::IStrategy {
  void ExecuteStrategy(const armnn::IConnectableLayer* layer, const armnn::BaseDescriptor& /*descriptor*/,
                       const std::vector<armnn::ConstTensor>& /*constants*/, const char* /*name*/,
                       armnn::LayerBindingId id) override {
    if (layer->GetType() == armnn::LayerType::Input)
      inputs.emplace_back(id, layer->GetOutputSlot(0).GetTensorInfo());
    if (layer->GetType() == armnn::LayerType::Output)
      outputs.emplace_back(id, layer->GetInputSlot(0).GetTensorInfo());
  }

  std::vector<armnn::BindingPointInfo> inputs;
  std::vector<armnn::BindingPointInfo> outputs;
};

std::vector<Port> ports_at(const Places& places, const std::vector<TensorInfo>& infos,
                           const std::vector<armnn::BindingPointInfo>& bindings) {
  std::vector<Port> ports;
  for (const size_t place : places) {
    const TensorInfo& info = infos[place];
    Port& port =
        ports.emplace_back(Port{info.name, info.dtype, bindings.at(place).first, bindings[place].second});
    // A .armnn file may leave shapes to be inferred.
    if (port.info.GetShape().AreAllDimensionsSpecified() || std::ranges::count(info.shape, -1) > 0) continue;
    std::vector<unsigned int> sizes(std::max<size_t>(info.shape.size(), 1), 1);
    std::ranges::copy(info.shape, sizes.begin());
    port.info.SetShape(armnn::TensorShape(sizes.size(), sizes.data()));
  }
  return ports;
}

}  // namespace

Source::Source(const Flags& flags) : path(flags.text("model-path")) {
  require(flags.count("subgraph-number", 0) == 0, "only subgraph 0 can be run");
  // The reference backend packs no weights.
  const Model model = Model::load(path, {.backends = {"reference"}, .threads = 1});
  files = model.files();
  const Places order = places_of(model.inputs(), flags.list("input-name"), "input");
  require(std::ranges::is_permutation(order, places_of(model.inputs(), {}, "input")),
          "--input-name must name every input once");
  const Shapes shapes = read_shapes(flags, model.inputs(), order);
  network = parse(path, shapes);
  PortFinder found;
  network->ExecuteStrategy(found);
  inputs = ports_at(order, model.inputs(), found.inputs);
  outputs = ports_at(places_of(model.outputs(), {}, "output"), model.outputs(), found.outputs);
  shown = ports_at(places_of(model.outputs(), flags.list("output-name"), "output"), model.outputs(),
                   found.outputs);
  for (const Port& port : inputs) {
    require(shapes.empty() || shapes.at(port.name) == port.info.GetShape(),
            "--input-tensor-shape differs from the model's shape for \"{}\"", port.name);
  }
}

}  // namespace marquet::execute_network
