#include <bit>
#include <cmath>
#include <utility>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/float16/multiplier.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/matmul/matmul_step.hpp"
#include "backends/cpu/matmul/product_operands.hpp"
#include "backends/cpu/matmul/typed_multipliers.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet::cpu {
namespace {

using Kind = FusedOp::Kind;
using Role = MatMulRecipe::Role;

// The choices of a step that depend on sizes. Each is a guard only where it made a difference, and with one
// matrix of constant weights and no batch, none does.
class Guards {
 public:
  enum Condition : uint8_t {
    kFewRows,       // Too few to repay packing b.
    kFewPanels,     // Reading a's depth with a stride costs less than transposing it first.
    kShortMatrix,   // Large weights would be read again for every few rows.
    kTinyMatrices,  // There are many, and starting each would take longer than multiplying it.
    kWideRight,     // Its packing would leave the cache before the few rows had read it.
    kConditions,
  };

  explicit Guards(int64_t panel) : panel_(panel) {}

  bool choose(Condition condition, const MatMulSizes& sizes) {
    return *(chosen_[condition] = is_met(condition, sizes));
  }

  bool hold(const MatMulSizes& sizes) const {
    for (int condition = 0; condition < kConditions; ++condition) {
      if (chosen_[condition] == !is_met(static_cast<Condition>(condition), sizes)) return false;
    }
    return true;
  }

 private:
  bool is_met(Condition condition, const MatMulSizes& sizes) const {
    constexpr int64_t kMostVectorRows = 2;
    constexpr int64_t kMostStridedPanels = 4;
    if (condition == kTinyMatrices) return are_tiny(sizes);
    if (condition == kWideRight) return is_wide(sizes);
    if (condition == kFewRows) return sizes.rows_per_b <= kMostVectorRows;
    return condition == kFewPanels ? sizes.columns <= kMostStridedPanels * panel_
                                   : sizes.rows < kLeastBlockRows;
  }

  static bool is_wide(const MatMulSizes& sizes) {
    constexpr int64_t kLeastColumns = 64;
    return sizes.rows_per_b <= kTileRows && sizes.columns >= kLeastColumns &&
           sizes.depth * sizes.columns > cache_sizes().l2 / int64_t{sizeof(float)};
  }

  static bool are_tiny(const MatMulSizes& sizes) {
    constexpr int64_t kLeastMatrices = 16;
    // Of multiply-adds on four columns, or on the one to three that are left over.
    constexpr double kMostSteps = 128;
    constexpr int64_t kMostDotDepth = 1024;
    if (sizes.b_matrices < kLeastMatrices) return false;
    if (sizes.rows_per_b == 1 && sizes.columns == 1) return sizes.depth <= kMostDotDepth;
    const int64_t strips = sizes.columns / 4 + sizes.columns % 4;
    return static_cast<double>(sizes.rows_per_b) * static_cast<double>(sizes.depth * strips) <= kMostSteps;
  }

  int64_t panel_;
  std::array<std::optional<bool>, kConditions> chosen_;
};

// An operand that is contiguous along `inner` and free along the other axes.
Operand along(const Lowering& lowering, ValueId value, int inner) {
  const int rank = lowering.type(value).rank();
  return {.value = value, .order = with_inside({}, rank, axis_bit(inner)), .strided = ~axis_bit(inner)};
}

// Of a matrix's two axes, the one that its writer puts further in, unless it has a single element.
int inner_axis(const Lowering& lowering, ValueId value, const MatrixAxes& axes) {
  const Shape& shape = lowering.type(value).shape;
  const Order order = lowering.order(value);
  for (size_t place = shape.size(); place-- > 0;) {
    if (shape[order[place]] > 1 && (order[place] == axes.row || order[place] == axes.column))
      return order[place];
  }
  return axes.column;
}

bool is_typed(const Lowering& lowering, const Node& node) {
  const DType dtype = lowering.type(node.outputs[0]).dtype;
  const auto is_plain = [&](ValueId value) {
    return value == kNone || (lowering.type(value).dtype == dtype && !lowering.type(value).quantization);
  };
  return node.op == Op::kMatMul && node.text("quantize_input").empty() && has_typed_multipliers(dtype) &&
         is_plain(node.outputs[0]) && std::ranges::all_of(node.inputs, is_plain);
}

// Makes one step. Each lower_ function returns false for what it can't do, and has then added nothing.
class MatMulLowering {
 public:
  MatMulLowering(Lowering& lowering, const Target& target, const ProductGroup& group,
                 const QuantizedEpilogue& result)
      : lowering_(lowering),
        target_(target),
        group_(group),
        node_(lowering.node(group.main())),
        result_(result),
        a_(node_.inputs[0]),
        b_(node_.inputs[1]),
        guards_(gemm_kernels(target.isa).panel) {
    find_axes();
    sizes_ = recipe_->sizes(shape(a_), shape(group_.result));
  }

