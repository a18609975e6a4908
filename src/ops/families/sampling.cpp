// Operators that read images at places which data decides, and the grids for them.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/interruption.hpp"
#include "ops/geometry/samplers.hpp"
#include "ops/geometry/spatial.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

double weighted_sum(const double* image, std::span<const int64_t> shape, const Taps* taps,
                    int64_t offset = 0) {
  if (shape.empty()) return image[offset];
  // The taps multiply with each axis.
  if (shape.size() > 1) count_work(taps[0].count * taps[1].count);
  double sum = 0;
  for (int i = 0; i < taps->count; ++i) {
    sum += taps->weights[i] *
           weighted_sum(image, shape.subspan(1), taps + 1, offset * shape[0] + taps->indices[i]);
  }
  return sum;
}

void infer_grid_sample(const Inference& rule) {
  expect_reals(rule, {1});
  if (!is_float(rule.dtype(0)) && !is_integer(rule.dtype(0)))
    unsupported("{} can't be sampled", rule.dtype(0));
  [[maybe_unused]] const GridSampler checked(rule.node, rule.dtype(1));
  if (!rule.type(0).ranked && !rule.type(1).ranked) return;
  const int rank = rule.rank(rule.type(0).ranked ? 0 : 1);
  require(rank >= 3, "the input and the grid need at least 3 axes");
  const Shape image = shape_of_rank(rule, 0, rank);
  Shape shape = shape_of_rank(rule, 1, rank);
  if (!sizes_agree(image[0], shape[0]) || !sizes_agree(shape.back(), rank - 2)) {
    invalid("{} is not a grid for {}", rule.mention(1), rule.mention(0));
  }
  shape.pop_back();
  shape[0] = std::max(shape[0], image[0]);
  shape.insert(shape.begin() + 1, image[1]);
  rule.set_shape(0, std::move(shape));
}

void evaluate_grid_sample(const Evaluation& call) {
  const GridSampler sampler(call.node, call.input(1).dtype());
  const Doubles images = read_reals(call.input(0), call.scratch);
  const Doubles grid = read_reals(call.input(1), call.scratch);
  const Doubles results = filled_doubles(call.output(0).count(), 0, call.scratch);
  const std::span<const int64_t> shape = std::span(call.input(0).shape()).subspan(2);
  const int64_t pixels = element_count(shape);
  const Lanes lanes(call.output(0).shape(), 1, 2);
  std::array<Taps, kMaxRank> taps;
  for (int64_t point = 0; pixels > 0 && point < lanes.count(); ++point) {
    // A point lists its coordinates from the last axis to the first.
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      taps[axis] = sampler.taps(grid[(point + 1) * shape.size() - 1 - axis], shape[axis]);
    }
    const double* image = &images[point / lanes.inner * lanes.size * pixels];
    double* result = &results[lanes.start(point)];
    for (int64_t channel = 0; channel < lanes.size; ++channel) {
      result[channel * lanes.inner] = weighted_sum(image + channel * pixels, shape, taps.data());
    }
  }
  write_reals(results, call.output(0), call.scratch);
}

void infer_affine_grid(const Inference& rule) {
  expect_reals(rule, {0});
  expect_dtype(rule, 1, {DType::kInt64});
  const Shape theta = shape_of_rank(rule, 0, 3);
  const int64_t length = shape_of_rank(rule, 1, 1)[0];
  if (length == kUnknown) return;
  require(length == 4 || length == 5, "size has {} entries, not 4 or 5", length);
  Shape shape(length, kUnknown);
  if (const std::optional<Ints> sizes = rule.integers(1)) {
    for (const int64_t size : *sizes) require(size >= 0, "size holds {}", size);
    shape = *sizes;
  }
  expect_shape(rule, 0, {shape[0], length - 2, length - 1});
  shape[0] = std::max(shape[0], theta[0]);
  shape.erase(shape.begin() + 1);
  shape.push_back(length - 2);
  rule.set_shape(0, std::move(shape));
}

