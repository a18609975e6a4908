#pragma once

// The fields of a TFLite file's frame that Marquet reads. An operator's options stand beside its translation.

#include "formats/flatbuffer.hpp"

namespace marquet::tflite {
using flatbuffer::Child, flatbuffer::Children, flatbuffer::Flatbuffer, flatbuffer::List, flatbuffer::Scalar,
    flatbuffer::Table, flatbuffer::Text, flatbuffer::Union;
}  // namespace marquet::tflite

namespace marquet::tflite::schema {

namespace model {
inline constexpr Scalar<uint32_t> kVersion{0};
inline constexpr Children kOperatorCodes{1}, kSubgraphs{2}, kBuffers{4}, kMetadata{6}, kSignatures{7};
inline constexpr Text kDescription{3};
}  // namespace model

namespace operator_code {
inline constexpr Scalar<int8_t> kShortCode{0};  // All that older files have.
inline constexpr Text kCustomName{1};
inline constexpr Scalar<int32_t> kVersion{2, 1}, kCode{3};
}  // namespace operator_code

namespace subgraph {
inline constexpr Children kTensors{0}, kOperators{3};
inline constexpr List<int32_t> kInputs{1}, kOutputs{2};
}  // namespace subgraph

namespace operation {
inline constexpr Scalar<uint32_t> kCodeIndex{0};
inline constexpr List<int32_t> kInputs{1}, kOutputs{2}, kIntermediates{8};
inline constexpr Union kOptions{3}, kMoreOptions{11};
inline constexpr List<std::byte> kCustomOptions{5};
inline constexpr Scalar<uint64_t> kCustomOptionsOffset{9}, kCustomOptionsSize{10};
}  // namespace operation

namespace tensor {
inline constexpr List<int32_t> kShape{0}, kShapeSignature{7};
inline constexpr Scalar<int8_t> kType{1};
inline constexpr Scalar<uint32_t> kBuffer{2}, kExternalBuffer{10};
inline constexpr Text kName{3};
inline constexpr Child kQuantization{4}, kSparsity{6};
inline constexpr Scalar<bool> kIsVariable{5}, kHasRank{8};
}  // namespace tensor

namespace quantization {
inline constexpr List<float> kScales{2};
inline constexpr List<int64_t> kZeroPoints{3};
inline constexpr Union kDetails{4};
inline constexpr int kBlockwise = 2;
inline constexpr Scalar<int32_t> kAxis{6};
}  // namespace quantization

namespace blockwise {
inline constexpr Scalar<int32_t> kScalesTensor{0}, kZeroPointsTensor{1}, kBlockSize{2};
inline constexpr List<int32_t> kBlockShape{3};
}  // namespace blockwise

namespace sparsity {
inline constexpr List<int32_t> kTraversalOrder{0}, kBlockMap{1};
inline constexpr Children kLevels{2};
}  // namespace sparsity

namespace sparse_level {
inline constexpr Scalar<int8_t> kFormat{0};  // 0 is dense, 1 compressed.
inline constexpr Scalar<int32_t> kDenseSize{1};
inline constexpr Union kSegments{2}, kIndices{4};  // Lists of int32, uint16 or uint8.
}  // namespace sparse_level

namespace buffer {
inline constexpr List<std::byte> kData{0};
// From the file's start, for data after the flatbuffer. Offsets 0 and 1 stand for none.
inline constexpr Scalar<uint64_t> kOffset{1}, kSize{2};
}  // namespace buffer

// An entry of the metadata, with its buffer, or of a signature, with its tensor.
namespace named_index {
inline constexpr Text kName{0};
inline constexpr Scalar<uint32_t> kIndex{1};
}  // namespace named_index

namespace signature {
inline constexpr Children kInputs{0}, kOutputs{1};
inline constexpr Text kKey{2};
inline constexpr Scalar<uint32_t> kSubgraph{4};
}  // namespace signature

// The flatbuffer in the metadata entry TFLITE_METADATA.
namespace metadata {
inline constexpr Children kSubgraphs{3};    // Of the root.
inline constexpr Children kOutputs{3};      // Of a subgraph.
inline constexpr Children kTensorFiles{6};  // Of an output.
inline constexpr Text kFileName{0};
inline constexpr Scalar<int8_t> kFileKind{2};
inline constexpr int kAxisLabels = 2, kValueLabels = 3;
}  // namespace metadata

}  // namespace marquet::tflite::schema
