// Few kernels offer a dma-buf to a test, so this program's own ioctl and fstat make memfds act as ones. Their
// mappings can be touched only between DMA_BUF_SYNC_START and DMA_BUF_SYNC_END: any other access crashes.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <map>

#include "marquet/marquet.hpp"
#include "mock_backend.hpp"
#include "sample_tensors.hpp"
#include "sketch.hpp"

namespace marquet::testing {
namespace {

constexpr int64_t kBytes = 4096;

class DmaBuf {
 public:
  explicit DmaBuf(const Tensor& values) : descriptor_(memfd_create("frame", 0)) {
    EXPECT_EQ(ftruncate(descriptor_, kBytes), 0);
    EXPECT_EQ(pwrite(descriptor_, values.address(), values.bytes(), 0), values.bytes());
    all()[inode_of(descriptor_)] = this;
    tensor = Tensor::from_descriptor(descriptor_, values.dtype(), values.shape());
    protect();
  }
  ~DmaBuf() {
    EXPECT_FALSE(is_open());
    all().erase(inode_of(descriptor_));
    close(descriptor_);
  }

  static DmaBuf* behind(int descriptor) {
    const auto found = all().find(inode_of(descriptor));
    return found == all().end() ? nullptr : found->second;
  }

  int synchronize(uint64_t flags) {
    // The kernel's documents tell callers to try again.
    errno = error != 0 ? error : EINTR;
    if (error != 0 || (interrupts_ = !interrupts_)) return -1;
    const int change = (flags & DMA_BUF_SYNC_END) != 0 ? -1 : 1;
    starts += change == 1;
    if ((flags & DMA_BUF_SYNC_READ) != 0) readers_ += change;
    if ((flags & DMA_BUF_SYNC_WRITE) != 0) writers_ += change;
    EXPECT_GE(std::min(readers_, writers_), 0);
    protect();
    return 0;
  }

  bool is_open() const { return readers_ + writers_ > 0; }
  std::vector<float> values() const {
    std::vector<float> found(tensor.count());
    EXPECT_EQ(pread(descriptor_, found.data(), tensor.bytes(), 0), tensor.bytes());
    return found;
  }

  Tensor tensor;
  int starts = 0;
  int error = 0;

 private:
  static std::map<ino_t, DmaBuf*>& all() {
    static std::map<ino_t, DmaBuf*> buffers;
    return buffers;
  }
  static ino_t inode_of(int descriptor) {
    struct stat status{};
    fstatat(descriptor, "", &status, AT_EMPTY_PATH);
    return status.st_ino;
  }
  void protect() const {
    mprotect(tensor.address(), kBytes, (readers_ > 0 ? PROT_READ : 0) | (writers_ > 0 ? PROT_WRITE : 0));
  }

  int descriptor_;
  int readers_ = 0;
  int writers_ = 0;
  bool interrupts_ = false;
};

// If set, it is told of each request on another descriptor.
std::function<void(uint64_t flags)> on_other_sync;

}  // namespace

extern "C" int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  DmaBuf* buffer = request == DMA_BUF_IOCTL_SYNC ? DmaBuf::behind(descriptor) : nullptr;
  if (buffer == nullptr && request == DMA_BUF_IOCTL_SYNC && on_other_sync) {
    on_other_sync(static_cast<dma_buf_sync*>(argument)->flags);
    return 0;
  }
  if (buffer == nullptr) return syscall(SYS_ioctl, descriptor, request, argument);
  return buffer->synchronize(static_cast<dma_buf_sync*>(argument)->flags);
}

// Only a seek is promised to give a dma-buf's size.
extern "C" int fstat(int descriptor, struct stat* status) noexcept {
  const int result = fstatat(descriptor, "", status, AT_EMPTY_PATH);
  if (DmaBuf::behind(descriptor) != nullptr) status->st_size = 0;
  return result;
}

