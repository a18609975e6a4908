#include "backends/cpu/microkernels/integer_depthwise.hpp"

#include <type_traits>

#include "backends/cpu/microkernels/depthwise_forms.hpp"
#include "backends/cpu/microkernels/simd_requantize.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

template <class Form>
constexpr int kChannels = Form::kSums * kLanes;
template <class Form>
constexpr int kStepBytes = Form::kWords * kVectorBytes;
template <class Form>
using SumsOf = Vectors<Form::kSums>;
template <class Form>
using WordsOf = Vectors<Form::kWords>;

// Calls `body(T{})` with the type of the input's elements.
template <class Form, class Body>
MARQUET_INLINE void with_input(Storage storage, Body body) {
  if constexpr (Form::kWeightBytes == 2) {
    if (storage == Storage::kInt16) return body(int16_t{});
  }
  storage == Storage::kInt8 ? body(int8_t{}) : body(uint8_t{});
}

// A pixel that is all padding, and stays in place as it is read.
template <class T>
class Padding {
 public:
  MARQUET_INLINE explicit Padding(int32_t value) : block_(Vector<T>{} + static_cast<T>(value)) {}

  MARQUET_INLINE Rows<const uint8_t> pixels() const { return {reinterpret_cast<const uint8_t*>(&block_), 0}; }
  // The pixels from a channel on, or this if there are none.
  MARQUET_INLINE Rows<const uint8_t> or_pixels(Rows<const uint8_t> given, int64_t channel) const {
    return given.data == nullptr ? pixels()
                                 : Rows<const uint8_t>{given.data + channel * sizeof(T), given.stride};
  }

 private:
  Vector<T> block_;
};

// A block's entries of a list by channel, in the order of its sums. Where that is their own order, they are
// read at each use, which spares registers and costs less than copying one.
template <int kCount>
class ByChannel {
 public:
  MARQUET_INLINE explicit ByChannel(const void* list) : list_(list) {
    if constexpr (kLanes > 4) vectors_ = reordered<true>(Vectors<kCount>::from(list));
  }
  MARQUET_INLINE Vectors<kCount> operator*() const {
    return kLanes > 4 ? vectors_ : Vectors<kCount>::from_anew(list_);
  }

 private:
  const void* list_;
  Vectors<kCount> vectors_{};
};

// Packing two blocks of half a vector each leaves them in turn, eight bytes at a time.
[[maybe_unused]] constexpr int lane_of_two_blocks(int lane) {
  return lane / 2 % (kLanes / 4) * 4 + lane / (kLanes / 2) * 2 + lane % 2;
}

template <int kHalf, int... kIndex>
MARQUET_INLINE auto half_of(I32 words, LaneList<kIndex...>) {
  return __builtin_shufflevector(words, words, (kHalf * kLanes / 2 + kIndex)...);
}

// Stores a block of one pixel, or the first kBlocks of two, and moves on.
template <int kSums, int kBlocks>
MARQUET_INLINE void store_next(Rows<uint8_t>& to, Bytes bytes) {
#if defined(__aarch64__)
  if constexpr (kSums == 4) {
    asm volatile("st1 {%1.16b}, [%0], %2" : "+r"(to.data) : "w"(bytes), "r"(to.stride) : "memory");
  } else {
    asm volatile("st1 {%1.8b}, [%0], %2" : "+r"(to.data) : "w"(bytes), "r"(to.stride) : "memory");
    if constexpr (kBlocks == 2)
      asm volatile("st1 {%1.d}[1], [%0], %2" : "+r"(to.data) : "w"(bytes), "r"(to.stride) : "memory");
  }
#else
  if constexpr (kSums == 4) {
    store_as(to.data, bytes);
  } else {
    const I32 words = as_int(shuffle<lane_of_two_blocks>(bits<F32>(bytes), bits<F32>(bytes)));
    store_as(to.data, half_of<0>(words, list_lanes<kLanes / 2>()));
    if constexpr (kBlocks == 2) store_as(to.data += to.stride, half_of<1>(words, list_lanes<kLanes / 2>()));
  }
  to.data += to.stride;
#endif
}

