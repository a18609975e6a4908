#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace marquet {

// Counts the packed weights that one model holds, against its memory limit.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  int64_t held() const { return *held_; }

  // While one exists, `charge` on its thread draws on that budget, so a packer needs no handle to its model.
  class Scope {
   public:
    explicit Scope(const MemoryBudget& budget);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const MemoryBudget* outer_;
  };

  // Holds `bytes` until the result's last copy has gone, or throws LimitExceeded. Null outside a Scope.
  static std::shared_ptr<void> charge(int64_t bytes);

 private:
  int64_t limit_;
  std::shared_ptr<std::atomic<int64_t>> held_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace marquet
