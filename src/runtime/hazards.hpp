#pragma once

// Keeps the uses of a caller's memory in the order of the calls, across all models: a read waits for the
// submitted runs that write the same bytes, and a write for those that read or write them.

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "runtime/completion.hpp"

namespace marquet {

// The tensors that a submitted run uses in place. Later calls see them for as long as this lives.
class Reservation {
 public:
  // The runs of one `stream` must end in the order of their reservations.
  Reservation(const void* stream, std::shared_ptr<const Completion> run, Bindings reads, Bindings writes);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  // Waits for the earlier runs that conflict with it. Throws Cancelled if one was to write what it reads, but
  // has failed.
  void await_earlier() const;

  struct Entry;
  struct Conflict {
    const void* stream = nullptr;
    std::shared_ptr<const Completion> run{};
    const Binding* input = nullptr;  // The one that it writes, if any.
  };

 private:
  std::list<Entry>::iterator entry_;
  bool is_entered_ = false;
  std::vector<Conflict> earlier_;
};

// Whether a submitted run may still write the tensor.
bool has_pending_write(const Binding& tensor);

// For a call that is about to use these tensors. It can be interrupted, and allocates only if it has to wait.
void await_conflicts(std::span<const Binding> reads, std::span<const Binding> writes);

}  // namespace marquet
