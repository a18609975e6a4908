#include <cstring>

#include "backends/cpu/movement/copier.hpp"
#include "vector_trial.hpp"

namespace marquet::testing {
namespace {

constexpr Agreement kExact{.tolerance = 0};

DType any_dtype(VectorTrial& trial) {
  return trial.pick({DType::kFloat32, DType::kFloat32, DType::kUint8, DType::kInt16, DType::kInt64});
}

struct Side {
  Dims strides;
  int64_t start = 0;
  int64_t extent = 1;
};

// A layout in any order, with gaps; a source's strides may also be zero or negative.
Side any_side(VectorTrial& trial, const Shape& shape, bool is_source) {
  Side side{Dims(shape.size())};
  const bool is_plain = trial.one_in(2);
  for (const int64_t axis : trial.permutation(std::ssize(shape))) {
    if (!is_plain && trial.one_in(3)) side.extent = trial.one_in(2) ? 2 * side.extent : side.extent + 3;
    if (is_source && !is_plain && trial.one_in(5)) continue;
    const bool backwards = is_source && !is_plain && trial.one_in(5);
    side.strides[axis] = backwards ? -side.extent : side.extent;
    if (backwards) side.start += side.extent * (shape[axis] - 1);
    side.extent *= shape[axis];
  }
  return side;
}

TEST(CpuCopy, AgreesWithThePlainCopyAndTouchesNothingElse) {
  repeat_trials(1000, [](VectorTrial& trial) {
    const Shape shape = trial.one_in(3) ? Shape{trial.near_an_edge(200), trial.near_an_edge(100)}
                                        : trial.any_shape(trial.between(0, 4));
    const int64_t bytes = trial.pick({1, 2, 4, 4, 8});
    const Side from = any_side(trial, shape, true);
    const Side to = any_side(trial, shape, false);
    std::vector<std::byte> source(from.extent * bytes);
    for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i * 2654435761U >> 13);
    std::vector<std::byte> expected(to.extent * bytes + 64);
    copy_strided(shape, bytes, &source[from.start * bytes], from.strides, expected.data(), to.strides);
    for (const cpu::Isa isa : cpu::machine_isas()) {
      std::vector<std::byte> got(expected.size());
      const cpu::Copier copier({isa, static_cast<int>(trial.between(1, 3))},
                               {Dims(shape), bytes, from.strides, to.strides});
      copier.run(&source[from.start * bytes], got.data());
      ASSERT_EQ(std::memcmp(got.data(), expected.data(), got.size()), 0) << cpu::isa_name(isa);
    }
  });
}

TEST(CpuMovement, TransposesLinesThatLieFarApart) {
  repeat_trials(12, [](VectorTrial& trial) {
    Shape shape{256 * trial.between(1, 3), trial.between(16, 70)};
    if (trial.one_in(2)) std::swap(shape[0], shape[1]);
    const DType dtype = trial.pick({DType::kFloat32, DType::kInt64});
    trial.output(trial.op("Transpose", {trial.input(trial.random(dtype, shape))}, {{"perm", Ints{1, 0}}}));
    trial.expect("copy", kExact);
  });
}

Symbol fed(VectorTrial& trial, const Ints& values) {
  return trial.input(Tensor::copy_of(TensorView(values, {std::ssize(values)})));
}

TEST(CpuMovement, Trilu) {
  repeat_trials(40, [](VectorTrial& trial) {
    const Symbol x = trial.any_view(trial.any_shape(trial.between(2, 4)), any_dtype(trial));
    const Symbol diagonal =
        fed(trial, {trial.one_in(6) ? trial.pick({INT64_MIN, INT64_MAX}) : trial.between(-5, 5)});
    trial.any_output(trial.op("Trilu", {trial.op("Neg", {x}), diagonal}, {{"upper", trial.between(0, 1)}}));
    trial.expect("triangle", kExact);
  });
}

TEST(CpuMovement, ReverseSequence) {
  repeat_trials(40, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(2, 4));
    const int64_t time = trial.between(0, 1);
    Ints lengths(shape[1 - time]);
    for (int64_t& length : lengths) length = trial.between(0, shape[time]);
    trial.any_output(trial.op("ReverseSequence",
                              {trial.any_view(shape, any_dtype(trial)), fed(trial, lengths)},
                              {{"time_axis", time}, {"batch_axis", 1 - time}}));
    trial.expect("reverse_sequence", kExact);
  });
}

