#include "runtime/cpu_brackets.hpp"

#include <algorithm>

namespace marquet {

bool CpuBrackets::Buffer::is_among(std::span<const Location> operands) const {
  return std::ranges::find(operands, slot, &Location::slot) != operands.end();
}

// Two descriptors may name one buffer, so any open access counts.
bool CpuBrackets::must_close_for(std::span<const Location> operands) const {
  return std::ranges::any_of(buffers_, [](const Buffer& buffer) { return buffer.access.has_value(); }) &&
         std::ranges::any_of(buffers_, [&](const Buffer& buffer) {
           return buffer.device_imports && buffer.is_among(operands);
         });
}

void CpuBrackets::close() {
  for (Buffer& buffer : buffers_) buffer.access.reset();
}

void CpuBrackets::open_for(std::span<const Location> operands, bool on_host) {
  for (Buffer& buffer : buffers_) {
    if (!buffer.access && (on_host || !buffer.device_imports) && buffer.is_among(operands))
      buffer.access.emplace(buffer.descriptor, buffer.writes);
  }
}

}  // namespace marquet
