#pragma once

// What runs: kernels, and the queues that they leave work in.

#include <atomic>
#include <memory>
#include <span>

#include "marquet/kit/errors.hpp"

namespace marquet::kit {

using Address = marquet_address;

// A buffer as the memory kind made it.
template <class Buffer>
Buffer& buffer_of(Address address) {
  return *static_cast<Buffer*>(address.buffer);
}
// For addressable memory, such as the host's.
template <class T>
T* pointer_to(Address address) {
  return reinterpret_cast<T*>(static_cast<char*>(address.buffer) + address.offset);
}

// The base of the objects that the host holds by their addresses.
class Pinned {
 public:
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  virtual ~Pinned() = default;
};

// One context's work, which takes effect in order.
class Queue : public Pinned {
 public:
  // Returns or throws only when no queued work touches memory any more.
  virtual void wait() = 0;
};

// What a kernel gets for one run. Work that is left in the queue must copy the addresses.
struct Frame {
  std::span<const Address> inputs;
  std::span<const Address> outputs;
  Address scratch;
  const marquet_frame* given;

  // The one from Backend::create_queue().
  template <class MyQueue>
  MyQueue& queue() const {
    return static_cast<MyQueue&>(*static_cast<Queue*>(given->queue));
  }

  // Calls task(i) for each i below `count` on the model's threads, and then throws what the first to fail
  // threw.
  template <class Task>
  void parallel_for(int64_t count, const Task& task) const {
    struct Work {
      const Task& task;
      std::atomic<bool> failed = false;
      std::exception_ptr thrown = nullptr;
    } work{task};
    const auto call = [](void* data, int64_t index) {
      Work& shared = *static_cast<Work*>(data);
      try {
        shared.task(index);
      } catch (...) {
        if (!shared.failed.exchange(true)) shared.thrown = std::current_exception();
      }
    };
    host->parallel_for(given, count, call, &work);
    if (work.thrown) std::rethrow_exception(work.thrown);
  }
};

// For each operand, its stride on each axis, in elements.
using Strides = std::span<const int64_t* const>;

class Kernel : public Pinned {
 public:
  // Called once, before any run. A copy kernel is never bound.
  virtual void bind(Strides /*inputs*/, Strides /*outputs*/) {}
  // May be called from many threads at once, each with its own frame.
  virtual void run(const Frame& frame) const = 0;

  // The table, which owns the kernel from then on.
  static marquet_kernel hand_over(std::unique_ptr<Kernel> owned, size_t inputs, size_t outputs) {
    owned->input_count_ = inputs;
    owned->output_count_ = outputs;
    marquet_kernel table{};
    table.size = sizeof table;
    table.self = owned.release();
    table.bind = [](void* self, const int64_t* const* input_strides, const int64_t* const* output_strides) {
      Kernel& kernel = *static_cast<Kernel*>(self);
      return guarded(
          [&] { kernel.bind({input_strides, kernel.input_count_}, {output_strides, kernel.output_count_}); });
    };
    table.run = [](void* self, const marquet_frame* frame) {
      const Kernel& kernel = *static_cast<Kernel*>(self);
      return guarded([&] {
        kernel.run({.inputs = {frame->inputs, kernel.input_count_},
                    .outputs = {frame->outputs, kernel.output_count_},
                    .scratch = frame->scratch,
                    .given = frame});
      });
    };
    table.destroy = [](void* self) { delete static_cast<Kernel*>(self); };
    return table;
  }

 private:
  size_t input_count_ = 0;
  size_t output_count_ = 0;
};

}  // namespace marquet::kit
