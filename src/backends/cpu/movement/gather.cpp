#include <optional>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/moves.hpp"
#include "backends/cpu/common/operands.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

bool dequantizes(const Lowering& lowering, const Node& node) {
  return lowering.constant(node.inputs[0]) != nullptr && lowering.type(node.inputs[0]).quantization &&
         lowering.type(node.outputs[0]).dtype == DType::kFloat32;
}

// Its first input is the indices. The second is the data, unless that is constant and read where it is
// stored.
class GatherKernel final : public Kernel {
 public:
  GatherKernel(const Lowering& lowering, const Target& target, const Node& node, int axis, Order order)
      : kernels_(copy_kernels(target.isa)),
        index_type_(lowering.type(node.inputs[1]).dtype),
        count_(lowering.type(node.inputs[1]).count()),
        threads_(threads_for(lowering.type(node.outputs[0]).bytes() / 4, 1, target.threads)) {
    const TensorType& data = lowering.type(node.inputs[0]);
    size_ = data.shape[axis];
    block_ = dense_strides(data.shape, order)[axis];
    block_bytes_ = block_ * dtype_size(lowering.type(node.outputs[0]).dtype);
    rows_ = data.count() / (size_ * block_);
    if (const Constant* table = lowering.constant(node.inputs[0])) {
      table_.emplace(*table);
      if (dequantizes(lowering, node)) quantized_ = data;
      decodes_ = table->encoding() != Encoding::kPlain || quantized_.has_value();
    }
  }

  void run(const Frame& frame) const override {
    int64_t* indices = frame.scratch<int64_t>();
    convert(index_type_, frame.input<std::byte>(0), DType::kInt64, indices, count_);
    for (int64_t& index : std::span(indices, count_)) {
      if (index < -size_ || index >= size_) {
        fail(Fault::kInvalidInput, "index ", index, " is outside an axis of size ", size_);
      }
      if (index < 0) index += size_;
    }
    if (decodes_) return decode(indices, frame.output<std::byte>());
    const std::byte* data = table_ ? table_->stored() : frame.input<std::byte>(1);
    const bool by_rows = rows_ >= count_ || Nest::is_shared_evenly(rows_, threads_);
    share_out(threads_, by_rows ? rows_ : count_, [&](int64_t begin, int64_t end, int) {
      const int64_t row = by_rows ? begin : 0;
      const int64_t first = by_rows ? 0 : begin;
      const BlockGather part{
          indices + first, by_rows ? count_ : end - begin, block_bytes_,         block_bytes_,
          block_bytes_,    by_rows ? end - begin : rows_,  size_ * block_bytes_, count_ * block_bytes_};
      kernels_.gather(part, data + row * part.from_row,
                      frame.output<std::byte>() + row * part.to_row + first * block_bytes_);
    });
  }

 private:
  void decode(const int64_t* indices, std::byte* output) const {
    share_out(threads_, rows_ * count_, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = (i / count_ * size_ + indices[i % count_]) * block_;
        void* target = output + i * block_bytes_;
        if (quantized_) {
          read_real_range(*table_, *quantized_, first, block_, static_cast<float*>(target));
        } else {
          table_->read(first, block_, target);
        }
      }
    });
  }

  const CopyKernels& kernels_;
  std::optional<ConstantReader> table_;
  std::optional<TensorType> quantized_;  // Of a table whose real numbers are wanted.
  bool decodes_ = false;
  DType index_type_;
  int64_t count_;
  int threads_;
  int64_t size_ = 0;
  int64_t block_ = 0;  // The elements that one index takes from each row.
  int64_t block_bytes_ = 0;
  int64_t rows_ = 0;
};

// One constant index picks a slab, whatever the data's strides.
bool lower_slab(Lowering& lowering, const Target& target, NodeId id, int axis, int64_t index) {
  const Node& node = lowering.node(id);
  const TensorType& data = lowering.type(node.inputs[0]);
  const bool drops_axis = lowering.type(node.inputs[1]).rank() == 0;
  Move move{.from_origin = Dims(data.rank())};
  move.from_origin[axis] = index < 0 ? index + data.shape[axis] : index;
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis)
      move.loop(data.shape[other], {other}, {drops_axis && other > axis ? other - 1 : other});
  }
  const Order order =
      without_axes(lowering.order(node.inputs[0]), data.rank(), drops_axis ? axis_bit(axis) : 0);
  return add_moves(lowering, target, "gather_slab", id, order, {move});
}

}  // namespace

bool lower_gather(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& data = lowering.type(node.inputs[0]);
  const TensorType& indices = lowering.type(node.inputs[1]);
  if (node.integer("batch_dims") != 0 || data.count() == 0 ||
      !(stores_alike(lowering, node.inputs[0], node.outputs[0]) || dequantizes(lowering, node))) {
    return false;
  }
  const int axis = normalize_axis(node.integer("axis"), data.rank());
  const bool is_table = lowering.constant(node.inputs[0]) != nullptr;
  const std::optional<double> index = scalar_of(lowering.constant(node.inputs[1]));
  if (index && !is_table && indices.rank() <= 1 && *index >= -data.shape[axis] && *index < data.shape[axis]) {
    return lower_slab(lowering, target, id, axis, static_cast<int64_t>(*index));
  }
  const Order order = indices.rank() == 1 ? lowering.order(node.inputs[0]) : Order();
  Step step{.nodes = {id},
            .inputs = {{node.inputs[1]}},
            .outputs = {{node.outputs[0], order}},
            .scratch_bytes = checked_mul(indices.count(), sizeof(int64_t))};
  if (!is_table) step.inputs.push_back({node.inputs[0], order});
  return add_step(lowering, std::move(step), "gather", copy_kernels(target.isa).isa,
                  std::make_unique<GatherKernel>(lowering, target, node, axis, order));
}

}  // namespace marquet::cpu
