#pragma once

// The immutable, row-major elements of a constant value. Most lie in the bytes of the model's file, in the
// file's encoding. There are three ways to read them:
//
//   ConstantReader       Any range, decoded as it is read. For packers and for tables.
//   decode()             All of them, for as long as the result is kept.
//   bytes(), tensor()    All of them, for as long as the constant lives. For small constants, and for kernels
//                        that read plain elements where they lie.

#include <atomic>
#include <functional>
#include <memory>

#include "marquet/tensor.hpp"

namespace marquet {

class Constant;
class StoredBytes;
using ConstantPtr = std::shared_ptr<const Constant>;

enum class Encoding : uint8_t {
  kPlain,     // As in a Tensor.
  kPacked,    // Elements narrower than a byte, lowest bits first, with no padding between rows.
  kFloat16,   // float32 elements, stored in 16 bits.
  kBfloat16,  // Likewise.
  kBlocks,    // float32 elements, stored as Blocks.
};

// Numbers that are quantised in blocks along one axis: each is (code - zero point) * scale.
struct Blocks {
  ConstantPtr codes{};  // Integers of at most 8 bits.
  // float32, finite and of any sign. They are row-major in the codes' shape with `axis` cut into blocks, of
  // which the last may be short.
  ConstantPtr scales{};
  ConstantPtr zero_points{};  // Likewise, of the codes' type. Null if all are `zero_point`.
  int32_t zero_point = 0;
  int axis = 0;
  int64_t block_size = 0;
};

// Thread-safe.
class Constant {
 public:
  explicit Constant(Tensor tensor);
  Constant(DType dtype, Shape shape, Encoding encoding, std::shared_ptr<const StoredBytes> stored);
  explicit Constant(Blocks blocks);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t count() const { return count_; }

  Encoding encoding() const { return encoding_; }
  // Null unless the encoding is kBlocks.
  const Blocks* blocks() const { return blocks_.get(); }
  // Null for kBlocks.
  const std::shared_ptr<const StoredBytes>& stored() const { return stored_; }
  // Of one element. 0 for kBlocks.
  int stored_bits() const;

  // Aligned for the element type. Shares the stored bytes if it can.
  Tensor decode() const;
  // With no promise of alignment: ONNX gives none.
  const std::byte* bytes() const;
  // Aligned for the element type.
  const Tensor& tensor() const;

  // Frees the stored bytes once nothing reads them. `restore` writes them again, bit for bit, from what it
  // owns, which must not include this constant. It may run on any thread, at any later time.
  void release(std::function<void(std::byte* stored)> restore) const;
  // Whether release() would do anything.
  bool can_release() const;
  // Gives back the pages of a mapped file, once the weights have been packed.
  void drop_pages() const;

 private:
  DType dtype_;
  Encoding encoding_;
  Shape shape_;
  int64_t count_;
  std::shared_ptr<const StoredBytes> stored_;
  std::unique_ptr<const Blocks> blocks_;
  // What bytes() and tensor() have given out.
  mutable std::atomic<const std::byte*> bytes_{nullptr};
  mutable std::shared_ptr<const std::byte> kept_;
  mutable std::unique_ptr<const Tensor> tensor_;
};

// Keeps a constant's stored bytes in memory while it lives, and may outlive the constant.
// Reading allocates nothing, and is safe from many threads at once.
class ConstantReader {
 public:
  explicit ConstantReader(const Constant& constant);

  // In the constant's encoding, with no promise of alignment. Null for kBlocks.
  const std::byte* stored() const { return stored_.get(); }
  // Elements [first, first + count) as a Tensor holds them.
  void read(int64_t first, int64_t count, void* target) const;
  // The same, converted to float32.
  void read_floats(int64_t first, int64_t count, float* target) const;

 private:
  class OfBlocks;

  DType dtype_;
  Encoding encoding_;
  std::shared_ptr<const std::byte> stored_;
  std::shared_ptr<const OfBlocks> blocks_;
};

}  // namespace marquet
