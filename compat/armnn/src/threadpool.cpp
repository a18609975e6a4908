#include "armnn/Threadpool.hpp"

#include <algorithm>
#include <set>

#include "armnn/Logging.hpp"
#include "armnn/utility/Timer.hpp"
#include "values.hpp"

namespace armnn::experimental {

struct __attribute__((visibility("hidden"))) Threadpool::State {
  struct Run {
    NetworkId network;
    InputTensors inputs;
    OutputTensors outputs;
    IAsyncExecutionCallbackPtr callback;
  };

  struct Queue {
    std::queue<Run> runs;
    unsigned int streak = 0;  // Runs taken since a lower priority had a turn.
  };

  explicit State(IRuntime& given) : runtime(given) {}
  ~State() { finish(); }

  void finish() {
    std::unique_lock lock(mutex);
    is_ending = true;
    std::vector<std::thread> ending = std::move(threads);
    lock.unlock();
    changed.notify_all();
    for (std::thread& thread : ending) thread.join();
  }

  // There must be a run that waits.
  Run take() {
    for (size_t place = 0;; place = (place + 1) % queues.size()) {
      Queue& queue = queues[place];
      if (queue.runs.empty() || queue.streak == EXPIRE_RATE) {
        queue.streak = 0;
        continue;
      }
      ++queue.streak;
      Run run = std::move(queue.runs.front());
      queue.runs.pop();
      return run;
    }
  }

  void work() {
    const auto has_run = [](const Queue& queue) { return !queue.runs.empty(); };
    while (true) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return is_ending || std::ranges::any_of(queues, has_run); });
      if (std::ranges::none_of(queues, has_run)) return;
      const Run run = take();
      lock.unlock();
      const HighResolutionClock start = GetTimeNow();
      Status status = Status::Failure;
      logging_errors([&] { status = runtime.EnqueueWorkload(run.network, run.inputs, run.outputs); });
      if (run.callback) logging_errors([&] { run.callback->Notify(status, {start, GetTimeNow()}); });
    }
  }

  // An exception that left the thread would end the process.
  static void logging_errors(const std::function<void()>& work) try {
    work();
  } catch (const std::exception& error) {
    ARMNN_LOG(error) << "Threadpool: " << error.what();
  }

  IRuntime& runtime;
  std::mutex mutex;
  std::condition_variable changed;
  std::array<Queue, 3> queues;  // From the highest priority down.
  std::set<NetworkId> networks;
  std::vector<std::thread> threads;
  bool is_ending = false;
};

Threadpool::Threadpool(size_t threads, IRuntime* runtime,
                       const std::vector<std::shared_ptr<IWorkingMemHandle>>& handles) {
  if (runtime == nullptr) throw InvalidArgumentException("Threadpool: the runtime is null");
  state_ = std::make_unique<State>(*runtime);
  for (size_t i = 0; i < threads; ++i) state_->threads.emplace_back(&State::work, state_.get());
  LoadMemHandles(handles);
}

Threadpool::~Threadpool() { TerminateThreadPool(); }

void Threadpool::TerminateThreadPool() noexcept { state_->finish(); }

void Threadpool::LoadMemHandles(const std::vector<std::shared_ptr<IWorkingMemHandle>>& handles) {
  const std::lock_guard lock(state_->mutex);
  if (handles.empty() || handles.size() != state_->threads.size()) {
    throw RuntimeException(formatted("Threadpool: there are {} handles for {} threads, and each needs one",
                                     handles.size(), state_->threads.size()));
  }
  for (const auto& handle : handles) {
    if (!handle || handle->GetNetworkId() != handles[0]->GetNetworkId())
      throw RuntimeException("Threadpool: the handles must all be of one network");
  }
  state_->networks.insert(handles[0]->GetNetworkId());
}

void Threadpool::UnloadMemHandles(NetworkId id) {
  const std::lock_guard lock(state_->mutex);
  if (state_->networks.erase(id) == 0)
    throw RuntimeException(formatted("Threadpool: network {} has no handles here", id));
}

void Threadpool::Schedule(NetworkId id, const InputTensors& inputs, const OutputTensors& outputs,
                          QosExecPriority priority, IAsyncExecutionCallbackPtr callback) {
  const std::lock_guard lock(state_->mutex);
  if (state_->is_ending) throw RuntimeException("Threadpool: it has been terminated");
  if (!state_->networks.contains(id))
    throw RuntimeException(formatted("Threadpool: network {} has no handles here", id));
  const size_t place = priority == QosExecPriority::High ? 0 : priority == QosExecPriority::Low ? 2 : 1;
  state_->queues[place].runs.push({id, inputs, outputs, std::move(callback)});
  state_->changed.notify_one();
}

}  // namespace armnn::experimental
