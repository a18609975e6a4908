// Operators that read or write at indices which come from data.

#include <algorithm>
#include <cstring>

#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

// A memcpy that needs no call for a single element.
void copy_slice(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else if (bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

void require_same_batch(const Inference& rule, int64_t batch_axes) {
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    if (!sizes_agree(rule.shape(0)[axis], rule.shape(1)[axis])) {
      invalid("{} and {} differ on batch axis {}", rule.mention(0), rule.mention(1), axis);
    }
  }
}

int64_t batch_axes_of(const Node& node, int index_rank) {
  const int64_t given = node.integer("batch_dims");
  require(given >= -index_rank && given <= index_rank, "batch_dims is {}, but the indices have rank {}",
          given, index_rank);
  return given < 0 ? given + index_rank : given;
}

void infer_gather(const Inference& rule) {
  require_kind(rule, 1, kIntegers);
  if (!rule.ranked()) return;
  const Shape& data = rule.shape(0);
  const int axis = normalize_axis(rule.node.integer("axis"), rule.rank(0));
  const int64_t batch_axes = batch_axes_of(rule.node, rule.rank(1));
  require(batch_axes <= axis, "axis {} is one of the {} batch axes", axis, batch_axes);
  require_same_batch(rule, batch_axes);
  Shape shape(data.begin(), data.begin() + axis);
  shape.insert(shape.end(), rule.shape(1).begin() + batch_axes, rule.shape(1).end());
  shape.insert(shape.end(), data.begin() + axis + 1, data.end());
  rule.set_shape(0, std::move(shape));
}

void evaluate_gather(const Evaluation& call) {
  const TensorRef data = call.input(0);
  const TensorRef output = call.output(0);
  const AroundAxis around(data.shape(), normalize_axis(call.node.integer("axis"), data.rank()));
  const std::span<const int64_t> indices = indices_of(call.input(1), call.scratch);
  const int64_t batches =
      element_count(std::span(data.shape()).first(batch_axes_of(call.node, call.input(1).rank())));
  const int64_t per_batch = std::ssize(indices) / batches;
  const bool dequantizes = data.quantization() && !output.quantization();
  const int64_t slice_bytes = around.inner * dtype_size(output.dtype());
  std::byte* target = output.as<std::byte>();
  for (int64_t outer = 0; outer < around.outer; ++outer) {
    for (const int64_t index : indices.subspan(outer / (around.outer / batches) * per_batch, per_batch)) {
      const int64_t slice = outer * around.length + checked_index(index, around.length);
      if (dequantizes) {
        load(data, slice * around.inner, around.inner, reinterpret_cast<float*>(target));
        dequantize(*data.type, slice * around.inner, around.inner, reinterpret_cast<float*>(target));
      } else {
        copy_slice(target, data.as<std::byte>() + slice * slice_bytes, slice_bytes);
      }
      target += slice_bytes;
    }
  }
}

void check_element_indices(const Inference& rule) {
  require_kind(rule, 1, kIntegers);
  if (!rule.type(0).ranked || !rule.type(1).ranked) return;
  const int indexed = normalize_axis(rule.node.integer("axis"), rule.rank(0));
  bool fit = rule.rank(0) == rule.rank(1);
  for (int axis = 0; fit && axis < rule.rank(0); ++axis) {
    fit = axis == indexed || rule.shape(0)[axis] == kUnknown || rule.shape(1)[axis] <= rule.shape(0)[axis];
  }
  if (!fit) invalid("{} doesn't fit {}", rule.mention(1), rule.mention(0));
}

// Calls `body(i, offset)` with the data's element that the i-th index selects.
template <class Body>
void for_each_element(const Evaluation& call, Body body) {
  const TensorRef data = call.input(0);
  const std::span<const int64_t> indices = indices_of(call.input(1), call.scratch);
  if (indices.empty()) return;
  const int axis = normalize_axis(call.node.integer("axis"), data.rank());
  Dims strides = row_major_strides(data.shape());
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  const int64_t axis_size = data.shape()[axis];
  const int64_t length = call.input(1).shape().back();
  const auto rows = std::span(call.input(1).shape()).first(data.rank() - 1);
  Dims row(rows.size());
  int64_t next = 0;
  do {
    const int64_t start = offset_of(row, strides);
    for (int64_t i = 0; i < length; ++i, ++next) {
      body(next, start + i * strides.back() + checked_index(indices[next], axis_size) * axis_stride);
    }
  } while (next_index(row, rows));
}

void infer_gather_elements(const Inference& rule) {
  check_element_indices(rule);
  if (rule.type(1).ranked) rule.set_shape(0, rule.shape(1));
}

void evaluate_gather_elements(const Evaluation& call) {
  const int64_t size = dtype_size(call.input(0).dtype());
  const std::byte* data = call.input(0).as<std::byte>();
  std::byte* output = call.output(0).as<std::byte>();
  for_each_element(call,
                   [&](int64_t i, int64_t at) { copy_slice(output + i * size, data + at * size, size); });
}

// The shape of all the slices that the index tuples select.
TensorType selection_of(const Inference& rule) {
  require_kind(rule, 1, kIntegers);
  if (!rule.type(0).ranked || !rule.type(1).ranked) return {};
  const int64_t batch_axes = batch_axes_of(rule.node, rule.rank(1));
  if (batch_axes >= rule.rank(1) || std::max<int64_t>(rule.shape(1).back(), 0) > rule.rank(0) - batch_axes) {
    invalid("{} doesn't hold index tuples for {}", rule.mention(1), rule.mention(0));
  }
  require_same_batch(rule, batch_axes);
  if (rule.shape(1).back() == kUnknown) return {};
  Shape shape(rule.shape(1).begin(), rule.shape(1).end() - 1);
  shape.insert(shape.end(), rule.shape(0).begin() + batch_axes + rule.shape(1).back(), rule.shape(0).end());
  return {rule.dtype(0), std::move(shape)};
}

// Calls `body(i, slice, slice_size)` with the number of the data's slice that the i-th tuple selects.
template <class Body>
void for_each_slice(const Evaluation& call, Body body) {
  const std::span<const int64_t> shape = call.input(0).shape();
  const std::span<const int64_t> index_shape = call.input(1).shape();
  const int64_t batch_axes = batch_axes_of(call.node, call.input(1).rank());
  const auto indexed = shape.subspan(batch_axes, index_shape.back());
  const int64_t slice_size = element_count(shape.subspan(batch_axes + indexed.size()));
  const auto tuples = index_shape.first(index_shape.size() - 1);
  const int64_t per_batch = element_count(tuples.subspan(batch_axes));
  const int64_t* index = indices_of(call.input(1), call.scratch).data();
  for (int64_t i = 0, count = element_count(tuples); i < count; ++i) {
    int64_t slice = i / per_batch;
    for (const int64_t size : indexed) slice = slice * size + checked_index(*index++, size);
    body(i, slice, slice_size);
  }
}

void infer_gather_nd(const Inference& rule) {
  if (TensorType selection = selection_of(rule); selection.ranked)
    rule.set_shape(0, std::move(selection.shape));
}

void evaluate_gather_nd(const Evaluation& call) {
  const int64_t size = dtype_size(call.input(0).dtype());
  for_each_slice(call, [&](int64_t i, int64_t slice, int64_t count) {
    const int64_t bytes = count * size;
    copy_slice(call.output(0).as<std::byte>() + i * bytes, call.input(0).as<std::byte>() + slice * bytes,
               bytes);
  });
}

// Null when updates replace what is there.
Combiner reduction_of(const Node& node, DType dtype) {
  const Combiner combiners[] = {nullptr, combiner_for<Plus>(dtype), combiner_for<Times>(dtype),
                                combiner_for<Larger>(dtype), combiner_for<Smaller>(dtype)};
  return combiners[choice_of(node, "reduction", {"none", "add", "mul", "max", "min"})];
}

// Makes the output a copy of the data, and then merges updates into it.
class Scatter {
 public:
  Scatter(const Evaluation& call, const TensorRef& updates)
      : dtype_(updates.dtype()),
        size_(dtype_size(dtype_)),
        combiner_(reduction_of(call.node, dtype_)),
        updates_(updates.as<std::byte>()),
        output_(call.output(0).as<std::byte>()) {
    std::memcpy(output_, call.input(0).data, call.output(0).bytes());
  }

  void merge(int64_t from, int64_t to, int64_t count) const {
    if (!combiner_) return copy_slice(output_ + to * size_, updates_ + from * size_, count * size_);
    const DType wide = wide_dtype(dtype_);
    alignas(double) std::byte old[kChunk * sizeof(double)];
    alignas(double) std::byte update[kChunk * sizeof(double)];
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t run = std::min(kChunk, count - done);
      convert(dtype_, output_ + (to + done) * size_, wide, old, run);
      convert(dtype_, updates_ + (from + done) * size_, wide, update, run);
      combiner_(old, update, run);
      convert(wide, old, dtype_, output_ + (to + done) * size_, run);
    }
  }

 private:
  DType dtype_;
  int64_t size_;
  Combiner combiner_;
  const std::byte* updates_;
  std::byte* output_;
};

