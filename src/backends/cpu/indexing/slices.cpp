// GatherND and ScatterND, which have a tuple of indices for each slice.

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/indexing/indices.hpp"
#include "backends/cpu/microkernels/copy.hpp"
#include "base/copy_bytes.hpp"

namespace marquet::cpu {
namespace {

// Tuples are turned into numbers of slices this many at a time.
constexpr int64_t kChunk = 512;

// Merges update i, of `size` elements, into slice slices[i] if that is within [begin, end).
struct SliceMerge {
  const int64_t* slices;
  int64_t count;
  int64_t size;
  int64_t begin;
  int64_t end;
  const void* updates;
  void* data;
};
using MergeFunction = void(const SliceMerge& job);

template <class Merge, class T>
void merge_slices(const SliceMerge& given) {
  const SliceMerge job = given;
  const auto* updates = static_cast<const T*>(job.updates);
  auto* data = static_cast<T*>(job.data);
  for (int64_t i = 0; i < job.count; ++i) {
    const int64_t slice = job.slices[i];
    // A slice is too short for the processor to see it coming.
    if (const int64_t soon = job.slices[std::min(i + 4, job.count - 1)]; soon >= job.begin && soon < job.end)
      prefetch_bytes(data + soon * job.size, std::min<int64_t>(job.size * sizeof(T), 512));
    if (slice < job.begin || slice >= job.end) continue;
    if (job.size == 1) {
      data[slice] = Merge{}(data[slice], updates[i]);
    } else if (std::is_same_v<Merge, Replace> && job.size * sizeof(T) >= 128) {
      copy_bytes(data + slice * job.size, updates + i * job.size, job.size * sizeof(T));
    } else {
      merge_run<Merge>(data + slice * job.size, updates + i * job.size, job.size);
    }
  }
}

struct SlicesSetup {
  const CopyKernels* kernels;
  MergeFunction* merge;  // Null for a gather.
  ValueId data;
  ValueId indices;
  DType index_type;
  int64_t element_bytes;
  int64_t batch_axes;
  int threads;
};

// Its inputs are the node's.
class SlicesKernel final : public Kernel {
 public:
  SlicesKernel(const SlicesSetup& setup, const Shapes& shapes) : setup_(setup) {
    const std::span<const int64_t> data = shapes.of(setup.data);
    const std::span<const int64_t> indices = shapes.of(setup.indices);
    indexed_ = Dims(data.subspan(setup.batch_axes, indices.back()));
    size_ = element_count(data.subspan(setup.batch_axes + indices.back()));
    slices_ = element_count(indexed_);
    tuples_ = element_count(indices) / indices.back();
    per_batch_ = tuples_ / element_count(indices.first(setup.batch_axes));
    const int64_t floats = size_ * setup.element_bytes / int64_t{sizeof(float)};
    // Each thread of a scatter reads all the indices, which only long slices make up for.
    constexpr int64_t kLeastSharedFloats = 32;
    if (setup.merge == nullptr || floats >= kLeastSharedFloats)
      threads_ = threads_for(tuples_ * (floats + 8 * indices.back()), 1, setup.threads);
  }

  void run(const Frame& frame) const override {
    if (!(setup_.merge == nullptr ? gather(frame) : scatter(frame)))
      check_indices(frame.input<std::byte>(1), setup_.index_type, tuples_ * std::ssize(indexed_), indexed_);
  }

 private:
  // Each of these returns false if an index is outside its axis.
  template <class Index>
  bool find_slices(const Index* tuples, int64_t count, int64_t* slices) const {
    const int64_t width = std::ssize(indexed_);
    for (int64_t axis = 0; axis < width; ++axis) {
      const int64_t size = indexed_[axis];
      for (int64_t i = 0; i < count; ++i) {
        int64_t index = tuples[i * width + axis];
        if (!resolve(index, size)) return false;
        slices[i] = (axis == 0 ? 0 : slices[i] * size) + index;
      }
    }
    return true;
  }

