// NumPy's .npy and .npz files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/zip_archive.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli {

bool is_npy(std::string_view content);
bool is_npz(std::string_view content);

// Row-major and in this machine's byte order, whatever the file has.
Tensor read_npy(std::string_view content);
// Types that NumPy lacks are widened to one that it has. Strings become its type U, which needs no pickle.
void write_npy(const std::string& path, const Tensor& tensor);

// Keeps a view of the content.
class Npz {
 public:
  explicit Npz(std::string_view content);

  const std::vector<std::string>& names() const { return names_; }
  Tensor read(size_t index);

 private:
  ZipArchive archive_;
  std::vector<std::string> names_;
  std::vector<const ZipArchive::Entry*> members_;
};

}  // namespace marquet::cli
