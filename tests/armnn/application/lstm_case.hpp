#pragma once

// LSTM layers with random weights, and the real numbers that their tensors stand for.

#include <armnn/ArmNN.hpp>
#include <armnn/LstmParams.hpp>

#include <cmath>
#include <cstring>
#include <map>

namespace lstm_case {

using namespace armnn;

enum Option : uint8_t {
  kCifg = 1,
  kPeephole = 2,
  kProjection = 4,
  kLayerNorm = 8,
  kClips = 16,
  kAllOptions = 31
};
// kHybrid has int8 weights and float32 states. kUint8 is QuantizedLstm's.
enum class Numbers : uint8_t { kFloat, kHybrid, kInt8, kUint8 };

constexpr unsigned int kBatch = 3, kInputs = 5, kCells = 19;
constexpr float kCellClip = 0.6F, kProjectionClip = 0.3F;

struct Data {
  TensorInfo info;
  std::vector<uint8_t> bytes;

  template <class Stored>
  double stored(size_t index) const {
    Stored value = 0;
    std::memcpy(&value, &bytes.at(index * sizeof value), sizeof value);
    return value;
  }
  double operator[](size_t index) const {
    const DataType type = info.GetDataType();
    if (type == DataType::Float32) return stored<float>(index);
    const double code = type == DataType::Signed32   ? stored<int32_t>(index)
                        : type == DataType::QSymmS16 ? stored<int16_t>(index)
                        : type == DataType::QAsymmU8 ? stored<uint8_t>(index)
                                                     : stored<int8_t>(index);
    return (code - info.GetQuantizationOffset()) * info.GetQuantizationScale();
  }
  ConstTensor tensor() const {
    TensorInfo constant = info;
#if ARMNN_MAJOR_VERSION > 22
    constant.SetConstant();
#endif
    return {constant, bytes};
  }
};

class Case {
 public:
  Case(Numbers format, int chosen) : numbers(format), options(chosen) {
    fill("x", info({kBatch, kInputs}, 'x'), 0.9F);
    fill("hidden", info({kBatch, outputs()}, 'h'), 0.9F);
    fill("cell", info({kBatch, kCells}, 'c'), 0.9F);
    for (const std::string gate : {"input", "forget", "cell", "output"}) {
      if (gate == "input" && has(kCifg)) continue;
      fill("input_to_" + gate, info({kCells, kInputs}, 'w'), 0.45F);
      fill("recurrent_to_" + gate, info({kCells, outputs()}, 'w'), 0.45F);
      fill(gate + "_bias", info({kCells}, 'b'), 0.5F);
      if (has(kLayerNorm)) fill(gate + "_norm", info({kCells}, 'v'), 0.9F);
      if (has(kPeephole) && gate != "cell") fill("cell_to_" + gate, info({kCells}, 'v'), 0.9F);
    }
    if (!has(kProjection)) return;
    fill("projection", info({outputs(), kCells}, 'w'), 0.45F);
    fill("projection_bias", info({outputs()}, 'p'), 0.2F);
  }

  bool has(Option option) const { return (options & option) != 0; }
  unsigned int outputs() const { return has(kProjection) ? 7 : kCells; }

  // By its role: x, the hidden or cell state, weights, a vector of weights, a bias, or the projection's.
  TensorInfo info(const TensorShape& shape, char role) const {
    constexpr float kByte = 1.0F / 128, kWeight = 1.0F / 256, kVector = 1.0F / 32768;
    const bool is_unsigned = numbers == Numbers::kUint8;
    if (numbers == Numbers::kHybrid && role == 'w') return {shape, DataType::QAsymmS8, kWeight, 0};
    if (numbers == Numbers::kFloat || numbers == Numbers::kHybrid) return {shape, DataType::Float32};
    if (role == 'x' || role == 'h') {
      return is_unsigned ? TensorInfo(shape, DataType::QAsymmU8, kByte, 128)
                         : TensorInfo(shape, DataType::QAsymmS8, kByte, role == 'x' ? 3 : kHiddenZero);
    }
    if (role == 'w')
      return {shape, is_unsigned ? DataType::QAsymmU8 : DataType::QSymmS8, kWeight, is_unsigned ? 120 : 0};
    if (role == 'c' || role == 'v')
      return {shape, DataType::QSymmS16, role == 'c' ? 1.0F / 2048 : kVector, 0};
    return {shape, DataType::Signed32, role == 'b' && has(kLayerNorm) ? kVector / 1024 : kByte * kWeight, 0};
  }

