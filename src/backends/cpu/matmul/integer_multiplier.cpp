#include <algorithm>

#include "backends/cpu/matmul/multiplier.hpp"
#include "backends/cpu/matmul/product_operands.hpp"

namespace marquet::cpu {
namespace {

// Rows are read where they lie if the form can take them as they are, and otherwise from a copy in scratch.
// A computed b is packed for the wide form, and followed by its weight sums and its initial sums.
class IntegerMultiplier final : public Multiplier {
 public:
  IntegerMultiplier(const IntegerKernels& kernels, const IntegerOperands& operands,
                    std::shared_ptr<const IntegerFilters> filters, Requantizer requantizer)
      : Multiplier({.name = size_of(operands.input.storage) == 1 ? "matmul_i8" : "matmul_i16",
                    .isa = kernels.isa,
                    .lanes = kernels.lanes,
                    .panel = kernels.panel,
                    .a_bytes = size_of(filters->form->input),
                    .b_bytes = filters->form->weight_bytes,
                    .pass_depth = INT32_MAX,
                    .depth_per_operation = filters->form->unit},
                   filters->panels),
        kernels_(kernels),
        filters_(std::move(filters)),
        form_(*filters_->form),
        requantizer_(std::move(requantizer)),
        input_(operands.input.storage),
        dynamic_range_(operands.dynamic_range),
        corrects_(operands.corrects()),
        weight_storage_(operands.weight_storage),
        weight_zero_point_{.value = operands.weight_zero_points.empty() ? 0 : operands.weight_zero_points[0],
                           .index = operands.weight_zero_point_index},
        stages_(input_ != form_.input || operands.layout.shape.channels % form_.unit != 0),
        offsets_(filters_->steps) {
    for (int64_t step = 0; step < filters_->steps; ++step) offsets_[step] = step * step_bytes();
  }

  int64_t packed_bytes(int64_t, int64_t columns) const override {
    return panel_bytes(columns) + 2 * requantizer_.list_size() * int64_t{sizeof(int32_t)};
  }

  void pack(const Frame& frame, const StoredMatrix& b, Extent extent, uint8_t* packed,
            Threads) const override {
    auto* const sums = reinterpret_cast<int32_t*>(packed + panel_bytes(extent.columns));
    kernels_.pack_wide(b.rows(), weight_storage_, weight_zero_point_.in(frame, weight_storage_), extent,
                       packed, sums);
    requantizer_.write_initial(frame, sums, sums + requantizer_.list_size());
  }

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    const int64_t quantized = dynamic_range_ == DynamicRange::kNone ? 0 : depth + sizeof(RowQuantParams);
    return block.rows * (quantized + (stages_ ? filters_->steps * step_bytes() : 0));
  }

  void multiply(const MatMulBlock& block) const override {
    IntegerCall call = call_for(block);
    Rows<const uint8_t> a = block.a.rows();
    uint8_t* scratch = block.scratch;
    if (dynamic_range_ != DynamicRange::kNone) {
      auto* const by_row = reinterpret_cast<RowQuantParams*>(scratch);
      scratch += block.rows * sizeof(RowQuantParams);
      a = {scratch, block.depth};
      for (int64_t row = 0; row < block.rows; ++row, scratch += block.depth) {
        by_row[row] = quantize_rows(*call.kernels, dynamic_range_, block.a.rows<const float>().from(row, 0),
                                    {1, block.depth}, scratch);
      }
      call.input_by_row = by_row;
    }
    if (stages_) {
      const Rows<uint8_t> staged{scratch, filters_->steps * step_bytes()};
      call.kernels->restore(a, input_, {block.rows, block.depth}, form_.input, staged);
      a = {staged.data, staged.stride};
    }
    int64_t rows[kMaxBlockRows];
    for (int64_t row = 0; row < block.rows; ++row) rows[row] = row * a.stride;
    multiply_block(kernels_, call,
                   {.a = a.data,
                    .a_rows = rows,
                    .a_offsets = offsets_.data(),
                    .run = filters_->steps,
                    .filters = *filters_,
                    .panels = block.b.data,
                    .first_vector = block.first_column / kernels_.lanes,
                    .first_row = 0,
                    .first_column = 0,
                    .extent = {block.rows, block.columns}});
  }

