// Times each method of the cpu backend that can do a convolution, on one thread, for
// scripts/fit-convolution-costs.
//
// Each line of the input is a problem:
//     floats channels filters groups height width kernel_height kernel_width stride dilation
// where `floats` is 1, or 0 for 8-bit integers. The input is padded so that a stride of 1 keeps its size.
// Each line of the output is one method: the problem's number, the method's name, its five counts of work,
// the nanoseconds that the table predicts, its handicap, and the least nanoseconds of CPU time that a run
// took.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <iostream>
#include <random>
#include <vector>

#include "backends/cpu/conv/methods.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

double cpu_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

// Memory on a cache line's boundary, as the arena's is.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : lines_(divide_up(count * sizeof(T), sizeof(Line)) + 1), count_(count) {}

  T* data() { return reinterpret_cast<T*>(lines_.data()); }
  // A short run of random numbers, repeated.
  Buffer& fill(double low, double high) {
    constexpr int64_t kPeriod = 4099;
    std::minstd_rand random(count_);
    std::uniform_real_distribution<double> half(low / 2, high / 2);
    for (int64_t i = 0; i < count_; ++i)
      data()[i] = i < kPeriod ? static_cast<T>(half(random) + half(random)) : data()[i - kPeriod];
    return *this;
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> lines_;
  int64_t count_;
};

// A short run is timed several times at once, since reading the clock takes a system call.
double least_time(const Convolver& convolver, const ConvCall& call) {
  constexpr double kLeastSample = 50e3;
  constexpr double kBudget = 15e6;
  constexpr int kLeastSamples = 4;
  const SubnormalsAsZeros flushing;
  double least = kBudget * kBudget;
  double spent = 0;
  for (int sample = 0, runs = 1; sample < kLeastSamples || spent < kBudget; ++sample) {
    const double start = cpu_nanoseconds();
    for (int run = 0; run < runs; ++run) convolver.run(call);
    const double taken = cpu_nanoseconds() - start;
    spent += taken;
    least = std::min(least, taken / runs);
    if (taken < kLeastSample) runs *= 2;
  }
  return least;
}

// 0 if the method refuses the filters.
double time_method(const ConvMethod& method, ConvProblem problem) {
  const ConvShape& shape = problem.shape;
  const int64_t depth = shape.taps() * shape.channels / shape.groups;
  // As small as trained weights are, which few vpmaddubsw can saturate on.
  constexpr double kTypicalWeight = 50;
  problem.packed = [&](std::string_view, const FilterPacker& pack) {
    Buffer<int8_t> weights(shape.filters * depth);
    return std::make_shared<IntegerFilters>(
        pack({.data = reinterpret_cast<const uint8_t*>(weights.fill(-kTypicalWeight, kTypicalWeight).data()),
              .zero_points = {0},
              .filter_stride = depth,
              .channel_stride = shape.taps(),
              .tap_stride = 1}));
  };
  const ConvolverPtr convolver = method.plan(problem);
  if (convolver == nullptr) return 0;
  Buffer<float> packed(convolver->traits().packed_floats);
  if (method.floats)
    convolver->pack(Buffer<float>(shape.filters * depth).fill(-1, 1).data(), packed.data(), Threads());
  Buffer<float> input(shape.y.input * shape.x.input * shape.channels);
  Buffer<float> output(shape.pixels() * shape.filters);
  Buffer<uint8_t> scratch(convolver->traits().scratch_bytes);
  Buffer<float> by_filter(shape.filters + kSpareLanes);
  Buffer<int32_t> initial(shape.filters + kSpareLanes);
  const QuantizedEpilogue bytes{.params = {.storage = Storage::kUint8, .high = UINT8_MAX}};
  IntegerCall integers;
  integers.kernels = &quantize_kernels(problem.isa);
  integers.initial = initial.data();
  integers.scales = integers.shifts = by_filter.fill(1e-4, 1e-3).data();
  integers.bounded = true;  // As most layers are.
  integers.quantized = &bytes;
  ConvCall call;
  call.input = {.data = input.fill(1, 2).data(),
                .strides = {.row = shape.x.input * shape.channels, .pixel = shape.channels}};
  call.output = {.data = output.data(),
                 .strides = {.row = shape.x.output * shape.filters, .pixel = shape.filters}};
  call.scratch = scratch.data();
  call.filters = packed.data();
  call.bias = method.floats ? by_filter.data() : nullptr;
  call.integers = &integers;
  convolver->bind(call.input.strides);
  return least_time(*convolver, call);
}

bool read_problem(ConvProblem& problem) {
  ConvShape& shape = problem.shape;
  bool floats = true;
  int64_t stride = 1;
  int64_t dilation = 1;
  if (!(std::cin >> floats >> shape.channels >> shape.filters >> shape.groups >> shape.y.input >>
        shape.x.input >> shape.y.kernel >> shape.x.kernel >> stride >> dilation)) {
    return false;
  }
  problem.input = floats ? Storage::kFloat32 : Storage::kUint8;
  for (ConvAxis* axis : {&shape.y, &shape.x}) {
    axis->output = divide_up(axis->input, stride);
    axis->stride = axis->output > 1 ? stride : 1;
    axis->dilation = axis->kernel > 1 ? dilation : 1;
    axis->pad = axis->kernel / 2 * axis->dilation;
  }
  return true;
}

}  // namespace
}  // namespace marquet::cpu

int main() {
  using namespace marquet::cpu;
  ConvProblem problem{.shape = {}, .isa = machine_isas().back()};
  for (int index = 0; read_problem(problem); ++index) {
    for (const ConvMethod& method : convolution_methods()) {
      const auto work = method.floats == problem.multiplies_floats() ? method.count(problem) : std::nullopt;
      const double taken = work ? time_method(method, problem) : 0;
      if (taken == 0) continue;
      std::printf("%d,%s,%g,%g,%g,%g,%g,%g,%g,%g\n", index, method.name, work->products, work->filters,
                  work->inputs, work->outputs, work->calls, method.time_of(*work), method.handicap, taken);
    }
  }
}
