#include <cstring>

#include "api/c/c_api.hpp"

using namespace marquet;
using namespace marquet::c_api;

namespace {

const Model& model_in(const marquet_model* model) { return needed(model, "model")->model; }
Context& context_in(marquet_context* context) { return needed(context, "context")->context; }

void give_string(const std::string& text, char** json) {
  needed(json, "json");
  *json = std::strcpy(new char[text.size() + 1], text.c_str());
}

const TensorInfo& info_at(const std::vector<TensorInfo>& infos, size_t index) {
  if (index >= infos.size())
    fail(Fault::kInvalidInput, "index {} is past the model's {} tensors", index, infos.size());
  return infos[index];
}

void give_items(const TensorInfo& info, marquet_dtype* key_dtype, marquet_dtype* item_dtype) {
  needed(item_dtype, "item_dtype");
  *needed(key_dtype, "key_dtype") = static_cast<marquet_dtype>(info.key_dtype);
  *item_dtype = static_cast<marquet_dtype>(info.item_dtype);
}

void give_info(const TensorInfo& info, marquet_tensor_info* result) {
  *needed(result, "info") = {info.name.c_str(),
                             static_cast<marquet_dtype>(info.dtype),
                             info.has_shape ? static_cast<int32_t>(info.shape.size()) : -1,
                             info.shape.data(),
                             info.quantization.scales.size(),
                             info.quantization.scales.data(),
                             info.quantization.zero_points.data(),
                             info.quantization.axis};
}

template <class Runner>
void run(Runner& runner, const marquet_tensors* inputs, const marquet_run_options* options,
         marquet_tensors** outputs) {
  needed(outputs, "outputs");
  *outputs = list_of(runner.run(needed(inputs, "inputs")->bindings, run_options_of(options))).release();
}

}  // namespace

namespace marquet::c_api {

RunOptions run_options_of(const marquet_run_options* given) {
  RunOptions options;
  if (given == nullptr) return options;
  check_size(*given, "marquet_run_options");
  for (size_t i = 0; i < given->output_count; ++i) {
    options.outputs.emplace_back(
        needed(needed(given->outputs, "options->outputs")[i], "options->outputs[i]"));
  }
  if (given->out != nullptr) options.out = targets_in(*given->out);
  options.timeout = given->timeout;
  if (given->cancelled != nullptr)
    options.cancelled = [cancelled = given->cancelled, user = given->user] { return cancelled(user) != 0; };
  return options;
}

std::unique_ptr<marquet_tensors> list_of(const Outputs& results) {
  auto list = std::make_unique<marquet_tensors>();
  for (const auto& [name, tensor] : results) {
    list->bindings.push_back({name, tensor});
    list->kept.emplace_back(tensor);
  }
  return list;
}

}  // namespace marquet::c_api

const char* marquet_version() { return version(); }
void marquet_string_free(char* string) { delete[] string; }

marquet_status marquet_model_load(const char* path, const marquet_options* options, marquet_model** model) {
  return guarded([&] {
    needed(model, "model");
    *model = new marquet_model{Model::load(needed(path, "path"), options_or_defaults(options))};
  });
}

marquet_status marquet_model_load_bytes(const void* bytes, size_t size, const marquet_options* options,
                                        marquet_model** model) {
  return guarded([&] {
    needed(model, "model");
    const std::span content(static_cast<const std::byte*>(needed(bytes, "bytes")), size);
    *model = new marquet_model{Model::load(content, options_or_defaults(options))};
  });
}

marquet_status marquet_model_signature(const marquet_model* model, const char* name, marquet_model** other) {
  return guarded([&] {
    needed(other, "other");
    *other = new marquet_model{model_in(model).signature(needed(name, "name"))};
  });
}

void marquet_model_free(marquet_model* model) { delete model; }

size_t marquet_model_input_count(const marquet_model* model) {
  return model != nullptr ? model->model.inputs().size() : 0;
}
size_t marquet_model_output_count(const marquet_model* model) {
  return model != nullptr ? model->model.outputs().size() : 0;
}

marquet_status marquet_model_input(const marquet_model* model, size_t index, marquet_tensor_info* info) {
  return guarded([&] { give_info(info_at(model_in(model).inputs(), index), info); });
}

marquet_status marquet_model_output(const marquet_model* model, size_t index, marquet_tensor_info* info) {
  return guarded([&] { give_info(info_at(model_in(model).outputs(), index), info); });
}

