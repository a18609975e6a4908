// GroupedMatMul, which is the work of a mixture of experts. The choices are sorted by their group, so each
// matrix that is chosen is read once for all its tokens, and no other is read.

#include <algorithm>
#include <numeric>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/matmul/quantized_panels.hpp"
#include "base/message.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

// Of a block. They repay the expansion of quantised weights, and their inputs still stay in the cache.
constexpr int64_t kMostRows = 24 * kTileRows;
// The results that wait in scratch for their places.
constexpr int64_t kResultFloats = 16384;
// Up to here, weights that are computed are read where they lie.
constexpr int64_t kMostVectorRows = 2;

struct GroupedProduct {
  WeightMatrices b;
  MultiplierPtr multiplier;
  MultiplierPtr for_few_rows;  // Null for constant weights.
  bool side_by_side = false;   // Whether the multiplier has the groups as the columns of one matrix.
  ValueId choices = kNone;
  ValueId result = kNone;
  bool has_long_choices = false;
  Parameter weights;
  Parameter bias;
  int threads = 1;
};
using ProductPtr = std::shared_ptr<const GroupedProduct>;

class GroupedKernel final : public Kernel {
 public:
  static bool fits(const ProductPtr& product, const Shapes& shapes) {
    const std::span<const int64_t> b = shapes.of(product->b.value);
    return b[0] == product->b.count && b[product->b.transposed ? 2 : 1] == product->b.depth &&
           shapes.of(product->result)[2] == product->b.columns;
  }

  GroupedKernel(const ProductPtr& product, const Shapes& shapes)
      : product_(product),
        b_(product->b),
        per_token_(shapes.of(product->choices)[1]),
        count_(shapes.of(product->choices)[0] * per_token_) {
    const Multiplier& multiplier = *product->multiplier;
    const Multiplier::Traits& traits = multiplier.traits();
    const int64_t groups = std::min(count_, b_.count);
    threads_ = threads_worth(
        traits.operations({count_ / groups, b_.columns}, b_.depth) * static_cast<double>(groups),
        product->threads);
    const int64_t rows = std::min(count_, kMostRows);
    // A group may begin and end inside a panel.
    const int64_t columns = round_up(b_.columns, traits.panel) + traits.panel;
    int64_t bytes = 0;
    const auto take = [&](int64_t size) {
      return std::exchange(bytes, checked_add(bytes, round_up(size, kScratchBytes)));
    };
    take(rows * b_.depth * kFloatBytes);
    prepared_at_ = take(multiplier.prepared_bytes(rows));
    results_at_ = take(std::min(rows * columns, std::max(kResultFloats, rows * traits.panel)) * kFloatBytes);
    packed_at_ = take(product->for_few_rows ? multiplier.packed_bytes(b_.depth, columns) : 0);
    scratch_at_ = take(multiplier.scratch_bytes({rows, columns}, b_.depth));
    worker_bytes_ = bytes;
    const int64_t lists = count_ + b_.count + 1;
    blocks_at_ = round_up(lists * int64_t{sizeof(int64_t)}, kScratchBytes);
    workers_at_ =
        blocks_at_ + round_up((groups + count_ / kMostRows) * int64_t{sizeof(Block)}, kScratchBytes);
  }

