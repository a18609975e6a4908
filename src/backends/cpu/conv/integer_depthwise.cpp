#include <algorithm>
#include <array>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/conv/depthwise_filters.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/tap_groups.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kMostTaps = 4096;
// Slices of channels are multiples of this, which is a cache line and the longest block.
constexpr int64_t kSliceUnit = 64;

// The widest set whose blocks the channels fill.
const IntegerDepthwiseKernels& kernels_for(const ConvProblem& problem) {
  constexpr int64_t kShortestBlock = 8;
  for (const Isa cap : {problem.isa, std::min(problem.isa, Isa::kAvxVnni)}) {
    const IntegerDepthwiseKernels& kernels = integer_depthwise_kernels(cap);
    if (kernels.wide.channels <= std::max(problem.shape.filters, kShortestBlock)) return kernels;
  }
  return integer_depthwise_kernels(Isa::kScalar);
}

// An image that is one pixel wide becomes one row, along which the kernels run. Its pixels lie evenly spaced.
ConvShape as_row(const ConvProblem& problem) {
  ConvShape shape = problem.shape;
  if (!problem.by_rows && shape.x.input == 1 && shape.x.output == 1 && shape.x.kernel == 1 &&
      shape.y.output > 1)
    std::swap(shape.x, shape.y);
  return shape;
}

// The side of a window that can slide, or else 0.
int64_t sliding_side(const ConvShape& shape) {
  const ConvAxis& x = shape.x;
  if (shape.y.kernel != x.kernel || x.stride > 2 || (x.stride == 2 && x.dilation > 1)) return 0;
  const bool pads_little = x.pad <= x.dilation && x.reach(x.output) - x.pad - x.input <= x.dilation;
  return (x.kernel == 3 && pads_little) || x.kernel == 5 || x.kernel == 7 ? x.kernel : 0;
}

ConvWork work_of(const ConvProblem& problem) {
  const ConvShape shape = as_row(problem);
  const IntegerDepthwiseKernels& kernels = kernels_for(problem);
  const bool dots = size_of(problem.input) == 1 && kernels.bytes.channels != 0;
  const int unit = dots ? kernels.bytes.unit : kernels.wide.unit;
  const int64_t vectors = round_up(shape.filters, kernels.wide.channels) / kernels.lanes;
  // With a multiplier, channels are repeated one element at a time, each in about the time of a step.
  const double repeated =
      shape.filters == shape.channels ? 0 : times(shape.batch, shape.y.input, shape.x.input, shape.filters);
  return {.products = repeated + times(shape.pixels(), vectors, group_taps(shape, unit).size()),
          .inputs = times(shape.pixels(), vectors, divide_up(shape.y.kernel, unit),
                          std::min(shape.x.stride, shape.x.kernel)),
          .outputs = times(shape.pixels(), vectors),
          .calls = times(shape.batch, shape.y.output, vectors)};
}

template <class Void>
void space_evenly(Image<Void>& image, int64_t height, int64_t width) {
  image.strides.row = width * image.strides.pixel;
  image.strides.batch = height * image.strides.row;
}

// Rows of the output are independent. Each goes by in slices of channels and strips of pixels that suit the
// first-level cache. The usual windows slide along a strip in registers. For any other, what the strip reads
// is interleaved into scratch first, unless it is a single pixel.
class IntegerDepthwiseConvolver final : public Convolver {
 public:
  explicit IntegerDepthwiseConvolver(const ConvProblem& problem)
      : shape_(as_row(problem)),
        kernels_(kernels_for(problem)),
        input_(problem.input),
        size_(size_of(input_)),
        fills_blocks_(shape_.filters >= kernels_.wide.channels),
        side_(fills_blocks_ ? sliding_side(shape_) : 0),
        slides_(side_ == 3),
        gathers_(!slides_ && fills_blocks_ && shape_.x.output == 1),
        rows_(shape_.batch * shape_.y.output) {
    traits_.method = "depthwise";
    traits_.filters = problem.packed(formatted("depthwise {} wide for {} bytes", shape_.x.kernel, size_),
                                     [&](const FilterSource& source) {
                                       return pack_depthwise_filters(kernels_, size_ == 1, shape_, source);
                                     });
    traits_.multiplies = size_ == 1 && kernels_.bytes.channels != 0 ? kernels_.byte_input : input_;
    // Interleaving an input and finishing a sum each take as long as this many steps.
    constexpr int64_t kPassSteps = 3;
    const ConvWork work = work_of(problem);
    threads_ = threads_worth(work.products + kPassSteps * (work.inputs + work.outputs), problem.threads);
    bands_ = std::min<int64_t>(rows_, threads_ == 1 ? 1 : kTasksPerThread * threads_);
    cut_slices(choose_tile());
    repeated_at_ = checked_mul(worker_bytes_, threads_);
    traits_.scratch_bytes = checked_add(repeated_at_, repeated_bytes());
  }

