#include "files/zip.hpp"

#include <minizip/unzip.h>

#include <climits>

#include "text.hpp"

namespace marquet::cli {
namespace {

constexpr uLong kStored = 0;
constexpr uLong kEncryptedFlag = 1;
constexpr uint64_t kBestRatio = 1032;  // That deflate can reach.
// Stands for a size that is in a zip64 field. minizip 1.1, which Debian 12 has, leaves it in place.
constexpr uint64_t kUnreadSize = 0xffffffff;

void check_directory(int status) {
  if (status != UNZ_OK) refuse("the archive's directory is damaged");
}

unz_file_info64 current_record(unzFile archive, std::string* name = nullptr) {
  unz_file_info64 record{};
  check_directory(unzGetCurrentFileInfo64(archive, &record, nullptr, 0, nullptr, 0, nullptr, 0));
  if (name != nullptr) {
    name->resize(record.size_filename);
    check_directory(
        unzGetCurrentFileInfo64(archive, nullptr, name->data(), name->size(), nullptr, 0, nullptr, 0));
  }
  return record;
}

}  // namespace

void* Zip::open(Source& source) {
  zlib_filefunc64_def access{};
  access.opaque = &source;
  access.zopen64_file = [](void* self, const void*, int) { return self; };
  access.zread_file = [](void* self, void*, void* to, uLong size) -> uLong {
    auto& [content, position] = *static_cast<Source*>(self);
    const size_t count = content.copy(static_cast<char*>(to), size, position);
    position += count;
    return count;
  };
  access.ztell64_file = [](void* self, void*) -> ZPOS64_T { return static_cast<Source*>(self)->position; };
  access.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
    auto& [content, position] = *static_cast<Source*>(self);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += content.size();
    if (offset > content.size()) return -1;
    position = offset;
    return 0;
  };
  access.zclose_file = [](void*, void*) { return 0; };
  // This is asked only after a short read, which minizip would otherwise take for a good one.
  access.zerror_file = [](void*, void*) { return 1; };
  return unzOpen2_64("", &access);
}

Zip::Zip(std::string_view content) : source_{.content = content}, archive_(open(source_), unzClose) {
  if (!archive_) refuse("the file is cut off, or the archive's directory is damaged");
  unz_global_info64 whole{};
  check_directory(unzGetGlobalInfo64(archive_.get(), &whole));
  for (uint64_t number = 0; number < whole.number_entry; ++number) {
    check_directory(number == 0 ? unzGoToFirstFile(archive_.get()) : unzGoToNextFile(archive_.get()));
    unz64_file_pos place{};
    check_directory(unzGetFilePos64(archive_.get(), &place));
    Member member{.name = {}, .offset = place.pos_in_zip_directory, .number = place.num_of_file};
    current_record(archive_.get(), &member.name);
    members_.push_back(std::move(member));
  }
}

std::string Zip::read(const Member& member, std::string_view subject) {
  const unz64_file_pos place{.pos_in_zip_directory = member.offset, .num_of_file = member.number};
  check_directory(unzGoToFilePos64(archive_.get(), &place));
  const unz_file_info64 record = current_record(archive_.get());
  if ((record.flag & kEncryptedFlag) != 0) refuse("{} is encrypted", subject);
  if (record.compression_method != kStored && record.compression_method != Z_DEFLATED)
    refuse("{} is compressed with a method other than deflate", subject);
  if (record.uncompressed_size == kUnreadSize || record.compressed_size == kUnreadSize)
    refuse("{} has zip64 sizes, which this system's minizip is too old to read", subject);
  if (record.uncompressed_size > INT_MAX) refuse("{} is over 2 GiB, or damaged", subject);
  // So that a few bytes can't ask for all the memory.
  const uint64_t most = record.compressed_size * (record.compression_method == kStored ? 1 : kBestRatio);
  if (record.compressed_size > source_.content.size() || record.uncompressed_size > most)
    refuse("{} is damaged: the file is too small to hold it", subject);
  if (unzOpenCurrentFile(archive_.get()) != UNZ_OK)
    refuse("{} is damaged: its header differs from the archive's directory", subject);

  std::string bytes(record.uncompressed_size, '\0');
  if (unzReadCurrentFile(archive_.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    refuse("{} is damaged: it can't be unpacked", subject);
  if (unzCloseCurrentFile(archive_.get()) != UNZ_OK) refuse("{} is damaged: its checksum is wrong", subject);
  return bytes;
}

}  // namespace marquet::cli