TEST(CpuMovement, OneHot) {
  repeat_trials(40, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(0, 3));
    const Symbol indices = trial.op("Mul", {trial.any_view(shape), trial.scalar(9)});
    const Symbol values = trial.any_view({2}, any_dtype(trial));
    trial.any_output(trial.op("OneHot", {indices, trial.integers({trial.between(1, 7)}), values},
                              {{"axis", trial.between(-1, std::ssize(shape))}}));
    trial.expect("one_hot", kExact);
  });
}

// Shorter ones are folded into constants.
TEST(CpuMovement, LongRangesAndFills) {
  repeat_trials(6, [](VectorTrial& trial) {
    const int64_t count = trial.between(270'000, 280'000);
    const DType dtype = trial.pick({DType::kFloat32, DType::kInt32, DType::kInt64});
    const auto number = [&](int64_t value) {
      return trial.op("Cast", {fed(trial, {value})}, {{"to", static_cast<int64_t>(dtype)}});
    };
    const int64_t delta = trial.pick({1, 3, -2});
    trial.output(trial.op("Range", {number(-77), number(delta * count), number(delta)}));
    trial.output(trial.op("ConstantOfShape", {fed(trial, {count}), trial.any_view({}, any_dtype(trial))}));
    const std::set<std::string> kernels = trial.check(kExact);
    EXPECT_TRUE(kernels.contains("range") && kernels.contains("fill")) << ::testing::PrintToString(kernels);
  });
}

TEST(CpuMovement, Pad) {
  repeat_trials(120, [](VectorTrial& trial) {
    const int64_t rank = trial.between(1, 4);
    const Shape shape = trial.any_shape(rank);
    const DType dtype = any_dtype(trial);
    Ints pads(2 * rank);
    for (int64_t i = 0; i < 2 * rank; ++i)
      pads[i] = trial.one_in(2) ? 0 : trial.between(shape[i % rank] > 3 ? -1 : 0, 4);
    pads[trial.between(0, 2 * rank - 1)] = trial.between(1, 3);
    const std::string mode = trial.pick({"constant", "constant", "edge", "reflect", "symmetric", "wrap"});
    const Symbol value = trial.one_in(2) ? trial.builder.constant(trial.random(dtype, {})) : Symbol{};
    trial.any_output(
        trial.op("Pad", {trial.any_view(shape, dtype), trial.integers(pads), value}, {{"mode", mode}}));
    trial.expect("pad", kExact);
  });
}

TEST(CpuMovement, QuantisedPadAddsRealNumbers) {
  VectorTrial trial(1);
  const Symbol x = trial.input(trial.random(DType::kInt8, {3, 20}), {{0.5F}, {-7}});
  trial.output(trial.op("Pad", {x, trial.integers({1, 2, 0, 3})}));
  trial.output(trial.op("Pad", {x, trial.integers({1, 2, 0, 3}), trial.scalar(4)}));
  trial.expect("pad");
}

TEST(CpuMovement, ExpandAndTile) {
  repeat_trials(60, [](VectorTrial& trial) {
    const int64_t rank = trial.between(1, 4);
    Shape shape = trial.any_shape(rank);
    if (trial.one_in(2)) {
      Ints repeats(rank, 1);
      repeats[trial.between(0, rank - 1)] = 2;
      repeats[trial.between(0, rank - 1)] = 3;
      trial.any_output(trial.op("Tile", {trial.any_view(shape, any_dtype(trial)), trial.integers(repeats)}));
    } else {
      shape[0] += 1;
      Shape part(shape.begin() + 1, shape.end());
      for (int64_t& size : part) size = trial.one_in(2) ? 1 : size;
      if (trial.one_in(2)) part.insert(part.begin(), 1);
      trial.any_output(trial.op("Expand", {trial.any_view(part, any_dtype(trial)), trial.integers(shape)}));
    }
    trial.expect("repeat", kExact);
  });
}

