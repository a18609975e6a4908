#include "graph/derived_constants.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "base/dims.hpp"
#include "base/os/locks.hpp"
#include "graph/convert.hpp"
#include "graph/layout.hpp"
#include "graph/stored_bytes.hpp"

namespace marquet {
namespace {

// Restoring goes through every copy in a line of them, and recurses as deep.
constexpr int kMostDerivations = 4;

bool gives_way_to_copy(const Constant& source) {
  return source.can_release() && source.stored()->origin().derivations < kMostDerivations;
}

std::shared_ptr<const StoredBytes> stored_copy(const Constant& source, Tensor copy) {
  const int derivations = source.stored() ? source.stored()->origin().derivations : 0;
  const int64_t size = copy.bytes();
  source.drop_pages();
  return std::make_shared<StoredBytes>(StoredBytes::held(std::move(copy)), size,
                                       StoredBytes::Origin{.derivations = derivations + 1});
}

// What a scaled weight lacks to tell the original. Undoing the scaling gives that to within one unit in the
// last place, so its two lowest bits settle which. That fails where the product leaves the normal range.
class ScalingResidue {
 public:
  explicit ScalingResidue(int64_t count) : low_bits_((count + kPerByte - 1) / kPerByte) {}

  // `first` is a multiple of four, and the lists are filled up to one.
  void note(int64_t first, int64_t count, const float* weights, const float* products) {
    for (int64_t i = 0; i < count; i += kPerByte) {
      uint32_t bits = 0;
      for (int64_t j = 0; j < kPerByte; ++j)
        bits |= (std::bit_cast<uint32_t>(weights[i + j]) & kMask) << 2 * j;
      low_bits_[(first + i) / kPerByte] = static_cast<uint8_t>(bits);
    }
    for (int64_t i = 0; i < count; ++i) {
      if (is_well_inside(products[i]) && is_well_inside(weights[i])) continue;
      const auto bits = std::bit_cast<uint32_t>(weights[i]);
      const bool stays_zero = bits == 0 && products[i] == 0;
      if (!stays_zero) exceptions_.emplace_back(first + i, bits);
    }
  }

  bool is_small() const { return exceptions_.size() * sizeof(exceptions_[0]) <= low_bits_.size(); }

  // Turns products into weights, in place.
  void undo(const Scaling& scaling, std::span<float> numbers) const {
    for (int64_t first = 0; first < std::ssize(numbers); first += scaling.run) {
      const float factor = scaling.factor(first / scaling.run);
      for (int64_t i = first; i < first + scaling.run; ++i) {
        const auto near =
            std::bit_cast<uint32_t>(scaling.divides ? numbers[i] * factor : numbers[i] / factor);
        const uint32_t low = low_bits_[i / kPerByte] >> 2 * (i % kPerByte);
        numbers[i] = numbers[i] == 0 ? 0 : std::bit_cast<float>(near - 1 + ((low - near + 1) & kMask));
      }
    }
    for (const auto& [index, bits] : exceptions_) std::memcpy(&numbers[index], &bits, sizeof bits);
  }

 private:
  static constexpr int64_t kPerByte = 4;
  static constexpr uint32_t kMask = 3;

  static bool is_well_inside(float number) {
    using Range = std::numeric_limits<float>;
    return std::fabs(number) >= 2 * Range::min() && std::fabs(number) <= Range::max() / 2;
  }

  std::vector<uint8_t> low_bits_;
  std::vector<std::pair<int64_t, uint32_t>> exceptions_;
};

// The large transposed copies that exist. Programs that are made from one file, as its signatures are, get
// the same copy, and so the same packed weights.
class Transposes {
 public:
  static Transposes& all() {
    return *made_once([] { return std::make_unique<Transposes>(); });
  }

  std::shared_ptr<const StoredBytes> find(const std::string& key) {
    const BriefLock lock(this);
    const auto found = copies_.find(key);
    // The key holds the source's address, which another may have taken since.
    return found == copies_.end() || found->second.source.expired() ? nullptr : found->second.copy.lock();
  }

  void add(std::string key, const Constant& source, const std::shared_ptr<const StoredBytes>& copy) {
    const BriefLock lock(this);
    copies_[std::move(key)] = {source.stored(), copy};
    if (copies_.size() < 2 * living_) return;
    std::erase_if(copies_, [](const auto& entry) {
      return entry.second.source.expired() || entry.second.copy.expired();
    });
    living_ = copies_.size();
  }

 private:
  struct Entry {
    std::weak_ptr<const StoredBytes> source;
    std::weak_ptr<const StoredBytes> copy;
  };

