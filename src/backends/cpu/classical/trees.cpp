// TreeEnsemble. Many rows go down one tree together, and a single row goes down many trees at once. Either
// way a row's votes are then counted in the trees' order, so its scores depend neither on the other rows nor
// on the threads.

#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/classical/packed_forest.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "base/interruption.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// A walker takes descents one step further. With kRows of 1 they are one row's, and otherwise one tree's.
template <int kRows>
struct KeyedWalker {
  using State = uint64_t;

  State start(uint32_t root) const { return nodes[root - base]; }
  State step(State node, int lane) const {
    const uint64_t key = keys[(node & keyed::kColumnMask) * kRows + lane % kRows];
    return nodes[(node + key) >> keyed::kChildShift];
  }
  static uint64_t mark(State node) { return node; }
  // Of the marks' union.
  static bool has_branch(uint64_t marks) { return (marks & keyed::kColumnMask) != 0; }
  static uint32_t votes(State leaf) { return static_cast<uint32_t>(leaf >> keyed::kColumnBits); }

  const uint64_t* nodes;  // From `base` on.
  uint32_t base;
  const uint64_t* keys;  // Each column's, for each row.
};

template <class T, int kRows>
struct DirectWalker {
  using State = const DirectNode*;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

  State start(uint32_t root) const { return nodes + root; }
  State step(State node, int lane) const {
    const Bits sign = Bits{node->link} << (8 * sizeof(T) - 1);
    const T x = std::bit_cast<T>(std::bit_cast<Bits>(rows[lane % kRows][node->feature]) ^ sign);
    return nodes + (node->link ^ static_cast<uint32_t>(x >= std::bit_cast<double>(node->least)));
  }
  static uint64_t mark(State node) { return ~node->least; }
  static bool has_branch(uint64_t marks) { return (marks & DirectNode::kLeaf) != 0; }
  static uint32_t votes(State leaf) { return static_cast<uint32_t>(leaf->least); }

  const DirectNode* nodes;
  const T* rows[kRows];
};

// Writes the votes of kDescents leaves. The roots are `root_stride` apart.
template <class Walker>
[[gnu::always_inline]] inline void descend(const Walker& walker, const uint32_t* roots, int root_stride,
                                           uint32_t* votes) {
  [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
    typename Walker::State at[] = {walker.start(roots[kLane * root_stride])...};
    do {
      ((at[kLane] = walker.step(at[kLane], kLane)), ...);
    } while (Walker::has_branch((Walker::mark(at[kLane]) | ...)));
    ((votes[kLane] = Walker::votes(at[kLane])), ...);
  }(std::make_integer_sequence<int, kDescents>());
}

void write_keys(std::span<const keyed::Column> columns, const float* x, uint64_t* keys) {
  keys[0] = 0;
  for (size_t i = 1; i < columns.size(); ++i) {
    const uint64_t key = keyed::key_of(std::bit_cast<uint32_t>(x[columns[i].feature]), columns[i].missing);
    keys[i] = key << keyed::kColumnBits;
  }
}

// For four of a tile's rows.
void write_four_keys(std::span<const keyed::Column> columns, const float* const (&x)[4], uint64_t* keys) {
  using Floats = float __attribute__((vector_size(16)));
  using Bits = uint32_t __attribute__((vector_size(16)));
  std::fill_n(keys, 4, 0);
  for (const keyed::Column column : columns.subspan(1)) {
    const uint32_t at = column.feature;
    const Bits four =
        keyed::key_of(std::bit_cast<Bits>(Floats{x[0][at], x[1][at], x[2][at], x[3][at]}), column.missing);
    const Bits low = four << keyed::kColumnBits;
    const Bits high = four >> (32 - keyed::kColumnBits);
    const Bits first = __builtin_shufflevector(low, high, 0, 4, 1, 5);
    const Bits second = __builtin_shufflevector(low, high, 2, 6, 3, 7);
    keys += kDescents;
    std::memcpy(keys, &first, sizeof(first));
    std::memcpy(keys + 2, &second, sizeof(second));
  }
}

// Some of one row's leaves: those of `count` trees from `first` on, `stride` apart.
struct Ballots {
  const uint32_t* votes;
  int64_t stride;
  int64_t first;
  int64_t count;

  uint32_t operator[](int64_t tree) const { return votes[tree * stride]; }
};

template <class T>
class TreeKernel final : public Kernel {
 public:
  struct Setup {
    std::shared_ptr<const PackedForest> forest;
    ValueId input;
    int threads;
  };

