#include <cmath>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

float epsilon_of(const Node& node) { return static_cast<float>(node.real("epsilon")); }

// Its inputs start with x and the addend, if any. Its outputs are the result, and then their sum or the
// rows' statistics.
class LayerNormKernel final : public Kernel {
 public:
  struct Setup {
    const ReductionKernels& kernels;
    ValueId output;
    int first_axis;  // Of a row.
    Order order;
    bool adds;
    bool centres;
    double epsilon;
    int threads;
    AxisElement element;
    int sum;  // Which outputs these are, or 0.
    int means;
    int inverse_deviations;
    Parameter scale{};
    Parameter bias{};
  };

  LayerNormKernel(std::shared_ptr<const Setup> setup, const Shapes& shapes)
      : setup_(std::move(setup)), rows_(shapes.of(setup_->output)) {
    threads_ = threads_for(element_count(rows_), 3, setup_->threads);
    for (size_t axis = setup_->first_axis; axis < rows_.size(); ++axis)
      columns_ *= std::exchange(rows_[axis], 1);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    const Setup& setup = *setup_;
    nest_ = setup.means == 0 && setup.inverse_deviations == 0
                ? Nest(rows_, setup.order,
                       {inputs[0], inputs[setup.adds ? 1 : 0], outputs[setup.sum], outputs[0]})
                : Nest(rows_, setup.order,
                       {inputs[0], inputs[0], outputs[0], outputs[0], outputs[setup.means],
                        outputs[setup.inverse_deviations]});
  }

  void run(const Frame& frame) const override {
    nest_.for_each_run(threads_, 1, [&](const Nest::Tile& tile, int) {
      setup_->element == AxisElement::kFloat32 ? normalize<float>(frame, tile)
                                               : normalize<double>(frame, tile);
    });
  }

 private:
  template <class T>
  void normalize(const Frame& frame, const Nest::Tile& tile) const {
    const Setup& setup = *setup_;
    const auto rows = [&]<class U>(U* data, int operand) {
      return Rows<U>{data + nest_.offset(operand, tile), nest_.column_stride(operand)};
    };
    const auto statistic = [&](int output, int operand) {
      return output == 0 ? Rows<float>{} : rows(frame.output<float>(output), operand);
    };
    const auto parameter = [&](const Parameter& given) -> const T* {
      if constexpr (std::is_same_v<T, float>) return given.in(frame);
      return given.index() < 0 ? nullptr : frame.input<T>(given.index());
    };
    setup.kernels.of<T>().normalize_rows({.x = rows(frame.input<T>(0), 0),
                                          .addend = setup.adds ? rows(frame.input<T>(1), 1) : Rows<const T>{},
                                          .sum = rows(frame.output<T>(setup.sum), 2),
                                          .y = rows(frame.output<T>(), 3),
                                          .rows = tile.columns,
                                          .columns = columns_,
                                          .scale = parameter(setup.scale),
                                          .bias = parameter(setup.bias),
                                          .epsilon = static_cast<T>(setup.epsilon),
                                          .centres = setup.centres,
                                          .means = statistic(setup.means, 4),
                                          .inverse_deviations = statistic(setup.inverse_deviations, 5)});
  }

  std::shared_ptr<const Setup> setup_;
  int64_t columns_ = 1;
  int threads_ = 1;
  Nest nest_;
  Dims rows_;
};

// Takes each image as a matrix: pixels by channels if channels are innermost, and otherwise the reverse.
class GroupNormKernel final : public Kernel {
 public:
  GroupNormKernel(Lowering& lowering, const Target& target, const Node& node, Activation activation,
                  int row_axis, Step& step)
      : kernels_(reduction_kernels(target.isa)),
        elementwise_(elementwise_kernels(target.isa)),
        activation_(activation),
        epsilon_(epsilon_of(node)),
        row_axis_(row_axis) {
    const TensorType& type = lowering.type(node.inputs[0]);
    batch_ = type.shape[0];
    channels_ = type.shape[1];
    pixels_ = type.count() / (batch_ * channels_);
    group_ = channels_ / node.integer("num_groups", channels_);
    threads_ = threads_for(type.count(), 3, target.threads);
    // A plane stays in the cache for all three passes. Interleaved channels are cut only for threads.
    const int64_t share = round_up(divide_up(channels_, divide_up(threads_, batch_)), 16);
    band_ = is_planar() ? group_ : std::min(channels_, round_up(share, group_));
    scale_ = Parameter::vector(lowering, step, node.inputs[1], channels_);
    bias_ = Parameter::vector(lowering, step, node.inputs[2], channels_);
    step.scratch_bytes = threads_ * worker_floats() * sizeof(float);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    x_ = {inputs[0][0], inputs[0][row_axis_]};
    y_ = {outputs[0][0], outputs[0][row_axis_]};
  }

