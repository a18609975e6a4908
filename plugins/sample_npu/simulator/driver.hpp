#pragma once

// The driver of an imaginary NPU. Your vendor's library takes the place of this folder.
//
// The device computes on int8 images whose channels come last and are padded to 16. It runs whole programs,
// on its own thread. It reaches memory through a cache that others don't see.

#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace driver {

constexpr const char* kVersion = "1.0";
constexpr int64_t kLanes = 16;      // The channels in a tile, and the alignment of an image in bytes.
constexpr int64_t kMostTaps = 256;  // Of a window, on each axis.

// ---- Memory. A failure throws std::system_error or std::bad_alloc. ----

class Buffer {
 public:
  explicit Buffer(int64_t bytes);
  // Lies on a dma-buf, memfd or file, which need not stay open.
  Buffer(int descriptor, int64_t offset, int64_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  // A memfd, in place of a dma-buf, for a buffer that the driver allocated. The buffer owns it.
  int share();
  // The bytes as the device sees them.
  int8_t* access(int64_t offset, int64_t bytes, bool writing);
  // Lets the descriptor's other users see what the device wrote, and the device see what they wrote.
  void flush(int64_t offset, int64_t bytes);
  void invalidate(int64_t offset, int64_t bytes);

 private:
  void map(int descriptor, int64_t offset);

  int64_t start_ = 0;  // Within the first page.
  std::vector<int8_t> cached_;
  std::vector<char> dirty_;
  int8_t* shared_ = nullptr;
  int own_descriptor_ = -1;
  std::mutex mutex_;
};

struct Place {
  Buffer* buffer = nullptr;
  int64_t offset = 0;
};

// ---- Programs. They hold no addresses, but slots, for each of which a job gives a place. ----

struct Image {
  int64_t slot = 0;
  int64_t offset = 0;
  int64_t batch = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;
  double scale = 1;
  int64_t zero_point = 0;

  int64_t pixel_bytes() const { return (channels + kLanes - 1) / kLanes * kLanes; }
  int64_t bytes() const { return batch * height * width * pixel_bytes(); }
};

// Output o reads input o * stride - pad_before + tap * dilation.
struct Axis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
};

// A filter's result, in steps of the output, is (bias + the sum of stored input times weight) * multiplier.
// Padding counts as the input's zero point.
struct Filter {
  int64_t bias = 0;
  double multiplier = 1;
};

enum class Op : int64_t { kConvolve, kMaximum, kAverage, kAdd, kRescale };

struct Instruction {
  Op op = Op::kRescale;
  Image input{};
  Image addend{};
  Image output{};
  Axis rows{};
  Axis columns{};
  int64_t counts_pads = 0;  // In an average's divisor.
  int64_t groups = 1;
  int64_t weights_slot = 0;  // By filter, row, column and then channel of the filter's group.
  int64_t first_filter = 0;  // In Program::filters.
  // Bounds on the stored result.
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

struct Program {
  int64_t scratch_bytes = 0;
  std::vector<Instruction> code;
  std::vector<Filter> filters;

  std::string save() const;
  static Program load(std::string_view saved);
};

// ---- Jobs ----

// Runs jobs in order, on a thread of its own. It serves only the process that made it.
class Stream {
 public:
  explicit Stream(int64_t latency_microseconds);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Returns at once, and says whether the job was taken. The program and the buffers must outlast the job.
  [[nodiscard]] bool submit(const Program& program, std::vector<Place> slots);
  // Returns when all jobs have ended.
  void finish();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace driver
