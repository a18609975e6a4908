#include "backends/cpu/matmul/integer_filters.hpp"

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "backends/cpu/common/weights.hpp"

namespace marquet::cpu {
namespace {

// Weights are handled eight at a time, in the vectors that every machine has.
constexpr int64_t kChunk = 8;
using Chunk = int16_t __attribute__((vector_size(16)));
using ByteChunk = uint8_t __attribute__((vector_size(8)));

Chunk load_chunk(const int16_t* from) {
  Chunk chunk;
  std::memcpy(&chunk, from, sizeof(chunk));
  return chunk;
}

// Reads `count` weights that lie `stride` apart.
void read_weights(const FilterSource& source, int64_t filter, int64_t offset, int64_t stride, int64_t count,
                  int16_t* to) {
  const uint8_t* from = source.data + filter * source.filter_stride + offset;
  const uint8_t flip = source.is_signed ? 128 : 0;
  const auto zero = static_cast<int16_t>(source.zero_point(filter) + flip);
  int64_t i = 0;
  for (; stride == 1 && i + kChunk <= count; i += kChunk) {
    ByteChunk bytes;
    std::memcpy(&bytes, from + i, sizeof(bytes));
    const Chunk weights = __builtin_convertvector(bytes ^ flip, Chunk) - zero;
    std::memcpy(to + i, &weights, sizeof(weights));
  }
  for (; i < count; ++i) to[i] = static_cast<int16_t>((from[i * stride] ^ flip) - zero);
}

// Enters one filter, which is padded with zeros to whole chunks, in the sums and extremes.
void measure(std::span<const int16_t> weights, int64_t filter, IntegerFilters& filters) {
  // This many weights of up to 255 add up within 16 bits.
  constexpr size_t kStretch = 128 * kChunk;
  int64_t sum = 0;
  int64_t total = 0;
  for (size_t first = 0; first < weights.size(); first += kStretch) {
    Chunk sums{};
    Chunk totals{};
    Chunk largest{};
    for (size_t i = first; i < std::min(first + kStretch, weights.size()); i += kChunk) {
      const Chunk chunk = load_chunk(&weights[i]);
      const Chunk sizes = chunk > -chunk ? chunk : -chunk;
      sums += chunk;
      totals += sizes;
      largest = largest > sizes ? largest : sizes;
    }
    for (int lane = 0; lane < kChunk; ++lane) {
      sum += sums[lane];
      total += totals[lane];
      filters.largest_weight = std::max<int64_t>(filters.largest_weight, largest[lane]);
    }
  }
  filters.set_sums(filter, sum, total);
}

// Whether a form with weights of one byte can take the chunk as it is.
bool fits(Chunk chunk, const ProductForm& form) {
  Chunk excess = (chunk > INT8_MAX) | (chunk < static_cast<int16_t>(form.least_weight));
  if (form.short_sums) {
    const auto meeting = [&](Chunk sizes) {
      if (form.joins_steps) sizes += __builtin_shufflevector(sizes, sizes, 4, 5, 6, 7, 0, 1, 2, 3);
      return sizes + __builtin_bit_cast(
                         Chunk, __builtin_bit_cast(uint32_t __attribute__((vector_size(16))), sizes) >> 16);
    };
    const Chunk positive = chunk > 0 ? chunk : 0;
    excess |= (meeting(positive) > 128) | (meeting(positive - chunk) > 128);
  }
  uint64_t words[2];
  std::memcpy(words, &excess, sizeof(words));
  return (words[0] | words[1]) == 0;
}

// What is left of the room in one 16-bit sum.
struct Room {
  explicit Room(const ProductForm& form) : negative(-form.least_weight) {}

  int positive = 128;
  int negative;

