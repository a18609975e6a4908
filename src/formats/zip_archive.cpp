#include "formats/zip_archive.hpp"

#include <minizip/unzip.h>

#include <algorithm>

#include "marquet/error.hpp"
#include "text/format.hpp"

namespace marquet {
namespace {

ZipArchive::Cursor& cursor_of(void* stream) { return *static_cast<ZipArchive::Cursor*>(stream); }

uLong read_bytes(void*, void* stream, void* target, uLong size) {
  auto& [bytes, offset] = cursor_of(stream);
  const size_t count = std::min<size_t>(size, bytes.size() - offset);
  std::copy_n(bytes.data() + offset, count, static_cast<std::byte*>(target));
  offset += count;
  return count;
}

long seek(void*, void* stream, ZPOS64_T distance, int origin) {  // NOLINT(google-runtime-int): minizip's.
  auto& [bytes, offset] = cursor_of(stream);
  const uint64_t from =
      origin == ZLIB_FILEFUNC_SEEK_SET ? 0 : (origin == ZLIB_FILEFUNC_SEEK_CUR ? offset : bytes.size());
  if (distance > bytes.size() - from) return -1;
  offset = from + distance;
  return 0;
}

void* open_archive(ZipArchive::Cursor& cursor) {
  zlib_filefunc64_def functions{};
  functions.zopen64_file = [](void* stream, const void*, int) { return stream; };
  functions.zread_file = read_bytes;
  functions.ztell64_file = [](void*, void* stream) -> ZPOS64_T { return cursor_of(stream).offset; };
  functions.zseek64_file = seek;
  functions.zclose_file = [](void*, void*) { return 0; };
  // This is asked only after a short read, which minizip would otherwise take for a good one.
  functions.zerror_file = [](void*, void*) { return 1; };
  functions.opaque = &cursor;
  return unzOpen2_64("", &functions);
}

void require_intact(bool is_intact) {
  if (!is_intact) throw InvalidModel("the file is cut off, or the zip archive's directory is damaged");
}

template <class Fault>
[[noreturn]] void refuse_member(const ZipArchive::Entry& entry, std::string_view cause) {
  // A NUL in the name would end what() early.
  std::string name = entry.name;
  std::ranges::replace(name, '\0', ' ');
  throw Fault(formatted("member {} {}", Quoted{name}, cause));
}

}  // namespace

ZipArchive::ZipArchive(std::span<const std::byte> bytes, void (*poll)())
    : cursor_{bytes}, poll_(poll), handle_(open_archive(cursor_), unzClose) {
  void* zip = handle_.get();
  unz_global_info64 whole{};
  require_intact(zip != nullptr && unzGetGlobalInfo64(zip, &whole) == UNZ_OK);
  for (uint64_t i = 0; i < whole.number_entry; ++i) {
    poll_();
    unz_file_info64 info{};
    unz64_file_pos place{};
    require_intact((i == 0 ? unzGoToFirstFile(zip) : unzGoToNextFile(zip)) == UNZ_OK &&
                   unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK &&
                   unzGetFilePos64(zip, &place) == UNZ_OK);
    std::string name(info.size_filename, '\0');
    require_intact(unzGetCurrentFileInfo64(zip, nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0) ==
                   UNZ_OK);
    if (name.ends_with('/')) continue;
    entries_.push_back(
        {std::move(name), info.uncompressed_size, place.pos_in_zip_directory, place.num_of_file});
  }
}

void ZipArchive::open(const Entry& entry) {
  constexpr uint64_t kBestDeflateRatio = 1032;
  constexpr uLong kEncrypted = 1;
  // Stands for a size that is in a zip64 field. minizip 1.1, which Debian 12 has, leaves it in place.
  constexpr uint64_t kUnreadSize = 0xffffffff;
  void* zip = handle_.get();
  const unz64_file_pos place{entry.position, entry.number};
  unz_file_info64 info{};
  require_intact(unzGoToFilePos64(zip, &place) == UNZ_OK &&
                 unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
  if ((info.flag & kEncrypted) != 0) refuse_member<Unsupported>(entry, "is encrypted");
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED)
    refuse_member<Unsupported>(entry, "is compressed by a method other than deflate");
  if (entry.size == kUnreadSize || info.compressed_size == kUnreadSize)
    refuse_member<Unsupported>(entry, "has zip64 sizes, which this system's minizip is too old to read");
  // So that a few bytes can't ask for all the memory.
  if (info.compressed_size > cursor_.bytes.size() ||
      entry.size > info.compressed_size * (info.compression_method == 0 ? 1 : kBestDeflateRatio))
    refuse_member<InvalidModel>(entry, "is damaged: the file is too small to hold it");
  if (unzOpenCurrentFile(zip) != UNZ_OK)
    refuse_member<InvalidModel>(entry, "is damaged: its header differs from the archive's directory");
}

void ZipArchive::read(const Entry& entry, std::span<std::byte> target) {
  constexpr size_t kChunkBytes = 1 << 20;
  while (!target.empty()) {
    poll_();
    const int count = unzReadCurrentFile(handle_.get(), target.data(), std::min(target.size(), kChunkBytes));
    if (count <= 0) refuse_member<InvalidModel>(entry, "is cut off or damaged");
    target = target.subspan(count);
  }
  if (unzCloseCurrentFile(handle_.get()) != UNZ_OK)
    refuse_member<InvalidModel>(entry, "is damaged: its checksum is wrong");
}

}  // namespace marquet