  void run(const ConvCall& given) const override {
    ConvCall call = given;
    space_evenly(call.input, shape_.y.input, shape_.x.input);
    space_evenly(call.output, shape_.y.output, shape_.x.output);
    space_evenly(call.residual, shape_.y.output, shape_.x.output);
    space_evenly(call.late_residual, shape_.y.output, shape_.x.output);
    if (shape_.filters != shape_.channels)
      call.input = repeat_channels(call.input, call.scratch_as<uint8_t>() + repeated_at_);
    const int64_t slices = std::ssize(slices_);
    const int64_t shares = std::min(divide_up(threads_, bands_), slices);
    Threads(threads_).for_each(bands_ * shares, [&](int64_t task, int worker) {
      const int64_t band = task / shares;
      const int64_t share = task % shares;
      convolve(call, call.scratch_as<uint8_t>() + worker * worker_bytes_, rows_ * band / bands_,
               rows_ * (band + 1) / bands_,
               {slices_.data() + slices * share / shares, slices_.data() + slices * (share + 1) / shares});
    });
  }

  void run_row(const ConvCall& call, int64_t n, int64_t y) const override {
    convolve(call, call.scratch_as<uint8_t>(), n * shape_.y.output + y, n * shape_.y.output + y + 1, slices_);
  }

 private:
  // The blocks of one form in a slice, whose channels count from its first.
  struct Piece {
    const DepthwiseForm* form;
    const uint8_t* weights;
    ChannelBlocks blocks;
  };
  struct Slice {
    int64_t first;
    int64_t channels;
    std::vector<Piece> pieces{};
  };
  // Of one slice and one row of the output.
  struct Strip {
    const InputImage& image;
    DepthwiseInput input;
    int64_t n;
    int64_t top;  // The input's row under the first taps.
    int64_t x;
    int64_t channel;
    DepthwiseOutput output;
  };

  // Sets the pixels of a strip, and returns the channels of a slice.
  int64_t choose_tile() {
    // Longer strips save nothing: starting on a block takes about as long as one pixel.
    constexpr int64_t kMostPixels = 64;
    const int64_t phases = slides_ ? shape_.x.dilation : 1;
    const int64_t read = shape_.y.kernel * std::min(shape_.x.stride, shape_.x.kernel) * size_;
    // The bytes that each result keeps in the cache.
    const int64_t result_bytes = (slides_ ? read : 3 * read) + 1;
    const int64_t results = cache_sizes().l1 * 3 / 4 / result_bytes;
    const int64_t unit = std::min(shape_.filters, kSliceUnit);
    const int64_t longest =
        std::clamp<int64_t>(results / unit, 1, slides_ ? 2 * kMostPixels * phases : kMostPixels);
    pixels_ = divide_up(shape_.x.output, divide_up(shape_.x.output, longest));
    const int64_t shared = divide_up(shape_.filters, divide_up(threads_, bands_));
    return round_up(std::clamp<int64_t>(results / pixels_, 1, shared), kSliceUnit);
  }

