#pragma once

#include <memory>
#include <vector>

// Applications count on getting these from this header.
#include <condition_variable>
#include <mutex>
#include <queue>
#include <thread>
#include <unordered_map>

#include "armnn/IRuntime.hpp"

namespace armnn {
namespace experimental {

// Threads that take scheduled runs by priority. After EXPIRE_RATE runs of one priority, a lower one has a
// turn.
class MARQUET_ARMNN_API Threadpool {
 public:
  // The runtime must outlast the pool.
  Threadpool(size_t threads, IRuntime* runtime,
             const std::vector<std::shared_ptr<IWorkingMemHandle>>& handles);
  ~Threadpool();

  // Takes a handle for each thread, all of one network, which can then be scheduled.
  void LoadMemHandles(const std::vector<std::shared_ptr<IWorkingMemHandle>>& handles);
  void UnloadMemHandles(NetworkId id);

  // The tensors' memory must last until the callback is notified. A run that throws is logged, and is a
  // Failure.
  void Schedule(NetworkId id, const InputTensors& inputs, const OutputTensors& outputs,
                QosExecPriority priority, IAsyncExecutionCallbackPtr callback);

  // Returns when all that was scheduled has run.
  void TerminateThreadPool() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace experimental
}  // namespace armnn
