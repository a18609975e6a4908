#include <optional>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/moves.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/indexing/indices.hpp"
#include "backends/cpu/matmul/tied_table.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

bool dequantizes(const Lowering& lowering, const Node& node) {
  return lowering.constant(node.inputs[0]) != nullptr && lowering.type(node.inputs[0]).quantization &&
         lowering.type(node.outputs[0]).dtype == DType::kFloat32;
}

// Its first input is the indices. The second is the data, unless that is constant and read where it is
// stored or packed.
class GatherKernel final : public Kernel {
 public:
  struct Setup {
    const CopyKernels& kernels;
    ValueId data;
    ValueId indices;
    DType index_type;
    DType dtype;  // Of the output.
    int axis;
    int64_t batch_axes;
    Order order;
    int threads;
    std::optional<ConstantReader> table{};
    std::optional<TensorType> quantized{};  // Of a table whose real numbers are wanted.
    MultiplierPtr tied{};                   // Has the table's slices as its columns, in place of `table`.
    bool decodes = false;
  };

  GatherKernel(std::shared_ptr<const Setup> setup, const Shapes& shapes) : setup_(std::move(setup)) {
    const std::span<const int64_t> data = shapes.of(setup_->data);
    batches_ = element_count(data.first(setup_->batch_axes));
    count_ = element_count(shapes.of(setup_->indices)) / batches_;
    size_ = data[setup_->axis];
    block_ = dense_strides(data, setup_->order)[setup_->axis];
    block_bytes_ = block_ * dtype_size(setup_->dtype);
    rows_ = element_count(data) / (size_ * block_);
    threads_ = threads_for(rows_ * count_ * (block_bytes_ / int64_t{sizeof(float)} + 4), 1, setup_->threads);
  }

  int64_t scratch_bytes() const { return checked_mul(batches_ * count_, sizeof(int64_t)); }

  void run(const Frame& frame) const override {
    int64_t* indices = frame.scratch<int64_t>();
    resolve_indices(frame.input<std::byte>(0), setup_->index_type, batches_ * count_, size_, indices,
                    setup_->threads);
    if (setup_->decodes) return decode(indices, frame.output<std::byte>());
    const std::byte* data = setup_->table ? setup_->table->stored() : frame.input<std::byte>(1);
    const bool by_rows = rows_ >= count_ || Nest::is_shared_evenly(rows_, threads_);
    const int64_t batch_rows = rows_ / batches_;
    share_out(threads_, by_rows ? rows_ : count_, [&](int64_t begin, int64_t end, int) {
      const int64_t first = by_rows ? 0 : begin;
      for (int64_t row = by_rows ? begin : 0, last = by_rows ? end : rows_; row < last;) {
        const BlockGather part{.indices = indices + row / batch_rows * count_ + first,
                               .count = by_rows ? count_ : end - begin,
                               .block_bytes = block_bytes_,
                               .from_block = block_bytes_,
                               .to_block = block_bytes_,
                               .rows = std::min(last - row, batch_rows - row % batch_rows),
                               .from_row = size_ * block_bytes_,
                               .to_row = count_ * block_bytes_};
        setup_->kernels.gather(part, data + row * part.from_row,
                               frame.output<std::byte>() + row * part.to_row + first * block_bytes_);
        row += part.rows;
      }
    });
  }

 private:
  void decode(const int64_t* indices, std::byte* output) const {
    share_out(threads_, rows_ * count_, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first =
            (i / count_ * size_ + indices[i / count_ / (rows_ / batches_) * count_ + i % count_]) * block_;
        void* target = output + i * block_bytes_;
        if (setup_->tied) {
          setup_->tied->read_column({.rows = block_, .columns = size_}, indices[i], setup_->dtype, target);
        } else if (setup_->quantized) {
          read_real_range(*setup_->table, *setup_->quantized, first, block_, static_cast<float*>(target));
        } else {
          setup_->table->read(first, block_, target);
        }
      }
    });
  }

  std::shared_ptr<const Setup> setup_;
  int64_t batches_ = 1;
  int64_t count_ = 0;  // Of indices in a batch.
  int threads_ = 1;
  int64_t size_ = 0;
  int64_t block_ = 0;  // The elements that one index takes from each row.
  int64_t block_bytes_ = 0;
  int64_t rows_ = 0;
};