  void cut_slices(int64_t channels) {
    const std::vector<DepthwisePart> parts = parts_of(kernels_, shape_, *traits_.filters);
    int64_t line_bytes = 0;
    for (int64_t first = 0; first < shape_.filters; first += slices_.back().channels) {
      // A last block that overlaps the one before must stay within its slice.
      const int64_t left = shape_.filters - first;
      Slice& slice = slices_.emplace_back(
          Slice{.first = first, .channels = left < channels + kSliceUnit ? left : channels});
      sum_stride_ = std::max<int64_t>(sum_stride_, round_up(slice.channels, kernels_.wide.channels));
      for (const DepthwisePart& part : parts) {
        const DepthwiseForm& form = *part.form;
        const int64_t begin = std::max(part.first, first);
        const int64_t end = std::min(part.end, first + slice.channels);
        if (begin >= end) continue;
        slice.pieces.push_back(
            {.form = &form,
             .weights = part.weights + (begin - part.first) / form.channels * part.block_bytes,
             .blocks = {.first = begin - first,
                        .end = end - first,
                        .last = std::max<int64_t>(slice.channels - form.channels, 0)}});
        if (slides_) continue;
        if (gathers_) {
          std::vector<Tap>& taps = taps_[form.weight_bytes - 1];
          if (taps.empty()) taps = taps_of_first_pixel(shape_, form.unit);
          padding_at_ = std::max<int64_t>(padding_at_, std::ssize(taps) * sizeof(const uint8_t*));
          line_bytes = padding_at_ + sum_stride_ * size_;
          continue;
        }
        TapLines& lines = lines_[form.weight_bytes - 1];
        if (lines.lines.empty()) lines = TapLines(shape_, form.unit, pixels_, form.step_bytes());
        line_bytes = std::max(line_bytes, checked_mul(divide_up(end - begin, form.channels), lines.bytes));
      }
    }
    sums_at_ = round_up(line_bytes, kScratchBytes);
    worker_bytes_ = round_up(sums_at_ + pixels_ * sum_stride_ * int64_t{sizeof(int32_t)}, kScratchBytes);
  }

  int64_t repeated_bytes() const {
    if (shape_.filters == shape_.channels) return 0;
    return checked_mul(shape_.batch * shape_.y.input * shape_.x.input, shape_.filters * size_);
  }

  // Gives each filter a channel of its own.
  InputImage repeat_channels(const InputImage& input, uint8_t* scratch) const {
    InputImage repeated{.data = scratch, .strides = {.pixel = shape_.filters}};
    space_evenly(repeated, shape_.y.input, shape_.x.input);
    const int64_t multiplier = shape_.filters / shape_.channels;
    const auto repeat = [&]<class T>(const T* from, T* to) {
      for (int64_t x = 0; x < shape_.x.input; ++x, from += input.strides.pixel) {
        for (int64_t copy = 0; copy < multiplier; ++copy) {
          for (int64_t c = 0; c < shape_.channels; ++c) to[c * multiplier + copy] = from[c];
        }
        to += shape_.filters;
      }
    };
    Threads(threads_).for_each(shape_.batch * shape_.y.input, [&](int64_t row, int) {
      const uint8_t* from = input.bytes(input_, 0, row).data;
      uint8_t* to = scratch + row * repeated.strides.row * size_;
      size_ == 1 ? repeat(from, to)
                 : repeat(reinterpret_cast<const int16_t*>(from), reinterpret_cast<int16_t*>(to));
    });
    return repeated;
  }

