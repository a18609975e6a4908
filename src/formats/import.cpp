#include "formats/import.hpp"

#include <algorithm>

#include "base/message.hpp"
#include "base/os/cores.hpp"

namespace marquet {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view meaning;
};

constexpr Signature kForeignFiles[] = {
    {0, "version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"},
    {0, "/annex/objects/", "a git-annex pointer; `git annex get` fetches the file itself"},
    {0, "PK\x03\x04",
     "a zip archive, as PyTorch checkpoints and .keras and .npz files are; unpack or export the model"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {4, "\0\0\0\0{"sv, "a safetensors file, which holds weights but no graph; export the model to ONNX"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it to TFLite or ONNX"},
    {0, "GGUF", "a GGUF file"},
    {4, "ORTM", "in ONNX Runtime's ORT format; use the .onnx file that it was made from"},
    {4, "ET12", "an ExecuTorch program"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1f\x8b", "a gzip archive; unpack it"},
    {0, "BZh", "a bzip2 archive; unpack it"},
    {0, "\xfd\x37zXZ", "an xz archive; unpack it"},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive; unpack it"},
    {257, "ustar\0"sv, "a tar archive; unpack it"},
    {257, "ustar  \0"sv, "a tar archive; unpack it"},
    {0, "\x89PNG", "a PNG picture"},
    {0, "\xff\xd8\xff", "a JPEG picture"},
    {0, "\177ELF", "a program or a shared library"},
};

// What a text file holds, or nothing for a binary one.
std::string_view kind_of_text(std::string_view start) {
  const auto is_binary = [](unsigned char c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  if (std::any_of(start.begin(), start.end(), is_binary)) return {};
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  if (start.starts_with("<?xml")) return "an XML document";
  if (start.find("ir_version") != std::string_view::npos) return "ONNX as text; save it in binary form";
  if (start.starts_with('<')) return "an HTML page, perhaps saved in place of a download";
  if (start.starts_with('{') || start.starts_with('[')) return "a JSON document";
  return "a text file";
}

// What the file is, if it is known to be no model.
std::string_view foreign_kind(std::string_view start) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  for (const auto& [offset, magic, meaning] : kForeignFiles) {
    if (offset < start.size() && start.substr(offset).starts_with(magic)) return meaning;
  }
  return kind_of_text(start);
}

std::string_view start_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), std::min(bytes.size(), FileBytes::kStartBytes)};
}

bool is_tflite(std::string_view start) { return start.size() >= 8 && start.substr(4, 4) == "TFL3"; }

// ONNX has no signature, so a file is taken for it unless it is known to be something else.
void refuse_foreign(const std::string& path, std::span<const std::byte> bytes) {
  const std::string prefix = path.empty() ? "" : path + ": ";
  require(!bytes.empty(), "{}the file is empty", prefix);
  const std::string_view foreign = is_tflite(start_of(bytes)) ? "" : foreign_kind(start_of(bytes));
  require(foreign.empty(), "{}the file is not an ONNX or TFLite model: it is {}", prefix, foreign);
}

}  // namespace

FileBytes open_model_file(const std::string& path, const Options& options) {
  return options.map_weights ? FileBytes::map(path)
                             : FileBytes::read(path, options.limits.memory_bytes,
                                               usable_threads(std::max(options.threads, 0)), refuse_foreign);
}

ImportedModel import_model(const FileBytes& file, const ImportOptions& options) {
  refuse_foreign(file.path, file.bytes);
  try {
    ImportedModel model =
        is_tflite(start_of(file.bytes)) ? import_tflite(file, options) : import_onnx(file, options);
    model.files.insert(model.files.begin(), file);
    for (const FileBytes& opened : model.files) opened.seal();
    return model;
  } catch (const Error& error) {
    if (file.path.empty()) throw;
    fail(fault_of(error), "{}: {}", file.path, error.what());
  }
}

}  // namespace marquet
