// Attention and recurrent cells.

#include "vector_trial.hpp"

namespace marquet::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Sizes {
  explicit Sizes(VectorTrial& trial)
      : batch(trial.between(1, 2)),
        heads(trial.between(1, 3)),
        queries(trial.one_in(3) ? trial.between(1, 4) : trial.near_an_edge(70)),
        keys(trial.near_an_edge(trial.one_in(10) ? 600 : 70) + 1),
        depth(trial.near_an_edge(40)),
        width(trial.near_an_edge(70)) {}

  int64_t batch, heads, queries, keys, depth, width;
};

Shape mask_shape(VectorTrial& trial, const Shape& scores) {
  Shape shape(scores.begin() + trial.between(0, 2), scores.end());
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) shape[axis] = trial.one_in(2) ? 1 : shape[axis];
  return shape;
}

TEST(CpuAttention, ExportersPatterns) {
  repeat_trials(120, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const int64_t shared = trial.one_in(4) ? 1 : sizes.heads;
    const auto scaled = [&](Symbol x) {
      return trial.one_in(2) ? trial.op(trial.pick({"Mul", "Div"}), {x, trial.scalar(1.3F)}) : x;
    };
    const Symbol query = scaled(trial.any_view({sizes.batch, sizes.heads, sizes.queries, sizes.depth}));
    const Symbol key = scaled(trial.any_view({sizes.batch, shared, sizes.depth, sizes.keys}));
    Symbol scores = scaled(trial.op("MatMul", {query, key}));
    const Shape shape = trial.shape_of(scores);
    if (trial.one_in(6)) scores = scaled(trial.op("Tanh", {scores}));
    const bool guards = trial.one_in(2);
    if (trial.one_in(2)) {
      const Symbol mask = trial.any_view(mask_shape(trial, shape), DType::kBool);
      const Symbol fill = trial.scalar(trial.pick({-kInfinity, std::numeric_limits<float>::lowest()}));
      scores =
          trial.one_in(2) ? trial.op("Where", {mask, scores, fill}) : trial.op("Where", {mask, fill, scores});
    }
    if (trial.one_in(2)) {
      const Shape masked = mask_shape(trial, shape);
      scores = trial.op(
          "Add",
          {trial.one_in(3) ? trial.unusual_input(masked, 2 * sizes.keys) : trial.any_view(masked), scores});
    }
    Symbol weights = trial.op("Softmax", {scores}, {{"axis", -1}});
    if (guards) weights = trial.op("Where", {trial.op("IsNaN", {weights}), trial.scalar(0), weights});
    trial.any_output(
        trial.op("MatMul", {weights, trial.any_view({sizes.batch, shared, sizes.keys, sizes.width})}));
    trial.expect("attention_f32");
  });
}

TEST(CpuAttention, WeightsThatAreAnOutputAreStillWritten) {
  VectorTrial trial(1);
  const Symbol weights =
      trial.op("Softmax", {trial.op("MatMul", {trial.input({2, 5, 8}), trial.input({2, 8, 9})})});
  trial.output(weights);
  trial.output(trial.op("MatMul", {weights, trial.input({2, 9, 4})}));
  trial.expect("softmax_f32");
}