 private:
  int64_t step_bytes() const { return form_.unit * size_of(form_.input); }
  int64_t panel_bytes(int64_t columns) const {
    return checked_mul(filters_->steps * form_.unit * form_.weight_bytes, round_up(columns, kernels_.lanes));
  }

  // Its lists start at the block's first column.
  IntegerCall call_for(const MatMulBlock& block) const {
    IntegerCall call = requantizer_.call_in(block.frame);
    if (weights() == nullptr) {
      const auto* sums = reinterpret_cast<const int32_t*>(block.b.data + panel_bytes(block.all_columns));
      call.weight_sums = corrects_ ? sums : nullptr;
      call.initial = sums + requantizer_.list_size();
    }
    call.initial += block.first_column;
    call.shifts += block.first_column;
    if (call.scales != nullptr) call.scales += block.first_column;
    if (call.weight_sums != nullptr) call.weight_sums += block.first_column;
    call.quantized_residual = block.quantized_residual;
    call.epilogue = block.epilogue;
    call.output = block.c;
    return call;
  }

  const IntegerKernels& kernels_;
  std::shared_ptr<const IntegerFilters> filters_;
  const ProductForm& form_;
  Requantizer requantizer_;
  Storage input_;
  DynamicRange dynamic_range_;
  bool corrects_;
  Storage weight_storage_;
  ZeroPoint weight_zero_point_;
  bool stages_;
  std::vector<int64_t> offsets_;
};

}  // namespace

MultiplierPtr integer_multiplier(Lowering& lowering, const Target& target, Step& step,
                                 const ProductGroup& group, const QuantizedEpilogue& epilogue,
                                 const WeightMatrices& b) {
  const int rank = lowering.type(b.value).rank();
  const FilterLayout layout{.shape = {.y = {}, .x = {}, .channels = b.depth, .filters = b.columns},
                            .filter_axis = rank == 1 ? -1 : rank - (b.transposed ? 2 : 1),
                            .filter_stride = b.column_stride(),
                            .channel_stride = b.depth_stride()};
  const std::optional<IntegerOperands> operands =
      read_integer_operands(lowering, step, lowering.node(group.main()), layout);
  if (!operands) return nullptr;
  const IntegerKernels& kernels = integer_gemm_kernels(target.isa);
  const std::vector<int32_t>& zero_points = operands->weight_zero_points;
  const bool packs_once = lowering.constant(b.value) != nullptr && !zero_points.empty() && b.count == 1;
  std::shared_ptr<const IntegerFilters> filters;
  if (packs_once) {
    const Storage input = operands->input.storage;
    const auto pack = [&](const FilterSource& source) {
      return pack_fastest(kernels, input, layout.shape, source);
    };
    filters = pack_integer_weights(lowering, target, *operands, fastest_packing_name(input), pack, true);
  } else {
    const bool one_zero_point =
        std::ranges::adjacent_find(zero_points, std::not_equal_to()) == zero_points.end();
    if (!one_zero_point || operands->dynamic_range != DynamicRange::kNone) return nullptr;
    filters = std::make_shared<IntegerFilters>(
        IntegerFilters{.form = &kernels.wide, .steps = divide_up(b.depth, kernels.wide.unit)});
  }
  std::optional<Requantizer> requantizer = Requantizer::make(
      lowering, target, step, group, *operands, epilogue,
      {.filters = packs_once ? filters.get() : nullptr, .multiplies = filters->form->input});
  if (!requantizer) return nullptr;
  return std::make_shared<IntegerMultiplier>(kernels, *operands, std::move(filters), std::move(*requantizer));
}

}  // namespace marquet::cpu
