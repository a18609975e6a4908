#pragma once

#include <vector>

#include "base/dims.hpp"
#include "marquet/tensor.hpp"

namespace marquet {

// What the steps of a run have overwritten in place, so that a run which fails can leave its state as it was.
// It keeps its room from run to run.
class UndoLog {
 public:
  // While it lives, this thread's steps write to the log.
  class Scope {
   public:
    explicit Scope(UndoLog* log);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    UndoLog* outer_;
  };

  // For a step that is about to overwrite these elements of host memory. Does nothing outside a scope, or
  // for memory that the log doesn't watch.
  static void save(void* first, const Dims& shape, const Dims& strides, int64_t element_bytes);

  // Until the log is next emptied. The tensor may move meanwhile, but only before it is overwritten.
  void watch(const TensorView& tensor);

  // Both empty the log. The caller of clear() holds the log's BriefLock.
  void roll_back();
  void clear();

 private:
  struct Entry {
    void* first;
    Dims shape;
    Dims strides;
    int64_t element_bytes;
    size_t saved_at;
  };
  std::vector<const TensorView*> watched_;
  std::vector<Entry> entries_;
  std::vector<std::byte> saved_;
};

}  // namespace marquet
