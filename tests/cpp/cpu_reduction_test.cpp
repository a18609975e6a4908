#include <algorithm>

#include "vector_trial.hpp"

namespace marquet::testing {
namespace {

Ints some_axes(VectorTrial& trial, int64_t rank) {
  Ints axes = trial.permutation(rank);
  axes.resize(trial.between(1, rank));
  return axes;
}

// An axis that is longer than 1, since work along any other may be simplified away.
int64_t long_axis(VectorTrial& trial, Shape& shape) {
  const int64_t axis = trial.between(0, std::ssize(shape) - 1);
  shape[axis] = std::max<int64_t>(shape[axis], 2);
  return axis;
}

TEST(CpuReduction, AnyAxes) {
  repeat_trials(150, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 5));
    const Ints axes = some_axes(trial, std::ssize(shape));
    shape[axes[0]] = std::max<int64_t>(shape[axes[0]], 2);
    const std::string name =
        trial.pick({"Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "Prod"});
    // Sums are kept from cancelling, and products from vanishing.
    const Symbol view = trial.any_view(shape);
    const Symbol x = name == "Prod"
                         ? trial.op("Add", {trial.op("Mul", {view, trial.scalar(0.01F)}), trial.scalar(1)})
                         : trial.op("Add", {view, trial.scalar(name == "LogSum" ? 2 : 0.5F)});
    trial.any_output(
        trial.op("Reduce" + name, {x, trial.integers(axes)}, {{"keepdims", trial.between(0, 1)}}));
    trial.expect("reduce_f32", {.tolerance = name == "Prod" ? 1e-4 : 1e-5});
  });
}

TEST(CpuReduction, ArgMaxWithTies) {
  repeat_trials(80, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 4));
    const int64_t axis = long_axis(trial, shape);
    const Symbol x = trial.op(
        "Round", {trial.op("Mul", {trial.any_view(shape), trial.scalar(trial.pick({0.4F, 3.0F, 100.0F}))})});
    trial.any_output(trial.op(
        trial.pick({"ArgMax", "ArgMin"}), {x},
        {{"axis", axis}, {"keepdims", trial.between(0, 1)}, {"select_last_index", trial.between(0, 1)}}));
    trial.expect("search_f32");
  });
}

TEST(CpuReduction, Softmax) {
  repeat_trials(100, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 4));
    const int64_t axis = long_axis(trial, shape);
    Symbol x = trial.any_view(shape);
    if (trial.one_in(2)) x = trial.op("Mul", {x, trial.scalar(trial.pick({10.0F, 200.0F}))});
    trial.any_output(trial.op(trial.pick({"Softmax", "LogSoftmax"}), {x}, {{"axis", axis}}));
    trial.expect("softmax_f32");
  });
}

TEST(CpuReduction, IntegersAndDoublesInAnyLayout) {
  repeat_trials(60, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 4));
    const int64_t axis = long_axis(trial, shape);
    const DType dtype = trial.pick({DType::kInt32, DType::kInt64, DType::kInt8, DType::kFloat64});
    const Symbol x = dtype == DType::kFloat64
                         ? trial.op("Cast", {trial.any_view(shape)}, {{"to", static_cast<int64_t>(dtype)}})
                         : trial.any_view(shape, dtype);
    const auto output = [&](Symbol y) {
      trial.any_output(dtype == DType::kFloat64
                           ? trial.op("Cast", {y}, {{"to", static_cast<int64_t>(DType::kFloat32)}})
                           : y);
    };
    const std::string name = dtype == DType::kInt8 ? "Min" : trial.pick({"Mean", "Sum", "Max", "Min", "L1"});
    output(trial.op("Reduce" + name, {x, trial.integers(some_axes(trial, std::ssize(shape)))}));
    if (dtype == DType::kFloat64)
      output(trial.op(trial.pick({"Softmax", "LogSoftmax"}), {x}, {{"axis", axis}}));
    trial.any_output(trial.op("ArgMin", {x}, {{"axis", axis}, {"select_last_index", trial.between(0, 1)}}));
    trial.expect(dtype == DType::kInt32   ? "search_i32"
                 : dtype == DType::kInt64 ? "search_i64"
                 : dtype == DType::kInt8  ? "search_i8"
                                          : "search_f64");
  });
}

