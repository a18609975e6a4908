// CropAndResize, as TensorFlow defines it.

#include <cmath>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

enum CropInput : uint8_t { kImages, kCrops, kIndices, kSize };

bool takes_nearest(const Node& node) { return choice_of(node, "mode", {"bilinear", "nearest"}) == 1; }

void infer_crop_and_resize(const Inference& rule) {
  takes_nearest(rule.node);
  for (const CropInput input : {kImages, kCrops}) expect_dtype(rule, input, {DType::kFloat32});
  for (const CropInput input : {kIndices, kSize}) expect_dtype(rule, input, {DType::kInt32, DType::kInt64});
  const int64_t boxes = shape_of_rank(rule, kIndices, 1)[0];
  expect_shape(rule, kCrops, {boxes, 4});
  expect_shape(rule, kSize, {2});
  const std::optional<Ints> size = rule.integers(kSize);
  if (size) require((*size)[0] > 0 && (*size)[1] > 0, "the crops' size is {}", *size);
  rule.set_shape(0, {boxes, shape_of_rank(rule, kImages, 4)[1], size ? (*size)[0] : kUnknown,
                     size ? (*size)[1] : kUnknown});
}

// Where one row or column of a crop lies in the image.
struct Sample {
  int64_t before = -1;  // -1 outside the image.
  int64_t after = 0;
  float share = 0;  // Of `after`.
};

// The first and last samples lie on the box's edges, and a lone one in its middle.
void place_samples(float start, float end, int64_t length, bool nearest, std::span<Sample> samples) {
  const auto last = static_cast<float>(length - 1);
  const int64_t gaps = std::ssize(samples) - 1;
  const float step = gaps == 0 ? 0 : (end - start) * last / static_cast<float>(gaps);
  for (int64_t i = 0; i <= gaps; ++i) {
    float place = i == gaps ? end * last : start * last + static_cast<float>(i) * step;
    if (gaps == 0) place = (start + end) / 2 * last;
    samples[i] = {};
    if (!(place >= 0 && place <= last)) continue;
    if (nearest) place = std::round(place);
    samples[i] = {.before = std::min(static_cast<int64_t>(place), length - 1),
                  .after = std::min(static_cast<int64_t>(std::ceil(place)), length - 1),
                  .share = place - std::floor(place)};
  }
}

void evaluate_crop_and_resize(const Evaluation& call) {
  const Shape& images = call.input(kImages).shape();
  const Shape& crops = call.output(0).shape();
  const int64_t width = images[3];
  const int64_t pixels = images[2] * width;
  const bool nearest = takes_nearest(call.node);
  const auto outside = static_cast<float>(call.node.real("extrapolation_value"));
  const std::span<const int64_t> indices = read_as<int64_t>(call.input(kIndices), call.scratch);
  const std::span<Sample> rows = call.scratch.take<Sample>(crops[2]);
  const std::span<Sample> columns = call.scratch.take<Sample>(crops[3]);
  const auto mix = [nearest](float a, float b, float share) { return nearest ? a : a + (b - a) * share; };
  auto* to = call.output(0).as<float>();
  const auto* box = call.input(kCrops).as<float>();
  for (const int64_t index : indices) {
    if (index < 0 || index >= images[0])
      fail(Fault::kInvalidInput, "a box is of image {}, but there are {} images", index, images[0]);
    place_samples(box[0], box[2], images[2], nearest, rows);
    place_samples(box[1], box[3], width, nearest, columns);
    box += 4;
    for (int64_t channel = 0; channel < images[1]; ++channel) {
      count_work(crops[2] * crops[3]);
      const float* plane = call.input(kImages).as<float>() + (index * images[1] + channel) * pixels;
      for (const Sample row : rows) {
        if (row.before < 0) {
          to = std::fill_n(to, crops[3], outside);
          continue;
        }
        const float* above = plane + row.before * width;
        const float* below = plane + row.after * width;
        for (const Sample& x : columns) {
          *to++ = x.before < 0 ? outside
                               : mix(mix(above[x.before], above[x.after], x.share),
                                     mix(below[x.before], below[x.after], x.share), row.share);
        }
      }
    }
  }
}

constexpr OpDef kCropAndResizeOps[] = {
    {.op = Op::kCropAndResize,
     .summary =
         "As in ONNX Runtime: of planar images, boxes from 0 to 1, each box's image, and the crops' size.",
     .inputs = {4, 4},
     .attributes = "extrapolation_value:float mode:string",
     .flags = kComputesInFloat,
     .shape_inputs = 1U << kSize,
     .infer = infer_crop_and_resize,
     .evaluate = evaluate_crop_and_resize},
};

}  // namespace

std::span<const OpDef> crop_and_resize_ops() { return kCropAndResizeOps; }

}  // namespace marquet
