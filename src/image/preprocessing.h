#pragma once

#include <string>

#include "image/picture.h"

namespace sluice {

// What a transparent picture is laid over: a chessboard, whose two shades may be the same.
struct Background {
  std::uint8_t top_left = 255;
  std::uint8_t other = 255;
  std::size_t square = 8;
  bool follows_resizing = false;
};

// What a publisher's image processor does to a picture before the vision tower.
struct Preprocessing {
  enum class Fit {
    kStretch,  // Qwen's: resizes to whole tokens
    kPad,      // Kimi's: only shrinks, and pads with black to whole tokens
  };

  Fit fit = Fit::kStretch;
  std::size_t patch = 0;  // the side of a patch, in pixels
  std::size_t merge = 0;  // the side of a token, in patches
  std::size_t min_pixels = 0;
  std::size_t max_pixels = 0;
  std::size_t max_side = 0;  // for kPad
  Background background = {};
  std::array<float, 3> mean = {0.5F, 0.5F, 0.5F};
  std::array<float, 3> deviation = {0.5F, 0.5F, 0.5F};

  std::size_t token_side() const { return patch * merge; }
  // The size to which a picture is resized: the publisher's, unless that has more than `max_tokens`.
  Size resized(Size picture, std::size_t max_tokens) const;
  // The tokens that cover a resized picture.
  Size grid(Size size) const;
  // Returns the opaque pixels of the whole grid.
  Bitmap apply(const Picture& picture, Size size) const;
  // Names all settings that change what the tower gets for a given size.
  std::string identity() const;
};

}  // namespace sluice