TEST(CpuReduction, ScansAndNormsAlongAnyAxis) {
  repeat_trials(40, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 4));
    const int64_t axis = long_axis(trial, shape);
    const Symbol x = trial.any_view(shape);
    trial.any_output(trial.op(trial.pick({"CumSum", "CumProd", "LogCumSumExp"}), {x, trial.integers({axis})},
                              {{"exclusive", trial.between(0, 1)}, {"reverse", trial.between(0, 1)}}));
    trial.any_output(trial.op(trial.pick({"Hardmax", "LpNormalization"}), {x}, {{"axis", axis}}));
    trial.any_output(trial.op("ReduceLogSumExp", {x, trial.integers(some_axes(trial, std::ssize(shape)))}));
    trial.expect("scan_f32");
  });
}

TEST(CpuClassical, Distances) {
  repeat_trials(40, [](VectorTrial& trial) {
    const int64_t features = trial.between(1, 40);
    const Symbol x = trial.any_view({trial.near_an_edge(70), features});
    const Shape shape{trial.near_an_edge(200), features};
    const Symbol points = trial.one_in(2) ? trial.constant(shape) : trial.any_view(shape);
    const std::string metric = trial.pick({"euclidean", "sqeuclidean"});
    trial.any_output(trial.op("CDist", {x, points}, {{"metric", metric}}));
    trial.expect("distances_f32");
  });
}

TEST(CpuClassical, Trees) {
  repeat_trials(40, [](VectorTrial& trial) {
    const int64_t features = trial.between(1, 12);
    const int64_t targets = trial.pick({1, 3, 50});
    const int64_t leaves = trial.between(1, 30);
    const int64_t count = trial.between(1, 60);
    std::vector<int32_t> roots(trial.between(1, 30));
    std::vector<int32_t> branches;
    std::vector<int32_t> split_starts{0};
    std::vector<int32_t> vote_starts{0};
    const auto add = [&](std::vector<int32_t>& list, int64_t least, int64_t most) {
      return list.emplace_back(static_cast<int32_t>(trial.between(least, most)));
    };
    for (int64_t i = 0; i < count; ++i) {
      add(branches, 0, features - 1);
      const bool is_set = add(branches, 0, 6) == 6;
      add(branches, 0, 1);
      add(branches, -leaves, i - 1);
      add(branches, -leaves, i - 1);
      add(split_starts, split_starts.back() + (is_set ? 0 : 1), split_starts.back() + (is_set ? 5 : 1));
    }
    for (int32_t& root : roots) root = static_cast<int32_t>(trial.between(-1, count - 1));
    const int64_t most_votes = trial.between(1, 3);
    for (int64_t i = 0; i < leaves; ++i)
      add(vote_starts, vote_starts.back(), vote_starts.back() + most_votes);
    std::vector<int32_t> vote_targets;
    while (std::ssize(vote_targets) < vote_starts.back()) add(vote_targets, 0, targets - 1);
    const auto list = [&](auto& values, const Shape& shape = {}) {
      return trial.builder.constant(
          Tensor::copy_of(TensorView(values, shape.empty() ? Shape{std::ssize(values)} : shape)));
    };
    // Small whole numbers, so that features often equal thresholds and members.
    const auto wholes = [&](int64_t length) {
      std::vector<double> values(length);
      for (double& value : values) value = static_cast<double>(trial.between(-3, 3));
      return list(values);
    };
    const Symbol x = trial.op(
        "Round", {trial.input(trial.random(DType::kFloat32, {trial.near_an_edge(40), features}, -3, 3))});
    const std::string aggregate = trial.pick({"sum", "sum", "min", "max"});
    trial.any_output(
        trial.op("TreeEnsemble",
                 {x, list(roots), list(branches, {count, 5}), list(split_starts), wholes(split_starts.back()),
                  list(vote_starts), list(vote_targets), wholes(vote_starts.back())},
                 {{"aggregate", aggregate}, {"features", features}, {"targets", targets}}));
    EXPECT_TRUE(std::ranges::any_of(trial.check(), [](const std::string& kernel) {
      return kernel.find("trees_f32") != std::string::npos;
    }));
  });
}

