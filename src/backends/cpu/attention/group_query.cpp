// GroupQueryAttention in one step, which rotates the new queries and keys, writes the cache and attends. In
// place, it touches only the rows that hold a sequence's tokens.

#include "ops/geometry/group_query.hpp"

#include "backend_api/undo_log.hpp"
#include "backends/cpu/attention/attender.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Role = AttentionHead::Role;

struct Setup {
  AttentionMethod method;
  GroupQueryOptions options;
  int64_t head_size;
  int64_t element_bytes;  // Of the caches.
  std::array<ValueId, kGroupInputs> values{};
  std::array<int, kGroupInputs> operands{};  // kNone for an input that is absent or empty.
  ValueId present = kNone;

  int64_t row_bytes() const { return head_size * element_bytes; }
};

// One batch entry's keys or values. Strides count bytes.
struct Cache {
  std::byte* data = nullptr;
  int64_t head = 0;
  int64_t row = 0;

  std::byte* at(int64_t head_index, int64_t row_index) const {
    return data + head_index * head + row_index * row;
  }
};

class GroupQueryKernel final : public Kernel {
 public:
  static bool fits(const std::shared_ptr<const Setup>& setup, const Shapes& shapes) {
    return shapes.of(setup->values[kGroupQuery])[2] == setup->head_size * setup->options.query_heads;
  }

  GroupQueryKernel(std::shared_ptr<const Setup> setup, const Shapes& shapes)
      : setup_(std::move(setup)),
        batch_(shapes.of(setup_->values[kGroupQuery])[0]),
        lengths_(lengths_of(*setup_, shapes)),
        attender_(setup_->method, largest_problem()) {
    if (has(kGroupCosines)) {
      const std::span<const int64_t> table = shapes.of(setup_->values[kGroupCosines]);
      table_rows_ = table[0];
      pairs_ = table[1];
    }
    if (has(kGroupBias)) bias_axes_ = varying_axes(shapes.of(setup_->values[kGroupBias]), 4);
  }

  // The attender's, then the rotated queries and keys, and then where a sliding cache is put together.
  int64_t scratch_bytes() const {
    return checked_add(checked_add(attender_.scratch_bytes(), rotated_bytes()),
                       checked_mul(staged_bytes(), 2));
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    const auto outer = [](const Dims& strides) { return Strides{strides[0], strides[1], strides[2]}; };
    for (const size_t input :
         {kGroupQuery, kGroupKey, kGroupValue, kGroupPastKey, kGroupPastValue, kGroupBias}) {
      if (has(input)) inputs_[input] = outer(inputs[setup_->operands[input]]);
    }
    for (int axis = 0; axis < 3; ++axis) {
      if ((bias_axes_ & axis_bit(axis)) == 0) inputs_[kGroupBias][axis] = 0;
    }
    for (size_t output = 0; output < outputs.size(); ++output) outputs_[output] = outer(outputs[output]);
  }

  void run(const Frame& frame) const override {
    for (int64_t item = 0; item < batch_; ++item) Entry(*this, frame, item).run();
  }

 private:
  using Strides = std::array<int64_t, 3>;  // Of the outer axes.

  // One batch entry in one run.
  class Entry final : public HeadFinder {
   public:
    Entry(const GroupQueryKernel& kernel, const Frame& frame, int64_t item)
        : kernel_(kernel),
          setup_(*kernel.setup_),
          frame_(frame),
          item_(item),
          step_(setup_.options, kernel.lengths_, input<int64_t>(kGroupLengths)[item],
                kernel.has(kGroupQueryCounts) ? input<int64_t>(kGroupQueryCounts) + item : nullptr),
          queries_(tokens(kGroupQuery)) {}