TEST(CpuMovement, DepthAndSpace) {
  repeat_trials(40, [](VectorTrial& trial) {
    const int64_t block = trial.between(2, 3);
    const int64_t last = trial.between(0, 1);
    const bool spreads = trial.one_in(2);
    Shape shape{trial.between(1, 2), trial.near_an_edge(20), trial.between(1, 5), trial.near_an_edge(20)};
    for (const int axis : {1, 2, 3}) {
      const bool is_channel = axis == (last != 0 ? 3 : 1);
      shape[axis] *= spreads ? (is_channel ? block * block : 1) : (is_channel ? 1 : block);
    }
    trial.any_output(
        trial.op(spreads ? "DepthToSpace" : "SpaceToDepth", {trial.any_view(shape, any_dtype(trial))},
                 {{"blocksize", block}, {"channels_last", last}, {"mode", trial.pick({"DCR", "CRD"})}}));
    trial.expect(spreads ? "depth_to_space" : "space_to_depth", kExact);
  });
}

TEST(CpuMovement, ConcatAndChannelShuffle) {
  repeat_trials(40, [](VectorTrial& trial) {
    const Shape half{trial.between(1, 2), trial.near_an_edge(120) + 1, trial.between(1, 20),
                     trial.between(2, 20)};
    const DType dtype = trial.pick({DType::kFloat32, DType::kUint8});
    const Symbol joined = trial.op(
        "Concat", {trial.any_view(half, dtype), trial.view(half, {0, 2, 3, 1}, dtype)}, {{"axis", 1}});
    const Symbol split =
        trial.op("Reshape", {joined, trial.integers({half[0], 2, half[1], half[2], half[3]})});
    const Symbol dealt = trial.op("Transpose", {split}, {{"perm", Ints{0, 2, 1, 3, 4}}});
    trial.output(trial.op("Reshape", {dealt, trial.integers(trial.shape_of(joined))}));
    trial.expect("concat_shuffle", kExact);
  });
}

Tensor indices_within(VectorTrial& trial, const Shape& shape, int64_t size) {
  Tensor indices(DType::kInt32, shape);
  for (int32_t& index : indices.mutable_data<int32_t>()) index = trial.between(-size, size - 1);
  return indices;
}

TEST(CpuMovement, Gather) {
  repeat_trials(80, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(1, 4));
    const int64_t axis = trial.between(0, std::ssize(shape) - 1);
    const Shape picked = trial.pick({Shape{}, Shape{1}, Shape{trial.between(2, 9)}, Shape{2, 3}});
    const Tensor indices = indices_within(trial, picked, shape[axis]);
    const bool is_table = trial.one_in(3);
    const Symbol data = is_table ? trial.constant(shape) : trial.any_view(shape, any_dtype(trial));
    const bool is_fixed = !is_table && shape[axis] > 1 && trial.one_in(2);
    trial.any_output(trial.op("Gather",
                              {data, is_fixed ? trial.builder.constant(indices) : trial.input(indices)},
                              {{"axis", axis}}));
    trial.expect(is_fixed && indices.count() == 1 ? "gather_slab" : "gather", kExact);
  });
}

TEST(CpuMovement, GatherRefusesAnIndexOutsideItsTable) {
  VectorTrial trial(1);
  trial.output(trial.builder.op("Gather",
                                {trial.constant({5, 3}), trial.builder.input("ids", DType::kInt64, {2})}, {},
                                {.name = "lookup"}));
  const Model model = Model::build(trial.builder, {});
  for (const int64_t index : {int64_t{5}, int64_t{-6}, INT64_MIN}) {
    const Ints ids{0, index};
    try {
      model.run({{"ids", TensorView(ids, {2})}});
      ADD_FAILURE() << index << " was accepted";
    } catch (const InvalidInput& error) {
      EXPECT_NE(std::string(error.what()).find("lookup"), std::string::npos) << error.what();
    }
  }
}

