// NumPy's .npy and .npz files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet::cli {

bool is_npy(std::string_view content);
bool is_npz(std::string_view content);

// Row-major and in this machine's byte order, whatever the file has.
Tensor read_npy(std::string_view content);
// Types that NumPy lacks are widened to one that it has.
void write_npy(const std::string& path, const Tensor& tensor);

// Keeps a view of the content.
class Npz {
 public:
  explicit Npz(std::string_view content);

  const std::vector<std::string>& names() const { return names_; }
  Tensor read(size_t index) const;

 private:
  std::string_view content_;
  std::vector<std::string> names_;
  std::vector<size_t> entries_;  // Where each member's record in the zip directory starts.
};

}  // namespace marquet::cli
