#include "formats/zip_archive.hpp"

#include <minizip/unzip.h>

#include <algorithm>

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "base/scratch.hpp"
#include "formats/file_parts.hpp"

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
  functions.zclose_file = functions.zerror_file = [](void*, void*) { return 0; };
  functions.opaque = &cursor;
  return unzOpen2_64("", &functions);
}

void require_intact(bool is_intact) { require(is_intact, "the zip archive is cut off or damaged"); }

}  // namespace

ZipArchive::ZipArchive(std::span<const std::byte> bytes)
    : cursor_{bytes}, handle_(open_archive(cursor_), unzClose) {
  void* zip = handle_.get();
  unz_global_info64 whole{};
  require_intact(zip != nullptr && unzGetGlobalInfo64(zip, &whole) == UNZ_OK);
  for (uint64_t i = 0; i < whole.number_entry; ++i) {
    check_interruption();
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
  void* zip = handle_.get();
  const unz64_file_pos place{entry.position, entry.number};
  unz_file_info64 info{};
  require_intact(unzGoToFilePos64(zip, &place) == UNZ_OK &&
                 unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
  if ((info.flag & kEncrypted) != 0) unsupported("member {} is encrypted", Quoted{entry.name});
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED)
    unsupported("member {} is compressed by a method other than deflate", Quoted{entry.name});
  require_intact(info.compressed_size <= cursor_.bytes.size() &&
                 (info.compression_method == 0 ? entry.size == info.compressed_size
                                               : entry.size / kBestDeflateRatio <= info.compressed_size) &&
                 unzOpenCurrentFile(zip) == UNZ_OK);
}

void ZipArchive::read(const Entry& entry, std::span<std::byte> target) {
  constexpr size_t kChunkBytes = 1 << 20;
  while (!target.empty()) {
    check_interruption();
    const int count = unzReadCurrentFile(handle_.get(), target.data(), std::min(target.size(), kChunkBytes));
    require(count > 0, "member {} is cut off or damaged", Quoted{entry.name});
    target = target.subspan(count);
  }
}

std::vector<std::byte> ZipArchive::start_of(const Entry& entry) {
  std::vector<std::byte> start(std::min<uint64_t>(entry.size, FileBytes::kStartBytes));
  open(entry);
  read(entry, start);
  return start;
}

FileBytes ZipArchive::extract(const Entry& entry, int64_t& allowance) {
  open(entry);
  const auto size = static_cast<int64_t>(entry.size);
  if (size > allowance) {
    fail(Fault::kLimit, "unpacking the {} bytes of member {} would pass the memory_bytes limit", size,
         Quoted{entry.name});
  }
  allowance -= size;
  const std::shared_ptr<void> memory = allocate_aligned(size);
  const std::span content(static_cast<std::byte*>(memory.get()), entry.size);
  read(entry, content);
  require(unzCloseCurrentFile(handle_.get()) == UNZ_OK, "member {} is damaged: its checksum is wrong",
          Quoted{entry.name});
  return {content, memory, {}, std::make_shared<FileParts>(memory)};
}

}  // namespace marquet
