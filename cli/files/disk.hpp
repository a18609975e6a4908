// Files and folders. Errors name the path.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace marquet::cli {

// Pipes can be read too.
std::string read_file(const std::string& path);
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);
void make_folder(const std::string& path);

bool exists(const std::string& path);
bool is_folder(const std::string& path);
// The paths of a folder's files, without hidden ones, in natural order: 2 comes before 10.
std::vector<std::string> files_in(const std::string& folder);

std::string file_name(const std::string& path);
std::string stem(const std::string& path);
// In lower case, with its dot.
std::string extension(const std::string& path);

// A name from a model as a file's name that stays in its folder and is not hidden.
std::string safe_name(std::string_view name);

// Hands out safe names, none twice.
class UniqueNames {
 public:
  std::string take(std::string_view name);

 private:
  std::set<std::string> taken_;
};

// Runs `work`, and puts `subject` in front of any InvalidInput's message.
void about(const std::string& subject, const std::function<void()>& work);

// UTF-8 with \n line ends, from UTF-8 or from UTF-16 with a byte-order mark.
std::string decode_text(std::string_view content);

}  // namespace marquet::cli
