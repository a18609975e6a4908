#include "backends/cpu/attention/attender.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

using Role = AttentionHead::Role;

// With fewer queries, or fewer of them in a whole group, packing keys and values costs more than it saves.
constexpr int64_t kLeastPackedQueries = 4;
constexpr int64_t kLeastPackedRows = 12;
// The queries of one head that are scored at a time.
constexpr int64_t kBlockRows = 4 * kTileRows;
static_assert(kLeastPackedRows <= kBlockRows && kBlockRows <= ComputedHalfProducts::kMostRows);
// Fewer keys than this aren't worth a task, or a chunk, of their own.
constexpr int64_t kLeastKeys = 16;
// With this many for each thread, heads aren't cut into parts.
constexpr int64_t kManyHeads = 8;
constexpr int64_t kLineFloats = 16;
constexpr int64_t kRangeFloats = sizeof(Range) / sizeof(float);
constexpr float kHidden = -std::numeric_limits<float>::infinity();

Range joined(Range a, Range b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {std::min(a.first, b.first), std::max(a.end, b.end)};
}

// What the keys so far have left of some queries' results, which are `mixed` over `sums` in the end.
struct Partial {
  Rows<float> mixed;
  float* peaks;  // The largest scores, which the weights are relative to.
  float* sums;

  Partial from(int64_t row) const { return {mixed.from(row, 0), peaks + row, sums + row}; }
};

// What rescales weights from one peak to a higher one.
float decay(float peak, float higher) { return peak == higher ? 1 : std::exp(peak - higher); }

int64_t in_lines(int64_t floats) { return round_up(floats, kLineFloats); }

// Hands out a worker's scratch.
class Carver {
 public:
  explicit Carver(float* start) : next_(start) {}
  float* take(int64_t floats) { return std::exchange(next_, next_ + in_lines(floats)); }

 private:
  float* next_;
};

}  // namespace

AttentionMethod::AttentionMethod(const Target& target, std::vector<ScoreOp> score_ops)
    : gemm(gemm_kernels(target.isa)),
      attention(attention_kernels(target.isa)),
      elementwise(elementwise_kernels(target.isa)),
      reduction(reduction_kernels(target.isa)),
      threads(target.threads),
      ops(std::move(score_ops)),
      early_ops(ops.size()) {
  // Exporters write the lowest float for minus infinity. With two masks, each may hide what the other shows.
  constexpr float kAsGoodAsHidden = -1e30F;
  const auto masks = [](const ScoreOp& op) {
    return op.kind != ScoreOp::Kind::kScale && op.kind != ScoreOp::Kind::kTanh;
  };
  hiding_floor = std::ranges::count_if(ops, masks) > 1 ? kHidden : kAsGoodAsHidden;
  if (float16_kernels_for(target) != nullptr) halves.emplace(target.isa);
  if (early_ops > 0 && ops.back().kind == ScoreOp::Kind::kAdd) --early_ops;
  while (early_ops > 0 && ops[early_ops - 1].kind == ScoreOp::Kind::kScale)
    last_scale *= ops[--early_ops].number;
}

std::vector<ScoreOp> scaling_ops(double scale, double softcap) {
  using Kind = ScoreOp::Kind;
  if (!(softcap > 0)) return {{.kind = Kind::kScale, .number = static_cast<float>(scale)}};
  return {{.kind = Kind::kScale, .number = static_cast<float>(scale / softcap)},
          {.kind = Kind::kTanh},
          {.kind = Kind::kScale, .number = static_cast<float>(softcap)}};
}

