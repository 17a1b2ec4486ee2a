#include <png.h>

#include <cstring>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace sluice::codecs {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view file) : rest_(file) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  PictureHeader read_header() {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, [](png_structp png, png_bytep out, std::size_t size) {
      std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
      if (size > rest.size()) fail("it ends early");
      std::memcpy(out, rest.data(), size);
      rest.remove_prefix(size);
    });
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // the caller has limits of its own
    // Compressed text and profiles could take any amount of memory, and only EXIF is wanted.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, bytes_of("eXIf"), 1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, 0);
    png_read_info(png_, info_);
    PictureHeader header{{png_get_image_width(png_, info_), png_get_image_height(png_, info_)}};
    png_uint_32 size = 0;
    if (png_bytep exif = nullptr; png_get_eXIf_1(png_, info_, &size, &exif) != 0)
      header.orientation = exif_orientation({exif, size});
    return header;
  }

  void read_pixels(Bitmap& out) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 0xFF, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::size_t y = 0; y < out.size.height; ++y)
        png_read_row(png_, reinterpret_cast<png_bytep>(out.row(y).data()), nullptr);
    }
  }

 private:
  std::string_view rest_;
  png_structp png_ = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp /*png*/, const char* message) { fail("{}", message); },
      [](png_structp /*png*/, const char* /*warning*/) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

PictureHeader png_header(std::string_view file) { return PngReader(file).read_header(); }

void decode_png(std::string_view file, Bitmap& out) {
  PngReader reader(file);
  reader.read_header();
  reader.read_pixels(out);
}

}  // namespace sluice::codecs
