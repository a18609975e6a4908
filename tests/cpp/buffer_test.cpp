#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "marquet/marquet.hpp"
#include "mock_backend.hpp"
#include "sample_tensors.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

ChosenBackend random_device(const std::string& name, Dice& dice, const std::shared_ptr<Meter>& meter) {
  const bool maps = dice.one_in(2);
  const MemoryKind::Traits traits{.id = name,
                                  .views = !dice.one_in(4),
                                  .in_place = dice.one_in(2),
                                  .mappable = maps,
                                  .transfers = !maps,
                                  .export_sources = static_cast<uint32_t>(dice.below(2)),
                                  .import_sources = static_cast<uint32_t>(dice.below(4)),
                                  .device = dice.one_in(2) ? "0" : ""};
  return mock_backend({.name = name,
                       .kinds = {mock_kind(traits, meter, dice.one_in(3) ? "Add" : "")},
                       .refused_ops = {dice.one_in(2) ? "Relu" : "Sub"},
                       .deferred = dice.one_in(2),
                       .channels_last = dice.one_in(2),
                       .has_copy_kernel = dice.one_in(2),
                       .strided = dice.one_in(2) ? kAllAxes : 0},
                      meter);
}

// The second frame of two.
Buffer in_descriptor(const TensorView& like) {
  const int descriptor = memfd_create("frames", 0);
  EXPECT_EQ(ftruncate(descriptor, 2 * like.bytes() + 1), 0);
  const Buffer both(Tensor::from_descriptor(descriptor, DType::kUint8, {2 * like.bytes()}));
  close(descriptor);
  return both.view(like.dtype(), like.shape(), like.bytes());
}

TEST(Buffers, OfAnyOriginGiveTheRightResultsOnRandomGraphs) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Dice dice(seed);
    const Sketch sketch = random_sketch(dice, {.nodes = 8});
    const Outputs expected = sketch.expected();
    const auto on_devices = [&] {
      const auto meter = std::make_shared<Meter>();
      return sketch.on({random_device("first", dice, meter), random_device("second", dice, meter),
                        mock_backend({.name = "host"}, meter)});
    };
    const std::array models{on_devices(), on_devices()};
    const auto buffer_for = [&](const std::string& name, const TensorView& like) {
      return dice.one_in(4) ? in_descriptor(like) : models[dice.below(2)].allocate(name, like.shape());
    };
    Bindings inputs;
    Bindings outputs;
    for (const auto& [name, values] : sketch.inputs()) {
      const Buffer buffer = buffer_for(name, values);
      buffer.write(values);
      inputs.push_back({name, buffer});
    }
    for (const auto& [name, values] : expected) outputs.push_back({name, buffer_for(name, values)});
    for (const Model& model : models) {
      for (const auto& [name, buffer] : outputs) Buffer(buffer).write(whole_numbers(buffer.shape(), seed));
      model.run_into(inputs, outputs);
      for (const auto& [name, buffer] : outputs)
        ASSERT_EQ(values_of(Buffer(buffer).read()), values_of(expected.at(name)))
            << "seed " << seed << ", " << name;
    }
  }
}

TEST(Buffers, OnPlainMemoryAreImportedOnceUnlessItsPagesAreReadOnly) {
  Sketch sketch;
  sketch.output(sketch.op("Neg", {sketch.input({2, 8})}));
  const auto meter = std::make_shared<Meter>();
  const Model model = sketch.on({mock_backend(
      {.name = "device",
       .kinds = {mock_kind({.id = "pinned", .transfers = true, .import_sources = kHostPointer}, meter)}},
      meter)});
  const Tensor x = Tensor::copy_of(sketch.inputs()[0].tensor);
  const Buffer y(Tensor(DType::kFloat32, {2, 8}));
  void* page = mmap(nullptr, x.bytes(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto imports_for = [&](const void* data) {
    const Bindings inputs{{sketch.inputs()[0].name, Buffer(TensorView(x.dtype(), data, x.shape()))}};
    const int64_t before = meter->imports;
    for (int run = 0; run < 3; ++run) model.run_into(inputs, {{model.outputs()[0].name, y}});
    return meter->imports - before;
  };
  EXPECT_EQ(imports_for(x.address()), 2);
  EXPECT_EQ(values_of(y), values_of(sketch.expected()[0]));
  EXPECT_EQ(imports_for(page), 3);
  munmap(page, x.bytes());
}

TEST(Buffers, OnADeviceHaveNoAddress) {
  Sketch sketch;
  sketch.output(sketch.op("Neg", {sketch.input({2, 8})}));
  const auto meter = std::make_shared<Meter>();
  const Buffer buffer =
      sketch
          .on({mock_backend({.name = "device", .kinds = {mock_kind({.id = "own", .transfers = true}, meter)}},
                            meter)})
          .allocate(sketch.inputs()[0].name);
  EXPECT_EQ(buffer.memory(), "own");
  EXPECT_EQ(buffer.address(), nullptr);
  EXPECT_THROW(buffer.data<float>(), InvalidInput);
  EXPECT_THROW(buffer.part(sketch.inputs()[0].tensor), InvalidInput);
  EXPECT_THROW(buffer.view(DType::kFloat32, {2, 8}, 4), InvalidInput);
  EXPECT_THROW(Buffer().read(), InvalidInput);
}

}  // namespace
}  // namespace marquet::testing
