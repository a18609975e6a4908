#include "backends/cpu/attention/attention.hpp"

#include <cmath>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/reduction.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

using Modifier = Attention::Modifier;

// With fewer queries, packing the keys and values costs more than it saves.
constexpr int64_t kLeastPackedQueries = 4;
constexpr int64_t kMostBlockRows = 8 * kTileRows;

// The operands, as the nest numbers them.
enum Role : uint8_t { kQuery, kKey, kValue, kLastMask, kKeyCounts, kResult, kMasks };

struct Setup {
  Setup(const Target& target, Attention attention)
      : gemm(gemm_kernels(target.isa)),
        elementwise(elementwise_kernels(target.isa)),
        reduction(reduction_kernels(target.isa)),
        threads(target.threads),
        job(std::move(attention)) {
    std::vector<Modifier>& modifiers = job.modifiers;
    if (!modifiers.empty() && modifiers.back().kind == ScoreOp::Kind::kAdd) {
      last_mask = std::move(modifiers.back().mask);
      modifiers.pop_back();
    }
    for (; !modifiers.empty() && modifiers.back().kind == ScoreOp::Kind::kScale; modifiers.pop_back())
      last_scale *= modifiers.back().number;
  }

  size_t roles() const { return kMasks + job.modifiers.size(); }
  const Attention::Matrices& matrices(size_t role) const {
    const Attention::Matrices* fixed[] = {&job.query, &job.key,        &job.value,
                                          &last_mask, &job.key_counts, &job.result};
    return role < kMasks ? *fixed[role] : job.modifiers[role - kMasks].mask;
  }

  const GemmKernels& gemm;
  const ElementwiseKernels& elementwise;
  const ReductionKernels& reduction;
  int threads;
  Attention job;
  // The last modifiers, which the softmax applies on its way.
  float last_scale = 1;
  Attention::Matrices last_mask;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(std::shared_ptr<const Setup> setup, const AttentionSizes& sizes)
      : setup_(std::move(setup)), gemm_(setup_->gemm), sizes_(sizes), matrices_(element_count(sizes.batch)) {
    const double scores = static_cast<double>(matrices_) * (sizes_.queries + 2) * sizes_.keys;
    threads_ = threads_worth(scores * (sizes_.depth + sizes_.width + 20) / gemm_.lanes, setup_->threads);
    parts_ = Nest::is_shared_evenly(matrices_, threads_)
                 ? 1
                 : std::min<int64_t>(threads_, divide_up(sizes_.queries, 2 * kTileRows));
    // An odd number of cache lines keeps the rows of a tile in different sets.
    score_stride_ = round_up(sizes_.keys, 16) | 16;
    // Keys and values that stay in the cache let short blocks pass by; others are read once for each block.
    const bool stay = (key_floats() + value_floats()) * sizeof(float) <= cache_sizes().l2 / 2;
    block_rows_ = std::min(sizes_.queries, stay ? 4 * kTileRows : kMostBlockRows);
  }

