#include "pictures/exif.hpp"

#include <libexif/exif-data.h>

#include <memory>
#include <string>

namespace marquet::cli {

int exif_orientation(std::string_view tiff) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // It would rewrite entries.
  const std::string segment = std::string(kExifPrefix).append(tiff);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(segment.data()), segment.size());

  // The thumbnail has an orientation of its own, in IFD 1.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  uint32_t value = 1;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) value = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) value = exif_get_long(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

}  // namespace marquet::cli
