// What a product does besides multiplying: its bias and scales, and its group's prologue and epilogue.

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "window.hpp"

namespace opencl {
namespace {

using Part = const marquet_fused_op*;
using Parts = Group::Parts;

// Null if there is none.
Part find(Parts parts, int32_t kind) {
  const auto found = std::ranges::find(parts, kind, &marquet_fused_op::kind);
  return found == parts.end() ? nullptr : *found;
}

Value operand_of(Parts parts, int32_t kind) {
  const Part part = find(parts, kind);
  return part == nullptr ? nullptr : part->operand;
}

// Of a constant that has an element for each channel, or one for all.
int32_t float_word(Value constant, int64_t channel) {
  return std::bit_cast<int32_t>(static_cast<float>(constant.real(channel % constant.count())));
}

// Zeros stand for a constant that is absent. Kernels read whole vectors, so there are some to spare.
int append_floats(Table& table, Value constant, int64_t channels) {
  const int start = extend(table, channels + PANEL_COLUMNS);
  for (int64_t channel = 0; constant != nullptr && channel < channels; ++channel)
    table[start + channel] = float_word(constant, channel);
  return start;
}

// In units of the sums. TFLite takes a quantised bias to be in them, whatever its scale says.
int integer_bias(Value bias, int64_t channel, double unit, bool tflite) {
  if (const marquet_quantization* scaling = bias->quantization) {
    const double own_unit = scaling->scales[channel % scaling->count];
    if (tflite || std::abs(own_unit / unit - 1) < 1e-6) unit = own_unit;
  }
  const double sum = std::nearbyint(bias.real(channel) / unit);
  need(std::abs(sum) <= INT_MAX, "the bias passes 32 bits");
  return static_cast<int>(sum);
}

// Of a constant of plain bytes, or 0 if it is absent.
int zero_point_at(Value zero_points, int64_t channel) {
  if (zero_points == nullptr) return 0;
  const int64_t index = channel % zero_points.count();
  return zero_points->dtype == kInt8 ? int{zero_points.element<int8_t>(index)}
                                     : int{zero_points.element<uint8_t>(index)};
}

Range range_of(Part clamp, int dtype) {
  if (clamp != nullptr) return {.low = clamp->low, .high = clamp->high};
  return dtype == kInt8 ? Range{.low = INT8_MIN, .high = INT8_MAX} : Range{.low = 0, .high = UINT8_MAX};
}

class Fusion {
 public:
  Fusion(Step& step, Window& window, int64_t channels, int weights_axis)
      : step_(step), window_(window), node_(step.nodes[0]), channels_(channels), weights_axis_(weights_axis) {
    step.values[kA] = node_->inputs[0];
    if (const Group group = step.lowering.group(node_)) {
      step.values[kA] = group->input;
      prologue_ = group.prologue();
      epilogue_ = group.epilogue();
    }
    bias_ = takes_zero_points(node_) ? nullptr : node_.input(2);
    if (bias_ == nullptr) bias_ = operand_of(epilogue_, MARQUET_FUSED_BIAS);
  }

  Table make() {
    if (multiplies_bytes(node_)) {
      take_bytes();
    } else {
      step_.values[kC] = bias_;
    }
    if (!prologue_.empty()) take_prologue();
    if (window_.requantized.scale != 0) {
      take_integer_parts();
    } else {
      take_real_parts();
    }
    step_.describe(window_.formats);
    if (takes_zero_points(node_) && step_.values[kF] == nullptr)
      window_.formats[kA].zero_point = zero_point_at(node_.input(2), 0);
    return std::move(table_);
  }

 private:
  int32_t& entry(int64_t row, int64_t channel) { return table_[row * window_.table_width + channel]; }

  void take_bytes() {
    constexpr int64_t kMostTerms = INT_MAX / (255 * 255);
    need(int64_t{window_.depth} * window_.window[1] * window_.window[2] * window_.window[3] <= kMostTerms,
         "the sums may pass 32 bits");
    need(bias_ == nullptr || is_by_channel(bias_), "the bias must be per output channel");
    // Kernels read whole vectors of it.
    window_.table_width = static_cast<int>(round_up(channels_ + PANEL_COLUMNS, 4));
    extend(table_, int64_t{kTableRows} * window_.table_width);
    if (takes_zero_points(node_)) {
      take_zero_points();
    } else {
      take_quantization();
    }
    for (int64_t channel = 0; channel < channels_; ++channel) {
      entry(kWeightZeroPoints, channel) -= byte_shift(node_->inputs[1]);
      if (bias_ != nullptr && window_.requantized.scale == 0)
        entry(kBiases, channel) = float_word(bias_, channel);
    }
  }

  // A group's bias always is. A node's own may vary along any axes.
  bool is_by_channel(Value bias) const {
    return find(epilogue_, MARQUET_FUSED_BIAS) != nullptr ||
           (bias.count() == channels_ && (channels_ == 1 || bias.shape().back() == channels_));
  }