  // The part of a weight that fits.
  int16_t take(int weight) {
    const int kept = std::clamp(weight, -negative, std::min(positive, 127));
    (kept > 0 ? positive : negative) -= std::abs(kept);
    return static_cast<int16_t>(kept);
  }
};

// Cuts a chunk down to what fits, and puts the rest in `excess`.
void trim(int16_t* chunk, int16_t* excess, const ProductForm& form) {
  std::copy_n(chunk, kChunk, excess);
  for (const int pair : {0, 2}) {
    // The excess of all lanes goes to the first step if it can, so that one extra step serves them all.
    const int later = pair + 4;
    const bool later_fits = std::abs(chunk[later] + chunk[later + 1]) <= 128;
    Room room(form);
    for (const int first : {later_fits ? later : pair, later_fits ? pair : later}) {
      if (!form.joins_steps) room = Room(form);
      for (const int i : {first, first + 1}) {
        chunk[i] = (form.short_sums ? room : room = Room(form)).take(chunk[i]);
        excess[i] = static_cast<int16_t>(excess[i] - chunk[i]);
      }
    }
  }
}

// Packs one vector of filters after another.
class Packer {
 public:
  Packer(const IntegerKernels& kernels, const ProductForm& form, const ConvShape& shape,
         const FilterSource& source)
      : form_(form),
        shape_(shape),
        source_(source),
        lanes_(kernels.lanes),
        runs_(shape, form.unit),
        depth_(round_up(runs_.count * runs_.steps * form.unit, kChunk)),
        weights_(depth_),
        narrow_(depth_),
        excess_(lanes_ * depth_),
        has_excess_(depth_ / kChunk) {
    filters.form = &form;
    filters.lanes = kernels.lanes;
    filters.panel = kernels.panel;
    filters.steps = runs_.count * runs_.steps;
    filters.extra_starts = {0};
    filters.reserve_sums(shape.filters);
  }

  // Without `to`, only the extra steps are made. The vector's steps lie `stride` bytes apart.
  void pack_vector(int64_t first, int64_t count, uint8_t* to, int64_t stride) {
    const int64_t bytes = form_.unit * form_.weight_bytes;
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      if (lane < count) {
        read_filter(first + lane);
      } else {
        std::fill(weights_.begin(), weights_.end(), 0);
      }
      if (form_.weight_bytes == 1) narrow(&excess_[lane * depth_]);
      const void* steps = form_.weight_bytes == 1 ? static_cast<void*>(narrow_.data()) : weights_.data();
      if (to != nullptr) {
        (bytes == 2   ? deal<2>
         : bytes == 4 ? deal<4>
                      : deal<8>)(steps, filters.steps, to + lane * bytes, stride);
      }
    }
    add_extra_steps();
  }

  IntegerFilters filters;

 private:
  template <int kBytes>
  static void deal(const void* from, int64_t count, uint8_t* to, int64_t stride) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * stride, static_cast<const uint8_t*>(from) + i * kBytes, kBytes);
  }

  void read_filter(int64_t filter) {
    const int64_t channels = shape_.channels / shape_.groups;
    for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
      read_weights(source_, filter, tap * source_.tap_stride, source_.channel_stride, channels,
                   &weights_[tap / runs_.taps * runs_.steps * form_.unit + tap % runs_.taps * channels]);
    }
    measure(weights_, filter, filters);
  }

  void narrow(int16_t* excess) {
    int16_t* const weights = weights_.data();
    uint8_t* const narrow = narrow_.data();
    for (int64_t k = 0; k < depth_; k += kChunk) {
      if (!fits(load_chunk(weights + k), form_)) {
        trim(weights + k, excess + k, form_);
        has_excess_[k / kChunk] = 1;
      }
      const ByteChunk bytes = __builtin_convertvector(load_chunk(weights + k), ByteChunk);
      std::memcpy(narrow + k, &bytes, sizeof(bytes));
    }
  }

  void add_extra_steps() {
    for (int64_t k = 0; k < depth_; k += kChunk) {
      if (std::exchange(has_excess_[k / kChunk], 0) == 0) continue;
      for (int64_t start = k; start < k + kChunk; start += form_.unit) {
        while (has_excess(start)) add_extra_step(start);
      }
    }
    filters.extra_starts.push_back(static_cast<int32_t>(filters.extra_steps.size()));
  }

  bool has_excess(int64_t start, int64_t lane) const {
    const int16_t* excess = &excess_[lane * depth_ + start];
    return std::any_of(excess, excess + form_.unit, [](int16_t weight) { return weight != 0; });
  }
  bool has_excess(int64_t start) const {
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      if (has_excess(start, lane)) return true;
    }
    return false;
  }

  void add_extra_step(int64_t start) {
    filters.extra_steps.push_back(static_cast<int32_t>(start / form_.unit));
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      Room room(form_);
      for (int i = 0; i < form_.unit; ++i) {
        if (i % 2 == 0 || !form_.short_sums) room = Room(form_);
        int16_t& excess = excess_[lane * depth_ + start + i];
        const int16_t kept = room.take(excess);
        excess = static_cast<int16_t>(excess - kept);
        filters.extra_weights.push_back(static_cast<uint8_t>(kept));
      }
    }
  }

  const ProductForm& form_;
  const ConvShape& shape_;
  const FilterSource& source_;
  int64_t lanes_;
  PatchRuns runs_;
  int64_t depth_;
  std::vector<int16_t> weights_;  // Of one filter.
  std::vector<uint8_t> narrow_;
  std::vector<int16_t> excess_;  // Of a vector's filters.
  std::vector<uint8_t> has_excess_;
};

