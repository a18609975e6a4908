#include "loans.hpp"

#include "device.hpp"

namespace opencl {

const Loans::Loan* Loans::lend(const Device& device, std::span<char> range, bool read_only) {
  cl();  // Throws in a forked child, where the lock may be held for good.
  const std::lock_guard lock(mutex_);
  // No loans overlap, so only the last one that starts before the range's end can reach into it.
  if (const auto later = loans_.lower_bound(range.data() + range.size()); later != loans_.begin()) {
    auto& [start, loan] = *std::prev(later);
    if (start == range.data() && loan.bytes == range.size() && (read_only || !loan.read_only)) {
      ++loan.holders;
      return &loan;
    }
    if (start + loan.bytes > range.data()) return nullptr;
  }
  const cl_mem_flags flags = CL_MEM_USE_HOST_PTR | (read_only ? CL_MEM_READ_ONLY : CL_MEM_READ_WRITE);
  Loan loan{.buffer = device.make_buffer(flags, range.size(), range.data()),
            .bytes = range.size(),
            .read_only = read_only,
            .holders = 1};
  return &loans_.try_emplace(range.data(), std::move(loan)).first->second;
}

void Loans::give_back(const char* start) noexcept {
  if (has_forked()) return;
  const std::lock_guard lock(mutex_);
  const auto loan = loans_.find(start);
  if (--loan->second.holders == 0) loans_.erase(loan);
}

}  // namespace opencl
