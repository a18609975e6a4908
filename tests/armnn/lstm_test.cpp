// The LSTMs and DetectionPostProcess against their definitions, where Arm NN 20.08's CpuRef lacks them or
// departs from those.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "application/lstm_case.hpp"

namespace {

using namespace lstm_case;
using Reals = std::vector<double>;

constexpr const char* kLstmBackends[] = {"CpuAcc", "CpuRef"};

// Runs one layer, and gives what its slots hold. A slot without a TensorInfo is left unset and unread.
template <class Add>
std::vector<Data> run_layer(const std::string& backend, const std::vector<Data>& inputs,
                            const std::vector<std::optional<TensorInfo>>& slots, const Add& add) {
  const IRuntimePtr runtime = IRuntime::Create({});
  const INetworkPtr network = INetwork::Create();
  IConnectableLayer* layer = add(*network);
  InputTensors given;
  for (int i = 0; i < static_cast<int>(inputs.size()); ++i) {
    IOutputSlot& source = network->AddInputLayer(i)->GetOutputSlot(0);
    source.SetTensorInfo(inputs[i].info);
    source.Connect(layer->GetInputSlot(i));
    given.emplace_back(i, inputs[i].tensor());
  }
  std::vector<Data> results(slots.size());
  OutputTensors wanted;
  for (int i = 0; i < static_cast<int>(slots.size()); ++i) {
    if (!slots[i]) continue;
    layer->GetOutputSlot(i).SetTensorInfo(*slots[i]);
    layer->GetOutputSlot(i).Connect(network->AddOutputLayer(i)->GetInputSlot(0));
    results[i] = {*slots[i], std::vector<uint8_t>(slots[i]->GetNumBytes())};
    wanted.emplace_back(i, Tensor(*slots[i], results[i].bytes.data()));
  }
  OptimizerOptionsOpaque options;
  if (wanted.size() < slots.size()) options.SetShapeInferenceMethod(ShapeInferenceMethod::InferAndValidate);
  NetworkId id = 0;
  EXPECT_EQ(runtime->LoadNetwork(id, Optimize(*network, {backend}, runtime->GetDeviceSpec(), options)),
            Status::Success);
  EXPECT_EQ(runtime->EnqueueWorkload(id, given, wanted), Status::Success);
  return results;
}

Reals reals_of(const Data& data) {
  Reals values(data.info.GetNumElements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = data[i];
  return values;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// Android's definition of LSTM, in real numbers.
class Formula {
 public:
  Formula(const Case& lstm, unsigned int steps, bool time_major)
      : hidden(reals_of(lstm.data.at("hidden"))), cell(reals_of(lstm.data.at("cell"))), lstm_(lstm) {
    const Reals x = reals_of(lstm.data.at("x"));
    const size_t size = lstm.outputs();
    output.resize(steps * hidden.size());
    for (size_t item = 0; item < kBatch; ++item) {
      for (size_t time = 0; time < steps; ++time) {
        const size_t row = time_major ? time * kBatch + item : item * steps + time;
        step(&x[row * kInputs], &hidden[item * size], &cell[item * kCells]);
        std::copy_n(&hidden[item * size], size, &output[row * size]);
      }
    }
  }

  Reals output, hidden, cell;

 private:
  double product(const std::string& name, size_t row, const double* vector) const {
    const Data& matrix = lstm_.data.at(name);
    const size_t depth = matrix.info.GetShape()[1];
    double sum = 0;
    for (size_t i = 0; i < depth; ++i) sum += matrix[row * depth + i] * vector[i];
    return sum;
  }
  double entry(const std::string& name, size_t index) const {
    const auto found = lstm_.data.find(name);
    return found == lstm_.data.end() ? 0 : found->second[index];
  }
  double activate(double x) const {
    const unsigned int number = lstm_.activation;
    return number == 0 ? x : number == 4 ? std::tanh(x) : number == 6 ? logistic(x) : std::max(x, 0.0);
  }
  double clip(double x, double limit) const { return lstm_.has(kClips) ? std::clamp(x, -limit, limit) : x; }

  Reals gate(const std::string& name, const double* x, const double* h, const double* c) const {
    Reals sums(kCells);
    for (size_t i = 0; i < kCells; ++i) {
      sums[i] = product("input_to_" + name, i, x) + product("recurrent_to_" + name, i, h) +
                entry("cell_to_" + name, i) * c[i];
    }
    const double mean = std::accumulate(sums.begin(), sums.end(), 0.0) / kCells;
    const double deviation =
        std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) / kCells - mean * mean);
    for (size_t i = 0; i < kCells; ++i) {
      if (lstm_.has(kLayerNorm)) sums[i] = (sums[i] - mean) / deviation * entry(name + "_norm", i);
      sums[i] += entry(name + "_bias", i);
      sums[i] = name == "cell" ? activate(sums[i]) : logistic(sums[i]);
    }
    return sums;
  }

  void step(const double* x, double* h, double* c) const {
    const Reals forget = gate("forget", x, h, c), candidate = gate("cell", x, h, c);
    const Reals input = lstm_.has(kCifg) ? Reals() : gate("input", x, h, c);
    for (size_t i = 0; i < kCells; ++i)
      c[i] = clip(forget[i] * c[i] + (input.empty() ? 1 - forget[i] : input[i]) * candidate[i], kCellClip);
    Reals gated = gate("output", x, h, c);
    for (size_t i = 0; i < kCells; ++i) gated[i] *= activate(c[i]);
    for (size_t i = 0; i < lstm_.outputs(); ++i) {
      h[i] = lstm_.has(kProjection)
                 ? clip(product("projection", i, gated.data()) + entry("projection_bias", i), kProjectionClip)
                 : gated[i];
    }
  }

  const Case& lstm_;
};

// In steps if it is quantised, and otherwise in units of 1e-5 of the largest value.
double gap(const Data& actual, const Reals& expected) {
  EXPECT_EQ(actual.info.GetNumElements(), expected.size());
  double largest = 0, widest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    largest = std::max(largest, std::abs(expected[i]));
    const double distance = std::abs(actual[i] - expected[i]);
    if (!(distance <= widest)) widest = std::isnan(distance) ? HUGE_VAL : distance;
  }
  return widest / (actual.info.IsQuantized() ? actual.info.GetQuantizationScale() : 1e-5 * largest);
}

