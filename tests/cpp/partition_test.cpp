#include "compile/select/partition.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "compile/model/cheapest.hpp"
#include "marquet/marquet.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

// Node i reads the nodes whose bits are set in `reads[i]`.
using Dag = std::vector<uint32_t>;

Dag random_dag(Dice& dice, int64_t most_nodes) {
  Dag reads(1 + dice.below(most_nodes));
  const int64_t sparseness = 2 + dice.below(4);
  for (size_t node = 0; node < reads.size(); ++node) {
    for (size_t earlier = 0; earlier < node; ++earlier)
      reads[node] |= dice.one_in(sparseness) ? 1U << earlier : 0;
  }
  return reads;
}

Graph graph_of(const Dag& reads) {
  Graph graph;
  graph.values.resize(reads.size());
  for (ValueId id = 0; id < std::ssize(reads); ++id) {
    Node& node = graph.nodes.emplace_back();
    node.outputs = {id};
    for (ValueId earlier = 0; earlier < id; ++earlier) {
      if ((reads[id] >> earlier & 1) != 0) node.inputs.push_back(earlier);
    }
  }
  return graph;
}

// Tries every way to run the graph as a series of one-coloured groups, and returns the least total weight.
int least_weight(const Dag& reads, const std::vector<int32_t>& colour, const std::vector<int>& weight) {
  const uint32_t all = (1U << reads.size()) - 1;
  std::vector<uint32_t> needs(all + 1);
  std::vector<uint32_t> members(weight.size());
  for (size_t node = 0; node < reads.size(); ++node) {
    members[colour[node]] |= 1U << node;
    for (uint32_t set = 0; set < 1U << node; ++set) needs[set | 1U << node] = needs[set] | reads[node];
  }
  std::vector<int> least(all + 1, 1 << 20);
  least[0] = 0;
  for (uint32_t done = 0; done < all; ++done) {
    for (size_t turn = 0; turn < weight.size() && (needs[done] & ~done) == 0; ++turn) {
      const uint32_t left = members[turn] & ~done;
      for (uint32_t group = left; group != 0; group = (group - 1) & left) {
        if ((needs[group] & ~(done | group)) == 0)
          least[done | group] = std::min(least[done | group], least[done] + weight[turn]);
      }
    }
  }
  return least[all];
}

// Whether the graph has no cycle once each group is drawn as one node.
bool is_acyclic(const Dag& reads, const std::vector<std::vector<NodeId>>& groups) {
  std::vector<uint32_t> together(reads.size());
  for (size_t node = 0; node < reads.size(); ++node) together[node] = 1U << node;
  for (const auto& group : groups) {
    for (const NodeId a : group) {
      for (const NodeId b : group) together[a] |= 1U << b;
    }
  }
  uint32_t done = 0;
  for (size_t round = 0; round < reads.size(); ++round) {
    for (const uint32_t group : together) {
      uint32_t needs = 0;
      for (size_t node = 0; node < reads.size(); ++node) needs |= (group >> node & 1) != 0 ? reads[node] : 0;
      if ((needs & ~(done | group)) == 0) done |= group;
    }
  }
  return done == (1U << reads.size()) - 1;
}

std::vector<Partition> checked_partitions(const Dag& reads, const std::vector<int32_t>& backend_of) {
  const Graph graph = graph_of(reads);
  std::vector<Partition> partitions = partition(graph, Uses(graph), backend_of);
  uint32_t done = 0;
  for (const Partition& part : partitions) {
    for (const NodeId node : part.nodes) {
      EXPECT_EQ(backend_of[node], part.backend);
      EXPECT_EQ((reads[node] | 1U << node) & done, reads[node]) << "node " << node << " runs early or twice";
      done |= 1U << node;
    }
  }
  EXPECT_EQ(done, (1U << reads.size()) - 1);
  return partitions;
}

std::vector<int32_t> random_colours(Dice& dice, const Dag& reads, int64_t count) {
  std::vector<int32_t> colours(reads.size());
  for (int32_t& colour : colours) colour = static_cast<int32_t>(dice.below(count));
  return colours;
}

TEST(Selection, IsAcyclicAndAsFewAsExhaustiveSearchFinds) {
  for (int seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    const Dag reads = random_dag(dice, 9);
    const std::vector<int32_t> colours = random_colours(dice, reads, 2);
    const Graph graph = graph_of(reads);
    const auto groups = select_groups(graph, Uses(graph), std::vector<bool>(colours.begin(), colours.end()));
    ASSERT_TRUE(is_acyclic(reads, groups)) << seed;
    ASSERT_EQ(groups.size(), least_weight(reads, colours, {0, 1})) << seed;
    std::vector<int32_t> grouped(reads.size());
    for (const auto& group : groups) {
      for (const NodeId node : group) ++grouped[node];
    }
    ASSERT_EQ(grouped, colours) << seed;
  }
}

TEST(Partitions, OfTwoBackendsAreAsFewAsExhaustiveSearchFindsAndSpareThePreferredOnATie) {
  for (int seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    const Dag reads = random_dag(dice, 9);
    const std::vector<int32_t> colours = random_colours(dice, reads, 2);
    int weight = 0;
    for (const Partition& part : checked_partitions(reads, colours)) weight += part.backend == 0 ? 101 : 100;
    ASSERT_EQ(weight, least_weight(reads, colours, {101, 100})) << seed;
  }
}

