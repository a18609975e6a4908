#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/constant.hpp"

namespace marquet {

// Packed weights and device programs, which all of a model's plans share. Thread-safe.
class PackedCache {
 public:
  using Make = std::function<std::shared_ptr<const void>()>;

  // What `make` returned for these constants, of which some may be null, and this tag. Equal views of the
  // same bytes count as one constant. A caller waits, and can be interrupted, only while another thread is
  // making this very entry. If that throws, the next tries.
  std::shared_ptr<const void> find(const std::vector<ConstantPtr>& constants, std::string_view tag,
                                   const Make& make);
  // Drops what was made from constants that no longer exist.
  void purge();

 private:
  struct Entry;
  std::shared_ptr<Entry> entry_for(const std::vector<ConstantPtr>& constants, std::string_view tag);

  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
};

}  // namespace marquet
