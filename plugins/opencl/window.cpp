#include "window.hpp"

#include <algorithm>
#include <numeric>

namespace opencl {
namespace {

// Each of batches, rows, columns and terms is one element until it is described.
Window unit_window() {
  Window window{};
  window.rows = window.columns = window.depth = 1;
  for (int* axes : {window.input, window.output, window.window, window.stride, window.dilation})
    std::fill_n(axes, 4, 1);
  return window;
}

marquet_spatial read_geometry(Node node, Window& window) {
  const marquet_spatial* given = host->spatial(node);
  need(given != nullptr && given->rank <= 3, "more than three spatial axes are not supported");
  window.rows = window.input[0] = window.output[0] = static_cast<int>(given->batch);
  for (int axis = 0; axis < given->rank; ++axis) {
    const auto narrow = [&](const int64_t* field) {
      need(std::abs(field[axis]) < 1 << 28, "the geometry is too large");
      return static_cast<int>(field[axis]);
    };
    const int place = 4 - given->rank + axis;
    window.input[place] = narrow(given->input);
    window.rows *= window.output[place] = narrow(given->output);
    window.window[place] = narrow(given->kernel);
    window.stride[place] = narrow(given->stride);
    window.dilation[place] = narrow(given->dilation);
    window.pad_before[place] = narrow(given->pad_before);
    window.pad_after[place] = narrow(given->pad_after);
    window.padded |= given->pad_before[axis] > 0 || given->pad_after[axis] > 0;
  }
  return *given;
}

// Channels innermost, so that a vector's elements are neighbours.
Order image_order(const marquet_spatial& spatial) {
  Order order(spatial.rank + 2);
  std::iota(order.begin(), order.end(), 0);
  if (!spatial.channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// Writes the strides of the input, the bias, the residual and the output.
void read_images(const marquet_spatial& spatial, const std::array<Sizes, kSlots>& shapes,
                 const Strides& given, Window& window) {
  for (const int slot : {kA, kD, kY}) {
    const Sizes strides = broadcast(shapes[slot], given[slot], spatial.rank + 2);
    int* result = window.strides[slot];
    result[0] = static_cast<int>(strides[0]);
    std::copy_n(strides.begin() + (spatial.channels_last ? 1 : 2), spatial.rank, result + 4 - spatial.rank);
    result[4] = static_cast<int>(strides[spatial.channels_last ? spatial.rank + 1 : 1]);
  }
  window.strides[kC][4] = given[kC] != nullptr ? static_cast<int>(given[kC][0]) : 1;
}

bool is_quantized(Node node) { return node->inputs[0]->quantization != nullptr; }

// Sets the operands and their formats, but for the weights.
// Returns the table of a quantised product.
std::vector<int32_t> take_operands(Step& step, Window& window, int64_t channels, int weights_axis) {
  const Node node = step.nodes[0];
  std::vector<int32_t> table;
  step.values[kA] = node->inputs[0];
  if (is_quantized(node)) {
    table = requantization_table(step, window, channels, weights_axis);
  } else {
    step.values[kC] = input_of(node, 2);
  }
  window.activation = step.activation;
  step.describe(window.formats);
  step.tunable = true;
  return table;
}

// A work-item makes one vector of channels for a few pixels.
int64_t channelwise_items(const Window& window, int lanes) {
  return window.rows / window.output[3] * divide_up(window.output[3], CHANNELWISE_PIXELS) *
         divide_up(window.columns, lanes);
}

// Taps that miss the input read a row of padding instead, with the input's stride.
void append_padding(const Window& window, std::vector<int32_t>& table) {
  const Format& format = window.formats[kA];
  const int64_t elements = int64_t{std::max(window.depth - 1, 0)} * window.strides[kA][4] + 1;
  const auto word = static_cast<int32_t>(0x01010101U * static_cast<uint8_t>(format.zero_point));
  table.insert(table.end(), format.dtype == kFloat32 ? elements : divide_up(elements, 4), word);
}

// Completes the window, given its operands' shapes and strides, and the packed weights' batch stride.
using Binder = std::function<void(Window&, const std::array<Sizes, kSlots>&, const Strides&, int64_t)>;

// Its name in reports, and its macro in product.cl.
std::pair<const char*, const char*> arithmetic_of(const Step& step) {
  if (is_quantized(step.nodes[0])) return {"i8", "-DINTEGER"};
  if (!has_half_weights(step)) return {"f32", ""};
  if (step.target.device.traits().has_half) return {"f16", "-DHALF"};
  return {"f16_weights", "-DHALF_WEIGHTS"};
}

void add_product(Step& step, Window window, const WeightAxes& axes, const Binder& bind) {
  const Node node = step.nodes[0];
  const auto [type, macro] = arithmetic_of(step);
  std::unique_ptr<Launch> launch = step.target.launch(
      "product", formatted("{}{}", macro, is(node, "ConvTranspose") ? " -DTRANSPOSED" : ""));
  std::vector<int32_t> table = take_operands(step, window, window.columns * axes.groups, axes.column);
  const int64_t batch_stride = pack_weights(step, *launch, window, axes);
  launch->on_bind = [=, shapes = step.shapes(), device = step.target.device.traits()](
                        Launch& bound, const Strides& strides) mutable {
    bind(window, shapes, strides, batch_stride);
    if (window.padded) append_padding(window, table);
    bound.set_table(table);
    bound.configure(window, window.batches.count * divide_up(window.rows, device.tile_rows) *
                                divide_up(window.columns, PANEL_COLUMNS) *
                                (PANEL_COLUMNS / (2 * device.lanes)));
  };
  step.add(formatted("{}{}", is(node, "MatMul") ? "matmul_" : "conv_", type), std::move(launch));
}

void lower_depthwise(Step& step, Window window, const marquet_spatial& spatial) {
  const Node node = step.nodes[0];
  std::unique_ptr<Launch> launch = step.target.launch("channelwise", is_quantized(node) ? "-DINTEGER" : "");
  window.columns = static_cast<int>(spatial.filters);
  launch->set_table(take_operands(step, window, spatial.filters, 0));
  const Value weights = step.values[kB] = node->inputs[1];
  // The table has the zero points of signed bytes.
  window.formats[kB] = {weights->dtype, 0, weights->dtype == kUint8 ? 128 : 0, 0};
  for (int axis = 0; axis < spatial.rank; ++axis) step.orders[kB].push_back(axis + 2);
  step.orders[kB].insert(step.orders[kB].end(), {1, 0});
  launch->on_bind = [=, shapes = step.shapes(), lanes = step.target.lanes()](Launch& bound,
                                                                             const Strides& strides) mutable {
    read_images(spatial, shapes, strides, window);
    std::copy_n(strides[kB] + 2, spatial.rank, window.strides[kB] + 4 - spatial.rank);
    window.strides[kB][4] = static_cast<int>(strides[kB][0]);
    bound.configure(window, channelwise_items(window, lanes));
  };
  step.add(is_quantized(node) ? "depthwise_i8" : "depthwise_f32", std::move(launch));
}

void lower_convolution(Step& step) {
  const bool transposed = is(step.nodes[0], "ConvTranspose");
  Window window = unit_window();
  const marquet_spatial spatial = read_geometry(step.nodes[0], window);
  window.padded |= transposed;
  window.depth = static_cast<int>(spatial.channels / spatial.groups);
  window.columns = static_cast<int>(spatial.filters / spatial.groups);
  step.orders[kY] = image_order(spatial);
  if (!transposed && window.depth == 1 && window.columns == 1) {
    lower_depthwise(step, window, spatial);
    return;
  }
  WeightAxes axes{transposed ? 0 : 1, transposed ? 1 : 0, std::vector<int>(spatial.rank), spatial.groups, 0};
  std::iota(axes.taps.begin(), axes.taps.end(), 2);
  add_product(step, window, axes, [=](Window& w, const auto& shapes, const Strides& strides, int64_t packed) {
    read_images(spatial, shapes, strides, w);
    std::array<Sizes, kSlots> groups;
    for (int slot = 0; slot < kSlots; ++slot)
      groups[slot] = {slot == kB ? packed : int64_t{w.strides[slot][4]} * (slot == kA ? w.depth : w.columns)};
    w.batches = make_nest({spatial.groups}, groups);
  });
}

// A product of matrices, seen as batch axes, rows and columns, whichever of them its operands lack.
struct Matrices {
  explicit Matrices(Node node) : a(shape_of(node->inputs[0])), b(shape_of(node->inputs[1])) {
    const Sizes result = shape_of(node->outputs[0]);
    transpose_a = has_rows() && integer_of(node, "transpose_a") != 0;
    transpose_b = has_columns() && integer_of(node, "transpose_b") != 0;
    batch.assign(result.begin(), result.end() - has_rows() - has_columns());
    rows = has_rows() ? result[batch.size()] : 1;
    columns = has_columns() ? result.back() : 1;
    b_batch.assign(b.begin(), b.end() - 1 - has_columns());
    while (shared < std::min<size_t>(batch.size(), 3) &&
           (shared >= b_batch.size() || b_batch[b_batch.size() - 1 - shared] == 1)) {
      ++shared;
    }
  }

  bool has_rows() const { return a.size() > 1; }
  bool has_columns() const { return b.size() > 1; }

  // The strides on the batch axes, the rows and the columns, of an operand that broadcasts to the result.
  Sizes like_result(const Sizes& shape, const int64_t* given) const {
    Sizes strides = broadcast(shape, given, batch.size() + has_rows() + has_columns());
    if (!has_rows()) strides.insert(strides.begin() + std::ssize(batch), 0);
    if (!has_columns()) strides.push_back(0);
    return strides;
  }

  void operator()(Window& window, const std::array<Sizes, kSlots>& shapes, const Strides& given,
                  int64_t packed) const {
    std::array<Sizes, kSlots> strides;
    for (const int slot : {kC, kD, kY}) strides[slot] = like_result(shapes[slot], given[slot]);
    strides[kA] = broadcast(a, given[kA], batch.size() + 2);
    if (transpose_a) std::swap(strides[kA][batch.size()], strides[kA].back());
    Sizes packed_strides(b_batch.size());
    for (size_t axis = b_batch.size(); axis-- > 0; packed *= b_batch[axis]) packed_strides[axis] = packed;
    strides[kB] = broadcast(b_batch, packed_strides.data(), batch.size());
    for (const int slot : {kA, kC, kD, kY})
      std::copy(strides[slot].end() - 2 - shared, strides[slot].end(), window.strides[slot] + 3 - shared);
    window.batches = make_nest(Sizes(batch.begin(), batch.end() - shared), strides);
  }

  Sizes a;
  Sizes b;
  Sizes batch;
  Sizes b_batch;
  int64_t rows;
  int64_t columns;
  bool transpose_a;
  bool transpose_b;
  size_t shared = 0;  // The last batch axes that share the weights. They count as rows, to fill the tiles.
};

void lower_matrix_product(Step& step) {
  const Matrices matrices(step.nodes[0]);
  Window window = unit_window();
  window.output[3] = static_cast<int>(matrices.rows);
  std::copy(matrices.batch.end() - matrices.shared, matrices.batch.end(),
            window.output + 3 - matrices.shared);
  window.rows = window.output[0] * window.output[1] * window.output[2] * window.output[3];
  window.columns = static_cast<int>(matrices.columns);
  window.depth = static_cast<int>(matrices.a[matrices.a.size() - 1 - matrices.transpose_a]);
  const auto first = static_cast<int>(matrices.b_batch.size());
  WeightAxes axes{
      first + matrices.transpose_b, matrices.has_columns() ? first + !matrices.transpose_b : -1, {}};
  axes.batches.resize(first);
  std::iota(axes.batches.begin(), axes.batches.end(), 0);
  add_product(step, window, axes, matrices);
}

void check_pool(Node node) {
  need(node->output_count == 1, "the indices are not supported");
  real_format_of(node->inputs[0]);
  real_format_of(node->outputs[0]);
}

void lower_pool(Step& step) {
  const Node node = step.nodes[0];
  Window window = unit_window();
  const marquet_spatial spatial = read_geometry(node, window);
  window.columns = static_cast<int>(spatial.channels);
  window.takes_maximum = is(node, "MaxPool");
  window.counts_padding = integer_of(node, "count_include_pad") != 0;
  step.values[kA] = node->inputs[0];
  window.activation = step.activation;
  step.describe(window.formats);
  // TFLite averages the stored integers.
  if (Format& to = window.formats[kY]; to.ties_away && !window.counts_padding && window.formats[kA] == to)
    window.formats[kA] = to = {to.dtype, 1, 0, 1};
  step.orders[kY] = image_order(spatial);
  step.tunable = true;
  std::unique_ptr<Launch> launch = step.target.launch("channelwise", "-DPOOL");
  launch->on_bind = [=, shapes = step.shapes(), lanes = step.target.lanes()](Launch& bound,
                                                                             const Strides& strides) mutable {
    read_images(spatial, shapes, strides, window);
    bound.configure(window, channelwise_items(window, lanes));
  };
  step.add("pool_f32", std::move(launch));
}

}  // namespace

constexpr Family kProducts{
    [](Node node) { return is(node, "Conv") || is(node, "ConvTranspose") || is(node, "MatMul"); },
    check_product_types,
    [](Step& step) { (is(step.nodes[0], "MatMul") ? lower_matrix_product : lower_convolution)(step); }};
constexpr Family kPools{[](Node node) { return is(node, "MaxPool") || is(node, "AveragePool"); }, check_pool,
                        lower_pool};

}  // namespace opencl
