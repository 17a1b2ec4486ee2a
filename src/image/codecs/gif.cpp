#include <gif_lib.h>

#include <algorithm>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace sluice::codecs {
namespace {

// giflib's call for a whole file would decode every frame, so this reads the records up to the first.
class GifReader {
 public:
  explicit GifReader(std::string_view file) : rest_(file) {
    const auto read = [](GifFileType* gif, GifByteType* out, int wanted) {
      std::string_view& rest = static_cast<GifReader*>(gif->UserData)->rest_;
      const std::size_t size = rest.copy(reinterpret_cast<char*>(out), wanted);
      rest.remove_prefix(size);
      return static_cast<int>(size);
    };
    int error = 0;
    gif_ = DGifOpen(this, read, &error);
    if (gif_ == nullptr) fail("{}", GifErrorString(error));
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { DGifCloseFile(gif_, nullptr); }

  // Some files have a frame that exceeds their screen.
  PictureHeader read_header() {
    for (GifRecordType type = next_record(); type != IMAGE_DESC_RECORD_TYPE; type = next_record())
      read_extension();
    check(DGifGetImageDesc(gif_));
    const GifImageDesc& frame = gif_->Image;
    return {{static_cast<std::size_t>(std::max(gif_->SWidth, frame.Left + frame.Width)),
             static_cast<std::size_t>(std::max(gif_->SHeight, frame.Top + frame.Height))}};
  }

  void read_pixels(Bitmap& out) {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* colors = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (colors == nullptr) fail("it has no colors");
    std::array<Pixel, 256> palette{};
    for (int i = 0; i < colors->ColorCount; ++i) {
      const auto [red, green, blue] = colors->Colors[i];
      palette.at(i) = {red, green, blue,
                       static_cast<std::uint8_t>(i == control_.TransparentColor ? 0 : 0xFF)};
    }
    std::vector<GifPixelType> indices(frame.Width);
    const auto read_rows = [&](int first, int step) {
      for (int y = first; y < frame.Height; y += step) {
        check(DGifGetLine(gif_, indices.data(), frame.Width));
        std::ranges::transform(indices, out.row(frame.Top + y).begin() + frame.Left,
                               [&](GifPixelType index) { return palette[index]; });
      }
    };
    if (!frame.Interlace) return read_rows(0, 1);
    for (const auto& [first, step] : {std::pair{0, 8}, {4, 8}, {2, 4}, {1, 2}}) read_rows(first, step);
  }

 private:
  void check(int status) const {
    if (status == GIF_OK) return;
    const char* complaint = GifErrorString(gif_->Error);
    fail("{}", complaint != nullptr ? complaint : "it cannot be read");
  }

  GifRecordType next_record() {
    GifRecordType type{};
    check(DGifGetRecordType(gif_, &type));
    if (type == TERMINATE_RECORD_TYPE) fail("it has no frame");
    return type;
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr)
      DGifExtensionToGCB(block[0], block + 1, &control_);
    while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
  }

  std::string_view rest_;
  GifFileType* gif_ = nullptr;
  GraphicsControlBlock control_{DISPOSAL_UNSPECIFIED, false, 0, NO_TRANSPARENT_COLOR};
};

}  // namespace

PictureHeader gif_header(std::string_view file) { return GifReader(file).read_header(); }

void decode_gif(std::string_view file, Bitmap& out) {
  GifReader reader(file);
  reader.read_header();
  reader.read_pixels(out);
}

}  // namespace sluice::codecs