void evaluate_affine_grid(const Evaluation& call) {
  const bool corners = call.node.integer("align_corners") != 0;
  const Doubles theta = read_reals(call.input(0), call.scratch);
  const Doubles grid = call.scratch.take<double>(call.output(0).count());
  const int64_t rank = call.output(0).shape().back();
  const std::span<const int64_t> points = std::span(call.output(0).shape()).first(rank + 1);
  Dims index(points.size());
  double* next = grid.data();
  do {
    double point[4] = {1, 1, 1, 1};
    for (int64_t axis = 0; axis < rank; ++axis) {
      const auto i = static_cast<double>(index[rank - axis]);
      const auto size = static_cast<double>(points[rank - axis]);
      point[axis] = (corners ? 2 * i / std::max(size - 1, 1.0) : (2 * i + 1) / size) - 1;
    }
    for (int64_t row = 0; row < rank; ++row) {
      *next++ = dot_product(point, &theta[(index[0] * rank + row) * (rank + 1)], rank + 1);
    }
  } while (next_index(index, points));
  write_reals(grid, call.output(0), call.scratch);
}

// The planes of the batch item that a region names.
const double* image_of(const Evaluation& call, Doubles images, double item) {
  const int64_t batch = call.input(0).shape()[0];
  if (!(item >= 0 && item < static_cast<double>(batch))) {
    fail(Fault::kInvalidInput, "a region names item {} of a batch of {}", item, batch);
  }
  return images.data() + static_cast<int64_t>(item) * (std::ssize(images) / batch);
}

constexpr int64_t kMostSamples = 1024;

bool takes_mean(const Node& node) { return choice_of(node, "mode", {"avg", "max"}) == 0; }

void infer_roi_align(const Inference& rule) {
  expect_reals(rule, {0});
  rule.require_same_dtype({0, 1});
  expect_dtype(rule, 2, {DType::kInt64, DType::kInt32});
  aligns_half_pixels(rule.node);
  takes_mean(rule.node);
  const int64_t ratio = rule.node.integer("sampling_ratio");
  if (ratio > kMostSamples) unsupported("sampling_ratio is {}, more than {}", ratio, kMostSamples);
  const int64_t regions = std::max(shape_of_rank(rule, 1, 2)[0], shape_of_rank(rule, 2, 1)[0]);
  expect_shape(rule, 1, {regions, 4});
  expect_shape(rule, 2, {regions});
  const int64_t height = rule.node.integer("output_height");
  const int64_t width = rule.node.integer("output_width");
  require(height >= 1 && width >= 1, "the output is {} by {}", height, width);
  rule.set_shape(0, {regions, shape_of_rank(rule, 0, 4)[1], height, width});
}

// ONNX's maximum is over the weighted corners of the samples, not over their sums.
double pool_samples(const double* plane, int64_t width, std::span<const Taps> rows,
                    std::span<const Taps> columns, double count, bool mean) {
  count_work(std::ssize(rows) * std::ssize(columns));
  if (rows.empty() || columns.empty()) return 0;
  const bool some_outside = static_cast<double>(rows.size() * columns.size()) < count;
  double result = mean || some_outside ? 0 : -std::numeric_limits<double>::infinity();
  for (const Taps& y : rows) {
    for (const Taps& x : columns) {
      for (int corner = 0; corner < 4; ++corner) {
        const double term = y.weights[corner / 2] * x.weights[corner % 2] *
                            plane[y.indices[corner / 2] * width + x.indices[corner % 2]];
        result = mean ? result + term : std::max(result, term);
      }
    }
  }
  return mean ? result / count : result;
}

