// The parameters of concats and splitters.
#pragma once

#include "armnn/descriptors/Base.hpp"

namespace armnn {

// Where each input of a concat starts in the output.
class MARQUET_ARMNN_API OriginsDescriptor : public BaseDescriptor {
 public:
  OriginsDescriptor() = default;
  OriginsDescriptor(uint32_t views, uint32_t rank = 4)
      : rank_(rank), origins_(views, std::vector<uint32_t>(rank)) {}

  Status SetViewOriginCoord(uint32_t view, uint32_t axis, uint32_t value);
  const uint32_t* GetViewOrigin(uint32_t view) const;
  uint32_t GetNumViews() const { return static_cast<uint32_t>(origins_.size()); }
  uint32_t GetNumDimensions() const { return rank_; }
  void SetConcatAxis(unsigned int axis) { axis_ = axis; }
  unsigned int GetConcatAxis() const { return axis_; }
  // View `i` takes the origin that view `sources[i]` had.
  void ReorderOrigins(const unsigned int* sources, unsigned int count);
  bool operator==(const OriginsDescriptor& other) const {
    return axis_ == other.axis_ && rank_ == other.rank_ && origins_ == other.origins_;
  }

 private:
  unsigned int axis_ = 1;
  uint32_t rank_ = 0;
  std::vector<std::vector<uint32_t>> origins_;
};

// A splitter's windows, which may overlap or leave gaps.
class ViewsDescriptor : public BaseDescriptor {
 public:
  ViewsDescriptor() = default;
  ViewsDescriptor(uint32_t views, uint32_t rank = 4) : origins_(views, rank), sizes_(views, rank) {}

  Status SetViewOriginCoord(uint32_t view, uint32_t axis, uint32_t value) {
    return origins_.SetViewOriginCoord(view, axis, value);
  }
  Status SetViewSize(uint32_t view, uint32_t axis, uint32_t value) {
    return sizes_.SetViewOriginCoord(view, axis, value);
  }
  const uint32_t* GetViewOrigin(uint32_t view) const { return origins_.GetViewOrigin(view); }
  const uint32_t* GetViewSizes(uint32_t view) const { return sizes_.GetViewOrigin(view); }
  uint32_t GetNumViews() const { return origins_.GetNumViews(); }
  uint32_t GetNumDimensions() const { return origins_.GetNumDimensions(); }
  const OriginsDescriptor& GetOrigins() const { return origins_; }
  // The axis repeats what the windows say.
  void SetAxis(int32_t axis) { axis_ = axis; }
  bool HasAxis() const { return axis_.has_value(); }
  int32_t GetAxis() const { return axis_ ? axis_.value() : 0; }
  bool operator==(const ViewsDescriptor& other) const {
    return origins_ == other.origins_ && sizes_ == other.sizes_;
  }

 private:
  OriginsDescriptor origins_;
  OriginsDescriptor sizes_;
  Optional<int32_t> axis_;
};

using ConcatDescriptor = OriginsDescriptor;
using MergerDescriptor = OriginsDescriptor;
using SplitterDescriptor = ViewsDescriptor;

template <class ShapeIterator>
OriginsDescriptor CreateDescriptorForConcatenation(ShapeIterator first, ShapeIterator last,
                                                   unsigned int axis) {
  const std::vector<TensorShape> shapes(first, last);
  if (shapes.empty()) throw InvalidArgumentException("a concatenation needs inputs");
  OriginsDescriptor origins(static_cast<uint32_t>(shapes.size()), shapes[0].GetNumDimensions());
  origins.SetConcatAxis(axis);
  uint32_t view = 0;
  uint32_t start = 0;
  for (const TensorShape& shape : shapes) {
    origins.SetViewOriginCoord(view++, axis, start);
    start += shape[axis];
  }
  return origins;
}

template <class ShapeIterator>
OriginsDescriptor CreateMergerDescriptorForConcatenation(ShapeIterator first, ShapeIterator last,
                                                         unsigned int axis) {
  return CreateDescriptorForConcatenation(first, last, axis);
}

}  // namespace armnn