  void take_zero_points() {
    if (const Value of_input = node_.input(2)) {
      need(of_input.count() == 1, "the input must have one zero point");
      if (!of_input.is_constant()) step_.values[kF] = of_input;
    }
    const Value of_weights = node_.input(3);
    need(of_weights == nullptr || of_weights.count() == 1 ||
             (of_weights->rank == 1 && of_weights.count() == channels_ &&
              weights_axis_ == (node_.is("ConvInteger") ? 0 : node_->inputs[1]->rank - 1)),
         "the weights' zero points must be per output channel");
    const Part scale = find(epilogue_, MARQUET_FUSED_SCALE);
    const Value factor = scale != nullptr ? scale->factor : nullptr;
    step_.values[kC] = operand_of(epilogue_, MARQUET_FUSED_SCALE);
    for (int64_t channel = 0; channel < channels_; ++channel) {
      entry(kWeightZeroPoints, channel) = zero_point_at(of_weights, channel);
      entry(kScales, channel) =
          factor != nullptr ? float_word(factor, channel) : std::bit_cast<int32_t>(1.0F);
    }
  }

  void take_quantization() {
    const Value weights = node_->inputs[1];
    need(weights.has_scales_along(weights_axis_) &&
             (weights.has_one_scale() || weights->quantization->count == channels_),
         "the weights' scales must be per output channel");
    const Format from = format_of(node_->inputs[0]);
    const Format to = window_.requantized = format_of(node_->outputs[0]);
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const auto [scale, zero_point] = weights.scale(channel);
      const double unit = double{from.scale} * scale;
      entry(kWeightZeroPoints, channel) = zero_point;
      entry(kScales, channel) =
          std::bit_cast<int32_t>(to.scale == 0 ? static_cast<float>(unit) : from.scale * scale / to.scale);
      if (to.scale == 0) continue;
      if (bias_ != nullptr) entry(kBiases, channel) = integer_bias(bias_, channel, unit, to.ties_away != 0);
      int shift = 0;
      int64_t multiplier = std::llround(std::frexp(unit / to.scale, &shift) * 0x1p31);
      if (multiplier > INT_MAX) {
        multiplier /= 2;
        ++shift;
      }
      need(shift <= 30, "the output's scale is too small");
      entry(kMultipliers, channel) = shift < -31 ? 0 : static_cast<int>(multiplier);
      entry(kShifts, channel) = std::max(shift, -31);
    }
  }

  void take_prologue() {
    const Value scale = operand_of(prologue_, MARQUET_FUSED_SCALE);
    if (scale->constant != nullptr) {
      window_.prologue_scales_at = append_floats(table_, scale, window_.depth);
    } else {
      step_.values[kF] = scale;
      step_.packed_axes[kF] = MARQUET_ALL_AXES;
    }
    window_.prologue_shifts_at =
        append_floats(table_, operand_of(prologue_, MARQUET_FUSED_BIAS), window_.depth);
    const Part clamp = find(prologue_, MARQUET_FUSED_ACTIVATION);
    window_.prologue =
        clamp != nullptr ? function_of(clamp) : Function{.code = kClip, .alpha = -INFINITY, .beta = INFINITY};
  }

  void take_real_parts() {
    step_.values[kD] = operand_of(epilogue_, MARQUET_FUSED_RESIDUAL);
    step_.values[kE] = operand_of(epilogue_, MARQUET_FUSED_LATE_RESIDUAL);
    const Part activation = find(epilogue_, MARQUET_FUSED_ACTIVATION);
    if (activation == nullptr) return;
    window_.activation = function_of(activation);
    if (activation->operand != nullptr)
      window_.slopes_at = append_floats(table_, activation->operand, channels_);
  }

  void take_integer_parts() {
    window_.range = range_of(find(epilogue_, MARQUET_FUSED_CLAMP), window_.requantized.dtype);
    if (const Part sum = find(epilogue_, MARQUET_FUSED_SUM)) {
      step_.values[kD] = sum->operand;
      window_.summed = format_of(sum->output);
      window_.summed_range = range_of(find(epilogue_, MARQUET_FUSED_SUM_CLAMP), window_.summed.dtype);
    }
    if (const Part lookup = find(epilogue_, MARQUET_FUSED_LOOKUP)) {
      constexpr int kEntries = UINT8_MAX + 1;
      window_.lookup_at = extend(table_, kEntries);
      std::copy_n(lookup->table, kEntries, table_.begin() + window_.lookup_at);
    }
  }

  Step& step_;
  Window& window_;
  Node node_;
  int64_t channels_;
  int weights_axis_;
  Parts prologue_;
  Parts epilogue_;
  Value bias_;
  Table table_;
};

}  // namespace

bool accepts_product(Group group) {
  const bool gives_bytes = group->nodes[0]->outputs[0]->quantization != nullptr;
  if (gives_bytes && !multiplies_bytes(group->nodes[0])) return false;
  format_of(group->output);
  return std::ranges::all_of(Group(group).epilogue(), [](Part part) {
    if (part->kind != MARQUET_FUSED_ACTIVATION) return part->kind <= MARQUET_FUSED_LOOKUP;
    return part->operand != nullptr || function_of(part).code != kIdentity;
  });
}

int extend(Table& table, int64_t words, int32_t fill) {
  const int64_t start = round_up(std::ssize(table), 4);
  need(start + words <= INT_MAX, "the step's table is too large");
  table.resize(start + words, fill);
  return static_cast<int>(start);
}

Table take_operands(Step& step, Window& window, int64_t channels, int weights_axis) {
  return Fusion(step, window, channels, weights_axis).make();
}

}  // namespace opencl