TEST(CpuAttention, TheOperator) {
  repeat_trials(120, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const int64_t query_heads = sizes.heads * trial.between(1, 2);
    const bool packed = trial.one_in(2);
    const auto heads = [&](int64_t count, int64_t length, int64_t size) {
      return trial.any_view(packed ? Shape{sizes.batch, length, count * size}
                                   : Shape{sizes.batch, count, length, size});
    };
    std::vector<Symbol> operands{heads(query_heads, sizes.queries, sizes.depth),
                                 heads(sizes.heads, sizes.keys, sizes.depth),
                                 heads(sizes.heads, sizes.keys, sizes.width),
                                 {},
                                 {},
                                 {},
                                 {}};
    const bool has_past = trial.one_in(2);
    const int64_t past = has_past ? trial.between(0, 20) : 0;
    if (has_past) {
      operands[4] = trial.input({sizes.batch, sizes.heads, past, sizes.depth});
      operands[5] = trial.input({sizes.batch, sizes.heads, past, sizes.width});
    } else if (trial.one_in(3)) {
      Tensor counts(DType::kInt64, {sizes.batch});
      for (int64_t& count : counts.mutable_data<int64_t>()) count = trial.between(0, sizes.keys);
      operands[6] = trial.input(counts);
    }
    const DType mask_type = trial.pick({DType::kFloat32, DType::kBool});
    if (trial.one_in(2)) {
      const int64_t covered = past + sizes.keys - (trial.one_in(4) ? 1 : 0);
      operands[3] =
          trial.any_view(mask_shape(trial, {sizes.batch, query_heads, sizes.queries, covered}), mask_type);
    }
    Attributes attributes{{"is_causal", trial.between(0, 1)}};
    if (packed)
      attributes.insert(attributes.end(), {{"q_num_heads", query_heads}, {"kv_num_heads", sizes.heads}});
    if (trial.one_in(3)) attributes.emplace_back("scale", 0.6);
    if (mask_type == DType::kBool && trial.one_in(3)) attributes.emplace_back("softcap", 1.5);
    for (const Symbol output : trial.builder.op_with_outputs(has_past && trial.one_in(2) ? 3 : 1, "Attention",
                                                             operands, attributes)) {
      trial.any_output(output);
    }
    trial.expect("attention_f32");
  });
}

TEST(CpuAttention, Windows) {
  repeat_trials(40, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const auto heads = [&](int64_t count, int64_t length) {
      return trial.any_view({sizes.batch, count, length, sizes.depth});
    };
    std::vector<Symbol> operands{heads(2 * sizes.heads, sizes.queries), heads(sizes.heads, sizes.keys),
                                 heads(sizes.heads, sizes.keys)};
    operands.resize(7);
    const bool ends_at_counts = trial.one_in(2);
    if (ends_at_counts) {
      Tensor counts(DType::kInt64, {sizes.batch});
      for (int64_t& count : counts.mutable_data<int64_t>()) count = trial.between(0, sizes.keys);
      operands[6] = trial.input(counts);
    } else {
      operands[4] = operands[5] = heads(sizes.heads, trial.between(0, sizes.keys));
    }
    trial.any_output(trial.op("JoinedAttention", operands,
                              {{"is_causal", trial.between(0, 1)},
                               {"left_window", trial.between(-1, sizes.keys)},
                               {"ends_at_counts", int64_t{ends_at_counts}}}));
    trial.expect("attention_f32");
  });
}

TEST(CpuAttention, RotaryEmbedding) {
  repeat_trials(60, [](VectorTrial& trial) {
    const Sizes sizes(trial);
    const int64_t pairs = sizes.depth;
    const int64_t size = 2 * pairs + (trial.one_in(2) ? 0 : 2 * trial.between(1, 10));
    const Symbol x = trial.any_view(trial.one_in(2) ? Shape{sizes.batch, sizes.queries, sizes.heads * size}
                                                    : Shape{sizes.batch, sizes.heads, sizes.queries, size});
    Tensor positions(DType::kInt64, {trial.one_in(2) ? 1 : sizes.batch, sizes.queries});
    for (int64_t& position : positions.mutable_data<int64_t>()) position = trial.between(-9, 8);
    const bool looks_up = trial.one_in(2);
    const Shape cache = looks_up ? Shape{9, pairs} : Shape{positions.shape()[0], sizes.queries, pairs};
    trial.any_output(trial.op(
        "RotaryEmbedding",
        {x, trial.constant(cache), trial.any_view(cache), looks_up ? trial.input(positions) : Symbol{}},
        {{"num_heads", sizes.heads},
         {"rotary_embedding_dim", 2 * pairs},
         {"interleaved", trial.between(0, 1)}}));
    trial.expect("rotary_f32");
  });
}