namespace {

Model model_of(const std::string& op) {
  Builder net;
  net.output("y", net.op(op, {net.input("x", DType::kFloat32, {4})}));
  return Model::build(net);
}

TEST(ADmaBuf, IsBracketedForStepsAndForCopies) {
  for (const std::string op : {"Abs", "Identity", "Unique"}) {
    DmaBuf input(floats({4}, {1, 2, 3, 4}));
    DmaBuf output(floats({4}, {0, 0, 0, 0}));
    const Model model = model_of(op);
    model.run_into({{"x", input.tensor}}, {{"y", output.tensor}});
    EXPECT_EQ(output.values(), input.values()) << op;
    EXPECT_EQ(values_of(model.run({{"x", input.tensor}})[0]), input.values()) << op;
    model.run_into({{"x", input.tensor}}, {{"y", input.tensor}});
    EXPECT_EQ(input.values(), output.values()) << op;
  }
}

TEST(ADmaBuf, IsBracketedWhereItDecidesAShapeAndInParts) {
  Builder net;
  net.output(
      "y", net.op("Reshape", {net.input("x", DType::kFloat32, {2}), net.input("shape", DType::kInt64, {2})}));
  const std::vector<int64_t> sizes{2, 1};
  const DmaBuf shape(Tensor::copy_of(TensorView(sizes, {2})));
  const DmaBuf frame(floats({4}, {1, 2, 3, 4}));
  const TensorView odd =
      frame.tensor.part({DType::kFloat32, static_cast<float*>(frame.tensor.address()) + 1, {2}, {2}});
  EXPECT_EQ(odd.descriptor_offset(), 4);
  EXPECT_THROW(odd.part(frame.tensor), InvalidInput);
  const Tensor y = Model::build(net).run({{"x", odd}, {"shape", shape.tensor}})[0];
  EXPECT_EQ(y.shape(), sizes);
  EXPECT_EQ(values_of(y), (std::vector<float>{2, 4}));
}

TEST(ADmaBuf, IsReleasedWhenARunFailsAndItsDriversErrorIsReported) {
  Builder net;
  net.output("y",
             net.op("Gather", {net.input("x", DType::kFloat32, {4}), net.input("at", DType::kInt64, {1})}));
  DmaBuf input(floats({4}, {1, 2, 3, 4}));
  const std::vector<int64_t> outside{9};
  EXPECT_THROW(Model::build(net).run({{"x", input.tensor}, {"at", TensorView(outside, {1})}}), InvalidInput);
  EXPECT_GT(input.starts, 0);
  EXPECT_FALSE(input.is_open());
  input.error = EIO;
  EXPECT_THROW(model_of("Abs").run({{"x", input.tensor}}), InvalidInput);
}

TEST(ADmaBuf, IsNotHeldByTheCpuWhileADeviceUsesIt) {
  Sketch sketch;
  const ValueId x = sketch.input({2, 8});
  sketch.output(sketch.op("Add", {sketch.op("Neg", {sketch.op("Relu", {x})}), x}));
  for (const bool host_reads_first : {false, true}) {
    DmaBuf input(Tensor::copy_of(sketch.inputs()[0].tensor));
    DmaBuf output(whole_numbers({2, 8}, 1));
    const auto meter = std::make_shared<Meter>();
    int last_step_saw_open = -1;
    const MockSpec device{
        .name = "device",
        .kinds = {mock_kind({.id = "dma", .transfers = true, .import_sources = kDescriptor}, meter)},
        .refused_ops = {host_reads_first ? "Relu" : "Sub"},
        .deferred = true,
        .on_step = [&](const std::string&) { last_step_saw_open = input.is_open() || output.is_open(); }};
    const Model model = sketch.on({mock_backend(device, meter), mock_backend({.name = "host"}, meter)});
    model.run_into({{sketch.inputs()[0].name, input.tensor}}, {{model.outputs()[0].name, output.tensor}});
    EXPECT_EQ(output.values(), values_of(sketch.expected()[0]));
    EXPECT_EQ(last_step_saw_open, 0);
    EXPECT_EQ(input.starts, host_reads_first ? 1 : 0);
    EXPECT_EQ(output.starts, 0);
  }
}

TEST(AnArenaInADmaBuf, IsBracketedWhileTheCpuUsesIt) {
  Sketch sketch;
  const ValueId x = sketch.input({2, 8});
  sketch.output(sketch.op("Sub", {sketch.op("Neg", {sketch.op("Relu", {x}, "first")}, "device"), x}, "last"));
  std::string events;
  const auto note = [&](const std::string& event) { events += event + " "; };
  on_other_sync = [&](uint64_t flags) {
    note((flags & DMA_BUF_SYNC_END) != 0 ? "end" : (flags & DMA_BUF_SYNC_WRITE) != 0 ? "write" : "read");
  };
  for (const bool exports : {false, true}) {
    const auto meter = std::make_shared<Meter>();
    MemoryKind::Traits traits{.id = "dma"};
    (exports ? traits.export_sources : traits.import_sources) = kDescriptor;
    const MockSpec device{.name = "device",
                          .kinds = {mock_kind(traits, meter)},
                          .refused_ops = {"Relu", "Sub"},
                          .deferred = true,
                          .on_work = note};
    const MockSpec host{.name = "host", .is_host = true, .on_work = note};
    const Model model = sketch.on({mock_backend(device, meter), mock_backend(host, meter)});
    events.clear();
    EXPECT_TRUE(same_values(model.run(sketch.inputs()), sketch.expected()));
    EXPECT_EQ(events, "write first end device read last end ");
  }
  on_other_sync = nullptr;
}

}  // namespace
}  // namespace marquet::testing