  int64_t scratch_bytes() const { return checked_mul(worker_floats(), threads_ * sizeof(float)); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    const auto strides_of = [&](size_t role) -> const Dims& {
      return role == kResult ? outputs[0] : inputs[std::max(setup_->matrices(role).operand, 0)];
    };
    nest_ = Nest(sizes_.batch, {}, setup_->roles(), [&](size_t role, int axis) {
      const std::vector<Along>& batch = setup_->matrices(role).batch;
      return axis < std::ssize(batch) ? batch[axis].in(strides_of(role)) : 0;
    });
    for (size_t role = 0; role < setup_->roles(); ++role)
      row_strides_[role] = setup_->matrices(role).row.in(strides_of(role));
    key_column_stride_ = setup_->job.key.column.in(strides_of(kKey));
    packs_ = sizes_.queries >= kLeastPackedQueries || (row_strides_[kKey] != 1 && key_column_stride_ != 1);
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const int64_t share = divide_up(sizes_.queries, parts_);

    share_out(threads_, matrices_ * parts_, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % parts_ * share;
        const Head head{frame, nest_.at(task / parts_)};
        attend(head, first, std::min(sizes_.queries, first + share),
               frame.scratch<float>() + worker * worker_floats());
      }
    });
  }

 private:
  // One index of the batch in one run.
  struct Head {
    const Frame& frame;
    Nest::Tile at;
  };

  int64_t key_floats() const { return round_up(packed_size(gemm_, sizes_.depth, sizes_.keys), 16); }
  int64_t value_floats() const { return round_up(packed_size(gemm_, sizes_.keys, sizes_.width), 16); }
  // The scores have a spare row, for a mask of bools.
  int64_t worker_floats() const { return key_floats() + value_floats() + (block_rows_ + 1) * score_stride_; }

  template <class T>
  Rows<T> rows_of(const Head& head, size_t role) const {
    const int operand = role == kResult ? head.frame.input_count : setup_->matrices(role).operand;
    if (operand < 0) return {};
    return {head.frame.pointer<T>(operand) + nest_.offset(role, head.at), row_strides_[role]};
  }

  void attend(const Head& head, int64_t first, int64_t end, float* scratch) const {
    const Attention& job = setup_->job;
    const MatrixSource keys{rows_of<const float>(head, kKey).data, sizes_.depth, sizes_.keys,
                            row_strides_[kKey], key_column_stride_};
    const MatrixSource values{rows_of<const float>(head, kValue).data, sizes_.keys, sizes_.width,
                              row_strides_[kValue], 1};
    float* packed_keys = scratch;
    float* packed_values = packed_keys + key_floats();
    const Rows<float> scores{packed_values + value_floats(), score_stride_};
    if (packs_) {
      pack(gemm_, keys, packed_keys);
      pack(gemm_, values, packed_values);
    }
    const int64_t* count = rows_of<const int64_t>(head, kKeyCounts).data;
    const int64_t counted = count == nullptr ? sizes_.keys : std::clamp<int64_t>(*count, 0, sizes_.keys);
    const auto seen_by = [&](int64_t query) {
      return sizes_.causal_offset ? std::clamp<int64_t>(*sizes_.causal_offset + query + 1, 0, counted)
                                  : counted;
    };
    const Rows<const float> last_mask = rows_of<const float>(head, kLastMask);
    for (int64_t block = first; block < end; block += block_rows_) {
      const int64_t rows = std::min(block_rows_, end - block);
      const int64_t reach = std::max<int64_t>(seen_by(block + rows - 1), 1);
      const Rows<float> result = rows_of<float>(head, kResult).from(block, 0);
      score(rows_of<const float>(head, kQuery).from(block, 0), rows, keys, packed_keys, reach, scores);
      int64_t seen[kMostBlockRows];
      float factors[kMostBlockRows];
      for (int64_t row = 0; row < rows; ++row) {
        seen[row] = seen_by(block + row);
        modify_scores(head, block + row, scores.from(row, 0).data, seen[row],
                      scores.from(block_rows_, 0).data);
      }
      setup_->reduction.unnormalized_softmax(
          {scores, last_mask.from(block, 0), rows, seen, setup_->last_scale, factors});
      for (int64_t row = 0; row < rows; ++row) {
        const bool is_zero =
            job.zeroes_nan ? !(factors[row] > 0) : job.zeroes_fully_masked_rows && factors[row] == 0;
        factors[row] = is_zero ? 0 : 1 / factors[row];
        std::fill(scores.from(row, is_zero ? 0 : seen[row]).data, scores.from(row, reach).data, 0.0F);
      }
      mix({scores.data, scores.stride}, rows, values, packed_values, reach, result);
      setup_->elementwise.map({.operation = Operation::kMultiply,
                               .operands = {{result.data, result.stride}, {factors, 1, true}},
                               .result = result,
                               .rows = rows,
                               .columns = sizes_.width});
      // The unused part of a cache may hold anything.
      for (int64_t row = 0; row < rows && job.zeroes_fully_masked_rows; ++row) {
        if (factors[row] == 0) std::fill_n(result.from(row, 0).data, sizes_.width, 0.0F);
      }
    }
  }

  // Scores the first `reach` keys at least.
  void score(Rows<const float> queries, int64_t rows, MatrixSource keys, const float* packed, int64_t reach,
             Rows<float> scores) const {
    if (packs_) {
      const int64_t columns = std::min(sizes_.keys, round_up(reach, gemm_.panel));
      return multiply(gemm_, {.a = queries, .rows = rows, .b = {packed, sizes_.depth, columns}, .c = scores});
    }
    keys.columns = reach;
    for (int64_t row = 0; row < rows; ++row)
      gemm_.multiply_vector(queries.from(row, 0).data, keys, scores.from(row, 0).data);
  }

  // Sums the first `reach` values by their weights.
  void mix(Rows<const float> weights, int64_t rows, MatrixSource values, const float* packed, int64_t reach,
           Rows<float> result) const {
    if (!packs_) {
      values.depth = reach;
      for (int64_t row = 0; row < rows; ++row)
        gemm_.multiply_vector(weights.from(row, 0).data, values, result.from(row, 0).data);
      return;
    }
    // Only the start of a single panel is a packed matrix itself.
    const int64_t band = reach == sizes_.keys ? sizes_.width : gemm_.panel;
    for (int64_t first = 0; first < sizes_.width; first += band) {
      const PackedMatrix part{packed + first * sizes_.keys, reach, std::min(band, sizes_.width - first)};
      multiply(gemm_, {.a = weights, .rows = rows, .b = part, .c = result.from(0, first)});
    }
  }

  void modify_scores(const Head& head, int64_t query, float* scores, int64_t count, float* spare) const {
    const std::vector<Modifier>& modifiers = setup_->job.modifiers;
    for (size_t i = 0; i < modifiers.size(); ++i) {
      const Modifier& modifier = modifiers[i];
      const TileOperand own{scores};
      const TileOperand number{&modifier.number, 0, true};
      const auto map = [&](Operation operation, TileOperand a, TileOperand b = {}, TileOperand c = {}) {
        setup_->elementwise.map({operation, {Activation::Kind::kTanh}, {a, b, c}, {scores}, 1, count});
      };
      if (modifier.kind == ScoreOp::Kind::kScale) {
        map(Operation::kMultiply, own, number);
      } else if (modifier.kind == ScoreOp::Kind::kTanh) {
        map(Operation::kActivate, own);
      } else if (modifier.kind == ScoreOp::Kind::kAdd) {
        map(Operation::kAdd, own, {rows_of<const float>(head, kMasks + i).from(query, 0).data});
      } else {
        setup_->elementwise.from_uint8(rows_of<const uint8_t>(head, kMasks + i).from(query, 0).data, 0,
                                       {spare}, 1, count);
        const bool keeps = modifier.kind == ScoreOp::Kind::kKeepWhere;
        map(Operation::kSelect, {spare}, keeps ? own : number, keeps ? number : own);
      }
    }
  }

  std::shared_ptr<const Setup> setup_;
  const GemmKernels& gemm_;
  AttentionSizes sizes_;
  int64_t matrices_;
  int threads_ = 1;
  int64_t parts_ = 1;  // Into which each matrix's queries are cut for threads.
  int64_t score_stride_ = 0;
  int64_t block_rows_ = 1;
  bool packs_ = true;
  int64_t key_column_stride_ = 0;
  Nest nest_;
  std::array<int64_t, kMasks + kMostScoreOps> row_strides_{};  // By role.
};

}  // namespace

bool add_attention(Lowering& lowering, const Target& target, Step step, Attention attention,
                   MeasureAttention measure) {
  const Resize resize = [setup = std::make_shared<const Setup>(target, std::move(attention)),
                         measure = std::move(measure)](const Shapes& shapes) -> SizedKernel {
    const std::optional<AttentionSizes> sizes = measure(shapes);
    if (!sizes) return {};
    auto kernel = std::make_unique<AttentionKernel>(setup, *sizes);
    const int64_t scratch_bytes = kernel->scratch_bytes();
    return {.kernel = std::move(kernel), .scratch_bytes = scratch_bytes};
  };
  return add_step(lowering, std::move(step), "attention_f32", gemm_kernels(target.isa).isa, resize);
}

}  // namespace marquet::cpu
