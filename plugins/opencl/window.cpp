#include "window.hpp"

#include <algorithm>
#include <numeric>

#include "tiling.hpp"

namespace opencl {
namespace {

// Each of batches, rows, columns and terms is one element until it is described.
Window unit_window() {
  Window window{};
  window.rows = window.columns = window.depth = 1;
  for (int* axes : {window.input, window.output, window.window, window.stride, window.dilation})
    std::fill_n(axes, 4, 1);
  window.prologue_scales_at = window.prologue_shifts_at = window.slopes_at = window.lookup_at =
      window.padding_at = -1;
  return window;
}

marquet_spatial read_geometry(Node node, Window& window) {
  const marquet_spatial* given = node.spatial();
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

// Writes the strides of all but the weights.
void read_images(const marquet_spatial& spatial, const std::array<Sizes, kSlots>& shapes,
                 const Strides& given, Window& window) {
  for (const int slot : {kA, kD, kE, kF, kY}) {
    const Sizes strides = broadcast(shapes[slot], given[slot], spatial.rank + 2);
    int* result = window.strides[slot];
    result[0] = static_cast<int>(strides[0]);
    std::copy_n(strides.begin() + (spatial.channels_last ? 1 : 2), spatial.rank, result + 4 - spatial.rank);
    result[4] = static_cast<int>(strides[spatial.channels_last ? spatial.rank + 1 : 1]);
  }
  // Whatever its rank, c has an element for each channel or one for all.
  for (const int64_t stride : broadcast(shapes[kC], given[kC], shapes[kC].size()))
    window.strides[kC][4] += static_cast<int>(stride);
  window.strides[kZ][4] = 1;
}

bool is_matrix_product(Node node) { return node.is("MatMul") || node.is("MatMulInteger"); }

void set_divisors(Window& window) {
  std::transform(window.output + 1, window.output + 4, window.row_axes, divisor_of);
  std::transform(window.window + 1, window.window + 4, window.tap_axes, divisor_of);
}

// Starts a launch of channelwise.cl, where a work-item makes one vector of channels for a few pixels.
std::unique_ptr<Launch> launch_channelwise(Step& step, const char* macros) {
  std::unique_ptr<Launch> launch = step.target.launch("channelwise", macros);
  launch->is_wide = step.tunable = true;
  return launch;
}

// Gives each work-item as many pixels as leave enough of them for the device, and returns their number.
int64_t share_pixels(Window& window, const Device::Traits& device) {
  const auto runs = [&] { return divide_up(window.output[3], window.pixels); };
  const auto items = [&] {
    return window.rows / window.output[3] * runs() * divide_up(window.columns, device.lanes);
  };
  window.pixels = CHANNELWISE_PIXELS;
  while (!device.is_cpu && window.pixels > 1 && items() < items_that_fill(device)) window.pixels /= 2;
  set_divisors(window);
  window.row_axes[2] = divisor_of(runs());
  return items();
}

// Taps that miss the input read a row of padding instead, with the input's stride.
void append_padding(Window& window, Table& table) {
  const Format& format = window.formats[kA];
  const int64_t elements = int64_t{std::max(window.depth - 1, 0)} * window.strides[kA][4] + 1;
  const int per_word = format.dtype == kFloat32 ? 1 : format.dtype == kFloat16 ? 2 : 4;
  const auto word = static_cast<int32_t>(0x01010101U * static_cast<uint8_t>(format.zero_point));
  window.padding_at = extend(table, divide_up(elements, per_word), word);
}

// The kernel checks the first element's address itself, since that differs from run to run.
bool lies_in_quads(const Window& window) {
  const int* strides = window.strides[kA];
  return strides[4] == 1 && std::all_of(strides, strides + 4, [](int stride) { return stride % 4 == 0; });
}

// Whether the slot's columns are neighbours and its rows evenly spaced. Sets the distance between those.
bool has_even_rows(Window& window, int slot) {
  const int* strides = window.strides[slot];
  int64_t inner_rows = 1;
  for (int axis = 3; axis >= 0; inner_rows *= window.output[axis--]) {
    if (inner_rows == 1) window.row_strides[slot] = strides[axis];
    if (window.output[axis] > 1 && strides[axis] != inner_rows * window.row_strides[slot]) return false;
  }
  return strides[4] == 1;
}

void find_plain_epilogue(Window& window) {
  const Format* formats = window.formats;
  const bool bias_fits = formats[kC].dtype == 0 || (formats[kC].dtype == kFloat32 &&
                                                    has_even_rows(window, kC) && window.row_strides[kC] == 0);
  const bool residual_fits =
      formats[kD].dtype == 0 ||
      (formats[kD] == formats[kY] && has_even_rows(window, kD) && window.row_strides[kD] % 4 == 0);
  const bool only_clamps = window.activation.code <= kClip && window.slopes_at < 0 && formats[kE].dtype == 0;
  if (bias_fits && residual_fits && only_clamps && has_even_rows(window, kY))
    window.plain_dtype = formats[kY].dtype;
}

// How a product's terms are made and added.
struct Arithmetic {
  std::string name;    // In reports.
  std::string macros;  // For factors.cl.
  int longest_run = 0;
};

Arithmetic arithmetic_of(const Step& step, const Window& window) {
  const Node node = step.nodes[0];
  const Device::Traits& device = step.target.device.traits();
  if (multiplies_bytes(node))
    return {.name = "i8", .macros = "-DINTEGER", .longest_run = device.is_cpu ? 0 : BYTE_RUN};
  if (has_codes(node)) {
    const int bits = window.codes.code_bits;
    return {.name = message("q{}", bits), .macros = message("-DCODE_BITS={}", bits)};
  }
  if (packed_dtype(step) == kFloat32) return {.name = "f32", .macros = ""};
  // Attention's products, whose factors are both computed, often pass the range of halves.
  if (device.has_half && step.target.half_weights && node->inputs[1]->constant != nullptr)
    return {.name = "f16", .macros = "-DHALF_WEIGHTS -DHALF", .longest_run = HALF_RUN};
  return {.name = "f16_weights", .macros = "-DHALF_WEIGHTS"};
}

// Whether the padding is something that no row of stored numbers can stand for.
bool masks_padding(const Window& window) {
  return window.padded && (window.prologue_shifts_at >= 0 || window.formats[kF].dtype != 0);
}

std::unique_ptr<Launch> launch_product(const Step& step, const Window& window, std::string macros,
                                       const Tiling& tiling) {
  macros += message(" -DITEM_ROWS={}", tiling.item_rows);
  if (window.formats[kA].dtype == kFloat16) macros += " -DHALF_INPUT";
  if (window.prologue_shifts_at >= 0) macros += " -DPROLOGUE";
  if (window.prologue_shifts_at >= 0 && window.prologue_scales_at < 0)
    macros += message(" -DGATE={}", window.formats[kF].dtype);
  if (!tiling.is_staged && masks_padding(window)) macros += " -DMASKED";
  if (step.nodes[0].is("ConvTranspose")) macros += " -DTRANSPOSED";
  std::unique_ptr<Launch> launch =
      step.target.launch(tiling.is_staged ? "staged_product" : "product", macros);
  launch->is_wide = true;
  return launch;
}

// Completes the window, given its operands' shapes and strides, and the packed weights' batch stride.
using Binder = std::function<void(Window&, const std::array<Sizes, kSlots>&, const Strides&, int64_t)>;

void add_product(Step& step, Window window, int64_t batches, const WeightAxes& axes, const Binder& bind) {
  const Node node = step.nodes[0];
  const Device::Traits& device = step.target.device.traits();
  Table table = take_operands(step, window, window.columns * axes.groups, axes.column);
  need(!masks_padding(window) || count_of(node.input(0).shape()) > 0, "the input is all padding");
  if (has_codes(node)) window.codes = codes_of(node->inputs[1], axes.depth);
  const Arithmetic arithmetic = arithmetic_of(step, window);
  const ProductSizes sizes{.batches = batches,
                           .rows = window.rows,
                           .columns = window.columns,
                           .taps = int64_t{window.window[1]} * window.window[2] * window.window[3],
                           .depth = window.depth,
                           .longest_run = arithmetic.longest_run,
                           .row_terms = has_codes(node) ? 32 / window.codes.code_bits : 1,
                           .block = window.codes.blocks > 1 ? window.codes.block.size : 0,
                           .decodes_weights = has_codes(node) || multiplies_bytes(node)};

  // Only once a program is built does the driver say how large a work-group its registers allow.
  GroupLimits limits;
  Tiling tiling;
  std::unique_ptr<Launch> launch;
  do {
    if (launch) (tiling.is_staged ? limits.staged : limits.direct) = launch->group_size();
    tiling = choose_tiling(sizes, device, limits);
    launch = launch_product(step, window, arithmetic.macros, tiling);
  } while (tiling.cooperates() && launch->limit_group(tiling.group()) < tiling.group());
  step.tunable = !tiling.cooperates();
  window.tiles = tiles_of(tiling, sizes, device.lanes);
  set_divisors(window);

  const int64_t batch_stride = pack_weights(step, *launch, window, axes);
  launch->on_bind = [=, shapes = step.shapes()](Launch& bound, const Strides& strides) mutable {
    bind(window, shapes, strides, batch_stride);
    find_plain_epilogue(window);
    window.in_quads = lies_in_quads(window);
    if (window.padded && !tiling.is_staged && !masks_padding(window)) append_padding(window, table);
    bound.set_table(table);
    bound.configure(window, work_items_of(window.tiles, batches));
  };
  step.add(message("{}{}", is_matrix_product(node) ? "matmul_" : "conv_", arithmetic.name),
           std::move(launch));
}

void lower_depthwise(Step& step, Window window, const marquet_spatial& spatial) {
  const Node node = step.nodes[0];
  std::unique_ptr<Launch> launch = launch_channelwise(step, multiplies_bytes(node) ? "-DINTEGER" : "");
  window.columns = static_cast<int>(spatial.filters);
  launch->set_table(take_operands(step, window, spatial.filters, 0));
  const Value weights = step.values[kB] = node->inputs[1];
  // The table has the zero points of signed bytes.
  window.formats[kB] = {weights->dtype, 0, byte_shift(weights), 0};
  for (int axis = 0; axis < spatial.rank; ++axis) step.orders[kB].push_back(axis + 2);
  step.orders[kB].insert(step.orders[kB].end(), {1, 0});
  const int64_t items = share_pixels(window, step.target.device.traits());
  launch->on_bind = [=, shapes = step.shapes()](Launch& bound, const Strides& strides) mutable {
    read_images(spatial, shapes, strides, window);
    std::copy_n(strides[kB] + 2, spatial.rank, window.strides[kB] + 4 - spatial.rank);
    window.strides[kB][4] = static_cast<int>(strides[kB][0]);
    find_plain_epilogue(window);
    bound.configure(window, items);
  };
  step.add(multiplies_bytes(node) ? "depthwise_i8" : "depthwise_f32", std::move(launch));
}

void lower_convolution(Step& step) {
  const bool transposed = step.nodes[0].is("ConvTranspose");
  Window window = unit_window();
  const marquet_spatial spatial = read_geometry(step.nodes[0], window);
  window.padded |= transposed;
  window.depth = static_cast<int>(spatial.channels / spatial.groups);
  window.columns = static_cast<int>(spatial.filters / spatial.groups);
  step.orders[kY] = image_order(spatial);
  const Group group = step.lowering.group(step.nodes[0]);
  const bool has_prologue = group != nullptr && group->prologue_count > 0;
  if (!transposed && !has_prologue && window.depth == 1 && window.columns == 1) {
    lower_depthwise(step, window, spatial);
    return;
  }
  WeightAxes axes{transposed ? 0 : 1, transposed ? 1 : 0, std::vector<int>(spatial.rank), spatial.groups, 0};
  std::iota(axes.taps.begin(), axes.taps.end(), 2);
  add_product(step, window, spatial.groups, axes,
              [=](Window& w, const auto& shapes, const Strides& strides, int64_t packed) {
                read_images(spatial, shapes, strides, w);
                std::array<Sizes, kSlots> groups;
                for (int slot = 0; slot < kSlots; ++slot)
                  groups[slot] = {
                      slot == kB ? packed : int64_t{w.strides[slot][4]} * (slot == kA ? w.depth : w.columns)};
                w.batches = make_nest({spatial.groups}, groups);
              });
}

// A product of matrices, seen as batch axes, rows and columns, whichever of them its operands lack.
struct Matrices {
  explicit Matrices(Node node) : a(node.input(0).shape()), b(node.input(1).shape()) {
    const Sizes result = node.output().shape();
    transpose_a = has_rows() && node.integer("transpose_a") != 0;
    transpose_b = has_columns() && node.integer("transpose_b") != 0;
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
  // The batch axes that don't count as rows.
  Sizes own_batch() const { return {batch.begin(), batch.end() - static_cast<ptrdiff_t>(shared)}; }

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
    for (const int slot : {kC, kD, kE, kY}) strides[slot] = like_result(shapes[slot], given[slot]);
    strides[kA] = broadcast(a, given[kA], batch.size() + 2);
    if (transpose_a) std::swap(strides[kA][batch.size()], strides[kA].back());
    Sizes packed_strides(b_batch.size());
    for (size_t axis = b_batch.size(); axis-- > 0; packed *= b_batch[axis]) packed_strides[axis] = packed;
    strides[kB] = broadcast(b_batch, packed_strides.data(), batch.size());
    for (const int slot : {kA, kC, kD, kE, kY})
      std::copy(strides[slot].end() - 2 - shared, strides[slot].end(), window.strides[slot] + 3 - shared);
    window.batches = make_nest(own_batch(), strides);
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
  add_product(step, window, count_of(matrices.own_batch()), axes, matrices);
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
  window.takes_maximum = node.is("MaxPool");
  window.counts_padding = node.integer("count_include_pad") != 0;
  step.values[kA] = node->inputs[0];
  window.activation = step.activation;
  step.describe(window.formats);
  // TFLite averages the stored integers.
  if (Format& to = window.formats[kY]; to.ties_away && !window.counts_padding && window.formats[kA] == to)
    window.formats[kA] = to = {to.dtype, 1, 0, 1};
  step.orders[kY] = image_order(spatial);
  std::unique_ptr<Launch> launch = launch_channelwise(step, "-DPOOL");
  const int64_t items = share_pixels(window, step.target.device.traits());
  launch->on_bind = [=, shapes = step.shapes()](Launch& bound, const Strides& strides) mutable {
    read_images(spatial, shapes, strides, window);
    find_plain_epilogue(window);
    bound.configure(window, items);
  };
  step.add("pool_f32", std::move(launch));
}

}  // namespace

constexpr Family kProducts{
    [](Node node) {
      return node.is("Conv") || node.is("ConvTranspose") || node.is("ConvInteger") || is_matrix_product(node);
    },
    check_product_types,
    [](Step& step) { (is_matrix_product(step.nodes[0]) ? lower_matrix_product : lower_convolution)(step); }};
constexpr Family kPools{[](Node node) { return node.is("MaxPool") || node.is("AveragePool"); }, check_pool,
                        lower_pool};

}  // namespace opencl
