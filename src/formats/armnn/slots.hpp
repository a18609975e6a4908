#pragma once

// The slots of the tables that frame a .armnn file. Those of the layers follow from their `Schema`.

#include "formats/flatbuffer.hpp"

namespace marquet::armnn::slots {

using flatbuffer::Child, flatbuffer::Children, flatbuffer::List, flatbuffer::Scalar, flatbuffer::Text,
    flatbuffer::Union;

namespace graph {
inline constexpr Children kLayers{0};
inline constexpr List<int32_t> kInputIds{1}, kOutputIds{2};
inline constexpr Child kVersions{3};
}  // namespace graph

namespace versions {
inline constexpr Scalar<uint32_t> kIdsAreBindings{0};  // Otherwise the graph's ids are layers' indices.
inline constexpr Scalar<uint32_t> kNewDepthwiseLayout{1};
inline constexpr Scalar<uint32_t> kWeightsAreInputs{2};
}  // namespace versions

namespace any_layer {
inline constexpr Union kLayer{0};
}  // namespace any_layer

namespace layer {
inline constexpr Child kBase{0}, kDescriptor{1};
}  // namespace layer

// An input's or output's base lies in one of these.
namespace bindable {
inline constexpr Child kBase{0};
inline constexpr Scalar<int32_t> kBinding{1};
}  // namespace bindable

namespace base {
inline constexpr Scalar<uint32_t> kIndex{0}, kLayerType{2};
inline constexpr Text kName{1};
inline constexpr Children kInputs{3}, kOutputs{4};
}  // namespace base

namespace input {
struct Connection {
  uint32_t layer;  // By its index.
  uint32_t slot;
};
inline constexpr Scalar<uint32_t> kIndex{0};
inline constexpr Scalar<Connection> kConnection{1};
inline constexpr Scalar<bool> kIsOverridden{2};
inline constexpr Child kInfo{3};
}  // namespace input

namespace output {
inline constexpr Scalar<uint32_t> kIndex{0};
inline constexpr Child kInfo{1};
}  // namespace output

namespace info {
enum Dimensionality : uint32_t { kUnranked, kRanked, kScalar };
inline constexpr List<uint32_t> kSizes{0};
inline constexpr Scalar<int8_t> kType{1};
inline constexpr Scalar<float> kScale{2, 1};
inline constexpr Scalar<int32_t> kOffset{3};
inline constexpr List<float> kScales{4};
inline constexpr Scalar<uint32_t> kAxis{5}, kDimensionality{6, kRanked};
inline constexpr List<uint8_t> kIsSpecified{7};
}  // namespace info

namespace constant {
inline constexpr Child kInfo{0};
// Members 1 to 4 hold one vector, of elements with 1, 2, 4 and 8 bytes.
inline constexpr Union kData{1};
}  // namespace constant

}  // namespace marquet::armnn::slots
