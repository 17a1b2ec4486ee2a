// Pictures as people save them: PNG, JPEG, WebP and GIF.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace sluice {

struct Size {
  std::size_t width = 0;
  std::size_t height = 0;

  std::size_t area() const { return width * height; }
  bool operator==(const Size&) const = default;
};

// Red, green, blue and alpha.
using Pixel = std::array<std::uint8_t, 4>;

// Pixels, row by row.
struct Bitmap {
  explicit Bitmap(Size given = {}) : size(given), pixels(given.area()) {}

  std::span<Pixel> row(std::size_t y) { return std::span(pixels).subspan(y * size.width, size.width); }
  std::span<const Pixel> row(std::size_t y) const {
    return std::span(pixels).subspan(y * size.width, size.width);
  }

  Size size;
  std::vector<Pixel> pixels;
};

// What a file says before its pixels.
struct PictureHeader {
  Size stored;
  int orientation = 1;             // as EXIF numbers them, from 1 to 8
  std::size_t work_per_pixel = 0;  // the bytes that the decoder takes beside its result

  bool is_transposed() const { return orientation > 4; }
  Size upright() const { return is_transposed() ? Size{stored.height, stored.width} : stored; }
  std::uint64_t decoding_bytes() const { return stored.area() * (sizeof(Pixel) + work_per_pixel); }
};

// Here and below, an Error's message continues a sentence that starts with the picture's name.
PictureHeader read_picture_header(std::string_view file);

// A decoded picture, or the first frame of an animation. Color profiles and gamma are not applied, as the
// publishers' processors do not.
class Picture {
 public:
  explicit Picture(std::string_view file);

  Size size() const { return header_.upright(); }
  // Copies a row of the upright picture.
  void read_row(std::size_t y, std::span<Pixel> out) const;

 private:
  PictureHeader header_;
  Bitmap stored_;
};

}  // namespace sluice
