// Zip archives in memory, read with minizip.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace marquet::cli {

// Keeps a view of the content. A bad archive gives InvalidInput.
class Zip {
 public:
  struct Member {
    std::string name;
    // Its record in the directory: where that starts, and how many come before it.
    uint64_t offset = 0;
    uint64_t number = 0;
  };

  explicit Zip(std::string_view content);
  Zip(const Zip&) = delete;
  Zip& operator=(const Zip&) = delete;
  ~Zip() = default;

  const std::vector<Member>& members() const { return members_; }
  // Unpacked, and checked against its checksum. Errors call it `subject`.
  std::string read(const Member& member, std::string_view subject);

 private:
  struct Source {
    std::string_view content;
    uint64_t position = 0;
  };

  static void* open(Source& source);

  Source source_;
  std::unique_ptr<void, int (*)(void*)> archive_;
  std::vector<Member> members_;
};

}  // namespace marquet::cli