    void run() {
      const int64_t rotated = kernel_.has(kGroupCosines) ? step_.queries : 0;
      for (int64_t query = 0; query < rotated; ++query) check_position(position(query), kernel_.table_rows_);
      for (const int side : {0, 1}) held_[side] = open(side);
      const int64_t query_floats = setup_.options.query_heads * setup_.head_size;
      share_out(threads_for(step_.queries * query_floats, 4, setup_.method.threads), step_.queries,
                [&](int64_t begin, int64_t end, int) {
                  for (int64_t token = begin; token < end; ++token) add_token(token);
                });
      if (rotated > 0) queries_ = {rotated_row(0), kernel_.rotated_floats()};
      AttentionProblem problem = kernel_.largest_problem();
      problem.queries = step_.queries;
      problem.keys = step_.held();
      problem.offset = step_.start - step_.origin;
      if (step_.queries > 0) kernel_.attender_.run(problem, *this, frame_.scratch<float>());
      for (int64_t query = step_.queries; query < kernel_.lengths_.queries; ++query)
        std::fill_n(results().from(query, 0).data, query_floats, 0.0F);
      for (int side = 0; side < 2 && step_.evicted > 0; ++side) {
        const Range rows{0, step_.held() - step_.evicted};
        save(side, rows);
        copy({held_[side].at(0, step_.evicted), held_[side].head, held_[side].row}, present(side), rows.end);
      }
    }

    void locate(int64_t index, AttentionHead& head) const override {
      const int64_t size = setup_.head_size;
      const int64_t first = index * (setup_.options.query_heads / setup_.options.key_heads);
      const auto stride = [&](int side) { return held_[side].row / setup_.element_bytes; };
      head.roles[Role::kQuery] = {queries_.data + first * size, size, queries_.stride, 1};
      head.roles[Role::kKey] = {held_[0].at(index, 0), 0, 1, stride(0)};
      head.roles[Role::kValue] = {held_[1].at(index, 0), 0, stride(1), 1};
      head.roles[Role::kResult] = {results().data + first * size, size, results().stride, 1};
      if (kernel_.has(kGroupSinks)) head.sinks = input<float>(kGroupSinks) + first;
      if (!kernel_.has(kGroupBias)) return;
      const Strides& bias = kernel_.inputs_[kGroupBias];
      head.roles[Role::kMasks + setup_.method.ops.size() - 1] = {
          input<float>(kGroupBias) + item_ * bias[0] + first * bias[1] + step_.origin, bias[1], bias[2], 1};
    }

   private:
    template <class T>
    const T* input(size_t index) const {
      return frame_.input<T>(setup_.operands[index]);
    }
    Rows<const float> tokens(size_t index) const {
      const Strides& strides = kernel_.inputs_[index];
      return {input<float>(index) + item_ * strides[0], strides[1]};
    }
    Rows<float> results() const {
      return {frame_.output<float>() + item_ * kernel_.outputs_[0][0], kernel_.outputs_[0][1]};
    }
    float* rotated_row(int64_t token) const {
      std::byte* rows = frame_.scratch<std::byte>() + kernel_.attender_.scratch_bytes();
      return reinterpret_cast<float*>(rows) + token * kernel_.rotated_floats();
    }
    int64_t position(int64_t query) const {
      return kernel_.has(kGroupPositions)
                 ? input<int64_t>(kGroupPositions)[item_ * kernel_.lengths_.queries + query]
                 : step_.start + query;
    }

    // Side 0 is the keys, and 1 the values.
    Cache cache_at(int operand, const Strides& strides) const {
      const int64_t bytes = setup_.element_bytes;
      return {frame_.pointer<std::byte>(operand) + item_ * strides[0] * bytes, strides[1] * bytes,
              strides[2] * bytes};
    }
    Cache past(int side) const {
      const size_t index = kGroupPastKey + side;
      return kernel_.has(index) ? cache_at(setup_.operands[index], kernel_.inputs_[index]) : Cache();
    }
    Cache present(int side) const {
      return cache_at(frame_.input_count + 1 + side, kernel_.outputs_[1 + side]);
    }
    bool is_in_place(int side) const {
      const size_t index = kGroupPastKey + side;
      return kernel_.has(index) && input<std::byte>(index) == frame_.output<std::byte>(1 + side);
    }

    void copy(const Cache& from, const Cache& to, int64_t rows) const {
      const int64_t bytes = setup_.row_bytes();
      const bool is_one_run = from.row == bytes && to.row == bytes;
      for (int64_t head = 0; head < setup_.options.key_heads && rows > 0; ++head) {
        for (int64_t row = 0; row < (is_one_run ? 1 : rows); ++row)
          std::memcpy(to.at(head, row), from.at(head, row), is_one_run ? rows * bytes : bytes);
      }
    }