void evaluate_roi_align(const Evaluation& call) {
  const Shape& input = call.input(0).shape();
  const Shape& output = call.output(0).shape();
  const Doubles images = read_reals(call.input(0), call.scratch);
  const Doubles boxes = read_reals(call.input(1), call.scratch);
  const Doubles items = read_stored(call.input(2), call.scratch);
  const Doubles results = filled_doubles(call.output(0).count(), 0, call.scratch);
  if (images.empty()) fail(Fault::kInvalidInput, "the regions lie on an empty image (shape {})", input);
  const bool mean = takes_mean(call.node);
  const int64_t bins = output[2] * output[3];
  BinSampler vertical(call.node, input[2], output[2]);
  BinSampler horizontal(call.node, input[3], output[3]);
  const std::span<Taps> row_room = call.scratch.take<Taps>(vertical.room());
  const std::span<Taps> column_room = call.scratch.take<Taps>(horizontal.room());
  for (int64_t region = 0; region < output[0]; ++region) {
    const double* image = image_of(call, images, items[region]);
    horizontal.set_region(boxes[4 * region], boxes[4 * region + 2]);
    vertical.set_region(boxes[4 * region + 1], boxes[4 * region + 3]);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const std::span<const Taps> rows = vertical.samples(bin / output[3], row_room);
      const std::span<const Taps> columns = horizontal.samples(bin % output[3], column_room);
      for (int64_t channel = 0; channel < output[1]; ++channel) {
        results[(region * output[1] + channel) * bins + bin] =
            pool_samples(image + channel * input[2] * input[3], input[3], rows, columns,
                         vertical.count() * horizontal.count(), mean);
      }
    }
  }
  write_reals(results, call.output(0), call.scratch);
}

void infer_max_roi_pool(const Inference& rule) {
  expect_reals(rule, {0});
  rule.require_same_dtype({0, 1});
  expect_shape(rule, 1, {kUnknown, 5});
  const std::span<const int64_t> bins = rule.node.integers("pooled_shape");
  require(bins.size() == 2 && bins[0] >= 1 && bins[1] >= 1, "pooled_shape needs two positive sizes");
  rule.set_shape(0, {shape_of_rank(rule, 1, 2)[0], shape_of_rank(rule, 0, 4)[1], bins[0], bins[1]});
}

void evaluate_max_roi_pool(const Evaluation& call) {
  const Shape& input = call.input(0).shape();
  const Shape& output = call.output(0).shape();
  const double scale = call.node.real("spatial_scale");
  const Doubles images = read_reals(call.input(0), call.scratch);
  const Doubles boxes = read_reals(call.input(1), call.scratch);
  const Doubles results = filled_doubles(call.output(0).count(), 0, call.scratch);
  Dims index(4);
  for (double& result : results) {
    const double* box = &boxes[5 * index[0]];
    const double* plane = image_of(call, images, box[0]) + index[1] * input[2] * input[3];
    const Interval rows = bin_pixels(box[2] * scale, box[4] * scale, index[2], output[2], input[2]);
    const Interval columns = bin_pixels(box[1] * scale, box[3] * scale, index[3], output[3], input[3]);
    count_work(rows.size() * columns.size());
    for (int64_t y = rows.begin; y < rows.end && columns.size() > 0; ++y) {
      const double* row = plane + y * input[3];
      const double largest = *std::max_element(row + columns.begin, row + columns.end);
      result = y == rows.begin ? largest : std::max(result, largest);
    }
    next_index(index, output);
  }
  write_reals(results, call.output(0), call.scratch);
}

constexpr OpDef kSamplingOps[] = {
    {.op = Op::kGridSample,
     .summary = "As in ONNX, for floats and integers.",
     .inputs = {2, 2},
     .attributes = "align_corners:int mode:string padding_mode:string",
     .flags = kComputesInFloat,
     .infer = infer_grid_sample,
     .evaluate = evaluate_grid_sample},
    {.op = Op::kAffineGrid,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "align_corners:int",
     .flags = kComputesInFloat,
     .shape_inputs = 0b10,
     .infer = infer_affine_grid,
     .evaluate = evaluate_affine_grid},
    {.op = Op::kRoiAlign,
     .summary = "As in ONNX, with a `sampling_ratio` of up to 1024.",
     .inputs = {3, 3},
     .attributes =
         "coordinate_transformation_mode:string mode:string=avg output_height:int=1 output_width:int=1 "
         "sampling_ratio:int spatial_scale:float=1",
     .flags = kComputesInFloat,
     .infer = infer_roi_align,
     .evaluate = evaluate_roi_align},
    {.op = Op::kMaxRoiPool,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "pooled_shape:ints spatial_scale:float=1",
     .flags = kComputesInFloat,
     .infer = infer_max_roi_pool,
     .evaluate = evaluate_max_roi_pool},
};

}  // namespace

std::span<const OpDef> sampling_ops() { return kSamplingOps; }

}  // namespace marquet
