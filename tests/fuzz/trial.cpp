#include "trial.hpp"

#include <cstring>

namespace marquet::fuzz {
namespace {

// Words, numbers and separators, with letters that change length with their case, and a byte that is no
// UTF-8.
std::string text_for(Random& random) {
  constexpr std::string_view kPieces[] = {"a", "b",  "the", "Monday", " ",  " ",      ",",
                                          ".", "-1", "7",   "e99",    "0x", "\u0130", "\u023a"};
  std::string text;
  for (uint64_t pieces = random.below(6); pieces > 0; --pieces)
    text += kPieces[random.below(std::size(kPieces))];
  if (random.below(64) == 0) text += "\xc3";
  return text;
}

// Mostly numbers that make good indices and sizes, and now and then any bits at all.
Tensor tensor_for(DType dtype, const Shape& shape, Random& random) {
  int64_t bytes = dtype_size(dtype);
  for (const int64_t size : shape) {
    if (size > 0 && (bytes *= size) > kLimits.memory_bytes) throw LimitExceeded("an input is too large");
  }
  Tensor tensor(dtype, shape);
  if (dtype == DType::kString) {
    std::vector<std::string> texts(tensor.count());
    for (std::string& text : texts) text = text_for(random);
    return Tensor::strings(texts, shape);
  }
  const std::string_view name = dtype_name(dtype);
  const bool has_spare_bits = dtype == DType::kBool || name.ends_with("int4") || name.ends_with("int2") ||
                              dtype == DType::kFloat4E2M1;
  const bool wild = !has_spare_bits && random.below(8) == 0;
  auto* element = static_cast<char*>(tensor.address());
  for (int64_t i = 0; i < tensor.count(); ++i, element += dtype_size(dtype)) {
    uint64_t bits = random.below(has_spare_bits ? 2 : 3);
    if (wild) {
      bits = random.below(2) == 0 ? random.next() : odd_integer(random);
    } else if (dtype == DType::kFloat32) {
      const float real = static_cast<float>(random.below(16)) / 4 - 1;
      std::memcpy(&bits, &real, sizeof real);
    }
    std::memcpy(element, &bits, dtype_size(dtype));
  }
  return tensor;
}

Tensor value_for(const TensorInfo& info, const Shape& shape, Random& random) {
  if (info.dtype == DType::kSequence) {
    const DType dtype = info.item_dtype == DType::kUndefined ? DType::kFloat32 : info.item_dtype;
    return Tensor::sequence(std::vector(random.below(3), tensor_for(dtype, shape, random)));
  }
  if (info.dtype != DType::kMap) return tensor_for(info.dtype, shape, random);
  const auto count = static_cast<int64_t>(random.below(4));
  Tensor keys = tensor_for(info.key_dtype, {count}, random);
  const Shape values = random.below(4) == 0 ? Shape{2, count} : Shape{count};
  return Tensor::map(std::move(keys), tensor_for(info.item_dtype, values, random));
}

}  // namespace

Random choices_for(std::string_view content) {
  uint64_t seed = 0;
  for (const char byte : content) seed = seed * 31 + static_cast<uint8_t>(byte);
  return Random(seed);
}

Trial::Trial(const Model& model, Random& random) {
  const int64_t usual_size = 1 + random.below(4);
  for (const TensorInfo& info : model.inputs()) {
    Shape shape = info.has_shape ? info.shape : Shape(random.below(5), -1);
    for (int64_t& size : shape) {
      if (size < 0) size = random.below(6) == 0 ? random.below(9) : usual_size;
    }
    tensors_.push_back(value_for(info, shape, random));
    inputs_.push_back({info.name, tensors_.back()});
  }
}

Outputs Trial::run(const Model& model) const {
  constexpr int kMostSteps = 300;
  int steps = 0;
  return model.run(inputs_, {.cancelled = [&] { return ++steps > kMostSteps; }});
}

}  // namespace marquet::fuzz
