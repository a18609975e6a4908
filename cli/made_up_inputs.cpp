// Values for the inputs that have no file.
#include <algorithm>
#include <cstdlib>

#include "inputs.hpp"
#include "json.hpp"
#include "tensors.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

Tensor empty_map(const TensorInfo& info) {
  const auto empty = [](DType dtype, DType usual) {
    return Tensor(dtype == DType::kUndefined ? usual : dtype, {0});
  };
  return Tensor::map(empty(info.key_dtype, DType::kString), empty(info.item_dtype, DType::kFloat32));
}

// Wide integers are sizes, for which 1 is valid, or else rows of token ids or masks, for which 0 is too.
// Strings are digits, which pass for a word and for a number.
Tensor make_input(const TensorInfo& info, const Shape& shape) {
  if (info.dtype == DType::kMap) return empty_map(info);
  if (info.dtype == DType::kString) {
    std::vector<std::string> texts(TensorView(DType::kUint8, "", shape).count());
    for (std::string& text : texts) text = std::to_string(lrand48() % 100);
    return Tensor::strings(texts, shape);
  }
  const bool is_byte = info.dtype == DType::kUint8 || info.dtype == DType::kInt8;
  const bool spans_range = is_byte || (is_quantized(info) && dtype_size(info.dtype) == 2);
  Tensor values(DType::kFloat32, shape);
  for (float& value : values.mutable_data<float>()) {
    value = is_real(info.dtype) ? static_cast<float>(drand48()) : 1;
    if (!is_real(info.dtype) && values.count() > 8 && &value != values.address())
      value = static_cast<float>(lrand48() % 2);
    if (spans_range) value = static_cast<float>(lrand48() % 256 - (info.dtype == DType::kUint8 ? 0 : 128));
  }
  return cast(values, info.dtype);
}

// The sizes that the model's file suggests, and otherwise 1.
Shape usual_shape(const TensorInfo& info, const Json& description) {
  if (!info.has_shape) refuse("the model gives no shape for input {}: give --shape", quote(info.name));
  Shape shape = info.shape;
  for (const Json& input : description["inputs"].items()) {
    const std::vector<Json> usual = input["usual_shape"].items();
    if (input["name"].text() != info.name || usual.size() != shape.size()) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = usual[axis].integer();
  }
  std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});
  print_note(
      formatted("input {} has open sizes, and is taken as {}: --shape sets them", quote(info.name), shape));
  return shape;
}

// For an input that has no file. `description` keeps what the model's file says, once that is needed.
Shape shape_without_file(const TensorInfo& info, const Shapes& given, const Arguments& arguments,
                         Json& description) {
  if (info.dtype == DType::kSequence)
    refuse("no values can be made for input {}, a sequence", quote(info.name));
  if (info.dtype == DType::kMap) return {};
  if (given.contains(info.name)) return given.at(info.name);
  if (info.has_shape && std::count(info.shape.begin(), info.shape.end(), -1) == 0) return info.shape;
  if (description.is_null()) description = Json::parse(inspect(arguments.model, arguments.options));
  return usual_shape(info, description);
}

}  // namespace

Tensors read_or_make_inputs(const Model& model, const Arguments& arguments) {
  const std::vector<Sample> samples = find_samples(model, arguments.inputs);
  if (samples.size() > 1)
    throw UsageError(formatted("this command takes the files of one run, not of {}", samples.size()));
  Tensors tensors = read_sample(samples[0], model, arguments.inputs);
  const Shapes shapes = given_shapes(model.inputs(), arguments.inputs);
  Json description;
  srand48(1);
  for (const TensorInfo& info : model.inputs()) {
    if (tensors.contains(info.name)) continue;
    if (!arguments.inputs.files.empty() || !arguments.inputs.texts.empty())
      print_note(formatted("input {} has no file, so it gets made-up values", quote(info.name)));
    tensors[info.name] = make_input(info, shape_without_file(info, shapes, arguments, description));
  }
  return tensors;
}

Tensor make_zeros(const TensorInfo& info, const Model& model, const Arguments& arguments) {
  Json description;
  const Shapes shapes = given_shapes(model.inputs(), arguments.inputs);
  const Shape shape = shape_without_file(info, shapes, arguments, description);
  if (info.dtype == DType::kMap) return empty_map(info);
  if (info.dtype == DType::kString) return {DType::kString, shape};
  const Tensor zeros(DType::kFloat32, shape);
  std::ranges::fill(zeros.mutable_data<float>(), 0);
  return is_quantized(info) ? quantize(zeros, info) : cast(zeros, info.dtype);
}

}  // namespace marquet::cli
