#include "cpu_trial.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "api/backends.hpp"
#include "api/model.hpp"
#include "backends/cpu/common/isa.hpp"
#include "base/pool/scopes.hpp"
#include "ops/op.hpp"

namespace marquet::testing {
namespace {

constexpr int kManyThreads[] = {8, 17, 64};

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

// Scales each further use of a float tensor by a factor of its own, so that x - Tanh(x) shows its terms.
void part_shared_operands(Graph& graph, Trial& dice, float step) {
  std::vector<bool> was_read(graph.values.size());
  const auto add_value = [&](Value value) {
    graph.values.push_back(std::move(value));
    return static_cast<ValueId>(graph.values.size() - 1);
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& operand : node.inputs) {
      if (operand == kNone || graph.constant(operand) || graph.type(operand).dtype != DType::kFloat32)
        continue;
      if (was_read[operand]) {
        const auto factor = std::make_shared<Constant>(dice.random(DType::kFloat32, {}, 1 - step, 1 + step));
        Node& scaling = graph.nodes.emplace_back();
        scaling.become(Op::kMul);
        scaling.inputs = {operand, add_value({{}, TensorType(DType::kFloat32, {}), factor})};
        operand = scaling.outputs.emplace_back(add_value({{}, graph.type(operand), nullptr}));
      } else {
        was_read[operand] = true;
      }
    }
    graph.nodes.push_back(std::move(node));
  }
}

Outputs run_on_reference(ImportedModel model, const Bindings& inputs) {
  const Options options{.backends = {"reference"}, .threads = 1};
  return make_model(std::move(model), {choose_backends(options), options}).run(inputs);
}

// The reference backend's outputs, and how far each element may be from its own.
//
// A sum that cancels can't be right relative to itself, only to its terms. Their size is found by moving each
// input a little at random, and seeing how far the element moves.
class Oracle {
 public:
  Oracle(const Builder& builder, const Bindings& inputs, const Agreement& agreement)
      : model_(Builder::Impl::model_of(builder)),
        inputs_(inputs),
        agreement_(agreement),
        // A probe must move a sum further than its rounding does, to see past a Relu.
        step_(std::max(1.0F / 1024, static_cast<float>(agreement.tolerance))),
        expected_(run_on_reference(model_, inputs)) {
    for (const auto& [name, tensor] : expected_) sensitivities_.emplace_back(tensor.count());
  }

  void compare(size_t output, const Tensor& got) {
    ASSERT_EQ(got.dtype(), expected_[output].dtype());
    ASSERT_EQ(got.shape(), expected_[output].shape());
    const std::vector<double> ours = numbers_of(got);
    const std::vector<double> theirs = numbers_of(expected_[output]);
    double largest = 0;
    for (const double value : theirs) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const auto allowed = [&](size_t i) -> double {
      if (got.dtype() != DType::kFloat32) return agreement_.steps;
      const double scale = std::abs(theirs[i]) + kTermsPerSensitivity * sensitivities_[output][i];
      return agreement_.tolerance * std::min(scale + kLeastScale, largest);
    };
    for (size_t i = 0; i < ours.size(); ++i) {
      const double a = ours[i];
      const double b = theirs[i];
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      while (std::abs(a - b) > allowed(i) && probes_ < kMostProbes) probe();
      ASSERT_LE(std::abs(a - b), allowed(i))
          << "element " << i << " of " << ::testing::PrintToString(got.shape()) << " is " << a << ", not "
          << b;
    }
  }

 private:
  // A probe sees the root of the terms' squares, and rounding errors grow with their number.
  static constexpr double kTermsPerSensitivity = 8;
  // A result within a few bits of underflow may become 0.
  static constexpr double kLeastScale = 1e-30;
  // One may miss by chance, so more are made as they are needed.
  static constexpr int kMostProbes = 24;