std::vector<Data> ports_of(const Case& lstm) {
  return {lstm.data.at("x"), lstm.data.at("hidden"), lstm.data.at("cell")};
}

std::vector<Data> run_lstm(const std::string& backend, Case& lstm) {
  const TensorInfo hidden = lstm.data.at("hidden").info;
  const TensorInfo scratch = lstm.info({kBatch, (lstm.has(kCifg) ? 3 : 4) * kCells}, 'c');
  return run_layer(
      backend, ports_of(lstm), {scratch, hidden, lstm.data.at("cell").info, hidden},
      [&](INetwork& network) { return network.AddLstmLayer(lstm.descriptor(), lstm.params(), "cell"); });
}

constexpr unsigned int kSteps = 4;

// `states` has what the first two slots are set to.
std::vector<Data> run_sequence(const std::string& backend, Case& lstm, bool time_major, bool has_scales,
                               std::vector<std::optional<TensorInfo>> states) {
  const auto shape = [&](unsigned int size) {
    return time_major ? TensorShape{kSteps, kBatch, size} : TensorShape{kBatch, kSteps, size};
  };
  lstm.fill("x", lstm.info(shape(kInputs), 'x'), 0.9F);
  LstmDescriptor how = lstm.descriptor();
  how.m_TimeMajor = time_major;
  if (has_scales) Case::set_scales(how);
  states.emplace_back(lstm.info(shape(lstm.outputs()), 'h'));
  return run_layer(backend, ports_of(lstm), states, [&](INetwork& network) {
    return network.AddUnidirectionalSequenceLstmLayer(how, lstm.params());
  });
}

template <class Check>
void for_all_options(const Check& check) {
  for (const std::string backend : kLstmBackends) {
    for (int options = 0; options <= kAllOptions; ++options) {
      SCOPED_TRACE(backend + ", options " + std::to_string(options));
      check(backend, options);
    }
  }
}

TEST(Lstm, WithoutAnActivationOrAProjectionBias) {
  for_all_options([](const std::string& backend, int options) {
    Case lstm(Numbers::kFloat, options);
    lstm.activation = 0;
    lstm.data.erase("projection_bias");
    const std::vector<Data> results = run_lstm(backend, lstm);
    const Formula expected(lstm, 1, true);
    EXPECT_LE(gap(results[1], expected.hidden), 1);
    EXPECT_LE(gap(results[2], expected.cell), 1);
    EXPECT_LE(gap(results[3], expected.output), 1);
  });
}

