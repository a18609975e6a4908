#include "formats/tflite/labels.hpp"

#include <algorithm>

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "formats/bundle.hpp"
#include "formats/tflite/schema.hpp"

namespace marquet::tflite {
namespace {

// Of several languages, the first is the model's own.
std::string_view label_file(const Table& tensor) {
  namespace fields = schema::metadata;
  for (const Table& file : tensor[fields::kTensorFiles]) {
    const int kind = file[fields::kFileKind];
    if (kind == fields::kAxisLabels || kind == fields::kValueLabels) return file[fields::kFileName];
  }
  return {};
}

// An empty line is a class too, unless only such follow it.
std::vector<std::string> lines_of(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  std::vector<std::string> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

}  // namespace

std::vector<std::vector<std::string>> output_labels(std::span<const std::byte> metadata,
                                                    std::span<const std::byte> file) try {
  // For all outputs together. The 21,843 classes of ImageNet-21k take about 0.5 MB.
  int64_t allowance = int64_t{4} << 20;
  if (metadata.empty()) return {};
  // A copy is aligned.
  const std::vector<std::byte> bytes(metadata.begin(), metadata.end());
  Flatbuffer flatbuffer(bytes);
  const std::vector<Table> subgraphs = flatbuffer.root()[schema::metadata::kSubgraphs];
  if (subgraphs.empty()) return {};
  ZipArchive archive(file, check_interruption);
  std::vector<std::vector<std::string>> labels;
  for (const Table& tensor : subgraphs[0][schema::metadata::kOutputs]) {
    labels.emplace_back();
    const std::string_view name = label_file(tensor);
    if (name.empty()) continue;
    const auto entry = std::ranges::find(archive.entries(), name, &ZipArchive::Entry::name);
    allowance -= std::ssize(archive.entries());
    if (allowance < 0) break;
    if (entry == archive.entries().end()) continue;
    const FileBytes text = extract(archive, *entry, allowance);
    labels.back() = lines_of({reinterpret_cast<const char*>(text.bytes.data()), text.bytes.size()});
  }
  return labels;
} catch (const Error&) {
  return {};
}

}  // namespace marquet::tflite
