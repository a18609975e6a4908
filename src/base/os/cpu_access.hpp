#pragma once

namespace marquet {

// While it lives, the CPU may use a descriptor's mapping. The kernel asks for this bracket round all such use
// of a dma-buf: it waits for devices, and keeps the caches coherent. Other descriptors, and -1, need none.
class CpuAccess {
 public:
  // Throws InvalidInput if the buffer's driver refuses.
  CpuAccess(int descriptor, bool writes) : descriptor_(descriptor), writes_(writes) {
    if (descriptor_ >= 0) begin();
  }
  CpuAccess(CpuAccess&& other) noexcept : descriptor_(other.descriptor_), writes_(other.writes_) {
    other.descriptor_ = -1;
  }
  CpuAccess& operator=(CpuAccess&&) = delete;
  ~CpuAccess() {
    if (descriptor_ >= 0) end();
  }

 private:
  void begin();
  void end() const;

  int descriptor_;
  bool writes_;
};

}  // namespace marquet
