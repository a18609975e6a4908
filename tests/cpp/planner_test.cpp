// Placement, memory kinds, views and queues, on mock backends.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <set>

#include "backend_api/builtin.hpp"
#include "base/message.hpp"
#include "mock_backend.hpp"
#include "ops/op.hpp"
#include "sample_tensors.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

using Json = nlohmann::json;
using Traits = MemoryKind::Traits;

constexpr uint32_t kPrivateSource = 1 << 8;

Traits random_traits(Dice& dice, const std::string& id) {
  const auto sources = [&] {
    return (dice.one_in(2) ? kHostPointer : 0U) | (dice.one_in(4) ? kDescriptor : 0U) |
           (dice.one_in(3) ? kPrivateSource : 0U);
  };
  Traits traits{.id = id, .alignment = 4 << dice.below(5)};
  traits.views = !dice.one_in(4);
  traits.in_place = !dice.one_in(4);
  traits.mappable = dice.one_in(2);
  traits.transfers = !traits.mappable || dice.one_in(2);
  traits.export_sources = sources();
  traits.import_sources = sources();
  traits.import_barred_at_boundary = dice.one_in(4);
  return traits;
}

// A few of the kinds, in any order.
std::vector<MemoryKindPtr> some_of(std::vector<MemoryKindPtr> kinds, Dice& dice, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::swap(kinds[i], kinds[i + dice.below(std::ssize(kinds) - i)]);
  kinds.resize(count);
  return kinds;
}

MockSpec random_spec(Dice& dice, const std::string& name, const std::vector<MemoryKindPtr>& kinds) {
  MockSpec spec{.name = name, .kinds = some_of(kinds, dice, 1 + dice.below(2))};
  spec.deferred = dice.one_in(2);
  spec.has_copy_kernel = dice.one_in(2);
  spec.fuses_add_relu = dice.one_in(2);
  spec.strided = static_cast<AxisMask>(dice.below(8));
  return spec;
}

Options pinned_at_random(const Sketch& sketch, Dice& dice, const std::vector<ChosenBackend>& backends) {
  Options options;
  size_t backend = 0;
  for (const Node& node : sketch.graph().nodes) {
    if (dice.one_in(2)) backend = dice.below(std::ssize(backends));
    options.pin.emplace_back(node.name, backends[backend].name);
  }
  return options;
}

// A buffer as a caller may bring it: in any axis order, with gaps between elements or off its alignment.
Tensor awkward_buffer(const Shape& shape, Dice& dice) {
  const int first = static_cast<int>(dice.below(3));
  const Dims dense =
      dense_strides(shape, dice.one_in(2) ? Order() : Order{first, (first + 2) % 3, (first + 1) % 3});
  Shape strides(dense.begin(), dense.end());
  const int64_t gap = dice.one_in(3) ? 2 : 1;
  for (int64_t& stride : strides) stride *= gap;
  const std::shared_ptr<void> memory = allocate_aligned(8 * element_count(shape) + 64);
  return {TensorView(DType::kFloat32,
                     static_cast<std::byte*>(memory.get()) + (dice.one_in(3) ? dice.below(9) : 0), shape,
                     strides),
          memory};
}

