#include "compat/delegate/partition.hpp"

#include <algorithm>

#include "compat/delegate/tensors.hpp"

namespace marquet::delegate {
namespace {

bool admits(const Form& loaded, const Form& given) {
  const auto fits = [](int wanted, int size) { return wanted < 0 || wanted == size; };
  return loaded.type == given.type && std::ranges::equal(loaded.signature, given.sizes, fits);
}

// Opens the sizes that have changed, so that later changes need no further load.
std::vector<Form> widened(const std::vector<Form>& before, std::vector<Form> now) {
  for (size_t i = 0; i < now.size(); ++i) {
    if (before[i].signature.size() != now[i].sizes.size()) continue;
    for (size_t axis = 0; axis < now[i].sizes.size(); ++axis) {
      if (before[i].signature[axis] != now[i].sizes[axis]) now[i].signature[axis] = -1;
    }
  }
  return now;
}

bool is_known(const TensorInfo& info) { return info.has_shape && std::ranges::count(info.shape, -1) == 0; }

void follow(Binding& binding, const abi::Tensor& tensor) {
  if (!binding.tensor.has_value() || binding.tensor.address() != tensor.data || tensor.type == abi::kString)
    binding.tensor = view_of(tensor);
}

}  // namespace

Partition::Partition(TfliteParts& loader, Part part) : loader_(loader), part_(std::move(part)) {
  if (!part_.nodes.empty()) load(part_.declared_inputs());
}

// Some operators need sizes that are fixed.
void Partition::load(const std::vector<Form>& inputs) try {
  variants_.push_back({inputs, loader_.load(write_part(part_, inputs))});
} catch (const Error&) {
  if (inputs == fixed(inputs)) throw;
  load(fixed(inputs));
}

const Model& Partition::model_for(const std::vector<Form>& inputs) {
  for (const Variant& variant : variants_) {
    if (std::ranges::equal(variant.inputs, inputs, admits)) return variant.model;
  }
  load(widened(variants_.back().inputs, inputs));
  return variants_.back().model;
}

const std::vector<TensorInfo>& Partition::outputs_for(const std::vector<Form>& inputs) {
  constexpr size_t kMostKept = 1024;
  Sizes key;
  for (const Form& form : inputs) {
    key.insert(key.end(), {form.type, static_cast<int>(form.sizes.size())});
    key.insert(key.end(), form.sizes.begin(), form.sizes.end());
  }
  if (const auto found = known_outputs_.find(key); found != known_outputs_.end()) return found->second;
  std::vector<TensorInfo> outputs;
  try {
    outputs = loader_.outputs(write_part(part_, inputs));
  } catch (const Error&) {
    // Programs allocate before they resize, and the 1 that a file has for an open size may be too small to
    // run.
    if (inputs != fixed(part_.declared_inputs())) throw;
    outputs = model_for(inputs).outputs();
    for (TensorInfo& output : outputs) output.has_shape = false;
  }
  if (known_outputs_.size() == kMostKept) known_outputs_.clear();
  return known_outputs_[key] = std::move(outputs);
}

void Partition::prepare(abi::Context* context) {
  if (variants_.empty()) return;
  model_.reset();
  forms_.clear();
  for (const int input : part_.inputs) {
    const abi::Tensor& tensor = context->tensors[input];
    forms_.push_back({tensor.type, copy_of(tensor.dims), copy_of(tensor.dims)});
  }
  const std::vector<TensorInfo>& outputs = outputs_for(forms_);
  const Model& model = model_for(forms_);

  inputs_.clear();
  outputs_.clear();
  output_shapes_.clear();
  dynamic_outputs_.clear();
  for (const TensorInfo& input : model.inputs()) inputs_.push_back({input.name, {}});
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& output = outputs[i];
    abi::Tensor& tensor = context->tensors[part_.outputs[i]];
    // Like TFLite's own kernel, the detectors' post-processing overrules the file.
    if (const int type = type_of_dtype(output.dtype); type != tensor.type) {
      tensor.type = type;
      if (tensor.allocation_type == abi::kArena) tensor.data = nullptr;
    }
    // TFLite's kernels would take one that it has folded for a constant.
    if (tensor.allocation_type == abi::kFolded) tensor.allocation_type = abi::kDynamic;
    // Resizing a variable would lose its value.
    if (is_known(output) && !tensor.is_variable) resize(context, tensor, output.shape);
    if (tensor.is_variable || (is_known(output) && output.dtype != DType::kString)) {
      outputs_.push_back({output.name, {}});
      output_shapes_.emplace_back(part_.outputs[i], output.shape);
    } else {
      if (tensor.allocation_type != abi::kDynamic) tensor.data = nullptr;
      tensor.allocation_type = abi::kDynamic;
      dynamic_outputs_.emplace_back(part_.outputs[i], output.name);
    }
  }
  model_ = model;
}

// A dynamic input may change its shape with no call to prepare().
bool Partition::is_prepared(const abi::Context* context) const {
  const auto is_same = [&](int input, const Form& form) {
    return std::ranges::equal(abi::items(context->tensors[input].dims), form.sizes);
  };
  return model_ && std::ranges::equal(part_.inputs, forms_, is_same);
}

void Partition::invoke(abi::Context* context) {
  if (variants_.empty()) return;
  if (!is_prepared(context)) prepare(context);
  const Model& model = model_.value();  // NOLINT(bugprone-unchecked-optional-access)
  for (size_t i = 0; i < inputs_.size(); ++i) follow(inputs_[i], context->tensors[part_.inputs[i]]);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    abi::Tensor& tensor = context->tensors[output_shapes_[i].first];
    // TFLite may free a dynamic tensor between runs.
    if (tensor.allocation_type == abi::kDynamic && tensor.data == nullptr)
      resize(context, tensor, output_shapes_[i].second);
    follow(outputs_[i], tensor);
  }
  if (dynamic_outputs_.empty()) {
    model.run_into(inputs_, outputs_);
    return;
  }
  const Outputs results = model.run(inputs_, {.out = outputs_});
  for (const auto& [tensor, name] : dynamic_outputs_)
    store(context, context->tensors[tensor], results.at(name));
}

}  // namespace marquet::delegate
