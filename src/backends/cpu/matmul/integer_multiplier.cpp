#include <algorithm>
#include <atomic>

#include "backends/cpu/matmul/multiplier.hpp"
#include "backends/cpu/matmul/product_operands.hpp"

namespace marquet::cpu {
namespace {

// How the depth goes by for one form. Rows are read where they lie if the form can take them as they are, and
// otherwise from a copy in scratch.
struct Walk {
  Walk(std::shared_ptr<const IntegerFilters> given, Storage input, int64_t depth)
      : filters(std::move(given)),
        form(*filters->form),
        stages(input != form.input || depth % form.unit != 0),
        offsets(filters->steps) {
    for (int64_t step = 0; step < filters->steps; ++step)
      offsets[step] = step * form.unit * size_of(form.input);
  }

  int64_t staged_bytes() const { return stages ? filters->steps * form.unit * size_of(form.input) : 0; }
  int64_t column_bytes() const { return filters->steps * form.unit * form.weight_bytes; }

  std::shared_ptr<const IntegerFilters> filters;
  const ProductForm& form;
  bool stages;
  std::vector<int64_t> offsets;
};

std::shared_ptr<const IntegerFilters> unpacked_filters(const ProductForm& form, int64_t depth) {
  return std::make_shared<IntegerFilters>(
      IntegerFilters{.form = &form, .steps = divide_up(depth, form.unit)});
}

// A computed b is packed as bytes in the runs where its numbers allow that, and otherwise for the wide form.
// It is followed by its weight sums, its initial sums, and a word that is 1 for bytes.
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
        usual_(std::move(filters), operands.input.storage, operands.layout.shape.channels),
        requantizer_(std::move(requantizer)),
        input_(operands.input.storage),
        dynamic_range_(operands.dynamic_range),
        corrects_(operands.corrects()),
        weight_storage_(operands.weight_storage),
        weight_zero_point_{.value = operands.weight_zero_points.empty() ? 0 : operands.weight_zero_points[0],
                           .index = operands.weight_zero_point_index} {
    const ProductForm& bytes = kernels.pairs.multiply != nullptr ? kernels.pairs : kernels.bytes;
    const int64_t depth = operands.layout.shape.channels;
    if (weights() == nullptr && bytes.multiply != nullptr && bytes.unit == 4 && bytes.input == input_)
      narrow_.emplace(unpacked_filters(bytes, depth), input_, depth);
  }

  int64_t packed_bytes(int64_t, int64_t columns) const override {
    return panel_bytes(columns) + (2 * requantizer_.list_size() + 1) * int64_t{sizeof(int32_t)};
  }

  void pack(const Frame& frame, const StoredMatrix& b, Extent extent, uint8_t* packed,
            Threads threads) const override {
    auto* const sums = reinterpret_cast<int32_t*>(packed + panel_bytes(extent.columns));
    const int32_t zero_point = weight_zero_point_.in(frame, weight_storage_);
    const int64_t panels = divide_up(extent.columns, kernels_.panel);
    const auto part = [&](int64_t first) {
      return Extent{extent.rows, std::min<int64_t>(kernels_.panel, extent.columns - first)};
    };
    threads = packing_threads(extent.rows * extent.columns, threads);
    std::atomic<bool> is_narrow = narrow_.has_value();
    threads.for_each(narrow_ ? panels : 0, [&](int64_t index, int) {
      // Any two of these fit a 16-bit sum.
      constexpr int32_t kShort = 64;
      const ProductForm& form = narrow_->form;
      const int64_t first = index * kernels_.panel;
      if (is_narrow && !kernels_.pack_bytes(b.rows().from(0, first), weight_storage_, zero_point, part(first),
                                            form.short_sums ? -kShort : form.least_weight,
                                            form.short_sums ? kShort : INT8_MAX,
                                            packed + first * narrow_->column_bytes(), sums + first)) {
        is_narrow = false;
      }
    });
    threads.for_each(is_narrow ? 0 : panels, [&](int64_t index, int) {
      const int64_t first = index * kernels_.panel;
      kernels_.pack_wide(b.rows().from(0, first), weight_storage_, zero_point, part(first),
                         packed + first * usual_.column_bytes(), sums + first);
    });
    requantizer_.write_initial(frame, sums, sums + requantizer_.list_size());
    sums[2 * requantizer_.list_size()] = is_narrow ? 1 : 0;
  }

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    const int64_t quantized = dynamic_range_ == DynamicRange::kNone ? 0 : depth + sizeof(RowQuantParams);
    return requantizer_.biased_bytes(block.columns) + block.rows * (quantized + usual_.staged_bytes());
  }

  void multiply(const MatMulBlock& block) const override {
    IntegerCall call = call_for(block);
    Rows<const uint8_t> a = block.a.rows();
    requantizer_.add_bias(block.frame, {block.first_column, block.first_column + block.columns},
                          block.scratch, call);
    uint8_t* scratch = block.scratch + requantizer_.biased_bytes(block.columns);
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
    const Walk& walk = narrow_ && lists_of(block)[2 * requantizer_.list_size()] != 0 ? *narrow_ : usual_;
    if (walk.stages) {
      const Rows<uint8_t> staged{scratch, walk.staged_bytes()};
      call.kernels->restore(a, input_, {block.rows, block.depth}, walk.form.input, staged);
      a = {staged.data, staged.stride};
    }
    int64_t rows[kMaxBlockRows];
    for (int64_t row = 0; row < block.rows; ++row) rows[row] = row * a.stride;
    multiply_block(kernels_, call,
                   {.a = a.data,
                    .a_rows = rows,
                    .a_offsets = walk.offsets.data(),
                    .run = walk.filters->steps,
                    .filters = *walk.filters,
                    .panels = block.b.data,
                    .first_vector = block.first_column / kernels_.lanes,
                    .first_row = 0,
                    .first_column = 0,
                    .extent = {block.rows, block.columns}});
  }

 private:
  int64_t panel_bytes(int64_t columns) const {
    return checked_mul(usual_.column_bytes(), round_up(columns, kernels_.lanes));
  }
  const int32_t* lists_of(const MatMulBlock& block) const {
    return reinterpret_cast<const int32_t*>(block.b.data + panel_bytes(block.all_columns));
  }

  // Its lists start at the block's first column.
  IntegerCall call_for(const MatMulBlock& block) const {
    IntegerCall call = requantizer_.call_in(block.frame);
    if (weights() == nullptr) {
      const int32_t* sums = lists_of(block);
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
  Walk usual_;
  std::optional<Walk> narrow_;  // It takes no more room than the wide form.
  Requantizer requantizer_;
  Storage input_;
  DynamicRange dynamic_range_;
  bool corrects_;
  Storage weight_storage_;
  ZeroPoint weight_zero_point_;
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
    filters = unpacked_filters(kernels.wide, b.depth);
  }
  std::optional<Requantizer> requantizer = Requantizer::make(
      lowering, target, step, group, *operands, epilogue,
      {.filters = packs_once ? filters.get() : nullptr, .multiplies = filters->form->input});
  if (!requantizer) return nullptr;
  return std::make_shared<IntegerMultiplier>(kernels, *operands, std::move(filters), std::move(*requantizer));
}

}  // namespace marquet::cpu
