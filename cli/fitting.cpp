#include "fitting.hpp"

#include <algorithm>

#include "pictures/picture.hpp"
#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

const Shape& wanted_shape(const Target& target) {
  return target.given_shape != nullptr ? *target.given_shape : target.info.shape;
}

bool quantizes(const Target& target) { return target.options.quantize && is_quantized(target.info); }

// Whether `shape` fits the last axes of `wanted`, with nothing in front but axes that may be 1.
bool fits_end(const Shape& shape, const Shape& wanted) {
  if (shape.size() > wanted.size()) return false;
  const size_t added = wanted.size() - shape.size();
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    if (wanted[axis] >= 0 && wanted[axis] != (axis < added ? 1 : shape[axis - added])) return false;
  }
  return true;
}

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// The shape that `count` elements in a row take.
Shape shape_for_count(int64_t count, const Target& target, const char* noun) {
  if (target.given_shape == nullptr && !target.info.has_shape)
    refuse("the model gives no shape for it: give --shape");
  Shape shape = wanted_shape(target);
  Shape known = shape;
  const size_t open = std::erase(known, -1);
  const int64_t unit = TensorView(DType::kUint8, "", known).count();
  if (open == 0 ? count != unit : (unit == 0 || count % unit != 0)) {
    refuse("the file has {}, but shape {} takes {}{}", counted(count, noun), shape,
           open == 0 ? "" : "a multiple of ", unit);
  }
  if (open > 1 && count != unit)
    refuse("{} fit shape {} in several ways: give --shape", counted(count, noun), shape);
  if (open > 0) std::replace(shape.begin(), shape.end(), int64_t{-1}, count / unit);
  return shape;
}

Tensor fit_type(const Tensor& tensor, const Target& target) {
  if (quantizes(target)) return quantize(tensor, target.info);
  if (is_quantized(target.info) && is_real(tensor.dtype())) {
    refuse(
        "the input is quantised {}, but the file has floats: give --quantize if they are real numbers, or "
        "save them as integers if they are the stored values",
        target.info.dtype);
  }
  return cast_safely(tensor, target.info.dtype);
}

Shape array_shape(const Tensor& array, const Target& target) {
  const Shape& shape = array.shape();
  const Shape& wanted = wanted_shape(target);
  if (target.given_shape != nullptr) return shape_for_count(array.count(), target, "value");
  if (!target.info.has_shape) return shape;
  if (fits_end(shape, wanted)) return with_rank(shape, wanted.size());
  // A batch axis is missing in front and a channel axis behind, or the like.
  for (const bool is_batched : {false, true}) {
    Shape single = wanted;
    if (!single.empty() && single[0] < 0) single[0] = is_batched && !shape.empty() ? shape[0] : 1;
    if (without_ones(single) == without_ones(shape)) return single;
  }
  if (without_ones(shape).size() <= 1 && wanted.size() > shape.size())
    return shape_for_count(array.count(), target, "value");
  refuse("the file has shape {}, but the input takes {}", shape, wanted);
}

// Whether a row of that many numbers can fill the last axes of `shape`, with an axis left for the rows.
bool fills_last_axes(int64_t columns, const Shape& shape) {
  const Shape sizes = without_ones(shape);
  int64_t row = 1;
  for (size_t axis = sizes.size(); axis-- > 1 && row < columns && row != 0;) {
    if (sizes[axis] < 0) return columns % row == 0;
    row *= sizes[axis];
  }
  return row == columns;
}

// Reading on from one row into the next would shift every later number. So rows are kept whole, and no
// message suggests a shape that merely has the right count.
Shape table_shape(const NumberTable& table, const Target& target) {
  const Shape& own = table.numbers.shape();
  const Shape& wanted = wanted_shape(target);
  const auto in_order = [&] { return shape_for_count(table.numbers.count(), target, "number"); };
  if (target.given_shape != nullptr || !target.info.has_shape) return in_order();
  const bool is_fixed = std::ranges::count(wanted, -1) == 0;
  const bool takes_list = without_ones(wanted).size() <= 1;
  if (own.size() == 1) {
    if (takes_list || (is_fixed && own[0] == TensorView(DType::kUint8, "", wanted).count()))
      return in_order();
    refuse("{}, so they are not the rows of shape {}", table.unequal_lines, wanted);
  }
  const int64_t rows = own[0];
  const int64_t columns = own[1];
  if ((columns > 1 || table.has_header) && fits_end(own, wanted)) return with_rank(own, wanted.size());
  if (takes_list && is_fixed) return in_order();
  if ((rows == 1 || columns == 1) && (takes_list || is_fixed || !table.has_header)) return in_order();
  // Once with the sizes still open, so that the error names a lacking column and not the count.
  if (columns > 1 && fills_last_axes(columns, wanted) && fills_last_axes(columns, in_order()))
    return in_order();

  const int64_t last = takes_list ? 1 : without_ones(wanted).back();
  refuse("its rows have {}, which don't line up with shape {}{}{}", counted(columns, "number"), wanted,
         last < 0 ? "" : formatted(": that takes {} in a row", last),
         rows == last ? ", so rows and columns may be swapped" : "");
}

}  // namespace

Tensor fit_array(const Tensor& array, const Target& target) {
  return fit_type(reshape(array, array_shape(array, target)), target);
}

Tensor fit_table(const NumberTable& table, const Target& target) {
  return fit_type(reshape(table.numbers, table_shape(table, target)), target);
}

Tensor fit_list(const Tensor& list, const Target& target) {
  if (target.given_shape == nullptr && !target.info.has_shape) return fit_type(list, target);
  const char* noun = list.dtype() == DType::kString ? "string" : "row";
  return fit_type(reshape(list, shape_for_count(list.count(), target, noun)), target);
}

Tensor fit_raw(std::string_view content, const Target& target) {
  if (target.info.dtype == DType::kString)
    return fit_list(Tensor::strings({std::string(content)}, {1}), target);
  const DType dtype = quantizes(target) ? DType::kFloat32 : target.info.dtype;
  const int64_t size = dtype_size(dtype);
  if (size == 0 || std::ssize(content) % size != 0)
    refuse("its {} bytes are no whole number of {} values", content.size(), dtype);
  const Shape shape =
      shape_for_count(std::ssize(content) / size, target, formatted("{} value", dtype).c_str());
  return fit_type(tensor_from_bytes(content, dtype, shape), target);
}

Tensor fit_picture(std::string_view content, const Target& target) {
  const TensorInfo& info = target.info;
  if (info.dtype == DType::kString)
    refuse("the input takes strings, not pixels: --format raw gives it the file's bytes as one");
  Tensor picture = read_picture(content, info, wanted_shape(target), target.options);
  if (target.given_shape != nullptr && info.has_shape && picture.shape().size() != info.shape.size()) {
    picture = reshape(picture, shape_for_count(picture.count(), {info, nullptr, target.options}, "value"));
  }
  return picture;
}

}  // namespace marquet::cli
