// The layers' parameters.
#pragma once

#include <iterator>

#include "armnn/descriptors/Arithmetic.hpp"
#include "armnn/descriptors/Movement.hpp"
#include "armnn/descriptors/Products.hpp"
#include "armnn/descriptors/Views.hpp"

namespace armnn {

// Of a layer that no backend runs.
struct StandInDescriptor : BaseDescriptor {
  StandInDescriptor() = default;
  StandInDescriptor(uint32_t inputs, uint32_t outputs) : m_NumInputs(inputs), m_NumOutputs(outputs) {}
  uint32_t m_NumInputs = 0;
  uint32_t m_NumOutputs = 0;
  MARQUET_ARMNN_MEMBERS(m_NumInputs, m_NumOutputs)
};

// Of the one layer that stands for a parser's whole model.
struct PreCompiledDescriptor : BaseDescriptor {
  PreCompiledDescriptor(unsigned int inputs = 1, unsigned int outputs = 1)
      : m_NumInputSlots(inputs), m_NumOutputSlots(outputs) {}
  unsigned int m_NumInputSlots;
  unsigned int m_NumOutputSlots;
  MARQUET_ARMNN_MEMBERS(m_NumInputSlots, m_NumOutputSlots)
};

}  // namespace armnn