TEST(CpuRecurrent, AllCells) {
  repeat_trials(120, [](VectorTrial& trial) {
    const int64_t gates = trial.pick({1, 3, 4, 4});
    const bool is_lstm = gates == 4;
    const int64_t steps = trial.between(1, 6);
    const int64_t batch = trial.pick({1, 1, 2, 7});
    const int64_t input = trial.near_an_edge(40);
    const int64_t hidden = trial.near_an_edge(trial.one_in(6) ? 130 : 34);
    const int64_t width = hidden * gates;
    const std::string direction = trial.pick({"forward", "reverse", "bidirectional"});
    const int64_t directions = direction == "bidirectional" ? 2 : 1;
    const int64_t layout = trial.between(0, 1);
    const auto state = [&] {
      return trial.one_in(3) ? Symbol{}
                             : trial.any_view(layout != 0 ? Shape{batch, directions, hidden}
                                                          : Shape{directions, batch, hidden});
    };
    Tensor lengths(DType::kInt32, {batch});
    for (int32_t& length : lengths.mutable_data<int32_t>()) length = trial.between(0, steps);
    std::vector<Symbol> operands{
        trial.any_view(layout != 0 ? Shape{batch, steps, input} : Shape{steps, batch, input}),
        trial.one_in(5) ? trial.any_view({directions, width, input})
                        : trial.constant({directions, width, input}, -0.5F, 0.5F),
        trial.constant({directions, width, hidden}, -0.2F, 0.2F),
        trial.one_in(4) ? Symbol{} : trial.constant({directions, 2 * width}),
        trial.one_in(3) ? trial.input(lengths) : Symbol{},
        state()};
    Attributes attributes{{"hidden_size", hidden}, {"direction", direction}, {"layout", layout}};
    if (trial.one_in(4)) attributes.emplace_back("clip", 0.8);
    if (is_lstm) operands.push_back(state());
    if (is_lstm && trial.one_in(4)) attributes.emplace_back("cell_clip", 0.6);
    if (is_lstm && trial.one_in(4)) operands.push_back(trial.constant({directions, 3 * hidden}));
    if (is_lstm && trial.one_in(5)) attributes.emplace_back("input_forget", int64_t{1});
    if (trial.one_in(3)) {
      std::string names;
      for (int64_t i = 0; i < directions * std::max<int64_t>(gates - 1, 1); ++i)
        names += std::string(i == 0 ? "" : ",") + trial.pick({"HardSigmoid", "Softsign", "Sigmoid", "Tanh"});
      attributes.emplace_back("activations", names);
    }
    if (gates == 3) attributes.emplace_back("linear_before_reset", trial.between(0, 1));
    for (const Symbol output : trial.builder.op_with_outputs(trial.between(1, is_lstm ? 3 : 2),
                                                             is_lstm      ? "LSTM"
                                                             : gates == 3 ? "GRU"
                                                                          : "RNN",
                                                             operands, attributes)) {
      trial.any_output(output);
    }
    trial.expect(is_lstm ? "lstm_f32" : gates == 3 ? "gru_f32" : "rnn_f32");
  });
}

TEST(CpuExperts, GroupedProducts) {
  repeat_trials(30, [](VectorTrial& trial) {
    const int64_t groups = trial.between(1, 6);
    const int64_t tokens = trial.pick({1, 2, 9, 80});
    const int64_t depth = trial.near_an_edge(40);
    const int64_t columns = trial.near_an_edge(140);
    const int64_t transposed = trial.between(0, 1);
    const bool is_computed = trial.one_in(3);
    const Shape shape = transposed != 0 ? Shape{groups, columns, depth} : Shape{groups, depth, columns};
    Tensor choices(DType::kInt32, {tokens, trial.between(1, 3)});
    for (int32_t& group : choices.mutable_data<int32_t>()) group = trial.between(0, groups - 1);
    const std::vector<Symbol> operands{
        trial.any_view({tokens, depth}), is_computed ? trial.input(shape) : trial.constant(shape),
        trial.input(choices), trial.one_in(2) ? Symbol{} : trial.constant({groups, columns})};
    trial.any_output(
        trial.builder.op_with_outputs(1, "GroupedMatMul", operands, {{"transB", transposed}})[0]);
    trial.expect(is_computed ? "grouped_matmul_unpacked_f32" : "grouped_matmul_f32");
  });
}

}  // namespace
}  // namespace marquet::testing