class Attender::Run {
 public:
  Run(const Attender& owner, const AttentionProblem& problem, const HeadFinder& finder, float* scratch)
      : owner_(owner),
        method_(owner.method_),
        problem_(problem),
        finder_(finder),
        scratch_(scratch),
        rows_(problem.group * problem.queries) {
    // Fetching a key costs as much as this many queries do, and a weight as much as this much depth.
    constexpr int64_t kFetchRows = 6;
    constexpr int64_t kWeightDepth = 20;
    const int64_t keys =
        problem.causal ? std::min(problem.keys, problem.window + problem.queries) : problem.keys;
    const double scores =
        static_cast<double>(problem.heads) * static_cast<double>((rows_ + kFetchRows) * keys);
    threads_ = threads_worth(scores * (problem.depth + problem.width + kWeightDepth) / method_.gemm.lanes,
                             method_.threads);
    if (problem.heads >= kManyHeads * threads_) return;
    const int64_t most = owner.packs_ ? divide_up(problem.queries, 2 * kTileRows) : keys / kLeastKeys;
    parts_ = std::clamp<int64_t>(most, 1, threads_ / std::gcd<int64_t>(problem.heads, threads_));
  }

  // Each head is cut into parts: of its queries if it is packed, and otherwise of its keys.
  void run() const {
    share_out(threads_, problem_.heads * parts_, [&](int64_t begin, int64_t end, int worker) {
      const Carver scratch(scratch_ + worker * owner_.worker_floats_);
      for (int64_t task = begin; task < end; ++task) {
        const AttentionHead head = head_at(task / parts_);
        if (owner_.packs_) {
          attend_packed(head, task % parts_, scratch);
        } else {
          attend_in_place(head, task % parts_, partial_at(parts_ == 1 ? worker : task), scratch);
          if (parts_ == 1) merge(head, worker);
        }
      }
    });
    if (owner_.packs_ || parts_ == 1) return;
    for (int64_t index = 0; index < problem_.heads; ++index) merge(head_at(index), index * parts_);
  }

 private:
  AttentionHead head_at(int64_t index) const {
    AttentionHead head;
    head.keys = problem_.keys;
    head.offset = problem_.offset;
    head.sinks = nullptr;
    if (!method_.ops.empty()) head.roles[Role::kMasks + method_.ops.size() - 1] = {};
    finder_.locate(index, head);
    return head;
  }

  template <class T>
  static Rows<T> rows_of(const AttentionHead& head, size_t role, int64_t member, int64_t query) {
    const AttentionHead::Matrices& matrices = head.roles[role];
    return Rows<T>{static_cast<T*>(const_cast<void*>(matrices.data)) + member * matrices.member, matrices.row}
        .from(query, 0);
  }

  // The keys that any of these queries sees.
  Range seen_by(const AttentionHead& head, Range queries) const {
    return {
        .first = std::clamp<int64_t>(head.offset + queries.first + 1 - problem_.window, 0, head.keys),
        .end = problem_.causal ? std::clamp<int64_t>(head.offset + queries.end, 0, head.keys) : head.keys};
  }

  // Those of them that the last mask doesn't hide, at either end, from all these queries of a head.
  Range unmasked(const AttentionHead& head, int64_t member, Range queries) const {
    const ScoreOp* op = method_.ops.empty() ? nullptr : &method_.ops.back();
    const bool adds = op != nullptr && op->kind == ScoreOp::Kind::kAdd;
    const bool keeps =
        op != nullptr && op->kind == ScoreOp::Kind::kKeepWhere && op->number <= method_.hiding_floor;
    if (!adds && !keeps) return seen_by(head, queries);
    const size_t role = Role::kMasks + method_.ops.size() - 1;
    Range all;
    for (int64_t query = queries.first; query < queries.end; ++query) {
      const Range seen = seen_by(head, {query, query + 1});
      const Range left =
          adds
              ? method_.attention.trim_by_floats(rows_of<const float>(head, role, member, query).data, seen,
                                                 method_.hiding_floor)
              : method_.attention.trim_by_bools(rows_of<const uint8_t>(head, role, member, query).data, seen);
      // Where all are hidden, all count again.
      all = joined(all, left.size() > 0 ? left : seen);
    }
    return all;
  }

  Range unmasked_for_group(const AttentionHead& head, Range queries) const {
    const bool is_shared =
        method_.ops.empty() || head.roles[Role::kMasks + method_.ops.size() - 1].member == 0;
    Range all;
    for (int64_t member = 0; member < (is_shared ? 1 : problem_.group); ++member)
      all = joined(all, unmasked(head, member, queries));
    return all;
  }

