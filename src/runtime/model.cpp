#include "runtime/model.hpp"

#include <algorithm>

#include "ops/draw_counters.hpp"
#include "report/explain.hpp"
#include "runtime/backends.hpp"
#include "runtime/session.hpp"

namespace marquet {
namespace {

// The file's sizes fill in what the graph leaves open, where the two agree.
TensorInfo port_info(const Port& port, TensorType type) {
  const TensorType& declared = port.declared;
  if (declared.ranked && shapes_agree(declared, type)) {
    type.shape.resize(declared.shape.size(), kUnknown);
    type.ranked = true;
    for (int axis = 0; axis < type.rank(); ++axis)
      type.shape[axis] = std::max(type.shape[axis], declared.shape[axis]);
  }
  TensorInfo info = info_of(port.name, type);
  if (port.axis_names.size() == info.shape.size()) info.axis_names = port.axis_names;
  return info;
}

Compiler make_compiler(const Options& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(Fault::kInvalidInput, "threads must be from 0 to ", kMostThreads, ", not ", options.threads);
  }
  return {choose_backends(options), options};
}

Model load_bytes(const FileBytes& file, const Options& options) {
  Compiler compiler = make_compiler(options);
  const auto custom_op = [&](std::string_view name) -> const OpDef* {
    for (const ChosenBackend& chosen : compiler.backends) {
      if (const OpDef* def = chosen.backend ? chosen.backend->custom_op(name) : nullptr) return def;
    }
    return nullptr;
  };
  ImportedModel imported = import_model(file, {options.limits, options.signature, custom_op});
  if (!imported.unsupported.empty()) {
    std::string lines;
    for (const std::string& line : imported.unsupported) lines += cat("\n  ", line);
    unsupported(file.path.empty() ? "the model" : file.path, " needs what Marquet doesn't support:", lines);
  }
  return make_model(std::move(imported), std::move(compiler));
}

}  // namespace

struct Model::Impl {
  Impl(ImportedModel imported, Compiler compiler) : engine(std::move(imported), std::move(compiler)) {
    const ImportedModel& model = engine.imported();
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      if (!model.inputs[i].fallback)
        inputs.push_back(port_info(model.inputs[i], model.graph.type(model.graph.inputs[i])));
    }
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      outputs.push_back(port_info(model.outputs[i], model.graph.type(model.graph.outputs[i])));
    }
    if (!model.graph.states.empty()) stateful = std::make_unique<Session>(engine);
    Interpreter::prepare(engine);
  }

  // A session for one call: the model's own if it has state, and otherwise any that is idle.
  class Loan {
   public:
    explicit Loan(Impl& model) : model_(model), lock_(model.mutex) {
      if (model.stateful) return;
      if (model.idle.empty()) {
        model.idle.reserve(++model.sessions);
        model.idle.push_back(std::make_unique<Session>(model.engine));
      }
      borrowed_ = std::move(model.idle.back());
      model.idle.pop_back();
      lock_.unlock();
    }
    ~Loan() {
      if (!borrowed_) return;
      lock_.lock();
      model_.idle.push_back(std::move(borrowed_));
    }
    Session* operator->() const { return borrowed_ ? borrowed_.get() : model_.stateful.get(); }

   private:
    Impl& model_;
    std::unique_lock<std::mutex> lock_;
    std::unique_ptr<Session> borrowed_;
  };

  Engine engine;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::mutex mutex;
  std::unique_ptr<Session> stateful;
  std::vector<std::unique_ptr<Session>> idle;  // With room for all, so that giving one back can't fail.
  size_t sessions = 0;
};

struct Context::Impl {
  explicit Impl(std::shared_ptr<Model::Impl> owner) : model(std::move(owner)), session(model->engine) {}

  std::shared_ptr<Model::Impl> model;
  Session session;
  std::mutex mutex;
};

TensorInfo info_of(std::string name, const TensorType& type) {
  return {std::move(name),
          type.dtype,
          type.ranked,
          type.shape,
          std::vector<std::string>(type.shape.size()),
          type.quantization ? *type.quantization : Quantization()};
}

Model make_model(ImportedModel imported, Compiler compiler) {
  add_draw_counters(imported.graph);
  return Model(std::make_shared<Model::Impl>(std::move(imported), std::move(compiler)));
}

Model Model::load(const std::string& path, const Options& options) {
  return load_bytes(FileBytes::map(path), options);
}

Model Model::load(std::span<const std::byte> bytes, const Options& options) {
  return load_bytes(FileBytes::copy(bytes), options);
}

Model Model::build(const Builder& builder, const Options& options) {
  require(!builder.impl_->model.outputs.empty(), "the graph has no outputs");
  return make_model(builder.impl_->model, make_compiler(options));
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }
const std::map<std::string, std::string>& Model::metadata() const {
  return impl_->engine.imported().metadata;
}
Subgraph Model::graph() const { return whole_graph({impl_, &impl_->engine.imported().graph}); }

Outputs Model::run(const Bindings& inputs, const RunOptions& options) const {
  return Impl::Loan(*impl_)->run(inputs, options);
}

void Model::run_into(const Bindings& inputs, const Bindings& outputs) const {
  Impl::Loan(*impl_)->run_into(inputs, outputs);
}

void Model::reset() const { Impl::Loan(*impl_)->reset(); }

Context Model::context() const { return Context(std::make_unique<Context::Impl>(impl_)); }

std::string Model::explain(const std::map<std::string, Shape>& shapes) const {
  return explain_json(impl_->engine, shapes);
}

std::vector<StepTime> Model::profile(const Bindings& inputs) const {
  Session session(impl_->engine);
  session.run(inputs, {});
  std::vector<StepTime> steps;
  session.run(inputs, {}, &steps);
  return steps;
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Outputs Context::run(const Bindings& inputs, const RunOptions& options) {
  const std::lock_guard lock(impl_->mutex);
  return impl_->session.run(inputs, options);
}

void Context::run_into(const Bindings& inputs, const Bindings& outputs) {
  const std::lock_guard lock(impl_->mutex);
  impl_->session.run_into(inputs, outputs);
}

void Context::reset() {
  const std::lock_guard lock(impl_->mutex);
  impl_->session.reset();
}

const Tensor& Outputs::at(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return entry.second;
  }
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const Entry& entry : entries_) names.push_back(entry.first);
  fail(Fault::kInvalidInput, "there is no output ", Quoted{name}, "; the outputs are ", quoted_list(names));
}

}  // namespace marquet
