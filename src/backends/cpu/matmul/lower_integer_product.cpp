#include <algorithm>
#include <cmath>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantized_epilogue.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "backends/cpu/matmul/integer_product.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

using Quantizes = ProductKernel::Quantizes;

// Each part returns false for what it can't do, and nothing has been added until the last.
class ProductLowering {
 public:
  ProductLowering(Lowering& lowering, const Target& target, NodeId id, ProductGeometry geometry)
      : lowering_(lowering),
        target_(target),
        node_(lowering.node(id)),
        chain_(lowering, id),
        geometry_(std::move(geometry)),
        plain_(is_one_of(node_.op, {Op::kConvInteger, Op::kMatMulInteger})),
        filters_(geometry_.shape.filters) {}

  bool lower() {
    if (!read_input() || !read_weights() || !plan_convolver() || !(plain_ ? take_scaling() : read_scaling()))
      return false;
    ProductKernel& k = *kernel_;
    if (k.finish.params.storage == Storage::kFloat32) {
      take_float_followers();
    } else if (!plain_) {
      take_quantized_followers();
    }
    complete_filter_lists();
    step_.nodes = chain_.nodes();
    ValueId result = chain_.value();
    if (const auto function = find_byte_function(lowering_, result)) {
      step_.nodes.insert(step_.nodes.end(), function->nodes.begin(), function->nodes.end());
      result = function->result;
      k.table = function->table;
    }
    k.output = RowOperand::output(lowering_, step_, result, geometry_.output.order, geometry_.output.inner);
    step_.scratch_bytes = k.plan_scratch();
    const std::string stem =
        cat(!is_one_of(node_.op, {Op::kMatMul, Op::kMatMulInteger}) ? k.convolver->method : "matmul",
            size_of(k.input_storage) == 1 ? "_i8" : "_i16");
    return add_step(lowering_, std::move(step_), stem, k.kernels->isa, std::move(kernel_));
  }

 private:
  // For MatMulInteger and ConvInteger.
  bool read_zero_point(ValueId value, ZeroPoint& zero_point) {
    if (value == kNone) return true;
    if (const std::optional<double> known = scalar_of(lowering_.constant(value))) {
      zero_point.value = static_cast<int32_t>(*known);
    } else {
      zero_point.index = static_cast<int>(step_.inputs.size());
      step_.inputs.push_back({value});
    }
    return lowering_.type(value).count() == 1;
  }

  bool read_input() {
    ProductKernel& k = *kernel_;
    const ValueId input = node_.inputs[0];
    k.input = RowOperand::input(lowering_, step_, input, geometry_.input.order, geometry_.input.inner);
    std::optional<QuantParams> params =
        plain_ ? plain_params(lowering_.type(input).dtype) : integer_params_of(lowering_, input);
    if (const std::string_view kind = node_.text("quantize_input"); !kind.empty()) {
      k.quantizes = kind == "symmetric" ? Quantizes::kSymmetric : Quantizes::kAsymmetric;
      k.params_by_row = node_.op == Op::kMatMul;
      params = plain_params(DType::kInt8);
      ConvShape& shape = geometry_.shape;
      for (int64_t n = 1; n < shape.batch; ++n)
        geometry_.parts.push_back({n * shape.y.input * shape.x.input, 0});
      shape.batch = 1;
    }
    if (!params) return false;
    input_ = *params;
    k.input_storage = params->storage;
    k.zero_point.value = params->zero_point;
    k.corrects = plain_ || k.quantizes != Quantizes::kNo;
    return !plain_ || read_zero_point(node_.input(2), k.zero_point);
  }

  bool read_weights() {
    ProductKernel& k = *kernel_;
    const ValueId weights = node_.inputs[1];
    const TensorType& type = lowering_.type(weights);
    const std::optional<QuantParams> range = plain_params(type.dtype);
    if (!is_bytes(range) || (!plain_ && !type.quantization)) return false;
    std::vector<int32_t>& zero_points = source_.zero_points;
    if (!plain_) {
      const Quantization& quantization = *type.quantization;
      if (quantization.scales.size() > 1 &&
          (quantization.block_size != 0 ||
           normalize_axis(quantization.axis, type.rank()) != geometry_.filter_axis)) {
        return false;
      }
      zero_points = quantization.zero_points;
    } else if (const auto given = reals_by_filter(lowering_, node_.input(3), filters_)) {
      zero_points.assign(given->begin(), given->end());
    } else if (!read_zero_point(node_.input(3), k.weight_zero_point)) {
      return false;
    }
    const auto outside = [&](int32_t zero_point) {
      return zero_point < range->low || zero_point > range->high;
    };
    if (std::any_of(zero_points.begin(), zero_points.end(), outside)) return false;
    const bool is_matmul = is_one_of(node_.op, {Op::kMatMul, Op::kMatMulInteger});
    const Constant* constant = lowering_.constant(weights);
    if (constant != nullptr && !zero_points.empty() && (!is_matmul || geometry_.parts.size() == 1)) {
      source_.data = reinterpret_cast<const uint8_t*>(constant->bytes());
      source_.is_signed = is_signed(type.dtype);
      source_.filter_stride = geometry_.filter_stride;
      source_.channel_stride = geometry_.channel_stride;
      source_.tap_stride = 1;
      return true;
    }
    if (!zero_points.empty()) k.weight_zero_point.value = zero_points[0];
    k.weights =
        RowOperand::input(lowering_, step_, weights, geometry_.weights.order, geometry_.weights.inner);
    k.weight_storage = range->storage;
    return is_matmul && k.quantizes == Quantizes::kNo &&
           std::count(zero_points.begin(), zero_points.end(), k.weight_zero_point.value) ==
               std::ssize(zero_points);
  }