  // Calls `body(first, slices, count)` for runs of these tuples that lie in one batch.
  template <class Body>
  bool for_each_chunk(const Frame& frame, int64_t begin, int64_t end, const Body& body) const {
    int64_t slices[kChunk];
    for (int64_t first = begin, count = 0; first < end; first += count) {
      count = std::min({kChunk, end - first, per_batch_ - first % per_batch_});
      const int64_t at = first * std::ssize(indexed_);
      if (!(setup_.index_type == DType::kInt64 ? find_slices(frame.input<int64_t>(1) + at, count, slices)
                                               : find_slices(frame.input<int32_t>(1) + at, count, slices))) {
        return false;
      }
      body(first, slices, count);
    }
    return true;
  }

  bool gather(const Frame& frame) const {
    const int64_t bytes = size_ * setup_.element_bytes;
    const auto copy = [&](int64_t first, const int64_t* slices, int64_t count) {
      setup_.kernels->gather({.indices = slices,
                              .count = count,
                              .block_bytes = bytes,
                              .from_block = bytes,
                              .to_block = bytes,
                              .rows = 1,
                              .from_row = 0,
                              .to_row = 0},
                             frame.input<std::byte>(0) + first / per_batch_ * slices_ * bytes,
                             frame.output<std::byte>() + first * bytes);
    };
    std::atomic<bool> valid = true;
    share_out(threads_, tuples_, [&](int64_t begin, int64_t end, int) {
      if (!for_each_chunk(frame, begin, end, copy)) valid = false;
    });
    return valid;
  }

  // Each thread owns a range of the data's slices, so updates to one slice keep their order.
  bool scatter(const Frame& frame) const {
    const int64_t bytes = size_ * setup_.element_bytes;
    copy_data(frame, slices_ * bytes, setup_.threads);
    std::atomic<bool> valid = true;
    Threads(threads_).for_each(threads_, [&](int64_t part, int) {
      const auto merge = [&](int64_t first, const int64_t* slices, int64_t count) {
        setup_.merge({.slices = slices,
                      .count = count,
                      .size = size_,
                      .begin = slices_ * part / threads_,
                      .end = slices_ * (part + 1) / threads_,
                      .updates = frame.input<std::byte>(2) + first * bytes,
                      .data = frame.output<std::byte>()});
      };
      if (!for_each_chunk(frame, 0, tuples_, merge)) valid = false;
    });
    return valid;
  }

  SlicesSetup setup_;
  Dims indexed_;        // The sizes of the axes that a tuple indexes.
  int64_t size_ = 0;    // Of a slice.
  int64_t slices_ = 0;  // In one batch of the data.
  int64_t tuples_ = 0;
  int64_t per_batch_ = 0;  // Tuples.
  int threads_ = 1;
};

bool add_slices_step(Lowering& lowering, const Target& target, NodeId id, MergeFunction* merge) {
  const Node& node = lowering.node(id);
  const TensorType& indices = lowering.type(node.inputs[1]);
  const int64_t batch_axes = merge == nullptr ? node.integer("batch_dims") : 0;
  const SlicesSetup setup{.kernels = &copy_kernels(target.isa),
                          .merge = merge,
                          .data = node.inputs[0],
                          .indices = node.inputs[1],
                          .index_type = indices.dtype,
                          .element_bytes = dtype_size(lowering.type(node.inputs[0]).dtype),
                          .batch_axes = batch_axes < 0 ? batch_axes + indices.rank() : batch_axes,
                          .threads = target.threads};
  Step step{.nodes = {id}, .outputs = {{node.outputs[0]}}};
  for (const ValueId input : node.inputs) step.inputs.push_back({input});
  if (merge != nullptr) step.in_place = {{0, 0}};
  return add_step(lowering, std::move(step), merge != nullptr ? "scatter_slices" : "gather_slices",
                  merge != nullptr ? Isa::kScalar : setup.kernels->isa, resizing<SlicesKernel>(setup));
}

}  // namespace

bool lower_gather_slices(Lowering& lowering, const Target& target, NodeId id) {
  return can_index(lowering, lowering.node(id)) && add_slices_step(lowering, target, id, nullptr);
}

bool lower_scatter_slices(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!can_index(lowering, node)) return false;
  MergeFunction* merge =
      with_merge(node, lowering.type(node.inputs[0]),
                 []<class Merge, class T>(Merge, T) -> MergeFunction* { return merge_slices<Merge, T>; });
  return merge != nullptr && add_slices_step(lowering, target, id, merge);
}

}  // namespace marquet::cpu