TEST(CpuIndexing, TopK) {
  repeat_trials(50, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 3));
    const int64_t axis = long_axis(trial, shape);
    shape[axis] += trial.pick({0, 0, 100, 700});
    const int64_t wanted = trial.between(1, trial.one_in(3) ? shape[axis] : shape[axis] / 20 + 1);
    const bool bytes = trial.one_in(3);
    const Symbol x = trial.any_view(shape, bytes ? DType::kUint8 : DType::kFloat32);
    for (const Symbol y : trial.builder.op_with_outputs(2, "TopK", {x, trial.integers({wanted})},
                                                        {{"axis", axis}, {"largest", trial.between(0, 1)}}))
      trial.any_output(y);
    trial.expect(bytes ? "top_k_u8" : "top_k_f32");
  });
}

TEST(CpuIndexing, ScattersKeepTheOrderOfTheirUpdates) {
  repeat_trials(50, [](VectorTrial& trial) {
    const auto indices_below = [&](int64_t size, const Shape& shape) {
      const Tensor indices(DType::kInt64, shape);
      for (int64_t& index : indices.mutable_data<int64_t>()) index = trial.between(-size, size - 1);
      return trial.input(indices);
    };
    const Shape shape = trial.any_shape(trial.between(1, 3));
    const int64_t axis = trial.between(0, std::ssize(shape) - 1);
    Shape picked = shape;
    for (int64_t& size : picked) size = trial.one_in(2) ? size : trial.between(1, size);
    picked[axis] = trial.between(1, 9);
    const Attributes merging{{"reduction", std::string(trial.pick({"none", "add", "mul", "max", "min"}))}};
    const Symbol indices = indices_below(shape[axis], picked);
    const Symbol updates = trial.op(
        "GatherElements", {trial.any_view(shape), indices_below(shape[axis], picked)}, {{"axis", axis}});
    // The data are intermediate, so that the scatters may work in place.
    const Symbol data =
        trial.op("ScatterElements", {trial.op("Neg", {trial.any_view(shape)}), indices, updates},
                 {merging[0], {"axis", axis}});
    const Symbol slices = trial.op("GatherND", {data, indices_below(shape[0], {5, 1})});
    trial.any_output(trial.op("ScatterND", {data, indices_below(shape[0], {5, 1}), slices}, merging));
    trial.expect("scatter_elements", {.tolerance = 0});
  });
}

TEST(CpuReduction, InfinitiesAndNaNsAgree) {
  repeat_trials(12, [](VectorTrial& trial) {
    const Shape shape{trial.near_an_edge(40) + 1, trial.near_an_edge(70) + 1};
    const Symbol x = trial.unusual_input(shape, 20);
    for (const int64_t axis : {0, 1}) {
      for (const char* name : {"ReduceSum", "ReduceMax", "ReduceMin"})
        trial.output(trial.op(name, {x, trial.integers({axis})}));
      for (const char* name : {"Softmax", "LogSoftmax", "ArgMax", "ArgMin"})
        trial.output(trial.op(name, {x}, {{"axis", axis}}));
    }
    trial.output(trial.op("LayerNormalization", {x}));
    const Symbol image = trial.unusual_input({1, 9, 6, 7}, 10);
    for (const char* name : {"MaxPool", "AveragePool"})
      trial.output(trial.op(name, {image}, {{"kernel_shape", Ints{2, 3}}}));
    trial.expect("softmax_f32");
  });
}

TEST(CpuNormalization, LayersWithAndWithoutAnAddend) {
  repeat_trials(100, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(1, 4));
    shape.back() += 4;
    const int64_t axis = trial.between(0, std::ssize(shape) - 1);
    const Shape row(shape.begin() + axis, shape.end());
    const bool adds = trial.one_in(2);
    const auto parameter = [&] {
      return !adds && trial.one_in(3) ? trial.input(row) : trial.constant(trial.one_in(5) ? Shape{1} : row);
    };
    Symbol x = trial.any_view(shape);
    if (adds) x = trial.op("Add", {trial.op("Softmax", {x}), trial.any_view(shape)});
    if (adds && trial.one_in(2)) trial.any_output(x);
    const Attributes attributes{{"axis", axis}, {"epsilon", 1e-3}};
    trial.any_output(trial.one_in(3)
                         ? trial.op("RMSNormalization", {x, parameter()}, attributes)
                         : trial.op("LayerNormalization",
                                    {x, parameter(), trial.one_in(3) ? Symbol{} : parameter()}, attributes));
    trial.expect(adds ? "add_layer_norm_f32" : "layer_norm_f32");
  });
}