  void run(const Frame& frame) const override {
    const int64_t bands = divide_up(channels_, band_);
    share_out(threads_, batch_ * bands, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        run_band(frame, task / bands, task % bands * band_,
                 frame.scratch<float>() + worker * worker_floats());
      }
    });
  }

 private:
  struct Strides {
    int64_t image = 0;
    int64_t row = 0;
  };

  bool is_planar() const { return row_axis_ == 1; }
  int64_t worker_floats() const { return round_up(3 * band_, 16); }

  void average_groups(float* totals, int64_t count) const {
    for (float* first = totals; first < totals + count; first += group_) {
      double sum = 0;
      for (int64_t i = 0; i < group_; ++i) sum += first[i];
      std::fill_n(first, group_, static_cast<float>(sum / static_cast<double>(group_ * pixels_)));
    }
  }

  void run_band(const Frame& frame, int64_t image, int64_t first, float* scratch) const {
    const int64_t count = std::min(band_, channels_ - first);
    const auto start = [&](const Strides& strides) {
      return image * strides.image + first * (is_planar() ? strides.row : 1);
    };
    const Rows<const float> x{frame.input<float>(0) + start(x_), x_.row};
    const Rows<float> y{frame.output<float>() + start(y_), y_.row};
    const int64_t rows = is_planar() ? count : pixels_;
    const int64_t columns = is_planar() ? pixels_ : count;
    const auto fold = is_planar() ? kernels_.fold_rows : kernels_.fold_columns;
    float* means = scratch;
    float* factors = scratch + band_;
    float* deviations = factors + band_;
    fold({Fold::kSum, {x.data, x.stride}, rows, columns, means});
    average_groups(means, count);
    fold({.fold = Fold::kSumOfSquares,
          .x = {x.data, x.stride},
          .rows = rows,
          .columns = columns,
          .results = factors,
          .centres = means});
    average_groups(factors, count);
    const float* scale = scale_.in(frame) + first;
    bool divides = false;
    for (int64_t i = 0; i < count; ++i) {
      const float variance = factors[i] + epsilon_;
      const float deviation = std::sqrt(variance);
      const bool is_exact = is_exact_root(deviation, variance);
      deviations[i] = is_exact ? deviation : 1;
      factors[i] = is_exact ? scale[i] : scale[i] / deviation;
      divides |= is_exact;
    }

    constexpr int64_t kTileFloats = 2048;
    const int64_t height = divide_up(kTileFloats, columns);
    for (int64_t row = 0; row < rows; row += height) {
      const auto by_channel = [&](const float* values) {
        return is_planar() ? TileOperand{values + row, 1, true} : TileOperand{values};
      };
      const Rows<float> part = y.from(row, 0);
      const auto map = [&](Operation operation, TileOperand a, TileOperand b, TileOperand c) {
        elementwise_.map({operation, activation_, {a, b, c}, part, std::min(height, rows - row), columns});
      };
      const TileOperand so_far{part.data, part.stride};
      map(Operation::kSubtract, {x.from(row, 0).data, x.stride}, by_channel(means), {});
      if (divides) map(Operation::kDivide, so_far, by_channel(deviations), {});
      map(Operation::kMultiplyAdd, so_far, by_channel(factors), by_channel(bias_.in(frame) + first));
      if (activation_.kind != Activation::Kind::kNone) map(Operation::kActivate, so_far, {}, {});
    }
  }

  const ReductionKernels& kernels_;
  const ElementwiseKernels& elementwise_;
  Activation activation_;
  float epsilon_;
  int row_axis_;
  int64_t batch_ = 1;
  int64_t channels_ = 1;
  int64_t pixels_ = 1;
  int64_t group_ = 1;  // Channels in each.
  int64_t band_ = 1;   // Channels that a task takes: whole groups.
  int threads_ = 1;
  Parameter scale_;
  Parameter bias_;
  Strides x_;
  Strides y_;
};

