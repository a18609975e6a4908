#pragma once

// What the TFLite delegate needs from inside the library. The library exports this class for its own delegate
// alone: this header is not installed, and may change in any release.

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "marquet/model.hpp"

namespace marquet {

// Loads parts of one interpreter's graph. Like a file's signatures, they share backends, packed weights and
// resource variables. One thread uses it at a time.
class MARQUET_API TfliteParts {
 public:
  // A TFLite file whose signature kSignature is the part.
  struct File {
    std::vector<uint8_t> bytes;
    // What its tensors' `external_buffer` fields stand for, counting from 1. They are never copied or
    // written, and must stay as they are for as long as a part may run.
    std::vector<std::span<const std::byte>> external;
  };
  static constexpr const char* kSignature = "part";

  struct Verdict {
    std::string kind;     // TFLite's name for the operator.
    std::string refusal;  // Empty if it can run here.
  };

  explicit TfliteParts(const Options& options);
  ~TfliteParts();

  // A verdict for each operator. One that is refused is taken to give what the file declares.
  std::vector<Verdict> survey(const File& file) const;
  // The outputs as inference gives them, whatever the file declares. Nothing is compiled.
  std::vector<TensorInfo> outputs(const File& file) const;
  Model load(const File& file);

  // The inputs and the outputs of each subgraph of any TFLite file, as unchecked tensor indices.
  static std::vector<std::pair<std::vector<int32_t>, std::vector<int32_t>>> ports(
      std::span<const std::byte> file);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace marquet