  CachedMatrix cached(const AttentionHead& head, Role role, Range keys) const {
    const AttentionHead::Matrices& matrix = head.roles[role];
    const bool is_key = role == Role::kKey;
    const bool float16 = is_key ? method_.float16_keys : method_.float16_values;
    const int64_t skipped = keys.first * (is_key ? matrix.column : matrix.row);
    return {.data = static_cast<const std::byte*>(matrix.data) + skipped * (float16 ? 2 : 4),
            .float16 = float16,
            .depth = is_key ? problem_.depth : keys.size(),
            .columns = is_key ? keys.size() : problem_.width,
            .depth_stride = matrix.row,
            .column_stride = matrix.column};
  }

  // Calls `body(keys)` for even chunks.
  template <class Body>
  void for_each_chunk(Range keys, const Body& body) const {
    if (keys.size() == 0) return;
    const int64_t even = divide_up(keys.size(), divide_up(keys.size(), owner_.chunk_));
    const int64_t chunk = std::min(round_up(even, method_.gemm.panel), owner_.chunk_);
    for (int64_t first = keys.first; first < keys.end; first += chunk)
      body(Range{first, std::min(first + chunk, keys.end)});
  }

  void begin(const float* sinks, float* peaks, float* sums) const {
    for (int64_t member = 0; member < problem_.group; ++member) {
      std::fill_n(peaks + member * problem_.queries, problem_.queries, sinks ? sinks[member] : kHidden);
    }
    std::fill_n(sums, rows_, sinks ? 1.0F : 0.0F);
  }

  void scale_rows(Rows<float> rows, int64_t count, const float* factors) const {
    method_.elementwise.map({.operation = Operation::kMultiply,
                             .operands = {{rows.data, rows.stride}, {factors, 1, true}},
                             .result = rows,
                             .rows = count,
                             .columns = problem_.width});
  }

  bool gives_zeros(float sum) const {
    return method_.zeroes_nan ? !(sum > 0) : method_.zeroes_fully_masked_rows && sum == 0;
  }

  void modify_scores(const AttentionHead& head, int64_t member, int64_t query, Range keys, float* scores,
                     float* spare) const {
    for (size_t i = 0; i < method_.early_ops && keys.size() > 0; ++i) {
      const ScoreOp& op = method_.ops[i];
      const TileOperand own{scores};
      const TileOperand number{&op.number, 0, true};
      const auto map = [&](Operation operation, TileOperand a, TileOperand b = {}, TileOperand c = {}) {
        method_.elementwise.map({operation, {Activation::Kind::kTanh}, {a, b, c}, {scores}, 1, keys.size()});
      };
      if (op.kind == ScoreOp::Kind::kScale) {
        map(Operation::kMultiply, own, number);
      } else if (op.kind == ScoreOp::Kind::kTanh) {
        map(Operation::kActivate, own);
      } else if (op.kind == ScoreOp::Kind::kAdd) {
        map(Operation::kAdd, own,
            {rows_of<const float>(head, Role::kMasks + i, member, query).data + keys.first});
      } else {
        const uint8_t* mask = rows_of<const uint8_t>(head, Role::kMasks + i, member, query).data;
        method_.elementwise.from_uint8(mask + keys.first, 0, {spare}, 1, keys.size());
        const bool keeps = op.kind == ScoreOp::Kind::kKeepWhere;
        map(Operation::kSelect, {spare}, keeps ? own : number, keeps ? number : own);
      }
    }
  }

