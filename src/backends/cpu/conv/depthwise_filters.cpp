#include "backends/cpu/conv/depthwise_filters.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/conv/tap_groups.hpp"

// The packing starts with a byte for each of the wide form's blocks, which is set where one of the byte
// form's starts instead. The blocks' weights follow from the next cache line on.

namespace marquet::cpu {
namespace {

int64_t header_bytes(const IntegerDepthwiseKernels& kernels, const ConvShape& shape) {
  return round_up(divide_up(shape.filters, kernels.wide.channels), kScratchBytes);
}

// By filter and tap.
std::vector<int16_t> read_weights(const ConvShape& shape, const FilterSource& source,
                                  IntegerFilters& filters) {
  std::vector<int16_t> weights(shape.filters * shape.taps());
  int16_t* to = weights.data();
  filters.reserve_sums(shape.filters);
  for (int64_t filter = 0; filter < shape.filters; ++filter) {
    const int32_t zero_point = source.zero_point(filter);
    int64_t sum = 0;
    int64_t total = 0;
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const uint8_t byte = source.data[filter * source.filter_stride + tap * source.tap_stride];
      const int weight = (source.is_signed ? int{static_cast<int8_t>(byte)} : byte) - zero_point;
      *to++ = static_cast<int16_t>(weight);
      sum += weight;
      total += std::abs(weight);
    }
    filters.set_sums(filter, sum, total);
  }
  return weights;
}

// A last block overlaps the one before, if there is one.
int64_t block_start(const ConvShape& shape, const DepthwiseForm& form, int64_t channel) {
  return std::max<int64_t>(std::min(channel, shape.filters - form.channels), 0);
}

// Into zeros.
template <class T>
void pack_block(const IntegerDepthwiseKernels& kernels, const DepthwiseForm& form, const ConvShape& shape,
                std::span<const TapGroup> groups, const int16_t* weights, T* to) {
  const int64_t piece = form.channels / kernels.lanes * 4;
  for (int64_t c = 0; c < std::min<int64_t>(form.channels, shape.filters); ++c, weights += shape.taps()) {
    T* step = to + (c % piece / 4 * kernels.lanes + c / piece * 4 + c % 4) * form.unit;
    for (const TapGroup& group : groups) {
      for (int64_t x = std::max<int64_t>(-group.column, 0); x < group.columns; ++x) {
        for (int64_t y = 0; y < group.rows; ++y)
          step[x * group.rows + y] =
              static_cast<T>(weights[(group.row + y) * shape.x.kernel + group.column + x]);
      }
      step += int64_t{form.channels} * form.unit;
    }
  }
}

// Without their weights.
std::vector<DepthwisePart> read_header(const IntegerDepthwiseKernels& kernels, const ConvShape& shape,
                                       const uint8_t* header) {
  std::vector<DepthwisePart> parts;
  for (int64_t channel = 0; channel < shape.filters; channel = parts.back().end) {
    const DepthwiseForm& form = header[channel / kernels.wide.channels] != 0 ? kernels.bytes : kernels.wide;
    if (parts.empty() || parts.back().form != &form) {
      parts.push_back({.form = &form,
                       .first = channel,
                       .end = channel,
                       .weights = nullptr,
                       .block_bytes = std::ssize(group_taps(shape, form.unit)) * form.step_bytes()});
    }
    parts.back().end += form.channels;
  }
  return parts;
}

int64_t bytes_of(const DepthwisePart& part) {
  return (part.end - part.first) / part.form->channels * part.block_bytes;
}

}  // namespace

IntegerFilters pack_depthwise_filters(const IntegerDepthwiseKernels& kernels, bool is_bytes,
                                      const ConvShape& shape, const FilterSource& source) {
  IntegerFilters filters;
  const std::vector<int16_t> weights = read_weights(shape, source, filters);
  const auto block_at = [&](const DepthwiseForm& form, int64_t channel) {
    return &weights[block_start(shape, form, channel) * shape.taps()];
  };
  std::vector<uint8_t> header(header_bytes(kernels, shape));
  const int64_t block = kernels.bytes.channels;
  if (is_bytes && block != 0 && shape.filters >= block) {
    // Channels that are left over and fit one of the wide form's blocks are cheaper there.
    for (int64_t channel = 0; channel + kernels.wide.channels < shape.filters; channel += block) {
      const int16_t* first = block_at(kernels.bytes, channel);
      header[channel / kernels.wide.channels] = static_cast<uint8_t>(std::all_of(
          first, first + block * shape.taps(), [](int16_t w) { return w >= INT8_MIN && w <= INT8_MAX; }));
    }
  }
  const std::vector<DepthwisePart> parts = read_header(kernels, shape, header.data());
  int64_t bytes = std::ssize(header);
  for (const DepthwisePart& part : parts) bytes = checked_add(bytes, bytes_of(part));
  filters.panels = allocate_weights(bytes);
  std::memset(filters.panels.get(), 0, bytes);
  uint8_t* to = std::ranges::copy(header, static_cast<uint8_t*>(filters.panels.get())).out;
  for (const DepthwisePart& part : parts) {
    const DepthwiseForm& form = *part.form;
    const std::vector<TapGroup> groups = group_taps(shape, form.unit);
    for (int64_t channel = part.first; channel < part.end; channel += form.channels, to += part.block_bytes) {
      if (form.weight_bytes == 1) {
        pack_block(kernels, form, shape, groups, block_at(form, channel), reinterpret_cast<int8_t*>(to));
      } else {
        pack_block(kernels, form, shape, groups, block_at(form, channel), reinterpret_cast<int16_t*>(to));
      }
    }
  }
  return filters;
}

std::vector<DepthwisePart> parts_of(const IntegerDepthwiseKernels& kernels, const ConvShape& shape,
                                    const IntegerFilters& filters) {
  const auto* packed = static_cast<const uint8_t*>(filters.panels.get());
  std::vector<DepthwisePart> parts = read_header(kernels, shape, packed);
  packed += header_bytes(kernels, shape);
  for (DepthwisePart& part : parts) part.weights = std::exchange(packed, packed + bytes_of(part));
  return parts;
}

}  // namespace marquet::cpu
