// GatherElements and ScatterElements, which have an index for each element.

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/indexing/indices.hpp"

namespace marquet::cpu {
namespace {

// Two axes of the indices, whose rows are contiguous. The results or updates lie as the indices do.
struct Plane {
  const void* indices;
  const void* from;
  void* to;
  int64_t rows;
  int64_t columns;
  int64_t index_row;
  int64_t data_row;  // Strides through the data, which are 0 along the indexed axis.
  int64_t data_column;
  int64_t axis_size;
  int64_t axis_stride;
};

// Returns false at an index that is outside the axis.
using PlaneFunction = bool(const Plane& plane);

template <class Index, class T, bool kAlongRow>
bool gather_rows(const Plane plane) {
  const int64_t column = kAlongRow ? 0 : plane.data_column;
  const int64_t stride = kAlongRow ? 1 : plane.axis_stride;
  // A row that is picked from densely is read faster in order.
  const int64_t row_bytes = plane.axis_size * sizeof(T);
  const bool fetches = kAlongRow && row_bytes <= 64 * plane.columns && row_bytes <= 32768;
  for (int64_t row = 0; row < plane.rows; ++row) {
    const Index* indices = static_cast<const Index*>(plane.indices) + row * plane.index_row;
    const T* data = static_cast<const T*>(plane.from) + row * plane.data_row;
    T* results = static_cast<T*>(plane.to) + row * plane.index_row;
    if (fetches && row + 1 < plane.rows) prefetch_bytes(data + plane.data_row, row_bytes);
#pragma GCC unroll 4
    for (int64_t i = 0; i < plane.columns; ++i) {
      int64_t index = indices[i];
      if (!resolve(index, plane.axis_size)) return false;
      results[i] = data[i * column + index * stride];
    }
  }
  return true;
}

template <class Index, class T>
bool gather_plane(const Plane& plane) {
  return plane.data_column == 0 && plane.axis_stride == 1 ? gather_rows<Index, T, true>(plane)
                                                          : gather_rows<Index, T, false>(plane);
}

template <class Index, class Merge, class T>
bool scatter_plane(const Plane& given) {
  const Plane plane = given;
  for (int64_t row = 0; row < plane.rows; ++row) {
    const Index* indices = static_cast<const Index*>(plane.indices) + row * plane.index_row;
    const T* updates = static_cast<const T*>(plane.from) + row * plane.index_row;
    T* data = static_cast<T*>(plane.to) + row * plane.data_row;
    for (int64_t i = 0; i < plane.columns; ++i) {
      int64_t index = indices[i];
      if (!resolve(index, plane.axis_size)) return false;
      T& element = data[i * plane.data_column + index * plane.axis_stride];
      element = Merge{}(element, updates[i]);
    }
  }
  return true;
}

// Its inputs are the node's.
class ElementsKernel final : public Kernel {
 public:
  struct Setup {
    PlaneFunction* function;
    ValueId data;
    ValueId indices;
    DType index_type;
    int64_t element_bytes;
    int axis;
    bool scatters;
    int threads;
  };

  ElementsKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup),
        shape_(shapes.of(setup.indices)),
        data_count_(element_count(shapes.of(setup.data))),
        axis_size_(shapes.of(setup.data)[setup.axis]),
        threads_(threads_for(element_count(shape_), 8, setup.threads)) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims> /*outputs*/) override {
    Dims data = inputs[0];
    axis_stride_ = std::exchange(data[setup_.axis], 0);
    index_stride_ = inputs[1][setup_.axis];
    // Updates that differ on another axis never meet, so threads share only those axes of a scatter.
    keeps_axis_whole_ = setup_.scatters && threads_ > 1;
    nest_ = Nest(collapsed(shape_, keeps_axis_whole_ ? axis_bit(setup_.axis) : 0), {}, {inputs[1], data});
  }

  void run(const Frame& frame) const override {
    if (setup_.scatters) copy_data(frame, data_count_ * setup_.element_bytes, setup_.threads);
    std::atomic<bool> valid = true;
    const auto visit = [&](const Nest::Tile& tile, int) {
      if (!setup_.function(plane_of(frame, tile))) valid = false;
    };
    if (keeps_axis_whole_) {
      nest_.for_each_run(threads_, index_stride_ == 1 ? 1 : kColumnGrain, visit);
    } else {
      nest_.for_each_tile(threads_, divide_up(kTile, nest_.columns()), kTile, visit);
    }
    if (!valid)
      check_indices(frame.input<std::byte>(1), setup_.index_type, element_count(shape_), {&axis_size_, 1});
  }

