#include "formats/flatbuffer.hpp"

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/message.hpp"

namespace marquet::flatbuffer {
namespace {

static_assert(std::endian::native == std::endian::little, "fields and constants are used as they are stored");

using flatbuffers::uoffset_t;

const uint8_t* unsigned_bytes(const std::byte* bytes) { return reinterpret_cast<const uint8_t*>(bytes); }

flatbuffers::Verifier verifier_of(std::span<const std::byte> bytes) {
  return {unsigned_bytes(bytes.data()), bytes.size()};
}

void require_intact(bool verified) {
  require(verified, "the file is cut off or damaged: its flatbuffer points outside itself");
}

// Where the offset that lies at `position` leads.
size_t follow(std::span<const std::byte> bytes, size_t position) {
  const size_t offset = verifier_of(bytes).VerifyOffset(position);
  require_intact(offset != 0);
  return position + offset;
}

}  // namespace

// A larger file keeps its buffers after the flatbuffer.
Flatbuffer::Flatbuffer(std::span<const std::byte> bytes)
    : bytes_(bytes.first(std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1))),
      allowance_(16 * bytes_.size() + (size_t{16} << 20)) {}

Table Flatbuffer::root() { return {*this, 0}; }

void Flatbuffer::charge(size_t bytes) {
  if (bytes > allowance_) fail(Fault::kLimit, "the file's tables repeat to many times the size of the file");
  allowance_ -= bytes;
}

Table::Table(Flatbuffer& buffer, size_t position)
    : buffer_(&buffer), start_(buffer.bytes_.data() + follow(buffer.bytes_, position)) {
  require_intact(verifier_of(buffer.bytes_).VerifyTableStart(unsigned_bytes(start_)));
}

size_t Table::position(int slot) const {
  if (start_ == nullptr) return 0;
  const auto* table = reinterpret_cast<const flatbuffers::Table*>(start_);
  const size_t offset = table->GetOptionalFieldOffset(flatbuffers::FieldIndexToOffset(slot));
  return offset == 0 ? 0 : start_ - buffer_->bytes_.data() + offset;
}

void Table::read(int slot, void* value, size_t size) const {
  const size_t at = position(slot);
  if (at == 0) return;
  require_intact(verifier_of(buffer_->bytes_).Verify(at, size));
  std::memcpy(value, &buffer_->bytes_[at], size);
}

std::span<const std::byte> Table::elements(int slot, size_t element_size) const {
  const size_t at = position(slot);
  if (at == 0) return {};
  const std::span<const std::byte> bytes = buffer_->bytes_;
  const size_t start = follow(bytes, at);
  size_t end = 0;
  require_intact(verifier_of(bytes).VerifyVectorOrString(unsigned_bytes(&bytes[start]), element_size, &end));
  return bytes.first(end).subspan(start + sizeof(uoffset_t));
}

size_t Table::count(int slot, size_t element_size) const {
  const size_t bytes = elements(slot, element_size).size();
  if (bytes > 0) buffer_->charge(bytes);
  return bytes / element_size;
}

void Table::copy(int slot, void* target, size_t element_size) const {
  const std::span<const std::byte> bytes = elements(slot, element_size);
  std::copy(bytes.begin(), bytes.end(), static_cast<std::byte*>(target));
}

std::string_view Table::operator[](Text field) const {
  return {reinterpret_cast<const char*>(elements(field.slot, 1).data()), count(field.slot, 1)};
}

Table Table::operator[](Child field) const {
  const size_t at = position(field.slot);
  return at == 0 ? Table{} : Table(*buffer_, at);
}

std::vector<Table> Table::operator[](Children field) const {
  const std::byte* offsets = elements(field.slot, sizeof(uoffset_t)).data();
  std::vector<Table> tables(count(field.slot, sizeof(uoffset_t)));
  for (size_t i = 0; i < tables.size(); ++i) {
    tables[i] = Table(*buffer_, offsets - buffer_->bytes_.data() + i * sizeof(uoffset_t));
  }
  return tables;
}

}  // namespace marquet::flatbuffer
