// The custom operators that LiteRT registers by default, for audio features and for quantised models.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "formats/tflite/call.hpp"
#include "formats/tflite/custom_options.hpp"

namespace marquet::tflite {
namespace {

class NumberOptions {
 public:
  explicit NumberOptions(const Call& call) : given_(custom_attributes(call.source.custom_options)) {}

  // 0 if it is absent.
  double real(std::string_view key) const {
    for (const auto& [name, value] : given_) {
      if (name != key) continue;
      if (const auto* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
      require(std::holds_alternative<double>(value), "option {} is not a number", Quoted{key});
      return std::get<double>(value);
    }
    return 0;
  }
  // Without any fraction, as LiteRT reads it.
  int64_t integer(std::string_view key, int64_t least, int64_t most) const {
    const double value = real(key);
    require(value >= static_cast<double>(least) && value <= static_cast<double>(most),
            "option {} must be from {} to {}, not {}", Quoted{key}, least, most, value);
    return static_cast<int64_t>(value);
  }

 private:
  Attributes given_;
};

// A float32 constant.
template <class Element>
ValueId matrix_of(const Call& call, int64_t rows, int64_t columns, Element element) {
  Tensor matrix = call.scope.import.file.allocate(DType::kFloat32, {rows, columns});
  const std::span<float> elements = matrix.mutable_data<float>();
  for (int64_t i = 0; i < rows * columns; ++i)
    elements[i] = static_cast<float>(element(i / columns, i % columns));
  return call.builder.constant(std::move(matrix));
}

ValueId with(const Call& call, Op op, ValueId value, double number) {
  return call.op(op, {value, call.number(value, number)});
}

ValueId float_input(const Call& call, int rank) {
  const ValueId input = call.input(0);
  require(call.type(input).dtype == DType::kFloat32 && call.rank(input) == rank,
          "the input is {}, not float32 with {} axes", describe(call.type(input)), rank);
  return input;
}

// Samples x channels become channels x frames x frequencies. Each frame gets a Hann window, and zeros up to a
// power of two.
void audio_spectrogram(Call& call) {
  const NumberOptions options(call);
  const int64_t size = options.integer("window_size", 2, 1 << 20);
  const int64_t stride = options.integer("stride", 1, INT32_MAX);
  const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(size));
  const ValueId window = matrix_of(call, 1, length, [&](int64_t, int64_t i) {
    return i < size ? 0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / size) : 0;
  });
  const ValueId signal = call.transpose(float_input(call, 2), {1, 0});
  // A signal that is shorter than the window is padded to one frame, which is dropped again.
  const ValueId samples = call.sizes(signal, 1, 2);
  const ValueId padding =
      with(call, Op::kMax, call.op(Op::kSub, {call.ints({length}), samples}), length - size);
  const ValueId frames =
      with(call, Op::kDiv, with(call, Op::kMax, with(call, Op::kAdd, samples, stride - size), 0), stride);
  const ValueId padded = call.op(Op::kPad, {signal, call.join({call.ints({0, 0, 0}), padding})});
  const ValueId spectra = call.op(Op::kSTFT, {padded, call.builder.scalar(DType::kInt64, stride),
                                              call.reshape(window, call.ints({length}))});
  const ValueId kept = call.op(Op::kSlice, {spectra, call.ints({0}), frames, call.ints({1})});
  const ValueId sizes =
      call.op(Op::kComplexAbs,
              {call.op(Op::kRegroupBytes, {kept}, {{"to", static_cast<int64_t>(DType::kComplex64)}})});
  call.set(options.real("magnitude_squared") != 0 ? call.op(Op::kMul, {sizes, sizes}) : sizes);
}

// Frequencies x bands: triangles that are evenly spaced on the mel scale. The sample rate may be an input, so
// these are nodes, which fold if it is not.
ValueId mel_weights(const Call& call, ValueId frequencies, int64_t bands, double lowest, double highest) {
  constexpr double kMelBreakHertz = 700;
  const auto real = [&](ValueId value) {
    return call.reshape(call.cast(value, DType::kFloat64), call.ints({}));
  };
  const ValueId count = real(frequencies);
  const auto number = [&](double value) { return call.number(count, value); };
  const ValueId rate = real(call.indices(1));
  const ValueId checked = call.op(Op::kRequire, {rate, with(call, Op::kGreater, rate, 0)},
                                  {{"message", "the sample rate must be positive"}});
  const ValueId step =
      call.op(Op::kDiv, {with(call, Op::kMul, checked, 0.5), with(call, Op::kSub, count, 1)});
  const ValueId bin = call.op(Op::kRange, {number(0), count, number(1)});
  const ValueId hertz = call.op(Op::kMul, {bin, step});
  const ValueId mel =
      call.op(Op::kLog, {with(call, Op::kAdd, with(call, Op::kDiv, hertz, kMelBreakHertz), 1)});
  const double low = std::log1p(lowest / kMelBreakHertz), high = std::log1p(highest / kMelBreakHertz);
  // Band b peaks at the place b + 1.
  const ValueId place = with(call, Op::kMul, with(call, Op::kSub, mel, low), (bands + 1.0) / (high - low));
  // The first bin that counts lies at least half a step above the lowest frequency.
  const ValueId first =
      call.op(Op::kFloor, {with(call, Op::kAdd, call.op(Op::kDiv, {number(lowest), step}), 1.5)});
  const ValueId counted = call.op(Op::kWhere, {call.op(Op::kLess, {bin, first}), number(0), place});
  const ValueId column = call.op(Op::kUnsqueeze, {call.cast(counted, DType::kFloat32), call.ints({1})});
  const ValueId peaks = matrix_of(call, 1, bands, [](int64_t, int64_t band) { return band + 1; });
  const ValueId distance = call.op(Op::kAbs, {call.op(Op::kSub, {column, peaks})});
  return call.op(Op::kRelu, {call.op(Op::kSub, {call.number(distance, 1), distance})});
}

// Of squared magnitudes and the sample rate: a cosine transform of the logarithms of mel bands.
void mfcc(Call& call) {
  constexpr double kQuietest = 1e-12;
  const NumberOptions options(call);
  const int64_t lowest = options.integer("lower_frequency_limit", 0, INT32_MAX);
  const int64_t highest = options.integer("upper_frequency_limit", lowest + 1, INT32_MAX);
  const int64_t bands = options.integer("filterbank_channel_count", 1, 1 << 10);
  const int64_t coefficients = options.integer("dct_coefficient_count", 1, bands);
  const ValueId spectra = float_input(call, 3);
  require(call.type(spectra).shape[2] != 1, "a spectrum needs at least two frequencies");
  const ValueId weights = mel_weights(call, call.sizes(spectra, 2, 3), bands, lowest, highest);
  const ValueId energies = call.op(Op::kMatMul, {call.op(Op::kSqrt, {spectra}), weights});
  const ValueId cosines = matrix_of(call, bands, coefficients, [&](int64_t band, int64_t k) {
    return std::sqrt(2.0 / bands) * std::cos(std::numbers::pi * k * (band + 0.5) / bands);
  });
  call.emit(Op::kMatMul, {call.op(Op::kLog, {with(call, Op::kMax, energies, kQuietest)}), cosines});
}

// How far a quantised tensor lies from its float twin. The tolerance counts quantisation steps.
void numeric_verify(Call& call) {
  constexpr double kLeastChecked = 0.1;
  const NumberOptions options(call);
  const QuantizationPtr scaling = call.type(call.input(0)).quantization;
  const ValueId errors =
      call.op(Op::kSub, {call.cast(call.real(call.input(0)), DType::kFloat32), call.input(1)});
  const auto tolerance = static_cast<float>(options.real("tolerance"));
  if (options.real("log_if_failed") == 0 || !(tolerance >= kLeastChecked)) {
    call.set(errors);
    return;
  }
  const float most = scaling ? tolerance * scaling->scales[0] : 0;
  const ValueId is_far = with(call, Op::kGreater, call.op(Op::kAbs, {errors}), most);
  call.set(call.op(Op::kRequire, {errors, call.op(Op::kNot, {is_far})},
                   {{"message", formatted("a quantised number is more than {} from its float twin", most)}}));
}

void hadamard_rotation(Call& call) {
  call.emit(Op::kHadamard, {call.input(0)},
            {{"size", NumberOptions(call).integer("hadamard_size", 1, INT32_MAX)}});
}

constexpr Operator kCustomsOperators[] = {
    {kCustomCode, "AudioSpectrogram", audio_spectrogram},
    {kCustomCode, "Mfcc", mfcc},
    {kCustomCode, "NumericVerify", numeric_verify},
    {kCustomCode, "aeq.hadamard_rotation", hadamard_rotation},
};

}  // namespace

std::span<const Operator> custom_operators() { return kCustomsOperators; }

}  // namespace marquet::tflite
