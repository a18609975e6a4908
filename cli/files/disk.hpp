// Files and folders. Errors name the path.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace marquet::cli {

// Pipes can be read too.
std::string read_file(const std::string& path);
// Refuses a file that this process has written already, as "y" is after "Y" on a disk that ignores case.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);
void make_folder(const std::string& path);

bool exists(const std::string& path);
bool is_folder(const std::string& path);
// Where the path will lead once its missing folders are made.
std::string resolved(const std::string& path);
// The same for every name of a regular file: its device and inode. None for anything else.
using FileId = std::pair<uint64_t, uint64_t>;
std::optional<FileId> file_id(const std::string& path);
// The paths of a folder's files, without hidden ones, in natural order: 2 comes before 10.
std::vector<std::string> files_in(const std::string& folder);

std::string file_name(const std::string& path);
std::string stem(const std::string& path);
// In lower case, with its dot.
std::string extension(const std::string& path);

// A name from a model as a file's name that stays in its folder and is not hidden.
std::string safe_name(std::string_view name);

// Runs `work`, and puts `subject` in front of any InvalidInput's message.
void about(const std::string& subject, const std::function<void()>& work);

// UTF-8 with \n line ends, from UTF-8 or from UTF-16 with a byte-order mark.
std::string decode_text(std::string_view content);

}  // namespace marquet::cli