TEST(Lstm, Int16IsRoundedOnlyAtTheEnd) {
  for (const std::string backend : kLstmBackends) {
    Case lstm(Numbers::kFloat, kAllOptions);
    for (auto& [name, data] : lstm.data)
      lstm.fill(name, {data.info.GetShape(), DataType::QSymmS16, 1.0F / 4096, 0}, 0.5F);
    const TensorInfo hidden = lstm.data.at("hidden").info, cell = lstm.data.at("cell").info;
    const TensorInfo scratch({kBatch, 3 * kCells}, DataType::QSymmS16, 1.0F / 4096, 0);
    const std::vector<Data> results =
        run_layer(backend, ports_of(lstm), {scratch, hidden, cell, hidden},
                  [&](INetwork& network) { return network.AddLstmLayer(lstm.descriptor(), lstm.params()); });
    const Formula expected(lstm, 1, true);
    EXPECT_LE(gap(results[2], expected.cell), 1);
    EXPECT_LE(gap(results[3], expected.output), 1);
  }
}

TEST(SequenceLstm, InFloatAndWithInt8Weights) {
  for_all_options([](const std::string& backend, int options) {
    for (const Numbers numbers : {Numbers::kFloat, Numbers::kHybrid}) {
      const bool time_major = (options % 3 == 0) == (numbers == Numbers::kFloat);
      Case lstm(numbers, options);
      lstm.activation = std::array{4, 6, 1, 4, 4}[options % 5];
      const std::vector<Data> results = run_sequence(
          backend, lstm, time_major, false, {lstm.data.at("hidden").info, lstm.data.at("cell").info});
      const Formula expected(lstm, kSteps, time_major);
      EXPECT_LE(gap(results[0], expected.hidden), 1);
      EXPECT_LE(gap(results[1], expected.cell), 1);
      EXPECT_LE(gap(results[2], expected.output), 1);
    }
  });
}

// Files hold none of the inner scales. Each step rounds the output, twice with a projection, and the next
// step reads that.
TEST(SequenceLstm, InInt8WithAndWithoutItsInnerScales) {
  for_all_options([](const std::string& backend, int options) {
    for (const bool has_scales : {false, true}) {
      Case lstm(Numbers::kInt8, options);
      // The integer arithmetic clips a projection around the stored 0.
      if (lstm.has(kClips))
        lstm.fill("hidden", {{kBatch, lstm.outputs()}, DataType::QAsymmS8, 1.0F / 128, 0}, 0.9F);
      const bool time_major = options % 3 == 0;
      const std::vector<Data> results = run_sequence(backend, lstm, time_major, has_scales, {{}, {}});
      EXPECT_LE(gap(results[2], Formula(lstm, kSteps, time_major).output), lstm.has(kProjection) ? 2.5 : 1.5);
    }
  });
}

TEST(SequenceLstm, StateSlotsMayHaveAnyShape) {
  Case lstm(Numbers::kFloat, 0);
  const std::vector<Data> results =
      run_sequence("CpuAcc", lstm, true, false,
                   {lstm.info({kSteps, kBatch, kCells}, 'h'), lstm.info({1, kBatch, kCells}, 'c')});
  const Formula expected(lstm, kSteps, true);
  EXPECT_EQ(reals_of(results[0]), Reals(size_t{kSteps} * kBatch * kCells));
  EXPECT_LE(gap(results[1], expected.cell), 1);
  EXPECT_LE(gap(results[2], expected.output), 1);
}

// The cell state has 11 fraction bits, and comes from sums that are rounded to 12. A projection adds up the
// roundings of its input.
TEST(QLstm, FollowsTheFormula) {
  for_all_options([](const std::string& backend, int options) {
    for (const float cell_scale : {1.0F / 2048, 1.0F / 3000}) {
      Case lstm(Numbers::kInt8, options);
      lstm.fill("cell", {{kBatch, kCells}, DataType::QSymmS16, cell_scale, 0}, 0.9F);
      const TensorInfo hidden = lstm.data.at("hidden").info;
      const std::vector<Data> results = run_layer(
          backend, ports_of(lstm), {hidden, lstm.data.at("cell").info, hidden},
          [&](INetwork& network) { return network.AddQLstmLayer(lstm.integer_descriptor(), lstm.params()); });
      const Formula expected(lstm, 1, true);
      EXPECT_EQ(results[0].bytes, results[2].bytes);
      EXPECT_LE(gap(results[1], expected.cell), lstm.has(kLayerNorm) ? 4 : 2);
      EXPECT_LE(gap(results[2], expected.output), lstm.has(kProjection) ? 1.5 : 1);
    }
  });
}

