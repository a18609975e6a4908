// The tensors of the LSTM layers. Those that a layer's descriptor doesn't ask for stay null.
#pragma once

#include "armnn/Tensor.hpp"

#define MARQUET_ARMNN_TENSOR(name) \
  const Held* m_##name = nullptr;  \
  const Held& Get##name() const { return Deref(m_##name); }

namespace armnn {

template <class Held>
struct QuantizedLstmTensors {
  static const Held& Deref(const Held* tensor) {
    if (tensor == nullptr) throw InvalidArgumentException("the LSTM's tensor is not set");
    return *tensor;
  }

  MARQUET_ARMNN_TENSOR(InputToInputWeights)
  MARQUET_ARMNN_TENSOR(InputToForgetWeights)
  MARQUET_ARMNN_TENSOR(InputToCellWeights)
  MARQUET_ARMNN_TENSOR(InputToOutputWeights)
  MARQUET_ARMNN_TENSOR(RecurrentToInputWeights)
  MARQUET_ARMNN_TENSOR(RecurrentToForgetWeights)
  MARQUET_ARMNN_TENSOR(RecurrentToCellWeights)
  MARQUET_ARMNN_TENSOR(RecurrentToOutputWeights)
  MARQUET_ARMNN_TENSOR(InputGateBias)
  MARQUET_ARMNN_TENSOR(ForgetGateBias)
  MARQUET_ARMNN_TENSOR(CellBias)
  MARQUET_ARMNN_TENSOR(OutputGateBias)
};

template <class Held>
struct LstmTensors : QuantizedLstmTensors<Held> {
  using QuantizedLstmTensors<Held>::Deref;

  MARQUET_ARMNN_TENSOR(CellToInputWeights)
  MARQUET_ARMNN_TENSOR(CellToForgetWeights)
  MARQUET_ARMNN_TENSOR(CellToOutputWeights)
  MARQUET_ARMNN_TENSOR(ProjectionWeights)
  MARQUET_ARMNN_TENSOR(ProjectionBias)
  MARQUET_ARMNN_TENSOR(InputLayerNormWeights)
  MARQUET_ARMNN_TENSOR(ForgetLayerNormWeights)
  MARQUET_ARMNN_TENSOR(CellLayerNormWeights)
  MARQUET_ARMNN_TENSOR(OutputLayerNormWeights)
};

struct LstmInputParams : LstmTensors<ConstTensor> {};
struct LstmInputParamsInfo : LstmTensors<TensorInfo> {};
struct QuantizedLstmInputParams : QuantizedLstmTensors<ConstTensor> {};
struct QuantizedLstmInputParamsInfo : QuantizedLstmTensors<TensorInfo> {};

}  // namespace armnn

#undef MARQUET_ARMNN_TENSOR
