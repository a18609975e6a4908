// Attention over long caches, whose heads are shared.

#include "graph/convert.hpp"
#include "vector_trial.hpp"

namespace marquet::testing {
namespace {

// Long enough, now and then, for several chunks and for several threads on one head.
struct Sizes {
  explicit Sizes(VectorTrial& trial)
      : batch(trial.between(1, 2)),
        key_heads(trial.between(1, 3)),
        group(trial.pick({1, 2, 3, 7, 13})),
        queries(trial.one_in(2) ? trial.between(1, 4) : trial.near_an_edge(50)),
        size(trial.one_in(4) ? 256 : 2 * trial.near_an_edge(40)),
        past(trial.near_an_edge(queries * group < 60 && trial.one_in(2) ? 1100 : 60)) {}

  int64_t batch, key_heads, group, queries, size, past;
};

Symbol as_type(VectorTrial& trial, Symbol x, DType dtype) {
  return trial.op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Symbol cache_input(VectorTrial& trial, const Shape& shape, bool float16) {
  const Tensor values = trial.random(DType::kFloat32, shape);
  if (!float16) return trial.input(values);
  Tensor narrow(DType::kFloat16, shape);
  convert(DType::kFloat32, values.address(), DType::kFloat16, narrow.address(), values.count());
  return trial.input(narrow);
}

TEST(CpuCaches, GroupQueryAttention) {
  repeat_trials(60, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const int64_t heads = sizes.key_heads * sizes.group;
    const int64_t total = sizes.past + sizes.queries;
    const int64_t window = trial.one_in(2) ? -1 : trial.between(1, total);
    const bool slides = window > 0 && trial.one_in(2);
    const bool float16 = trial.one_in(3);
    const int64_t rows = slides ? window + trial.between(0, 5) : sizes.past + trial.pick({0, 0, 100});
    Tensor lengths(DType::kInt64, {sizes.batch});
    for (int64_t& length : lengths.mutable_data<int64_t>())
      length = trial.one_in(3) ? trial.between(1, total) : total;
    // New keys and values that float16 holds exactly, since the two backends may round a tie differently.
    const auto fresh = [&] {
      const Shape shape{sizes.batch, sizes.queries, sizes.key_heads * sizes.size};
      return float16 ? as_type(trial, cache_input(trial, shape, true), DType::kFloat32)
                     : trial.any_view(shape);
    };
    const Shape cache{sizes.batch, sizes.key_heads, rows, sizes.size};
    std::vector<Symbol> operands{trial.any_view({sizes.batch, sizes.queries, heads * sizes.size}),
                                 fresh(),
                                 fresh(),
                                 trial.input(lengths),
                                 trial.integers({total}),
                                 cache_input(trial, cache, float16),
                                 cache_input(trial, cache, float16)};
    operands.resize(12);
    if (!float16 && trial.one_in(2)) {
      const Shape table{total, trial.between(1, sizes.size / 2)};
      for (const int input : {7, 8}) operands[input] = trial.constant(table);
    }
    if (trial.one_in(3))
      operands[10] = trial.any_view({1, trial.one_in(2) ? 1 : heads, sizes.queries, total});
    if (trial.one_in(3)) operands[11] = trial.input({heads});
    const Attributes attributes{{"num_heads", heads},
                                {"kv_num_heads", sizes.key_heads},
                                {"window", window},
                                {"sliding_cache", int64_t{slides}},
                                {"causal", int64_t{window > 0 || !trial.one_in(4)}},
                                {"interleaved", trial.between(0, 1)},
                                {"softcap", trial.one_in(4) ? 0.7 : 0.0}};
    const std::vector<Symbol> outputs =
        trial.builder.op_with_outputs(3, "GroupQueryAttention", operands, attributes);
    trial.any_output(outputs[0]);
    for (const int output : {1, 2}) trial.output(as_type(trial, outputs[output], DType::kFloat32));
    trial.expect(float16 ? "group_query_f16_cache" : "group_query_f32");
  });
}

// As exporters write `repeat_kv`, with the Cast of a float16 cache before or after it.
Symbol repeated(VectorTrial& trial, const Sizes& sizes, const Shape& matrix, bool float16) {
  const Shape shape{sizes.batch, sizes.key_heads, matrix[0], matrix[1]};
  Symbol x = cache_input(trial, shape, float16);
  const bool widens_first = trial.one_in(2);
  if (widens_first) x = as_type(trial, x, DType::kFloat32);
  x = trial.op("Unsqueeze", {x, trial.integers({2})});
  x = trial.op("Expand", {x, trial.integers({shape[0], shape[1], sizes.group, shape[2], shape[3]})});
  x = trial.op("Reshape", {x, trial.integers({shape[0], shape[1] * sizes.group, shape[2], shape[3]})});
  return widens_first ? x : as_type(trial, x, DType::kFloat32);
}

TEST(CpuCaches, RepeatedHeadsAreNotWrittenOut) {
  repeat_trials(60, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const bool float16 = trial.one_in(2);
    const bool is_operator = trial.one_in(3);
    const int64_t heads = sizes.key_heads * sizes.group;
    const int64_t keys = sizes.past + 1;
    const auto factor = [&](Shape matrix) {
      if (is_operator || trial.one_in(2)) return repeated(trial, sizes, matrix, float16);
      return trial.op("Transpose", {repeated(trial, sizes, {matrix[1], matrix[0]}, float16)},
                      {{"perm", std::vector<int64_t>{0, 1, 3, 2}}});
    };
    const Symbol query = trial.any_view({sizes.batch, heads, sizes.queries, sizes.size});
    const Symbol mask = trial.any_view({1, trial.one_in(2) ? 1 : heads, sizes.queries, keys});
    const Symbol value = factor({keys, sizes.size});
    if (is_operator) {
      trial.any_output(trial.op("Attention", {query, factor({keys, sizes.size}), value, mask}));
    } else {
      const Symbol key = trial.op("Mul", {factor({sizes.size, keys}), trial.scalar(0.2F)});
      const Symbol scores = trial.op("Add", {trial.op("MatMul", {query, key}), mask});
      trial.any_output(trial.op("MatMul", {trial.op("Softmax", {scores}), value}));
    }
    const std::set<std::string> kernels = trial.check();
    EXPECT_TRUE(kernels.contains(float16 ? "attention_f16_cache" : "attention_f32"));
    EXPECT_FALSE(kernels.contains("repeat"));
  });
}

// Each query sees one run of keys, which may be empty, and a mask hides the rest in one of the usual ways.
TEST(CpuCaches, MasksThatHideTheEnds) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  repeat_trials(60, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const int64_t keys = sizes.past + 2;
    const Shape shape{trial.one_in(2) ? 1 : sizes.group, sizes.queries, keys};
    const auto masked = [&](Symbol scores) {
      const float hidden = trial.pick({kHidden, kLowest, -3.0F});
      Tensor shown(DType::kBool, shape);
      const int64_t end = trial.between(0, keys);
      for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
        const int64_t first = trial.one_in(20) ? keys : trial.between(end / 2, end);
        for (int64_t key = 0; key < keys; ++key)
          shown.mutable_data<bool>()[row * keys + key] = key >= first && key <= end + row % 3;
      }
      if (trial.one_in(2)) return trial.op("Where", {trial.input(shown), scores, trial.scalar(hidden)});
      Tensor terms(DType::kFloat32, shape);
      for (int64_t i = 0; i < terms.count(); ++i)
        terms.mutable_data<float>()[i] = shown.data<bool>()[i] ? 0 : hidden;
      return trial.op("Add", {scores, trial.input(terms)});
    };
    Symbol scores = masked(trial.op("MatMul", {trial.input({sizes.key_heads, sizes.group, sizes.queries, 8}),
                                               trial.any_view({sizes.key_heads, 1, 8, keys})}));
    if (trial.one_in(3)) scores = masked(scores);
    trial.output(trial.op(
        "MatMul", {trial.op("Softmax", {scores}), trial.any_view({sizes.key_heads, 1, keys, sizes.size})}));
    trial.expect("attention_f32");
  });
}

// Heads that are repeated as a whole pair up differently.
TEST(CpuCaches, TiledHeadsAreNotTakenForAGroup) {
  VectorTrial trial(1);
  const auto tiled = [&](const Shape& matrix) {
    const Symbol x = trial.op("Unsqueeze", {trial.input({1, 2, matrix[0], matrix[1]}), trial.integers({1})});
    const Symbol wide = trial.op("Expand", {x, trial.integers({1, 3, 2, matrix[0], matrix[1]})});
    return trial.op("Reshape", {wide, trial.integers({1, 6, matrix[0], matrix[1]})});
  };
  const Symbol scores = trial.op("MatMul", {trial.input({1, 6, 2, 8}), tiled({8, 9})});
  trial.output(trial.op("MatMul", {trial.op("Softmax", {scores}), tiled({9, 8})}));
  trial.expect("repeat");
}

}  // namespace
}  // namespace marquet::testing
