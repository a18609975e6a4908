// Each kind of layer, as Arm NN's FlatBuffers schema has had it from 20.08 to 2024, when ScatterNd and
// FloorDiv came. Releases have only ever appended to it.

#include "formats/armnn/network.hpp"

namespace marquet::armnn {
namespace {

constexpr auto kByte = Field::kByte, kInt = Field::kInt, kFloat = Field::kFloat, kUint = Field::kUint,
               kUints = Field::kUints, kInts = Field::kInts, kRows = Field::kRows;
constexpr Field kLayoutLast{"layout", kByte}, kLayoutFirst{"layout", kByte, 1}, kHasBias{"has_bias", kByte};

constexpr Field kActivationFields[] = {{"function", kByte}, {"a", kFloat}, {"b", kFloat}};
constexpr Field kOperationFields[] = {{"operation", kByte}};
constexpr Field kArgMinMaxFields[] = {{"function", kByte}, {"axis", kInt}, {"type", kByte, 3}};
constexpr Field kShuffleFields[] = {{"axis"}, {"groups"}};
// A depthwise layer's `old_layout` says that the weights which it holds are multiplier x channels x height x
// width.
constexpr Field kConvolutionFields[] = {{"left"},
                                        {"right"},
                                        {"top"},
                                        {"bottom"},
                                        {"stride_x"},
                                        {"stride_y"},
                                        {"dilation_x", kUint, 1},
                                        {"dilation_y", kUint, 1},
                                        kHasBias,
                                        kLayoutFirst,
                                        {"old_layout", kByte}};
constexpr Field kConvolution3dFields[] = {{"left"},
                                          {"right"},
                                          {"top"},
                                          {"bottom"},
                                          {"front"},
                                          {"back"},
                                          {"stride_x"},
                                          {"stride_y"},
                                          {"stride_z"},
                                          {"dilation_x", kUint, 1},
                                          {"dilation_y", kUint, 1},
                                          {"dilation_z", kUint, 1},
                                          kHasBias,
                                          {"layout", kByte, 2}};
constexpr Field kTransposeConvolutionFields[] = {
    {"left"},     {"right"}, {"top"},      {"bottom"},           {"stride_x"},
    {"stride_y"}, kHasBias,  kLayoutFirst, {"has_shape", kByte}, {"shape", kUints}};
constexpr Field kFullyConnectedFields[] = {kHasBias, {"transposed", kByte}, {"constant_weights", kByte, 1}};
constexpr Field kBatchMatMulFields[] = {{"transpose_x", kByte}, {"transpose_y", kByte},
                                        {"adjoint_x", kByte},   {"adjoint_y", kByte},
                                        {"layout_x", kByte, 1}, {"layout_y", kByte, 1}};
constexpr Field kPoolingFields[] = {{"function", kByte},
                                    {"left"},
                                    {"right"},
                                    {"top"},
                                    {"bottom"},
                                    {"size_x"},
                                    {"size_y"},
                                    {"stride_x"},
                                    {"stride_y"},
                                    {"rounds_up", kByte},
                                    {"excludes_padding", kByte},
                                    kLayoutLast};
constexpr Field kPooling3dFields[] = {{"function", kByte},
                                      {"left"},
                                      {"right"},
                                      {"top"},
                                      {"bottom"},
                                      {"front"},
                                      {"back"},
                                      {"size_x"},
                                      {"size_y"},
                                      {"size_z"},
                                      {"stride_x"},
                                      {"stride_y"},
                                      {"stride_z"},
                                      {"rounds_up", kByte},
                                      {"excludes_padding", kByte},
                                      kLayoutLast};
constexpr Field kBatchNormalizationFields[] = {{"epsilon", kFloat}, kLayoutLast};
constexpr Field kInstanceNormalizationFields[] = {
    {"gamma", kFloat}, {"beta", kFloat}, {"epsilon", kFloat}, kLayoutLast};
constexpr Field kL2NormalizationFields[] = {kLayoutFirst, {"epsilon", kFloat, 1e-12F}};
constexpr Field kNormalizationFields[] = {{"within", kByte}, {"contrast", kByte}, {"size"},
                                          {"alpha", kFloat}, {"beta", kFloat},    {"k", kFloat},
                                          kLayoutFirst};
constexpr Field kSoftmaxFields[] = {{"beta", kFloat}, {"axis", kInt, -1}};
constexpr Field kLogSoftmaxFields[] = {{"beta", kFloat, 1}, {"axis", kInt, -1}};
constexpr Field kMeanFields[] = {{"axes", kUints}, {"keeps_axes", kByte}};
constexpr Field kReduceFields[] = {{"keeps_axes", kByte}, {"axes", kUints}, {"operation", kByte}};
constexpr Field kResizeFields[] = {{"height"},
                                   {"width"},
                                   {"bilinear", kByte},
                                   kLayoutLast,
                                   {"aligns_corners", kByte},
                                   {"half_pixels", kByte}};
constexpr Field kResizeBilinearFields[] = {
    {"width"}, {"height"}, kLayoutLast, {"aligns_corners", kByte}, {"half_pixels", kByte}};
constexpr Field kShapeFields[] = {{"shape", kUints}};
constexpr Field kPermutationFields[] = {{"axes", kUints}};
constexpr Field kTileFields[] = {{"multiples", kUints}};
constexpr Field kFillFields[] = {{"value", kFloat}};
constexpr Field kGatherFields[] = {{"axis", kInt}};
constexpr Field kScatterFields[] = {
    {"function", kByte}, {"has_input", kByte, 1}, {"axis", kInt}, {"has_axis", kByte}};
constexpr Field kPadFields[] = {{"pads", kUints}, {"value", kFloat}, {"mode", kByte}};
constexpr Field kSliceFields[] = {{"begin", kUints}, {"size", kUints}};
constexpr Field kStridedSliceFields[] = {
    {"begin", kInts},        {"end", kInts},          {"stride", kInts},
    {"begin_mask", kInt},    {"end_mask", kInt},      {"shrink_mask", kInt},
    {"ellipsis_mask", kInt}, {"new_axis_mask", kInt}, kLayoutLast};
constexpr Field kDepthFields[] = {{"block"}, kLayoutLast};
constexpr Field kBatchFields[] = {{"blocks", kUints}, {"margins", kUints}, kLayoutLast};
constexpr Field kConcatFields[] = {{"concat_axis"}, {"inputs"}, {"rank"}, {"origins", kRows}};
constexpr Field kSplitterFields[] = {{"concat_axis"},  {"outputs"},         {"rank"},      {"origins", kRows},
                                     {"sizes", kRows}, {"has_axis", kByte}, {"axis", kInt}};
constexpr Field kStackFields[] = {{"axis"}, {"inputs"}, {"shape", kUints}};
constexpr Field kStandInFields[] = {{"inputs"}, {"outputs"}};
constexpr Field kDetectionFields[] = {{"max_detections"},
                                      {"max_classes_per_detection"},
                                      {"detections_per_class"},
                                      {"nms_score_threshold", kFloat},
                                      {"nms_iou_threshold", kFloat},
                                      {"num_classes"},
                                      {"use_regular_nms", kByte},
                                      {"x_scale", kFloat},
                                      {"y_scale", kFloat},
                                      {"w_scale", kFloat},
                                      {"h_scale", kFloat}};
constexpr Field kLstmFields[] = {{"activation"},
                                 {"cell_clip", kFloat},
                                 {"projection_clip", kFloat},
                                 {"cifg", kByte, 1},
                                 {"peephole", kByte},
                                 {"projection", kByte},
                                 {"layer_norm", kByte},
                                 {"time_major", kByte},
                                 {"input_scale", kFloat},
                                 {"forget_scale", kFloat},
                                 {"cell_scale", kFloat},
                                 {"output_scale", kFloat},
                                 {"hidden_zero_point", kInt},
                                 {"hidden_scale", kFloat}};
constexpr Field kQLstmFields[] = {
    {"cifg", kByte, 1},       {"peephole", kByte},         {"projection", kByte},
    {"layer_norm", kByte},    {"cell_clip", kFloat},       {"projection_clip", kFloat},
    {"input_scale", kFloat},  {"forget_scale", kFloat},    {"cell_scale", kFloat},
    {"output_scale", kFloat}, {"hidden_zero_point", kInt}, {"hidden_scale", kFloat}};

constexpr std::string_view kValue[] = {"value"};
constexpr std::string_view kAnchors[] = {"anchors"};
constexpr std::string_view kWeightsAndBias[] = {"weights", "bias"};
constexpr std::string_view kStatistics[] = {"mean", "variance", "beta", "gamma"};
constexpr std::string_view kLstmWeights[] = {
    "input_to_forget",     "input_to_cell",  "input_to_output", "recurrent_to_forget", "recurrent_to_cell",
    "recurrent_to_output", "forget_bias",    "cell_bias",       "output_bias",         "input_to_input",
    "recurrent_to_input",  "cell_to_input",  "input_bias",      "projection_weights",  "projection_bias",
    "cell_to_forget",      "cell_to_output", "input_norm",      "forget_norm",         "cell_norm",
    "output_norm"};
constexpr std::string_view kQLstmWeights[] = {
    "input_to_forget",     "input_to_cell",  "input_to_output",    "recurrent_to_forget", "recurrent_to_cell",
    "recurrent_to_output", "forget_bias",    "cell_bias",          "output_bias",         "input_to_input",
    "recurrent_to_input",  "input_bias",     "projection_weights", "projection_bias",     "cell_to_input",
    "cell_to_forget",      "cell_to_output", "input_norm",         "forget_norm",         "cell_norm",
    "output_norm"};
constexpr std::string_view kQuantizedLstmWeights[] = {
    "input_to_input",     "input_to_forget",     "input_to_cell",     "input_to_output",
    "recurrent_to_input", "recurrent_to_forget", "recurrent_to_cell", "recurrent_to_output",
    "input_bias",         "forget_bias",         "cell_bias",         "output_bias"};

// In the order of `Kind`.
constexpr Schema kSchemas[] = {
    {Kind::kActivation, "Activation", 9, 1, 1, kActivationFields},
    {Kind::kAddition, "Addition", 0, 2},
    {Kind::kBatchToSpaceNd, "BatchToSpaceNd", 14, 1, 1, kBatchFields},
    {Kind::kBatchNormalization, "BatchNormalization", 23, 1, 1, kBatchNormalizationFields, 0, kStatistics},
    {Kind::kConstant, "Constant", 12, 0, 1, {}, 0, kValue},
    {Kind::kConvolution2d, "Convolution2d", 7, 1, 1, kConvolutionFields, 1, kWeightsAndBias},
    {Kind::kDepthwiseConvolution2d, "DepthwiseConvolution2d", 8, 1, 1, kConvolutionFields, 1,
     kWeightsAndBias},
    {Kind::kFullyConnected, "FullyConnected", 11, 1, 1, kFullyConnectedFields, 0, kWeightsAndBias},
    {Kind::kInput, "Input", 1, 0},
    {Kind::kMultiplication, "Multiplication", 2, 2},
    {Kind::kOutput, "Output", 3, 1, 0},
    {Kind::kPermute, "Permute", 10, 1, 1, kPermutationFields},
    {Kind::kPooling2d, "Pooling2d", 4, 1, 1, kPoolingFields},
    {Kind::kReshape, "Reshape", 5, 1, 1, kShapeFields},
    {Kind::kSoftmax, "Softmax", 6, 1, 1, kSoftmaxFields},
    {Kind::kSpaceToBatchNd, "SpaceToBatchNd", 13, 1, 1, kBatchFields},
    {Kind::kDivision, "Division", 15, 2},
    {Kind::kMinimum, "Minimum", 16, 2},
    {Kind::kEqual, "Equal", 17, 2},
    {Kind::kMaximum, "Maximum", 18, 2},
    {Kind::kNormalization, "Normalization", 19, 1, 1, kNormalizationFields},
    {Kind::kPad, "Pad", 20, 1, 1, kPadFields},
    {Kind::kRsqrt, "Rsqrt", 21},
    {Kind::kFloor, "Floor", 22},
    {Kind::kGreater, "Greater", 24, 2},
    {Kind::kResizeBilinear, "ResizeBilinear", 25, 1, 1, kResizeBilinearFields},
    {Kind::kSubtraction, "Subtraction", 26, 2},
    {Kind::kStridedSlice, "StridedSlice", 27, 1, 1, kStridedSliceFields},
    {Kind::kGather, "Gather", 28, 2, 1, kGatherFields},
    {Kind::kMean, "Mean", 29, 1, 1, kMeanFields},
    {Kind::kMerger, "Merger", 30, -1, 1, kConcatFields},
    {Kind::kL2Normalization, "L2Normalization", 31, 1, 1, kL2NormalizationFields},
    {Kind::kSplitter, "Splitter", 32, 1, -1, kSplitterFields, 0, {}, Schema::kBeside, 4},
    {Kind::kDetectionPostProcess, "DetectionPostProcess", 33, 2, 4, kDetectionFields, 0, kAnchors},
    {Kind::kLstm, "Lstm", 34, 3, 4, kLstmFields, 7, kLstmWeights, Schema::kInTable},
    {Kind::kQuantizedLstm, "QuantizedLstm", 45, 3, 2, {}, 0, kQuantizedLstmWeights, Schema::kInTable},
    {Kind::kQuantize, "Quantize", 35},
    {Kind::kDequantize, "Dequantize", 36},
    {Kind::kMerge, "Merge", 37, 2},
    {Kind::kSwitch, "Switch", 38, 2, 2},
    {Kind::kConcat, "Concat", 39, -1, 1, kConcatFields},
    {Kind::kSpaceToDepth, "SpaceToDepth", 40, 1, 1, kDepthFields},
    {Kind::kPrelu, "Prelu", 41, 2},
    {Kind::kTransposeConvolution2d, "TransposeConvolution2d", 42, 1, 1, kTransposeConvolutionFields, 2,
     kWeightsAndBias},
    {Kind::kResize, "Resize", 43, 1, 1, kResizeFields},
    {Kind::kStack, "Stack", 44, -1, 1, kStackFields},
    {Kind::kAbs, "Abs", 46},
    {Kind::kArgMinMax, "ArgMinMax", 47, 1, 1, kArgMinMaxFields, 1},
    {Kind::kSlice, "Slice", 48, 1, 1, kSliceFields},
    {Kind::kDepthToSpace, "DepthToSpace", 49, 1, 1, kDepthFields},
    {Kind::kInstanceNormalization, "InstanceNormalization", 50, 1, 1, kInstanceNormalizationFields},
    {Kind::kLogSoftmax, "LogSoftmax", 51, 1, 1, kLogSoftmaxFields},
    {Kind::kComparison, "Comparison", 52, 2, 1, kOperationFields},
    {Kind::kStandIn, "StandIn", 53, -1, -1, kStandInFields},
    {Kind::kElementwiseUnary, "ElementwiseUnary", 54, 1, 1, kOperationFields},
    {Kind::kTranspose, "Transpose", 55, 1, 1, kPermutationFields},
    {Kind::kQLstm, "QLstm", 56, 3, 3, kQLstmFields, 0, kQLstmWeights, Schema::kInTable},
    {Kind::kFill, "Fill", 57, 1, 1, kFillFields},
    {Kind::kRank, "Rank", 58},
    {Kind::kLogicalBinary, "LogicalBinary", 59, 2, 1, kOperationFields},
    {Kind::kReduce, "Reduce", 60, 1, 1, kReduceFields},
    {Kind::kCast, "Cast", 61},
    {Kind::kShape, "Shape", 62},
    {Kind::kUnidirectionalSequenceLstm, "UnidirectionalSequenceLstm", 63, 3, 3, kLstmFields, 6, kLstmWeights,
     Schema::kInTable},
    {Kind::kChannelShuffle, "ChannelShuffle", 64, 1, 1, kShuffleFields},
    {Kind::kConvolution3d, "Convolution3d", 65, 1, 1, kConvolution3dFields},
    {Kind::kPooling3d, "Pooling3d", 66, 1, 1, kPooling3dFields},
    {Kind::kGatherNd, "GatherNd", 67, 2},
    {Kind::kBatchMatMul, "BatchMatMul", 68, 2, 1, kBatchMatMulFields},
    {Kind::kElementwiseBinary, "ElementwiseBinary", 69, 2, 1, kOperationFields},
    {Kind::kReverseV2, "ReverseV2", 70, 2},
    {Kind::kTile, "Tile", 71, 1, 1, kTileFields},
    {Kind::kScatterNd, "ScatterNd", 72, 3, 1, kScatterFields},
    {Kind::kBroadcastTo, "BroadcastTo", 0, 1, 1, kShapeFields},
    {Kind::kPreCompiled, "PreCompiled", 0, -1, -1, kStandInFields},
};

static_assert([] {
  int number = 0;
  return std::ranges::all_of(kSchemas,
                             [&](const Schema& row) { return static_cast<int>(row.kind) == ++number; });
}());

}  // namespace

const Schema& schema_of(Kind kind) { return kSchemas[static_cast<int>(kind) - 1]; }

}  // namespace marquet::armnn