  bool lower_integers() {
    recipe_->multiplier = integer_multiplier(lowering_, target_, step_, group_, result_, b_matrices());
    return recipe_->multiplier && finish(recipe_->multiplier->weights() != nullptr);
  }

  // For a product that matmul_reads_halves.
  bool lower_halves() {
    recipe_->multiplier = half_multiplier(lowering_, target_, b_matrices(), lowering_.type(a_).dtype,
                                          lowering_.type(group_.result).dtype);
    return read_bias() && finish(true);
  }

  // For float64 and wide integers.
  bool lower_typed() {
    const bool is_constant = lowering_.constant(b_) != nullptr;
    const bool in_place = guards_.choose(Guards::kTinyMatrices, sizes_) ||
                          (!is_constant && (guards_.choose(Guards::kFewRows, sizes_) ||
                                            guards_.choose(Guards::kWideRight, sizes_)));
    return finish_typed(in_place ? in_place_multiplier(target_, lowering_.type(a_).dtype)
                                 : typed_multiplier(lowering_, target_, b_matrices()));
  }

  bool lower_floats() {
    if (is_all_f32(lowering_, node_) && node_.text("quantize_input").empty() &&
        guards_.choose(Guards::kTinyMatrices, sizes_)) {
      return finish_typed(in_place_multiplier(target_, DType::kFloat32));
    }
    const bool constant_b =
        lowering_.constant(b_) != nullptr && (is_f32(lowering_, b_) || lowering_.type(b_).quantization);
    const std::optional<QuantParams> a = quant_params_of(lowering_, a_);
    const std::optional<QuantParams> b = constant_b ? QuantParams{} : quant_params_of(lowering_, b_);
    if (node_.op != Op::kMatMul || !node_.text("quantize_input").empty() || !a || !b || !read_bias())
      return false;
    const bool converts = a->storage != Storage::kFloat32 || result_.params.storage != Storage::kFloat32;
    MultiplierPtr& multiplier = recipe_->multiplier;
    if (constant_b) {
      const bool may_quantize =
          node_.integer("may_quantize_input") != 0 && !converts && b_ == node_.inputs[1];
      multiplier = constant_multiplier(lowering_, target_, b_matrices(), may_quantize);
    } else if (is_all_f32(lowering_, node_) && !recipe_->spreads_residual &&
               guards_.choose(Guards::kFewRows, sizes_)) {
      multiplier = vector_multiplier(target_);
    } else if (is_all_f32(lowering_, node_) && group_.epilogue.empty() && node_.input(2) == kNone &&
               guards_.choose(Guards::kWideRight, sizes_)) {
      multiplier = in_place_multiplier(target_, DType::kFloat32);
    } else {
      multiplier = packing_multiplier(target_, *b);
    }
    if (converts) multiplier = dequantizing_multiplier(target_, multiplier, *a, scaled_as_integers(*a));
    const bool has_lists = recipe_->bias.is_constant() || group_.epilogue.operand(Kind::kActivation) != kNone;
    return finish(constant_b || !has_lists);
  }

 private:
  const Shape& shape(ValueId value) const { return lowering_.type(value).shape; }
  MatrixOperand& operand(Role role) { return recipe_->operands[role]; }

  void describe(Role role, ValueId value, const MatrixAxes& axes) {
    MatrixOperand& described = operand(role);
    described = {.axes = axes, .element_bytes = dtype_size(lowering_.type(value).dtype)};
    for (int axis = 0; axis < axes.batch_rank; ++axis) {
      if (shape(value)[axis] > 1) described.varies |= axis_bit(axis);
    }
  }

  void find_axes() {
    const auto axes_of = [&](ValueId value, const char* flag, MatrixAxes of_vector) {
      const int rank = lowering_.type(value).rank();
      const MatrixAxes plain{.batch_rank = rank - 2, .row = rank - 2, .column = rank - 1};
      return rank == 1                                             ? of_vector
             : node_.op == Op::kMatMul && node_.integer(flag) != 0 ? plain.transposed()
                                                                   : plain;
    };
    MatrixAxes a = axes_of(a_, "transpose_a", {.column = 0});
    MatrixAxes b = axes_of(b_, "transpose_b", {.row = 0});
    MatrixAxes c{.batch_rank = std::max(a.batch_rank, b.batch_rank)};
    int axis = c.batch_rank;
    if (a.row >= 0) c.row = axis++;
    if (b.column >= 0) c.column = axis;
    // A matrix times a column is that column, as a row, times the transposed matrix.
    if ((is_all_f32(lowering_, node_) || is_typed(lowering_, node_)) && size_at(shape(b_), b.column) == 1 &&
        size_at(shape(a_), a.row) > 1) {
      std::swap(a_, b_);
      std::swap(a, b);
      for (MatrixAxes* axes : {&a, &b, &c}) *axes = axes->transposed();
    }
    describe(Role::kA, a_, a);
    describe(Role::kB, b_, b);
    describe(Role::kC, group_.result, c);
  }

