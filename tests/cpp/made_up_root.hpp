#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace marquet::testing {

// A folder that stands in for /, for the files of /proc and /sys.
class MadeUpRoot : public ::testing::Test {
 protected:
  ~MadeUpRoot() override { std::filesystem::remove_all(root_); }

  const std::string& root() const { return root_; }
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << "\n";
  }

 private:
  std::string root_ = ::testing::TempDir() + "marquet_root_" + std::to_string(getpid());
};

}  // namespace marquet::testing
