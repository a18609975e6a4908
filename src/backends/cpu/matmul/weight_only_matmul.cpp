#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantized_epilogue.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "backends/cpu/matmul/product_geometry.hpp"
#include "base/os/float_mode.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// A matrix of 8 or 4 bits, in whole panels that stay that small.
struct CodedMatrix {
  CodedPanel first{};
  int64_t code_stride = 0;  // From one panel to the next.
  int64_t scale_stride = 0;
  std::shared_ptr<void> codes;
  std::vector<float> scales;
  std::vector<float> zero_points;

  CodedPanel panel(int64_t index) const {
    CodedPanel moved = first;
    moved.codes += index * code_stride;
    moved.scales += index * scale_stride;
    moved.zero_points += index * scale_stride;
    return moved;
  }
};

// Whether the weights are one such matrix, whose scales each serve one column over an even run of the depth.
bool can_stay_coded(const TensorType& type, const ProductGeometry& geometry) {
  if (!type.quantization || dtype_size(type.dtype) > 1 || geometry.parts.size() > 1 || type.rank() < 2)
    return false;
  const Quantization& quantization = *type.quantization;
  if (quantization.scales.size() == 1) return true;
  const int axis = normalize_axis(quantization.axis, type.rank());
  if (quantization.block_size == 0) return axis == geometry.filter_axis;
  return axis != geometry.filter_axis && axis >= type.rank() - 2 && quantization.block_size % 2 == 0;
}

std::shared_ptr<CodedMatrix> pack_coded(const TensorType& type, const Constant& constant,
                                        const ProductGeometry& geometry, int64_t panel) {
  const Quantization& quantization = *type.quantization;
  const int64_t depth = geometry.shape.channels;
  const int64_t columns = geometry.shape.filters;
  const bool single = quantization.scales.size() == 1;
  const int64_t block = single || quantization.block_size == 0 ? round_up(depth, 2) : quantization.block_size;
  const int64_t blocks = (depth - 1) / block + 1;
  const int nibbles = dtype_bits(type.dtype) <= 4 ? 1 : 0;
  const auto lowest = static_cast<int>(lowest_of(type.dtype));
  const int64_t panels = divide_up(columns, panel);
  auto matrix = std::make_shared<CodedMatrix>();
  matrix->code_stride = (round_up(depth, 2) >> nibbles) * panel;
  matrix->scale_stride = blocks * panel;
  matrix->codes = allocate_weights(checked_mul(panels, matrix->code_stride));
  matrix->scales.resize(panels * matrix->scale_stride);
  matrix->zero_points.resize(matrix->scales.size());
  auto* const codes = static_cast<uint8_t*>(matrix->codes.get());
  std::memset(codes, 0, panels * matrix->code_stride);
  matrix->first = {codes,
                   matrix->scales.data(),
                   matrix->zero_points.data(),
                   depth,
                   std::min(block, round_up(depth, 2)),
                   nibbles != 0};
  const bool by_columns = geometry.filter_axis < type.rank() - 1;
  for (int64_t n = 0; n < columns; ++n) {
    const auto* from = reinterpret_cast<const uint8_t*>(constant.bytes()) + n * geometry.filter_stride;
    uint8_t* const to = codes + n / panel * matrix->code_stride + n % panel;
    for (int64_t k = 0; k < depth; ++k)
      to[(k >> nibbles) * panel] |=
          static_cast<uint8_t>((from[k * geometry.channel_stride] - lowest) << 4 * (k & nibbles));
    for (int64_t b = 0; b < blocks; ++b) {
      const int64_t entry = single ? 0 : by_columns ? n * blocks + b : b * columns + n;
      const int64_t place = n / panel * matrix->scale_stride + b * panel + n % panel;
      matrix->scales[place] = quantization.scales[entry];
      matrix->zero_points[place] = static_cast<float>(int64_t{quantization.zero_points[entry]} - lowest);
    }
  }
  constant.drop_pages();
  return matrix;
}

// Quantised operands pass through floats in scratch.
class DequantizedMatMul final : public Kernel {
 public:
  const QuantizeKernels* kernels = nullptr;
  const GemmKernels* floats = nullptr;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  std::vector<ProductGeometry::Part> parts;
  int threads = 1;
  RowOperand a, b, c, residual, late_residual;
  QuantParams a_params, b_params, c_params;
  // In place of `b`, for a constant.
  std::shared_ptr<const CodedMatrix> coded;
  Weights packed;
  std::vector<float> bias;
  Activation activation;
  Parameter slopes;