  std::map<std::string, Entry> copies_;
  size_t living_ = 0;  // When the others were last dropped.
};

}  // namespace

ConstantPtr reshaped(const ConstantPtr& source, Shape shape) {
  if (source->shape() == shape) return source;
  const ConstantPtr flat = source->blocks() ? std::make_shared<Constant>(source->decode()) : source;
  return reinterpreted(flat, flat->dtype(), std::move(shape));
}

ConstantPtr reinterpreted(const ConstantPtr& source, DType dtype, Shape shape) {
  return std::make_shared<Constant>(dtype, std::move(shape), source->encoding(), source->stored());
}

bool widens_in_place(const Constant& source) {
  return source.dtype() == DType::kFloat32 || source.dtype() == DType::kFloat16 ||
         source.dtype() == DType::kBfloat16;
}

ConstantPtr widened(const ConstantPtr& source) {
  if (source->dtype() == DType::kFloat32) return source;
  if (widens_in_place(*source)) {
    const Encoding encoding = source->dtype() == DType::kFloat16 ? Encoding::kFloat16 : Encoding::kBfloat16;
    return std::make_shared<Constant>(DType::kFloat32, source->shape(), encoding, source->stored());
  }
  Tensor floats(DType::kFloat32, source->shape());
  ConstantReader(*source).read_floats(0, source->count(), floats.mutable_data<float>().data());
  return std::make_shared<Constant>(std::move(floats));
}

std::string identity_of(const Constant& constant) {
  std::string identity;
  const auto add = [&](auto number) {
    identity.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  add(constant.encoding());
  if (const Blocks* blocks = constant.blocks()) {
    add(blocks->axis);
    add(blocks->block_size);
    add(blocks->zero_point);
    add(blocks->zero_points != nullptr);
    for (const ConstantPtr& part : {blocks->codes, blocks->scales, blocks->zero_points}) {
      if (part) identity += identity_of(*part);
    }
    return identity;
  }
  add(reinterpret_cast<uintptr_t>(constant.stored().get()));
  add(constant.dtype());
  add(static_cast<uint8_t>(constant.shape().size()));
  for (const int64_t size : constant.shape()) add(size);
  return identity;
}

Shape shape_of_blocks(Shape shape, int64_t axis, int64_t block_size) {
  shape[axis] = shape[axis] / block_size + (shape[axis] % block_size != 0 ? 1 : 0);
  return shape;
}

ConstantPtr transposed(const ConstantPtr& source, std::span<const int64_t> order) {
  if (source->stored_bits() < 8) return transposed(std::make_shared<Constant>(source->decode()), order);
  const int64_t width = source->stored_bits() / 8;
  const Dims dense = row_major_strides(source->shape());
  Shape shape;
  Dims in_source;
  for (const int64_t axis : order) {
    shape.push_back(source->shape()[axis]);
    in_source.push_back(dense[axis]);
  }
  constexpr int64_t kLeastSharedBytes = 4096;
  const bool is_shared = source->count() * width >= kLeastSharedBytes;
  std::string key = identity_of(*source) + std::string(order.begin(), order.end());
  if (auto known = is_shared ? Transposes::all().find(key) : nullptr)
    return std::make_shared<Constant>(source->dtype(), std::move(shape), source->encoding(),
                                      std::move(known));
  Tensor copy(DType::kUint8, {source->count() * width});
  copy_strided(shape, width, ConstantReader(*source).stored(), in_source, copy.address(),
               row_major_strides(shape));
  std::shared_ptr<const StoredBytes> stored = stored_copy(*source, std::move(copy));
  if (is_shared) Transposes::all().add(std::move(key), *source, stored);
  if (gives_way_to_copy(*source)) {
    source->release([=](std::byte* target) {
      copy_strided(shape, width, stored->hold().get(), row_major_strides(shape), target, in_source);
    });
  }
  return std::make_shared<Constant>(source->dtype(), std::move(shape), source->encoding(), std::move(stored));
}

ConstantPtr scaled(const ConstantPtr& source, const Scaling& scaling) {
  constexpr int64_t kChunk = 1024;
  const int64_t count = source->count();
  const bool replaces = source->encoding() == Encoding::kPlain && gives_way_to_copy(*source);
  const auto residue = replaces ? std::make_shared<ScalingResidue>(count) : nullptr;
  Tensor copy(DType::kFloat32, source->shape());
  const ConstantReader reader(*source);
  float weights[kChunk] = {};
  int64_t run_index = 0;
  int64_t left_of_run = 0;
  float factor = 1;
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t length = std::min(kChunk, count - first);
    float* products = static_cast<float*>(copy.address()) + first;
    reader.read(first, length, weights);
    for (int64_t i = 0; i < length;) {
      if (left_of_run == 0) {
        factor = scaling.factor(run_index++);
        left_of_run = scaling.run;
      }
      const int64_t end = std::min(length, i + left_of_run);
      left_of_run -= end - i;
      if (scaling.divides) {
        for (; i < end; ++i) products[i] = weights[i] / factor;
      } else {
        for (; i < end; ++i) products[i] = weights[i] * factor;
      }
    }
    if (residue) residue->note(first, length, weights, products);
  }
  std::shared_ptr<const StoredBytes> stored = stored_copy(*source, std::move(copy));
  if (residue && residue->is_small()) {
    source->release([=](std::byte* target) {
      std::memcpy(target, stored->hold().get(), stored->size());
      residue->undo(scaling, {reinterpret_cast<float*>(target), static_cast<size_t>(count)});
    });
  }
  return std::make_shared<Constant>(DType::kFloat32, source->shape(), Encoding::kPlain, std::move(stored));
}

}  // namespace marquet
