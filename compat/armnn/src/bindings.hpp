// An application's tensors as the bindings of a run.
#pragma once

#include <map>
#include <mutex>

#include "marquet/buffer.hpp"
#include "marquet/model.hpp"
#include "network.hpp"

namespace armnn::detail {

bool is_offered(MemorySource source);

// A loaded network's inputs, or its outputs. `List` is InputTensors or OutputTensors.
class Side {
 public:
  Side(const char* what, const std::vector<Port>& ports, MemorySource source, bool is_async)
      : what_(what), ports_(ports), source_(source), is_async_(is_async) {}

  const TensorInfo& info(LayerBindingId id) const { return ports_[place(id)].info; }

  // A port's import replaces its last, unless the network is asynchronous: then each has a number of its own.
  template <class List>
  std::vector<unsigned int> import(const List& tensors, MemorySource source);
  void clear(const std::vector<unsigned int>& imports);

  // Each port takes the first of its imports, or else the first of its tensors. The others are not looked at.
  template <class List>
  marquet::Bindings bind(const List& tensors, const std::vector<unsigned int>& imports);

 private:
  struct Import {
    unsigned int place = 0;
    marquet::Buffer buffer;
  };
  using Imports = std::map<unsigned int, Import>;

  std::string label(LayerBindingId id) const { return formatted("{} with binding id {}", what_, id); }
  unsigned int place(LayerBindingId id) const;
  Imports::iterator imported(unsigned int number);
  template <class Address>
  marquet::Tensor view(const Port& port, const BaseTensor<Address>& tensor, MemorySource source) const;

  const char* what_;
  const std::vector<Port>& ports_;
  MemorySource source_;
  bool is_async_;
  std::mutex mutex_;
  Imports imported_;
  unsigned int next_number_ = 0;
};

// Arm NN copies its outputs out one after another, so applications may give one buffer for all that they
// don't need. An output that overlaps an earlier one gets memory of its own for the run.
class SeparateOutputs {
 public:
  explicit SeparateOutputs(marquet::Bindings& outputs);
  void copy_back() const;

 private:
  std::vector<std::pair<marquet::Tensor, void*>> stand_ins_;
};

}  // namespace armnn::detail