// The ways to store a block's sums, pixel after pixel.
template <int kSums>
class SumWriter {
 public:
  MARQUET_INLINE SumWriter(const DepthwiseOutput& output, const BoundedNarrower&, int64_t channel)
      : to_{output.to.data + channel * sizeof(int32_t), output.to.stride} {}

  template <int kPixels>
  MARQUET_INLINE void write(const Vectors<kSums> (&sums)[kPixels]) {
    unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA {
      reordered<false>(sums[p]).store(to_.data);
      to_.data += to_.stride;
    });
  }

 private:
  Rows<uint8_t> to_;
};

template <int kSums, class Narrower>
class ByteWriter {
 public:
  MARQUET_INLINE ByteWriter(const DepthwiseOutput& output, const Narrower& narrower, int64_t channel)
      : to_{output.to.data + channel, output.to.stride},
        narrower_(narrower),
        scales_(output.scales + channel),
        shifts_((kBounded ? output.scales : output.shifts) + channel) {}

  template <int kPixels>
  MARQUET_INLINE void write(const Vectors<kSums> (&sums)[kPixels]) {
    constexpr int kWhole = kPixels * kSums / 4;
    constexpr int kCount = (kPixels * kSums + 3) / 4;
    const Vectors<kSums> scales = *scales_;
    const auto sum = [&](int i) MARQUET_INLINE_LAMBDA {
      return to_float(sums[i / kSums < kPixels ? i / kSums : kPixels - 1].at[i % kSums]);
    };
    Bytes bytes[kCount];
    if constexpr (kBounded) {
      narrower_.pack(bytes,
                     [&](int i) MARQUET_INLINE_LAMBDA { return sum(i) * as_float(scales.at[i % kSums]); });
    } else {
      static_assert(kCount == 1);
      const Vectors<kSums> shifts = *shifts_;
      const auto steps = [&](int i) MARQUET_INLINE_LAMBDA {
        return fma(sum(i), as_float(scales.at[i % kSums]), as_float(shifts.at[i % kSums]));
      };
      bytes[0] = narrower_.packed(steps(0), steps(1), steps(2), steps(3));
    }
    unrolled<kWhole>([&](int i) MARQUET_INLINE_LAMBDA { store_next<kSums, 2>(to_, bytes[i]); });
    if constexpr (kWhole < kCount) store_next<kSums, 1>(to_, bytes[kWhole]);
  }

 private:
  static constexpr bool kBounded = std::is_same_v<Narrower, BoundedNarrower>;

  Rows<uint8_t> to_;
  Narrower narrower_;
  ByChannel<kSums> scales_;
  ByChannel<kSums> shifts_;
};

// Sums that are bounded, or that are stored as they are.
template <int kSums, int kPixels>
MARQUET_INLINE void write_tile(const Vectors<kSums> (&sums)[kPixels], const DepthwiseOutput& output,
                               const BoundedNarrower& narrower, int64_t channel) {
  if (output.params == nullptr) return SumWriter<kSums>(output, narrower, channel).write(sums);
  ByteWriter<kSums, BoundedNarrower>(output, narrower, channel).write(sums);
}

// One block of a window as it slides, wholly in registers. Each column of the input is interleaved once, and
// added to every output whose window holds it. Up to kHeld vectors of weights stay in registers too.
template <class Form, class T, int kSide, int kStride, int kHeld>
class Slider {
 public:
  static constexpr int kGroups = (kSide + Form::kUnit - 1) / Form::kUnit;
  // With pairs, the last row is paired along its length, and takes a step at every other column.
  static constexpr bool kPairsAlong = Form::kUnit == 2;
  static constexpr int kSteps = kGroups * kSide - (kPairsAlong ? kSide / 2 : 0);

