#include "marquet/tensor.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/message.hpp"
#include "base/scratch.hpp"
#include "graph/layout.hpp"

namespace marquet {
namespace {

struct MappedDescriptor {
  int descriptor = -1;
  void* address = MAP_FAILED;
  size_t bytes = 0;

  ~MappedDescriptor() {
    if (address != MAP_FAILED) munmap(address, bytes);
    if (descriptor >= 0) close(descriptor);
  }
};

[[noreturn]] void refuse_descriptor(int descriptor) {
  fail(Fault::kInvalidInput, "descriptor ", descriptor,
       " can't be mapped: ", std::generic_category().message(errno));
}

bool has_negative(const Shape& values) {
  return std::any_of(values.begin(), values.end(), [](int64_t value) { return value < 0; });
}

int64_t checked_bytes(DType dtype, const Shape& shape) {
  if (dtype_size(dtype) == 0) fail(Fault::kInvalidInput, "a tensor's elements can't have type ", dtype);
  if (shape.size() > kMaxRank) throw_rank_exceeded();
  if (has_negative(shape)) fail(Fault::kInvalidInput, "a tensor's shape ", shape, " has a negative size");
  return checked_mul(element_count(shape), dtype_size(dtype));
}

}  // namespace

TensorView::TensorView(DType dtype, void* data, Shape shape, Shape strides)
    : dtype_(dtype), writable_(true), data_(data), shape_(std::move(shape)), strides_(std::move(strides)) {
  count_ = checked_bytes(dtype, shape_) / dtype_size(dtype);
  if (data == nullptr && count_ > 0) fail(Fault::kInvalidInput, "a tensor of shape ", shape_, " has no data");
  if (strides_.empty()) return;
  if (strides_.size() != shape_.size() || has_negative(strides_)) {
    fail(Fault::kInvalidInput, "a tensor of shape ", shape_, " needs one stride per axis, and none negative");
  }
  checked_mul(extent_of(shape_, strides_), 2 * dtype_size(dtype));
  if (strides_fit(shape_, strides_, {}, 0)) strides_.clear();
}

TensorView::TensorView(DType dtype, const void* data, Shape shape, Shape strides)
    : TensorView(dtype, const_cast<void*>(data), std::move(shape), std::move(strides)) {
  writable_ = false;
}

void TensorView::expect_count(int64_t count) const {
  if (count != count_) {
    fail(Fault::kInvalidInput, "shape ", shape_, " has ", count_, " elements, but the buffer has ", count);
  }
}

void TensorView::expect_elements(DType dtype, bool writing) const {
  if (dtype != dtype_) fail(Fault::kInvalidInput, "the tensor holds ", dtype_, ", not ", dtype);
  if (!strides_.empty())
    fail(Fault::kInvalidInput, "the tensor is not row-major: use address() and strides()");
  if (writing && !writable_) fail(Fault::kInvalidInput, "the tensor is read-only");
}

const std::vector<Tensor>& TensorView::items() const {
  if (!items_) fail(Fault::kInvalidInput, "a sequence is needed, but the value has type ", dtype_);
  return *items_;
}

Tensor::Tensor(DType dtype, Shape shape, const std::vector<int>& order) {
  const int64_t size = checked_bytes(dtype, shape);
  Shape layout;
  if (!order.empty()) {
    const Shape axes(order.begin(), order.end());
    Shape sorted = axes;
    std::sort(sorted.begin(), sorted.end());
    if (axes.size() != shape.size() || sorted.front() != 0 || sorted.back() != std::ssize(shape) - 1 ||
        std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
      fail(Fault::kInvalidInput, "the order must name each axis of shape ", shape, " once");
    }
    const Dims dense = dense_strides(shape, Order(axes));
    layout.assign(dense.begin(), dense.end());
  }
  std::shared_ptr<void> memory = allocate_aligned(size);
  TensorView::operator=(TensorView(dtype, memory.get(), std::move(shape), std::move(layout)));
  owner_ = std::move(memory);
}

Tensor::Tensor(TensorView view, std::shared_ptr<const void> owner)
    : TensorView(std::move(view)), owner_(std::move(owner)) {}

Tensor Tensor::copy_of(const TensorView& view) {
  if (!view.has_value()) return {};
  if (view.dtype() == DType::kSequence) {
    std::vector<Tensor> items;
    items.reserve(view.items().size());
    for (const Tensor& item : view.items()) items.push_back(copy_of(item));
    return sequence(std::move(items));
  }
  Tensor copy(view.dtype(), view.shape());
  const Dims dense = row_major_strides(view.shape());
  copy_strided(view.shape(), dtype_size(view.dtype()), view.address(),
               view.strides().empty() ? dense : Dims(view.strides()), copy.address(), dense);
  return copy;
}

Tensor Tensor::sequence(std::vector<Tensor> items) {
  for (const Tensor& item : items) {
    if (dtype_size(item.dtype()) == 0 || item.dtype() != items.front().dtype()) {
      fail(Fault::kInvalidInput, "a sequence holds tensors of one type, not ", items.front().dtype(), " and ",
           item.dtype());
    }
  }
  Tensor list;
  list.dtype_ = DType::kSequence;
  list.items_ = std::make_shared<const std::vector<Tensor>>(std::move(items));
  return list;
}

Tensor Tensor::from_descriptor(int descriptor, DType dtype, Shape shape, int64_t offset) {
  const int64_t end = checked_add(offset, checked_bytes(dtype, shape));
  struct stat status{};
  if (fstat(descriptor, &status) != 0) refuse_descriptor(descriptor);
  if (offset < 0 || end > status.st_size) {
    fail(Fault::kInvalidInput, "descriptor ", descriptor, " holds ", status.st_size,
         " bytes, but the tensor lies from ", offset, " to ", end);
  }
  const auto mapping = std::make_shared<MappedDescriptor>();
  mapping->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (mapping->descriptor < 0) refuse_descriptor(descriptor);
  const bool may_write = (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR;
  mapping->bytes = std::max<int64_t>(end, 1);
  mapping->address =
      mmap(nullptr, mapping->bytes, PROT_READ | (may_write ? PROT_WRITE : 0), MAP_SHARED, descriptor, 0);
  if (mapping->address == MAP_FAILED) refuse_descriptor(descriptor);
  Tensor tensor(TensorView(dtype, static_cast<std::byte*>(mapping->address) + offset, std::move(shape)),
                mapping);
  tensor.writable_ = may_write;
  tensor.descriptor_ = mapping->descriptor;
  tensor.descriptor_offset_ = offset;
  return tensor;
}

}  // namespace marquet
