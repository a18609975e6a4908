#include "records.hpp"

#include <algorithm>

#include "armnn/TypesUtils.hpp"
#include "values.hpp"

namespace armnn {

const char* GetLayerTypeAsCString(LayerType type) {
#define X(name) #name,
  return detail::name_among(type, {LIST_OF_LAYER_TYPE});
#undef X
}

namespace detail {
namespace {

using marquet::Attribute;
using Integers = std::vector<int64_t>;

// The enumerations that files number in another order: each number's enumerator.
constexpr DataLayout kLayouts[] = {DataLayout::NHWC, DataLayout::NCHW, DataLayout::NDHWC, DataLayout::NCDHW};
constexpr ResizeMethod kResizeMethods[] = {ResizeMethod::NearestNeighbor, ResizeMethod::Bilinear};
constexpr UnaryOperation kUnaryOperations[] = {
    UnaryOperation::Abs,  UnaryOperation::Rsqrt,      UnaryOperation::Sqrt, UnaryOperation::Exp,
    UnaryOperation::Neg,  UnaryOperation::LogicalNot, UnaryOperation::Log,  UnaryOperation::Sin,
    UnaryOperation::Ceil, UnaryOperation::Floor};
std::span<const DataLayout> numbering(DataLayout) { return kLayouts; }
std::span<const ResizeMethod> numbering(ResizeMethod) { return kResizeMethods; }
std::span<const UnaryOperation> numbering(UnaryOperation) { return kUnaryOperations; }

// In the order of DataType.
constexpr format::ElementType kElementTypes[] = {
    format::ElementType::kFloat16,  format::ElementType::kFloat32,  format::ElementType::kQAsymmU8,
    format::ElementType::kSigned32, format::ElementType::kBoolean,  format::ElementType::kQSymmS16,
    format::ElementType::kQSymmS8,  format::ElementType::kQAsymmS8, format::ElementType::kBFloat16,
    format::ElementType::kSigned64};

format::ElementType element_type(DataType type) {
  if (static_cast<size_t>(type) < std::size(kElementTypes)) return kElementTypes[static_cast<size_t>(type)];
  throw InvalidArgumentException(formatted("{} is not a DataType", static_cast<int>(type)));
}

DataType data_type(format::ElementType type) {
  return static_cast<DataType>(std::ranges::find(kElementTypes, type) - kElementTypes);
}

using Pairs = std::vector<std::pair<unsigned int, unsigned int>>;

template <class Member>
Attribute field_of(const Member& member) {
  if constexpr (std::is_same_v<Member, float>) {
    return double{member};
  } else if constexpr (std::is_same_v<Member, DataType>) {
    return static_cast<int64_t>(element_type(member));
  } else if constexpr (requires { numbering(member); }) {
    return int64_t{std::ranges::find(numbering(member), member) - numbering(member).begin()};
  } else if constexpr (std::is_scalar_v<Member>) {
    return static_cast<int64_t>(member);
  } else if constexpr (std::is_same_v<Member, TensorShape>) {
    return shape_of(member);
  } else if constexpr (std::is_same_v<Member, Pairs>) {
    Integers values;
    for (const auto& [before, after] : member) values.insert(values.end(), {before, after});
    return values;
  } else {
    return Integers(member.begin(), member.end());
  }
}

template <class Member>
void set_member(Member& member, const Attribute& field) {
  if constexpr (std::is_same_v<Member, float>) {
    member = static_cast<float>(std::get<double>(field));
  } else if constexpr (std::is_same_v<Member, DataType>) {
    member = data_type(static_cast<format::ElementType>(std::get<int64_t>(field)));
  } else if constexpr (requires { numbering(member); }) {
    const auto number = static_cast<size_t>(std::get<int64_t>(field));
    if (number >= numbering(member).size())
      throw InvalidArgumentException("a descriptor has an unknown enumerator");
    member = numbering(member)[number];
  } else if constexpr (std::is_scalar_v<Member>) {
    member = static_cast<Member>(std::get<int64_t>(field));
  } else if constexpr (std::is_same_v<Member, TensorShape>) {
    member = throwing<InvalidArgumentException>("a descriptor",
                                                [&] { return armnn_shape(std::get<Integers>(field)); });
  } else if constexpr (std::is_same_v<Member, Pairs>) {
    const auto& values = std::get<Integers>(field);
    member.clear();
    for (size_t i = 0; i + 1 < values.size(); i += 2) member.emplace_back(values[i], values[i + 1]);
  } else if constexpr (std::is_same_v<Member, PermutationVector>) {
    std::vector<unsigned int> axes;
    set_member(axes, field);
    member = PermutationVector(axes.data(), axes.size());
  } else {
    member.assign(std::get<Integers>(field).begin(), std::get<Integers>(field).end());
  }
}

template <class Descriptor>
void write_fields(const Descriptor& descriptor, format::Layer& record) {
  std::apply(
      [field = record.fields.begin()](const auto&... member) mutable {
        ((*field++ = field_of(member)), ...);
        (void)field;
      },
      descriptor.members());
}

template <class Descriptor>
void read_fields(Descriptor& descriptor, const format::Layer& record) {
  std::apply(
      [field = record.fields.begin()](auto&... member) mutable {
        (set_member(member, *field++), ...);
        (void)field;
      },
      descriptor.members());
}

// Concats and splitters keep their views behind functions. The second field is the number of views.
void write_fields(const OriginsDescriptor& descriptor, format::Layer& record) {
  const uint32_t rank = descriptor.GetNumDimensions();
  record.field("concat_axis") = int64_t{descriptor.GetConcatAxis()};
  record.fields[1] = int64_t{descriptor.GetNumViews()};
  record.field("rank") = int64_t{rank};
  for (uint32_t view = 0; view < descriptor.GetNumViews(); ++view)
    std::copy_n(descriptor.GetViewOrigin(view), rank,
                std::back_inserter(std::get<Integers>(record.field("origins"))));
}

void write_fields(const ViewsDescriptor& descriptor, format::Layer& record) {
  write_fields(descriptor.GetOrigins(), record);
  for (uint32_t view = 0; view < descriptor.GetNumViews(); ++view)
    std::copy_n(descriptor.GetViewSizes(view), descriptor.GetNumDimensions(),
                std::back_inserter(std::get<Integers>(record.field("sizes"))));
  record.field("has_axis") = int64_t{descriptor.HasAxis()};
  record.field("axis") = int64_t{descriptor.GetAxis()};
}

template <class Descriptor>
void read_views(Descriptor& descriptor, const format::Layer& record) {
  const int64_t views = std::get<int64_t>(record.fields[1]), rank = record.integer("rank");
  const auto& origins = std::get<Integers>(record.field("origins"));
  if (rank > MaxNumOfTensorDimensions || views * rank != std::ssize(origins))
    throw InvalidArgumentException("each view needs an origin on every axis, of which there are at most 6");
  descriptor = Descriptor(views, rank);
  for (int64_t i = 0; i < std::ssize(origins); ++i)
    descriptor.SetViewOriginCoord(i / rank, i % rank, origins[i]);
}

void read_fields(OriginsDescriptor& descriptor, const format::Layer& record) {
  read_views(descriptor, record);
  descriptor.SetConcatAxis(record.integer("concat_axis"));
}

void read_fields(ViewsDescriptor& descriptor, const format::Layer& record) {
  read_views(descriptor, record);
  const auto& sizes = std::get<Integers>(record.field("sizes"));
  const uint32_t rank = descriptor.GetNumDimensions();
  for (size_t i = 0; rank > 0 && i < sizes.size(); ++i) descriptor.SetViewSize(i / rank, i % rank, sizes[i]);
  if (record.integer("has_axis") != 0) descriptor.SetAxis(static_cast<int32_t>(record.integer("axis")));
}

struct LayerRow {
  LayerType type;
  format::Kind kind;
  void (*write)(const BaseDescriptor&, format::Layer&);
  BaseDescriptor* (*read)(const format::Layer&);
};

template <class Descriptor>
constexpr LayerRow layer_row(LayerType type, format::Kind kind) {
  return {type, kind,
          [](const BaseDescriptor& descriptor, format::Layer& record) {
            write_fields(static_cast<const Descriptor&>(descriptor), record);
          },
          [](const format::Layer& record) -> BaseDescriptor* {
            Descriptor descriptor;
            read_fields(descriptor, record);
            return new Descriptor(descriptor);
          }};
}

#define BARE(name) layer_row<NullDescriptor>(LayerType::name, format::Kind::k##name)
#define DESCRIBED(name) layer_row<name##Descriptor>(LayerType::name, format::Kind::k##name)
constexpr LayerRow kLayerRows[] = {BARE(Addition),
                                   BARE(Cast),
                                   BARE(Constant),
                                   BARE(Dequantize),
                                   BARE(Division),
                                   BARE(Floor),
                                   BARE(GatherNd),
                                   BARE(Input),
                                   BARE(Maximum),
                                   BARE(Merge),
                                   BARE(Minimum),
                                   BARE(Multiplication),
                                   BARE(Output),
                                   BARE(Prelu),
                                   BARE(Quantize),
                                   BARE(QuantizedLstm),
                                   BARE(Rank),
                                   BARE(ReverseV2),
                                   BARE(Shape),
                                   BARE(Subtraction),
                                   BARE(Switch),
                                   DESCRIBED(Activation),
                                   DESCRIBED(ArgMinMax),
                                   DESCRIBED(BatchMatMul),
                                   DESCRIBED(BatchNormalization),
                                   DESCRIBED(BatchToSpaceNd),
                                   DESCRIBED(BroadcastTo),
                                   DESCRIBED(ChannelShuffle),
                                   DESCRIBED(Comparison),
                                   DESCRIBED(Concat),
                                   DESCRIBED(Convolution2d),
                                   DESCRIBED(Convolution3d),
                                   DESCRIBED(DepthToSpace),
                                   DESCRIBED(DepthwiseConvolution2d),
                                   DESCRIBED(DetectionPostProcess),
                                   DESCRIBED(ElementwiseBinary),
                                   DESCRIBED(ElementwiseUnary),
                                   DESCRIBED(Fill),
                                   DESCRIBED(FullyConnected),
                                   DESCRIBED(Gather),
                                   DESCRIBED(InstanceNormalization),
                                   DESCRIBED(L2Normalization),
                                   DESCRIBED(LogicalBinary),
                                   DESCRIBED(LogSoftmax),
                                   DESCRIBED(Lstm),
                                   DESCRIBED(Mean),
                                   DESCRIBED(Normalization),
                                   DESCRIBED(Pad),
                                   DESCRIBED(Permute),
                                   DESCRIBED(Pooling2d),
                                   DESCRIBED(Pooling3d),
                                   DESCRIBED(PreCompiled),
                                   DESCRIBED(QLstm),
                                   DESCRIBED(Reduce),
                                   DESCRIBED(Reshape),
                                   DESCRIBED(Resize),
                                   DESCRIBED(ScatterNd),
                                   DESCRIBED(Slice),
                                   DESCRIBED(Softmax),
                                   DESCRIBED(SpaceToBatchNd),
                                   DESCRIBED(SpaceToDepth),
                                   DESCRIBED(Splitter),
                                   DESCRIBED(Stack),
                                   DESCRIBED(StandIn),
                                   DESCRIBED(StridedSlice),
                                   DESCRIBED(Tile),
                                   DESCRIBED(Transpose),
                                   DESCRIBED(TransposeConvolution2d),
                                   DESCRIBED(UnidirectionalSequenceLstm)};
#undef BARE
#undef DESCRIBED

constexpr LstmTensor kLstmTensors[] = {
    {"input_to_forget", &LstmInputParams::m_InputToForgetWeights},
    {"input_to_cell", &LstmInputParams::m_InputToCellWeights},
    {"input_to_output", &LstmInputParams::m_InputToOutputWeights},
    {"recurrent_to_forget", &LstmInputParams::m_RecurrentToForgetWeights},
    {"recurrent_to_cell", &LstmInputParams::m_RecurrentToCellWeights},
    {"recurrent_to_output", &LstmInputParams::m_RecurrentToOutputWeights},
    {"forget_bias", &LstmInputParams::m_ForgetGateBias},
    {"cell_bias", &LstmInputParams::m_CellBias},
    {"output_bias", &LstmInputParams::m_OutputGateBias},
    {"input_to_input", &LstmInputParams::m_InputToInputWeights},
    {"recurrent_to_input", &LstmInputParams::m_RecurrentToInputWeights},
    {"input_bias", &LstmInputParams::m_InputGateBias},
    {"cell_to_input", &LstmInputParams::m_CellToInputWeights},
    {"cell_to_forget", &LstmInputParams::m_CellToForgetWeights},
    {"cell_to_output", &LstmInputParams::m_CellToOutputWeights},
    {"projection_weights", &LstmInputParams::m_ProjectionWeights},
    {"projection_bias", &LstmInputParams::m_ProjectionBias},
    {"input_norm", &LstmInputParams::m_InputLayerNormWeights},
    {"forget_norm", &LstmInputParams::m_ForgetLayerNormWeights},
    {"cell_norm", &LstmInputParams::m_CellLayerNormWeights},
    {"output_norm", &LstmInputParams::m_OutputLayerNormWeights},
};

// A file's retired kinds have been replaced by now, so each has a row.
const LayerRow& row_for(format::Kind kind) { return *std::ranges::find(kLayerRows, kind, &LayerRow::kind); }

}  // namespace

LayerType type_of(format::Kind kind) { return row_for(kind).type; }

format::Layer record_of(LayerType type, const BaseDescriptor& descriptor, const char* name) {
  const LayerRow& row = *std::ranges::find(kLayerRows, type, &LayerRow::type);
  format::Layer record = format::blank_layer(row.kind);
  record.name = name != nullptr ? name : "";
  row.write(descriptor, record);
  return record;
}

std::shared_ptr<const BaseDescriptor> descriptor_of(const format::Layer& record) {
  return std::shared_ptr<const BaseDescriptor>(row_for(record.kind).read(record));
}

format::Info record_of(const TensorInfo& info) {
  format::Info record{.type = element_type(info.GetDataType()),
                      .scales = {info.GetQuantizationScale()},
                      .offset = info.GetQuantizationOffset()};
  if (info.GetNumDimensions() > 0) record.shape = shape_of(info.GetShape());
  if (info.HasMultipleQuantizationScales()) record.scales = info.GetQuantizationScales();
  if (info.HasPerAxisQuantization())
    record.axis = info.GetQuantizationDim() ? info.GetQuantizationDim().value() : 0;
  return record;
}

TensorInfo tensor_info(const format::Info& record) {
  TensorInfo info(record.shape ? armnn_shape(*record.shape) : TensorShape(Dimensionality::NotSpecified),
                  data_type(record.type));
  info.SetQuantizationScales(record.scales);
  info.SetQuantizationOffset(record.offset);
  if (record.axis) info.SetQuantizationDim(*record.axis);
  return info;
}

format::Weights record_of(const ConstTensor& tensor) {
  if (tensor.GetMemoryArea() == nullptr || !tensor.GetShape().AreAllDimensionsSpecified())
    throw InvalidArgumentException("a constant tensor needs data and a full shape");
  const auto copy = throwing<InvalidArgumentException>("a constant tensor", [&] {
    return std::make_shared<const marquet::Tensor>(marquet::Tensor::copy_of(
        {dtype_of(tensor.GetDataType()), tensor.GetMemoryArea(), shape_of(tensor.GetShape())}));
  });
  return {record_of(tensor.GetInfo()),
          {static_cast<const std::byte*>(copy->address()), static_cast<size_t>(copy->bytes())},
          copy};
}

ConstTensor tensor_of(const format::Weights& record) {
  TensorInfo info = tensor_info(record.info);
  info.SetConstant();
  return {info, record.bytes.data()};
}

std::span<const LstmTensor> lstm_tensors() { return kLstmTensors; }

}  // namespace detail
}  // namespace armnn