  MARQUET_INLINE Slider(const SlidingWindow& window, const Padding<T>& padding, const uint8_t* weights,
                        const int32_t* initial, int64_t channel)
      : padding_(padding),
        weights_(weights),
        initial_(initial + channel),
        position_(-window.padding),
        columns_(window.columns) {
    unrolled<kSide>([&](int r) MARQUET_INLINE_LAMBDA {
      rows_[r] = padding.or_pixels({window.rows[r], window.column_stride}, channel);
    });
    unrolled<kHeldSteps>([&](int step) MARQUET_INLINE_LAMBDA {
      held_[step] = WordsOf<Form>::from(weights + step * kStepBytes<Form>);
    });
    unrolled<kSide - kStride>([&](int column) MARQUET_INLINE_LAMBDA {
      read_column(column == 0 && window.padding > 0);
      add_to_open(column, column);
      if (column % kStride == 0) open_[column / kStride] = begin();
    });
  }

  // Hands the next output's sums to `finish`.
  template <class Finish>
  MARQUET_INLINE void next(Finish finish) {
    complete(false, kSide - 1);
    finish(open_[0]);
    unrolled<kOpen - 1>([&](int i) MARQUET_INLINE_LAMBDA { open_[i] = open_[i + 1]; });
    open_[kOpen - 1] = begin();
  }
  MARQUET_INLINE SumsOf<Form> last(bool pads_right) {
    complete(pads_right, 1);
    return open_[0];
  }

 private:
  static constexpr int kOpen = (kSide - 1) / kStride;
  static constexpr int kHeldSteps = kHeld / Form::kWords < kSteps ? kHeld / Form::kWords : kSteps;

  MARQUET_INLINE WordsOf<Form> weights(int step) const {
    if (step < kHeldSteps) return held_[step];
    const uint8_t* const stored = weights_ + step * kStepBytes<Form>;
    return WordsOf<Form>::from_anew(stored);
  }

  // A side of 3 is told where the padding is, which spares its loop the count.
  MARQUET_INLINE void read_column(bool pads) {
    // Weights that aren't held are read again, where GCC would keep them until something spills.
    asm volatile("" ::: "memory");
    if constexpr (kSide > 3) pads = static_cast<uint64_t>(position_++) >= static_cast<uint64_t>(columns_);
    I32 taps[kSide + 1];
    if (pads) {
      Rows<const uint8_t> pixels = padding_.pixels();
      const I32 outside = Form::template read<T>(pixels);
      unrolled<kSide>([&](int r) MARQUET_INLINE_LAMBDA { taps[r] = outside; });
    } else {
      unrolled<kSide>([&](int r) MARQUET_INLINE_LAMBDA { taps[r] = Form::template read<T>(rows_[r]); });
    }
    // A tap that only fills up a group has a weight of zero.
    taps[kSide] = taps[kSide - 1];
    if constexpr (kPairsAlong) taps[kSide - 1] = corner_;
    corner_ = taps[kSide];
    unrolled<kGroups>([&](int g)
                          MARQUET_INLINE_LAMBDA { column_[g] = Form::interleave(taps + g * Form::kUnit); });
  }

  // Takes what was last read as this column of a window.
  MARQUET_INLINE void add(SumsOf<Form>& sums, int column) const {
    unrolled<kGroups>([&](int g) MARQUET_INLINE_LAMBDA {
      if (!kPairsAlong || g < kGroups - 1) return Form::add(sums, column_[g], weights(g * kSide + column));
      if (column % 2 == 0) Form::add(sums, column_[g], weights(g * kSide + column / 2));
    });
  }

  // `column` is of the oldest open output. Those that start `reach` or more columns after it are left out.
  MARQUET_INLINE void add_to_open(int column, int reach) {
    unrolled<kOpen>([&](int i) MARQUET_INLINE_LAMBDA {
      if (i * kStride < reach) add(open_[i], column - i * kStride);
    });
  }