TEST(CpuMovement, GridSample) {
  repeat_trials(30, [](VectorTrial& trial) {
    const int64_t batch = trial.between(1, 2);
    const Symbol x =
        trial.any_view({batch, trial.near_an_edge(70), trial.between(1, 6), trial.between(1, 6)});
    const Tensor grid =
        trial.random(DType::kFloat32, {batch, trial.between(1, 20), trial.between(1, 9), 2}, -1.6F, 1.6F);
    trial.any_output(trial.op("GridSample", {x, trial.input(grid)},
                              {{"mode", trial.pick({"linear", "linear", "nearest", "cubic"})},
                               {"padding_mode", trial.pick({"zeros", "border", "reflection"})},
                               {"align_corners", trial.between(0, 1)}}));
    trial.expect("grid_sample_f32");
  });
}

TEST(CpuMovement, BytesAndWideWindows) {
  repeat_trials(8, [](VectorTrial& trial) {
    const Shape shape{1, trial.between(2, 20), trial.near_an_edge(70) + 1, trial.between(1, 4)};
    const Ints sizes{1, shape[1] + trial.between(1, 9), trial.near_an_edge(70) + 80, shape[3]};
    const Symbol x = trial.input(trial.random(trial.pick({DType::kUint8, DType::kInt8}), shape));
    trial.output(trial.op("Resize", {x, {}, {}, trial.integers(sizes)}, {{"mode", "linear"}}));
    trial.output(trial.op(trial.pick({"MaxPool", "LpPool"}), {trial.input({1, 1, 200})},
                          {{"kernel_shape", Ints{trial.between(12, 60)}}}));
    trial.expect("resize_bytes", {.steps = 1});
  });
}

TEST(CpuMovement, FourierTransforms) {
  repeat_trials(12, [](VectorTrial& trial) {
    const Symbol x =
        trial.input({trial.between(1, 11), trial.pick({8, 30, 37, 77, 128}), trial.between(1, 2)});
    trial.output(trial.op("DFT", {x}, {{"inverse", trial.between(0, 1)}}));
    trial.expect("fft");
  });
}

TEST(CpuMovement, RoiAlign) {
  repeat_trials(30, [](VectorTrial& trial) {
    const Symbol x = trial.any_view({2, trial.near_an_edge(70), trial.between(1, 12), trial.between(1, 12)});
    Ints items(trial.between(1, 12));
    for (int64_t& item : items) item = trial.between(0, 1);
    const Tensor boxes = trial.random(DType::kFloat32, {std::ssize(items), 4}, -6, 30);
    trial.any_output(
        trial.op("RoiAlign", {x, trial.input(boxes), trial.integers(items)},
                 {{"output_height", trial.between(1, 4)},
                  {"output_width", trial.between(1, 7)},
                  {"sampling_ratio", trial.between(0, 3)},
                  {"spatial_scale", 0.5},
                  {"coordinate_transformation_mode", trial.pick({"half_pixel", "output_half_pixel"})}}));
    trial.expect("roi_align_f32");
  });
}

TEST(CpuMovement, Resize) {
  repeat_trials(120, [](VectorTrial& trial) {
    const int64_t rank = trial.between(1, 5);
    const Shape shape = trial.any_shape(rank);
    Shape sizes = shape;
    for (int64_t left = trial.between(1, 3); left > 0; --left) {
      const int64_t axis = trial.between(0, rank - 1);
      sizes[axis] = shape[axis] > 2 && trial.one_in(3)
                        ? shape[axis] / 2
                        : shape[axis] + trial.between(1, std::min<int64_t>(shape[axis] + 1, 40));
    }
    const std::string mode = trial.pick({"nearest", "linear", "linear", "cubic"});
    const Symbol x = trial.any_view(shape, mode == "nearest" ? any_dtype(trial) : DType::kFloat32);
    trial.any_output(trial.op(
        "Resize", {x, {}, {}, trial.integers(sizes)},
        {{"mode", mode},
         {"antialias", int64_t{mode != "nearest" && trial.one_in(4)}},
         {"coordinate_transformation_mode", trial.pick({"half_pixel", "align_corners", "asymmetric"})}}));
    trial.expect(mode == "nearest" ? "resize_nearest" : "resize_f32");
  });
}

}  // namespace
}  // namespace marquet::testing
