// The simulated device. Nothing here is meant to be copied into a real backend.

#include "driver.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <system_error>
#include <thread>

namespace driver {
namespace {

constexpr int64_t kCacheLine = 64;

int64_t round_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }
int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

void check(bool succeeded, const char* action) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), action);
}

struct Pixel {
  int64_t item;
  int64_t row;
  int64_t column;
};

// One instruction of one job.
class Execution {
 public:
  Execution(const Instruction& instruction, const Program& program, const std::vector<Place>& slots)
      : it_(instruction), program_(program), slots_(slots) {}

  void run() const {
    for (int64_t item = 0; item < it_.output.batch; ++item) {
      for (int64_t row = 0; row < it_.output.height; ++row) {
        for (int64_t column = 0; column < it_.output.width; ++column) write({item, row, column});
      }
    }
  }

 private:
  int8_t* channels_of(const Image& image, Pixel at, bool writing = false) const {
    const Place& place = slots_[image.slot];
    const int64_t index = (at.item * image.height + at.row) * image.width + at.column;
    const int64_t offset = place.offset + image.offset + index * image.pixel_bytes();
    return place.buffer->access(offset, image.pixel_bytes(), writing);
  }

  // Whole tiles are written, with the lanes that hold no channel.
  void write(Pixel at) const {
    int8_t* results = channels_of(it_.output, at, true);
    for (int64_t tile = 0; tile < it_.output.channels; tile += kLanes) {
      for (int64_t channel = tile; channel < tile + kLanes; ++channel)
        results[channel] = channel < it_.output.channels ? stored(steps(at, channel)) : int8_t{0};
    }
  }

  int8_t stored(double steps) const {
    const double rounded = std::nearbyint(steps) + static_cast<double>(it_.output.zero_point);
    const double bounded = std::fmin(std::fmax(rounded, it_.low), it_.high);
    return static_cast<int8_t>(std::clamp(bounded, -128.0, 127.0));
  }

  // The result, in steps from the output's zero point.
  double steps(Pixel at, int64_t channel) const {
    const auto own = [&](const Image& image) { return rescaled(image, channels_of(image, at)[channel]); };
    switch (it_.op) {
      case Op::kConvolve:
        return convolve(at, channel);
      case Op::kMaximum:
        return maximum(at, channel);
      case Op::kAverage:
        return average(at, channel);
      case Op::kAdd:
        return own(it_.input) + own(it_.addend);
      case Op::kRescale:
        break;
    }
    return own(it_.input);
  }

  double rescaled(const Image& image, double value) const {
    return (value - static_cast<double>(image.zero_point)) * image.scale / it_.output.scale;
  }

  // Calls visit(tap, channels) for each tap in the padded input. The channels are null in the padding.
  template <class Visit>
  void for_each_tap(Pixel at, const Visit& visit) const {
    const Image& input = it_.input;
    for (int64_t i = 0; i < it_.rows.taps; ++i) {
      const int64_t row = at.row * it_.rows.stride - it_.rows.pad_before + i * it_.rows.dilation;
      for (int64_t j = 0; j < it_.columns.taps; ++j) {
        const int64_t column =
            at.column * it_.columns.stride - it_.columns.pad_before + j * it_.columns.dilation;
        if (row >= input.height + it_.rows.pad_after || column >= input.width + it_.columns.pad_after)
          continue;
        const bool inside = row >= 0 && row < input.height && column >= 0 && column < input.width;
        visit(i * it_.columns.taps + j, inside ? channels_of(input, {at.item, row, column}) : nullptr);
      }
    }
  }

  double convolve(Pixel at, int64_t filter) const {
    const int64_t depth = it_.input.channels / it_.groups;
    const int64_t first = filter / (it_.output.channels / it_.groups) * depth;
    const int64_t length = it_.rows.taps * it_.columns.taps * depth;
    const Place& place = slots_[it_.weights_slot];
    const int8_t* weights = place.buffer->access(place.offset + filter * length, length, false);
    const Filter& finish = program_.filters[it_.first_filter + filter];
    int64_t sum = finish.bias;
    for_each_tap(at, [&](int64_t tap, const int8_t* channels) {
      for (int64_t c = 0; c < depth; ++c)
        sum += weights[tap * depth + c] * (channels != nullptr ? channels[first + c] : it_.input.zero_point);
    });
    return static_cast<double>(sum) * finish.multiplier;
  }

  double maximum(Pixel at, int64_t channel) const {
    double largest = -std::numeric_limits<double>::infinity();
    for_each_tap(at, [&](int64_t, const int8_t* channels) {
      if (channels != nullptr) largest = std::max<double>(largest, channels[channel]);
    });
    return rescaled(it_.input, largest);
  }

  double average(Pixel at, int64_t channel) const {
    int64_t total = 0;
    int64_t count = 0;
    for_each_tap(at, [&](int64_t, const int8_t* channels) {
      if (channels == nullptr && it_.counts_pads == 0) return;
      total += channels != nullptr ? channels[channel] : it_.input.zero_point;
      ++count;
    });
    return count == 0 ? 0 : rescaled(it_.input, static_cast<double>(total) / static_cast<double>(count));
  }