  MARQUET_INLINE SumsOf<Form> begin() const {
    SumsOf<Form> sums = *initial_;
    add(sums, 0);
    return sums;
  }

  MARQUET_INLINE void complete(bool pads_right, int reach) {
    if constexpr (kStride == 2) {
      read_column(false);
      add_to_open(kSide - 2, reach);
    }
    read_column(pads_right);
    add_to_open(kSide - 1, reach);
  }

  const Padding<T>& padding_;
  const uint8_t* weights_;
  ByChannel<Form::kSums> initial_;
  int64_t position_;
  int64_t columns_;
  Rows<const uint8_t> rows_[kSide];
  WordsOf<Form> held_[kHeldSteps + 1];
  WordsOf<Form> column_[kGroups];
  I32 corner_{};              // The last row of that column.
  SumsOf<Form> open_[kOpen];  // The outputs that have had some of their columns, the oldest first.
};

// kPlain is kBounded for results that span the range of the input's type and have an even zero point, as
// after a Relu. The narrowing then has nothing to decide.
enum class Results : uint8_t { kSums, kUnbounded, kBounded, kPlain };

template <class Form, class T, int kStride, Results kResults, int kSide = 3>
__attribute__((noinline)) void slide_blocks(const SlidingWindow& given_window, const DepthwiseInput& input,
                                            const uint8_t* weights, ChannelBlocks blocks,
                                            const DepthwiseOutput& given_output) {
  // Shifts and bounds take the registers of one of the byte form's steps.
  constexpr int kHeld = kRegisters == 16 || kSide == 7                        ? 0
                        : kSide == 5                                          ? 8
                        : kResults == Results::kUnbounded && Form::kSums == 4 ? 8
                                                                              : 12;
  const SlidingWindow window = given_window;
  const DepthwiseOutput output = given_output;
  const Padding<T> padding(input.padding);
  QuantParams params = output.params == nullptr ? QuantParams{} : *output.params;
  if constexpr (kResults == Results::kPlain) {
    constexpr int kLow = T(-1) < 0 ? INT8_MIN : 0;
    params = {.storage = T(-1) < 0 ? Storage::kInt8 : Storage::kUint8,
              .zero_point = params.zero_point & -2,
              .low = kLow,
              .high = kLow + UINT8_MAX};
  }
  using Narrower = std::conditional_t<kResults == Results::kUnbounded, ByteNarrower, BoundedNarrower>;
  using Writer = std::conditional_t<kResults == Results::kSums, SumWriter<Form::kSums>,
                                    ByteWriter<Form::kSums, Narrower>>;
  Narrower narrower(params);
  const bool pads_right = (output.pixels - 1) * kStride + kSide > window.padding + window.columns;
  for (int64_t next = blocks.first; next < blocks.end; next += kChannels<Form>) {
    const int64_t channel = at_most(next, blocks.last);
    Slider<Form, T, kSide, kStride, kHeld> slider(window, padding, weights, output.initial, channel);
    Writer writer(output, narrower, channel);
    const auto write = [&](SumsOf<Form> sums) MARQUET_INLINE_LAMBDA { writer.write({sums}); };
    weights += slider.kSteps * kStepBytes<Form>;
    if constexpr (kSide > 3) {
      for (int64_t left = output.pixels; left > 0; --left) slider.next(write);
      continue;
    }
    for (int64_t pairs = (output.pixels - 1) >> 1; pairs > 0; --pairs) {
      if constexpr (Form::kSums == 4) {
        slider.next(write);
        slider.next(write);
      } else {
        SumsOf<Form> first;
        slider.next([&](SumsOf<Form> sums) MARQUET_INLINE_LAMBDA { first = sums; });
        slider.next([&](SumsOf<Form> sums) MARQUET_INLINE_LAMBDA { writer.write({first, sums}); });
      }
    }
    if (output.pixels % 2 == 0) slider.next(write);
    write(slider.last(pads_right));
  }
}