    // Before these rows of the present are written.
    void save(int side, Range rows) const {
      rows.end = std::min(rows.end, kernel_.lengths_.past_rows);
      if (rows.first >= rows.end || !is_in_place(side)) return;
      const Cache cache = present(side);
      UndoLog::save(cache.at(0, rows.first),
                    {setup_.options.key_heads, rows.end - rows.first, setup_.row_bytes()},
                    {cache.head, cache.row, 1}, 1);
    }

    // Where the keys or values in play lie. The kept ones are there, and the new ones may be written.
    Cache open(int side) const {
      if (setup_.present == kNone) return past(side);
      const GroupQueryLengths& lengths = kernel_.lengths_;
      const Cache cache = present(side);
      if (!is_in_place(side)) copy(past(side), cache, lengths.past_rows);
      for (int64_t row = std::max(lengths.past_rows, step_.held()); row < lengths.present_rows; ++row) {
        for (int64_t head = 0; head < setup_.options.key_heads; ++head)
          std::memset(cache.at(head, row), 0, setup_.row_bytes());
      }
      if (step_.evicted == 0) {
        save(side, {step_.kept, step_.held()});
        return cache;
      }
      auto* start = reinterpret_cast<std::byte*>(rotated_row(0)) + kernel_.rotated_bytes();
      const Cache staged{start + side * kernel_.staged_bytes(), step_.held() * setup_.row_bytes(),
                         setup_.row_bytes()};
      copy(cache, staged, step_.kept);
      return staged;
    }

    const float* rotate(size_t index, int64_t token, int64_t heads, float* to) const {
      const float* from = tokens(index).from(token, 0).data;
      if (!kernel_.has(kGroupCosines)) return from;
      const int64_t row = position(token) * kernel_.pairs_;
      setup_.method.elementwise.rotate({.x = {from, setup_.head_size},
                                        .y = {to, setup_.head_size},
                                        .rows = heads,
                                        .columns = setup_.head_size,
                                        .pairs = kernel_.pairs_,
                                        .interleaved = setup_.options.interleaved,
                                        .cosines = input<float>(kGroupCosines) + row,
                                        .sines = input<float>(kGroupSines) + row});
      return to;
    }

    void write(const float* heads, const Cache& cache, int64_t row) const {
      const int64_t size = setup_.head_size;
      Narrowing* narrow = setup_.method.elementwise.to_float16;
      for (int64_t head = 0; head < setup_.options.key_heads; ++head, heads += size) {
        if (!setup_.method.float16_keys) {
          std::memcpy(cache.at(head, row), heads, setup_.row_bytes());
        } else if (narrow != nullptr) {
          narrow({heads, size}, cache.at(head, row), size, 1, size);
        } else {
          convert(DType::kFloat32, heads, DType::kFloat16, cache.at(head, row), size);
        }
      }
    }

    void add_token(int64_t token) const {
      const GroupQueryOptions& options = setup_.options;
      float* room = rotated_row(token);
      rotate(kGroupQuery, token, options.query_heads, room);
      if (token >= step_.written) return;
      write(rotate(kGroupKey, token, options.key_heads, room + options.query_heads * setup_.head_size),
            held_[0], step_.kept + token);
      write(tokens(kGroupValue).from(token, 0).data, held_[1], step_.kept + token);
    }

    const GroupQueryKernel& kernel_;
    const Setup& setup_;
    const Frame& frame_;
    int64_t item_;
    CacheStep step_;
    Rows<const float> queries_;
    std::array<Cache, 2> held_{};
  };

  static GroupQueryLengths lengths_of(const Setup& setup, const Shapes& shapes) {
    const auto size = [&](size_t input, int axis, int64_t otherwise) {
      return setup.values[input] == kNone ? otherwise : shapes.of(setup.values[input])[axis];
    };
    const int64_t past = size(kGroupPastKey, kCacheAxis, 0);
    return {.queries = size(kGroupQuery, 1, 0),
            .new_keys = size(kGroupKey, 1, 0),
            .past_rows = past,
            .present_rows = setup.present == kNone ? past : shapes.of(setup.present)[kCacheAxis],
            .bias_columns = size(kGroupBias, 3, INT64_MAX)};
  }

  bool has(size_t input) const { return setup_->operands[input] != kNone; }

  AttentionProblem largest_problem() const {
    const GroupQueryOptions& options = setup_->options;
    return {.heads = options.key_heads,
            .group = options.query_heads / options.key_heads,
            .queries = lengths_.queries,
            .keys = lengths_.present_rows + (options.slides ? lengths_.new_keys : 0),
            .depth = setup_->head_size,
            .width = setup_->head_size,
            .causal = options.causal,
            .window = options.window < 0 ? INT32_MAX : std::min<int64_t>(options.window, INT32_MAX)};
  }