  bool plan_convolver() {
    ProductKernel& k = *kernel_;
    const std::optional<QuantParams> output =
        plain_ ? QuantParams{.storage = Storage::kInt32} : quant_params_of(lowering_, chain_.value());
    if (!output || (k.quantizes != Quantizes::kNo && output->storage != Storage::kFloat32)) return false;
    k.finish.params = *output;
    k.finish.kernels = &quantize_kernels(target_.isa);
    k.kernels = &integer_gemm_kernels(target_.isa);
    const ConvShape& shape = k.shape = geometry_.shape;
    k.parts = geometry_.parts;
    if (std::ssize(k.parts) >= target_.threads) {
      const double steps =
          static_cast<double>(lowering_.type(chain_.value()).count()) * shape.taps() * shape.channels;
      k.part_threads = threads_worth(steps / shape.groups / (2 * k.kernels->lanes), target_.threads);
    }
    IntegerProblem problem{.shape = shape,
                           .input = k.input_storage,
                           .isa = target_.isa,
                           .threads = k.part_threads > 1 ? 1 : target_.threads,
                           .allows_winograd = target_.winograd,
                           .source = k.weights ? nullptr : &source_,
                           .packed = {}};
    problem.packed = [&](std::string_view name, const std::function<IntegerFilters()>& pack) {
      const Dims form{shape.groups, shape.filters, shape.x.kernel, shape.x.dilation, source_.filter_stride};
      return lowering_.packed<IntegerFilters>({node_.inputs[1]},
                                              cat(name, " ", form, " ", hash_of(source_.zero_points)), [&] {
                                                auto filters = std::make_shared<IntegerFilters>(pack());
                                                lowering_.constant(node_.inputs[1])->drop_pages();
                                                return filters;
                                              });
    };
    k.convolver = geometry_.transposed ? plan_integer_transposed(problem, size_of(output->storage))
                                       : plan_integer_convolution(problem);
    const int64_t total = k.weights ? 255 * shape.channels : k.convolver->filters->largest_total;
    const int64_t reach =
        k.corrects ? 255 : std::max(input_.high - input_.zero_point, input_.zero_point - input_.low);
    room_ = INT32_MAX - total * reach;
    k.initial.resize(filters_);
    k.shifts.resize(filters_);
    // The plain operators' sums wrap around.
    return plain_ || room_ >= 0;
  }

  // Sets the scales, and puts the bias in the initial sums if it is a whole number of them that fits.
  bool read_scaling() {
    ProductKernel& k = *kernel_;
    const ValueId bias = node_.input(2);
    const std::optional<std::vector<double>> reals = reals_by_filter(lowering_, bias, filters_);
    if (!reals) return false;
    const QuantParams& output = k.finish.params;
    const std::vector<float>& weight_scales = lowering_.type(node_.inputs[1]).quantization->scales;
    const Quantization* bias_steps = bias == kNone ? nullptr : lowering_.type(bias).quantization.get();
    const auto entry = [](const std::vector<float>& scales, int64_t n) {
      return scales[scales.size() == 1 ? 0 : n];
    };
    k.scales.resize(filters_);
    for (int64_t n = 0; n < filters_; ++n) {
      k.scales[n] = product_scale(input_.scale, entry(weight_scales, n), output);
      if (!std::isfinite(k.scales[n])) return false;
      if (output.storage == Storage::kFloat32) {
        k.shifts[n] = static_cast<float>((*reals)[n]);
        continue;
      }
      // TFLite takes a quantised bias to be in units of the sums, whatever its scale says.
      double unit = double{input_.scale} * entry(weight_scales, n);
      if (bias_steps != nullptr &&
          (output.ties_away || std::abs(entry(bias_steps->scales, n) / unit - 1) < 1e-6)) {
        unit = entry(bias_steps->scales, n);
      }
      const double sum = std::rint((*reals)[n] / unit);
      if (std::abs(sum) <= static_cast<double>(room_)) {
        k.initial[n] = static_cast<int32_t>(sum);
      } else {
        k.shifts[n] = static_cast<float>(sum * k.scales[n]);
        if (!std::isfinite(k.shifts[n])) return false;
      }
    }
    return true;
  }

