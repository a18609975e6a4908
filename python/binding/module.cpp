// marquet._core: the C++ API, as the package's Python classes use it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "arrays.hpp"
#include "buffers.hpp"
#include "gil.hpp"
#include "marquet/marquet.hpp"
#include "text.hpp"

namespace marquet::python {
namespace {

using ReleasesGil = nb::call_guard<WithoutGil>;

void raise_as(const char* type, const Error& error) {
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "backslashreplace"));
  PyErr_SetObject(nb::object(nb::module_::import_("marquet._errors").attr(type)).ptr(), message.ptr());
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InvalidModel& error) {
    raise_as("InvalidModel", error);
  } catch (const Unsupported& error) {
    raise_as("Unsupported", error);
  } catch (const InvalidInput& error) {
    raise_as("InvalidInput", error);
  } catch (const LimitExceeded& error) {
    raise_as("LimitExceeded", error);
  } catch (const Cancelled& error) {
    // An exception from a signal handler, if that is what ended the run, goes on as it is.
    if (PyErr_Occurred() == nullptr) raise_as("Cancelled", error);
  } catch (const BackendError& error) {
    raise_as("BackendError", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

// Runs Python's signal handlers now and then during a call, and says whether one has raised.
class SignalWatch {
 public:
  bool operator()() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
    if (due_ == 0) due_ = now + kIntervalMs;
    if (now < due_ || raised_) return raised_;
    due_ = now + kIntervalMs;
    // Only the main thread handles signals; the others need not queue for the GIL.
    if (gettid() != getpid()) return false;
    const nb::gil_scoped_acquire gil;
    raised_ = PyErr_CheckSignals() != 0;
    return raised_;
  }

 private:
  static constexpr int64_t kIntervalMs = 100;
  int64_t due_ = 0;
  bool raised_ = false;
};

double native_timeout(std::optional<double> seconds) {
  if (!seconds) return 0;
  if (!(*seconds >= 0)) throw InvalidInput("timeout must be a number of seconds that is not negative");
  return std::max(*seconds, 1e-9);  // To the C++ API, 0 is no limit.
}

Options watched(Options options, std::optional<double> timeout) {
  options.timeout = native_timeout(timeout);
  options.cancelled = SignalWatch();
  return options;
}

template <class ViewOf>
Bindings bind_all(const char* argument, nb::handle mapping, const ViewOf& view_of) {
  const auto refuse = [&] {
    throw InvalidInput(std::string(argument) + " must be a dict of tensor name to array");
  };
  if (!PyDict_Check(mapping.ptr())) {
    if (!nb::hasattr(mapping, "keys")) refuse();
    return bind_all(argument, nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(mapping), view_of);
  }
  Bindings bindings;
  bindings.reserve(nb::len(mapping));
  for (const auto [key, value] : nb::borrow<nb::dict>(mapping)) {
    Binding& binding = bindings.emplace_back();
    if (!nb::try_cast(key, binding.name)) refuse();
    binding.tensor = view_of(binding.name, value);
  }
  return bindings;
}

Bindings bind_inputs(const Model& model, nb::handle inputs, Loan& loan) {
  return bind_all("inputs", inputs, [&](const std::string& name, nb::handle value) {
    const auto has_name = [&](const TensorInfo& info) { return info.name == name; };
    const bool overrides =
        !model.overridable_inputs().empty() && std::ranges::none_of(model.inputs(), has_name);
    return loan.read(name, value, overrides ? model.overridable_inputs() : model.inputs());
  });
}

RunOptions run_options(nb::handle outputs, nb::handle out, std::optional<double> timeout, Loan& loan) {
  RunOptions options;
  if (!outputs.is_none() && (nb::isinstance<nb::str>(outputs) || !nb::try_cast(outputs, options.outputs) ||
                             options.outputs.empty())) {
    throw InvalidInput("outputs must be a list of one or more tensor names");
  }
  if (!out.is_none()) {
    options.out = bind_all(
        "out", out, [&](const std::string& name, nb::handle value) { return loan.write(name, value); });
  }
  options.timeout = native_timeout(timeout);
  return options;
}

nb::dict to_arrays(const Outputs& results, nb::handle out) {
  nb::dict arrays;
  for (const auto& [name, tensor] : results) {
    const nb::object key = nb::cast(name);
    const bool is_callers = !out.is_none() && PySequence_Contains(out.ptr(), key.ptr()) == 1;
    arrays[key] = is_callers ? nb::object(out[key]) : to_python(tensor);
  }
  return arrays;
}

// These run in `context`, or in the model's own if there is none.
nb::dict run(const Model& model, Context* context, nb::handle inputs, nb::handle outputs, nb::handle out,
             std::optional<double> timeout, bool may_copy) {
  Loan loan(may_copy);
  const Bindings bindings = bind_inputs(model, inputs, loan);
  RunOptions options = run_options(outputs, out, timeout, loan);
  options.cancelled = SignalWatch();
  Outputs results;
  {
    const WithoutGil released;
    results = context != nullptr ? context->run(bindings, options) : model.run(bindings, options);
  }
  return to_arrays(results, out);
}

Submission submit(const Model& model, Context* context, nb::handle inputs, nb::handle outputs, nb::handle out,
                  std::optional<double> timeout, bool may_copy) {
  // Apart, so that inputs which the library has copied don't live as long as `out`.
  Loan reads(may_copy);
  Loan writes(may_copy);
  const Bindings bindings = bind_inputs(model, inputs, reads);
  const RunOptions options = run_options(outputs, out, timeout, writes);
  const WithoutGil released;
  return context != nullptr ? context->submit(bindings, options) : model.submit(bindings, options);
}

void bind_submission(nb::module_& module) {
  nb::class_<Submission>(module, "Submission")
      .def("started", &Submission::started)
      .def("withdraw", &Submission::withdraw)
      .def("wait_for", &Submission::wait_for, ReleasesGil())
      .def(
          "get", [](const Submission& run, nb::handle out) { return to_arrays(run.get(), out); },
          nb::arg().none());
}

nb::list profile(const Model& model, nb::handle inputs) {
  Loan loan;
  const Bindings bindings = bind_inputs(model, inputs, loan);
  std::vector<StepTime> steps;
  {
    const WithoutGil released;
    steps = model.profile(bindings, SignalWatch());
  }
  nb::list rows;
  for (const StepTime& step : steps) {
    rows.append(
        nb::make_tuple(step.name, step.op, step.backend, step.kernel, step.start, step.seconds, step.flops));
  }
  return rows;
}

nb::tuple describe(const TensorInfo& info) {
  const Quantization& quantization = info.quantization;
  const char* kind = info.dtype == DType::kSequence ? "sequence"
                     : info.dtype == DType::kMap    ? "map"
                                                    : "tensor";
  return nb::make_tuple(info.name, numpy_dtype(info.dtype),
                        info.has_shape ? nb::cast(info.shape) : nb::none(), info.axis_names,
                        quantization.scales, quantization.zero_points, quantization.axis, kind,
                        numpy_dtype(info.item_dtype), numpy_dtype(info.key_dtype), info.labels);
}

nb::list describe_all(const std::vector<TensorInfo>& infos) {
  nb::list rows;
  for (const TensorInfo& info : infos) rows.append(describe(info));
  return rows;
}

void bind_options(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("f32", Precision::kF32)
      .value("bf16", Precision::kBf16)
      .value("f16", Precision::kF16);
  nb::enum_<Placement>(module, "Placement")
      .value("preference", Placement::kPreference)
      .value("measured", Placement::kMeasured);
  nb::enum_<ZeroCopy>(module, "ZeroCopy")
      .value("prefer", ZeroCopy::kPrefer)
      .value("require", ZeroCopy::kRequire);
  nb::class_<Limits>(module, "Limits")
      .def_rw("memory_bytes", &Limits::memory_bytes)
      .def_rw("rank", &Limits::rank)
      .def_rw("nodes", &Limits::nodes)
      .def_rw("nesting", &Limits::nesting)
      .def_rw("function_nodes", &Limits::function_nodes)
      .def_rw("folded_bytes", &Limits::folded_bytes)
      .def_rw("device_seconds", &Limits::device_seconds);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("backends", &Options::backends)
      .def_rw("threads", &Options::threads)
      .def_rw("precision", &Options::precision)
      .def_rw("placement", &Options::placement)
      .def_rw("pin", &Options::pin)
      .def_rw("carry", &Options::carry)
      .def_rw("cache", &Options::cache)
      .def_rw("plugins", &Options::plugins)
      .def_rw("zero_copy", &Options::zero_copy)
      .def_rw("signature", &Options::signature)
      .def_rw("backend_options", &Options::backend_options)
      .def_rw("shapes", &Options::shapes)
      .def_rw("member", &Options::member)
      .def_rw("limits", &Options::limits)
      .def_rw("map_weights", &Options::map_weights);
}

void bind_subgraph(nb::module_& module) {
  const auto row_of = [](const NodeInfo& node) {
    return nb::make_tuple(node.name, node.op, node.inputs, node.outputs);
  };
  nb::class_<Subgraph>(module, "Subgraph")
      .def("nodes",
           [=](const Subgraph& graph) {
             nb::list rows;
             for (const NodeInfo& node : graph.nodes()) rows.append(row_of(node));
             return rows;
           })
      .def("inputs", &Subgraph::inputs)
      .def("outputs", &Subgraph::outputs)
      .def("select", [=](const Subgraph& graph, const nb::callable& wanted) {
        return graph.select([&](const NodeInfo& node) { return nb::cast<bool>(wanted(row_of(node))); });
      });
}

std::vector<int32_t> ids_of(const std::vector<Symbol>& symbols) {
  std::vector<int32_t> ids;
  ids.reserve(symbols.size());
  for (const Symbol symbol : symbols) ids.push_back(symbol.id);
  return ids;
}

// Symbols cross as their ids.
void bind_builder(nb::module_& module) {
  nb::enum_<Quantization::Rounding>(module, "Rounding")
      .value("onnx", Quantization::Rounding::kOnnx)
      .value("tflite", Quantization::Rounding::kTflite);
  nb::class_<Quantization>(module, "Quantization")
      .def(nb::init<std::vector<float>, std::vector<int32_t>, int64_t, int64_t, Quantization::Rounding>());
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def("input",
           [](Builder& builder, const std::string& name, const std::string& dtype, const Shape& shape,
              const Quantization& quantization) {
             return builder.input(name, dtype_named(dtype), shape, quantization).id;
           })
      .def("constant",
           [](Builder& builder, nb::handle value, const Quantization& quantization) {
             Loan loan;
             return builder.constant(loan.read("constant", value, {}), quantization).id;
           })
      .def("op",
           [](Builder& builder, int outputs, const std::string& op, const std::vector<int32_t>& ids,
              const std::vector<std::pair<std::string, Attribute::variant>>& attributes,
              const std::string& name, const std::optional<std::string>& dtype,
              const Quantization& quantization) {
             std::vector<Symbol> inputs;
             inputs.reserve(ids.size());
             for (const int32_t id : ids) inputs.push_back({id});
             const NodeOptions options{name, dtype ? dtype_named(*dtype) : DType::kUndefined, quantization};
             return ids_of(builder.op_with_outputs(outputs, op, inputs,
                                                   {attributes.begin(), attributes.end()}, options));
           })
      .def("split",
           [](Builder& builder, int32_t input, const std::vector<std::pair<Shape, Shape>>& pairs,
              const std::string& name) {
             std::vector<Window> windows;
             windows.reserve(pairs.size());
             for (const auto& [origin, size] : pairs) windows.push_back({origin, size});
             return ids_of(builder.split({input}, windows, name));
           })
      .def("output", [](Builder& builder, const std::string& name, int32_t tensor,
                        const std::optional<Shape>& shape) { builder.output(name, {tensor}, shape); })
      .def("info", [](const Builder& builder, int32_t tensor) { return describe(builder.info({tensor})); })
      .def("graph", &Builder::graph);
}

Decoder make_decoder(const Model& model, std::optional<int64_t> max_length, nb::handle inputs) {
  Loan loan;
  const DecoderOptions options{.max_length = max_length, .inputs = bind_inputs(model, inputs, loan)};
  const WithoutGil released;
  return model.decoder(options, SignalWatch());
}

void bind_decoder(nb::module_& module) {
  using Tokens = std::vector<int64_t>;
  nb::class_<Generation>(module, "Generation")
      .def("next", [](Generation& generation) { return generation.next(SignalWatch()); }, ReleasesGil());
  nb::class_<Decoder>(module, "Decoder")
      .def("feed",
           [](Decoder& decoder, const Tokens& tokens) {
             Tensor logits;
             {
               const WithoutGil released;
               logits = decoder.feed(tokens, SignalWatch());
             }
             return to_python(logits);
           })
      .def(
          "start",
          [](Decoder& decoder, const Tokens& prompt, std::optional<int64_t> max_tokens, double temperature,
             int64_t top_k, double top_p, std::optional<uint64_t> seed, const Tokens& stop) {
            const GenerateOptions options{.max_tokens = max_tokens,
                                          .temperature = temperature,
                                          .top_k = top_k,
                                          .top_p = top_p,
                                          .seed = seed,
                                          .stop = stop};
            return decoder.start(prompt, options, SignalWatch());
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
          ReleasesGil())
      .def("length", &Decoder::length)
      .def("max_length", &Decoder::max_length)
      .def(
          "rewind", [](Decoder& decoder, int64_t length) { decoder.rewind(length, SignalWatch()); },
          ReleasesGil());
}

void bind_model(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("reset", [](Context& context) { context.reset(SignalWatch()); }, ReleasesGil());
  nb::class_<Model>(module, "Model")
      .def_static(
          "from_path",
          [](const std::string& path, const Options& options, std::optional<double> timeout) {
            return Model::load(path, watched(options, timeout));
          },
          nb::arg(), nb::arg(), nb::arg().none(), ReleasesGil())
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes, const Options& options, std::optional<double> timeout) {
            const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
            const WithoutGil released;
            return Model::load(content, watched(options, timeout));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def_static(
          "from_builder",
          [](const Builder& builder, const Options& options, std::optional<double> timeout) {
            return Model::build(builder, watched(options, timeout));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("inputs", [](const Model& model) { return describe_all(model.inputs()); })
      .def("overridable_inputs", [](const Model& model) { return describe_all(model.overridable_inputs()); })
      .def("outputs", [](const Model& model) { return describe_all(model.outputs()); })
      .def("metadata", &Model::metadata)
      .def("graph", &Model::graph)
      .def("run", &run, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), nb::arg())
      .def("submit", &submit, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), nb::arg())
      .def(
          "reset", [](const Model& model) { model.reset(SignalWatch()); }, ReleasesGil())
      .def("allocate", &Model::allocate, nb::arg(), nb::arg().none(), ReleasesGil())
      .def("context", &Model::context, ReleasesGil())
      .def("decoder", &make_decoder, nb::arg().none(), nb::arg().none())
      .def("clone", &Model::clone, ReleasesGil())
      .def("signature", &Model::signature, ReleasesGil())
      .def("fingerprint", &Model::fingerprint, ReleasesGil())
      .def(
          "explain",
          [](const Model& model, const std::map<std::string, Shape>& shapes,
             const std::vector<std::string>& descriptors) {
            return model.explain(shapes, SignalWatch(), descriptors);
          },
          ReleasesGil())
      .def("profile", &profile);
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  import_numpy();
  nb::set_leak_warnings(false);  // Daemon threads may rightly hold models at exit.
  nb::register_exception_translator(translate);
  bind_options(module);
  bind_subgraph(module);
  bind_builder(module);
  bind_buffers(module);
  bind_decoder(module);
  bind_submission(module);
  bind_model(module);
  module.def("version", &version);
  module.def("backends", [](const Options& options) {
    nb::list rows;
    for (const BackendInfo& info : backends(options)) {
      rows.append(nb::make_tuple(info.name, info.available, info.reason));
    }
    return rows;
  });
}

}  // namespace marquet::python