  int64_t scratch_bytes() const { return checked_add(workers_at_, checked_mul(worker_bytes_, threads_)); }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const std::span<const Block> blocks = sort_into_blocks(frame);
    const int64_t panel = product_->multiplier->traits().panel;
    const int64_t cuts = threads_ == 1 ? 1 : divide_up(kTasksPerThread * threads_, std::ssize(blocks));
    const int64_t columns = round_up(divide_up(b_.columns, cuts), panel);
    const int64_t parts = divide_up(b_.columns, columns);
    Threads(threads_).for_each(std::ssize(blocks) * parts, [&](int64_t task, int worker) {
      const int64_t first = task % parts * columns;
      multiply(frame, blocks[task / parts], first, std::min(first + columns, b_.columns),
               frame.scratch<uint8_t>() + workers_at_ + worker * worker_bytes_);
    });
  }

 private:
  struct Block {
    int64_t group;
    const int64_t* choices;
    int64_t rows;
  };

  std::span<const Block> sort_into_blocks(const Frame& frame) const {
    const auto group_of = [&](int64_t choice) -> int64_t {
      return product_->has_long_choices ? frame.input<int64_t>(1)[choice] : frame.input<int32_t>(1)[choice];
    };
    auto* const order = frame.scratch<int64_t>();
    const std::span<int64_t> starts(order + count_, b_.count + 1);
    std::ranges::fill(starts, 0);
    for (int64_t choice = 0; choice < count_; ++choice) {
      const int64_t group = group_of(choice);
      if (group < 0 || group >= b_.count)
        fail(Fault::kInvalidInput, "group {} is not one of the {} groups", group, b_.count);
      ++starts[group];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t choice = count_; choice-- > 0;) order[--starts[group_of(choice)]] = choice;
    auto* const blocks = reinterpret_cast<Block*>(frame.scratch<uint8_t>() + blocks_at_);
    size_t made = 0;
    for (int64_t group = 0; group < b_.count; ++group) {
      for (int64_t first = starts[group], end = starts[group + 1]; first < end;) {
        const int64_t rows = divide_up(end - first, divide_up(end - first, kMostRows));
        blocks[made++] = {.group = group, .choices = order + first, .rows = rows};
        first += rows;
      }
    }
    return {blocks, made};
  }

  // The block's tokens, as its multiplier reads them.
  StoredMatrix gather(const Frame& frame, const Block& block, uint8_t* scratch) const {
    const auto token = [&](int64_t row) {
      return frame.input<float>(0) + block.choices[row] / per_token_ * b_.depth;
    };
    auto* const gathered = reinterpret_cast<float*>(scratch);
    for (int64_t row = 0; row < block.rows; ++row)
      std::copy_n(token(row), b_.depth, gathered + row * b_.depth);
    const Multiplier& multiplier = *product_->multiplier;
    if (multiplier.traits().prepared_form.empty())
      return {.data = scratch, .row_stride = b_.depth * kFloatBytes, .column_stride = kFloatBytes};
    multiplier.prepare({gathered, b_.depth}, block.rows, scratch + prepared_at_);
    return {.data = scratch + prepared_at_};
  }

  // The group's columns from `first` up to `end`.
  void multiply(const Frame& frame, const Block& block, int64_t first, int64_t end, uint8_t* scratch) const {
    const GroupedProduct& product = *product_;
    const bool reads_in_place = product.for_few_rows && block.rows <= kMostVectorRows;
    const Multiplier& multiplier = reads_in_place ? *product.for_few_rows : *product.multiplier;
    const int64_t panel = product.multiplier->traits().panel;
    auto* const results = reinterpret_cast<float*>(scratch + results_at_);
    MatMulBlock part{.frame = frame,
                     .rows = block.rows,
                     .depth = b_.depth,
                     .first_column = 0,
                     .columns = 0,
                     .all_columns = b_.columns,
                     .a = gather(frame, block, scratch),
                     .b = {.data = multiplier.weights()},
                     .c = {},
                     .epilogue = {},
                     .quantized_residual = {},
                     .scratch = scratch + scratch_at_};
    // Where the group's first column is in `part.b`.
    int64_t origin = 0;
    if (product.side_by_side) {
      origin = block.group * b_.columns;
      part.all_columns *= b_.count;
    } else if (multiplier.weights() != nullptr) {
      part.b.data += block.group * multiplier.packed_bytes(b_.depth, b_.columns);
    } else {
      const float* matrix = product.weights.in(frame) + block.group * b_.depth * b_.columns;
      part.b = {.data = reinterpret_cast<const uint8_t*>(matrix + first * b_.column_stride()),
                .row_stride = b_.depth_stride() * kFloatBytes,
                .column_stride = b_.column_stride() * kFloatBytes};
      origin = -first;
      part.all_columns = end - first;
      if (!reads_in_place) {
        multiplier.pack(frame, part.b, {b_.depth, end - first}, scratch + packed_at_, Threads());
        part.b = {.data = scratch + packed_at_};
      }
    }
    const float* bias = product.bias.in(frame);
    const int64_t most_columns = std::max<int64_t>(kResultFloats / block.rows / panel, 1) * panel;
    while (first < end) {
      const int64_t skipped = (origin + first) % panel;
      const int64_t columns = std::min(most_columns - skipped, end - first);
      part.first_column = origin + first - skipped;
      part.columns = skipped + columns;
      part.c = {scratch + results_at_, part.columns * kFloatBytes};
      if (bias != nullptr) part.epilogue.bias = bias + block.group * b_.columns + first - skipped;
      multiplier.multiply(part);
      for (int64_t row = 0; row < block.rows; ++row) {
        std::copy_n(results + row * part.columns + skipped, columns,
                    frame.output<float>() + block.choices[row] * b_.columns + first);
      }
      first += columns;
    }
  }

  ProductPtr product_;
  const WeightMatrices& b_;
  int64_t per_token_;
  int64_t count_;  // Of choices.
  int threads_ = 1;
  // Scratch holds the sorted choices, where each group's start, the blocks, and then each thread's own.
  int64_t blocks_at_ = 0;
  int64_t workers_at_ = 0;
  int64_t worker_bytes_ = 0;
  // That begins with the gathered tokens.
  int64_t prepared_at_ = 0;
  int64_t results_at_ = 0;
  int64_t packed_at_ = 0;
  int64_t scratch_at_ = 0;
};

}  // namespace

