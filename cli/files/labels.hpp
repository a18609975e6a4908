#pragma once

#include <optional>
#include <string>
#include <vector>

namespace marquet::cli {

// The names of classes, one per line. Lines may start with the classes' numbers.
class Labels {
 public:
  explicit Labels(const std::string& path);

  size_t size() const { return lines_.size(); }
  // None if the file is not for that many classes.
  std::optional<std::vector<std::string>> for_classes(size_t classes) const;

 private:
  std::vector<std::string> lines_;
};

}  // namespace marquet::cli
