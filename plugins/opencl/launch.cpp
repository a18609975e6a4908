#include "launch.hpp"

#include <charconv>
#include <chrono>
#include <climits>
#include <span>
#include <utility>

#include "memory.hpp"

namespace opencl {
namespace {

constexpr cl_int kNoFault = INT_MAX;
constexpr size_t kLeastTunedGroup = 4;
constexpr size_t kMostTunedGroup = 256;

}  // namespace

Place place_of(kit::Address address) {
  if (address.buffer == nullptr) return {};
  return {.buffer = handle_of(address), .offset = address.offset};
}

Place written_place(kit::Address address) {
  if (address.buffer != nullptr) buffer_of(address).device_writes = true;
  return place_of(address);
}

Queue::Queue(const Device& device)
    : handle_(device.make_queue()),
      fault_(device.make_buffer(CL_MEM_COPY_HOST_PTR, sizeof kNoFault, &kNoFault)) {}

void Queue::wait() {
  const std::string* complaint = nullptr;
  cl_int ticket = kNoFault;
  // clFinish need not report a command that failed, but its event does.
  cl_int status = cl().Finish(handle_.get());
  if (status == CL_SUCCESS && !events_.empty()) status = cl().WaitForEvents(events_.size(), events_.data());
  for (cl_event event : events_) cl().ReleaseEvent(event);
  events_.clear();
  if (status == CL_SUCCESS && !complaints_.empty()) {
    status = cl().EnqueueReadBuffer(handle_.get(), fault_.get(), CL_TRUE, 0, sizeof ticket, &ticket, 0,
                                    nullptr, nullptr);
  }
  if (static_cast<size_t>(ticket) < complaints_.size()) complaint = complaints_[ticket];
  complaints_.clear();
  check(status, "running the queue");
  if (complaint == nullptr) return;
  check(cl().EnqueueWriteBuffer(handle_.get(), fault_.get(), CL_TRUE, 0, sizeof kNoFault, &kNoFault, 0,
                                nullptr, nullptr),
        "running the queue");
  throw Failure(MARQUET_FAULT_INVALID_INPUT, *complaint);
}

void Queue::run_now(const Launch& launch, const Places& places) {
  cl();  // Throws in a forked child, where the lock may be held for good.
  const std::lock_guard lock(running_now_);
  launch.enqueue(*this, places);
  wait();
}

Owned<cl_mem> Launch::upload(const void* data, size_t bytes) const {
  return device_.make_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, bytes, data);
}

void Launch::set_parameters(std::string bytes, int64_t work_items) {
  need(work_items < INT_MAX - kMostTunedGroup, "the step needs more than 2^31 work-items");
  parameter_bytes_ = std::move(bytes);
  parameters_ = upload(parameter_bytes_.data(), parameter_bytes_.size());
  work_items_ = static_cast<cl_int>(work_items);
}

void Launch::enqueue(Queue& queue, Places places) const {
  if (work_items_ == 0) return;
  const auto ticket = static_cast<cl_int>(queue.complaints_.size());
  if (!complaint.empty()) queue.complaints_.push_back(&complaint);
  if (packed_weights.buffer != nullptr) places[kB] = packed_weights;

  const Api& api = cl();
  std::unique_lock lock(program_.mutex);
  cl_uint next = 0;
  const auto pass = [&]<class T>(T argument) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a cl_mem is passed as the pointer that it is.
    check(api.SetKernelArg(program_.kernel, next++, sizeof(T), static_cast<void*>(&argument)),
          "passing an argument");
  };
  // What a kernel doesn't use is some other buffer, since not every driver takes a null one.
  for (const Place& place : std::span(places).first(is_wide ? kSlots : kY + 1)) {
    pass(place.buffer != nullptr ? place.buffer : places[kY].buffer);
    pass(place.offset);
  }
  pass(parameters_.get());
  pass(table_ ? table_.get() : parameters_.get());
  pass(queue.fault_.get());
  pass(ticket);
  pass(work_items_);
  const size_t items = (work_items_ + group_ - 1) / group_ * group_;
  cl_event event = nullptr;
  check(api.EnqueueNDRangeKernel(queue.handle_.get(), program_.kernel, 1, nullptr, &items, &group_, 0,
                                 nullptr, &event),
        "queueing a kernel");
  lock.unlock();
  queue.events_.push_back(event);
  // Some drivers start nothing until they are flushed, so the device would idle while the host queues. Each
  // flush has its cost, so they thin out once the device has work in hand.
  constexpr size_t kFlushInterval = 16;
  const size_t queued = queue.events_.size();
  if (std::has_single_bit(queued) || queued % kFlushInterval == 0)
    check(api.Flush(queue.handle_.get()), "starting the queue");
}

size_t Launch::quickest_group(const std::array<int64_t, kSlots>& bytes, Queue& queue) {
  std::array<Owned<cl_mem>, kSlots> buffers;
  Places places;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (bytes[slot] == 0) continue;
    buffers[slot] =
        device_.make_buffer(CL_MEM_COPY_HOST_PTR, bytes[slot], std::string(bytes[slot], 0).data());
    places[slot].buffer = buffers[slot].get();
  }
  using Clock = std::chrono::steady_clock;
  size_t best = program_.usual_group;
  Clock::duration least = Clock::duration::max();
  // The sizes take turns, so that a change in the device's speed favours none. The first round warms up.
  constexpr int kRounds = 4;
  for (int round = 0; round < kRounds; ++round) {
    for (group_ = kLeastTunedGroup; group_ <= std::min(kMostTunedGroup, program_.largest_group);
         group_ *= 2) {
      const Clock::time_point start = Clock::now();
      queue.run_now(*this, places);
      const Clock::duration taken = Clock::now() - start;
      if (round == 0 || taken >= least) continue;
      least = taken;
      best = group_;
    }
  }
  return best;
}

void Launch::tune(const std::array<int64_t, kSlots>& bytes, Queue& queue, const kit::Cache& cache) {
  std::unique_lock lock(program_.mutex);
  size_t best = program_.tuned[parameter_bytes_];
  lock.unlock();
  const std::string key = "tuning\n" + program_.identity + parameter_bytes_;
  const auto take = [&](std::string_view digits) {
    std::from_chars(digits.data(), digits.data() + digits.size(), best);
    return best > 0 && best <= program_.largest_group;
  };
  if (best == 0 && !cache.read(key, take)) {
    best = quickest_group(bytes, queue);
    cache.write(key, std::to_string(best));
  }
  lock.lock();
  group_ = program_.tuned[parameter_bytes_] = best;
}

void Launch::bind(kit::Strides inputs, kit::Strides outputs) {
  Strides strides{};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (operands[slot] >= 0) strides[slot] = (is_output(slot) ? outputs : inputs)[operands[slot]];
  }
  std::exchange(on_bind, nullptr)(*this, strides);
}

void Launch::run(const kit::Frame& frame) const {
  Places places;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (const int index = operands[slot]; index >= 0)
      places[slot] = is_output(slot) ? written_place(frame.outputs[index]) : place_of(frame.inputs[index]);
  }
  enqueue(frame.queue<Queue>(), places);
}

}  // namespace opencl
