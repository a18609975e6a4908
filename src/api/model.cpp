#include "api/model.hpp"

#include <algorithm>

#include "api/allocate.hpp"
#include "api/backends.hpp"
#include "api/decoder/conversation.hpp"
#include "api/reports/explain.hpp"
#include "base/interruption.hpp"
#include "base/os/cores.hpp"
#include "marquet/decoder.hpp"
#include "marquet/submission.hpp"
#include "runtime/hazards.hpp"
#include "runtime/runner.hpp"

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
  info.labels = port.labels;
  return info;
}

Model load_bytes(const FileBytes& file, const Options& options) {
  Compiler compiler = make_compiler(options);
  ImportedModel imported = import_model(file, import_options_of(compiler));
  return make_model(std::move(imported), std::move(compiler));
}

template <class Load>
Model loading(const Options& options, Load load) {
  return Interruption::during("loading", options.timeout, options.cancelled, load);
}

template <class Run>
auto running(double timeout, const std::function<bool()>& cancelled, Run run) {
  return Interruption::during("the run", timeout, cancelled, run);
}

Submission submit_to(Runner& runner, const Bindings& inputs, const RunOptions& options,
                     DoneCallback on_done) {
  Stream::Callback callback;
  if (on_done) {
    callback = [on_done = std::move(on_done)](const std::shared_ptr<Completion>& run) {
      on_done(Submission(run));
    };
  }
  return Submission(running(0, {}, [&] { return runner.submit(inputs, options, std::move(callback)); }));
}

// Things by a signature's name, each made when it is first asked for. Thread-safe.
template <class Item>
class BySignature {
 public:
  template <class Make>
  std::shared_ptr<Item> find(const std::string& name, Make make) {
    if (const BriefLock lock(this); items_.contains(name)) return items_[name];
    const std::shared_ptr<Item> made = make();
    const BriefLock lock(this);
    return items_.emplace(name, made).first->second;
  }

 private:
  std::map<std::string, std::shared_ptr<Item>> items_;
};

// All of one signature that clones share.
struct Compiled {
  explicit Compiled(std::shared_ptr<Engine> made) : engine(std::move(made)) {}

  std::shared_ptr<Engine> engine;
  decoding::ProgramCache decoder_programs;
};

// What one load has made.
struct Loaded {
  std::shared_ptr<Compiled> first;
  BySignature<Compiled> others{};
};

// The runners of a model or a clone, which share their variables.
struct Runners {
  std::shared_ptr<Runner> first;
  BySignature<Runner> others{};
};

}  // namespace

struct Model::Impl {
  // With a state of its own.
  Impl(std::shared_ptr<Loaded> file, std::shared_ptr<Compiled> signature)
      : loaded(std::move(file)),
        compiled(std::move(signature)),
        runner(std::make_shared<Runner>(engine, Runner::Calls::kRunAtOnce)),
        runners(std::make_shared<Runners>(Runners{runner})) {
    describe_ports();
  }

  Impl(const Impl& other, const std::string& signature)
      : loaded(other.loaded), compiled(compile(signature)), runners(other.runners) {
    runner = runners->first->runs(*engine) ? runners->first : runners->others.find(signature, [&] {
      return std::make_shared<Runner>(engine, *runners->first);
    });
    describe_ports();
  }

  std::shared_ptr<Compiled> compile(const std::string& signature) const {
    const Engine& first = *loaded->first->engine;
    if (!first.imported().with_signature)
      fail(Fault::kInvalidInput, "the model has no signature {}, nor any other", Quoted{signature});
    if (signature == first.compiler().options.signature) return loaded->first;
    return loaded->others.find(signature, [&] {
      auto made = std::make_shared<Engine>(first.imported().with_signature(signature), first);
      Interpreter::prepare(*made);
      return std::make_shared<Compiled>(std::move(made));
    });
  }

  void describe_ports() {
    const ImportedModel& model = engine->imported();
    for (size_t i = 0; i < model.inputs.size(); ++i)
      inputs.push_back(port_info(model.inputs[i], model.graph.type(model.graph.inputs[i])));
    for (const Port& port : model.overridable) overridable.push_back(port_info(port, port.declared));
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      outputs.push_back(port_info(model.outputs[i], model.graph.type(model.graph.outputs[i])));
    }
  }

  std::shared_ptr<Loaded> loaded;
  std::shared_ptr<Compiled> compiled;
  const std::shared_ptr<Engine>& engine = compiled->engine;
  std::shared_ptr<Runner> runner;
  std::shared_ptr<Runners> runners;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> overridable;
  std::vector<TensorInfo> outputs;
};

struct Context::Impl {
  explicit Impl(const std::shared_ptr<Engine>& engine)
      : runner(std::make_shared<Runner>(engine, Runner::Calls::kTakeTurns)) {}

  std::shared_ptr<Runner> runner;
};

TensorInfo info_of(std::string name, const TensorType& type) {
  return {std::move(name),
          type.dtype,
          type.ranked,
          type.shape,
          std::vector<std::string>(type.shape.size()),
          type.quantization ? *type.quantization : Quantization(),
          type.item_dtype,
          type.key_dtype};
}

Compiler make_compiler(Options options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(Fault::kInvalidInput, "threads must be from 0 to {}, not {}", kMostThreads, options.threads);
  }
  options.threads = usable_threads(options.threads);
  options.cancelled = nullptr;
  return {choose_backends(options), options};
}