TEST(CpuNormalization, ALargeMeanDoesNotSwampTheVariance) {
  VectorTrial trial(1);
  const Symbol x = trial.input(trial.random(DType::kFloat32, {2, 4, 300}, 999, 1001));
  trial.output(trial.op("LayerNormalization", {x}));
  trial.output(trial.op("InstanceNormalization", {x, trial.constant({4}), trial.constant({4})}));
  // The mean itself is rounded to float32, whose steps here are 6e-5.
  trial.expect("group_norm_f32", {.tolerance = 2e-4});
}

TEST(CpuNormalization, GroupsAndInstances) {
  repeat_trials(80, [](VectorTrial& trial) {
    Shape shape = trial.any_shape(trial.between(3, 5));
    shape.back() += 3;
    const int64_t groups = shape[1];
    const bool instances = trial.one_in(2);
    if (!instances) shape[1] *= trial.between(1, 5);
    const std::vector<Symbol> operands{trial.any_view(shape), trial.constant({shape[1]}),
                                       trial.input(Shape{shape[1]})};
    const Symbol y = instances ? trial.op("InstanceNormalization", operands)
                               : trial.op("GroupNormalization", operands, {{"num_groups", groups}});
    trial.any_output(trial.one_in(2) ? trial.op("Swish", {y}) : y);
    trial.expect("group_norm_f32");
  });
}

TEST(CpuNormalization, LocalResponse) {
  repeat_trials(40, [](VectorTrial& trial) {
    trial.any_output(trial.op("LRN", {trial.any_view(trial.any_shape(4))},
                              {{"size", trial.between(1, 6)},
                               {"alpha", 2.0},
                               {"beta", trial.pick({0.75, 0.4})},
                               {"bias", 0.5},
                               {"channels_last", trial.between(0, 1)}}));
    trial.expect("local_norm_f32");
  });
}

TEST(CpuPool, MaxAndAverage) {
  repeat_trials(150, [](VectorTrial& trial) {
    const int64_t rank = trial.pick({1, 2, 2, 2, 2, 3});
    const int64_t side = trial.between(2, 3);
    const bool is_square = trial.one_in(2);
    Shape shape{trial.between(1, 2)};
    Ints kernel, strides, dilations, pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      kernel.push_back(is_square ? side : trial.between(axis == 0 ? 2 : 1, rank == 3 ? 3 : 5));
      strides.push_back(trial.between(1, kernel.back()));
      dilations.push_back(trial.one_in(5) ? 2 : 1);
      pads[axis] = trial.between(0, kernel.back() / 2);
      pads[rank + axis] = trial.between(0, kernel.back() / 2);
      shape.push_back(kernel.back() * dilations.back() + trial.between(1, rank == 3         ? 3
                                                                          : trial.one_in(8) ? 40
                                                                                            : 8));
    }
    const int64_t last = trial.between(0, 1);
    shape.insert(last != 0 ? shape.end() : shape.begin() + 1, trial.near_an_edge(100));
    Attributes attributes{{"kernel_shape", kernel},           {"strides", strides},
                          {"dilations", dilations},           {"pads", pads},
                          {"ceil_mode", trial.between(0, 1)}, {"channels_last", last}};
    const bool averages = trial.one_in(2);
    if (averages) attributes.emplace_back("count_include_pad", trial.between(0, 1));
    trial.any_output(trial.op(averages ? "AveragePool" : "MaxPool", {trial.any_view(shape)}, attributes));
    trial.expect(averages ? "average_pool_f32" : "max_pool_f32");
  });
}

}  // namespace
}  // namespace marquet::testing