class LocalNormKernel final : public Kernel {
 public:
  LocalNormKernel(const Target& target, const Node& node, const TensorType& type, Order order)
      : kernels_(reduction_kernels(target.isa)),
        order_(order),
        pixels_(collapsed(type.shape, axis_bit(order[type.rank() - 1]))),
        threads_(threads_for(type.count(), 10, target.threads)) {
    job_.columns = type.shape[order[type.rank() - 1]];
    job_.size = node.integer("size");
    job_.alpha = static_cast<float>(node.real("alpha") / static_cast<double>(job_.size));
    job_.beta = static_cast<float>(node.real("beta"));
    job_.bias = static_cast<float>(node.real("bias"));
  }

  bool is_ordinary() const {
    return job_.size <= 2 * job_.columns + 16 && job_.alpha >= 0 && job_.beta > 0 && job_.bias > 0;
  }
  int64_t scratch_bytes() const { return threads_ * worker_floats() * sizeof(float); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(pixels_, order_, {inputs[0], outputs[0]});
  }

  void run(const Frame& frame) const override {
    nest_.for_each_run(threads_, 1, [&](const Nest::Tile& tile, int worker) {
      LocalNormalization part = job_;
      part.x = {frame.input<float>(0) + nest_.offset(0, tile), nest_.column_stride(0)};
      part.y = {frame.output<float>() + nest_.offset(1, tile), nest_.column_stride(1)};
      part.rows = tile.columns;
      part.squares = frame.scratch<float>() + worker * worker_floats();
      kernels_.normalize_locally(part);
    });
  }

 private:
  int64_t worker_floats() const { return round_up(job_.columns + job_.size, 16); }

  const ReductionKernels& kernels_;
  Order order_;
  Dims pixels_;
  int threads_;
  LocalNormalization job_{};
  Nest nest_;
};

}  // namespace

bool lower_local_normalization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& type = lowering.type(node.inputs[0]);
  if (!is_all_f32(lowering, node) || type.rank() < 2) return false;
  const Order order = node.integer("channels_last") != 0 ? Order() : Order::channels_last(type.rank());
  auto kernel = std::make_unique<LocalNormKernel>(target, node, type, order);
  if (!kernel->is_ordinary()) return false;
  const AxisMask strided = ~axis_bit(order[type.rank() - 1]);
  Step step{.nodes = {id},
            .inputs = {{node.inputs[0], order, strided}},
            .outputs = {{node.outputs[0], order, strided}},
            .in_place = {{0, 0}},
            .scratch_bytes = kernel->scratch_bytes()};
  return add_step(lowering, std::move(step), "local_norm_f32", reduction_kernels(target.isa).isa,
                  std::move(kernel));
}

