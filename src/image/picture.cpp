#include "image/picture.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace sluice {
namespace {

struct Codec {
  std::string_view name;
  std::size_t signature_start;
  std::string_view signature;
  PictureHeader (*read_header)(std::string_view file);
  void (*decode)(std::string_view file, Bitmap& out);
};

constexpr std::array<Codec, 4> kCodecs = {
    {{"PNG", 0, "\x89PNG", codecs::png_header, codecs::decode_png},
     {"JPEG", 0, "\xFF\xD8\xFF", codecs::jpeg_header, codecs::decode_jpeg},
     {"WebP", 8, "WEBP", codecs::webp_header, codecs::decode_webp},
     {"GIF", 0, "GIF8", codecs::gif_header, codecs::decode_gif}}};

// Calls `use` with the file's codec, and names the format in any complaint.
template <class Use>
auto with_codec(std::string_view file, const Use& use) {
  for (const Codec& codec : kCodecs) {
    if (!file.substr(std::min(codec.signature_start, file.size())).starts_with(codec.signature)) continue;
    try {
      return use(codec);
    } catch (const Error& error) {
      fail("is a damaged {}: {}", codec.name, error.what());
    }
  }
  fail("is not a PNG, JPEG, WebP or GIF picture");
}

}  // namespace

int codecs::exif_orientation(std::span<const std::uint8_t> exif) {
  std::string labeled(exif.begin(), exif.end());
  if (!labeled.starts_with(kExifLabel)) labeled.insert(0, kExifLabel);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(bytes_of(labeled), static_cast<unsigned>(labeled.size())), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

PictureHeader read_picture_header(std::string_view file) {
  return with_codec(file, [&](const Codec& codec) {
    const PictureHeader header = codec.read_header(file);
    if (header.stored.area() == 0) fail("it has no pixels");
    return header;
  });
}

Picture::Picture(std::string_view file) : header_(read_picture_header(file)), stored_(header_.stored) {
  with_codec(file, [&](const Codec& codec) { codec.decode(file, stored_); });
}

void Picture::read_row(std::size_t y, std::span<Pixel> out) const {
  const int orientation = header_.orientation;
  const bool is_from_bottom = orientation == 3 || orientation == 4 || orientation >= 7;
  const std::size_t line = is_from_bottom ? size().height - 1 - y : y;
  if (header_.is_transposed()) {
    for (std::size_t x = 0; x < out.size(); ++x) out[x] = stored_.row(x)[line];
  } else {
    std::ranges::copy(stored_.row(line), out.begin());
  }
  if (orientation % 4 >= 2) std::ranges::reverse(out);
}

}  // namespace sluice
