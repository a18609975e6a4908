#pragma once

#include "armnn/Tensor.hpp"

namespace armnnUtils {

// Where an image's axes are.
class DataLayoutIndexed {
 public:
  DataLayoutIndexed(armnn::DataLayout layout) : layout_(layout) {}

  armnn::DataLayout GetDataLayout() const { return layout_; }
  unsigned int GetChannelsIndex() const { return layout_ == armnn::DataLayout::NHWC ? 3 : 1; }
  unsigned int GetHeightIndex() const { return layout_ == armnn::DataLayout::NHWC ? 1 : 2; }
  unsigned int GetWidthIndex() const { return GetHeightIndex() + 1; }

  // An element's place in a row-major tensor.
  unsigned int GetIndex(const armnn::TensorShape& shape, unsigned int item, unsigned int channel,
                        unsigned int row, unsigned int column) const {
    unsigned int at[4] = {item};
    at[GetChannelsIndex()] = channel;
    at[GetHeightIndex()] = row;
    at[GetWidthIndex()] = column;
    return ((at[0] * shape[1] + at[1]) * shape[2] + at[2]) * shape[3] + at[3];
  }

 private:
  armnn::DataLayout layout_;
};

}  // namespace armnnUtils