template <class Form>
void slide(const SlidingWindow& window, const DepthwiseInput& input, const uint8_t* weights,
           ChannelBlocks blocks, const DepthwiseOutput& output) {
  const QuantParams* params = output.params;
  with_input<Form>(input.storage, [&]<class T>(T) MARQUET_INLINE_LAMBDA {
    with_constant<2>(window.stride, [&]<int kStride>(Constant<kStride>) MARQUET_INLINE_LAMBDA {
      auto body = slide_blocks<Form, T, kStride, Results::kSums>;
      if constexpr (sizeof(T) == 1) {
        if (params != nullptr) {
          const bool plain = params->storage == input.storage && params->high - params->low == UINT8_MAX &&
                             params->zero_point % 2 == 0;
          body = output.shifts != nullptr ? slide_blocks<Form, T, kStride, Results::kUnbounded>
                 : plain                  ? slide_blocks<Form, T, kStride, Results::kPlain>
                                          : slide_blocks<Form, T, kStride, Results::kBounded>;
        }
      }
      if constexpr (sizeof(T) == 1 && Form::kWeightBytes == 2) {
        if (window.side == 5) body = slide_blocks<Form, T, kStride, Results::kBounded, 5>;
        if (window.side == 7) body = slide_blocks<Form, T, kStride, Results::kBounded, 7>;
      }
      body(window, input, weights, blocks, output);
    });
  });
}

// `read(pixels)` gives a tap's next pixel.
template <class Form, class T, class Read>
MARQUET_INLINE void interleave_blocks(const TapRun& given, int32_t outside, ChannelBlocks blocks, Read read) {
  const TapRun run = given;
  const Padding<T> padding(outside);
  uint8_t* row = run.to.data;
  for (int64_t next = blocks.first; next < blocks.end; next += kChannels<Form>, row += run.to.stride) {
    Rows<const uint8_t> taps[Form::kUnit];
    unrolled<Form::kUnit>([&](int tap) MARQUET_INLINE_LAMBDA {
      taps[tap] = padding.or_pixels(run.taps[tap], at_most(next, blocks.last));
    });
    uint8_t* const end = row + run.positions * kStepBytes<Form>;
    for (uint8_t* to = row; to != end; to += kStepBytes<Form>) {
      I32 rows[Form::kUnit];
      unrolled<Form::kUnit>([&](int tap) MARQUET_INLINE_LAMBDA { rows[tap] = read(taps[tap]); });
      Form::interleave(rows).store(to);
    }
  }
}

template <class Form>
void interleave(const TapRun& run, const DepthwiseInput& input, ChannelBlocks blocks) {
  with_input<Form>(input.storage, [&]<class T>(T) MARQUET_INLINE_LAMBDA {
    if (Form::kWeightBytes == 1 || input.channels >= kChannels<Form>) {
      return interleave_blocks<Form, T>(run, input.padding, blocks,
                                        [](Rows<const uint8_t>& pixels)
                                            MARQUET_INLINE_LAMBDA { return Form::template read<T>(pixels); });
    }
    interleave_blocks<Form, T>(
        run, input.padding, blocks, [&](Rows<const uint8_t>& pixels) MARQUET_INLINE_LAMBDA {
          uint8_t block[kChannels<Form> * sizeof(T)] = {};
          copy_short<sizeof(block) / 2>(block, pixels.data, input.channels * sizeof(T));
          pixels.data += pixels.stride;
          Rows<const uint8_t> whole{block, 0};
          return Form::template read<T>(whole);
        });
  });
}