TEST(Partitions, OfMoreBackendsLeaveNoTwoThatCouldBeMerged) {
  for (int seed = 0; seed < 1500; ++seed) {
    Dice dice(seed);
    const Dag reads = random_dag(dice, 16);
    const std::vector<Partition> partitions =
        checked_partitions(reads, random_colours(dice, reads, 3 + seed % 2));
    for (size_t a = 0; a < partitions.size(); ++a) {
      for (size_t b = 0; b < a; ++b) {
        if (partitions[a].backend != partitions[b].backend) continue;
        std::vector<std::vector<NodeId>> groups;
        groups.reserve(partitions.size());
        for (const Partition& part : partitions) groups.push_back(part.nodes);
        groups[b].insert(groups[b].end(), groups[a].begin(), groups[a].end());
        groups[a].clear();
        ASSERT_FALSE(is_acyclic(reads, groups)) << seed;
      }
    }
  }
}

TEST(Partitions, TakeTurnsRatherThanOneBackendAtATime) {
  // A, u1, u2(A, u1), D(u2), E(u1).
  const auto partitions = checked_partitions({0, 0, 0b11, 0b100, 0b10}, {0, 1, 1, 0, 0});
  ASSERT_EQ(partitions.size(), 3);
  EXPECT_EQ(partitions[1].nodes, (std::vector<NodeId>{1, 2}));
  EXPECT_EQ(partitions[2].nodes, (std::vector<NodeId>{3, 4}));
}

TEST(CheapestBackends, OfTwoCostAsLittleAsExhaustiveSearchFinds) {
  for (int seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    const Graph graph = graph_of(random_dag(dice, 8));
    const auto seconds = [&](int64_t most) { return static_cast<double>(dice.below(most)); };
    PlacementCosts costs;
    for (const Node& node : graph.nodes) {
      costs.seconds.push_back({dice.one_in(6) ? HUGE_VAL : seconds(20), seconds(20)});
      for (const ValueId input : node.inputs) costs.crossings.push_back({input, node.outputs[0], seconds(8)});
    }
    const auto total = [&](const auto& backend_of) {
      double sum = 0;
      for (size_t node = 0; node < graph.nodes.size(); ++node) sum += costs.seconds[node][backend_of[node]];
      for (const auto& [from, to, price] : costs.crossings)
        sum += backend_of[from] == backend_of[to] ? 0 : price;
      return sum;
    };
    double least = HUGE_VAL;
    Dims tried(graph.nodes.size());
    do {
      least = std::min(least, total(tried));
    } while (next_index(tried, Dims(tried.size(), 2)));
    ASSERT_EQ(total(cheapest_backends(costs, std::vector<int32_t>(graph.nodes.size(), 1))), least) << seed;
  }
}

using Names = std::vector<std::string>;

Names names_in(const Subgraph& subgraph) {
  Names names;
  for (const NodeInfo& node : subgraph.nodes()) names.push_back(node.name);
  return names;
}

bool is_capital(const NodeInfo& node) { return node.name[0] <= 'Z'; }

class Subgraphs : public ::testing::Test {
 protected:
  Symbol node(const std::string& name, const std::vector<Symbol>& inputs) {
    return builder.op(inputs.size() == 1 ? "Neg" : "Add", inputs, {}, {.name = name});
  }

  Builder builder;
  Symbol in = builder.input("in", DType::kFloat32, {4});
};

TEST_F(Subgraphs, NeverFormACycleAndKnowTheirBoundaries) {
  const Symbol a = node("A", {in});
  const Symbol b = node("B", {node("u1", {a})});
  const Symbol c = node("C", {in});
  const Symbol u3 = node("u3", {node("u2", {c})});
  builder.output("M", node("M", {c, b}));
  builder.output("Z", node("Z", {a, u3}));
  const std::vector<Subgraph> found = builder.graph().select(is_capital);
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(names_in(found[0]), (Names{"A", "C"}));
  EXPECT_EQ(found[0].inputs(), Names{"in"});
  EXPECT_EQ(found[0].outputs(), (Names{"A", "C"}));
  EXPECT_EQ(names_in(found[1]), (Names{"B", "M", "Z"}));
  EXPECT_EQ(found[1].inputs(), (Names{"u1", "C", "A", "u3"}));
  EXPECT_EQ(found[1].outputs(), (Names{"M", "Z"}));

  const auto inner = found[1].select([](const NodeInfo& info) { return info.op == "Add"; });
  ASSERT_EQ(inner.size(), 1);
  EXPECT_EQ(names_in(inner[0]), (Names{"M", "Z"}));
}

TEST_F(Subgraphs, AreNotCutByASideBranch) {
  const Symbol a = node("A", {builder.input("in1", DType::kFloat32, {4})});
  node("u", {a, in});
  node("B", {a, in});
  EXPECT_EQ(builder.graph().select(is_capital).size(), 1);
}

TEST_F(Subgraphs, NeedNotBeConnected) {
  node("A", {in});
  node("B", {in});
  EXPECT_EQ(builder.graph().select(is_capital).size(), 1);
}

}  // namespace
}  // namespace marquet::testing
