#include "runtime/runner.hpp"

#include <algorithm>
#include <cstring>

#include "base/scratch.hpp"
#include "graph/layout.hpp"
#include "graph/overlap.hpp"
#include "graph/storage.hpp"
#include "graph/views.hpp"
#include "runtime/hazards.hpp"

namespace marquet {
namespace {

bool has_state(const Engine& engine) { return !engine.imported().graph.states.empty(); }

// Each frame in a pipeline has arenas of its own, so there are only as many as keep all stages busy.
int pipeline_depth(const Engine& engine) {
  constexpr int kHostFrames = 2;    // One before the devices, and one after.
  constexpr int kDeviceFrames = 3;  // One on its way in, one at work, and one on its way out.
  const auto devices = std::ranges::count_if(engine.compiler().backends, [](const ChosenBackend& chosen) {
    return chosen.backend && chosen.backend->is_device();
  });
  return devices == 0 || has_state(engine) ? 1 : kHostFrames + kDeviceFrames * static_cast<int>(devices);
}

// Whether the caller knows that the input is in use until the run is done. Any other may be refilled at once.
bool is_lent(const Binding& input, const RunOptions& options, const Compiler& compiler) {
  if (input.tensor.dtype() == DType::kString || input.tensor.dtype() == DType::kMap) return false;
  const auto overlaps = [&](const Binding& output) { return may_overlap(input.tensor, output.tensor); };
  return compiler.options.zero_copy == ZeroCopy::kRequire || Storage::of(input.tensor) != nullptr ||
         std::ranges::any_of(options.out, overlaps) || has_pending_write(input);
}

// It has the view's layout but for any gaps, and any device can import it. So the run needs no further copy,
// and a broadcast stays small.
Tensor snapshot_of(const TensorView& view, const Compiler& compiler) {
  constexpr int64_t kCacheLine = 64;
  if (view.bytes() == 0 || view.dtype() == DType::kString) return Tensor::copy_of(view);
  const bool has_gaps = extent_bytes(view) > view.bytes();
  const int64_t bytes = has_gaps ? view.bytes() : extent_bytes(view);
  Shape strides = view.strides();
  if (has_gaps)
    std::ranges::copy(dense_strides(view.shape(), order_of(view.shape(), strides)), strides.begin());
  const std::shared_ptr<void> memory = allocate_large(bytes, std::max(compiler.import_alignment, kCacheLine));
  Tensor copy(TensorView(view.dtype(), memory.get(), view.shape(), std::move(strides)), memory);
  if (has_gaps) {
    copy_tensor(view, copy);
  } else {
    std::memcpy(memory.get(), view.address(), bytes);
  }
  return copy;
}

}  // namespace

// A session for one call: `own`, or if that is null, any that is idle.
class Runner::Loan {
 public:
  Loan(Runner& runner, Session* own) : runner_(runner), own_(own) {
    if (own != nullptr) return;
    if (const BriefLock lock(&runner); !runner.idle_.empty())
      borrowed_.splice(borrowed_.begin(), runner.idle_, runner.idle_.begin());
    if (borrowed_.empty()) borrowed_.emplace_back(*runner.engine_);
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (borrowed_.empty()) return;
    const BriefLock lock(&runner_);
    runner_.idle_.splice(runner_.idle_.begin(), borrowed_);
  }

  Session* operator->() { return borrowed_.empty() ? own_ : &borrowed_.front(); }

 private:
  Runner& runner_;
  Session* own_;
  std::list<Session> borrowed_;
};

struct Runner::Shared {
  explicit Shared(std::shared_ptr<Engine> first) : engine(std::move(first)) {}

  std::shared_ptr<Engine> engine;  // The variables may lie in its backends' memory.
  std::shared_ptr<Variables> variables = std::make_shared<Variables>();
  std::atomic<bool> has_state = false;  // In any signature.
  Stream stream{engine->compiler(), 1};
};

Runner::Runner(std::shared_ptr<Engine> engine, std::shared_ptr<Shared> shared, Calls calls)
    : engine_(std::move(engine)),
      depth_(pipeline_depth(*engine_)),
      shared_(std::move(shared)),
      stateless_stream_(engine_->compiler(), depth_) {
  if (has_state(*engine_)) shared_->has_state = true;
  if (calls == Calls::kTakeTurns || has_state(*engine_))
    own_ = std::make_unique<Session>(*engine_, shared_->variables);
}

Runner::Runner(const std::shared_ptr<Engine>& engine, Calls calls)
    : Runner(engine, std::make_shared<Shared>(engine), calls) {}

Runner::Runner(std::shared_ptr<Engine> engine, const Runner& first)
    : Runner(std::move(engine), first.shared_, Calls::kRunAtOnce) {}

Stream& Runner::stream() { return has_state(*engine_) ? shared_->stream : stateless_stream_; }

Outputs Runner::run(const Bindings& inputs, const RunOptions& options) {
  stream().await_turn(inputs, options.out);
  return Loan(*this, own_.get())->run(inputs, options);
}

void Runner::run_into(const Bindings& inputs, const Bindings& outputs) {
  stream().await_turn(inputs, outputs);
  Loan(*this, own_.get())->run_into(inputs, outputs);
}

void Runner::reset() {
  stateless_stream_.await_turn({}, {});
  shared_->stream.await_turn({}, {});
  if (own_) {
    own_->reset();
  } else if (shared_->has_state) {
    Session(*engine_, shared_->variables).reset();
  }
}

std::shared_ptr<Completion> Runner::submit(const Bindings& inputs, const RunOptions& options,
                                           Stream::Callback callback) {
  const auto run = [self = shared_from_this()](const Bindings& kept, const RunOptions& asked,
                                               const RunControl& control) {
    return Loan(*self, self->depth_ == 1 ? self->own_.get() : nullptr)->run(kept, asked, control);
  };
  Stream::Request request{.run = run, .inputs = inputs, .lent = {}, .options = options};
  for (Binding& input : request.inputs) {
    if (is_lent(input, options, engine_->compiler())) {
      request.lent.push_back(input);
    } else {
      input.tensor = snapshot_of(input.tensor, engine_->compiler());
    }
  }
  return stream().submit(std::move(request), std::move(callback));
}

}  // namespace marquet
