#include "bindings.hpp"

#include <algorithm>

namespace armnn::detail {

bool is_offered(MemorySource source) {
  return source == MemorySource::Undefined || source == MemorySource::Malloc ||
         source == MemorySource::DmaBuf;
}

unsigned int Side::place(LayerBindingId id) const {
  const auto found = std::ranges::find(ports_, id, &Port::id);
  if (found == ports_.end()) throw InvalidArgumentException("the network has no " + label(id));
  return found - ports_.begin();
}

Side::Imports::iterator Side::imported(unsigned int number) {
  const auto found = imported_.find(number);
  if (found == imported_.end())
    throw InvalidArgumentException(formatted("there is no imported {} {}", what_, number));
  return found;
}

// Where Arm NN copies a tensor it checks only the type and the count of elements, so applications often give
// another shape, scale or constness. Where it imports one it checks nothing, and enough bytes will do here.
template <class Address>
marquet::Tensor Side::view(const Port& port, const BaseTensor<Address>& tensor, MemorySource source) const {
  const marquet::DType dtype = dtype_of(port.info.GetDataType());
  const bool is_alike =
      dtype_of(tensor.GetDataType()) == dtype && tensor.GetNumElements() == port.info.GetNumElements();
  if (!is_alike && (source == MemorySource::Undefined || tensor.GetNumBytes() < port.info.GetNumBytes())) {
    throw InvalidArgumentException("the " + label(port.id) + " is " + text_of(port.info) + ", not " +
                                   text_of(tensor.GetInfo()));
  }
  const Address memory = tensor.GetMemoryArea();
  if (memory == nullptr) throw InvalidArgumentException("the memory of the " + label(port.id) + " is null");
  const marquet::Shape shape = shape_of(port.info.GetShape());
  if (source != MemorySource::DmaBuf) return {{dtype, memory, shape}, nullptr};
  return throwing<MemoryImportException>(label(port.id), [&] {
    return marquet::Tensor::from_descriptor(*static_cast<const int*>(memory), dtype, shape);
  });
}

template <class List>
std::vector<unsigned int> Side::import(const List& tensors, MemorySource source) {
  if (!is_offered(source)) throw MemoryImportException("only Malloc and DmaBuf memory can be imported");
  if (source == MemorySource::Undefined) source = source_;
  std::vector<unsigned int> numbers;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, tensor] : tensors) {
    const unsigned int port = place(id);
    if (!is_async_ && std::ranges::count(numbers, port) > 0) continue;
    const marquet::Buffer buffer(view(ports_[port], tensor, source));
    imported_[numbers.emplace_back(is_async_ ? next_number_++ : port)] = {port, buffer};
  }
  return numbers;
}

void Side::clear(const std::vector<unsigned int>& imports) {
  const std::lock_guard lock(mutex_);
  for (const unsigned int number : imports) imported_.erase(imported(number));
}

template <class List>
marquet::Bindings Side::bind(const List& tensors, const std::vector<unsigned int>& imports) {
  marquet::Bindings bindings(ports_.size());
  std::unique_lock lock(mutex_);
  for (const unsigned int number : imports) {
    const Import& import = imported(number)->second;
    if (!bindings[import.place].tensor.has_value()) bindings[import.place].tensor = import.buffer;
  }
  lock.unlock();
  for (size_t i = 0; i < ports_.size(); ++i) {
    bindings[i].name = ports_[i].name;
    if (bindings[i].tensor.has_value()) continue;
    const auto given = std::ranges::find(tensors, ports_[i].id, &List::value_type::first);
    if (given == tensors.end()) {
      for (const auto& other : tensors) place(other.first);  // A wrong id is the likelier mistake.
      throw InvalidArgumentException(label(ports_[i].id) + " has no tensor");
    }
    bindings[i].tensor = view(ports_[i], given->second, source_);
  }
  return bindings;
}

template std::vector<unsigned int> Side::import(const InputTensors&, MemorySource);
template std::vector<unsigned int> Side::import(const OutputTensors&, MemorySource);
template marquet::Bindings Side::bind(const InputTensors&, const std::vector<unsigned int>&);
template marquet::Bindings Side::bind(const OutputTensors&, const std::vector<unsigned int>&);

SeparateOutputs::SeparateOutputs(marquet::Bindings& outputs) {
  std::vector<std::pair<uintptr_t, uintptr_t>> earlier;
  for (marquet::Binding& output : outputs) {
    void* memory = output.tensor.address();
    if (memory == nullptr) continue;
    const auto start = reinterpret_cast<uintptr_t>(memory);
    const uintptr_t end = start + output.tensor.bytes();
    if (std::ranges::any_of(earlier,
                            [&](const auto& other) { return start < other.second && other.first < end; })) {
      output.tensor =
          stand_ins_.emplace_back(marquet::Tensor(output.tensor.dtype(), output.tensor.shape()), memory)
              .first;
    }
    earlier.emplace_back(start, end);
  }
}

void SeparateOutputs::copy_back() const {
  for (const auto& [tensor, memory] : stand_ins_) std::memcpy(memory, tensor.address(), tensor.bytes());
}

}  // namespace armnn::detail