  WeightMatrices b_matrices() {
    const MatrixAxes& axes = operand(Role::kB).axes;
    return {.value = b_,
            .count = lowering_.type(b_).count() / (sizes_.depth * sizes_.columns),
            .depth = sizes_.depth,
            .columns = sizes_.columns,
            .transposed = axes.row >= 0 && axes.column >= 0 && axes.column < axes.row};
  }

  // The node's own bias is the addend, and nothing is fused.
  bool finish_typed(MultiplierPtr multiplier) {
    recipe_->multiplier = std::move(multiplier);
    group_.cut(Kind::kCast);
    bias_as_residual_ = node_.input(2);
    if (bias_as_residual_ != kNone) {
      const AxisMask varies = varying_axes(shape(bias_as_residual_), lowering_.type(group_.result).rank());
      recipe_->spreads_residual = (varies & axis_bit(operand(Role::kC).axes.column)) == 0;
    }
    return finish(true);
  }

  // A bias that is not one for each column is added as a residual.
  bool read_bias() {
    ValueId bias = node_.input(2) != kNone ? node_.inputs[2] : group_.epilogue.operand(Kind::kBias);
    if (bias != kNone && is_f32(lowering_, bias)) {
      const Shape& result = shape(group_.result);
      // Past the last axis if the result has none for columns, so that only a single value fits.
      const int column =
          operand(Role::kC).axes.column < 0 ? static_cast<int>(result.size()) : operand(Role::kC).axes.column;
      const int own_column = column - (static_cast<int>(result.size()) - lowering_.type(bias).rank());
      const bool has_columns =
          sizes_.columns == 1 || (own_column >= 0 && shape(bias)[own_column] == sizes_.columns);
      if (!varies_only_along(lowering_.graph(), bias, result, column) ||
          (!has_columns && lowering_.constant(bias) == nullptr)) {
        if (result_.params.storage != Storage::kFloat32) return false;
        if (group_.epilogue.find(Kind::kResidual) != nullptr) group_.cut(Kind::kResidual);
        bias_as_residual_ = std::exchange(bias, kNone);
        recipe_->spreads_residual = !has_columns;
      }
    }
    const std::optional<Parameter> list = float_bias(lowering_, step_, bias, sizes_.columns);
    if (list) recipe_->bias = *list;
    return list.has_value();
  }

  // The result's quantisation, with its scale moved as integer kernels would move it.
  QuantizedEpilogue scaled_as_integers(const QuantParams& a) const {
    QuantizedEpilogue result = result_;
    const std::optional<QuantParams> b = integer_params_of(lowering_, b_);
    if (b && a.storage != Storage::kFloat32 && result.params.storage != Storage::kFloat32) {
      const float scale = a.scale * b->scale / product_scale(a.scale, b->scale, result.params);
      if (std::isnormal(scale)) result.params.scale = scale;
    }
    return result;
  }

  // A step with lists by column `resizes` only if its columns can't change.
  bool finish(bool resizes) {
    const Multiplier::Traits& traits = recipe_->multiplier->traits();
    add_factors(traits);
    const FusedOps& epilogue = group_.epilogue;
    ValueId residual = bias_as_residual_;
    for (const Kind kind : {Kind::kResidual, Kind::kSum}) {
      if (residual == kNone) residual = epilogue.operand(kind);
    }
    add_addend(Role::kResidual, residual);
    add_addend(Role::kLateResidual, epilogue.operand(Kind::kLateResidual));
    recipe_->activation = epilogue.activation();
    recipe_->slopes =
        Parameter::vector(lowering_, step_, epilogue.operand(Kind::kActivation), sizes_.columns);
    recipe_->threads = target_.threads;
    step_.outputs = {keep_rows_even(output(), Role::kC)};
    if (traits.overwrites_residual && residual != kNone && shape(residual) == shape(group_.result))
      step_.in_place.emplace_back(operand(Role::kResidual).index, 0);
    step_.nodes = group_.nodes;
    const std::shared_ptr<const MatMulRecipe> recipe = recipe_;
    if (resizes) {
      step_.resize = [recipe, guards = guards_, a = a_, c = group_.result](const Shapes& shapes) {
        const MatMulSizes sizes = recipe->sizes(shapes.of(a), shapes.of(c));
        return guards.hold(sizes) ? make_matmul_kernel(recipe, sizes) : SizedKernel{};
      };
    }
    SizedKernel sized = make_matmul_kernel(recipe, sizes_);
    step_.scratch_bytes = sized.scratch_bytes;
    return add_step(lowering_, std::move(step_), traits.name, traits.isa, std::move(sized.kernel));
  }

