#pragma once

// The structures of TFLite's C interface that a delegate meets, laid out as in its core/c/common.h. Fields
// are only ever added at their ends, and all of these are as old as TFLite 2.3 unless a comment says
// otherwise.

#include <cstddef>
#include <cstdint>
#include <span>

namespace marquet::delegate::abi {

struct Context;
struct Delegate;

using Status = int;
inline constexpr Status kOk = 0, kError = 1;

// Element types.
inline constexpr int kFloat32 = 1, kUint8 = 3, kString = 5, kBool = 6, kInt8 = 9, kResource = 14, kInt4 = 18;
// Where a tensor's memory comes from.
inline constexpr int kConstant = 1, kArena = 2, kDynamic = 4, kFolded = 5;
inline constexpr int kAffine = 1, kBlockwise = 2, kBlockwiseWithShape = 4;
inline constexpr int64_t kAllowDynamicTensors = 1;

// Operators.
inline constexpr int kDequantize = 6, kEmbeddingLookup = 7, kFullyConnected = 9, kCustom = 32,
                     kDelegated = 51, kIf = 118, kWhile = 119, kCallOnce = 129, kHashtable = 136,
                     kHashtableImport = 138, kVarHandle = 142, kRandomNormal = 146, kRandomUniform = 148,
                     kMultinomial = 149, kComposite = 206, kCase = 209;

// A count, which that many 4-byte elements follow. TFLite frees one with free().
template <class T>
struct Array {
  int size;
};
using IntArray = Array<int>;

template <class T>
std::span<const T> items(const Array<T>* array) {
  if (array == nullptr) return {};
  return {reinterpret_cast<const T*>(array + 1), static_cast<size_t>(array->size)};
}

struct AffineQuantization {
  Array<float>* scales;
  IntArray* zero_points;
  int32_t axis;
};

struct BlockwiseQuantization {
  int32_t scales;  // Tensor indices.
  int32_t zero_points;
  int32_t block_size;
  // Only for kBlockwiseWithShape.
  int32_t axis;
  IntArray* block_shape;
};

struct SparseLevel {
  int format;
  int dense_size;
  IntArray* segments;
  IntArray* indices;
};

struct Sparsity {
  IntArray* traversal_order;
  IntArray* block_map;
  SparseLevel* levels;
  int level_count;
};

// The model's file, as in TFLite's allocation.h.
class Allocation {
 public:
  virtual ~Allocation() = default;
  virtual const void* base() const = 0;
  virtual size_t bytes() const = 0;
};

struct Tensor {
  int type;
  void* data;
  IntArray* dims;
  float scale;
  int32_t zero_point;
  int allocation_type;
  size_t bytes;
  const void* allocation;  // A constant's Allocation, or null.
  const char* name;
  Delegate* delegate;
  int buffer_handle;
  bool data_is_stale;
  bool is_variable;
  struct {
    int type;
    void* parameters;
  } quantization;
  Sparsity* sparsity;
  const IntArray* dims_signature;
};

// TFLite's own has more fields.
struct Node {
  IntArray* inputs;
  IntArray* outputs;
  IntArray* intermediates;
  IntArray* temporaries;
  void* user_data;
  void* builtin_data;
  const void* custom_data;
  int custom_data_size;
};

// TFLite takes ours by value, and reads as much of it as its own has.
struct Registration {
  void* (*init)(Context*, const char* buffer, size_t length);
  void (*free)(Context*, void* user_data);
  Status (*prepare)(Context*, Node*);
  Status (*invoke)(Context*, Node*);
  const char* (*profiling_string)(const Context*, const Node*);
  int32_t builtin_code;
  const char* custom_name;
  int version;
  void* newer_fields[16];  // Zeros in ours, and never read in TFLite's.
};

struct Delegate {
  void* data;
  Status (*prepare)(Context*, Delegate*);
  void* copy_from_buffer_handle;
  void* copy_to_buffer_handle;
  void (*free_buffer_handle)(Context*, Delegate*, int* handle);
  int64_t flags;
  void* newer_fields[8];
};

struct DelegateParams {
  Delegate* delegate;
  IntArray* nodes;
  IntArray* inputs;
  IntArray* outputs;
};

// One subgraph.
struct Context {
  size_t tensor_count;
  Status (*get_execution_plan)(Context*, IntArray** plan);
  Tensor* tensors;
  void* subgraph;
  Status (*resize_tensor)(Context*, Tensor*, IntArray* taken_dims);
  void (*report_error)(Context*, const char* format, ...);
  Status (*add_tensors)(Context*, int count, int* first);
  Status (*get_node)(Context*, int index, Node**, Registration**);
  Status (*replace_nodes)(Context*, Registration, const IntArray* nodes, Delegate*);
  int recommended_threads;
  void* external_context_functions[2];
  bool allows_float16;
  void* profiler;
  void* microcontroller_functions[5];
  Status (*preview_partitions)(Context*, const IntArray* nodes, DelegateParams** partitions, int* count);
  // Older runtimes end here or soon after: ask has_subgraph_access() first.
  void* tensor_and_metadata_functions[3];
  Status (*acquire_subgraph)(Context*, int index, Context** acquired);
  Status (*release_subgraph)(Context*, int index);
};

}  // namespace marquet::delegate::abi
