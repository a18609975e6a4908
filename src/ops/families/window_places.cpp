// MediaPipe's pool that notes where in its window each maximum was, and the operator that puts values back
// there. Images are batch x height x width x channels, and a place is row * window width + column + 0.1.

#include <algorithm>
#include <limits>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/fours.hpp"

namespace marquet {
namespace {

using namespace fours;

constexpr float kPlaceOffset = 0.1F;

struct Plane {
  int64_t height;
  int64_t width;
};

Plane plane_of(const Node& node, std::string_view key) {
  const std::span<const int64_t> sizes = node.integers(key);
  require(sizes.size() == 2 && std::ranges::min(sizes) > 0 && std::ranges::max(sizes) <= INT32_MAX,
          "{} must be two positive sizes", key);
  return {sizes[0], sizes[1]};
}

// Places must be exact in a float, with room for their fraction.
Plane window_of(const Node& node) {
  constexpr int64_t kLargestWindow = 1 << 16;
  const Plane window = plane_of(node, "kernel_shape");
  if (window.height * window.width > kLargestWindow)
    unsupported("a window of more than {} elements is not supported", kLargestWindow);
  return window;
}

void infer_pool(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  const Plane window = window_of(rule.node), strides = plane_of(rule.node, "strides");
  Shape shape = shape_of_rank(rule, 0, 4);
  const auto pool = [&](int64_t& size, int64_t reach, int64_t stride) {
    if (size == kUnknown) return;
    if (rule.node.integer("same_padding") != 0) reach = 1;
    require(size >= reach, "the window is larger than {}", rule.mention(0));
    size = (size - reach) / stride + 1;
  };
  pool(shape[1], window.height, strides.height);
  pool(shape[2], window.width, strides.width);
  rule.set_shape(0, shape);
  rule.set_shape(1, shape);
}

// The part of a window that lies inside the image, along one axis.
struct Taps {
  Taps(int64_t size, int64_t results, int64_t window, int64_t stride, int64_t result)
      : origin(result * stride - std::max<int64_t>((results - 1) * stride + window - size, 0) / 2),
        first(std::max<int64_t>(-origin, 0)),
        end(std::min(window, size - origin)) {}

  int64_t origin;
  int64_t first;
  int64_t end;
};

void evaluate_pool(const Evaluation& call) {
  const Plane window = window_of(call.node), strides = plane_of(call.node, "strides");
  const Shape &in = call.input(0).shape(), &out = call.output(0).shape();
  const int64_t channels = in[3], row_size = in[2] * channels;
  auto* maxima = call.output(0).as<float>();
  auto* places = call.output(1).as<float>();
  for (int64_t row = 0; row < out[0] * out[1]; ++row) {
    count_work(out[2] * channels * window.height * window.width);
    const float* image = call.input(0).as<float>() + row / out[1] * in[1] * row_size;
    const Taps down(in[1], out[1], window.height, strides.height, row % out[1]);
    for (int64_t column = 0; column < out[2]; ++column, maxima += channels, places += channels) {
      const Taps across(in[2], out[2], window.width, strides.width, column);
      for_each_four(channels, [=]<class T>(int64_t channel, T zero) {
        T most = zero + std::numeric_limits<float>::lowest(), place = zero;
        for (int64_t y = down.first; y < down.end; ++y) {
          const float* from =
              image + (down.origin + y) * row_size + (across.origin + across.first) * channels + channel;
          T tap = zero + static_cast<float>(y * window.width + across.first);
          for (int64_t x = 0; x < across.end - across.first; ++x, tap += 1) {
            const T next = load<T>(from + x * channels);
            place = next > most ? tap : place;
            most = next > most ? next : most;
          }
        }
        store(maxima + channel, most);
        store(places + channel, place + kPlaceOffset);
      });
    }
  }
}

void infer_unpool(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  expect_dtype(rule, 1, {DType::kFloat32});
  const Plane window = window_of(rule.node);
  const Shape in = shape_of_rank(rule, 0, 4);
  expect_shape(rule, 1, {in[0], in[1], in[2], in[3]});
  rule.set_shape(0, {in[0], size_product(in[1], window.height), size_product(in[2], window.width), in[3]});
}

void evaluate_unpool(const Evaluation& call) {
  const Plane window = window_of(call.node);
  const Shape& in = call.input(0).shape();
  const int64_t channels = in[3], row_size = in[2] * channels;
  auto* result = call.output(0).as<float>();
  for (int64_t row = 0; row < in[0] * in[1] * window.height; ++row) {
    const float* values = call.input(0).as<float>() + row / window.height * row_size;
    const float* places = call.input(1).as<float>() + row / window.height * row_size;
    const int64_t first_tap = row % window.height * window.width;
    for (int64_t column = 0; column < in[2]; ++column, values += channels, places += channels) {
      for (int64_t x = 0; x < window.width; ++x, result += channels) {
        const auto tap = static_cast<float>(first_tap + x);
        for_each_four(channels, [=]<class T>(int64_t channel, T zero) {
          const T place = load<T>(places + channel);
          const T unless_earlier = place >= tap ? load<T>(values + channel) : zero;
          store(result + channel, place < tap + 1 ? unless_earlier : zero);
        });
      }
    }
  }
}

constexpr OpDef kWindowPlacesOps[] = {
    {.op = Op::kMaxPoolWithPlaces,
     .summary =
         "Of images with the channels last: each window's maximum, and the place where it first occurs, as "
         "row * window width + column + 0.1. `same_padding` is ONNX's SAME_UPPER.",
     .outputs = {2, 2},
     .attributes = "kernel_shape:ints strides:ints same_padding:int",
     .flags = kComputesInFloat,
     .infer = infer_pool,
     .evaluate = evaluate_pool},
    {.op = Op::kUnpoolToPlaces,
     .summary = "Of values and such places: a window of zeros for each value, with that value at its place.",
     .inputs = {2, 2},
     .attributes = "kernel_shape:ints",
     .flags = kComputesInFloat,
     .infer = infer_unpool,
     .evaluate = evaluate_unpool},
};

}  // namespace

std::span<const OpDef> window_places_ops() { return kWindowPlacesOps; }

}  // namespace marquet
