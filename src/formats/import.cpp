#include "formats/import.hpp"

#include <algorithm>

#include "base/message.hpp"
#include "base/os/cores.hpp"
#include "formats/bundle.hpp"
#include "formats/file_kinds.hpp"
#include "formats/input_shapes.hpp"

namespace marquet {
namespace {

// ONNX has no signature, so a file is taken for it unless it is known to be something else.
void refuse_foreign(const std::string& place, std::span<const std::byte> bytes) {
  const std::string prefix = place.empty() ? "" : place + ": ";
  require(!bytes.empty(), "{}the file is empty", prefix);
  const std::string_view foreign = foreign_kind(bytes);
  require(foreign.empty(), "{}the file is not an ONNX, TFLite or Arm NN model: it is {}", prefix, foreign);
}

template <class Read>
auto at(const std::string& place, Read read) try {
  return read();
} catch (const Error& error) {
  if (place.empty()) throw;
  fail(fault_of(error), "{}: {}", place, error.what());
}

ImportedModel import_file(const FileBytes& file, const ImportOptions& options) {
  const auto importer = is_tflite(file.bytes)  ? import_tflite
                        : is_armnn(file.bytes) ? import_armnn
                                               : import_onnx;
  ImportedModel model =
      import_with_shapes([&](const ImportOptions& given) { return importer(file, given); }, options);
  model.files.insert(model.files.begin(), file);
  return model;
}

// A shape holds for another signature's input if the file gives both the same name and shape.
ImportedModel import_signature(const FileBytes& file, ImportOptions options, const std::string& name) {
  const std::map<std::string, Shape> shapes = std::exchange(options.shapes, {});
  const std::vector<Port> first = shapes.empty() ? std::vector<Port>() : import_tflite(file, options).inputs;
  options.signature = name;
  for (const Port& port : shapes.empty() ? first : import_tflite(file, options).inputs) {
    const auto like = std::ranges::find(first, port.name, &Port::name);
    if (shapes.contains(port.name) && like->declared.shape == port.declared.shape)
      options.shapes.insert(*shapes.find(port.name));
  }
  return import_file(file, options);
}

// `place` starts the errors.
ImportedModel import_at(const std::string& place, const FileBytes& file, const ImportOptions& options) {
  refuse_foreign(place, file.bytes);
  ImportedModel model = at(place, [&] { return import_file(file, options); });
  for (const FileBytes& opened : model.files) opened.seal();
  if (!model.signatures.empty()) {
    model.with_signature = [=](const std::string& name) {
      return at(place, [&] { return import_signature(file, options, name); });
    };
  }
  return model;
}

}  // namespace

FileBytes open_model_file(const std::string& path, const Options& options) {
  return options.map_weights ? FileBytes::map(path)
                             : FileBytes::read(path, options.limits.memory_bytes,
                                               usable_threads(std::max(options.threads, 0)), refuse_foreign);
}

ImportedModel import_model(const FileBytes& file, const ImportOptions& options) {
  if (is_zip(file.bytes)) {
    const BundleMember member =
        at(file.path, [&] { return take_member(file, options.member, options.limits); });
    return import_at(
        formatted("{}{}member {}", file.path, file.path.empty() ? "" : ": ", Quoted{member.name}),
        member.file, options);
  }
  if (!options.member.empty()) {
    refuse_foreign(file.path, file.bytes);
    fail(Fault::kInvalidInput, "member {} was asked for, but {} is not a zip bundle", Quoted{options.member},
         file.path.empty() ? "the model" : file.path);
  }
  return import_at(file.path, file, options);
}

}  // namespace marquet