ImportOptions import_options_of(const Compiler& compiler) {
  const Options& options = compiler.options;
  return {.limits = options.limits,
          .signature = options.signature,
          .custom_op = custom_ops_of(compiler.backends),
          .map_external_data = options.map_weights,
          .threads = options.threads,
          .shapes = options.shapes,
          .member = options.member};
}

Model make_model(ImportedModel imported, Compiler compiler) {
  auto engine = std::make_shared<Engine>(std::move(imported), std::move(compiler));
  Interpreter::prepare(*engine);
  const auto compiled = std::make_shared<Compiled>(std::move(engine));
  return Model(std::make_shared<Model::Impl>(std::make_shared<Loaded>(Loaded{compiled}), compiled));
}

Model Model::load(const std::string& path, const Options& options) {
  return loading(options, [&] { return load_bytes(open_model_file(path, options), options); });
}

Model Model::load(std::span<const std::byte> bytes, const Options& options) {
  return loading(options, [&] { return load_bytes(FileBytes::copy(bytes), options); });
}

Model Model::build(const Builder& builder, const Options& options) {
  const ImportedModel& model = Builder::Impl::model_of(builder);
  require(!model.outputs.empty(), "the graph has no outputs");
  return loading(options, [&] { return make_model(model, make_compiler(options)); });
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::overridable_inputs() const { return impl_->overridable; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }
const std::map<std::string, std::string>& Model::metadata() const {
  return impl_->engine->imported().metadata;
}
Subgraph Model::graph() const { return whole_graph({impl_, &impl_->engine->imported().graph}); }

std::vector<std::string> Model::files() const {
  std::vector<std::string> paths;
  for (const FileBytes& file : impl_->engine->imported().files) {
    if (!file.path.empty()) paths.push_back(file.path);
  }
  return paths;
}

uint64_t Model::fingerprint() const {
  std::string hashes;
  for (const FileBytes& file : impl_->engine->imported().files) hashes += formatted("{} ", file.hash());
  return std::hash<std::string_view>()(hashes);
}

Outputs Model::run(const Bindings& inputs, const RunOptions& options) const {
  return running(options.timeout, options.cancelled, [&] { return impl_->runner->run(inputs, options); });
}

void Model::run_into(const Bindings& inputs, const Bindings& outputs) const {
  running(0, {}, [&] { impl_->runner->run_into(inputs, outputs); });
}

Submission Model::submit(const Bindings& inputs, const RunOptions& options, DoneCallback on_done) const {
  return submit_to(*impl_->runner, inputs, options, std::move(on_done));
}

Buffer Model::allocate(const std::string& name, const std::optional<Shape>& shape) const {
  return Interruption::during("planning", 0, {},
                              [&] { return allocate_buffer(*this, *impl_->engine, name, shape); });
}

void Model::reset(const std::function<bool()>& cancelled) const {
  Interruption::during("the reset", 0, cancelled, [&] { impl_->runner->reset(); });
}

Context Model::context() const { return Context(std::make_unique<Context::Impl>(impl_->engine)); }

Decoder Model::decoder(const DecoderOptions& options, const std::function<bool()>& cancelled) const {
  return Interruption::during("making the decoder", 0, cancelled, [&] {
    await_conflicts(options.inputs, {});
    return Decoder(
        std::make_shared<decoding::Conversation>(impl_->engine, impl_->compiled->decoder_programs, options));
  });
}

Model Model::clone() const { return Model(std::make_shared<Impl>(impl_->loaded, impl_->compiled)); }

Model Model::signature(const std::string& name) const {
  return Interruption::during("loading", 0, {}, [&] { return Model(std::make_shared<Impl>(*impl_, name)); });
}

std::string Model::explain(const std::map<std::string, Shape>& shapes, const std::function<bool()>& cancelled,
                           const std::vector<std::string>& descriptors) const {
  return Interruption::during("planning", 0, cancelled,
                              [&] { return explain_json(*impl_->engine, shapes, descriptors); });
}

std::vector<StepTime> Model::profile(const Bindings& inputs, const std::function<bool()>& cancelled) const {
  return running(0, cancelled, [&] {
    await_conflicts(inputs, {});
    Session session(*impl_->engine);
    session.run(inputs, {});
    // A cache that has grown would not fit the same inputs.
    session.reset();
    std::vector<StepTime> steps;
    session.run(inputs, {}, {.profile = &steps, .start = RunControl::Clock::now()});
    return steps;
  });
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Outputs Context::run(const Bindings& inputs, const RunOptions& options) {
  return running(options.timeout, options.cancelled, [&] { return impl_->runner->run(inputs, options); });
}

void Context::run_into(const Bindings& inputs, const Bindings& outputs) {
  running(0, {}, [&] { impl_->runner->run_into(inputs, outputs); });
}

Submission Context::submit(const Bindings& inputs, const RunOptions& options, DoneCallback on_done) {
  return submit_to(*impl_->runner, inputs, options, std::move(on_done));
}

void Context::reset(const std::function<bool()>& cancelled) {
  Interruption::during("the reset", 0, cancelled, [&] { impl_->runner->reset(); });
}

const Tensor& Outputs::at(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return entry.second;
  }
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const Entry& entry : entries_) names.push_back(entry.first);
  fail(Fault::kInvalidInput, "there is no output {}; the outputs are {}", Quoted{name}, quoted_list(names));
}

}  // namespace marquet