  TreeKernel(const Setup& setup, const Shapes& shapes)
      : owner_(setup.forest), forest_(*owner_), rows_(shapes.of(setup.input)[0]) {
    // A step takes about as long as two vector multiply-adds.
    row_work_ = 2 * (forest_.steps + forest_.trees) + forest_.width + 4 * columns();
    threads_ = threads_worth(static_cast<double>(row_work_) * static_cast<double>(rows_), setup.threads);
    if (has_few_rows()) {
      block_ = rows_;
      plan_scratch(rows_ * std::ssize(forest_.roots));
      return;
    }
    // A block's rows stay in the first cache while the trees pass by, unless the trees overflow the second.
    // Then it is better that each tree serves as many rows as fit there.
    const CacheSizes caches = cache_sizes();
    const int64_t room = (forest_.bytes <= caches.l2 / 2 ? caches.l1 : caches.l2) / 2;
    const int64_t feature_bytes = forest_.is_keyed() ? 8 * columns() : shapes.of(setup.input)[1] * kBytes;
    const int64_t tiles = divide_up(rows_, kDescents);
    const int64_t most_tiles =
        room / (kDescents * (feature_bytes + forest_.width * kBytes + 4 * kTreesAtOnce));
    const int64_t blocks = divide_up(divide_up(tiles, std::max<int64_t>(most_tiles, 1)), threads_) * threads_;
    block_ = divide_up(tiles, blocks) * kDescents;
    plan_scratch(block_ * kTreesAtOnce);
  }

  int64_t scratch_bytes() const { return worker_bytes_ * (has_few_rows() ? 1 : threads_); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    x_stride_ = inputs[0][0];
    y_stride_ = outputs[0][0];
  }

  void run(const Frame& frame) const override {
    if (has_few_rows()) return run_few_rows(block_at(frame, 0, 0));
    // Some hundredths of a second.
    constexpr int64_t kWorkBetweenChecks = 1 << 28;
    const int64_t blocks = divide_up(rows_, block_);
    const int64_t at_once = (kWorkBetweenChecks / (row_work_ * block_) + 1) * threads_;
    for (int64_t first = 0; first < blocks; first += at_once) {
      if (first > 0) check_interruption();
      Threads(threads_).for_each(std::min(at_once, blocks - first), [&](int64_t task, int worker) {
        run_block(block_at(frame, (first + task) * block_, worker));
      });
    }
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);
  // Whose votes are counted together, in registers.
  static constexpr int64_t kTreesAtOnce = 16;

  struct Block {
    const T* x;
    T* y;
    int64_t rows;
    uint64_t* keys;
    T* scores;
    uint32_t* votes;
  };

  int64_t columns() const { return std::ssize(forest_.columns); }
  bool has_few_rows() const { return rows_ < kDescents; }

  void plan_scratch(int64_t votes) {
    const auto lines = [](int64_t bytes) { return divide_up(bytes, 64) * 64; };
    scores_at_ = lines(block_ * columns() * 8);
    votes_at_ = scores_at_ + lines(block_ * forest_.width * kBytes);
    worker_bytes_ = votes_at_ + lines(votes * 4);
  }

  Block block_at(const Frame& frame, int64_t row, int worker) const {
    std::byte* scratch = frame.scratch<std::byte>() + worker * worker_bytes_;
    return {.x = frame.input<T>(0) + row * x_stride_,
            .y = frame.output<T>() + row * y_stride_,
            .rows = std::min(block_, rows_ - row),
            .keys = reinterpret_cast<uint64_t*>(scratch),
            .scores = reinterpret_cast<T*>(scratch + scores_at_),
            .votes = reinterpret_cast<uint32_t*>(scratch + votes_at_)};
  }

  // A tile's spare lanes repeat the last row.
  const T* row_of(const Block& block, int64_t row) const {
    return block.x + std::min(row, block.rows - 1) * x_stride_;
  }

  template <int kRows>
  void make_keys(const Block& block) const {
    if constexpr (std::is_same_v<T, float>) {
      constexpr int kTogether = kRows == 1 ? 1 : 4;
      const int64_t rows = forest_.is_keyed() ? round_up(block.rows, kRows) : 0;
      for (int64_t row = 0; row < rows; row += kTogether) {
        uint64_t* keys = block.keys + row / kRows * kRows * columns() + row % kRows;
        if constexpr (kRows == 1) {
          write_keys(forest_.columns, row_of(block, row), keys);
        } else {
          const float* x[] = {row_of(block, row), row_of(block, row + 1), row_of(block, row + 2),
                              row_of(block, row + 3)};
          write_four_keys(forest_.columns, x, keys);
        }
      }
    }
  }

