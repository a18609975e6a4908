#pragma once

#include "armnn/Tensor.hpp"
#include "armnn/utility/Assert.hpp"

namespace armnnUtils {

// Where an image's axes are.
class DataLayoutIndexed {
 public:
  DataLayoutIndexed(armnn::DataLayout layout) : layout_(layout) {}

  armnn::DataLayout GetDataLayout() const { return layout_; }
  unsigned int GetChannelsIndex() const { return has_channels_last() ? GetWidthIndex() + 1 : 1; }
  // Only for a layout of five dimensions.
  unsigned int GetDepthIndex() const { return has_channels_last() ? 1 : 2; }
  unsigned int GetHeightIndex() const {
    return GetDepthIndex() + (layout_ > armnn::DataLayout::NHWC ? 1 : 0);
  }
  unsigned int GetWidthIndex() const { return GetHeightIndex() + 1; }

  friend bool operator==(const DataLayoutIndexed& a, const DataLayoutIndexed& b) {
    return a.layout_ == b.layout_;
  }

  // An element's place in a row-major tensor.
  unsigned int GetIndex(const armnn::TensorShape& shape, unsigned int item, unsigned int channel,
                        unsigned int row, unsigned int column) const {
    unsigned int at[5] = {item};
    at[GetChannelsIndex()] = channel;
    at[GetHeightIndex()] = row;
    at[GetWidthIndex()] = column;
    return ((at[0] * shape[1] + at[1]) * shape[2] + at[2]) * shape[3] + at[3];
  }

 private:
  bool has_channels_last() const {
    return layout_ == armnn::DataLayout::NHWC || layout_ == armnn::DataLayout::NDHWC;
  }

  armnn::DataLayout layout_;
};

}  // namespace armnnUtils