  void add_input(Role role, const Operand& input) {
    operand(role).index = static_cast<int>(step_.inputs.size());
    step_.inputs.push_back(input);
  }

  void add_factors(const Multiplier::Traits& traits) {
    const MatrixAxes& a = operand(Role::kA).axes;
    const MatrixAxes& b = operand(Role::kB).axes;
    const int given = inner_axis(lowering_, a_, a);
    const bool strided =
        given != a.column && traits.reads_strided_depth && guards_.choose(Guards::kFewPanels, sizes_);
    add_input(Role::kA, keep_rows_even(along(lowering_, a_, strided ? given : a.column), Role::kA));
    if (recipe_->multiplier->weights() != nullptr) {
      recipe_->packed_b_strides = row_major_strides(std::span(shape(b_)).first(b.batch_rank));
    } else {
      add_input(Role::kB,
                along(lowering_, b_, traits.reads_strided_columns ? inner_axis(lowering_, b_, b) : b.column));
    }
  }

  // A value that is broadcast to the result.
  void add_addend(Role role, ValueId value) {
    if (value == kNone) return;
    const MatrixAxes& c = operand(Role::kC).axes;
    const int missing = lowering_.type(group_.result).rank() - lowering_.type(value).rank();
    const auto own = [&](int axis) {
      return axis >= missing && shape(value)[axis - missing] > 1 ? axis - missing : -1;
    };
    describe(role, value,
             {.batch_rank = std::max(c.batch_rank - missing, 0), .row = own(c.row), .column = own(c.column)});
    add_input(role, keep_rows_even(along(lowering_, value, operand(role).axes.column), role));
  }

  // Lays the result out so that a Transpose after it, such as the one that joins attention heads, is
  // row-major.
  Operand output() {
    const int column = operand(Role::kC).axes.column;
    Operand result = along(lowering_, group_.result, column);
    const Node* next = only_reader(lowering_, group_.result);
    if (next != nullptr && next->op == Op::kTranspose && recipe_->multiplier->weights() == nullptr) {
      const Dims permutation = permutation_of(*next, lowering_.type(group_.result).rank());
      if (!permutation.empty() && permutation.back() == column) result.order = Order(permutation);
    }
    return result;
  }

  // Large weights must not be read again for every few rows, so then only one stride of the rows stays free.
  Operand keep_rows_even(Operand given, Role role) {
    const Multiplier& multiplier = *recipe_->multiplier;
    if (multiplier.weights() == nullptr ||
        sizes_.depth * sizes_.columns * multiplier.traits().b_bytes <= cache_sizes().l2 / 2) {
      return given;
    }
    const MatrixOperand& matrix = operand(role);
    AxisMask packed = matrix.varies;
    // Without rows of its own, the innermost batch axis stands in for them.
    if (packed != 0 && size_at(shape(given.value), matrix.axes.row) == 1) packed -= std::bit_floor(packed);
    if (packed != 0 && guards_.choose(Guards::kShortMatrix, sizes_)) given.strided &= ~packed;
    return given;
  }

  Lowering& lowering_;
  const Target& target_;
  ProductGroup group_;
  const Node& node_;
  const QuantizedEpilogue& result_;
  ValueId a_;
  ValueId b_;
  ValueId bias_as_residual_ = kNone;
  std::shared_ptr<MatMulRecipe> recipe_ = std::make_shared<MatMulRecipe>();
  MatMulSizes sizes_;
  Guards guards_;
  Step step_;
};

}  // namespace

bool lower_matmul(Lowering& lowering, const Target& target, const ProductGroup& given) {
  const Node& node = lowering.node(given.main());
  if (lowering.type(node.inputs[0]).count() == 0 || lowering.type(node.inputs[1]).count() == 0) return false;
  if ((is_half(lowering, target, given.input) || is_half(lowering, target, given.result)) &&
      matmul_reads_halves(lowering, given))
    return MatMulLowering(lowering, target, given, {}).lower_halves();
  if (is_typed(lowering, node)) return MatMulLowering(lowering, target, given, {}).lower_typed();
  ProductGroup group = given;
  const std::optional<QuantizedEpilogue> result = take_quantized_epilogue(lowering, group);
  if (!result) return false;
  return (is_integer(lowering.type(node.inputs[1]).dtype) &&
          MatMulLowering(lowering, target, group, *result).lower_integers()) ||
         MatMulLowering(lowering, target, group, *result).lower_floats();
}

}  // namespace marquet::cpu
