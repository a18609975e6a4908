#include "marquet/buffer.hpp"

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "graph/overlap.hpp"
#include "graph/views.hpp"
#include "runtime/abandoned_runs.hpp"
#include "runtime/device_tensor.hpp"
#include "runtime/hazards.hpp"

namespace marquet {
namespace {

void copy_checked(const TensorView& from, const TensorView& to) {
  checked_bytes(from.dtype(), from.shape());
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    fail(Fault::kInvalidInput, "a tensor of {} {} can't be copied to one of {} {}", from.dtype(),
         from.shape(), to.dtype(), to.shape());
  }
  if (!to.writable()) fail(Fault::kInvalidInput, "the tensor is read-only");
  const TensorView* const both[] = {&from, &to};
  Interruption::during("the copy", 0, {}, [&] {
    const Binding read{"", from};
    const Binding written{"", to};
    await_conflicts({&read, 1}, {&written, 1});
    await_abandoned_writes(both);
  });
  if (may_overlap(from, to)) return copy_tensor(Tensor::copy_of(from), to);
  copy_tensor(from, to);
}

}  // namespace

Buffer::Buffer(const TensorView& tensor) : Tensor(Storage::adopt(tensor)) {}

std::string Buffer::memory() const {
  if (descriptor() >= 0) return "descriptor";
  const DeviceStorage* device = DeviceStorage::of(*this);
  return (device ? device->kind() : *host_memory()).traits.id;
}

Tensor Buffer::read() const {
  Tensor copy(dtype(), shape());
  read(copy);
  return copy;
}

void Buffer::read(const TensorView& to) const { copy_checked(*this, to); }
void Buffer::write(const TensorView& from) const { copy_checked(from, *this); }

Buffer Buffer::view(DType dtype, Shape shape, int64_t offset, Shape strides) const {
  if (!Storage::of(*this)) fail(Fault::kInvalidInput, "the buffer has no value");
  const Tensor part = Storage::view(*this, dtype, std::move(shape), std::move(strides), offset);
  if (offset < 0 || offset + extent_bytes(part) > extent_bytes(*this))
    fail(Fault::kInvalidInput, "the view doesn't lie within the tensor");
  return Buffer(part);
}

}  // namespace marquet
