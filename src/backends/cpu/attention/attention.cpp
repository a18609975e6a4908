#include "backends/cpu/attention/attention.hpp"

#include <cmath>

#include "backends/cpu/common/operands.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

using Stage = Attention::Stage;

// With fewer queries, packing the keys and values costs more than it saves.
constexpr int64_t kLeastPackedQueries = 4;
constexpr int64_t kMostBlockRows = 8 * kTileRows;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Target& target, Attention attention)
      : gemm_(gemm_kernels(target.isa)),
        elementwise_(elementwise_kernels(target.isa)),
        weigh_(reduction_kernels(target.isa).weigh),
        job_(std::move(attention)),
        matrices_(element_count(job_.batch)) {
    std::vector<Stage>& stages = job_.stages;
    if (!stages.empty() && stages.back().kind == Stage::Kind::kAdd) {
      last_mask_ = std::move(stages.back().mask);
      stages.pop_back();
    }
    for (; !stages.empty() && stages.back().kind == Stage::Kind::kScale; stages.pop_back())
      last_scale_ *= stages.back().number;
    const double scores = static_cast<double>(matrices_) * (job_.queries + 2) * job_.keys;
    threads_ = threads_worth(scores * (job_.depth + job_.width + 20) / gemm_.lanes, target.threads);
    parts_ = Nest::is_shared_evenly(matrices_, threads_)
                 ? 1
                 : std::min<int64_t>(threads_, divide_up(job_.queries, 2 * kTileRows));
    // An odd number of cache lines keeps the rows of a tile in different sets.
    score_stride_ = round_up(job_.keys, 16) | 16;
    // Keys and values that stay in the cache let short blocks pass by; others are read once for each block.
    const bool stay = (key_floats() + value_floats()) * sizeof(float) <= cache_sizes().l2 / 2;
    block_rows_ = std::min(job_.queries, stay ? 4 * kTileRows : kMostBlockRows);
  }

  int64_t scratch_bytes() const { return checked_mul(worker_floats(), threads_ * sizeof(float)); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    std::vector<Dims> strides;
    strides.reserve(kStages + job_.stages.size());
    const auto add = [&](const Attention::Matrices& matrices, const Dims& given) {
      Dims& batch = strides.emplace_back(job_.batch.size());
      for (size_t axis = 0; axis < matrices.batch.size(); ++axis)
        batch[axis] = matrices.batch[axis].in(given);
      bound_.push_back({matrices.operand, matrices.row.in(given), matrices.column.in(given)});
    };
    const auto add_input = [&](const Attention::Matrices& matrices) {
      add(matrices, inputs[std::max(matrices.operand, 0)]);
    };
    for (const auto* matrices : {&job_.query, &job_.key, &job_.value, &last_mask_, &job_.key_counts})
      add_input(*matrices);
    add(job_.result, outputs[0]);
    bound_.back().operand = static_cast<int>(inputs.size());
    for (const Stage& stage : job_.stages) add_input(stage.mask);
    nest_ = Nest(job_.batch, {}, std::move(strides));
    if (job_.width == 1) bound_[kValue].column = 1;
    packs_ = job_.queries >= kLeastPackedQueries || (bound_[kKey].row != 1 && bound_[kKey].column != 1);
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const int64_t share = divide_up(job_.queries, parts_);

    share_out(threads_, matrices_ * parts_, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % parts_ * share;
        const Head head{frame, nest_.at(task / parts_)};
        attend(head, first, std::min(job_.queries, first + share),
               frame.scratch<float>() + worker * worker_floats());
      }
    });
  }

 private:
  enum Role : uint8_t { kQuery, kKey, kValue, kLastMask, kKeyCounts, kResult, kStages };
  struct Bound {
    int operand;
    int64_t row;
    int64_t column;
  };
  // One index of the batch in one run.
  struct Head {
    const Frame& frame;
    Nest::Tile at;
  };

  int64_t key_floats() const { return round_up(packed_size(gemm_, job_.depth, job_.keys), 16); }
  int64_t value_floats() const { return round_up(packed_size(gemm_, job_.keys, job_.width), 16); }
  // The scores have a spare row, for a mask of bools.
  int64_t worker_floats() const { return key_floats() + value_floats() + (block_rows_ + 1) * score_stride_; }

  template <class T>
  Rows<T> rows_of(const Head& head, size_t role) const {
    const Bound& bound = bound_[role];
    if (bound.operand < 0) return {};
    return {head.frame.pointer<T>(bound.operand) + nest_.offset(role, head.at), bound.row};
  }

  void attend(const Head& head, int64_t first, int64_t end, float* scratch) const {
    const MatrixSource keys{rows_of<const float>(head, kKey).data, job_.depth, job_.keys, bound_[kKey].row,
                            bound_[kKey].column};
    const MatrixSource values{rows_of<const float>(head, kValue).data, job_.keys, job_.width,
                              bound_[kValue].row, 1};
    float* packed_keys = scratch;
    float* packed_values = packed_keys + key_floats();
    const Rows<float> scores{packed_values + value_floats(), score_stride_};
    if (packs_) {
      pack(gemm_, keys, packed_keys);
      pack(gemm_, values, packed_values);
    }
    const int64_t* count = rows_of<const int64_t>(head, kKeyCounts).data;
    const int64_t counted = count == nullptr ? job_.keys : std::clamp<int64_t>(*count, 0, job_.keys);
    const auto seen_by = [&](int64_t query) {
      return job_.causal_offset ? std::clamp<int64_t>(*job_.causal_offset + query + 1, 0, counted) : counted;
    };
    const Rows<const float> last_mask = rows_of<const float>(head, kLastMask);
    for (int64_t block = first; block < end; block += block_rows_) {
      const int64_t rows = std::min(block_rows_, end - block);
      const int64_t reach = std::max<int64_t>(seen_by(block + rows - 1), 1);
      const Rows<float> result = rows_of<float>(head, kResult).from(block, 0);
      score(rows_of<const float>(head, kQuery).from(block, 0), rows, keys, packed_keys, reach, scores);
      int64_t seen[kMostBlockRows];
      float shares[kMostBlockRows];
      for (int64_t row = 0; row < rows; ++row) {
        seen[row] = seen_by(block + row);
        apply_stages(head, block + row, scores.from(row, 0).data, seen[row],
                     scores.from(block_rows_, 0).data);
      }
      weigh_({scores, last_mask.from(block, 0), rows, seen, last_scale_, shares});
      for (int64_t row = 0; row < rows; ++row) {
        const bool is_zero = job_.zeroes_nan ? !(shares[row] > 0) : job_.zeroes_blind && shares[row] == 0;
        shares[row] = is_zero ? 0 : 1 / shares[row];
        std::fill(scores.from(row, is_zero ? 0 : seen[row]).data, scores.from(row, reach).data, 0.0F);
      }
      mix({scores.data, scores.stride}, rows, values, packed_values, reach, result);
      elementwise_.map({.operation = Operation::kMultiply,
                        .operands = {{result.data, result.stride}, {shares, 1, true}},
                        .result = result,
                        .rows = rows,
                        .columns = job_.width});
      // The unused part of a cache may hold anything.
      for (int64_t row = 0; row < rows && job_.zeroes_blind; ++row) {
        if (shares[row] == 0) std::fill_n(result.from(row, 0).data, job_.width, 0.0F);
      }
    }
  }

  // Scores the first `reach` keys at least.
  void score(Rows<const float> queries, int64_t rows, MatrixSource keys, const float* packed, int64_t reach,
             Rows<float> scores) const {
    if (packs_) {
      const int64_t columns = std::min(job_.keys, round_up(reach, gemm_.panel));
      return multiply(gemm_, {.a = queries, .rows = rows, .b = {packed, job_.depth, columns}, .c = scores});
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
    const int64_t band = reach == job_.keys ? job_.width : gemm_.panel;
    for (int64_t first = 0; first < job_.width; first += band) {
      const PackedMatrix part{packed + first * job_.keys, reach, std::min(band, job_.width - first)};
      multiply(gemm_, {.a = weights, .rows = rows, .b = part, .c = result.from(0, first)});
    }
  }

  void apply_stages(const Head& head, int64_t query, float* scores, int64_t count, float* spare) const {
    for (size_t i = 0; i < job_.stages.size(); ++i) {
      const Stage& stage = job_.stages[i];
      const Tile own{scores};
      const Tile number{&stage.number, 0, true};
      const auto map = [&](Operation operation, Tile a, Tile b = {}, Tile c = {}) {
        elementwise_.map({operation, {Activation::Kind::kTanh}, {a, b, c}, {scores}, 1, count});
      };
      if (stage.kind == Stage::Kind::kScale) {
        map(Operation::kMultiply, own, number);
      } else if (stage.kind == Stage::Kind::kTanh) {
        map(Operation::kActivate, own);
      } else if (stage.kind == Stage::Kind::kAdd) {
        map(Operation::kAdd, own, {rows_of<const float>(head, kStages + i).from(query, 0).data});
      } else {
        elementwise_.from_uint8(rows_of<const uint8_t>(head, kStages + i).from(query, 0).data, 0, {spare}, 1,
                                count);
        const bool keeps = stage.kind == Stage::Kind::kKeepWhere;
        map(Operation::kSelect, {spare}, keeps ? own : number, keeps ? number : own);
      }
    }
  }

  const GemmKernels& gemm_;
  const ElementwiseKernels& elementwise_;
  void (*weigh_)(const Weighing&);
  Attention job_;
  int64_t matrices_;
  // The last stages, which the softmax applies on its way.
  float last_scale_ = 1;
  Attention::Matrices last_mask_;
  int threads_ = 1;
  int64_t parts_ = 1;  // Into which each matrix's queries are cut for threads.
  int64_t score_stride_ = 0;
  int64_t block_rows_ = 1;
  bool packs_ = true;
  std::vector<Bound> bound_;  // By role, like the nest's operands.
  Nest nest_;
};

}  // namespace

bool add_attention(Lowering& lowering, const Target& target, Step step, Attention attention) {
  auto kernel = std::make_unique<AttentionKernel>(target, std::move(attention));
  step.scratch_bytes = kernel->scratch_bytes();
  return add_step(lowering, std::move(step), "attention_f32", gemm_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