  // With numbers between -reach and reach.
  void fill(const std::string& name, const TensorInfo& type, float reach) {
    Data& made = data[name] = {type, {}};
    for (unsigned int i = 0; i < type.GetNumElements(); ++i) {
      random_ = random_ * 48271 % 2147483647;
      const float real = reach * (static_cast<float>(random_ % 20001) / 10000 - 1);
      int32_t bits = 0;
      std::memcpy(&bits, &real, sizeof real);
      if (type.GetDataType() != DataType::Float32)
        bits = static_cast<int32_t>(std::lround(real / type.GetQuantizationScale())) +
               type.GetQuantizationOffset();
      for (unsigned int byte = 0; byte < GetDataTypeSize(type.GetDataType()); ++byte)
        made.bytes.push_back(static_cast<uint32_t>(bits) >> 8 * byte & 255);
    }
  }

  // Null for one that is left out.
  const ConstTensor* tensor(const std::string& name) {
    return data.count(name) == 0 ? nullptr : &(tensors_[name] = data.at(name).tensor());
  }

  // All that QuantizedLstmInputParams has.
  template <class Params>
  Params gates() {
    Params all;
    all.m_InputToInputWeights = tensor("input_to_input");
    all.m_InputToForgetWeights = tensor("input_to_forget");
    all.m_InputToCellWeights = tensor("input_to_cell");
    all.m_InputToOutputWeights = tensor("input_to_output");
    all.m_RecurrentToInputWeights = tensor("recurrent_to_input");
    all.m_RecurrentToForgetWeights = tensor("recurrent_to_forget");
    all.m_RecurrentToCellWeights = tensor("recurrent_to_cell");
    all.m_RecurrentToOutputWeights = tensor("recurrent_to_output");
    all.m_InputGateBias = tensor("input_bias");
    all.m_ForgetGateBias = tensor("forget_bias");
    all.m_CellBias = tensor("cell_bias");
    all.m_OutputGateBias = tensor("output_bias");
    return all;
  }

  LstmInputParams params() {
    auto all = gates<LstmInputParams>();
    all.m_CellToInputWeights = tensor("cell_to_input");
    all.m_CellToForgetWeights = tensor("cell_to_forget");
    all.m_CellToOutputWeights = tensor("cell_to_output");
    all.m_ProjectionWeights = tensor("projection");
    all.m_ProjectionBias = tensor("projection_bias");
    all.m_InputLayerNormWeights = tensor("input_norm");
    all.m_ForgetLayerNormWeights = tensor("forget_norm");
    all.m_CellLayerNormWeights = tensor("cell_norm");
    all.m_OutputLayerNormWeights = tensor("output_norm");
    return all;
  }

  LstmDescriptor descriptor() const {
    auto how = with_options<LstmDescriptor>();
    how.m_ActivationFunc = activation;
    how.m_ClippingThresCell = has(kClips) ? kCellClip : 0;
    how.m_ClippingThresProj = has(kClips) ? kProjectionClip : 0;
    return how;
  }

  QLstmDescriptor integer_descriptor() const {
    auto how = with_options<QLstmDescriptor>();
    how.m_CellClip = has(kClips) ? kCellClip : 0;
    how.m_ProjectionClip = has(kClips) ? kProjectionClip : 0;
    set_scales(how);
    return how;
  }

  template <class Descriptor>
  static void set_scales(Descriptor& how) {
    how.m_InputIntermediateScale = how.m_CellIntermediateScale = 1.0F / 4096;
    how.m_ForgetIntermediateScale = how.m_OutputIntermediateScale = 1.0F / 5000;
    how.m_HiddenStateScale = 1.0F / 128;
    how.m_HiddenStateZeroPoint = 2;
  }

  Numbers numbers;
  int options;
  unsigned int activation = 4;  // Tanh.
  std::map<std::string, Data> data;

 private:
  static constexpr int kHiddenZero = -6;

  template <class Descriptor>
  Descriptor with_options() const {
    Descriptor how;
    how.m_CifgEnabled = has(kCifg);
    how.m_PeepholeEnabled = has(kPeephole);
    how.m_ProjectionEnabled = has(kProjection);
    how.m_LayerNormEnabled = has(kLayerNorm);
    return how;
  }

  std::map<std::string, ConstTensor> tensors_;
  uint64_t random_ = 1;  // Each build gets the same numbers.
};

}  // namespace lstm_case
