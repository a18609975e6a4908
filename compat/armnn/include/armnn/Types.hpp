#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <vector>

// Applications count on getting these from Arm NN's headers.
#include <array>
#include <cassert>
#include <cstring>
#include <iostream>
#include <map>
#include <sstream>

#include "armnn/BackendId.hpp"
#include "armnn/Deprecated.hpp"
#include "armnn/Exceptions.hpp"
#include "armnn/LayerTypes.hpp"

namespace armnn {

constexpr unsigned int MaxNumOfTensorDimensions = 6;
constexpr unsigned int LOWEST_CAPTURE_PERIOD = 10000;
constexpr unsigned int EXPIRE_RATE = 3;

using LayerBindingId = int;
using NetworkId = int;
using ImportedInputId = unsigned int;
using ImportedOutputId = unsigned int;
using LayerGuid = uint64_t;
using HighResolutionClock = std::chrono::high_resolution_clock::time_point;
using InferenceTimingPair = std::pair<HighResolutionClock, HighResolutionClock>;

namespace profiling {
using ProfilingGuid = LayerGuid;
}

enum class Status { Success, Failure };
enum class DataType {
  Float16,
  Float32,
  QAsymmU8,
  Signed32,
  Boolean,
  QSymmS16,
  QSymmS8,
  QAsymmS8,
  BFloat16,
  Signed64,
  QuantizedSymm8PerAxis = QSymmS8,
  QuantisedAsymm8 = QAsymmU8,
  QuantisedSymm16 = QSymmS16
};
enum class DataLayout { NCHW = 1, NHWC, NDHWC, NCDHW };
enum class Dimensionality { NotSpecified, Specified, Scalar };
enum class ShapeInferenceMethod { ValidateOnly, InferAndValidate };
enum class ProfilingDetailsMethod { Undefined, DetailsWithEvents, DetailsOnly };
enum class QosExecPriority { Low, Medium, High };
enum class MemBlockStrategyType { SingleAxisPacking, MultiAxisPacking };
enum class BackendCapability : uint32_t { NonConstWeights, AsyncExecution };
enum class LogSeverity { Trace, Debug, Info, Warning, Error, Fatal };
enum class MemorySource : uint32_t {
  Undefined = 0,
  Malloc = 1,
  DmaBuf = 2,
  DmaBufProtected = 4,
  Gralloc = 8
};

class MARQUET_ARMNN_API IDeviceSpec {
 public:
  virtual const BackendIdSet& GetSupportedBackends() const = 0;

 protected:
  virtual ~IDeviceSpec() = default;
};

class MARQUET_ARMNN_API PermutationVector {
 public:
  using ValueType = unsigned int;
  using SizeType = unsigned int;
  using ConstIterator = std::vector<ValueType>::const_iterator;

  // Throws unless each axis is there once.
  PermutationVector(const ValueType* axes, SizeType count);
  PermutationVector(std::initializer_list<ValueType> axes)
      : PermutationVector(axes.begin(), static_cast<SizeType>(axes.size())) {}

  ValueType operator[](SizeType index) const;
  SizeType GetSize() const { return static_cast<SizeType>(axes_.size()); }
  ConstIterator begin() const { return axes_.begin(); }
  ConstIterator end() const { return axes_.end(); }
  bool IsEqual(const PermutationVector& other) const { return axes_ == other.axes_; }
  bool operator==(const PermutationVector& other) const { return IsEqual(other); }
  bool IsInverse(const PermutationVector& other) const;

 private:
  std::vector<ValueType> axes_;
};

class ITensorHandle;
using DebugCallbackFunction = std::function<void(LayerGuid layer, unsigned int slot, ITensorHandle* tensor)>;

}  // namespace armnn

using armnn::LayerGuid;
