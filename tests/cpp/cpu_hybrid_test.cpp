// LinearAttention, and the normalisation of its keys.

#include <cmath>

#include "vector_trial.hpp"

namespace marquet::testing {
namespace {

TEST(CpuHybrid, LinearAttention) {
  repeat_trials(80, [](VectorTrial& trial) {
    const int64_t batch = trial.between(1, 2);
    const int64_t tokens = trial.pick({1, 1, 2, 7});
    const int64_t keys = trial.between(1, 3);
    const int64_t sharing = trial.between(1, 3);
    const bool shares_states = trial.one_in(2);
    const int64_t queries = shares_states ? keys * sharing : keys;
    const int64_t states = shares_states ? keys : keys * sharing;
    const int64_t rows = trial.near_an_edge(40);
    const int64_t columns = trial.near_an_edge(140);
    const std::string rule = trial.pick({"linear", "gated", "delta", "gated_delta"});
    // Keys longer than 1 would make the delta rules diverge.
    const auto between = [&](int64_t width, float low, float high) {
      return trial.input(trial.random(DType::kFloat32, {batch, tokens, width}, low, high));
    };
    const float reach = 1 / std::sqrt(static_cast<float>(rows));
    const std::vector<Symbol> results = trial.builder.op_with_outputs(
        2, "LinearAttention",
        {trial.any_view({batch, tokens, queries * rows}), between(keys * rows, -reach, reach),
         trial.any_view({batch, tokens, states * columns}),
         trial.one_in(3) ? Symbol{} : trial.any_view({batch, states, rows, columns}),
         rule.starts_with("gated") ? between(trial.pick({states, states * rows}), -2, 0) : Symbol{},
         rule.ends_with("delta") ? between(trial.pick({states, int64_t{1}}), 0, 1) : Symbol{}},
        {{"q_num_heads", queries},
         {"kv_num_heads", keys},
         {"v_num_heads", shares_states ? 0 : states},
         {"update_rule", rule},
         {"scale", trial.pick({0.0, 0.7})}});
    for (const Symbol result : results) trial.any_output(result);
    trial.expect("linear_attention_f32");
  });
}

TEST(CpuHybrid, LpNormalization) {
  repeat_trials(80, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(1, 4));
    // The squares of the extremes don't fit a float.
    const float reach = trial.pick({0.0F, 1e-30F, 1e30F});
    const Symbol x = trial.one_in(2)   ? trial.any_view(shape)
                     : trial.one_in(2) ? trial.unusual_input(shape, 40)
                                       : trial.input(trial.random(DType::kFloat32, shape, -reach, reach));
    trial.any_output(
        trial.op("LpNormalization", {x}, {{"p", trial.between(1, 2)}, {"epsilon", trial.pick({0.0, 1.5})}}));
    trial.expect("lp_norm_f32");
  });
}

}  // namespace
}  // namespace marquet::testing