  // Turns the scores of one head's block of queries into weights, and brings `partial` to the same peaks.
  void weigh(const AttentionHead& head, int64_t member, Range queries, Range keys, Rows<float> scores,
             float* spare, Partial partial, bool has_mixed) const {
    const int64_t rows = queries.size();
    int64_t firsts[kBlockRows];
    int64_t ends[kBlockRows];
    float earlier[kBlockRows];
    float sums[kBlockRows];
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t query = queries.first + row;
      const Range seen = seen_by(head, {query, query + 1});
      firsts[row] = std::clamp<int64_t>(seen.first - keys.first, 0, keys.size());
      ends[row] = std::clamp(seen.end - keys.first, firsts[row], keys.size());
      earlier[row] = partial.peaks[row];
      float* own = scores.from(row, 0).data;
      std::fill(own, own + firsts[row], 0.0F);
      std::fill(own + ends[row], own + keys.size(), 0.0F);
      modify_scores(head, member, query, {keys.first + firsts[row], keys.first + ends[row]},
                    own + firsts[row], spare);
    }
    Rows<const float> mask;
    if (const size_t ops = method_.ops.size(); ops > 0 && method_.ops.back().kind == ScoreOp::Kind::kAdd)
      mask = rows_of<const float>(head, Role::kMasks + ops - 1, member, queries.first).from(0, keys.first);
    method_.reduction.unnormalized_softmax({.scores = scores,
                                            .mask = mask,
                                            .rows = rows,
                                            .firsts = firsts,
                                            .ends = ends,
                                            .scale = method_.last_scale,
                                            .peaks = partial.peaks,
                                            .sums = sums});
    for (int64_t row = 0; row < rows; ++row) {
      earlier[row] = partial.sums[row] == 0 ? 1 : decay(earlier[row], partial.peaks[row]);
      partial.sums[row] = partial.sums[row] * earlier[row] + sums[row];
    }
    if (has_mixed) scale_rows(partial.mixed, rows, earlier);
  }

  Partial partial_at(int64_t index) const {
    float* start = scratch_ + method_.threads * owner_.worker_floats_ + index * owner_.partial_floats_;
    float* peaks = start + rows_ * problem_.width;
    return {.mixed = {start, problem_.width}, .peaks = peaks, .sums = peaks + rows_};
  }

  // All the group's queries at once, against one part of the keys.
  void attend_in_place(const AttentionHead& head, int64_t part, Partial partial, Carver scratch) const {
    const Range queries{0, problem_.queries};
    const Rows<float> together{scratch.take(rows_ * problem_.depth), problem_.depth};
    const Rows<float> scores{scratch.take(rows_ * owner_.score_stride_), owner_.score_stride_};
    float* spare = scratch.take(owner_.score_stride_);
    for (int64_t row = 0; row < rows_; ++row) {
      std::copy_n(rows_of<const float>(head, Role::kQuery, row / queries.end, row % queries.end).data,
                  problem_.depth, together.from(row, 0).data);
    }
    begin(part == 0 ? head.sinks : nullptr, partial.peaks, partial.sums);
    const Range all = unmasked_for_group(head, queries);
    const Range own{all.first + all.size() * part / parts_, all.first + all.size() * (part + 1) / parts_};
    if (own.size() == 0) std::fill_n(partial.mixed.data, rows_ * problem_.width, 0.0F);
    for_each_chunk(own, [&](Range keys) {
      const bool has_mixed = keys.first > own.first;
      method_.attention.multiply({.a = {together.data, together.stride},
                                  .rows = rows_,
                                  .b = cached(head, Role::kKey, keys),
                                  .c = scores,
                                  .accumulates = false});
      for (int64_t member = 0; member < problem_.group; ++member) {
        const int64_t row = member * queries.end;
        weigh(head, member, queries, keys, scores.from(row, 0), spare, partial.from(row), has_mixed);
      }
      method_.attention.multiply({.a = {scores.data, scores.stride},
                                  .rows = rows_,
                                  .b = cached(head, Role::kValue, keys),
                                  .c = partial.mixed,
                                  .accumulates = has_mixed});
    });
  }

  // Writes a head's results from its parts' partial ones.
  void merge(const AttentionHead& head, int64_t first) const {
    const Partial start = partial_at(first);
    const int64_t step = owner_.partial_floats_;
    for (int64_t row = 0; row < rows_; ++row) {
      // Each part's peak makes way for its factor.
      const Partial own = start.from(row);
      float peak = kHidden;
      for (int64_t part = 0; part < parts_; ++part) peak = std::max(peak, own.peaks[part * step]);
      float sum = 0;
      for (int64_t part = 0; part < parts_; ++part) {
        float& factor = own.peaks[part * step];
        factor = decay(factor, peak);
        sum += factor * own.sums[part * step];
      }
      const Rows<float> result =
          rows_of<float>(head, Role::kResult, row / problem_.queries, row % problem_.queries);
      if (gives_zeros(sum)) {
        std::fill_n(result.data, problem_.width, 0.0F);
        continue;
      }
      for (int64_t part = 0; part < parts_; ++part) {
        const float factor = own.peaks[part * step] / sum;
        const float* mixed = own.mixed.data + part * step;
        method_.attention.multiply({.a = {&factor},
                                    .rows = 1,
                                    .b = {mixed, false, 1, problem_.width, 0, 1},
                                    .c = result,
                                    .accumulates = part > 0});
      }
    }
  }

  // The longest key for which the scores of these queries can be summed in halves. A score's error is then
  // about 2^-11 of the product of the two lengths, and becomes the relative error of its weight.
  float longest_half_key(float longest_query) const {
    constexpr float kMostScore = 64;
    constexpr float kMostSum = 0x1p15F;
    float scale = 1;
    for (const ScoreOp& op : method_.ops) scale *= op.kind == ScoreOp::Kind::kScale ? std::abs(op.number) : 1;
    const float longest = std::min(kMostSum, kMostScore / scale) / std::max(longest_query, 1.0F);
    return longest >= 1 ? longest : 0;
  }

  // Packs it in halves, and says so, if there is `room` for that and its columns are shorter than `longest`.
  bool pack_chunk(const CachedMatrix& matrix, float longest, float* room, float* widened,
                  float* packed) const {
    MatrixSource source{static_cast<const float*>(matrix.data), matrix.depth, matrix.columns,
                        matrix.depth_stride, matrix.column_stride};
    if (matrix.float16 && matrix.column_stride == 1) {
      method_.attention.widen(matrix.data, matrix.depth_stride, {widened, matrix.columns}, matrix.depth,
                              matrix.columns);
      source = {widened, matrix.depth, matrix.columns, matrix.columns, 1};
    } else if (matrix.float16) {
      method_.attention.widen(matrix.data, matrix.column_stride, {widened, matrix.depth}, matrix.columns,
                              matrix.depth);
      source = {widened, matrix.depth, matrix.columns, 1, matrix.depth};
    }
    const bool in_halves = room != nullptr && method_.halves->longest_column(source, room) < longest;
    in_halves ? method_.halves->pack(source, reinterpret_cast<Half*>(packed), room)
              : pack(method_.gemm, source, packed);
    return in_halves;
  }

  // Sums the values `keys` of a packed chunk by their weights. `room` is null unless it is packed in halves.
  void mix(Rows<const float> weights, int64_t rows, const float* packed, Range chunk, Range keys,
           Rows<float> mixed, bool has_mixed, float* room) const {
    if (room != nullptr) {
      Product product{.a = weights, .rows = rows, .b = {packed, chunk.size(), problem_.width}, .c = mixed};
      if (has_mixed) product.epilogue.residual = {mixed.data, mixed.stride};
      return method_.halves->multiply(product, keys.first - chunk.first, keys.size(), room);
    }
    const GemmKernels& gemm = method_.gemm;
    // Only of a single panel are some rows a packed matrix themselves.
    const int64_t band = keys.size() == chunk.size() ? problem_.width : gemm.panel;
    for (int64_t first = 0; first < problem_.width; first += band) {
      const int64_t columns = std::min(band, problem_.width - first);
      const float* part =
          packed + first * chunk.size() + (keys.first - chunk.first) * round_up(columns, gemm.lanes);
      Product product{
          .a = weights, .rows = rows, .b = {part, keys.size(), columns}, .c = mixed.from(0, first)};
      if (has_mixed) product.epilogue.residual = {product.c.data, product.c.stride};
      multiply_rows(gemm, product);
    }
  }

  void normalize(Partial partial, int64_t rows) const {
    float factors[kBlockRows];
    for (int64_t row = 0; row < rows; ++row) factors[row] = 1 / partial.sums[row];
    scale_rows(partial.mixed, rows, factors);
    for (int64_t row = 0; row < rows; ++row) {
      if (gives_zeros(partial.sums[row])) std::fill_n(partial.mixed.from(row, 0).data, problem_.width, 0.0F);
    }
  }

  // The parts take turns at blocks of queries, which shares a causal triangle evenly.
  void attend_packed(const AttentionHead& head, int64_t part, Carver scratch) const {
    const GemmKernels& gemm = method_.gemm;
    float* packed_keys = scratch.take(packed_size(gemm, problem_.depth, owner_.chunk_));
    float* packed_values = scratch.take(packed_size(gemm, owner_.chunk_, problem_.width));
    const Rows<float> scores{scratch.take(std::min(kBlockRows, problem_.queries) * owner_.score_stride_),
                             owner_.score_stride_};
    float* spare = scratch.take(owner_.score_stride_);
    float* peaks = scratch.take(rows_);
    float* sums = scratch.take(rows_);
    auto* reaches = reinterpret_cast<Range*>(scratch.take(problem_.queries * kRangeFloats));
    float* room = owner_.room_floats_ == 0 ? nullptr : scratch.take(owner_.room_floats_);
    float* widened = scratch.take(0);
    begin(head.sinks, peaks, sums);
    const int64_t block_rows =
        parts_ == 1 ? kBlockRows
                    : divide_up(problem_.queries, round_up(divide_up(problem_.queries, kBlockRows), parts_));
    const auto queries_of = [&](int64_t block) {
      return Range{block * block_rows, std::min((block + 1) * block_rows, problem_.queries)};
    };
    Range all;
    for (int64_t block = part; block * block_rows < problem_.queries; block += parts_) {
      reaches[block] = unmasked_for_group(head, queries_of(block));
      all = joined(all, reaches[block]);
    }
    // Calls `body(member, queries, their keys, partial)` for each block of each query head.
    const auto for_each_block = [&](const auto& body) {
      for (int64_t block = part; block * block_rows < problem_.queries; block += parts_) {
        const Range queries = queries_of(block);
        for (int64_t member = 0; member < problem_.group; ++member) {
          const int64_t row = member * problem_.queries + queries.first;
          body(member, queries, reaches[block],
               Partial{rows_of<float>(head, Role::kResult, member, queries.first), peaks + row, sums + row});
        }
      }
    };
    float longest_key = 0;
    if (room != nullptr) {
      float longest_query = 0;
      for_each_block([&](int64_t member, Range queries, Range, Partial) {
        const Rows<const float> rows = rows_of<const float>(head, Role::kQuery, member, queries.first);
        longest_query =
            std::max(longest_query, method_.halves->longest_column(
                                        {rows.data, problem_.depth, queries.size(), 1, rows.stride}, room));
      });
      longest_key = longest_half_key(longest_query);
    }
    for_each_chunk(all, [&](Range chunk) {
      // No weight is over 1, so 128 of these values can't overflow.
      constexpr float kLongestHalfValues = 4096;
      const bool half_keys =
          pack_chunk(cached(head, Role::kKey, chunk), longest_key, room, widened, packed_keys);
      const bool half_values =
          pack_chunk(cached(head, Role::kValue, chunk), kLongestHalfValues, room, widened, packed_values);
      const int64_t panel = half_keys ? kHalfPanel : gemm.panel;
      const PackedMatrix all_keys{.data = packed_keys,
                                  .depth = problem_.depth,
                                  .encoding = half_keys ? Encoding::kFloat16 : Encoding::kPlain};
      for_each_block([&](int64_t member, Range queries, Range seen, Partial partial) {
        if (seen.size() == 0 || seen.first >= chunk.end || seen.end <= chunk.first) return;
        const int64_t skipped = std::max<int64_t>(seen.first - chunk.first, 0) / panel * panel;
        const Range keys{chunk.first + skipped, std::min(seen.end, chunk.end)};
        const int64_t columns = std::min(chunk.size() - skipped, round_up(keys.size(), panel));
        const Product scoring{.a = rows_of<const float>(head, Role::kQuery, member, queries.first),
                              .rows = queries.size(),
                              .b = all_keys.slice(skipped, columns),
                              .c = scores};
        half_keys ? method_.halves->multiply(scoring, 0, problem_.depth, room) : multiply_rows(gemm, scoring);
        const bool has_mixed = seen.first < chunk.first;
        weigh(head, member, queries, keys, scores, spare, partial, has_mixed);
        mix({scores.data, scores.stride}, queries.size(), packed_values, chunk, keys, partial.mixed,
            has_mixed, half_values ? room : nullptr);
        if (seen.end <= chunk.end) normalize(partial, queries.size());
      });
    });
    for_each_block([&](int64_t, Range queries, Range seen, Partial partial) {
      for (int64_t row = 0; row < queries.size() && seen.size() == 0; ++row)
        std::fill_n(partial.mixed.from(row, 0).data, problem_.width, 0.0F);
    });
  }

  const Attender& owner_;
  const AttentionMethod& method_;
  const AttentionProblem& problem_;
  const HeadFinder& finder_;
  float* scratch_;
  int64_t rows_;  // The queries of a whole group.
  int threads_ = 1;
  int64_t parts_ = 1;
};

