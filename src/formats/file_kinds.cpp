#include "formats/file_kinds.hpp"

#include <algorithm>
#include <cstring>

#include "formats/file_bytes.hpp"

namespace marquet {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view meaning;
};

constexpr std::string_view kPickle =
    "a Python pickle, such as a PyTorch checkpoint or a scikit-learn model; export the model to ONNX";
constexpr std::string_view kGgml =
    "a GGML file, for llama.cpp or whisper.cpp; use an ONNX export of the model";
constexpr std::string_view kTensorRt = "a TensorRT engine; use the .onnx file that it was built from";

constexpr Signature kForeignFiles[] = {
    {0, "version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"},
    {0, "/annex/objects/", "a git-annex pointer; `git annex get` fetches the file itself"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {4, "\0\0\0\0{"sv, "a safetensors file, which holds weights but no graph; export the model to ONNX"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it to TFLite or ONNX"},
    {0, "LITERTLM", "a LiteRT-LM bundle (.litertlm); use the .tflite file that it was built from"},
    {0, "GGUF", "a GGUF file, which holds weights but no graph; use an ONNX export of the model"},
    {0, "lmgg", kGgml},
    {0, "fmgg", kGgml},
    {0, "tjgg", kGgml},
    {4, "ORTM", "in ONNX Runtime's ORT format; use the .onnx file that it was made from"},
    {4, "ET1", "an ExecuTorch program; export the model to ONNX"},
    {4, "FT01", "the weights of an ExecuTorch program; export the model to ONNX"},
    {4, "PTMF", "a PyTorch Mobile model; export it to ONNX"},
    {4, "CIR0", "a Circle model; use the file that it was converted from"},
    {0, "ftrt", kTensorRt},
    {0, "ptrt", kTensorRt},
    {0, "RKNN", "an RKNN model for a Rockchip NPU; use the file that it was compiled from"},
    {0, "\x01HEF", "a program for a Hailo NPU; use the file that it was compiled from"},
    {0, "ML\xefR", "MLIR bytecode, such as a StableHLO program; convert it to TFLite"},
    {0, "7767517", "an ncnn model; use the file that it was converted from"},
    {0, "{L\0\0\0\0\0\0\0\x07learner"sv, "an XGBoost model; convert it to ONNX"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1f\x8b", "a gzip archive; unpack it"},
    {0, "BZh", "a bzip2 archive; unpack it"},
    {0, "\xfd\x37zXZ", "an xz archive; unpack it"},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive; unpack it"},
    {0, "7z\xbc\xaf", "a 7-Zip archive; unpack it"},
    {257, "ustar\0"sv, "a tar archive; unpack it"},
    {257, "ustar  \0"sv, "a tar archive; unpack it"},
    {0, "\x89PNG", "a PNG picture"},
    {0, "\xff\xd8\xff", "a JPEG picture"},
    {0, "\177ELF", "a program or a shared library"},
};

std::string_view start_of(std::span<const std::byte> file) {
  return {reinterpret_cast<const char*>(file.data()), std::min(file.size(), FileBytes::kStartBytes)};
}

// What a text file holds, or nothing for a binary one.
std::string_view kind_of_text(std::string_view start) {
  const auto is_binary = [](unsigned char c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  if (std::any_of(start.begin(), start.end(), is_binary)) return {};
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  const auto has = [&](std::string_view word) { return start.find(word) != std::string_view::npos; };
  if (has("ir_version")) return "ONNX as text; save it in binary form";
  if (start.starts_with('<')) {
    if (has("<net ")) return "an OpenVINO IR model; use the file that it was converted from";
    if (has("<PMML")) return "a PMML document; export the model to ONNX";
    return start.starts_with("<?xml") ? "an XML document"
                                      : "an HTML page, perhaps saved in place of a download";
  }
  if (start.starts_with('{') && has("\"learner\"")) return "an XGBoost model; convert it to ONNX";
  if (start.starts_with('{') && has("\"modelTopology\""))
    return "a TensorFlow.js model; convert it to TFLite";
  if (start.starts_with('{') || start.starts_with('[')) return "a JSON document";
  if (start.starts_with("tree") && has("num_class=")) return "a LightGBM model; convert it to ONNX";
  if (start.starts_with("node {")) return "a TensorFlow graph as text; convert it to TFLite or ONNX";
  return "a text file";
}

// Steps over the fields at the start of a protobuf message. Each call takes one if it has that tag.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  bool number(int field) { return tag(field << 3) && varint() >= 0; }
  // Goes on inside it.
  bool message(int field) { return tag(field << 3 | 2) && varint() > 0; }
  bool text(int field) {
    const int64_t size = tag(field << 3 | 2) ? varint() : -1;
    if (size < 0 || size > std::ssize(rest_)) return false;
    rest_.remove_prefix(size);
    return true;
  }

 private:
  bool tag(int wanted) {
    if (!rest_.starts_with(static_cast<char>(wanted))) return false;
    rest_.remove_prefix(1);
    return true;
  }
  int64_t varint() {
    int64_t value = 0;
    for (int shift = 0; shift < 56 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_[0]);
      rest_.remove_prefix(1);
      value |= int64_t{byte & 0x7f} << shift;
      if (byte < 0x80) return value;
    }
    return -1;
  }

  std::string_view rest_;
};

// ONNX's field 1 is a number, and its field 2 is the producer's name. The others have messages there.
std::string_view kind_of_protobuf(std::string_view start) {
  if (Fields fields(start); fields.number(1) && fields.message(2) && fields.message(1)) {
    Fields input = fields;
    if (input.text(1) && (input.text(2), input.message(3)))
      return "a Core ML model; use the file that it was converted from";
    if (fields.message(2) || fields.text(4)) return "a TensorFlow SavedModel; convert it to TFLite or ONNX";
  }
  if (Fields fields(start); fields.message(1) && fields.text(1)) {
    if (fields.text(2)) return "a TensorFlow graph; convert it to TFLite or ONNX";
    if (start.find("<unk>") != std::string_view::npos) return "a SentencePiece tokeniser";
  }
  return {};
}

}  // namespace

bool is_tflite(std::span<const std::byte> file) {
  return file.size() >= 8 && start_of(file).substr(4, 4) == "TFL3";
}

// Arm NN never writes the identifier that its schema names. Its root table comes first, after nothing but
// padding and its vtable, which has a place for the layers and for two or three more fields. A vtable that
// the root shares with another table lies further on. No protobuf message starts like that.
bool is_armnn(std::span<const std::byte> file) {
  const std::string_view start = start_of(file);
  if (start.size() < 8) return false;
  if (start.substr(4, 4) == "ARMN") return true;
  const auto number = [&](auto value, int64_t at) -> int64_t {
    if (at + sizeof(value) <= start.size()) std::memcpy(&value, &start[at], sizeof(value));
    return value;
  };
  constexpr int64_t kFarthestRoot = 32;
  const int64_t root = number(uint32_t{}, 0);
  if (root < 4 || root > kFarthestRoot || root % 4 != 0) return false;
  const int64_t vtable = root - number(int32_t{}, root);
  if (vtable < 4 || vtable % 2 != 0 ||
      start.find_first_not_of('\0', 4) < static_cast<size_t>(std::min(root, vtable)))
    return false;
  if (vtable + 6 > std::ssize(start)) return vtable > root;
  const int64_t size = number(uint16_t{}, vtable);
  return (size == 10 || size == 12) && number(uint16_t{}, vtable + 4) != 0;
}

bool is_zip(std::span<const std::byte> file) {
  std::string_view start = start_of(file);
  start.remove_prefix(std::min(start.find_first_not_of('\0'), start.size()));
  return !is_tflite(file) && (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06"));
}

std::string_view foreign_kind(std::span<const std::byte> file) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (is_tflite(file) || is_armnn(file) || is_zip(file)) return {};
  std::string_view start = start_of(file);
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  for (const auto& [offset, magic, meaning] : kForeignFiles) {
    if (offset < start.size() && start.substr(offset).starts_with(magic)) return meaning;
  }
  const std::string_view text = kind_of_text(start);
  return text.empty() ? kind_of_protobuf(start) : text;
}

}  // namespace marquet