 private:
  enum Side : uint8_t { kIndices, kData };
  static constexpr int64_t kTile = 8192;
  static constexpr int64_t kColumnGrain = 32;

  Plane plane_of(const Frame& frame, const Nest::Tile& tile) const {
    const int64_t among_indices = nest_.offset(kIndices, tile);
    const int64_t beside_indices = among_indices * setup_.element_bytes;
    const int64_t in_data = nest_.offset(kData, tile) * setup_.element_bytes;
    Plane plane{.indices = frame.input<std::byte>(1) + among_indices * dtype_size(setup_.index_type),
                .from = setup_.scatters ? frame.input<std::byte>(2) + beside_indices
                                        : frame.input<std::byte>(0) + in_data,
                .to = frame.output<std::byte>() + (setup_.scatters ? in_data : beside_indices),
                .rows = tile.rows,
                .columns = tile.columns,
                .index_row = nest_.row_stride(kIndices),
                .data_row = nest_.row_stride(kData),
                .data_column = nest_.column_stride(kData),
                .axis_size = axis_size_,
                .axis_stride = axis_stride_};
    if (!keeps_axis_whole_) return plane;
    // The tile is one run, and the indexed axis lies inside or outside it.
    if (index_stride_ == 1) {
      plane.rows = std::exchange(plane.columns, shape_[setup_.axis]);
      plane.index_row = nest_.column_stride(kIndices);
      plane.data_row = std::exchange(plane.data_column, 0);
    } else {
      plane.rows = shape_[setup_.axis];
      plane.index_row = index_stride_;
      plane.data_row = 0;
    }
    return plane;
  }

  Setup setup_;
  Dims shape_;  // Of the indices.
  int64_t data_count_;
  int64_t axis_size_;
  int threads_;
  int64_t axis_stride_ = 0;
  int64_t index_stride_ = 0;
  bool keeps_axis_whole_ = false;
  Nest nest_;
};

bool add_elements_step(Lowering& lowering, const Target& target, NodeId id, PlaneFunction* function) {
  const Node& node = lowering.node(id);
  const TensorType& data = lowering.type(node.inputs[0]);
  const ElementsKernel::Setup setup{.function = function,
                                    .data = node.inputs[0],
                                    .indices = node.inputs[1],
                                    .index_type = lowering.type(node.inputs[1]).dtype,
                                    .element_bytes = dtype_size(data.dtype),
                                    .axis = normalize_axis(node.integer("axis"), data.rank()),
                                    .scatters = node.op == Op::kScatterElements,
                                    .threads = target.threads};
  Step step{.nodes = {id}, .outputs = {{node.outputs[0]}}};
  for (const ValueId input : node.inputs) step.inputs.push_back({input});
  if (setup.scatters) {
    step.in_place = {{0, 0}};
  } else {
    step.inputs[0] = {setup.data, lowering.order(setup.data), kAllAxes};
  }
  return add_step(lowering, std::move(step), setup.scatters ? "scatter_elements" : "gather_elements",
                  Isa::kScalar, resizing<ElementsKernel>(setup));
}

}  // namespace

bool lower_gather_elements(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!can_index(lowering, node)) return false;
  const bool wide = lowering.type(node.inputs[1]).dtype == DType::kInt64;
  return add_elements_step(
      lowering, target, id,
      with_bits(dtype_size(lowering.type(node.inputs[0]).dtype), [&]<class T>(T) -> PlaneFunction* {
        return wide ? gather_plane<int64_t, T> : gather_plane<int32_t, T>;
      }));
}

bool lower_scatter_elements(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!can_index(lowering, node)) return false;
  const bool wide = lowering.type(node.inputs[1]).dtype == DType::kInt64;
  PlaneFunction* function =
      with_merge(node, lowering.type(node.inputs[0]), [&]<class Merge, class T>(Merge, T) -> PlaneFunction* {
        return wide ? scatter_plane<int64_t, Merge, T> : scatter_plane<int32_t, Merge, T>;
      });
  return function != nullptr && add_elements_step(lowering, target, id, function);
}

}  // namespace marquet::cpu