  int64_t plan_scratch() {
    int64_t total = 0;
    const auto take = [&](bool needed, int64_t count) {
      return std::exchange(total, checked_add(total, needed ? round_up(count, 32) : 0));
    };
    // As many panels are expanded at a time as stay in the cache while the rows go by.
    const int64_t panels = divide_up(columns, floats->panel);
    share_ = floats->panel * std::clamp<int64_t>(cache_sizes().l2 / 4 / (depth * floats->panel * 4), 1,
                                                 divide_up(panels, threads));
    a_at_ = take(a_params.storage != Storage::kFloat32, rows * depth);
    c_at_ = take(c_params.storage != Storage::kFloat32, rows * columns);
    b_at_ = take(static_cast<bool>(b), depth * columns);
    packed_at_ = take(b || (coded && rows > kMostVectorRows),
                      b ? packed_size(*floats, depth, columns) : threads * share_ * depth);
    scratch_bytes_ = checked_mul(total, sizeof(float));
    return scratch_bytes_;
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    for (RowOperand* operand : {&a, &b, &c, &residual, &late_residual}) operand->bind(inputs, outputs);
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    float* const scratch = scratch_bytes_ > 0 ? frame.scratch<float>() : nullptr;
    for (int64_t index = 0; index < std::ssize(parts); ++index) {
      const int64_t first = index * rows;
      Product product{.a = {scratch + a_at_, depth},
                      .rows = rows,
                      .b = {nullptr, depth, columns},
                      .c = {scratch + c_at_, columns},
                      .epilogue = {bias.data(), residual.in<const float>(frame).from(first, 0), activation,
                                   slopes.in(frame), late_residual.in<const float>(frame).from(first, 0)}};
      if (a_params.storage == Storage::kFloat32) {
        product.a = a.in<const float>(frame).from(parts[index].input, 0);
      } else {
        kernels->decode(a.in(frame).from(parts[index].input, 0), a_params, {rows, depth},
                        {scratch + a_at_, depth});
      }
      if (c_params.storage == Storage::kFloat32) product.c = c.in<float>(frame).from(first, 0);
      multiply_part(frame, product, parts[index].weights, scratch);
      if (c_params.storage != Storage::kFloat32)
        kernels->encode({product.c.data, columns}, {rows, columns}, c_params,
                        c.in<uint8_t>(frame).from(first, 0));
    }
  }

 private:
  // Up to here, a row does better to read the codes than to wait for them to be expanded.
  static constexpr int64_t kMostVectorRows = 2;

  void multiply_part(const Frame& frame, Product product, int64_t first_weights, float* scratch) const {
    if (coded) {
      return Threads(threads).for_each(divide_up(columns, share_), [&](int64_t task, int worker) {
        const int64_t first = task * share_;
        Product part = product;
        part.b.columns = std::min(share_, columns - first);
        part.c = product.c.from(0, first);
        part.epilogue = product.epilogue.from(0, first);
        multiply_coded(part, first / floats->panel,
                       rows > kMostVectorRows ? scratch + packed_at_ + worker * share_ * depth : nullptr);
      });
    }
    if (b) {
      kernels->decode(b.in(frame).from(first_weights, 0), b_params, {depth, columns},
                      {scratch + b_at_, columns});
      pack(*floats, {scratch + b_at_, depth, columns, columns, 1}, scratch + packed_at_);
    }
    product.b.data = b ? scratch + packed_at_
                       : packed.get() + first_weights / depth * packed_size(*floats, depth, columns);
    multiply(*floats, product, Threads(threads));
  }

  void multiply_coded(Product product, int64_t panel, float* expanded) const {
    for (int64_t n = 0; n < product.b.columns; n += floats->panel, ++panel) {
      const int64_t width = std::min<int64_t>(floats->panel, product.b.columns - n);
      if (expanded != nullptr) kernels->expand_panel(coded->panel(panel), width, expanded + n * depth);
      for (int64_t row = 0; expanded == nullptr && row < rows; ++row)
        kernels->multiply_coded(product.a.from(row, 0).data, coded->panel(panel), width,
                                product.c.from(row, n).data);
    }
    product.b.data = expanded;
    expanded != nullptr ? multiply(*floats, product)
                        : floats->finish(product.c, rows, product.b.columns, product.epilogue);
  }

