#include "backend_api/undo_log.hpp"

#include <algorithm>
#include <utility>

#include "base/os/locks.hpp"
#include "graph/layout.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

thread_local UndoLog* current_log = nullptr;

}  // namespace

UndoLog::Scope::Scope(UndoLog* log) : outer_(std::exchange(current_log, log)) {}
UndoLog::Scope::~Scope() { current_log = outer_; }

void UndoLog::save(void* first, const Dims& shape, const Dims& strides, int64_t element_bytes) {
  UndoLog* log = current_log;
  const auto holds = [&](const TensorView* tensor) {
    return reinterpret_cast<uintptr_t>(first) - reinterpret_cast<uintptr_t>(tensor->address()) <
           extent_bytes(*tensor);
  };
  if (log == nullptr || std::ranges::none_of(log->watched_, holds)) return;
  // A child that is forked in the middle of a run rolls it back.
  const BriefLock lock(log);
  const size_t saved_at = log->saved_.size();
  log->saved_.resize(saved_at + element_count(shape) * element_bytes);
  copy_strided(shape, element_bytes, first, strides, log->saved_.data() + saved_at, row_major_strides(shape));
  log->entries_.push_back({first, shape, strides, element_bytes, saved_at});
}

void UndoLog::watch(const TensorView& tensor) {
  const BriefLock lock(this);
  watched_.push_back(&tensor);
}

void UndoLog::roll_back() {
  const BriefLock lock(this);
  for (; !entries_.empty(); entries_.pop_back()) {
    const Entry& entry = entries_.back();
    copy_strided(entry.shape, entry.element_bytes, saved_.data() + entry.saved_at,
                 row_major_strides(entry.shape), entry.first, entry.strides);
  }
  clear();
}

void UndoLog::clear() {
  watched_.clear();
  entries_.clear();
  saved_.clear();
}

}  // namespace marquet
