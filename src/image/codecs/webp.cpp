#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace sluice::codecs {
namespace {

using Demuxer = std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)>;

Demuxer open_webp(std::string_view file) {
  const WebPData data{bytes_of(file), file.size()};
  Demuxer demuxer(WebPDemux(&data), WebPDemuxDelete);
  if (!demuxer) fail("its chunks cannot be read");
  return demuxer;
}

}  // namespace

PictureHeader webp_header(std::string_view file) {
  const Demuxer demuxer = open_webp(file);
  // The lossless decoder has pixels of its own, and the lossy one may have those beside a plane of alpha.
  PictureHeader header{.stored = {WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH),
                                  WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT)},
                       .work_per_pixel = sizeof(Pixel) + 1};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(demuxer.get(), "EXIF", 1, &exif) != 0)
    header.orientation = exif_orientation({exif.chunk.bytes, exif.chunk.size});
  return header;
}

// The demuxer has checked that the frame lies within the canvas.
void decode_webp(std::string_view file, Bitmap& out) {
  WebPIterator frame;
  if (WebPDemuxGetFrame(open_webp(file).get(), 1, &frame) == 0) fail("it has no frame");
  const std::span<Pixel> rest =
      std::span(out.pixels).subspan(frame.y_offset * out.size.width + frame.x_offset);
  if (WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size,
                         reinterpret_cast<std::uint8_t*>(rest.data()), rest.size_bytes(),
                         static_cast<int>(out.row(0).size_bytes())) == nullptr)
    fail("its pixels cannot be decoded");
}

}  // namespace sluice::codecs
