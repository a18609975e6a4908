#include "cpu_trial.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/isa.hpp"

namespace marquet::testing {
namespace {

template <class T>
std::vector<double> widened(const Tensor& tensor) {
  const T* data = static_cast<const T*>(tensor.address());
  return {data, data + tensor.count()};
}

std::vector<double> numbers_of(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::kFloat32:
      return widened<float>(tensor);
    case DType::kInt8:
      return widened<int8_t>(tensor);
    case DType::kUint8:
    case DType::kBool:
      return widened<uint8_t>(tensor);
    case DType::kInt16:
      return widened<int16_t>(tensor);
    case DType::kUint16:
      return widened<uint16_t>(tensor);
    case DType::kInt32:
      return widened<int32_t>(tensor);
    case DType::kInt64:
      return widened<int64_t>(tensor);
    default:
      throw Unsupported(std::string("a trial can't compare ") + dtype_name(tensor.dtype()));
  }
}

void compare(const Tensor& got, const Tensor& expected, const Agreement& agreement) {
  ASSERT_EQ(got.dtype(), expected.dtype());
  ASSERT_EQ(got.shape(), expected.shape());
  const std::vector<double> ours = numbers_of(got);
  const std::vector<double> theirs = numbers_of(expected);
  double largest = 0;
  for (const double value : theirs) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double allowed = got.dtype() == DType::kFloat32 ? agreement.tolerance * largest : agreement.steps;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double a = ours[i];
    const double b = theirs[i];
    if (a == b || std::abs(a - b) <= allowed || (std::isnan(a) && std::isnan(b))) continue;
    FAIL() << "element " << i << " of " << ::testing::PrintToString(got.shape()) << " is " << a << ", not "
           << b;
  }
}

std::string without_isa(std::string kernel) {
  const size_t last = kernel.rfind('_');
  if (last != std::string::npos && cpu::isa_named(kernel.substr(last + 1))) kernel.resize(last);
  return kernel;
}

}  // namespace

Trial::Trial(uint64_t seed) : seed_(seed), state_(seed * 0x9E3779B97F4A7C15 + 1) {}

// Not <random>, whose distributions differ between libraries.
int64_t Trial::between(int64_t least, int64_t most) {
  state_ = state_ * 6364136223846793005 + 1442695040888963407;
  return least + static_cast<int64_t>((state_ >> 24) % static_cast<uint64_t>(most - least + 1));
}

int64_t Trial::near_an_edge(int64_t most) {
  const int64_t unit = std::min<int64_t>(pick({1, 4, 6, 8, 16, 32, 64}), most);
  const int64_t multiple = between(1, std::min<int64_t>(most / unit, one_in(4) ? most : 3));
  return std::clamp<int64_t>(unit * multiple + between(-1, 1), 1, most);
}

Tensor Trial::random(DType dtype, const Shape& shape, float low, float high) {
  Tensor tensor(dtype, shape);
  if (dtype == DType::kFloat32) {
    constexpr int64_t kSteps = 1 << 20;
    for (float& value : tensor.mutable_data<float>())
      value = low + (high - low) * between(0, kSteps) / kSteps;
  } else {
    auto* bytes = static_cast<uint8_t*>(tensor.address());
    std::generate_n(bytes, tensor.bytes(), [&] { return between(0, dtype == DType::kBool ? 1 : 255); });
  }
  return tensor;
}

Symbol Trial::constant(const Shape& shape, float low, float high) {
  return builder.constant(random(DType::kFloat32, shape, low, high));
}

Symbol Trial::scalar(float value) { return constant({}, value, value); }

Symbol Trial::integers(const std::vector<int64_t>& values) {
  return builder.constant(TensorView(values, {std::ssize(values)}));
}

Symbol Trial::input(const Tensor& values, const Quantization& quantization) {
  inputs_.emplace_back("input" + std::to_string(inputs_.size()), values);
  return builder.input(inputs_.back().first, values.dtype(), values.shape(), quantization);
}

Symbol Trial::strided_input(const Shape& shape, DType dtype, const Quantization& quantization) {
  Shape whole = shape;
  Shape origin(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t spare = one_in(2) ? between(1, 3) : 0;
    whole[axis] += spare;
    origin[axis] = between(0, spare);
  }
  return builder.split(input(random(dtype, whole), quantization), {{origin, shape}})[0];
}

void Trial::output(Symbol tensor) { builder.output("output" + std::to_string(outputs_++), tensor); }

void Trial::strided_output(Symbol tensor, int64_t axis) {
  const TensorInfo info = builder.info(tensor);
  const auto margin = [&] {
    Shape shape = info.shape;
    shape[axis < 0 ? axis + std::ssize(shape) : axis] = between(1, 3);
    return input(random(info.dtype, shape), info.quantization);
  };
  output(builder.op("Concat", {margin(), tensor, margin()}, {{"axis", axis}}));
}

std::set<std::string> Trial::check(const Agreement& agreement) {
  Bindings inputs;
  for (const auto& [name, tensor] : inputs_) inputs.push_back({name, tensor});
  const Outputs expected = Model::build(builder, {.backends = {"reference"}, .threads = 1}).run(inputs);
  std::set<std::string> kernels;
  std::vector<cpu::Isa> isas = cpu::machine_isas();
  std::vector<int> thread_counts{1, 2, 3};
  if (std::getenv("MARQUET_EMULATED") != nullptr) {
    isas = {isas.back()};
    thread_counts = {seed_ % 4 == 3 ? 2 : 1};
  }
  for (const cpu::Isa isa : isas) {
    for (const int threads : thread_counts) {
      Options options{.threads = threads, .precision = agreement.precision};
      options.backend_options["cpu"]["isa"] = cpu::isa_name(isa);
      const Model model = Model::build(builder, options);
      const Outputs got = model.run(inputs);
      std::string steps;
      if (threads == thread_counts[0]) {
        for (const StepTime& step : model.profile(inputs)) {
          kernels.insert(without_isa(step.kernel));
          steps += " " + step.kernel;
        }
      }
      const Outputs again = threads == 1 ? got : model.run(inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        SCOPED_TRACE(::testing::Message() << "seed " << seed_ << ", " << cpu::isa_name(isa) << ", " << threads
                                          << " threads, output " << i << steps);
        compare(got[i], expected[i], agreement);
        EXPECT_TRUE(got[i].bytes() == 0 ||
                    std::memcmp(got[i].address(), again[i].address(), got[i].bytes()) == 0);
        if (::testing::Test::HasFailure()) return kernels;
      }
    }
  }
  return kernels;
}

}  // namespace marquet::testing
