#include "backends/cpu/reduce/axis_step.hpp"

#include <bit>

#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

struct ElementType {
  DType dtype;
  const char* name;
};

// In the order of AxisElement.
constexpr ElementType kElementTypes[] = {{DType::kFloat32, "f32"}, {DType::kFloat64, "f64"},
                                         {DType::kInt32, "i32"},   {DType::kInt64, "i64"},
                                         {DType::kUint8, "u8"},    {DType::kInt8, "i8"}};

bool has_many_short_rows(std::span<const int64_t> shape, AxisMask axes) {
  constexpr int64_t kShortRow = 4;
  constexpr int64_t kManyRows = 64;
  const int64_t length = element_count(collapsed(shape, ~axes));
  return length <= kShortRow && element_count(shape) >= kManyRows * length;
}

}  // namespace

std::optional<AxisElement> axis_element_of(const TensorType& type) {
  if (!type.is_tensor() || type.quantization || type.count() == 0) return std::nullopt;
  const DType dtype = type.dtype == DType::kBool ? DType::kUint8 : type.dtype;
  const auto* found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  if (found == std::end(kElementTypes)) return std::nullopt;
  return static_cast<AxisElement>(found - kElementTypes);
}

std::optional<AxisElement> real_element_of(const Lowering& lowering, const Node& node) {
  const std::optional<AxisElement> element = axis_element_of(lowering.type(node.outputs[0]));
  const auto differs = [&](ValueId value) {
    return value != kNone && axis_element_of(lowering.type(value)) != element;
  };
  if ((element != AxisElement::kFloat32 && element != AxisElement::kFloat64) ||
      std::ranges::any_of(node.inputs, differs))
    return std::nullopt;
  return element;
}

int64_t bytes_of(AxisElement element) { return dtype_size(kElementTypes[static_cast<int>(element)].dtype); }

std::string typed_stem(std::string_view stem, AxisElement element) {
  return formatted("{}_{}", stem, kElementTypes[static_cast<int>(element)].name);
}

AxisMask named_axis(const Lowering& lowering, const Node& node) {
  return axis_bit(normalize_axis(node.integer("axis"), lowering.type(node.inputs[0]).rank()));
}

AxisSetup::AxisSetup(const Lowering& lowering, const Target& target, NodeId id, AxisMask worked,
                     AxisElement type, Way way)
    : input(lowering.node(id).inputs[0]),
      element(type),
      axes(worked),
      order(lowering.order(input)),
      threads(target.threads) {
  const Shape& shape = lowering.type(input).shape;
  const int rank = static_cast<int>(shape.size());
  const auto works_along_rows = [&] { return (axes & axis_bit(innermost_axis(shape, order))) != 0; };
  keeps_axes = lowering.type(lowering.node(id).outputs[0]).rank() == rank;
  if (works_along_rows() && way == Way::kRowsUnlessShort) turns_rows = has_many_short_rows(shape, axes);
  if (turns_rows == true || (works_along_rows() && way == Way::kColumns))
    order = with_inside(order, rank, ~axes);
  along_rows = way != Way::kColumns && works_along_rows();
}

AxisKernel::AxisKernel(const AxisSetup& setup, const Shapes& shapes, double passes)
    : setup_(setup),
      shape_(shapes.of(setup.input)),
      element_bytes_(bytes_of(setup.element)),
      threads_(threads_for(element_count(shape_),
                           passes * static_cast<double>(element_bytes_) / sizeof(float), setup.threads)) {}

bool AxisKernel::fits(const AxisSetup& setup, const Shapes& shapes) {
  return !setup.turns_rows || *setup.turns_rows == has_many_short_rows(shapes.of(setup.input), setup.axes);
}

void AxisKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  Dims output;
  for (int axis = 0, next = 0; axis < std::ssize(shape_); ++axis) {
    output.push_back(setup_.keeps_axes || (setup_.axes & axis_bit(axis)) == 0 ? outputs[0][next++] : 0);
  }
  kept_ = Nest(collapsed(shape_, setup_.axes), setup_.order, {inputs[0], output});
  // Only a reduction has several worked axes, and its result must not keep them from merging.
  const bool reduces = std::popcount(setup_.axes) > 1;
  worked_ = Nest(collapsed(shape_, ~setup_.axes), setup_.order, {inputs[0], reduces ? inputs[0] : output});
}

AxisKernel::Matrix AxisKernel::matrix_of(const Nest::Tile& tile, int64_t first, int64_t most_lines) const {
  const Nest& down = setup_.along_rows ? kept_ : worked_;
  const int64_t lines = std::min(most_lines, tile.columns - first);
  return {.input_offset = kept_.offset(kInput, tile) + first * kept_.column_stride(kInput),
          .output_offset = kept_.offset(kOutput, tile) + first * kept_.column_stride(kOutput),
          .rows = setup_.along_rows ? lines : worked_.columns(),
          .columns = setup_.along_rows ? worked_.columns() : lines,
          .input_stride = down.column_stride(kInput),
          .output_stride = down.column_stride(kOutput),
          .lines = lines};
}

bool add_axis_step(Lowering& lowering, NodeId id, const AxisSetup& setup, std::string_view stem, Isa isa,
                   Resize resize, bool in_place) {
  const Order order =
      without_axes(setup.order, lowering.type(setup.input).rank(), setup.keeps_axes ? 0 : setup.axes);
  Step step{.nodes = {id},
            .inputs = {by_rows(lowering, setup.input, setup.order)},
            .outputs = {by_rows(lowering, lowering.node(id).outputs[0], order)}};
  if (in_place) step.in_place = {{0, 0}};
  return add_step(lowering, std::move(step), stem, isa, std::move(resize));
}

}  // namespace marquet::cpu