bool lower_grouped_matmul(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const auto fits = [&](ValueId value) {
    return value == kNone || (is_f32(lowering, value) && lowering.type(value).count() > 0);
  };
  const ValueId weights = node.inputs[1];
  const Constant* constant = lowering.constant(weights);
  const bool is_quantized = constant != nullptr && lowering.type(weights).quantization != nullptr;
  if (!fits(node.inputs[0]) || !fits(node.input(3)) || !fits(node.outputs[0]) ||
      !(is_quantized || fits(weights)))
    return false;
  const Shape& shape = lowering.type(weights).shape;
  const bool transposed = node.integer("transB") != 0;
  const auto product = std::make_shared<GroupedProduct>();
  const WeightMatrices& b = product->b = {.value = weights,
                                          .count = shape[0],
                                          .depth = shape[transposed ? 2 : 1],
                                          .columns = shape[transposed ? 1 : 2],
                                          .transposed = transposed};
  product->choices = node.inputs[2];
  product->result = node.outputs[0];
  product->has_long_choices = lowering.type(product->choices).dtype == DType::kInt64;
  product->threads = target.threads;
  Step step{.nodes = {id}, .inputs = {{node.inputs[0]}, {product->choices}}, .outputs = {{product->result}}};
  product->bias = Parameter::vector(lowering, step, node.input(3), b.count * b.columns);
  if (constant == nullptr) {
    product->weights = Parameter(step, {weights});
    product->multiplier = packing_multiplier(target, {});
    product->for_few_rows = vector_multiplier(target);
  } else if (transposed && constant->blocks() != nullptr && constant->blocks()->axis == 2) {
    // Weights stay quantised only as one matrix.
    const WeightMatrices all{
        .value = weights, .depth = b.depth, .columns = b.count * b.columns, .transposed = true};
    product->side_by_side = quantized_panels(lowering, target, all) != nullptr;
    if (product->side_by_side)
      product->multiplier =
          constant_multiplier(lowering, target, all, node.integer("may_quantize_input") != 0);
  }
  if (!product->multiplier) product->multiplier = float_multiplier(lowering, target, b);
  const Multiplier::Traits& traits = product->multiplier->traits();
  return add_step(lowering, std::move(step), "grouped_" + traits.name, traits.isa,
                  resizing<GroupedKernel>(ProductPtr(product)));
}

}  // namespace marquet::cpu
