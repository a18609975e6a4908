#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "marquet/error.hpp"

namespace marquet {

// The numbers are ONNX's. Types narrower than a byte take one byte per element, sign-extended if signed.
enum class DType : uint8_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,  // Each element is a std::string_view. ONNX's operators take its bytes as UTF-8.
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kComplex64 = 14,
  kBfloat16 = 16,
  kFloat8E4M3Fn = 17,
  kFloat8E4M3Fnuz = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2Fnuz = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
  kMap = 254,       // Keys with their values.
  kSequence = 255,  // A list of tensors.
};

// NumPy's or ml_dtypes' name, such as "float32".
MARQUET_API const char* dtype_name(DType dtype);
// Bytes per element.
MARQUET_API int64_t dtype_size(DType dtype);

template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  constexpr bool kIsText = std::is_same_v<Plain, std::string_view>;
  static_assert(kIsText || (std::is_arithmetic_v<Plain> && sizeof(T) <= 8), "no DType matches this type");
  if (kIsText) return DType::kString;
  if (std::is_same_v<Plain, bool>) return DType::kBool;
  if (std::is_floating_point_v<Plain>) return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  constexpr bool kSigned = std::is_signed_v<Plain>;
  if (sizeof(T) == 1) return kSigned ? DType::kInt8 : DType::kUint8;
  if (sizeof(T) == 2) return kSigned ? DType::kInt16 : DType::kUint16;
  if (sizeof(T) == 4) return kSigned ? DType::kInt32 : DType::kUint32;
  return kSigned ? DType::kInt64 : DType::kUint64;
}

// A size per axis. Where a model's shapes are described, -1 is a size that is not fixed.
using Shape = std::vector<int64_t>;

// A stored integer q stands for (q - zero_point) * scale.
struct Quantization {
  // How real results become integers: to nearest with ties to even, or by TFLite's fixed-point multipliers.
  enum class Rounding : uint8_t { kOnnx, kTflite };

  // One of each, or one per index along `axis`. With a `block_size`, they are a row-major tensor of the
  // quantised tensor's shape, in which one entry serves that many neighbours along `axis`.
  std::vector<float> scales{};
  std::vector<int32_t> zero_points{};
  int64_t axis = 0;
  int64_t block_size = 0;
  Rounding rounding = Rounding::kOnnx;

  bool operator==(const Quantization&) const = default;
};

class Storage;
class Tensor;
struct Members;

// A tensor in memory that someone else owns. One that is copied from a Tensor keeps that memory alive too.
// The default one stands for an optional with no value.
class MARQUET_API TensorView {
 public:
  TensorView() = default;
  // `strides` count elements and are not negative; none means row-major. A view of const data is read-only.
  TensorView(DType dtype, void* data, Shape shape, Shape strides = {});
  TensorView(DType dtype, const void* data, Shape shape, Shape strides = {});
  // A view of a vector, array or span, whose size must match the shape.
  template <class Range>
    requires requires(Range& range) { std::span(range); }
  TensorView(Range& elements, Shape shape)
      : TensorView(dtype_of<std::remove_pointer_t<decltype(std::data(elements))>>(), std::data(elements),
                   std::move(shape)) {
    expect_count(static_cast<int64_t>(std::size(elements)));
  }
  template <class T>
  TensorView(std::span<T> elements, Shape shape)
      : TensorView(dtype_of<T>(), elements.data(), std::move(shape)) {
    expect_count(static_cast<int64_t>(elements.size()));
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  // Empty when the tensor is row-major and dense.
  const Shape& strides() const { return strides_; }
  int64_t count() const { return count_; }
  int64_t bytes() const { return count_ * dtype_size(dtype_); }
  bool has_value() const { return dtype_ != DType::kUndefined; }
  bool writable() const { return writable_; }
  // Null for memory that the CPU can't address.
  void* address() const { return data_; }
  // What keeps the memory alive. Null if that is left to the caller.
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The elements of a row-major tensor of T. Throws InvalidInput for another type or layout.
  template <class T>
  std::span<const T> data() const {
    expect_elements(dtype_of<T>(), false);
    return {static_cast<const T*>(data_), static_cast<size_t>(count_)};
  }
  template <class T>
  std::span<T> mutable_data() const {
    expect_elements(dtype_of<T>(), true);
    return {static_cast<T*>(data_), static_cast<size_t>(count_)};
  }

  // The members of a sequence.
  const std::vector<Tensor>& items() const;
  // Of a map: see Tensor::map().
  const Tensor& keys() const;
  const Tensor& values() const;

  // The file descriptor behind the memory, or -1, and where in it the tensor starts.
  int descriptor() const { return descriptor_; }
  int64_t descriptor_offset() const { return storage_offset_; }
  // A view of some of this tensor's memory, with the descriptor behind it.
  TensorView part(TensorView view) const;

 private:
  friend class Storage;
  friend class Tensor;
  friend struct Members;
  void expect_count(int64_t count) const;
  void expect_elements(DType dtype, bool writing) const;

  DType dtype_ = DType::kUndefined;
  bool writable_ = false;
  int descriptor_ = -1;
  int64_t storage_offset_ = 0;
  int64_t count_ = 0;
  void* data_ = nullptr;
  Shape shape_;
  Shape strides_;
  std::shared_ptr<Members> members_;  // Of a sequence or a map.
  std::shared_ptr<const void> owner_;
  std::shared_ptr<Storage> storage_;  // A descriptor or a device's buffer. Null for plain memory.
};

// A tensor that keeps its memory alive. Copies share it.
class MARQUET_API Tensor : public TensorView {
 public:
  Tensor() = default;
  // Uninitialised memory, or empty strings. `order` lists the axes from outermost to innermost in memory;
  // none is row-major.
  Tensor(DType dtype, Shape shape, const std::vector<int>& order = {});
  // Memory that stays valid while `owner` lives. With a null one, the view's own stays.
  Tensor(TensorView view, std::shared_ptr<const void> owner);

  // A row-major copy. That of strings has its own characters.
  static Tensor copy_of(const TensorView& view);
  // Copies the characters.
  static Tensor strings(const std::vector<std::string>& texts, Shape shape);
  static Tensor sequence(std::vector<Tensor> items);
  // `keys` is a vector of strings or int64. With a vector of `values`, this is one map. With a matrix, it is
  // a list of maps that have the same keys, one for each row, as ZipMap gives.
  static Tensor map(Tensor keys, Tensor values);
  // A dma-buf, memfd or file, which each backend imports once for as long as the tensor or a part of it
  // lives. The descriptor is duplicated, and mapped if it can be. A run brackets its own use of a dma-buf's
  // mapping with DMA_BUF_IOCTL_SYNC; the caller brackets the caller's.
  static Tensor from_descriptor(int descriptor, DType dtype, Shape shape, int64_t offset = 0);
};

// What is known of a model's tensor before a run.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kUndefined;
  bool has_shape = true;  // False when even the rank is open.
  Shape shape;
  std::vector<std::string> axis_names;  // One per axis, empty where the file gives none.
  Quantization quantization;            // No scales when the tensor is not quantised.
  // Of a sequence's tensors or a map's values, and of a map's keys, where the model tells.
  DType item_dtype = DType::kUndefined;
  DType key_dtype = DType::kUndefined;
  // The names of the classes that it scores or numbers, if the model's file has them.
  std::vector<std::string> labels{};
};

}  // namespace marquet
