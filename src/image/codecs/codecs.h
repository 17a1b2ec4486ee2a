// Each format's own library, behind two functions. They throw an Error with the library's complaint.
#pragma once

#include "image/picture.h"

namespace sluice::codecs {

PictureHeader png_header(std::string_view file);
PictureHeader jpeg_header(std::string_view file);
PictureHeader webp_header(std::string_view file);
PictureHeader gif_header(std::string_view file);

// `out` has the header's size, and is transparent.
void decode_png(std::string_view file, Bitmap& out);
void decode_jpeg(std::string_view file, Bitmap& out);
void decode_webp(std::string_view file, Bitmap& out);
void decode_gif(std::string_view file, Bitmap& out);

// Returns the orientation in EXIF data, with or without its label, or 1 if it has none.
int exif_orientation(std::span<const std::uint8_t> exif);

inline constexpr std::string_view kExifLabel("Exif\0\0", 6);

inline const std::uint8_t* bytes_of(std::string_view file) {
  return reinterpret_cast<const std::uint8_t*>(file.data());
}

}  // namespace sluice::codecs
