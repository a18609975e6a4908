#include "graph/type.hpp"

#include <algorithm>
#include <cmath>

#include "base/dims.hpp"
#include "base/message.hpp"

namespace marquet {

bool TensorType::is_static() const {
  return ranked && is_tensor() && std::find(shape.begin(), shape.end(), kUnknown) == shape.end();
}

int64_t TensorType::count() const { return ranked ? element_count(shape) : kUnknown; }

int64_t TensorType::bytes() const {
  const int64_t elements = count();
  return elements == kUnknown ? kUnknown : checked_mul(elements, dtype_size(dtype));
}

bool same_quantization(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype) return false;
  if (a.quantization == b.quantization) return true;
  if (!a.quantization || !b.quantization) return false;
  const Quantization& x = *a.quantization;
  const Quantization& y = *b.quantization;
  return x.scales == y.scales && x.zero_points == y.zero_points &&
         (x.scales.size() == 1 || (x.axis == y.axis && x.block_size == y.block_size));
}

bool shapes_agree(const TensorType& a, const TensorType& b) {
  return !a.ranked || !b.ranked ||
         std::equal(a.shape.begin(), a.shape.end(), b.shape.begin(), b.shape.end(),
                    [](int64_t x, int64_t y) { return x == y || x == kUnknown || y == kUnknown; });
}

void check_quantization(const TensorType& type) {
  if (!type.quantization) return;
  const Quantization& quantization = *type.quantization;
  const int64_t count = std::ssize(quantization.scales);
  require(is_integer(type.dtype), "a quantised tensor holds integers, not {}", type.dtype);
  require(count > 0 && count == std::ssize(quantization.zero_points),
          "the quantisation has {} scales and {} zero points", count, quantization.zero_points.size());
  for (const float scale : quantization.scales) {
    require(std::isfinite(scale) && scale > 0, "the quantisation scale {} is not a positive number", scale);
  }
  for (const int32_t zero : quantization.zero_points) {
    require(zero >= lowest_of(type.dtype) && zero <= highest_of(type.dtype),
            "the zero point {} is outside {}", zero, type.dtype);
  }
  if (count == 1 || !type.ranked) return;
  require(quantization.axis >= 0 && quantization.axis < type.rank(),
          "the quantised axis {} is outside shape {}", quantization.axis, type.shape);
  int64_t wanted = type.shape[quantization.axis];
  if (quantization.block_size > 0 && wanted != kUnknown) {
    Shape blocks = type.shape;
    blocks[quantization.axis] = wanted / quantization.block_size + (wanted % quantization.block_size != 0);
    wanted = element_count(blocks);
  }
  require(quantization.block_size >= 0 && (wanted == count || wanted == kUnknown),
          "the quantisation has {} scales, but axis {} of shape {} needs {}", count, quantization.axis,
          type.shape, wanted);
}

std::string describe(const TensorType& type) {
  std::string text = formatted("{}{}{}", type.optional ? "optional " : "",
                               type.quantization ? "quantised " : "", type.dtype);
  if (type.dtype == DType::kSequence) return formatted("{} of {}", text, type.item_dtype);
  if (type.dtype == DType::kMap) return formatted("{} from {} to {}", text, type.key_dtype, type.item_dtype);
  return type.ranked ? formatted("{} {}", text, type.shape) : text;
}

}  // namespace marquet