Outputs run_on_awkward_buffers(const Model& model, const Sketch& sketch, const Outputs& expected,
                               Dice& dice) {
  std::vector<Tensor> owners;
  Bindings inputs;
  for (const Binding& input : sketch.inputs()) {
    const Shape& shape = input.tensor.shape();
    const Tensor& buffer = owners.emplace_back(awkward_buffer(shape, dice));
    copy_strided(shape, 4, input.tensor.address(), row_major_strides(shape), buffer.address(),
                 buffer.strides().empty() ? row_major_strides(shape) : Dims(buffer.strides()));
    inputs.push_back({input.name, buffer});
  }
  std::vector<Outputs::Entry> results;
  Bindings outputs;
  for (const auto& [name, tensor] : expected) {
    outputs.push_back({name, results.emplace_back(name, awkward_buffer(tensor.shape(), dice)).second});
  }
  model.run_into(inputs, outputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    EXPECT_EQ(values_of(inputs[i].tensor), values_of(sketch.inputs()[i].tensor));
  return Outputs(std::move(results));
}

// Has an output of the first input's shape, if there is one, written where that input lies.
Outputs run_over_an_input(const Model& model, const Sketch& sketch, const Outputs& expected) {
  Bindings inputs = sketch.inputs();
  inputs[0].tensor = Tensor::copy_of(inputs[0].tensor);
  RunOptions options;
  for (const auto& [name, tensor] : expected) {
    if (tensor.shape() == inputs[0].tensor.shape()) options.out = {{name, inputs[0].tensor}};
  }
  return model.run(inputs, options);
}

bool has_concurrent_partitions(const Model& model) {
  const Json report = Json::parse(model.explain());
  return std::ranges::any_of(report["partitions"],
                             [](const Json& row) { return row.contains("concurrent"); });
}

TEST(RandomGraphs, OnRandomBackendsEqualTheReferenceWithoutViews) {
  const auto meter = std::make_shared<Meter>();
  for (int seed = 0; seed < 4000; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Sketch sketch = random_sketch(dice, {.nodes = 3 + seed % 20});
    std::vector<MemoryKindPtr> kinds;
    for (const char* id : {"k0", "k1", "k2"})
      kinds.push_back(mock_kind(random_traits(dice, id), meter, dice.one_in(4) ? "Add" : ""));
    std::vector<ChosenBackend> backends;
    for (int64_t i = 0, count = dice.below(4); i < count; ++i) {
      MockSpec spec = random_spec(dice, formatted("mock{}", i), kinds);
      spec.channels_last = dice.one_in(3);
      if (dice.one_in(4)) spec.kinds.clear();
      if (dice.one_in(2))
        spec.stride_multiples = {dice.one_in(3) ? 8 : 1, 1 + dice.below(4), dice.one_in(8) ? 2 : 1};
      for (const char* op : {"Neg", "Relu", "Add", "Sub", "Concat", "Split", "Reshape"}) {
        if (dice.one_in(4)) spec.refused_ops.emplace_back(op);
      }
      for (const Node& node : sketch.graph().nodes) {
        if (dice.one_in(10)) spec.failed_nodes.push_back(node.name);
      }
      backends.push_back(mock_backend(std::move(spec), meter));
    }
    backends.push_back(dice.one_in(2) ? ChosenBackend{"cpu", make_cpu_backend({})}
                                      : ChosenBackend{"reference", make_reference_backend({})});
    const Model model = sketch.on(backends);
    const Outputs expected = sketch.expected();
    ASSERT_TRUE(same_values(model.run(sketch.inputs()), expected)) << print(sketch.graph());
    ASSERT_TRUE(same_values(run_on_awkward_buffers(model, sketch, expected, dice), expected))
        << print(sketch.graph());
    ASSERT_EQ(meter->queued, 0);
    ASSERT_FALSE(HasFailure());
  }
  EXPECT_GT(meter->in_place_steps, 100);
  EXPECT_GT(meter->imports, 100);
}

// Nodes are scattered over the host and three devices, which share some memory kinds and defer their work.
TEST(RandomGraphs, WithLanesThatOverlapEqualTheReference) {
  int overlapping = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto meter = std::make_shared<Meter>();
    const Sketch sketch = random_sketch(dice, {.nodes = 8 + seed % 24});
    std::vector<MemoryKindPtr> kinds;
    for (const char* id : {"k0", "k1", "k2"}) kinds.push_back(mock_kind(random_traits(dice, id), meter));
    std::vector<ChosenBackend> backends{
        mock_backend({.name = "host", .is_host = true, .strided = kAllAxes}, meter)};
    for (const char* name : {"a", "b", "c"}) {
      MockSpec spec = random_spec(dice, name, kinds);
      if (dice.one_in(2)) spec.kinds.clear();
      // One that dawdles lets the others get as far ahead as the plan allows.
      if (dice.one_in(4)) spec.on_work = [](const std::string& /*node*/) { usleep(100); };
      backends.push_back(mock_backend(std::move(spec), meter));
    }
    const Model model = sketch.on(backends, pinned_at_random(sketch, dice, backends));
    const Outputs expected = sketch.expected();
    ASSERT_TRUE(same_values(model.run(sketch.inputs()), expected)) << print(sketch.graph());
    ASSERT_TRUE(same_values(run_over_an_input(model, sketch, expected), expected)) << print(sketch.graph());
    ASSERT_EQ(meter->queued, 0);
    ASSERT_FALSE(HasFailure());
    if (seed % 8 == 0) overlapping += has_concurrent_partitions(model);
  }
  EXPECT_GT(overlapping, 60);
}

