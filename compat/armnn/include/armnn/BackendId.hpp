#pragma once

#include <memory>
#include <ostream>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

namespace armnn {

// Marquet's reference, cpu and opencl backends.
enum class Compute { Undefined, CpuRef, CpuAcc, GpuAcc };

constexpr const char* GetComputeDeviceAsCString(Compute device) {
  if (device == Compute::CpuRef) return "CpuRef";
  if (device == Compute::CpuAcc) return "CpuAcc";
  return device == Compute::GpuAcc ? "GpuAcc" : "Unknown";
}

// One of Compute's names, or that of a Marquet plugin.
class BackendId {
 public:
  BackendId(Compute device = Compute::Undefined) : name_(GetComputeDeviceAsCString(device)) {}
  BackendId(std::string name) : name_(std::move(name)) {}
  BackendId(const char* name) : name_(name) {}

  const std::string& Get() const { return name_; }
  operator std::string() const { return name_; }
  bool IsCpuRef() const { return *this == Compute::CpuRef; }
  bool IsCpuAcc() const { return *this == Compute::CpuAcc; }
  bool IsGpuAcc() const { return *this == Compute::GpuAcc; }
  bool IsUndefined() const { return *this == Compute::Undefined; }
  bool IsEmpty() const { return name_.empty(); }

  friend bool operator==(const BackendId& a, const BackendId& b) { return a.name_ == b.name_; }
  friend bool operator!=(const BackendId& a, const BackendId& b) { return a.name_ != b.name_; }
  friend bool operator<(const BackendId& a, const BackendId& b) { return a.name_ < b.name_; }

 private:
  std::string name_;
};

}  // namespace armnn

namespace std {
template <>
struct hash<armnn::BackendId> {
  size_t operator()(const armnn::BackendId& id) const noexcept { return hash<string>()(id.Get()); }
};
}  // namespace std

namespace armnn {

using BackendIdVector = std::vector<BackendId>;
using BackendIdSet = std::unordered_set<BackendId>;

inline std::ostream& operator<<(std::ostream& out, const BackendId& id) { return out << id.Get(); }
inline std::ostream& operator<<(std::ostream& out, Compute device) { return out << BackendId(device); }

template <template <class...> class Container, class... Rest>
std::ostream& operator<<(std::ostream& out, const Container<BackendId, Rest...>& ids) {
  out << '[';
  for (const BackendId& id : ids) out << id << ' ';
  return out << ']';
}

template <template <class...> class Container, class... Rest>
std::ostream& operator<<(std::ostream& out, const Container<Compute, Rest...>& devices) {
  for (const Compute device : devices) out << device << ' ';
  return out;
}

}  // namespace armnn
