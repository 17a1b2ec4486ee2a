#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "image/codecs/codecs.h"

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

namespace sluice::codecs {
namespace {

[[noreturn]] void throw_complaint(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  fail("{}", message.data());
}

// libjpeg only warns where it makes up pixels. Its other warnings are of harmless oddities.
void throw_if_pixels_are_lost(j_common_ptr jpeg, int /*level*/) {
  const int code = jpeg->err->msg_code;
  const bool lacks_scans =
      code == JWRN_JPEG_EOF && reinterpret_cast<j_decompress_ptr>(jpeg)->progressive_mode != 0;
  if (lacks_scans || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
    throw_complaint(jpeg);
}

// Each scan passes over the whole picture, however few bytes it has. Encoders write about ten.
void limit_scans(j_common_ptr jpeg) {
  constexpr int kMaxScans = 100;
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMaxScans)
    fail("it has more than {} scans", kMaxScans);
}

// Every writer follows Adobe in storing inks inverted.
Pixel from_cmyk(Pixel inks) {
  const auto with_black = [&](std::size_t ink) {
    return static_cast<std::uint8_t>((inks[ink] * inks[3] + 127) / 255);
  };
  return {with_black(0), with_black(1), with_black(2), 0xFF};
}

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = throw_complaint;
    errors_.emit_message = throw_if_pixels_are_lost;
    jpeg_create_decompress(&jpeg_);
    progress_.progress_monitor = limit_scans;
    jpeg_.progress = &progress_;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  PictureHeader read_header(std::string_view file) {
    jpeg_mem_src(&jpeg_, bytes_of(file), file.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    PictureHeader header{{jpeg_.image_width, jpeg_.image_height}};
    if (jpeg_has_multiple_scans(&jpeg_) != 0) header.work_per_pixel = sizeof(JCOEF) * jpeg_.num_components;
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      if (!std::string_view(reinterpret_cast<const char*>(marker->data), marker->data_length)
               .starts_with(kExifLabel))
        continue;
      header.orientation = exif_orientation({marker->data, marker->data_length});
      break;
    }
    return header;
  }

  void read_pixels(Bitmap& out) {
    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
    if (!is_cmyk) jpeg_.out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(&jpeg_);
    for (std::size_t y = 0; y < out.size.height; ++y) {
      auto* row = reinterpret_cast<JSAMPROW>(out.row(y).data());
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    if (is_cmyk) std::ranges::transform(out.pixels, out.pixels.begin(), from_cmyk);
  }

 private:
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
};

}  // namespace

PictureHeader jpeg_header(std::string_view file) { return JpegReader().read_header(file); }

void decode_jpeg(std::string_view file, Bitmap& out) {
  JpegReader reader;
  reader.read_header(file);
  reader.read_pixels(out);
}

}  // namespace sluice::codecs
