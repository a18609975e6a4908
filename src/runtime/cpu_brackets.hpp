#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend_api/step.hpp"
#include "base/os/cpu_access.hpp"

namespace marquet {

// A slot whose memory is a descriptor's.
struct DescriptorSlot {
  int32_t slot = 0;
  int descriptor = -1;
  bool writes = false;
  bool device_imports = false;  // The slot holds a device's import of the descriptor, not of its mapping.
};

// Keeps a CpuAccess open on a caller's descriptor while a plan's actions use it through the CPU's mapping,
// and none while a device uses one directly. It keeps its room from run to run.
class CpuBrackets {
 public:
  void add(const DescriptorSlot& slot) { buffers_.push_back({slot}); }
  bool empty() const { return buffers_.empty(); }
  void clear() { buffers_.clear(); }

  // Whether a device's action needs close() first.
  bool must_close_for(std::span<const Location> operands) const;
  void close();
  // The host reaches even a device's import through a mapping.
  void open_for(std::span<const Location> operands, bool on_host);

 private:
  struct Buffer : DescriptorSlot {
    std::optional<CpuAccess> access{};

    bool is_among(std::span<const Location> operands) const;
  };
  std::vector<Buffer> buffers_;
};

}  // namespace marquet