  // Takes kRows rows from `row` on down kDescents / kRows trees from `tree` on.
  template <int kRows>
  [[gnu::always_inline]] void find_leaves(const Block& block, int64_t row, int64_t tree,
                                          uint32_t* votes) const {
    constexpr int kRootStride = kRows == 1 ? 1 : 0;
    if (std::is_same_v<T, float> && forest_.is_keyed()) {
      const uint32_t base = forest_.bases[static_cast<uint64_t>(tree) / kDescents];
      const KeyedWalker<kRows> walker{.nodes = static_cast<const uint64_t*>(forest_.nodes.get()) + base,
                                      .base = base,
                                      .keys = block.keys + row * columns()};
      descend(walker, &forest_.roots[tree], kRootStride, votes);
    } else {
      DirectWalker<T, kRows> walker{.nodes = static_cast<const DirectNode*>(forest_.nodes.get()), .rows = {}};
      for (int i = 0; i < kRows; ++i) walker.rows[i] = row_of(block, row + i);
      descend(walker, &forest_.roots[tree], kRootStride, votes);
    }
  }

  void run_few_rows(const Block& block) const {
    make_keys<1>(block);
    const int64_t padded = std::ssize(forest_.roots);
    share_out(threads_, padded / kDescents, [&](int64_t first, int64_t end, int) {
      for (int64_t tree = first * kDescents; tree < end * kDescents; tree += kDescents) {
        for (int64_t row = 0; row < block.rows; ++row)
          find_leaves<1>(block, row, tree, block.votes + row * padded + tree);
      }
    });
    start_scores(block);
    for (int64_t row = 0; row < block.rows; ++row) {
      count_votes({.votes = block.votes + row * padded, .stride = 1, .first = 0, .count = forest_.trees},
                  block.scores + row * forest_.width);
    }
    write_scores(block);
  }

  void run_block(const Block& block) const {
    make_keys<kDescents>(block);
    start_scores(block);
    for (int64_t first = 0; first < forest_.trees; first += kTreesAtOnce) {
      const int64_t count = std::min(kTreesAtOnce, forest_.trees - first);
      for (int64_t tree = 0; tree < count; ++tree) {
        for (int64_t row = 0; row < block.rows; row += kDescents)
          find_leaves<kDescents>(block, row, first + tree,
                                 block.votes + row * kTreesAtOnce + tree * kDescents);
      }
      for (int64_t row = 0; row < block.rows; row += kDescents) {
        count_tile(
            {.votes = block.votes + row * kTreesAtOnce, .stride = kDescents, .first = first, .count = count},
            block.scores + row * forest_.width);
      }
    }
    write_scores(block);
  }

  void start_scores(const Block& block) const {
    // Bytes of all ones make a NaN.
    const int byte = forest_.aggregate == Aggregate::kSum ? 0 : 0xFF;
    std::memset(block.scores, byte, block_ * forest_.width * kBytes);
  }

