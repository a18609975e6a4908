#pragma once

// A step on the device, and the queue that it joins.

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <marquet/kit/kernel.hpp>
#include <vector>

#include "device.hpp"
#include "kernels/parameters.h"

namespace opencl {

// The buffer is null for a slot that is not used.
struct Place {
  cl_mem buffer = nullptr;
  cl_long offset = 0;
};
// For a kernel's output, which the device is about to write.
Place written_place(kit::Address address);
Place place_of(kit::Address address);
using Places = std::array<Place, kSlots>;
// Null for a slot that is not used.
using Strides = std::array<const int64_t*, kSlots>;

constexpr bool is_output(int slot) { return slot == kY || slot == kZ; }

class Launch;

class Queue : public kit::Queue {
 public:
  explicit Queue(const Device& device);
  cl_command_queue handle() const { return handle_.get(); }
  // Throws if the device failed, or if a kernel found its data wrong.
  void wait() override;
  // Queues the launch and waits for it. Threads that use the queue only in this way may share it.
  void run_now(const Launch& launch, const Places& places);

 private:
  friend class Launch;
  Owned<cl_command_queue> handle_;
  Owned<cl_mem> fault_;
  std::vector<const std::string*> complaints_;  // By ticket, of the queued steps that check their data.
  std::vector<cl_event> events_;                // Of the queued steps.
  std::mutex running_now_;
};

class Launch : public kit::Kernel {
 public:
  Launch(const Device& device, Program& program)
      : device_(device), program_(program), group_(program.usual_group) {}

  // For each slot, an index among the step's inputs or outputs, or -1.
  std::array<int, kSlots> operands{-1, -1, -1, -1, 0, -1, -1, -1};
  // Whether the kernel takes all the slots, and not just those up to y.
  bool is_wide = false;
  // Stands in slot b, and outlasts the launch.
  Place packed_weights;
  // Calls configure(), once the strides are known.
  std::function<void(Launch&, const Strides&)> on_bind;
  // What it means if the kernel reports a fault.
  std::string complaint;

  int group_size() const { return static_cast<int>(group_); }
  // Takes this power of two, or the largest that the kernel allows, and returns it.
  int limit_group(int size) {
    group_ = std::min<size_t>(size, std::bit_floor(program_.largest_group));
    return group_size();
  }

  template <class Parameters>
  void configure(const Parameters& parameters, int64_t work_items) {
    set_parameters({reinterpret_cast<const char*>(&parameters), sizeof parameters}, work_items);
  }
  template <class Entry>
  void set_table(const std::vector<Entry>& table) {
    if (!table.empty()) table_ = upload(table.data(), table.size() * sizeof(Entry));
  }

  // Takes the quickest work-group size: a known one, or the best of some runs on operands of these sizes.
  void tune(const std::array<int64_t, kSlots>& bytes, Queue& queue, const kit::Cache& cache);

  void enqueue(Queue& queue, Places places) const;

  void bind(kit::Strides inputs, kit::Strides outputs) override;
  void run(const kit::Frame& frame) const override;

 private:
  Owned<cl_mem> upload(const void* data, size_t bytes) const;
  void set_parameters(std::string bytes, int64_t work_items);
  size_t quickest_group(const std::array<int64_t, kSlots>& bytes, Queue& queue);

  const Device& device_;
  Program& program_;
  size_t group_;
  std::string parameter_bytes_;
  Owned<cl_mem> parameters_;
  Owned<cl_mem> table_;
  cl_int work_items_ = 0;
};

}  // namespace opencl