  void convolve(const ConvCall& call, uint8_t* scratch, int64_t first_row, int64_t end_row,
                std::span<const Slice> slices) const {
    IntegerCall integers = call.integer_call();
    const QuantizedEpilogue& epilogue = *integers.quantized;
    const Storage result = epilogue.params.storage;
    const bool requantizes = size_of(result) == 1 && integers.weight_sums == nullptr;
    const bool narrows = size_ == 1 && fills_blocks_ && (integers.bounded || (slides_ && requantizes));
    const Rows<int32_t> sums{reinterpret_cast<int32_t*>(scratch + sums_at_), sum_stride_};
    Strip strip{
        .image = call.input,
        .input = {.storage = input_, .padding = integers.input.zero_point, .channels = shape_.filters},
        .n = first_row / shape_.y.output,
        .top = 0,
        .x = 0,
        .channel = 0,
        .output = {.initial = nullptr,
                   .scales = nullptr,
                   .shifts = nullptr,
                   .params = narrows ? &epilogue.params : nullptr,
                   .to = {scratch + sums_at_, sum_stride_ * int64_t{sizeof(int32_t)}},
                   .pixels = 0}};
    if (gathers_ && (shape_.y.padded() || shape_.x.padded())) {
      const int32_t zero_point = integers.input.zero_point;
      if (size_ == 1) {
        std::fill_n(scratch + padding_at_, sum_stride_, static_cast<uint8_t>(zero_point));
      } else {
        std::fill_n(reinterpret_cast<int16_t*>(scratch + padding_at_), sum_stride_,
                    static_cast<int16_t>(zero_point));
      }
    }
    for (int64_t row = first_row, y = first_row % shape_.y.output; row < end_row; ++row, ++y) {
      if (y == shape_.y.output) {
        y = 0;
        ++strip.n;
      }
      strip.top = y * shape_.y.stride - shape_.y.pad;
      integers.output.data = call.output.bytes(result, strip.n, y).data;
      if (epilogue.sum) integers.quantized_residual.data = call.residual.bytes(result, strip.n, y).data;
      if (result == Storage::kFloat32) integers.epilogue = call.epilogue(strip.n, y, 0);
      for (strip.x = 0; strip.x < shape_.x.output; strip.x += pixels_) {
        strip.output.pixels = std::min(pixels_, shape_.x.output - strip.x);
        for (const Slice& slice : slices) {
          strip.channel = slice.first;
          strip.output.initial = integers.initial + slice.first;
          if (narrows) {
            strip.output.scales = integers.scales + slice.first;
            if (!integers.bounded) strip.output.shifts = integers.shifts + slice.first;
            strip.output.to = integers.output.from(strip.x, slice.first);
          }
          for (const Piece& piece : slice.pieces) {
            if (slides_ || (side_ != 0 && narrows && piece.form == &kernels_.wide)) {
              slide(strip, piece);
            } else {
              gathers_ ? gather(strip, piece, scratch) : multiply(strip, piece, scratch);
            }
          }
          const Extent extent{strip.output.pixels, slice.channels};
          if (!narrows) {
            integers.finish({sums.data, sums.stride}, strip.x, slice.first, extent);
          } else if (epilogue.sum || !epilogue.table.empty()) {
            epilogue.apply(*integers.kernels, strip.output.to,
                           integers.quantized_residual.from(strip.x, slice.first), extent);
          }
        }
      }
    }
  }

  // The input under a row of the window. Null in the padding.
  const uint8_t* input_row(const Strip& strip, int64_t row) const {
    const int64_t y = strip.top + row * shape_.y.dilation;
    if (y < 0 || y >= shape_.y.input) return nullptr;
    return strip.image.bytes(input_, strip.n, y).data + strip.channel * size_;
  }

  // With dilation, the outputs that lie that far apart share their columns.
  void slide(const Strip& strip, const Piece& piece) const {
    const ConvAxis& axis = shape_.x;
    const int64_t pixel_bytes = strip.image.strides.pixel * size_;
    DepthwiseOutput output = strip.output;
    output.to.stride *= axis.dilation;
    SlidingWindow window{.rows = {},
                         .column_stride = axis.dilation * pixel_bytes,
                         .side = side_,
                         .stride = axis.stride,
                         .padding = 0,
                         .columns = 0};
    for (int64_t phase = 0; phase < std::min(axis.dilation, strip.output.pixels); ++phase) {
      output.to.data = strip.output.to.from(phase, 0).data;
      output.pixels = divide_up(strip.output.pixels - phase, axis.dilation);
      const int64_t left = (strip.x + phase) * axis.stride - axis.pad;
      window.padding = divide_up(std::max<int64_t>(-left, 0), axis.dilation);
      const int64_t first = left + window.padding * axis.dilation;
      window.columns = divide_up(std::max<int64_t>(axis.input - first, 0), axis.dilation);
      for (int64_t r = 0; r < side_; ++r) {
        const uint8_t* const row = window.columns > 0 ? input_row(strip, r) : nullptr;
        window.rows[r] = row == nullptr ? row : row + first * pixel_bytes;
      }
      piece.form->slide(window, strip.input, piece.weights, piece.blocks, output);
    }
  }