void infer_scatter(const Inference& rule, const TensorType& selection) {
  rule.require_same_dtype({0, 2});
  if (reduction_of(rule.node, rule.dtype(0))) require_kind(rule, 0, kOrdered);
  if (!shapes_agree(selection, rule.type(2)))
    invalid("{} must have the shape {}", rule.mention(2), selection.shape);
  if (rule.type(0).ranked) rule.set_shape(0, rule.shape(0));
}

void infer_scatter_elements(const Inference& rule) {
  check_element_indices(rule);
  infer_scatter(rule, rule.type(1));
}

void evaluate_scatter_elements(const Evaluation& call) {
  const Scatter scatter(call, call.input(2));
  for_each_element(call, [&](int64_t i, int64_t at) { scatter.merge(i, at, 1); });
}

void evaluate_scatter_nd(const Evaluation& call) {
  const Scatter scatter(call, call.input(2));
  for_each_slice(
      call, [&](int64_t i, int64_t slice, int64_t count) { scatter.merge(i * count, slice * count, count); });
}

bool is_circular(const Node& node) { return choice_of(node, "mode", {"linear", "circular"}) == 1; }

void infer_tensor_scatter(const Inference& rule) {
  is_circular(rule.node);
  rule.require_same_dtype({0, 1});
  require_kind(rule, 2, kIntegers);
  if (!rule.type(0).ranked) return;
  rule.set_shape(0, rule.shape(0));
  const int axis = normalize_axis(rule.node.integer("axis"), rule.rank(0));
  require(axis > 0, "the sequence axis can't be the batch axis");
  TensorType update = rule.type(0);
  const int64_t room = std::exchange(update.shape[axis], kUnknown);
  if (!shapes_agree(update, rule.type(1)) ||
      (rule.type(1).ranked && room != kUnknown && rule.shape(1)[axis] > room)) {
    invalid("{} doesn't fit {}", rule.mention(1), rule.mention(0));
  }
  if (rule.has(2) && !sizes_agree(rule.type(2).count(), rule.shape(0)[0])) {
    invalid("{} must have one index per batch row", rule.mention(2));
  }
}

