// A backend that refuses a composite operator gets parts that compute the same.

#include <gtest/gtest.h>

#include <cmath>

#include "graph/convert.hpp"
#include "ops/geometry/group_query.hpp"
#include "ops/graph_builder.hpp"

namespace marquet {
namespace {

// Small nodes on constants fold as they are added, on their reference kernels.
class Parts : public ::testing::Test {
 protected:
  ValueId reals(const Shape& shape) {
    Tensor tensor(DType::kFloat32, shape);
    for (float& value : tensor.mutable_data<float>()) value = std::sin(static_cast<float>(++count_));
    return builder_.constant(std::move(tensor));
  }

  void expect_same(Op op, const std::vector<ValueId>& inputs, const Attributes& attributes, size_t outputs) {
    Node node;
    node.become(op);
    node.inputs = inputs;
    node.attributes = attributes;
    node.outputs = builder_.op_with_outputs(outputs, op, inputs, attributes);
    const std::vector<ValueId> parts = node.def->decompose(builder_, node);
    ASSERT_EQ(parts.size(), outputs);
    ASSERT_TRUE(graph_.nodes.empty()) << print(graph_);
    for (size_t i = 0; i < parts.size(); ++i) {
      ASSERT_EQ(graph_.type(parts[i]).shape, graph_.type(node.outputs[i]).shape);
      const std::vector<float> found = floats_of(*graph_.constant(parts[i]));
      const std::vector<float> wanted = floats_of(*graph_.constant(node.outputs[i]));
      for (size_t at = 0; at < found.size(); ++at) ASSERT_NEAR(found[at], wanted[at], 1e-5) << i << " " << at;
    }
  }

  Graph graph_;
  GraphBuilder builder_{graph_, Limits()};
  int count_ = 0;
};

TEST_F(Parts, OfGroupQueryAttention) {
  for (Attributes attributes : {Attributes{}, Attributes{{"window", int64_t{2}}, {"scale", 0.3}},
                                Attributes{{"causal", int64_t{0}}, {"softcap", 0.5}}}) {
    attributes.insert(attributes.end(), {{"num_heads", int64_t{4}}, {"kv_num_heads", int64_t{2}}});
    for (const int64_t rows : {3, 7}) {
      std::vector<ValueId> inputs{reals({2, 2, 16}),         reals({2, 2, 8}),       reals({2, 2, 8}),
                                  builder_.integers({5, 4}), builder_.integers({5}), reals({2, 2, rows, 4}),
                                  reals({2, 2, rows, 4})};
      expect_same(Op::kGroupQueryAttention, inputs, attributes, 3);
      inputs.insert(inputs.end(), {reals({6, 1}), reals({6, 1}), kNone, reals({1, 4, 2, 5}), reals({4})});
      expect_same(Op::kGroupQueryAttention, inputs, attributes, 3);
    }
  }
}

TEST_F(Parts, OfAttentionInAWindow) {
  for (const int64_t causal : {0, 1}) {
    Attributes attributes{{"is_causal", causal}, {"left_window", int64_t{1}}, {"q_num_heads", int64_t{2}}};
    const ValueId past = reals({2, 1, 3, 4});
    std::vector<ValueId> inputs{
        reals({2, 2, 8}), reals({2, 1, 5, 4}), reals({2, 1, 5, 4}), kNone, past, past};
    expect_same(Op::kJoinedAttention, inputs, attributes, 1);
    inputs.resize(3);
    inputs.insert(inputs.end(), {reals({2, 5}), kNone, kNone, builder_.integers({4, 1})});
    attributes.emplace_back("ends_at_counts", int64_t{1});
    expect_same(Op::kJoinedAttention, inputs, attributes, 1);
  }
}

}  // namespace
}  // namespace marquet
