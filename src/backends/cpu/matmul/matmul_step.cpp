#include "backends/cpu/matmul/matmul_step.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "backends/cpu/common/nest.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

using Role = MatMulRecipe::Role;
// In bytes, for each role.
using Strides = std::array<int64_t, Role::kRoles>;

// A task is a block of one matrix. The matrices that share a b go by together, after it has been packed.
class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const std::shared_ptr<const MatMulRecipe>& recipe, const MatMulSizes& sizes)
      : recipe_(recipe), sizes_(sizes) {
    const Multiplier& multiplier = *recipe->multiplier;
    const Multiplier::Traits& traits = multiplier.traits();
    const double each = traits.operations({sizes.rows_per_b, sizes.columns}, sizes.depth);
    threads_ = threads_worth(each * static_cast<double>(sizes.b_matrices), recipe->threads);
    shares_batch_ = sizes.b_matrices > 1 &&
                    (sizes.b_matrices % threads_ == 0 || sizes.b_matrices >= kEvenShares * threads_ ||
                     threads_worth(each, threads_) == 1);
    blocking_ = choose_blocking(traits.problem({sizes.rows_per_b, sizes.columns}, sizes.depth),
                                shares_batch_ ? 1 : threads_worth(each, threads_));
    if (!shares_batch_) threads_ = blocking_.threads;
    in_runs_ = traits.takes_batches && shares_batch_;
    if (in_runs_) blocking_ = {.rows = sizes.rows_per_b, .columns = sizes.columns, .threads = 1};
    packed_bytes_ = multiplier.packed_bytes(sizes.depth, sizes.columns);
    if (multiplier.weights() == nullptr) packed_bytes_ = round_up(packed_bytes_, kScratchBytes);
    const Extent block{std::min(blocking_.rows, sizes.rows_per_b),
                       std::min(blocking_.columns, sizes.columns)};
    prepared_bytes_ = round_up(multiplier.prepared_bytes(block.rows), kScratchBytes);
    worker_bytes_ = prepared_bytes_ + round_up(multiplier.scratch_bytes(block, sizes.depth), kScratchBytes);
    workers_at_ =
        multiplier.weights() != nullptr ? 0 : checked_mul(packed_bytes_, shares_batch_ ? threads_ : 1);
  }

  int64_t scratch_bytes() const { return checked_add(workers_at_, checked_mul(worker_bytes_, threads_)); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    std::array<const Dims*, Role::kRoles> given{};
    for (int role = 0; role < Role::kRoles; ++role) {
      const MatrixOperand& operand = recipe_->operands[role];
      if (role != Role::kC && operand.index < 0) continue;
      given[role] = role == Role::kC ? outputs.data() : &inputs[operand.index];
      if (operand.axes.row >= 0)
        row_strides_[role] = (*given[role])[operand.axes.row] * operand.element_bytes;
    }
    const auto column_stride = [&](Role role, int64_t size) {
      const MatrixOperand& operand = recipe_->operands[role];
      return (size == 1 || given[role] == nullptr ? 1 : (*given[role])[operand.axes.column]) *
             operand.element_bytes;
    };
    a_depth_stride_ = column_stride(Role::kA, sizes_.depth);
    b_column_stride_ = column_stride(Role::kB, sizes_.columns);
    for (size_t axis = sizes_.batch.size(); axis-- > 0;) {
      if (sizes_.batch[axis] > 1) add_batch_axis(axis, batch_strides(axis, given));
    }
  }

  void run(const Frame& frame) const override {
    // Subnormal float64s cost as much, but whoever computes in that type wants them.
    std::optional<SubnormalsAsZeros> flushing;
    if (recipe_->operands[Role::kC].element_bytes != sizeof(double)) flushing.emplace();
    if (in_runs_) return multiply_runs(frame);
    Threads(shares_batch_ ? threads_ : 1).for_each(sizes_.b_matrices, [&](int64_t index, int worker) {
      multiply_by_one_b(frame, index, worker);
    });
  }

 private:
  // With this many tasks for each thread, it matters little whether they divide evenly.
  static constexpr int64_t kEvenShares = 4;

  struct BatchAxis {
    int64_t size;
    Strides strides;
  };

  Strides batch_strides(size_t axis, const std::array<const Dims*, Role::kRoles>& given) const {
    Strides strides{};
    for (int role = 0; role < Role::kRoles; ++role) {
      const MatrixOperand& operand = recipe_->operands[role];
      const int own =
          static_cast<int>(axis) - (static_cast<int>(sizes_.batch.size()) - operand.axes.batch_rank);
      if (own < 0 || (operand.varies >> own & 1) == 0) continue;
      strides[role] = given[role] == nullptr ? recipe_->packed_b_strides[own] * packed_bytes_
                                             : (*given[role])[own] * operand.element_bytes;
    }
    return strides;
  }

  // From the innermost on. One along which b repeats and the other operands run on evenly is just more rows.
  void add_batch_axis(size_t axis, const Strides& strides) {
    const bool shares_b = axis >= sizes_.shared_axis;
    bool runs_on = shares_b && axes_.empty();
    for (int role = 0; role < Role::kRoles; ++role)
      runs_on = runs_on &&
                (role == Role::kB || sizes_.rows == 1 || strides[role] == sizes_.rows * row_strides_[role]);
    if (!runs_on) {
      axes_.push_back({sizes_.batch[axis], strides});
      if (shares_b) matrices_per_b_ *= sizes_.batch[axis];
      return;
    }
    for (int role = 0; sizes_.rows == 1 && role < Role::kRoles; ++role) {
      if (role != Role::kB) row_strides_[role] = strides[role];
    }
    sizes_.rows *= sizes_.batch[axis];
  }

  Strides offsets_of(int64_t matrix) const {
    Strides offsets{};
    for (const BatchAxis& axis : axes_) {
      for (int role = 0; role < Role::kRoles; ++role)
        offsets[role] += matrix % axis.size * axis.strides[role];
      matrix /= axis.size;
    }
    return offsets;
  }

  // The unpacked matrix of b at these offsets, or a constant's packed one.
  StoredMatrix b_at(const Frame& frame, const Strides& offsets) const {
    const uint8_t* data = recipe_->multiplier->weights();
    if (data == nullptr) data = frame.input<uint8_t>(recipe_->operands[Role::kB].index);
    return {.data = data + offsets[Role::kB],
            .row_stride = row_strides_[Role::kB],
            .column_stride = b_column_stride_};
  }

  // Each block is a run of products along the innermost batch axis.
  void multiply_runs(const Frame& frame) const {
    share_out(threads_, sizes_.b_matrices * matrices_per_b_, [&](int64_t begin, int64_t end, int) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, axes_[0].size - begin % axes_[0].size);
        const Strides offsets = offsets_of(begin);
        MatMulBlock block = block_at(frame, b_at(frame, offsets), offsets, 0, 0);
        const Strides& next = axes_[0].strides;
        block.count = count;
        block.a.matrix_stride = next[Role::kA];
        block.b.matrix_stride = next[Role::kB];
        block.addend.matrix_stride = next[Role::kResidual];
        block.c_matrix_stride = next[Role::kC];
        recipe_->multiplier->multiply(block);
      }
    });
  }

  void multiply_by_one_b(const Frame& frame, int64_t index, int first_worker) const {
    const Multiplier& multiplier = *recipe_->multiplier;
    const Threads team(blocking_.threads);
    uint8_t* const scratch = workers_at_ + worker_bytes_ > 0 ? frame.scratch<uint8_t>() : nullptr;
    StoredMatrix b = b_at(frame, offsets_of(index * matrices_per_b_));
    if (multiplier.weights() == nullptr && packed_bytes_ > 0) {
      uint8_t* const packed = scratch + first_worker * packed_bytes_;
      multiplier.pack(frame, b, {sizes_.depth, sizes_.columns}, packed, team);
      b = {.data = packed};
    }
    const int64_t row_blocks = divide_up(sizes_.rows, blocking_.rows);
    const int64_t down = matrices_per_b_ * row_blocks;
    team.for_each(down * divide_up(sizes_.columns, blocking_.columns), [&](int64_t task, int worker) {
      MatMulBlock block = block_at(frame, b, offsets_of(index * matrices_per_b_ + task % down / row_blocks),
                                   task % row_blocks * blocking_.rows, task / down * blocking_.columns);
      uint8_t* const own = scratch + workers_at_ + (first_worker + worker) * worker_bytes_;
      block.scratch = own + prepared_bytes_;
      if (prepared_bytes_ > 0) {
        multiplier.prepare(block.a.rows<const float>(), block.rows, own);
        block.a = {.data = own};
      }
      multiplier.multiply(block);
    });
  }

  // All but its scratch. A float32 residual with one value for each row is spread over the result.
  MatMulBlock block_at(const Frame& frame, const StoredMatrix& b, const Strides& offsets, int64_t row,
                       int64_t column) const {
    const MatMulRecipe& recipe = *recipe_;
    const auto start = [&](Role role, int64_t first_column) {
      return offsets[role] + row * row_strides_[role] + first_column * recipe.operands[role].element_bytes;
    };
    const auto input = [&](Role role, int64_t first_column) -> StoredMatrix {
      const int index = recipe.operands[role].index;
      if (index < 0) return {};
      return {.data = frame.input<uint8_t>(index) + start(role, first_column),
              .row_stride = row_strides_[role]};
    };
    const StoredMatrix residual = input(Role::kResidual, recipe.spreads_residual ? 0 : column);
    MatMulBlock block{.frame = frame,
                      .rows = std::min(blocking_.rows, sizes_.rows - row),
                      .depth = sizes_.depth,
                      .first_column = column,
                      .columns = std::min(blocking_.columns, sizes_.columns - column),
                      .all_columns = sizes_.columns,
                      .a = input(Role::kA, 0),
                      .b = b,
                      .c = {frame.output<uint8_t>() + start(Role::kC, column), row_strides_[Role::kC]},
                      .epilogue = Epilogue{.bias = recipe.bias.in(frame),
                                           .residual = {},
                                           .activation = recipe.activation,
                                           .slopes = recipe.slopes.in(frame),
                                           .late_residual = {}}
                                      .from(0, column),
                      .quantized_residual = {},
                      .scratch = nullptr};
    block.a.column_stride = a_depth_stride_;
    block.epilogue.late_residual = input(Role::kLateResidual, column).rows<const float>();
    if (recipe.multiplier->traits().adds_stored) {
      block.addend = residual;
      block.addend.column_stride =
          recipe.spreads_residual ? 0 : recipe.operands[Role::kResidual].element_bytes;
    } else if (recipe.operands[Role::kResidual].element_bytes == 1) {
      block.quantized_residual = residual.rows();
    } else if (recipe.spreads_residual) {
      const Rows<float> c = block.float_c();
      for (int64_t r = 0; r < block.rows; ++r)
        std::fill_n(c.from(r, 0).data, block.columns, *residual.rows<const float>().from(r, 0).data);
      block.epilogue.residual = {c.data, c.stride};
    } else {
      block.epilogue.residual = residual.rows<const float>();
    }
    return block;
  }

  std::shared_ptr<const MatMulRecipe> recipe_;
  MatMulSizes sizes_;  // Once bound, `rows` includes the batch axes that are just more rows.
  int threads_ = 1;
  bool shares_batch_ = false;  // Whether each thread takes whole matrices of b, rather than a part of each.
  bool in_runs_ = false;       // Whether it then multiplies many in one block.
  Blocking blocking_{};
  int64_t packed_bytes_ = 0;
  // Scratch holds the packed matrices of b that are in use, and then each thread's own.
  int64_t workers_at_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t prepared_bytes_ = 0;  // The first of a thread's own.
  Strides row_strides_{};
  int64_t a_depth_stride_ = 0;
  int64_t b_column_stride_ = 0;
  std::vector<BatchAxis> axes_;  // The other batch axes, innermost first. Most products have none.
  int64_t matrices_per_b_ = 1;
};

}  // namespace

MatMulSizes MatMulRecipe::sizes(std::span<const int64_t> a, std::span<const int64_t> c) const {
  const MatrixAxes& result = operands[kC].axes;
  const MatrixOperand& b = operands[kB];
  MatMulSizes sizes{.batch = Dims(c.first(result.batch_rank)),
                    .rows = size_at(c, result.row),
                    .depth = size_at(a, operands[kA].axes.column),
                    .columns = size_at(c, result.column)};
  if (b.varies != 0) sizes.shared_axis = result.batch_rank - b.axes.batch_rank + std::bit_width(b.varies);
  sizes.rows_per_b = sizes.rows;
  for (size_t axis = 0; axis < sizes.batch.size(); ++axis)
    (axis < sizes.shared_axis ? sizes.b_matrices : sizes.rows_per_b) *= sizes.batch[axis];
  return sizes;
}

SizedKernel make_matmul_kernel(const std::shared_ptr<const MatMulRecipe>& recipe, const MatMulSizes& sizes) {
  auto kernel = std::make_unique<MatMulKernel>(recipe, sizes);
  const int64_t scratch_bytes = kernel->scratch_bytes();
  return {.kernel = std::move(kernel), .scratch_bytes = scratch_bytes};
}

}  // namespace marquet::cpu