  int64_t share_ = 0;
  // In floats of scratch.
  int64_t a_at_ = 0;
  int64_t b_at_ = 0;
  int64_t c_at_ = 0;
  int64_t packed_at_ = 0;
  int64_t scratch_bytes_ = 0;
};

void pack_constant(Lowering& lowering, ValueId weights, const ProductGeometry& geometry,
                   DequantizedMatMul& k) {
  const TensorType& type = lowering.type(weights);
  const Constant& constant = *lowering.constant(weights);
  const std::string tag = cat("dequantized ", type.shape, " ", geometry.filter_axis, quantization_tag(type));
  if (can_stay_coded(type, geometry)) {
    k.coded = lowering.packed<CodedMatrix>(
        {weights}, tag, [&] { return pack_coded(type, constant, geometry, k.floats->panel); });
    return;
  }
  const int64_t matrices = type.count() / (k.depth * k.columns);
  const int64_t size = packed_size(*k.floats, k.depth, k.columns);
  k.packed = pack_weights(lowering, {weights}, tag, checked_mul(matrices, size), [&](float* packed) {
    const std::vector<float> reals = real_weights(lowering, weights);
    for (int64_t i = 0; i < matrices; ++i) {
      pack(*k.floats,
           {&reals[i * k.depth * k.columns], k.depth, k.columns, geometry.channel_stride,
            geometry.filter_stride},
           packed + i * size);
    }
  });
}

}  // namespace

bool lower_dequantized_matmul(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId weights = node.inputs[1];
  const std::optional<ProductGeometry> geometry = product_geometry(lowering, node);
  const std::optional<QuantParams> a = quant_params_of(lowering, node.inputs[0]);
  const std::optional<QuantParams> b =
      lowering.constant(weights) != nullptr ? QuantParams{} : quant_params_of(lowering, weights);
  const std::optional<QuantParams> c = quant_params_of(lowering, node.outputs[0]);
  if (!geometry || !a || !b || !c || !node.text("quantize_input").empty()) return false;
  auto kernel = std::make_unique<DequantizedMatMul>();
  DequantizedMatMul& k = *kernel;
  k.rows = geometry->shape.pixels();
  k.depth = geometry->shape.channels;
  k.columns = geometry->shape.filters;
  const auto bias = reals_by_filter(lowering, node.input(2), k.columns);
  if (!bias) return false;
  k.bias.assign(bias->begin(), bias->end());
  k.kernels = &quantize_kernels(target.isa);
  k.floats = &gemm_kernels(target.isa);
  k.parts = geometry->parts;
  k.threads = threads_worth(static_cast<double>(k.rows + 2) * k.depth * divide_up(k.columns, k.floats->lanes),
                            target.threads);
  k.a_params = *a;
  k.b_params = *b;
  k.c_params = *c;
  Step step;
  const auto read = [&](ValueId value, const ProductGeometry::Layout& layout) {
    return RowOperand::input(lowering, step, value, layout.order, layout.inner);
  };
  k.a = read(node.inputs[0], geometry->input);
  if (lowering.constant(weights) != nullptr) {
    pack_constant(lowering, weights, *geometry, k);
  } else {
    k.b = read(weights, geometry->weights);
  }
  Chain chain(lowering, id);
  if (c->storage != Storage::kFloat32) {
    take_clamps(lowering, chain, k.c_params);
    if (const auto factor = integer_params_of(lowering, weights); factor && a->storage != Storage::kFloat32) {
      const float scale = a->scale * factor->scale / product_scale(a->scale, factor->scale, *c);
      if (std::isnormal(scale)) k.c_params.scale = scale;
    }
  } else {
    const FusedEpilogue epilogue = take_float_epilogue(lowering, chain, *geometry, k.bias);
    k.residual = read(epilogue.residual, geometry->output);
    k.late_residual = read(epilogue.late_residual, geometry->output);
    k.activation = epilogue.activation;
    k.slopes = Parameter::vector(lowering, step, epilogue.slopes, k.columns);
  }
  k.c = RowOperand::output(lowering, step, chain.value(), geometry->output.order, geometry->output.inner);
  step.nodes = chain.nodes();
  step.scratch_bytes = k.plan_scratch();
  return add_step(lowering, std::move(step), k.coded ? "matmul_coded" : "matmul_dequantized", k.floats->isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