void evaluate_tensor_scatter(const Evaluation& call) {
  const TensorRef cache = call.input(0);
  const int axis = normalize_axis(call.node.integer("axis"), cache.rank());
  const AroundAxis around(cache.shape(), axis);
  const int64_t length = call.input(1).shape()[axis];
  const int64_t* starts = call.input(2) ? indices_of(call.input(2), call.scratch).data() : nullptr;
  const bool circular = is_circular(call.node);
  const Scatter scatter(call, call.input(1));
  for (int64_t outer = 0; length > 0 && outer < around.outer; ++outer) {
    int64_t start = starts ? starts[outer / (around.outer / cache.shape()[0])] : 0;
    if (circular) {
      start = checked_index(start % around.length, around.length);
    } else if (start < 0 || start > around.length - length) {
      fail(Fault::kInvalidInput, "{} rows at index {} don't fit a cache of {}", length, start, around.length);
    }
    const int64_t head = std::min(length, around.length - start);
    const int64_t from = outer * length;
    const int64_t to = outer * around.length;
    scatter.merge(from * around.inner, (to + start) * around.inner, head * around.inner);
    scatter.merge((from + head) * around.inner, to * around.inner, (length - head) * around.inner);
  }
}

constexpr OpDef kIndexingOps[] = {
    {.op = Op::kGather,
     .summary =
         "As in ONNX. The first `batch_dims` axes of the data and the indices are matched, as in TFLite.",
     .inputs = {2, 2},
     .attributes = "axis:int batch_dims:int",
     .flags = kMovesData,
     .infer = infer_gather,
     .evaluate = evaluate_gather},
    {.op = Op::kGatherElements,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "axis:int",
     .flags = kMovesData,
     .infer = infer_gather_elements,
     .evaluate = evaluate_gather_elements},
    {.op = Op::kGatherND,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "batch_dims:int",
     .flags = kMovesData,
     .infer = infer_gather_nd,
     .evaluate = evaluate_gather_nd},
    {.op = Op::kScatterElements,
     .summary = "As in ONNX.",
     .inputs = {3, 3},
     .attributes = "axis:int reduction:string",
     .flags = kWidensQuantized,
     .infer = infer_scatter_elements,
     .evaluate = evaluate_scatter_elements},
    {.op = Op::kScatterND,
     .summary = "As in ONNX.",
     .inputs = {3, 3},
     .attributes = "reduction:string",
     .flags = kWidensQuantized,
     .infer = [](const Inference& rule) { infer_scatter(rule, selection_of(rule)); },
     .evaluate = evaluate_scatter_nd},
    {.op = Op::kTensorScatter,
     .summary = "As in ONNX.",
     .inputs = {2, 3},
     .attributes = "axis:int=-2 mode:string",
     .flags = kWidensQuantized,
     .infer = infer_tensor_scatter,
     .evaluate = evaluate_tensor_scatter},
};

}  // namespace

std::span<const OpDef> indexing_ops() { return kIndexingOps; }

}  // namespace marquet