bool lower_group(Lowering& lowering, const Target& target, const NormalizationGroup& group) {
  const Node& node = lowering.node(group.main());
  const std::span<const int64_t> shape = lowering.type(group.result).shape;
  const int rank = static_cast<int>(shape.size());
  const int first_axis = normalize_axis(node.integer("axis"), rank);
  const AxisMask row = axis_range(first_axis, rank);
  const bool adds = group.addition != kNone;
  const std::vector<ValueId> terms =
      adds ? lowering.node(group.addition).inputs : std::vector{node.inputs[0]};
  const Order order = with_inside(lowering.order(terms[0]), rank, row);
  Step step{.nodes = group.nodes, .outputs = {{group.result, order, ~row}}};
  for (const ValueId term : terms) step.inputs.push_back({term, order, ~row});
  if (group.writes_sum) step.outputs.push_back({node.inputs[0], order, ~row});
  if (std::count(node.inputs.begin(), node.inputs.end(), terms[0]) <= 1)
    step.in_place = {{0, step.outputs.size() - 1}};
  const auto statistic = [&](size_t output) {
    if (output >= node.outputs.size() || node.outputs[output] == kNone) return 0;
    step.outputs.push_back({node.outputs[output], order, kAllAxes});
    return static_cast<int>(step.outputs.size() - 1);
  };

  const AxisElement element = is_f32(lowering, group.result) ? AxisElement::kFloat32 : AxisElement::kFloat64;
  const int64_t columns = element_count(shape.subspan(first_axis));
  bool spreads = false;
  const auto parameter = [&](size_t input, FusedOp::Kind kind) {
    const ValueId value = node.input(input) != kNone ? node.inputs[input] : group.epilogue.operand(kind);
    spreads |= value != kNone && lowering.type(value).count() != columns;
    return element == AxisElement::kFloat32 ? Parameter::vector(lowering, step, value, columns)
                                            : Parameter(step, {value});
  };
  const ReductionKernels& kernels = reduction_kernels(target.isa);
  auto setup = std::make_shared<const LayerNormKernel::Setup>(
      LayerNormKernel::Setup{.kernels = kernels,
                             .output = group.result,
                             .first_axis = first_axis,
                             .order = order,
                             .adds = adds,
                             .centres = node.op == Op::kLayerNormalization,
                             .epsilon = node.real("epsilon"),
                             .threads = target.threads,
                             .element = element,
                             .sum = group.writes_sum ? 1 : 0,
                             .means = statistic(1),
                             .inverse_deviations = statistic(2),
                             .scale = parameter(1, FusedOp::Kind::kScale),
                             .bias = parameter(2, FusedOp::Kind::kBias)});
  const std::string stem = typed_stem(adds ? "add_layer_norm" : "layer_norm", element);
  // One number that is spread over a row serves only rows of this length.
  if (spreads) {
    return add_step(lowering, std::move(step), stem, kernels.isa,
                    std::make_unique<LayerNormKernel>(std::move(setup), GraphShapes(lowering.graph())));
  }
  return add_step(lowering, std::move(step), stem, kernels.isa, resizing<LayerNormKernel>(std::move(setup)));
}

bool lower_layer_normalization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const auto is_parameter = [&](ValueId value) {
    return value == kNone || is_row_parameter(lowering.graph(), node, value);
  };
  const auto is_statistic = [&](ValueId value) { return value == kNone || is_f32(lowering, value); };
  return real_element_of(lowering, node) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_parameter) &&
         std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_statistic) &&
         lower_group(lowering, target, NormalizationGroup(lowering.graph(), id));
}

bool lower_group_normalization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& type = lowering.type(node.inputs[0]);
  const auto by_channel = [&](ValueId value) {
    return value != kNone && lowering.type(value).count() == type.shape[1];
  };
  if (!is_all_f32(lowering, node) || type.rank() < 2 || !by_channel(node.input(1)) ||
      !by_channel(node.input(2)))
    return false;
  const int last_spatial = innermost_axis(collapsed(type.shape, axis_range(0, 2)), {});
  const bool interleaved =
      last_spatial >= 0 && innermost_axis(type.shape, lowering.order(node.inputs[0])) == 1;
  const Order order = interleaved ? Order::channels_last(type.rank()) : Order();
  const int row_axis = interleaved ? last_spatial : 1;
  const AxisMask strided = axis_bit(0) | axis_bit(row_axis);
  const auto group = group_of<EpilogueGroup>(lowering, id);
  const Activation activation = group.epilogue.activation();
  Step step{.nodes = group.nodes,
            .inputs = {{node.inputs[0], order, strided}},
            .outputs = {{group.result, order, strided}}};
  if (std::count(node.inputs.begin(), node.inputs.end(), node.inputs[0]) == 1) step.in_place = {{0, 0}};
  auto kernel = std::make_unique<GroupNormKernel>(lowering, target, node, activation, row_axis, step);
  return add_step(lowering, std::move(step), "group_norm_f32", reduction_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