marquet_status marquet_model_input_items(const marquet_model* model, size_t index, marquet_dtype* key_dtype,
                                         marquet_dtype* item_dtype) {
  return guarded([&] { give_items(info_at(model_in(model).inputs(), index), key_dtype, item_dtype); });
}

marquet_status marquet_model_output_items(const marquet_model* model, size_t index, marquet_dtype* key_dtype,
                                          marquet_dtype* item_dtype) {
  return guarded([&] { give_items(info_at(model_in(model).outputs(), index), key_dtype, item_dtype); });
}

size_t marquet_model_label_count(const marquet_model* model, size_t output) {
  return output < marquet_model_output_count(model) ? model->model.outputs()[output].labels.size() : 0;
}

const char* marquet_model_label(const marquet_model* model, size_t output, size_t index) {
  if (index >= marquet_model_label_count(model, output)) return nullptr;
  return model->model.outputs()[output].labels[index].c_str();
}

const char* marquet_model_metadata(const marquet_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, value] : model->model.metadata()) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

marquet_status marquet_model_run(const marquet_model* model, const marquet_tensors* inputs,
                                 const marquet_run_options* options, marquet_tensors** outputs) {
  return guarded([&] { run(model_in(model), inputs, options, outputs); });
}

marquet_status marquet_model_run_into(const marquet_model* model, const marquet_tensors* inputs,
                                      const marquet_tensors* outputs) {
  return guarded([&] {
    model_in(model).run_into(needed(inputs, "inputs")->bindings, targets_in(*needed(outputs, "outputs")));
  });
}

marquet_status marquet_model_reset(const marquet_model* model) {
  return guarded([&] { model_in(model).reset(); });
}

marquet_status marquet_model_explain(const marquet_model* model, const marquet_tensors* inputs, char** json) {
  return marquet_model_explain_descriptors(model, inputs, nullptr, 0, json);
}

marquet_status marquet_model_explain_descriptors(const marquet_model* model, const marquet_tensors* inputs,
                                                 const char* const* names, size_t count, char** json) {
  return guarded([&] {
    std::map<std::string, Shape> shapes;
    std::vector<std::string> descriptors;
    descriptors.reserve(count);
    for (size_t i = 0; i < count; ++i)
      descriptors.emplace_back(needed(needed(names, "names")[i], "names[i]"));
    for (size_t i = 0; i < marquet_tensors_count(inputs); ++i) {
      const Binding& input = inputs->bindings[i];
      if (input.tensor.has_value() && input.tensor.dtype() != DType::kMap)
        shapes[input.name] = input.tensor.shape();
      if (input.tensor.descriptor() >= 0) descriptors.push_back(input.name);
    }
    give_string(model_in(model).explain(shapes, {}, descriptors), json);
  });
}

marquet_status marquet_inspect(const char* path, const marquet_options* options, char** json) {
  return guarded([&] { give_string(inspect(needed(path, "path"), options_or_defaults(options)), json); });
}

marquet_status marquet_backends(const marquet_options* options,
                                void (*visit)(void* user, const char* name, int available,
                                              const char* reason),
                                void* user) {
  return guarded([&] {
    needed(visit, "visit");
    for (const BackendInfo& info : backends(options_or_defaults(options))) {
      visit(user, info.name.c_str(), info.available ? 1 : 0, info.reason.c_str());
    }
  });
}

marquet_status marquet_model_context(const marquet_model* model, marquet_context** context) {
  return guarded([&] {
    needed(context, "context");
    *context = new marquet_context{model_in(model).context()};
  });
}

void marquet_context_free(marquet_context* context) { delete context; }

marquet_status marquet_context_run(marquet_context* context, const marquet_tensors* inputs,
                                   const marquet_run_options* options, marquet_tensors** outputs) {
  return guarded([&] { run(context_in(context), inputs, options, outputs); });
}

marquet_status marquet_context_run_into(marquet_context* context, const marquet_tensors* inputs,
                                        const marquet_tensors* outputs) {
  return guarded([&] {
    context_in(context).run_into(needed(inputs, "inputs")->bindings, targets_in(*needed(outputs, "outputs")));
  });
}

marquet_status marquet_context_reset(marquet_context* context) {
  return guarded([&] { context_in(context).reset(); });
}