  void write_scores(const Block& block) const {
    const bool sums = forest_.aggregate == Aggregate::kSum;
    if (sums && y_stride_ == forest_.targets && forest_.width == forest_.targets) {
      std::copy_n(block.scores, block.rows * forest_.targets, block.y);
      return;
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t i = 0; i < forest_.targets; ++i) {
        const T score = block.scores[row * forest_.width + i];
        block.y[row * y_stride_ + i] = !sums && std::isnan(score) ? 0 : score;
      }
    }
  }

  typedef T Vector __attribute__((vector_size(PackedForest::kVectorBytes), aligned(4), may_alias));
  static constexpr int64_t kLanes = PackedForest::kVectorBytes / kBytes;

  // For kDescents rows, whose ballots lie side by side.
  void count_tile(Ballots ballots, T* scores) const {
    if (forest_.votes == Votes::kInline && forest_.targets == 1) {
      for (int64_t row = 0; row < kDescents; row += kLanes) {
        Vector sums = *reinterpret_cast<Vector*>(scores + row);
        for (int64_t tree = 0; tree < ballots.count; ++tree)
          sums += *reinterpret_cast<const Vector*>(ballots.votes + tree * kDescents + row);
        *reinterpret_cast<Vector*>(scores + row) = sums;
      }
      return;
    }
    for (int64_t row = 0; row < kDescents; ++row, ++ballots.votes)
      count_votes(ballots, scores + row * forest_.width);
  }

  [[gnu::always_inline]] void count_votes(const Ballots& ballots, T* scores) const {
    const auto* weights = static_cast<const T*>(forest_.weights.get());
    if (forest_.votes == Votes::kInline && forest_.targets == 1) {
      T sum = *scores;
      for (int64_t tree = 0; tree < ballots.count; ++tree) sum += std::bit_cast<float>(ballots[tree]);
      *scores = sum;
    } else if (forest_.votes == Votes::kInline) {
      const uint32_t* targets = &forest_.tree_targets[ballots.first];
      for (int64_t tree = 0; tree < ballots.count; ++tree)
        scores[targets[tree]] += std::bit_cast<float>(ballots[tree]);
    } else if (forest_.votes == Votes::kDense) {
      int64_t at = 0;
      for (; at + 4 * kLanes <= forest_.width; at += 4 * kLanes)
        add_dense<4>(ballots, weights + at, scores + at);
      const int64_t rest = (forest_.width - at) / kLanes;
      if (rest == 1) add_dense<1>(ballots, weights + at, scores + at);
      if (rest == 2) add_dense<2>(ballots, weights + at, scores + at);
      if (rest == 3) add_dense<3>(ballots, weights + at, scores + at);
    } else {
      const uint32_t* targets = forest_.vote_targets.data();
      const Aggregate aggregate = forest_.aggregate;
      for (int64_t tree = 0; tree < ballots.count; ++tree) {
        uint32_t vote = ballots[tree];
        do {
          T& score = scores[targets[vote] & ~PackedForest::kLastVote];
          score = with_vote(aggregate, score, weights[vote]);
        } while ((targets[vote++] & PackedForest::kLastVote) == 0);
      }
    }
  }

  template <int kVectors>
  static void add_dense(const Ballots& ballots, const T* weights, T* scores) {
    Vector sums[kVectors];
    std::memcpy(sums, scores, sizeof(sums));
    for (int64_t tree = 0; tree < ballots.count; ++tree) {
      const auto* terms = reinterpret_cast<const Vector*>(weights + ballots[tree]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[i] += terms[i];
    }
    std::memcpy(scores, sums, sizeof(sums));
  }

  std::shared_ptr<const PackedForest> owner_;
  const PackedForest& forest_;
  int64_t rows_;
  int64_t row_work_ = 0;
  int threads_ = 1;
  int64_t block_ = 0;  // Rows in a task.
  // Of a worker's scratch, which starts with the keys.
  int64_t scores_at_ = 0;
  int64_t votes_at_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t x_stride_ = 0;
  int64_t y_stride_ = 0;
};

// Null if a tree is not constant.
std::shared_ptr<const PackedForest> packed_trees(Lowering& lowering, const Node& node, DType dtype) {
  const std::vector<ValueId> arrays(node.inputs.begin() + 1, node.inputs.end());
  if (std::any_of(arrays.begin(), arrays.end(), [&](ValueId array) { return !lowering.constant(array); }))
    return nullptr;
  const std::string tag = formatted("trees {} {} {} {}", dtype, node.text("aggregate"),
                                    node.integer("features"), node.integer("targets"));
  return lowering.packed<PackedForest>(arrays, tag, [&] {
    Tensor decoded[Forest::kInputCount];
    TensorRef inputs[Forest::kInputCount];
    for (size_t i = Forest::kRoots; i < Forest::kInputCount; ++i) {
      decoded[i] = lowering.constant(node.inputs[i])->decode();
      inputs[i] = {&lowering.type(node.inputs[i]), decoded[i].address()};
    }
    return pack_forest(Forest(node, inputs), dtype);
  });
}

}  // namespace

bool lower_trees(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId x = node.inputs[Forest::kX];
  const TensorType& type = lowering.type(x);
  // A leaf reads feature 0.
  if (type.quantization || lowering.type(node.outputs[0]).quantization || type.shape[1] == 0) return false;
  std::shared_ptr<const PackedForest> forest;
  try {
    forest = packed_trees(lowering, node, type.dtype);
  } catch (const InvalidModel& error) {
    invalid("{}: {}", node.label(), error.what());
  }
  if (forest == nullptr) return false;
  Step step{.nodes = {id}, .inputs = {{x, {}, axis_bit(0)}}, .outputs = {{node.outputs[0], {}, axis_bit(0)}}};
  if (type.dtype == DType::kFloat64) {
    const TreeKernel<double>::Setup setup{.forest = forest, .input = x, .threads = target.threads};
    return add_step(lowering, std::move(step), "trees_f64", Isa::kScalar,
                    resizing<TreeKernel<double>>(setup));
  }
  const TreeKernel<float>::Setup setup{.forest = forest, .input = x, .threads = target.threads};
  return add_step(lowering, std::move(step), forest->is_keyed() ? "keyed_trees_f32" : "trees_f32",
                  Isa::kScalar, resizing<TreeKernel<float>>(setup));
}

}  // namespace marquet::cpu