// Adds what was made of the vectors of filters that come next.
void append(IntegerFilters& filters, const IntegerFilters& next) {
  const auto extras = static_cast<int32_t>(filters.extra_steps.size());
  for (const int32_t start : std::span(next.extra_starts).subspan(1))
    filters.extra_starts.push_back(extras + start);
  filters.extra_steps.insert(filters.extra_steps.end(), next.extra_steps.begin(), next.extra_steps.end());
  filters.extra_weights.insert(filters.extra_weights.end(), next.extra_weights.begin(),
                               next.extra_weights.end());
  std::ranges::transform(filters.weight_sums, next.weight_sums, filters.weight_sums.begin(), std::plus());
  std::ranges::transform(filters.weight_totals, next.weight_totals, filters.weight_totals.begin(),
                         std::plus());
  filters.largest_weight = std::max(filters.largest_weight, next.largest_weight);
  filters.largest_total = std::max(filters.largest_total, next.largest_total);
}

// Of a sample of the vectors of filters.
double mean_extra_steps(const IntegerKernels& kernels, const ProductForm& form, const ConvShape& shape,
                        const FilterSource& source) {
  constexpr int64_t kSamples = 4;
  Packer packer(kernels, form, shape, source);
  const int64_t vectors = divide_up(shape.filters, kernels.lanes);
  const int64_t samples = std::min(kSamples, vectors);
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t first = i * vectors / samples * kernels.lanes;
    packer.pack_vector(first, shape.filters - first, nullptr, 0);
  }
  return static_cast<double>(packer.filters.extra_steps.size()) / static_cast<double>(samples);
}

const ProductForm& choose_form(const IntegerKernels& kernels, Storage input, const ConvShape& shape,
                               const FilterSource& source) {
  if (size_of(input) > 1 || kernels.bytes.multiply == nullptr) return kernels.mixed;
  if (!kernels.bytes.short_sums) return kernels.bytes;
  // Measured on Zen 3, in steps of the byte form.
  constexpr double kExtraStep = 1.45;
  constexpr double kMixedStep = 0.78;
  constexpr double kPairStep = 1.25;
  const auto steps_of = [&](const ProductForm& form) {
    const PatchRuns runs(shape, form.unit);
    return static_cast<double>(runs.count * runs.steps);
  };
  const double steps = steps_of(kernels.bytes);
  const double joined = steps + kExtraStep * mean_extra_steps(kernels, kernels.bytes, shape, source);
  double paired = kPairStep * steps;
  if (paired < joined) paired += kExtraStep * mean_extra_steps(kernels, kernels.pairs, shape, source);
  if (kMixedStep * steps_of(kernels.mixed) <= std::min(joined, paired)) return kernels.mixed;
  return joined <= paired ? kernels.bytes : kernels.pairs;
}

}  // namespace

PatchRuns::PatchRuns(const ConvShape& shape, int unit)
    : taps(shape.groups == 1 && shape.x.dilation == 1 ? shape.x.kernel : 1),
      count(shape.taps() / taps),
      steps(divide_up(taps * shape.channels / shape.groups, unit)) {}

void IntegerFilters::reserve_sums(int64_t filters) {
  weight_sums.resize(filters + kSpareLanes);
  weight_totals.resize(filters);
}