TEST(RandomGraphs, MoveExactlyTheBytesThatTheReportSays) {
  int64_t total = 0;
  for (int seed = 0; seed < 1500; ++seed) {
    Dice dice(seed);
    const auto meter = std::make_shared<Meter>();
    const Sketch sketch = random_sketch(dice, {.nodes = 4 + seed % 12, .steps_at_ends = true});
    // Every kind takes the caller's buffers as they are, so the meter sees the model's own copies alone.
    std::vector<MemoryKindPtr> kinds;
    for (const char* id : {"k0", "k1", "k2"}) {
      Traits traits = random_traits(dice, id);
      traits.alignment = 4;
      traits.import_sources |= kHostPointer;
      kinds.push_back(mock_kind(traits, meter));
    }
    const std::vector<ChosenBackend> backends{mock_backend(random_spec(dice, "a", kinds), meter),
                                              mock_backend(random_spec(dice, "b", kinds), meter)};
    const Model model = sketch.on(backends, pinned_at_random(sketch, dice, backends));
    meter->moved_bytes.clear();
    ASSERT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected())) << seed;
    const Json report = Json::parse(model.explain());
    int64_t in_rows = 0;
    for (const Json& edge : report["edges"])
      in_rows += edge["strategy"] == "copy" ? edge["bytes"].get<int64_t>() : 0;
    for (const Json& view : report["views"]) in_rows += view["zero_copy"] ? 0 : view["bytes"].get<int64_t>();
    int64_t besides = report["reordered_bytes"];
    for (const Json& row : report["buffers"])
      besides += row["strategy"] == "copy" ? row["bytes"].get<int64_t>() : 0;
    ASSERT_EQ(report["copied_bytes"], in_rows) << seed;
    ASSERT_EQ(meter->moved_bytes, in_rows + besides) << seed << report.dump(1);
    total += in_rows;
  }
  EXPECT_GT(total, 0);
}

struct Party {
  std::vector<MemoryKindPtr> kinds;
  std::string op;
};

// Tries every kind for the writer with every kind for each reader, and counts the copies. The tensor may also
// lie in memory that only the writer and one reader's kind share.
size_t fewest_copies(const Party& writer, const std::vector<Party>& readers) {
  const auto pads = [](const MemoryKindPtr& kind, const Party& party) {
    Node node;
    node.become(definition_named(party.op));
    return kind->padding({}, node) > 0;
  };
  Shape choices{std::ssize(writer.kinds)};
  for (const Party& reader : readers) choices.push_back(std::ssize(reader.kinds));
  size_t fewest = readers.size();
  Dims choice(choices.size());
  do {
    const MemoryKindPtr& from = writer.kinds[choice[0]];
    std::set<MemoryKindPtr> copies;
    std::set<MemoryKindPtr> copies_if_bridged;
    std::set<MemoryKindPtr> unbridgeable;
    for (size_t i = 0; i < readers.size(); ++i) {
      const MemoryKindPtr& to = readers[i].kinds[choice[i + 1]];
      if (to == from) continue;
      const bool may_share = !pads(from, writer) && !pads(to, readers[i]) &&
                             !from->traits.import_barred_at_boundary && !to->traits.import_barred_at_boundary;
      const uint32_t reachable = to->traits.export_sources | (to->traits.import_sources & kDescriptor);
      if (!may_share || (from->traits.export_sources & to->traits.import_sources) == 0) copies.insert(to);
      if (!may_share || (reachable & from->traits.import_sources) == 0) unbridgeable.insert(to);
      copies_if_bridged.insert(to);
    }
    fewest =
        std::min({fewest, copies.size(), copies_if_bridged.size() - (unbridgeable != copies_if_bridged)});
  } while (next_index(choice, choices));
  return fewest;
}

