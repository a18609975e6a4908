#pragma once

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

namespace gpu_check {

// Each line goes to the terminal, and to the disk at once, since a driver can take the machine down.
class Report {
 public:
  explicit Report(const std::string& path) : file_(std::fopen(path.c_str(), "we"), std::fclose) {
    if (!file_) throw std::system_error(errno, std::generic_category(), path + " can't be written");
  }

  void add(const std::string& line = {}) {
    for (FILE* stream : {file_.get(), stdout}) {
      std::fprintf(stream, "%s\n", line.c_str());
      std::fflush(stream);
    }
    fdatasync(fileno(file_.get()));
  }

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

}  // namespace gpu_check
