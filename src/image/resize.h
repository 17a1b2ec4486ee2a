#pragma once

#include <functional>

#include "image/picture.h"

namespace sluice {

// Both libraries resize bytes in fixed point, but round the filter's weights to different precisions.
enum class Resampler { kPillow, kTorchvision };

using ReadRow = std::function<void(std::size_t y, std::span<Pixel> out)>;

// Resizes with an antialiased bicubic filter, first along the rows and then along the columns. The result is
// that library's, byte for byte.
Bitmap resize_bicubic(Size from, const ReadRow& read_row, Size to, Resampler resampler);

}  // namespace sluice