// One constant index picks a slab, whatever the data's strides.
struct Slab : MoveSetup {
  int axis;
  int64_t index;
  bool drops_axis;

  bool fits(std::span<const int64_t> from, std::span<const int64_t> /*to*/) const {
    return index >= -from[axis] && index < from[axis];
  }

  template <class Visit>
  void for_each_loop(std::span<const int64_t> from, std::span<const int64_t> /*to*/,
                     const Visit& visit) const {
    for (int other = 0; other < std::ssize(from); ++other) {
      if (other != axis)
        visit(
            {.count = from[other], .from = {other}, .to = {drops_axis && other > axis ? other - 1 : other}});
    }
  }

  Along start(std::span<const int64_t> from) const { return {axis, index < 0 ? index + from[axis] : index}; }
};

bool lower_slab(Lowering& lowering, const Target& target, NodeId id, int axis, int64_t index) {
  const Node& node = lowering.node(id);
  const Slab slab{MoveSetup(lowering, target, id), axis, index, lowering.type(node.inputs[1]).rank() == 0};
  const Order order = without_axes(lowering.order(slab.input), lowering.type(slab.input).rank(),
                                   slab.drops_axis ? axis_bit(axis) : 0);
  return add_step(lowering, move_step(lowering, id, order), "gather_slab", copy_kernels(target.isa).isa,
                  resizing<SingleMoveKernel<Slab>>(slab));
}

}  // namespace

bool lower_gather(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& data = lowering.type(node.inputs[0]);
  const TensorType& indices = lowering.type(node.inputs[1]);
  if (data.count() == 0 ||
      !(stores_alike(lowering, node.inputs[0], node.outputs[0]) || dequantizes(lowering, node))) {
    return false;
  }
  const int axis = normalize_axis(node.integer("axis"), data.rank());
  const int64_t given = node.integer("batch_dims");
  const int64_t batch_axes = given < 0 ? given + indices.rank() : given;
  const bool is_table = lowering.constant(node.inputs[0]) != nullptr;
  const std::optional<double> index = scalar_of(lowering.constant(node.inputs[1]));
  if (index && !is_table && batch_axes == 0 && indices.rank() <= 1 && *index >= -data.shape[axis] &&
      *index < data.shape[axis]) {
    return lower_slab(lowering, target, id, axis, static_cast<int64_t>(*index));
  }
  const Order order = indices.rank() == 1 && batch_axes == 0 ? lowering.order(node.inputs[0]) : Order();
  Step step{.nodes = {id}, .inputs = {{node.inputs[1]}}, .outputs = {{node.outputs[0], order}}};
  if (!is_table) step.inputs.push_back({node.inputs[0], order});
  const CopyKernels& kernels = copy_kernels(target.isa);
  GatherKernel::Setup setup{.kernels = kernels,
                            .data = node.inputs[0],
                            .indices = node.inputs[1],
                            .index_type = indices.dtype,
                            .dtype = lowering.type(node.outputs[0]).dtype,
                            .axis = axis,
                            .batch_axes = batch_axes,
                            .order = order,
                            .threads = target.threads};
  if (is_table && batch_axes == 0)
    setup.tied = tied_multiplier(lowering, target, node.inputs[0], axis, setup.dtype);
  if (setup.tied) {
    setup.decodes = true;
    // Each slice is written in one run.
    setup.order = Order{axis, 1 - axis};
    step.outputs[0].order = with_inside({}, indices.rank() + 1, axis == 0 ? 0 : axis_bit(0));
  } else if (const Constant* table = lowering.constant(node.inputs[0])) {
    setup.table.emplace(*table);
    if (dequantizes(lowering, node)) setup.quantized = data;
    setup.decodes = table->encoding() != Encoding::kPlain || setup.quantized.has_value();
  }
  const char* stem = setup.tied ? "gather_tied" : "gather";
  return add_step(lowering, std::move(step), stem, kernels.isa,
                  resizing<GatherKernel>(std::make_shared<const GatherKernel::Setup>(std::move(setup))));
}

}  // namespace marquet::cpu
