#pragma once

// The operands of a Conv or a MatMul as numbers, apart from their geometry.

#include <functional>
#include <optional>
#include <vector>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/matmul/integer_gemm.hpp"
#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {

// The real numbers of a constant, of which there are `count` or one for all. Zeros for kNone, and none for
// any other value.
std::optional<std::vector<double>> reals_by_filter(const Lowering& lowering, ValueId value, int64_t count);

// The bias of a float product: float32 as Parameter::vector takes it, or a quantised constant. None
// otherwise.
std::optional<Parameter> float_bias(Lowering& lowering, Step& step, ValueId value, int64_t count);

// A zero point that is known when the step is planned, or is one of its inputs.
struct ZeroPoint {
  int32_t value = 0;
  int index = -1;

  int32_t in(const Frame& frame, Storage storage) const;
};

// Where the filters lie in the row-major weights. A matrix's columns are filters of one tap.
struct FilterLayout {
  ConvShape shape;
  int filter_axis = -1;  // There is none for a vector.
  int64_t filter_stride = 0;
  int64_t channel_stride = 1;
};

// The factors of a product that integer kernels can do.
struct IntegerOperands {
  ValueId weights = kNone;
  FilterLayout layout;
  bool plain = false;  // MatMulInteger or ConvInteger, whose integers stand for themselves.
  DynamicRange dynamic_range = DynamicRange::kNone;
  QuantParams input{};  // As it is multiplied: int8 with a dynamic range.
  ZeroPoint input_zero_point{};
  Storage weight_storage = Storage::kInt8;
  std::vector<int32_t> weight_zero_points{};  // One, or one for each filter. Empty if it is an input.
  int weight_zero_point_index = -1;

  // Whether the input's quantisation is taken out of the sums at run time.
  bool corrects() const { return plain || dynamic_range != DynamicRange::kNone; }
};

// Adds to the step the zero points that are computed.
std::optional<IntegerOperands> read_integer_operands(const Lowering& lowering, Step& step, const Node& node,
                                                     const FilterLayout& layout);

// What `pack` makes of constant weights, once for each model and name. If it `keeps_order`, the packing is of
// these very filters, and so takes the place of the constant.
std::shared_ptr<const IntegerFilters> pack_integer_weights(Lowering& lowering, const Target& target,
                                                           const IntegerOperands& operands,
                                                           std::string_view name, const FilterPacker& pack,
                                                           bool keeps_order);

// The lists by filter that take an integer product's sums to its results.
class Requantizer {
 public:
  struct Sums {
    const IntegerFilters* filters = nullptr;  // Null for weights that each run packs.
    Storage multiplies = Storage::kInt16;     // What the input is turned into for the kernel.
    int64_t repeats = 1;  // How many times the lists repeat, as in a transposed convolution.
  };

  // None if a sum could pass 32 bits, or a scale is not finite. Adds to the step the scales that are
  // computed.
  static std::optional<Requantizer> make(const Lowering& lowering, const Target& target, Step& step,
                                         const ProductGroup& group, const IntegerOperands& operands,
                                         const QuantizedEpilogue& epilogue, const Sums& sums);

  // All but where the results go, and what is added to them there.
  IntegerCall call_in(const Frame& frame) const;
  // For weights that each run packs: writes the list of initial sums that goes with their sums.
  void write_initial(const Frame& frame, const int32_t* weight_sums, int32_t* initial) const;
  // The scratch in which an int32 bias is added to so many filters' initial sums. 0 if there is no such bias.
  int64_t biased_bytes(int64_t filters) const;
  // Adds it to those of the call, whose list starts at the first of `filters`.
  void add_bias(const Frame& frame, Interval filters, void* scratch, IntegerCall& call) const;
  int64_t list_size() const { return std::ssize(initial_); }

 private:
  bool read_scales(const Lowering& lowering, const Node& node, const IntegerOperands& operands,
                   std::span<const SumRange> ranges);
  bool is_bounded(std::span<const SumRange> ranges) const;
  void read_fused_scale(const Lowering& lowering, Step& step, const ProductGroup& group);

  const QuantizeKernels* kernels_ = nullptr;
  const GemmKernels* floats_ = nullptr;
  QuantizedEpilogue epilogue_;
  Storage input_storage_ = Storage::kUint8;
  ZeroPoint input_zero_point_;
  bool corrects_ = false;
  bool bounded_ = false;
  int32_t storage_shift_ = 0;
  const int32_t* weight_sums_ = nullptr;  // The filters outlive this.
  std::vector<int32_t> initial_;
  std::vector<float> scales_;  // None for int32 results.
  std::vector<float> shifts_;
  int bias_index_ = -1;  // Among the step's inputs.
  int64_t bias_stride_ = 0;
  Parameter common_scale_;
  Parameter filter_scales_;  // In place of `scales_`.
};

}  // namespace marquet::cpu