  // ONNX's dynamic quantisation follows a plain product with a Cast to float32 and a Mul by the scales.
  bool take_scaling() {
    ProductKernel& k = *kernel_;
    const Node* cast = chain_.next(Op::kCast);
    if (cast == nullptr || !is_f32(lowering_, cast->outputs[0])) return true;
    chain_.advance();
    k.finish.params = {};
    k.scales.assign(filters_, 1);
    const Node* product = chain_.next(Op::kMul);
    if (product == nullptr || !is_all_f32(lowering_, *product)) return true;
    const ValueId scale = other_input(*product, chain_.value());
    if (!varies_only_along(lowering_.graph(), scale, lowering_.type(chain_.value()).shape,
                           geometry_.channel_axis))
      return true;
    chain_.advance();
    if (lowering_.type(scale).count() == 1) {
      k.common_scale = {step_, {scale}};
    } else {
      k.filter_scales = {step_, {.value = scale, .padding = kSpareLanes * sizeof(float)}};
    }
    return true;
  }

  RowOperand like_output(ValueId value) {
    return RowOperand::input(lowering_, step_, value, geometry_.output.order, geometry_.output.inner);
  }

  void take_float_followers() {
    if (geometry_.transposed) return;
    ProductKernel& k = *kernel_;
    const FusedEpilogue epilogue = take_float_epilogue(lowering_, chain_, geometry_, k.shifts);
    k.residual = like_output(epilogue.residual);
    k.late_residual = like_output(epilogue.late_residual);
    k.slopes = Parameter::vector(lowering_, step_, epilogue.slopes, filters_);
    k.finish.rest.activation = epilogue.activation;
    if (k.residual || k.late_residual || epilogue.activation.kind != Activation::Kind::kNone)
      k.finish.floats = &gemm_kernels(target_.isa);
  }

  void take_quantized_followers() {
    ProductKernel& k = *kernel_;
    take_clamps(lowering_, chain_, k.finish.params);
    const Node* sum = chain_.next(Op::kAdd);
    if (sum == nullptr || geometry_.transposed) return;
    const ValueId residual = other_input(*sum, chain_.value());
    const std::optional<QuantParams> addend = quant_params_of(lowering_, residual);
    const std::optional<QuantParams> output = quant_params_of(lowering_, sum->outputs[0]);
    if (!addend || !output || lowering_.type(residual).shape != lowering_.type(chain_.value()).shape) return;
    const std::optional<ByteArithmetic> arithmetic =
        byte_arithmetic(Op::kAdd, k.finish.params, *addend, *output);
    if (!arithmetic) return;
    chain_.advance();
    k.finish.sum = *arithmetic;
    take_clamps(lowering_, chain_, k.finish.sum.output);
    k.residual = like_output(residual);
  }

  void complete_filter_lists() {
    ProductKernel& k = *kernel_;
    const int64_t count = filters_ * (geometry_.transposed ? k.shape.y.stride * k.shape.x.stride : 1);
    const auto complete = [&](auto& list) {
      if (list.empty()) return;
      list.resize(count + kSpareLanes);
      for (int64_t n = filters_; n < count; ++n) list[n] = list[n - filters_];
    };
    complete(k.initial);
    complete(k.scales);
    complete(k.shifts);
    if (k.weights) return;
    cancel_zero_point(
        (k.corrects ? 0 : input_.zero_point) + shift_between(k.input_storage, k.convolver->multiplies),
        k.convolver->filters->weight_sums.data(), k.initial);
  }

  Lowering& lowering_;
  const Target& target_;
  const Node& node_;
  Chain chain_;
  ProductGeometry geometry_;
  bool plain_;  // The operands are integers that stand for themselves.
  int64_t filters_;
  QuantParams input_;
  FilterSource source_;
  int64_t room_ = 0;  // What 32 bits leave beyond the largest sum of products.
  std::unique_ptr<ProductKernel> kernel_ = std::make_unique<ProductKernel>();
  Step step_;
};

}  // namespace

bool lower_integer_product(Lowering& lowering, const Target& target, NodeId id) {
  std::optional<ProductGeometry> geometry = product_geometry(lowering, lowering.node(id));
  return geometry && ProductLowering(lowering, target, id, std::move(*geometry)).lower();
}

}  // namespace marquet::cpu