void IntegerFilters::set_sums(int64_t filter, int64_t sum, int64_t total) {
  weight_sums[filter] = static_cast<int32_t>(sum);
  weight_totals[filter] = static_cast<int32_t>(total);
  largest_total = std::max(largest_total, total);
}

SumRange IntegerFilters::range(int64_t filter, int64_t low, int64_t high) const {
  const int64_t positive = (int64_t{weight_totals[filter]} + weight_sums[filter]) / 2;
  const int64_t negative = weight_sums[filter] - positive;
  return {.least = positive * low + negative * high, .most = positive * high + negative * low};
}

int32_t IntegerFilters::weight(const ConvShape& shape, int64_t filter, int64_t channel, int64_t tap) const {
  const int unit = form->unit;
  const auto packed = [&](int64_t index) -> int32_t {
    return form->weight_bytes == 1 ? static_cast<const int8_t*>(panels.get())[index]
                                   : static_cast<const int16_t*>(panels.get())[index];
  };
  const PatchRuns runs(shape, unit);
  const int64_t k =
      tap / runs.taps * runs.steps * unit + tap % runs.taps * (shape.channels / shape.groups) + channel;
  const int64_t columns = shape.filters / shape.groups;
  const int64_t padded = round_up(columns, lanes);
  const int64_t group_start = filter / columns * padded;
  const int64_t n = filter % columns;
  const int64_t first = n - n % panel;
  const int64_t width = std::min<int64_t>(panel, padded - first);
  int32_t weight = packed(((group_start + first) * steps + k / unit * width + n - first) * unit + k % unit);
  const int32_t* range = &extra_starts[(group_start + n) / lanes];
  const auto [begin, end] =
      std::equal_range(extra_steps.begin() + range[0], extra_steps.begin() + range[1], k / unit);
  for (int64_t extra = begin - extra_steps.begin(); extra < end - extra_steps.begin(); ++extra)
    weight += static_cast<int8_t>(extra_weights[(extra * lanes + n % lanes) * unit + k % unit]);
  return weight;
}

IntegerFilters pack_filters(const IntegerKernels& kernels, const ProductForm& form, const ConvShape& shape,
                            const FilterSource& source) {
  const Threads threads =
      packing_threads(shape.filters * shape.taps() * shape.channels / shape.groups, source.threads);
  std::vector<Packer> packers(threads.count(), Packer(kernels, form, shape, source));
  const int64_t columns = shape.filters / shape.groups;
  const int64_t padded = round_up(columns, kernels.lanes);
  const int64_t step_bytes = form.unit * form.weight_bytes;
  const int64_t filter_bytes = packers[0].filters.steps * step_bytes;
  const std::shared_ptr<void> panels = allocate_weights(checked_mul(shape.groups * padded, filter_bytes));
  const int64_t vectors = shape.groups * padded / kernels.lanes;
  const auto pack_share = [&](int64_t share) {
    for (int64_t v = vectors * share / threads.count(); v < vectors * (share + 1) / threads.count(); ++v) {
      const int64_t group = v * kernels.lanes / padded;
      const int64_t n = v * kernels.lanes % padded;
      const int64_t panel = n - n % kernels.panel;
      packers[share].pack_vector(group * columns + n, columns - n,
                                 static_cast<uint8_t*>(panels.get()) +
                                     (group * padded + panel) * filter_bytes + (n - panel) * step_bytes,
                                 std::min<int64_t>(kernels.panel, padded - panel) * step_bytes);
    }
  };
  // Extra steps are allocated as they are found, but a task must not throw.
  std::vector<std::exception_ptr> failures(threads.count());
  threads.for_each(threads.count(), [&](int64_t share, int) {
    try {
      pack_share(share);
    } catch (...) {
      failures[share] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  IntegerFilters filters = std::move(packers[0].filters);
  for (const Packer& packer : std::span(packers).subspan(1)) append(filters, packer.filters);
  filters.panels = panels;
  return filters;
}

IntegerFilters pack_fastest(const IntegerKernels& kernels, Storage input, const ConvShape& shape,
                            const FilterSource& source) {
  return pack_filters(kernels, choose_form(kernels, input, shape, source), shape, source);
}

}  // namespace marquet::cpu