  const Instruction& it_;
  const Program& program_;
  const std::vector<Place>& slots_;
};

struct Header {
  int64_t scratch_bytes;
  size_t instructions;
  size_t filters;
};

template <class T>
void append(std::string& bytes, const T* items, size_t count) {
  if (count > 0) bytes.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

template <class T>
std::vector<T> take(std::string_view& bytes, size_t count) {
  if (count > bytes.size() / sizeof(T)) throw std::runtime_error("the program is cut short");
  std::vector<T> items(count);
  bytes.copy(reinterpret_cast<char*>(items.data()), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
  return items;
}

}  // namespace

// Like a device behind an IOMMU, it sees whole pages. Its cache holds them all, and never evicts anything.
Buffer::Buffer(int64_t bytes) : cached_(round_up(bytes + 1, page_bytes())), dirty_(cached_.size()) {}

Buffer::Buffer(int descriptor, int64_t offset, int64_t bytes)
    : start_(offset % page_bytes()), cached_(round_up(start_ + bytes, page_bytes())), dirty_(cached_.size()) {
  map(descriptor, offset - start_);
  std::memcpy(cached_.data(), shared_, cached_.size());
}

Buffer::~Buffer() {
  if (shared_ != nullptr) munmap(shared_, cached_.size());
  if (own_descriptor_ >= 0) close(own_descriptor_);
}

void Buffer::map(int descriptor, int64_t offset) {
  void* pages = mmap(nullptr, cached_.size(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset);
  if (pages == MAP_FAILED) pages = mmap(nullptr, cached_.size(), PROT_READ, MAP_SHARED, descriptor, offset);
  check(pages != MAP_FAILED, "mapping a descriptor");
  shared_ = static_cast<int8_t*>(pages);
}

int Buffer::share() {
  const std::lock_guard lock(mutex_);
  if (shared_ != nullptr) return own_descriptor_;
  if (own_descriptor_ < 0) own_descriptor_ = memfd_create("sample_npu", MFD_CLOEXEC);
  check(own_descriptor_ >= 0 && ftruncate(own_descriptor_, std::ssize(cached_)) == 0, "making a descriptor");
  map(own_descriptor_, 0);
  return own_descriptor_;
}

int8_t* Buffer::access(int64_t offset, int64_t bytes, bool writing) {
  if (writing) std::fill_n(dirty_.data() + start_ + offset, bytes, 1);
  return cached_.data() + start_ + offset;
}

void Buffer::flush(int64_t offset, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (shared_ == nullptr) return;
  for (int64_t i = start_ + offset, end = round_up(i + bytes, kCacheLine); i < end; ++i) {
    if (dirty_[i] == 0) continue;
    shared_[i] = cached_[i];
    dirty_[i] = 0;
  }
}

void Buffer::invalidate(int64_t offset, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (shared_ == nullptr) return;
  for (int64_t i = start_ + offset, end = i + bytes; i < end; ++i) {
    // Another stream may be reading the same input, so a byte that is up to date is left alone.
    if (dirty_[i] == 0 && cached_[i] != shared_[i]) cached_[i] = shared_[i];
  }
}

std::string Program::save() const {
  const Header header{.scratch_bytes = scratch_bytes, .instructions = code.size(), .filters = filters.size()};
  std::string bytes;
  append(bytes, &header, 1);
  append(bytes, code.data(), code.size());
  append(bytes, filters.data(), filters.size());
  return bytes;
}

Program Program::load(std::string_view saved) {
  const Header header = take<Header>(saved, 1)[0];
  return {.scratch_bytes = header.scratch_bytes,
          .code = take<Instruction>(saved, header.instructions),
          .filters = take<Filter>(saved, header.filters)};
}

// The worker shares it, so a forked child, which has no worker, never ends it.
struct Stream::State {
  struct Job {
    const Program* program;
    std::vector<Place> slots;
  };

  void work(std::chrono::microseconds latency) {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return ending || !jobs.empty(); });
      if (jobs.empty()) return;
      const Job& job = jobs.front();
      lock.unlock();
      std::this_thread::sleep_for(latency);
      for (const Instruction& instruction : job.program->code)
        Execution(instruction, *job.program, job.slots).run();
      lock.lock();
      jobs.pop_front();
      changed.notify_all();
    }
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Job> jobs;  // The first stays until it has ended.
  bool ending = false;
};

Stream::Stream(int64_t latency_microseconds) : state_(std::make_shared<State>()) {
  std::thread(&State::work, state_, std::chrono::microseconds(latency_microseconds)).detach();
}

Stream::~Stream() {
  if (state_->process != getpid()) return;
  const std::lock_guard lock(state_->mutex);
  state_->ending = true;
  state_->changed.notify_all();
}

bool Stream::submit(const Program& program, std::vector<Place> slots) {
  if (state_->process != getpid()) return false;
  const std::lock_guard lock(state_->mutex);
  state_->jobs.push_back({.program = &program, .slots = std::move(slots)});
  state_->changed.notify_all();
  return true;
}

void Stream::finish() {
  if (state_->process != getpid()) return;
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->jobs.empty(); });
}

}  // namespace driver