  void gather(const Strip& strip, const Piece& piece, uint8_t* scratch) const {
    auto* const pointers = reinterpret_cast<const uint8_t**>(scratch);
    const uint8_t* const padding = scratch + padding_at_;
    const int64_t pixel_bytes = strip.image.strides.pixel * size_;
    const int64_t row_bytes = strip.image.strides.row * size_;
    const uint8_t* const image = strip.image.bytes(input_, strip.n, 0).data + strip.channel * size_;
    const int64_t height = shape_.y.input;
    const int64_t ring = strip.image.ring == 0 ? height : strip.image.ring;
    const int64_t top = strip.top;
    const std::vector<Tap>& taps = taps_[piece.form->weight_bytes - 1];
    std::ranges::transform(taps, pointers, [&](Tap tap) {
      const int64_t y = top + tap.row;
      if (tap.column < 0 || y < 0 || y >= height) return padding;
      return image + (y < ring ? y : y % ring) * row_bytes + tap.column * pixel_bytes;
    });
    piece.form->multiply_pixel(pointers, std::ssize(taps) / piece.form->unit, input_, piece.weights,
                               piece.blocks, strip.output);
  }

  void multiply(const Strip& strip, const Piece& piece, uint8_t* scratch) const {
    const TapLines& lines = lines_[piece.form->weight_bytes - 1];
    for (const TapLines::Line& line : lines.lines)
      interleave(strip, piece, line, {scratch + line.offset, lines.bytes});
    piece.form->multiply({.blocks = {scratch, lines.bytes},
                          .offsets = lines.offsets.data(),
                          .steps = std::ssize(lines.offsets)},
                         piece.weights, piece.blocks, strip.output);
  }

  // In runs of positions, along which no tap enters or leaves the padding.
  void interleave(const Strip& strip, const Piece& piece, const TapLines::Line& line,
                  Rows<uint8_t> to) const {
    const ConvAxis& axis = shape_.x;
    const TapGroup& group = line.group;
    const int64_t pixel_bytes = strip.image.strides.pixel * size_;
    const uint8_t* rows[kMostGroupedTaps];
    for (int64_t r = 0; r < group.rows; ++r) rows[r] = input_row(strip, group.row + r);
    TapRun run{.taps = {}, .positions = 0, .to = to};
    int64_t x = strip.x * axis.stride - axis.pad + group.column * axis.dilation;
    for (int64_t left = strip.output.pixels + line.extra; left > 0; left -= run.positions) {
      run.positions = left;
      Rows<const uint8_t>* tap = run.taps;
      for (int64_t c = 0, column = x; c < group.columns; ++c, column += axis.dilation) {
        const bool inside = column >= 0 && column < axis.input;
        if (column < axis.input)
          run.positions = std::min(run.positions, divide_up((inside ? axis.input : 0) - column, axis.stride));
        for (int64_t r = 0; r < group.rows; ++r) {
          *tap++ = {inside && rows[r] != nullptr ? rows[r] + column * pixel_bytes : nullptr,
                    axis.stride * pixel_bytes};
        }
      }
      piece.form->interleave(run, strip.input, piece.blocks);
      run.to.data += run.positions * piece.form->step_bytes();
      x += run.positions * axis.stride;
    }
  }

  ConvShape shape_;
  const IntegerDepthwiseKernels& kernels_;
  Storage input_;
  int64_t size_;  // Of an element of the input.
  bool fills_blocks_;
  int64_t side_;
  bool slides_;  // Whatever the form and the results.
  bool gathers_;
  int64_t rows_;
  int threads_ = 1;
  int64_t bands_ = 1;
  int64_t pixels_ = 0;  // Of a strip.
  std::vector<Slice> slices_;
  // For weights of one byte and of two.
  std::array<TapLines, 2> lines_;
  std::array<std::vector<Tap>, 2> taps_;
  // Each thread has scratch for lines, or for pointers to taps and a pixel of padding, and for a strip's
  // sums. The repeated input follows those.
  int64_t padding_at_ = 0;
  int64_t sums_at_ = 0;
  int64_t sum_stride_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t repeated_at_ = 0;
};

}  // namespace

std::optional<ConvWork> count_integer_depthwise(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  if (!shape.depthwise() || problem.input == Storage::kUint16 || shape.taps() > kMostTaps ||
      (problem.by_rows && shape.filters != shape.channels)) {
    return std::nullopt;
  }
  return work_of(problem);
}

ConvolverPtr plan_integer_depthwise(const ConvProblem& problem) {
  return std::make_unique<IntegerDepthwiseConvolver>(problem);
}

}  // namespace marquet::cpu