TEST(RandomGraphs, CopyAsFewBytesAsExhaustiveSearchOverKindsFinds) {
  for (int seed = 0; seed < 2000; ++seed) {
    Dice dice(seed);
    const auto meter = std::make_shared<Meter>();
    const Sketch sketch =
        random_sketch(dice, {.nodes = 3 + seed % 6, .windows = false, .steps_at_ends = true});
    std::vector<MemoryKindPtr> kinds;
    for (const char* id : {"k0", "k1", "k2", "k3", "k4"}) {
      Traits traits = random_traits(dice, id);
      traits.mappable = true;
      kinds.push_back(mock_kind(traits, meter, dice.one_in(3) ? "Add" : ""));
    }
    std::vector<ChosenBackend> backends;
    std::map<std::string, std::vector<MemoryKindPtr>> kinds_of;
    for (const char* name : {"a", "b", "c", "d"}) {
      kinds_of[name] = some_of(kinds, dice, 1 + dice.below(3));
      backends.push_back(mock_backend({.name = name, .kinds = kinds_of[name]}, meter));
    }
    const Json report = Json::parse(sketch.on(backends, pinned_at_random(sketch, dice, backends)).explain());
    int64_t least = 0;
    for (const Json& writer : report["nodes"]) {
      std::vector<Party> readers;
      for (const Json& reader : report["nodes"]) {
        const Json& inputs = reader["inputs"];
        if (std::find(inputs.begin(), inputs.end(), writer["outputs"][0]) == inputs.end()) continue;
        readers.push_back({kinds_of[reader["backend"]], reader["op"]});
      }
      least += 4 * element_count(writer["shape"].get<Shape>()) *
               fewest_copies({kinds_of[writer["backend"]], writer["op"]}, readers);
    }
    ASSERT_EQ(report["copied_bytes"], least) << seed << report.dump(1);
  }
}

class TwoBackends : public ::testing::Test {
 protected:
  TwoBackends() {
    const ValueId x = sketch.op("Neg", {sketch.input({2, 8})}, "neg");
    const ValueId sum = sketch.op("Add", {x, sketch.constant({2, 8})}, "add");
    sketch.output(sketch.op("Sub", {sketch.op("Relu", {sum}, "relu"), x}, "sub"));
  }

  Model on(const MockSpec& first, const MockSpec& second, const Options& options = {}) {
    return sketch.on({mock_backend(first, meter), mock_backend(second, meter)}, options);
  }

  template <class Expected>
  std::string error_from(const std::function<void()>& action) {
    try {
      action();
    } catch (const Expected& error) {
      return error.what();
    }
    return "no error";
  }

  std::shared_ptr<Meter> meter = std::make_shared<Meter>();
  Sketch sketch;
};

TEST_F(TwoBackends, PlaceOnlyAFailedPartAgainAndLetItsNewBackendFuseIt) {
  const Model model =
      on({.name = "a", .failed_nodes = {"add", "relu"}}, {.name = "b", .fuses_add_relu = true});
  const Json nodes = Json::parse(model.explain())["nodes"];
  ASSERT_EQ(nodes.size(), 4);
  EXPECT_EQ(nodes[0]["kernel"], "a_Neg");
  EXPECT_EQ(nodes[1]["kernel"], "b_AddRelu");
  EXPECT_EQ(nodes[2]["kernel"], "b_AddRelu");
  EXPECT_EQ(nodes[3]["kernel"], "a_Sub");
  EXPECT_EQ(nodes[1]["refusals"].dump(), R"([{"backend":"a","reason":"it is too large"}])");
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
}

TEST_F(TwoBackends, GiveEachOnesReasonWhenNeitherRunsANode) {
  EXPECT_EQ(error_from<Unsupported>(
                [&] { on({.name = "a", .refused_ops = {"Relu"}}, {.name = "b", .refused_ops = {"Relu"}}); }),
            "no chosen backend can run 1 node:\n  Relu \"relu\": a: a has no Relu; b: b has no Relu");
}

TEST_F(TwoBackends, NameTheTensorBackendsAndKindsWhenNoEdgeIsPossible) {
  const MockSpec sealed{
      .name = "a",
      .kinds = {mock_kind({.id = "vault", .import_sources = kHostPointer, .import_barred_at_boundary = true},
                          meter)},
      .refused_ops = {"Add"}};
  const std::string error = error_from<Unsupported>([&] { on(sealed, {.name = "b"}); });
  EXPECT_TRUE(error.starts_with(R"(tensor "neg" can't pass from a (memory kind "vault") to b ("host"))"))
      << error;
}

TEST_F(TwoBackends, RefuseACopyBetweenThemWhenZeroCopyIsRequired) {
  Traits traits{.id = "shared",
                .alignment = 4,
                .mappable = true,
                .export_sources = kHostPointer,
                .import_sources = kHostPointer};
  const auto load = [&] {
    return on({.name = "a", .kinds = {mock_kind(traits, meter)}, .refused_ops = {"Add"}}, {.name = "b"},
              {.zero_copy = ZeroCopy::kRequire});
  };
  EXPECT_TRUE(same_values(load().run(sketch.inputs()), sketch.expected()));
  traits.import_barred_at_boundary = true;
  EXPECT_NE(error_from<Unsupported>(load).find("import is barred"), std::string::npos);
}