Attender::Attender(const AttentionMethod& method, const AttentionProblem& largest) : method_(method) {
  const GemmKernels& gemm = method.gemm;
  const int64_t rows = checked_mul(largest.group, largest.queries);
  packs_ = largest.queries >= kLeastPackedQueries && rows >= kLeastPackedRows;
  // A packed chunk of keys and values takes up to half the second-level cache.
  const int64_t fitting = cache_sizes().l2 / 2 / ((largest.depth + largest.width) * int64_t{sizeof(float)});
  chunk_ = std::min(round_up(std::max(fitting, kLeastKeys), gemm.panel), std::max<int64_t>(largest.keys, 1));
  // An odd number of cache lines keeps the rows of a tile in different sets.
  score_stride_ = in_lines(chunk_) | kLineFloats;
  worker_floats_ = in_lines(packed_size(gemm, largest.depth, chunk_)) +
                   in_lines(packed_size(gemm, chunk_, largest.width)) +
                   (std::min(kBlockRows, largest.queries) + 1) * score_stride_ + 2 * in_lines(rows) +
                   in_lines(largest.queries * kRangeFloats);
  if (method.float16_keys || method.float16_values)
    worker_floats_ += in_lines(chunk_ * std::max(largest.depth, largest.width));
  if (packs_ && method.halves && rows >= kBlockRows) {
    room_floats_ = ComputedHalfProducts::room_floats(std::max({chunk_, largest.depth, largest.width}));
    worker_floats_ += room_floats_;
  }
  if (packs_) return;
  worker_floats_ = std::max(worker_floats_, in_lines(rows * largest.depth) + (rows + 1) * score_stride_);
  partial_floats_ = in_lines(rows * (largest.width + 2));
  partials_ = method.threads * (largest.heads >= kManyHeads * method.threads ? 1 : largest.heads);
}

int64_t Attender::scratch_bytes() const {
  return checked_mul(checked_add(checked_mul(worker_floats_, method_.threads), partial_floats_ * partials_),
                     sizeof(float));
}

void Attender::run(const AttentionProblem& problem, const HeadFinder& finder, float* scratch) const {
  const SubnormalsAsZeros flushing;
  Run(*this, problem, finder, scratch).run();
}

}  // namespace marquet::cpu
