#include "graph/constant.hpp"

#include <cstring>

#include "base/dims.hpp"
#include "base/os/locks.hpp"
#include "graph/dtype.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {

Constant::Constant(Tensor tensor)
    : dtype_(tensor.dtype()), encoding_(Encoding::kPlain), shape_(tensor.shape()), count_(tensor.count()) {
  const int64_t size = tensor.bytes();
  stored_ = std::make_shared<StoredBytes>(StoredBytes::held(std::move(tensor)), size, StoredBytes::Origin());
}

Constant::Constant(DType dtype, Shape shape, Encoding encoding, std::shared_ptr<const StoredBytes> stored)
    : dtype_(dtype),
      encoding_(encoding),
      shape_(std::move(shape)),
      count_(element_count(shape_)),
      stored_(std::move(stored)) {}

Constant::Constant(Blocks blocks)
    : dtype_(DType::kFloat32),
      encoding_(Encoding::kBlocks),
      shape_(blocks.codes->shape()),
      count_(blocks.codes->count()),
      blocks_(std::make_unique<const Blocks>(std::move(blocks))) {}

int Constant::stored_bits() const {
  switch (encoding_) {
    case Encoding::kPlain:
      return static_cast<int>(8 * dtype_size(dtype_));
    case Encoding::kPacked:
      return dtype_bits(dtype_);
    case Encoding::kFloat16:
    case Encoding::kBfloat16:
      return 16;
    case Encoding::kBlocks:
      break;
  }
  return 0;
}

Tensor Constant::decode() const {
  const Tensor* lasting = nullptr;
  if (const BriefLock lock(this); tensor_) lasting = tensor_.get();
  if (lasting != nullptr) return *lasting;
  const StoredBytes::Held held = stored_ ? stored_->hold() : nullptr;
  if (encoding_ == Encoding::kPlain && reinterpret_cast<uintptr_t>(held.get()) % dtype_size(dtype_) == 0) {
    return {TensorView(dtype_, static_cast<const void*>(held.get()), shape_), held};
  }
  Tensor plain(dtype_, shape_);
  ConstantReader(*this).read(0, count_, plain.address());
  drop_pages();
  return plain;
}

const std::byte* Constant::bytes() const {
  if (const std::byte* known = bytes_.load(std::memory_order_acquire)) return known;
  const std::byte* found = nullptr;
  if (encoding_ == Encoding::kPlain) {
    StoredBytes::Held held = stored_->hold();
    const BriefLock lock(this);
    if (!kept_) kept_.swap(held);
    found = kept_.get();
  } else {
    found = static_cast<const std::byte*>(tensor().address());
  }
  bytes_.store(found, std::memory_order_release);
  return found;
}

const Tensor& Constant::tensor() const {
  if (const BriefLock lock(this); tensor_) return *tensor_;
  auto plain = std::make_unique<const Tensor>(decode());
  // A copy that was made to align the bytes can stand in for them.
  if (encoding_ == Encoding::kPlain && can_release() && plain->address() != stored_->hold().get()) {
    release([copy = *plain](std::byte* target) { std::memcpy(target, copy.address(), copy.bytes()); });
  }
  const BriefLock lock(this);
  if (!tensor_) tensor_.swap(plain);
  return *tensor_;
}

void Constant::release(std::function<void(std::byte*)> restore) const {
  if (stored_) stored_->release(std::move(restore));
}

bool Constant::can_release() const { return stored_ && stored_->can_release(); }

void Constant::drop_pages() const {
  if (stored_) return stored_->drop_pages();
  for (const ConstantPtr& part : {blocks_->codes, blocks_->scales, blocks_->zero_points}) {
    if (part) part->drop_pages();
  }
}

}  // namespace marquet