  void probe() {
    Trial dice(++probes_);
    std::vector<Tensor> tensors;
    Bindings moved;
    for (const Binding& input : inputs_) {
      const Tensor& copy = tensors.emplace_back(Tensor::copy_of(input.tensor));
      moved.push_back({input.name, copy});
      if (copy.dtype() == DType::kFloat32) {
        for (float& value : copy.mutable_data<float>()) value *= dice.one_in(2) ? 1 + step_ : 1 - step_;
      } else if (const int64_t size = dtype_size(copy.dtype()); size <= 2 && copy.dtype() != DType::kBool) {
        // A quantised number moves by a step, or by about a thousandth of its range.
        for (int64_t i = 0; i < copy.count(); ++i)
          static_cast<uint8_t*>(copy.address())[i * size] ^= dice.between(0, size == 1 ? 1 : 63);
      }
    }
    ImportedModel parted = model_;
    part_shared_operands(parted.graph, dice, step_);
    const Outputs outputs = run_on_reference(std::move(parted), moved);
    for (size_t output = 0; output < outputs.size(); ++output) {
      const std::vector<double> before = numbers_of(expected_[output]);
      const std::vector<double> after = numbers_of(outputs[output]);
      std::vector<double>& sensitivity = sensitivities_[output];
      for (size_t i = 0; i < after.size(); ++i)
        sensitivity[i] = std::fmax(sensitivity[i], std::abs(after[i] - before[i]) / step_);
    }
  }

  const ImportedModel& model_;
  const Bindings& inputs_;
  Agreement agreement_;
  float step_;
  Outputs expected_;
  std::vector<std::vector<double>> sensitivities_;
  int probes_ = 0;
};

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

Symbol Trial::uneven_input(const Shape& shape, int64_t axis) {
  const Tensor tensor = random(DType::kFloat32, shape);
  const int64_t inner = std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
  std::vector<float> scales(tensor.count() / shape[axis]);
  const int64_t most_bits = pick({0, 30});
  for (auto run = scales.begin(); run != scales.end();) {
    const float scale = one_in(3) ? 0 : std::ldexp(1.0F, static_cast<int>(between(-most_bits, 0)));
    run = std::fill_n(run, std::min<int64_t>(between(1, one_in(4) ? 100 : 8), scales.end() - run), scale);
  }
  const bool sparse = one_in(2);
  const std::span<float> values = tensor.mutable_data<float>();
  for (int64_t i = 0; i < tensor.count(); ++i)
    values[i] *= sparse && one_in(2) ? 0 : scales[i / inner / shape[axis] * inner + i % inner];
  return input(tensor);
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
  Oracle oracle(builder, inputs, agreement);
  std::set<std::string> kernels;
  std::vector<cpu::Isa> isas = cpu::machine_isas();
  std::vector<int> thread_counts{1, 2, 3};
  const bool is_emulated = std::getenv("MARQUET_EMULATED") != nullptr;
  if (is_emulated) {
    isas = {isas.back()};
    thread_counts = {seed_ % 4 == 3 ? 2 : 1};
  }
  for (const cpu::Isa isa : isas) {
    if (isa == isas.back() && (!is_emulated || seed_ % 4 == 1))
      thread_counts.push_back(kManyThreads[seed_ % std::size(kManyThreads)]);
    for (const int threads : thread_counts) {
      std::optional<SimulatedThreads> simulation;
      if (threads >= kManyThreads[0]) simulation.emplace();
      Options options{.threads = threads, .precision = agreement.precision};
      options.backend_options["cpu"]["isa"] = cpu::isa_name(isa);
      // Model::build would plan for no more threads than the machine has cores.
      const Model model = make_model(Builder::Impl::model_of(builder), {choose_backends(options), options});
      const Outputs got = model.run(inputs);
      std::string steps;
      if (threads == thread_counts[0]) {
        for (const StepTime& step : model.profile(inputs)) {
          kernels.insert(without_isa(step.kernel));
          steps += " " + step.kernel;
        }
      }
      const Outputs again = model.run(inputs);
      for (size_t i = 0; i < got.size(); ++i) {
        SCOPED_TRACE(::testing::Message() << "seed " << seed_ << ", " << cpu::isa_name(isa) << ", " << threads
                                          << " threads, output " << i << steps);
        oracle.compare(i, got[i]);
        EXPECT_TRUE(got[i].bytes() == 0 ||
                    std::memcmp(got[i].address(), again[i].address(), got[i].bytes()) == 0);
        if (::testing::Test::HasFailure()) return kernels;
      }
    }
  }
  return kernels;
}

}  // namespace marquet::testing