// `tiles` tiles from pixel `first` on.
template <class Form, int kPixels>
__attribute__((noinline)) void multiply_tiles(const InterleavedTaps& given_taps, const uint8_t* weights,
                                              ChannelBlocks blocks, const DepthwiseOutput& given_output,
                                              int64_t first, int64_t tiles) {
  constexpr int kBytes = kStepBytes<Form>;
  const InterleavedTaps taps = given_taps;
  DepthwiseOutput output = given_output;
  output.to.data += first * output.to.stride;
  BoundedNarrower narrower(output.params == nullptr ? QuantParams{} : *output.params);
  const uint8_t* row = taps.blocks.data + first * kBytes;
  for (int64_t next = blocks.first; next < blocks.end; next += kChannels<Form>) {
    const int64_t channel = at_most(next, blocks.last);
    ByChannel<Form::kSums> initial(output.initial + channel);
    DepthwiseOutput rest = output;
    for (const uint8_t* tile = row; tile != row + tiles * kPixels * kBytes; tile += kPixels * kBytes) {
      SumsOf<Form> sums[kPixels];
      unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA { sums[p] = *initial; });
      const uint8_t* step = weights;
      const int32_t* offset = taps.offsets;
      do {
        const auto weight = WordsOf<Form>::from_next(step);
        const uint8_t* words = tile + *offset;
        unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA {
          Form::add(sums[p], WordsOf<Form>::from_next(words), weight);
        });
      } while (++offset != taps.offsets + taps.steps);
      write_tile(sums, rest, narrower, channel);
      rest.to.data += kPixels * output.to.stride;
    }
    row += taps.blocks.stride;
    weights += taps.steps * kBytes;
  }
}

template <class Form>
void multiply(const InterleavedTaps& taps, const uint8_t* weights, ChannelBlocks blocks,
              const DepthwiseOutput& output) {
  TileRuns<Form::kPixels>(output.pixels)
      .for_each([&]<int kPixels>(Constant<kPixels>, int64_t first, int64_t tiles) MARQUET_INLINE_LAMBDA {
        multiply_tiles<Form, kPixels>(taps, weights, blocks, output, first, tiles);
      });
}

template <class Form>
void multiply_pixel(const uint8_t* const* taps, int64_t steps, Storage storage, const uint8_t* weights,
                    ChannelBlocks blocks, const DepthwiseOutput& output) {
  BoundedNarrower narrower(output.params == nullptr ? QuantParams{} : *output.params);
  for (int64_t next = blocks.first; next < blocks.end; next += kChannels<Form>) {
    const int64_t channel = at_most(next, blocks.last);
    SumsOf<Form> sums = *ByChannel<Form::kSums>(output.initial + channel);
    with_input<Form>(storage, [&]<class T>(T) MARQUET_INLINE_LAMBDA {
      for (const uint8_t* const* step = taps; step != taps + steps * Form::kUnit; step += Form::kUnit) {
        I32 rows[Form::kUnit];
        unrolled<Form::kUnit>([&](int tap) MARQUET_INLINE_LAMBDA {
          Rows<const uint8_t> pixel{step[tap] + channel * sizeof(T), 0};
          rows[tap] = Form::template read<T>(pixel);
        });
        Form::add(sums, Form::interleave(rows), WordsOf<Form>::from_next(weights));
      }
    });
    write_tile({sums}, output, narrower, channel);
  }
}

template <class Form>
constexpr DepthwiseForm describe() {
  return {.channels = kChannels<Form>,
          .unit = Form::kUnit,
          .weight_bytes = Form::kWeightBytes,
          .slide = slide<Form>,
          .interleave = interleave<Form>,
          .multiply = multiply<Form>,
          .multiply_pixel = multiply_pixel<Form>};
}

#if defined(MARQUET_BYTE_FORM)
constexpr DepthwiseForm kByteForm = describe<ByteForm>();
#else
constexpr DepthwiseForm kByteForm = {};
#endif

}  // namespace

MARQUET_KERNEL_TABLE(IntegerDepthwiseKernels) = {
    .lanes = kLanes,
    .wide = describe<WideForm>(),
    .bytes = kByteForm,
    .byte_input = DotByte(-1) < 0 ? Storage::kInt8 : Storage::kUint8};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