TEST_F(TwoBackends, SettleTheKindOfACallersBufferAtEachRun) {
  const MemoryKindPtr kind =
      mock_kind({.id = "dma", .transfers = true, .import_sources = kDescriptor}, meter);
  const MockSpec device{.name = "a", .kinds = {kind}, .deferred = true};
  const int descriptor = memfd_create("frames", 0);
  ASSERT_EQ(ftruncate(descriptor, 8192), 0);
  const Tensor input = Tensor::from_descriptor(descriptor, DType::kFloat32, {2, 8});
  const Tensor output = Tensor::from_descriptor(descriptor, DType::kFloat32, {2, 8}, 4096);
  const std::vector<float> given = values_of(sketch.inputs()[0].tensor);
  ASSERT_EQ(pwrite(descriptor, given.data(), 64, 0), 64);

  const Model model = on(device, {.name = "b"});
  meter->moved_bytes.clear();
  model.run_into({{"in0", input}}, {{"sub", output}});
  std::vector<float> written(16);
  ASSERT_EQ(pread(descriptor, written.data(), 64, 4096), 64);
  close(descriptor);
  EXPECT_EQ(written, values_of(sketch.expected()[0]));
  EXPECT_EQ(meter->descriptor_imports, 2);
  EXPECT_EQ(meter->moved_bytes, 0);

  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
  EXPECT_EQ(meter->moved_bytes, 128);

  const Model strict = on(device, {.name = "b"}, {.zero_copy = ZeroCopy::kRequire});
  strict.run_into({{"in0", input}}, {{"sub", output}});
  const std::string error =
      error_from<InvalidInput>([&] { strict.run_into(sketch.inputs(), {{"sub", output}}); });
  EXPECT_TRUE(error.starts_with(R"(zero_copy is required, but the buffer for "in0" must be copied)"))
      << error;
}

TEST_F(TwoBackends, WaitForQueuedWorkAfterAnError) {
  int steps_left = 0;
  const auto fail_in_time = [&](const std::string& /*node*/) {
    if (--steps_left == 0) throw BackendError("the device is lost");
  };
  const Model model = on({.name = "a", .deferred = true, .on_step = fail_in_time}, {.name = "b"});
  for (int failing = 1; failing <= 4; ++failing) {
    steps_left = failing;
    EXPECT_THROW(model.run(sketch.inputs()), BackendError);
    EXPECT_EQ(meter->queued, 0);
  }
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
}

// The sleeps stand for costs, and differ by so much that a busy machine can't turn their order round.
auto slow_at(const char* first, const char* second, int microseconds = 20'000) {
  return [=](const std::string& node) {
    if (node == first || node == second) usleep(microseconds);
  };
}

std::string backends_in(const Json& report) {
  std::string backends;
  for (const Json& node : report["nodes"]) backends += node["backend"];
  return backends;
}

TEST_F(TwoBackends, KeepAnIslandThatCostsMoreToReachThanItSaves) {
  // The island of add and relu saves 40 ms on b. At 24 ms, a wait costs more than either saves alone.
  for (const auto& [wait, expected] : {std::pair{24'000, "abba"}, {56'000, "aaaa"}}) {
    const Model model = on({.name = "a", .on_step = slow_at("add", "relu")},
                           {.name = "b",
                            .deferred = true,
                            .on_step = slow_at("neg", "sub"),
                            .on_wait = [time = wait] { usleep(time); }},
                           {.placement = Placement::kMeasured});
    const Json report = Json::parse(model.explain());
    EXPECT_EQ(backends_in(report), expected);
    EXPECT_LT(report["nodes"][1]["measured"]["b"], report["nodes"][1]["measured"]["a"]);
    EXPECT_GT(report["measurements"][0]["crossing_seconds"], 0);
  }
}

TEST_F(TwoBackends, AreMixedByMeasurementWhenThatBeatsBoth) {
  const Model model =
      on({.name = "a", .on_step = slow_at("add", "relu")}, {.name = "b", .on_step = slow_at("neg", "sub")},
         {.placement = Placement::kMeasured});
  const Json report = Json::parse(model.explain());
  EXPECT_EQ(backends_in(report), "abba");
  EXPECT_EQ(report["nodes"][0]["measured"].size(), 2);
  EXPECT_EQ(report["measurements"][0]["runs"].size(), 3);
  EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
}

}  // namespace
}  // namespace marquet::testing
