#include "files/disk.hpp"

#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <set>

#include "text.hpp"

namespace marquet::cli {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, CloseFile>;

[[noreturn]] void fail_on(const std::string& path, const char* verb) {
  throw Error(formatted("{} can't be {}: {}", path, verb, std::strerror(errno)));
}

std::string from_utf16(std::string_view content) {
  std::string source(content);
  std::string text(source.size() * 2, '\0');
  char* from = source.data();
  char* to = text.data();
  size_t unread = source.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) refuse("it starts as UTF-16 but isn't: save it as UTF-8");
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_on(path, "read");
  std::string content;
  std::error_code has_no_size;
  const uintmax_t size = fs::file_size(path, has_no_size);
  if (!has_no_size) content.reserve(size);
  std::array<char, 1 << 16> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    content.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail_on(path, "read");
  return content;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  static std::set<FileId> written;
  if (const std::optional<FileId> id = file_id(path); id && written.contains(*id))
    throw Error(formatted("{} can't be written: it is the same file as an earlier result", path));
  const File file(std::fopen(path.c_str(), "wb"));
  if (!file) fail_on(path, "written");
  if (const std::optional<FileId> id = file_id(path)) written.insert(*id);
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) std::fwrite(piece.data(), 1, piece.size(), file.get());
  }
  if (std::fflush(file.get()) != 0 || std::ferror(file.get()) != 0) fail_on(path, "written");
}

void make_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Error(formatted("the folder {} can't be made: {}", path, error.message()));
}

bool exists(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool is_folder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

std::string resolved(const std::string& path) {
  std::error_code error;
  fs::path place;
  // A name at a time, since a link may follow a missing folder and "..".
  for (const fs::path& name : fs::absolute(path)) {
    place = fs::weakly_canonical(place / name, error);
    if (error) return path;
  }
  return place;
}

std::optional<FileId> file_id(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = lower_case(entry.path().filename().native());
    if (name.starts_with('.') || name == "thumbs.db" || name == "desktop.ini" || is_folder(entry.path()))
      continue;
    paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end(),
            [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return paths;
}

std::string file_name(const std::string& path) { return fs::path(path).filename(); }
std::string stem(const std::string& path) { return fs::path(path).stem(); }
std::string extension(const std::string& path) { return lower_case(fs::path(path).extension().native()); }

std::string safe_name(std::string_view name) {
  constexpr size_t kLongest = 200;
  std::string safe;
  while (!name.empty() && safe.size() < kLongest) {
    const size_t length = character_length(name);
    const bool is_plain =
        length > 1 || (length == 1 && name[0] >= ' ' && std::strchr("/\\:*?\"<>|\x7f", name[0]) == nullptr);
    safe += is_plain ? name.substr(0, length) : "_";
    name.remove_prefix(is_plain ? length : 1);
  }
  if (safe.starts_with('.')) safe[0] = '_';
  return safe.empty() ? "_" : safe;
}

void about(const std::string& subject, const std::function<void()>& work) {
  try {
    work();
  } catch (const InvalidInput& error) {
    refuse("{}: {}", subject, error.what());
  } catch (const LimitExceeded& error) {
    throw LimitExceeded(formatted("{}: {}", subject, error.what()));
  }
}

std::string decode_text(std::string_view content) {
  const bool is_utf16 = content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff");
  const std::string text = replace_all(is_utf16 ? from_utf16(content) : content, "\ufeff", "");
  if (text.find('\0') != std::string::npos) refuse("it is not text in UTF-8");
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

}  // namespace marquet::cli