  // Of one token.
  int64_t rotated_floats() const {
    const GroupQueryOptions& options = setup_->options;
    return has(kGroupCosines) ? (options.query_heads + options.key_heads) * setup_->head_size : 0;
  }
  int64_t rotated_bytes() const {
    return round_up(lengths_.queries * rotated_floats() * sizeof(float), kScratchBytes);
  }
  int64_t staged_bytes() const {
    if (!setup_->options.slides) return 0;
    return (lengths_.present_rows + lengths_.new_keys) * setup_->options.key_heads * setup_->row_bytes();
  }

  std::shared_ptr<const Setup> setup_;
  int64_t batch_;
  GroupQueryLengths lengths_;
  Attender attender_;
  int64_t table_rows_ = 0;
  int64_t pairs_ = 0;
  AxisMask bias_axes_ = 0;
  std::array<Strides, kGroupBias + 1> inputs_{};
  std::array<Strides, 3> outputs_{};
};

bool is_supported(const Lowering& lowering, const Node& node) {
  const auto is_cache = [&](ValueId value) {
    return value == kNone || is_f32(lowering, value) || lowering.type(value).dtype == DType::kFloat16;
  };
  const auto is_real = [&](size_t input) {
    return node.input(input) == kNone ||
           (is_f32(lowering, node.inputs[input]) &&
            (input == kGroupKey || input == kGroupValue || lowering.type(node.inputs[input]).count() > 0));
  };
  constexpr size_t kReals[] = {kGroupQuery, kGroupKey,  kGroupValue, kGroupCosines,
                               kGroupSines, kGroupBias, kGroupSinks};
  return std::ranges::all_of(kReals, is_real) && is_f32(lowering, node.outputs[0]) &&
         is_cache(node.input(kGroupPastKey)) && is_cache(node.input(kGroupPastValue)) &&
         std::ranges::all_of(node.outputs, is_cache);
}

}  // namespace

bool lower_group_query(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!is_supported(lowering, node)) return false;
  const GroupQueryOptions options(node);
  const int64_t head_size = lowering.type(node.outputs[0]).shape[2] / options.query_heads;
  std::vector<ScoreOp> ops = scaling_ops(group_query_scale(node, head_size), options.softcap);
  if (node.input(kGroupBias) != kNone) ops.push_back({.kind = ScoreOp::Kind::kAdd});
  const ValueId past = node.input(kGroupPastKey);
  const DType dtype = past == kNone ? DType::kFloat32 : lowering.type(past).dtype;
  Setup setup{.method = AttentionMethod(target, std::move(ops)),
              .options = options,
              .head_size = head_size,
              .element_bytes = dtype_size(dtype),
              .present = node.outputs.size() > 1 ? node.outputs[1] : kNone};
  setup.method.float16_keys = setup.method.float16_values = dtype == DType::kFloat16;
  setup.method.zeroes_fully_masked_rows = true;

  const auto by_tokens = [&](ValueId value) {
    const int rank = lowering.type(value).rank();
    return Operand{value, {}, rank >= 3 ? ~axis_bit(rank - 1) : 0};
  };
  Step step{.nodes = {id}};
  for (size_t input = 0; input < kGroupInputs; ++input) {
    const ValueId value = setup.values[input] = node.input(input);
    const bool is_read = value != kNone && input != kGroupTotal && lowering.type(value).count() > 0;
    setup.operands[input] = is_read ? static_cast<int>(step.inputs.size()) : kNone;
    if (is_read) step.inputs.push_back(by_tokens(value));
  }
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    step.outputs.push_back(by_tokens(node.outputs[output]));
    const int past_operand = output == 0 ? kNone : setup.operands[kGroupPastKey + output - 1];
    if (past_operand != kNone) step.in_place.emplace_back(past_operand, output);
  }
  const Isa isa = setup.method.gemm.isa;
  return add_step(lowering, std::move(step),
                  dtype == DType::kFloat16 ? "group_query_f16_cache" : "group_query_f32", isa,
                  resizing<GroupQueryKernel>(std::make_shared<const Setup>(std::move(setup))));
}

}  // namespace marquet::cpu