std::vector<Data> run_quantized_lstm(const std::string& backend, Case& lstm) {
  const Data &cell = lstm.data.at("cell"), &hidden = lstm.data.at("hidden");
  return run_layer(backend, {lstm.data.at("x"), cell, hidden}, {cell.info, hidden.info},
                   [&](INetwork& network) {
                     return network.AddQuantizedLstmLayer(lstm.gates<QuantizedLstmInputParams>());
                   });
}

TEST(QuantizedLstm, FollowsTheFormula) {
  for (const std::string backend : kLstmBackends) {
    Case lstm(Numbers::kUint8, 0);
    const std::vector<Data> results = run_quantized_lstm(backend, lstm);
    const Formula expected(lstm, 1, true);
    EXPECT_LE(gap(results[0], expected.cell), 1);
    EXPECT_LE(gap(results[1], expected.output), 1);
  }
}

template <class Run>
void expect_refusal(Case& lstm, const Run& run, const std::string& words) {
  try {
    run("CpuAcc", lstm);
    ADD_FAILURE() << "no error with " << words;
  } catch (const Exception& error) {
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

TEST(Lstm, ErrorsNameTheCause) {
  Case lstm(Numbers::kFloat, kPeephole | kProjection);
  Case turned = lstm;
  turned.fill("input_to_cell", lstm.info({kInputs, kCells}, 'w'), 1);
  expect_refusal(turned, run_lstm,
                 "\"cell\": the tensor `input_to_cell` is 5x19, but the input and the states call for 19x5");
  Case lacking = lstm;
  lacking.data.erase("cell_to_forget");
  expect_refusal(lacking, run_lstm, "cell_to_forget");
  Case unprojected = lstm;
  unprojected.options = kPeephole;
  expect_refusal(unprojected, run_lstm, "without a projection, 19 cells can't give 7 outputs");
  Case short_batch = lstm;
  short_batch.fill("x", lstm.info({2, kInputs}, 'x'), 1);
  expect_refusal(short_batch, run_lstm, "the input has a batch of 2");
  lstm.activation = 5;
  expect_refusal(lstm, run_lstm, "its activation has the number 5");

  Case mixed(Numbers::kUint8, 0);
  mixed.fill("input_to_cell", {{kCells, kInputs}, DataType::QAsymmU8, 1, 0}, 0);
  expect_refusal(mixed, run_quantized_lstm, "all weights must be QAsymmU8 with one quantisation");
}

Data float_data(const TensorShape& shape, const std::vector<float>& values) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return {{shape, DataType::Float32}, {bytes, bytes + values.size() * sizeof(float)}};
}

// The second box overlaps the two others, which don't overlap each other.
TEST(Detection, ReportsSeveralClassesOfEachBoxThatStays) {
  const Data anchors = float_data({3, 4}, {0, 0, 2, 4, 0, 2, 2, 4, 0, 4, 2, 4});
  const Data codes = float_data({1, 3, 4}, std::vector<float>(12));
  DetectionPostProcessDescriptor how;
  how.m_MaxDetections = how.m_NumClasses = 3;
  how.m_MaxClassesPerDetection = 2;
  how.m_NmsIouThreshold = 0.25F;
  how.m_ScaleX = how.m_ScaleY = how.m_ScaleW = how.m_ScaleH = 1;
  const TensorInfo six({1, 6}, DataType::Float32);
  const Data with_background = float_data({1, 3, 4}, {20, 1, 9, 4, 20, 8, 2, 3, 20, 6, 5, 7});
  for (const Data& scores : {with_background, float_data({1, 3, 3}, {1, 9, 4, 8, 2, 3, 6, 5, 7})}) {
    const std::vector<Data> results = run_layer(
        "CpuAcc", {codes, scores},
        {TensorInfo({1, 6, 4}, DataType::Float32), six, six, TensorInfo({1}, DataType::Float32)},
        [&](INetwork& network) { return network.AddDetectionPostProcessLayer(how, anchors.tensor()); });
    EXPECT_EQ(reals_of(results[0]),
              (Reals{-1, -2, 1, 2, -1, -2, 1, 2, -1, 2, 1, 6, -1, 2, 1, 6, 0, 0, 0, 0, 0, 0, 0, 0}));
    EXPECT_EQ(reals_of(results[1]), (Reals{1, 2, 2, 0, 0, 0}));
    EXPECT_EQ(reals_of(results[2]), (Reals{9, 4, 7, 6, 0, 0}));
    EXPECT_EQ(reals_of(results[3]), Reals{2});
  }
}

}  // namespace
