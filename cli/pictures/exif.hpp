#pragma once

#include <string_view>

namespace marquet::cli {

// What a JPEG's APP1 segment has in front of its EXIF data.
constexpr std::string_view kExifPrefix("Exif\0\0", 6);

// The main picture's orientation, from 1 to 8, in EXIF data that start with their TIFF header. Data that
// give none mean 1.
int exif_orientation(std::string_view tiff);

}  // namespace marquet::cli
