// Fourier transforms and the mel scale. The last axis of a signal holds a real part, and perhaps an imaginary
// one.

#include <algorithm>
#include <cmath>

#include "graph/convert.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"
#include "ops/reference/fourier.hpp"

namespace marquet {
namespace {

int64_t one_side_of(int64_t length) { return length == kUnknown ? kUnknown : length / 2 + 1; }

void check_parts(const Inference& rule, int64_t parts, bool real_only) {
  if (sizes_agree(parts, 1) || (parts == 2 && !real_only)) return;
  invalid("the last axis of {}{}", rule.mention(0),
          real_only ? " should have size 1 for a one-sided transform" : " should have size 1 or 2");
}

ComplexNumber element_at(const double* element, int64_t parts) {
  return {element[0], parts == 2 ? element[1] : 0};
}

// The first and the middle term of a real signal's spectrum are real. Rounding errors there would decide
// whether a phase is pi or minus pi.
void clear_rounding_errors(std::span<ComplexNumber> spectrum) {
  spectrum[0].imaginary = 0;
  if (spectrum.size() % 2 == 0) spectrum[spectrum.size() / 2].imaginary = 0;
}

int signal_axis(int64_t given, int rank) {
  const int axis = normalize_axis(given, rank);
  require(axis != rank - 1, "the last axis holds the real and imaginary parts, and can't be transformed");
  return axis;
}

// Whether the transform takes one side of a spectrum back to a real signal.
bool restores_real(const Node& node) { return node.integer("inverse") != 0 && node.integer("onesided") != 0; }

void infer_dft(const Inference& rule) {
  expect_reals(rule, {0});
  expect_dtype(rule, 2, {DType::kInt64, DType::kInt32});
  expect_one_element(rule, 2);
  int64_t length = rule.has(1) ? size_input(rule, 1, 1) : kUnknown;
  if (!rule.type(0).ranked) return;
  if (rule.rank(0) < 2) invalid("{} should have at least 2 axes", rule.mention(0));
  const bool to_real = restores_real(rule.node);
  const bool from_real = !to_real && rule.node.integer("onesided") != 0;
  Shape shape = rule.shape(0);
  check_parts(rule, shape.back(), from_real);
  if (const std::optional<Ints> given = rule.has(2) ? rule.integers(2) : Ints{-2}) {
    int64_t& size = shape[signal_axis(given->front(), rule.rank(0))];
    if (!rule.has(1) && size != kUnknown)
      length = to_real ? checked_mul(2, std::max<int64_t>(size - 1, 0)) : size;
    if (length == 0) invalid("{} is too short to transform", rule.mention(0));
    size = from_real ? one_side_of(length) : length;
  } else {
    std::fill(shape.begin(), shape.end(), kUnknown);
  }
  shape.back() = to_real ? 1 : 2;
  rule.set_shape(0, std::move(shape));
}

void evaluate_dft(const Evaluation& call) {
  const int axis = signal_axis(call.input(2) ? read_integer(call.input(2)) : -2, call.input(0).rank());
  const std::span<const int64_t> input = call.input(0).shape();
  const std::span<const int64_t> output = call.output(0).shape();
  const Lanes from(input.first(input.size() - 1), axis, axis + 1);
  const Lanes to(output.first(output.size() - 1), axis, axis + 1);
  const bool inverse = call.node.integer("inverse") != 0;
  const bool to_real = restores_real(call.node);
  const int64_t length = call.input(1) ? read_integer(call.input(1)) : std::max(from.size, to.size);
  const int64_t used = std::min(from.size, to_real ? one_side_of(length) : length);
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
  const Doubles signal = read_reals(call.input(0), call.scratch);
  const Doubles result = call.scratch.take<double>(call.output(0).count());
  const Fourier fourier(length, call.scratch);
  const std::span<ComplexNumber> values = fourier.values();
  for (int64_t lane = 0; lane < to.count(); ++lane) {
    std::fill(values.begin(), values.end(), ComplexNumber{});
    const int64_t source = from.start(lane);
    for (int64_t i = 0; i < used; ++i) {
      const ComplexNumber value = element_at(&signal[(source + i * from.inner) * input.back()], input.back());
      if (to_real && i > 0) values[length - i] = value;
      values[i] = inverse ? value.conjugate() : value;
    }
    fourier.transform();
    if (input.back() == 1) clear_rounding_errors(values);
    const int64_t target = to.start(lane);
    for (int64_t i = 0; i < to.size; ++i) {
      double* element = &result[(target + i * to.inner) * output.back()];
      element[0] = values[i].real * scale;
      if (!to_real) element[1] = values[i].imaginary * (inverse ? -scale : scale);
    }
  }
  write_reals(result, call.output(0), call.scratch);
}

double transform_flops(const Graph& graph, const Node& node) {
  const TensorType& output = graph.type(node.outputs[0]);
  const std::optional<double> axis =
      node.op == Op::kDFT ? scalar_of(graph.constant(node.input(2))) : std::nullopt;
  const int64_t length = output.shape[normalize_axis(static_cast<int64_t>(axis.value_or(-2)), output.rank())];
  return 2.5 * output.count() * std::log2(length + 1.0);
}

void infer_stft(const Inference& rule) {
  expect_reals(rule, {0});
  rule.require_same_dtype({0, 2});
  const bool one_sided = rule.node.integer("onesided") != 0;
  const Shape signal = shape_of_rank(rule, 0, rule.rank(0) == 2 ? 2 : 3);
  check_parts(rule, signal.size() == 2 ? 1 : signal[2], one_sided);
  const int64_t step = size_input(rule, 1, 1);
  int64_t length = rule.has(3) ? size_input(rule, 3, 1) : signal[1];
  if (rule.has(2) && !rule.has(3)) length = shape_of_rank(rule, 2, 1)[0];
  expect_shape(rule, 2, {length});
  require(length != 0, "a frame is empty");
  int64_t frames = kUnknown;
  if (signal[1] != kUnknown && step != kUnknown && length != kUnknown) {
    if (length > signal[1]) invalid("{} is shorter than a frame of {}", rule.mention(0), length);
    frames = (signal[1] - length) / step + 1;
  }
  rule.set_shape(0, {signal[0], frames, one_sided ? one_side_of(length) : length, 2});
}

void evaluate_stft(const Evaluation& call) {
  const Shape& input = call.input(0).shape();
  const Shape& output = call.output(0).shape();
  const int64_t parts = input.size() == 2 ? 1 : input[2];
  const int64_t step = read_integer(call.input(1));
  int64_t length = call.input(2) ? call.input(2).count() : input[1];
  if (call.input(3)) length = read_integer(call.input(3));
  const Doubles signal = read_reals(call.input(0), call.scratch);
  const Doubles window = read_broadcast(call.input(2), Dims{length}, 1, call.scratch);
  const Doubles result = call.scratch.take<double>(call.output(0).count());
  const Fourier fourier(length, call.scratch);
  const std::span<ComplexNumber> values = fourier.values();
  double* next = result.data();
  for (int64_t frame = 0; frame < output[0] * output[1]; ++frame) {
    const int64_t start = frame / output[1] * input[1] + frame % output[1] * step;
    for (int64_t i = 0; i < length; ++i) {
      const ComplexNumber value = element_at(&signal[(start + i) * parts], parts);
      values[i] = {value.real * window[i], value.imaginary * window[i]};
    }
    fourier.transform();
    if (parts == 1) clear_rounding_errors(values);
    for (const ComplexNumber& value : values.first(output[2])) {
      *next++ = value.real;
      *next++ = value.imaginary;
    }
  }
  write_reals(result, call.output(0), call.scratch);
}

void infer_mel_weight_matrix(const Inference& rule) {
  const DType dtype = dtype_attribute(rule.node, "output_datatype", DType::kFloat32);
  require(is_float(dtype) || is_integer(dtype), "output_datatype is {}", dtype);
  rule.set_dtype(0, dtype);
  size_input(rule, 2, 1);
  expect_reals(rule, {3, 4});
  for (const size_t edge : {3, 4}) expect_one_element(rule, edge);
  rule.set_shape(0, {one_side_of(size_input(rule, 1, 0)), size_input(rule, 0, 0)});
}

void evaluate_mel_weight_matrix(const Evaluation& call) {
  const int64_t bins = call.output(0).shape()[0];
  const int64_t bands = call.output(0).shape()[1];
  const double length = read_number(call.input(1));
  const double rate = read_number(call.input(2));
  const double lower = read_number(call.input(3));
  const double upper = read_number(call.input(4));
  if (!(rate > 0 && lower >= 0 && lower <= upper && std::isfinite(upper))) {
    fail(Fault::kInvalidInput, "there are no bands from {} to {} Hz at a sample rate of {}", lower, upper,
         rate);
  }
  // Edges lie evenly on the mel scale, on which a frequency's place is the logarithm of 700 Hz more.
  const auto edge = [&](int64_t number) {
    const double share = static_cast<double>(number) / static_cast<double>(bands + 2);
    const double hertz = (700 + lower) * std::pow((700 + upper) / (700 + lower), share) - 700;
    return std::floor((length + 1) * hertz / rate);
  };
  const TensorRef output = call.output(0);
  const int64_t size = dtype_size(output.dtype());
  std::fill_n(output.as<std::byte>(), output.bytes(), std::byte{0});
  double peak = edge(0);
  double right = edge(1);
  for (int64_t band = 0; band < bands; ++band) {
    const double left = std::exchange(peak, std::exchange(right, edge(band + 2)));
    // An edge is NaN if the length or the rate is infinite.
    const auto end = static_cast<double>(bins);
    for (int64_t bin = left > 0 ? static_cast<int64_t>(std::min(left, end)) : 0; bin < bins; ++bin) {
      const auto x = static_cast<double>(bin);
      if (!(x < right || x == peak)) break;
      const double weight = x == peak  ? 1
                            : x < peak ? (x - left) / (peak - left)
                                       : (right - x) / (right - peak);
      convert(DType::kFloat64, &weight, output.dtype(), output.as<std::byte>() + (bin * bands + band) * size,
              1);
    }
  }
}

constexpr OpDef kSpectralOps[] = {
    {.op = Op::kDFT,
     .summary = "As in ONNX.",
     .inputs = {1, 3},
     .attributes = "inverse:int onesided:int",
     .flags = kComputesInFloat,
     .shape_inputs = 0b110,
     .infer = infer_dft,
     .evaluate = evaluate_dft,
     .flops = transform_flops},
    {.op = Op::kSTFT,
     .summary = "As in ONNX. A real signal may leave out its last axis.",
     .inputs = {2, 4},
     .attributes = "onesided:int=1",
     .flags = kComputesInFloat,
     .shape_inputs = 0b1010,
     .infer = infer_stft,
     .evaluate = evaluate_stft,
     .flops = transform_flops},
    {.op = Op::kMelWeightMatrix,
     .summary = "As in ONNX.",
     .inputs = {5, 5},
     .attributes = "output_datatype:int",
     .flags = kComputesInFloat,
     .shape_inputs = 0b11,
     .infer = infer_mel_weight_matrix,
     .evaluate = evaluate_mel_weight_matrix},
};

}  // namespace

std::span<const OpDef> spectral_ops() { return kSpectralOps; }

}  // namespace marquet
